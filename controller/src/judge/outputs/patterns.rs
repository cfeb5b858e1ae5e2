//! Findings that show only across samples or variants.

use std::collections::{HashMap, HashSet};

use valctl_media::Channels;
use valctl_proto::event::Medium;
use valctl_proto::job::Case;
use valctl_proto::metric;
use valctl_proto::metric::Unit;

use crate::judge::{Judge, Remarks};
use crate::model::figure_in;
use crate::model::{CaseComparison, CaseResult, FindingKind, SampleResult, Severity, Subject, VariantResult, Verdict};
use crate::plan::Expect;

/// The digests of a sample's outputs, if all could be decoded.
pub fn content(sample: &SampleResult) -> Option<Vec<&String>> {
    sample
        .outputs
        .iter()
        .map(|output| output.content.as_ref())
        .collect::<Option<Vec<_>>>()
        .filter(|all| !all.is_empty())
}

fn is_seeded_picture(sample: &&SampleResult) -> bool {
    sample.seed.is_some()
        && content(sample).is_some()
        && sample.outputs.iter().all(|output| matches!(output.medium, Medium::Image | Medium::Video))
}

fn seed_ignored(case: &CaseResult) -> Option<(&SampleResult, &SampleResult)> {
    let mut first_with = HashMap::new();
    case.measured().filter(is_seeded_picture).find_map(|sample| {
        let first = *first_with.entry((&sample.prompt, content(sample))).or_insert(sample);
        (first.seed != sample.seed).then_some((first, sample))
    })
}

fn nondeterministic(case: &CaseResult) -> Vec<(&SampleResult, &SampleResult)> {
    let mut first_of = HashMap::new();
    let repeats = case
        .measured()
        .filter(is_seeded_picture)
        .map(|sample| (*first_of.entry((&sample.prompt, sample.seed)).or_insert(sample), sample));
    repeats.filter(|(first, sample)| content(first) != content(sample)).collect()
}

impl Judge<'_> {
    pub fn patterns(&self, variants: &[VariantResult], comparisons: &[CaseComparison], remarks: &mut Remarks) {
        let flawed: HashSet<Option<u64>> = remarks
            .findings
            .iter()
            .filter(|found| found.severity == Severity::Fail)
            .map(|found| found.subject.sample)
            .collect();
        for variant in variants {
            let repeats = |case: &&CaseResult| !self.plan().job.case(&case.name).is_some_and(Case::searches_requests);
            for case in variant.cases.iter().filter(repeats) {
                self.repeatability(case, Subject::case(&variant.name, &case.name), &flawed, remarks);
            }
            self.repeatability_of_text(variant, remarks);
        }
        self.diverged(variants, comparisons, remarks);
        for check in remarks.checks.clone() {
            if let Some(until) = check.until.filter(|until| *until < self.inputs.today) {
                let message = format!(
                    "the limit on {} was loosened until {until}, which has passed: {}",
                    check.metric,
                    check.reason.unwrap_or_default()
                );
                remarks.find(check.subject.sample(None), FindingKind::LimitExpired, message);
            }
        }
    }

    fn repeatability(&self, case: &CaseResult, subject: Subject, flawed: &HashSet<Option<u64>>, remarks: &mut Remarks) {
        if let Some((first, second)) = seed_ignored(case).filter(|(_, sample)| !flawed.contains(&Some(sample.id))) {
            remarks.find(
                subject.sample(Some(second.id)),
                FindingKind::SeedIgnored,
                format!(
                    "seeds {} and {} gave the same pixels",
                    first.seed.unwrap_or_default(),
                    second.seed.unwrap_or_default()
                ),
            );
        }
        let psnr = |(first, again): &(&SampleResult, &SampleResult)| {
            let outputs = first.outputs.iter().zip(&again.outputs);
            let scores = outputs.filter_map(|(a, b)| {
                Some(self.measured.score(a.path.as_ref()?, b.path.as_ref()?, a.medium, Channels::Rgb))
            });
            scores.filter_map(|score| score.ok()?.metrics.get(metric::PSNR_DB)).reduce(f64::min)
        };
        let differing = nondeterministic(case);
        if let Some((_, sample)) = differing.first() {
            let floor = differing.iter().take(16).filter_map(psnr).reduce(f64::min);
            let floor = floor
                .map(|db| {
                    format!(
                        ", {} dB apart; a comparison cannot be expected to score higher",
                        figure_in(Unit::Decibels, db)
                    )
                })
                .unwrap_or_default();
            remarks.find(
                subject.sample(Some(sample.id)),
                FindingKind::Nondeterministic,
                format!("the same request gave different pixels{floor}"),
            );
        }
    }

    fn diverged(&self, variants: &[VariantResult], comparisons: &[CaseComparison], remarks: &mut Remarks) {
        let explains = |kind: FindingKind| kind.best_verdict() == Verdict::Fail || kind == FindingKind::BadBaseline;
        let explained: HashSet<Option<u64>> = remarks
            .findings
            .iter()
            .filter(|found| explains(found.kind) && found.weighs())
            .map(|found| found.subject.sample)
            .collect();
        let samples = variants.iter().flat_map(|variant| &variant.cases).flat_map(|case| &case.samples);
        let broken: HashSet<_> = samples
            .filter(|sample| explained.contains(&Some(sample.id)))
            .flat_map(|sample| &sample.outputs)
            .map(|output| &output.path)
            .collect();
        for row in comparisons
            .iter()
            .flat_map(|comparison| &comparison.pairs)
            .filter(|row| !broken.contains(&row.baseline_path) && !broken.contains(&row.candidate_path))
        {
            let expected = self.plan().rules.compares.iter().any(|compare| {
                compare.expect == Some(Expect::Different)
                    && compare.candidate == row.candidate
                    && compare.baseline.label() == row.baseline
                    && row.case.as_ref().is_some_and(|case| compare.cases.contains(case))
            });
            if !expected && let Some(message) = super::diverged(row) {
                let subject = row.subject();
                remarks.find(subject, FindingKind::Diverged, message);
            }
        }
    }
}
