//! The runner's child. It kills a runner that is frozen, or that has not heeded the plan's `timeout`, so that finalize
//! follows. It counts its own seconds, so a host that sleeps or a job that Slurm suspends is not taken for either.

use std::io::{self, BufRead, Write};
use std::process::{ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::Signal;

use crate::os::clock::within;
use crate::os::tree::{self, ProcessId};
use crate::state::layout::RunDir;
use crate::supervisor::agent_path;

/// Holds why the runner was killed.
pub const CAUSE: &str = "killed";
const SECOND: Duration = Duration::from_secs(1);
const MOST_FROZEN_S: u64 = 30;
const MOST_OVERDUE_S: u64 = 15;

/// The runner's end. The watchdog goes when it closes.
pub struct Watchdog(ChildStdin);

impl Watchdog {
    pub fn start(run: &RunDir) -> Result<Self> {
        let mut command = Command::new(agent_path()?);
        let started = command.arg("watchdog").arg(&run.path).stdin(Stdio::piped()).spawn();
        Ok(Watchdog(started.context("cannot start the watchdog")?.stdin.expect("it is piped")))
    }

    pub fn allow(&self, seconds: f64) {
        let _ = (&self.0).write_all(format!("{}\n", seconds.ceil()).as_bytes());
    }
}

pub fn main(run: &RunDir) -> Result<()> {
    let runner = ProcessId::of(std::os::unix::process::parent_id()).context("the runner is gone")?;
    let (sender, allowances) = mpsc::channel();
    std::thread::spawn(move || io::stdin().lock().lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
    let mut frozen_s = 0;
    let mut left_s = u64::MAX;
    let cause = loop {
        match allowances.recv_timeout(SECOND) {
            Ok(seconds) => left_s = seconds.parse::<u64>()? + MOST_OVERDUE_S,
            Err(RecvTimeoutError::Timeout) => left_s -= 1,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
        let is_frozen = tree::stat(runner.pid).is_some_and(|stat| stat.state == 'T');
        frozen_s = if is_frozen { frozen_s + 1 } else { 0 };
        if left_s == 0 {
            break "the run reached the plan's `timeout`, and its runner was stuck".to_owned();
        } else if frozen_s == MOST_FROZEN_S {
            break format!("the runner was frozen for {MOST_FROZEN_S} s");
        }
    };
    let note = run.file(CAUSE);
    within(SECOND, || std::fs::write(note, cause));
    Ok(runner.signal(Signal::KILL)?)
}
