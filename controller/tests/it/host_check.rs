//! `host check` says who holds each GPU, and never takes "unknown" for "free".

use serde_json::Value;

use crate::support::*;

const NOT_SUPPORTED: u32 = 3;
const NO_PERMISSION: u32 = 4;
const VERSION_MISMATCH: u32 = 18;

#[track_caller]
fn holders(station: &Workstation, exit: Exit) -> Value {
    station.check().exits(exit).json()["gpus"].only()["holders"].clone()
}

#[test]
#[ignore = "needs a test host"]
fn an_idle_card_is_ready_and_its_reserved_memory_is_not_counted_as_used() {
    on_each_supervisor(|host| {
        let station = host.workstation();
        let report = station.check().succeeds().json();
        assert_eq!((&report["ready"], &report["supervisor"]), (&true.into(), &host.supervisor.into()));
        let gpu = report["gpus"].only();
        assert_eq!(["total_mib", "used_mib", "reserved_mib"].map(|key| gpu[key].clone()), [24576, 0, 400]);
        gpu["memory_source"].mentions("_v2");
        assert!(gpu["holders"].items().is_empty());
        station.valctl(&["host", "check"]).succeeds().says("Stand-in GPU 24GB").says("580.00.00");
    });
}

#[test]
#[ignore = "needs a test host"]
fn a_user_unit_is_named_with_its_owner_its_boot_state_and_its_stop_command() {
    let host = TestHost::new();
    let station = host.workstation();
    let pid = host.hold_vram(host.start_unit("resident.service", "ExecStart=sleep 1000"), "22700");
    assert_eq!(holders(&station, Exit::Held).only()["starts_at_boot"], false);

    host.as_user("systemctl --user enable resident.service");
    let holders = holders(&station, Exit::Held);
    let stop = "systemctl --user stop resident.service";
    let holder = holders.with("pid", pid);
    assert_eq!(["unit", "process", "user"].map(|key| holder[key].clone()), ["resident.service", "sleep", "tester"]);
    assert_eq!(["blocking", "starts_at_boot"].map(|key| holder[key].clone()), [true, true]);
    assert_eq!((&holder["used_mib"], holder["stop_command"].text()), (&22700.into(), stop));
    station.valctl(&["host", "check"]).exits(Exit::Held).says(stop).says("boot");
    assert!(host.is_alive(pid));
}

#[test]
#[ignore = "needs a test host"]
fn a_system_unit_is_named_with_the_command_that_takes_root() {
    let host = TestHost::new();
    host.hold_vram(host.spawn_in_cgroup("system.slice/resident.service"), "22700");
    let holders = holders(&host.workstation(), Exit::Held);
    assert_eq!(holders.only()["stop_command"], "sudo systemctl stop resident.service");
    assert_eq!(holders.only()["user"], "root");
}

#[test]
#[ignore = "needs a test host"]
fn a_container_is_named_as_its_engine_names_it() {
    let host = TestHost::new();
    let id = "ab".repeat(32);
    host.hold_vram(host.spawn_in_cgroup(&format!("system.slice/docker-{id}.scope")), "9000");
    let inspected = r#"[{"Name":"/comfy","State":{"Running":true},"HostConfig":{"RestartPolicy":{"Name":"always"}}}]"#;
    host.install("docker", &format!("#!/bin/sh\n[ \"$*\" = 'inspect {id}' ] && echo '{inspected}'"));
    let holders = holders(&host.workstation(), Exit::Held);
    assert_eq!((&holders.only()["container"], &holders.only()["starts_at_boot"]), (&"comfy".into(), &true.into()));
    holders.only()["stop_command"].mentions("docker stop ");
}

#[test]
#[ignore = "needs a test host"]
fn a_process_under_sshd_is_a_bare_process_and_sshd_is_not_named() {
    let host = TestHost::new();
    let pid = host.hold_vram(host.spawn("sleep 1000"), "5000");
    let holders = holders(&host.workstation(), Exit::Held);
    assert_eq!(
        (&holders.only()["unit"], &holders.only()["stop_command"]),
        (&Value::Null, &format!("kill {pid}").into())
    );
}

#[test]
#[ignore = "needs a test host"]
fn a_desktop_is_listed_without_blocking_and_a_service_beside_it_blocks() {
    let host = TestHost::new();
    let station = host.workstation();
    host.as_user("cp /usr/bin/sleep Xorg");
    let display = host.hold_vram(host.spawn("./Xorg 1000"), "1500 graphics");
    host.hold_vram(host.spawn("sleep 1000"), "300 graphics");
    let desktop = holders(&station, Exit::Passed);
    assert_eq!(desktop.each("blocking"), [false, false]);
    assert_eq!(desktop.each("stop_command"), [Value::Null, Value::Null]);
    station.valctl(&["host", "check"]).succeeds().says("Xorg");
    station.launch(&plan(&[("only", "")], "")).succeeds();

    let service = host.hold_vram(host.start_unit("resident.service", "ExecStart=sleep 1000"), "22000");
    let all = holders(&station, Exit::Held);
    assert_eq!([display, service].map(|pid| all.with("pid", pid)["blocking"].clone()), [false, true]);
}

#[test]
#[ignore = "needs a test host"]
fn memory_that_no_process_explains_blocks_unless_it_is_a_crumb() {
    let host = TestHost::new();
    let station = host.workstation();
    host.set_gpu("hidden", 8);
    station.check().succeeds();
    host.set_gpu("hidden", 8000);
    let holders = holders(&station, Exit::Held);
    assert_eq!((&holders.only()["used_mib"], &holders.only()["pid"]), (&8000.into(), &Value::Null));
}

#[test]
#[ignore = "needs a test host"]
fn a_pid_of_another_namespace_is_an_unidentified_holder() {
    let host = TestHost::new();
    host.hold_vram(host.spawn("sleep 1000"), "5000");
    host.set_gpu("pid_offset", 3_000_000);
    let holders = holders(&host.workstation(), Exit::Held);
    assert_eq!((&holders.only()["kind"], &holders.only()["stop_command"]), (&"unidentified".into(), &Value::Null));
}

#[test]
#[ignore = "needs a test host"]
fn a_process_that_merely_has_the_reported_pid_is_not_blamed() {
    let host = TestHost::new();
    host.add_control_device();
    let bystander = host.hold_vram(host.spawn("sleep 1000"), "5000");
    let user = host.hold_vram(host.spawn("sleep 1000 3</dev/nvidiactl"), "5000");
    let holders = holders(&host.workstation(), Exit::Held);
    assert_eq!([bystander, user].map(|pid| holders.with("pid", pid)["kind"].clone()), ["unidentified", "process"]);
    assert_eq!(holders.with("pid", bystander)["stop_command"], Value::Null);
}

#[test]
#[ignore = "needs a test host"]
fn a_driver_mismatch_is_unknown_and_nothing_is_launched() {
    let host = TestHost::new();
    let station = host.workstation();
    host.set_gpu("init_error", VERSION_MISMATCH);
    assert_eq!(station.check().exits(Exit::Trouble).says("mismatch").json()["ready"], false);
    station.valctl(&["host", "check"]).exits(Exit::Trouble).says("unknown").says("mismatch");
    station.launch(&plan(&[("only", "--record seen")], "")).exits(Exit::Trouble).says("mismatch");
    assert!(host.recorded("seen").is_empty());
}

#[test]
#[ignore = "needs a test host"]
fn a_missing_library_is_named_and_is_trouble_where_a_driver_is_loaded() {
    let host = TestHost::new();
    let station = host.workstation();
    host.remove_nvml();
    assert!(station.check().succeeds().says("libnvidia-ml.so.1").json()["gpus"].items().is_empty());
    host.add_control_device();
    station.check().exits(Exit::Trouble).says("libnvidia-ml.so.1");
}

#[test]
#[ignore = "needs a test host"]
fn memory_figures_that_are_unavailable_are_null_with_a_reason_and_the_rest_stands() {
    let host = TestHost::new();
    host.hold_vram(host.spawn("sleep 1000"), "5000 unsized");
    for (setting, value) in [("memory_absurd", 1), ("memory_error", NOT_SUPPORTED), ("memory_error", NO_PERMISSION)] {
        host.set_gpu(setting, value);
        let report = host.workstation().check().exits(Exit::Held).json();
        let gpu = report["gpus"].only();
        assert!(
            [&gpu["total_mib"], &gpu["used_mib"], &gpu["holders"].only()["used_mib"]].iter().all(|mib| mib.is_null())
        );
        assert!(!gpu["memory_error"].text().is_empty());
        assert_eq!((gpu["name"].text(), gpu["holders"].only()["process"].text()), ("Stand-in GPU 24GB", "sleep"));
    }
}

#[test]
#[ignore = "needs a test host"]
fn without_a_process_list_used_memory_blocks_and_without_either_the_card_is_unknown() {
    let host = TestHost::new();
    let station = host.workstation();
    host.hold_vram(host.spawn("sleep 1000"), "5000");
    host.set_gpu("process_error", NO_PERMISSION);
    assert_eq!(holders(&station, Exit::Held).only()["used_mib"], 5000);
    host.set_gpu("memory_error", NO_PERMISSION);
    assert_eq!(station.check().exits(Exit::Trouble).json()["ready"], false);
}

#[test]
#[ignore = "needs a test host"]
fn a_watched_unit_is_always_shown_and_blocks_while_active_even_without_vram() {
    let host = TestHost::new();
    let station = host.workstation();
    station.configure("[hosts.testhost]\nwatch = [\"resident\"]\n");
    host.start_unit("resident.service", "ExecStart=sleep 1000");
    assert_eq!(holders(&station, Exit::Held).only()["unit"], "resident.service");
    host.as_user("systemctl --user stop resident.service");
    station.valctl(&["host", "check"]).succeeds().says("resident.service").says("inactive");
}

#[test]
#[ignore = "needs a test host"]
fn each_card_has_its_own_holders() {
    let host = TestHost::new();
    host.set_gpu("cards", 2);
    let pid = host.hold_vram(host.spawn("sleep 1000"), "5000 gpu=1");
    let gpus = &host.workstation().check().json()["gpus"];
    assert_eq!(gpus.each("used_mib"), [0, 5000]);
    assert!(gpus[0]["holders"].items().is_empty());
    assert_eq!(gpus[1]["holders"].only()["pid"], pid);
}

#[test]
#[ignore = "needs a test host"]
fn a_host_without_a_user_manager_is_told_apart() {
    let host = TestHost::without_systemd();
    host.workstation().valctl(&["host", "check"]).succeeds().says("systemd");
}
