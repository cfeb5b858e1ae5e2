//! Verdicts and their reasons. The judge gives both, and a view only words them.

use serde::{Deserialize, Serialize};
use valctl_proto::event::FailureKind;

use super::{FindingKind, RunResult};
use crate::error::Exit;

/// Verdicts are ordered from best to worst, so that `max` gives the verdict of a whole.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    Pass,
    #[default]
    Inconclusive,
    Fail,
}

impl From<Verdict> for Exit {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Pass => Exit::Done,
            Verdict::Inconclusive => Exit::Inconclusive,
            Verdict::Fail => Exit::Failed,
        }
    }
}

/// A variant's verdict in a few words, which follow its name in a sentence. From best to worst.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    /// Nothing at all speaks against it.
    Works,
    /// Nothing speaks against it, and it has another variant's outputs at another cost.
    Gains(String),
    Partly(String),
    /// A failure that the plan allows.
    Cannot(String),
    Unproven(String),
    Fails(String),
}

impl Default for Standing {
    fn default() -> Self {
        Standing::Unproven("was not judged".into())
    }
}

impl Standing {
    pub fn text(&self) -> &str {
        match self {
            Standing::Works => "passed",
            Standing::Gains(text)
            | Standing::Partly(text)
            | Standing::Cannot(text)
            | Standing::Unproven(text)
            | Standing::Fails(text) => text,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CaseReason {
    /// The one thing to name where there is room for only one.
    pub cause: Option<Cause>,
    /// The findings and limits that weigh on the case, each as a line.
    pub lines: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Finding(FindingKind),
    Error { kind: FailureKind, allowed: bool },
}

/// All of a run's reasons, in the order of its parts. They are stored beside its results, and are not in their JSON.
#[derive(Serialize, Deserialize)]
pub struct Reasons {
    run: Vec<String>,
    steps: Vec<Option<String>>,
    variants: Vec<Standing>,
    cases: Vec<CaseReason>,
    /// Whether the stored cases list their doubts. Those of 0.2.0 do not.
    #[serde(default)]
    pub(super) lists_doubts: bool,
}

impl Reasons {
    pub fn of(run: &RunResult) -> Self {
        Reasons {
            run: run.why.clone(),
            steps: run.steps.iter().map(|step| step.doubt.clone()).collect(),
            variants: run.variants.iter().map(|variant| variant.standing.clone()).collect(),
            cases: run.cases().map(|(_, case)| case.why.clone()).collect(),
            lists_doubts: true,
        }
    }

    pub fn give_to(self, run: &mut RunResult) {
        run.why = self.run;
        for (step, doubt) in run.steps.iter_mut().zip(self.steps) {
            step.doubt = doubt;
        }
        for (variant, standing) in run.variants.iter_mut().zip(self.variants) {
            variant.standing = standing;
        }
        for (case, why) in run.variants.iter_mut().flat_map(|variant| &mut variant.cases).zip(self.cases) {
            case.why = why;
        }
    }
}
