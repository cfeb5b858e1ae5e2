//! One real model with its weights quantised more and more.

use super::*;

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
    let agreement = figures("token_agreement");
    let kl = figures("kl_mean");
    assert!(agreement.is_sorted_by(|a, b| a > b) && kl.is_sorted_by(|a, b| a < b), "{agreement:?} {kl:?}");
    // llama-perplexity's figures, from docs/text.md.
    for (ours, theirs) in [(kl[1], 0.052), (kl[2], 0.31)] {
        assert!((0.5..2.0).contains(&(ours / theirs)), "{kl:?}");
    }
}
