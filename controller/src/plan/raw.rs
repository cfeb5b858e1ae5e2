//! A plan as its author typed it. The doc comments become the descriptions in the JSON Schema.

use std::marker::PhantomData;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, IntoDeserializer};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

/// A valctl plan: what to run on a GPU host, and what counts as working.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[schemars(title = "valctl plan")]
pub struct RawPlan {
    /// The version of the plan format: 1.
    pub schema: Option<u32>,
    /// Defaults to the file's name.
    pub name: Option<String>,
    /// Groups runs for `results` and `report`.
    pub issue: Option<Scalar>,
    /// Where it runs: a host, a list of them, or `label:NAME`. Of several, the first that is free.
    pub host: Option<Names>,
    pub workdir: Option<String>,
    /// A virtual environment on the host, whose `bin` goes first on the PATH.
    pub venv: Option<String>,
    /// Files and folders to copy into `{{upload}}`.
    pub upload: Option<Names>,
    /// For the whole run, from its turn. Default: 24h.
    pub timeout: Option<Scalar>,
    /// Start every variant this many times, in alternating order, and judge ratios by their intervals. Default: 1.
    pub rounds: Option<u32>,
    pub vars: Table<Scalar>,
    pub env: Table<Scalar>,
    /// Variables read on the workstation, passed to commands, and masked everywhere else.
    pub secret_env: Vec<String>,
    pub gpu: Option<Gpu>,
    pub limits: SizeLimits,
    pub pins: Pins,
    pub source: Option<Source>,
    pub serve: Serve,
    pub step: Vec<Step>,
    pub variant: Vec<Variant>,
    pub case: Vec<Case>,
    pub compare: Vec<Compare>,
    pub scorer: Vec<Scorer>,
    pub report: Report,
}

pub type Table<T> = IndexMap<String, T>;
pub type Limits = Table<OrTable<f64, Loosened>>;

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Gpu {
    /// Numbered as nvidia-smi numbers them. Default: `[0]`.
    pub devices: Option<Vec<u32>>,
    /// Such as "23 GiB".
    pub min_free: Option<Scalar>,
    /// Part of the card's name.
    pub name: Option<String>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct SizeLimits {
    /// What one process may print before it is stopped. Default: 1 GiB.
    pub log: Option<Scalar>,
    /// The largest reply or output file. Default: 1 GiB.
    pub reply: Option<Scalar>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Pins {
    /// Package name to version, or `"*"` for any.
    pub packages: Table<OrTable<String, PackagePin>>,
    /// Path to commit.
    pub repos: Table<String>,
    /// Hugging Face snapshot folders to verify.
    pub snapshots: Vec<String>,
    /// Refuse to start on any difference.
    pub strict: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct PackagePin {
    pub version: Option<String>,
    pub commit: Option<String>,
    pub reason: Option<String>,
}

/// A git repository. Each commit that the plan uses gets a checkout of its own on the host, `{{source}}`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Source {
    /// A clone on the host, or a URL.
    pub repo: String,
    /// Runs once in each checkout, without a GPU.
    pub build: Option<Command>,
    /// Variables of the workstation that the build needs. It gets no other secret.
    #[serde(default)]
    pub secret_env: Vec<String>,
    /// For one build. Default: 2h.
    pub timeout: Option<Scalar>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Serve {
    pub command: Option<Command>,
    /// A `docker run` or `podman run` line up to its image, to start each server in. An empty image turns it off.
    pub container: Option<Command>,
    /// A server that is already running, on the host or elsewhere.
    pub url: Option<String>,
    /// The variable on the workstation that holds a bearer token.
    pub api_key_env: Option<String>,
    /// Sent with every request. A value may end in `{{NAME}}` of a `secret_env`.
    pub headers: Table<Scalar>,
    /// Certificates in PEM form, trusted beside the host's own.
    pub ca_file: Option<String>,
    /// Default: a free one.
    pub port: Option<u16>,
    /// Default: /health, or /v1/models on a server without that.
    pub ready_path: Option<String>,
    /// Default: 15m.
    pub ready_timeout: Option<Scalar>,
    /// Metric name to a regular expression whose first group is the number.
    pub extract: Table<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Step {
    pub name: String,
    pub command: Command,
    /// Default: 1h.
    pub timeout: Option<Scalar>,
    #[serde(default)]
    pub extract: Table<String>,
    #[serde(default)]
    pub min: Limits,
    #[serde(default)]
    pub max: Limits,
    pub allow_failure: Option<AllowFailure>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Variant {
    pub name: String,
    /// An earlier variant to start from.
    pub from: Option<String>,
    /// The revision of `[source]`, such as "main" or "pull/123/head". Default: HEAD, or the commit that `bisect` tests.
    pub rev: Option<String>,
    /// Appended to the command.
    pub args: Option<Command>,
    #[serde(default)]
    pub env: Table<Scalar>,
    #[serde(default)]
    pub vars: Table<Scalar>,
    pub venv: Option<String>,
    pub workdir: Option<String>,
    pub devices: Option<Vec<u32>>,
    /// Replaces the server's command.
    pub command: Option<Command>,
    /// No server: this command makes each sample.
    pub run: Option<Command>,
    /// A server that is already running. This and the next six replace those of `[serve]`.
    pub url: Option<String>,
    pub port: Option<u16>,
    pub ready_path: Option<String>,
    pub ready_timeout: Option<Scalar>,
    /// With "", no key is sent.
    pub api_key_env: Option<String>,
    #[serde(default)]
    pub headers: Table<Scalar>,
    pub ca_file: Option<String>,
    /// Request fields that override those of each case, such as this engine's name for the model.
    #[serde(default)]
    pub params: Map<String, Value>,
    #[serde(default)]
    pub extract: Table<String>,
    pub cases: Option<Names>,
    /// Replaces each case's `repeat`.
    pub repeat: Option<u32>,
    pub matrix: Option<Matrix>,
    #[serde(default)]
    pub min: Limits,
    #[serde(default)]
    pub max: Limits,
    pub allow_failure: Option<AllowFailure>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(transparent)]
pub struct Kind(pub valctl_proto::job::Kind);

impl JsonSchema for Kind {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Kind".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({ "type": "string", "enum": valctl_proto::job::Kind::ALL })
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub name: String,
    pub kind: Kind,
    /// Of a `command` case: the client that makes each sample, with `{{url}}` or `{{port}}`.
    pub command: Option<Command>,
    /// Of a `command` case: metric name to a regular expression whose first group is the number.
    #[serde(default)]
    pub extract: Table<String>,
    /// Of a `command` case: what it writes to `{{output}}`.
    pub medium: Option<Medium>,
    /// The server's own request fields.
    #[serde(default)]
    pub params: Map<String, Value>,
    pub images: Option<Names>,
    /// Request field to file.
    #[serde(default)]
    pub files: Table<String>,
    /// A list, or a file: JSON Lines, JSON, CSV, or text with one prompt a line.
    pub prompts: Option<Names>,
    /// The data set's own names for its fields, where valctl does not know them.
    #[serde(default)]
    pub fields: DataFields,
    /// How replies are held against the data set's answers.
    pub grade: Option<super::Grade>,
    /// Ask for the 20 likeliest tokens at temperature 0, for `token_agreement` and `kl_mean`.
    #[serde(default)]
    pub logprobs: bool,
    /// Make up prompts of this many tokens, each unique from its first.
    pub input_tokens: Option<u32>,
    /// Force replies to this many tokens.
    pub output_tokens: Option<u32>,
    /// A load test or search gives repeated prompts a unique opening. With "cold" every prompt gets one, and with
    /// "warm" none does, as hits in the server's cache are wanted.
    pub cache: Option<Cache>,
    /// The most that each figure of one request may be, for `slo_fraction`, `goodput_rps` and `search`.
    #[serde(default)]
    pub slo: Table<f64>,
    /// One setting with its lowest and highest value, and perhaps a step. Gives `capacity`.
    pub search: Option<Table<Vec<serde_json::Number>>>,
    /// Default: `[42]`. With `false`, none is sent.
    pub seeds: Option<Seeds>,
    pub warmup: Option<u32>,
    pub repeat: Option<u32>,
    pub requests: Option<u32>,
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
    pub matrix: Option<Matrix>,
    #[serde(default)]
    pub min: Limits,
    #[serde(default)]
    pub max: Limits,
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

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct DataFields {
    pub prompt: Option<String>,
    pub answer: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a list of whole numbers such as [42], or false")]
pub enum Seeds {
    Sent(bool),
    These(Vec<i64>),
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Compare {
    pub baseline: OrTable<String, Baseline>,
    /// Default: every other variant.
    pub candidate: Option<Names>,
    pub cases: Option<Names>,
    pub channels: Option<Channels>,
    pub expect: Option<Expect>,
    #[serde(default)]
    pub min: Limits,
    #[serde(default)]
    pub max: Limits,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Channels {
    Rgb,
    Rgba,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Expect {
    Same,
    Different,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Baseline {
    pub run: Option<RunName>,
    /// Of that run. Default: the candidate's name.
    pub variant: Option<String>,
    pub folder: Option<String>,
    /// Default: "{{case}}-{{seed}}.png".
    pub pattern: Option<String>,
    pub manifest: Option<String>,
    pub fields: Fields,
    /// Case name to the manifest's name for it.
    pub cases: Table<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a run's number, \"last-pass\" or \"last\"")]
pub enum RunName {
    Number(i64),
    /// "last-pass" or "last": the newest such run of this plan on this GPU model.
    Latest(String),
}

/// The manifest's own names for its fields, where valctl does not know them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Fields {
    pub case: Option<String>,
    pub seed: Option<String>,
    pub file: Option<String>,
    pub sha256: Option<String>,
    pub time: Option<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Scorer {
    pub name: String,
    /// Runs on the workstation for each output, and prints a JSON object of numbers.
    pub command: Command,
    pub metrics: Vec<String>,
    pub cases: Option<Names>,
    /// Start it once. It reads a line of JSON for each output, and prints one for each.
    #[serde(default)]
    pub batch: bool,
    /// With `batch`: score each output against its baseline.
    #[serde(default)]
    pub baseline: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Report {
    pub title: Option<String>,
    pub caveats: Vec<String>,
    /// Published figures to show beside ours.
    pub reference: Vec<Reference>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reference {
    pub label: String,
    pub variant: Option<String>,
    pub case: Option<String>,
    pub metrics: Table<f64>,
}

/// A limit that was loosened on purpose.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Loosened {
    pub value: f64,
    pub reason: String,
    /// A date such as 2027-03-01.
    pub until: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected text, a number, or true or false")]
pub enum Scalar {
    Text(String),
    Whole(i64),
    Number(f64),
    Flag(bool),
}

impl std::fmt::Display for Scalar {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Scalar::Text(text) => f.write_str(text),
            Scalar::Whole(whole) => write!(f, "{whole}"),
            Scalar::Number(number) => write!(f, "{number:?}"),
            Scalar::Flag(flag) => write!(f, "{flag}"),
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected text in quotes, or a list of such")]
pub enum Names {
    One(String),
    Many(Vec<String>),
}

impl Names {
    pub fn all(&self) -> &[String] {
        match self {
            Names::One(one) => std::slice::from_ref(one),
            Names::Many(many) => many,
        }
    }
}

/// A line, split as a shell would split it, or a list of words. No shell runs.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a command line in quotes, or a list of its words")]
pub enum Command {
    Line(String),
    Words(Vec<Scalar>),
}

impl Command {
    /// Whether it has `{{name}}`, as it is written.
    pub fn names(&self, name: &str) -> bool {
        match self {
            Command::Line(line) => super::command::names(line, name),
            Command::Words(words) => words.iter().any(|word| super::command::names(&word.to_string(), name)),
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected true, false, or a list of kinds such as [\"oom\"]")]
pub enum AllowFailure {
    Any(bool),
    Kinds(Names),
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a table of lists such as { batch = [1, 4] }, or a list of rows")]
pub enum Matrix {
    Product(Table<Vec<Value>>),
    Rows(Vec<Table<Value>>),
}

/// A plain value or a table. Unlike an untagged enum, it keeps the error of a misspelt key inside the table.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(untagged, rename = "{P}_or_{T}")]
pub enum OrTable<P, T> {
    Plain(P),
    Table(T),
}

impl<'de, P: Deserialize<'de>, T: Deserialize<'de>> Deserialize<'de> for OrTable<P, T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Either(PhantomData))
    }
}

struct Either<P, T>(PhantomData<(P, T)>);

impl<'de, P: Deserialize<'de>, T: Deserialize<'de>> de::Visitor<'de> for Either<P, T> {
    type Value = OrTable<P, T>;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("one value or a table")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        P::deserialize(text.into_deserializer()).map(OrTable::Plain)
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Self::Value, E> {
        P::deserialize(number.into_deserializer()).map(OrTable::Plain)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Self::Value, E> {
        self.visit_f64(number as f64)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Self::Value, E> {
        self.visit_f64(number as f64)
    }

    fn visit_map<M: de::MapAccess<'de>>(self, map: M) -> Result<Self::Value, M::Error> {
        T::deserialize(MapAccessDeserializer::new(map)).map(OrTable::Table)
    }
}
