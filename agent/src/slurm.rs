//! Slurm's commands. A run's job is found by its name, which unlike a job's number is never used again.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use valctl_proto::host::{Forecast, Sbatch};

use crate::clock::unix_seconds;
use crate::layout::RunDir;
use crate::{machine, tool};

/// A busy controller makes its clients wait and try again.
pub const PATIENCE: Duration = Duration::from_secs(120);
/// The job gets this signal 30 to 90 s before its time limit, so that finalize has time whatever `KillWait` is.
const WARNING: &str = "--signal=B:USR1@30";
/// A start within this many seconds counts as now.
const PROMPT_S: u64 = 10;
const ENDED: [&str; 11] = [
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "REVOKED",
    "SPECIAL_EXIT",
    "TIMEOUT",
];

/// Without the variables that would filter an answer or change its form, or name GPUs that were never allotted.
fn command(program: &str) -> Command {
    let mut command = tool::command(&[program]);
    let steers = |name: &str| {
        ["SQUEUE_", "SINFO_", "SCANCEL_", "CUDA_VISIBLE_DEVICES"].iter().any(|prefix| name.starts_with(prefix))
    };
    for (name, _) in std::env::vars_os().filter(|(name, _)| steers(&name.to_string_lossy())) {
        command.env_remove(name);
    }
    command
}

fn about(program: &str, run: &RunDir) -> Command {
    let mut command = command(program);
    command.args([format!("--name=valctl-{}", run.id), format!("--user={}", machine::uid())]);
    command
}

fn asks_for_gpus(arg: &str) -> bool {
    ["--gres=", "--gpus", "-G", "--tres-per-task"].iter().any(|option| arg.starts_with(option)) || arg == "--gres"
}

/// Whether the partition, or the default one, has GPUs for Slurm to allot.
fn has_gpus(partition: Option<&String>) -> Result<bool> {
    let mut sinfo = command("sinfo");
    sinfo.args(["--noheader", "--format=%P %G"]).args(partition.map(|name| format!("--partition={name}")));
    let listed = tool::output(sinfo, PATIENCE)?;
    let mut rows = listed.lines().filter_map(|line| line.split_once(' '));
    Ok(rows.any(|(name, gres)| (partition.is_some() || name.ends_with('*')) && gres.contains("gpu")))
}

fn sbatch(wanted: &Sbatch) -> Result<Command> {
    let mut sbatch = command("sbatch");
    sbatch.arg("--nodes=1");
    for (option, value) in [("partition", &wanted.partition), ("account", &wanted.account), ("time", &wanted.time)] {
        sbatch.args(value.as_ref().map(|value| format!("--{option}={value}")));
    }
    let left_to_us = wanted.gpus > 0 && !wanted.args.iter().any(|arg| asks_for_gpus(arg));
    if left_to_us && (wanted.gpus_required || has_gpus(wanted.partition.as_ref())?) {
        sbatch.arg(format!("--gres=gpu:{}", wanted.gpus));
    }
    sbatch.args(&wanted.args);
    Ok(sbatch)
}

fn explained(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref::<std::io::Error>() {
        Some(_) => error.context("Slurm's commands have to be on the PATH of a non-interactive SSH login"),
        None => error.context("Slurm does not take the job; check `slurm` in config.toml"),
    }
}

pub fn forecast(wanted: &Sbatch) -> Forecast {
    let ask = || {
        let mut sbatch = sbatch(wanted)?;
        sbatch.args(["--test-only", "--wrap=true"]).env("SLURM_TIME_FORMAT", "%s");
        Ok(String::from_utf8_lossy(&tool::succeed(sbatch, PATIENCE)?.stderr).into_owned())
    };
    match ask().map(|said| said.split_once(" to start at ")?.1.split_whitespace().next()?.parse().ok()) {
        Ok(Some(start)) if start <= unix_seconds() + PROMPT_S => Forecast::Starts,
        Ok(until) => Forecast::Waits { until },
        Err(error) => Forecast::Refused { reason: format!("{:#}", explained(error)) },
    }
}

/// Gives the job's number. `log` is a file of the run's folder. These options come last, and so win over the user's.
pub fn submit(run: &RunDir, wanted: &Sbatch, script: &str, log: &str) -> Result<String> {
    let mut sbatch = sbatch(wanted).map_err(explained)?;
    sbatch.args(["--parsable", "--no-requeue", WARNING, "--open-mode=append", "--chdir"]).arg(&run.path);
    sbatch.args([format!("--job-name=valctl-{}", run.id), format!("--output={log}"), format!("--error={log}")]);
    sbatch.arg("--wrap").arg(script);
    Ok(tool::output(sbatch, PATIENCE).map_err(explained)?.trim().to_owned())
}

pub fn cancel(run: &RunDir) -> Result<()> {
    let cancelled = tool::output(about("scancel", run), PATIENCE);
    cancelled.map(drop).context("Slurm did not cancel the job, which will end by itself as soon as it runs")
}

pub struct Job {
    pub id: String,
    pub state: String,
    pub reason: Option<String>,
}

impl Job {
    /// Nothing once Slurm has forgotten it, which by default is five minutes after its end.
    pub fn of(run: &RunDir) -> Result<Option<Self>> {
        let mut squeue = about("squeue", run);
        squeue.args(["--noheader", "--all", "--states=all", "--format=%i %T %r"]);
        let listed = tool::output(squeue, tool::QUICK)?;
        let job = |line: &str| {
            let [id, state, reason] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { return None };
            Some(Job { id: id.into(), state: state.into(), reason: (reason != "None").then(|| reason.into()) })
        };
        listed.lines().next().map(|line| job(line).with_context(|| format!("squeue printed {line:?}"))).transpose()
    }

    pub fn has_ended(&self) -> bool {
        ENDED.contains(&self.state.as_str())
    }
}
