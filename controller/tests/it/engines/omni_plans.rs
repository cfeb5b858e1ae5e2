//! The shipped vLLM-Omni plans, against that project's own parser, config loader and request models.

use serde_json::{Value, json};

use super::*;

const PLANS: [&str; 5] = ["qwen-image-2.1", "reference-capacity", "parity", "omni-benchmark", "release-gates"];

fn commands(station: &Workstation, plan: &str) -> Vec<Value> {
    let checked = station.valctl(&["plan", "check", plan, "--var", "venv=/elsewhere", "--json"]).succeeds().json();
    let served = checked["variants"].each("argv").into_iter().filter(|argv| argv[0] == "vllm");
    let filled =
        |argv: Value| argv.to_string().replace("{{port}}", "8000").replace("{{upload}}/", &shipped_plan("data/"));
    served.map(|argv| serde_json::from_str(&filled(argv)).unwrap()).collect()
}

/// A plan that sends each of this plan's cases once, to the stand-in.
fn once_each(plan: &str) -> String {
    let mut cases =
        toml::from_str::<toml::Table>(&std::fs::read_to_string(plan).unwrap()).unwrap().remove("case").unwrap();
    for case in cases.as_array_mut().unwrap().iter_mut().filter_map(|case| case.as_table_mut()) {
        case.retain(|key, _| !["min", "max", "warmup", "repeat", "duration", "concurrency"].contains(&key));
        case.insert("requests".into(), 1.into());
    }
    omni_plan("--size 8x8", &[toml::to_string(&toml::toml! { case = cases }).unwrap()])
}

#[test]
#[ignore = "needs real engines"]
fn vllm_omni_accepts_every_command_request_and_config_of_the_shipped_plans() {
    let bench = Bench::new();
    let station = bench.host.workstation();
    copy_shipped_plans(&station);
    let mut all = Vec::new();
    for plan in PLANS.map(|name| shipped_plan(&format!("{name}.toml"))) {
        assert!(std::fs::read_to_string(&plan).unwrap().contains("0.32.0rc1"), "{plan} does not say its version");
        all.extend(commands(&station, &plan));
        station.launch(&once_each(&plan)).run();
    }
    let mut requests = bench.host.recorded("requests");
    requests.retain(|request| request["path"].as_str().is_some_and(|path| !path.starts_with("/v1/videos/")));
    assert_eq!((all.len(), requests.len()), (22, 20));

    // Mistakes of each kind, to show that they would be found.
    let old_config = station.write("old.yaml", "stages:\n  - stage_id: 0\n    kv_cache_dtype: fp8\n");
    all.push(json!(["vllm", "serve", "m", "--omni", "--ignored-layers", "img_mlp"]));
    all.push(json!(["vllm", "serve", "m", "--omni", "--deploy-config", old_config]));
    requests.push(json!({ "path": "/v1/images/generations", "fields": { "prompt": "a", "width": 64 }, "files": [] }));
    requests.push(json!({ "path": "/v1/videos", "fields": { "prompt": "a", "num_frames": "many" }, "files": [] }));
    station.write("given.json", json!({ "commands": all, "requests": requests }).to_string());
    let script = repository().join("controller/tests/engines/check_omni_plans.py");
    let mut check = station.program(&bench.path("vllm-omni/bin/python"), &[script.to_str().unwrap(), "given.json"]);
    check.env("HF_HUB_OFFLINE", "1").env("VLLM_NO_USAGE_STATS", "1");
    let printed = Running::start(check).finish_within(SLOW).succeeds().stdout;
    let found: Value = serde_json::from_str(printed.lines().last().unwrap()).unwrap();
    assert_eq!(found["refused"].items().len(), 4, "{found:#}");
    for (refusal, mistake) in found["refused"].items().iter().zip(["--ignored-layers", "old.yaml", "width", "many"]) {
        refusal.mentions(mistake);
    }
    assert_eq!(found["extras"].only()["prefix_kv_cache_dtype"], "fp8_v");
}
