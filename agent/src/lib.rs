//! The part of valctl that runs on the GPU host. It collects facts; the workstation judges them.
//!
//! One binary plays every role. A **session** answers one link and submits runs. A **runner** carries out one run and
//! outlives the link, and its **watchdog** kills it if it gets stuck. A **shim** is the parent of one server or command.
//! **Finalize** ends a run whatever became of its runner; it is the runner's `ExecStopPost`, or the last act of a
//! **guardian** where there is no systemd. Under Slurm, the guardian is the **batch** job.

mod artifact;
mod clock;
mod debts;
mod demo;
mod finalize;
mod gpu;
mod handoff;
mod holders;
mod journal;
mod kinds;
mod layout;
mod listener;
mod machine;
mod mask;
mod queue;
mod runner;
mod session;
mod shim;
mod slurm;
mod software;
mod stop;
mod supervisor;
mod tool;
mod tree;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};

use layout::RunDir;

#[cfg(feature = "fuzz")]
pub mod parsers {
    pub use crate::journal::Reader;
    pub use crate::kinds::{sse, transcript, wav};
}

pub fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match play(&args.iter().map(String::as_str).collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("valctl-agent: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn play(args: &[&str]) -> Result<()> {
    let umask = rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077)).as_raw_mode();
    match args {
        ["session"] => session::serve(umask, None),
        ["session", "--install-as", path] => session::serve(umask, Some(Path::new(path))),
        ["runner", dir] => runner::main(RunDir::at(dir)?),
        ["guardian", dir] => supervisor::guardian::main(&RunDir::at(dir)?),
        ["watchdog", dir] => supervisor::watchdog::main(&RunDir::at(dir)?),
        ["batch", dir, umask] => supervisor::batch::main(&RunDir::at(dir)?, umask.parse()?),
        ["finalize", dir] => finalize::main(&RunDir::at(dir)?),
        ["shim", spec] => shim::main(Path::new(spec)),
        ["demo-server", options @ ..] => demo::main(options),
        ["--version"] => {
            println!("valctl-agent {}", env!("CARGO_PKG_VERSION"));
            Ok(())
        }
        _ => bail!("valctl starts this program by itself. To try it by hand: valctl-agent demo-server --port 8000"),
    }
}
