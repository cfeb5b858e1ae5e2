//! Judges all the samples of a case, the listed ones and the others.

use super::text;
use crate::judge::evidence::tally::Tally;
use crate::judge::figures::sendings::Sending;
use crate::judge::parts::case::CaseContext;
use crate::judge::{Judge, Remarks};
use crate::model::{CaseResult, Finding, FindingKind, SampleResult};
use crate::text::count;

impl Judge<'_> {
    /// Judges the samples of every round and probe, and lists them in `result`.
    pub fn sendings<'a>(
        &self,
        whole: &CaseContext<'a>,
        result: &mut CaseResult,
        remarks: &mut Remarks,
    ) -> Vec<Sending<'a>> {
        let repeat = whole.variant.task(&whole.case.name).map_or(1, |task| task.repeat);
        let (mut sendings, mut degenerate) = (Vec::new(), Vec::new());
        for start in whole.starts {
            for facts in start.cases.get(&whole.case.name).into_iter().flatten() {
                let case = facts.probe.as_ref().map_or(whole.case, |probe| &probe.case);
                let (context, mut tally) = (CaseContext { case, ..whole.clone() }, facts.tally.clone());
                for listed in &facts.listed {
                    let sample = self.sample(&context, facts, listed, &mut tally, remarks);
                    degenerate.extend(self.degenerate_text(&context, &listed.sample, &sample));
                    result.samples.push(SampleResult { round: self.has_rounds().then_some(start.round), ..sample });
                }
                let completed = facts.wall_s.is_some() && case.count(repeat).is_none_or(|due| tally.sent() >= due);
                sendings.push(Sending { round: start.round, case, facts, tally, completed });
            }
        }
        remarks.findings.extend(text::weigh(degenerate, result));
        note_what_was_not_listed(whole, &sendings, result, remarks);
        if whole.case.is_load_test() {
            // A load test is about time, and `max_tokens` is there to cut its replies.
            let of_the_case = remarks.findings.iter_mut().filter(|found| found.subject.sample(None) == whole.subject);
            for found in of_the_case.filter(|found| found.kind == FindingKind::NoAnswer && !found.fails()) {
                *found = found.clone().into_warning();
            }
        }
        sendings
    }
}

fn note_what_was_not_listed(context: &CaseContext, all: &[Sending], result: &CaseResult, remarks: &mut Remarks) {
    for (finding, times) in all.iter().flat_map(|sending| &sending.facts.omitted_findings) {
        let message = format!("{} (in {} that are not listed)", finding.message, count(*times as usize, "sample"));
        remarks.findings.push(Finding { subject: context.subject.clone(), message, ..finding.clone() });
    }
    let sum = |of: fn(&Tally) -> u64| all.iter().map(|sending| of(&sending.tally)).sum::<u64>();
    let (kept, succeeded) = (sum(|tally| tally.kept), sum(|tally| tally.succeeded));
    let unkept = result.measured().any(|sample| sample.outputs.iter().any(|output| output.sha256.is_none()));
    if kept < succeeded && unkept {
        let place = context.subject.label();
        remarks.caveat(format!("{place}: the outputs of {kept} of {succeeded} samples were kept and inspected."));
    }
}
