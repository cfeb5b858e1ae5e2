//! Judges one variant on its own: its samples, their outputs, and the limits on them.

use valctl_media::Error;
use valctl_proto::event::{Medium, Output};
use valctl_proto::job::{Case, Launch, Origin, Variant, param_text};
use valctl_proto::word::{Slot, Word};

use super::evidence::{CaseFacts, Listed, VariantFacts};
use super::limits::{Measured, check};
use super::outputs::{self, Asked};
use super::series::Series;
use super::tally::Tally;
use super::{Judge, Remarks};
use crate::plan::{Bound, CaseRules, Limit, VariantRules, metric};
use crate::results::{CaseResult, Figures, FindingKind, OutputResult, SampleResult, Subject, VariantResult};
use crate::text::{abridged, brief, count, figure};

const SATURATED: f64 = 0.97;

pub fn shown(launch: &Launch) -> Vec<String> {
    launch.argv.iter().map(Word::shown).collect()
}

/// One case of one variant, with everything that is known about either.
struct Cell<'a> {
    variant: &'a Variant,
    variant_rules: &'a VariantRules,
    case: &'a Case,
    rules: &'a CaseRules,
    subject: Subject,
}

impl Judge {
    pub(super) fn variant(&self, variant: &Variant, remarks: &mut Remarks) -> VariantResult {
        let (plan, unseen, no_rules) = (self.plan(), VariantFacts::default(), Default::default());
        let (no_variant_rules, no_case_rules): &(VariantRules, CaseRules) = &no_rules;
        let rules = plan.rules.variants.get(&variant.name).unwrap_or(no_variant_rules);
        let facts = self.evidence.variants.get(&variant.name).unwrap_or(&unseen);
        let process = facts.process.and_then(|number| self.evidence.processes.get(&number));
        let mut result = VariantResult {
            name: variant.name.clone(),
            argv: process
                .map(|process| process.started.argv.clone())
                .or_else(|| variant.launches().next().map(shown))
                .unwrap_or_default(),
            env: process.map(|process| process.started.env.clone()).unwrap_or_default(),
            workdir: process.map(|process| process.started.workdir.clone()),
            gpus: facts.gpus.clone(),
            started: self.evidence.variants.contains_key(&variant.name),
            started_s: self.evidence.variants.get(&variant.name).map(|facts| facts.from_us as f64 / 1e6),
            ended_s: facts.to_us.map(|us| us as f64 / 1e6),
            completed: facts.to_us.is_some() && facts.failure.is_none(),
            error: facts.failure.as_ref().map(|failure| failure.error(&[&rules.allow])),
            ..VariantResult::default()
        };
        if let Some(Origin::Url { url, .. }) = variant.server.as_ref().map(|server| &server.origin) {
            result.url = Some(url.clone());
        }
        let cards =
            self.evidence.host.iter().flat_map(|(_, _, gpus)| gpus).filter(|gpu| facts.gpus.contains(&gpu.index));
        let capacity = cards.map(|gpu| Some(gpu.total_mib? - gpu.reserved_mib.unwrap_or(0))).sum::<Option<u64>>();
        let saturated = |figures: &Figures| {
            figures.get("vram_peak_mib").zip(capacity).is_some_and(|(peak, mib)| peak >= SATURATED * mib as f64)
        };

        for case in variant.tasks.iter().filter_map(|task| plan.job.case(&task.case)) {
            let case_rules = plan.rules.cases.get(&case.name).unwrap_or(no_case_rules);
            let cell = Cell {
                variant,
                variant_rules: rules,
                case,
                rules: case_rules,
                subject: Subject::case(&variant.name, &case.name),
            };
            let excused = result.error.as_ref().is_some_and(|error| !error.allowed);
            let judged = self.case(&cell, facts.cases.get(&case.name), excused, remarks);
            result.cases.push(CaseResult { saturated: saturated(&judged.metrics), ..judged });
        }

        match &variant.server {
            Some(_) => result.metrics = process.map(|process| process.extracted.clone()).unwrap_or_default(),
            None => {
                let samples = || result.cases.iter().flat_map(CaseResult::measured);
                for name in rules.extract.keys() {
                    let median = samples().filter_map(|sample| sample.metrics.get(name)).collect::<Series>().median();
                    result.metrics.set(name, median);
                }
            }
        }
        result.metrics.merge(&facts.metrics);
        result.saturated = saturated(&result.metrics);
        self.use_of_the_gpu(&mut result, facts, remarks);

        let end_us = facts.to_us.unwrap_or(u64::MAX);
        let mut causes: Vec<&str> = self.evidence.disturbed(facts.from_us, end_us).filter(|_| result.started).collect();
        causes.sort_unstable();
        causes.dedup();
        causes.iter().take(10).for_each(|cause| {
            remarks.find(Subject::variant(&variant.name), FindingKind::Disturbed, format!("{cause} while it ran"))
        });
        for limit in rules.limits.iter().filter(|limit| is_on_the_variant(limit, variant, rules)) {
            let until_us = facts.ready_us.filter(|_| limit.metric == "ready_s").unwrap_or(end_us);
            let disturbed = self.evidence.disturbed(facts.from_us, until_us).next().is_some();
            let gap = (!result.completed).then(|| "the variant did not run to its end".to_owned());
            remarks.checks.push(check(
                limit,
                Subject::variant(&variant.name),
                Measured { value: result.metrics.get(&limit.metric), gap, disturbed },
            ));
        }
        result
    }

    fn use_of_the_gpu(&self, result: &mut VariantResult, facts: &VariantFacts, remarks: &mut Remarks) {
        let never_held = result.metrics.get("vram_own_peak_mib") == Some(0.0);
        if facts.unattributed {
            result.metrics.set_null("vram_own_peak_mib");
            remarks.caveat("NVML's processes could not be matched to this host's, as happens in a container, so VRAM figures are the whole card's.");
        } else if never_held && result.url.is_some() {
            // Another account's server cannot be told from the other holders.
            result.metrics.set_null("vram_own_peak_mib");
        } else if never_held && result.cases.iter().any(|case| case.succeeded > 0) {
            remarks.find(
                Subject::variant(&result.name),
                FindingKind::GpuUnused,
                "its processes never held VRAM, so the work may have run on the CPU",
            );
        }
    }

    /// With `excused`, the variant has failed anyway, and limits on a case that never began are not worth listing.
    fn case(&self, cell: &Cell, facts: Option<&CaseFacts>, excused: bool, remarks: &mut Remarks) -> CaseResult {
        let mut result = CaseResult {
            name: cell.case.name.clone(),
            kind: Some(cell.case.kind),
            request: describe(cell.case),
            ..CaseResult::default()
        };
        let mut tally = facts.map(|facts| facts.tally.clone()).unwrap_or_default();
        if let Some(facts) = facts {
            result.samples = facts.listed.iter().map(|listed| self.sample(cell, listed, &mut tally, remarks)).collect();
            let scored = self.plan().rules.scorers.iter().flat_map(|scorer| &scorer.metrics);
            let own: Vec<String> = scored
                .chain(cell.variant_rules.extract.keys())
                .filter(|name| !metric::SAMPLE.contains(&name.as_str()))
                .cloned()
                .collect();
            result.metrics = tally.figures(facts.wall_s.filter(|_| cell.variant.server.is_some()), &own);
            result.metrics.set("queue_mean", facts.waiting.mean());
            result.metrics.set("queue_peak", facts.waiting.max());
            result.metrics.set("running_peak", facts.running.max());
            result.disturbed = self.evidence.disturbed(facts.from_us, facts.to_us).next().is_some();
            (result.completed, result.succeeded, result.failed, result.samples_omitted) =
                (facts.wall_s.is_some(), tally.succeeded, tally.failed, facts.omitted);
            if let Some(message) = client_bottleneck(cell, facts, &result.metrics) {
                remarks.find(cell.subject.clone(), FindingKind::ClientBottleneck, message);
            }
            if tally.kept < tally.succeeded
                && result.measured().any(|sample| sample.outputs.iter().any(|output| output.sha256.is_none()))
            {
                remarks.caveat(format!(
                    "{}: the outputs of {} of {} samples were kept and inspected.",
                    cell.subject.label(),
                    tally.kept,
                    tally.succeeded
                ));
            }
        } else if excused {
            return result;
        }

        let inherited = cell
            .variant_rules
            .limits
            .iter()
            .filter(|limit| !is_on_the_variant(limit, cell.variant, cell.variant_rules));
        for limit in cell.rules.limits.iter().chain(inherited) {
            let worst = tally.worst(&limit.metric, limit.bound);
            // What is read from an output exists only for the outputs that were kept.
            let seen_in_outputs = ["opaque_fraction", "alpha_mean"].contains(&limit.metric.as_str())
                || !metric::SAMPLE.contains(&limit.metric.as_str());
            let due = if seen_in_outputs { tally.kept } else { tally.succeeded };
            let gap = match worst {
                _ if !result.completed => Some("the case did not run to its end".to_owned()),
                Some((_, _, count)) if count < due => {
                    Some(format!("not measured for {} of {due} samples", due - count))
                }
                _ if result.succeeded == 0 => Some("no sample succeeded".to_owned()),
                Some(_) => None,
                None => tally
                    .lacking(&limit.metric)
                    .map(|lacking| format!("not measured for {lacking} of {} samples", tally.succeeded)),
            };
            let value = worst.map(|(_, value, _)| value).or(result.metrics.get(&limit.metric));
            let measured = Measured {
                value: value.filter(|_| result.completed || worst.is_some()),
                gap,
                disturbed: result.disturbed,
            };
            remarks.checks.push(check(limit, cell.subject.sample(worst.map(|(id, ..)| id)), measured));
        }
        result
    }

    fn sample(&self, cell: &Cell, listed: &Listed, tally: &mut Tally, remarks: &mut Remarks) -> SampleResult {
        let Listed { id, sample, failure } = listed;
        let (subject, seconds) = (cell.subject.sample(Some(*id)), |us: u64| us as f64 / 1e6);
        let process = sample.process.and_then(|number| self.evidence.processes.get(&number));
        let mut result = SampleResult {
            id: *id,
            seed: sample.draw.seed,
            prompt: cell.case.prompt(sample.draw).map(abridged),
            warmup: sample.warmup,
            completed: failure.is_none(),
            error: failure.as_ref().map(|failure| failure.error(&[&cell.rules.allow, &cell.variant_rules.allow])),
            scheduled_s: sample.scheduled_us.map(seconds),
            sent_s: seconds(sample.sent_us),
            done_s: seconds(sample.done_us),
            metrics: sample.metrics.clone().into(),
            tokens_source: sample.tokens_source.clone(),
            argv: process.map(|process| process.started.argv.clone()).unwrap_or_default(),
            outputs: Vec::with_capacity(sample.outputs.len()),
            ..SampleResult::default()
        };
        if failure.is_some() {
            return result;
        }
        if let Some(message) = outputs::miscount(cell.case, Some(cell.rules), &sample.outputs) {
            remarks.find(subject.clone(), FindingKind::MissingOutputs, message);
        }
        let mut learnt = process.map(|process| process.extracted.clone()).unwrap_or_default();
        let mut seen: Vec<Figures> = Vec::new();
        for output in &sample.outputs {
            let (judged, figures) = self.output(cell, listed, output, &subject, remarks);
            result.outputs.push(judged);
            seen.push(figures);
        }
        // Of several outputs, a sample shows the one that a limit would stop at.
        for (name, _) in seen.iter().flat_map(Figures::iter) {
            let capped = cell
                .rules
                .limits
                .iter()
                .chain(&cell.variant_rules.limits)
                .any(|limit| limit.metric == name && limit.bound == Bound::Max);
            learnt.set(
                name,
                seen.iter().filter_map(|figures| figures.get(name)).reduce(if capped { f64::max } else { f64::min }),
            );
        }
        let known = |name: &str| result.metrics.get(name).or(learnt.get(name));
        learnt.set("rtf", known("latency_s").zip(known("audio_s")).map(|(latency, audio)| latency / audio));
        for (name, value) in learnt.iter().filter(|(name, _)| !sample.metrics.contains_key(*name)) {
            result.metrics.set(name, Some(value));
            if !sample.warmup {
                tally.note(*id, name, value);
            }
        }
        result
    }

    fn output(
        &self,
        cell: &Cell,
        listed: &Listed,
        output: &Output,
        subject: &Subject,
        remarks: &mut Remarks,
    ) -> (OutputResult, Figures) {
        let path = output.sha256.as_ref().and_then(|sha256| self.lab.path(sha256));
        let mut result =
            OutputResult { medium: output.medium, path: path.clone(), sha256: output.sha256.clone(), content: None };
        if output.sha256.is_none() || (output.bytes == 0 && output.medium == Medium::Audio) {
            if output.bytes == 0 {
                remarks.find(subject.clone(), FindingKind::Blank, "the output is empty");
            }
            return (result, Figures::default());
        }
        let lost = || Err(Error::NotMeasured("its file is not in the artifact store".into())).into();
        let look = path.as_ref().map_or_else(lost, |path| self.lab.look(path, output.medium));
        for (kind, message) in outputs::findings(&look, &Asked::of(cell.case, Some(cell.rules))) {
            remarks.find(subject.clone(), kind, message);
        }
        let (Ok(look), Some(path)) = (&*look, path) else { return (result, Figures::default()) };
        result.content = Some(look.content.clone());
        look.notes.iter().for_each(|note| remarks.caveat(format!("{}: {note}.", cell.subject.label())));

        let mut figures = look.metrics.clone();
        let fill = |slot| match slot {
            Slot::Output => path.to_string_lossy().into_owned(),
            Slot::Prompt => cell.case.prompt(listed.sample.draw).unwrap_or_default().to_owned(),
            Slot::Seed => listed.sample.draw.seed.to_string(),
            _ => crate::home::user_home(),
        };
        let due = !listed.sample.warmup && self.ended;
        for scorer in self.plan().rules.scorers.iter().filter(|scorer| due && scorer.cases.contains(&cell.case.name)) {
            let printed = self.lab.scoring(scorer.argv.iter().map(|word| word.fill(fill)).collect(), &scorer.dir);
            for name in &scorer.metrics {
                match printed.as_ref().as_ref().map(|printed| printed[name].as_f64()) {
                    Ok(Some(value)) => figures.set(name, Some(value)),
                    Ok(None) => remarks.caveat(format!("Scorer {} printed no number for `{name}`.", scorer.name)),
                    Err(cause) => remarks.caveat(format!("Scorer {} failed: {cause}", scorer.name)),
                }
            }
        }
        (result, figures)
    }
}

fn describe(case: &Case) -> String {
    let prompts = match &case.prompts[..] {
        [] => None,
        [only] => Some(format!("{:?}", brief(only, 120))),
        several => Some(count(several.len(), "prompt")),
    };
    let params = case.params.iter().map(|(name, value)| format!("{name}={}", brief(&param_text(value), 60)));
    let load = [
        (!case.images.is_empty()).then(|| count(case.images.len(), "input picture")),
        case.seeds.as_ref().map(|seeds| format!("seeds {}", brief(&format!("{seeds:?}"), 60).trim_matches(['[', ']']))),
        (case.concurrency > 1).then(|| format!("concurrency {}", case.concurrency)),
        case.rate.map(|rate| format!("{rate} arrivals a second")),
        (case.warmup > 0).then(|| count(case.warmup as usize, "warm-up")),
    ];
    prompts.into_iter().chain(params).chain(load.into_iter().flatten()).collect::<Vec<_>>().join(", ")
}

/// A variant's other limits hold for each of its cases.
fn is_on_the_variant(limit: &Limit, variant: &Variant, rules: &VariantRules) -> bool {
    metric::VARIANT.contains(&limit.metric.as_str())
        || (variant.server.is_some() && rules.extract.contains_key(&limit.metric))
}

fn client_bottleneck(cell: &Cell, facts: &CaseFacts, figures: &Figures) -> Option<String> {
    let (case, busy) = (cell.case, facts.client_busy);
    if busy > 0.9 {
        return Some(format!(
            "valctl's sending thread was {:.0}% busy, so the server may be able to do more",
            100.0 * busy.min(1.0)
        ));
    }
    let closed_loop = cell.variant.server.is_some() && case.rate.is_none() && case.concurrency > 1;
    if let Some(mean) = facts.tally.short_of(case.concurrency).filter(|_| closed_loop) {
        return Some(format!(
            "valctl kept only {mean:.1} of {} requests in flight, so the server was under less load than asked for",
            case.concurrency
        ));
    }
    let (wait, latency) = figures.get("client_wait_p95_s").zip(figures.get("latency_p50_s"))?;
    (wait > (0.1 * latency).max(0.02)).then(|| {
        format!(
            "requests waited in the client (p95 {} s) with `concurrency` at {}, so {} a second were sent instead of {}; from its scheduled time a request took {} s on average, not {} s",
            figure("_s", wait), case.concurrency, figures.shown("sent_rps"), case.rate.unwrap_or_default(), figures.shown("scheduled_latency_mean_s"), figures.shown("latency_mean_s"),
        )
    })
}
