//! Judges all the samples of a case, the listed ones and the others.

use valctl_proto::event::Medium;
use valctl_proto::job::Amount;

use super::shares;
use super::text::Reading;
use crate::judge::evidence::CaseFacts;
use crate::judge::evidence::samples::Omitted;
use crate::judge::evidence::tally::Tally;
use crate::judge::figures::batches::Batch;
use crate::judge::parts::case::CaseContext;
use crate::judge::{Judge, Remarks};
use crate::model::{CaseResult, Finding, SampleResult};
use crate::text::count;

/// The text of one start's replies.
#[derive(Default)]
struct TextOfAStart {
    /// For each sending.
    readings: Vec<Vec<Reading>>,
    by_share: Vec<Finding>,
}

impl TextOfAStart {
    /// Loops and salad fail if there are too many, and otherwise warn.
    fn weigh(self, repeats: usize) -> impl Iterator<Item = Finding> {
        let excess = shares::excess(&self.readings, repeats);
        self.by_share.into_iter().map(move |finding| match &excess {
            Some(excess) => Finding { message: format!("{}; {excess}", finding.message), ..finding },
            None => finding.into_warning(),
        })
    }
}

impl Judge<'_> {
    /// Judges the samples of every round and probe, and lists them in `result`.
    pub fn batches<'a>(
        &self,
        whole: &CaseContext<'a>,
        result: &mut CaseResult,
        remarks: &mut Remarks,
    ) -> Vec<Batch<'a>> {
        let repeat = whole.variant.task(&whole.case.name).map_or(1, |task| task.repeat);
        let seeds = whole.case.seeds.as_ref().map_or(1, Vec::len);
        let repeats_of_a_prompt = if whole.case.amount == Amount::Grid { seeds * repeat as usize } else { 1 };
        let mut sendings = Vec::new();
        for start in whole.starts {
            let mut text = TextOfAStart::default();
            for facts in start.cases.get(&whole.case.name).into_iter().flatten() {
                let case = facts.probe.as_ref().map_or(whole.case, |probe| &probe.case);
                let context = CaseContext { case, ..whole.clone() };
                let mut tally = facts.tally.clone();
                let first = result.samples.len();
                for listed in &facts.listed {
                    let sample = self.sample(&context, facts, listed, &mut tally, remarks);
                    result.samples.push(SampleResult { round: self.has_rounds().then_some(start.round), ..sample });
                }
                let readings = self.read_text(&context, facts, &result.samples[first..], &mut text.by_share, remarks);
                shares::count(&readings, &mut result.text_replies);
                text.readings.push(readings);
                remarks.findings.extend(facts.omitted_findings.iter().map(|omitted| not_listed(whole, omitted)));
                let completed = facts.wall_s.is_some() && case.count(repeat).is_none_or(|due| tally.sent() >= due);
                sendings.push(Batch { round: start.round, case, facts, tally, completed });
            }
            remarks.findings.extend(text.weigh(repeats_of_a_prompt.max(1)));
        }
        note_what_was_not_kept(whole, &sendings, result, remarks);
        sendings
    }

    /// Gives the reading of each measured reply of one sending. `samples` are the results of its listed ones.
    fn read_text(
        &self,
        context: &CaseContext,
        facts: &CaseFacts,
        samples: &[SampleResult],
        by_share: &mut Vec<Finding>,
        remarks: &mut Remarks,
    ) -> Vec<Reading> {
        let mut readings = facts.readings.clone();
        for (listed, result) in facts.listed.iter().zip(samples).filter(|(listed, _)| listed.failure.is_none()) {
            let review = match &listed.unkept {
                Some(unkept) => unkept.review.clone(),
                None => self.review_files(context, &listed.sample, result),
            };
            if !listed.sample.warmup {
                readings[listed.first_reading..][..review.readings.len()].copy_from_slice(&review.readings);
            }
            let about_it = |finding| Finding { subject: context.subject.sample(Some(listed.id)), ..finding };
            remarks.findings.extend(review.findings.into_iter().map(about_it));
            by_share.extend(review.by_share.into_iter().map(about_it));
        }
        by_share.extend(facts.omitted_by_share.iter().map(|omitted| not_listed(context, omitted)));
        readings
    }
}

fn not_listed(context: &CaseContext, Omitted { first, times }: &Omitted) -> Finding {
    let message = format!("{} (in {} that are not listed)", first.message, count(*times as usize, "sample"));
    Finding { subject: context.subject.clone(), message, ..first.clone() }
}

fn note_what_was_not_kept(context: &CaseContext, all: &[Batch], result: &CaseResult, remarks: &mut Remarks) {
    let sum = |of: fn(&Tally) -> u64| all.iter().map(|sending| of(&sending.tally)).sum::<u64>();
    let kept = sum(|tally| tally.kept);
    let succeeded = sum(|tally| tally.succeeded);
    let outputs = || result.measured().flat_map(|sample| &sample.outputs);
    if kept == succeeded || outputs().all(|output| output.sha256.is_some()) {
        return;
    }
    let replies: usize = all.iter().map(|sending| sending.facts.readings.len()).sum();
    let all_were_read =
        outputs().all(|output| output.medium == Medium::Text) && result.text_replies.inspected == replies as u64;
    let ending = if all_were_read { "kept as files; every reply was inspected" } else { "kept and inspected" };
    remarks.caveat(format!("{}: the outputs of {kept} of {succeeded} samples were {ending}.", context.subject.label()));
}
