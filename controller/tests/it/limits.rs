//! Too much of something ends in a clear message, with the server stopped and the holder back.

use std::fs;

use crate::support::*;

const LAUNCH: [&str; 2] = ["launch", "plan.toml"];

#[track_caller]
fn assert_all_is_put_back(host: &TestHost, resident: &Resident) {
    resident.wait_until_back();
    host.assert_nothing_is_left();
    assert_eq!(resident.starts(), [0, 0]);
}

#[test]
#[ignore = "needs a test host"]
fn a_server_that_floods_its_log_is_stopped_at_the_limit() {
    on_each_supervisor(|host| {
        let resident = Resident::on(host);
        let station = host.workstation().owning();
        host.install("flood", "#!/bin/sh\nyes 'the same warning again' &\nexec model_server.py \"$@\"");
        let plan = plan(&[("only", "--gate never")], "[limits]\nlog = \"1 MiB\"");
        station.write("plan.toml", plan.replace("model_server.py", "flood"));
        station.agree(&LAUNCH).exits(Exit::Failed).says("more than 1048576 bytes").says("limits.log");
        assert_eq!(station.valctl(&["logs", "1", "--raw"]).bytes.len(), 1 << 20);
        assert_all_is_put_back(host, &resident);
    });
}

#[test]
#[ignore = "needs a test host"]
fn an_oversized_reply_fails_its_sample_and_is_not_kept() {
    let host = TestHost::new();
    let resident = Resident::unit(&host, "");
    let station = host.workstation().owning();
    let variants = [("large", "--size 256x256 --compression 0")];
    station.write("plan.toml", plan(&variants, "[limits]\nreply = \"64 KiB\""));
    station.agree(&LAUNCH).exits(Exit::Failed).says("65536 bytes").says("limits.reply");
    assert!(station.results("1")["variants"][0]["cases"][0]["samples"][0]["outputs"].items().is_empty());
    assert_all_is_put_back(&host, &resident);
}

#[test]
#[ignore = "needs a test host"]
fn a_host_disk_that_fills_ends_the_run_and_says_so() {
    on_each_supervisor(|host| {
        let resident = Resident::on(host);
        let station = host.workstation().owning();
        let disk = SmallDisk::on(host);
        station.agree_and_detach(&plan(&[("only", "--gate go")], "duration = \"10m\""));
        station.wait_for_log("1", "generation started");
        disk.fill();
        host.write("go", "");
        assert_all_is_put_back(host, &resident);
        let run = station.valctl(&["attach", "1", "--json"]).exits(Exit::Inconclusive).run();
        assert_eq!(run["state"], "interrupted");
        run["reason"].mentions("disk is full");
        assert!(run["still_stopped"].items().is_empty());
    });
}

#[test]
#[ignore = "needs a test host"]
fn on_a_host_whose_disk_is_already_full_nothing_is_stopped() {
    let host = TestHost::new();
    let resident = Resident::unit(&host, "");
    let station = host.workstation().owning();
    let disk = SmallDisk::on(&host);
    station.check().exits(Exit::Held);
    disk.fill();
    station.write("plan.toml", plan(&[("only", "")], ""));
    station.at_a_terminal(&LAUNCH).answer_if_asked(QUESTION, "yes\n").exits(Exit::Trouble).says("disk is full");
    assert!(resident.pid().is_some() && resident.starts().len() == 1);
    disk.free();
    station.agree(&LAUNCH).succeeds();
}

#[test]
#[ignore = "needs a test host"]
fn a_workstation_disk_that_fills_is_said_and_the_evidence_waits_on_the_host() {
    let host = TestHost::new();
    let resident = Resident::unit(&host, "");
    let station = host.workstation();
    let disk = SmallDisk::under(&station);
    station.configure("[hosts.testhost]\nowner = true\n");
    station.write("plan.toml", plan(&[("only", "--gate go")], "seeds = [1, 2, 3]"));
    let launch = station.at_a_terminal(&LAUNCH).expect(QUESTION).press("yes\n").expect("ready");
    disk.fill();
    host.write("go", "");
    launch.finish().exits(Exit::Trouble).says("this workstation's disk is full");
    assert_all_is_put_back(&host, &resident);

    disk.free();
    station.valctl(&["attach", "1"]).succeeds();
    station.assert_holds_journal(1, &host.journal(&station.stored_run(1).unwrap()));
}

#[test]
#[ignore = "needs a test host"]
fn outputs_that_changed_on_the_host_are_checked_for_digest_and_size_before_they_are_kept() {
    let host = TestHost::new();
    for (content, exit, message) in [(10, Exit::Inconclusive, "digest"), (100_000, Exit::Trouble, "limits.reply")] {
        let station = host.workstation();
        station.detach(&plan(&[("only", &format!("--gate go{content}"))], "[limits]\nreply = \"64 KiB\""));
        host.write(&format!("go{content}"), "");
        wait_until("the run to end", || host.leftovers().is_empty());
        let artifacts = host.state(&format!("runs/{}/artifacts", station.stored_run(1).unwrap().uuid));
        fs::write(fs::read_dir(artifacts).unwrap().next().unwrap().unwrap().path(), vec![0; content]).unwrap();
        station.valctl(&["attach", "1"]).exits(exit).says(message);
        assert!(station.artifacts().is_empty());
    }
}
