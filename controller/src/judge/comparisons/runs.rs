//! Sets two runs side by side, with no plan to judge them by.

use valctl_media::Channels;

use super::pairs::compare_variants;
use crate::judge::{Lookup, outputs};
use crate::model::{CaseResult, Comparison, Finding, FindingKind, RunResult, Subject, Verdict};

pub fn compare_runs(
    measured: &Lookup,
    earlier: &RunResult,
    later: &RunResult,
    channels: Channels,
) -> (Vec<Comparison>, Vec<Finding>) {
    let (mut rows, mut findings) = (Vec::new(), Vec::new());
    for variant in &later.variants {
        let lone = earlier.variants.first().filter(|_| earlier.variants.len() == 1 && later.variants.len() == 1);
        let other = earlier.variant(&variant.name).or(lone);
        let baseline = format!("{} of run {}", other.map_or(&variant.name, |other| &other.name), earlier.id);
        let template = Comparison {
            baseline,
            baseline_source: "run".into(),
            candidate: variant.name.clone(),
            ..Comparison::default()
        };
        for case in &variant.cases {
            let paired = compare_variants(measured, &template, other, case, channels);
            let sound = |case: &CaseResult| case.verdict != Verdict::Fail;
            let unexplained = sound(case) && other.and_then(|other| other.case(&case.name)).is_some_and(sound);
            findings.extend(paired.rows.iter().filter(|_| unexplained).filter_map(|row| {
                let subject = Subject::case(&variant.name, &case.name).sample(row.sample);
                Some(Finding::new(subject, FindingKind::Diverged, outputs::diverged(row)?))
            }));
            let is_greedy = other.and_then(|other| other.case(&case.name)).is_some_and(|case| case.greedy);
            if let Some(message) = paired.divergence.filter(|_| unexplained && is_greedy) {
                findings.push(Finding::new(Subject::case(&variant.name, &case.name), FindingKind::Diverged, message));
            }
            rows.extend(paired.rows);
            findings.extend(paired.findings);
        }
    }
    for run in [earlier, later] {
        let concerned = run
            .findings
            .iter()
            .filter(|finding| finding.subject.variant.as_ref().is_some_and(|name| run.variant(name).is_some()));
        findings.extend(
            concerned.map(|finding| Finding {
                message: format!("in run {}, {}", run.id, finding.message),
                ..finding.clone()
            }),
        );
    }
    (rows, findings)
}
