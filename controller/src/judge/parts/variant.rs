//! Judges one variant on its own: its server, its use of the GPU, and the limits on those.

use std::collections::BTreeMap;

use valctl_proto::job::{Launch, Variant};
use valctl_proto::metric;
use valctl_proto::metric::{Better, Sensitivity};

use super::case::CaseContext;
use crate::judge::evidence::StartFacts;
use crate::judge::figures::limits::{Conditions, Measured};
use crate::judge::{Judge, Remarks};
use crate::model::{CardPeak, CaseResult, Check, Figures, FindingKind, Series, Subject, VariantResult};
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

impl Judge<'_> {
    pub fn variant(&self, variant: &Variant, remarks: &mut Remarks) -> VariantResult {
        let (plan, unseen, no_rules) = (self.plan(), StartFacts::default(), Default::default());
        let (no_variant_rules, no_case_rules): &(VariantRules, CaseRules) = &no_rules;
        let rules = plan.rules.variants.get(&variant.name).unwrap_or(no_variant_rules);
        let starts = self.evidence.starts(&variant.name);
        // A variant that fails is not started again, so only its last start can have an error.
        let (first, last) = (starts.first().unwrap_or(&unseen), starts.last().unwrap_or(&unseen));
        let process = first.process.and_then(|number| self.evidence.processes.get(&number));
        let launch = variant.launches().next();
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
            started_s: starts.last().map(|facts| facts.from_us as f64 / 1e6),
            ended_s: last.to_us.map(|us| us as f64 / 1e6),
            completed: last.to_us.is_some() && last.failure.is_none() && last.round == plan.job.rounds,
            error: last.failure.as_ref().map(|failure| failure.error(&[&rules.allow])),
            ..VariantResult::default()
        };
        result.error = result.error.or_else(|| self.build_error(launch?));
        result.cards = self.cards(starts);
        let saturated = self.test_of_saturation(&result);
        let vram_doubt = self.vram_doubt(variant, &result.gpus);
        if let Some(doubt) = vram_doubt {
            remarks.caveat(format!("{}: {}.", variant.name, doubt.text()));
        }
        for case in variant.tasks.iter().filter_map(|task| plan.job.case(&task.case)) {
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
                vram_doubt,
            };
            let excused = result.error.as_ref().is_some_and(|error| !error.allowed) || self.has_failed_build();
            let judged = self.case(&context, excused, remarks);
            result.cases.push(CaseResult { saturated: saturated(&judged.metrics), ..judged });
        }

        let of_each_start: Vec<Figures> =
            starts.iter().map(|start| self.figures_of_a_start(variant, rules, start, &result)).collect();
        result.metrics = worst_of(&of_each_start);
        result.saturated = saturated(&result.metrics);
        self.use_of_the_gpu(&mut result, starts, remarks);

        remarks.disturbed(
            Subject::variant(&variant.name),
            starts.iter().flat_map(|start| self.disturbances_of(start, false)),
        );
        for limit in plan.limits_of(variant).0 {
            remarks.checks.push(self.check_variant_limit(limit, starts, &of_each_start, &result));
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
            let gpu = self.evidence.host.iter().flat_map(|(_, _, gpus)| gpus).find(|gpu| gpu.index == index)?;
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

    fn disturbances_of(&self, start: &StartFacts, until_ready: bool) -> impl Iterator<Item = &str> {
        let until_us = start.ready_us.filter(|_| until_ready).or(start.to_us).unwrap_or(u64::MAX);
        self.evidence.disturbed(start.from_us, until_us)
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
        figures
    }

    /// The limit holds for each start.
    fn check_variant_limit(
        &self,
        limit: &Limit,
        starts: &[StartFacts],
        figures: &[Figures],
        result: &VariantResult,
    ) -> Check {
        let name = limit.metric.as_str();
        let values: Vec<f64> = figures.iter().filter_map(|figures| figures.get(name)).collect();
        let worst = values.iter().copied().reduce(if limit.bound == Bound::Min { f64::min } else { f64::max });
        let gap = match values.len() {
            _ if !result.completed => Some("the variant did not run to its end".to_owned()),
            measured if (1..starts.len()).contains(&measured) => Some("some starts lack it".to_owned()),
            _ => None,
        };
        let disturbed =
            starts.iter().any(|start| self.disturbances_of(start, name == metric::READY_S).next().is_some());
        let of_the_cases = match metric::named(name).sensitivity {
            Sensitivity::Memory => Conditions::of(&result.cases),
            _ => Conditions::default(),
        };
        let value = worst.filter(|_| result.metrics.get(name).is_some());
        Conditions { disturbed, ..of_the_cases }.check(limit, Subject::variant(&result.name), Measured { value, gap })
    }

    fn use_of_the_gpu(&self, result: &mut VariantResult, starts: &[StartFacts], remarks: &mut Remarks) {
        let never_held = result.metrics.get(metric::VRAM_OWN_PEAK_MIB) == Some(0.0);
        if starts.iter().any(|start| start.unattributed) {
            result.metrics.set_null(metric::VRAM_OWN_PEAK_MIB);
            remarks.caveat("The driver's processes could not be matched to this host's, as happens in a container, so VRAM figures are the whole card's.");
        } else if never_held && result.url.is_some() {
            // Another account's server cannot be told from the other holders.
            result.metrics.set_null(metric::VRAM_OWN_PEAK_MIB);
            if result.metrics.get(metric::VRAM_PEAK_MIB) > Some(0.0) {
                remarks.caveat(format!("{}: its server could not be found among the driver's processes, as happens in a container, so VRAM figures are the whole card's, whoever used it.", result.name));
            }
        } else if never_held && result.cases.iter().any(|case| case.succeeded > 0) {
            remarks.find(
                Subject::variant(&result.name),
                FindingKind::GpuUnused,
                "its processes never held VRAM, so the work may have run on the CPU",
            );
        }
    }
}
