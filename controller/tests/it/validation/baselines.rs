//! Baselines from earlier runs, folders and manifests. One that cannot be used is never skipped in silence.

use serde_json::json;
use sha2::{Digest, Sha256};

use super::*;

/// A plan with two seeds, whose one variant is held against this baseline.
fn against(baseline: &str, flags: &str) -> String {
    plan(&[("new", flags)], &format!("seeds = [1, 2]{}min = {{ psnr_db = 30 }}", compare(baseline, "new")))
}

/// Makes run 1, and gives the pictures of its two seeds.
fn first_run(station: &Workstation) -> [Vec<u8>; 2] {
    let run = station.launch(&plan(&[("old", "")], "seeds = [1, 2]")).succeeds().run();
    [0, 1].map(|sample| picture(&run, "old", sample))
}

fn manifest(pictures: &[Vec<u8>]) -> String {
    let entry = |(picture, seed): (&Vec<u8>, u32)| {
        let sha256 = hex::encode(Sha256::digest(picture));
        json!({ "fixture_id": "teapot", "seed": seed, "file": format!("{seed}.png"), "sha256": sha256, "time_s": 500 })
    };
    json!({ "samples": pictures.iter().zip(1..).map(entry).collect::<Vec<_>>() }).to_string()
}

#[test]
#[ignore = "slow"]
fn an_earlier_run_is_a_baseline_and_differing_flags_are_disclosed() {
    let station = Workstation::local();
    first_run(&station);
    let baseline = "{ run = 1, variant = 'old' }";
    let same = station.launch(&against(baseline, "")).succeeds().run();
    assert_eq!(same["comparisons"].each("identical"), [true, true]);
    assert!(findings(&same, "baseline_differs").is_empty());
    let changed = station.launch(&against(baseline, "--noise 2")).succeeds().run();
    changed["findings"].with("kind", "baseline_differs")["message"].mentions("--noise 2");
    station.launch(&against(baseline, "--noise 30")).exits(Exit::Failed);
    station.launch(&against("{ run = 9 }", "")).exits(Exit::Usage).says("run 9");
    station.launch(&against("{ run = 1 }", "")).exits(Exit::Usage).says("no variant `new`");
}

#[test]
#[ignore = "needs a test host"]
fn a_baseline_run_with_other_packages_is_disclosed() {
    let host = TestHost::new();
    furnish(&host);
    let station = host.workstation();
    station.launch(&format!("venv = '~/venv'\n{}", plan(&[("new", "")], "seeds = [1, 2]"))).succeeds();
    host.as_user("sed -i s/0.31.0/0.32.0/ venv/lib/*/site-packages/vllm-0*/METADATA");
    station.launch(&format!("venv = '~/venv'\n{}", against("{ run = 1 }", ""))).succeeds();
    report(&station, &["2"]).says("ran with vllm 0.31.0, not 0.32.0");
}

#[test]
#[ignore = "needs a test host"]
fn a_folder_on_either_machine_is_a_baseline_and_a_missing_file_is_inconclusive() {
    let host = TestHost::new();
    let station = host.workstation();
    let [one, two] = first_run(&station);
    station.write("old/teapot-1.png", &one);
    host.write("old/1.png", &one);
    let here = "{ folder = 'old/' }";
    let there = "{ folder = 'host:~/old', pattern = '{{seed}}.png' }";
    for baseline in [here, there] {
        let run = station.launch(&against(baseline, "--noise 2")).exits(Exit::Inconclusive).run();
        assert_eq!(run["comparisons"].each("status"), ["compared", "missing_baseline"]);
        report(&station, &[]).says("2.png").says("no baseline");
    }
    station.write("old/teapot-2.png", &two);
    host.write("old/2.png", &two);
    for baseline in [here, there] {
        station.launch(&against(baseline, "--noise 2")).succeeds();
    }
}

#[test]
#[ignore = "needs a test host"]
fn a_manifest_on_either_machine_gives_files_and_times_and_a_wrong_digest_is_inconclusive() {
    let host = TestHost::new();
    let station = host.workstation();
    let pictures = first_run(&station);
    let write = |name: &str, content: &[u8]| (station.write(name, content), host.write(name, content));
    write("old/samples.json", manifest(&pictures).as_bytes());
    write("old/1.png", &pictures[0]);
    for baseline in ["{ manifest = 'old/samples.json' }", "{ manifest = 'host:~/old/samples.json' }"] {
        write("old/2.png", &pictures[1]);
        let run = station.launch(&(against(baseline, "--noise 2") + "max = { latency_ratio = 1 }")).succeeds().run();
        assert_eq!(run["comparisons"].each("baseline_source"), ["manifest"; 2]);
        write("old/2.png", &pictures[0]);
        let run = station.launch(&against(baseline, "--noise 2")).exits(Exit::Inconclusive).run();
        run["comparisons"][1]["notes"][0].mentions("digest mismatch");
    }
}

#[test]
fn a_manifest_without_the_case_is_inconclusive_until_the_plan_maps_its_name() {
    let station = Workstation::local();
    let pictures = first_run(&station);
    station.write("samples.json", manifest(&pictures).replace("teapot", "t2i").replace("fixture_id", "what"));
    station.write("1.png", &pictures[0]);
    station.write("2.png", &pictures[1]);
    let unlimited = plan(&[("new", "--noise 2")], &compare("{ manifest = 'samples.json' }", "new"));
    station.launch(&unlimited).exits(Exit::Inconclusive).says("no entry");
    let mapped = "{ manifest = 'samples.json', fields = { case = 'what' }, cases = { teapot = 't2i' } }";
    station.launch(&against(mapped, "--noise 2")).succeeds();
    station.launch(&against("{ manifest = 'host:~/absent.json' }", "")).exits(Exit::Usage).says("absent.json");
}

#[test]
fn a_baseline_that_is_broken_itself_vouches_for_nothing() {
    let station = Workstation::local();
    station.launch(&plan(&[("new", "--alpha collapsed")], "seeds = [1, 2]")).exits(Exit::Failed);
    let run = station.launch(&against("{ run = 1 }", "--alpha opaque")).exits(Exit::Inconclusive).run();
    run["findings"].with("kind", "bad_baseline")["message"].mentions("transparent");
}

#[test]
#[ignore = "needs a test host"]
fn leaving_out_the_baseline_variant_does_not_pass_its_candidate() {
    let host = TestHost::new();
    let station = host.workstation();
    station
        .write("plan.toml", plan(&[("a", ""), ("b", "--noise 30")], &(compare("a", "b") + "min = { psnr_db = 30 }")));
    station.valctl(&["launch", "plan.toml", "--variant", "b"]).exits(Exit::Inconclusive);
    station.valctl(&["launch", "plan.toml", "--variant", "a"]).succeeds();
}

#[test]
fn compare_takes_two_runs_and_says_when_they_diverged() {
    let station = Workstation::local();
    first_run(&station);
    for (flags, seeds) in [("--noise 2", "[1, 2]"), ("", "[2, 3]"), ("--fixed-seed 9", "[1]")] {
        station.launch(&plan(&[("old", flags)], &format!("seeds = {seeds}"))).succeeds();
    }
    let compared = |later| station.valctl(&["compare", "run:1", later, "--json"]);
    let close = compared("run:2").succeeds().json();
    close["comparisons"][1]["metrics"]["psnr_db"].is_near(45.0, 1.0);
    assert!(findings(&close, "diverged").is_empty());
    let partly = compared("run:3").exits(Exit::Inconclusive).json();
    assert_eq!(partly["comparisons"].each("status"), ["compared", "missing_baseline"]);
    assert_eq!(flagged(&compared("run:4").exits(Exit::Inconclusive).json(), "diverged"), ["old"]);
    compared("run:9").exits(Exit::Usage);
}

#[test]
fn compare_pairs_two_folders_by_name_and_lists_a_file_without_a_twin() {
    let station = Workstation::new();
    let [a, b] = ["refs/a.png", "refs/b.png"].map(|name| std::fs::read(shipped_plan(name)).unwrap());
    for (name, content) in [("old/x.png", &a), ("old/sub/y.png", &a), ("new/x.png", &a), ("new/sub/y.png", &b)] {
        station.write(name, content);
    }
    let compared = || station.valctl(&["compare", "old", "new", "--json"]);
    assert_eq!(compared().succeeds().json()["comparisons"].each("identical"), [false, true]);
    station.write("new/z.png", &a);
    assert_eq!(compared().exits(Exit::Inconclusive).json()["comparisons"][2]["status"], "missing_baseline");
}
