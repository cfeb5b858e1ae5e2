//! SGLang's official wheel, with the stand-in for its kernels in `../../engines/sglang_cpu`, alone and against vLLM.

use super::gpu_engine::{GpuEngine, examples};
use super::vllm::VLLM;
use super::*;

const SGLANG: GpuEngine = GpuEngine {
    name: "sglang",
    // With its overlapping schedule, a CPU sends each token a step late.
    cpu_flags: "--device cpu --attention-backend torch_native --dtype float32 --max-total-tokens 8192 \
                --disable-overlap-schedule",
    cpu_env: "SGLANG_USE_CPU_ENGINE = 1, TORCHDYNAMO_DISABLE = 1, SGLANG_HOST_IP = '127.0.0.1'",
    reasoning_parser: "deepseek-r1",
    process: "sglang::scheduler",
    death_notice: "crashed with exit code -9",
    cached_tokens_counter: "cached_tokens_total",
};

#[test]
#[ignore = "needs real engines"]
fn the_shipped_plan_passes_with_no_finding() {
    gpu_engine::the_shipped_plan_passes_with_no_finding(&SGLANG, "SGLang 1.0.1");
}

#[test]
#[ignore = "needs real engines"]
fn tokens_and_times_are_those_of_its_own_counters() {
    gpu_engine::tokens_and_times_are_those_of_its_own_counters(&SGLANG);
}

#[test]
#[ignore = "needs real engines"]
fn reasoning_is_kept_apart_and_a_dead_engine_is_a_crash() {
    gpu_engine::reasoning_is_kept_apart_and_a_dead_engine_is_a_crash(&SGLANG);
}

#[test]
#[ignore = "needs real engines"]
fn a_start_with_too_long_a_context_fails_with_the_engines_own_cause() {
    let error = gpu_engine::failed_start(&SGLANG, "--context-length 100000");
    assert_eq!(error["kind"], "exit", "{error:#}");
    error["cause"].mentions("context_length (100000) is greater than");
    error["log_tail"].items().last().unwrap().mentions("context_length (100000) is greater than");
}

#[test]
#[ignore = "needs real engines"]
fn log_probabilities_equal_vllms_in_english_chinese_and_emoji() {
    let bench = Bench::new();
    let variant = |engine: &GpuEngine, name: &str, command: String| {
        format!("{}command = {command:?}\n", engine.variant(&bench, name, ""))
    };
    // Without a parser, SGLang leaves out the positions that add no text.
    let without_parser = SGLANG.shipped_command().replace("--tool-call-parser {{tool_parser}}", "");
    let repeats = examples(&[("Repeat: 😀", "😀"), ("Repeat: a 🎉", "a 🎉")]);
    let plan = [
        "vars = { model = '', tool_parser = 'hermes' }\n".into(),
        variant(&VLLM, "vllm", VLLM.shipped_command()),
        variant(&SGLANG, "sglang", SGLANG.shipped_command()),
        variant(&SGLANG, "without-parser", without_parser),
        case("english", "Describe a lighthouse.", "max_tokens = 12", "logprobs = true"),
        case("chinese", "请用中文介绍北京。", "max_tokens = 12", "logprobs = true"),
        case("emoji", "Repeat: I like 🎂 and 🦊", &format!("max_tokens = 12, {repeats}"), "logprobs = true"),
        case("completion", "🎂 俯瞰 🎂 俯瞰 🎂 俯瞰", "max_tokens = 9", "logprobs = true")
            .replace("chat", "completion"),
        "[[compare]]\nbaseline = 'vllm'\nexpect = 'same'\nmin.token_agreement = 1\nmax.kl_mean = 0.001\n".into(),
    ];
    let run = gpu_engine::start(&bench.host.workstation(), &plan.concat()).finish_within(SLOW).succeeds().run();
    assert!(run["findings"].items().is_empty(), "{:#}", run["findings"]);
    assert_eq!(run["comparisons"].items().len(), 8);
    for pair in run["comparisons"].items() {
        println!("{} {}: {}", pair["candidate"], pair["case"], pair["metrics"]);
        assert!(pair["metrics"]["token_positions"].number() >= 9.0, "{pair:#}");
    }
}
