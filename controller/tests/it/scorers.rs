//! Scorers that take a baseline or a whole batch, and limits on their means.

use crate::support::*;

/// Scores a prompt's length, weighted by that length, and notes each of its starts.
const BATCH: &str = r#"#!/usr/bin/env python3
import json, sys
print("started", file=open("starts", "a"))
print("A notice from a library")
for line in sys.stdin.readlines()[int(sys.argv[1]):]:
    length = len(json.loads(line)["prompt"])
    print(json.dumps({"length": length, "length_weight": length}))
"#;

fn batch_plan(skipped_lines: usize) -> String {
    let case = "[[case]]\nname = 'text'\nkind = 'chat'\nprompts = ['a', 'bbb']\nmax.length_mean = 2.5\n";
    let scorer =
        format!("[[scorer]]\nname = 's'\ncommand = 'lengths {skipped_lines}'\nbatch = true\nmetrics = ['length']\n");
    omni_plan("", &[case.into(), scorer])
}

#[test]
fn a_batch_scorer_starts_once_and_its_mean_is_weighted() {
    let station = Workstation::local();
    station.install("lengths", BATCH);
    let run = station.launch(&batch_plan(0)).succeeds().run();
    assert_eq!(run["checks"].only()["value"], 2.5);
    assert_eq!(station.read("starts"), "started\n");
}

#[test]
fn a_batch_scorer_that_skips_a_line_scores_nothing() {
    let station = Workstation::local();
    station.install("lengths", BATCH);
    let run = station.launch(&batch_plan(1)).exits(Exit::Inconclusive).run();
    run["caveats"][0].mentions("1 line of JSON for 2 outputs");
}

#[test]
fn a_scorer_with_a_baseline_scores_pairs() {
    let station = Workstation::local();
    station.install("growth", "#!/bin/sh\necho \"{\\\"growth\\\": $(($(wc -c <$1) - $(wc -c <$2)))}\"\n");
    let tables = [
        "[[variant]]\nname = 'a'\n[[variant]]\nname = 'b'\nargs = ['--word', 'longer ']\n".into(),
        omni_case("text", "chat", "", ""),
        "[[compare]]\nbaseline = 'a'\nmax.growth_mean = 9\n".into(),
        "[[scorer]]\nname = 's'\ncommand = 'growth {{output}} {{baseline}}'\nmetrics = ['growth']\n".into(),
    ];
    let run = station.launch(&omni_plan("", &tables)).exits(Exit::Failed).run();
    assert_eq!(run["checks"].only()["value"], 10.0);
}
