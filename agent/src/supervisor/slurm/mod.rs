//! Supervision under Slurm. The guardian is a batch job, on a node that shares only files with the login node.

mod commands;

use std::fs::{self, File};

use anyhow::{Context, Result};
use valctl_proto::shell_line;

use super::guardian::Guardian;
use super::{Supervise, agent_path};
use crate::os::handoff::ProcessSetup;
use crate::state::layout::{AGENT_LOG, Meta, RunDir};
pub use commands::{Job, PATIENCE, forecast};

/// Written once `sbatch` has answered. Until then, a job that Slurm does not know may still appear.
pub const ACCEPTED: &str = "accepted";
/// The keys that were typed into the plan, under a one-time pad. A run that never begins loses them with its scratch.
pub const SEALED: &str = "scratch/sealed";
pub const PAD_VARIABLE: &str = "VALCTL_PAD";
pub const TIME_LIMIT: &str = "the Slurm job reached its time limit; raise `slurm.time`, or resume the run";

pub struct Slurm;

impl Supervise for Slurm {
    fn start_runner(&self, run: &RunDir, meta: &Meta, setup: &ProcessSetup) -> Result<()> {
        let wanted = meta.policy.slurm.as_ref().context("the host has no Slurm settings")?;
        let agent = agent_path()?;
        let umask = setup.umask.to_string();
        let mut script = shell_line(&["exec", &agent.to_string_lossy(), "batch", &run.path.to_string_lossy(), &umask]);
        if !setup.typed.is_empty() {
            script = format!("export {PAD_VARIABLE}={}; {script}", setup.typed.seal(&run.file(SEALED))?);
        }
        commands::submit(run, wanted, &script, AGENT_LOG)?;
        File::create(run.file(ACCEPTED))?;
        Ok(())
    }

    fn start_shim(&self, run: &RunDir, process: u32) -> Result<Option<String>> {
        Guardian.start_shim(run, process)
    }

    fn sweep(&self, run: &RunDir) -> Result<()> {
        Guardian.sweep(run)
    }

    fn cancel_remotely(&self, run: &RunDir) -> Result<()> {
        commands::cancel(run)
    }

    fn cause_of_sigterm(&self) -> &'static str {
        "as happens when Slurm ends a job"
    }

    fn notice_of_no_gpu(&self) -> Option<&'static str> {
        Some("Slurm allotted no GPU, so VRAM was not measured.")
    }
}

pub fn log(run: &RunDir) -> String {
    String::from_utf8_lossy(&fs::read(run.file(AGENT_LOG)).unwrap_or_default()).into_owned()
}

/// Why Slurm ended the job, from the line that it writes to the job's log just before it does.
pub fn ending_in_log(log: &str) -> Option<String> {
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
            ending_in_log(&format!(
                "noise\nslurmstepd: error: *** JOB 7 ON n12 CANCELLED AT 2026-01-02T03:04:05{ending} ***\n"
            ))
        };
        assert_eq!(account(" DUE TO TIME LIMIT").unwrap(), TIME_LIMIT);
        assert_eq!(account(" DUE TO JOB REQUEUE").unwrap(), "Slurm ended the job due to job requeue");
        assert!(account("").unwrap().contains("not through valctl"));
        assert_eq!(ending_in_log("valctl-agent: cannot read job.json\n"), None);
    }
}
