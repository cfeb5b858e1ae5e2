//! vLLM's official wheel, with the plug-in in `../../engines/vllm_cpu`.

use super::gpu_engine::GpuEngine;
use super::*;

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
