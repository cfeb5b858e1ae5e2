//! One request or command of a case, and the outputs that it made.

use serde::{Deserialize, Serialize};

use super::StartId;
use super::failure::Failure;
use crate::Metrics;
use crate::case::PromptAndSeed;
use crate::conformance::Question;
use crate::dialogue::Turn;
use crate::file_type::Medium;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub variant: String,
    #[serde(default)]
    pub start: StartId,
    pub case: String,
    /// Warm-ups and measured samples are counted apart. The turns of a conversation share theirs.
    pub index: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn: Option<Turn>,
    pub warmup: bool,
    pub draw: PromptAndSeed,
    /// The number of its prompt, in a case that makes each one unique.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unique: Option<u64>,
    /// When an arrival `rate` wanted it sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scheduled_us: Option<u64>,
    pub sent_us: u64,
    pub done_us: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    pub metrics: Metrics,
    /// Microseconds between a stream's text frames.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps_us: Vec<u32>,
    /// Which of the server's counters gave `output_tokens`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tokens_source: Option<String>,
    pub outputs: Vec<Output>,
    /// The sample's own process, for a variant without a server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub process: Option<u32>,
    /// The first try met a connection that the server had closed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub resent: bool,
    /// What a conformance test asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub question: Option<Box<Question>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adjustments: Option<Box<Adjustments>>,
}

/// How a request was fitted to its server. With this and the job, the request can be made again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Adjustments {
    /// The length of a made-up prompt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub words: Option<usize>,
    /// The number and the words of the made-up system prompt that conversations share.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefix: Option<(u64, usize)>,
    /// The fields that the server had refused, and that were left out or changed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refused_fields: Vec<String>,
    /// The fields for a video's pictures that the server was found to lack.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub absent_fields: Vec<String>,
}

impl Sample {
    /// The number of its turn, which is 1 outside a conversation.
    pub fn turn_number(&self) -> u32 {
        self.turn.as_ref().map_or(1, |turn| turn.number.max(1))
    }

    /// Whether its conversation goes on with another turn.
    pub fn has_a_next_turn(&self) -> bool {
        self.error.is_none() && self.turn.as_ref().is_some_and(|turn| turn.number < turn.of)
    }

    /// Its first reply of text, as a later turn would be sent with it.
    pub fn reply(&self) -> Choice {
        self.outputs.iter().find_map(|output| output.choice.as_deref()).cloned().unwrap_or_default()
    }

    /// The digests of all the files that were kept for it.
    pub fn digests(&self) -> impl Iterator<Item = &String> {
        let choices = self.outputs.iter().filter_map(|output| output.choice.as_ref());
        let beside = choices.flat_map(|choice| [&choice.reasoning_sha256, &choice.logprobs_sha256]);
        self.outputs.iter().map(|output| &output.sha256).chain(beside).flatten()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    pub medium: Medium,
    pub bytes: u64,
    /// The digest of the content, unless a long load test did not keep it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
    /// The rest of a chat reply, whose output is the answer alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub choice: Option<Box<Choice>>,
}

/// The most text of one reply that goes into the journal. Escaped as JSON it can be six times as long, and still fits a
/// record.
pub const MAX_INLINE_BYTES: usize = 1 << 20;

/// What one choice of a chat reply has beside its answer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Choice {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finish_reason: Option<String>,
    /// The size of the reasoning, if there was any, kept or not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning_sha256: Option<String>,
    /// The digest of a JSON list with a [`Position`] for each token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logprobs_sha256: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    /// The answer to a conformance test, in a live conversation, or of a sample whose outputs were not kept. It is
    /// absent past [`MAX_INLINE_BYTES`], and in most journals of 0.2.0 and before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<String>,
    /// The reasoning that goes with `answer`, if there was any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning: Option<String>,
}

/// One token of a reply. Tokens are given as their bytes, with those outside printable ASCII escaped.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub token: String,
    /// The likeliest tokens with their log-probabilities, as the server listed them.
    pub top: Vec<(String, f64)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    /// It is kept only where a later turn has to name it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub id: String,
    pub name: String,
    /// The arguments as the server sent them, whether or not they are JSON.
    pub arguments: String,
}

/// Whether `text` is a SHA-256 in lower-case hex, and so safe as a file name.
pub fn is_sha256(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}
