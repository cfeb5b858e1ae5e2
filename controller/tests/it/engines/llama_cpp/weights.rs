//! One real model with its weights quantised more and more.

use super::*;

#[test]
#[ignore = "needs real engines"]
fn the_shipped_tuning_plan_rules_out_the_ruined_quantisation_however_fast() {
    let bench = Bench::new();
    let station = bench.host.workstation();
    let plan = shipped(&station, "tune.toml", |plan| {
        let server = format!("server = {:?}", bench.path("llama.cpp/bin/llama-server"));
        let plan = plan.replace("server = \"llama-server\"", &server).replace("~/models", &bench.path("gguf"));
        let fewer = plan.replace("\"Q4_K_M\", ", "").replace("[1, 4]", "[1]").replace("2048", "2048 --threads 1");
        // No test is judged by its speed.
        let shorter = fewer.replace("= 16", "= 4").replace("requests = 8", "requests = 4").replace("= 10", "= 600");
        format!("rounds = 1\n{shorter}")
    });
    let run = launch(&station, &plan).succeeds().run();
    let rows = run["ranking"]["rows"].items();
    assert_eq!(
        rows.iter().map(|row| row["out"].is_string()).collect::<Vec<_>>(),
        [false, false, true, true],
        "{rows:#?}"
    );
    assert_eq!((&rows[2]["settings"]["type"], &rows[2]["value"]), (&Value::from("TQ1_0"), &Value::Null));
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
    let agreement = figures("token_agreement");
    let kl = figures("kl_mean");
    assert!(agreement.is_sorted_by(|a, b| a > b) && kl.is_sorted_by(|a, b| a < b), "{agreement:?} {kl:?}");
    // llama-perplexity's figures, from docs/performance.md.
    for (ours, theirs) in [(kl[1], 0.052), (kl[2], 0.31)] {
        assert!((0.5..2.0).contains(&(ours / theirs)), "{kl:?}");
    }
}
