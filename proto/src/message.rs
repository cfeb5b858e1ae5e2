//! Requests and replies on a link. A request is answered before the next is read, except where noted.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::host::{Approval, Debt, HostReport, Policy};
use crate::job::Job;
use crate::software::{Probe, Software};
use crate::word::Word;

/// Raised with every change to this module, so that an agent from another build is refused by name.
pub const PROTOCOL: u32 = 2;

/// The line that ends whatever a login shell prints. Frames follow it.
pub const GREETING: &str = "valctl-agent-7f3a speaks";

/// How many bytes of bodies may be on their way over a link with no delay.
pub const LEAST_ALLOWANCE: usize = 3 << 20;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Answered by `Host`, after dead runs and due debts have been settled.
    Inspect { policy: Policy },
    /// Answered by `Software`.
    Probe { probe: Probe },
    /// Answered by `Chunk`s and `Done`.
    Read { path: Word, limit: u64 },
    /// Appends the frame's body to a file of a run that is about to be submitted. Not answered: `Submit` tells.
    Put { run: String, path: String, executable: bool },
    /// Answered by `Done` once the runner lives.
    Submit(Box<Submission>),
    /// Answered by `Artifact`s and `Records` from `offset` on, then `Done`: at the run's end, on `Unfollow` or, unless
    /// `live`, when there is no more for now. An artifact always comes before the record that names it.
    Follow { run: String, offset: u64, live: bool },
    /// Not answered.
    Unfollow,
    /// This many more bytes of the replies' bodies have been taken, and `allowance` may be on their way. Not answered.
    Ack { bytes: usize, allowance: usize },
    /// Answered by `Done`.
    Cancel { run: String },
    /// Answered by `Done`.
    Approve { run: String, approvals: Vec<Approval> },
    /// Stops holders outside any run. Answered by `Settled`.
    Hold { issue: String, approvals: Vec<Approval>, policy: Policy },
    /// Starts, or forgets, the debts with these names, or all. Answered by `Settled`.
    Restore { names: Vec<String>, dismiss: bool },
    /// Removes those of these runs that have ended. Answered by `Cleaned`.
    Clean { runs: Vec<String> },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Submission {
    pub run: String,
    pub job: Job,
    pub policy: Policy,
    pub approvals: Vec<Approval>,
    pub secrets: BTreeMap<String, String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Hello {
        protocol: u32,
    },
    Host(Box<HostReport>),
    Software(Software),
    Chunk,
    /// The body is the next piece of an output.
    Artifact {
        sha256: String,
        last: bool,
    },
    /// The body is whole journal records.
    Records,
    /// Why the run has no journal yet. It comes during a `Follow`, whenever Slurm's reason changes.
    Pending {
        reason: String,
    },
    Settled {
        done: Vec<String>,
        problems: Vec<String>,
        debts: Vec<Debt>,
    },
    Cleaned {
        runs: Vec<String>,
        bytes: u64,
    },
    Done,
    /// The host has no folder for the run that was named.
    NoSuchRun,
    Error {
        message: String,
    },
}
