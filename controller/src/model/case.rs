//! A judged case, with its samples and their outputs.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use valctl_proto::conformance::{Question, Service};
use valctl_proto::event::{Medium, ToolCall};
use valctl_proto::job::Kind;

use super::{
    CaseReason, Doubt, DoubtKind, Error, Figures, Graded, RecallRow, Round, Searched, TestOutcome, TestResult,
    TurnResult, Verdict,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CaseResult {
    pub name: String,
    pub kind: Option<Kind>,
    /// What was sent, in one line.
    pub request: String,
    /// The model that was asked for, or else the one that the server lists.
    pub model: Option<String>,
    /// A digest of the work that it asked for. Only a report sets it, and it is never stored.
    #[serde(skip)]
    pub work: u64,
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
    /// The 95% intervals of the metrics that have one.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub intervals: BTreeMap<String, [f64; 2]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub graded: Option<Graded>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rounds: Vec<Round>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub turns: Vec<TurnResult>,
    /// Seconds since the case began, each with the mean latency then. Of several rounds, it is the last one's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub latency_curve: Vec<[f64; 2]>,
    /// With a search, the case's own figures and counts are those at its capacity.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub search: Option<Searched>,
    /// This and the next two are of a conformance case.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<Service>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tests: Vec<TestResult>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub recall: Vec<RecallRow>,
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

    /// Most of its requests failed. The plan may allow that, but the case has not worked.
    pub fn mostly_failed(&self) -> bool {
        self.failed > self.succeeded
    }

    /// Its samples without warm-ups and the questions of conformance tests.
    pub fn measured(&self) -> impl Iterator<Item = &SampleResult> {
        self.samples.iter().filter(|sample| !sample.warmup && sample.question.is_none())
    }

    /// The names of its conformance tests with this outcome.
    pub fn tests_with(&self, outcome: TestOutcome) -> Vec<&str> {
        self.tests.iter().filter(|test| test.outcome == outcome).map(|test| test.name.as_str()).collect()
    }

    /// The first error that the plan does not allow, or else the first of all.
    pub fn first_error(&self) -> Option<&Error> {
        self.errors().min_by_key(|error| error.allowed)
    }

    /// The errors of its samples. Those of a search's probes and of conformance tests are results, and are left out.
    pub fn errors(&self) -> impl Iterator<Item = &Error> {
        self.samples
            .iter()
            .filter(|sample| sample.probe.is_none() && sample.question.is_none())
            .filter_map(|sample| sample.error.as_ref())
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
    /// The seed, if one was sent.
    pub seed: Option<i64>,
    /// In a conversation, it is what this turn adds.
    pub prompt: Option<String>,
    /// The end of a prompt that is too long for `prompt`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt_end: Option<String>,
    /// In a graded case: its row of the data set, counting from 1, and the answer that was read from the reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub row: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub given: Option<String>,
    /// These two count from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversation: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn: Option<u32>,
    /// A digest of the conversation that the turn was sent with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<String>,
    pub warmup: bool,
    /// The round, counting from 1, in a run that has several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub round: Option<u32>,
    /// The value that a search was trying.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probe: Option<f64>,
    /// What a conformance test asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub question: Option<Box<Question>>,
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
    /// Why a chat reply's first choice ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finish_reason: Option<String>,
    /// The first try met a connection that the server had closed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub resent: bool,
    pub outputs: Vec<OutputResult>,
}

impl SampleResult {
    /// It is the same for two samples that asked the same, whatever their seeds.
    pub fn asked(&self) -> (&Option<String>, &Option<String>) {
        (&self.prompt, &self.history)
    }

    /// The prompt for people. Of a long one it is the start and the end, which has the question.
    pub fn shown_prompt(&self) -> Option<String> {
        let prompt = self.prompt.as_ref()?;
        let Some(end) = &self.prompt_end else { return Some(prompt.clone()) };
        Some(format!("{} […] {end}", String::from_iter(prompt.chars().take(100))))
    }

    /// "row 3", "conversation 2, turn 3", "seed 42" or, where none was sent, "sample 7".
    pub fn label(&self) -> String {
        if let (Some(conversation), Some(turn)) = (self.conversation, self.turn) {
            return format!("conversation {conversation}, turn {turn}");
        }
        if let Some(row) = self.row {
            return format!("row {row}");
        }
        self.seed.map_or_else(|| format!("sample {}", self.id), |seed| format!("seed {seed}"))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutputResult {
    pub medium: Medium,
    /// The output's file, unless a long load test did not keep it.
    pub path: Option<PathBuf>,
    pub sha256: Option<String>,
    /// A digest of the decoded content, equal for equal pixels.
    pub content: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// This field and those below describe a chat reply's choice, whose `path` holds the answer alone.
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
        OutputResult {
            medium,
            path,
            sha256,
            content: None,
            bytes: None,
            finish_reason: None,
            reasoning_path: None,
            logprobs_path: None,
            tool_calls: Vec::new(),
        }
    }
}
