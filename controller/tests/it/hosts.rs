//! The workstation's list of hosts.

use crate::support::*;

#[test]
fn hosts_are_added_listed_and_removed_without_losing_comments() {
    let station = Workstation::new();
    station.configure("# Ask Kim before using this one.\n[hosts.old]\nwatch = [\"resident.service\"]\n");
    station.valctl(&["host", "add", "box", "me@box.invalid", "--owner"]).succeeds();
    station.valctl(&["host", "list"]).succeeds().says("me@box.invalid").says("old");
    let listed = station.valctl(&["host", "list", "--json"]).succeeds().json();
    assert_eq!(listed["hosts"].named("box")["owner"], true);
    assert_eq!(listed["hosts"].named("old")["owner"], false);

    station.valctl(&["host", "remove", "box"]).succeeds();
    station.valctl(&["host", "list"]).succeeds().never_says("box.invalid");
    assert!(station.read("valctl/config.toml").contains("# Ask Kim"));
    station.valctl(&["host", "remove", "box"]).exits(Exit::Usage);
}

#[test]
#[ignore = "needs a test host"]
fn the_only_host_is_the_default() {
    let host = TestHost::new();
    let station = host.workstation();
    station.configure("");
    station.valctl(&["host", "add", "box", "tester@testhost"]).succeeds();
    assert_eq!(station.check().succeeds().json()["host"], "box");
}

#[test]
fn with_several_hosts_and_no_default_one_has_to_be_named() {
    let station = Workstation::new();
    station.configure("[hosts.attic]\n[hosts.cellar]\n");
    station.check().exits(Exit::Usage).says("attic, cellar");
}

#[test]
fn a_mistake_in_the_config_is_pointed_at() {
    let station = Workstation::new();
    station.configure("[hosts.box]\nowmer = true\n");
    station.valctl(&["host", "list"]).exits(Exit::Usage).says("config.toml:3:1").says("`owner`");
}
