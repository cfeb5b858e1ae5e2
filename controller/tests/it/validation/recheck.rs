//! Stored evidence is judged again with no host, and what changed is owned up to.

use super::*;

fn limited(db: u32) -> String {
    plan(&[("bf16", ""), ("fp8", "--noise 8")], &format!("{}min = {{ psnr_db = {db} }}", compare("bf16", "fp8")))
}

#[test]
fn a_stricter_plan_overturns_a_pass_without_the_host_and_every_later_report_says_so() {
    let station = Workstation::local();
    station.launch(&limited(30)).succeeds();
    station.write("ssh_config", format!("Host *\n HostName 127.0.0.1\n Port {}\n", free_port()));
    station.valctl(&["recheck", "1"]).succeeds().says("Nothing changed");
    report(&station, &[]).never_says("Corrections");

    station.write_plan("strict.toml", limited(40));
    let run = station.valctl(&["recheck", "1", "--plan", "strict.toml", "--json"]).exits(Exit::Failed).run();
    let correction = run["corrections"].only();
    assert_eq!((correction["earlier_verdict"].text(), correction["verdict"].text()), ("pass", "fail"));
    station.valctl(&["recheck", "1"]).exits(Exit::Failed);
    assert_eq!(station.results("1")["corrections"].items().len(), 1);
    let report = report(&station, &[]).says("Corrections").says("variant fp8 changed from pass to fail");
    headline(&report).mentions("Verdict: fail");
}

#[test]
#[ignore = "needs a test host"]
fn a_recheck_can_add_a_comparison_but_cannot_drop_a_variant() {
    let host = TestHost::new();
    let station = host.workstation();
    station.launch(&plan(&[("bf16", ""), ("fp8", "--noise 8")], "")).succeeds();
    station.write("plan.toml", limited(40));
    station.valctl(&["recheck", "1", "--plan", "plan.toml"]).exits(Exit::Failed);
    station.write("plan.toml", plan(&[("bf16", "")], ""));
    station.valctl(&["recheck", "1", "--plan", "plan.toml"]).exits(Exit::Usage).says("`fp8`");
    assert_eq!(station.results("1")["verdict"], "fail");
}

#[test]
fn a_recheck_keeps_its_own_copy_of_a_baseline_and_does_not_pass_an_output_that_is_gone() {
    let station = Workstation::local();
    let first = station.launch(&plan(&[("old", "")], "")).succeeds().run();
    let original = station.write("old/teapot-42.png", picture(&first, "old", 0));
    let rest = compare("{ folder = 'old' }", "new") + "min = { psnr_db = 30 }";
    let run = station.launch(&plan(&[("new", "--noise 2")], &rest)).succeeds().run();
    std::fs::remove_file(original).unwrap();
    station.valctl(&["recheck", "2"]).succeeds();
    std::fs::remove_file(run["comparisons"].only()["candidate_path"].text()).unwrap();
    station.valctl(&["recheck", "2"]).exits(Exit::Inconclusive);
}

#[test]
fn a_recheck_refuses_a_workload_that_never_ran() {
    let station = Workstation::local();
    let load = |keys: &str| plan(&[("only", "")], keys);
    station.launch(&load("requests = 2")).succeeds();
    let recheck = |keys: &str| {
        station.write_plan("edited.toml", load(keys));
        station.valctl(&["recheck", "1", "--plan", "edited.toml"])
    };
    recheck("requests = 5000\nmax.latency_s = 60").exits(Exit::Usage).says("requests was 2, and is now 5000");
    recheck(&format!("requests = 2{}", TEAPOT.replace("teapot", "kettle")))
        .exits(Exit::Usage)
        .says("`kettle` never ran");
    assert_eq!(station.results("1")["checks"].items().len(), 0);
    recheck("requests = 2\nmax.latency_s = 60").succeeds().says("limit <= 60");
}

#[test]
fn a_recheck_takes_a_file_of_prompts_only_if_it_holds_what_was_sent_or_is_not_at_hand() {
    let station = Workstation::local();
    let asking =
        |file: &str| plan(&[("only", "")], &format!("prompts = '{file}'")).replace("prompt = \"A teapot\", ", "");
    let recheck = || station.valctl(&["recheck", "1", "--plan", "plan.toml"]);
    let file = station.write("prompts.txt", "A teapot\n");
    station.launch(&asking("prompts.txt")).succeeds();
    recheck().succeeds();
    station.write("prompts.txt", "A teapot\nA kettle\n");
    recheck().exits(Exit::Usage).says("A kettle");
    std::fs::remove_file(file).unwrap();
    recheck().succeeds();
    station.write_plan("plan.toml", asking("harder.txt"));
    recheck().exits(Exit::Usage).says("harder.txt");
}

#[test]
fn a_note_reaches_the_results_and_the_report_and_survives_a_recheck() {
    let station = Workstation::local();
    station.launch(&plan(&[("only", "")], "")).succeeds();
    station.valctl(&["note", "last", "The fan was at full speed."]).succeeds();
    station.valctl(&["note", "1", " "]).exits(Exit::Usage);
    station.valctl(&["note", "2", "No such run."]).exits(Exit::Usage);
    station.valctl(&["recheck", "1"]).succeeds();
    assert_eq!(station.results("1")["notes"].items(), ["The fan was at full speed."]);
    report(&station, &[]).says("- The fan was at full speed.");
}
