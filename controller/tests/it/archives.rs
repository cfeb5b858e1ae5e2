//! `export`, `import`, `remove` and `prune`.

use serde_json::{Value, json};

use crate::support::*;
use crate::text_quality::two_servers;

const DEMO: &str =
    "name = 'p'\nhost = 'local'\n[gpu]\ndevices = []\n[serve]\ncommand = '{{agent}} demo-server --port {{port}}'\n";

fn demo(prompt: &str, rest: &str) -> String {
    format!(
        "{DEMO}[[case]]\nname = 'c'\nkind = 'image'\nparams = {{ prompt = '{prompt}', size = '128x128' }}\nseeds = [1, 2]\n{rest}"
    )
}

fn export(from: &Workstation, args: &[&str], to: &Workstation) {
    from.valctl(&[&["export", "-o", to.path("e.tar.gz").to_str().unwrap()], args].concat()).succeeds();
}

/// Every verdict and figure of a run, in order.
fn figures(run: &Value) -> Vec<Value> {
    match run {
        Value::Array(items) => items.iter().flat_map(figures).collect(),
        Value::Object(fields) => {
            let is_wanted =
                |key: &str| ["verdict", "metrics", "outcome", "value", "kind", "vram_outline_mib"].contains(&key);
            fields
                .iter()
                .flat_map(|(key, value)| if is_wanted(key) { vec![value.clone()] } else { figures(value) })
                .collect()
        }
        _ => Vec::new(),
    }
}

fn stored_files(station: &Workstation) -> Vec<String> {
    let found = station.run("sh", &["-c", "find . -path '*/artifacts/*' -type f -not -path '*/runs/*' | sort"]);
    found.stdout.lines().map(String::from).collect()
}

#[test]
#[ignore = "needs a test host"]
fn an_imported_run_has_the_same_figures_and_its_archive_names_nobody() {
    let host = TestHost::new();
    let maintainer = Workstation::new();
    let mut station = host.workstation();
    station.set_env("HF_TOKEN", "a-secret-value");
    let args = "--say 'tester@testhost typed-key-1 a-secret-value'";
    let rest = "[[compare]]\nbaseline = 'bf16'\ncandidate = 'fp8'\nmin.psnr_db = 20\n";
    let plan = format!(
        "secret_env = ['HF_TOKEN']\nvars.api_key = 'typed-key-1'\n{}",
        plan(&[("bf16", args), ("fp8", "--noise 3")], rest)
    );
    let ran = station.launch(&plan).succeeds().run();
    station.valctl(&["note", "1", "Ask tester"]).succeeds();
    export(&station, &["1"], &maintainer);
    let unpacked = maintainer.run("sh", &["-c", "zcat e.tar.gz | strings -n 2"]).succeeds().says("masked-user");
    unpacked.never_says("testhost").never_says("tester").never_says("a-secret-value").never_says("typed-key-1");

    maintainer.valctl(&["import", "e.tar.gz"]).succeeds().says("Run 1 (test) was imported: pass.");
    maintainer.valctl(&["import", "e.tar.gz"]).succeeds().says("was here already");
    let rechecked =
        maintainer.valctl(&["recheck", ran["uuid"].text(), "--json"]).succeeds().says("Nothing changed").run();
    assert_eq!((figures(&rechecked), &rechecked["imported"]), (figures(&ran), &json!(true)));
    maintainer.valctl(&["report", "1"]).succeeds().says("This run was imported").says("Ask ");
    maintainer.valctl(&["logs", "1"]).succeeds().says("***");
    maintainer.valctl(&["resume", "1"]).exits(Exit::Usage).says("imported");
    let stricter = maintainer.valctl(&["plan", "show", "1"]).succeeds().stdout.replace("psnr_db = 20", "psnr_db = 90");
    maintainer.write("stricter.toml", stricter);
    maintainer.valctl(&["recheck", "1", "--plan", "stricter.toml"]).exits(Exit::Failed).says("limit >= 90");
}

#[test]
fn cited_runs_travel_along_and_keep_their_meaning_under_other_numbers() {
    let sender = Workstation::new();
    let maintainer = Workstation::new();
    let citing = |run: &str| demo("a", &format!("[[compare]]\nbaseline = {{ run = {run} }}\nexpect = 'same'\n"));
    sender.launch(&demo("a", "")).succeeds();
    sender.launch(&citing("1")).succeeds();
    let ran = sender.launch(&citing("'last-pass'")).succeeds().run();
    maintainer.launch(&demo("another", "")).succeeds();
    export(&sender, &["3"], &maintainer);
    assert_eq!(maintainer.valctl(&["import", "e.tar.gz", "--json"]).succeeds().json()["runs"].each("id"), [2, 3]);
    let imported = maintainer.results("3");
    assert_eq!((figures(&imported), &imported["comparisons"][0]["baseline_run"]), (figures(&ran), &json!(2)));
    // The baseline came without its own, so its comparison is open.
    assert_eq!(maintainer.results("2")["verdict"], "inconclusive");
    maintainer.valctl(&["remove", "2", "3"]).succeeds();
    export(&sender, &["2"], &maintainer);
    assert_eq!(maintainer.valctl(&["import", "e.tar.gz", "--json"]).succeeds().json()["runs"].each("id"), [4, 5]);
    maintainer.write("theirs.toml", citing("1"));
    maintainer.valctl(&["recheck", "5", "--plan", "theirs.toml"]).succeeds().says("which is run 4 here");
    maintainer.valctl(&["compare", "run:4", "run:5"]).succeeds().says("identical");
    let third = Workstation::new();
    export(&maintainer, &["5"], &third);
    third.valctl(&["import", "e.tar.gz"]).succeeds();
    third.write("theirs.toml", third.valctl(&["plan", "show", "2"]).stdout);
    let rechecked = third.valctl(&["recheck", "2", "--plan", "theirs.toml", "--json"]).succeeds().run();
    assert_eq!(rechecked["comparisons"][0]["baseline_run"], 1);
    // It is a baseline when it is named, and only then.
    maintainer.launch(&citing("'last-pass'")).exits(Exit::Inconclusive);
    maintainer.launch(&citing("4")).succeeds();
}

/// Unpacks the archive, lets `script` change it, and packs it again, with true digests if `is_forged`.
fn tamper(station: &Workstation, script: &str, is_forged: bool) {
    station.run("sh", &["-ec", &format!("rm -rf x; mkdir x; tar xf e.tar.gz -C x; cd x; {script}")]).succeeds();
    if is_forged {
        let mut manifest: Value = serde_json::from_str(&station.read("x/manifest.json")).unwrap();
        for (name, digest) in manifest["files"].as_object_mut().unwrap() {
            *digest = station.run("sha256sum", &[&format!("x/{name}")]).stdout[..64].into();
        }
        station.write("x/manifest.json", manifest.to_string());
    }
    station.run("tar", &["czf", "bad.tar.gz", "-C", "x", "."]).succeeds();
}

#[test]
fn a_bad_archive_changes_nothing_and_a_claimed_verdict_counts_for_nothing() {
    let sender = Workstation::new();
    let maintainer = Workstation::new();
    sender.launch(&demo("a", "max.latency_s = 0.000001")).exits(Exit::Failed);
    export(&sender, &[], &maintainer);
    let refuses = |cause: &str| {
        maintainer.valctl(&["import", "bad.tar.gz"]).exits(Exit::Usage).says(cause).says("Nothing was changed");
        assert_eq!((maintainer.runs(), stored_files(&maintainer)), (vec![], vec![]), "{cause}");
    };
    for (script, is_forged, cause) in [
        ("for f in outputs/*; do echo >>$f; done", false, "does not match its digest"),
        ("for f in outputs/*; do echo >>$f; done", true, "does not match its digest"),
        ("rm runs/*/journal.jsonl", false, "it lacks"),
        ("echo >extra", false, "is not in its manifest"),
        ("ln -s /etc link", false, "is no plain file"),
        (r#"sed -i 's/"format": 1/"format": 2/' manifest.json"#, false, "upgrade valctl"),
        ("echo '{' >>$(echo runs/*/journal.jsonl)", true, "journal.jsonl, line"),
        (r#"sed -i 's/"resumed_from": null/"resumed_from": 1/' runs/*/run.json"#, true, "without its UUID"),
        (r#"sed -i 's/"state": "finished"/"state": "running"/' runs/*/run.json"#, true, "has not ended"),
    ] {
        tamper(&maintainer, script, is_forged);
        refuses(cause);
    }
    for (script, cause) in [
        ("head -c 2000 e.tar.gz >bad.tar.gz", "cut short"),
        ("tar czPf bad.tar.gz --transform s,^,../, e.tar.gz", "points outside"),
        ("truncate -s 40G huge; tar cf - huge | head -c 9999 | gzip >bad.tar.gz; rm huge", "more than the limit"),
    ] {
        maintainer.run("sh", &["-c", script]).succeeds();
        refuses(cause);
    }
    tamper(&maintainer, r#"sed -i 's/"verdict": "fail"/"verdict": "pass"/' runs/*/run.json"#, true);
    maintainer.valctl(&["import", "bad.tar.gz"]).succeeds().says("imported: fail. Its sender's verdict was pass.");
}

#[test]
fn a_scorer_of_an_imported_run_is_run_only_on_request() {
    let sender = Workstation::new();
    let maintainer = Workstation::new();
    let mark = maintainer.path("ran");
    let script = sender.write("score.sh", format!("touch {}; echo '{{\"clip\": 0.5}}'", mark.display()));
    let plan = demo(
        "a",
        &format!(
            "min.clip = 0.4\n[[scorer]]\nname = 's'\ncommand = 'sh {} {{{{output}}}}'\nmetrics = ['clip']\n",
            script.display()
        ),
    );
    let ran = sender.launch(&plan).succeeds().run();
    std::fs::remove_file(&mark).unwrap();
    export(&sender, &[], &maintainer);
    tamper(
        &maintainer,
        &format!(r#"sed -i 's,"argv": \[\],"argv": [["touch"]\,["{}"]],' runs/*/run.json"#, mark.display()),
        true,
    );
    maintainer.valctl(&["import", "bad.tar.gz"]).succeeds();
    maintainer.write("theirs.toml", plan);
    let rechecked =
        maintainer.valctl(&["recheck", "1", "--plan", "theirs.toml", "--json"]).succeeds().says("the sender's").run();
    assert_eq!((figures(&rechecked), mark.exists()), (figures(&ran), false));
    maintainer
        .valctl(&["recheck", "1", "--plan", "theirs.toml", "--run-scorers"])
        .succeeds()
        .never_says("the sender's");
    assert!(mark.exists());
}

#[test]
fn pruning_deletes_what_only_the_removed_runs_used_and_keeps_what_is_cited() {
    let station = Workstation::new();
    let noisy = "[[step]]\nname = 'noise'\ncommand = 'seq 500000'\n";
    station.launch(&demo("a", "")).succeeds();
    let of_the_first = stored_files(&station);
    station.launch(&demo("a", "[[compare]]\nbaseline.run = 'last-pass'\n")).succeeds();
    station.launch(&demo("a", "")).succeeds();
    station.launch(&demo("b", noisy).replace("[1, 2]", "[3, 4]")).succeeds();
    let size = || station.valctl(&["status", "--json"]).json()["store_bytes"].number();
    let before = size();
    station.valctl(&["prune", "--older-than", "1d"]).succeeds().says("Removed 0 runs");
    station.valctl(&["remove", "3", "4", "--dry-run"]).succeeds().says("Would remove 2 runs (3 and 4) and 2 files");
    station.valctl(&["results", "4"]).succeeds();
    station.valctl(&["remove", "1", "3", "4"]).exits(Exit::Usage).says("Run 1 stays: run 2 cites it");
    assert_eq!(stored_files(&station), of_the_first);
    assert!(size() < before - 3e6, "{} of {before}", size());
    station.valctl(&["recheck", "2"]).succeeds();
    station.valctl(&["host", "clean", "local"]).succeeds().says("Removed 4 runs");

    // As a removal that was killed before it reached the files leaves them.
    station.run("cp", &[&of_the_first[0], "saved"]).succeeds();
    station.valctl(&["prune", "--older-than", "0s"]).succeeds().says("Removed 2 runs");
    station.run("cp", &["saved", &of_the_first[0]]).succeeds();
    station.valctl(&["prune", "--older-than", "1d"]).succeeds().says("and 1 file");
    assert_eq!(stored_files(&station), [""; 0]);
    station.run("grep", &["-r", "--include=valctl.db*", "demo-server", "."]).exits(Exit::Failed);
    assert_eq!(station.launch(&demo("a", "")).succeeds().run()["id"], 5);
    station.run("grep", &["-rq", "--include=valctl.db*", "demo-server", "."]).succeeds();
}

#[test]
fn pruning_beside_a_launch_takes_neither_it_nor_its_outputs() {
    let station = Workstation::new();
    let seeds: Vec<u32> = (0..60).collect();
    let plan = demo("a", "").replace("[1, 2]", &format!("{seeds:?}"));
    station.launch(&plan).succeeds();
    let mut launch = station.start_launch(&plan);
    launch.wait_until_it_says("run 2:");
    station.valctl(&["remove", "1"]).succeeds();
    while !launch.has_ended() {
        station.valctl(&["prune", "--older-than", "1d"]).succeeds();
    }
    launch.finish().succeeds();
    station.valctl(&["recheck", "2"]).succeeds();
}

fn steps(command: &str) -> String {
    format!(
        "name = 'p'\nissue = 1\nhost = 'local'\n[gpu]\ndevices = []\n[[step]]\nname = 's'\ncommand = ['sh', '-c', '{command}']\n"
    )
}

#[test]
fn masking_hides_no_failure_and_what_an_older_version_hid_does_not_pass() {
    let sender = Workstation::new();
    let maintainer = Workstation::new();
    let printing = steps("echo errors 0; echo 10.1.2.$((1+2)) errors 7; echo peer 10.1.2.4");
    sender.launch(&(printing + "extract.n = '^[0-9. ]*errors (.)'\nmax.n = 0")).exits(Exit::Failed);
    export(&sender, &[], &maintainer);
    maintainer.valctl(&["import", "e.tar.gz"]).succeeds().says("imported: fail.");
    maintainer.valctl(&["logs", "1"]).says("10.1.2.3 errors 7").says("peer masked-address");
    // This is how 0.2.0 wrote it.
    let script = r#"sed -i 's/10.1.2.3/masked-address/' runs/*/journal.jsonl
        sed -i 's/"scored":/"altered": ["`n` of s"], "failed": [], &/' runs/*/run.json"#;
    tamper(&maintainer, script, true);
    maintainer.valctl(&["remove", "1"]).succeeds();
    maintainer.valctl(&["import", "bad.tar.gz"]).succeeds().says("imported: inconclusive");
    maintainer.valctl(&["results", "2"]).says("changed `n` of s");
    maintainer.valctl(&["note", "2", "Mine"]).succeeds();
    sender.valctl(&["note", "1", "Later"]).succeeds();
    export(&sender, &[], &maintainer);
    maintainer.valctl(&["import", "e.tar.gz"]).succeeds().says("later notes or corrections");
}

#[test]
#[ignore = "needs ffmpeg"]
fn a_video_that_its_sender_could_not_inspect_is_judged_here() {
    needs_programs(&["ffmpeg"]);
    let mut sender = Workstation::new();
    let maintainer = Workstation::new();
    let clip = ["-v", "error", "-f", "lavfi", "-i", "testsrc2=size=96x64:rate=7:duration=1", "clip.mp4"];
    sender.run("ffmpeg", &clip).succeeds();
    sender.run("sh", &["-ec", "mkdir programs; ln -s /usr/bin/* programs; rm -f programs/ff*"]).succeeds();
    sender.set_env("PATH", sender.path("programs"));
    let plan = "host = 'local'\ngpu.devices = []\n[[variant]]\nname = 'v'\nrun = '/bin/cp clip.mp4 {{output}}'\n\
        [[case]]\nname = 'c'\nkind = 'video'\nprompts = ['A test card']";
    sender.launch(plan).exits(Exit::Inconclusive).says("not_inspected");
    export(&sender, &[], &maintainer);
    maintainer.valctl(&["import", "e.tar.gz"]).succeeds().says("imported: pass. Its sender's verdict was inconclusive");
}

#[test]
fn one_senders_pass_hides_neither_anothers_failure_nor_a_host_that_gave_no_run() {
    let first = Workstation::new();
    let second = Workstation::new();
    let maintainer = Workstation::new();
    let verdict = || maintainer.valctl(&["report", "--issue", "1", "--json"]).succeeds().json()["verdict"].clone();
    first.launch(&steps("false")).exits(Exit::Failed);
    second.write("plan.toml", steps("true"));
    second.configure_ssh("Host offbox\nProxyCommand false");
    second.valctl(&["launch", "plan.toml", "--host", "local,offbox", "--each"]).exits(Exit::Trouble);
    for (sender, expected) in [(&second, "inconclusive"), (&first, "fail")] {
        export(sender, &["--issue", "1"], &maintainer);
        maintainer.run("zcat", &["e.tar.gz"]).never_says("offbox");
        maintainer.valctl(&["import", "e.tar.gz"]).succeeds();
        assert_eq!(verdict(), expected);
    }
    maintainer.launch(&steps("true")).succeeds();
    assert_eq!(verdict(), "fail");
}

#[test]
fn a_recheck_takes_no_other_run_for_the_baseline_and_says_what_never_ran() {
    let sender = Workstation::new();
    let maintainer = Workstation::new();
    let citing = demo("a", "[[compare]]\nbaseline = { run = 1 }\nexpect = 'same'\n");
    sender.launch(&demo("a", "")).succeeds();
    sender.launch(&citing).succeeds();
    sender.valctl(&["recheck", "1", "--plan", "plan.toml"]).exits(Exit::Usage).says("with itself");
    sender.write("plan.toml", demo("a", "[[step]]\nname = 'late'\ncommand = 'false'"));
    sender.valctl(&["recheck", "2", "--plan", "plan.toml"]).exits(Exit::Usage).says("step `late` never ran");
    sender.write("plan.toml", demo("a", ""));
    sender.valctl(&["recheck", "2", "--plan", "plan.toml"]).succeeds();

    maintainer.launch(&demo("a", "")).succeeds();
    export(&sender, &["2"], &maintainer);
    maintainer.valctl(&["import", "e.tar.gz"]).succeeds();
    maintainer.write("plan.toml", citing);
    maintainer.valctl(&["recheck", "2", "--plan", "plan.toml"]).exits(Exit::Usage).says("did not come with this run");
}

#[test]
fn replies_that_look_like_identities_stay_and_give_the_senders_figures() {
    let mut sender = Workstation::local();
    let maintainer = Workstation::new();
    sender.set_env("USER", "ada");
    let shared = "The square root is in self.local, says ada@lab.example";
    let rest = "prompts = ['p0', 'p1']\nlogprobs = true\n[[compare]]\nbaseline = 'a'\nmin.token_agreement = 0.99";
    let plan = two_servers(&sender, &[shared, "Use 8.8.8.8 now"], &[shared, "Use 1.1.1.1 now"], rest);
    let ran = sender.launch(&plan).exits(Exit::Failed).run();
    assert!(ran["comparisons"][0]["metrics"]["token_agreement"].number() < 0.99);
    sender.valctl(&["note", "1", "The root cause, says ada"]).succeeds();
    sender.valctl(&["report", "1"]).says("8.8.8.8").says("1.1.1.1").says("The root cause").never_says("says ada");
    let page = sender.valctl(&["report", "1", "--format", "html"]).succeeds();
    page.says(shared).says("8.8.8.8").says("1.1.1.1");

    export(&sender, &[], &maintainer);
    maintainer.valctl(&["import", "e.tar.gz"]).succeeds();
    assert_eq!(figures(&maintainer.results("1")), figures(&ran));
    let outputs = |station: &Workstation| station.run("sh", &["-c", "cat valctl/artifacts/??/*"]).succeeds().stdout;
    assert_eq!(outputs(&maintainer), outputs(&sender));
}

#[test]
fn masking_leaves_figures_and_the_keys_of_a_plan_alone() {
    let mut sender = Workstation::new();
    let maintainer = Workstation::new();
    sender.set_env("USER", "max");
    let plan = steps("echo MS_PER_TOKEN=41.5 --max-token 4096") + "extract.ms = 'TOKEN=([0-9.]+)'\nmax.ms = 50";
    sender.launch(&plan).succeeds();
    export(&sender, &[], &maintainer);
    maintainer.valctl(&["import", "e.tar.gz"]).succeeds().says("imported: pass.");
    maintainer.write("plan.toml", maintainer.valctl(&["plan", "show", "1"]).stdout);
    maintainer.valctl(&["recheck", "1", "--plan", "plan.toml"]).succeeds().says("Nothing changed");
}

#[test]
fn a_run_that_is_not_judged_yet_keeps_the_runs_that_last_pass_may_stand_for() {
    let station = Workstation::new();
    let wait = format!("until [ -e {} ]; do sleep 0.1; done", station.path("open").display());
    let plan = demo(
        "a",
        &format!("[[compare]]\nbaseline.run = 'last-pass'\n[[step]]\nname = 's'\ncommand = ['sh', '-c', '{wait}']"),
    );
    station.launch(&demo("a", "")).succeeds();
    let mut launch = station.start_launch(&plan);
    launch.wait_until_it_says("run 2:");
    let pruned = station.valctl(&["prune", "--older-than", "0s"]);
    station.write("open", "");
    pruned.says("Run 1 stays: run 2 cites it");
    launch.finish().succeeds();
}

#[test]
fn imported_runs_are_as_new_as_their_start_in_whatever_order_they_come() {
    let sender = Workstation::new();
    let maintainer = Workstation::new();
    sender.launch(&steps("false")).exits(Exit::Failed);
    sender.launch(&steps("true")).succeeds();
    for run in ["2", "1"] {
        export(&sender, &[run], &maintainer);
        maintainer.valctl(&["import", "e.tar.gz"]).succeeds();
    }
    let report = maintainer.valctl(&["report", "--issue", "1"]).succeeds();
    report.says("did not pass in run 2, which run 1 replaces").never_says("is newer");
    let junit = maintainer.valctl(&["results", "--issue", "1", "--format", "junit"]).succeeds();
    junit.says("(run 2)").never_says("(run 1)");
    assert_eq!(maintainer.results("1")["created_at"].text().len(), "2027-01-01T00:00:00Z".len());
    let (_daemon, page) = pages::daemon(&maintainer);
    let (_, metrics) = browser::fetch(|client| client.get(page("/metrics"))).unwrap();
    assert!(metrics.lines().any(|line| line.starts_with("valctl_last_run_id") && line.ends_with(" 1")), "{metrics}");
}
