//! Ends a run on request, whether or not its runner listens.

use std::fs::File;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use valctl_proto::message::{Reply, Settlement};

use super::submit;
use crate::holders::debts;
use crate::os::clock::wait_until;
use crate::roles::finalize::{self, RUNNER_GRACE};
use crate::state::layout::{LOCK_PATIENCE, RunDir};
use crate::supervisor::{self, strays};

/// The time that the supervisor gets to finalize. Unlike this session, it does not depend on the link.
const SUPERVISOR_GRACE: Duration = Duration::from_millis(500);

pub fn cancel(run: &RunDir) -> Result<Reply> {
    let is_being_uploaded = run.path.exists() && !run.journal().exists();
    if is_being_uploaded {
        submit::give_up_unless_arrived(run)?;
    }
    let word = File::create(run.file("cancel")).context("cannot leave word for the runner");
    let Some(meta) = run.intact_meta()? else {
        if strays::roles(run).is_empty() {
            finalize::if_dead(run)?
        } else {
            finalize::finalize_blindly(run)?
        }
        return Ok(Reply::NoSuchRun);
    };
    if !meta.is_supervised_here() {
        word?;
        if !run.has_ended() {
            supervisor::of(meta.supervisor).cancel_remotely(run)?;
        }
        return Ok(Reply::Done);
    }
    let problems = end_now(run).err().map(|error| format!("{error:#}")).into_iter().collect();
    Ok(Reply::Settled(Settlement { problems, debts: debts::all(&run.state())?, ..Settlement::default() }))
}

fn end_now(run: &RunDir) -> Result<()> {
    if !supervisor::evict_runner(run, RUNNER_GRACE) {
        return finalize::finalize(run, None);
    }
    wait_until(SUPERVISOR_GRACE, || run.has_ended());
    let mut attempt = Ok(());
    let over = wait_until(LOCK_PATIENCE, || {
        attempt = finalize::if_dead(run);
        attempt.is_err() || run.has_ended() || !run.is_submitted()
    });
    ensure!(over, "the run is still being ended");
    attempt
}
