//! How a test puts its questions to a server.

use std::cell::Cell;

use futures_util::future::{LocalBoxFuture, join_all};
use serde_json::{Map, Value, json};
use valctl_proto::conformance::{Options, Question, Service};
use valctl_proto::job::Kind;
use valctl_proto::recall::Haystack;

use crate::exchange::Exchange;

/// The step of every request that is sent beside others.
pub const AT_ONCE: &str = "together";

/// What the host notes beside a reply.
#[derive(Clone, Copy, PartialEq)]
pub enum Watch {
    Nothing,
    /// How many of the prompt's tokens were cached, by the server's counters if the reply does not say.
    Cache,
    /// The client leaves once the server is seen to work on the request. The host notes for how long the server goes
    /// on, up to this many seconds.
    Abandonment(f64),
}

/// The host's side: it sends a request, and records the exchange.
pub trait Server {
    /// Once the server is lost, this sends and records nothing, and gives an error at once.
    fn ask(&self, question: Question, watch: Watch) -> LocalBoxFuture<'_, Exchange>;

    /// A JSON page, or null if the server does not have it.
    fn page<'a>(&'a self, path: &'a str) -> LocalBoxFuture<'a, Value>;
}

/// What the tests know of a server.
pub struct Setup {
    pub service: Service,
    pub options: Options,
    /// The case's params, with its variant's.
    pub params: Map<String, Value>,
    /// The fields that turn the model's reasoning off.
    pub without_reasoning: Map<String, Value>,
    /// The tokens that a reply needs for reasoning which cannot be turned off.
    pub reasoning_room: u32,
    /// The tokens that a wordy model may need before it comes to an answer.
    pub preamble_room: u32,
    /// It answers a short question at once, as on a GPU, so long prompts are cheap.
    pub is_fast: bool,
    /// The number of the next haystack.
    pub next_number: Cell<u64>,
}

/// One request, worded for a chat model and for one that goes on from a plain prompt.
#[derive(Clone, Copy)]
pub struct Prompt {
    pub chat: &'static str,
    pub plain: &'static str,
}

pub struct Asker<'a> {
    pub server: &'a dyn Server,
    pub setup: &'a Setup,
    pub test: &'a str,
}

impl Asker<'_> {
    pub async fn ask(&self, question: Question) -> Exchange {
        self.server.ask(question, Watch::Nothing).await
    }

    pub async fn ask_at_once(&self, questions: impl IntoIterator<Item = Question>) -> Vec<Exchange> {
        join_all(questions.into_iter().map(|question| self.ask(question))).await
    }

    /// A request of this kind with nothing but its prompt.
    pub fn question(&self, step: &str, kind: Kind, prompt: impl Into<Value>) -> Question {
        let question = Question {
            test: self.test.to_owned(),
            step: step.to_owned(),
            kind,
            fields: Map::new(),
            haystack: None,
            picture: None,
            expected: None,
        };
        match kind {
            Kind::Chat => question.with("messages", json!([{ "role": "user", "content": prompt.into() }])),
            _ => question.with(kind.prompt_field(), prompt),
        }
    }

    /// A greedy request for text that is not streamed. `answer_tokens` is the room for the answer, after any reasoning.
    pub fn text(&self, step: &str, prompt: Prompt, answer_tokens: u32) -> Question {
        let kind = self.setup.service.kind;
        let mut question = self.question(step, kind, if kind == Kind::Chat { prompt.chat } else { prompt.plain });
        question.fields.extend(self.setup.without_reasoning.clone());
        question.with("temperature", 0).with("max_tokens", answer_tokens + self.setup.reasoning_room).streamed(false)
    }

    /// A document that no other request has had, with a code of its own in its middle.
    pub fn haystack(&self, words: u32) -> Haystack {
        let number = self.setup.next_number.replace(self.setup.next_number.get() + 1);
        Haystack { depth_pct: 50, ..Haystack::numbered(number, words) }
    }
}
