//! Speculative decoding.

use super::*;

#[test]
#[ignore = "needs real engines"]
fn the_acceptance_rate_is_the_one_that_the_server_logs() {
    let bench = Bench::new();
    let station = bench.host.workstation();
    let prompt = "Why is the sky blue?";
    let cases = [case("copy", prompt, "max_tokens = 24, temperature = 0", "seeds = [1, 2]\ncache = 'warm'")];
    let drafting = format!(
        "--parallel 1 --spec-type draft-simple --spec-draft-p-min 0 --spec-draft-n-max 3 -td 1 -md {}",
        bench.path(&MODEL.replace("Q8_0", "Q2_K"))
    );
    let run =
        launch(&station, &Engine::LlamaCpp.plan(&bench, &cases).replace("--parallel 4", &drafting)).succeeds().run();
    let log = station.valctl(&["logs", "1"]).succeeds().stdout;
    let counts = regex::Regex::new(r"(\d+) accepted / +(\d+) generated").unwrap();
    let sum = |group: usize| counts.captures_iter(&log).map(|found| found[group].parse::<f64>().unwrap()).sum::<f64>();
    assert!(sum(1) > 0.0 && sum(1) < sum(2), "{log}");
    case_of(&run, "copy")["metrics"]["acceptance_rate"].is_near(sum(1) / sum(2), 1e-9);
}
