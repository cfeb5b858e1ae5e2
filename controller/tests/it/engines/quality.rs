//! Real models that are sound, and the same models ruined.

use super::*;

/// A shipped plan and its files, in the workstation's folder, with its text changed.
fn shipped(station: &Workstation, name: &str, change: impl Fn(String) -> String) -> String {
    station.run("cp", &["-R", &shipped_plan("."), "."]).succeeds();
    change(station.read(name))
}

/// In place of `~/venv`, with the models that were downloaded.
fn with_venv(bench: &Bench, plan: String, venv: &str) -> String {
    let env = format!(
        "env = {{ HF_HUB_OFFLINE = '1', HF_HOME = '{}', OMP_NUM_THREADS = '1' }}",
        bench.path("media/huggingface")
    );
    plan.replace("venv = \"~/venv\"", &format!("venv = '{}'\n{env}", bench.path(venv)))
}

#[test]
#[ignore = "needs real engines"]
fn quantisations_rank_in_their_order_and_the_ruined_one_fails_with_no_limit() {
    let bench = Bench::new();
    let station = bench.host.workstation();
    let plan = shipped(&station, "quantisation.toml", |plan| {
        let kept = plan.lines().filter(|line| !line.starts_with("min =") && !line.starts_with("max ="));
        let server = format!("server = {:?}", bench.path("llama.cpp/bin/llama-server"));
        Vec::from_iter(kept)
            .join("\n")
            .replace("server = \"llama-server\"", &server)
            .replace("~/models", &bench.path("gguf"))
            .replace("--parallel 1", "--parallel 1 --threads 1")
    });
    let run = launch(&station, &plan).exits(Exit::Failed).run();
    assert_eq!(run["variants"].each("verdict"), ["pass", "pass", "pass", "pass", "fail"], "{:#}", run["findings"]);
    let figures = |metric: &str| {
        ["q8_0", "q4_k_m", "q2_k", "tq1_0"]
            .map(|name| run["comparisons"].with("candidate", name)["metrics"][metric].number())
    };
    let (agreement, kl) = (figures("token_agreement"), figures("kl_mean"));
    assert!(agreement.is_sorted_by(|a, b| a > b) && kl.is_sorted_by(|a, b| a < b), "{agreement:?} {kl:?}");
    // llama-perplexity's figures, from docs/text.md.
    for (ours, theirs) in [(kl[1], 0.052), (kl[2], 0.31)] {
        assert!((0.5..2.0).contains(&(ours / theirs)), "{kl:?}");
    }
}

#[test]
#[ignore = "needs real engines"]
fn a_diffusion_model_fails_at_one_step_and_passes_at_fifty() {
    let bench = Bench::new();
    let station = bench.host.workstation();
    let plan = shipped(&station, "ddpm-cifar10.toml", |plan| {
        let plan = plan.replace("40", "50").replace("20", "1").replace("[1, 2, 3]\nwarmup = 1", "[1, 2]");
        with_venv(&bench, plan.split("[[compare]]").next().unwrap().into(), "vllm-omni")
    });
    let run = launch(&station, &plan).exits(Exit::Failed).run();
    assert_eq!(run["variants"].each("verdict"), ["pass", "fail"]);
    assert_eq!(run["findings"].each("kind"), ["noise"; 2]);
}

#[test]
#[ignore = "needs real engines"]
fn a_real_voice_passes_and_whisper_hears_its_words() {
    let bench = Bench::new();
    let mut station = bench.host.workstation();
    station.set_env("HF_HOME", bench.path("media/huggingface"));
    station.set_env("HF_HUB_OFFLINE", "1");
    let plan = shipped(&station, "piper-speech.toml", |plan| {
        let python = format!("{:?}", bench.path("transformers/bin/python"));
        // The smallest Whisper mishears more, and Piper's voice differs each time.
        with_venv(&bench, plan, "media")
            .replace("\"python3\"", &python)
            .replace("whisper-small", "whisper-tiny")
            .replace("0.1 }", "0.25 }")
    });
    let run = launch(&station, &plan).succeeds().run();
    assert_eq!(run["checks"].only()["metric"], "wer_mean");
    assert_eq!(run["findings"].each("kind"), [""; 0]);
}
