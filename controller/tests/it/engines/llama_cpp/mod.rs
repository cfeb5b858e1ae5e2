//! llama.cpp, with SmolLM2-135M and an embedding model.

mod bug_reports;
mod drafts;
mod routes;
mod weights;

use super::chat::{Engine, MODEL};
use super::*;

#[test]
#[ignore = "needs real engines"]
fn the_shipped_llama_cpp_plan_passes_with_the_engine_and_the_model_named_and_a_cut_model_fails_with_its_cause() {
    let bench = Bench::new();
    let server = bench.path("llama.cpp/bin/llama-server");
    let model = bench.path(MODEL);
    bench.host.install("llama-server", &format!("#!/bin/sh\nexec {server} \"$@\" --threads 1\n"));
    bench.host.as_user(&format!("mkdir models; ln -s {model} models"));
    let station = bench.host.workstation();
    let run = launch(&station, &shipped(&station, "llama-cpp.toml", |text| text)).succeeds().run();
    assert!(run["findings"].items().is_empty(), "{:#}", run["findings"]);
    let report = station.valctl(&["report"]).succeeds();
    report.says("| Engine | llama.cpp b").says("| Model | SmolLM2-135M-Instruct-Q8_0.gguf |").says("| CPU | ");

    // Its last words are "exiting due to model loading error".
    bench.host.as_user(&format!("rm models/*; head -c 5M {model} >models/$(basename {model})"));
    let run = launch(&station, &station.read("llama-cpp.toml")).exits(Exit::Failed).run();
    run["variants"].only()["error"]["cause"].mentions("model is corrupted or incomplete");
    station.valctl(&["report"]).says("model is corrupted or incomplete");
}

#[test]
#[ignore = "needs real engines"]
fn short_requests_never_fail_and_the_cache_is_owned_up_to() {
    chat::short_requests_never_fail_and_the_cache_is_owned_up_to(Engine::LlamaCpp);
}

#[test]
#[ignore = "needs real engines"]
fn tokens_and_text_are_what_the_engine_itself_reports() {
    chat::tokens_and_text_are_what_the_engine_itself_reports(Engine::LlamaCpp);
}

#[test]
#[ignore = "needs real engines"]
fn choices_tools_schemas_and_an_overflow_are_judged_by_what_each_engine_does_with_them() {
    chat::choices_tools_schemas_and_an_overflow_are_judged_by_what_each_engine_does_with_them(Engine::LlamaCpp);
}

#[test]
#[ignore = "needs real engines"]
fn a_server_that_is_killed_under_load_fails_the_run_and_leaves_nothing() {
    chat::a_server_that_is_killed_under_load_fails_the_run_and_leaves_nothing(Engine::LlamaCpp);
}

#[test]
#[ignore = "needs real engines"]
fn made_up_prompts_have_the_length_asked_for_and_only_the_template_is_cached() {
    let bench = Bench::new();
    let sized =
        "[[case]]\nname = 'sized'\nkind = 'chat'\nmatrix.input_tokens = [128, 1024]\noutput_tokens = 4\nrequests = 3\n";
    let plan = Engine::LlamaCpp.plan(&bench, &[sized.into()]).replace("--parallel 4", "--parallel 1");
    let run = launch(&bench.host.workstation(), &plan).succeeds().run();
    assert_eq!(run["findings"].each("kind"), [""; 0]);
    let mut cached = std::collections::BTreeSet::new();
    for (case, tokens) in run["variants"].only()["cases"].items().iter().zip([128.0, 1024.0]) {
        for figures in case["samples"].each("metrics") {
            figures["input_tokens"].is_near(tokens, 0.02 * tokens);
            assert_eq!(figures["output_tokens"], 4);
            cached.insert(figures["cached_tokens"].number() as u32);
        }
    }
    assert!(cached.len() == 1 && cached.first() < Some(&40), "{cached:?}");
}
