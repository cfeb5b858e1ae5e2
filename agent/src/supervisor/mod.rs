//! What keeps a run alive without a connection, and ends its processes with it.

pub mod guardian;
pub mod slurm;
pub mod strays;
pub mod systemd;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::Signal;
use valctl_proto::host::Supervisor;

use crate::os::clock::wait_until;
use crate::os::files::read_json;
use crate::os::handoff::ProcessSetup;
use crate::os::tree::ProcessId;
use crate::state::layout::{self, Meta, RunDir};

/// Between SIGTERM and SIGKILL, for a server or command.
pub const GRACE: Duration = Duration::from_secs(10);

pub trait Supervise: Sync {
    /// Starts the runner so that finalize follows it, however it ends.
    fn start_runner(&self, run: &RunDir, meta: &Meta, setup: &ProcessSetup) -> Result<()>;

    /// Starts the shim of one process, and names its unit if it has one.
    fn start_shim(&self, run: &RunDir, process: u32) -> Result<Option<String>>;

    /// Kills whatever is left of the run's servers and commands, and fails if something stays.
    fn sweep(&self, run: &RunDir) -> Result<()>;

    /// Ends a run that is on another machine, or has no machine yet.
    fn cancel_remotely(&self, _run: &RunDir) -> Result<()> {
        Ok(())
    }

    /// When a runner gets SIGTERM, as the end of a sentence.
    fn cause_of_sigterm(&self) -> &'static str {
        "as happens at shutdown, or at logout without lingering"
    }

    /// What to say of a run that asks for GPUs and has none, where a missing driver does not explain that.
    fn notice_of_no_gpu(&self) -> Option<&'static str> {
        None
    }
}

pub fn of(supervisor: Supervisor) -> &'static dyn Supervise {
    match supervisor {
        Supervisor::Systemd => &systemd::Systemd,
        Supervisor::Process => &guardian::Guardian,
        Supervisor::Slurm => &slurm::Slurm,
    }
}

/// This program's file, which is put back if someone has deleted it.
pub fn agent_path() -> Result<PathBuf> {
    // When two workstations upload at once, the second puts an equal file in the first one's place.
    let path = PathBuf::from(std::env::current_exe()?.to_string_lossy().trim_end_matches(" (deleted)"));
    if !path.exists() {
        let dir = path.parent().context("no folder")?;
        fs::create_dir_all(dir)?;
        let draft = tempfile::NamedTempFile::new_in(dir)?;
        fs::copy("/proc/self/exe", &draft)?;
        draft.as_file().sync_all()?;
        draft.into_temp_path().persist(&path)?;
    }
    Ok(path)
}

pub fn recorded(path: &Path) -> Option<ProcessId> {
    read_json(path).ok()
}

/// Asks the shim of that process to stop it, and waits.
pub fn stop_process(run: &RunDir, process: u32) {
    if let Some(shim) = recorded(&run.process(process).join(layout::SHIM_ID)) {
        stop_shim(shim);
    }
}

pub fn stop_shim(shim: ProcessId) {
    // One that is frozen would not hear.
    let _ = shim.signal(Signal::TERM).and(shim.signal(Signal::CONT));
    wait_until(GRACE + Duration::from_secs(2), || !shim.is_alive());
}

/// Gives the runner `grace` to go by itself, and then kills it. Says whether it is gone; one that hangs in a driver
/// stays, but never does anything again.
pub fn evict_runner(run: &RunDir, grace: Duration) -> bool {
    let roles = strays::roles(run);
    for (_, process) in &roles {
        let _ = process.signal(Signal::CONT);
    }
    let Some(&(_, runner)) = roles.iter().find(|(role, _)| role == "runner") else { return true };
    if !wait_until(grace, || !runner.is_alive()) {
        let _ = runner.signal(Signal::KILL);
    }
    wait_until(Duration::from_secs(5), || !runner.is_alive())
}
