//! Judges one case of one variant: its figures, what they were taken under, and the limits on them.

use valctl_proto::job::{Case, MAX_CONCURRENCY, Variant, param_text};
use valctl_proto::metric;
use valctl_proto::metric::{Level, Tag, Unit};

use super::evidence::{CaseFacts, StartFacts};
use super::limits::{Conditions, Measured, note_what_was_pooled, remark};
use super::tally::Tally;
use super::{Judge, Remarks, graded, load, text};
use crate::model::{CaseResult, Finding, FindingKind, Subject, Verdict};
use crate::plan::{Bound, CaseRules, Limit, VariantRules};
use crate::text::{brief, count, listing};

/// One case of one variant, with everything that is known about either.
pub struct CaseContext<'a> {
    pub variant: &'a Variant,
    pub variant_rules: &'a VariantRules,
    pub start: &'a StartFacts,
    /// The server's command as it ran.
    pub argv: &'a [String],
    pub case: &'a Case,
    pub rules: &'a CaseRules,
    pub limits: Vec<&'a Limit>,
    pub subject: Subject,
}

impl Judge<'_> {
    /// With `excused`, the variant has failed anyway, and limits on a case that never began are not worth listing.
    pub(super) fn case(&self, context: &CaseContext, excused: bool, remarks: &mut Remarks) -> CaseResult {
        let mut result = CaseResult {
            name: context.case.name.clone(),
            kind: Some(context.case.kind),
            request: describe(context.case),
            greedy: context.case.is_greedy(),
            ..CaseResult::default()
        };
        let facts = context.start.cases.get(&context.case.name);
        let mut tally = facts.map(|facts| facts.tally.clone()).unwrap_or_default();
        if let Some(facts) = facts {
            let sample = |listed| self.sample(context, facts, listed, &mut tally, remarks);
            result.samples = facts.listed.iter().map(sample).collect();
            let both = facts.listed.iter().zip(&result.samples);
            let degenerate = both.flat_map(|(listed, judged)| self.degenerate_text(context, &listed.sample, judged));
            remarks.findings.extend(text::weigh(degenerate.collect(), &result));
            self.add_figures(context, facts, &tally, &mut result);
            tally.marks.give_to(&mut result, context.case, context.rules);
            for caveat in tally.marks.caveats(context.rules) {
                remarks.caveat(format!("{}: {caveat}.", context.subject.label()));
            }
            result.model = model(context, remarks);
            note_what_was_not_listed(context, facts, &result, remarks);
            note_the_work(context, facts, &mut result, remarks);
        } else if excused {
            return result;
        }
        for limit in &context.limits {
            check_limit(limit, context, &tally, &result, remarks);
        }
        result
    }

    fn add_figures(&self, context: &CaseContext, facts: &CaseFacts, tally: &Tally, result: &mut CaseResult) {
        let scored = self.plan().rules.scorers.iter().flat_map(|scorer| &scorer.metrics);
        let own: Vec<String> = scored
            .chain(context.variant_rules.extract.keys())
            .filter(|name| !metric::is_limitable_at(name, Level::Sample))
            .cloned()
            .collect();
        result.metrics = tally.figures(facts.wall_s.filter(|_| context.variant.server.is_some()), &own);
        result.metrics.set(metric::QUEUE_MEAN, facts.waiting.mean());
        result.metrics.set(metric::QUEUE_PEAK, facts.waiting.max());
        result.metrics.set(metric::RUNNING_PEAK, facts.running.max());
        result.disturbed = self.evidence.disturbed(facts.from_us, facts.to_us).next().is_some();
        let repeat = context.variant.task(&context.case.name).map_or(1, |task| task.repeat);
        let has_every_sample = context.case.count(repeat).is_none_or(|due| tally.succeeded + tally.failed >= due);
        result.completed = facts.wall_s.is_some() && has_every_sample;
        (result.succeeded, result.failed, result.samples_omitted) = (tally.succeeded, tally.failed, facts.omitted);
    }
}

/// The model that was measured, where that is known.
fn model(context: &CaseContext, remarks: &mut Remarks) -> Option<String> {
    if let Some(named) = context.case.text_param("model") {
        return Some(named.to_owned());
    }
    match &context.start.identity.models[..] {
        [only] => Some(only.clone()),
        [first, others @ ..] if context.case.kind.spec().converses => {
            let others: Vec<String> = others.iter().map(|other| format!("`{other}`")).collect();
            remarks.caveat(format!(
                "{}: the case names no `model`, so the server's first was measured, `{first}`. It also lists {}.",
                context.subject.label(),
                brief(&listing(&others), 300)
            ));
            Some(first.clone())
        }
        _ => None,
    }
}

/// Says where the figures are those of other work than the plan asked for.
fn note_the_work(context: &CaseContext, facts: &CaseFacts, result: &mut CaseResult, remarks: &mut Remarks) {
    let shortfall = load::shortfall(context.case, facts, &result.metrics);
    result.underloaded = shortfall.is_some();
    if let Some(message) = shortfall.or_else(|| load::busy_client(facts)) {
        remarks.find(context.subject.clone(), FindingKind::ClientBottleneck, message);
    }
    if let Some((cached, message)) = facts.cache.finding(context.case, context.argv) {
        result.cached = Some(cached);
        remarks.find(context.subject.clone(), FindingKind::CacheHits, message);
    }
    if let Some(message) = load::cut_prompt(context.case, facts) {
        remarks.caveat(format!("{}: {message}.", context.subject.label()));
    }
    if facts.gauges_lag && context.case.concurrency > 1 {
        remarks.caveat(
            "vLLM-Omni updates its gauges only when a request arrives or has output, and may count one that waits inside a stage as running. So `queue_mean` and `queue_peak` can be too low.",
        );
    }
}

fn note_what_was_not_listed(context: &CaseContext, facts: &CaseFacts, result: &CaseResult, remarks: &mut Remarks) {
    for (finding, times) in &facts.omitted_findings {
        let message = format!("{} (in {} that are not listed)", finding.message, count(*times as usize, "sample"));
        remarks.findings.push(Finding { subject: context.subject.clone(), message, ..finding.clone() });
    }
    let Tally { kept, succeeded, .. } = facts.tally;
    let unkept = result.measured().any(|sample| sample.outputs.iter().any(|output| output.sha256.is_none()));
    if kept < succeeded && unkept {
        let place = context.subject.label();
        remarks.caveat(format!("{place}: the outputs of {kept} of {succeeded} samples were kept and inspected."));
    }
}

fn check_limit(limit: &Limit, context: &CaseContext, tally: &Tally, result: &CaseResult, remarks: &mut Remarks) {
    let name = limit.metric.as_str();
    let worst = tally.worst(name, limit.bound);
    let is_of_a_sample = metric::is_limitable_at(name, Level::Sample);
    let is_a_time = matches!(metric::named(name).unit, Unit::Seconds | Unit::PerSecond);
    // What is read from an output exists only for the outputs that were kept.
    let needs_files = metric::named(name).has(Tag::FromFile) || !is_of_a_sample;
    let due = if needs_files { tally.kept } else { tally.succeeded };
    let behind_mean = tally.behind_mean(name).filter(|_| worst.is_none());
    let is_graded = name == metric::ACCURACY && context.rules.grade.is_some();
    let gap = match worst.map(|(_, _, count)| count).or(behind_mean) {
        _ if !result.completed => Some("the case did not run to its end".to_owned()),
        Some(count) if count < due => Some(format!("not measured for {} of {due} samples", due - count)),
        _ if result.succeeded == 0 => Some("no sample succeeded".to_owned()),
        _ if tally.timed_out > 0 && limit.bound == Bound::Max && is_a_time => {
            Some(format!("it leaves out {} that timed out", count(tally.timed_out as usize, "request")))
        }
        Some(_) => None,
        None if is_graded => tally.marks.gap(),
        None => tally.lacking(name).map(|lacking| format!("not measured for {lacking} of {} samples", tally.succeeded)),
    };
    let value = worst.map(|(_, value, _)| value).or(result.metrics.get(name).filter(|_| result.completed));
    let conditions = Conditions::of([result]);
    let mut check = conditions.check(limit, context.subject.sample(worst.map(|(id, ..)| id)), Measured { value, gap });
    (check.missed, check.of) = worst.map(|(_, _, count)| (tally.missed(limit), count)).unzip();
    if is_graded {
        note_what_was_pooled(&mut check, &result.metrics, &result.intervals);
        if let Some(wrong) = graded::first_wrong_answer(result).filter(|_| check.outcome == Verdict::Fail) {
            remark(&mut check, wrong);
        }
    } else if result.failed > 0 && value.is_some() && name != metric::ERROR_RATE {
        remark(
            &mut check,
            format!("over the {} of {} that succeeded", result.succeeded, result.succeeded + result.failed),
        );
    }
    remarks.checks.push(check);

    if is_of_a_sample || worst.is_some() || (behind_mean.is_none() && !metric::is_limitable_at(name, Level::Case)) {
        for sample in result.measured().filter(|sample| sample.completed) {
            let was_kept = sample.outputs.iter().any(|output| output.sha256.is_some());
            if was_kept || !needs_files {
                remarks.mark(sample.id, conditions.verdict(limit, sample.metrics.get(name)));
            }
        }
    }
}

fn describe(case: &Case) -> String {
    let prompts = match &case.prompts[..] {
        [] => None,
        [only] => Some(format!("{:?}", brief(only, 120))),
        several => Some(count(several.len(), "prompt")),
    };
    let params = case.params.iter().map(|(name, value)| format!("{name}={}", brief(&param_text(value), 60)));
    let is_capped = if case.rate.is_some() { case.concurrency < MAX_CONCURRENCY } else { case.concurrency > 1 };
    let load = [
        (!case.images.is_empty()).then(|| count(case.images.len(), "input picture")),
        case.seeds.as_ref().map(|seeds| format!("seeds {}", brief(&format!("{seeds:?}"), 60).trim_matches(['[', ']']))),
        case.unseeded.then(|| "no seed".to_owned()),
        is_capped.then(|| format!("concurrency {}", case.concurrency)),
        case.rate.map(|rate| format!("{rate} arrivals a second")),
        (case.warmup > 0).then(|| count(case.warmup as usize, "warm-up")),
    ];
    prompts.into_iter().chain(params).chain(load.into_iter().flatten()).collect::<Vec<_>>().join(", ")
}
