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
    /// The folder on the host in which commands run. Default: the home folder.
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
    /// Values for `{{name}}`. `--var` overrides them.
    pub vars: Table<Scalar>,
    /// Variables for the commands on the host.
    pub env: Table<Scalar>,
    /// Variables read on the workstation, passed to commands, and masked everywhere else.
    pub secret_env: Vec<String>,
    /// Without this table, a host with no GPU is allowed.
    pub gpu: Option<Gpu>,
    /// Bounds on the size of logs and replies.
    pub limits: SizeLimits,
    /// The software that the host should have. A difference gives `pin_drift`.
    pub pins: Pins,
    /// The repository whose revisions are built.
    pub source: Option<Source>,
    /// The server that variants start from.
    pub serve: Serve,
    /// Commands that run once, before the variants.
    pub step: Vec<Step>,
    /// The ways to run the server. Without any, there is one named `default`.
    pub variant: Vec<Variant>,
    /// What each variant is sent.
    pub case: Vec<Case>,
    /// Variants that are set against a baseline.
    pub compare: Vec<Compare>,
    /// Commands that give outputs further metrics.
    pub scorer: Vec<Scorer>,
    /// How to choose the best variant.
    pub rank: Option<Rank>,
    /// Additions to the draft comment.
    pub report: Report,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Gpu {
    /// Numbered as nvidia-smi or amd-smi numbers them. With `[]`, none is used. Default: `[0]`.
    pub devices: Option<Vec<u32>>,
    /// The VRAM that has to be free, such as "23 GiB".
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
    /// Package name to version, or `"*"` for any. A version without a part such as `+cu129` matches any build of it.
    pub packages: Table<OrTable<String, PackagePin>>,
    /// Path to commit.
    pub repos: Table<String>,
    /// Hugging Face snapshot folders to verify. Their files are hashed once, and again only after they change.
    pub snapshots: Vec<String>,
    /// Refuse to start on any difference.
    pub strict: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct PackagePin {
    pub version: Option<String>,
    /// The git commit that it was installed from.
    pub commit: Option<String>,
    /// Why it is pinned.
    pub reason: Option<String>,
}

/// A git repository. Each commit that the plan uses gets a checkout of its own on the host, `{{source}}`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Source {
    /// A clone on the host, relative to its home folder, or a URL. `pull/...` and `merge-requests/...` come from a
    /// clone's `origin`, and so do LFS files and what a partial clone lacks. A `--filter=tree:0` clone builds only
    /// commits that its `origin` has.
    pub repo: String,
    /// Runs once in each checkout, without a GPU. It has the plan's `env` and `venv`. No variant may set a var that
    /// `[source]` uses.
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
    /// Starts the server, which has to stay in the foreground. It needs `{{port}}`, or the key `port`.
    pub command: Option<Command>,
    /// A `docker run` or `podman run` line up to its image, to start each server in. An empty image turns it off.
    pub container: Option<Command>,
    /// A server that is already running, on the host or elsewhere. It may end in `/v1`.
    pub url: Option<String>,
    /// The variable on the workstation that holds a bearer token.
    pub api_key_env: Option<String>,
    /// Sent with every request. A value may end in `{{NAME}}` of a `secret_env`. There may be 100.
    pub headers: Table<Scalar>,
    /// Certificates in PEM form, trusted beside the host's own. Relative to the plan, or after `host:`.
    pub ca_file: Option<String>,
    /// The port that the command listens on. Default: a free one.
    pub port: Option<u16>,
    /// The route that says whether the server is ready. Default: /health, or /v1/models on a server without that.
    pub ready_path: Option<String>,
    /// How long it may take to get ready. Default: 15m, but a `url` where nothing listens fails after 3 s.
    pub ready_timeout: Option<Scalar>,
    /// Metric name to a regular expression whose first group is the number. It cannot replace valctl's own `ready_s`
    /// and VRAM.
    pub extract: Table<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Step {
    pub name: String,
    pub command: Command,
    /// Default: 1h.
    pub timeout: Option<Scalar>,
    /// Metric name to a regular expression whose first group is the number. A line's first match counts, and the figure
    /// is the last line's. It replaces valctl's own figure of that name.
    #[serde(default)]
    pub extract: Table<String>,
    /// Metric name to the least that it may be. A step has its `extract`, its time, its VRAM and its counts of tests.
    #[serde(default)]
    pub min: Limits,
    /// Metric name to the most that it may be.
    #[serde(default)]
    pub max: Limits,
    /// True, or the kinds of failure that do not fail the run: oom, http, rate_limit (HTTP 429 alone), timeout, exit,
    /// protocol, crash or hang.
    pub allow_failure: Option<AllowFailure>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Variant {
    pub name: String,
    /// An earlier variant to start from. `args` append, tables merge, and the rest is replaced. `allow_failure` is not
    /// inherited, and a new `run`, `command` or `url` drops the inherited `args`.
    pub from: Option<String>,
    /// The revision of `[source]`, such as "main" or "pull/123/head". Default: HEAD, or the commit that `bisect` tests.
    pub rev: Option<String>,
    /// Appended to the command.
    pub args: Option<Command>,
    /// Added to the plan's `env`.
    #[serde(default)]
    pub env: Table<Scalar>,
    /// Added to the plan's `vars`.
    #[serde(default)]
    pub vars: Table<Scalar>,
    /// Replaces the plan's.
    pub venv: Option<String>,
    /// Replaces the plan's.
    pub workdir: Option<String>,
    /// Replaces `[gpu] devices`.
    pub devices: Option<Vec<u32>>,
    /// Replaces the server's command.
    pub command: Option<Command>,
    /// No server: this command makes each sample. It writes to `{{output}}`, and gets no warm-ups.
    pub run: Option<Command>,
    /// A server that is already running. This and the next six replace those of `[serve]`.
    pub url: Option<String>,
    pub port: Option<u16>,
    pub ready_path: Option<String>,
    pub ready_timeout: Option<Scalar>,
    /// With "", no key is sent. It and `headers` are inherited only from one `command` to another, or between `url`s of
    /// the same scheme, host and port.
    pub api_key_env: Option<String>,
    #[serde(default)]
    pub headers: Table<Scalar>,
    pub ca_file: Option<String>,
    /// Request fields that override those of each case, such as this engine's name for the model. They cannot set the
    /// prompt, the seed, or what a case's matrix or search varies.
    #[serde(default)]
    pub params: Map<String, Value>,
    /// Metric name to a regular expression whose first group is the number.
    #[serde(default)]
    pub extract: Table<String>,
    /// The cases that it runs. Default: all.
    pub cases: Option<Names>,
    /// Replaces each case's `repeat`.
    pub repeat: Option<u32>,
    /// Multiplies the variant by vars: a table of lists, or a list of rows.
    pub matrix: Option<Matrix>,
    /// Metric name to the least that it may be. A limit on a case's metric holds for each case.
    #[serde(default)]
    pub min: Limits,
    /// Metric name to the most that it may be.
    #[serde(default)]
    pub max: Limits,
    /// True, or the kinds of failure that do not fail the run: oom, http, rate_limit (HTTP 429 alone), timeout, exit,
    /// protocol, crash or hang. A server that ends with a code other than 0 is an `exit`, and the requests that it
    /// leaves unanswered are a `crash`.
    pub allow_failure: Option<AllowFailure>,
}
