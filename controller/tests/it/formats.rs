//! What each release stored, in `../fixtures/VERSION`, opens whole in this one. Those folders are never changed.
//!
//! `VALCTL_NEW_FIXTURE=1` adds this version's. Its run 1 is collected and judged. Run 2 has ended on the host unheard.
//! Run 3 is as a power cut would leave it, with a holder stopped.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::*;

const CONFIG: &str = r#"default_host = "testhost"
notify = ["true", "{{message}}"]

[hosts.testhost]
ssh = "testhost"
owner = true
watch = ["unused.service"]
protected = ["transcode.service"]
labels = ["ampere"]

[hosts.cluster]
agent = "valctl-agent-aarch64"
scheduler = "slurm"
slurm = { partition = "gpu", account = "lab", time = "2h", args = ["--constraint=l40s"] }
"#;
const RULES: &str = r#"
[[step]]
name = "tests"
command = ["echo", "3 passed in 0.1s"]
[[compare]]
baseline = "base"
candidate = "flawed"
min = { psnr_db = 30 }
"#;
/// Stands for the machine's id, which names a folder on the host and is in each run's `meta.json`.
const MACHINE: &str = "the-machine";

fn fixtures() -> PathBuf {
    repository().join("controller/tests/fixtures")
}

fn rename_machine(state: &Path, from: &str, to: &str) {
    fs::rename(state.join("machines").join(from), state.join("machines").join(to)).unwrap();
    for run in fs::read_dir(state.join("runs")).unwrap() {
        let path = run.unwrap().path().join("meta.json");
        let mut meta: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        (meta["machine"], meta["boot_id"]) = (to.into(), "an earlier boot".into());
        fs::write(path, meta.to_string()).unwrap();
    }
}

fn machine_of(host: &TestHost) -> String {
    host.as_user("ls .local/state/valctl/machines")
}

fn record(folder: &Path) {
    let host = TestHost::new();
    let station = host.workstation();
    let resident = Resident::unit(&host, "");
    station.configure(CONFIG);
    station.write("plan.toml", plan(&[("base", "--say hello"), ("flawed", "--noise 40")], RULES));
    station.agree(&["launch", "plan.toml", "--issue", "7"]).exits(Exit::Failed);
    station.valctl(&["note", "1", "A note."]).succeeds();
    let results = station.valctl(&["results", "1", "--json"]).succeeds().stdout;
    resident.wait_until_back();
    station.write("plan.toml", format!("[gpu]\ndevices = []\n{}", plan(&[("only", "--gate go2")], "")));
    station.valctl(&["launch", "plan.toml", "--detach"]).succeeds();
    station.agree_and_detach(&plan(&[("done", ""), ("cut", "--gate never --record seen")], ""));
    host.write("go2", "");
    let ended = host.state(&format!("runs/{}/ended", station.stored_run(2).unwrap().uuid));
    wait_until("the runs to get there", || ended.exists() && host.recorded("seen").len() == 2);

    station.run("cp", &["-R", host.state("").to_str().unwrap(), "host"]).succeeds();
    rename_machine(&station.path("host"), &machine_of(&host), MACHINE);
    fs::create_dir_all(folder).unwrap();
    let archive = folder.join("stored.tar.gz");
    let bulk = ["--exclude=bin", "--exclude=reserve", "--exclude=config.toml"];
    station.run("tar", &[&["-czf", archive.to_str().unwrap()], &bulk[..], &["valctl", "host"]].concat()).succeeds();
    fs::write(folder.join("config.toml"), CONFIG).unwrap();
    fs::write(folder.join("results.json"), results).unwrap();
}

/// Everything in `then` is in `now`, which may have gained keys. Paths follow the store to wherever it is.
#[track_caller]
fn assert_keeps(then: &Value, now: &Value, at: &str) {
    match (then, now) {
        (Value::Object(keys), _) => {
            keys.iter().for_each(|(key, then)| assert_keeps(then, &now[key], &format!("{at}.{key}")))
        }
        (Value::Array(then), Value::Array(now)) if then.len() == now.len() => {
            then.iter().zip(now).for_each(|(then, now)| assert_keeps(then, now, at));
        }
        (Value::String(then), Value::String(now)) if at.ends_with("path") => {
            assert!(
                Path::new(now).is_file() && Path::new(now).file_name() == Path::new(then).file_name(),
                "{at}: {now}"
            );
        }
        _ => assert_eq!(then, now, "{at}"),
    }
}

fn open(folder: &Path) {
    let host = TestHost::new();
    let resident = Resident::unit(&host, "");
    let station = host.workstation();
    host.as_user("systemctl --user stop resident.service");
    host.workstation().check().succeeds();
    station.run("tar", &["-xzf", folder.join("stored.tar.gz").to_str().unwrap()]).succeeds();
    station.configure(&fs::read_to_string(folder.join("config.toml")).unwrap());
    rename_machine(&station.path("host"), MACHINE, &machine_of(&host));
    let from = station.path("host/.");
    let to = host.path(".local/state/valctl");
    host.as_root(&format!("cp -R {0} {1}; chown -R tester: {1}", from.display(), to.display()));

    assert_eq!(
        station.valctl(&["host", "list", "--json"]).json()["hosts"].named("cluster")["slurm"]["partition"],
        "gpu"
    );
    let then: Value = serde_json::from_slice(&fs::read(folder.join("results.json")).unwrap()).unwrap();
    assert_keeps(&then, &station.valctl(&["results", "1", "--json"]).succeeds().json(), "");
    let again = station.valctl(&["recheck", "1", "--json"]).exits(Exit::Failed).run();
    again["comparisons"].only()["metrics"]["psnr_db"]
        .is_near(then["runs"][0]["comparisons"][0]["metrics"]["psnr_db"].number(), 1e-6);
    station.valctl(&["logs", "1"]).succeeds().says("hello");
    station.valctl(&["report", "--issue", "7"]).succeeds().says("A note.");

    station.valctl(&["attach", "2"]).succeeds();
    let cut = station.valctl(&["attach", "3", "--json"]).exits(Exit::Inconclusive).run();
    assert!(cut["reason"] == "the host was restarted" && cut["variants"].each("verdict") == ["pass", "inconclusive"]);
    resident.wait_until_back();
    for run in 1..=3 {
        station.assert_holds_journal(run, &host.journal(&station.stored_run(run).unwrap()));
    }
}

#[test]
#[ignore = "needs a test host"]
fn every_releases_database_config_and_journals_open_whole() {
    let own = fixtures().join(env!("CARGO_PKG_VERSION"));
    if std::env::var_os("VALCTL_NEW_FIXTURE").is_some() && !own.exists() {
        record(&own);
    }
    assert!(own.exists(), "this version has no fixture yet; run this test with VALCTL_NEW_FIXTURE=1");
    for folder in fs::read_dir(fixtures()).unwrap() {
        open(&folder.unwrap().path());
    }
}

#[test]
fn a_newer_database_is_refused_in_plain_words_and_left_as_it_is() {
    let station = Workstation::new();
    station.valctl(&["status"]).succeeds();
    station.query("INSERT INTO _sqlx_migrations VALUES (?, 'later', '2030-01-01 00:00:00', true, x'00', 0)", 9999);
    let before = fs::read(station.path("valctl/valctl.db")).unwrap();
    let refusal = station.valctl(&["status", "--json"]).exits(Exit::Trouble).says("written by a newer valctl; upgrade");
    assert_eq!(refusal.json()["error"]["kind"], "store");
    assert!(fs::read(station.path("valctl/valctl.db")).unwrap() == before);
}
