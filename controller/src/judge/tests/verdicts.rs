//! How errors, limits and findings become verdicts, and the reasons that go with them.

use super::*;
use crate::model::{Cause, Reasons, Standing};

#[test]
fn a_blank_reply_fails_its_sample_and_all_that_holds_it_and_nothing_else() {
    let run = story("").replies(&[PARIS; 2], &[PARIS, Ok(("", 1.0))]).judged();
    let sound = &run.variants[0];
    let blank = &run.variants[1];
    assert_eq!((run.verdict, sound.verdict, blank.verdict), (Some(Verdict::Fail), Verdict::Pass, Verdict::Fail));
    assert_eq!(
        Vec::from_iter(blank.cases[0].samples.iter().map(|sample| sample.verdict)),
        [Verdict::Pass, Verdict::Fail]
    );
    assert_eq!((&sound.standing, blank.standing.text()), (&Standing::Works, "gave bad output (blank)"));
    assert_eq!(blank.cases[0].why.cause, Some(Cause::Finding(FindingKind::Blank)));
    assert_eq!(run.why, ["b, one blank: it has no text"]);
}

#[test]
fn a_waived_finding_passes_and_is_still_named() {
    let run = story("waive.blank = 'silence is the test'").replies(&[PARIS; 2], &[Ok(("", 1.0)); 2]).judged();
    assert_eq!((run.verdict, run.variants[1].standing.text()), (Some(Verdict::Pass), "passed with a waiver (blank)"));
}

#[test]
fn an_allowed_failure_fails_where_it_happened_and_does_not_count_against_the_run() {
    let replies = |kind| story("allow_failure = ['http']").replies(&[PARIS; 2], &[Err(kind); 2]).judged();
    let run = replies(FailureKind::Http);
    assert_eq!((run.verdict, run.variants[1].verdict), (Some(Verdict::Pass), Verdict::Fail));
    assert!(matches!(run.variants[1].standing, Standing::Cannot(_)));
    assert_eq!(replies(FailureKind::Timeout).verdict, Some(Verdict::Fail));
}

#[test]
fn a_run_in_which_nothing_succeeded_is_inconclusive_even_if_the_plan_allows_that() {
    let refused = [Err(FailureKind::Http); 2];
    assert_eq!(story("allow_failure = true").replies(&refused, &refused).verdict(), Verdict::Inconclusive);
}

#[test]
fn a_limit_on_each_sample_shows_the_worst_and_counts_the_misses() {
    let run = story("max.latency_s = 2").replies(&[PARIS; 2], &[Ok(("Paris.", 3.0)), Ok(("Paris.", 2.0))]).judged();
    assert_eq!(run.variants[1].cases[0].why.lines, ["latency_s 3.00, limit <= 2; 1 of 2 missed"]);
    assert_eq!(run.variants[1].standing.text(), "missed the limit on `latency_s`");
}

#[test]
fn what_was_not_measured_or_not_read_never_passes() {
    assert_eq!(story("max.ttft_s = 9").replies(&[PARIS; 2], &[PARIS; 2]).verdict(), Verdict::Inconclusive);
    assert_eq!(story("").replies(&[PARIS; 2], &[PARIS, Ok(("lost", 1.0))]).verdict(), Verdict::Inconclusive);
    assert_eq!(story("").replies(&[PARIS; 2], &[PARIS]).verdict(), Verdict::Inconclusive);
}

#[test]
fn a_loosened_limit_expires_by_the_date_that_the_judge_is_given() {
    let expires = |until: &str| {
        let limit = format!("max.latency_s = {{ value = 2, reason = 'slow', until = {until} }}");
        let run = story(&limit).replies(&[PARIS; 2], &[PARIS; 2]).judged();
        run.findings.iter().any(|found| found.kind == FindingKind::LimitExpired)
    };
    assert_eq!(["2026-12-31", "2027-01-01"].map(expires), [true, false]);
}

#[test]
fn each_start_of_a_variant_keeps_its_own_evidence() {
    let story = story("").replies(&[PARIS; 2], &[PARIS; 2]).start("a", &[("one", &[PARIS])], None);
    let mut evidence = Evidence::default();
    for event in &story.events {
        evidence.add(0, event.clone(), &story.plan);
    }
    let samples = evidence.variants["a"].iter().map(|start| (start.id, start.cases["one"][0].listed.len()));
    assert_eq!(Vec::from_iter(samples), [(StartId(1), 2), (StartId(3), 1)]);
}

#[test]
fn reasons_are_stored_beside_the_json_and_not_in_it() {
    let run = story("").replies(&[PARIS; 2], &[Ok(("", 1.0)); 2]).judged();
    let mut read: RunResult = serde_json::from_value(serde_json::json!(run)).unwrap();
    assert!(read.why.is_empty());
    serde_json::from_value::<Reasons>(serde_json::json!(Reasons::of(&run))).unwrap().give_to(&mut read);
    assert_eq!(format!("{read:?}"), format!("{run:?}"));
}
