//! Stays in the login's session until a run is over, where lingering is off.
//!
//! logind stops the account's systemd, and the run with it, once the account has no session left. A session lasts for as
//! long as one of its processes does, even after the logout.

use std::time::Duration;

use anyhow::Result;

use crate::os::clock::wait_until;
use crate::state::layout::{RUNNER_ID, RunDir};
use crate::supervisor::{recorded, systemd};

/// Longer than a session waits for the runner to come up.
const RUNNER_START: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(250);

pub fn main(run: &RunDir) -> Result<()> {
    let _ = rustix::process::setsid();
    let mut runner = None;
    wait_until(RUNNER_START, || {
        runner = recorded(&run.file(RUNNER_ID));
        runner.is_some() || run.has_ended() || run.lacks_its_files()
    });
    while runner.is_some_and(|runner| runner.is_alive()) {
        std::thread::sleep(POLL);
    }
    // Finalize needs the account's systemd too, to start a holder again.
    wait_until(2 * systemd::FINALIZE_LIMIT, || {
        std::thread::sleep(POLL);
        !systemd::is_runner_unit_busy(run)
    });
    Ok(())
}
