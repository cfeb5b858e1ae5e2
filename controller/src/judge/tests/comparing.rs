//! How a candidate's outputs are paired with a baseline's.

use super::*;
use crate::model::Pairing;

const ROME: Reply = Ok(("Rome.", 1.0));

fn compared(keys: &str, a: &[Reply], b: &[Reply]) -> RunResult {
    story(&format!("allow_failure = ['http']\n[[compare]]\nbaseline = 'a'\n{keys}")).replies(a, b).judged()
}

#[test]
fn outputs_pair_by_seed() {
    let equal = |b| Vec::from_iter(compared("", &[PARIS, ROME], b).pairs().map(|pair| pair.identical));
    assert_eq!(equal(&[PARIS, ROME]), [true, true]);
    assert_eq!(equal(&[ROME, ROME]), [false, true]);
}

#[test]
fn one_differing_pair_fails_expect_same() {
    let run = compared("expect = 'same'", &[PARIS; 2], &[PARIS, ROME]);
    let verdicts = Vec::from_iter(run.pairs().map(|pair| pair.verdict.unwrap()));
    assert_eq!((run.verdict, verdicts), (Some(Verdict::Fail), vec![Verdict::Pass, Verdict::Fail]));
}

#[test]
fn a_ratio_is_of_the_two_medians() {
    let run = compared("max.latency_ratio = 1.8", &[PARIS; 2], &[Ok(("Paris.", 1.0)), Ok(("Paris.", 3.0))]);
    assert_eq!((run.checks[0].value, run.checks[0].outcome), (Some(2.0), Verdict::Fail));
}

#[test]
fn a_baseline_that_failed_as_allowed_is_not_compared_and_any_other_is_missing() {
    let status = |kind| compared("", &[PARIS, Err(kind)], &[PARIS; 2]).comparisons[0].pairs[1].status;
    assert_eq!([FailureKind::Http, FailureKind::Crash].map(status), [Pairing::NotCompared, Pairing::MissingBaseline]);
}

#[test]
fn meeting_a_limit_against_a_blank_baseline_proves_nothing() {
    let run = compared("expect = 'different'", &[Ok(("", 1.0)); 2], &[PARIS; 2]);
    assert_eq!((run.checks[0].outcome, run.variants[1].verdict), (Verdict::Inconclusive, Verdict::Inconclusive));
}
