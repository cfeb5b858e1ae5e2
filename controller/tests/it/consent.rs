//! Nothing is stopped without its owner's typed yes for that very holder.

use std::fs::File;

use crate::support::*;

const STOP: &str = "systemctl --user stop resident.service";
const LAUNCH: [&str; 2] = ["launch", "plan.toml"];

/// A workstation with `plan.toml`, whose server records its start in `seen`.
fn guest(host: &TestHost) -> Workstation {
    let station = host.workstation();
    station.write("plan.toml", plan(&[("only", "--record seen")], ""));
    station
}

fn owner(host: &TestHost) -> Workstation {
    guest(host).owning()
}

#[track_caller]
fn assert_untouched(host: &TestHost, resident: &Resident) {
    assert!(resident.pid().is_some() && resident.starts().len() == 1, "the holder was stopped");
    assert!(host.recorded("seen").is_empty(), "a server was started");
}

#[test]
#[ignore = "needs a test host"]
fn a_guest_gets_a_request_to_send_and_is_not_asked_even_at_a_terminal() {
    let host = TestHost::new();
    let resident = Resident::unit(&host, "");
    let station = guest(&host);
    for refused in [station.valctl(&LAUNCH), station.at_a_terminal(&LAUNCH).finish()] {
        refused.exits(Exit::Held).says("A request to send to its owner").says(STOP).never_says(QUESTION);
    }
    station.at_a_terminal(&["host", "hold", "--issue", "7"]).finish().exits(Exit::Held).says("guest");
    assert_eq!(station.valctl(&["launch", "plan.toml", "--json"]).json()["error"]["kind"], "held");
    assert!(station.runs().is_empty());
    assert_untouched(&host, &resident);
}

#[test]
#[ignore = "needs a test host"]
fn a_typed_yes_stops_the_holder_as_shown_and_is_stored_with_the_run() {
    let host = TestHost::new();
    let resident = Resident::unit(&host, "");
    let mut station = owner(&host);
    station.set_env("USER", "ada");
    let invocation =
        host.as_user("systemctl --user -q enable resident; systemctl --user show -P InvocationID resident");
    let mut launch = station.at_a_terminal(&LAUNCH);
    for fact in ["resident.service", "20000 MiB", "user tester", "since ", ", starts at boot", STOP, "can be restored"]
    {
        launch = launch.expect(fact);
    }
    launch.expect(QUESTION).press("yes\n").finish().succeeds();

    assert!(host.recorded("seen")[0]["others_on_gpu"].items().is_empty());
    resident.wait_until_back();
    assert_eq!(host.as_user("systemctl --user is-enabled resident"), "enabled");
    let run = station.results("1");
    let approval = run["approvals"].only();
    approval["by"].mentions("ada@");
    chrono::DateTime::parse_from_rfc3339(approval["at"].text()).unwrap();
    assert_eq!(approval["holder"]["target"]["invocation"], invocation);
}

#[test]
#[ignore = "needs a test host"]
fn no_enter_a_bare_y_the_end_of_input_and_ctrl_c_all_stop_nothing() {
    let host = TestHost::new();
    let resident = Resident::unit(&host, "");
    let station = owner(&host);
    let answer = |keys| station.at_a_terminal(&LAUNCH).expect(QUESTION).press(keys).finish();
    for keys in ["no\n", "\n", "y\n", "yes please\n", "\x04", "yes\x04\x04"] {
        answer(keys).exits(Exit::Held).says("nothing was stopped");
    }
    answer("\x03").exits(Exit::Interrupted);
    assert!(station.runs().is_empty());
    assert_untouched(&host, &resident);
}

#[test]
#[ignore = "needs a test host"]
fn nothing_stands_in_for_a_yes_typed_after_the_question() {
    let host = TestHost::new();
    let resident = Resident::unit(&host, "");
    let station = owner(&host);
    let mut piped = station.command(&LAUNCH);
    piped.stdin(File::open(station.write("answers", "yes\nyes\n")).unwrap());
    Running::start(piped).finish().exits(Exit::Held).says("terminal").says(STOP);
    for flag in ["--yes", "--force", "-y"] {
        station.valctl(&["launch", "plan.toml", flag]).exits(Exit::Usage);
    }
    station.at_a_terminal(&LAUNCH).press("yes\n").expect(QUESTION).press("\n").finish().exits(Exit::Held);
    assert_untouched(&host, &resident);
}

#[test]
#[ignore = "needs a test host"]
fn a_holder_that_restarts_between_question_and_answer_is_asked_about_anew() {
    let host = TestHost::new();
    let resident = Resident::unit(&host, "");
    let station = owner(&host);
    let launch = station.at_a_terminal(&LAUNCH).expect(QUESTION);
    host.as_user("systemctl --user restart resident");
    let successor = resident.wait_until_back();
    let launch = launch.press("yes\n").expect(&format!("pid {successor}")).expect(QUESTION);
    launch.press("no\n").finish().exits(Exit::Held);
    assert_eq!(resident.pid(), Some(successor));
    assert_eq!(station.results("1")["state"], "cancelled");
}

#[test]
#[ignore = "needs a test host"]
fn a_yes_for_one_process_does_not_reach_the_one_that_replaced_it() {
    let host = TestHost::new();
    let first = host.hold_vram(host.spawn("sleep 1000"), "9000");
    let station = owner(&host);
    let launch = station.at_a_terminal(&LAUNCH).expect(QUESTION);
    let second = host.hold_vram(host.spawn("sleep 1000"), "9000");
    host.kill(&[first]);
    launch.press("yes\n").expect(&format!("kill {second}")).expect(QUESTION).press("\n").finish().exits(Exit::Held);
    assert!(host.is_alive(second));
}

#[test]
#[ignore = "needs a test host"]
fn one_no_among_two_holders_stops_neither() {
    let host = TestHost::new();
    let resident = Resident::unit(&host, "");
    let station = owner(&host);
    let other = host.hold_vram(host.spawn("sleep 1000"), "2000");
    let launch = station.at_a_terminal(&LAUNCH).expect(QUESTION).press("yes\n");
    launch.expect(QUESTION).press("no\n").finish().exits(Exit::Held);
    assert!(host.is_alive(other));
    assert_untouched(&host, &resident);
}

#[test]
#[ignore = "needs a test host"]
fn wait_never_asks_and_approve_takes_an_owner_at_a_terminal() {
    let host = TestHost::new();
    let resident = Resident::unit(&host, "");
    let station = guest(&host);
    let launch = station.at_a_terminal(&["launch", "plan.toml", "--wait"]).expect("Run 1 is waiting");
    station.at_a_terminal(&["approve", "1"]).finish().exits(Exit::Held).says("guest");
    let station = station.owning();
    station.valctl(&["approve", "1"]).exits(Exit::Held).says("terminal");
    station.at_a_terminal(&["approve", "1"]).expect(QUESTION).press("no\n").finish().exits(Exit::Held);
    assert_eq!(station.results("1")["state"], "waiting");
    assert_untouched(&host, &resident);

    station.agree(&["approve", "1"]).succeeds();
    launch.finish().succeeds().never_says(QUESTION);
    resident.wait_until_back();
    station.valctl(&["approve", "1"]).exits(Exit::Usage).says("not waiting");
}

#[test]
#[ignore = "needs a test host"]
fn units_that_stop_with_the_holder_are_shown_first_and_restored_with_it() {
    let host = TestHost::new();
    let resident = Resident::unit(&host, "");
    let station = owner(&host);
    let web = host.start_unit("web.service", "ExecStart=sleep 1000\n[Unit]\nRequires=resident.service");
    host.start_unit("proxy.service", "ExecStart=sleep 1000\n[Unit]\nBindsTo=web.service");
    let launch = station.at_a_terminal(&LAUNCH).expect("also stops: proxy.service, web.service");
    launch.expect(QUESTION).press("yes\n").finish().succeeds();
    resident.wait_until_back();
    assert!(!host.is_alive(web));
    assert_eq!(host.as_user("systemctl --user is-active web proxy"), "active\nactive");
}

#[test]
#[ignore = "needs a test host"]
fn a_transient_unit_and_a_container_that_deletes_itself_are_said_to_be_gone_for_good() {
    let host = TestHost::new();
    let _resident = Resident::container(&host);
    let station = owner(&host);
    host.write("container/rm", "");
    let pid =
        host.as_user("systemd-run --user -q -u once -p Type=exec sleep 1000; systemctl --user show -P MainPID once");
    host.hold_vram(pid.parse().unwrap(), "2000");
    let launch = station.at_a_terminal(&LAUNCH).expect("cannot be restored").expect(QUESTION).press("yes\n");
    launch.expect("cannot be restored").expect(QUESTION).press("no\n").finish().exits(Exit::Held);
}

#[test]
#[ignore = "needs a test host"]
fn a_bare_process_is_said_to_be_beyond_restoring_and_only_it_is_stopped_not_the_sshd_above() {
    on_each_supervisor(|host| {
        let holder = host.hold_vram(host.spawn("sleep 1000"), "9000");
        let sibling = host.spawn("sleep 1000");
        let station = owner(host);
        let launch = station.at_a_terminal(&LAUNCH).expect(&format!("kill {holder}")).expect("cannot be restored");
        launch.expect(QUESTION).press("yes\n").finish().succeeds().never_says("ssh.service");
        assert_eq!([holder, sibling].map(|pid| host.is_alive(pid)), [false, true]);
        station.valctl(&["host", "check"]).succeeds().says("STILL STOPPED").says("--dismiss");
        station.valctl(&["host", "restore", "--dismiss"]).succeeds();
        station.valctl(&["results", "1"]).succeeds().never_says("STILL STOPPED");
    });
}

#[test]
#[ignore = "needs a test host"]
fn a_login_session_a_user_manager_and_a_container_engine_are_never_what_is_offered() {
    let host = TestHost::new();
    let groups = ["session-4.scope", "user@1000.service/init.scope", "docker.service", "containerd.service"];
    let pids = groups.map(|group| host.hold_vram(host.spawn_in_cgroup(&format!("system.slice/{group}")), "2000"));
    let holders = &host.workstation().check().exits(Exit::Held).json()["gpus"][0]["holders"];
    for pid in pids {
        assert_eq!(holders.with("pid", pid)["stop_command"], format!("sudo kill {pid}"));
    }
}

#[test]
#[ignore = "needs a test host"]
fn a_holder_that_respawns_is_reported_and_not_fought() {
    let host = TestHost::new();
    let resident = Resident::unit(&host, "");
    let station = owner(&host);
    host.set_gpu("release_ms", 20_000);
    let watchdog =
        "while sleep 0.1; do systemctl --user -q is-active resident || systemctl --user start resident; done";
    host.spawn(&format!("bash -c '{watchdog}'"));
    let launch = station.at_a_terminal(&LAUNCH).expect(QUESTION).press("yes\n").expect("something restarts it");
    host.set_gpu("release_ms", 0);
    assert_eq!(launch.finish().exits(Exit::Held).stdout.matches(QUESTION).count(), 1);
    assert_eq!(resident.starts().len(), 2);
    assert!(host.recorded("seen").is_empty());
}

#[test]
#[ignore = "needs a test host"]
fn a_protected_unit_is_never_offered_nor_is_one_that_would_take_it_down() {
    let host = TestHost::new();
    let resident = Resident::unit(&host, "");
    let station = guest(&host);
    host.start_unit("web.service", "ExecStart=sleep 1000\n[Unit]\nRequires=resident.service");
    for (protected, why) in [("resident", "protected"), ("web", "would take down web.service")] {
        station.configure(&format!("[hosts.testhost]\nowner = true\nprotected = [{protected:?}]\n"));
        station.detach(&station.read("plan.toml"));
        station.wait_for_state("last", "waiting");
        for command in [&LAUNCH[..], &["approve", "last"], &["host", "hold", "--issue", "7"]] {
            station.at_a_terminal(command).finish().exits(Exit::Held).says(why).never_says(QUESTION);
        }
        station.valctl(&["cancel", "last"]).succeeds();
    }
    assert_untouched(&host, &resident);
}
