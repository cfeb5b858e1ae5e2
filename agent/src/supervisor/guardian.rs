//! Supervision without systemd. The guardian is the runner's parent, adopts every orphan of the run, and finalizes.

use std::collections::HashSet;
use std::fs::File;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Signal, WaitOptions};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1};

use super::{Supervise, agent_path, recorded};
use crate::clock::wait_until;
use crate::handoff::Parcel;
use crate::layout::{Meta, RunDir, write_json};
use crate::tree::{self, ProcessId, Table};
use crate::{finalize, shim, tool};

/// Set for every server and command. It finds them when guardian, runner and shim have all been killed.
pub const RUN_VARIABLE: &str = "VALCTL_RUN";
pub const RUNNER_ID: &str = "runner.json";
/// Where the agent's own complaints go.
pub const AGENT_LOG: &str = "agent.log";
const GUARDIAN_ID: &str = "guardian.json";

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

    fn sweep(&self, run: &RunDir) {
        wait_until(Duration::from_secs(30), || {
            // A process that this account may not signal is not worth waiting for.
            strays(run).into_iter().filter(|stray| stray.signal(Signal::KILL).is_ok()).count() == 0
        });
    }
}

fn strays(run: &RunDir) -> HashSet<ProcessId> {
    let table = Table::read();
    let family = |path: &Path| recorded(path).map(|root| table.family(root)).unwrap_or_default();
    let mut strays: HashSet<ProcessId> = family(&run.file(GUARDIAN_ID)).into_iter().skip(1).collect();
    for process in family(&run.file(RUNNER_ID)) {
        strays.remove(&process);
    }
    for dir in run.open_processes().into_iter().map(|process| run.process(process)) {
        strays.extend([shim::SHIM_ID, shim::CHILD_ID].iter().flat_map(|name| family(&dir.join(name))));
    }
    let marker = format!("{RUN_VARIABLE}={}", run.id);
    strays.extend(table.all().filter(|process| tree::strings(process.pid, "environ").contains(&marker)));
    strays.remove(&ProcessId::own());
    strays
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
