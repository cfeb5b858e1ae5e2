//! Findings that show only across samples or variants, each with a near miss; waivers; scorers.

use super::*;

fn child(name: &str, args: &str) -> String {
    format!("\n[[variant]]\nname = '{name}'\nfrom = 'base'\nargs = '{args}'\n")
}

fn scorer(script: &str) -> String {
    format!(
        "\n[[scorer]]\nname = 'clip'\nmetrics = ['clip']\ncommand = ['sh', '-c', {script:?}, '-', '{{{{output}}}}', '{{{{prompt}}}}']\n"
    )
}

#[test]
fn a_server_that_ignores_the_seed_is_noticed_and_repeats_of_one_seed_are_not() {
    let station = Workstation::local();
    let plan = plan(&[("fine", ""), ("deaf", "--fixed-seed 1")], "seeds = [1, 2]\nrepeat = 2");
    let run = station.launch(&plan).succeeds().run();
    assert_eq!(flagged(&run, "seed_ignored"), ["deaf"]);
    assert_eq!(run["findings"].only()["message"], "seeds 1 and 2 gave the same pixels");
}

#[test]
fn repeats_that_differ_are_noticed_by_their_pixels_and_not_by_their_bytes() {
    let station = Workstation::local();
    // Gives its flag the value 1, then 2.
    station.install("drifting", "#!/bin/sh\necho >> ~/count$4\nexec render.py \"$@\" $(wc -l < ~/count$4)\n");
    let run = SCRIPT.replace("render.py", "drifting");
    let variant = |flag| format!("[[variant]]\nname = '{flag}'\nrun = '{run} --{flag}'\n");
    let plan = variant("noise") + &variant("compression") + TEAPOT + "repeat = 2";
    let run = station.launch(&plan).succeeds().run();
    assert_ne!(picture(&run, "compression", 0), picture(&run, "compression", 1));
    assert_eq!(flagged(&run, "nondeterministic"), ["noise"]);
    findings(&run, "nondeterministic")[0]["message"].mentions("dB apart");
}

#[test]
#[ignore = "needs a test host"]
fn a_variant_that_changes_no_pixel_is_inert_unless_that_was_the_hope_or_it_saves_memory() {
    let host = TestHost::new();
    let station = host.workstation();
    let children = child("inert", "--compression 0")
        + &child("lean", "--vram 500")
        + &child("active", "--noise 1")
        + &child("hoped", "");
    let rest = children + &compare("base", "hoped") + "expect = 'same'" + &compare("base", "declared");
    let run = station.launch(&plan(&[("base", ""), ("declared", ""), ("unrelated", "")], &rest)).succeeds().run();
    assert_eq!(flagged(&run, "inert_variant"), ["declared", "inert"]);
    let headline = headline(&report(&station, &[]));
    headline.mentions("`declared` and `inert` changed no output");
    headline.mentions("`lean` passed with the same output as `base`, and takes 50% less VRAM");
}

#[test]
fn an_expectation_that_does_not_hold_fails() {
    let station = Workstation::local();
    let rest = compare("a", "b") + "expect = 'same'" + &compare("a", "c") + "expect = 'different'";
    let run = station.launch(&plan(&[("a", ""), ("b", "--noise 1"), ("c", "")], &rest)).exits(Exit::Failed);
    assert_eq!(run.run()["variants"].each("verdict"), ["pass", "fail", "fail"]);
}

#[test]
#[ignore = "needs a test host"]
fn an_unexplained_other_picture_is_inconclusive_and_never_said_to_work() {
    let host = TestHost::new();
    let station = host.workstation();
    let variants = [("base", ""), ("other", "--fixed-seed 9"), ("rough", "--noise 60"), ("meant", "--fixed-seed 8")];
    let rest =
        compare("base", "other") + &compare("base", "rough") + &compare("base", "meant") + "expect = 'different'";
    let run = station.launch(&plan(&variants, &rest)).exits(Exit::Inconclusive).run();
    assert_eq!(flagged(&run, "diverged"), ["other"]);
    assert_eq!(run["variants"].each("verdict"), ["pass", "inconclusive", "pass", "pass"]);
    let report = report(&station, &[]).says("The memory figure of `other`");
    headline(&report).mentions("`other` diverged from the baseline, so quality is not established");
}

#[test]
#[ignore = "slow"]
fn a_scorers_limit_settles_a_diverged_variant_and_a_broken_scorer_never_passes() {
    let station = Workstation::local();
    let with = |script: &str| {
        let rest = "min = { clip = 0.3 }".to_owned() + &compare("base", "other") + &scorer(script);
        station.launch(&plan(&[("base", ""), ("other", "--fixed-seed 9")], &rest))
    };
    let run =
        with(r#"test -s "$1" && test "$2" = 'A teapot' && echo loading && echo '{"clip": 0.31}'"#).succeeds().run();
    assert_eq!(run["variants"][1]["cases"][0]["samples"][0]["metrics"]["clip"], 0.31);
    headline(&report(&station, &[])).mentions("`other` passed by its scores, with output unlike the baseline's");
    with(r#"echo '{"clip": 0.29}'"#).exits(Exit::Failed);
    with(r#"echo '{"clip": 0.9}'; echo no weights >&2; exit 1"#).exits(Exit::Inconclusive).says("no weights");
    with(r#"echo '{"clip": "high"}'"#).exits(Exit::Inconclusive).says("no number");
}

#[test]
fn a_waiver_excuses_one_finding_in_one_case_and_its_reason_is_printed() {
    let station = Workstation::local();
    let waiver = "waive = { blank = 'the prompt asks for a black square' }\n";
    station.launch(&plan(&[("dark", "--picture black")], waiver)).succeeds();
    report(&station, &[]).says("waived: the prompt asks for a black square");
    let rest = waiver.to_owned() + &TEAPOT.replace("teapot", "kettle");
    let run = station.launch(&plan(&[("dark", "--picture black"), ("small", "--size 8x8")], &rest)).exits(Exit::Failed);
    let run = run.run();
    assert_eq!(run["variants"][0]["cases"].each("verdict"), ["pass", "fail"]);
    assert_eq!(run["variants"][1]["cases"].each("verdict"), ["fail", "fail"]);
}

#[test]
fn a_waiver_does_not_reach_a_variant_that_never_runs_its_case() {
    let station = Workstation::local();
    let rest = "waive = { inert_variant = 'known' }".to_owned()
        + &TEAPOT.replace("teapot", "kettle")
        + &child("covered", "")
        + &child("apart", "")
        + "cases = ['kettle']";
    let run = station.launch(&plan(&[("base", "")], &rest)).succeeds().run();
    assert_eq!(run["findings"].each("waived"), ["known".into(), Value::Null]);
}
