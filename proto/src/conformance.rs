//! What a `conformance` case asks a server, as the journal records it. The tests themselves are in `valctl-conformance`.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::kind::Kind;
use crate::recall::Haystack;

/// The kinds of request that have tests, in the order in which a server is tried with them.
pub const KINDS: [Kind; 6] = [Kind::Chat, Kind::Completion, Kind::Embedding, Kind::Image, Kind::Edit, Kind::Speech];

// Figures that only the samples of a conformance case have.
/// How many frames of a stream had text.
pub const TEXT_FRAMES: &str = "text_frames";
/// The reply's `usage.total_tokens`.
pub const TOTAL_TOKENS: &str = "total_tokens";
/// For how long the server still worked on a request after its client had gone.
pub const HELD_S: &str = "held_s";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    /// The tests to run. If it is empty, all are.
    pub tests: Vec<String>,
    /// What the server is to be tested for. If it is absent, the server is tried with each kind.
    pub serves: Option<Kind>,
    /// The longest prompt of the `context` test, which then has no time budget.
    pub max_context: Option<u32>,
}

/// What a server turned out to do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Service {
    pub kind: Kind,
    /// The longest prompt and reply together that the server says it takes.
    pub context_tokens: Option<u32>,
    /// Its model reasons before it answers, unless it is told not to.
    pub reasons: bool,
    /// Why it was not taken for a chat server, if it has that route and refused a request to it.
    pub chat_refusal: Option<String>,
}

/// One request of a test.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    pub test: String,
    /// Its part in the test, such as "control".
    pub step: String,
    pub kind: Kind,
    /// The server's own request fields, with the prompt or the messages.
    pub fields: Map<String, Value>,
    /// A document that goes before the prompt, or before the first message.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub haystack: Option<Haystack>,
    /// A picture of this colour goes with the request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub picture: Option<[u8; 3]>,
    /// The right answer. `|` separates alternatives.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected: Option<String>,
}

impl Question {
    pub fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.fields.insert(field.to_owned(), value.into());
        self
    }

    pub fn streamed(self, is_streamed: bool) -> Self {
        self.with("stream", is_streamed)
    }

    pub fn expecting(self, answer: impl ToString) -> Self {
        Question { expected: Some(answer.to_string()), ..self }
    }

    pub fn after(self, haystack: Haystack) -> Self {
        Question { haystack: Some(haystack), ..self }
    }

    /// The same request, as another step.
    pub fn again(&self, step: &str) -> Self {
        Question { step: step.to_owned(), ..self.clone() }
    }

    pub fn field(&self, name: &str) -> &Value {
        self.fields.get(name).unwrap_or(&Value::Null)
    }

    pub fn is_streamed(&self) -> bool {
        self.field("stream") == true
    }

    /// The prompt, or the last message, without any haystack.
    pub fn prompt(&self) -> &str {
        let last_message = self.field("messages").as_array().and_then(|messages| messages.last());
        let text = last_message.map_or(self.field(self.kind.prompt_field()), |message| &message["content"]);
        text.as_str().unwrap_or_default()
    }
}
