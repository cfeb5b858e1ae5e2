//! Real models that are sound, and the same models ruined.

use super::*;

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
