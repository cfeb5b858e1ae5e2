//! The failures of a run that a bug report can be about, and the requests that belong to each.

use valctl_proto::job::Kind;

use crate::model::{CaseResult, Error, Finding, RunResult, SampleResult, TestOutcome, TestResult, VariantResult};
use crate::view::samples::findings_by_sample;

/// The most requests that are sent for one that failed under load.
const MAX_TOGETHER: usize = 64;

#[derive(Clone, Copy)]
pub enum Symptom<'a> {
    /// The server did not start, died or hung.
    Server(&'a Error),
    Request(&'a Error),
    Test(&'a TestResult),
    Reply(&'a Finding),
}

pub struct Fault<'a> {
    pub symptom: Symptom<'a>,
    pub variant: &'a VariantResult,
    pub case: Option<&'a CaseResult>,
    /// The sample that shows it.
    pub sample: Option<&'a SampleResult>,
    /// Whether the plan allows it, or a test or a search provoked it.
    pub is_allowed: bool,
}

/// Variant by variant, with what explains the most first.
pub fn faults(run: &RunResult) -> Vec<Fault<'_>> {
    let findings = findings_by_sample(run);
    let mut faults = Vec::new();
    for variant in &run.variants {
        if let Some(error) = &variant.error {
            let (case, sample) = last_straw(variant).unzip();
            faults.push(Fault { symptom: Symptom::Server(error), variant, case, sample, is_allowed: error.allowed });
        }
        for case in &variant.cases {
            let mut add = |symptom, sample, is_allowed| {
                faults.push(Fault { symptom, variant, case: Some(case), sample, is_allowed });
            };
            for test in case.tests.iter().filter(|test| test.outcome == TestOutcome::Fail) {
                let shown_by = test.failed_sample.or(test.samples.last().copied());
                add(Symptom::Test(test), case.samples.iter().find(|sample| Some(sample.id) == shown_by), false);
            }
            for sample in &case.samples {
                if let Some(error) = &sample.error {
                    add(Symptom::Request(error), Some(sample), error.allowed);
                } else if let Some(found) = findings.get(&sample.id).into_iter().flatten().find(|found| found.fails()) {
                    add(Symptom::Reply(found), Some(sample), false);
                }
            }
        }
    }
    faults
}

/// The first sent of the requests that were failing when the server was lost.
fn last_straw(variant: &VariantResult) -> Option<(&CaseResult, &SampleResult)> {
    let all = variant.cases.iter().flat_map(|case| case.samples.iter().map(move |sample| (case, sample)));
    let (case, last) = all.max_by_key(|(_, sample)| sample.id)?;
    let failing = case.samples.iter().filter(|sample| sample.error.is_some() && sample.done_s >= last.sent_s);
    Some((case, failing.min_by(|a, b| a.sent_s.total_cmp(&b.sent_s))?))
}

impl Fault<'_> {
    pub fn error(&self) -> Option<&Error> {
        match self.symptom {
            Symptom::Server(error) | Symptom::Request(error) => Some(error),
            Symptom::Test(_) | Symptom::Reply(_) => self.sample?.error.as_ref(),
        }
    }

    /// The numbers of the samples to send again: a whole test, or one request and those that ran beside it.
    pub fn samples_to_send(&self) -> Vec<u64> {
        let Some((case, sample)) = self.case.zip(self.sample) else { return Vec::new() };
        if let Some(question) = &sample.question {
            let is_of_the_test = |other: &&SampleResult| {
                other.round == sample.round && other.question.as_ref().is_some_and(|own| own.test == question.test)
            };
            return case.samples.iter().filter(is_of_the_test).map(|other| other.id).collect();
        }
        // A server refuses a request as too long or malformed whatever else it is doing.
        let was_refused = sample.error.as_ref().is_some_and(|error| error.message.starts_with("HTTP 400"));
        if was_refused || case.kind == Some(Kind::Command) {
            return vec![sample.id];
        }
        // The most load that it met: what was in flight when it was sent, or when one of the others was.
        let overlaps = |other: &&SampleResult| other.sent_s < sample.done_s && sample.sent_s < other.done_s;
        let beside = Vec::from_iter(case.samples.iter().filter(|other| other.id != sample.id).filter(overlaps));
        let in_flight = |at_s: f64| beside.iter().filter(move |other| (other.sent_s..other.done_s).contains(&at_s));
        let moments = beside.iter().map(|other| other.sent_s.max(sample.sent_s));
        let busiest_s = moments.max_by_key(|&at_s| in_flight(at_s).count()).unwrap_or(sample.sent_s);
        [sample.id].into_iter().chain(in_flight(busiest_s).map(|other| other.id)).take(MAX_TOGETHER).collect()
    }
}

#[cfg(test)]
mod tests {
    use valctl_proto::event::FailureKind;

    use super::*;

    /// A run whose one case has a sample for each span, numbered from 1. Those in `failed` have this error.
    fn run_of(spans_s: &[(f64, f64)], failed: &[u64], message: &str) -> RunResult {
        let error = serde_json::json!({ "kind": FailureKind::Http, "message": message, "allowed": false });
        let error: Error = serde_json::from_value(error).unwrap();
        let sample = |(id, &(sent_s, done_s)): (u64, &(f64, f64))| {
            let error = failed.contains(&id).then(|| error.clone());
            SampleResult { id, sent_s, done_s, error, ..SampleResult::default() }
        };
        let case = CaseResult { samples: (1..).zip(spans_s).map(sample).collect(), ..CaseResult::default() };
        RunResult { variants: vec![VariantResult { cases: vec![case], ..Default::default() }], ..Default::default() }
    }

    #[test]
    fn a_request_goes_with_the_most_that_ran_beside_it_at_one_time_unless_it_was_refused() {
        let spans_s = [(0.0, 1.0), (1.0, 3.0), (3.0, 5.0), (4.0, 6.0), (2.0, 9.0), (9.0, 10.0)];
        assert_eq!(faults(&run_of(&spans_s, &[5], "HTTP 500: no"))[0].samples_to_send(), [5, 3, 4]);
        assert_eq!(faults(&run_of(&spans_s, &[5], "HTTP 400: no"))[0].samples_to_send(), [5]);
    }

    #[test]
    fn a_lost_server_is_reported_with_the_first_request_that_it_left_unanswered() {
        let mut run = run_of(&[(0.0, 1.0), (3.0, 9.0), (2.0, 9.0), (4.0, 9.0)], &[1, 2, 3, 4], "no reply");
        run.variants[0].error = run.variants[0].cases[0].first_error().cloned();
        assert_eq!(faults(&run)[0].samples_to_send(), [3, 2, 4]);
    }
}
