//! Rounds, and the last run that passed as a baseline.

use serde_json::Value;

use crate::support::*;

const GATE: &str = "[[compare]]\nbaseline = 'a'\nmax.latency_ratio = 1.2\n";

fn rounds_of(run: &Value) -> Vec<Value> {
    run["variants"][0]["cases"][0]["samples"].each("round")
}

#[test]
fn rounds_alternate_and_the_draft_gives_the_interval() {
    let station = Workstation::local();
    let variants = [("a", "--record seen --delay-s 0.05 --say a"), ("b", "--record seen --delay-s 0.6 --say b")];
    station.write("plan.toml", plan(&variants, &format!("{GATE}[gpu]\ndevices = []")));
    let run = station.valctl(&["launch", "plan.toml", "--rounds", "4", "--json"]).exits(Exit::Failed).run();
    let starts = station.recorded("seen").into_iter().filter_map(|line| line["argv"].as_array()?.last().cloned());
    assert_eq!(Vec::from_iter(starts), ["a", "b", "b", "a", "a", "b", "b", "a"]);
    assert_eq!(rounds_of(&run), [1, 2, 3, 4]);
    assert!(run["checks"].only()["interval"][0].number() > 1.2);
    station.valctl(&["report"]).succeeds().says("95% interval").says("| worse |").says("over 4 rounds");
    station.valctl(&["results", "--format", "csv"]).says(",round,probe,");
}

#[test]
fn resume_goes_on_from_the_last_whole_round_and_keeps_what_went_wrong_before() {
    let station = Workstation::local();
    // The first start draws a black picture, and the fourth waits.
    let script = "echo >> starts; case $(wc -l < starts) in 1) set -- $@ --picture black;; 4) set -- $@ --gate go --say midway;; esac";
    station.install("counting", &format!("#!/bin/sh\n{script}\nexec model_server.py $@\n"));
    let plan = format!("rounds = 3\n{}", plan(&[("a", ""), ("b", "")], GATE).replace("model_server.py", "counting"));
    let launch = station.start_launch(&plan);
    station.wait_for_log("1", "midway");
    station.valctl(&["cancel", "1"]).succeeds();
    launch.finish();
    let run = station.valctl(&["resume", "1", "--json"]).exits(Exit::Failed).run();
    assert_eq!(rounds_of(&run), [2, 3]);
    assert_eq!(run["variants"][1]["cases"][0]["rounds"].each("round"), [1, 2, 3]);
    assert_eq!(run["checks"].with("metric", "latency_ratio")["of"], 3);
    assert_eq!(run["checks"].with("metric", "earlier rounds")["outcome"], "fail");
}

#[test]
fn a_nightly_job_is_held_against_the_last_run_that_passed() {
    let station = Workstation::local();
    let nightly = |flags: &str, which: &str| {
        station.launch(&plan(&[("only", flags)], &format!("[[compare]]\nbaseline.run = '{which}'\nexpect = 'same'\n")))
    };
    let baseline = |outcome: Outcome| outcome.run()["comparisons"][0]["baseline_run"].clone();
    nightly("--picture black", "last-pass").exits(Exit::Failed);
    nightly("", "last-pass").exits(Exit::Inconclusive).says("the next run takes this one");
    assert_eq!(baseline(nightly("", "last-pass").succeeds()), 2);
    assert_eq!(baseline(nightly("--noise 3", "last-pass").exits(Exit::Failed)), 3);
    assert_eq!(baseline(nightly("--noise 3", "last-pass").exits(Exit::Failed)), 3);
    assert_eq!(baseline(nightly("--noise 3", "last").succeeds()), 5);
    station.valctl(&["recheck", "4"]).exits(Exit::Failed).says("Nothing changed");
    let other_work = plan(&[("only", "")], "requests = 2\n[[compare]]\nbaseline.run = 'last-pass'\n");
    station.launch(&other_work).exits(Exit::Inconclusive).says("the same requests");
    assert_eq!(baseline(station.launch(&other_work).succeeds()), 7);
}

#[test]
fn a_trial_with_other_vars_or_another_model_is_never_the_last_pass() {
    let station = Workstation::local();
    // Only the server knows which model it has.
    station.install("serving", "#!/bin/sh\nexec model_server.py $@ --model $(cat model)\n");
    let nightly = plan(&[("only", "--say {{word}}")], "[[compare]]\nbaseline.run = 'last-pass'\nexpect = 'same'\n");
    station.write_plan("plan.toml", format!("vars.word = 'usual'\n{}", nightly.replace("model_server.py", "serving")));
    let baseline = |model: &str, flags: &[&str], exit: Exit| {
        station.write("model", model);
        let run = station.valctl(&[&["launch", "plan.toml", "--json"], flags].concat()).exits(exit).run();
        run["comparisons"][0]["baseline_run"].as_i64()
    };
    assert_eq!(baseline("70b", &[], Exit::Inconclusive), None);
    assert_eq!(baseline("70b", &["--var", "word=trial"], Exit::Inconclusive), None);
    assert_eq!(baseline("1b", &[], Exit::Inconclusive), None);
    assert_eq!(baseline("70b", &[], Exit::Passed), Some(1));
    assert_eq!(baseline("70b", &["--var", "word=usual"], Exit::Passed), Some(4));

    // What becomes of a baseline after the launch does not move it.
    station.write("strict.toml", station.read("plan.toml").replace("'same'", "'different'"));
    station.valctl(&["recheck", "4", "--plan", "strict.toml"]).exits(Exit::Failed);
    assert_eq!(station.valctl(&["recheck", "5", "--json"]).succeeds().run()["comparisons"][0]["baseline_run"], 4);
}
