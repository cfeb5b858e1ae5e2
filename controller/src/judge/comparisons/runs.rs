//! Sets two runs side by side, with no plan to judge them by.

use valctl_media::Channels;

use super::case::Compared;
use super::pairs::{self, Sides};
use super::ratios::Starts;
use crate::judge::{Lookup, outputs};
use crate::model::{CaseComparison, CaseResult, Finding, FindingKind, Pair, RunResult, Verdict};

#[derive(Default)]
pub struct RunComparison {
    pub comparisons: Vec<CaseComparison>,
    /// What shows only between the two.
    pub findings: Vec<Finding>,
    /// What each run had on its own.
    pub earlier_findings: Vec<Finding>,
}

impl RunComparison {
    pub fn of(measured: &Lookup, earlier: &RunResult, later: &RunResult, channels: Channels) -> Self {
        let mut whole = RunComparison::default();
        let each_has_one_variant = earlier.variants.len() == 1 && later.variants.len() == 1;
        for variant in &later.variants {
            let baseline = if each_has_one_variant { earlier.variants.first() } else { earlier.variant(&variant.name) };
            let template = Pair {
                baseline: format!("{} of run {}", baseline.map_or(&variant.name, |other| &other.name), earlier.id),
                baseline_source: "run".into(),
                candidate: variant.name.clone(),
                ..Pair::default()
            };
            for ours in &variant.cases {
                let is_open_ended = ours.search.is_some();
                whole.add_case(measured, Sides { template: &template, ours, baseline, channels, is_open_ended });
            }
        }
        for run in [earlier, later] {
            let is_shown =
                |found: &&Finding| found.subject.variant.as_ref().is_some_and(|name| run.variant(name).is_some());
            let of_this_run =
                |found: &Finding| Finding { message: format!("in run {}, {}", run.id, found.message), ..found.clone() };
            whole.earlier_findings.extend(run.findings.iter().filter(is_shown).map(of_this_run));
        }
        whole
    }

    fn add_case(&mut self, measured: &Lookup, sides: Sides) {
        let Compared { comparison, findings, divergence, .. } = Compared::of(measured, sides, Starts::One, &[]);
        let is_sound = |case: &CaseResult| case.verdict != Verdict::Fail;
        if let Some(theirs) = sides.theirs()
            && is_sound(theirs)
            && is_sound(sides.ours)
        {
            let diverged = |subject, message| Finding::new(subject, FindingKind::Diverged, message);
            for pair in &comparison.pairs {
                let divergence = outputs::diverged(pair).map(|message| diverged(pair.subject(), message));
                self.findings.extend(pairs::damage(measured, pair, sides.ours.kind).or(divergence));
            }
            if theirs.greedy {
                self.findings.extend(divergence.map(|message| diverged(comparison.subject(), message)));
            }
        }
        self.findings.extend(findings);
        self.comparisons.push(comparison);
    }

    pub fn all_findings(&self) -> Vec<Finding> {
        [&self.findings[..], &self.earlier_findings].concat()
    }
}
