//! Real model servers on a CPU, which `scripts/install-engines` installs, driven over SSH.
//!
//! By default these take llama.cpp, Piper, a DDPM and one launch of vLLM-Omni. `VALCTL_ALL_ENGINES=1` adds the rest.

mod chat;
mod omni;
mod plans;
mod quality;
mod routes;
mod weights;

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::support::*;

const SLOW: Duration = Duration::from_secs(20 * 60);

fn wants_all() -> bool {
    std::env::var_os("VALCTL_ALL_ENGINES").is_some()
}

/// A host for one of these tests at a time, as an engine takes whole cores.
struct Bench {
    host: TestHost,
    /// Where the engines are, on the host and outside it.
    root: PathBuf,
    _turn: MutexGuard<'static, ()>,
}

impl Bench {
    fn new() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let (root, _turn) = (engines(), TURN.lock().unwrap_or_else(PoisonError::into_inner));
        Bench { host: TestHost::omni(), root, _turn }
    }

    fn path(&self, name: &str) -> String {
        self.root.join(name).display().to_string()
    }
}

#[track_caller]
fn launch(station: &Workstation, plan: &str) -> Outcome {
    station.start_launch(plan).finish_within(SLOW)
}

fn copy_shipped_plans(station: &Workstation) {
    station.run("cp", &["-R", &shipped_plan("."), "."]).succeeds();
}

/// A shipped plan and its files, in the workstation's folder, with its text changed.
fn shipped(station: &Workstation, name: &str, change: impl Fn(String) -> String) -> String {
    copy_shipped_plans(station);
    change(station.read(name))
}
