//! Supervision without systemd. The guardian is the runner's parent, adopts every orphan of the run, and finalizes.

use std::fs::File;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use rustix::process::{Signal, WaitOptions};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1};

use super::{Supervise, agent_path, strays};
use crate::handoff::Parcel;
use crate::layout::{Meta, RunDir, write_json};
use crate::tree::ProcessId;
use crate::{finalize, shim, tool};

pub const RUNNER_ID: &str = "runner.json";
/// Where the agent's own complaints go.
pub const AGENT_LOG: &str = "agent.log";
pub const GUARDIAN_ID: &str = "guardian.json";

pub struct Guardian;

fn spawn(run: &RunDir, role: &str, path: &Path) -> Result<std::process::Child> {
    let complaints = File::options().append(true).create(true).open(run.file(AGENT_LOG))?;
    let mut command = Command::new(agent_path()?);
    command.arg(role).arg(path).current_dir("/").stdin(Stdio::null()).stdout(Stdio::null()).stderr(complaints);
    command.spawn().with_context(|| format!("cannot start the {role}"))
}

fn spawn_and_reap(run: &RunDir, role: &str, path: &Path) -> Result<()> {
    let mut child = spawn(run, role, path)?;
    std::thread::spawn(move || child.wait());
    Ok(())
}

impl Supervise for Guardian {
    fn start_runner(&self, run: &RunDir, _: &Meta, parcel: &Parcel) -> Result<()> {
        parcel.hand_to_runner(&run.path, || spawn_and_reap(run, "guardian", &run.path))
    }

    fn start_shim(&self, run: &RunDir, process: u32) -> Result<Option<String>> {
        spawn_and_reap(run, "shim", &run.process(process).join(shim::SPEC)).map(|()| None)
    }

    fn sweep(&self, run: &RunDir) -> Result<()> {
        strays::kill(run)
    }
}

pub fn main(run: &RunDir) -> Result<()> {
    let _ = rustix::process::setsid();
    let meta = run.meta()?;
    tool::adopt(&meta.tool_env);
    let life = run.keep_alive(meta.supervisor)?;
    let guarded = guard(run);
    drop(life);
    finalize::main(run).and(guarded)
}

/// Starts the runner, passes on any signal to stop, and returns when the runner has gone.
pub(super) fn guard(run: &RunDir) -> Result<()> {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    let (mut alarm, bell) = std::os::unix::net::UnixStream::pair()?;
    for signal in [SIGTERM, SIGINT, SIGHUP, SIGUSR1] {
        signal_hook::low_level::pipe::register(signal, bell.try_clone()?)?;
    }
    write_json(&run.file(GUARDIAN_ID), &ProcessId::own())?;
    let runner = spawn(run, "runner", &run.path)?.id();
    let id = ProcessId::of(runner);
    std::thread::spawn(move || {
        let _ = std::io::Read::read_exact(&mut alarm, &mut [0]);
        id.map(|runner| runner.signal(Signal::TERM))
    });
    loop {
        let reaped = rustix::io::retry_on_intr(|| rustix::process::wait(WaitOptions::empty()))?;
        if reaped.is_some_and(|(pid, _)| pid.as_raw_pid() as u32 == runner) {
            return Ok(());
        }
    }
}
