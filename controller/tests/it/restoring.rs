//! What was stopped comes back, or is named until it does.

use crate::support::*;

const STILL_STOPPED: &str = "STILL STOPPED on testhost: resident.service";

/// Leaves run 1 in the middle of a request, with the holder stopped and no workstation connected.
fn start_gated_run(host: &TestHost) -> Workstation {
    let station = host.workstation().owning();
    station.agree_and_detach(&plan(&[("only", "--gate go")], ""));
    station.wait_for_log("1", "generation started");
    station
}

#[track_caller]
fn assert_named(station: &Workstation, named: bool) {
    for command in [&["results", "1"][..], &["host", "check"], &["status"]] {
        let shown = station.valctl(command);
        assert_eq!(shown.stdout.contains(STILL_STOPPED), named, "{shown}");
    }
}

#[test]
#[ignore = "needs a test host"]
fn the_holder_comes_back_once_the_vram_is_free_with_the_workstation_gone() {
    on_each_supervisor(|host| {
        let resident = Resident::on(host);
        let station = start_gated_run(host);
        assert_eq!(resident.pid(), None);
        host.set_gpu("release_ms", 700);
        host.write("go", "");
        resident.wait_until_back();
        assert_eq!(resident.starts(), [0, 0]);
        station.valctl(&["attach", "1"]).succeeds().never_says("STILL STOPPED");
    });
}

#[test]
#[ignore = "needs a test host"]
fn the_holder_comes_back_with_the_workstation_gone_and_the_runner_killed() {
    on_each_supervisor(|host| {
        let resident = Resident::on(host);
        let station = start_gated_run(host);
        host.set_gpu("release_ms", 700);
        assert!(host.kill(&host.pids(" runner /")));
        resident.wait_until_back();
        assert_eq!(resident.starts(), [0, 0]);
        host.assert_nothing_is_left();
        let run = station.valctl(&["attach", "1", "--json"]).exits(Exit::Inconclusive).run();
        assert_eq!([&run["state"], &run["reason"]], ["interrupted", "the runner was killed"]);
        station.valctl(&["logs", "1"]).says("generation started");
    });
}

#[test]
#[ignore = "needs a test host"]
fn a_holder_is_not_started_beside_its_own_unreturned_vram() {
    let host = TestHost::new();
    let resident = Resident::unit(&host, "");
    let station = host.workstation().owning();
    host.set_gpu("release_ms", 3000);
    station.write("plan.toml", plan(&[("only", "--gate never")], ""));
    let _launch = station.at_a_terminal(&["launch", "plan.toml"]).expect(QUESTION).press("yes\n").expect("stopped res");
    station.valctl(&["cancel", "1"]).succeeds().says("resident.service was started again");
    resident.wait_until_back();
    assert_eq!(resident.starts(), [0, 0]);
}

#[test]
#[ignore = "needs a test host"]
fn a_stop_that_outlives_the_runner_is_seen_through_before_the_holder_is_started() {
    let host = TestHost::new();
    let resident = Resident::unit(&host, "ExecStop=sh -c 'touch %h/stopping; sleep 2'");
    let station = host.workstation().owning();
    host.set_gpu("release_ms", 1500);
    station.write("plan.toml", plan(&[("only", "--gate never")], ""));
    let launch = station.at_a_terminal(&["launch", "plan.toml"]).expect(QUESTION).press("yes\n");
    let launch = launch.until("the stop to begin", || host.path("stopping").exists());
    assert!(host.kill(&host.pids(" runner /")));
    launch.finish().exits(Exit::Inconclusive);
    resident.wait_until_back();
    assert_eq!(resident.starts(), [0, 0]);
}

#[test]
#[ignore = "needs a test host"]
fn the_debt_is_on_the_host_before_the_stop() {
    let host = TestHost::new();
    let lines = "ExecStop=sh -c 'cat %h/.local/state/valctl/machines/*/debts/* >%h/owed'";
    let _resident = Resident::unit(&host, lines);
    let _station = start_gated_run(&host);
    assert!(host.as_user("cat owed").contains("\"name\":\"resident.service\""));
}

#[test]
#[ignore = "needs a test host"]
fn with_every_process_of_the_agent_killed_the_next_contact_sweeps_and_restores() {
    let host = TestHost::without_systemd();
    let resident = Resident::container(&host);
    let station = start_gated_run(&host);
    let agents = [" guardian /", " runner /", " shim /"].map(|role| host.pids(role)).concat();
    assert!(host.signal("STOP", &agents) && host.kill(&agents));
    assert_eq!((resident.pid(), host.pids("model_server.py").len()), (None, 1));

    host.workstation().check().exits(Exit::Held);
    resident.wait_until_back();
    host.assert_nothing_is_left();
    assert_eq!(station.results("1")["state"], "interrupted");
}

#[test]
#[ignore = "needs a test host"]
fn a_holder_that_will_not_start_is_named_until_host_restore_mends_it() {
    let host = TestHost::new();
    let resident = Resident::unit(&host, "ExecStartPre=test ! -e %h/broken");
    let station = start_gated_run(&host);
    host.as_user("touch broken go");
    station.valctl(&["attach", "1"]).says("could not").says(STILL_STOPPED);
    assert_named(&station, true);
    station.valctl(&["host", "restore"]).exits(Exit::Trouble).says("still stopped");

    host.as_user("rm broken");
    station.valctl(&["host", "restore"]).succeeds().says("resident.service is back");
    resident.wait_until_back();
    assert_named(&station, false);
}

#[test]
#[ignore = "needs a test host"]
fn a_waiting_run_goes_on_when_the_owner_frees_the_gpu_and_their_unit_is_named_until_it_is_back() {
    let host = TestHost::new();
    let resident = Resident::unit(&host, "");
    let station = host.workstation();
    station.detach(&plan(&[("only", "")], ""));
    station.wait_for_state("1", "waiting");
    host.as_user("systemctl --user stop resident");
    station.valctl(&["attach", "1"]).succeeds().says("its owner stopped it");
    assert_named(&station, true);
    assert_eq!(resident.pid(), None);

    host.as_user("systemctl --user start resident");
    assert_named(&station, false);
}

#[test]
#[ignore = "needs a test host"]
fn hold_asks_once_and_keeps_the_holder_stopped_across_runs_until_restore() {
    let host = TestHost::new();
    let resident = Resident::unit(&host, "");
    let station = host.workstation().owning();
    station.valctl(&["host", "hold", "--issue", "7"]).exits(Exit::Held).says("terminal");
    station.agree(&["host", "hold", "--issue", "7"]).succeeds();
    for _ in 0..2 {
        station.launch(&plan(&[("only", "")], "")).succeeds();
        assert_eq!(resident.pid(), None);
    }
    assert_named(&station, true);
    host.workstation().valctl(&["host", "check"]).succeeds().says("held for issue 7");

    station.valctl(&["host", "restore"]).succeeds().says("started resident.service");
    resident.wait_until_back();
    assert_named(&station, false);
}

#[test]
#[ignore = "needs a test host"]
fn restore_during_a_run_takes_effect_when_that_run_ends() {
    let host = TestHost::new();
    let resident = Resident::unit(&host, "");
    let station = host.workstation().owning();
    station.agree(&["host", "hold", "--issue", "7"]).succeeds();
    station.detach(&plan(&[("only", "--gate go")], ""));
    station.valctl(&["host", "restore"]).says("when that run ends");
    assert_eq!(resident.pid(), None);
    host.write("go", "");
    resident.wait_until_back();
    assert_eq!(resident.starts(), [0, 0]);
}

#[test]
#[ignore = "needs a test host"]
fn a_dismissed_holder_is_neither_started_nor_named_again() {
    let host = TestHost::new();
    let resident = Resident::unit(&host, "");
    let station = host.workstation().owning();
    station.agree(&["host", "hold", "--issue", "7"]).succeeds();
    station.launch(&plan(&[("only", "")], "")).succeeds();
    station.valctl(&["host", "restore", "--dismiss", "--only", "resident"]).succeeds().says("dismissed");
    assert_named(&station, false);
    assert_eq!(resident.pid(), None);
}
