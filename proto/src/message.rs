//! Requests and replies on a link. A request is answered before the next is read, except where noted.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::host::{Approval, Debt, HostReport, Policy};
use crate::job::Job;
use crate::software::{Software, SoftwareQuery};
use crate::source::Commit;
use crate::word::Word;

/// Raised with every change to this module, so that an agent from another build is refused by name.
pub const PROTOCOL: u32 = 7;

/// The line that ends whatever a login shell prints. Frames follow it.
pub const GREETING: &str = "valctl-agent-7f3a speaks";

/// How many bytes of bodies may be on their way over a link with no delay.
pub const LEAST_ALLOWANCE: usize = 3 << 20;

/// How often an agent says `Alive`.
pub const HEARTBEAT: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Answered by `Host`, after dead runs and due debts have been settled. `remembered` is what the workstation knows
    /// to be stopped, in case the host has lost its own record.
    Inspect { policy: Policy, remembered: Vec<Debt> },
    /// Answered by `Software`.
    Software { query: SoftwareQuery },
    /// Fetches these revisions. Answered by `Commits`, one for each.
    Revisions { repo: Word, revs: Vec<String> },
    /// Answered by `Commits`: those after `good` up to `bad`, which are fetched hashes. Children come before parents.
    History { repo: Word, good: String, bad: String },
    /// Answered by `Chunk`s and `Done`.
    Read { path: Word, limit: u64 },
    /// As `Read`, for at most `bytes` of a file of any size.
    ReadPart { path: Word, from: u64, bytes: u64 },
    /// Appends the frame's body to a file of a run that is about to be submitted. Not answered: `Submit` tells.
    Put { run: String, path: String, executable: bool },
    /// Answered by `Done` once the runner lives.
    Submit(Box<Submission>),
    /// Answered by `Artifact`s and `Records`, then by `Over` at the run's end, or by `Done` on `Unfollow` or, unless
    /// `live`, when there is no more for now. An artifact always comes before the record that names it.
    Follow(Following),
    /// Answered by `Outputs`.
    ListOutputs { run: String },
    /// Answered by the `Artifact`s of one output, if the host still has it, and `Done`.
    Fetch { run: String, sha256: String },
    /// Not answered.
    Unfollow,
    /// This many more bytes of the replies' bodies have been taken, and `allowance` may be on their way. Not answered.
    Ack { bytes: usize, allowance: usize },
    /// Answered by `Settled` once the run has ended, or by `Done` where only Slurm or another machine can end it.
    Cancel { run: String },
    /// Answered by `Done`.
    Approve { run: String, approvals: Vec<Approval> },
    /// Replies to a run's `Screening` event with the variants that cannot win. Answered by `Done`.
    Screen { run: String, question: u32, losers: Vec<String> },
    /// Stops holders outside any run. Answered by `Settled`.
    Hold { issue: String, approvals: Vec<Approval>, policy: Policy },
    /// Starts, or forgets, the debts with these names, or all. Answered by `Settled`.
    Restore { names: Vec<String>, dismiss: bool, remembered: Vec<Debt> },
    /// Removes those of these runs that have ended, and whose journal is as long as the workstation's copy.
    /// Answered by `Cleaned`.
    Clean { journal_bytes: BTreeMap<String, u64> },
    /// Removes every checkout and build, unless an open run has a source. Answered by `BuildsRemoved`.
    RemoveBuilds,
}

/// How far a journal has been read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    /// The number of the last record, or 0.
    pub seq: u64,
    /// Where the next should begin.
    pub offset: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Following {
    pub run: String,
    pub after: Cursor,
    pub live: bool,
    /// The bytes of each output that came before an earlier link broke; `u64::MAX` for a whole one.
    pub received: BTreeMap<String, u64>,
    /// Whether a run that is not there is to be given up: refused should it still come, and swept if it was there.
    pub give_up: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Submission {
    pub run: String,
    pub job: Job,
    pub policy: Policy,
    pub approvals: Vec<Approval>,
    pub secrets: BTreeMap<String, String>,
    /// The secrets that every step, server and client gets. Any other goes only where the job names it.
    pub secret_env: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Hello {
        protocol: u32,
    },
    Host(Box<HostReport>),
    Software(Software),
    Commits(Vec<Commit>),
    Chunk,
    /// The digest of every output in the run's folder, whether or not its journal names it.
    Outputs(Vec<String>),
    /// The body is the next piece of an output.
    Artifact {
        sha256: String,
        last: bool,
    },
    /// The body is whole journal records, the last of which ends at this offset. Damaged ones are left out.
    Records {
        end: u64,
    },
    /// Why the run has no journal yet. It comes during a `Follow`, whenever Slurm's reason changes.
    Pending {
        reason: String,
    },
    Settled(Settlement),
    Cleaned {
        runs: Vec<String>,
        bytes: u64,
        /// Every run that still has a folder.
        left: Vec<String>,
    },
    BuildsRemoved {
        count: usize,
        bytes: u64,
        /// How many were left for an open run.
        kept: usize,
    },
    Done,
    /// The run has ended, and all that is intact of its journal has been sent.
    Over,
    /// May come between any two replies, and says only that the agent is not stuck.
    Alive,
    /// The host has no folder for the run that was named.
    NoSuchRun,
    Error {
        message: String,
    },
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Settlement {
    /// Holders that were owed, and turned out to be running.
    pub back: Vec<String>,
    pub done: Vec<String>,
    pub problems: Vec<String>,
    pub debts: Vec<Debt>,
}
