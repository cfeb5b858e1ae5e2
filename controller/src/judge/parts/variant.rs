//! Judges one variant on its own: its server, its use of the GPU, and the limits on those.

use std::collections::BTreeMap;

use valctl_proto::job::{Case, Launch, Variant};
use valctl_proto::metric::{self, Better, Sensitivity};

use super::case::CaseContext;
use crate::judge::evidence::StartFacts;
use crate::judge::figures::{Figure, conditions};
use crate::judge::{Judge, Remarks};
use crate::model::{CardPeak, CaseResult, Doubt, DoubtKind, Figures, Series, Subject, VariantResult};
use crate::plan::{Bound, CaseRules, Limit, VariantRules};

const SATURATED: f64 = 0.97;

/// Of each figure, the worst that any start had.
fn worst_of(starts: &[Figures]) -> Figures {
    let mut worst = Figures::default();
    for (name, value) in starts.iter().flat_map(Figures::iter) {
        let worse = if metric::named(name).better == Better::Higher { f64::min } else { f64::max };
        worst.set(name, Some(worst.get(name).map_or(value, |known| worse(known, value))));
    }
    worst
}

/// The start that is under way or has failed, or else the one with the most VRAM.
fn start_to_chart(starts: &[StartFacts]) -> Option<&StartFacts> {
    let peak_mib = |start: &StartFacts| start.metrics.get(metric::VRAM_PEAK_MIB).unwrap_or(0.0) as u64;
    starts.iter().max_by_key(|start| (start.to_us.is_none() || start.failure.is_some(), peak_mib(start)))
}

/// A case with `if_served` counts only once it has begun, or the server is known to serve its kind.
fn is_left_out(case: &Case, starts: &[StartFacts]) -> bool {
    let mut services = starts.iter().flat_map(|start| start.cases.values().flatten()).flat_map(|facts| &facts.service);
    let has_begun = starts.iter().any(|start| start.cases.contains_key(&case.name));
    case.if_served && !has_begun && !services.any(|service| service.kind == case.kind)
}

impl Judge<'_> {
    pub fn variant(&self, variant: &Variant, remarks: &mut Remarks) -> VariantResult {
        let plan = self.plan();
        let unseen = StartFacts::default();
        let no_variant_rules = &VariantRules::default();
        let no_case_rules = &CaseRules::default();
        let rules = plan.rules.variants.get(&variant.name).unwrap_or(no_variant_rules);
        let starts = self.evidence.starts(&variant.name);
        // A variant that fails is not started again, so only its last start can have an error.
        let first = starts.first().unwrap_or(&unseen);
        let last = starts.last().unwrap_or(&unseen);
        let process = first.process.and_then(|number| self.evidence.processes.get(&number));
        let launch = variant.launches().next();
        let charted = start_to_chart(starts);
        let mut result = VariantResult {
            name: variant.name.clone(),
            argv: process
                .map(|process| process.started.argv.clone())
                .or_else(|| launch.map(Launch::shown))
                .unwrap_or_default(),
            env: process.map(|process| process.started.env.clone()).unwrap_or_default(),
            workdir: process.map(|process| process.started.workdir.clone()),
            revision: launch.and_then(|launch| self.revision(launch)),
            image: process.and_then(|process| process.started.image.as_deref().cloned()),
            url: variant.url().cloned(),
            engine: first.identity.engine.clone(),
            gpus: last.gpus.clone(),
            started: !starts.is_empty(),
            started_s: charted.map(|facts| facts.from_us as f64 / 1e6),
            ended_s: charted.and_then(|facts| facts.to_us).map(|us| us as f64 / 1e6),
            completed: last.to_us.is_some() && last.failure.is_none() && last.round == self.last_round(&variant.name),
            error: last.failure.as_ref().map(|failure| failure.error(&[&rules.allow])),
            ..VariantResult::default()
        };
        result.error = result.error.or_else(|| self.build_error(launch?));
        result.cards = self.cards(starts);
        let saturated = self.test_of_saturation(&result);
        let mut doubts = self.doubts_on_the_cards(variant, &result.gpus, remarks);
        for case in variant.tasks.iter().filter_map(|task| plan.job.case(&task.case)) {
            if is_left_out(case, starts) {
                continue;
            }
            let case = &*variant.adapt(case);
            let case_rules = plan.rules.cases.get(&case.name).unwrap_or(no_case_rules);
            let context = CaseContext {
                variant,
                variant_rules: rules,
                starts,
                argv: &result.argv,
                limits: plan.limits_on(&variant.name, &case.name),
                case,
                rules: case_rules,
                subject: Subject::case(&variant.name, &case.name),
                doubts: &doubts,
            };
            let has_failed = result.error.as_ref().is_some_and(|error| !error.allowed) || self.has_failed_build();
            let excused = has_failed || self.evidence.dropped.contains(&variant.name);
            let judged = self.case(&context, excused, remarks);
            result.cases.push(CaseResult { saturated: saturated(&judged.metrics), ..judged });
        }

        let of_each_start: Vec<Figures> =
            starts.iter().map(|start| self.figures_of_a_start(variant, rules, start, &result)).collect();
        result.metrics = worst_of(&of_each_start);
        result.saturated = saturated(&result.metrics);
        self.note_whose_memory_it_is(&mut result, remarks);
        self.name_incidents(&mut result, remarks);

        let subject = Subject::variant(&variant.name);
        let disturbances = starts.iter().flat_map(|start| self.evidence.disturbed(start.from_us, start.until_us()));
        remarks.disturbed(&subject, disturbances);
        if variant.server.is_some() {
            let servers = starts.iter().filter_map(|start| self.evidence.processes.get(&start.process?));
            doubts.extend(conditions::of_extracts(servers, &subject, remarks));
        }
        for limit in plan.limits_of(variant).own {
            let figure = self.worst_start(limit, starts, &of_each_start, &result).with_doubts(&doubts);
            remarks.checks.push(figure.check(limit, subject.clone()));
        }
        result
    }

    /// Each card with its highest peak in any start.
    fn cards(&self, starts: &[StartFacts]) -> Vec<CardPeak> {
        let mut peaks: BTreeMap<u32, u64> = BTreeMap::new();
        for &(gpu, mib) in starts.iter().flat_map(|start| &start.card_peaks_mib) {
            peaks.insert(gpu, mib.max(peaks.get(&gpu).copied().unwrap_or(0)));
        }
        peaks.into_iter().map(|(gpu, peak_mib)| CardPeak { gpu, peak_mib }).collect()
    }

    /// Says of the variant's figures, or of a case's, whether one of the cards was full.
    fn test_of_saturation(&self, variant: &VariantResult) -> impl Fn(&Figures) -> bool + use<> {
        let full_mib = |index: u32| {
            let gpu = self.evidence.gpus().iter().find(|gpu| gpu.index == index)?;
            Some(SATURATED * (gpu.total_mib? - gpu.reserved_mib.unwrap_or(0)) as f64)
        };
        let (name, least) = if variant.cards.is_empty() {
            // Without each card's peak, as in a run that was cut short, only their sum is known.
            (metric::VRAM_PEAK_MIB, variant.gpus.iter().map(|&gpu| full_mib(gpu)).sum())
        } else {
            let filled =
                variant.cards.iter().filter_map(|card| full_mib(card.gpu).filter(|&full| card.peak_mib as f64 >= full));
            (metric::VRAM_CARD_PEAK_MIB, filled.reduce(f64::min))
        };
        move |figures| figures.get(name).zip(least).is_some_and(|(peak, least): (f64, f64)| peak >= least)
    }

    fn figures_of_a_start(
        &self,
        variant: &Variant,
        rules: &VariantRules,
        start: &StartFacts,
        result: &VariantResult,
    ) -> Figures {
        let mut figures = Figures::default();
        if variant.server.is_none() {
            let samples = result.cases.iter().flat_map(CaseResult::measured);
            let own: Vec<_> = samples.filter(|sample| sample.round.is_none_or(|round| round == start.round)).collect();
            for name in rules.extract.keys() {
                figures
                    .set(name, own.iter().filter_map(|sample| sample.metrics.get(name)).collect::<Series>().median());
            }
        } else if let Some(process) = start.process.and_then(|number| self.evidence.processes.get(&number)) {
            figures = process.extracted.clone();
        }
        figures.merge(&start.metrics);
        start.usage.give_to(&mut figures);
        figures
    }

    /// A limit on a variant's figure holds for each start.
    fn worst_start(&self, limit: &Limit, starts: &[StartFacts], figures: &[Figures], result: &VariantResult) -> Figure {
        let name = limit.metric.as_str();
        let values: Vec<f64> = figures.iter().filter_map(|figures| figures.get(name)).collect();
        let worst = values.iter().copied().reduce(if limit.bound == Bound::Min { f64::min } else { f64::max });
        // The variant lacks a figure that could not be attributed to it.
        let mut figure = Figure::new(name, result.metrics.get(name).and(worst));
        for start in starts {
            let until_us = if name == metric::READY_S { start.ready_us } else { None };
            for doubt in self.doubts_on_the_host(start.from_us, until_us.unwrap_or(start.until_us())) {
                figure.doubt(doubt);
            }
        }
        if metric::named(name).sensitivity == Sensitivity::Memory {
            // Memory peaks under the cases' load.
            let of_the_cases = result.cases.iter().flat_map(|case| &case.doubts);
            figure = figure.with_doubts(of_the_cases.filter(|doubt: &&Doubt| doubt.metric.is_none()));
        }
        if !result.completed {
            figure.doubt(DoubtKind::Unfinished.because("the variant did not run to its end"));
        } else if (1..starts.len()).contains(&values.len()) {
            figure.doubt(DoubtKind::Incomplete.because("some starts lack it"));
        }
        figure
    }
}
