//! Pairs a candidate's outputs with a baseline's, and scores them.

use std::collections::HashMap;

use valctl_media::Channels;
use valctl_proto::event::Medium;
use valctl_proto::job::Kind;
use valctl_proto::metric;
use valctl_proto::metric::Aggregate;

use super::agreement::{Agreement, Replies};
use super::work;
use crate::judge::figures::graded;
use crate::judge::measured::Lookup;
use crate::model::{CaseResult, Comparison, Finding, FindingKind, Pairing, SampleResult, Subject, VariantResult};
use crate::plan::ratio_of;

pub const NO_TWIN: &str = "the baseline has no output for this case";
const SAMPLED: &str = "without `temperature = 0`, replies also differ by chance";

/// One case of two variants, set side by side.
pub struct Paired {
    pub rows: Vec<Comparison>,
    pub findings: Vec<Finding>,
    /// The ratios whose sides did different amounts of work.
    pub unequal: Vec<&'static str>,
    /// How the replies have diverged, if they were greedy.
    pub divergence: Option<String>,
}

/// The ratio of each figure that a client printed in all of its samples on both sides.
fn add_extracted_ratios(row: &mut Comparison, ours: &CaseResult, theirs: &CaseResult) {
    for (mean, value) in ours.metrics.iter().filter(|(name, _)| metric::find(name).is_none()) {
        let Some(name) = mean.strip_suffix("_mean") else { continue };
        let always_has_it =
            |case: &CaseResult| case.measured().all(|sample| !sample.completed || sample.metrics.get(name).is_some());
        // Between negative figures, the ratio would point the wrong way.
        let before = theirs.metrics.get(mean).filter(|&before| before > 0.0);
        if always_has_it(ours) && always_has_it(theirs) {
            row.metrics.set(&ratio_of(name), before.map(|before| value / before));
        }
    }
}

/// Pairs by seed, prompt and output index. Repeats pair in order, and the baseline's first stands in for any it lacks.
pub fn compare_variants(
    measured: &Lookup,
    template: &Comparison,
    baseline: Option<&VariantResult>,
    candidate: &CaseResult,
    channels: Channels,
) -> Paired {
    let other = baseline.and_then(|variant| variant.case(&candidate.name));
    let mut by_request: HashMap<(Option<i64>, &Option<String>), Vec<&SampleResult>> = HashMap::new();
    for sample in other.iter().flat_map(|case| case.measured()) {
        by_request.entry((sample.seed, &sample.prompt)).or_default().push(sample);
    }
    let mut template = Comparison { case: Some(candidate.name.clone()), ..template.clone() };
    for ratio in metric::all() {
        if let (Aggregate::RatioOf(of), Some(other)) = (ratio.aggregate, other) {
            let sides = candidate.metrics.get(of).zip(other.metrics.get(of));
            template.metrics.set(&ratio.name, sides.map(|(ours, theirs)| ours / theirs));
        }
    }
    let is_of_a_client = candidate.kind == Some(Kind::Command);
    if let Some(other) = other.filter(|_| is_of_a_client) {
        add_extracted_ratios(&mut template, candidate, other);
    }
    if template.metrics.get(metric::VRAM_RATIO).is_some()
        && (candidate.saturated || other.is_some_and(|case| case.saturated))
    {
        template
            .notes
            .push("a peak is within 3% of the card, so `vram_ratio` shows the card's size and not the need".into());
    }

    let (mut rows, mut seen) = (Vec::new(), HashMap::<_, usize>::new());
    let (mut text_rows, mut replies) = (Vec::new(), Vec::new());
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
        let row = Comparison { sample: Some(sample.id), seed: sample.seed, ..template.clone() };
        let repeat = *seen.entry((sample.seed, &sample.prompt)).and_modify(|count| *count += 1).or_default();
        let same = by_request.get(&(sample.seed, &sample.prompt)).map_or(&[][..], Vec::as_slice);
        let usable =
            |twin: &&&SampleResult| twin.completed && twin.outputs.iter().all(|output| output.sha256.is_some());
        let twin = same.get(repeat).into_iter().chain(same).find(usable);
        if is_of_a_client && sample.completed && sample.outputs.is_empty() {
            rows.push(match twin {
                Some(twin) if twin.outputs.is_empty() => Comparison { baseline_sample: Some(twin.id), ..row },
                Some(_) => unpaired(row, Pairing::NotCompared, "the candidate gave no output".into()),
                None => unpaired(row, Pairing::MissingBaseline, format!("{NO_TWIN} with {}", sample.label())),
            });
            continue;
        } else if sample.outputs.is_empty() {
            let medium = candidate
                .kind
                .map(|kind| kind.spec().medium)
                .filter(|medium| !is_of_a_client && matches!(medium, Medium::Text | Medium::Embedding));
            let note = "the candidate gave no output".into();
            rows.push(unpaired(Comparison { medium, ..row }, Pairing::NotCompared, note));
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
            let theirs = twin.and_then(|twin| twin.outputs.get(index));
            if let Some(baseline) =
                theirs.filter(|theirs| (output.medium, theirs.medium) == (Medium::Text, Medium::Text))
            {
                text_rows.push(rows.len());
                replies.push(Replies { prompt: sample.prompt.as_deref(), baseline, candidate: output });
            }
            rows.push(match (theirs.and_then(|twin| twin.path.clone()), failure) {
                (Some(path), _) => Comparison {
                    baseline_sample: twin.map(|twin| twin.id).filter(|&id| id > 0),
                    baseline_path: Some(path),
                    channels: (output.medium == Medium::Image).then_some(channels),
                    ..row
                },
                (None, _) if theirs.is_some() => {
                    unpaired(row, Pairing::MissingBaseline, "the baseline's file is missing or damaged".into())
                }
                (None, Some(error)) if error.allowed => {
                    unpaired(row, Pairing::NotCompared, format!("the baseline failed, as allowed: {}", error.message))
                }
                (None, Some(error)) => {
                    unpaired(row, Pairing::MissingBaseline, format!("no baseline: {}", error.message))
                }
                (None, None) => unpaired(row, Pairing::MissingBaseline, format!("{NO_TWIN} with {}", sample.label())),
            });
        }
    }
    if rows.is_empty() {
        rows.push(unpaired(template.clone(), Pairing::NotCompared, "the candidate gave no output".into()));
    }
    let mut findings: Vec<Finding> = rows.iter_mut().filter_map(|row| score_pair(measured, row, channels)).collect();
    let agreement = Agreement::of(measured, &replies);
    for ((index, pair), difference) in text_rows.into_iter().zip(&replies).zip(&agreement.differences) {
        // A reply's file holds only its answer. Its content digest also covers tool calls, so that decides equality.
        if let Some((ours, theirs)) = pair.candidate.content.as_ref().zip(pair.baseline.content.as_ref()) {
            rows[index].identical = ours == theirs && rows[index].status == Pairing::Compared;
        }
        rows[index].difference = difference.clone().map(Box::new);
    }
    let (marks, mut flips) = other.map(|theirs| graded::compare(candidate, theirs)).unwrap_or_default();
    let is_sampled = !candidate.greedy && agreement.first_difference().is_some();
    for row in rows.iter_mut().filter(|row| row.status == Pairing::Compared) {
        for pooled in [&agreement.pooled, &marks] {
            row.metrics.merge(&pooled.metrics);
            row.intervals.extend(pooled.intervals.clone());
            row.notes.extend(pooled.notes.clone());
        }
        row.notes.extend(is_sampled.then(|| SAMPLED.to_owned()));
        row.flips = std::mem::take(&mut flips);
    }
    let has_times =
        [metric::LATENCY_RATIO, metric::RPS_RATIO].iter().any(|ratio| template.metrics.get(ratio).is_some());
    let unequal = other.filter(|_| has_times).and_then(|theirs| work::unequal(candidate, theirs, &template.baseline));
    if let Some(unequal) = &unequal {
        let subject = Subject::case(&template.candidate, &candidate.name);
        findings.push(Finding::new(subject, FindingKind::UnequalWork, &unequal.message));
    }
    if let Some(theirs) = other.filter(|_| template.baseline_source == "run" && candidate.rounds.is_empty()) {
        super::interval::add(&mut rows, candidate, theirs);
    }
    let divergence = agreement.divergence(&template.baseline).filter(|_| candidate.greedy);
    Paired { rows, findings, divergence, unequal: unequal.map(|unequal| unequal.ratios).unwrap_or_default() }
}

/// Fills in a pair's scores. Gives a finding if the two differ in size.
pub fn score_pair(measured: &Lookup, row: &mut Comparison, channels: Channels) -> Option<Finding> {
    let (baseline, medium) = row.baseline_path.as_ref().zip(row.medium)?;
    let scored = row.candidate_path.as_ref().map(|candidate| measured.score(baseline, candidate, medium, channels));
    let obstacle = match scored {
        Some(Ok(score)) => {
            row.identical = score.identical;
            row.metrics.merge(&score.metrics);
            row.notes.extend(score.notes.iter().cloned());
            score.mismatch.clone()?
        }
        Some(Err(error)) => format!("not measured: {error}"),
        None => "not measured: the candidate's file is missing or damaged".to_owned(),
    };
    row.status = Pairing::NotCompared;
    row.notes.push(obstacle.clone());
    let subject = row.subject();
    matches!(scored, Some(Ok(_))).then(|| Finding::new(subject, FindingKind::WrongSize, obstacle))
}
