//! What is the server's doing, and what is the host's.

use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

#[test]
fn a_server_that_exits_with_0_after_its_engine_died_has_crashed() {
    let station = Workstation::local();
    let error_of = |script: &str| {
        let plan = plan(&[], "").replace(&format!("{SERVER} --vram 1000"), &format!("sh -c '{script}' {{{{port}}}}"));
        station.launch(&plan).exits(Exit::Failed).run()["variants"][0]["error"].clone()
    };
    let died = error_of("model_server.py --port $0 --fail exit; exit 0");
    assert_eq!(died["kind"], "crash");
    assert!(died["log_tail"].to_string().contains("the engine died"), "{died}");
    error_of("exit 0")["message"].mentions("has to stay in the foreground");
}

#[test]
fn every_view_gives_the_first_error_of_a_failed_start_and_the_draft_masks_it() {
    let station = Workstation::local();
    let log = include_str!("../logs/vllm-weights.log").replace("header:", "header of /home/someone/weights:");
    let wrappers = "RuntimeError: Engine core initialization failed. See root cause above.\n".repeat(5000);
    station.install("failing", &format!("#!/bin/sh\ncat <<'END'\n{log}{wrappers}END\nexit 1\n"));
    let cause = "SafetensorError: Error while deserializing header of";
    let launch = station.launch(&plan(&[], "").replace("model_server.py", "failing")).exits(Exit::Failed);
    let error = &launch.run()["variants"].only()["error"].clone();
    error["cause"].mentions(cause);
    assert_eq!(error["message"], format!("exited with code 1: {}", error["cause"].text()));
    error["log_tail"].items().last().unwrap().mentions(cause);
    station.valctl(&["results"]).says("exited with code 1: safetensors.");
    station.valctl(&["results", "--format", "junit"]).says(error["message"].text());
    station.valctl(&["report"]).says(cause).never_says("someone");
    station.valctl(&["report", "--format", "html"]).says(cause).never_says("someone");
}

#[test]
fn a_bare_500_gets_its_cause_from_the_log_and_a_later_death_does_not() {
    const RAISING: &str = r#"#!/usr/bin/env python3
import os, traceback
import model_server

requests = []

def work(flags):
    requests.append(flags)
    if len(requests) == 1:
        try:
            {}["scheduler"]
        except KeyError:
            traceback.print_exc()
        raise model_server.Refusal(500, "Internal Server Error")
    if len(requests) == 3:
        os._exit(3)

model_server.work = work
model_server.main()
"#;
    let station = Workstation::local();
    station.install("raising.py", RAISING);
    let later = ["\"second", "\"third"].map(|name| TEAPOT.replace("\"teapot", name)).concat();
    let plan = plan(&[("only", "")], &later).replace("model_server.py", "raising.py");
    let run = station.launch(&plan).exits(Exit::Failed).run();
    sample_of(&run, "teapot")["error"]["message"].mentions("Internal Server Error: KeyError: 'scheduler'");
    let death = &run["variants"].only()["error"];
    assert!(death["message"] == "exited with code 3" && death["cause"].is_null(), "{death:#}");
}

#[test]
fn a_request_that_is_cut_off_by_the_hosts_supervisor_is_no_crash() {
    for (stops_the_shim, exit) in [(true, Exit::Inconclusive), (false, Exit::Failed)] {
        let station = Workstation::local();
        let mut launch = station.start_launch(&plan(&[("only", "--gate never --record seen")], ""));
        launch.until("the request to arrive", || station.recorded("seen").len() == 2);
        let server = station.recorded("seen")[0]["pid"].to_string();
        let status = std::fs::read_to_string(format!("/proc/{server}/status")).unwrap();
        let shim = status.lines().find_map(|line| line.strip_prefix("PPid:")).unwrap().trim();
        let pid = if stops_the_shim { shim } else { &server };
        kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), Signal::TERM).unwrap();
        let run = launch.finish().exits(exit).run();
        assert_eq!(run["state"] == "interrupted", stops_the_shim);
        assert_eq!(run["variants"][0]["error"]["kind"] == "crash", !stops_the_shim);
    }
}

#[test]
fn a_probe_that_is_turned_down_leaves_the_server_running_and_one_that_breaks_it_does_not() {
    const REFUSING: &str = r#"#!/usr/bin/env python3
import model_server

requests = []

def work(flags):
    requests.append(flags)
    if len(requests) == 2:
        raise model_server.Refusal(int(flags.ignore[0]), "too many steps")

model_server.work = work
model_server.main()
"#;
    for (status, starts) in [(400, 1), (500, 2)] {
        let station = Workstation::local();
        station.install("refusing.py", REFUSING);
        let after = TEAPOT.replace("\"teapot", "\"after");
        let plan =
            plan(&[("only", &format!("--record seen --ignore {status}"))], &format!("search.steps = [1, 2]\n{after}"));
        let run = station.launch(&plan.replace("model_server.py", "refusing.py")).succeeds().run();
        assert_eq!(case_of(&run, "teapot")["metrics"]["capacity"], 1);
        assert_eq!(station.recorded("seen").iter().filter(|line| line["pid"].is_number()).count(), starts);
    }
}

#[test]
#[ignore = "keeps a CPU busy for some seconds"]
fn other_work_on_the_hosts_cpus_makes_a_time_limit_inconclusive() {
    let station = Workstation::local();
    let plan = plan(&[("only", "--gate go")], "max.latency_s = 600");
    station.configure("default_host = 'local'\n[hosts.local]\nmax_other_cpu = 0.001\n");
    let _other_work = Running::start(station.program("sh", &["-c", "while :; do :; done"]));
    let mut launch = station.start_launch(&plan);
    launch.wait_until_it_says("disturbed: other work");
    station.write("go", "");
    let run = launch.finish().exits(Exit::Inconclusive).run();
    run["findings"].with("kind", "disturbed")["message"].mentions("max_other_cpu");

    station.configure("default_host = 'local'\n[hosts.local]\nmax_other_cpu = 50\n");
    station.launch(&plan).exits(Exit::Usage).says("at most 1");
}

#[test]
#[ignore = "needs a test host"]
fn memory_that_no_listed_process_explains_disturbs_a_run_if_it_grows() {
    let host = TestHost::new();
    let station = host.workstation();
    station.configure("default_host = 'testhost'\n[hosts.testhost]\nidle_vram = '2 GiB'\n");
    host.set_gpu("hidden", 1000);
    let plan = |flags| plan(&[("only", flags)], "max.vram_peak_mib = 20000");
    station.launch(&plan("--delay-s 1.5")).succeeds().never_says("disturbed: ");
    let mut launch = station.start_launch(&plan("--gate go"));
    launch.wait_until_it_says("ready");
    host.set_gpu("hidden", 5000);
    launch.wait_until_it_says("disturbed: something that the driver does not list");
    host.set_gpu("hidden", 1000);
    host.write("go", "");
    launch.finish().exits(Exit::Inconclusive);
}
