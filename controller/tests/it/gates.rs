//! Release gates: deriving limits, loosening them, comparing with an earlier run, and the plans that ship with them.

use std::fs;

use serde_json::Value;

use crate::support::*;

#[test]
fn a_minimum_on_rtf_is_refused_with_the_metric_that_was_meant() {
    let plan = omni_plan("", &[omni_case("speech", "speech", "", "min = { rtf = 1.6 }")]);
    Workstation::new().launch(&plan).exits(Exit::Usage).says("lower is better").says("audio_s_per_s");
}

#[test]
fn baseline_prints_limits_that_paste_in_and_lie_a_margin_beyond_the_sound_cases() {
    let station = Workstation::local();
    let plan = |limits: &str| {
        let empty = omni_case("empty", "chat", "behave = { chunks = 0 }", "");
        omni_plan("--delay-s 0.05", &[empty, omni_case("chat", "chat", "", &format!("requests = 4\n{limits}"))])
    };
    let run = station.launch(&plan("")).exits(Exit::Failed).run();
    let printed = station.valctl(&["baseline", "1", "--margin", "25%"]).succeeds().says("Left out").stdout;
    let tables = serde_json::to_value(toml::from_str::<toml::Table>(&printed).unwrap()).unwrap();
    let limits = tables["case"].only();
    let metrics = &case_of(&run, "chat")["metrics"];
    for name in ["rps", "output_tokens_per_s"] {
        assert!((0.74..=0.75).contains(&(limits["min"][name].number() / metrics[name].number())), "{printed}");
    }
    for name in ["latency_p95_s", "ttft_p95_s"] {
        assert!((1.25..1.27).contains(&(limits["max"][name].number() / metrics[name].number())), "{printed}");
    }
    station.write_plan("gated.toml", plan(printed.split_once("name = \"chat\"").unwrap().1));
    let checks = &station.valctl(&["recheck", "1", "--plan", "gated.toml", "--json"]).run()["checks"];
    assert!(checks.items().len() >= 5 && checks.each("outcome").iter().all(|outcome| outcome == "pass"), "{checks:#}");
    station.valctl(&["baseline", "1", "--margin", "0.25"]).exits(Exit::Usage).says("25%");
}

#[test]
fn a_loosened_limit_shows_in_every_report_and_warns_once_past_its_date() {
    let station = Workstation::local();
    let limits = "min.rps = { value = 0.001, reason = \"slow decoder\", until = 2999-01-01 }\n\
                  max.rtf = { value = 900, reason = \"cold cache\", until = 2001-02-03 }";
    let run = station.launch(&omni_plan("", &[omni_case("speech", "speech", "", limits)])).succeeds().run();
    let finding = run["findings"].only();
    assert!(finding["kind"] == "limit_expired" && finding["severity"] == "warn", "{finding}");
    finding["message"].mentions("2001-02-03");
    for command in ["results 1", "results 1 --json", "results 1 --format junit", "report 1", "report 1 --format html"] {
        let shown = station.valctl(&command.split(' ').collect::<Vec<_>>()).succeeds();
        shown.says("slow decoder").says("2999-01-01").says("cold cache");
    }
}

#[test]
#[ignore = "slow"]
fn a_ratio_to_an_earlier_run_is_judged_and_claims_no_interval_from_one_start() {
    let station = Workstation::local();
    let case = omni_case("many", "chat", "", "requests = 8\nconcurrency = 8");
    station.launch(&omni_plan("--delay-s 0.05 --writing-s 0.1", std::slice::from_ref(&case))).succeeds();
    let compare = "[[compare]]\nbaseline = { run = 1, variant = \"default\" }\ncandidate = \"default\"\n\
                   max = { latency_ratio = 1.2 }";
    let slower = omni_plan("--delay-s 1.5 --writing-s 0.1", &[case, compare.into()]);
    let run = station.launch(&slower).exits(Exit::Failed).run();
    let pair = &run["comparisons"][0];
    assert!(pair["metrics"]["latency_ratio"].number() > 1.2 && pair["metrics"]["rps_ratio"].number() < 1.0);
    assert!(pair["intervals"]["latency_ratio"].is_null());
}

/// A host with four cards whose `~/venv` has a `vllm` that is the stand-in, and a station with the plans' inputs.
fn stage(host: &TestHost) -> Workstation {
    host.set_gpu("cards", 4);
    host.as_user("python3 -m venv --without-pip venv");
    let vllm = "#!/bin/sh\nshift\nexec omni_model_server.py --vram 9000 --record requests --model \"$@\"\n";
    host.write("venv/bin/vllm", vllm);
    let station = host.workstation();
    for input in ["data/prompts.txt", "data/questions.txt", "data/voice.wav"] {
        station.write(input, fs::read(shipped_plan(input)).unwrap());
    }
    station
}

/// Whether a time limit is met depends on the machine, so this asks only that each could be evaluated.
#[track_caller]
fn launch_shipped(station: &Workstation, plan: &str) -> Value {
    let outcome = station.launch(plan);
    let run = outcome.run();
    for variant in run["variants"].items() {
        let case = variant["cases"].only();
        assert!(case["completed"] == true && case["failed"] == 0 && case["succeeded"] != 0, "{variant:#}");
        assert!(faults_of(&run, case["name"].text()).is_empty(), "{:#}", run["findings"]);
    }
    let outcomes = run["checks"].each("outcome");
    assert!(!outcomes.contains(&"inconclusive".into()), "{:#}", run["checks"]);
    outcome.exits(if outcomes.contains(&"fail".into()) { Exit::Failed } else { Exit::Passed });
    run
}

#[test]
#[ignore = "needs a test host"]
fn the_omni_benchmark_runs_as_written() {
    let host = TestHost::omni();
    let plan = fs::read_to_string(shipped_plan("omni-benchmark.toml")).unwrap().replace("\"20m\"", "\"1s\"");
    let run = launch_shipped(&stage(&host), &plan);
    assert_eq!(run["variants"].each("name"), ["omni", "tts", "batch[batch=1]", "batch[batch=4]", "batch[batch=8]"]);
    assert_eq!(run["checks"].items().len(), 6);
    assert_eq!(host.recorded("requests")[0]["env"]["CUDA_VISIBLE_DEVICES"].text().split(',').count(), 4);
    for batch in [1, 4, 8] {
        let metrics = &run["variants"].named(&format!("batch[batch={batch}]"))["cases"][0]["metrics"];
        assert!(metrics["running_peak"].number() <= f64::from(batch) && metrics["images_per_s"].number() > 0.0);
    }
}

#[test]
#[ignore = "needs a test host"]
fn all_nine_release_gates_run_and_each_of_their_limits_is_evaluated() {
    let host = TestHost::omni();
    let run = launch_shipped(&stage(&host), &fs::read_to_string(shipped_plan("release-gates.toml")).unwrap());
    let counts: Vec<_> = run["variants"].items().iter().map(|entry| entry["cases"][0]["succeeded"].clone()).collect();
    assert_eq!(counts, [20, 20, 20, 8, 8, 8, 6, 6, 16]);
    assert_eq!(run["checks"].items().len(), 23);
}

/// Takes the real script's arguments, and draws what the stand-in server does.
const REFERENCE: &str = r#"
import argparse, sys
sys.path.append("/usr/local/bin")
import model_server, omni_model_server
asked = dict(zip(sys.argv[2::2], sys.argv[3::2]))
model_server.hold_vram(9000)
if "--frames" in asked:
    made = omni_model_server.mp4(asked["--size"], int(asked["--frames"]), int(asked["--fps"]))
else:
    flags = argparse.Namespace(picture=None, alpha="none", noise=0, compression=6)
    made = model_server.picture(flags, asked["--size"], f"{asked['--prompt']} [] {asked['--seed']}")
open(asked["--output"], "wb").write(made)
print("generated in 100.0 s")
"#;

#[test]
#[ignore = "needs a test host"]
fn the_parity_plan_scores_a_served_image_and_video_against_their_references() {
    let host = TestHost::omni();
    let station = stage(&host);
    station.write("data/bear.png", fs::read(shipped_plan("data/bear.png")).unwrap());
    station.write("servers/diffusers_reference.py", REFERENCE);
    let run = launch_shipped(&station, &fs::read_to_string(shipped_plan("parity.toml")).unwrap());
    assert_eq!(run["checks"].each("outcome"), ["pass"; 6]);
    assert_eq!(run["comparisons"].each("medium"), ["image", "video"]);
    assert_eq!(run["comparisons"].each("identical"), [true, true]);
}
