//! vLLM's official wheel, with the plug-in in `../../engines/vllm_cpu`.

use super::gpu_engine::GpuEngine;
use super::*;
use crate::support::proxy::{tests_of, tests_with};

pub const VLLM: GpuEngine = GpuEngine {
    name: "vllm",
    cpu_flags: "--dtype float32 --enforce-eager --kv-cache-memory-bytes 400M",
    cpu_env: "VLLM_NO_USAGE_STATS = 1, VLLM_HOST_IP = '127.0.0.1'",
    reasoning_parser: "olmo3",
    process: "VLLM::EngineCore",
    death_notice: "engine core exited unexpectedly",
    cached_tokens_counter: "prompt_tokens_cached_total",
};

#[test]
#[ignore = "needs real engines"]
fn the_shipped_plan_passes_with_no_finding_and_on_loopback_without_its_host_flag() {
    gpu_engine::the_shipped_plan_passes_with_no_finding(&VLLM, "vLLM 0.32.0");
}

#[test]
#[ignore = "needs real engines"]
fn tokens_and_times_are_those_of_its_own_counters() {
    gpu_engine::tokens_and_times_are_those_of_its_own_counters(&VLLM);
}

#[test]
#[ignore = "needs real engines"]
fn reasoning_is_kept_apart_and_a_dead_engine_is_a_crash() {
    gpu_engine::reasoning_is_kept_apart_and_a_dead_engine_is_a_crash(&VLLM);
}

#[test]
#[ignore = "needs real engines"]
fn a_start_with_too_small_a_cache_fails_with_the_engines_own_cause() {
    let error = gpu_engine::failed_start(&VLLM, "--kv-cache-memory-bytes 10M");
    assert_eq!(error["kind"], "oom", "{error:#}");
    error["message"].mentions("KV cache");
    error["log_tail"].items().last().unwrap().mentions("KV cache");
}

#[test]
#[ignore = "needs real engines"]
fn the_shipped_agent_plan_shows_the_prefix_cache_by_turn() {
    let bench = Bench::new();
    let station = bench.host.workstation();
    let plan = shipped(&station, "agent.toml", |plan| {
        let (server, rest) = plan.split_once("[[variant]]").unwrap();
        let (_, case) = rest.split_once("[[case]]").unwrap();
        let uncached = VLLM.variant(&bench, "uncached", "--no-enable-prefix-caching");
        let cached = VLLM.variant(&bench, "cached", "--enable-prefix-caching");
        let server = server.replace("~/venv", &bench.path("vllm")).replace("8192", "1024");
        let case = case.replace("= 2000", "= 128").replace("= 200", "= 16").replace("= 64", "= 2");
        // No test is judged by its speed.
        format!("{server}{uncached}{cached}[[case]]{}", case.replace("ttft_ratio = 0.8", ""))
    });
    let run = gpu_engine::start(&station, &plan).finish_within(SLOW).succeeds().run();
    for (variant, least, most) in [("uncached", 0.0, 0.0), ("cached", 0.7, 1.0)] {
        let turns = &run["variants"].named(variant)["cases"].only()["turns"];
        assert_eq!(turns.each("succeeded"), [4; 6]);
        for figures in &turns.each("metrics")[1..] {
            assert!(
                figures["ttft_p50_s"].is_number() && (least..=most).contains(&figures["cached_fraction"].number()),
                "{turns:#}"
            );
        }
    }
    println!("{}", station.valctl(&["results"]).succeeds().says("At the median later turn, `cached` has").stdout);
}

#[test]
#[ignore = "needs real engines"]
fn two_launches_and_a_check_run_against_one_start() {
    let bench = Bench::new();
    let station = bench.host.workstation();
    let run = |args: &[&str]| station.start(args).finish_within(SLOW).succeeds();
    let model = ["--var", "model=HuggingFaceTB/SmolLM2-135M-Instruct"];
    let write_plan = |prompt: &str| {
        station.write("plan.toml", VLLM.plan(&bench, "", &[case("ask", prompt, "max_tokens = 4, temperature = 0", "")]))
    };
    write_plan("Hello.");
    run(&[&["serve", "plan.toml"][..], &model].concat());
    for prompt in ["Why is the sky blue?", "Describe a harbour."] {
        write_plan(prompt);
        run(&[&["launch", "plan.toml", "--against", "1"][..], &model].concat())
            .says("already warm")
            .says("vLLM 0.32.0");
    }
    let checked = run(&["check", "--against", "1", "--only", "max_tokens,stop", "--json"]).run();
    assert_eq!(tests_with(&checked, "pass").len(), 2, "{:#}", tests_of(&checked));
    station.valctl(&["logs", "4"]).says("POST /v1/chat/completions");
    station.valctl(&["cancel", "1"]).succeeds();
    bench.host.assert_nothing_is_left();
}
