//! Several hosts: the first that is free, or all of them at once.

use std::net::TcpListener;

use serde_json::Value;

use crate::support::*;

/// Two hosts with the label `lab`, and before them in the config one that is off.
struct Pool {
    first: TestHost,
    second: TestHost,
    station: Workstation,
}

fn pool() -> Pool {
    let first = TestHost::new();
    let second = TestHost::without_systemd();
    let station = Workstation::new();
    first.introduce(&station, "first");
    second.introduce(&station, "second");
    station.configure_ssh(&format!("Host off\n HostName 127.0.0.1\n Port {}", free_port()));
    station.configure(
        "[hosts.off]\nlabels = [\"any\"]\n[hosts.first]\nowner = true\nlabels = [\"any\", \"Lab\"]\n\
         [hosts.second]\nlabels = [\"any\", \"lab\"]\n",
    );
    station.write("plan.toml", plan(&[("only", "--record seen")], ""));
    Pool { first, second, station }
}

impl Pool {
    fn launch(&self, options: &[&str]) -> Outcome {
        self.station.valctl(&[&["launch", "plan.toml", "--json"], options].concat())
    }
}

#[test]
#[ignore = "needs a test host"]
fn a_run_goes_to_the_first_host_that_answers_and_fits_and_says_why_not_the_others() {
    let pool = pool();
    let launch = pool.launch(&["--host", "label:any"]).succeeds().says("passed over host off: cannot reach");
    assert!(launch.run()["host"] == "first" && pool.second.state("runs").read_dir().into_iter().flatten().count() == 0);
    assert_eq!(pool.launch(&["--host", "second, first"]).succeeds().never_says("passed over").run()["host"], "second");

    pool.second.set_gpu("name", "Stand-in L4");
    let wanting = |name: &str| {
        format!("host = [\"off\", \"label:LAB\"]\n{}", plan(&[("only", "")], &format!("[gpu]\nname = {name:?}")))
    };
    let launch =
        pool.station.launch(&wanting("l4")).succeeds().says("passed over host first: GPU 0 is a Stand-in GPU 24GB");
    assert_eq!(launch.run()["host"], "second");
    let error = pool.station.launch(&wanting("H100")).exits(Exit::Trouble).json()["error"]["message"].clone();
    for text in ["none of the 3 hosts", "host off", "host first", "host second"] {
        error.mentions(text);
    }
}

#[test]
#[ignore = "needs a test host"]
fn no_holder_is_stopped_while_another_host_is_free_or_only_has_a_queue() {
    let Pool { first, second, station } = pool();
    let resident = Resident::unit(&first, "");
    let launch = || station.at_a_terminal(&["launch", "plan.toml", "--host", "label:lab"]);
    launch()
        .finish()
        .succeeds()
        .says("passed over host first: its GPU is held by resident.service")
        .never_says(QUESTION);

    station.write("slow.toml", plan(&[("only", "--gate go")], ""));
    station.valctl(&["launch", "slow.toml", "--host", "second", "--detach"]).succeeds();
    let queued = launch().expect("its GPU is taken by 1 valctl run").expect("behind 1 earlier run");
    second.write("go", "");
    queued.finish().succeeds().never_says(QUESTION);
    assert_eq!(resident.starts().len(), 1);
}

#[test]
#[ignore = "needs a test host"]
fn with_every_host_held_the_owned_one_is_asked_about_and_spared_if_another_frees_meanwhile() {
    let Pool { first, second, station } = pool();
    let resident = Resident::unit(&first, "");
    let other = second.hold_vram(second.spawn("sleep 1000"), "9000");
    let args = ["launch", "plan.toml", "--host", "second,first"];
    station.valctl(&args).exits(Exit::Held).says("the run is for first").says("A request to send");
    station.agree(&args).succeeds().says("stopped resident.service");
    resident.wait_until_back();

    let asking = station.at_a_terminal(&args).expect(QUESTION);
    second.kill(&[other]);
    asking.press("yes\n").finish().succeeds().says("second has become free, so nothing is stopped on first");
    assert!(resident.starts().len() == 2 && station.results("2")["approvals"].items().is_empty());
}

#[test]
#[ignore = "needs a test host"]
fn two_launches_at_once_take_a_host_each() {
    let Pool { first, second, station } = pool();
    station.write("plan.toml", plan(&[("only", "--gate go")], ""));
    station.valctl(&["status"]).succeeds();
    let launches =
        [(); 2].map(|()| station.start(&["launch", "plan.toml", "--host", "label:lab", "--detach", "--json"]));
    let hosts = launches.map(|launch| launch.finish().succeeds().run()["host"].clone());
    assert_ne!(hosts[0], hosts[1]);
    drop((first, second));
}

#[test]
#[ignore = "needs a test host"]
fn each_runs_on_all_at_once_and_gives_a_column_for_each_model() {
    let Pool { first, second, station } = pool();
    second.set_gpu("name", "Stand-in L4");
    station.write("plan.toml", plan(&[("only", "--gate go --record seen")], ""));
    let launch = station.start(&["launch", "plan.toml", "--host", "label:lab", "--each"]);
    wait_until("both to have a request", || [&first, &second].iter().all(|host| host.recorded("seen").len() == 2));
    first.write("go", "");
    second.write("go", "");
    let launched = launch.finish().succeeds().says("second [0:").says("first [0:");
    for shown in [launched, station.valctl(&["results"]), station.valctl(&["report"])] {
        let heads = |line: &str| ["metric", "Stand-in GPU 24GB", "Stand-in L4"].iter().all(|head| line.contains(head));
        assert!(shown.stdout.lines().any(heads), "{shown}");
    }
    let runs = station.runs();
    assert!(runs.len() == 2 && runs[0]["batch"].is_string() && runs[0]["batch"] == runs[1]["batch"]);
    assert_eq!(station.results("last")["id"], 2);

    station.write("plan.toml", plan(&[], "[[variant]]\nname = \"slow\"\nmax = { ready_s = 0.00001 }"));
    let launch = station.valctl(&["launch", "plan.toml", "--host", "label:lab", "--each"]).exits(Exit::Failed);
    assert!(
        launch.stdout.lines().any(|line| line.split_whitespace().eq(["slow", "-", "verdict", "fail", "fail"])),
        "{launch}"
    );
}

#[test]
#[ignore = "needs a test host"]
fn each_never_passes_with_a_host_missing_or_with_a_twin_that_failed() {
    let pool = pool();
    let launch = pool.launch(&["--host", "label:any", "--each"]).exits(Exit::Trouble).json();
    assert_eq!(launch["runs"].each("verdict"), ["pass", "pass"]);
    assert!(launch["errors"].only()["host"] == "off" && launch["errors"][0]["error"]["kind"] == "host");
    pool.station.valctl(&["report"]).says("3 hosts, of which 1 gave no result");

    pool.station.write("plan.toml", plan(&[("only", "--gate go")], "").replace("model_server.py", "~/server"));
    for (good, bad) in [(&pool.first, &pool.second), (&pool.second, &pool.first)] {
        for (host, flags) in [(good, ""), (bad, "--alpha collapsed")] {
            host.write("server", format!("#!/bin/sh\nexec model_server.py \"$@\" {flags}\n"));
            host.write("go", "");
        }
        pool.launch(&["--host", "label:any", "--each"]).exits(Exit::Failed);
        assert_eq!(pool.station.valctl(&["report", "--json"]).json()["verdict"], "fail");
    }
}

#[test]
#[ignore = "needs a test host"]
fn a_twin_that_was_cut_short_or_never_began_is_not_hidden_by_one_that_passed() {
    let Pool { first, second, station } = pool();
    let each = |options: &[&str]| {
        let launch =
            [&["launch", "plan.toml", "--host", "label:lab", "--each", "--detach", "--json"], options].concat();
        let runs = station.valctl(&launch).succeeds().json()["runs"].clone();
        ["first", "second"].map(|host| runs.with("host", host)["id"].to_string())
    };
    let verdict = |which: &[&str]| station.valctl(&[&["report", "--json"], which].concat()).json()["verdict"].clone();
    station.write("plan.toml", plan(&[("only", "--gate go")], ""));
    second.write("go", "");
    let [cut, passed] = each(&[]);
    station.wait_for_log(&cut, "generation started");
    station.valctl(&["cancel", &cut]).succeeds();
    station.valctl(&["attach", &passed]).succeeds();
    assert_eq!(verdict(&[]), "inconclusive");

    let holder = first.hold_vram(first.spawn("sleep 1000"), "9000");
    let [waiting, passed] = each(&["--wait", "--issue", "7"]);
    station.valctl(&["cancel", &waiting]).succeeds();
    station.valctl(&["attach", &passed]).succeeds();
    assert_eq!(verdict(&["--issue", "7"]), "inconclusive");
    let waiting =
        station.valctl(&["resume", &waiting, "--wait", "--detach", "--json"]).succeeds().run()["id"].to_string();
    station.valctl(&["cancel", &waiting]).succeeds();
    assert_eq!(verdict(&["--issue", "7"]), "inconclusive");
    first.kill(&[holder]);
    first.write("go", "");
    station.valctl(&["resume", &waiting]).succeeds();
    assert_eq!(verdict(&["--issue", "7"]), "pass");
}

#[test]
#[ignore = "needs a test host"]
fn a_holder_that_comes_later_is_not_offered_for_stopping_while_another_host_is_free() {
    let Pool { first, second: _second, station } = pool();
    station.write("plan.toml", plan(&[("a", "--gate go"), ("b", "")], ""));
    let launch = station.at_a_terminal(&["launch", "plan.toml", "--host", "label:lab"]).expect("a: ready");
    let resident = Resident::unit(&first, "");
    first.write("go", "");
    launch.finish().exits(Exit::Held).says("valctl resume 1 --host second").never_says(QUESTION);
    assert!(resident.pid().is_some() && resident.starts().len() == 1);
}

#[test]
#[ignore = "needs a test host"]
fn checking_all_shows_each_host_while_a_silent_one_is_still_awaited() {
    let Pool { first, second: _second, station } = pool();
    first.hold_vram(first.spawn("sleep 1000"), "9000");
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    station.configure_ssh(&format!("Host off\n ConnectTimeout 600\n Port {}", silent.local_addr().unwrap().port()));
    let mut check = station.start(&["host", "check", "--all"]);
    check.wait_until_it_says("first: not ready, the GPU is held");
    check.wait_until_it_says("second: ready");
    assert!(!check.has_ended());
    drop(silent);
    check.finish().exits(Exit::Trouble).says("off: not reached").says("1 of 3 hosts ready");

    let hosts: Value = station.valctl(&["host", "check", "--all", "--json"]).json()["hosts"].clone();
    assert_eq!(hosts.each("host"), ["off", "first", "second"]);
    assert!(hosts.each("ready") == [false, false, true] && hosts[0]["error"]["kind"] == "host");
    assert_eq!(
        station.valctl(&["host", "check", "label:lab", "--json"]).exits(Exit::Held).json()["hosts"].items().len(),
        2
    );
}

#[test]
fn a_label_that_no_host_has_is_refused_with_the_nearest() {
    let station = Workstation::new();
    station.valctl(&["host", "check", "--all"]).exits(Exit::Usage).says("valctl host add");
    station.configure("[hosts.a]\nlabels = [\"ampere\"]\n");
    station
        .launch(&format!("host = \"label:amper\"\n{}", plan(&[], "")))
        .exits(Exit::Usage)
        .says("did you mean `ampere`?");
    station.valctl(&["host", "clean", "label:ampere"]).exits(Exit::Usage).says("this command takes one");
}
