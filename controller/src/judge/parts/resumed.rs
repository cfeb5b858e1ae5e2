//! What a run with rounds takes over from the run that it resumes.

use valctl_proto::metric;

use super::case::CaseContext;
use crate::judge::{Judge, Remarks};
use crate::model::{CaseResult, Check, EARLIER_ROUNDS, SampleResult, Verdict};

impl Judge<'_> {
    /// The whole rounds count as this run's own. A miss or a bad output counts even in a round that is run again.
    pub fn add_resumed_rounds(&self, context: &CaseContext, result: &mut CaseResult, remarks: &mut Remarks) {
        if !self.has_rounds() {
            return;
        }
        let Some(run) = self.inputs.resumed.first() else { return };
        let Some(earlier) = run.variant(&context.variant.name).and_then(|variant| variant.case(&result.name)) else {
            return;
        };
        let is_kept = |round: u32| round < self.plan().job.first_round;
        if is_kept(1) {
            result.rounds.splice(..0, earlier.rounds.iter().filter(|round| is_kept(round.round)).cloned());
            for doubt in &earlier.doubts {
                context.doubt(result, doubt.clone());
            }
        }
        let counts = |sample: &&SampleResult| match &sample.error {
            Some(error) => !error.allowed && sample.round.is_some_and(is_kept),
            None => sample.verdict == Verdict::Fail || sample.round.is_some_and(is_kept),
        };
        let is_carried = |check: &&Check| {
            let has_too_little_capacity = check.metric == metric::CAPACITY && check.outcome == Verdict::Fail;
            check.subject == context.subject && (check.metric == EARLIER_ROUNDS || has_too_little_capacity)
        };
        let of_samples = earlier.samples.iter().filter(counts).map(|sample| sample.verdict);
        let of_checks = run.checks.iter().filter(is_carried).map(|check| check.outcome);
        if let Some(outcome) = of_samples.chain(of_checks).max().filter(|worst| *worst != Verdict::Pass) {
            let subject = context.subject.clone();
            let note = Some(format!("some of them did not pass; see run {}", run.id));
            remarks.checks.push(Check { subject, metric: EARLIER_ROUNDS.into(), outcome, note, ..Check::default() });
        }
    }
}
