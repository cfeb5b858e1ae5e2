//! `transformers serve`, with SmolLM2-135M.

use super::chat::{self, Engine};

#[test]
#[ignore = "needs real engines"]
fn short_requests_never_fail_and_the_cache_is_owned_up_to() {
    chat::short_requests_never_fail_and_the_cache_is_owned_up_to(Engine::Transformers);
}

#[test]
#[ignore = "needs real engines"]
fn tokens_and_text_are_what_the_engine_itself_reports() {
    chat::tokens_and_text_are_what_the_engine_itself_reports(Engine::Transformers);
}

#[test]
#[ignore = "needs real engines"]
fn choices_tools_schemas_and_an_overflow_are_judged_by_what_each_engine_does_with_them() {
    chat::choices_tools_schemas_and_an_overflow_are_judged_by_what_each_engine_does_with_them(Engine::Transformers);
}

#[test]
#[ignore = "needs real engines"]
fn a_server_that_is_killed_under_load_fails_the_run_and_leaves_nothing() {
    chat::a_server_that_is_killed_under_load_fails_the_run_and_leaves_nothing(Engine::Transformers);
}

#[test]
#[ignore = "needs real engines"]
fn the_shipped_plan_sets_it_beside_llama_cpp() {
    chat::engines_agree_side_by_side(&["--variant=llama.cpp", "--variant=transformers"]);
}
