//! Files that are deleted or damaged, on the host and on the workstation: nothing intact is lost, and no run hangs.

use std::fs;

use serde_json::json;
use sha2::{Digest, Sha256};
use valctl_proto::record;

use crate::support::*;

/// A run that has ended on the host, of which the workstation has seen only the start.
fn finish_unseen(host: &TestHost, station: &Workstation, gate: &str) {
    station.detach(&plan(&[("only", &format!("--gate {gate}"))], "seeds = [1, 2, 3]"));
    host.write(gate, "");
    host.wait_until_idle();
}

fn under_way<'a>(host: &'a TestHost, station: &Workstation) -> Resident<'a> {
    let resident = Resident::on(host);
    station.agree_and_detach(&plan(&[("only", "--gate go")], ""));
    station.wait_for_log("1", "generation started");
    resident
}

#[test]
#[ignore = "needs a test host"]
fn a_run_that_another_machine_did_not_know_is_not_cleaned_away_and_is_collected_later() {
    let host = TestHost::new();
    let other = TestHost::without_systemd();
    let station = host.workstation();
    finish_unseen(&host, &station, "go");
    let ssh_config = station.read("ssh_config");
    other.introduce(&station, "testhost");
    station.valctl(&["status", "--json"]).succeeds().run()["reason"].mentions("not found on the host");
    station.valctl(&["host", "clean"]).succeeds().says("Removed 0 runs");

    station.configure_ssh(&format!("Host testhost\n Port {}", free_port()));
    station.valctl(&["attach", "1"]).exits(Exit::Inconclusive).says("cannot be looked for");

    station.write("ssh_config", ssh_config);
    assert_eq!(station.valctl(&["attach", "1", "--json"]).succeeds().run()["state"], "finished");
    station.assert_holds_journal(1, &host.journal(&station.stored_run(1).unwrap()));
    station.valctl(&["host", "clean"]).succeeds().says("Removed 1 run");
}

#[test]
#[ignore = "needs a test host"]
fn clean_fetches_again_what_the_store_has_lost_and_keeps_what_it_cannot_verify() {
    let host = TestHost::new();
    let station = host.workstation();
    for seed in 1..=3 {
        station.launch(&plan(&[("only", "")], &format!("seeds = [{seed}]"))).succeeds();
    }
    let output = |run| station.results(run)["variants"][0]["cases"][0]["samples"][0]["outputs"][0].clone();
    let first = output("1");
    let whole = content_of(&output("1"));
    fs::write(first["path"].text(), "cut").unwrap();
    fs::remove_file(output("2")["path"].text()).unwrap();
    fs::write(host.folder_of(&station, 2).join("artifacts").join(output("2")["sha256"].text()), "cut").unwrap();
    station.query("DELETE FROM logs WHERE run = ?", 3);

    let cleaned = station.valctl(&["host", "clean", "--json"]).succeeds().json();
    assert_eq!((&cleaned["removed"], cleaned["kept"].each("run")), (&json!([1]), vec![json!(2), json!(3)]));
    assert_eq!(content_of(&first), whole);
    assert_eq!([1, 2, 3].map(|run| host.folder_of(&station, run).exists()), [false, true, true]);
}

#[test]
#[ignore = "needs a test host"]
fn a_damaged_journal_gives_all_that_is_intact_passes_nothing_and_holds_up_no_other_run() {
    let host = TestHost::new();
    for (fault, samples) in [("flip", 2), ("cut inside", 2), ("cut the end", 3), ("delete", 0)] {
        let station = host.workstation();
        finish_unseen(&host, &station, &fault.replace(' ', "-"));
        let path = host.folder_of(&station, 1).join("journal");
        let mut journal = fs::read(&path).unwrap();
        let before = record::records(&journal).take_while(|record| record.kind() != "sample");
        let at = before.map(|record| record.size()).sum::<usize>() + 5;
        match fault {
            "flip" => journal[at] ^= 4,
            "cut inside" => drop(journal.drain(at..at + 10)),
            _ => journal.truncate(journal.len() - 10),
        }
        if fault == "delete" { fs::remove_file(path) } else { fs::write(path, journal) }.unwrap();

        station.launch(&plan(&[("only", "")], "")).succeeds();
        let run = station.valctl(&["attach", "1", "--json"]).exits(Exit::Inconclusive).run();
        let case = run["variants"].only()["cases"].only();
        assert_eq!((&run["state"], &case["succeeded"]), (&json!("interrupted"), &json!(samples)), "{fault}");
        assert!(samples == 3 || case["verdict"] == "inconclusive", "{fault}");
        run["reason"].mentions("journal on the host is damaged");
        station.valctl(&["host", "clean"]).succeeds().says("Removed 1 run").says("Kept run 1");
    }
}

#[test]
#[ignore = "needs a test host"]
fn a_waiting_run_whose_last_record_is_damaged_ends_instead_of_waiting_unheard() {
    let host = TestHost::new();
    let _resident = Resident::unit(&host, "");
    let station = host.workstation();
    station.detach(&plan(&[("only", "")], ""));
    host.as_user("truncate --size -10 .local/state/valctl/runs/*/journal");
    station.valctl(&["attach", "1", "--json"]).exits(Exit::Inconclusive).run()["reason"].mentions("is damaged");
    host.assert_nothing_is_left();
}

#[test]
#[ignore = "needs a test host"]
fn whatever_is_deleted_under_a_live_run_the_server_ends_and_the_holder_is_back_with_no_workstation() {
    for doomed in ["runs/*/journal", "runs/*", ""] {
        on_each_supervisor(|host| {
            let station = host.workstation().owning();
            let resident = under_way(host, &station);
            host.set_gpu("release_ms", 300);
            host.as_user(&format!("rm -rf .local/state/valctl/{doomed}"));
            resident.wait_until_back();
            host.assert_nothing_is_left();
            assert_eq!(resident.starts(), [0, 0], "{doomed}");
            assert_eq!(station.results("1")["state"], "interrupted");
            let report = station.check().exits(Exit::Held).json();
            assert!(report["queued_runs"] == 0 && report["still_stopped"].items().is_empty(), "{report:#}");
        });
    }
}

#[test]
#[ignore = "needs a test host"]
fn a_run_outlives_its_agents_file_and_the_first_attempt_to_finalize_it() {
    let host = TestHost::new();
    let station = host.workstation().owning();
    let resident = under_way(&host, &station);
    host.install("systemctl", "#!/bin/sh\ncase $* in *start*) sleep 1; esac\nexec /usr/bin/systemctl \"$@\"");
    host.as_user("rm -r .local/state/valctl/bin; touch go");
    wait_until("a finalize to kill", || host.pids(" finalize /").first().is_some_and(|&pid| host.kill(&[pid])));
    resident.wait_until_back();
    host.assert_nothing_is_left();
    station.valctl(&["attach", "1"]).succeeds();
}

#[test]
#[ignore = "needs a test host"]
fn a_stop_that_the_host_has_no_record_of_is_named_and_restored_from_the_workstations() {
    on_each_supervisor(|host| {
        let station = host.workstation().owning();
        let resident = under_way(host, &station);
        let keepers = [host.pids(" runner /"), host.pids(" guardian /")].concat();
        host.signal("STOP", &keepers);
        host.as_user("rm -rf .local/state/valctl");
        host.kill(&keepers);
        wait_until("the server to end", || host.pids("model_server.py").is_empty());
        station.valctl(&["status"]).succeeds().says("STILL STOPPED").says(resident.name);
        host.assert_nothing_is_left();
        station.valctl(&["host", "restore"]).succeeds().says("started").never_says("STILL STOPPED");
        resident.wait_until_back();

        station.agree(&["host", "hold", "--issue", "7"]).succeeds();
        host.as_user("rm -rf .local/state/valctl");
        station.valctl(&["host", "check"]).says("STILL STOPPED").says("lost its record");
        station.valctl(&["host", "restore", "--dismiss"]).succeeds();
        station.valctl(&["host", "check"]).succeeds().never_says("STILL STOPPED");
    });
}

#[test]
#[ignore = "needs a test host"]
fn a_damaged_ticket_or_record_of_a_stop_is_reported_and_blocks_nothing() {
    let host = TestHost::new();
    let station = host.workstation().owning();
    let resident = under_way(&host, &station);
    host.as_user("for file in .local/state/valctl/machines/*/queue/*; do echo junk >$file; done");
    let report = station.check().exits(Exit::Held).says("keeps its place in the queue").json();
    assert!(report["queued_runs"] == 1 && resident.pid().is_none(), "{report:#}");

    host.as_user("for file in .local/state/valctl/machines/*/debts/*; do echo junk >$file; done");
    station.check().says("the record of a stop, is damaged");
    host.write("go", "");
    host.wait_until_idle();
    station.valctl(&["host", "restore"]).says("started resident.service");
    station.valctl(&["host", "restore", "--dismiss"]).succeeds();
    assert_eq!(station.check().never_says("damaged").json()["queued_runs"], 0);
}

#[test]
#[ignore = "needs a test host"]
fn a_stop_that_was_cut_short_is_not_given_again_to_a_later_life_of_the_unit() {
    let host = TestHost::new();
    let resident = Resident::unit(&host, "ExecStop=/bin/sh -c 'while [ -e %h/slow ]; do sleep 0.05; done'");
    let station = host.workstation().owning();
    station.agree(&["host", "hold", "--issue", "7"]).succeeds();
    host.as_user("sed -i 's/\"stopping\":false/\"stopping\":true/' .local/state/valctl/machines/*/debts/*");
    host.as_user("systemctl --user start resident; touch slow; systemctl --user restart --no-block resident");
    host.install(
        "systemctl",
        "#!/bin/sh\necho \"$*\" >>~/orders\ncase $* in *' st'*) rm -f ~/slow; esac\nexec /usr/bin/systemctl \"$@\"",
    );
    station.valctl(&["host", "restore"]).succeeds();
    assert!(!host.as_user("cat orders").contains("stop resident") && resident.pid().is_some());
}

#[test]
#[ignore = "needs a test host"]
fn a_damaged_output_in_the_store_is_blamed_on_the_store_and_mended_by_a_fresh_copy() {
    let host = TestHost::new();
    let station = host.workstation();
    let plan = plan(&[("only", "")], "");
    station.launch(&plan).succeeds();
    let picture = station.artifacts().pop().unwrap();
    fs::write(&picture, &fs::read(&picture).unwrap()[..100]).unwrap();
    station.valctl(&["recheck", "1"]).exits(Exit::Inconclusive).says("artifact store").never_says("undecodable");
    station.launch(&plan).succeeds();
    station.valctl(&["recheck", "1"]).succeeds();

    fs::remove_file(picture).unwrap();
    station.valctl(&["report", "-o", "draft/report.md"]).succeeds().says("missing or damaged in this workstation's");
    assert!(!station.read("draft/report.md").contains(".png"));
}

#[test]
#[ignore = "needs a test host"]
fn results_cancel_and_restore_work_on_a_store_that_is_full_or_read_only_and_the_last_two_on_a_ruined_one() {
    for trouble in ["disk is full", "cannot be written", "not a database"] {
        let host = TestHost::new();
        let station = host.workstation();
        let disk = SmallDisk::under(&station);
        station.configure("[hosts.testhost]\nowner = true\n");
        station.launch(&plan(&[("only", "")], "")).succeeds();
        let resident = Resident::unit(&host, "");
        station.agree(&["host", "hold", "--issue", "7"]).succeeds();
        station.detach(&plan(&[("only", "--gate go")], ""));
        station.wait_for_log("2", "generation started");
        match trouble {
            "disk is full" => disk.fill(),
            "cannot be written" => disk.make_read_only(),
            _ => drop(station.write("valctl/valctl.db", "ruined ".repeat(5000))),
        }
        if trouble != "not a database" {
            assert_eq!(station.results("1")["verdict"], "pass");
            station.valctl(&["status"]).succeeds().says(trouble);
        }
        station.valctl(&["launch", "plan.toml"]).exits(Exit::Trouble).says(trouble);
        station.valctl(&["cancel", "2"]).succeeds().says("its processes are gone").says("waits on testhost");
        host.assert_nothing_is_left();
        station.valctl(&["host", "restore"]).succeeds().says("started resident.service");
        resident.wait_until_back();
    }
}

const GATED_STEP: &str =
    "[[step]]\nname = 'wait'\ncommand = ['sh', '-c', 'echo begun; until [ -e go ]; do sleep 0.05; done']";

/// On the host `local`, whose state folder a test can choose for each command.
fn gated_local_run(station: &Workstation, id: &str) {
    station.write("plan.toml", GATED_STEP);
    station.valctl(&["launch", "plan.toml", "--host", "local", "--detach"]).succeeds();
    station.wait_for_log(id, "begun");
}

#[test]
fn a_session_with_another_state_folder_or_a_copy_leaves_a_live_run_alone() {
    let station = Workstation::new();
    gated_local_run(&station, "1");
    station.run("cp", &["-a", "state", "copy"]).succeeds();
    for folder in ["copy", "empty"] {
        let mut status = station.command(&["status"]);
        status.env("XDG_STATE_HOME", station.path(folder));
        Running::start(status).finish().succeeds();
    }
    station.write("go", "");
    station.valctl(&["attach", "1"]).succeeds();
}

/// Runs shell commands in the folder of the one run on `local`.
fn in_the_runs_folder(station: &Workstation, commands: &str) {
    station.run("sh", &["-ec", &format!("cd state/valctl/runs/*; {commands}")]).succeeds();
}

#[test]
fn a_live_run_goes_on_when_its_meta_file_is_damaged() {
    for fault in ["echo junk >meta.json", "mkfifo pipe; mv pipe meta.json"] {
        let station = Workstation::new();
        gated_local_run(&station, "1");
        in_the_runs_folder(&station, fault);
        assert_eq!(station.valctl(&["status", "--json"]).succeeds().run()["state"], "running", "{fault}");
        station.write("go", "");
        station.valctl(&["attach", "1"]).succeeds();
    }
}

#[test]
fn a_fifo_in_the_place_of_a_journal_interrupts_the_run_and_holds_up_nothing() {
    for has_ended in [false, true] {
        let station = Workstation::new();
        gated_local_run(&station, "1");
        if has_ended {
            station.write("go", "");
            in_the_runs_folder(&station, "until [ -e ended ]; do sleep 0.05; done");
        }
        in_the_runs_folder(&station, "mkfifo pipe; mv pipe journal");
        let run = station.valctl(&["attach", "1", "--json"]).exits(Exit::Inconclusive).run();
        assert_eq!(run["state"], "interrupted");
        run["reason"].mentions("journal");
    }
}

#[test]
fn a_store_that_machines_share_leaves_the_write_ahead_log_and_keeps_its_runs() {
    let station = Workstation::local();
    // Byte 18 of SQLite's header is 2 with a write-ahead log, and 1 with a rollback journal.
    let journal_mode = || fs::read(station.path("valctl/valctl.db")).unwrap()[18];
    let plan = plan(&[("only", "")], "");
    station.launch(&plan).succeeds();
    assert_eq!(journal_mode(), 2);

    station.write("valctl/shared", "");
    station.write_plan("plan.toml", &plan);
    let launches = [(); 3].map(|()| station.start(&["launch", "plan.toml"]));
    station.valctl(&["remove", "1"]).succeeds().says("Removed 1 run");
    for launch in launches {
        launch.finish().succeeds();
    }
    assert_eq!(journal_mode(), 1);
    assert_eq!(station.valctl(&["status", "--json"]).succeeds().json()["runs"].each("verdict"), ["pass"; 3]);
    assert!(!station.path("valctl/valctl.db-wal").exists());
}

#[test]
fn a_run_can_be_cancelled_by_its_number_after_the_database_was_deleted() {
    let station = Workstation::new();
    gated_local_run(&station, "1");
    station.run("sh", &["-c", "rm valctl/valctl.db*"]).succeeds();
    gated_local_run(&station, "2");
    station.valctl(&["cancel", "1"]).succeeds().says("its processes are gone");
    station.write("go", "");
    station.valctl(&["attach", "2"]).succeeds();
}

#[test]
#[ignore = "needs a test host"]
fn another_runs_journal_is_no_pass_and_clean_loses_no_output_that_a_journal_does_not_name() {
    let host = TestHost::new();
    let station = host.workstation();
    station.launch(&plan(&[("only", "")], "")).succeeds();
    fs::write(host.folder_of(&station, 1).join("artifacts").join(hex::encode(Sha256::digest("late"))), "late").unwrap();
    station.detach(&plan(&[("only", "--gate go --picture black")], ""));
    host.write("go", "");
    host.wait_until_idle();
    fs::copy(host.folder_of(&station, 1).join("journal"), host.folder_of(&station, 2).join("journal")).unwrap();
    station.valctl(&["attach", "2"]).exits(Exit::Inconclusive);
    station.valctl(&["host", "clean"]).succeeds().says("Removed 1 run").says("Kept run 2");
    assert!(station.artifacts().iter().any(|file| fs::read(file).unwrap() == b"late"));
}
