//! The runner's parent where there is no systemd. It adopts every orphan of the run, and finalizes.

use anyhow::Result;
use rustix::process::{Signal, WaitOptions};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1};

use super::finalize;
use crate::os::files::write_json;
use crate::os::tool;
use crate::os::tree::ProcessId;
use crate::state::layout::{GUARDIAN_ID, RunDir};
use crate::supervisor::guardian::spawn;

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
