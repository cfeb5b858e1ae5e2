//! A plan as its author typed it. The doc comments become the descriptions in the JSON Schema.

mod case;
mod judging;
mod values;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use case::{AnswerIs, Cache, Case, Conversation, DataFields, Medium, Seeds};
pub use judging::{Baseline, Channels, Compare, Expect, Fields, Rank, Report, RunName, Scorer};
pub use values::{AllowFailure, Command, Limits, Matrix, Names, OrTable, Scalar, Table};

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
    /// With `[rank]`, it is how often the leaders start again. Default: 4.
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
    pub rank: Option<Rank>,
    pub report: Report,
}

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
