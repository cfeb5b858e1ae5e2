//! Sampling a card of either vendor.

use sqlx::{Connection, SqliteConnection};

use crate::support::*;
use crate::vram::peaks;

#[test]
#[ignore = "needs a test host"]
fn a_brief_spike_is_caught_and_charged_to_its_own_case() {
    let host = TestHost::new();
    let spiky = TEAPOT.replace("teapot", "spike").replace(" }", ", behave = { spike = 8000, spike_ms = 40 } }");
    let rest = format!("{spiky}repeat = 5\n{}", TEAPOT.replace("teapot", "after"));
    let run = host.workstation().launch(&plan(&[("only", "")], &rest)).succeeds().run();
    let cases = run["variants"].only()["cases"].items().iter();
    assert_eq!(
        cases.map(|case| case["metrics"]["vram_peak_mib"].number()).collect::<Vec<_>>(),
        [1000.0, 9000.0, 1000.0]
    );
    assert_eq!(peaks(&run, "only"), [Some(9000.0); 2]);
}

#[test]
#[ignore = "needs a test host"]
fn gpu_samples_reach_the_database_while_the_run_goes_on() {
    let host = TestHost::new();
    let station = host.workstation();
    let mut launch = station.start_launch(&plan(&[("only", "--gate go")], ""));
    launch.wait_until_it_says("ready");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let url = format!("sqlite://{}?mode=ro", station.path("valctl/valctl.db").display());
    let mut database = runtime.block_on(SqliteConnection::connect(&url)).unwrap();
    let query = "SELECT used_mib, util_pct, power_w, temp_c, sm_mhz FROM gpu_samples \
                 WHERE own_mib = 1000 ORDER BY seq LIMIT 1 OFFSET 1";
    let sample: (i64, i64, f64, i64, i64) =
        wait_for("a sample", || runtime.block_on(sqlx::query_as(query).fetch_optional(&mut database)).unwrap());
    assert_eq!(sample, (1000, 90, 320.0, 55, 1695));
    host.write("go", "");
    launch.finish().succeeds();
}

#[test]
#[ignore = "needs a test host"]
fn the_next_variant_waits_for_memory_that_is_slow_to_come_back() {
    on_each_supervisor(|host| {
        let station = host.workstation();
        host.set_gpu("release_ms", 500);
        let run = station.launch(&plan(&[("large", "--vram 20000"), ("small", "--vram 2000")], "")).succeeds().run();
        assert_eq!(peaks(&run, "small"), [Some(2000.0); 2]);
        assert_eq!(station.check().succeeds().json()["gpus"][0]["used_mib"], 0);
    });
}

#[test]
#[ignore = "needs a test host"]
fn throttling_for_heat_makes_a_time_limit_inconclusive() {
    let host = TestHost::new();
    host.set_gpu("throttle", 64);
    let plan = plan(&[("only", "--delay-s 0.6")], "max = { latency_s = 60 }");
    let run = host.workstation().launch(&plan).exits(Exit::Inconclusive).run();
    run["findings"].with("kind", "disturbed")["message"].mentions("heat");
}
