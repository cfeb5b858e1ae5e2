//! Findings and scores for files that no run made.

use std::path::{Path, PathBuf};

use valctl_media::Channels;
use valctl_proto::event::Medium;

use super::agreement::{Agreement, Replies};
use super::pairs;
use crate::judge::Lookup;
use crate::judge::measured::Inspection;
use crate::judge::outputs;
pub use crate::judge::outputs::Asked;
pub use crate::judge::outputs::speech::Script;
use crate::judge::outputs::text;
use crate::model::{CaseComparison, Finding, FindingKind, OutputResult, Pair, Pairing, Subject, Verdict};

/// A file with its baseline, if it has one.
pub struct Candidate {
    pub path: PathBuf,
    pub medium: Medium,
    pub baseline: Option<PathBuf>,
}

fn about(path: &Path, finding: Finding) -> Finding {
    Finding { subject: Subject::default(), path: Some(path.to_owned()), ..finding }
}

pub fn inspect(measured: &Lookup, path: &Path, medium: Medium, asked: &Asked) -> Vec<Finding> {
    let inspection = measured.inspection(path, medium);
    let mut found = outputs::findings(inspection, asked);
    if let Ok(Inspection { text: Some(text), signs, .. }) = inspection {
        found.extend(text::degenerate("the text", text, signs, Default::default));
        found.extend(outputs::overruns::markup_in_a_file(text));
    }
    found.into_iter().map(|finding| about(path, finding)).collect()
}

/// `folder` is where a file without a baseline should have had one.
pub fn compare(
    measured: &Lookup,
    Candidate { path, medium, baseline }: &Candidate,
    folder: &str,
    channels: Channels,
    cut_out: bool,
) -> (CaseComparison, Vec<Finding>) {
    let asked = &Asked { cut_out, ..Asked::default() };
    let mut comparison = CaseComparison::default();
    let mut row = Pair { candidate: path.display().to_string(), ..Pair::default() };
    let Some(baseline) = baseline else {
        row.baseline = folder.into();
        row.baseline_source = "folder".into();
        row.status = Pairing::MissingBaseline;
        row.notes.push("the baseline folder has no file of this name".into());
        comparison.pairs.push(row);
        return (comparison, inspect(measured, path, *medium, asked));
    };
    row.baseline = baseline.display().to_string();
    row.baseline_source = "file".into();
    row.medium = Some(*medium);
    row.channels = (*medium == Medium::Image).then_some(channels);
    row.baseline_path = Some(baseline.clone());
    row.candidate_path = Some(path.clone());
    let mismatch = pairs::score(measured, &mut row, channels);
    if *medium == Medium::Text {
        let [baseline, candidate] = &[baseline, path].map(|path| OutputResult::new(*medium, None, Some(path.clone())));
        let mut agreement = Agreement::of(measured, &[Replies { prompt: None, baseline, candidate }]);
        comparison.figures = agreement.pooled.metrics;
        row.difference = agreement.differences.pop().flatten().map(Box::new);
    }
    let mut findings = inspect(measured, baseline, *medium, asked);
    findings.extend(inspect(measured, path, *medium, asked));
    findings.extend(mismatch.map(|finding| about(path, finding)));
    if !findings.iter().any(Finding::weighs) {
        let diverged = outputs::diverged(&row).map(|message| Finding::of(FindingKind::Diverged, message));
        findings.extend(pairs::damage(measured, &row, None).or(diverged).map(|finding| about(path, finding)));
    }
    findings.dedup();
    comparison.pairs.push(row);
    (comparison, findings)
}

pub fn verdict(comparisons: &[CaseComparison], findings: &[Finding]) -> Verdict {
    let mut pairs = comparisons.iter().flat_map(|comparison| &comparison.pairs);
    let at_best =
        if pairs.all(|pair| pair.status == Pairing::Compared) { Verdict::Pass } else { Verdict::Inconclusive };
    findings.iter().map(Finding::weight).fold(at_best, Verdict::max)
}
