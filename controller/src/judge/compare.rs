//! Pairs a candidate's outputs with a baseline's, and holds the scores against `[[compare]]`'s limits.

use std::collections::HashMap;

use rayon::prelude::*;
use valctl_media::Channels;
use valctl_proto::event::Medium;

use super::lab::Lab;
use super::limits::{Measured, check};
use super::outputs::{self, Asked};
use super::series::Series;
use super::{Judge, Remarks, baselines, pins};
use crate::plan::{Bound, Compare, Expect, Limit, Source, metric};
use crate::results::{
    CaseResult, Check, Comparison, Finding, FindingKind, Pairing, SampleResult, Subject, VariantResult, Verdict,
};

/// One case of two variants, set side by side.
pub struct Paired {
    pub rows: Vec<Comparison>,
    pub findings: Vec<Finding>,
}

/// Pairs by seed, prompt and output index. Repeats pair in order, and the baseline's first stands in for any it lacks.
pub fn compare_variants(
    lab: &Lab,
    template: &Comparison,
    baseline: Option<&VariantResult>,
    candidate: &CaseResult,
    channels: Channels,
) -> Paired {
    let other = baseline.and_then(|variant| variant.case(&candidate.name));
    let mut by_request: HashMap<(i64, &Option<String>), Vec<&SampleResult>> = HashMap::new();
    other
        .iter()
        .flat_map(|case| case.measured())
        .for_each(|sample| by_request.entry((sample.seed, &sample.prompt)).or_default().push(sample));
    let mut template = Comparison { case: Some(candidate.name.clone()), ..template.clone() };
    for (ratio, of) in metric::RATIOS {
        template.metrics.set(
            ratio,
            candidate
                .metrics
                .get(of)
                .zip(other.and_then(|case| case.metrics.get(of)))
                .map(|(ours, theirs)| ours / theirs),
        );
    }
    if template.metrics.get("vram_ratio").is_some() && (candidate.saturated || other.is_some_and(|case| case.saturated))
    {
        template
            .notes
            .push("a peak is within 3% of the card, so `vram_ratio` shows the card's size and not the need".into());
    }

    let (mut rows, mut seen) = (Vec::new(), HashMap::<_, usize>::new());
    let unpaired = |row: Comparison, status, note: String| Comparison {
        status,
        metrics: Default::default(),
        notes: vec![note],
        ..row
    };
    for sample in candidate
        .measured()
        .filter(|sample| sample.outputs.is_empty() || sample.outputs.iter().any(|output| output.sha256.is_some()))
    {
        let row = Comparison { sample: Some(sample.id), seed: Some(sample.seed), ..template.clone() };
        let repeat = *seen.entry((sample.seed, &sample.prompt)).and_modify(|count| *count += 1).or_default();
        let same = by_request.get(&(sample.seed, &sample.prompt)).map_or(&[][..], Vec::as_slice);
        let usable =
            |twin: &&&SampleResult| twin.completed && twin.outputs.iter().all(|output| output.sha256.is_some());
        let twin = same.get(repeat).into_iter().chain(same).find(usable);
        if sample.outputs.is_empty() {
            rows.push(unpaired(row, Pairing::NotCompared, "the candidate gave no output".into()));
            continue;
        }
        for (index, output) in sample.outputs.iter().enumerate() {
            let row = Comparison {
                output: index,
                medium: Some(output.medium),
                candidate_path: output.path.clone(),
                ..row.clone()
            };
            let failure = same
                .iter()
                .find_map(|twin| twin.error.as_ref())
                .or(baseline.and_then(|variant| variant.error.as_ref()));
            rows.push(match (twin.and_then(|twin| twin.outputs.get(index)?.path.clone()), failure) {
                (Some(path), _) => Comparison {
                    baseline_path: Some(path),
                    channels: (output.medium == Medium::Image).then_some(channels),
                    ..row
                },
                (None, Some(error)) if error.allowed => {
                    unpaired(row, Pairing::NotCompared, format!("the baseline failed, as allowed: {}", error.message))
                }
                (None, Some(error)) => {
                    unpaired(row, Pairing::MissingBaseline, format!("no baseline: {}", error.message))
                }
                (None, None) => unpaired(
                    row,
                    Pairing::MissingBaseline,
                    format!("the baseline has no output for this case with seed {}", sample.seed),
                ),
            });
        }
    }
    if rows.is_empty() {
        rows.push(unpaired(template.clone(), Pairing::NotCompared, "the candidate gave no output".into()));
    }
    let findings = rows.par_iter_mut().filter_map(|row| score_pair(lab, row, channels)).collect();
    if let Some(theirs) = other.filter(|_| template.baseline_source == "run") {
        super::interval::add(&mut rows, candidate, theirs);
    }
    Paired { rows, findings }
}

/// Fills in a pair's scores. Gives a finding if the two differ in size.
pub fn score_pair(lab: &Lab, row: &mut Comparison, channels: Channels) -> Option<Finding> {
    let (baseline, medium) = row.baseline_path.as_ref().zip(row.medium)?;
    let scored = row.candidate_path.as_ref().map(|candidate| lab.score(baseline, candidate, medium, channels));
    let obstacle = match scored.as_deref() {
        Some(Ok(score)) => {
            row.identical = score.identical;
            row.metrics.merge(&score.metrics);
            row.notes.extend(score.notes.iter().cloned());
            score.mismatch.clone()?
        }
        Some(Err(error)) => format!("not measured: {error}"),
        None => "not measured: the candidate's file is missing".to_owned(),
    };
    row.status = Pairing::NotCompared;
    row.notes.push(obstacle.clone());
    let subject = Subject { variant: Some(row.candidate.clone()), case: row.case.clone(), sample: row.sample };
    matches!(scored.as_deref(), Some(Ok(_))).then(|| Finding::new(subject, FindingKind::WrongSize, obstacle))
}

/// A pair's figure, where equal samples count as infinitely many decibels.
fn pair_value(row: &Comparison, name: &str) -> Option<f64> {
    row.metrics.get(name).or((name == "psnr_db" && row.metrics.get("mse") == Some(0.0)).then_some(f64::INFINITY))
}

impl Judge {
    /// The variant in the newest run that ran this case of it, and whether that run is this one.
    fn side<'a>(&'a self, own: &'a [VariantResult], name: &str, case: &str) -> Option<(&'a VariantResult, bool)> {
        let earlier = self.resumed.iter().flat_map(|run| &run.variants).map(|variant| (variant, false));
        own.iter()
            .map(|variant| (variant, true))
            .chain(earlier)
            .find(|(variant, _)| variant.name == name && variant.case(case).is_some())
    }

    pub(super) fn comparisons(&self, variants: &[VariantResult], remarks: &mut Remarks) -> Vec<Comparison> {
        self.plan().rules.compares.iter().flat_map(|compare| self.comparison(compare, variants, remarks)).collect()
    }

    fn comparison(&self, compare: &Compare, variants: &[VariantResult], remarks: &mut Remarks) -> Vec<Comparison> {
        let (label, first_check) = (compare.baseline.label(), remarks.checks.len());
        let template = Comparison {
            baseline: label.clone(),
            baseline_source: compare.baseline.kind().into(),
            candidate: compare.candidate.clone(),
            ..Comparison::default()
        };
        let collected = baselines::as_variant(&self.stored.baselines, &compare.baseline, &self.lab);
        let mut all = Vec::new();
        for name in &compare.cases {
            let (baseline, baseline_is_own) = match &compare.baseline {
                Source::Variant(variant) => self.side(variants, variant, name).unzip(),
                Source::Run { run, variant } => {
                    (self.named_runs.get(run).and_then(|earlier| earlier.result.variant(variant)), None)
                }
                Source::Folder { .. } | Source::Manifest { .. } => (collected.as_ref(), None),
            };
            let Some((candidate, own)) =
                self.side(variants, &compare.candidate, name).filter(|&(_, own)| own || baseline_is_own == Some(true))
            else {
                continue;
            };
            let Some(case) = candidate.case(name) else { continue };
            let cut_out = self.plan().rules.cases.get(name).is_some_and(|rules| rules.transparent);
            let channels = self.plan().rules.channels(compare, name);
            let Paired { mut rows, findings } = compare_variants(&self.lab, &template, baseline, case, channels);
            rows.iter_mut().filter(|_| !own).for_each(|row| row.sample = None);
            let already = |found: &Finding| {
                remarks.findings.iter().any(|known| (known.kind, &known.subject) == (found.kind, &found.subject))
            };
            remarks.findings.extend(findings.into_iter().filter(|found| !already(found)).collect::<Vec<_>>());
            let subject = Subject::case(&compare.candidate, name);
            if baseline_is_own != Some(true) {
                self.inspect_baselines(&rows, cut_out, &subject, remarks);
            }
            let theirs = baseline.and_then(|variant| variant.case(name));
            case_checks(compare, &rows, case.disturbed || theirs.is_some_and(|case| case.disturbed), &subject, remarks);
            all.extend(rows);
        }
        if all.is_empty() {
            return all;
        }

        let compared = || all.iter().filter(|row| row.status == Pairing::Compared);
        let mean = compared().filter_map(|row| row.metrics.get("psnr_db")).collect::<Series>().mean();
        let mean_or_equal = mean.or(compared().find_map(|row| pair_value(row, "psnr_db")));
        let subject = Subject::variant(&compare.candidate);
        for limit in
            compare.limits.iter().filter(|limit| limit.metric == metric::PSNR_MEAN || compared().next().is_none())
        {
            let gap = mean_or_equal.is_none().then(|| "no pair could be compared".to_owned());
            remarks.checks.push(check(
                limit,
                subject.clone(),
                Measured { value: mean_or_equal, gap, disturbed: false },
            ));
        }
        if compared().next().is_none() && compare.expect.is_some() {
            remarks.checks.push(Check {
                subject: subject.clone(),
                metric: "identical".into(),
                note: Some("no pair could be compared".into()),
                ..Check::default()
            });
        }
        remarks.checks[first_check..].iter_mut().for_each(|check| check.baseline = Some(label.clone()));
        all.iter_mut()
            .filter(|row| row.status == Pairing::Compared)
            .for_each(|row| row.metrics.set(metric::PSNR_MEAN, mean));
        if let Source::Run { run, variant } = &compare.baseline
            && let Some(earlier) = self.named_runs.get(run)
            && let differences = pins::differences(
                (self.plan(), &self.environment(), &compare.candidate),
                (&earlier.plan, &earlier.result.environment, variant),
            )
            && !differences.is_empty()
        {
            remarks.find(
                subject,
                FindingKind::BaselineDiffers,
                format!("its baseline, {label}, ran with {}", differences.join("; ")),
            );
        }
        all
    }

    /// Black against black scores perfectly, so a baseline from elsewhere is looked at like any output.
    fn inspect_baselines(&self, rows: &[Comparison], cut_out: bool, subject: &Subject, remarks: &mut Remarks) {
        let waived = |kind: FindingKind| {
            subject
                .case
                .as_ref()
                .and_then(|case| self.plan().rules.cases.get(case))
                .is_some_and(|rules| rules.waive.contains_key(&kind.name()))
        };
        for row in rows {
            let Some((path, medium)) = row.baseline_path.as_ref().zip(row.medium) else { continue };
            let found = outputs::findings(&self.lab.look(path, medium), &Asked { cut_out, ..Asked::default() });
            for (kind, message) in found.into_iter().filter(|(kind, _)| !waived(*kind)) {
                remarks.find(
                    subject.sample(row.sample),
                    FindingKind::BadBaseline,
                    format!("its baseline from {} is {}: {message}", row.baseline, kind.name()),
                );
            }
        }
    }
}

fn case_checks(compare: &Compare, rows: &[Comparison], disturbed: bool, subject: &Subject, remarks: &mut Remarks) {
    let missing: Vec<&Comparison> = rows.iter().filter(|row| row.status == Pairing::MissingBaseline).collect();
    if let Some(first) = missing.first() {
        let more = if missing.len() > 1 { format!(" (and {} more)", missing.len() - 1) } else { String::new() };
        remarks.checks.push(Check {
            subject: subject.sample(first.sample),
            metric: "baseline".into(),
            note: Some(first.notes.concat() + &more),
            ..Check::default()
        });
    }
    let paired: Vec<&Comparison> = rows.iter().filter(|row| row.baseline_path.is_some()).collect();
    if paired.is_empty() {
        return;
    }
    for limit in compare.limits.iter().filter(|limit| limit.metric != metric::PSNR_MEAN) {
        let values = paired.iter().filter_map(|row| Some((pair_value(row, &limit.metric)?, row.sample)));
        let worst =
            values.clone().reduce(|a, b| if b.0 != a.0 && (b.0 < a.0) == (limit.bound == Bound::Min) { b } else { a });
        let lacking = paired.len() - values.count();
        let gap = (lacking > 0).then(|| why_not_measured(limit, &paired, lacking));
        let sample = worst.and_then(|(_, sample)| sample).filter(|_| metric::PAIR.contains(&limit.metric.as_str()));
        remarks.checks.push(check(
            limit,
            subject.sample(sample),
            Measured { value: worst.map(|(value, _)| value), gap, disturbed },
        ));
    }
    let compared: Vec<&&Comparison> = paired.iter().filter(|row| row.status == Pairing::Compared).collect();
    if let Some(expect) = compare.expect.filter(|_| !compared.is_empty()) {
        let share = compared.iter().filter(|row| row.identical).count() as f64 / compared.len() as f64;
        let (bound, value, hope) =
            if expect == Expect::Same { (Bound::Min, 1.0, "the same") } else { (Bound::Max, 0.0, "different") };
        let limit = Limit { metric: "identical".into(), bound, value, reason: None, until: None };
        let check = check(&limit, subject.clone(), Measured { value: Some(share), ..Measured::default() });
        remarks.checks.push(Check {
            note: (check.outcome == Verdict::Fail).then(|| format!("the outputs were expected to be {hope}")),
            ..check
        });
    }
}

fn why_not_measured(limit: &Limit, paired: &[&Comparison], lacking: usize) -> String {
    let noted = paired.iter().flat_map(|row| &row.notes).find(|note| note.starts_with("not measured"));
    match limit.metric.as_str() {
        _ if lacking < paired.len() => format!("not measured for {lacking} of {} pairs", paired.len()),
        "latency_ratio" => "not measured: one side has no `latency_s`; a script's comes from `extract`".into(),
        "lpips" | "lpips_256" if noted.is_none() => {
            "not measured: LPIPS is for pictures, and needs its weights (see docs/metrics.md)".into()
        }
        _ => noted.cloned().unwrap_or_else(|| "not measured".into()),
    }
}
