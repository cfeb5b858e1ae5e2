//! Judges a `conformance` case: each of its tests from the recorded exchanges, and every reply for garbage.

use valctl_conformance::{ANSWERS, Exchange, Media, Record, recall_by_length, tests_for, usable_tokens};
use valctl_media::Channels;
use valctl_proto::conformance::{Options, Question, Service};
use valctl_proto::event::Medium;
use valctl_proto::metric;

use super::case::CaseContext;
use crate::judge::evidence::tally::Tally;
use crate::judge::evidence::{CaseFacts, Listed};
use crate::judge::{Judge, Lookup, Remarks};
use crate::model::{CaseResult, Finding, FindingKind, SampleResult, TestOutcome, TestResult, Verdict};
use crate::text::{abridged, brief};

/// The findings on a picture, a sound or an embedding that hold whatever was asked for. The rest is for the tests.
const GARBAGE: [FindingKind; 6] = [
    FindingKind::Undecodable,
    FindingKind::Blank,
    FindingKind::Noise,
    FindingKind::Degenerate,
    FindingKind::RunOn,
    FindingKind::NotInspected,
];

impl Media for Lookup<'_> {
    fn picture_size(&self, file: &str) -> Option<(u32, u32)> {
        let stored = self.file(file)?;
        stored.huge_size.or_else(|| self.inspection(&stored.path, Medium::Image).ok()?.size)
    }

    fn similarity(&self, medium: Medium, a: &str, b: &str) -> Option<f64> {
        let score = self.score(&self.path(a)?, &self.path(b)?, medium, Channels::Rgb).ok()?;
        if score.identical {
            return Some(f64::INFINITY);
        }
        score.metrics.get(if medium == Medium::Embedding { metric::COSINE } else { metric::PSNR_DB })
    }
}

impl Judge<'_> {
    /// Gives the case its samples, its tests and its figures. Of several rounds, each test shows its worst.
    pub fn conformance(
        &self,
        context: &CaseContext,
        options: &Options,
        result: &mut CaseResult,
        remarks: &mut Remarks,
    ) {
        let mut rounds_ended = 0;
        for start in context.starts {
            for facts in start.cases.get(&context.case.name).into_iter().flatten() {
                let mut exchanges = Vec::new();
                for listed in &facts.listed {
                    let Some(question) = listed.sample.question.as_deref() else { continue };
                    let (sample, exchange) = self.exchange(context, facts, listed, question, remarks);
                    result.samples.push(SampleResult { round: self.has_rounds().then_some(start.round), ..sample });
                    exchanges.push(exchange);
                }
                if let Some(service) = &facts.service {
                    self.judge_tests(facts, &exchanges, service, options, result);
                }
                rounds_ended += u32::from(facts.wall_s.is_some());
            }
        }
        let job = &self.plan().job;
        result.completed = job.first_round + rounds_ended > self.last_round(&context.variant.name);
        if result.service.is_some() {
            result.succeeded = result.samples.iter().filter(|sample| sample.completed).count() as u64;
        }
        add_tests_of_other_kinds(options, result);
        result.metrics.set(metric::USABLE_CONTEXT_TOKENS, usable_context(context, result, remarks));
        if let Some(refusal) = result.service.as_ref().and_then(|service| service.chat_refusal.as_ref()) {
            remarks.caveat(format!("{}: a chat request was refused ({}).", context.variant.name, brief(refusal, 200)));
        }
        add_findings(context, result, remarks);
    }

    /// Judges one request as a case of its own. Its reply's garbage counts, and its form is left to the tests.
    fn exchange(
        &self,
        whole: &CaseContext,
        facts: &CaseFacts,
        listed: &Listed,
        question: &Question,
        remarks: &mut Remarks,
    ) -> (SampleResult, Exchange) {
        // A haystack asks for nothing that the rules look for, and may be megabytes long.
        let case = whole.case.asking(&Question { haystack: None, ..question.clone() });
        let context = CaseContext { case: &case, ..whole.clone() };
        let mut own = Remarks::default();
        let mut sample = self.sample(&context, facts, listed, &mut Tally::default(), &mut own);
        sample.prompt = Some(abridged(question.prompt()));
        sample.seed = question.field("seed").as_i64();
        sample.question = Some(Box::new(question.clone()));
        if let Some(error) = &mut sample.error {
            // Tests provoke refusals, and say themselves which errors are failures.
            error.allowed = true;
        }

        let mut exchange = Exchange { id: listed.id, ..Exchange::new(question.clone(), listed.sample.clone()) };
        exchange.sample.metrics.extend(sample.metrics.iter().map(|(name, value)| (name.to_owned(), value)));
        let garbage = if !question.kind.spec().writes_tokens {
            own.findings.into_iter().filter(|found| GARBAGE.contains(&found.kind)).collect()
        } else if sample.completed && !exchange.may_be_garbled() {
            let mut review = self.review_files(&context, &listed.sample, &sample);
            // The tests weigh these. After a wrong answer they say nothing that the answer does not.
            if exchange.is_right() {
                exchange.flaw = review.by_share.first().map(|found| found.message.clone());
                review.findings.extend(review.by_share.into_iter().map(Finding::into_warning));
            }
            review.findings
        } else {
            Vec::new()
        };
        exchange.garbage = garbage.iter().find(|found| found.fails()).map(|found| found.message.clone());
        let subject = whole.subject.sample(Some(listed.id));
        remarks.findings.extend(garbage.into_iter().map(|found| Finding { subject: subject.clone(), ..found }));
        (sample, exchange)
    }

    /// Judges the tests of one round that have ended.
    fn judge_tests(
        &self,
        facts: &CaseFacts,
        exchanges: &[Exchange],
        service: &Service,
        options: &Options,
        result: &mut CaseResult,
    ) {
        result.service = Some(service.clone());
        let record_of = |test| Record { test, all: exchanges, service, options, media: self.measured };
        for test in tests_for(service.kind).iter().filter(|test| facts.ended_tests.iter().any(|name| name == test.name))
        {
            let record = record_of(test.name);
            let conclusion = test.judge(&record);
            let judged = TestResult {
                name: test.name.to_owned(),
                outcome: conclusion.outcome,
                message: conclusion.message,
                samples: record.exchanges().map(|exchange| exchange.id).collect(),
                failed_sample: conclusion.failed_sample,
            };
            match result.tests.iter_mut().find(|known| known.name == test.name) {
                Some(known) if judged.outcome > known.outcome => *known = judged,
                Some(_) => {}
                None => result.tests.push(judged),
            }
        }
        let recall = recall_by_length(&record_of("context"));
        if result.recall.is_empty() || usable_tokens(&recall) < usable_tokens(&result.recall) {
            result.recall = recall;
        }
    }
}

/// A test that was asked for is listed, even if it is for another kind of server.
fn add_tests_of_other_kinds(options: &Options, result: &mut CaseResult) {
    let Some(Service { kind, .. }) = result.service else { return };
    for name in &options.tests {
        if result.completed && result.tests.iter().all(|test| test.name != *name) {
            let message = format!("it is no test for a server of {kind} requests");
            let outcome = TestOutcome::Unsupported;
            result.tests.push(TestResult {
                name: name.clone(),
                outcome,
                message,
                samples: Vec::new(),
                failed_sample: None,
            });
        }
    }
}

/// It is withheld from a limit that asks for more than was tried, unless a code was missed or the server takes no more.
fn usable_context(context: &CaseContext, result: &CaseResult, remarks: &mut Remarks) -> Option<f64> {
    let tokens = usable_tokens(&result.recall)?;
    let has_a_miss = result.recall.iter().any(|row| row.recalled.contains(&false));
    let advertised =
        result.service.as_ref().and_then(|service| service.context_tokens).map_or(f64::INFINITY, f64::from);
    let mut limits = context.limits.iter().filter(|limit| limit.metric == metric::USABLE_CONTEXT_TOKENS);
    if !has_a_miss
        && limits.any(|limit| limit.value > tokens && limit.value <= advertised && limit.is_missed_by(tokens))
    {
        let subject = context.subject.label();
        remarks.caveat(format!("{subject}: recall was tried only up to {tokens} tokens; see `max_context`."));
        return None;
    }
    Some(tokens)
}

fn add_findings(context: &CaseContext, result: &CaseResult, remarks: &mut Remarks) {
    let finding = |message: String| Finding::new(context.subject.clone(), FindingKind::Nonconforming, message);
    for test in &result.tests {
        let found = finding(format!("{}: {}", test.name, test.message));
        if test.outcome == TestOutcome::Fail {
            remarks.findings.push(found);
        } else if test.name == ANSWERS && test.outcome != TestOutcome::Pass {
            remarks.findings.push(found.into_doubt());
        }
        if let Some(sample) = test.failed_sample {
            remarks.mark(sample, Verdict::Fail);
        }
    }
    let is_decided = |test: &TestResult| matches!(test.outcome, TestOutcome::Pass | TestOutcome::Fail);
    if result.completed && !result.tests.iter().any(is_decided) {
        remarks.findings.push(finding("no test passed or failed, so nothing was shown to work".into()).into_doubt());
    }
}
