//! What comes with a run from someone else's workstation, beside its evidence.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::{Deserialize, Serialize};

use super::{Correction, RunResult, Subject, Verdict};

/// What its sender had made of a run. The verdict here is always judged anew from the evidence.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SendersView {
    pub verdict: Verdict,
    /// The steps, variants and cases that failed.
    pub failed: Vec<Subject>,
    pub corrections: Vec<Correction>,
    pub scored: Vec<ScorerFigures>,
    /// What masking has changed of its evidence, in words.
    pub altered: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Imported {
    pub sender: SendersView,
    /// From the sender's number of each run that it cites to that run's number here.
    pub cited: BTreeMap<i64, i64>,
    /// Under its own plan it passed here where it had failed for its sender, so masking has changed its evidence.
    pub is_contradicted: bool,
}

fn verdicts(run: &RunResult) -> impl Iterator<Item = (Subject, Verdict)> {
    let steps = run.steps.iter().map(|step| (Subject::step(&step.name), step.verdict));
    let variants = run.variants.iter().map(|variant| (Subject::variant(&variant.name), variant.verdict));
    steps
        .chain(variants)
        .chain(run.cases().map(|(variant, case)| (Subject::case(&variant.name, &case.name), case.verdict)))
}

impl SendersView {
    pub fn of(run: &RunResult, scored: Vec<ScorerFigures>) -> Self {
        let failed =
            verdicts(run).filter(|(_, verdict)| *verdict == Verdict::Fail).map(|(subject, _)| subject).collect();
        let (verdict, corrections) = (run.verdict.unwrap_or_default(), run.corrections.clone());
        SendersView { verdict, failed, corrections, scored, altered: BTreeSet::new() }
    }

    /// Only a failure can be contradicted. What was inconclusive there may have lacked a tool, such as ffmpeg.
    pub fn has_a_failure(&self) -> bool {
        self.verdict == Verdict::Fail || !self.failed.is_empty()
    }

    pub fn is_contradicted_by(&self, here: &RunResult) -> bool {
        let failed: HashSet<&Subject> = self.failed.iter().collect();
        (self.verdict == Verdict::Fail && here.verdict == Some(Verdict::Pass))
            || verdicts(here).any(|(subject, verdict)| verdict == Verdict::Pass && failed.contains(&subject))
    }
}

/// Which scorer was asked about which output.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ScorerQuestion {
    pub scorer: String,
    pub sample: Option<u64>,
    /// A digest, as is `baseline`.
    pub output: String,
    pub baseline: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScorerFigures {
    pub question: ScorerQuestion,
    /// Each metric with its value and its weight.
    pub figures: Vec<(String, f64, f64)>,
}
