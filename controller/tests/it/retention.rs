//! What `prune` and `export` hold on to, and what they leave behind.

use rustix::process::Signal;

use crate::support::*;

/// The plan of a nightly job, with `rest` after its case.
fn nightly(rest: &str) -> String {
    format!("name = 'nightly'\n[serve]\ncommand = '{{{{agent}}}} demo-server --port {{{{port}}}}'\n{TEAPOT}{rest}")
}

/// Three runs, each of which has the one before as its baseline.
fn chain() -> Workstation {
    let station = Workstation::local();
    station.launch(&nightly("")).succeeds();
    for _ in 0..2 {
        station.launch(&nightly("[[compare]]\nbaseline.run = 'last-pass'\nexpect = 'same'")).succeeds();
    }
    station
}

fn import(from: &Workstation, name: &str, to: &Workstation) -> Outcome {
    to.valctl(&["import", from.path(name).to_str().unwrap(), "--json"]).succeeds()
}

#[test]
fn an_export_holds_a_runs_baseline_and_not_the_whole_chain() {
    let sender = chain();
    let exported = sender.valctl(&["export", "3", "-o", "e.tar.gz", "--json"]).succeeds().json();
    assert_eq!(exported["runs"].items(), [2, 3]);
    let maintainer = Workstation::new();
    assert_eq!(import(&sender, "e.tar.gz", &maintainer).json()["runs"].each("verdict"), ["inconclusive", "pass"]);
    assert_eq!(maintainer.results("2")["comparisons"][0]["baseline_run"], 1);
}

#[test]
fn removal_keeps_a_runs_baseline_and_frees_the_rest_of_the_chain() {
    let station = chain();
    station.valctl(&["remove", "1"]).exits(Exit::Usage).says("Run 1 stays: run 2 cites it");
    station.valctl(&["remove", "1", "2"]).exits(Exit::Usage).says("Removed 1 run (1)").says("Run 2 stays: run 3 cites");
    station.valctl(&["recheck", "3"]).succeeds().says("Nothing changed");
    station.valctl(&["recheck", "2"]).exits(Exit::Usage).says("run 1, has been removed");
    assert_eq!(station.results("2")["verdict"], "pass");
    station.valctl(&["report", "2", "-o", "report.html"]).succeeds();
    station.valctl(&["export", "3", "-o", "e.tar.gz"]).succeeds();
}

#[test]
fn a_run_that_has_ended_stays_until_its_launch_has_the_results() {
    let station = Workstation::local();
    let mut launch =
        station.start_launch("[[step]]\nname = 's'\ncommand = ['sh', '-c', 'until [ -e go ]; do sleep 0.05; done']");
    launch.wait_until_it_says("run 1:");
    // The run journals nothing more for now, so the launch is not stopped in the middle of a write.
    launch.until("the step", || {
        station.stored_records(1).iter().any(|(.., json)| json.starts_with(b"{\"process_started\""))
    });
    launch.signal(Signal::STOP);
    station.write("go", "");
    station.valctl(&["attach", "1"]).succeeds();
    station.valctl(&["prune", "--older-than", "0s"]).succeeds().says("Run 1 stays: another valctl command");
    launch.signal(Signal::CONT);
    launch.finish().succeeds();
    station.valctl(&["prune", "--older-than", "0s"]).succeeds().says("Removed 1 run");
}

#[test]
fn an_export_that_is_killed_leaves_nothing_behind() {
    let station = Workstation::local();
    station.launch("[[step]]\nname = 's'\ncommand = 'seq 2000000'").succeeds();
    let drafts = || station.run("find", &[".", "-name", ".tmp*", "-not", "-path", "*/pins/*"]).stdout;
    let mut export = station.start(&["export", "1", "-o", "out/e.tar.gz"]);
    export.until("a draft", || !drafts().is_empty());
    drop(export);
    assert_eq!(std::fs::read_dir(station.path("out")).unwrap().count(), 0);
    station.valctl(&["status"]).succeeds();
    assert_eq!(drafts(), "");
}

#[test]
fn an_archive_that_has_lost_its_gzip_still_imports() {
    let sender = Workstation::local();
    sender.launch(&nightly("")).succeeds();
    sender.valctl(&["export", "1", "-o", "e.tar.gz"]).succeeds();
    sender.run("gunzip", &["e.tar.gz"]).succeeds();
    assert_eq!(import(&sender, "e.tar", &Workstation::new()).json()["runs"].each("verdict"), ["pass"]);
}
