//! Runs take turns on a GPU, and notice when someone else takes it.

use crate::support::*;

fn started(host: &TestHost, record: &str) -> bool {
    !host.recorded(record).is_empty()
}

#[test]
#[ignore = "needs a test host"]
fn runs_from_two_workstations_take_one_gpu_in_order() {
    on_each_supervisor(|host| {
        let stations = [host.workstation(), host.workstation()];
        host.set_gpu("release_ms", 200);
        for (name, station) in ["a", "b", "c", "d"].into_iter().zip(stations.iter().cycle()) {
            station.detach(&plan(&[("only", &format!("--gate go --record seen --model {name}"))], ""));
        }
        stations[1].wait_for_state("1", "queued");
        stations[0].valctl(&["cancel", "2"]).succeeds();
        host.write("go", "");
        stations[1].valctl(&["attach", "2"]).succeeds();
        let starts: serde_json::Value = host.recorded("seen").into_iter().filter(|line| line["pid"].is_u64()).collect();
        let names: Vec<_> = starts.each("argv").iter().map(|argv| argv.items().last().unwrap().clone()).collect();
        assert_eq!(names, ["a", "b", "d"]);
        assert!(starts.each("others_on_gpu").iter().all(|others| others.items().is_empty()));
    });
}

#[test]
#[ignore = "needs a test host"]
fn another_valctl_run_is_waited_for_and_never_offered_for_stopping() {
    let host = TestHost::new();
    let first = host.workstation();
    let second = host.workstation().owning();
    first.detach(&plan(&[("only", "--gate go")], ""));
    first.wait_for_log("1", "generation started");
    second.write("plan.toml", plan(&[("only", "")], ""));
    let launch = second.at_a_terminal(&["launch", "plan.toml"]).expect("behind 1 earlier run");
    host.write("go", "");
    launch.finish().succeeds().never_says(QUESTION);
}

#[test]
#[ignore = "needs a test host"]
fn runs_for_different_gpus_go_side_by_side_and_one_for_both_waits_for_both() {
    let host = TestHost::new();
    let station = host.workstation();
    host.set_gpu("cards", 2);
    for (run, devices) in [("1", "0"), ("2", "1"), ("3", "0, 1")] {
        let flags = format!("--gate go{run} --record seen{run}");
        station.detach(&plan(&[("only", &flags)], &format!("[gpu]\ndevices = [{devices}]")));
    }
    for run in ["1", "2"] {
        station.wait_for_log(run, "generation started");
    }
    host.as_user("touch go1 go3");
    assert!(station.valctl(&["attach", "1", "--json"]).succeeds().run()["findings"].items().is_empty());
    assert!(station.results("3")["state"] == "queued" && !started(&host, "seen3"));
    host.write("go2", "");
    station.valctl(&["attach", "3"]).succeeds();
}

#[test]
#[ignore = "needs a test host"]
fn a_holder_is_restored_before_the_next_runs_turn_and_that_run_needs_a_yes_of_its_own() {
    let host = TestHost::new();
    let resident = Resident::unit(&host, "");
    let station = host.workstation().owning();
    station.agree_and_detach(&plan(&[("only", "--gate go")], ""));
    station.wait_for_log("1", "generation started");
    let mut second = station.start_launch(&plan(&[("only", "--record seen")], ""));
    second.wait_until_it_says("queued");
    host.write("go", "");
    second.finish().exits(Exit::Held).says("resident.service").says("valctl resume 2 --wait");
    assert_eq!(station.results("2")["state"], "cancelled");
    resident.wait_until_back();
    assert!(resident.starts().len() == 2 && !started(&host, "seen"));
}

#[test]
#[ignore = "needs a test host"]
fn a_process_that_takes_the_gpu_disturbs_the_variant_and_holds_up_the_next() {
    let host = TestHost::new();
    let station = host.workstation();
    let variants = [("first", "--gate go --delay-s 0.5"), ("second", "--record seen")];
    station.detach(&plan(&variants, "max = { latency_s = 600 }"));
    station.wait_for_log("1", "generation started");
    let intruder = host.hold_vram(host.spawn("sleep 1000"), "4000");
    host.write("go", "");
    station.wait_for_state("1", "waiting")["reason"].mentions(&intruder.to_string());
    assert!(host.is_alive(intruder) && !started(&host, "seen"));

    host.kill(&[intruder]);
    let run = station.valctl(&["attach", "1", "--json"]).exits(Exit::Inconclusive).run();
    assert_eq!(run["findings"].with("kind", "disturbed")["variant"], "first");
    assert_eq!(run["checks"].each("outcome"), ["inconclusive", "pass"]);
}

#[test]
#[ignore = "needs a test host"]
fn a_gap_in_the_clock_as_after_a_suspend_disturbs_the_run() {
    let host = TestHost::new();
    let station = host.workstation();
    station.detach(&plan(&[("only", "--gate go")], "max = { latency_s = 600 }"));
    station.wait_for_log("1", "generation started");
    host.as_root(&format!("kill -STOP {0}; sleep 6; kill -CONT {0}", host.pids(" runner /")[0]));
    host.write("go", "");
    let run = station.valctl(&["attach", "1", "--json"]).exits(Exit::Inconclusive).run();
    run["findings"].with("kind", "disturbed")["message"].mentions("slept");
}

#[test]
#[ignore = "needs a test host"]
fn a_server_that_answers_without_ever_holding_vram_is_inconclusive() {
    let host = TestHost::new();
    let run = host.workstation().launch(&plan(&[("gpu", ""), ("cpu", "--vram 0")], "")).exits(Exit::Inconclusive).run();
    assert_eq!(run["variants"].each("verdict"), ["pass", "inconclusive"]);
    let unused = run["findings"].items().iter().filter(|finding| finding["kind"] == "gpu_unused");
    assert_eq!(unused.map(|finding| finding["variant"].text()).collect::<Vec<_>>(), ["cpu"]);
}

#[test]
#[ignore = "needs a test host"]
fn a_server_that_holds_vram_and_leaves_the_card_idle_is_inconclusive() {
    let host = TestHost::new();
    let station = host.workstation();
    let plan = plan(&[("only", "--delay-s 4")], "");
    station.launch(&plan).succeeds();
    host.set_gpu("idle", 1);
    station.launch(&plan).exits(Exit::Inconclusive).says("the GPU stayed at 0%");
}

#[test]
#[ignore = "needs a test host"]
fn vram_that_never_comes_back_is_flagged() {
    let host = TestHost::new();
    host.set_gpu("release_ms", 3_600_000);
    let run = host.impatient_workstation().launch(&plan(&[("only", "")], "")).succeeds().run();
    run["findings"].with("kind", "vram_leaked")["message"].mentions("1000 MiB");
}
