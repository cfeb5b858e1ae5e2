//! Adds a sample to its case's totals, and decides whether it is also listed.

use std::hash::{DefaultHasher, Hash, Hasher};

use valctl_proto::event::{Medium, Sample};
use valctl_proto::metric::{self, Tag};

use super::diagnosis::Diagnosis;
use super::{Evidence, Listed, UnkeptReply, last_batch, name_the_only_card};
use crate::judge::figures::graded::Marks;
use crate::judge::outputs;
use crate::judge::outputs::review::Review;
use crate::judge::outputs::text::Reading;
use crate::model::Finding;
use crate::plan::Plan;

/// Samples of a case that are listed whatever they hold. Past it, only kept outputs and the first oddities are.
const LISTED: usize = 5000;
const LISTED_ODDITIES: usize = 1000;
/// The probes of a search share what is listed, as rounds do.
const USUAL_PROBES: usize = 10;

/// What was found in a successful sample that has no file. It is judged as it arrives, so that its text can be dropped.
pub struct Unkept {
    /// What is wrong with its form.
    pub findings: Vec<Finding>,
    pub review: Review,
    /// The share of its choices that were right, if it is graded.
    pub correct: Option<f64>,
}

impl Unkept {
    fn is_odd(&self) -> bool {
        !self.findings.is_empty() || !self.review.findings.is_empty() || !self.review.by_share.is_empty()
    }
}

/// Findings of one kind and severity in samples that are not listed.
pub struct Omitted {
    pub first: Finding,
    pub times: u64,
}

fn omit(known: &mut Vec<Omitted>, findings: Vec<Finding>) {
    for finding in findings {
        let is_alike = |first: &Finding| first.kind == finding.kind && first.severity == finding.severity;
        match known.iter_mut().find(|omitted| is_alike(&omitted.first)) {
            Some(omitted) => omitted.times += 1,
            None => known.push(Omitted { first: finding, times: 1 }),
        }
    }
}

fn has_an_expectation(plan: &Plan, case: &str) -> bool {
    let mut compares = plan.rules.compares.iter();
    compares.any(|compare| compare.expect.is_some() && compare.cases.iter().any(|name| name == case))
}

/// As for a kept reply, the content is the answer and the tool calls, or else the reasoning.
fn unkept_reply(sample: &Sample) -> Option<UnkeptReply> {
    let mut choices = sample.outputs.iter().filter_map(|output| output.choice.as_ref()).peekable();
    choices.peek()?;
    let mut hasher = DefaultHasher::new();
    for choice in choices {
        let answer = choice.answer.as_ref()?;
        answer.hash(&mut hasher);
        for call in &choice.tool_calls {
            (&call.name, &call.arguments).hash(&mut hasher);
        }
        if answer.is_empty() && choice.tool_calls.is_empty() {
            choice.reasoning.hash(&mut hasher);
        }
    }
    let mut request = DefaultHasher::new();
    (sample.index, sample.turn.as_ref().map(|turn| (turn.number, &turn.replies))).hash(&mut request);
    Some(UnkeptReply { request: request.finish(), hash: hasher.finish() })
}

impl Evidence {
    pub(super) fn add_sample(&mut self, mut sample: Sample, plan: &Plan) {
        self.samples_seen += 1;
        let id = self.samples_seen;
        if sample.error.is_some() {
            // The time that a request took to fail is not a latency.
            sample.metrics.retain(|name, _| metric::named(name).has(Tag::EvenIfFailed));
        }
        if let Some(rules) = plan.rules.cases.get(&sample.case) {
            // What a client prints takes the place of valctl's own figure of that name.
            sample.metrics.retain(|name, _| !rules.extract.contains_key(name));
        }
        if let Some(wait_us) = sample.scheduled_us.map(|scheduled| sample.sent_us.saturating_sub(scheduled)) {
            let wait_s = wait_us as f64 / 1e6;
            let latency_s = sample.metrics.get(metric::LATENCY_S).copied();
            sample.metrics.insert(metric::CLIENT_WAIT_S.into(), wait_s);
            sample.metrics.extend(latency_s.map(|latency_s| (metric::SCHEDULED_LATENCY_S.into(), wait_s + latency_s)));
        }
        let Some(case) = plan.job.case(&sample.case) else { return };
        let host = self.latest_host;
        let variant = self.start(&sample.variant, sample.start);
        name_the_only_card(&mut sample.metrics, &variant.gpus);
        variant.last_sent_us = variant.last_sent_us.max(sample.sent_us);
        let facts = last_batch(&mut variant.cases, &sample.case);
        let most_listed = LISTED / plan.job.rounds as usize / if case.search.is_some() { USUAL_PROBES } else { 1 };
        let case = facts.probe.as_ref().map(|probe| &probe.case).or(facts.adapted.as_deref()).unwrap_or(case);
        facts.to_us = facts.to_us.max(sample.done_us);
        facts.tally.add(id, &sample);
        if sample.question.is_some() {
            // A test is judged from its whole exchanges, and has only a few.
            let failure = sample.error.clone().map(Diagnosis::of);
            return facts.listed.push(Listed { id, sample, failure, unkept: None, first_reading: 0 });
        }
        facts.turns.add(id, &sample);
        facts.timeline.add(&sample, case, &host);
        facts.cache.add(&sample, case, &mut variant.sent);
        sample.gaps_us = Vec::new();
        let is_kept = sample.digests().next().is_some();
        if !sample.warmup && sample.error.is_none() && !is_kept && has_an_expectation(plan, &case.name) {
            facts.unkept_replies.extend(unkept_reply(&sample));
        }

        let failure = sample.error.take().map(Diagnosis::of);
        let new_failure =
            failure.as_ref().map(Diagnosis::narrowest_kind).filter(|kind| !facts.listed_failures.contains(kind));
        facts.listed_failures.extend(new_failure);
        let rules = plan.rules.cases.get(&case.name);
        let mut mark = |answers: &[Option<&str>]| {
            Some(facts.tally.marks.add(facts.grader.as_ref()?, rules?, &sample, answers)?.correct)
        };
        let may_be_omitted = facts.listed.len() >= most_listed && new_failure.is_none() && !is_kept;
        if failure.is_some() && may_be_omitted && facts.oddities == LISTED_ODDITIES {
            mark(&[]);
            facts.omitted += 1;
            return;
        }
        let unkept = (failure.is_none() && !is_kept).then(|| Unkept {
            findings: outputs::findings_without_files(&sample, case, rules, &facts.form),
            review: Review::of_inline_text(case, &sample),
            correct: mark(&Marks::inline_answers(&sample)),
        });

        let first_reading = facts.readings.len();
        if failure.is_none() && !sample.warmup {
            let texts = sample.outputs.iter().filter(|output| output.medium == Medium::Text);
            match &unkept {
                Some(unkept) => facts.readings.extend(&unkept.review.readings),
                None => facts.readings.extend(texts.map(|_| Reading::Unread)),
            }
        }
        if may_be_omitted {
            let is_odd = unkept.as_ref().is_none_or(Unkept::is_odd) || facts.tally.misses_a_limit(&sample);
            if facts.oddities == LISTED_ODDITIES || !is_odd {
                facts.omitted += 1;
                if let Some(Unkept { findings, review, .. }) = unkept {
                    omit(&mut facts.omitted_findings, findings);
                    omit(&mut facts.omitted_findings, review.findings);
                    omit(&mut facts.omitted_by_share, review.by_share);
                }
                return;
            }
            facts.oddities += 1;
        }
        for choice in sample.outputs.iter_mut().filter_map(|output| output.choice.as_mut()) {
            choice.answer = None;
            choice.reasoning = None;
        }
        sample.outputs.shrink_to_fit();
        facts.listed.push(Listed { id, sample, failure, unkept, first_reading });
    }
}
