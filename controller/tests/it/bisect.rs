//! `bisect` on histories with a planted fault.

use rustix::process::Signal;

use crate::support::*;

fn write_plan(station: &Workstation, rest: &str) {
    station.write("plan.toml", format!("{}{TEAPOT}{rest}\n[gpu]\ndevices = []\n", Repository::PLAN));
}

fn start(station: &Workstation, good: &str, bad: &str) -> Running {
    station.start(&["bisect", "plan.toml", "--good", good, "--bad", bad, "--json"])
}

#[test]
#[ignore = "takes twenty runs"]
fn a_slowdown_and_a_transparent_picture_are_each_found_among_64_commits_in_ten_runs() {
    for (fault, culprit, evidence) in [("--delay-s 1.2", 41, "latency_s"), ("--alpha collapsed", 9, "transparent")] {
        let station = Workstation::local();
        let flags = |commit| {
            if [31, 32].contains(&commit) {
                "broken"
            } else if commit >= culprit {
                fault
            } else {
                ""
            }
        };
        let repository = Repository::new(&station, (0..64).map(flags));
        station.write("repo/flags", "not committed");
        let before = repository.digests();
        write_plan(&station, "max.latency_s = 1");
        let found = start(&station, &repository.hashes[0], "main").finish().succeeds().json();
        assert_eq!(
            (found["first_bad"].text(), found["candidates"].only().text()),
            (&*repository.hashes[culprit], &*repository.hashes[culprit])
        );
        found["tested"].with("commit", &*repository.hashes[culprit])["evidence"][0].mentions(evidence);
        assert_eq!(found["tested"].each("mark").iter().filter(|mark| *mark == "skipped").count(), 2);
        assert!(found["tested"].items().len() <= 10 && station.stored_run(11).is_none());
        assert_eq!(repository.digests(), before);
    }
}

#[test]
#[ignore = "needs git"]
fn it_goes_on_after_an_interrupt_and_shows_both_sides_of_a_crash() {
    let station = Workstation::local();
    let repository = Repository::new(&station, ["", "--gate go", "--start exit", "--start exit"]);
    write_plan(&station, "");
    let mut first = start(&station, "main~3", "main");
    first.wait_until_it_says("trying ");
    wait_until("the run at the gate", || {
        station.valctl(&["logs", "last"]).stdout.contains("generation started") && station.stored_run(3).is_some()
    });
    first.signal(Signal::INT);
    first.finish().exits(Exit::Interrupted).says("the same command again").never_says("Run 1 goes on");
    station.write("go", "");
    let again = station.valctl(&["bisect", "plan.toml", "--good", "main~3", "--bad", "main"]).succeeds();
    let again = again.says(&format!("first bad commit is {}", repository.hashes[2])).says("exited with code 7");
    again.says(&format!("Good, {}", &repository.hashes[1][..9]));
    assert!(station.stored_run(4).is_some() && station.stored_run(5).is_none());
}

#[test]
#[ignore = "needs git"]
fn wrong_ends_and_commits_that_do_not_build_name_no_culprit() {
    let station = Workstation::local();
    let repository = Repository::new(&station, ["", "", "broken", "--picture black", "--picture black"]);
    write_plan(&station, "");
    let bisect = |good, bad| start(&station, good, bad).finish();
    bisect("main", "main~4").exits(Exit::Usage).says("swap");
    bisect("main~1", "main").exits(Exit::Inconclusive).says("good end does not pass");
    bisect("main~4", "main~3").exits(Exit::Inconclusive).says("bad end passes");
    let found = bisect("main~3", "main~1").exits(Exit::Inconclusive).json();
    assert!(found["first_bad"].is_null());
    assert_eq!(found["candidates"], serde_json::json!([repository.hashes[3], repository.hashes[2]]));
}

#[test]
#[ignore = "needs git"]
fn a_fault_of_the_pinned_variant_does_not_make_the_commit_bad() {
    let station = Workstation::local();
    Repository::new(&station, ["", ""]);
    // The pinned variant draws black from its second start on.
    let script = "[ -e $HOME/seen ] && set -- $@ --picture black; touch $HOME/seen; exec model_server.py $@";
    station.install("wearing", &format!("#!/bin/sh\n{script}\n"));
    let pinned = "name = 'pinned'\nrev = 'main~'\nworkdir = '{{source}}'\ncommand = 'wearing --port {{port}}'";
    write_plan(&station, &format!("[[variant]]\n{pinned}\n[[variant]]\nname = 'tested'"));
    start(&station, "main~", "main").finish().exits(Exit::Inconclusive).says("gives no clear failure");
}

#[test]
#[ignore = "needs git"]
fn a_probe_that_the_pinned_variant_misses_is_no_fault_of_it() {
    let station = Workstation::local();
    let repository = Repository::new(&station, ["--most-at-once 1 --delay-s 0.05", "--picture black"]);
    let variants = "[[variant]]\nname = 'pinned'\nrev = 'main~'\n[[variant]]\nname = 'tested'";
    write_plan(&station, &format!("requests = 2\nsearch.concurrency = [1, 2]\n{variants}"));
    assert_eq!(start(&station, "main~", "main").finish().succeeds().json()["first_bad"], *repository.hashes[1]);
}
