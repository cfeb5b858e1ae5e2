//! A judged run, exactly as `results --json` prints it and the database stores it. Fields are only ever added.

use std::collections::BTreeMap;
use std::path::PathBuf;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize, Serializer};
use valctl_proto::container::Image;
use valctl_proto::event::FailureKind;
use valctl_proto::host::{Approval, Debt, Gpu, Machine};
use valctl_proto::software::Software;

use super::{
    Build, CaseComparison, CaseResult, Check, Figures, Finding, Pair, Ranking, Revision, ScorerFigures, Standing,
    Verdict,
};
use crate::text::count;

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum State {
    #[default]
    Queued,
    Waiting,
    Running,
    Finished,
    Cancelled,
    Interrupted,
}

impl State {
    pub fn has_ended(self) -> bool {
        matches!(self, State::Finished | State::Cancelled | State::Interrupted)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RunResult {
    pub id: i64,
    /// The same on every workstation that has the run.
    pub uuid: String,
    /// Whether the run came in an archive.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub imported: bool,
    /// The random name of the store that an imported run was launched from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sender: Option<String>,
    pub plan: String,
    pub issue: Option<String>,
    pub host: String,
    #[serde(serialize_with = "in_whole_seconds")]
    pub created_at: DateTime<Utc>,
    /// How long it ran once it had its GPUs. It is absent if the runner did not see its end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_s: Option<f64>,
    pub state: State,
    /// Why it is in that state.
    pub reason: Option<String>,
    pub verdict: Option<Verdict>,
    pub resumed_from: Option<i64>,
    pub resumed_by: Vec<i64>,
    /// The id that the runs of one `launch --each` share.
    pub batch: Option<String>,
    pub environment: Environment,
    /// How many times each variant is started, if more than once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rounds: Option<u32>,
    /// The served run whose server it used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub against: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ranking: Option<Ranking>,
    /// It would have passed, had there been an earlier run to compare with. So it can be the first `last-pass`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub first_baseline: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub builds: Vec<Build>,
    pub steps: Vec<StepResult>,
    pub variants: Vec<VariantResult>,
    #[serde(with = "super::comparison::as_rows")]
    pub comparisons: Vec<CaseComparison>,
    pub checks: Vec<Check>,
    pub findings: Vec<Finding>,
    /// What a reader should know that is no finding.
    pub caveats: Vec<String>,
    pub notes: Vec<String>,
    pub corrections: Vec<Correction>,
    pub approvals: Vec<Approval>,
    /// What was stopped and started for the run, in order.
    pub holders: Vec<String>,
    pub still_stopped: Vec<Debt>,
    /// Why it did not pass, the gravest first.
    #[serde(skip)]
    pub why: Vec<String>,
    /// What the scorers gave. It is set only while the run is being judged and stored.
    #[serde(skip)]
    pub scored: Vec<ScorerFigures>,
}

fn in_whole_seconds<S: Serializer>(time: &DateTime<Utc>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&crate::text::utc_time(*time))
}

impl RunResult {
    /// Orders the runs of one store. That is by number, unless they came in archives, which may be imported in any order.
    pub fn age(&self) -> i64 {
        if self.imported { self.created_at.timestamp_micros() } else { self.id }
    }

    pub fn variant(&self, name: &str) -> Option<&VariantResult> {
        self.variants.iter().find(|variant| variant.name == name)
    }

    /// Whether what happened to this variant counts for the run. In a ranking, only the winner's fate does.
    pub fn answers_for(&self, variant: Option<&String>) -> bool {
        variant.is_none() || self.ranking.as_ref().is_none_or(|ranking| ranking.winner.as_ref() == variant)
    }

    /// Every case with its variant.
    pub fn cases(&self) -> impl Iterator<Item = (&VariantResult, &CaseResult)> {
        self.variants.iter().flat_map(|variant| variant.cases.iter().map(move |case| (variant, case)))
    }

    /// Every output that was set against a baseline.
    pub fn pairs(&self) -> impl Iterator<Item = &Pair> {
        self.comparisons.iter().flat_map(|comparison| &comparison.pairs)
    }

    pub fn has_failed_build(&self) -> bool {
        self.builds.iter().any(|build| build.error.is_some())
    }

    /// Every error with where it happened. A case gives only its first.
    pub fn errors(&self) -> Vec<(String, &Error)> {
        self.errors_of(self.variants.iter())
    }

    /// The errors that the run [answers for](Self::answers_for).
    pub fn own_errors(&self) -> Vec<(String, &Error)> {
        self.errors_of(self.variants.iter().filter(|variant| self.answers_for(Some(&variant.name))))
    }

    fn errors_of<'a>(&'a self, variants: impl Iterator<Item = &'a VariantResult>) -> Vec<(String, &'a Error)> {
        let mut errors = Vec::new();
        for step in &self.steps {
            errors.extend(step.error.as_ref().map(|error| (format!("step {}", step.name), error)));
        }
        for variant in variants {
            errors.extend(variant.error.as_ref().map(|error| (format!("{}: the server", variant.name), error)));
            for case in &variant.cases {
                let Some(error) = case.first_error() else { continue };
                let times = if case.failed > 1 {
                    format!(" ({})", count(case.failed as usize, "sample"))
                } else {
                    String::new()
                };
                errors.push((format!("{}, {}{times}:", variant.name, case.name), error));
            }
        }
        errors
    }

    pub fn paths_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let samples =
            self.variants.iter_mut().flat_map(|variant| &mut variant.cases).flat_map(|case| &mut case.samples);
        let pairs = self.comparisons.iter_mut().flat_map(|comparison| &mut comparison.pairs);
        samples
            .flat_map(|sample| &mut sample.outputs)
            .flat_map(|output| [&mut output.path, &mut output.reasoning_path, &mut output.logprobs_path])
            .chain(pairs.flat_map(|pair| [&mut pair.baseline_path, &mut pair.candidate_path]))
            .flatten()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Environment {
    #[serde(flatten)]
    pub machine: Option<Machine>,
    pub driver: Option<String>,
    pub cuda: Option<String>,
    pub gpus: Vec<Gpu>,
    #[serde(flatten)]
    pub software: Option<Software>,
    pub valctl: String,
}

impl Environment {
    pub fn gpu_model(&self) -> Option<String> {
        let mut names: Vec<&str> = self.gpus.iter().map(|gpu| gpu.name.as_str()).collect();
        names.dedup();
        (!names.is_empty()).then(|| names.join(" + "))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Error {
    pub kind: FailureKind,
    pub message: String,
    /// The first real error in the log. The message says it too.
    #[serde(default)]
    pub cause: Option<String>,
    /// Whether `allow_failure` covers it.
    pub allowed: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wanted_mib: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub free_mib: Option<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub log_tail: Vec<String>,
}

impl Error {
    /// The message on one line, with room for the whole cause.
    pub fn brief(&self, most: usize) -> String {
        crate::text::brief(&self.message, most + self.cause.as_ref().map_or(0, |cause| cause.chars().count()))
    }

    /// What happened, as it follows a name in a sentence.
    pub fn phrase(&self) -> String {
        match self.kind {
            FailureKind::Oom => "ran out of memory".into(),
            FailureKind::Timeout => "timed out".into(),
            FailureKind::Hang => "hung".into(),
            kind => format!("failed ({kind} error)"),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StepResult {
    pub name: String,
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub workdir: Option<String>,
    #[serde(flatten)]
    pub revision: Option<Revision>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<Image>,
    pub completed: bool,
    pub verdict: Verdict,
    pub error: Option<Error>,
    pub metrics: Figures,
    pub failed_tests: Vec<String>,
    /// Why a step that ran without an error proves nothing.
    #[serde(skip)]
    pub doubt: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct VariantResult {
    pub name: String,
    /// The command of its server or, without one, of its first sample.
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub workdir: Option<String>,
    #[serde(flatten)]
    pub revision: Option<Revision>,
    /// The image of its container.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<Image>,
    /// The address of a server that was already running.
    pub url: Option<String>,
    /// The name and version that its server gave.
    pub engine: Option<String>,
    /// The devices that were sampled for it.
    pub gpus: Vec<u32>,
    pub started: bool,
    /// Seconds since the run was submitted. Of several starts, these are of the one that failed or took the most VRAM.
    pub started_s: Option<f64>,
    pub ended_s: Option<f64>,
    /// The highest VRAM in each of a few equal parts of its time.
    pub vram_outline_mib: Vec<u64>,
    pub completed: bool,
    pub verdict: Verdict,
    pub error: Option<Error>,
    pub metrics: Figures,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cards: Vec<CardPeak>,
    /// A card's peak is within 3% of its size, so it shows the card's size and not the need.
    pub saturated: bool,
    pub ceilings: Vec<Ceiling>,
    /// What it gains or loses against a variant whose outputs are the same, as in "47% less time than `base`".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub same_output: Option<String>,
    pub cases: Vec<CaseResult>,
    #[serde(skip)]
    pub standing: Standing,
}

impl VariantResult {
    pub fn case(&self, name: &str) -> Option<&CaseResult> {
        self.cases.iter().find(|case| case.name == name)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CardPeak {
    pub gpu: u32,
    pub peak_mib: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ceiling {
    pub case: String,
    pub statement: String,
}

/// What a recheck changed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Correction {
    pub at: String,
    pub earlier_verdict: Verdict,
    pub verdict: Verdict,
    /// Whether the plan was edited, as opposed to valctl's rules having changed.
    pub edited_plan: bool,
    pub changes: Vec<String>,
}
