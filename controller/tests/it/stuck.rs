//! A driver that hangs, a runner or agent that is frozen, and a link that never lasts: nothing waits for ever.

use std::fs;

use rustix::process::Signal;

use crate::support::*;

/// A run that has stopped the holder, and whose server waits for the file `go`.
fn under_way<'a>(host: &'a TestHost, top: &str, rest: &str) -> (Resident<'a>, Workstation) {
    let resident = Resident::on(host);
    let station = host.workstation().owning();
    station.agree_and_detach(&format!("{top}\n{}", plan(&[("only", "--gate go")], rest)));
    station.wait_for_log("1", "generation started");
    (resident, station)
}

#[test]
#[ignore = "needs a test host"]
fn with_a_hung_driver_the_host_is_unknown_and_cancel_still_ends_the_server_and_starts_the_holder() {
    on_each_supervisor(|host| {
        let (resident, station) = under_way(host, "", "");
        let hung = host.hang_driver();
        let check = station.start(&["host", "check", "--json"]);
        station.valctl(&["cancel", "1"]).succeeds().says("is cancelled").says("was started again");
        assert!(host.pids("model_server.py").is_empty() && resident.pid().is_some());
        check.finish().exits(Exit::Trouble).json()["gpu_error"].mentions("gave no answer in 10 s");
        drop(hung);
        host.assert_nothing_is_left();
    });
}

#[test]
#[ignore = "needs a test host"]
fn no_peak_is_given_for_a_time_in_which_the_driver_hung() {
    let host = TestHost::new();
    let (resident, station) = under_way(&host, "", "max = { vram_peak_mib = 20000 }");
    let _hung = host.hang_driver();
    host.write("go", "");
    let run = station.valctl(&["attach", "1", "--json"]).exits(Exit::Inconclusive).run();
    let variant = run["variants"].only();
    for figures in [variant, variant["cases"].only(), variant["cases"].only()["samples"].only()] {
        assert!(figures["metrics"]["vram_peak_mib"].is_null(), "{figures:#}");
    }
    assert!(run["caveats"].to_string().contains("memory could not be read") && resident.pid().is_some());
}

#[test]
#[ignore = "needs a test host"]
fn a_frozen_runner_is_cancelled_and_without_a_cancel_does_not_outlast_the_timeout() {
    on_each_supervisor(|host| {
        let (resident, station) = under_way(host, "", "");
        host.signal("STOP", &host.pids("/valctl-agent-"));
        station.valctl(&["cancel", "1"]).succeeds().says("is cancelled");
        resident.wait_until_back();
        host.assert_nothing_is_left();
    });
    let host = TestHost::new();
    let (resident, station) = under_way(&host, "timeout = '8s'", "");
    host.signal("STOP", &host.pids(" runner /"));
    resident.wait_until_back();
    host.assert_nothing_is_left();
    station.results("1")["reason"].mentions("its runner was stuck");
}

#[test]
#[ignore = "needs a test host"]
fn a_frozen_guardian_is_woken_by_the_next_contact() {
    let host = TestHost::without_systemd();
    let (resident, station) = under_way(&host, "", "");
    host.signal("STOP", &host.pids(" guardian /"));
    host.write("go", "");
    station.valctl(&["attach", "1"]).succeeds();
    resident.wait_until_back();
}

#[test]
#[ignore = "needs a test host"]
fn an_agent_that_falls_silent_on_a_sound_link_is_replaced() {
    let host = TestHost::new();
    let station = host.impatient_workstation();
    let mut launch = station.start_launch(&plan(&[("only", "--gate go")], ""));
    launch.wait_until_it_says("ready");
    host.signal("STOP", &host.pids(" session"));
    host.write("go", "");
    launch.finish().succeeds().says("reconnected");
}

#[test]
#[ignore = "needs a test host"]
fn a_worker_that_wiped_its_environment_and_left_its_session_is_swept() {
    let host = TestHost::without_systemd();
    host.install("engine", "#!/bin/sh\n(setsid env -i sleep 4321 >/dev/null 2>&1 &)\nexec model_server.py \"$@\"");
    let station = host.workstation();
    station.detach(&plan(&[("only", "--gate go")], "").replace("model_server.py", "engine"));
    station.wait_for_log("1", "generation started");
    let agents = host.pids("/valctl-agent-");
    assert!(host.signal("STOP", &agents) && host.kill(&agents) && host.pids("sleep 4321").len() == 1);
    station.check().succeeds();
    assert!(host.pids("sleep 4321").is_empty());
}

#[test]
#[ignore = "needs a test host"]
fn a_systemctl_that_hangs_at_the_end_does_not_keep_a_runs_processes() {
    let host = TestHost::new();
    host.install(
        "systemctl",
        "#!/bin/sh\ncase $* in *stop*.slice) exec sleep 100; esac\nexec /usr/bin/systemctl \"$@\"",
    );
    let station = host.workstation();
    station.detach(&plan(&[("only", "--gate go")], ""));
    station.wait_for_log("1", "generation started");
    station.valctl(&["cancel", "1"]).succeeds().says("is cancelled");
    assert!(host.pids("model_server.py").is_empty());
}

/// A finished run whose script has written these many megabytes of text to each of `count` outputs.
fn leave_outputs(host: &TestHost, station: &Workstation, count: u32, megabytes: u32) {
    let write = format!("until [ -e go ]; do sleep 0.05; done; base64 /dev/urandom | head -c {megabytes}MB >$0");
    let case = format!("[[case]]\nname = 'text'\nkind = 'chat'\nprompts = ['x']\nrepeat = {count}");
    station.detach(&format!(
        "gpu.devices = []\n[[variant]]\nname = 'script'\nrun = ['sh', '-c', '{write}', '{{{{output}}}}']\n{case}"
    ));
    host.write("go", "");
    host.wait_until_idle();
}

fn through_a_relay(host: &TestHost) -> (Relay, Workstation) {
    let relay = Relay::to(host.port);
    let station = host.workstation();
    host.reach_at(&station, relay.port);
    station.check().succeeds();
    (relay, station)
}

#[test]
#[ignore = "needs a test host"]
fn an_output_that_is_larger_than_any_link_lasts_arrives_in_parts() {
    let host = TestHost::new();
    for command in ["attach", "status"] {
        let (relay, station) = through_a_relay(&host);
        host.as_user("rm -f go");
        leave_outputs(&host, &station, 1, 12);
        relay.cut_each_after(5_000_000);
        let before = relay.connections();
        station.valctl(&[command, "1"]).succeeds().says("pass");
        assert!((3..=5).contains(&(relay.connections() - before)));
    }
}

#[test]
#[ignore = "needs a test host"]
fn a_slow_fetch_says_how_far_it_is_and_one_that_is_killed_leaves_no_file() {
    let host = TestHost::new();
    let (relay, station) = through_a_relay(&host);
    leave_outputs(&host, &station, 1, 15);
    relay.limit_rate(Some(500_000));
    let mut status = station.start(&["status"]);
    status.wait_until_it_says("run 1: fetching its evidence");
    drop(status);
    assert_eq!(station.artifacts().len(), 1);
    relay.limit_rate(None);
    station.valctl(&["status"]).succeeds().says("pass");
    assert_eq!(
        station.artifacts().iter().map(|path| fs::metadata(path).unwrap().len()).collect::<Vec<_>>(),
        [15_000_000]
    );
}

#[test]
#[ignore = "needs a test host"]
fn ctrl_c_during_the_upload_says_that_nothing_was_started() {
    let host = TestHost::new();
    let (relay, station) = through_a_relay(&host);
    station.write("weights", (0..8_000_000).map(|_| fastrand::u8(..)).collect::<Vec<_>>());
    relay.limit_rate(Some(500_000));
    let launch = station.start_launch(&format!("upload = ['weights']\n{}", plan(&[("only", "")], "")));
    wait_until("the upload to begin", || !host.as_user("find . -name weights").is_empty());
    launch.signal(Signal::INT);
    launch.finish().exits(Exit::Interrupted).says("Run 1 was not started").never_says("goes on");
    relay.limit_rate(None);
    station.valctl(&["host", "clean"]).succeeds().says("Removed 1 run");
}
