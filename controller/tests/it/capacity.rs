//! `slo`, `search` and energy.

use serde_json::Value;

use crate::support::*;

const ELEVEN: &str = "--most-at-once 11 --delay-s 0.25 --size 8x8";
const SEARCH: &str = "waive.wrong_size = 'small pictures are quick'\nsearch = { concurrency = [1, 256] }\n";

fn probes(run: &Value) -> Vec<f64> {
    case_of(run, "teapot")["search"]["probes"].each("value").iter().map(Json::number).collect()
}

#[test]
#[ignore = "needs a test host"]
fn a_capacity_of_eleven_is_found_while_the_link_is_down() {
    let host = TestHost::new();
    let station = host.workstation();
    let relay = Relay::to(host.port);
    host.reach_at(&station, relay.port);
    let mut launch = station.start_launch(&plan(&[("only", ELEVEN)], SEARCH));
    launch.wait_until_it_says("concurrency 1 met");
    relay.stall();
    wait_until("the run to end", || host.folder_of(&station, 1).join("ended").exists());
    relay.cut();
    relay.resume();
    let run = launch.finish().succeeds().run();
    assert_eq!(probes(&run), [1.0, 4.0, 16.0, 10.0, 13.0, 11.0, 12.0]);
    assert_eq!(case_of(&run, "teapot")["metrics"]["capacity"], 11);
    station.valctl(&["report", "-o", "draft.md"]).succeeds();
    assert!(station.read("draft.md").lines().nth(2).unwrap().contains("teapot: concurrency 11,"));
    assert!(station.path("draft-capacity.png").exists());
}

#[test]
fn a_server_that_a_probe_kills_is_started_again() {
    let station = Workstation::local();
    let flags = "--most-at-once 2 --overload exit --delay-s 0.1 --record seen";
    let after = TEAPOT.replace("\"teapot", "\"after");
    let run = station
        .launch(&plan(&[("only", flags)], &format!("requests = 2\nsearch.concurrency = [1, 8]\n{after}")))
        .succeeds()
        .run();
    assert_eq!(probes(&run), [1.0, 4.0, 2.0, 3.0]);
    assert_eq!(station.recorded("seen").iter().filter(|line| line["pid"].is_number()).count(), 3);
    assert_eq!(case_of(&run, "after")["verdict"], "pass");
    station.valctl(&["results"]).says("concurrency 2, with").says("3 took the server down");
}

#[test]
fn limits_on_a_capacity_are_decided_only_by_what_was_tried() {
    let station = Workstation::local();
    let images = format!("images = {:?}", [shipped_plan("refs/a.png"); 1].iter().cycle().take(6).collect::<Vec<_>>());
    let plan = |most: u32, rest: &str| {
        let flags = format!("--max-references {most}");
        plan(&[("only", &flags)], &format!("{images}\nsearch.references = [1, 6]\n{rest}"))
            .replace("\"image\"", "\"edit\"")
    };
    let run = station.launch(&plan(2, "min.capacity = 2")).succeeds().run();
    assert_eq!(case_of(&run, "teapot")["search"]["probes"].with("value", 3.0)["trouble"], "ran out of memory");
    station.write_plan("stricter.toml", plan(2, "min.capacity = 3"));
    station.valctl(&["recheck", "1", "--plan", "stricter.toml"]).exits(Exit::Failed);
    station.launch(&plan(9, "min.capacity = 7")).exits(Exit::Inconclusive).says("no probe settles this");
    station.launch(&plan(0, "")).exits(Exit::Inconclusive).says("even references 1 ran out of memory");
}

#[test]
#[ignore = "waits for a backlog"]
fn a_rate_that_the_server_cannot_keep_up_does_not_pass_although_it_is_within_the_slo() {
    let station = Workstation::local();
    let launch = |order: &str| {
        let case = omni_case("load", "chat", "", "duration = '3s'\nslo.latency_s = 60\nsearch.rate = [20, 21]");
        station.launch(&omni_plan(&format!("--max-num-seqs 1 --delay-s 0.1 {order}"), &[case]))
    };
    launch("").exits(Exit::Inconclusive).says("even rate 20 built up a growing queue");
    launch("--newest-first").exits(Exit::Inconclusive).says("requests a second were served");
}

#[test]
fn a_mistyped_setting_is_refused_and_a_param_that_changes_nothing_shows_no_capacity() {
    let station = Workstation::local();
    station.launch(&plan(&[], "search.concurency = [1, 4]")).exits(Exit::Usage).says("did you mean `concurrency`");
    let run = station.launch(&plan(&[], "search.users = [1, 4]\nrepeat = 5")).exits(Exit::Inconclusive).run();
    assert_eq!(run["checks"].only()["doubt"], "unproven_param");
}

#[test]
fn a_slow_or_failed_request_misses_the_slo_which_is_no_limit() {
    let station = Workstation::local();
    let load = "requests = 4\nslo.latency_s = 0.5\nallow_failure = true";
    let cases = [("slow", "delay_s = 0.6"), ("failing", "fail = 'http'")]
        .map(|(name, odd)| omni_case(name, "chat", &format!("behave.odd = {{ {odd} }}"), load));
    let run = station.launch(&omni_plan("", &cases)).succeeds().run();
    let [slow, failing] = ["slow", "failing"].map(|name| &case_of(&run, name)["metrics"]);
    assert_eq!([slow["slo_fraction"].number(), failing["slo_fraction"].number()], [0.5; 2]);
    slow["goodput_rps"].is_near(slow["rps"].number() / 2.0, 1e-9);
}

#[test]
#[ignore = "needs a test host"]
fn energy_comes_from_the_cards_counter_and_is_not_measured_without_one() {
    let host = TestHost::new();
    let station = host.workstation();
    let plan = plan(&[("only", "--delay-s 1")], "repeat = 2\nmax.energy_j = 9000");
    station.launch(&plan).exits(Exit::Inconclusive).says("not measured");
    host.set_gpu("counted_watts", 300);
    let run = station.launch(&plan).succeeds().run();
    let case = case_of(&run, "teapot");
    let figures = &case_of(&run, "teapot")["metrics"];
    let span_s = case["samples"][1]["done_s"].number() - case["samples"][0]["sent_s"].number();
    assert!((span_s..span_s + 1.0).contains(&(figures["energy_j"].number() / 300.0)), "{figures}");
    figures["energy_per_request_j"].is_near(figures["energy_j"].number() / 2.0, 1e-6);
}
