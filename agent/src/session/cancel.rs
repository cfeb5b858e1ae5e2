//! Ends a run on request, whether or not its runner listens.

use std::fs::File;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use valctl_proto::message::{Reply, Settlement};

use super::submit;
use crate::clock::wait_until;
use crate::finalize::{self, RUNNER_GRACE};
use crate::layout::{LOCK_PATIENCE, RunDir};
use crate::supervisor::{self, strays};
use crate::{debts, slurm};

/// For the supervisor to finalize, which unlike this session does not depend on the link.
const HEAD_START: Duration = Duration::from_millis(500);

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
        if meta.is_scheduled() && !run.has_ended() {
            slurm::cancel(run)?;
        }
        return Ok(Reply::Done);
    }
    let problems = see_out(run).err().map(|error| format!("{error:#}")).into_iter().collect();
    Ok(Reply::Settled(Settlement { problems, debts: debts::all(&run.state())?, ..Settlement::default() }))
}

fn see_out(run: &RunDir) -> Result<()> {
    if !supervisor::evict_runner(run, RUNNER_GRACE) {
        return finalize::finalize(run, None);
    }
    wait_until(HEAD_START, || run.has_ended());
    let mut attempt = Ok(());
    let over = wait_until(LOCK_PATIENCE, || {
        attempt = finalize::if_dead(run);
        attempt.is_err() || run.has_ended() || !run.is_submitted()
    });
    ensure!(over, "the run is still being ended");
    attempt
}
