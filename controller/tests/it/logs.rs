//! What a server prints reaches the workstation whole, and while it is still running.

use crate::support::*;

#[test]
#[ignore = "needs a test host"]
fn a_burst_and_the_last_words_after_it_are_all_kept() {
    on_each_supervisor(|host| {
        let station = host.workstation();
        station.launch(&plan(&[("only", "--burst 200000 --start exit")], "")).exits(Exit::Failed);
        let lines: String = (0..200_000).map(|number| format!("line {number}\n")).collect();
        let raw = station.valctl(&["logs", "1", "--raw"]).succeeds();
        assert!(raw.stdout == lines + "FATAL: the weights are damaged\n", "{raw}");
    });
}

#[test]
#[ignore = "needs a test host"]
fn a_progress_bar_shows_its_latest_state_promptly_and_its_bytes_are_kept() {
    let host = TestHost::new();
    let station = host.workstation();
    station.write("plan.toml", plan(&[("only", "--progress 10000 --start hang")], ""));
    let terminal = station.at_a_terminal(&["launch", "plan.toml"]).expect("10000/10000");
    station.valctl(&["cancel", "1"]).succeeds();
    terminal.finish().exits(Exit::Inconclusive);

    let update = |step| [b"\r\x1b[32mloading \xff ".as_slice(), format!("{step}/10000\x1b[0m").as_bytes()].concat();
    let raw = station.valctl(&["logs", "1", "--raw"]).succeeds();
    assert!(raw.bytes == (1..=10_000).flat_map(update).collect::<Vec<u8>>(), "{raw}");
    let shown = station.valctl(&["logs", "1"]).succeeds().says("10000/10000").never_says("\x1b").never_says("\r");
    assert!(shown.stdout.len() < 1000, "{shown}");
}

#[test]
#[ignore = "needs a test host"]
fn logs_can_be_narrowed_to_one_variant() {
    let host = TestHost::new();
    let station = host.workstation();
    station.launch(&plan(&[("one", "--say apples"), ("two", "--say pears")], "")).succeeds();
    station.valctl(&["logs", "last"]).succeeds().says("apples").says("pears");
    station.valctl(&["logs", "last", "--variant", "two"]).succeeds().says("pears").never_says("apples");
    station.valctl(&["logs", "last", "--variant", "three"]).exits(Exit::Usage);
}

#[test]
#[ignore = "needs a test host"]
fn followed_logs_arrive_live_and_end_with_the_run() {
    let host = TestHost::new();
    let station = host.workstation();
    station.write("plan.toml", plan(&[("only", "--gate go")], ""));
    station.valctl(&["launch", "plan.toml", "--detach"]).succeeds();
    let mut following = station.start(&["logs", "1", "-f"]);
    following.wait_until_it_says("generation started");
    host.write("go", "");
    let followed = following.finish().succeeds().says("POST /v1/images/generations");
    assert_eq!(followed.stdout.matches("generation started").count(), 1);
}

#[test]
#[ignore = "needs a test host"]
fn a_pipe_gets_plain_lines_of_progress_and_a_terminal_gets_a_live_display() {
    let host = TestHost::new();
    let station = host.workstation();
    let mut launch = station.start_launch(&plan(&[("only", "--progress 3 --gate go")], ""));
    launch.wait_until_it_says("ready");
    host.write("go", "");
    launch.finish().succeeds().never_says("\x1b").never_says("\r");

    host.as_user("rm go");
    let terminal = station.at_a_terminal(&["launch", "plan.toml"]).expect("\x1b[").expect("teapot");
    host.write("go", "");
    terminal.finish().succeeds();
}
