//! An outside client against llama.cpp.

use super::chat::MODEL;
use super::*;

#[test]
#[ignore = "needs real engines"]
fn guidellm_runs_as_a_case_with_a_limit_on_its_figure() {
    let bench = Bench::new();
    let vars = [
        ("model", bench.path(MODEL)),
        ("guidellm", bench.path("guidellm/bin/guidellm")),
        ("hf_home", bench.path("huggingface")),
    ];
    let run = launch_shipped(&bench, "guidellm.toml", &vars, &[]).succeeds().run();
    assert!(run["checks"].with("metric", "tokens_per_s")["value"].number() > 1.0);
}
