//! The facts of a run, in the order the host saw them. Times are microseconds since the run was submitted.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Metrics;
use crate::container::Image;
use crate::host::{Approval, Debt, Driver, Gpu, Holder, Machine};
use crate::job::PromptAndSeed;
use crate::software::Software;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Queued {
        #[serde(deserialize_with = "crate::upgrade::queue_reason")]
        reason: QueueReason,
    },
    /// The run has its turn, and these hold its GPUs.
    Waiting {
        holders: Vec<Holder>,
        snag: Option<StopFailure>,
    },
    Approved {
        approval: Box<Approval>,
    },
    HolderStopped {
        name: String,
        by_owner: bool,
    },
    HolderRestored {
        name: String,
        error: Option<String>,
    },
    /// The GPUs are free, at the start or after a wait.
    Running {},
    Environment {
        machine: Machine,
        driver: Driver,
        gpus: Vec<Gpu>,
    },
    Software {
        software: Software,
    },
    ProcessStarted(Process),
    /// The record's body is what the process printed from `offset` on.
    Log {
        process: u32,
        offset: u64,
    },
    ProcessEnded {
        process: u32,
        exit: Exit,
    },
    /// A commit has been checked out and built, or was already.
    BuildEnded {
        commit: String,
        error: Option<Failure>,
        reused: bool,
    },
    StepEnded {
        step: String,
        error: Option<Failure>,
        metrics: Metrics,
    },
    VariantStarted {
        variant: String,
        #[serde(default)]
        start: StartId,
        /// From 1. It is 0 in a journal of 0.1.0.
        #[serde(default)]
        round: u32,
        gpus: Vec<u32>,
    },
    /// What the readiness probe is getting, when that changes.
    NotReady {
        variant: String,
        answer: String,
    },
    Ready {
        variant: String,
        #[serde(default)]
        start: StartId,
        url: String,
        /// Absent for a server that was already running.
        ready_s: Option<f64>,
        #[serde(default)]
        identity: Identity,
    },
    /// valctl is about to stop this process, so what it prints from here on explains no failure.
    Stopping {
        process: u32,
    },
    CaseStarted {
        variant: String,
        #[serde(default)]
        start: StartId,
        case: String,
        /// The value that a search tries.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        probe: Option<f64>,
    },
    Sample(Sample),
    CaseEnded {
        variant: String,
        #[serde(default)]
        start: StartId,
        case: String,
        /// From the first measured request to the last reply, less the time spent storing replies between requests.
        wall_s: f64,
        /// The share of that time in which the thread that sends requests was busy.
        client_busy: f64,
        /// By the cards' own counters.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        energy_j: Option<f64>,
    },
    /// What the server's own counters say of the prompts of a case's measured requests. It follows `CaseEnded`.
    CacheCounted {
        variant: String,
        start: StartId,
        case: String,
        prompt_tokens: f64,
        cached_tokens: f64,
    },
    /// How the host took a probe when it chose the next one.
    ProbeEnded {
        variant: String,
        start: StartId,
        case: String,
        value: f64,
        met: bool,
        /// Its requests took ever longer.
        #[serde(default)]
        fell_behind: bool,
        /// Why the server did not outlast it.
        lost: Option<Failure>,
    },
    VariantEnded {
        variant: String,
        #[serde(default)]
        start: StartId,
        error: Option<Failure>,
        metrics: Metrics,
        /// Whether the driver listed processes that could not be matched to this machine's.
        unattributed: bool,
        /// Each device with its own peak.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        card_peaks_mib: Vec<(u32, u64)>,
    },
    /// This much VRAM did not come back after the last process was stopped.
    Leaked {
        mib: u64,
    },
    Gpu(GpuSample),
    /// The server's own gauges.
    Gauges {
        variant: String,
        #[serde(default)]
        start: StartId,
        case: String,
        running: Option<f64>,
        waiting: Option<f64>,
        /// The prefix of their names, such as `vllm_omni`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        source: Option<String>,
    },
    /// Something made figures untrustworthy from `from_us` on, until a matching `Undisturbed`.
    Disturbed {
        cause: String,
        from_us: u64,
        /// It lengthens times, and leaves VRAM figures as they are.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        only_times: bool,
    },
    Undisturbed {
        cause: String,
    },
    Notice {
        message: String,
    },
    /// Never in a journal. The workstation stores it in the place of records that were damaged on the host.
    Gap {
        records: u64,
    },
    /// The runner's last record. Finalize turns it, or its absence, into `Ended`.
    Closing {
        ending: Ending,
        reason: Option<String>,
    },
    /// Always the last record.
    Ended {
        ending: Ending,
        reason: Option<String>,
        debts: Vec<Debt>,
        /// Whose journal this is.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        run: Option<String>,
    },
}

/// Why a run is not yet, or no longer, at work on its steps and variants.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum QueueReason {
    /// It waits for another run or for the scheduler, as this says in words.
    Waiting(String),
    /// It builds the commit with this short hash.
    Building(String),
    /// It downloads the image with this name.
    Pulling(String),
}

impl std::fmt::Display for QueueReason {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            QueueReason::Waiting(words) => formatter.write_str(words),
            QueueReason::Building(commit) => write!(formatter, "building {commit}"),
            QueueReason::Pulling(image) => write!(formatter, "pulling {image}"),
        }
    }
}

/// Tells the starts of a run's variants apart, counting from 1. It is 0 in a journal of 0.1.0, which starts each once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StartId(pub u32);

/// What a server says about itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Identity {
    /// Its name and version, such as "Ollama 0.24.0".
    pub engine: Option<String>,
    /// From `/v1/models`, in its order.
    pub models: Vec<String>,
}

/// Why a yes did not free the GPU.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopFailure {
    /// The host did not let this account stop the holder.
    Refused(String),
    Respawned(String),
}

impl StopFailure {
    pub fn cause(&self) -> &str {
        let (StopFailure::Refused(cause) | StopFailure::Respawned(cause)) = self;
        cause
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Finished,
    Cancelled,
    Interrupted,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub process: u32,
    pub role: Role,
    pub argv: Vec<String>,
    pub workdir: String,
    /// The plan's variables and those that steer CUDA, Hugging Face and PyTorch.
    pub env: BTreeMap<String, String>,
    pub unit: Option<String>,
    /// Of the container that it runs in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<Box<Image>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Step(String),
    /// A variant's server, or one of its samples' commands.
    Variant(String),
    /// The checkout or the build of a commit, by its [name in logs](crate::source::build_name).
    Build(String),
    /// One sample of a `command` case.
    Client {
        variant: String,
        case: String,
    },
    /// The download of the image with this name.
    Pull(String),
}

impl Role {
    pub fn name(&self) -> &str {
        let (Role::Step(name)
        | Role::Variant(name)
        | Role::Build(name)
        | Role::Pull(name)
        | Role::Client { variant: name, .. }) = self;
        name
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    pub code: Option<i32>,
    pub signal: Option<i32>,
    /// Why it never ran, or why valctl ended it early.
    pub trouble: Option<String>,
    /// From its start to the end of its main process.
    pub wall_s: Option<f64>,
}

impl Exit {
    /// What went wrong with a process that should have exited with 0.
    pub fn failure(&self) -> Option<Failure> {
        match (&self.trouble, self.code, self.signal) {
            (Some(trouble), ..) => Some(Failure::new(FailureKind::Exit, trouble)),
            (_, Some(0), _) => None,
            (_, Some(code), _) => Some(Failure::new(FailureKind::Exit, format!("exited with code {code}"))),
            (.., Some(signal)) => Some(Failure::new(FailureKind::Crash, format!("was killed by signal {signal}"))),
            _ => Some(Failure::new(FailureKind::Crash, "was killed together with the process that watched it")),
        }
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display, strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum FailureKind {
    /// Given by the workstation, from the message and the log.
    Oom,
    Http,
    Timeout,
    Exit,
    Protocol,
    Crash,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "crate::upgrade::StoredFailure")]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
    /// The HTTP status with which the server refused the request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Failure { kind, message: message.into(), status: None }
    }

    pub fn http(status: u16, cause: &str) -> Self {
        Failure { kind: FailureKind::Http, message: format!("HTTP {status}: {cause}"), status: Some(status) }
    }

    /// Whether the server turned the request down without working on it. A 408 is a timeout.
    pub fn is_rejection(&self) -> bool {
        self.status.is_some_and(|status| (400..500).contains(&status) && status != 408)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub variant: String,
    #[serde(default)]
    pub start: StartId,
    pub case: String,
    /// Warm-ups and measured samples are counted apart.
    pub index: u32,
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
}

impl Sample {
    /// The digests of all the files that were kept for it.
    pub fn digests(&self) -> impl Iterator<Item = &String> {
        let choices = self.outputs.iter().filter_map(|output| output.choice.as_ref());
        let beside = choices.flat_map(|choice| [&choice.reasoning_sha256, &choice.logprobs_sha256]);
        self.outputs.iter().map(|output| &output.sha256).chain(beside).flatten()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Medium {
    Image,
    Video,
    Audio,
    Text,
    /// A JSON list of numbers, with `null` for each that is not finite.
    Embedding,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    pub medium: Medium,
    pub bytes: u64,
    /// Absent when a long load test did not keep it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
    /// Of a chat reply, whose output is the answer alone.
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
    /// Set if there was reasoning, kept or not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning_sha256: Option<String>,
    /// Of a JSON list with a [`Position`] for each token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logprobs_sha256: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    /// The answer of a sample whose outputs were not kept. It is absent past [`MAX_INLINE_BYTES`], and in most
    /// journals of 0.2.0 and before.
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
    pub name: String,
    /// As the server sent them, whether or not they are JSON.
    pub arguments: String,
}

/// Whether `text` is a SHA-256 in lower-case hex, and so safe as a file name.
pub fn is_sha256(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// One GPU over the interval that ends at the record's time. Memory figures are the interval's highest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuSample {
    pub gpu: u32,
    pub used_mib: Option<u32>,
    pub own_mib: Option<u32>,
    pub util_pct: Option<u32>,
    pub power_w: Option<f64>,
    pub temp_c: Option<u32>,
    pub sm_mhz: Option<u32>,
    pub mem_mhz: Option<u32>,
    /// NVML's bit mask of reasons for lowered clocks.
    pub throttle: Option<u32>,
}
