//! `[[case]]` as its author typed it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use valctl_proto::job::Kind;

use super::values::{AllowFailure, Command, Limits, Matrix, Names, Scalar, Table};
use crate::plan::Grade;

/// Gives the schema of [`Kind`], whose own crate does without `schemars`.
enum KindSchema {}

impl JsonSchema for KindSchema {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Kind".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({ "type": "string", "enum": Kind::ALL })
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub name: String,
    #[schemars(with = "KindSchema")]
    pub kind: Kind,
    /// Of a `command` case: the client that makes each sample, with `{{url}}` or `{{port}}`.
    pub command: Option<Command>,
    /// Of a `command` case: metric name to a regular expression whose first group is the number.
    #[serde(default)]
    pub extract: Table<String>,
    /// Of a `command` case: what it writes to `{{output}}`.
    pub medium: Option<Medium>,
    /// Of a `conformance` case: the tests to run. Default: all.
    pub tests: Option<Vec<String>>,
    /// Of a `conformance` case: what to test the server for. Default: the first kind of request that it answers.
    #[schemars(with = "Option<KindSchema>")]
    pub serves: Option<Kind>,
    /// Of a `conformance` case: test prompts up to this many tokens, however long that takes.
    pub max_context: Option<u32>,
    /// Leave this case out if a `conformance` case before it finds that the server serves another kind.
    #[serde(default)]
    pub if_served: bool,
    /// The server's own request fields.
    #[serde(default)]
    pub params: Map<String, Value>,
    /// The pictures that each request carries.
    pub images: Option<Names>,
    /// Request field to file. One example is `ref_audio`.
    #[serde(default)]
    pub files: Table<String>,
    /// A list, or a file: JSON Lines, JSON, CSV, TSV, or text with one prompt a line. It may be gzipped.
    pub prompts: Option<Names>,
    /// The data set's own names for its fields, where valctl does not know them.
    #[serde(default)]
    pub fields: DataFields,
    /// How replies are held against the data set's answers.
    pub grade: Option<Grade>,
    /// Ask for the 20 likeliest tokens at temperature 0, for `token_agreement` and `kl_mean`.
    #[serde(default)]
    pub logprobs: bool,
    /// Make up prompts of this many tokens, each unique from its first. It counts the chat template, and `messages` in
    /// the params stay a shared prefix.
    pub input_tokens: Option<u32>,
    /// Send each row turn by turn, with the model's own replies ("live") or the file's ("recorded"). ShareGPT and
    /// MT-Bench files are live by default.
    pub conversation: Option<Conversation>,
    /// The turns of a made-up conversation, of `input_tokens` each; or the most that are sent of a file's.
    pub turns: Option<u32>,
    /// The length of a system prompt that all made-up conversations share.
    pub prefix_tokens: Option<u32>,
    /// The time between a reply and the next turn. Default: none.
    pub pause: Option<Scalar>,
    /// Force replies to this many tokens.
    pub output_tokens: Option<u32>,
    /// A load test or search gives repeated prompts a unique opening. With "cold" every prompt gets one, and with
    /// "warm" none does, as hits in the server's cache are wanted.
    pub cache: Option<Cache>,
    /// The most that each figure of one request may be, for `slo_fraction`, `goodput_rps` and `search`.
    #[serde(default)]
    pub slo: Table<f64>,
    /// One setting with its lowest and highest value, and perhaps a step. Gives `capacity`. A probe of `concurrency` or
    /// `rate` sends the case's `duration` or `requests`, and any other sends the case as it is. Whole numbers are found
    /// exactly. A `rate`, or a range with a decimal point, is found within 5%.
    pub search: Option<Table<Vec<serde_json::Number>>>,
    /// Each prompt is sent with each seed. Default: `[42]`, or with `requests` or `duration`, 42 plus the request's
    /// index. With `false`, none is sent, since a seed moves vLLM to a slower sampler and turns off vLLM-Omni's retry
    /// of failed speech.
    pub seeds: Option<Seeds>,
    /// Requests that go first, outside every statistic. Those of a chat start with "(warm-up)". Default: 0.
    pub warmup: Option<u32>,
    /// How often each prompt and seed is sent. Default: 1.
    pub repeat: Option<u32>,
    /// Send this many, cycling through the prompts.
    pub requests: Option<u32>,
    /// Send for this long, cycling through the prompts. Conversations that are under way then finish.
    pub duration: Option<Scalar>,
    /// The most requests in flight. Default: 1, or with a `rate`, 4096.
    pub concurrency: Option<u32>,
    /// Mean arrivals a second.
    pub rate: Option<f64>,
    /// For one sample. Default: 15m.
    pub timeout: Option<Scalar>,
    /// How many outputs a request should give. Default: its `n`.
    pub outputs: Option<u32>,
    /// The picture is meant to be a cut-out.
    #[serde(default)]
    pub transparent: bool,
    /// Ask for a video on the blocking route instead of as a job.
    #[serde(default)]
    pub sync: bool,
    /// Finding to reason.
    #[serde(default)]
    pub waive: Table<String>,
    /// Multiplies the case by params, `concurrency`, `rate`, `input_tokens`, `output_tokens`, `turns`, `prefix_tokens`
    /// or `references` (its first N images): a table of lists, or a list of rows.
    pub matrix: Option<Matrix>,
    /// Metric name to the least that it may be. A limit on a sample's metric holds for each sample.
    #[serde(default)]
    pub min: Limits,
    /// Metric name to the most that it may be.
    #[serde(default)]
    pub max: Limits,
    /// True, or the kinds of failure that do not fail the run: oom, http, rate_limit (HTTP 429 alone), timeout, exit,
    /// protocol, crash or hang.
    pub allow_failure: Option<AllowFailure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Medium {
    Image,
    Video,
    Audio,
    Speech,
    Text,
    Embedding,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cache {
    Cold,
    Warm,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Conversation {
    Live,
    Recorded,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct DataFields {
    /// A field, a list of fields to join, or a template such as "{context}\n\nQuestion: {question}".
    pub prompt: Option<Names>,
    /// The field that holds the answer. For the grade "choice" that is a letter, an option's text, or its place
    /// counting from 0.
    pub answer: Option<String>,
    /// How to read an answer that could mean two things.
    pub answer_is: Option<AnswerIs>,
    /// Fields that are left out.
    pub ignore: Option<Names>,
    /// Fields that are sent as fields of the request.
    pub send: Option<Names>,
    /// The name of each column, for a table without a header.
    pub columns: Option<Names>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AnswerIs {
    Text,
    List,
    #[serde(rename = "place_from_0")]
    PlaceFrom0,
    #[serde(rename = "place_from_1")]
    PlaceFrom1,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a list of whole numbers such as [42], or false")]
pub enum Seeds {
    Sent(bool),
    These(Vec<i64>),
}
