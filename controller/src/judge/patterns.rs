//! Findings that show only across samples or variants, and what a matrix says about a variant's ceiling.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use valctl_media::Channels;
use valctl_proto::event::{FailureKind, Medium};

use super::{Judge, Remarks};
use crate::plan::{Expect, Row, Rules};
use crate::results::{
    CaseResult, Ceiling, Comparison, FindingKind, SampleResult, Severity, Subject, VariantResult, Verdict,
};
use crate::text::{figure, listing};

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

impl Judge {
    pub(super) fn patterns(&self, variants: &[VariantResult], comparisons: &[Comparison], remarks: &mut Remarks) {
        let flawed: HashSet<Option<u64>> = remarks
            .findings
            .iter()
            .filter(|found| found.severity == Severity::Fail)
            .map(|found| found.subject.sample)
            .collect();
        for variant in variants {
            for case in &variant.cases {
                self.repeatability(case, Subject::case(&variant.name, &case.name), &flawed, remarks);
            }
            self.inert(variant, variants, comparisons, remarks);
        }
        self.diverged(variants, comparisons, remarks);
        let today = chrono::Utc::now().date_naive();
        for check in remarks.checks.clone() {
            if let Some(until) = check.until.filter(|until| *until < today) {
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
            let scores = outputs
                .filter_map(|(a, b)| Some(self.lab.score(a.path.as_ref()?, b.path.as_ref()?, a.medium, Channels::Rgb)));
            scores.filter_map(|score| score.as_ref().as_ref().ok()?.metrics.get("psnr_db")).reduce(f64::min)
        };
        let differing = nondeterministic(case);
        if let Some((_, sample)) = differing.first() {
            let floor = differing.iter().take(16).filter_map(psnr).reduce(f64::min);
            let floor = floor
                .map(|db| format!(", {} dB apart; a comparison cannot be expected to score higher", figure("_db", db)))
                .unwrap_or_default();
            remarks.find(
                subject.sample(Some(sample.id)),
                FindingKind::Nondeterministic,
                format!("the same request gave different pixels{floor}"),
            );
        }
    }

    fn diverged(&self, variants: &[VariantResult], comparisons: &[Comparison], remarks: &mut Remarks) {
        let explains = |kind: FindingKind| kind.best_verdict() == Verdict::Fail || kind == FindingKind::BadBaseline;
        let explained: HashSet<Option<u64>> = remarks
            .findings
            .iter()
            .filter(|found| explains(found.kind) && found.waived.is_none())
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
            .filter(|row| !broken.contains(&row.baseline_path) && !broken.contains(&row.candidate_path))
        {
            let expected = self.plan().rules.compares.iter().any(|compare| {
                compare.expect == Some(Expect::Different)
                    && compare.candidate == row.candidate
                    && compare.baseline.label() == row.baseline
                    && row.case.as_ref().is_some_and(|case| compare.cases.contains(case))
            });
            if let Some(message) = super::outputs::diverged(row).filter(|_| !expected) {
                let subject =
                    Subject { variant: Some(row.candidate.clone()), case: row.case.clone(), sample: row.sample };
                remarks.find(subject, FindingKind::Diverged, message);
            }
        }
    }
}

/// For each case matrix in which something did not work, how far the variant got.
pub fn ceilings(variant: &VariantResult, rules: &Rules) -> Vec<Ceiling> {
    let mut matrices: IndexMap<&str, Vec<_>> = IndexMap::new();
    for (case, rules) in variant
        .cases
        .iter()
        .filter_map(|case| Some((case, rules.cases.get(&case.name)?)))
        .filter(|(_, rules)| !rules.cell.row.is_empty())
    {
        matrices.entry(&rules.cell.base).or_default().push((case, &rules.cell.row));
    }
    let ceiling = |(name, cells): (&str, Vec<(&CaseResult, &Row)>)| {
        let references =
            |row: &Row| row.iter().find(|(key, _)| key == "references").and_then(|(_, count)| count.as_u64());
        let counts: Option<Vec<u64>> = cells.iter().map(|(_, row)| references(row)).collect();
        let counts = counts.filter(|counts| counts.iter().collect::<HashSet<_>>().len() == counts.len());
        let mut fates: Vec<(Option<u64>, String, &str)> = Vec::new();
        for (index, (case, _)) in cells.iter().enumerate() {
            let count = counts.as_ref().map(|counts| counts[index]);
            fates.push((
                count,
                count.map_or_else(
                    || case.name[name.len()..].trim_matches(['[', ']']).to_owned(),
                    |count| count.to_string(),
                ),
                fate(case),
            ));
        }
        fates.sort_by_key(|fate| fate.0);
        if cells.iter().all(|(case, _)| case.samples.is_empty()) {
            let oom = variant.error.as_ref()?.kind == FailureKind::Oom;
            return Some(Ceiling {
                case: name.to_owned(),
                statement: format!(
                    "nothing was tried, as the server {}",
                    if oom { "ran out of memory while starting" } else { "failed" }
                ),
            });
        }
        // Of the reference counts that worked before the first that did not, only the highest is news.
        let worked = fates.iter().take_while(|fate| fate.2 == "worked").count();
        let gap = fates
            .get(worked)
            .and_then(|fate| fate.0)
            .map(|failed| (worked.checked_sub(1).and_then(|last| fates[last].0).unwrap_or(0) + 1)..failed);
        let shown = &fates[if counts.is_some() { worked.saturating_sub(1) } else { 0 }..];
        let mut groups: IndexMap<&str, Vec<String>> = IndexMap::new();
        shown.iter().for_each(|(_, label, fate)| groups.entry(fate).or_default().push(label.clone()));
        gap.into_iter().flatten().for_each(|count| groups.entry("not tried").or_default().push(count.to_string()));
        let unit = |index: usize, labels: &[String]| {
            if counts.is_none() || index > 0 {
                ""
            } else if labels == ["1"] {
                " reference"
            } else {
                " references"
            }
        };
        let parts: Vec<String> = groups
            .iter()
            .enumerate()
            .map(|(index, (fate, labels))| format!("{}{} {fate}", listing(labels), unit(index, labels)))
            .collect();
        (counts.is_some() || worked < fates.len())
            .then(|| Ceiling { case: name.to_owned(), statement: parts.join(", ") })
    };
    matrices.into_iter().filter_map(ceiling).collect()
}

fn fate(case: &CaseResult) -> &'static str {
    match case.first_error().map(|error| error.kind) {
        Some(FailureKind::Oom) => "ran out of memory",
        Some(_) => "failed",
        None if case.samples.is_empty() => "not tried",
        None if case.verdict == Verdict::Pass => "worked",
        None if case.verdict == Verdict::Fail => "ran but did not pass",
        None => "ran with no clear result",
    }
}
