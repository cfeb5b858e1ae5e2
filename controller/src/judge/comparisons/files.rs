//! Findings and scores for files that no run made.

use std::path::{Path, PathBuf};

use valctl_media::Channels;
use valctl_proto::event::Medium;

use super::agreement::{Agreement, Replies};
use super::pairs::score_pair;
use crate::judge::Lookup;
use crate::judge::measured::Inspection;
use crate::judge::outputs;
pub use crate::judge::outputs::Asked;
use crate::judge::outputs::text;
use crate::model::{Comparison, Finding, FindingKind, OutputResult, Pairing, Subject, Verdict};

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
) -> (Comparison, Vec<Finding>) {
    let asked = &Asked { cut_out, ..Asked::default() };
    let mut row = Comparison { candidate: path.display().to_string(), ..Comparison::default() };
    let Some(baseline) = baseline else {
        (row.baseline, row.baseline_source, row.status) = (folder.into(), "folder".into(), Pairing::MissingBaseline);
        row.notes.push("the baseline folder has no file of this name".into());
        return (row, inspect(measured, path, *medium, asked));
    };
    (row.baseline, row.baseline_source) = (baseline.display().to_string(), "file".into());
    (row.medium, row.channels) = (Some(*medium), (*medium == Medium::Image).then_some(channels));
    (row.baseline_path, row.candidate_path) = (Some(baseline.clone()), Some(path.clone()));
    let mismatch = score_pair(measured, &mut row, channels);
    if *medium == Medium::Text {
        let [baseline, candidate] = &[baseline, path].map(|path| OutputResult::new(*medium, None, Some(path.clone())));
        let mut agreement = Agreement::of(measured, &[Replies { prompt: None, baseline, candidate }]);
        row.metrics.merge(&agreement.pooled.metrics);
        row.difference = agreement.differences.pop().flatten().map(Box::new);
    }
    let mut findings = inspect(measured, baseline, *medium, asked);
    findings.extend(inspect(measured, path, *medium, asked));
    findings.extend(mismatch.map(|finding| about(path, finding)));
    if !findings.iter().any(Finding::weighs) {
        findings
            .extend(outputs::diverged(&row).map(|message| about(path, Finding::of(FindingKind::Diverged, message))));
    }
    findings.dedup();
    (row, findings)
}

pub fn verdict(rows: &[Comparison], findings: &[Finding]) -> Verdict {
    let all_were_read = rows.iter().all(|row| row.status == Pairing::Compared)
        && findings.iter().all(|finding| finding.kind != FindingKind::NotInspected);
    if findings.iter().any(Finding::fails) {
        Verdict::Fail
    } else if all_were_read {
        Verdict::Pass
    } else {
        Verdict::Inconclusive
    }
}
