//! GPU memory: whose it is, how high it went, that it came back, and what is said when it cannot be measured.

use serde_json::Value;

use crate::support::*;

const NOT_SUPPORTED: u32 = 3;
const NO_PERMISSION: u32 = 4;

pub fn peaks(run: &Value, variant: &str) -> [Option<f64>; 2] {
    ["vram_peak_mib", "vram_own_peak_mib"].map(|metric| run["variants"].named(variant)["metrics"][metric].as_f64())
}

#[test]
#[ignore = "needs a test host"]
fn the_cards_peak_includes_the_desktop_and_our_own_includes_our_workers() {
    let host = TestHost::new();
    host.add_control_device();
    host.hold_vram(host.spawn("sleep 1000"), "300 graphics");
    let run = host.workstation().launch(&plan(&[("only", "--vram 1000 --worker-vram 4000")], "")).succeeds().run();
    assert_eq!(peaks(&run, "only"), [Some(5300.0), Some(5000.0)]);
}

#[test]
#[ignore = "needs a test host"]
fn pids_of_another_namespace_leave_the_cards_figure_and_no_figure_of_our_own() {
    let host = TestHost::new();
    host.set_gpu("pid_offset", 3_000_000);
    let run = host.workstation().launch(&plan(&[("only", "--delay-s 0.5")], "")).succeeds().run();
    assert_eq!(peaks(&run, "only"), [Some(1000.0), None]);
    assert!(!run["findings"].each("kind").contains(&"disturbed".into()), "{:#}", run["findings"]);
}

#[test]
#[ignore = "needs a test host"]
fn a_vram_limit_with_no_figures_cannot_pass() {
    let host = TestHost::new();
    host.set_gpu("memory_error", NO_PERMISSION);
    host.set_gpu("sensor_error", NOT_SUPPORTED);
    let plan = plan(&[("only", "")], "max = { vram_peak_mib = 24000 }");
    let run = host.workstation().launch(&plan).exits(Exit::Inconclusive).run();
    assert_eq!(peaks(&run, "only")[0], None);
    assert_eq!(
        (&run["checks"].only()["outcome"], &run["checks"].only()["value"]),
        (&"inconclusive".into(), &Value::Null)
    );
}

#[test]
#[ignore = "needs a test host"]
fn a_host_with_no_driver_runs_a_plan_only_if_it_asks_for_no_gpu() {
    let host = TestHost::new();
    let station = host.workstation();
    host.remove_nvml();
    assert_eq!(peaks(&station.launch(&plan(&[("only", "")], "")).succeeds().run(), "only"), [None, None]);
    station.launch(&plan(&[("only", "")], "[gpu]\ndevices = [0]")).exits(Exit::Trouble).says("libnvidia-ml.so.1");
}

#[test]
#[ignore = "needs a test host"]
fn a_driver_slower_than_the_samplers_tick_still_lets_the_run_go_on() {
    let host = TestHost::new();
    host.set_gpu("delay_ms", 25);
    let run = host.workstation().launch(&plan(&[("only", "")], "repeat = 40")).succeeds().run();
    assert_eq!(peaks(&run, "only"), [Some(1000.0); 2]);
}
