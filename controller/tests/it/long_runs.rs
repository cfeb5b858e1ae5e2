//! What grows or slows while a case goes on, and what the host itself has to do with a failure.

use serde_json::Value;

use crate::support::*;

fn findings_of(run: &Value, variant: &str) -> Vec<Value> {
    let own = run["findings"].items().iter().filter(|found| found["variant"] == variant);
    own.filter(|found| found["kind"] != "disturbed").cloned().collect()
}

fn figures_of<'a>(run: &'a Value, variant: &str) -> &'a Value {
    &run["variants"].named(variant)["cases"].only()["metrics"]
}

#[test]
#[ignore = "needs a test host"]
fn a_leak_of_vram_or_ram_is_found_with_no_limit_and_memory_that_levels_off_is_not() {
    let host = TestHost::new();
    let station = host.workstation();
    let variants = [
        ("vram", "--delay-s 0.12 --leak-vram 40"),
        ("ram", "--delay-s 0.12 --leak-ram 8"),
        ("levels", "--delay-s 0.12 --leak-vram 40 --leak-ram 8 --level-off 30"),
    ];
    let launched = station.launch(&plan(&variants, "requests = 64")).exits(Exit::Inconclusive);
    let run = launched.says("vram, teapot: growing so far: VRAM rose").run();
    assert_eq!(run["variants"].each("verdict"), ["inconclusive", "pass", "pass"], "{:#}", run["findings"]);

    let [vram] = &findings_of(&run, "vram")[..] else { panic!("{:#}", run["findings"]) };
    vram["message"].mentions("VRAM rose").mentions("40 MiB a request").mentions("the card is full in");
    figures_of(&run, "vram")["vram_growth_mib"].is_near(32.0 * 40.0, 40.0);
    let [ram] = &findings_of(&run, "ram")[..] else { panic!("{:#}", run["findings"]) };
    ram["message"].mentions("RAM rose").mentions("the host is full in");
    figures_of(&run, "ram")["ram_growth_mib"].is_near(32.0 * 8.0, 40.0);
    figures_of(&run, "ram")["ram_peak_mib"].is_near(64.0 * 8.0 + 20.0, 20.0);
    assert_eq!(run["variants"].named("ram")["metrics"]["ram_peak_mib"], figures_of(&run, "ram")["ram_peak_mib"]);
    assert!(findings_of(&run, "levels").is_empty(), "{:#}", run["findings"]);

    station.valctl(&["report", "-o", "report.html"]).succeeds();
    let page = station.read("report.html");
    for title in ["teapot: latency over time", "RAM of our processes", "CPU of our processes", "Other work on the host"]
    {
        assert!(page.contains(title), "{title}");
    }
    station.write_plan("limited.toml", plan(&variants, "requests = 64\nmax.ram_peak_mib = 4000"));
    let run = station.valctl(&["recheck", "1", "--plan", "limited.toml", "--json"]).run();
    assert_eq!(run["variants"].each("verdict"), ["inconclusive", "inconclusive", "pass"], "{:#}", run["checks"]);
}

#[test]
#[ignore = "needs a test host"]
fn an_xid_is_named_with_the_failure_and_a_slowed_card_with_a_missed_time() {
    let host = TestHost::new();
    host.set_gpu("power_limit_w", 200);
    host.set_gpu("lanes", 4);
    let station = host.workstation();
    let variants = [("asserts", "--gate go --fail http"), ("slow", "--delay-s 0.1")];
    let mut running = station.start_launch(&plan(&variants, "max.latency_s = 0.05"));
    station.wait_for_log("1", "generation started");
    host.set_gpu("xid", 43);
    running.wait_until_it_says("GPU 0 reported Xid 43");
    host.write("go", "");
    let run = running.finish().exits(Exit::Failed).run();
    let failed = run["variants"][0]["cases"].only()["samples"].only();
    failed["error"]["message"].mentions("told to fail (GPU 0 reported Xid 43");
    assert_eq!(run["findings"].with("kind", "gpu_error")["variant"], "asserts");
    let slowed = "a power limit lowered from 350 to 200 W and a PCIe link of 4 of its 16 lanes";
    assert!(run["caveats"].to_string().contains(slowed), "{:#}", run["caveats"]);
    station.valctl(&["report"]).succeeds().says("with a power limit lowered from 350 to 200 W");
}
