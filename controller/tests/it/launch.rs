//! The main job: serve each variant, send the cases, compare, and show the results.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::*;

const TWO_PRECISIONS: [(&str, &str); 2] = [("bf16", "--vram 20000"), ("fp8", "--vram 15000 --noise 2")];
const COMPARE: &str = "[[compare]]\nbaseline = \"bf16\"\ncandidate = \"fp8\"\n";

#[test]
#[ignore = "needs a test host"]
fn two_variants_are_served_compared_and_found_again_by_their_issue() {
    on_each_supervisor(|host| {
        let station = host.workstation();
        let limits = "min = { psnr_db = 30, ssim = 0.9 }\nmax = { vram_ratio = 0.9 }";
        let plan = format!("issue = 1\n{}", plan(&TWO_PRECISIONS, &format!("{COMPARE}{limits}")));
        let run = station.launch(&plan).succeeds().run();
        assert_eq!(
            ["state", "verdict", "host", "issue"].map(|key| run[key].clone()),
            ["finished", "pass", "testhost", "1"]
        );
        assert_eq!(run["variants"].each("completed"), [true, true]);
        assert_eq!(run["checks"].each("outcome"), ["pass"; 3]);
        assert_eq!(run["findings"], json!([]));

        let scores = &run["comparisons"].only()["metrics"];
        // Noise drawn evenly from -2 to 2 has a mean square of 2.
        scores["psnr_db"].is_near(45.1, 0.3);
        scores["vram_ratio"].is_near(0.75, 1e-9);
        let median = |name| run["variants"].named(name)["cases"][0]["metrics"]["latency_p50_s"].number();
        scores["latency_ratio"].is_near(median("fp8") / median("bf16"), 1e-6);
        let output = run["variants"][1]["cases"][0]["samples"][0]["outputs"].only();
        assert_eq!(output["sha256"], hex::encode(Sha256::digest(std::fs::read(output["path"].text()).unwrap())));

        assert_eq!(station.valctl(&["results", "--issue", "1", "--json"]).succeeds().run(), run);
        station.valctl(&["results", "--issue", "1"]).succeeds().says("bf16").says("fp8").says("45.");
        station.valctl(&["results", "--issue", "2", "--json"]).never_says("bf16");
        host.assert_nothing_is_left();
    });
}

#[test]
#[ignore = "needs a test host"]
fn a_missed_limit_fails_the_launch_but_not_the_command_that_shows_it() {
    let host = TestHost::new();
    let station = host.workstation();
    let limits = "min = { psnr_db = 60 }\nmax = { vram_ratio = 0.75 }";
    let run = station.launch(&plan(&TWO_PRECISIONS, &format!("{COMPARE}{limits}"))).exits(Exit::Failed).run();
    let missed = run["checks"].with("metric", "psnr_db");
    assert_eq!((missed["outcome"].text(), missed["min"].number(), missed["variant"].text()), ("fail", 60.0, "fp8"));
    assert_eq!(run["checks"].with("metric", "vram_ratio")["outcome"], "pass", "limits are inclusive");
    assert_eq!(run["variants"].each("verdict"), ["pass", "fail"]);
    station.valctl(&["results", "last"]).succeeds().says("psnr_db");
}

#[test]
#[ignore = "needs a test host"]
fn warm_ups_repeats_and_seeds_are_sent_as_planned_and_warm_ups_stay_out_of_the_figures() {
    let host = TestHost::new();
    let plan = plan(&[("only", "--record seen")], "seeds = [7, 8]\nwarmup = 1\nrepeat = 2");
    let run = host.workstation().launch(&plan).succeeds().run();
    let case = run["variants"].only()["cases"].only();
    assert_eq!(case["samples"].each("warmup"), [true, false, false, false, false]);
    let sent: Vec<Value> = host.recorded("seen")[1..].iter().map(|request| request["fields"]["seed"].clone()).collect();
    assert_eq!(case["samples"].each("seed"), sent);
    assert_eq!([7, 8].map(|seed| sent[1..].iter().filter(|sent| **sent == seed).count()), [2, 2]);
    assert_eq!(host.recorded("seen")[1]["fields"]["prompt"], "A teapot");

    let measured: f64 = case["samples"].items()[1..].iter().map(|sample| sample["metrics"]["latency_s"].number()).sum();
    case["metrics"]["latency_mean_s"].is_near(measured / 4.0, 1e-6);
}

#[test]
#[ignore = "needs a test host"]
fn readiness_and_latency_include_the_time_that_the_server_took() {
    let host = TestHost::new();
    let run = host.workstation().launch(&plan(&[("only", "--load-s 0.4 --delay-s 0.2")], "")).succeeds().run();
    let variant = run["variants"].only();
    assert!(variant["metrics"]["ready_s"].number() >= 0.4);
    let sample = &variant["cases"][0]["samples"][0]["metrics"];
    assert!((0.2..=sample["latency_s"].number()).contains(&sample["server_gen_s"].number()), "{sample}");
}

#[test]
#[ignore = "needs a test host"]
fn a_held_gpu_refuses_the_launch_and_the_holder_is_untouched() {
    let host = TestHost::new();
    let pid = host.hold_vram(host.start_unit("resident.service", "ExecStart=sleep 1000"), "22700");
    let refusal = host.workstation().launch(&plan(&[("only", "--record seen")], ""));
    refusal.exits(Exit::Held).says("systemctl --user stop resident.service");
    assert!(host.is_alive(pid) && host.recorded("seen").is_empty());
    host.assert_nothing_is_left();
}

#[test]
#[ignore = "needs a test host"]
fn a_plan_for_the_free_card_runs_beside_a_holder_of_the_other() {
    let host = TestHost::new();
    let station = host.workstation();
    host.set_gpu("cards", 2);
    host.hold_vram(host.spawn("sleep 1000"), "22000");
    let run = station.launch(&plan(&[("only", "--record seen")], "[gpu]\ndevices = [1]")).succeeds().run();
    assert_eq!(run["variants"].only()["metrics"]["vram_peak_mib"].number(), 1000.0);
    let env = &host.recorded("seen")[0]["env"];
    assert!(env["CUDA_VISIBLE_DEVICES"] == "1" && env["CUDA_DEVICE_ORDER"] == "PCI_BUS_ID", "{env:#}");
}

#[test]
#[ignore = "needs a test host"]
fn arguments_and_variables_reach_the_server_unchanged() {
    on_each_supervisor(|host| {
        let words = ["$$", "${HOME}", "50%", "%H", "%%", "it's \"quoted\"", "", "a\\\\b", "two\nlines", ";", "é中"];
        let env: String =
            words.iter().enumerate().map(|(index, word)| format!("V{index} = {}\n", json!(word))).collect();
        let serve = format!("[serve]\ncommand = \"{SERVER} --vram 1000 --record seen --ignore\"");
        let plan =
            format!("name = \"t\"\n[env]\n{env}{serve}\n[[variant]]\nname = \"v\"\nargs = {}{TEAPOT}", json!(words));
        host.workstation().launch(&plan).succeeds();
        let seen = &host.recorded("seen")[0];
        assert_eq!(seen["argv"].items()[7..], words);
        assert_eq!((0..words.len()).map(|index| seen["env"][format!("V{index}")].text()).collect::<Vec<_>>(), words);
    });
}

#[test]
#[ignore = "needs a test host"]
fn a_program_in_the_venv_finds_its_siblings_and_starts_in_the_workdir() {
    let host = TestHost::new();
    host.write("venv/bin/serve", "#!/bin/sh -e\nninja\nexec model_server.py --vram 1000 \"$@\"");
    host.write("venv/bin/ninja", "#!/bin/sh\necho built >ninja-ran");
    host.write("clone/README", "");
    host.install("ninja", "#!/bin/sh\nexit 1");
    let plan = format!(
        "name = \"t\"\nvenv = \"~/venv\"\nworkdir = \"~/clone\"\n[serve]\ncommand = \"serve --port {{{{port}}}}\"{TEAPOT}"
    );
    host.workstation().launch(&plan).succeeds();
    assert!(host.path("clone/ninja-ran").exists());
}

#[test]
#[ignore = "needs a test host"]
fn a_proxy_in_the_environment_is_not_used_for_the_server() {
    let host = TestHost::new();
    let proxy = Relay::to(free_port());
    let names = ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"];
    host.write(".bashrc", names.map(|name| format!("export {name}=http://127.0.0.1:{}\n", proxy.port)).concat());
    host.workstation().launch(&plan(&[("only", "--record seen")], "")).succeeds();
    host.recorded("seen")[0]["env"]["http_proxy"].mentions(&proxy.port.to_string());
    assert_eq!(proxy.connections(), 0);
}

#[test]
#[ignore = "needs a test host"]
fn only_the_chosen_variant_and_case_run_with_the_given_vars() {
    let host = TestHost::new();
    let station = host.workstation();
    let plan = plan(&[("one", ""), ("two", "--vram {{mib}}")], &TEAPOT.replace("teapot", "kettle"));
    station.write("plan.toml", format!("vars = {{ mib = \"1\" }}\n{plan}"));
    let args =
        ["launch", "plan.toml", "--variant", "two", "--case", "kettle", "--var", "mib=3000", "--issue", "9", "--json"];
    let run = station.valctl(&args).succeeds().run();
    let variant = run["variants"].only();
    assert_eq!([&run["issue"], &variant["name"], &variant["cases"].only()["name"]], ["9", "two", "kettle"]);
    assert_eq!(variant["metrics"]["vram_peak_mib"].number(), 3000.0);
}
