//! Slurm's commands. A run's job is known by its folder: a job's number is used again, and its name can be changed.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use valctl_proto::host::{Forecast, Sbatch};

use crate::os::clock::unix_seconds;
use crate::os::{machine, tool};
use crate::state::layout::RunDir;

/// A busy controller makes its clients wait and try again.
pub const PATIENCE: Duration = Duration::from_secs(120);
/// The job gets this signal 30 to 90 s before its time limit, so that finalize has time whatever `KillWait` is.
const WARNING: &str = "--signal=B:USR1@30";
/// With these, `sbatch` only says whether it would take the job, and when.
const TRIAL: [&str; 2] = ["--test-only", "--wrap=true"];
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

/// Variables that would filter an answer, stand for an option that is refused, or name GPUs that were never allotted.
fn steers(name: &str) -> bool {
    ["SQUEUE_", "SINFO_", "SCANCEL_"].iter().any(|prefix| name.starts_with(prefix))
        || ["SBATCH_ARRAY_INX", "SBATCH_WAIT", "SBATCH_CLUSTERS", "SLURM_CLUSTERS", "CUDA_VISIBLE_DEVICES"]
            .contains(&name)
}

fn command(program: &str) -> Command {
    let mut command = tool::command(&[program]);
    for (name, _) in std::env::vars_os().filter(|(name, _)| steers(&name.to_string_lossy())) {
        command.env_remove(name);
    }
    command
}

/// The value of the last of these options. That of a short one may be attached, as in `-pcpu`.
fn value<'a>(args: &'a [String], options: &[&str]) -> Option<&'a str> {
    for (index, arg) in args.iter().enumerate().rev() {
        for option in options {
            match arg.strip_prefix(option) {
                Some("") => return args.get(index + 1).map(String::as_str),
                Some(rest) if !option.starts_with("--") => return Some(rest),
                Some(rest) if rest.starts_with('=') => return Some(&rest[1..]),
                _ => {}
            }
        }
    }
    None
}

/// Whether a list such as `tmp:1G,gres/gpu:l4:1` has a card, or a share of one. Slurm refuses a job that asks for both.
fn names_a_gpu(resources: &str) -> bool {
    resources.split([',', ':', '/', '=']).any(|word| ["gpu", "shard", "mps"].contains(&word))
}

/// The `--gres` that adds the GPUs to whatever else `args` ask for; none if they ask for GPUs themselves.
fn gres(args: &[String], gpus: usize) -> Option<String> {
    let asked = args.iter().any(|arg| arg.starts_with("--gpus") || arg.starts_with("-G"))
        || ["--gres", "--tres-per-task"].iter().filter_map(|option| value(args, &[option])).any(names_a_gpu);
    let others =
        value(args, &["--gres"]).filter(|list| !list.eq_ignore_ascii_case("none")).map(|list| format!("{list},"));
    (gpus > 0 && !asked).then(|| format!("--gres={}gpu:{gpus}", others.unwrap_or_default()))
}

/// Whether Slurm has GPUs to allot where the job goes.
fn has_gpus(wanted: &Sbatch, gres: &str) -> Result<bool> {
    let partition = value(&wanted.args, &["--partition", "-p"]).map(str::to_owned);
    let partition = partition.or(wanted.partition.clone()).or(std::env::var("SBATCH_PARTITION").ok());
    let mut sinfo = command("sinfo");
    sinfo.args(["--noheader", "--format=%P %G"]);
    sinfo.arg(partition.as_ref().map_or("--all".into(), |name| format!("--partition={name}")));
    let listed = tool::output(sinfo, PATIENCE)?;
    let rows = listed.lines().filter_map(|row| row.split_once(' '));
    let with_gpus: Vec<&str> = rows.filter(|(_, resources)| names_a_gpu(resources)).map(|(name, _)| name).collect();
    if with_gpus.is_empty() {
        return Ok(false);
    }
    // A star marks the default partition.
    if partition.is_some() || with_gpus.iter().any(|name| name.ends_with('*')) {
        return Ok(true);
    }
    // The default has none, but some clusters send a job that asks for a GPU to another partition.
    let mut trial = sbatch_without_gpus(wanted, &TRIAL);
    trial.arg(gres);
    Ok(tool::succeed(trial, PATIENCE).is_ok())
}

/// `mode` goes first, where an option of the user's that lacks its value cannot swallow it.
fn sbatch_without_gpus(wanted: &Sbatch, mode: &[&str]) -> Command {
    let mut sbatch = command("sbatch");
    sbatch.args(mode);
    for (option, value) in [("partition", &wanted.partition), ("account", &wanted.account), ("time", &wanted.time)] {
        sbatch.args(value.as_ref().map(|value| format!("--{option}={value}")));
    }
    sbatch.args(&wanted.args).arg("--nodes=1");
    sbatch
}

fn sbatch(wanted: &Sbatch, mode: &[&str]) -> Result<Command> {
    let mut sbatch = sbatch_without_gpus(wanted, mode);
    if let Some(gres) = gres(&wanted.args, wanted.gpus)
        && (wanted.gpus_required || has_gpus(wanted, &gres)?)
    {
        sbatch.arg(gres);
    }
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
        let mut sbatch = sbatch(wanted, &TRIAL)?;
        sbatch.env("SLURM_TIME_FORMAT", "%s");
        Ok(String::from_utf8_lossy(&tool::succeed(sbatch, PATIENCE)?.stderr).into_owned())
    };
    let start_in = |said: String| {
        let (_, rest) = said.split_once(" to start at ")?;
        rest.split_whitespace().next()?.parse().ok()
    };
    match ask().map(start_in) {
        Ok(Some(start)) if start <= unix_seconds() + PROMPT_S => Forecast::Starts,
        Ok(until) => Forecast::Waits { until },
        Err(error) => Forecast::Refused { reason: format!("{:#}", explained(error)) },
    }
}

/// Submits the run's job. `log` is a file of the run's folder. valctl's options come last, and so win over the user's.
pub fn submit(run: &RunDir, wanted: &Sbatch, script: &str, log: &str) -> Result<()> {
    let mut sbatch = sbatch(wanted, &["--wrap", script]).map_err(explained)?;
    sbatch.args(["--no-requeue", WARNING, "--open-mode=append", "--chdir"]).arg(&run.path);
    sbatch.args([format!("--job-name=valctl-{}", run.id), format!("--output={log}"), format!("--error={log}")]);
    tool::output(sbatch, PATIENCE).map(drop).map_err(explained)
}

pub fn cancel(run: &RunDir) -> Result<()> {
    let cancel = || {
        let Some(job) = Job::of(run)?.filter(|job| !job.has_ended()) else { return Ok(()) };
        let mut scancel = command("scancel");
        scancel.args(["--quiet", &job.id]);
        tool::output(scancel, PATIENCE).map(drop)
    };
    cancel().context("Slurm did not cancel the job, which will end by itself as soon as it runs")
}

pub struct Job {
    pub id: String,
    pub state: String,
    pub reason: Option<String>,
}

impl Job {
    /// The run's job, until Slurm forgets it, which by default is five minutes after its end.
    pub fn of(run: &RunDir) -> Result<Option<Self>> {
        let mut squeue = command("squeue");
        squeue.args([
            "--noheader",
            "--all",
            "--states=all",
            "--format=%i\t%T\t%r\t%Z",
            &format!("--user={}", machine::uid()),
        ]);
        let job = |line: &str| {
            let [id, state, reason, folder] = line.split('\t').collect::<Vec<_>>()[..] else { return None };
            let reason = (reason != "None").then(|| reason.into());
            Path::new(folder).ends_with(&run.id).then(|| Job { id: id.into(), state: state.into(), reason })
        };
        Ok(tool::output(squeue, tool::QUICK)?.lines().find_map(job))
    }

    pub fn has_ended(&self) -> bool {
        ENDED.contains(&self.state.as_str())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn gpus_are_added_to_other_resources_unless_the_user_asks_for_some() {
        let gres = |args: &str| super::gres(&args.split(' ').map(String::from).collect::<Vec<_>>(), 2);
        for args in ["--gres=gpu:l4:1", "--gres tmp:1G,gpu:1", "-G1", "--gpus-per-node=1", "--tres-per-task=gres/gpu:1"]
        {
            assert_eq!(gres(args), None, "{args}");
        }
        for args in ["--gres=none", "--gres-flags=enforce-binding", "--tres-per-task=cpu=4", "-p gpu"] {
            assert_eq!(gres(args).unwrap(), "--gres=gpu:2", "{args}");
        }
        assert_eq!([gres("--gres=shard:1"), gres("--gres mps:50")], [None, None]);
        assert_eq!(gres("--gres=gpumem:20G").unwrap(), "--gres=gpumem:20G,gpu:2");
        assert_eq!(gres("--gres tmp:100G").unwrap(), "--gres=tmp:100G,gpu:2");
    }
}
