//! What comes with a run from someone else's workstation, beside its evidence.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Correction, RunResult, Verdict};

/// What its sender had made of a run. The verdict here is always judged anew from the evidence.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SendersView {
    pub verdict: Verdict,
    pub corrections: Vec<Correction>,
    pub scored: Vec<ScorerFigures>,
    /// Only in an archive of 0.2.0, which rewrote replies and figures: what it knew to be lost that way, in words.
    #[serde(rename = "altered", skip_serializing)]
    pub lost: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Imported {
    pub sender: SendersView,
    /// From the sender's number of each run that it cites to that run's number here.
    pub cited: BTreeMap<i64, i64>,
    /// Its number in the store that it was launched from. An archive of 0.2.0 has none.
    pub number: Option<i64>,
}

impl SendersView {
    pub fn of(run: &RunResult, scored: Vec<ScorerFigures>) -> Self {
        let verdict = run.verdict.unwrap_or_default();
        SendersView { verdict, corrections: run.corrections.clone(), scored, lost: BTreeSet::new() }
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
