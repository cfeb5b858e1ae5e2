//! Hosts unlike the usual one: rented containers, WSL2, old drivers, broken and split cards, and unfit folders.

use crate::support::*;
use crate::vram::peaks;

#[test]
#[ignore = "needs a test host"]
fn in_a_rented_container_a_running_server_is_measured_as_the_whole_card_unless_something_else_is_on_it() {
    let host = TestHost::new();
    let port = free_port();
    host.add_control_device();
    host.set_gpu("pid_offset", 3_000_000);
    let station = host.workstation();
    host.spawn(&format!("model_server.py --port {port} --vram 7000"));
    wait_until("the server to hold the card", || station.check().json()["gpus"][0]["used_mib"] == 7000);
    let plan = format!("[serve]\nurl = 'http://127.0.0.1:{port}'\n{TEAPOT}");
    let run = station.launch(&format!("{plan}max.vram_peak_mib = 8000")).succeeds().says("the whole card's").run();
    assert_eq!(peaks(&run, "default"), [Some(7000.0), None]);
    let outer_tenant = host.hold_vram(host.spawn("sleep 1000"), "3000");
    station.launch(&plan).exits(Exit::Held);
    host.kill(&[outer_tenant]);
    host.hold_vram(host.spawn("sleep 1000 </dev/nvidiactl"), "3000");
    station.launch(&plan).exits(Exit::Held);
}

#[test]
#[ignore = "needs a test host"]
fn memory_that_windows_uses_holds_the_card_until_idle_vram_allows_for_it() {
    let host = TestHost::new();
    host.set_gpu("hidden", 2880);
    let station = host.workstation();
    let plan = plan(&[("only", "")], "");
    station.launch(&plan).exits(Exit::Held).says("`idle_vram`");
    station.valctl(&["host", "add", "testhost", "--idle-vram", "3 GiB"]).succeeds();
    assert_eq!(peaks(&station.launch(&plan).succeeds().run(), "only"), [Some(3880.0), Some(1000.0)]);
    station.launch(&format!("{plan}[gpu]\nmin_free = '22 GiB'")).exits(Exit::Trouble).says("min_free");
    host.set_gpu("hidden", 3100);
    station.check().exits(Exit::Held);
}

#[test]
#[ignore = "needs a test host"]
fn an_old_driver_is_measured_through_its_older_calls() {
    let host = TestHost::new();
    host.use_old_nvml();
    let station = host.workstation();
    // The stand-in's first call counts its reservation as used, as newer drivers' does.
    station.valctl(&["host", "add", "testhost", "--idle-vram", "400 MiB"]).succeeds();
    assert_eq!(
        peaks(&station.launch(&plan(&[("only", "")], "")).succeeds().run(), "only"),
        [Some(1400.0), Some(1000.0)]
    );
    host.hold_vram(host.spawn("sleep 1000"), "9000");
    station.valctl(&["host", "check"]).exits(Exit::Held).says("sleep (pid");
}

#[test]
#[ignore = "needs a test host"]
fn a_card_that_is_lost_or_split_is_named_and_refused_and_the_other_runs() {
    for (setting, fault) in [("lost", "GPU 1 has fallen off the bus"), ("split", "GPU 1 is split into MIG slices")] {
        let host = TestHost::new();
        host.set_gpu("cards", 2);
        host.set_gpu(setting, 0b10);
        let station = host.workstation();
        station.valctl(&["host", "check"]).succeeds().says(fault);
        // Beside MIG slices a card is named by its UUID, which the stand-in's server does not take.
        host.install(
            "any_name",
            "#!/bin/sh\nCUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES##*-} exec model_server.py \"$@\"",
        );
        let on_the_first = plan(&[("only", "")], "").replace("model_server.py", "any_name");
        assert_eq!(peaks(&station.launch(&on_the_first).succeeds().run(), "only"), [Some(1000.0); 2]);
        station.launch(&plan(&[("only", "")], "[gpu]\ndevices = [1]")).exits(Exit::Trouble).says(fault);
        host.set_gpu(setting, 0b11);
        station.check().exits(Exit::Trouble);
    }
}

#[test]
#[ignore = "needs a test host"]
fn unified_memory_is_measured_as_our_processes_share_and_marked() {
    let host = TestHost::new();
    host.set_gpu("memory_error", 3);
    host.hold_vram(host.spawn("sleep 1000"), "300 graphics");
    let station = host.workstation();
    let run =
        station.launch(&plan(&[("only", "")], "max.vram_peak_mib = 2000")).succeeds().says("unified memory").run();
    assert_eq!(peaks(&run, "only"), [Some(1000.0); 2]);
    station.launch(&plan(&[("only", "--vram 0")], "max.vram_peak_mib = 2000")).exits(Exit::Inconclusive);
}

#[test]
#[ignore = "needs a test host"]
fn a_hardware_slowdown_and_the_power_brake_disturb_a_run_and_a_power_cap_does_not() {
    let host = TestHost::new();
    let station = host.workstation();
    let plan = plan(&[("only", "--delay-s 0.9")], "max.latency_s = 60");
    for (reason, cause) in [(0x8, "hardware slowdown"), (0x80, "power brake")] {
        host.set_gpu("throttle", reason);
        station.launch(&plan).exits(Exit::Inconclusive).says(cause);
    }
    host.set_gpu("throttle", 0x4);
    station.launch(&plan).succeeds();
}

#[test]
#[ignore = "needs a test host"]
fn of_several_cards_the_fullest_has_a_figure_of_its_own_and_decides_saturation() {
    let host = TestHost::new();
    host.set_gpu("cards", 2);
    host.install(
        "two_cards",
        "#!/bin/sh\nsleep 1000 &\necho '24000 gpu=1' >/run/fake-gpu/$!\nexec model_server.py \"$@\"",
    );
    let plan = plan(&[("only", "")], "max.vram_card_peak_mib = 23000\n[gpu]\ndevices = [0, 1]")
        .replace("model_server.py", "two_cards");
    let run = host.workstation().launch(&plan).exits(Exit::Failed).run();
    let variant = run["variants"].only();
    assert_eq!([&variant["metrics"]["vram_peak_mib"], &variant["metrics"]["vram_card_peak_mib"]], [25000.0, 24000.0]);
    assert_eq!([&variant["saturated"], &variant["cases"][0]["saturated"]], [true; 2]);
    assert_eq!(variant["cards"].each("peak_mib"), [1000, 24000]);
}

#[test]
#[ignore = "needs a test host"]
fn a_folder_that_cannot_take_the_agent_is_named_with_another_place_that_works() {
    for (options, cause) in [("noexec", "mounted noexec"), ("ro", "read-only"), ("size=1m", "too little disk")] {
        let host = TestHost::new();
        let station = host.workstation();
        let folder = host.path(".local").display().to_string();
        host.as_root(&format!("mkdir {folder}; mount -t tmpfs -o uid=4242,{options} tmpfs {folder}"));
        let refused = station.check();
        let elsewhere = host.path("other place").display().to_string();
        station.valctl(&["host", "add", "testhost", "--state-dir", &elsewhere]).succeeds();
        let launched = station.launch(&plan(&[("only", "")], ""));
        host.as_root(&format!("umount -l {folder}"));
        refused.exits(Exit::Trouble).says(cause).says("--state-dir /var/tmp/tester");
        launched.succeeds();
    }
}

#[test]
#[ignore = "needs a test host"]
fn a_disk_that_is_low_is_warned_of_and_one_that_is_full_or_read_only_is_not_ready() {
    let host = TestHost::new();
    let station = host.workstation();
    let folder = host.path(".local").display().to_string();
    host.as_root(&format!("mkdir {folder}; mount -t tmpfs -o uid=4242,size=100m tmpfs {folder}"));
    let low = station.check();
    host.wait_until_idle();
    host.as_root(&format!("cat /dev/zero >{folder}/filler || true"));
    let full = station.check();
    let launched = station.launch(&plan(&[("only", "")], ""));
    host.wait_until_idle();
    host.as_root(&format!("rm {folder}/filler; mount -o remount,ro {folder}"));
    let read_only = station.check();
    host.as_root(&format!("umount -l {folder}"));
    low.succeeds().says("the disk has only");
    full.exits(Exit::Trouble).says("disk is full");
    launched.exits(Exit::Trouble).says("disk is full");
    read_only.exits(Exit::Trouble).says("Read-only file system").says("--state-dir");
}

#[test]
#[ignore = "needs a test host"]
fn a_pool_dials_all_of_its_hosts_before_the_first_has_answered() {
    let host = TestHost::new();
    let station = host.workstation();
    let relays = [Relay::to(host.port), Relay::to(host.port)];
    for (name, relay) in ["a", "b"].iter().zip(&relays) {
        relay.stall();
        station.configure_ssh(&format!("Host {name}\n Port {}\n ConnectTimeout 600", relay.port));
    }
    let _launch = station.start_launch(&format!("host = ['a', 'b']\n{}", plan(&[("only", "")], "")));
    wait_until("both to be dialled", || relays.iter().all(|relay| relay.connections() == 1));
}

#[test]
#[ignore = "needs a test host"]
fn no_limit_passes_on_a_card_that_the_server_does_not_use_or_that_could_not_be_read() {
    let host = TestHost::new();
    let port = free_port();
    host.set_gpu("cards", 2);
    let station = host.workstation();
    let limit = "max.vram_peak_mib = 2000";
    let strays = plan(&[("only", "--vram 20000")], limit)
        .replace("model_server.py", "env CUDA_VISIBLE_DEVICES=1 model_server.py");
    station.launch(&strays).exits(Exit::Inconclusive).says("used GPU 1, which is not among its `devices`");
    host.spawn(&format!("env CUDA_VISIBLE_DEVICES=1 model_server.py --port {port} --vram 20000"));
    wait_until("the server to hold the card", || station.check().json()["gpus"][1]["used_mib"] == 20000);
    station
        .launch(&format!("[serve]\nurl = 'http://127.0.0.1:{port}'\n{TEAPOT}{limit}"))
        .exits(Exit::Inconclusive)
        .says("used GPU 1");
    let stray = "env CUDA_VISIBLE_DEVICES=1 timeout 3 model_server.py --port 0 --vram 100";
    station
        .launch(&format!("[[step]]\nname = 's'\ncommand = ['sh', '-c', '{stray}; true']\n{limit}"))
        .exits(Exit::Inconclusive);
    station.valctl(&["report", "last"]).says("used GPU 1");

    host.install(
        "blinds",
        "#!/bin/sh\ncd /run/fake-gpu; echo 999 >memory_error; sleep 0.5; rm memory_error; sleep 0.1",
    );
    station.launch(&format!("[[step]]\nname = 's'\ncommand = 'blinds'\n{limit}")).exits(Exit::Inconclusive);
}

#[test]
#[ignore = "needs a test host"]
fn a_run_is_cancelled_in_its_own_folder_after_the_hosts_has_changed() {
    let host = TestHost::new();
    let station = host.workstation();
    station.write("plan.toml", plan(&[("only", "--gate never --say begun")], ""));
    station.valctl(&["launch", "plan.toml", "--detach"]).succeeds();
    station.wait_for_log("1", "begun");
    station.valctl(&["host", "add", "testhost", "--state-dir", host.path("other").to_str().unwrap()]).succeeds();
    station.valctl(&["cancel", "1"]).succeeds();
    assert_eq!(station.results("1")["state"], "cancelled");
}

#[test]
#[ignore = "needs a test host"]
fn a_cards_figure_decides_nothing_for_a_running_server_that_is_elsewhere_or_shares_it() {
    let host = TestHost::new();
    let port = free_port();
    let station = host.workstation();
    let start = |port: u16, mib: u32| {
        let pid = host.spawn(&format!("model_server.py --port {port} --vram {mib}"));
        wait_until("the server to listen", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        pid
    };
    let variant = |name: &str, port: u16| format!("[[variant]]\nname = '{name}'\nurl = 'http://127.0.0.1:{port}'\n");
    let on_no_card = start(port, 0);
    let alone = format!("{}{TEAPOT}max.vram_peak_mib = 2000", variant("a", port));
    station.launch(&alone).exits(Exit::Inconclusive).says("not found on the measured cards");
    host.kill(&[on_no_card]);
    // Another account's cannot be told from the card's other processes, but it was there before the run.
    let port = free_port();
    let command = format!("setsid /usr/local/bin/model_server.py --port {port} --vram 1000 >/dev/null 2>&1 & echo $!");
    let anothers = host.as_root(&command).parse().unwrap();
    wait_until("it to hold the card", || station.check().json()["gpus"][0]["used_mib"] == 1000);
    station.launch(&format!("{}{TEAPOT}max.vram_peak_mib = 2000", variant("a", port))).succeeds();
    host.kill(&[anothers]);

    let ports = [free_port(), free_port()];
    start(ports[0], 4000);
    start(ports[1], 16000);
    wait_until("both to hold the card", || station.check().json()["gpus"][0]["used_mib"] == 20000);
    let both = variant("a", ports[0]) + &variant("b", ports[1]);
    let ratio = format!("{both}{TEAPOT}[[compare]]\nbaseline = 'a'\nmax.vram_ratio = 1.05");
    station.launch(&ratio).exits(Exit::Inconclusive).says("may hold the same card");
    station.launch(&format!("{both}max.vram_own_peak_mib = 5000\n{TEAPOT}")).exits(Exit::Failed);
}
