//! Looking at a run that is going on, leaving it, and ending it.

use rustix::process::Signal;

use crate::support::*;

#[test]
#[ignore = "needs a test host"]
fn status_shows_a_live_run_and_cancel_ends_it_with_its_evidence_kept() {
    on_each_supervisor(|host| {
        let station = host.workstation();
        let launch = station.start_launch(&plan(
            &[("done", ""), ("stuck", "--fail hang --say waiting"), ("never", "--record seen")],
            "",
        ));
        station.wait_for_log("1", "waiting");
        station.valctl(&["status"]).succeeds().says("running").says("testhost");
        assert_eq!(station.valctl(&["status", "--json"]).succeeds().run()["state"], "running");
        assert!(station.results("1")["verdict"].is_null());

        station.valctl(&["cancel", "1"]).succeeds();
        let run = launch.finish().exits(Exit::Inconclusive).run();
        assert_eq!([&run["state"], &run["verdict"]], ["cancelled", "inconclusive"]);
        assert_eq!(run["variants"].named("done")["verdict"], "pass");
        assert!(host.recorded("seen").is_empty());
        host.assert_nothing_is_left();
        station.check().succeeds();
    });
}

#[test]
#[ignore = "needs a test host"]
fn ctrl_c_leaves_the_run_going_and_says_how_to_cancel() {
    let host = TestHost::new();
    let station = host.workstation();
    let launch = station.start_launch(&plan(&[("only", "--gate go")], ""));
    station.wait_for_log("1", "generation started");
    launch.signal(Signal::INT);
    launch.finish().exits(Exit::Interrupted).says("valctl cancel 1");
    host.write("go", "");
    assert_eq!(station.valctl(&["attach", "1", "--json"]).succeeds().run()["verdict"], "pass");
}

#[test]
#[ignore = "needs a test host"]
fn a_run_outlives_its_link() {
    let host = TestHost::new();
    let station = host.workstation();
    let relay = Relay::to(host.port);
    host.reach_at(&station, relay.port);
    let mut launch = station.start_launch(&plan(&[("only", "--gate go")], ""));
    launch.wait_until_it_says("ready");
    relay.cut();
    host.write("go", "");
    launch.finish().succeeds();
    assert_eq!(station.valctl(&["logs", "1"]).stdout.matches("generation started").count(), 1);
}

#[test]
fn a_run_that_does_not_exist_is_a_usage_error_also_in_json() {
    let station = Workstation::new();
    for command in ["results", "logs", "cancel"] {
        station.valctl(&[command, "7", "--json"]).exits(Exit::Usage).json()["error"]["message"].mentions("7");
    }
    station.valctl(&["status"]).succeeds();
}
