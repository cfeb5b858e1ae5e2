//! Judges each `[[compare]]` of a plan: finds its baseline, and sees that the baseline is sound.

pub mod agreement;
mod case;
mod collected;
pub mod files;
mod inert;
mod limits;
mod movement;
mod pairs;
pub mod ratios;
mod rounds;
pub mod runs;
pub mod tokens;
mod turns;
pub mod work;

use std::collections::HashMap;

use valctl_proto::event::Medium;
use valctl_proto::job::{Amount, CacheUse};
use valctl_proto::metric;

use self::case::Compared;
use self::limits::{Conditions, limit_of, pair_value};
use self::pairs::Sides;
use self::ratios::{Ratio, Starts};
use crate::judge::figures::Figure;
use crate::judge::outputs::{self, Asked};
use crate::judge::parts::pins::{self, Setup};
use crate::judge::{Judge, Remarks};
use crate::model::{
    CaseComparison, CaseResult, Check, DoubtKind, Finding, FindingKind, Pair, Pairing, Series, Subject, VariantResult,
};
use crate::plan::{BaselineSource, Compare, Expect};
use crate::text::listing;

fn awaits_a_run(compare: &Compare) -> bool {
    matches!(compare.baseline, BaselineSource::Latest { .. })
}

/// The variants that ran a case. In a resumed run, one of them may be the earlier run's.
#[derive(Clone, Copy)]
struct Origins<'a> {
    candidate: &'a VariantResult,
    is_own: bool,
    baseline: Option<&'a VariantResult>,
    baseline_is_own: bool,
}

/// Checks the limit on the mean PSNR, and every limit where no case had anything to compare with.
fn check_across_cases(compare: &Compare, cases: &mut [Compared], remarks: &mut Remarks) {
    let pairs = || cases.iter().flat_map(|case| case.comparison.compared());
    let mean = pairs().filter_map(|pair| pair.metrics.get(metric::PSNR_DB)).collect::<Series>().mean();
    let mean_or_equal = mean.or(pairs().find_map(|pair| pair_value(pair, metric::PSNR_DB)));
    let nothing_was_checked = cases.iter().all(|case| !case.has_a_counterpart);
    let expected = compare.expect.map(limit_of);
    let mut outcome = None;
    for limit in compare.limits.iter().chain(&expected) {
        if limit.metric == metric::PSNR_MEAN_DB || nothing_was_checked {
            let doubts = cases.iter().flat_map(|case| &case.output_doubts);
            let mut figure = Figure::new(&limit.metric, mean_or_equal).with_doubts(doubts);
            if mean_or_equal.is_none() {
                figure.doubt(DoubtKind::Incomplete.because("no pair could be compared"));
            }
            let check = figure.check(limit, Subject::variant(&compare.candidate));
            outcome = outcome.max(Some(check.outcome));
            remarks.checks.push(check);
        }
    }
    for Compared { comparison, .. } in cases {
        if comparison.compared().next().is_some() {
            comparison.figures.set(metric::PSNR_MEAN_DB, mean);
        }
        for pair in comparison.pairs.iter_mut().filter(|pair| pair.status == Pairing::Compared) {
            pair.verdict = pair.verdict.max(outcome);
        }
    }
}

impl Judge<'_> {
    /// The variant in the newest run that ran this case of it, and whether that run is this one.
    fn side<'a>(&'a self, own: &'a [VariantResult], name: &str, case: &str) -> Option<(&'a VariantResult, bool)> {
        let earlier = self.inputs.resumed.iter().flat_map(|run| &run.variants).map(|variant| (variant, false));
        own.iter()
            .map(|variant| (variant, true))
            .chain(earlier)
            .find(|(variant, _)| variant.name == name && variant.case(case).is_some())
    }

    pub fn comparisons(&self, variants: &[VariantResult], remarks: &mut Remarks) -> Vec<CaseComparison> {
        let is_possible = |compare: &&Compare| !self.has_failed_build() && !awaits_a_run(compare);
        let compares = self.plan().rules.compares.iter().filter(is_possible);
        compares.flat_map(|compare| self.comparison(compare, variants, remarks)).collect()
    }

    /// A check for each comparison with the last run, where this run is the first.
    pub fn awaited_baselines(&self) -> Vec<Check> {
        let compares = self.plan().rules.compares.iter();
        let awaiting =
            compares.filter(|compare| awaits_a_run(compare) && self.plan().job.variant(&compare.candidate).is_some());
        let check = |compare: &Compare| Check {
            subject: Subject::variant(&compare.candidate),
            baseline: Some(compare.baseline.label()),
            metric: "baseline".into(),
            note: Some(format!(
                "no such run with this GPU model, these vars and this model has sent the same requests for {}; if nothing else is wrong, the next run takes this one",
                listing(&compare.cases)
            )),
            ..Check::default()
        };
        awaiting.map(check).collect()
    }

    fn starts(&self, candidate: &String, baseline: &BaselineSource) -> Starts {
        let last = self.last_round(candidate);
        if last > 1 {
            // A ranking's first round chose the candidate, so it would favour it.
            let first = if self.plan().job.screens { 2 } else { 1 };
            Starts::Rounds {
                first,
                planned: (last + 1 - first) as usize,
                paired: matches!(baseline, BaselineSource::Variant(_)),
            }
        } else if self.plan().rules.rounds_are_chosen && !self.has_rounds() {
            Starts::One
        } else {
            Starts::OneByDefault
        }
    }

    fn comparison(&self, compare: &Compare, variants: &[VariantResult], remarks: &mut Remarks) -> Vec<CaseComparison> {
        let first_check = remarks.checks.len();
        let collected = collected::as_variant(&self.inputs.stored.baselines, &compare.baseline, self.measured);
        let mut cases = Vec::new();
        for name in &compare.cases {
            let (baseline, baseline_is_own) = match &compare.baseline {
                BaselineSource::Variant(variant) => self.side(variants, variant, name).unzip(),
                BaselineSource::Run { run, variant } => {
                    (self.inputs.named_runs.get(run).and_then(|earlier| earlier.result.variant(variant)), None)
                }
                BaselineSource::Folder { .. } | BaselineSource::Manifest { .. } => (collected.as_ref(), None),
                BaselineSource::Latest { .. } => (None, None),
            };
            let baseline_is_own = baseline_is_own == Some(true);
            let Some((candidate, is_own)) = self.side(variants, &compare.candidate, name) else { continue };
            // A resumed ranking leaves out only variants that have lost.
            if is_own || (baseline_is_own && !self.plan().job.screens) {
                let origins = Origins { candidate, is_own, baseline, baseline_is_own };
                cases.extend(self.compare_case(compare, name, origins, remarks));
            }
        }
        if cases.is_empty() {
            return Vec::new();
        }
        check_across_cases(compare, &mut cases, remarks);
        let label = compare.baseline.label();
        for check in &mut remarks.checks[first_check..] {
            check.baseline = Some(label.clone());
        }
        let differences = self.differences(compare, variants);
        if !differences.is_empty() {
            let message = format!("its baseline, {label}, ran with {}", differences.join("; "));
            remarks.find(Subject::variant(&compare.candidate), FindingKind::BaselineDiffers, message);
        }
        cases.into_iter().map(|compared| compared.comparison).collect()
    }

    fn compare_case(&self, compare: &Compare, name: &str, origins: Origins, remarks: &mut Remarks) -> Option<Compared> {
        let Origins { candidate, baseline, .. } = origins;
        let template = Pair {
            baseline: compare.baseline.label(),
            baseline_source: compare.baseline.kind().into(),
            baseline_run: if let BaselineSource::Run { run, .. } = compare.baseline { Some(run) } else { None },
            candidate: compare.candidate.clone(),
            ..Pair::default()
        };
        let sides = Sides {
            template: &template,
            ours: candidate.case(name)?,
            baseline,
            channels: self.plan().rules.channels(compare, name),
            is_open_ended: self.plan().job.case(name).is_some_and(|case| matches!(case.amount, Amount::Seconds(_))),
        };
        let is_waived = |doubt: &DoubtKind| doubt.waiver().is_some_and(|finding| self.waives(name, finding));
        let mut accepted = Vec::from_iter(DoubtKind::ALL.iter().copied().filter(is_waived));
        if self.plan().job.case(name).is_some_and(|case| case.cache == CacheUse::Wanted) {
            accepted.push(DoubtKind::UnequalCaching);
        }
        let mut compared =
            Compared::of(self.measured, sides, self.starts(&compare.candidate, &compare.baseline), &accepted);
        if origins.is_own && origins.baseline_is_own {
            compared.unkept_are_equal = self.compare_unkept(&candidate.name, &template.baseline, name);
        }
        let comparison = &mut compared.comparison;
        comparison.baseline_revision = baseline.and_then(|variant| variant.revision.clone());
        if self.has_rounds() || comparison.baseline_revision.is_some() || candidate.revision.is_some() {
            comparison.changes = compared.ratios.iter().filter_map(Ratio::change).collect();
        }
        self.score_pairs(sides.ours, comparison, remarks);
        for found in std::mem::take(&mut compared.findings) {
            let is_the_same = |known: &Finding| known.kind == found.kind && known.subject == found.subject;
            if found.subject.sample.is_none() || !remarks.findings.iter().any(is_the_same) {
                remarks.findings.push(found);
            }
        }

        let subject = comparison.subject();
        let baseline_is_sound =
            !origins.baseline_is_own || !self.has_bad_output(&Subject::case(&template.baseline, name), remarks);
        let is_explained =
            !baseline_is_sound || self.has_bad_output(&subject, remarks) || compare.expect == Some(Expect::Different);
        if let Some(message) = compared.divergence.take()
            && !is_explained
            && self.is_greedy(&compare.baseline, name)
        {
            remarks.find(subject.clone(), FindingKind::Diverged, message);
        }
        if !origins.is_own {
            // The numbers are those of the earlier run's samples.
            for pair in &mut comparison.pairs {
                pair.sample = None;
            }
        }
        if !is_explained {
            remarks
                .findings
                .extend(comparison.pairs.iter().filter_map(|pair| pairs::damage(self.measured, pair, sides.ours.kind)));
        }
        if !origins.baseline_is_own {
            self.inspect_baselines(compare, &comparison.pairs, sides.theirs(), &subject, remarks);
        }
        let finished = sides.ours.completed && sides.theirs().is_none_or(|theirs| theirs.completed);
        compared.check(compare, &self.plan().rules, &Conditions { finished, baseline_is_sound }, remarks);
        Some(compared)
    }

    /// Whether each reply that a load test did not keep equals the baseline's, by the hashes of their content. Nothing
    /// unless that covers every such output. Replies pair by their round and by their place in the case.
    fn compare_unkept(&self, candidate: &str, baseline: &str, case: &str) -> Option<Vec<bool>> {
        let mut are_equal = Vec::new();
        for ours in self.evidence.starts(candidate) {
            let theirs = self.evidence.starts(baseline).iter().find(|start| start.round == ours.round)?;
            let [ours, theirs] = [ours, theirs].map(|start| start.cases.get(case)?.first());
            let (ours, theirs) = ours.zip(theirs)?;
            if ours.tally.kept + (ours.unkept_replies.len() as u64) < ours.tally.succeeded {
                return None;
            }
            let theirs: HashMap<u64, u64> =
                theirs.unkept_replies.iter().map(|reply| (reply.request, reply.hash)).collect();
            are_equal.extend(
                ours.unkept_replies.iter().filter_map(|reply| Some(*theirs.get(&reply.request)? == reply.hash)),
            );
        }
        Some(are_equal)
    }

    /// How the earlier run that is the baseline differed from this one.
    fn differences(&self, compare: &Compare, variants: &[VariantResult]) -> Vec<String> {
        let BaselineSource::Run { run, variant } = &compare.baseline else { return Vec::new() };
        let Some(earlier) = self.inputs.named_runs.get(run) else { return Vec::new() };
        let mut differences = pins::differences(
            Setup { plan: self.plan(), environment: &self.environment(), variant: &compare.candidate },
            Setup { plan: &earlier.plan, environment: &earlier.result.environment, variant },
        );
        let ours = variants.iter().find(|own| own.name == compare.candidate).and_then(|own| own.image.as_ref());
        let theirs = earlier.result.variant(variant).and_then(|theirs| theirs.image.as_ref());
        if let Some((ours, theirs)) = ours.zip(theirs).filter(|(ours, theirs)| ours.id != theirs.id) {
            differences.push(format!("the image {}, not {}", theirs.digest, ours.digest));
        }
        differences
    }

    fn is_greedy(&self, baseline: &BaselineSource, case: &str) -> bool {
        let (plan, variant) = match baseline {
            BaselineSource::Run { run, variant } => {
                (self.inputs.named_runs.get(run).map(|earlier| &earlier.plan), &**variant)
            }
            BaselineSource::Variant(variant) => (Some(self.plan()), &**variant),
            _ => (Some(self.plan()), ""),
        };
        plan.and_then(|plan| plan.job.case_for(variant, case)).is_some_and(|case| case.is_greedy())
    }

    fn has_bad_output(&self, case: &Subject, remarks: &Remarks) -> bool {
        let name = case.case.as_deref().unwrap_or_default();
        let is_about_it =
            |found: &Finding| (&found.subject.variant, &found.subject.case) == (&case.variant, &case.case);
        remarks.findings.iter().any(|found| found.fails() && is_about_it(found) && !self.waives(name, found.kind))
    }

    /// Black against black scores perfectly, so a baseline from elsewhere is looked at like any output.
    fn inspect_baselines(
        &self,
        compare: &Compare,
        pairs: &[Pair],
        theirs: Option<&CaseResult>,
        subject: &Subject,
        remarks: &mut Remarks,
    ) {
        let case = subject.case.as_deref().unwrap_or_default();
        let cut_out = self.plan().rules.cases.get(case).is_some_and(|rules| rules.transparent);
        let counterparts: HashMap<u64, _> =
            theirs.iter().flat_map(|case| &case.samples).map(|sample| (sample.id, sample)).collect();
        let earlier = match &compare.baseline {
            BaselineSource::Run { run, .. } => {
                self.inputs.named_runs.get(run).map_or(&[][..], |earlier| &earlier.result.findings)
            }
            _ => &[],
        };
        let flaws: HashMap<u64, &Finding> = earlier
            .iter()
            .filter(|found| found.fails())
            .filter_map(|found| Some((found.subject.sample?, found)))
            .collect();
        for row in pairs {
            let Some((path, medium)) = row.baseline_path.as_ref().zip(row.medium) else { continue };
            let mut found =
                outputs::findings(self.measured.inspection(path, medium), &Asked { cut_out, ..Asked::default() });
            let counterpart = row.baseline_sample.and_then(|id| counterparts.get(&id)?.outputs.get(row.output));
            let has_more_than_text =
                counterpart.is_some_and(|output| !output.tool_calls.is_empty() || output.reasoning_path.is_some());
            if medium == Medium::Text && has_more_than_text {
                found.retain(|finding| finding.kind != FindingKind::Blank);
            }
            found.retain(Finding::weighs);
            if found.is_empty()
                && let Some(&flaw) = row.baseline_sample.and_then(|id| flaws.get(&id))
            {
                found.push(flaw.clone());
            }
            for Finding { kind, message, .. } in found.into_iter().filter(|found| !self.waives(case, found.kind)) {
                remarks.find(
                    subject.sample(row.sample),
                    FindingKind::BadBaseline,
                    format!("its baseline from {} is {}: {message}", row.baseline, kind),
                );
            }
        }
    }
}
