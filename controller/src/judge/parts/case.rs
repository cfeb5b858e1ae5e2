//! Judges one case of one variant: its figures, what they were taken under, and the limits on them.

use valctl_proto::dialogue::History;
use valctl_proto::job::{
    CONCURRENCY, Case, INPUT_TOKENS, Kind, MAX_CONCURRENCY, OUTPUT_TOKENS, PREFIX_TOKENS, RATE, TURNS, Variant,
    param_text,
};
use valctl_proto::metric::{self, Level, Sensitivity};

use super::capacity;
use crate::judge::evidence::StartFacts;
use crate::judge::evidence::tally::Tally;
use crate::judge::evidence::turns::TurnTallies;
use crate::judge::figures::batches::{self, Batch, Method};
use crate::judge::figures::{Figure, conditions, graded, pooled};
use crate::judge::{Judge, Remarks};
use crate::model::{CaseResult, Doubt, DoubtKind, Round, Series, Subject, Verdict};
use crate::plan::{CaseRules, Limit, VariantRules};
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
    /// The variant's doubts, which hold for each of its cases.
    pub doubts: &'a [Doubt],
}

impl CaseContext<'_> {
    /// Gives the case the doubt, unless the plan waives it.
    pub fn doubt(&self, result: &mut CaseResult, doubt: impl Into<Doubt>) {
        let doubt = doubt.into();
        if !doubt.kind.waiver().is_some_and(|finding| self.rules.waives(finding)) {
            result.doubt(doubt);
        }
    }
}

impl Judge<'_> {
    /// With `excused`, the variant has failed anyway, and limits on a case that never began are not worth listing.
    pub fn case(&self, context: &CaseContext, excused: bool, remarks: &mut Remarks) -> CaseResult {
        let mut result = CaseResult {
            name: context.case.name.clone(),
            kind: Some(context.case.kind),
            request: describe(context.case, context.rules),
            greedy: context.case.is_greedy(),
            ..CaseResult::default()
        };
        for doubt in context.doubts {
            result.doubt(doubt.clone());
        }
        let mut batches = Vec::new();
        match &context.case.conformance {
            Some(options) => {
                self.conformance(context, options, &mut result, remarks);
                result.model = model(context, remarks);
            }
            None => batches = self.batches(context, &mut result, remarks),
        }
        if batches.is_empty() && result.samples.is_empty() && excused {
            return result;
        }
        let tally =
            if batches.is_empty() { Tally::default() } else { self.sum_up(context, &batches, &mut result, remarks) };
        remarks.findings.extend(self.collapsed_embeddings(context, &result));
        remarks.findings.extend(self.ragged_embeddings(context, &result));
        remarks.findings.extend(self.unsteady_embeddings(context, &result));
        self.check_clients(context, &result, remarks);
        self.add_resumed_rounds(context, &mut result, remarks);
        if let Some(search) = &context.case.search {
            capacity::add_doubts(search, &tally, &mut result);
        }
        for limit in &context.limits {
            match &context.case.search {
                Some(search) if limit.metric == metric::CAPACITY => {
                    remarks.checks.push(capacity::check_limit(limit, search, &result, context.subject.clone()))
                }
                _ => check_limit(limit, context, &tally, &result, remarks),
            }
        }
        if context.limits.iter().all(|limit| limit.metric != metric::CAPACITY) {
            remarks.checks.extend(capacity::check_without_a_limit(&result, context.subject.clone()));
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
    fn sum_up(&self, context: &CaseContext, all: &[Batch], result: &mut CaseResult, remarks: &mut Remarks) -> Tally {
        let job = &self.plan().job;
        let method = self.method(context);
        let search = context.case.search.as_ref();
        result.search =
            search.map(|search| capacity::searched(search, &context.rules.slo, all, &method, self.has_rounds()));
        result.completed = (job.first_round..=self.last_round(&context.variant.name)).all(|round| match search {
            Some(search) => capacity::has_ended(search, all, round),
            None => all.iter().any(|batch| batch.round == round && batch.completed),
        });
        let shown =
            result.search.as_ref().and_then(|searched| searched.bracket.met).or(search.map(|search| search.low));
        let counted: Vec<&Batch> =
            all.iter().filter(|batch| batch.facts.probe.as_ref().map(|probe| probe.value) == shown).collect();
        let tally = batches::total(&counted);
        result.metrics = method.figures(&counted, &tally);
        if let Some(searched) = &result.search
            && result.completed
        {
            result.metrics.set(metric::CAPACITY, Some(searched.bracket.met.unwrap_or(0.0)));
        }
        for batch in all.iter().filter(|batch| self.has_rounds() && search.is_none() && batch.completed) {
            result.rounds.push(Round { round: batch.round, metrics: method.figures_of(batch) });
        }
        let mut turns = TurnTallies::default();
        for batch in &counted {
            turns.merge(&batch.facts.turns);
        }
        result.turns = turns.results();
        result.succeeded = tally.succeeded;
        result.failed = tally.failed;
        result.samples_omitted = all.iter().map(|batch| batch.facts.omitted).sum();
        tally.marks.give_to(result, context.case, context.rules);
        for caveat in tally.marks.caveats(context.rules) {
            remarks.caveat(format!("{}: {caveat}.", context.subject.label()));
        }
        result.model = model(context, remarks);
        let mut samples = all.iter().flat_map(|batch| &batch.facts.listed).map(|listed| &listed.sample);
        result.own_prompts = job.finds_running(context.variant) && samples.any(|sample| sample.unique.is_some());

        for batch in all {
            for doubt in self.doubts_on_the_host(batch.facts.from_us, batch.facts.to_us) {
                result.doubt(doubt);
            }
        }
        self.add_trends(context, &counted, result, remarks);
        conditions::of_what_is_left_out(context, &tally, result, remarks);
        conditions::of_the_work(context, &counted, &tally, &method, result, remarks);
        let listed = counted.iter().flat_map(|batch| &batch.facts.listed).filter(|listed| !listed.sample.warmup);
        let processes = listed.filter_map(|listed| self.evidence.processes.get(&listed.sample.process?));
        for doubt in conditions::of_extracts(processes, &context.subject, remarks) {
            result.doubt(doubt);
        }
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
        [first, others @ ..]
            if matches!(context.case.kind, Kind::Chat | Kind::Completion | Kind::Embedding | Kind::Conformance) =>
        {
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

/// A case's figure pools its rounds, and a time can then hide a start that was much slower.
fn doubt_on_the_rounds(limit: &Limit, result: &CaseResult) -> Option<Doubt> {
    let values: Vec<f64> = result.rounds.iter().filter_map(|round| round.metrics.get(&limit.metric)).collect();
    let missed = values.iter().filter(|value| limit.is_missed_by(**value)).count();
    let range = Series::from_iter(values.iter().copied()).percentiles([0.0, 100.0])?;
    let detail = format!("pooled over {} rounds, of which {missed} missed it", values.len());
    let is_a_time = metric::named(&limit.metric).sensitivity == Sensitivity::Time;
    is_a_time.then(|| DoubtKind::RoundsDisagree.because(detail).within(range))
}

/// A limit on a sample's figure holds for the worst sample, and also marks each one.
fn check_limit(limit: &Limit, context: &CaseContext, tally: &Tally, result: &CaseResult, remarks: &mut Remarks) {
    let name = limit.metric.as_str();
    let worst = tally.worst(name, limit.bound);
    let mut figure = Figure::of_case(result, name);
    if let Some(worst) = worst {
        figure.value = Some(worst.value);
    } else if !result.completed {
        figure.value = None;
    } else if let Some(doubt) = doubt_on_the_rounds(limit, result) {
        figure.doubt(doubt);
    }
    let mut check = figure.check(limit, context.subject.sample(worst.map(|worst| worst.sample)));
    if let Some(worst) = worst {
        check.missed = Some(tally.missed(limit));
        check.of = Some(worst.of);
    }
    if name == metric::ACCURACY && context.rules.grade.is_some() {
        pooled::note_what_was_pooled(&mut check, &result.metrics, &result.intervals);
        if check.outcome == Verdict::Fail
            && let Some(wrong) = graded::first_wrong_answer(result)
        {
            check.add_note(wrong);
        }
    } else if result.failed > 0 && figure.value.is_some() && name != metric::ERROR_RATE {
        check.add_note(format!("over the {} of {} that succeeded", result.succeeded, result.succeeded + result.failed));
    }
    remarks.checks.push(check);

    let is_of_the_whole_case = metric::is_limitable_at(name, Level::Case) || result.metrics.get(name).is_some();
    if metric::is_limitable_at(name, Level::Sample) || worst.is_some() || !is_of_the_whole_case {
        let capacity = result.search.as_ref().and_then(|searched| searched.bracket.met);
        for sample in result.measured().filter(|sample| sample.completed && sample.probe == capacity) {
            let was_kept = sample.outputs.iter().any(|output| output.sha256.is_some());
            if was_kept || !conditions::needs_files(name, context.case) {
                remarks.mark(sample.id, figure.of_one(sample.metrics.get(name)).verdict(limit));
            }
        }
    }
}

/// What a case sends, in one line. It leaves out the setting that a search varies.
fn describe(case: &Case, rules: &CaseRules) -> String {
    let is_fixed = |key: &str| case.search.as_ref().is_none_or(|search| search.key != key);
    let mut parts = Vec::new();
    match &case.prompts[..] {
        [] => {}
        rows if case.dialogue.is_some() => parts.push(count(rows.len(), "conversation")),
        [only] => parts.push(format!("{:?}", brief(only, 120))),
        several => parts.push(count(several.len(), "prompt")),
    }
    for (name, value) in case.params.iter().filter(|(name, _)| is_fixed(name)) {
        parts.push(format!("{name}={}", brief(&param_text(value), 60)));
    }
    if let Some(tokens) = case.input_tokens
        && is_fixed(INPUT_TOKENS)
    {
        parts.push(format!("made-up prompts of {tokens} tokens"));
    }
    if let Some(tokens) = case.output_tokens
        && is_fixed(OUTPUT_TOKENS)
    {
        parts.push(format!("replies forced to {tokens} tokens"));
    }
    if let Some(dialogue) = case.dialogue {
        let at_most = if case.input_tokens.is_some() { "" } else { "up to " };
        let turns = dialogue.turns.filter(|_| is_fixed(TURNS));
        parts.extend(turns.map(|turns| format!("{at_most}{}", count(turns as usize, "turn"))));
        let prefix = dialogue.prefix_tokens.filter(|_| is_fixed(PREFIX_TOKENS));
        parts.extend(prefix.map(|tokens| format!("a shared system prompt of {tokens} tokens")));
        parts.push(if dialogue.history == History::Live { "live history" } else { "recorded history" }.to_owned());
        parts.extend((dialogue.pause_s > 0.0).then(|| format!("{} s between turns", dialogue.pause_s)));
    }
    if case.cold {
        parts.push("cold cache".to_owned());
    }
    if let Some(search) = &case.search {
        let step =
            search.step.filter(|step| *step > 1.0).map(|step| format!(" in steps of {step}")).unwrap_or_default();
        parts.push(format!("a search over {} from {} to {}{step}", search.key, search.low, search.high));
    }
    if !rules.slo.0.is_empty() {
        parts.push(format!("slo {}", rules.slo.text()));
    }
    if !case.images.is_empty() {
        parts.push(count(case.images.len(), "input picture"));
    }
    if let Some(seeds) = &case.seeds {
        parts.push(format!("seeds {}", brief(&format!("{seeds:?}"), 60).trim_matches(['[', ']'])));
    }
    if case.unseeded {
        parts.push("no seed".to_owned());
    }
    let is_capped = if case.rate.is_some() { case.concurrency < MAX_CONCURRENCY } else { case.concurrency > 1 };
    if is_capped && is_fixed(CONCURRENCY) {
        parts.push(format!("concurrency {}", case.concurrency));
    }
    if let Some(rate) = case.rate
        && is_fixed(RATE)
    {
        parts.push(format!("{rate} arrivals a second"));
    }
    if case.warmup > 0 {
        parts.push(count(case.warmup as usize, "warm-up"));
    }
    parts.join(", ")
}
