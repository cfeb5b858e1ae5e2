//! The link under load and under faults: rekeying, slow readers, delay and silence.

use std::io::Read;
use std::process::Stdio;
use std::time::Duration;

use sha2::{Digest, Sha256};

use crate::support::*;

/// A plan of one step, with these further top-level keys.
fn step(keys: &str, script: &str) -> String {
    format!("name = \"test\"\n{keys}\n[[step]]\nname = \"only\"\ncommand = [\"sh\", \"-c\", {script:?}]\n")
}

/// Sends that much up as a file and has it printed back as a log.
fn round_trip(station: &Workstation, mib: usize) {
    let mut bytes = vec![0; mib << 20];
    fastrand::Rng::with_seed(6).fill(&mut bytes);
    station.write("blob", &bytes);
    station.launch(&step("upload = [\"blob\"]", "cat {{upload}}/blob")).succeeds().never_says("disconnected");
    assert_eq!(Sha256::digest(station.valctl(&["logs", "1", "--raw"]).succeeds().bytes), Sha256::digest(bytes));
}

#[test]
#[ignore = "needs a test host"]
fn fifty_mebibytes_cross_each_way_intact_while_the_host_rekeys_after_every_one() {
    let host = TestHost::new();
    let station = host.workstation();
    host.reach_at(&station, host.start_sshd("RekeyLimit 1M"));
    round_trip(&station, 50);
}

/// Waiting for an answer to each 32 KiB would take over five minutes, far beyond the tests' patience.
#[test]
#[ignore = "needs a test host"]
fn a_large_transfer_streams_over_a_link_with_delay() {
    let host = TestHost::new();
    let station = host.workstation();
    let relay = Relay::to(host.port);
    host.reach_at(&station, relay.port);
    relay.delay(Duration::from_millis(25));
    round_trip(&station, 100);
}

#[test]
#[ignore = "needs a test host"]
fn a_paused_reader_of_a_huge_log_costs_bounded_memory_and_does_not_hold_up_a_cancel() {
    const SIZE: usize = 200 << 20;
    let host = TestHost::new();
    let station = host.workstation();
    // A server, since judging reads every line of a step's log, which is slow in a development build.
    host.install("talker", &format!("#!/bin/sh\nhead -c {SIZE} /dev/zero; touch printed; exec sleep 1000"));
    station.detach(&plan(&[("only", "")], "").replace("model_server.py", "talker"));
    let mut reader = station.command(&["logs", "1", "-f", "--raw"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut output = reader.stdout.take().unwrap();
    output.read_exact(&mut [0]).unwrap();
    wait_until("all of it to be printed", || host.path("printed").exists());
    station.valctl(&["cancel", "1"]).succeeds().says("cancelled");

    let status = std::fs::read_to_string(format!("/proc/{}/status", reader.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let peak_kib: usize = peak.trim().trim_end_matches(" kB").parse().unwrap();
    assert!(peak_kib << 10 < SIZE * 3 / 4, "the reader grew to {peak}");
    assert_eq!(std::io::copy(&mut output, &mut std::io::sink()).unwrap(), SIZE as u64 - 1);
    assert!(reader.wait().unwrap().success());
}

#[test]
#[ignore = "needs a test host"]
fn a_link_that_goes_silent_is_noticed_and_no_line_is_lost_or_repeated() {
    let host = TestHost::new();
    let station = host.workstation();
    let relay = Relay::to(host.port);
    host.reach_at(&station, relay.port);
    station.detach(&step("", "n=0; until [ -e go ]; do echo $((n += 1)); sleep 0.02; done; echo $n >count"));
    let mut logs = station.start(&["logs", "1", "-f"]);
    logs.wait_until_it_says("\n50\n");
    relay.stall();
    logs.wait_until_it_says("disconnected");
    host.write("go", "");
    relay.resume();
    let printed = logs.finish().succeeds().says("reconnected").never_says("failed").stdout;
    let count: u32 = host.as_user("cat count").parse().unwrap();
    assert!(printed.lines().eq((1..=count).map(|number| number.to_string())), "{printed}");
}

#[test]
#[ignore = "needs a test host"]
fn a_healthy_link_outlasts_a_silence_longer_than_its_keepalives_allow_a_dead_one() {
    let host = TestHost::new();
    let station = host.workstation();
    let relay = Relay::to(host.port);
    host.reach_at(&station, relay.port);
    station.launch(&step("[gpu]\ndevices = []", "sleep 15")).succeeds().never_says("disconnected");
    assert_eq!(relay.connections(), 1);
}
