//! A server's life: whatever becomes of it is a result, it is ours, and nothing of it outlives its turn.

use std::net::{Ipv4Addr, TcpStream};

use serde_json::Value;

use crate::support::*;

fn error_of<'a>(run: &'a Value, variant: &str) -> &'a Value {
    &run["variants"].named(variant)["error"]
}

fn first_sample<'a>(run: &'a Value, variant: &str) -> &'a Value {
    &run["variants"].named(variant)["cases"][0]["samples"][0]
}

fn start_decoy(host: &TestHost, port: u16, flags: &str) -> u32 {
    let pid = host.spawn(&format!("model_server.py --port {port} --record decoy {flags}"));
    wait_until("the decoy to listen", || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok());
    pid
}

#[test]
#[ignore = "needs a test host"]
fn a_server_that_fails_to_start_is_a_result_with_its_last_words_and_the_next_variant_runs() {
    on_each_supervisor(|host| {
        let station = host.workstation();
        let variants = [("exits", "--start exit"), ("oom", "--start oom"), ("works", "")];
        let run = station.launch(&plan(&variants, "")).exits(Exit::Failed).run();
        assert_eq!(run["variants"].each("verdict"), ["fail", "fail", "pass"]);
        assert_eq!(run["variants"].each("completed"), [false, false, true]);
        assert_eq!(["exits", "oom"].map(|name| error_of(&run, name)["kind"].clone()), ["exit", "oom"]);
        error_of(&run, "exits")["message"].mentions("code 7");
        assert!(run["variants"].named("exits").to_string().contains("the weights are damaged"), "{run:#}");
        station.valctl(&["results", "1"]).succeeds().says("the weights are damaged");
        host.assert_nothing_is_left();
    });
}

#[test]
#[ignore = "needs a test host"]
fn a_server_that_never_becomes_ready_is_stopped_at_its_timeout() {
    let host = TestHost::new();
    let plan = plan(&[("hangs", "--start hang")], "").replace("[serve]", "[serve]\nready_timeout = \"1s\"");
    let run = host.workstation().launch(&plan).exits(Exit::Failed).run();
    assert_eq!(error_of(&run, "hangs")["kind"], "timeout");
    host.assert_nothing_is_left();
}

#[test]
#[ignore = "needs a test host"]
fn a_request_that_goes_wrong_is_recorded_by_kind_and_the_next_variant_runs() {
    let host = TestHost::new();
    let failures = ["oom", "http", "hidden", "html", "hang", "exit"];
    let flags = failures.map(|failure| format!("--fail {failure}"));
    let mut variants: Vec<(&str, &str)> = failures.into_iter().zip(flags.iter().map(String::as_str)).collect();
    variants.push(("works", ""));
    let run = host.workstation().launch(&plan(&variants, "timeout = \"2s\"")).exits(Exit::Failed).run();
    let kinds = failures.map(|name| first_sample(&run, name)["error"]["kind"].clone());
    assert_eq!(kinds, ["oom", "http", "http", "protocol", "timeout", "crash"]);
    first_sample(&run, "oom")["error"]["message"].mentions("490");
    error_of(&run, "exit")["message"].mentions("code 9");
    assert_eq!(run["variants"].named("works")["verdict"], "pass");
    assert!(run["variants"].named("http")["cases"][0]["metrics"]["latency_p50_s"].is_null());
    host.assert_nothing_is_left();
}

#[test]
#[ignore = "needs a test host"]
fn an_allowed_failure_does_not_fail_the_run_but_another_kind_does() {
    let host = TestHost::new();
    let station = host.workstation();
    let allowing =
        |flags| plan(&[("works", ""), ("big", flags)], "").replace("\"big\"", "\"big\"\nallow_failure = [\"oom\"]");
    station.launch(&allowing("--start oom")).succeeds();
    station.launch(&allowing("--start exit")).exits(Exit::Failed);
}

#[test]
#[ignore = "needs a test host"]
fn a_missing_program_fails_the_same_way_twice_and_leaves_no_failed_unit() {
    let host = TestHost::new();
    let station = host.workstation();
    host.as_user("systemd-run --user --wait --unit theirs false || true");
    for (program, message) in [("false", "code 1"), ("false", "code 1"), ("no-such-program", "no-such-program")] {
        let run =
            station.launch(&plan(&[("only", "")], "").replace("model_server.py", program)).exits(Exit::Failed).run();
        error_of(&run, "only")["message"].mentions(message);
    }
    host.assert_nothing_is_left();
    assert_eq!(host.as_user("systemctl --user show -P ActiveState theirs"), "failed");
}

#[test]
#[ignore = "needs a test host"]
fn the_runner_and_the_server_have_units_of_their_own_although_the_login_names_no_bus() {
    let host = TestHost::new();
    let station = host.workstation();
    host.write(".bashrc", "unset XDG_RUNTIME_DIR DBUS_SESSION_BUS_ADDRESS");
    let launch = station.start_launch(&plan(&[("only", "--gate go --record seen")], ""));
    station.wait_for_log("1", "generation started");
    let units = host.as_user("systemctl --user list-units --no-legend --state running 'valctl*.service'");
    assert_eq!(units.lines().count(), 2, "{units}");
    let cgroup = host.as_user(&format!("grep ^0:: /proc/{}/cgroup", host.recorded("seen")[0]["pid"]));
    assert!(units.contains(cgroup.rsplit('/').next().unwrap()), "{cgroup} is not among {units}");
    host.write("go", "");
    launch.finish().succeeds();
}

#[test]
#[ignore = "needs a test host"]
fn a_worker_that_leaves_its_session_and_ignores_sigterm_is_gone_before_the_next_variant() {
    on_each_supervisor(|host| {
        let variants = [("orphans", "--worker-vram 9000 --start exit"), ("next", "--record seen")];
        let run = host.workstation().launch(&plan(&variants, "")).exits(Exit::Failed).run();
        assert_eq!(host.recorded("seen")[0]["others_on_gpu"], serde_json::json!([]));
        assert_eq!(run["variants"].named("next")["metrics"]["vram_peak_mib"].number(), 1000.0);
        host.assert_nothing_is_left();
    });
}

#[test]
#[ignore = "needs a test host"]
fn a_port_that_is_taken_is_refused_and_its_listener_gets_no_request() {
    let host = TestHost::new();
    for flags in ["", "--reuse-port"] {
        let port = free_port();
        let decoy = start_decoy(&host, port, flags);
        let plan = plan(&[("only", flags)], "").replace("[serve]", &format!("[serve]\nport = {port}"));
        let run = host.workstation().launch(&plan).exits(Exit::Failed).run();
        error_of(&run, "only")["message"].mentions(&format!("port {port}"));
        assert!(host.is_alive(decoy));
    }
    assert!(host.recorded("decoy").iter().all(|line| line["path"].is_null()));
}

#[test]
#[ignore = "needs a test host"]
fn a_stranger_that_takes_the_port_during_loading_does_not_pass_for_the_server() {
    let host = TestHost::new();
    let station = host.workstation();
    let port = free_port();
    let plan =
        plan(&[("only", "--say loading --start hang")], "").replace("[serve]", &format!("[serve]\nport = {port}"));
    let launch = station.start_launch(&plan);
    station.wait_for_log("1", "loading");
    let decoy = start_decoy(&host, port, "");
    error_of(&launch.finish().exits(Exit::Failed).run(), "only")["message"].mentions("did not start");
    assert!(host.is_alive(decoy));
    assert_eq!(host.recorded("decoy").len(), 1);
}

#[test]
#[ignore = "needs a test host"]
fn a_stranger_that_shares_the_port_during_a_case_fails_the_variant() {
    let host = TestHost::new();
    let station = host.workstation();
    let port = free_port();
    let plan = plan(&[("only", "--reuse-port --gate go")], "").replace("[serve]", &format!("[serve]\nport = {port}"));
    let launch = station.start_launch(&plan);
    station.wait_for_log("1", "generation started");
    host.as_user(&format!("setsid model_server.py --port {port} --reuse-port >decoy.log 2>&1 &"));
    wait_until("the decoy to listen", || host.as_user("cat decoy.log || true").contains("Starting"));
    host.write("go", "");
    error_of(&launch.finish().exits(Exit::Failed).run(), "only")["message"].mentions("did not start");
}

#[test]
#[ignore = "needs a test host"]
fn someone_elses_server_of_the_same_name_survives_the_run() {
    on_each_supervisor(|host| {
        let decoy = start_decoy(host, free_port(), "");
        host.workstation().launch(&plan(&[("only", "")], "")).succeeds();
        assert!(host.is_alive(decoy));
    });
}
