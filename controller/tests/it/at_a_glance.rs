//! The terminal and the draft lead with the answer, and stay short however large the run is.

use crate::support::*;

const CHAT: &str =
    "[[case]]\nname = 'chat'\nkind = 'chat'\nprompts = ['Why is the sky blue?']\nparams.temperature = 0\n";
const SOUND_SERVER: &str = "--cache off --word 'light ' --chunks 2";

fn without_folds(draft: &str) -> String {
    regex::Regex::new(r"(?s)<details>.*?</details>").unwrap().replace_all(draft, "").into_owned()
}

/// The lines that a reader sees before opening a fold.
fn lines_in_sight(draft: &str) -> usize {
    without_folds(draft).lines().filter(|line| !line.is_empty() && !line.starts_with("| ---")).count()
}

#[test]
fn seventeen_variants_fit_eighty_columns_and_one_command_stands_for_all() {
    let mut station = Workstation::local();
    station.set_env("COLUMNS", "80");
    let variants = format!(
        "[[variant]]\nname = 'v'\nmatrix.seqs = {:?}\nargs = '--max-num-seqs {{{{seqs}}}}'\n",
        Vec::from_iter(1..=17)
    );
    let plan = omni_plan(SOUND_SERVER, &[variants, format!("{CHAT}repeat = 4\nmax.latency_p50_s = 500\n")]);
    station.launch(&plan).succeeds();
    let main = station.valctl(&["results"]).succeeds().says("17 limits hold").never_says("\x1b").stdout;
    let all = station.valctl(&["results", "--all"]).succeeds().says("pass v[seqs=17], chat: latency_p50_s").stdout;
    assert!(main.lines().count() <= 40, "{main}");
    assert!([main, all].iter().flat_map(|text| text.lines()).all(|line| line.chars().count() <= 80));

    let draft =
        station.valctl(&["report"]).succeeds().says("with --max-num-seqs 17 in place of --max-num-seqs 1").stdout;
    assert_eq!(draft.matches("omni_model_server.py").count(), 1);
    assert!(draft.contains("```text\nWhy is the sky blue?\n```") && draft.contains("light light"), "{draft}");
}

#[test]
fn a_terminal_gets_colour_unless_it_declines() {
    let mut station = Workstation::local();
    station.launch(&plan(&[("black", "--picture black")], "")).exits(Exit::Failed);
    station.at_a_terminal(&["results"]).finish().says("Run 1: \x1b[31m\x1b[1mFAIL");
    station.set_env("NO_COLOR", "1");
    station.at_a_terminal(&["results"]).finish().says("Run 1: FAIL").never_says("\x1b");
}

#[test]
#[ignore = "slow"]
fn a_sweep_of_four_variants_and_72_cells_fits_one_comment_and_its_failures_stay_in_sight() {
    let station = Workstation::local();
    let variants = "[[variant]]\nname = 'the-server'\nmatrix.seqs = [1, 2, 3]\nargs = '--max-num-seqs {{seqs}}'\n\
        [[variant]]\nname = 'broken-late'\nargs = '--fail http --fail-after 284'\n";
    let sweep = "requests = 4\nmax.latency_p50_s = 500\n\
        matrix = { concurrency = [1, 2, 3, 4], top_k = [1, 2, 3, 4, 5, 6], frequency_penalty = [0, 1, 2] }\n\
        [[compare]]\nbaseline = 'the-server[seqs=1]'\nmin.word_agreement = 0.5\n";
    station.launch(&omni_plan(SOUND_SERVER, &[variants.into(), format!("{CHAT}{sweep}")])).exits(Exit::Failed);
    let draft =
        station.valctl(&["report"]).succeeds().says("did not fit into one comment").never_says("warning:").stdout;
    assert!(draft.chars().count() <= 65_536);
    let in_sight = without_folds(&draft);
    assert!(in_sight.contains("| fail · 0/4 ok |") && lines_in_sight(&draft) < 110, "{in_sight}");
    station.valctl(&["report", "--format", "html"]).succeeds().never_says("did not fit");
}

#[test]
fn the_draft_of_a_check_fits_one_screen_before_its_folds() {
    let station = Workstation::local();
    station.valctl(&["check", "--cpu", "--", "conforming_server.py", "--port", "{{port}}"]).succeeds();
    let draft = station.valctl(&["report"]).succeeds().says("The run took").stdout;
    assert!(lines_in_sight(&draft) <= 20, "{draft}");
}

#[test]
fn a_figure_and_a_limit_are_each_stated_once_and_a_junit_suite_keeps_its_name() {
    let station = Workstation::local();
    let rest = "[[compare]]\nbaseline = 'a'\nmin.psnr_db = 90\n";
    station.launch(&format!("rounds = 2\n{}", plan(&[("a", ""), ("b", "--noise 3")], rest))).exits(Exit::Failed);
    let draft = station.valctl(&["report"]).succeeds().stdout;
    assert_eq!([draft.matches("latency p50, s").count(), draft.matches("limit >= 90").count()], [1, 1], "{draft}");
    station.valctl(&["results", "--format", "junit"]).succeeds().says("<testsuite name=\"test\"");
}

#[test]
fn progress_has_the_round_the_variant_current_figures_and_the_time_left() {
    let station = Workstation::local();
    let variants = [("a", ""), ("b", "--fail hang --fail-after 3")];
    station.write_plan("plan.toml", format!("rounds = 2\n{}", plan(&variants, "requests = 6")));
    station.valctl(&["launch", "plan.toml", "--detach"]).succeeds();
    let place = "round 1/2, variant 2/2 b, teapot, 3/6 done";
    wait_until(place, || station.valctl(&["status", "1"]).stdout.contains(place));
    station.valctl(&["status", "1"]).says("latency 0.").says("left");
    station.at_a_terminal(&["attach", "1"]).expect(place).expect("left | latency").press("\x03");
    station.valctl(&["report", "last"]).exits(Exit::Usage).says("run 1 is still running");
    station.valctl(&["cancel", "1"]).succeeds();
}

#[test]
fn what_fails_the_run_and_what_the_author_wrote_stay_in_sight_among_many_allowed_failures() {
    let station = Workstation::local();
    let cases = "allow_failure = ['http']\nmatrix.steps = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]\n\
        [[case]]\nname = 'gate'\nkind = 'image'\nparams = { prompt = 'x', size = '64x48' }\nmax.latency_s = 1e-9\n\
        allow_failure = ['http']\n[report]\ncaveats = ['The weights are dummies.']";
    let variants = [("a", "--fail http"), ("b", "--fail http"), ("c", "--fail http"), ("sound", "")];
    station.launch(&plan(&variants, cases)).exits(Exit::Failed);
    let in_sight = without_folds(&station.valctl(&["report"]).succeeds().stdout);
    for line in ["sound, gate missed a limit", "| fail · ", "The weights are dummies."] {
        assert!(in_sight.contains(line), "{line}: {in_sight}");
    }
}

#[test]
fn a_ranking_tells_of_a_loosened_limit() {
    let station = Workstation::local();
    let rest = "max.latency_s = { value = 500, reason = 'a slow disk' }\n[rank]\nby = 'latency_p50_s'";
    station.launch(&format!("rounds = 2\n{}", plan(&[("a", ""), ("b", "--noise 1")], rest)));
    station.valctl(&["results"]).says("a slow disk");
    assert!(without_folds(&station.valctl(&["report"]).stdout).contains("loosened: a slow disk"));
}
