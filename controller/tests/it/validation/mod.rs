//! A whole validation from one plan: what runs, how it is judged, and the comment at the end.

mod baselines;
mod commands;
mod exports;
mod patterns;
mod pins;
mod recheck;
mod reports;
mod shipped;

use serde_json::Value;

use crate::support::*;

/// A `run` command that draws what the stand-in server draws.
const SCRIPT: &str = "render.py {{output}} {{prompt}} {{seed}}";

/// Gives the host the venv, clone, weights and baselines that `../../host/qwen_box.py` describes.
fn furnish(host: &TestHost) {
    host.write("setup/qwen_model.py", include_str!("../../host/qwen_model.py"));
    host.write("setup/qwen_box.py", include_str!("../../host/qwen_box.py"));
    host.as_user("/usr/bin/python3 setup/qwen_box.py");
}

fn findings<'a>(run: &'a Value, kind: &str) -> Vec<&'a Value> {
    run["findings"].items().iter().filter(|finding| finding["kind"] == kind).collect()
}

/// The variants that have a finding of this kind.
fn flagged<'a>(run: &'a Value, kind: &str) -> Vec<&'a str> {
    let mut names: Vec<&str> = findings(run, kind).iter().map(|finding| finding["variant"].text()).collect();
    names.dedup();
    names
}

/// A `[[compare]]` table. Keys that follow it still belong to it.
fn compare(baseline: &str, candidate: &str) -> String {
    let baseline = if baseline.starts_with('{') { baseline.to_owned() } else { format!("{baseline:?}") };
    format!("\n[[compare]]\nbaseline = {baseline}\ncandidate = {candidate:?}\n")
}

/// The first output of a variant's first case.
fn picture(run: &Value, variant: &str, sample: usize) -> Vec<u8> {
    let samples = &run["variants"].named(variant)["cases"][0]["samples"];
    std::fs::read(samples[sample]["outputs"][0]["path"].text()).unwrap()
}

#[track_caller]
fn report(station: &Workstation, which: &[&str]) -> Outcome {
    station.valctl(&[&["report"], which].concat()).succeeds()
}

#[track_caller]
fn headline(report: &Outcome) -> Value {
    report.stdout.lines().find(|line| line.starts_with("**Verdict")).unwrap_or_else(|| panic!("{report}")).into()
}
