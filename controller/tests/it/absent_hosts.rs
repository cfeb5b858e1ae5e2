//! A host that gave no run keeps a report from passing, at its sender's and wherever its archives go.

use crate::support::*;

/// Launches a plan of one step on hosts that are this machine, or are off.
struct Sender(Workstation);

impl Sender {
    fn new() -> Self {
        let station = Workstation::new();
        station.configure_ssh("Host *\nProxyCommand false");
        station.configure("hosts.first.ssh = 'local'");
        for name in ["p", "other"] {
            let wait = format!("while test -e {}; do echo waits; sleep 0.1; done", station.path("stall").display());
            let step = format!("[[step]]\nname = 's'\ncommand = ['sh', '-c', '{wait}']");
            station.write(&format!("{name}.toml"), format!("name = '{name}'\nissue = 1\ngpu.devices = []\n{step}"));
        }
        Sender(station)
    }

    fn turn_all_on(&self) {
        self.0.configure("hosts.first.ssh = 'local'\nhosts.second.ssh = 'local'\nhosts.third.ssh = 'local'");
    }

    fn launch(&self, host: &str) {
        self.0.valctl(&["launch", "p.toml", "--host", host]).succeeds();
    }

    fn launch_on_each(&self, hosts: &str) -> Outcome {
        self.0.valctl(&["launch", "p.toml", "--host", hosts, "--each"])
    }
}

const ISSUE: &str = "--issue=1";

/// Gives the archive's path.
fn export(from: &Workstation, which: &str, name: &str) -> String {
    from.valctl(&["export", which, "-o", name]).succeeds();
    from.path(name).display().to_string()
}

fn verdict(station: &Workstation) -> String {
    station.valctl(&["report", ISSUE, "--json"]).succeeds().json()["verdict"].text().to_owned()
}

fn with_imported(archives: &[&String]) -> Workstation {
    let maintainer = Workstation::new();
    for archive in archives {
        maintainer.valctl(&["import", archive]).succeeds();
    }
    maintainer
}

#[track_caller]
fn assert_in_either_order(first: &String, second: &String, expected: &str) {
    for order in [[first, second, first], [second, first, second]] {
        assert_eq!(verdict(&with_imported(&order)), expected, "{order:?}");
    }
}

#[test]
fn only_a_later_run_on_that_host_makes_up_for_it() {
    let sender = Sender::new();
    sender.turn_all_on();
    sender.launch("second");
    let earlier = export(&sender.0, "1", "earlier");
    sender.0.configure("hosts.first.ssh = 'local'");
    sender.launch_on_each("first,second").exits(Exit::Trouble);
    let lacking = export(&sender.0, "2", "lacking");
    sender.turn_all_on();
    sender.launch("third");
    let another_host = export(&sender.0, "3", "another-host");
    sender.launch("second");
    let later = export(&sender.0, "4", "later");

    assert_in_either_order(&lacking, &earlier, "inconclusive");
    assert_in_either_order(&lacking, &another_host, "inconclusive");
    assert_in_either_order(&lacking, &later, "pass");

    let third_party = with_imported(&[&lacking]);
    assert_eq!(verdict(&with_imported(&[&export(&third_party, ISSUE, "lacking")])), "inconclusive");
    third_party.valctl(&["import", &later]).succeeds();
    assert_in_either_order(&lacking, &export(&third_party, ISSUE, "whole"), "pass");
    third_party.valctl(&["remove", "2"]).succeeds();
    assert_eq!(verdict(&third_party), "inconclusive");

    sender.0.valctl(&["import", &lacking]).succeeds();
    assert_eq!(verdict(&sender.0), "pass");
}

#[test]
fn neither_its_name_nor_the_machine_behind_that_leaves() {
    let sender = Sender::new();
    let station = &sender.0;
    station.configure_ssh("Host tulip\nHostName rack7.corp.example");
    sender.launch_on_each("first,tulip").exits(Exit::Trouble).says("rack7.corp.example");
    station.valctl(&["note", "1", "tulip is off, as rack7.corp.example is being moved"]).succeeds();
    let archive = station.run("zcat", &[&export(station, ISSUE, "lacking")]);
    let salt = station.read("valctl/archive-salt");
    for text in [archive, station.valctl(&["report"])] {
        text.says("is being moved").never_says("tulip").never_says("rack7").never_says(salt.trim());
    }
}

#[test]
fn a_run_that_the_sender_has_removed_is_still_the_older() {
    let sender = Sender::new();
    sender.turn_all_on();
    sender.launch_on_each("first,second").succeeds();
    let complete = export(&sender.0, ISSUE, "complete");
    sender.0.valctl(&["remove", "1", "2"]).succeeds();
    sender.0.configure("hosts.first.ssh = 'local'");
    sender.launch_on_each("first,second").exits(Exit::Trouble);
    let lacking = export(&sender.0, ISSUE, "lacking");
    assert_in_either_order(&complete, &lacking, "inconclusive");
    sender.0.valctl(&["remove", "3"]).succeeds();
    sender.launch_on_each("first").succeeds();
    assert_in_either_order(&lacking, &export(&sender.0, ISSUE, "without-it"), "pass");
}

#[test]
fn a_later_launch_on_each_says_anew_which_hosts_are_meant() {
    let sender = Sender::new();
    sender.turn_all_on();
    sender.launch_on_each("first,second").succeeds();
    let complete = export(&sender.0, "1", "complete");
    assert_eq!(verdict(&with_imported(&[&complete])), "pass");
    sender.launch_on_each("first,off").exits(Exit::Trouble);
    let lacking = export(&sender.0, ISSUE, "lacking");
    assert_in_either_order(&complete, &lacking, "inconclusive");
    sender.launch_on_each("first,third").succeeds();
    assert_in_either_order(&lacking, &export(&sender.0, "last", "without-it"), "pass");
}

#[test]
fn removing_other_runs_at_either_end_does_not_make_up_for_it() {
    let sender = Sender::new();
    sender.launch_on_each("first,second").exits(Exit::Trouble);
    sender.0.valctl(&["launch", "other.toml", "--host", "first"]).succeeds();
    let lacking = export(&sender.0, ISSUE, "lacking");
    let maintainer = with_imported(&[&lacking]);
    maintainer.valctl(&["remove", "2"]).succeeds();
    assert_eq!(verdict(&maintainer), "inconclusive");

    sender.launch("first");
    sender.0.valctl(&["remove", "1"]).succeeds();
    assert_in_either_order(&lacking, &export(&sender.0, ISSUE, "pruned"), "inconclusive");
}

#[test]
fn a_launch_that_reached_no_host_travels_and_goes_with_its_senders_last_run() {
    let sender = Sender::new();
    sender.launch("first");
    sender.launch("first");
    let before = export(&sender.0, ISSUE, "before");
    sender.0.valctl(&["remove", "2"]).succeeds();
    sender.launch_on_each("second,third").exits(Exit::Trouble);
    let after = export(&sender.0, ISSUE, "after");
    assert_in_either_order(&before, &after, "inconclusive");

    let maintainer = with_imported(&[&after]);
    maintainer.valctl(&["remove", "1"]).succeeds();
    maintainer.valctl(&["launch", sender.0.path("p.toml").to_str().unwrap(), "--host", "local"]).succeeds();
    assert_eq!(verdict(&maintainer), "pass");
}

#[test]
fn a_run_that_is_cancelled_does_not_make_up_for_it() {
    let sender = Sender::new();
    let station = &sender.0;
    sender.launch_on_each("first,second").exits(Exit::Trouble);
    sender.turn_all_on();
    let stall = station.write("stall", "");
    for (run, hosts) in [("2", &["second"][..]), ("3", &["first", "--each"])] {
        station.valctl(&[&["launch", "p.toml", "--detach", "--host"], hosts].concat()).succeeds();
        station.wait_for_log(run, "waits");
        station.valctl(&["cancel", run]).succeeds();
        assert_eq!(verdict(station), "inconclusive");
    }
    assert_eq!(verdict(&with_imported(&[&export(station, ISSUE, "cancelled")])), "inconclusive");
    std::fs::remove_file(stall).unwrap();
    station.valctl(&["resume", "2"]).succeeds();
    assert_eq!(verdict(station), "pass");
}
