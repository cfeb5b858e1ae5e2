//! Leaving a run and coming back to it: from another command, after a dead runner, or with the host out of reach.

use std::fs;

use rustix::process::Signal;

use crate::support::*;

#[test]
#[ignore = "needs a test host"]
fn a_detached_run_is_followed_by_attach_and_logs_at_once() {
    on_each_supervisor(|host| {
        let station = host.workstation();
        station.write("plan.toml", plan(&[("only", "--gate go --alpha collapsed")], ""));
        station.valctl(&["launch", "plan.toml", "--detach"]).succeeds().says("valctl attach 1");
        let attach = station.start(&["attach", "last"]);
        let mut logs = station.start(&["logs", "1", "-f"]);
        logs.wait_until_it_says("generation started");
        host.write("go", "");
        attach.finish().exits(Exit::Failed).says("transparent");
        assert_eq!(logs.finish().succeeds().stdout.matches("/v1/images/generations").count(), 1);
        station.valctl(&["attach", "1"]).exits(Exit::Failed);
    });
}

#[test]
#[ignore = "needs a test host"]
fn any_later_command_judges_what_finished_after_the_controller_was_killed() {
    let host = TestHost::new();
    let station = host.workstation();
    for (id, command) in (1..).zip([&["status"][..], &["results"], &["host", "check"], &["logs", "last"]]) {
        let mut launch = station.start_launch(&plan(&[("only", &format!("--gate go{id}"))], ""));
        launch.wait_until_it_says("ready");
        launch.signal(Signal::KILL);
        launch.finish();
        host.write(&format!("go{id}"), "");
        wait_until("the run to end", || host.leftovers().is_empty());
        station.valctl(command).succeeds();
        assert_eq!(station.stored_run(id).unwrap().verdict.as_deref(), Some("pass"), "after {command:?}");
    }
}

#[test]
#[ignore = "needs a test host"]
fn a_host_that_is_silent_or_off_holds_no_command_up_and_is_called_disconnected() {
    let host = TestHost::new();
    let station = host.workstation();
    let relay = Relay::to(host.port);
    host.reach_at(&station, relay.port);
    station.detach(&plan(&[("only", "--gate go")], ""));
    station.wait_for_log("1", "generation started");
    relay.stall();
    let run = station.valctl(&["status", "--json"]).succeeds().run();
    assert_eq!((&run["state"], &run["disconnected"]), (&"running".into(), &true.into()));
    drop(relay);
    for command in [&["status"][..], &["results", "1"], &["logs", "1"]] {
        station.valctl(command).succeeds().says("disconnected").never_says("failed");
    }
    host.reach_at(&station, host.port);
    host.write("go", "");
    station.valctl(&["attach", "1"]).succeeds();
}

#[test]
#[ignore = "needs a test host"]
fn resume_runs_only_what_an_interrupted_run_left_and_links_the_two() {
    let host = TestHost::new();
    let station = host.workstation();
    station.detach(&plan(&[("done", ""), ("cut", "--gate go --say midway"), ("unstarted", "")], ""));
    station.wait_for_log("1", "midway");
    station.valctl(&["resume", "1"]).exits(Exit::Usage).says("has not ended");
    host.kill(&host.pids(" runner /"));
    let first = station.valctl(&["attach", "1", "--json"]).exits(Exit::Inconclusive).run();
    assert_eq!([&first["state"], &first["variants"].named("done")["verdict"]], ["interrupted", "pass"]);

    host.write("go", "");
    fs::remove_file(station.path("plan.toml")).unwrap();
    let second = station.valctl(&["resume", "1", "--json"]).succeeds().run();
    assert_eq!(second["variants"].each("name"), ["cut", "unstarted"]);
    assert_eq!((&second["resumed_from"], station.results("1")["resumed_by"].only()), (&1.into(), &2.into()));
    station.valctl(&["resume", "2"]).exits(Exit::Usage).says("nothing unfinished");
}

#[test]
#[ignore = "needs a test host"]
fn clean_removes_only_what_this_workstation_has_collected() {
    let host = TestHost::new();
    let station = host.workstation();
    let other = host.workstation();
    other.detach(&plan(&[("only", "")], ""));
    station.launch(&plan(&[("only", "")], "")).succeeds();
    station.detach(&plan(&[("only", "--gate go")], ""));
    assert_eq!(station.valctl(&["host", "clean", "--json"]).succeeds().json()["removed"].only(), 1);
    assert_eq!(fs::read_dir(host.state("runs")).unwrap().count(), 2);

    host.write("go", "");
    station.valctl(&["attach", "2"]).succeeds();
    other.valctl(&["attach", "1"]).succeeds();
    let output = &station.results("1")["variants"][0]["cases"][0]["samples"][0]["outputs"][0];
    assert!(fs::read(output["path"].text()).unwrap().starts_with(b"\x89PNG"));
}

#[test]
#[ignore = "needs a test host"]
fn lingering_off_is_said_with_its_fix_and_no_survival_is_promised() {
    let host = TestHost::new();
    let station = host.workstation();
    let fix = "sudo loginctl enable-linger tester";
    station.valctl(&["host", "check"]).succeeds().never_says(fix);
    host.as_root("rm /var/lib/systemd/linger/tester");
    station.valctl(&["host", "check"]).succeeds().says("lingering off").says(fix);
    station.detach(&plan(&[("only", "--gate go")], "")).says(fix);

    let relay = Relay::to(host.port);
    host.reach_at(&station, relay.port);
    let mut launch = station.start_launch(&plan(&[("only", "")], ""));
    launch.wait_until_it_says("queued");
    relay.cut();
    launch.wait_until_it_says("reconnected");
    launch.signal(Signal::INT);
    let left = launch.finish().exits(Exit::Interrupted).says("only while you stay logged in");
    left.never_says("does not depend on the link");
}
