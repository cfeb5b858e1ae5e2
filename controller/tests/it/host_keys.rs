//! A host is trusted only as known_hosts says, or when a person says so.

use crate::support::*;

fn ssh_keygen(station: &Workstation, args: &[&str]) -> String {
    Running::start(station.program("ssh-keygen", args)).finish().succeeds().stdout
}

fn entry(port: u16, key: &str) -> String {
    format!("[127.0.0.1]:{port} {key}")
}

#[track_caller]
fn assert_refused(host: &TestHost, station: &Workstation) -> Outcome {
    let known = station.read("known_hosts");
    let refusal = station.check().exits(Exit::Trouble);
    assert_eq!(station.read("known_hosts"), known);
    assert!(!host.path(".local").exists(), "the agent ran on a host that is not trusted");
    refusal
}

#[test]
#[ignore = "needs a test host"]
fn an_unknown_key_is_refused_with_its_fingerprint_when_nobody_can_be_asked() {
    let host = TestHost::new();
    let station = host.workstation();
    let listed = ssh_keygen(&station, &["-l", "-f", "known_hosts"]);
    station.write("known_hosts", "");
    assert_refused(&host, &station).says(listed.split(' ').nth(1).unwrap());
}

#[test]
#[ignore = "needs a test host"]
fn an_unknown_key_is_trusted_after_a_yes_and_not_after_a_no() {
    let host = TestHost::new();
    let station = host.workstation();
    station.write("known_hosts", "");
    let answer =
        |keys| station.at_a_terminal(&["host", "check"]).expect("SHA256:").expect("Type yes").press(keys).finish();
    answer("no\n").exits(Exit::Trouble);
    assert_eq!(station.read("known_hosts"), "");
    answer("yes\n").succeeds();
    station.check().succeeds();
    ssh_keygen(&station, &["-F", &format!("[127.0.0.1]:{}", host.port), "-f", "known_hosts"]);
}

#[test]
#[ignore = "needs a test host"]
fn a_changed_key_is_refused_even_at_a_terminal() {
    let host = TestHost::new();
    let station = host.workstation();
    station.write("known_hosts", entry(host.port, &keygen(&station, "old", "ed25519", "")));
    assert_refused(&host, &station).says("changed");
    station.at_a_terminal(&["host", "check"]).press("yes\n").finish().exits(Exit::Trouble).says("changed");
}

#[test]
#[ignore = "needs a test host"]
fn any_of_several_recorded_keys_may_match() {
    let host = TestHost::new();
    let station = host.workstation();
    let others = ["rsa", "ecdsa"].map(|kind| entry(host.port, &keygen(&station, kind, kind, "")));
    station.write("known_hosts", others.concat() + &entry(host.port, &host.public_key()));
    station.check().succeeds();
}

#[test]
#[ignore = "needs a test host"]
fn the_recorded_kind_of_key_is_asked_for_when_the_host_has_several() {
    let host = TestHost::new();
    let station = host.workstation();
    let kinds = ["ed25519", "ecdsa", "rsa"];
    let keys = kinds.map(|kind| keygen(&station, kind, kind, ""));
    let port = host.start_sshd(&kinds.map(|kind| format!("HostKey {}\n", station.path(kind).display())).concat());
    host.reach_at(&station, port);
    for key in keys {
        station.write("known_hosts", entry(port, &key));
        station.check().succeeds();
    }
}

#[test]
#[ignore = "needs a test host"]
fn a_hashed_line_counts_only_for_its_own_name_and_port() {
    let host = TestHost::new();
    let station = host.workstation();
    let hashed = |lines: String| {
        station.write("known_hosts", lines);
        ssh_keygen(&station, &["-H", "-f", "known_hosts"]);
        assert!(station.read("known_hosts").lines().all(|line| line.starts_with("|1|")));
    };
    let key = host.public_key();
    hashed(format!("[elsewhere.invalid]:{} {key}{}", host.port, entry(host.port - 1, &key)));
    assert_refused(&host, &station);
    hashed(format!("elsewhere.invalid {}{}", keygen(&station, "other", "ed25519", ""), entry(host.port, &key)));
    station.check().succeeds();
}

#[test]
#[ignore = "needs a test host"]
fn a_wildcard_matches_unless_the_host_is_excepted() {
    let host = TestHost::new();
    let station = host.workstation();
    station.write("known_hosts", format!("[127.0.0.?]:*,![127.0.0.1]:* {}", host.public_key()));
    assert_refused(&host, &station);
    station.write("known_hosts", format!("[127.0.0.?]:* {}", host.public_key()));
    station.check().succeeds();
}

#[test]
#[ignore = "needs a test host"]
fn a_revoked_key_is_refused_although_it_is_also_recorded() {
    let host = TestHost::new();
    let station = host.workstation();
    station.write("known_hosts", format!("{}@revoked * {}", station.read("known_hosts"), host.public_key()));
    assert_refused(&host, &station).says("revoked");
}

#[test]
#[ignore = "needs a test host"]
fn a_certificate_counts_only_if_it_is_current_for_this_host_and_from_a_trusted_authority() {
    let host = TestHost::new();
    let station = host.workstation();
    let authority = keygen(&station, "authority", "ed25519", "");
    keygen(&station, "stranger", "ed25519", "");
    let present = |signer: &str, name: &str, validity: &str| {
        keygen(&station, "key", "ed25519", "");
        ssh_keygen(&station, &["-s", signer, "-h", "-I", "test", "-n", name, "-V", validity, "key.pub"]);
        let key = station.path("key").display().to_string();
        host.reach_at(&station, host.start_sshd(&format!("HostKey {key}\nHostCertificate {key}-cert.pub")));
        station.write("known_hosts", format!("@cert-authority [127.0.0.1]:* {authority}"));
    };
    for (signer, name, validity) in [
        ("stranger", "127.0.0.1", "-1d:+1d"),
        ("authority", "elsewhere", "-1d:+1d"),
        ("authority", "127.0.0.1", "-2d:-1d"),
    ] {
        present(signer, name, validity);
        assert_refused(&host, &station);
    }
    present("authority", "127.0.0.1", "-1d:+1d");
    station.check().succeeds();

    station.write("known_hosts", format!("{}@revoked * {authority}", station.read("known_hosts")));
    station.check().exits(Exit::Trouble).says("revoked");
}
