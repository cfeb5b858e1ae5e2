//! The agent's files. All are private to the account.
//!
//! ```text
//! ${XDG_STATE_HOME:-~/.local/state}/valctl/
//!   bin/valctl-agent-HASH      uploaded when it is missing
//!   runs/UUID/
//!     job.json, meta.json      what to run, and under which supervisor; meta.spare is a copy
//!     journal                  every event and log, append-only
//!     artifacts/               outputs, by SHA-256
//!     upload/, inputs/         the plan's files
//!     approvals/               each yes
//!     processes/, scratch/     while the run lives
//!   sources/HASH/              for each repository of a plan's [source]
//!     copy.git, builds/        the commits fetched so far, and a checkout of each
//!   machines/ID/               apart for each machine, as homes can be shared
//!     queue/                   a ticket for each open run
//!     containers/              a note for each container that may exist
//!     debts/                   what is stopped
//!     restored/, settled/      what was just started again, and a mark for each debt that is over
//! ```

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use valctl_proto::JOURNAL_FORMAT;
use valctl_proto::host::{Policy, Supervisor};

use crate::os::clock::{Clock, wait_until};
use crate::os::files::{entries, is_displaced, read_plain, write_json, write_json_synced};
use crate::os::machine;

/// Longer than it takes to stop a server, wait for its VRAM and start a holder.
pub const LOCK_PATIENCE: Duration = Duration::from_secs(300);

/// These three are in a run's folder. The first two hold a process's id, and the last the agent's own error messages.
pub const RUNNER_ID: &str = "runner.json";
pub const GUARDIAN_ID: &str = "guardian.json";
pub const AGENT_LOG: &str = "agent.log";

/// A copy of `meta.json`. Without one, damage to that file would leave no way to tell a live run from a dead one.
const SPARE_META: &str = "meta.spare";

/// These five are in the folder of one server or command.
pub const SPEC: &str = "spec.json";
pub const SPOOL: &str = "log";
pub const EXIT: &str = "exit.json";
pub const SHIM_ID: &str = "shim.json";
pub const CHILD_ID: &str = "child.json";

/// The account's state folder.
#[derive(Clone, Debug)]
pub struct State(PathBuf);

impl State {
    pub fn of_account() -> Result<Self> {
        let named = |variable| std::env::var_os(variable).filter(|dir| !dir.is_empty()).map(PathBuf::from);
        let usual = || named("XDG_STATE_HOME").unwrap_or_else(|| machine::home().join(".local/state")).join("valctl");
        let root = named("VALCTL_STATE_DIR").unwrap_or_else(usual);
        fs::create_dir_all(&root).with_context(|| format!("cannot create {}", root.display()))?;
        Ok(State(root))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn run(&self, id: &str) -> Result<RunDir> {
        ensure!(is_run_id(id), "{id:?} is not a run's id");
        Ok(RunDir { path: self.0.join("runs").join(id), id: id.to_owned() })
    }

    /// Holds a folder for each repository that a plan has named.
    pub fn sources(&self) -> PathBuf {
        self.0.join("sources")
    }

    /// A folder for this machine alone, as homes can be shared.
    pub fn local(&self, name: &str) -> Result<PathBuf> {
        let dir = self.0.join("machines").join(machine::key()).join(name);
        fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
        Ok(dir)
    }

    /// Waits for this machine's lock of that name.
    pub fn lock(&self, name: &str) -> Result<File> {
        let file = lock_file(&self.local("locks")?.join(name))?;
        lock_in_time(&file)?;
        Ok(file)
    }
}

pub fn lock_in_time(file: &File) -> Result<()> {
    let mut attempt = Ok(());
    wait_until(LOCK_PATIENCE, || {
        attempt = file.try_lock();
        !matches!(attempt, Err(fs::TryLockError::WouldBlock))
    });
    attempt.context("another valctl process on the host holds a lock and does not let go")
}

pub fn is_run_id(text: &str) -> bool {
    text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// What every role needs to know of a run. Written when it is submitted, and under Slurm again when it has a node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Meta {
    pub format: u32,
    pub machine: String,
    pub boot_id: String,
    pub clock: Clock,
    pub supervisor: Supervisor,
    pub policy: Policy,
    /// The UUID behind each device number of the plan.
    pub gpus: BTreeMap<u32, String>,
    /// What finalize needs of the login environment to find `systemctl`, `sudo` and `docker`.
    pub tool_env: BTreeMap<String, String>,
}

impl Meta {
    pub fn is_scheduled(&self) -> bool {
        self.supervisor == Supervisor::Slurm
    }

    pub fn is_supervised_here(&self) -> bool {
        !self.is_scheduled() && self.machine == machine::key()
    }
}

#[derive(Clone, Debug)]
pub struct RunDir {
    pub path: PathBuf,
    pub id: String,
}

impl RunDir {
    pub fn at(path: &str) -> Result<Self> {
        let id = path.rsplit('/').next().filter(|id| is_run_id(id)).context("not a run's folder")?;
        Ok(RunDir { path: path.into(), id: id.to_owned() })
    }

    pub fn state(&self) -> State {
        State(self.path.ancestors().nth(2).unwrap_or(Path::new("/")).to_owned())
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub fn journal(&self) -> PathBuf {
        self.file("journal")
    }

    pub fn job(&self) -> PathBuf {
        self.file("job.json")
    }

    pub fn artifact(&self, sha256: &str) -> PathBuf {
        self.file("artifacts").join(sha256)
    }

    /// Holds the workstation's answer to a question of the screening.
    pub fn losers(&self, question: u32) -> PathBuf {
        self.file(&format!("losers-{question}.json"))
    }

    pub fn process(&self, number: u32) -> PathBuf {
        self.file("processes").join(number.to_string())
    }

    /// The processes whose output and exit are not yet all in the journal, oldest first.
    pub fn open_processes(&self) -> Vec<u32> {
        let number = |path: &PathBuf| path.file_name()?.to_str()?.parse().ok();
        let mut numbers: Vec<u32> = entries(&self.file("processes")).iter().filter_map(number).collect();
        numbers.sort_unstable();
        numbers
    }

    pub fn is_submitted(&self) -> bool {
        self.file("meta.json").exists()
    }

    /// Whether someone has deleted what the run cannot do without.
    pub fn lacks_its_files(&self) -> bool {
        let is_missing = |path: PathBuf| matches!(path.try_exists(), Ok(false));
        is_missing(self.file("meta.json")) || is_missing(self.journal()) || is_displaced(&self.journal())
    }

    pub fn write_meta(&self, meta: &Meta) -> Result<()> {
        write_json(&self.file(SPARE_META), meta)?;
        write_json_synced(&self.file("meta.json"), meta)
    }

    pub fn meta(&self) -> Result<Meta> {
        self.intact_meta()?.with_context(|| format!("meta.json in {} is missing or damaged", self.path.display()))
    }

    /// Nothing if the file is missing, or if it and its copy are damaged.
    pub fn intact_meta(&self) -> Result<Option<Meta>> {
        match self.read_meta("meta.json")? {
            None if self.is_submitted() => self.read_meta(SPARE_META),
            read => Ok(read),
        }
    }

    fn read_meta(&self, name: &str) -> Result<Option<Meta>> {
        let path = self.file(name);
        let bytes = match read_plain(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let json: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let is_newer = json["format"].as_u64() > Some(JOURNAL_FORMAT.into());
        ensure!(!is_newer, "run {} was started by a newer valctl; upgrade this one", self.id);
        Ok(serde_json::from_value(json).ok())
    }

    pub fn journal_bytes(&self) -> u64 {
        fs::metadata(self.journal()).map_or(0, |facts| facts.len())
    }

    pub fn is_cancelled(&self) -> bool {
        self.file("cancel").exists()
    }

    pub fn has_ended(&self) -> bool {
        self.file("ended").exists()
    }

    /// Whoever submits, runs or guards the run holds this lock shared. Finalize holds it alone.
    pub fn life(&self) -> Result<File> {
        lock_file(&self.file("life"))
    }

    /// Keeps others from taking the run for dead. A Slurm job takes no lock: Slurm knows, and NFS may have no locks.
    pub fn keep_alive(&self, supervisor: Supervisor) -> Result<Option<File>> {
        let life = (supervisor != Supervisor::Slurm).then(|| self.life()).transpose()?;
        life.iter().try_for_each(File::lock_shared)?;
        Ok(life)
    }
}

pub fn lock_file(path: &Path) -> Result<File> {
    let opened = File::options().read(true).append(true).create(true).open(path);
    opened.with_context(|| format!("cannot open {}", path.display()))
}
