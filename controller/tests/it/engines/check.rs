//! `valctl check` on the real llama.cpp, sound and broken.

use super::*;
use crate::support::proxy::*;

/// Longer prompts take minutes on a CPU.
pub const SHORT_CONTEXT: [&str; 2] = ["--max-context", "256"];

pub fn llama_server(bench: &Bench, quantisation: &str) -> Vec<String> {
    let model = bench.path(&format!("gguf/SmolLM2-135M-Instruct-{quantisation}.gguf"));
    let server = bench.path("llama.cpp/bin/llama-server");
    [&server, "--model", &model, "--threads", "1", "--ctx-size", "2048"].map(String::from).into()
}

/// Checks a command on the test host.
fn check(bench: &Bench, options: &[&str], command: &[String], flags: &str) -> Outcome {
    let command = command.iter().map(String::as_str).chain(flags.split_whitespace());
    let args = ["--host", "testhost"].iter().chain(options).copied().chain(["--"]).chain(command);
    bench.host.workstation().check_server(&Vec::from_iter(args))
}

/// A conformance case for a plan, with prompts short enough for a CPU.
pub const CASE: &str = "[[case]]\nname = 'conformance'\nkind = 'conformance'\nmax_context = 256\n";

/// Asserts that these tests passed, and that none failed.
#[track_caller]
pub fn assert_passes(run: &Value, tests: &str) {
    println!("{:#}", tests_of(run));
    let passed = tests_with(run, "pass");
    assert!(tests.split_whitespace().all(|test| passed.contains(&test)), "only {passed:?} passed");
    assert_eq!(tests_with(run, "fail"), [""; 0]);
}

#[test]
#[ignore = "needs real engines"]
fn a_pasted_llama_server_passes_and_is_measured() {
    let bench = Bench::new();
    let run = check(&bench, &SHORT_CONTEXT, &llama_server(&bench, "Q8_0"), "").succeeds().run();
    assert_passes(
        &run,
        "answers ends streaming unicode max_tokens stop usage seed n schema isolation cache context overflow",
    );
    assert_eq!(tests_with(&run, "unsupported"), ["tools", "reasoning", "vision"]);
    assert!(case_of(&run, "chat")["metrics"]["output_tokens_per_s"].is_number());
    bench.host.assert_nothing_is_left();
}

#[test]
#[ignore = "needs real engines"]
fn ruined_weights_wrong_positions_and_a_wrong_template_fail_and_a_weak_model_does_not() {
    let bench = Bench::new();
    let answers =
        |quantisation, flags| check(&bench, &["--only", "answers"], &llama_server(&bench, quantisation), flags);
    answers("TQ1_0", "").exits(Exit::Failed).says("answers: FAIL");
    answers("Q8_0", "--rope-freq-base 10").exits(Exit::Failed).says("answers: FAIL");
    answers("Q8_0", "--chat-template llama2 --no-jinja").exits(Exit::Failed).says("check the chat template");
    assert_ne!(answers("Q2_K", "").run()["verdict"], "fail");
}

#[test]
#[ignore = "needs real engines"]
fn an_embedding_model_is_recognised_and_passes() {
    let bench = Bench::new();
    let command =
        [bench.path("llama.cpp/bin/llama-server"), "--model".into(), bench.path("gguf/all-MiniLM-L6-v2-F16.gguf")];
    assert_passes(&check(&bench, &[], &command, "--embeddings --threads 1").succeeds().run(), "meaning batch");
}
