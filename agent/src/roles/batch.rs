//! The guardian as a Slurm job.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use signal_hook::consts::SIGUSR1;

use super::{finalize, guardian};
use crate::gpu;
use crate::os::clock::Clock;
use crate::os::files::{age, entries, read_json};
use crate::os::handoff::ProcessSetup;
use crate::os::typed_secrets::TypedSecrets;
use crate::os::{machine, tool};
use crate::state::layout::{Meta, RunDir};
use crate::supervisor::slurm::{PAD_VARIABLE, SEALED, TIME_LIMIT, ending_in_log, log};

pub fn main(run: &RunDir, umask: u32) -> Result<()> {
    if run.has_ended() {
        return Ok(());
    }
    File::create_new(run.file("begun")).context("a run is carried out once, by one job")?;
    let warned = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(SIGUSR1, warned.clone())?;
    let trouble = take_over_run(run, umask).and_then(|setup| guard(run, setup)).err().map(|error| format!("{error:#}"));
    // NFS may remember that `cancel` was not there, until the folder is listed.
    entries(&run.path);
    let time_is_up = warned.load(Ordering::Relaxed).then(|| TIME_LIMIT.to_owned());
    finalize::finalize(run, ending_in_log(&log(run)).or(time_is_up).or(trouble))
}

/// Makes the run this node's, with the GPUs that Slurm allotted.
fn take_over_run(run: &RunDir, umask: u32) -> Result<ProcessSetup> {
    let meta = run.meta()?;
    tool::adopt(&meta.tool_env);
    let queued = age(&run.file("meta.json"));
    // These numbers count the cards that the job can open. `SLURM_JOB_GPUS` counts the node's.
    let visible = std::env::var("ROCR_VISIBLE_DEVICES").or(std::env::var("CUDA_VISIBLE_DEVICES")).unwrap_or_default();
    let allotted: Vec<&str> = visible.split(',').filter(|name| !["", "NoDevFiles"].contains(name)).collect();
    let gpus = gpu::choose(&read_json(&run.job())?, Some(&allotted))?;
    let clock = Clock::reading(queued.as_micros() as u64);
    run.write_meta(&Meta { machine: machine::key(), boot_id: machine::boot_id(), clock, gpus, ..meta })?;
    let mut setup = ProcessSetup::of_this_process(Default::default(), umask);
    if let Ok(pad) = std::env::var(PAD_VARIABLE) {
        setup.typed = TypedSecrets::unseal(&run.file(SEALED), &pad)?;
        setup.env.retain(|(name, _)| name != PAD_VARIABLE);
    }
    // Left unset, it would offer a job without GPUs every card of the node.
    setup.env.push(("CUDA_VISIBLE_DEVICES".into(), allotted.join(",").into()));
    Ok(setup)
}

fn guard(run: &RunDir, setup: ProcessSetup) -> Result<()> {
    let dir = run.path.clone();
    let (open, opened) = std::sync::mpsc::channel();
    let handing = std::thread::spawn(move || setup.hand_to_runner(&dir, || Ok(open.send(())?)));
    match opened.recv() {
        Ok(()) => guardian::guard(run),
        Err(_) => handing.join().expect("handing over does not panic"),
    }
}
