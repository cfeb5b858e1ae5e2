//! The daemon follows, judges and notifies, beside any number of commands.

use rustix::process::Signal;

use crate::support::*;

fn start_daemon(station: &Workstation) -> Running {
    station.write("told", "");
    station.configure(
        r#"default_host = "testhost"
        notify = ["sh", "-c", 'echo "$VALCTL_RUN_ID $VALCTL_STATE $VALCTL_VERDICT: $0" >>told', "{{message}}"]"#,
    );
    let mut daemon = station.start(&["daemon"]);
    daemon.wait_until_it_says("following every open run");
    daemon
}

#[track_caller]
fn wait_until_told(station: &Workstation, text: &str) {
    wait_until(text, || station.read("told").contains(text));
}

#[test]
#[ignore = "needs a test host"]
fn the_daemon_tells_once_when_a_run_needs_its_owner_and_once_when_it_ends() {
    let host = TestHost::new();
    let _resident = Resident::unit(&host, "");
    let station = host.workstation();
    let daemon = start_daemon(&station);
    station.detach(&plan(&[("only", "--picture black")], ""));
    wait_until_told(&station, "1 waiting : run 1 (test on testhost) is waiting and needs the GPU's owner");
    host.as_user("systemctl --user stop resident");
    wait_until_told(&station, "1 finished fail: ");
    wait_until_told(&station, "resident.service is still stopped");
    daemon.signal(Signal::TERM);
    daemon.finish().succeeds();
    assert_eq!(station.read("told").lines().count(), 2, "{}", station.read("told"));
}

#[test]
#[ignore = "needs a test host"]
fn a_host_that_is_off_does_not_keep_the_daemon_from_the_others() {
    let host = TestHost::new();
    let station = host.workstation();
    let relay = Relay::to(host.port);
    host.reach_at(&station, relay.port);
    station.detach(&plan(&[("only", "--gate go")], "[gpu]\ndevices = []"));
    relay.stall();
    station.configure_ssh(&format!("Host second\n Port {}", host.port));
    station.detach(&format!("host = \"second\"\n{}", plan(&[("only", "--gate go")], "[gpu]\ndevices = []")));
    let _daemon = start_daemon(&station);
    host.write("go", "");
    wait_until_told(&station, "2 finished pass: run 2 (test on second)");
    relay.resume();
    wait_until_told(&station, "1 finished pass: run 1 (test on testhost)");
}

#[test]
#[ignore = "needs a test host"]
fn the_daemon_and_several_commands_share_one_database() {
    let host = TestHost::new();
    let station = host.workstation();
    let _daemon = start_daemon(&station);
    station.write("plan.toml", plan(&[("only", "--burst 50000 --gate go")], "repeat = 30"));
    let mut commands: Vec<Running> = (0..2).map(|_| station.start(&["launch", "plan.toml"])).collect();
    wait_until("both runs", || station.stored_run(2).is_some());
    commands.extend([&["attach", "1"][..], &["logs", "2", "-f"], &["status"]].map(|args| station.start(args)));
    host.write("go", "");
    for command in commands {
        command.finish().succeeds();
    }
    for id in [1, 2] {
        station.assert_holds_journal(id, &host.journal(&station.stored_run(id).unwrap()));
        wait_until_told(&station, &format!("{id} finished pass"));
    }
    assert_eq!(station.read("told").lines().count(), 2);
}

#[test]
#[ignore = "needs a test host"]
fn systemd_runs_the_daemon_from_the_shipped_unit_and_stops_it_cleanly() {
    let host = TestHost::new();
    host.write(".cargo/bin/valctl", std::fs::read(env!("CARGO_BIN_EXE_valctl")).unwrap());
    let unit = host.write(".config/systemd/user/valctl.service", include_str!("../../systemd/valctl.service"));
    host.write(".config/systemd/user/valctl.service.d/log.conf", "[Service]\nStandardError=file:%h/said\n");
    host.as_user(&format!("chmod 644 {} {0}.d/log.conf", unit.display()));
    host.as_user("systemctl --user daemon-reload; systemctl --user enable --now valctl");
    wait_until("the daemon to start", || host.as_user("cat said").contains("following every open run"));
    assert_eq!(host.as_user("systemctl --user stop valctl; systemctl --user show -P Result valctl"), "success");
}
