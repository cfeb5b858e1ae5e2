//! A judged run, exactly as `results --json` prints it and the database stores it. Fields are only ever added.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use valctl_proto::container::Image;
use valctl_proto::event::{FailureKind, Medium, ToolCall};
use valctl_proto::host::{Approval, Debt, Gpu, Machine};
use valctl_proto::job::Kind;
use valctl_proto::software::Software;

use super::{
    Build, CaseComparison, CaseReason, Check, Doubt, DoubtKind, Figures, Finding, Graded, Pair, Revision, Round,
    ScorerFigures, Searched, Standing, Verdict,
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
    /// It came in an archive.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub imported: bool,
    /// The random name of the store that an imported run was launched from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sender: Option<String>,
    pub plan: String,
    pub issue: Option<String>,
    pub host: String,
    pub created_at: String,
    pub state: State,
    /// Why it is in that state.
    pub reason: Option<String>,
    pub verdict: Option<Verdict>,
    pub resumed_from: Option<i64>,
    pub resumed_by: Vec<i64>,
    /// Shared by the runs of one `launch --each`.
    pub batch: Option<String>,
    pub environment: Environment,
    /// How many times each variant is started, if more than once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rounds: Option<u32>,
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
    /// Set only while it is being judged and stored.
    #[serde(skip)]
    pub scored: Vec<ScorerFigures>,
}

impl RunResult {
    /// Orders the runs of one store. That is by number, unless they came in archives, which may be imported in any order.
    pub fn age(&self) -> i64 {
        let created = || chrono::DateTime::parse_from_rfc3339(&self.created_at).map_or(0, |time| time.timestamp());
        if self.imported { created() } else { self.id }
    }

    pub fn variant(&self, name: &str) -> Option<&VariantResult> {
        self.variants.iter().find(|variant| variant.name == name)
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

    /// Every error with where it happened. Of a case's, it is the first.
    pub fn errors(&self) -> Vec<(String, &Error)> {
        let mut errors = Vec::new();
        for step in &self.steps {
            errors.extend(step.error.as_ref().map(|error| (format!("step {}", step.name), error)));
        }
        for variant in &self.variants {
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
    /// What happened, as it follows a name in a sentence.
    pub fn phrase(&self) -> String {
        match self.kind {
            FailureKind::Oom => "ran out of memory".into(),
            FailureKind::Timeout => "timed out".into(),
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
    /// Of its server or, without one, of its first sample.
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub workdir: Option<String>,
    #[serde(flatten)]
    pub revision: Option<Revision>,
    /// Of its container.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<Image>,
    /// Of a server that was already running.
    pub url: Option<String>,
    /// The name and version that its server gave.
    pub engine: Option<String>,
    /// The devices that were sampled for it.
    pub gpus: Vec<u32>,
    pub started: bool,
    /// Seconds since the run was submitted. Of several starts, these are of the last.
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

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CaseResult {
    pub name: String,
    pub kind: Option<Kind>,
    /// What was sent, in one line.
    pub request: String,
    /// The one that was asked for, or else the one that the server lists.
    pub model: Option<String>,
    pub completed: bool,
    pub verdict: Verdict,
    /// Measured samples, without warm-ups.
    pub succeeded: u64,
    pub failed: u64,
    /// Why some of its figures cannot be trusted. The next five fields repeat the commonest of them, for scripts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub doubts: Vec<Doubt>,
    pub disturbed: bool,
    /// valctl sent less load than the plan asked for.
    pub underloaded: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cached: Option<Cached>,
    /// The server read or wrote fewer tokens than `input_tokens` or `output_tokens` asked for.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub shortened: bool,
    /// Why the figures of a whole card are not those of its server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vram_doubt: Option<DoubtKind>,
    /// Some of its prompts were made for it alone, so no other variant or run has outputs for them.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub own_prompts: bool,
    pub saturated: bool,
    /// Its replies are the likeliest tokens, so the same request should give the same text.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub greedy: bool,
    pub metrics: Figures,
    /// 95% intervals.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub intervals: BTreeMap<String, [f64; 2]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub graded: Option<Graded>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rounds: Vec<Round>,
    /// With a search, the case's own figures and counts are those at its capacity.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub search: Option<Searched>,
    pub samples: Vec<SampleResult>,
    /// Samples of a long load test that count in `metrics` but are not listed.
    pub samples_omitted: u64,
    #[serde(skip_serializing_if = "TextReplies::is_empty")]
    pub text_replies: TextReplies,
    #[serde(skip)]
    pub why: CaseReason,
}

/// A case's measured text replies over all its rounds and probes, with each choice counted apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TextReplies {
    pub inspected: u64,
    pub degenerate: u64,
}

impl TextReplies {
    fn is_empty(&self) -> bool {
        self.inspected == 0
    }

    pub fn share(self) -> f64 {
        self.degenerate as f64 / self.inspected as f64
    }
}

/// Whether the server's prompt cache is in a case's times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cached {
    Yes,
    /// Prompts were repeated, and the server does not say.
    Maybe,
}

impl Cached {
    pub fn doubt(self) -> DoubtKind {
        match self {
            Cached::Yes => DoubtKind::Cached,
            Cached::Maybe => DoubtKind::MaybeCached,
        }
    }
}

impl CaseResult {
    pub fn doubt(&mut self, doubt: impl Into<Doubt>) {
        let doubt = doubt.into();
        match doubt.kind {
            DoubtKind::Disturbed | DoubtKind::BusyHost => self.disturbed = true,
            DoubtKind::TooLittleLoad => self.underloaded = true,
            DoubtKind::Shortened => self.shortened = true,
            DoubtKind::Elsewhere | DoubtKind::Shared => self.vram_doubt = Some(doubt.kind),
            _ => {}
        }
        if !self.doubts.contains(&doubt) {
            self.doubts.push(doubt);
        }
    }

    /// Results that 0.1.0 and 0.2.0 stored have only the flags.
    pub fn take_doubts_from_flags(&mut self) {
        if !self.doubts.is_empty() {
            return;
        }
        let flagged = [
            self.disturbed.then_some(DoubtKind::Disturbed),
            self.underloaded.then_some(DoubtKind::TooLittleLoad),
            self.shortened.then_some(DoubtKind::Shortened),
            self.cached.map(Cached::doubt),
            self.vram_doubt,
        ];
        self.doubts.extend(flagged.into_iter().flatten().map(Doubt::from));
    }

    /// Most of its requests failed. The plan may allow that, but the case has not worked.
    pub fn mostly_failed(&self) -> bool {
        self.failed > self.succeeded
    }

    pub fn measured(&self) -> impl Iterator<Item = &SampleResult> {
        self.samples.iter().filter(|sample| !sample.warmup)
    }

    /// One that the plan does not allow comes before any that it does.
    pub fn first_error(&self) -> Option<&Error> {
        self.errors().min_by_key(|error| error.allowed)
    }

    /// Those of a search's probes are results, and are left out.
    pub fn errors(&self) -> impl Iterator<Item = &Error> {
        self.samples.iter().filter(|sample| sample.probe.is_none()).filter_map(|sample| sample.error.as_ref())
    }

    /// The error that accounts for the verdict. One that the plan allows does so only if most requests failed.
    pub fn deciding_error(&self) -> Option<&Error> {
        self.first_error().filter(|error| !error.allowed || self.succeeded == 0 || self.mostly_failed())
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SampleResult {
    pub id: u64,
    /// Absent if none was sent.
    pub seed: Option<i64>,
    pub prompt: Option<String>,
    pub warmup: bool,
    /// From 1, in a run that has several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub round: Option<u32>,
    /// The value that a search was trying.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probe: Option<f64>,
    pub completed: bool,
    pub verdict: Verdict,
    pub error: Option<Error>,
    /// Seconds since the run was submitted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheduled_s: Option<f64>,
    pub sent_s: f64,
    pub done_s: f64,
    pub metrics: Figures,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens_source: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub argv: Vec<String>,
    /// Of a chat reply's first choice.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finish_reason: Option<String>,
    /// The first try met a connection that the server had closed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub resent: bool,
    pub outputs: Vec<OutputResult>,
}

impl SampleResult {
    /// "seed 42" or, where none was sent, "sample 7".
    pub fn label(&self) -> String {
        self.seed.map_or_else(|| format!("sample {}", self.id), |seed| format!("seed {seed}"))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutputResult {
    pub medium: Medium,
    /// Absent when a long load test did not keep it.
    pub path: Option<PathBuf>,
    pub sha256: Option<String>,
    /// A digest of the decoded content, equal for equal pixels.
    pub content: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// This and the rest are of a chat reply's choice, whose `path` holds the answer alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finish_reason: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reasoning_path: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub logprobs_path: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
}

impl OutputResult {
    pub fn new(medium: Medium, sha256: Option<String>, path: Option<PathBuf>) -> Self {
        let (content, bytes, finish_reason, reasoning_path, logprobs_path, tool_calls) = Default::default();
        OutputResult { medium, path, sha256, content, bytes, finish_reason, reasoning_path, logprobs_path, tool_calls }
    }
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
