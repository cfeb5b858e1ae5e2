//! Finds a run's processes without its folder, and kills what is left of its servers and commands.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use procfs::process::{LimitValue, Process};
use rustix::process::{Resource, Rlimit, Signal};

use super::recorded;
use crate::os::clock::{wait_until, within};
use crate::os::tree::{self, ProcessId, Table};
use crate::state::layout::{self, GUARDIAN_ID, RUNNER_ID, RunDir};

/// The variable that gives every server and command its run's id.
pub const RUN_VARIABLE: &str = "VALCTL_RUN";
const PATIENCE: Duration = Duration::from_secs(15);
/// Reading the memory of a process that hangs in a driver can hang too.
const GLANCE: Duration = Duration::from_secs(2);

/// A number that only this run's processes have as their limit on file locks, which Linux no longer enforces.
/// Unlike the environment, it survives `setproctitle`, which vLLM and SGLang call.
pub fn mark_of(run: &RunDir) -> u64 {
    1 << 62 | u64::from_str_radix(&run.id[17..], 16).expect("a run's id is 32 hexadecimal digits")
}

/// Marks this process and all that will descend from it.
pub fn set_mark(mark: u64) {
    let limit = rustix::process::getrlimit(Resource::Locks);
    let _ = rustix::process::setrlimit(Resource::Locks, Rlimit { current: Some(mark), ..limit });
}

fn has_mark(process: ProcessId, mark: u64) -> bool {
    let limits = Process::new(process.pid as i32).and_then(|process| process.limits());
    limits.is_ok_and(|limits| matches!(limits.max_file_locks.soft_limit, LimitValue::Value(own) if own == mark))
}

/// One of the agent's own processes.
struct Agent {
    role: String,
    /// The path that it was given on its command line.
    path: PathBuf,
    process: ProcessId,
}

/// The agent's own processes, but for the caller.
fn agents() -> impl Iterator<Item = Agent> {
    let others = tree::named("valctl-agent").into_iter().filter(|&process| process != ProcessId::own());
    others.filter_map(|process| {
        let argv = within(GLANCE, move || tree::strings(process.pid, "cmdline"))?;
        let [_, role, path] = <[String; 3]>::try_from(argv).ok()?;
        Some(Agent { role, path: path.into(), process })
    })
}

/// The agent's processes for this run, each with its role.
pub fn roles(run: &RunDir) -> Vec<(String, ProcessId)> {
    agents().filter(|agent| agent.path.starts_with(&run.path)).map(|agent| (agent.role, agent.process)).collect()
}

/// Whether the run goes on in another folder, as when this session has another state folder or a copy of it.
pub fn lives_elsewhere(run: &RunDir) -> bool {
    agents().any(|Agent { path, .. }| !path.starts_with(&run.path) && path.iter().any(|part| *part == *run.id))
}

fn strays(run: &RunDir) -> HashSet<ProcessId> {
    let table = Table::read();
    let family = |path: &Path| recorded(path).map(|root| table.family(root)).unwrap_or_default();
    let mut strays: HashSet<ProcessId> = family(&run.file(GUARDIAN_ID)).into_iter().skip(1).collect();
    for process in family(&run.file(RUNNER_ID)) {
        strays.remove(&process);
    }
    for dir in run.open_processes().into_iter().map(|process| run.process(process)) {
        strays.extend([layout::SHIM_ID, layout::CHILD_ID].iter().flat_map(|name| family(&dir.join(name))));
    }
    strays.extend(table.all().filter(|&process| has_mark(process, mark_of(run))));
    let mut all: Vec<ProcessId> = table.all().collect();
    let setting = format!("{RUN_VARIABLE}={}", run.id);
    let with_the_variable = within(GLANCE, move || {
        all.retain(|process| tree::strings(process.pid, "environ").contains(&setting));
        all
    });
    strays.extend(with_the_variable.unwrap_or_default());
    strays.remove(&ProcessId::own());
    strays
}

pub fn kill(run: &RunDir) -> Result<()> {
    let mut left = Vec::new();
    wait_until(PATIENCE, || {
        left = Vec::from_iter(strays(run));
        // A process that this account may not signal is not worth waiting for.
        left.iter().filter(|stray| stray.signal(Signal::KILL).is_ok()).count() == 0
    });
    let pids: Vec<String> = left.iter().map(|stray| stray.pid.to_string()).collect();
    ensure!(pids.is_empty(), "processes of the run could not be killed, and are still there: {}", pids.join(", "));
    Ok(())
}
