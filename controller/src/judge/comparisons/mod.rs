//! Judges each `[[compare]]` of a plan: finds its baseline, and sees that the baseline is sound.

pub mod agreement;
pub mod collected;
pub mod files;
pub mod inert;
pub mod interval;
mod limits;
pub mod pairs;
pub mod rounds;
pub mod runs;
pub mod tokens;
pub mod work;

use std::collections::HashMap;

use valctl_proto::event::Medium;
use valctl_proto::job::Amount;
use valctl_proto::metric;

use crate::judge::figures::limits::{Conditions, Measured};
use crate::judge::outputs::{self, Asked};
use crate::judge::parts::pins;
use crate::judge::{Judge, Remarks};
use crate::model::{
    CaseResult, Check, Comparison, Finding, FindingKind, IDENTICAL, Pairing, Series, Subject, VariantResult,
};
use crate::plan::{BaselineSource, Compare, Expect};
use crate::text::listing;
use limits::{Pairs, pair_value};
use pairs::{NO_TWIN, Paired, compare_variants};
use rounds::Estimate;

/// In a case of fixed `duration` the faster side sends more requests. Those are not missing from the other.
fn drop_surplus(rows: &mut Vec<Comparison>, theirs: Option<&CaseResult>) {
    if theirs.is_some_and(|case| case.completed && case.failed == 0)
        && rows.iter().any(|row| row.status == Pairing::Compared)
    {
        rows.retain(|row| {
            row.status != Pairing::MissingBaseline || !row.notes.iter().any(|note| note.starts_with(NO_TWIN))
        });
    }
}

fn awaits_a_run(compare: &Compare) -> bool {
    matches!(compare.baseline, BaselineSource::Latest { .. })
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

    pub fn comparisons(&self, variants: &[VariantResult], remarks: &mut Remarks) -> Vec<Comparison> {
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
                "no such run on this GPU model has sent the same requests for {}; if nothing else is wrong, the next run takes this one",
                listing(&compare.cases)
            )),
            ..Check::default()
        };
        awaiting.map(check).collect()
    }

    /// Gives a case's pairs the ratios over its rounds, and the figures before and after.
    fn add_changes(
        &self,
        rows: &mut [Comparison],
        estimates: &[Estimate],
        conditions: &Conditions,
        candidate: &VariantResult,
        baseline: Option<&VariantResult>,
    ) {
        for row in rows.iter_mut().filter(|row| self.has_rounds() && row.is_paired()) {
            for estimate in estimates {
                row.metrics.set(estimate.ratio, Some(estimate.value()));
                row.intervals.extend(estimate.interval().map(|interval| (estimate.ratio.to_owned(), interval)));
            }
        }
        let baseline_revision = baseline.and_then(|variant| variant.revision.clone());
        let has_revisions = baseline_revision.is_some() || candidate.revision.is_some();
        if let Some(first) = rows.iter_mut().find(|row| row.is_paired() && (self.has_rounds() || has_revisions)) {
            (first.changes, first.baseline_revision) =
                (estimates.iter().map(|estimate| estimate.change(conditions)).collect(), baseline_revision);
        }
    }

    fn comparison(&self, compare: &Compare, variants: &[VariantResult], remarks: &mut Remarks) -> Vec<Comparison> {
        let (label, first_check) = (compare.baseline.label(), remarks.checks.len());
        let template = Comparison {
            baseline: label.clone(),
            baseline_source: compare.baseline.kind().into(),
            baseline_run: if let BaselineSource::Run { run, .. } = compare.baseline { Some(run) } else { None },
            candidate: compare.candidate.clone(),
            ..Comparison::default()
        };
        let collected = collected::as_variant(&self.inputs.stored.baselines, &compare.baseline, self.measured);
        let mut all = Vec::new();
        for name in &compare.cases {
            let (baseline, baseline_is_own) = match &compare.baseline {
                BaselineSource::Variant(variant) => self.side(variants, variant, name).unzip(),
                BaselineSource::Run { run, variant } => {
                    (self.inputs.named_runs.get(run).and_then(|earlier| earlier.result.variant(variant)), None)
                }
                BaselineSource::Folder { .. } | BaselineSource::Manifest { .. } => (collected.as_ref(), None),
                BaselineSource::Latest { .. } => (None, None),
            };
            let Some((candidate, own)) =
                self.side(variants, &compare.candidate, name).filter(|&(_, own)| own || baseline_is_own == Some(true))
            else {
                continue;
            };
            let Some(case) = candidate.case(name) else { continue };
            let channels = self.plan().rules.channels(compare, name);
            let Paired { mut rows, findings, unequal, divergence } =
                compare_variants(self.measured, &template, baseline, case, channels);
            let theirs = baseline.and_then(|variant| variant.case(name));
            if self.plan().job.case(name).is_some_and(|case| matches!(case.amount, Amount::Seconds(_))) {
                drop_surplus(&mut rows, theirs);
            }
            let is_paired = matches!(compare.baseline, BaselineSource::Variant(_));
            let estimates = theirs.map(|theirs| rounds::estimates(case, theirs, is_paired)).unwrap_or_default();
            let unequal = if self.waives(name, FindingKind::UnequalWork) { Vec::new() } else { unequal };
            let conditions = Conditions { unequal, ..Conditions::of([case].into_iter().chain(theirs)) };
            self.add_changes(&mut rows, &estimates, &conditions, candidate, baseline);
            self.score_pairs(case, &mut rows, remarks);
            for row in rows.iter_mut().filter(|_| !own) {
                row.sample = None;
            }
            let is_known = |found: &Finding| {
                let is_the_same = |known: &Finding| (known.kind, &known.subject) == (found.kind, &found.subject);
                found.subject.sample.is_some() && remarks.findings.iter().any(is_the_same)
            };
            remarks.findings.extend(findings.into_iter().filter(|found| !is_known(found)).collect::<Vec<_>>());
            let subject = Subject::case(&compare.candidate, name);
            let mut gap = None;
            if baseline_is_own != Some(true) {
                self.inspect_baselines(compare, &rows, theirs, &subject, remarks);
            } else if self.has_bad_output(&Subject::case(&label, name), remarks) {
                gap = Some("the baseline gave bad output");
            }
            let is_explained =
                gap.is_some() || self.has_bad_output(&subject, remarks) || compare.expect == Some(Expect::Different);
            if let Some(message) = divergence.filter(|_| !is_explained && self.is_greedy(&compare.baseline, name)) {
                remarks.find(subject.clone(), FindingKind::Diverged, message);
            }
            let pairs = Pairs {
                rules: &self.plan().rules,
                conditions,
                finished: [case].into_iter().chain(theirs).all(|side| side.completed),
                rounds: self.has_rounds().then_some((self.plan().job.rounds as usize, &estimates)),
                gap,
                subject,
            };
            pairs.check(compare, &mut rows, remarks);
            all.extend(rows);
        }
        if all.is_empty() {
            return all;
        }

        let compared = || all.iter().filter(|row| row.status == Pairing::Compared);
        let mean = compared().filter_map(|row| row.metrics.get(metric::PSNR_DB)).collect::<Series>().mean();
        let mean_or_equal = mean.or(compared().find_map(|row| pair_value(row, metric::PSNR_DB)));
        let (subject, mut outcome) = (Subject::variant(&compare.candidate), None);
        for limit in
            compare.limits.iter().filter(|limit| limit.metric == metric::PSNR_MEAN_DB || compared().next().is_none())
        {
            let gap = mean_or_equal.is_none().then(|| "no pair could be compared".to_owned());
            let check = Conditions::default().check(limit, subject.clone(), Measured { value: mean_or_equal, gap });
            outcome = outcome.max(Some(check.outcome));
            remarks.checks.push(check);
        }
        if compared().next().is_none() && compare.expect.is_some() {
            remarks.checks.push(Check {
                subject: subject.clone(),
                metric: IDENTICAL.into(),
                note: Some("no pair could be compared".into()),
                ..Check::default()
            });
        }
        for check in &mut remarks.checks[first_check..] {
            check.baseline = Some(label.clone());
        }
        for row in all.iter_mut().filter(|row| row.status == Pairing::Compared) {
            row.metrics.set(metric::PSNR_MEAN_DB, mean);
            row.verdict = row.verdict.max(outcome);
        }
        if let differences @ [_, ..] = &self.differences(compare, variants)[..] {
            remarks.find(
                subject,
                FindingKind::BaselineDiffers,
                format!("its baseline, {label}, ran with {}", differences.join("; ")),
            );
        }
        all
    }

    /// How the earlier run that is the baseline differed from this one.
    fn differences(&self, compare: &Compare, variants: &[VariantResult]) -> Vec<String> {
        let BaselineSource::Run { run, variant } = &compare.baseline else { return Vec::new() };
        let Some(earlier) = self.inputs.named_runs.get(run) else { return Vec::new() };
        let mut differences = pins::differences(
            (self.plan(), &self.environment(), &compare.candidate),
            (&earlier.plan, &earlier.result.environment, variant),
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

    fn waives(&self, case: &str, kind: FindingKind) -> bool {
        self.plan().rules.cases.get(case).is_some_and(|rules| rules.waive.contains_key(&kind.to_string()))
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
        rows: &[Comparison],
        theirs: Option<&CaseResult>,
        subject: &Subject,
        remarks: &mut Remarks,
    ) {
        let case = subject.case.as_deref().unwrap_or_default();
        let cut_out = self.plan().rules.cases.get(case).is_some_and(|rules| rules.transparent);
        let twins: HashMap<u64, _> = theirs.iter().flat_map(|case| &case.samples).map(|twin| (twin.id, twin)).collect();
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
        for row in rows {
            let Some((path, medium)) = row.baseline_path.as_ref().zip(row.medium) else { continue };
            let mut found =
                outputs::findings(self.measured.inspection(path, medium), &Asked { cut_out, ..Asked::default() });
            let twin = row.baseline_sample.and_then(|id| twins.get(&id)?.outputs.get(row.output));
            if medium == Medium::Text
                && twin.is_some_and(|twin| !twin.tool_calls.is_empty() || twin.reasoning_path.is_some())
            {
                found.retain(|finding| finding.kind != FindingKind::Blank);
            }
            found.retain(Finding::weighs);
            let flaw = row.baseline_sample.and_then(|id| flaws.get(&id)).filter(|_| found.is_empty());
            found.extend(flaw.copied().cloned());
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
