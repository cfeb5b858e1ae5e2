//! As much of a stored result as a report needs of a run that later ones replace. It is far quicker to read.

use serde::Deserialize;
use valctl_proto::host::{Approval, Gpu, Machine};

use super::{CaseResult, Correction, Environment, Error, RunResult, StepResult, VariantResult, Verdict};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Outline {
    verdict: Option<Verdict>,
    environment: Place,
    steps: Vec<Node>,
    variants: Vec<Node>,
    corrections: Vec<Correction>,
    approvals: Vec<Approval>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Place {
    hostname: Option<String>,
    user: String,
    home: String,
    gpus: Vec<Gpu>,
}

/// A step, a variant or a case.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Node {
    name: String,
    completed: bool,
    verdict: Verdict,
    error: Option<Error>,
    url: Option<String>,
    model: Option<String>,
    cases: Vec<Node>,
}

impl Outline {
    pub fn fill(self, head: RunResult) -> RunResult {
        let Outline {
            verdict,
            environment: Place { hostname, user, home, gpus },
            steps,
            variants,
            corrections,
            approvals,
        } = self;
        let machine = hostname.map(|hostname| Machine { hostname, user, home, ..Machine::default() });
        let step = |Node { name, completed, verdict, error, .. }| StepResult {
            name,
            completed,
            verdict,
            error,
            ..Default::default()
        };
        let case = |Node { name, completed, verdict, model, .. }| CaseResult {
            name,
            completed,
            verdict,
            model,
            ..Default::default()
        };
        let variant = |Node { name, completed, verdict, error, url, cases, .. }| {
            let cases = cases.into_iter().map(case).collect();
            VariantResult { name, completed, verdict, error, url, cases, ..Default::default() }
        };
        RunResult {
            verdict,
            environment: Environment { machine, gpus, ..Environment::default() },
            steps: steps.into_iter().map(step).collect(),
            variants: variants.into_iter().map(variant).collect(),
            corrections,
            approvals,
            ..head
        }
    }
}
