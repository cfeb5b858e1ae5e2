//! The draft comment: which runs stand in it, what it hides, and what is written beside it.

use super::*;

fn of_issue(issue: u32, variants: &[(&str, &str)], rest: &str) -> String {
    format!("issue = {issue}\n{}", plan(variants, rest))
}

#[test]
#[ignore = "needs a test host"]
fn a_newer_run_replaces_only_what_it_ran_again() {
    let host = TestHost::new();
    let station = host.workstation();
    let said = || report(&station, &["--issue", "7"]);
    station.launch(&of_issue(7, &[("bf16", ""), ("fp8", "--alpha collapsed")], "")).exits(Exit::Failed);
    station.launch(&of_issue(8, &[("fp8", "")], "")).succeeds();
    station.launch(&of_issue(7, &[("bf16", "")], "")).succeeds();
    headline(&said()).mentions("Verdict: fail.** On Stand-in GPU 24GB: `fp8` gave bad output (transparent)");
    station.launch(&of_issue(7, &[("fp8", "")], "")).succeeds();
    let mended = said().never_says("(transparent)").says("| bf16 | 3 | passed").says("| fp8 | 4 | passed");
    headline(&mended).mentions("Verdict: pass");
    station.launch(&of_issue(7, &[("fp8", "--start exit")], "")).exits(Exit::Failed);
    headline(&said()).mentions("Verdict: fail");
}

#[test]
#[ignore = "needs a test host"]
fn running_one_case_again_does_not_hide_the_failure_of_another() {
    let host = TestHost::new();
    let station = host.workstation();
    let broken = TEAPOT.replace("teapot", "kettle").replace("size =", "behave = { picture = 'black' }, size =");
    station.launch(&of_issue(7, &[("only", "")], &broken)).exits(Exit::Failed);
    station.valctl(&["launch", "plan.toml", "--case", "teapot"]).succeeds();
    let report = report(&station, &["--issue", "7"]);
    headline(&report).mentions("Verdict: fail.** On Stand-in GPU 24GB: `only` gave bad output (blank).");
    report.never_says("| only | 2 | passed |");
}

#[test]
fn a_run_with_other_vars_or_another_model_stands_beside_the_one_before() {
    let station = Workstation::local();
    let sized = of_issue(7, &[("only", "--size {{size}}")], "").replace("issue", "vars.size = '32x32'\nissue");
    station.launch(&sized).exits(Exit::Failed);
    station.valctl(&["launch", "plan.toml", "--var", "size=64x48"]).succeeds();
    let both = report(&station, &["--issue", "7"]).says("### test (size=32x32)").says("### test (size=64x48)");
    headline(&both).mentions("Verdict: fail");
    both.never_says("By GPU");

    // The large model's server never starts, so only its command names it.
    station.launch(&of_issue(8, &[("only", "--model 70b --start exit")], "")).exits(Exit::Failed);
    station.launch(&of_issue(8, &[("only", "--model 1b")], "")).succeeds();
    headline(&report(&station, &["--issue", "8"])).mentions("Verdict: fail.** For test (model 70b)");
    station.launch(&of_issue(8, &[("only", "--model 70b")], "")).succeeds();
    headline(&report(&station, &["--issue", "8"]).says("### test (model 1b)")).mentions("Verdict: pass");
}

#[test]
fn a_pass_replaces_a_failure_only_on_the_same_seeds_and_discloses_it() {
    let station = Workstation::local();
    station.launch(&of_issue(7, &[("fp8", "--alpha collapsed")], "seeds = [1]")).exits(Exit::Failed);
    station.launch(&of_issue(7, &[("fp8", "")], "seeds = [2]")).succeeds();
    let kept = report(&station, &["--issue", "7"]).says("in run 1, which still counts, as run 2 did other work.");
    headline(&kept).mentions("Verdict: fail");
    for seeds in ["seeds = [1]", "seeds = [1]", "seeds = [2]"] {
        station.launch(&of_issue(7, &[("fp8", "")], seeds)).succeeds();
    }
    let fixed = report(&station, &["--issue", "7"]).says("`fp8`, teapot did not pass in run 1, which run 5 replaces.");
    headline(&fixed).mentions("Verdict: pass");
}

#[test]
#[ignore = "needs a test host"]
fn plans_of_one_issue_get_a_section_each_under_the_worst_verdict() {
    let host = TestHost::new();
    let station = host.workstation();
    station.launch(&of_issue(7, &[("a", "--fail http")], "")).exits(Exit::Failed);
    station.launch(&of_issue(7, &[("a", "")], "").replace("\"test\"", "\"second\"")).succeeds();
    let report = report(&station, &["--issue", "7"]).says("### test on").says("### second on");
    headline(&report).mentions("Verdict: fail");
    station.valctl(&["report", "--issue", "9"]).exits(Exit::Usage);
}

#[test]
#[ignore = "needs a test host"]
fn homes_names_addresses_and_secrets_stay_out_of_the_comment() {
    let host = TestHost::new();
    let mut station = host.workstation();
    station.set_env("HF_TOKEN", "a-very-private-word");
    let step = "[[step]]\nname = 'leak'\ncommand = ['sh', '-c', 'echo $HF_TOKEN $HOME; exit 1']";
    let flags = "--record ~/seen --ignore --api-key typed-in-plainly --peer 192.0.2.7:80";
    station.launch(&format!("secret_env = ['HF_TOKEN']\n{}", plan(&[("a", flags)], step))).exits(Exit::Failed);
    let home = host.path("").display().to_string();
    let own = station.path("").display().to_string();
    station.valctl(&["note", "1", &format!("tester on testhost copied {home}x to {own}y")]).succeeds();
    let report = report(&station, &[]).says("--record ~/seen").says("--api-key ***");
    let private = ["a-very-private-word", "typed-in-plainly", "192.0.2.7", "tester", "testhost", &home, &own];
    private.into_iter().fold(report, Outcome::never_says);
}

#[test]
fn renders_are_written_beside_the_comment_and_named_in_it() {
    let station = Workstation::local();
    let run = station.launch(&plan(&[("bf16", ""), ("fp8", "--alpha collapsed")], "")).exits(Exit::Failed).run();
    let written = station.valctl(&["report", "1", "-o", "out/draft.md", "--json"]).succeeds().json();
    assert_eq!(written["renders"].items(), ["out/draft-bf16-teapot-42.png", "out/draft-fp8-teapot-42.png"]);
    assert_eq!(std::fs::read(station.path("out/draft-fp8-teapot-42.png")).unwrap(), picture(&run, "fp8", 0));
    assert!(station.read("out/draft.md").contains("`draft-fp8-teapot-42.png`: fp8, teapot, seed 42 (fail)"));
    station.valctl(&["report", "1", "-o", "out"]).exits(Exit::Usage);
}
