//! Judges one variant on its own: its server, its use of the GPU, and the limits on those.

use valctl_proto::job::{Launch, ServerKind, Variant};
use valctl_proto::metric;
use valctl_proto::metric::Sensitivity;
use valctl_proto::word::Word;

use super::case::CaseContext;
use super::evidence::StartFacts;
use super::limits::{Conditions, Measured};
use super::{Judge, Remarks};
use crate::model::{CaseResult, Figures, FindingKind, Series, Subject, VariantResult};
use crate::plan::{CaseRules, VariantRules};

const SATURATED: f64 = 0.97;

pub fn shown(launch: &Launch) -> Vec<String> {
    launch.argv.iter().map(Word::shown).collect()
}

impl Judge<'_> {
    pub(super) fn variant(&self, variant: &Variant, remarks: &mut Remarks) -> VariantResult {
        let (plan, unseen, no_rules) = (self.plan(), StartFacts::default(), Default::default());
        let (no_variant_rules, no_case_rules): &(VariantRules, CaseRules) = &no_rules;
        let rules = plan.rules.variants.get(&variant.name).unwrap_or(no_variant_rules);
        let start = self.evidence.last_start(&variant.name);
        let facts = start.unwrap_or(&unseen);
        let process = facts.process.and_then(|number| self.evidence.processes.get(&number));
        let mut result = VariantResult {
            name: variant.name.clone(),
            argv: process
                .map(|process| process.started.argv.clone())
                .or_else(|| variant.launches().next().map(shown))
                .unwrap_or_default(),
            env: process.map(|process| process.started.env.clone()).unwrap_or_default(),
            workdir: process.map(|process| process.started.workdir.clone()),
            engine: facts.identity.engine.clone(),
            gpus: facts.gpus.clone(),
            started: start.is_some(),
            started_s: start.map(|facts| facts.from_us as f64 / 1e6),
            ended_s: facts.to_us.map(|us| us as f64 / 1e6),
            completed: facts.to_us.is_some() && facts.failure.is_none(),
            error: facts.failure.as_ref().map(|failure| failure.error(&[&rules.allow])),
            ..VariantResult::default()
        };
        if let Some(ServerKind::Url { url, .. }) = variant.server.as_ref().map(|server| &server.origin) {
            result.url = Some(url.clone());
        }
        let cards =
            self.evidence.host.iter().flat_map(|(_, _, gpus)| gpus).filter(|gpu| facts.gpus.contains(&gpu.index));
        let capacity = cards.map(|gpu| Some(gpu.total_mib? - gpu.reserved_mib.unwrap_or(0))).sum::<Option<u64>>();
        let saturated = |figures: &Figures| {
            figures.get(metric::VRAM_PEAK_MIB).zip(capacity).is_some_and(|(peak, mib)| peak >= SATURATED * mib as f64)
        };

        for case in variant.tasks.iter().filter_map(|task| plan.job.case(&task.case)) {
            let case_rules = plan.rules.cases.get(&case.name).unwrap_or(no_case_rules);
            let context = CaseContext {
                variant,
                variant_rules: rules,
                start: facts,
                argv: &result.argv,
                limits: plan.limits_on(&variant.name, &case.name),
                case,
                rules: case_rules,
                subject: Subject::case(&variant.name, &case.name),
            };
            let excused = result.error.as_ref().is_some_and(|error| !error.allowed);
            let judged = self.case(&context, excused, remarks);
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
        for cause in causes.iter().take(10) {
            remarks.find(Subject::variant(&variant.name), FindingKind::Disturbed, format!("{cause} while it ran"))
        }
        for limit in plan.limits_of(variant).0 {
            let until_us = facts.ready_us.filter(|_| limit.metric == metric::READY_S).unwrap_or(end_us);
            let disturbed = self.evidence.disturbed(facts.from_us, until_us).next().is_some();
            let gap = (!result.completed).then(|| "the variant did not run to its end".to_owned());
            let underloaded = metric::named(&limit.metric).sensitivity == Sensitivity::Memory
                && Conditions::of(&result.cases).underloaded;
            let conditions = Conditions { disturbed, underloaded, ..Conditions::default() };
            let measured = Measured { value: result.metrics.get(&limit.metric), gap };
            remarks.checks.push(conditions.check(limit, Subject::variant(&variant.name), measured));
        }
        result
    }

    fn use_of_the_gpu(&self, result: &mut VariantResult, facts: &StartFacts, remarks: &mut Remarks) {
        let never_held = result.metrics.get(metric::VRAM_OWN_PEAK_MIB) == Some(0.0);
        if facts.unattributed {
            result.metrics.set_null(metric::VRAM_OWN_PEAK_MIB);
            remarks.caveat("NVML's processes could not be matched to this host's, as happens in a container, so VRAM figures are the whole card's.");
        } else if never_held && result.url.is_some() {
            // Another account's server cannot be told from the other holders.
            result.metrics.set_null(metric::VRAM_OWN_PEAK_MIB);
        } else if never_held && result.cases.iter().any(|case| case.succeeded > 0) {
            remarks.find(
                Subject::variant(&result.name),
                FindingKind::GpuUnused,
                "its processes never held VRAM, so the work may have run on the CPU",
            );
        }
    }
}
