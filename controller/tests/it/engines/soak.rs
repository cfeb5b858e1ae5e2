//! The shipped soak test on real engines, and what becomes of it when their processes are stopped.

use super::chat::MODEL;
use super::vllm::VLLM;
use super::*;

/// The shipped plan's case, made small enough for a CPU, for `variant`.
fn soak(station: &Workstation, variant: &str) -> String {
    let shipped = shipped(station, "soak.toml", |plan| plan);
    let (_, case) = shipped.split_once("[[case]]").unwrap();
    let case =
        case.replace("input_tokens = 512", "input_tokens = 64").replace("output_tokens = 128", "output_tokens = 8");
    format!("{variant}[[case]]{}", case.replace("concurrency = 8", "concurrency = 2").replace("\"1h\"", "\"10m\""))
}

fn llama_cpp(bench: &Bench) -> String {
    let server = bench.path("llama.cpp/bin/llama-server");
    let model = bench.path(MODEL);
    format!("serve.command = '{server} --model {model} --port {{{{port}}}} --parallel 2 --threads 1'\n")
}

fn vllm(bench: &Bench) -> String {
    let command = "vllm serve HuggingFaceTB/SmolLM2-135M-Instruct --port {{port}} --max-model-len 1024";
    format!("serve.command = {command:?}\n{}", VLLM.variant(bench, "cpu", ""))
}

fn ten_minutes_pass(server: fn(&Bench) -> String) {
    let bench = Bench::new();
    let station = bench.host.workstation();
    let run = launch(&station, &soak(&station, &server(&bench))).succeeds().run();
    let figures = &run["variants"].only()["cases"].only()["metrics"];
    assert!(figures["ram_peak_mib"].number() > 50.0 && figures["cpu_cores_mean"].number() > 0.1, "{figures:#}");
    assert!(figures["slowdown"].is_number() && figures["ram_growth_mib"].is_number(), "{figures:#}");
}

#[test]
#[ignore = "needs real engines"]
fn ten_minutes_on_llama_cpp_pass() {
    ten_minutes_pass(llama_cpp);
}

#[test]
#[ignore = "needs real engines"]
fn ten_minutes_on_vllm_pass() {
    ten_minutes_pass(vllm);
}

#[test]
#[ignore = "needs real engines"]
fn vllm_with_its_engine_stopped_is_a_hang_with_its_stacks() {
    let bench = Bench::new();
    let station = bench.host.workstation();
    let mut running = station.start_launch(&on_the_cpu(&soak(&station, &vllm(&bench))));
    poll_for(SLOW, || {
        let has_a_request = station.valctl(&["logs", "1"]).stdout.contains("POST /v1/chat/completions");
        (has_a_request || running.has_ended()).then_some(())
    });
    bench.host.signal("STOP", &bench.host.pids(VLLM.process));
    running.wait_until_it_says("no byte has come for 30 s, and the server is stopped");
    let run = running.finish().exits(Exit::Failed).run();
    assert_eq!(run["variants"].only()["error"]["kind"], "hang");
    station.valctl(&["logs", "1"]).succeeds().says("in run_engine_core");
    bench.host.assert_nothing_is_left();
}
