//! vLLM-Omni itself, serving Diffusers pipelines of random weights.

use serde_json::Value;

use super::*;

/// Left out, the guidance would be 1 on the server and 7.5 in Diffusers.
const PICTURE: &str =
    r#"prompt = "A cat", size = "64x64", num_inference_steps = 4, guidance_scale = 4, generator_device = "cpu""#;

/// Its server is the variant `served`.
fn plan(bench: &Bench, pipeline: &str, rest: &str) -> String {
    format!(
        r#"
venv = "{venv}"
upload = ["{reference}"]
vars = {{ model = "{model}" }}
env = {{ VLLM_NO_USAGE_STATS = 1, DO_NOT_TRACK = 1, VLLM_HOST_IP = "127.0.0.1", GLOO_SOCKET_IFNAME = "lo", HF_HUB_OFFLINE = 1, VLLM_OMNI_SERVER_STORAGE__PATH = "~/videos" }}
gpu = {{ devices = [] }}
pins = {{ packages = {{ vllm-omni = "0.32.0rc1" }} }}
[serve]
command = "vllm serve {{{{model}}}} --omni --host 127.0.0.1 --port {{{{port}}}} --diffusion-load-format diffusers --dtype float32"
[[variant]]
name = "served"
{rest}"#,
        venv = bench.path("vllm-omni"),
        reference = shipped_plan("servers/diffusers_reference.py"),
        model = bench.path(&format!("pipelines/{pipeline}")),
    )
}

fn served<'a>(run: &'a Value, case: &str) -> &'a Value {
    run["variants"].named("served")["cases"].named(case)
}

#[test]
#[ignore = "needs real engines"]
fn pictures_equal_those_of_diffusers_and_errors_and_gauges_read_true() {
    let bench = Bench::new();
    let rest = format!(
        r#"
[[variant]]
name = "reference"
from = "served"
run = """python {{{{upload}}}}/diffusers_reference.py {{{{model}}}} --device cpu --dtype float32 --prompt {{{{prompt}}}} --size {{{{size}}}} \
  --steps {{{{num_inference_steps}}}} --guidance {{{{guidance_scale}}}} --warmup-size 32x32 --seed {{{{seed}}}} --output {{{{output}}}}"""
extract = {{ latency_s = 'generated in ([0-9.]+) s' }}
cases = ["cat"]
[[case]]
name = "cat"
kind = "image"
params = {{ {PICTURE} }}
warmup = 1
[[case]]
name = "two"
kind = "image"
params = {{ {PICTURE}, n = 2, output_format = "webp" }}
[[case]]
name = "load"
kind = "image"
params = {{ {PICTURE} }}
requests = 12
matrix = {{ concurrency = [1, 4] }}
[[case]]
name = "refused"
kind = "image"
params = {{ prompt = "A cat", size = "60x60", num_inference_steps = 2 }}
allow_failure = ["http"]
[[compare]]
baseline = "reference"
candidate = "served"
cases = ["cat"]
min = {{ psnr_db = 30, ssim = 0.97 }}
"#
    );
    let station = bench.host.workstation();
    let run = launch(&station, &plan(&bench, "tiny-sd", &rest)).run();
    assert!(run["verdict"] == "pass", "{:#}", run["variants"].named("served")["error"]);
    assert!(run["findings"].items().is_empty(), "{:#}", run["findings"]);
    let pair = run["comparisons"].only();
    assert!(pair["identical"] == true && pair["verdict"] == "pass", "{pair:#}");
    assert_eq!(served(&run, "two")["samples"].only()["outputs"].items().len(), 2);
    let alone = &served(&run, "load[concurrency=1]")["metrics"];
    let together = &served(&run, "load[concurrency=4]")["metrics"];
    assert!(alone["queue_peak"] == 0 && alone["running_peak"] == 1, "{alone:#}");
    assert!(together["queue_peak"].number() <= 3.0 && together["server_gen_p50_s"].is_number(), "{together:#}");

    let error = &served(&run, "refused")["samples"].only()["error"];
    error["message"].mentions("divisible by 8");
    let last = error["log_tail"].items().iter().rfind(|line| !line.text().starts_with("INFO"));
    assert!(last.unwrap().text().starts_with("ValueError: `height` and `width`"), "{error:#}");
    assert!(!error["log_tail"].to_string().to_lowercase().contains("shut"), "{error:#}");
    station.valctl(&["report"]).succeeds().says("| Engine | vLLM 0.32.0").says("| vllm-omni | 0.32.0rc1 |");
    bench.host.assert_nothing_is_left();
}

#[test]
#[ignore = "needs real engines"]
fn edits_pass_with_no_finding() {
    let bench = Bench::new();
    let station = bench.host.workstation();
    let start = image::RgbImage::from_fn(64, 64, |x, y| [4 * x as u8, 4 * y as u8, 99].into());
    start.save(station.path("start.png")).unwrap();
    let case = format!(
        "[[case]]\nname = 'edit'\nkind = 'edit'\nimages = ['start.png']\nparams = {{ {PICTURE} }}\nseeds = [1, 2]"
    );
    let run = launch(&station, &plan(&bench, "tiny-edit", &case)).succeeds().run();
    assert!(run["findings"].items().is_empty() && served(&run, "edit")["succeeded"] == 2, "{run:#}");
    bench.host.assert_nothing_is_left();
}

#[test]
#[ignore = "needs real engines"]
fn a_video_job_equals_the_blocking_route_and_leaves_no_file() {
    let bench = Bench::new();
    let case = |name: &str, size: &str, rest: &str| {
        let params = format!("prompt = 'A bear', size = '{size}', num_frames = 5, fps = 4, num_inference_steps = 2");
        format!("[[case]]\nname = '{name}'\nkind = 'video'\nparams = {{ {params} }}\n{rest}\n")
    };
    let cases = [
        case("job", "64x64", ""),
        case("sync", "64x64", "sync = true"),
        case("failed", "60x60", "allow_failure = ['http']"),
    ];
    let run = launch(&bench.host.workstation(), &plan(&bench, "tiny-wan", &cases.concat())).succeeds().run();
    assert!(run["findings"].items().is_empty(), "{:#}", run["findings"]);
    let [job, sync] = ["job", "sync"].map(|case| served(&run, case)["samples"].only());
    assert_eq!(job["outputs"].only()["content"], sync["outputs"].only()["content"]);
    assert!(job["metrics"]["frames"] == 5 && job["metrics"]["server_gen_s"].is_number(), "{job:#}");
    served(&run, "failed")["samples"].only()["error"]["message"].mentions("the job failed");
    assert_eq!(bench.host.as_user("find videos -type f"), "", "a job's file was left on the host");
    bench.host.assert_nothing_is_left();
}
