//! What keeps a run alive without a connection, and ends its processes with it.

pub mod batch;
pub mod guardian;
pub mod systemd;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use rustix::process::Signal;
use valctl_proto::host::Supervisor;

use crate::clock::wait_until;
use crate::handoff::Parcel;
use crate::layout::{Meta, RunDir, read_json};
use crate::shim;
use crate::tree::ProcessId;

pub trait Supervise: Sync {
    /// Starts the runner so that finalize follows it, however it ends.
    fn start_runner(&self, run: &RunDir, meta: &Meta, parcel: &Parcel) -> Result<()>;

    /// Whatever a cancelled run needs besides the word that is left in its folder.
    fn cancel(&self, _: &RunDir) -> Result<()> {
        Ok(())
    }

    /// Starts the shim of one process, and names its unit if it has one.
    fn start_shim(&self, run: &RunDir, process: u32) -> Result<Option<String>>;

    /// Kills whatever is left of the run's servers and commands.
    fn sweep(&self, run: &RunDir);
}

pub fn of(supervisor: Supervisor) -> &'static dyn Supervise {
    match supervisor {
        Supervisor::Systemd => &systemd::Systemd,
        Supervisor::Process => &guardian::Guardian,
        Supervisor::Slurm => &batch::Batch,
    }
}

pub fn agent_path() -> Result<PathBuf> {
    // When two workstations upload at once, the second puts an equal file in the first one's place.
    Ok(std::env::current_exe()?.to_string_lossy().trim_end_matches(" (deleted)").into())
}

pub fn recorded(path: &Path) -> Option<ProcessId> {
    read_json(path).ok()
}

/// Asks a shim to stop its processes, and waits for it.
pub fn stop_shim(run: &RunDir, process: u32) {
    if let Some(shim) = recorded(&run.process(process).join(shim::SHIM_ID)) {
        let _ = shim.signal(Signal::TERM);
        wait_until(shim::GRACE + Duration::from_secs(10), || !shim.is_alive());
    }
}
