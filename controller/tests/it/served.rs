//! `serve`, and runs `--against` it.

use serde_json::Value;

use crate::support::browser::fetch;
use crate::support::pages::daemon;
use crate::support::*;

fn with_flags(flags: &str, rest: &str) -> String {
    plan(&[("only", flags)], rest)
}

/// Serves the plan as run 1, and cancels that when dropped.
struct Served(Workstation);

impl Served {
    fn new(plan: &str) -> Self {
        let station = Workstation::local();
        station.write_plan("plan.toml", plan);
        let served = Served(station);
        let answer = served.0.valctl(&["serve", "plan.toml", "--for", "10m", "--json"]).succeeds().json();
        assert_eq!(answer["run"], 1);
        answer["url"].mentions("http://127.0.0.1:");
        served
    }

    fn launch(&self, plan: &str) -> Running {
        self.0.write_plan("plan.toml", plan);
        self.0.start(&["launch", "plan.toml", "--against", "1", "--json"])
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.0.valctl(&["cancel", "1"]);
    }
}

#[test]
fn several_launches_use_one_start_and_each_has_its_own_part_of_the_log() {
    let flags = "--record seen --say loaded";
    let served = Served::new(&with_flags(flags, ""));
    let station = &served.0;
    station.valctl(&["status"]).says("serving http://127.0.0.1:").says(" min left");
    let (_daemon, link) = daemon(station);
    let (_, page) = fetch(|client| client.get(link("/runs/1"))).unwrap();
    assert!(page.contains(" min left"), "{page}");

    let run = served.launch(&with_flags(flags, "")).finish().succeeds().run();
    assert_eq!((&run["against"], &run["variants"][0]["metrics"]["ready_s"]), (&Value::from(1), &Value::Null));
    served.launch(&with_flags(flags, "max.latency_s = 0.0000001")).finish();
    assert_eq!(station.recorded("seen").iter().filter(|line| line["argv"].is_array()).count(), 1);
    let log = station.valctl(&["logs", "3"]).says("loaded").stdout;
    assert_eq!(log.matches("generation started").count(), 1, "{log}");
    station.valctl(&["report", "2"]).says("already warm").says("run 1 had started it").says("--say loaded");

    served.launch(&with_flags("--say other", "")).finish().exits(Exit::Usage).says("the command differs");
    let with_env = format!("env.A = 'b'\n{}", with_flags(flags, ""));
    served.launch(&with_env).finish().exits(Exit::Usage).says("another `env`");
    served.launch(&format!("rounds = 2\n{}", with_flags(flags, ""))).finish().exits(Exit::Usage).says("--rounds 1");
    station.valctl(&["check", "--against", "2"]).exits(Exit::Usage).says("keeps no server up");
    station.valctl(&["cancel", "1"]).succeeds();
    served.launch(&with_flags(flags, "")).finish().exits(Exit::Usage).says("no longer serves");
}

#[test]
fn an_edited_upload_is_not_taken_for_the_one_that_is_served() {
    let station = Workstation::local();
    station.write("settings.txt", "old");
    station.write_plan(
        "plan.toml",
        format!("upload = 'settings.txt'\n{}", with_flags("--say {{upload}}/settings.txt", "")),
    );
    let served = Served(station);
    served.0.valctl(&["serve", "plan.toml"]).succeeds().says("valctl launch plan.toml --against 1");
    served.0.valctl(&["launch", "plan.toml", "--against", "1"]).succeeds();
    served.0.write("settings.txt", "new");
    served.0.valctl(&["launch", "plan.toml", "--against", "1"]).exits(Exit::Usage).says("settings.txt has changed");
}

#[test]
fn a_server_that_dies_fails_both_runs_and_one_that_is_taken_away_fails_neither() {
    let plan = with_flags("--fail exit", "");
    let served = Served::new(&plan);
    let run = served.launch(&plan).finish().exits(Exit::Failed).run();
    run["variants"][0]["error"]["message"].mentions("exited with code");
    served.0.valctl(&["attach", "1"]).exits(Exit::Failed);

    let plan = with_flags("--gate never", "");
    let served = Served::new(&plan);
    let launch = served.launch(&plan);
    served.0.wait_for_log("1", "generation started");
    served.0.valctl(&["cancel", "1"]).succeeds();
    let run = launch.finish().exits(Exit::Inconclusive).run();
    run["reason"].mentions("the served run ended");
}

#[test]
#[ignore = "needs a test host"]
fn after_cancel_the_deadline_or_a_killed_runner_nothing_is_left_and_the_holder_is_back() {
    on_each_supervisor(|host| {
        let resident = Resident::on(host);
        let station = host.workstation().owning();
        station.write("plan.toml", plan(&[("only", "")], ""));
        station.valctl(&["serve", "plan.toml"]).exits(Exit::Held);
        let is_restored = || {
            resident.wait_until_back();
            host.wait_until_idle();
            host.assert_nothing_is_left();
        };

        station.agree(&["serve", "plan.toml"]).succeeds().says(" -N -L ");
        let run = station.valctl(&["launch", "plan.toml", "--against", "1", "--json"]).succeeds().run();
        assert_eq!(run["variants"][0]["metrics"]["vram_own_peak_mib"], 1000, "{run:#}");
        assert_eq!((run["findings"].each("kind").len(), resident.pid()), (0, None));
        station.valctl(&["cancel", "1"]).succeeds();
        is_restored();

        station.agree(&["serve", "plan.toml", "--for", "2s"]);
        station.valctl(&["attach", "3"]).exits(Exit::Inconclusive).says("was served");
        is_restored();

        station.agree(&["serve", "plan.toml"]).succeeds();
        assert!(host.kill(&host.pids(" runner /")));
        is_restored();
    });
}

#[test]
fn a_secret_that_the_served_log_would_not_mask_is_never_sent() {
    let mut served = Served::new(&with_flags("--record seen", ""));
    served.0.set_env("TEAM", "zq-team-secret-222");
    let plan = with_flags("--record seen", "")
        .replace("[serve]", "secret_env = ['TEAM']\n[serve]\nheaders.X-Team = '{{TEAM}}'");
    served.launch(&plan).finish().exits(Exit::Inconclusive).says("would not mask");
    assert_eq!(served.0.recorded("seen").len(), 1);
}
