//! Supervision under Slurm: a guardian that is a batch job, on a node that shares only files with the login node.

use std::fs::{self, File};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use signal_hook::consts::SIGUSR1;
use valctl_proto::shell_line;

use super::guardian::{self, AGENT_LOG, Guardian};
use super::{Supervise, agent_path};
use crate::clock::Clock;
use crate::handoff::Parcel;
use crate::layout::{Meta, RunDir, entries, read_json, write_json_synced};
use crate::{finalize, gpu, machine, slurm, tool};

/// Written once `sbatch` has answered. Until then, a job that Slurm does not know may yet come.
pub const ACCEPTED: &str = "accepted";
const TIME_LIMIT: &str = "the Slurm job reached its time limit; raise `slurm.time`, or resume the run";

pub struct Batch;

impl Supervise for Batch {
    fn start_runner(&self, run: &RunDir, meta: &Meta, parcel: &Parcel) -> Result<()> {
        let wanted = meta.policy.slurm.as_ref().context("the host has no Slurm settings")?;
        let (agent, umask) = (agent_path()?, parcel.umask.to_string());
        let script = shell_line(&["exec", &agent.to_string_lossy(), "batch", &run.path.to_string_lossy(), &umask]);
        match slurm::submit(run, wanted, &script, AGENT_LOG) {
            Ok(()) => Ok(File::create(run.file(ACCEPTED)).map(drop)?),
            Err(error) => finalize::finalize(run, Some(format!("{error:#}"))).and(Err(error)),
        }
    }

    fn start_shim(&self, run: &RunDir, process: u32) -> Result<Option<String>> {
        Guardian.start_shim(run, process)
    }

    fn sweep(&self, run: &RunDir) -> Result<()> {
        Guardian.sweep(run)
    }
}

pub fn main(run: &RunDir, umask: u32) -> Result<()> {
    if run.has_ended() {
        return Ok(());
    }
    File::create_new(run.file("begun")).context("a run is carried out once, by one job")?;
    let warned = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(SIGUSR1, warned.clone())?;
    let trouble = move_in(run, umask).and_then(|parcel| guard(run, parcel)).err().map(|error| format!("{error:#}"));
    // NFS may remember that `cancel` was not there, until the folder is listed.
    entries(&run.path);
    let time_is_up = warned.load(Ordering::Relaxed).then(|| TIME_LIMIT.to_owned());
    finalize::finalize(run, slurms_account(&log(run)).or(time_is_up).or(trouble))
}

/// Makes the run this node's, with the GPUs that Slurm allotted.
fn move_in(run: &RunDir, umask: u32) -> Result<Parcel> {
    let meta = run.meta()?;
    tool::adopt(&meta.tool_env);
    let queued = File::open(run.file("meta.json"))?.metadata()?.modified()?.elapsed().unwrap_or_default();
    // These numbers count the cards that the job can open. `SLURM_JOB_GPUS` counts the node's.
    let visible = std::env::var("CUDA_VISIBLE_DEVICES").unwrap_or_default();
    let allotted: Vec<&str> = visible.split(',').filter(|name| !["", "NoDevFiles"].contains(name)).collect();
    let gpus = gpu::choose(&read_json(&run.job())?, Some(&allotted))?;
    let (machine, boot_id, clock) = (machine::key(), machine::boot_id(), Clock::reading(queued.as_micros() as u64));
    write_json_synced(&run.file("meta.json"), &Meta { machine, boot_id, clock, gpus, ..meta })?;
    let mut parcel = Parcel::of_this_process(Default::default(), umask);
    // Left unset, it would offer a job without GPUs every card of the node.
    parcel.env.push(("CUDA_VISIBLE_DEVICES".into(), allotted.join(",").into()));
    Ok(parcel)
}

fn guard(run: &RunDir, parcel: Parcel) -> Result<()> {
    let (dir, (open, opened)) = (run.path.clone(), std::sync::mpsc::channel());
    let handing = std::thread::spawn(move || parcel.hand_to_runner(&dir, || Ok(open.send(())?)));
    match opened.recv() {
        Ok(()) => guardian::guard(run),
        Err(_) => handing.join().expect("handing over does not panic"),
    }
}

pub fn log(run: &RunDir) -> String {
    String::from_utf8_lossy(&fs::read(run.file(AGENT_LOG)).unwrap_or_default()).into_owned()
}

/// Why Slurm ended the job, from the line that it writes to the job's log just before it does.
pub fn slurms_account(log: &str) -> Option<String> {
    let (_, notice) = log.lines().rev().find_map(|line| line.split_once("*** JOB "))?;
    let why = notice.split_once(" DUE TO ").map(|(_, why)| why.trim_end_matches([' ', '*']).to_lowercase());
    Some(match why.as_deref() {
        Some("time limit") => TIME_LIMIT.to_owned(),
        Some("preemption") => "the Slurm job was pre-empted".to_owned(),
        Some(why) => format!("Slurm ended the job due to {why}"),
        None => "the Slurm job was cancelled, and not through valctl".to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurms_notice_gives_the_cause_and_not_the_nodes_name() {
        let account = |ending: &str| {
            slurms_account(&format!(
                "noise\nslurmstepd: error: *** JOB 7 ON n12 CANCELLED AT 2026-01-02T03:04:05{ending} ***\n"
            ))
        };
        assert_eq!(account(" DUE TO TIME LIMIT").unwrap(), TIME_LIMIT);
        assert_eq!(account(" DUE TO JOB REQUEUE").unwrap(), "Slurm ended the job due to job requeue");
        assert!(account("").unwrap().contains("not through valctl"));
        assert_eq!(slurms_account("valctl-agent: cannot read job.json\n"), None);
    }
}
