//! Supervision without systemd, by a guardian process.
//!
//! If the guardian is killed along with the runner, cleaning up waits for the next contact with the host.

use std::fs::File;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::{Supervise, agent_path, strays};
use crate::os::handoff::ProcessSetup;
use crate::state::layout::{self, AGENT_LOG, Meta, RunDir};

pub struct Guardian;

pub fn spawn(run: &RunDir, role: &str, path: &Path) -> Result<std::process::Child> {
    let complaints = File::options().append(true).create(true).open(run.file(AGENT_LOG))?;
    let mut command = Command::new(agent_path()?);
    command.arg(role).arg(path).current_dir("/").stdin(Stdio::null()).stdout(Stdio::null()).stderr(complaints);
    command.spawn().with_context(|| format!("cannot start the {role}"))
}

pub(super) fn spawn_and_reap(run: &RunDir, role: &str, path: &Path) -> Result<()> {
    let mut child = spawn(run, role, path)?;
    std::thread::spawn(move || child.wait());
    Ok(())
}

impl Supervise for Guardian {
    fn start_runner(&self, run: &RunDir, _: &Meta, setup: &ProcessSetup) -> Result<()> {
        setup.hand_to_runner(&run.path, || spawn_and_reap(run, "guardian", &run.path))
    }

    fn start_shim(&self, run: &RunDir, process: u32) -> Result<Option<String>> {
        spawn_and_reap(run, "shim", &run.process(process).join(layout::SPEC)).map(|()| None)
    }

    fn sweep(&self, run: &RunDir) -> Result<()> {
        strays::kill(run)
    }
}
