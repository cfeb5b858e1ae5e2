//! The shipped plans, unchanged, against stand-ins that behave as the real model was reported to.

use regex::Regex;

use super::*;

/// Blanks what depends on the clock or on the machine that runs the tests.
fn steady(report: &str) -> String {
    let timed = ["wall, s", "ready, s", "latency p50, s", "wall p50, s", "latency ratio"];
    let mut head: Vec<&str> = Vec::new();
    let mut lines = Vec::new();
    for line in report.lines() {
        let Some(row) = line.strip_prefix("| ").and_then(|row| row.strip_suffix(" |")) else {
            head.clear();
            lines.push(line.to_owned());
            continue;
        };
        let mut cells: Vec<&str> = row.split(" | ").collect();
        if head.is_empty() {
            head.clone_from(&cells);
        }
        for (cell, name) in cells.iter_mut().zip(&head) {
            if timed.contains(name) && cell.parse::<f64>().is_ok() {
                *cell = "[time]";
            }
        }
        lines.push(format!("| {} |", cells.join(" | ")));
    }
    let varying = [
        (r"\| (System|CPU|Python) \| .* \|", "| $1 | [varies] |"),
        (r"took \d+ s", "took [time]"),
        (r"--port \d{5}", "--port [free]"),
        (r"valctl \d+\.\d+\.\d+", "valctl [version]"),
    ];
    let blank = |text: String, (pattern, mask)| Regex::new(pattern).unwrap().replace_all(&text, mask).into_owned();
    varying.into_iter().fold(lines.join("\n"), blank)
}

#[test]
#[ignore = "needs a test host"]
fn a_hardware_validation_discloses_drift_and_catches_transparent_fp8_unaided() {
    // The plan fixes its port, and the hosts of every test process share this machine's loopback.
    let port = std::fs::File::create(std::env::temp_dir().join("valctl-test-port-8091.lock")).unwrap();
    port.lock().unwrap();
    let host = TestHost::new();
    furnish(&host);
    let station = host.workstation();
    let run = station.valctl(&["launch", &shipped_plan("qwen-image-2.1.toml"), "--json"]).exits(Exit::Failed).run();

    assert_eq!(run["steps"].each("verdict"), ["pass", "fail"]);
    assert_eq!((&run["steps"][0]["metrics"]["passed"], &run["steps"][1]["metrics"]["errors"]), (&91.into(), &2.into()));
    let [drift] = findings(&run, "pin_drift")[..] else { panic!("{:#}", run["findings"]) };
    drift["message"].mentions("torch is 2.13.0+cu130, and the plan pins 2.13.0+cu129");
    assert_eq!(flagged(&run, "transparent"), ["fp8", "fp8-ignored-layers"]);
    assert_eq!(flagged(&run, "inert_variant"), ["fp8-ignored-layers"]);
    assert_eq!(run["findings"].items().len(), 4, "{:#}", run["findings"]);
    assert_eq!(run["variants"].each("verdict"), ["pass", "pass", "fail", "fail", "pass"]);
    let online = run["variants"].named("online");
    assert_eq!(online["cases"].named("cutout")["verdict"], "pass");
    assert_eq!(online["metrics"]["weights_load_s"], 9.2);
    online["cases"].named("teapot")["metrics"]["server_gen_p50_s"].is_near(0.6012, 1e-6);
    assert_eq!(run["variants"].named("fp8")["metrics"]["vram_peak_mib"], 18842);
    run["comparisons"].with("baseline", "diffusers")["metrics"]["psnr_db"].is_near(48.02, 0.02);
    run["comparisons"].with("case", "portrait")["metrics"]["psnr_db"].is_near(35.87, 0.02);

    station.valctl(&["report", "--issue", "1", "-o", "out/comment.md"]).succeeds();
    insta::assert_snapshot!("qwen-image-2.1", steady(&station.read("out/comment.md")));
    host.assert_nothing_is_left();
}

#[test]
#[ignore = "needs a test host"]
fn a_capacity_probe_finds_the_ceiling_and_the_setting_that_did_nothing_unaided() {
    let host = TestHost::new();
    furnish(&host);
    let station = host.workstation();
    let run = station.valctl(&["launch", &shipped_plan("reference-capacity.toml"), "--json"]).succeeds().run();

    let default = run["variants"].named("default");
    assert_eq!((&default["verdict"], &default["error"]["kind"]), (&"fail".into(), &"oom".into()));
    for name in ["cpuoff", "cpuoff-expandable", "cpuoff-fp8v"] {
        let variant = run["variants"].named(name);
        assert_eq!(variant["ceilings"].only()["statement"], "2 references worked, 4 ran out of memory, 3 not tried");
        let error = &variant["cases"][2]["samples"].only()["error"];
        assert_eq!((error["wanted_mib"].number(), error["free_mib"].number()), (490.0, 306.0));
    }
    assert_eq!(run["variants"].each("verdict"), ["fail", "pass", "pass", "pass", "fail"]);
    assert_eq!(run["findings"].only()["kind"], "inert_variant");
    assert_eq!(run["findings"].only()["variant"], "cpuoff-fp8v");
    run["comparisons"][0]["metrics"]["server_peak_ratio"].is_near(21458.0 / 23444.0, 1e-6);

    insta::assert_snapshot!("reference-capacity", steady(&report(&station, &["--issue", "2"]).stdout));
}
