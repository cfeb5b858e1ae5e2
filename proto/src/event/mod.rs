//! The facts of a run, in the order the host saw them. Times are microseconds since the run was submitted.

mod failure;
mod host;
mod process;
mod sample;

use serde::{Deserialize, Serialize};

use crate::Metrics;
use crate::conformance::Service;
pub use crate::file_type::Medium;
use crate::host::{Approval, Debt, Driver, Gpu, Holder, Machine};
use crate::software::Software;
pub use failure::{Failure, FailureKind};
pub use host::{Activity, HostSample, Incident};
pub use process::{Exit, Process, Role};
pub use sample::{Adjustments, Choice, MAX_INLINE_BYTES, Output, Position, Sample, ToolCall, is_sha256};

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
        /// Rounds count from 1. It is 0 in a journal of 0.1.0.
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
        /// How long the server took to start, unless it was already running.
        ready_s: Option<f64>,
        #[serde(default)]
        identity: Identity,
    },
    /// The server is kept up for other runs, until the run's clock shows `until_us`.
    Served {
        url: String,
        until_us: u64,
    },
    /// The runner waits a little to be told which variants cannot win. Questions count from 1.
    Screening {
        question: u32,
    },
    /// The variant cannot win, so it gets no further case or round.
    Dropped {
        variant: String,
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
        /// The energy used, by the cards' own counters.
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
    /// What the server's own counters say of speculative decoding in that time.
    DraftsCounted {
        variant: String,
        start: StartId,
        case: String,
        counts: Drafts,
    },
    /// What a conformance case found the server to do.
    Discovered {
        variant: String,
        start: StartId,
        case: String,
        service: Service,
    },
    /// A conformance test has sent all its questions.
    TestEnded {
        variant: String,
        start: StartId,
        case: String,
        test: String,
    },
    /// How the host took a probe when it chose the next one.
    ProbeEnded {
        variant: String,
        start: StartId,
        case: String,
        value: f64,
        met: bool,
        /// The probe's requests took ever longer.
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
    Host(HostSample),
    Incident(Incident),
    /// The requests in flight have got no byte for this long.
    Silence {
        variant: String,
        seconds: f64,
        activity: Activity,
    },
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
        /// The cause lengthens times, and leaves VRAM figures as they are.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        only_times: bool,
    },
    Undisturbed {
        cause: String,
    },
    Notice {
        message: String,
    },
    /// Takes the place of records that were damaged on the host. Only the workstation writes it, so no journal has it.
    Gap {
        records: u64,
    },
    /// The runner's last record. Finalize turns it, or its absence, into `Ended`.
    Closing {
        ending: Ending,
        reason: Option<String>,
    },
    /// The run has ended. This is always the last record.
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
    /// The models that `/v1/models` lists, in its order.
    pub models: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Drafts {
    pub drafts: f64,
    pub drafted_tokens: f64,
    pub accepted_tokens: f64,
}

/// Why an approved stop did not free the GPU.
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
