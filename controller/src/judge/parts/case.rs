//! Judges one case of one variant: its figures, what they were taken under, and the limits on them.

use valctl_proto::job::{
    CONCURRENCY, Case, INPUT_TOKENS, Kind, MAX_CONCURRENCY, OUTPUT_TOKENS, RATE, Variant, param_text,
};
use valctl_proto::metric;
use valctl_proto::metric::{Level, Tag, Unit};

use super::capacity;
use crate::judge::comparisons::rounds;
use crate::judge::evidence::cache::CacheFacts;
use crate::judge::evidence::tally::Tally;
use crate::judge::evidence::{CaseFacts, StartFacts};
use crate::judge::figures::graded;
use crate::judge::figures::limits::{Conditions, Measured, note_what_was_pooled, remark};
use crate::judge::figures::load;
use crate::judge::figures::sendings::{self, Method, Sending};
use crate::judge::{Judge, Remarks};
use crate::model::{CaseResult, FindingKind, Round, Subject, Verdict, VramDoubt};
use crate::plan::{Bound, CaseRules, Limit, VariantRules};
use crate::text::{brief, count, listing};

/// One case of one variant, with everything that is known about either.
#[derive(Clone)]
pub struct CaseContext<'a> {
    pub variant: &'a Variant,
    pub variant_rules: &'a VariantRules,
    pub starts: &'a [StartFacts],
    /// The server's command as it ran.
    pub argv: &'a [String],
    pub case: &'a Case,
    pub rules: &'a CaseRules,
    pub limits: Vec<&'a Limit>,
    pub subject: Subject,
    pub vram_doubt: Option<VramDoubt>,
}

impl Judge<'_> {
    /// With `excused`, the variant has failed anyway, and limits on a case that never began are not worth listing.
    pub fn case(&self, context: &CaseContext, excused: bool, remarks: &mut Remarks) -> CaseResult {
        let mut result = CaseResult {
            name: context.case.name.clone(),
            kind: Some(context.case.kind),
            request: describe(context.case, context.rules),
            greedy: context.case.is_greedy(),
            vram_doubt: context.vram_doubt,
            ..CaseResult::default()
        };
        let sendings = self.sendings(context, &mut result, remarks);
        if sendings.is_empty() && excused {
            return result;
        }
        let tally =
            if sendings.is_empty() { Tally::default() } else { self.sum_up(context, &sendings, &mut result, remarks) };
        remarks.findings.extend(self.collapsed_embeddings(context, &result));
        remarks.findings.extend(self.ragged_embeddings(context, &result));
        remarks.findings.extend(self.unsteady_embeddings(context, &result));
        self.check_clients(context, &result, remarks);
        self.add_resumed_rounds(context, &mut result, remarks);
        if let Some(search) = &context.case.search {
            capacity::note_doubt(search, &tally, &mut result);
            if let Some(caveat) = capacity::unproven_param(search, &result) {
                remarks.caveat(format!("{}: {caveat}.", context.subject.label()));
            }
        }
        for limit in &context.limits {
            match context.case.search.as_ref().filter(|_| limit.metric == metric::CAPACITY) {
                Some(search) => {
                    remarks.checks.push(capacity::check_limit(limit, search, &result, context.subject.clone()))
                }
                None => check_limit(limit, context, &tally, &result, remarks),
            }
        }
        if context.limits.iter().all(|limit| limit.metric != metric::CAPACITY) {
            remarks.checks.extend(capacity::doubt(&result, context.subject.clone()));
        }
        result
    }

    fn method(&self, context: &CaseContext) -> Method {
        let scored = self.plan().rules.scorers.iter().flat_map(|scorer| &scorer.metrics);
        let own = scored.chain(context.variant_rules.extract.keys()).chain(context.rules.extract.keys());
        let own_metrics = own.filter(|name| !metric::is_limitable_at(name, Level::Sample)).cloned().collect();
        Method {
            is_served: context.variant.server.is_some(),
            own_metrics,
            of_a_client: context.rules.extract.keys().cloned().collect(),
        }
    }

    /// Gives the case its figures, which are those of all its rounds or, with a search, of the probes at its capacity.
    fn sum_up(&self, context: &CaseContext, all: &[Sending], result: &mut CaseResult, remarks: &mut Remarks) -> Tally {
        let (job, method, search) = (&self.plan().job, self.method(context), context.case.search.as_ref());
        result.search =
            search.map(|search| capacity::searched(search, &context.rules.slo, all, &method, self.has_rounds()));
        result.completed = (job.first_round..=job.rounds).all(|round| match search {
            Some(search) => capacity::has_ended(search, all, round),
            None => all.iter().any(|sending| sending.round == round && sending.completed),
        });
        let shown =
            result.search.as_ref().and_then(|searched| searched.bracket.met).or(search.map(|search| search.low));
        let counted: Vec<&Sending> =
            all.iter().filter(|sending| sending.facts.probe.as_ref().map(|probe| probe.value) == shown).collect();
        let tally = sendings::total(&counted);
        result.metrics = method.figures(&counted, &tally);
        if let Some(searched) = result.search.as_ref().filter(|_| result.completed) {
            result.metrics.set(metric::CAPACITY, Some(searched.bracket.met.unwrap_or(0.0)));
        }
        for sending in all.iter().filter(|sending| self.has_rounds() && search.is_none() && sending.completed) {
            result.rounds.push(Round { round: sending.round, metrics: method.figures_of(sending) });
        }
        let is_disturbed = |facts: &CaseFacts| self.evidence.disturbed(facts.from_us, facts.to_us).next().is_some();
        result.disturbed = all.iter().any(|sending| is_disturbed(sending.facts));
        (result.succeeded, result.failed) = (tally.succeeded, tally.failed);
        result.samples_omitted = all.iter().map(|sending| sending.facts.omitted).sum();
        tally.marks.give_to(result, context.case, context.rules);
        for caveat in tally.marks.caveats(context.rules) {
            remarks.caveat(format!("{}: {caveat}.", context.subject.label()));
        }
        result.model = model(context, remarks);
        note_the_work(context, &counted, &tally, &method, result, remarks);
        tally
    }
}

/// The model that was measured, where that is known.
fn model(context: &CaseContext, remarks: &mut Remarks) -> Option<String> {
    if let Some(named) = context.case.text_param("model") {
        return Some(named.to_owned());
    }
    match &context.starts.first()?.identity.models[..] {
        [only] => Some(only.clone()),
        [first, others @ ..] if matches!(context.case.kind, Kind::Chat | Kind::Completion | Kind::Embedding) => {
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
fn note_the_work(
    context: &CaseContext,
    counted: &[&Sending],
    tally: &Tally,
    method: &Method,
    result: &mut CaseResult,
    remarks: &mut Remarks,
) {
    let Some(case) = counted.first().map(|sending| sending.case) else { return };
    let (all_facts, place) = (|| counted.iter().map(|sending| sending.facts), context.subject.label());
    let shortfall =
        counted.iter().find_map(|sending| load::shortfall(case, sending.facts, &method.figures_of(sending)));
    result.underloaded = shortfall.is_some();
    if let Some(message) = shortfall.or_else(|| all_facts().find_map(load::busy_client)) {
        remarks.find(context.subject.clone(), FindingKind::ClientBottleneck, message);
    }
    let mut cache = CacheFacts::default();
    for facts in all_facts() {
        cache.merge(&facts.cache);
    }
    if let Some((cached, message)) = cache.finding(case, context.argv) {
        result.cached = Some(cached);
        remarks.find(context.subject.clone(), FindingKind::CacheHits, message);
    }
    if let Some((message, is_short)) = load::wrong_length(case, tally) {
        result.shortened = is_short && !context.rules.waive.contains_key(&FindingKind::WrongLength.to_string());
        remarks.find(context.subject.clone(), FindingKind::WrongLength, message);
    }
    if let Some(message) = all_facts().find_map(|facts| load::cut_prompt(case, facts)) {
        remarks.caveat(format!("{place}: {message}."));
    }
    if tally.unknown_to_slo > 0 {
        let requests = count(tally.unknown_to_slo as usize, "request");
        remarks.caveat(format!("{place}: {requests} lacked a figure that `slo` names, which counts as a miss."));
    }
    if all_facts().any(|facts| facts.gauges_lag) && case.concurrency > 1 {
        remarks.caveat(
            "vLLM-Omni updates its gauges only when a request arrives or has output, and may count one that waits inside a stage as running. So `queue_mean` and `queue_peak` can be too low.",
        );
    }
}

fn check_limit(limit: &Limit, context: &CaseContext, tally: &Tally, result: &CaseResult, remarks: &mut Remarks) {
    let name = limit.metric.as_str();
    let worst = tally.worst(name, limit.bound);
    let is_of_a_sample = metric::is_limitable_at(name, Level::Sample);
    let is_a_time = matches!(metric::named(name).unit, Unit::Seconds | Unit::PerSecond);
    // What is read from an output exists only for the outputs that were kept.
    let needs_files = metric::named(name).has(Tag::FromFile) || !is_of_a_sample;
    let needs_files = needs_files && context.case.kind != Kind::Command;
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
    if worst.is_none() {
        rounds::note_dissent(&mut check, limit, result);
    }
    remarks.checks.push(check);

    if is_of_a_sample || worst.is_some() || (behind_mean.is_none() && !metric::is_limitable_at(name, Level::Case)) {
        let capacity = result.search.as_ref().and_then(|searched| searched.bracket.met);
        for sample in result.measured().filter(|sample| sample.completed && sample.probe == capacity) {
            let was_kept = sample.outputs.iter().any(|output| output.sha256.is_some());
            if was_kept || !needs_files {
                remarks.mark(sample.id, conditions.verdict(limit, sample.metrics.get(name)));
            }
        }
    }
}

fn describe(case: &Case, rules: &CaseRules) -> String {
    let is_fixed = |key: &str| case.search.as_ref().is_none_or(|search| search.key != key);
    let prompts = match &case.prompts[..] {
        [] => None,
        [only] => Some(format!("{:?}", brief(only, 120))),
        several => Some(count(several.len(), "prompt")),
    };
    let params = case
        .params
        .iter()
        .filter(|(name, _)| is_fixed(name))
        .map(|(name, value)| format!("{name}={}", brief(&param_text(value), 60)));
    let is_capped = if case.rate.is_some() { case.concurrency < MAX_CONCURRENCY } else { case.concurrency > 1 };
    let load = [
        case.input_tokens
            .filter(|_| is_fixed(INPUT_TOKENS))
            .map(|tokens| format!("made-up prompts of {tokens} tokens")),
        case.output_tokens
            .filter(|_| is_fixed(OUTPUT_TOKENS))
            .map(|tokens| format!("replies forced to {tokens} tokens")),
        case.cold.then(|| "cold cache".to_owned()),
        case.search.as_ref().map(|search| {
            let step = search.step.filter(|step| *step > 1.0).map(|step| format!(" in steps of {step}"));
            format!("a search over {} from {} to {}{}", search.key, search.low, search.high, step.unwrap_or_default())
        }),
        (!rules.slo.0.is_empty()).then(|| format!("slo {}", rules.slo.text())),
        (!case.images.is_empty()).then(|| count(case.images.len(), "input picture")),
        case.seeds.as_ref().map(|seeds| format!("seeds {}", brief(&format!("{seeds:?}"), 60).trim_matches(['[', ']']))),
        case.unseeded.then(|| "no seed".to_owned()),
        (is_capped && is_fixed(CONCURRENCY)).then(|| format!("concurrency {}", case.concurrency)),
        case.rate.filter(|_| is_fixed(RATE)).map(|rate| format!("{rate} arrivals a second")),
        (case.warmup > 0).then(|| count(case.warmup as usize, "warm-up")),
    ];
    prompts.into_iter().chain(params).chain(load.into_iter().flatten()).collect::<Vec<_>>().join(", ")
}
