//! Starts a run, and passes on its owner's approvals.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use valctl_proto::JOURNAL_FORMAT;
use valctl_proto::host::{Approval, Ticket};
use valctl_proto::job::Job;
use valctl_proto::message::Submission;

use crate::os::clock::{Clock, wait_until};
use crate::os::files::{self, write_json};
use crate::os::handoff::ProcessSetup;
use crate::os::{machine, tool};
use crate::roles::finalize::{self, RESERVE_BYTES};
use crate::state::layout::{Meta, RunDir, State};
use crate::state::queue;
use crate::{gpu, supervisor};

pub fn put(run: &RunDir, path: &str, executable: bool, bytes: &[u8]) -> Result<()> {
    let inside = Path::new(path).components().all(|part| matches!(part, Component::Normal(_)));
    ensure!(
        inside && (path.starts_with("upload/") || path.starts_with("inputs/")),
        "{path:?} is outside the run's folder"
    );
    let path = run.file(path);
    fs::create_dir_all(path.parent().context("no folder")?)?;
    let file = File::options().append(true).create(true).mode(if executable { 0o700 } else { 0o600 }).open(&path);
    file.and_then(|mut file| file.write_all(bytes))
        .with_context(|| format!("cannot write {} on the host", path.display()))
}

pub fn submit(state: &State, submission: Submission, umask: u32) -> Result<()> {
    let Submission { run, job, policy, approvals, secrets, secret_env } = submission;
    let run = state.run(&run)?;
    for folder in ["artifacts", "processes", "approvals", "scratch", "upload"] {
        fs::create_dir_all(run.file(folder))
            .with_context(|| format!("cannot create {} on the host", run.path.display()))?;
    }
    let supervisor = machine::supervisor(&policy);
    let life = run.keep_alive(supervisor)?;
    ensure!(!run.has_ended() && !run.is_submitted(), "this run was given up before it arrived");

    let gpus = if policy.slurm.is_some() { Default::default() } else { gpu::choose(&job, None)? };
    let meta = Meta {
        format: JOURNAL_FORMAT,
        machine: machine::key(),
        boot_id: machine::boot_id(),
        clock: Clock::start(),
        supervisor,
        policy,
        gpus,
        tool_env: tool::env().clone(),
    };
    let reserve = fs::write(
        run.file("reserve"),
        (0..RESERVE_BYTES / 8).flat_map(|_| fastrand::u64(..).to_le_bytes()).collect::<Vec<_>>(),
    );
    reserve.context("the host's disk is full; free some space, for example with `valctl host clean`")?;
    File::create(run.journal())?;
    write_json(&run.job(), &job)?;
    approve(&run, &approvals)?;
    run.write_meta(&meta)?;
    files::sync_dir(run.path.parent().context("no folder")?)?;

    let setup = ProcessSetup { secret_env, ..ProcessSetup::of_this_process(secrets, umask) };
    let started = start(state, &run, &meta, &job, &setup);
    drop(life);
    match &started {
        Ok(()) => {}
        Err(error) if meta.is_scheduled() => finalize::finalize(&run, Some(format!("{error:#}")))?,
        Err(_) => finalize::if_dead(&run)?,
    }
    started
}

fn start(state: &State, run: &RunDir, meta: &Meta, job: &Job, setup: &ProcessSetup) -> Result<()> {
    if !meta.is_scheduled() {
        // The served run has the GPUs. Those that use its server queue for that instead, and so only for each other.
        let gpus = match &job.against {
            Some(served) => vec![served.uuid.clone()],
            None => meta.gpus.values().cloned().collect(),
        };
        queue::join(state, &Ticket { run: run.id.clone(), gpus })?;
    }
    supervisor::of(meta.supervisor).start_runner(run, meta, setup)
}

pub fn approve(run: &RunDir, approvals: &[Approval]) -> Result<()> {
    if approvals.is_empty() {
        return Ok(());
    }
    write_json(&run.file("approvals").join(format!("{:016x}", fastrand::u64(..))), &approvals)
}

/// Whether the run was submitted. If not, it never will be: its submitter may be a session whose controller has died.
pub fn give_up_unless_arrived(run: &RunDir) -> Result<bool> {
    if run.is_submitted() {
        return Ok(true);
    }
    fs::create_dir_all(&run.path)?;
    let life = run.life()?;
    wait_until(Duration::from_secs(60), || run.is_submitted() || life.try_lock().is_ok());
    if !run.is_submitted() {
        File::create(run.file("ended"))?;
    }
    Ok(run.is_submitted())
}
