//! One binary plays every role on the host. Its first argument says which.
//!
//! | Role | Job |
//! | --- | --- |
//! | session | Answers one link, and submits runs |
//! | runner | Carries out one run, and outlives the link |
//! | watchdog | Kills a runner that is stuck |
//! | shim | Is the parent of one server or command |
//! | finalize | Ends a run, whatever became of its runner. It is the runner's `ExecStopPost` |
//! | guardian | Starts the runner and then finalizes, where there is no systemd |
//! | keeper | Keeps the login's session, and so the account's systemd, alive where lingering is off |
//! | batch | Is the guardian under Slurm |

mod batch;
mod finalize;
mod guardian;
mod keeper;
mod runner;
mod session;
mod shim;
mod watchdog;

use std::path::Path;

use anyhow::{Result, bail};

use crate::demo;
use crate::state::layout::RunDir;

pub fn play(args: &[&str]) -> Result<()> {
    let umask = rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077)).as_raw_mode();
    match args {
        ["session"] => session::serve(umask, None),
        ["session", "--install-as", path] => session::serve(umask, Some(Path::new(path))),
        ["runner", dir] => runner::main(RunDir::at(dir)?),
        ["guardian", dir] => guardian::main(&RunDir::at(dir)?),
        ["keeper", dir] => keeper::main(&RunDir::at(dir)?),
        ["watchdog", dir] => watchdog::main(&RunDir::at(dir)?),
        ["batch", dir, umask] => batch::main(&RunDir::at(dir)?, umask.parse()?),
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
