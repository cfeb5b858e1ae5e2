//! A host's `slurm` table.

use serde::{Deserialize, Serialize};
use valctl_proto::host::Sbatch;

use crate::document::{At, Problem};

/// Options under which `sbatch` would not return one job of this cluster that runs the agent.
const REFUSED: [&str; 8] = ["--array", "-a", "--clusters", "-M", "--test-only", "--wait", "-W", "--wrap"];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Scheduler {
    #[serde(alias = "Slurm", alias = "SLURM")]
    Slurm,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Slurm {
    pub partition: Option<String>,
    pub account: Option<String>,
    pub time: Option<String>,
    pub args: Vec<String>,
}

/// Makes a time limit for `sbatch` from a duration such as `2h`, or from one of Slurm's own forms.
pub fn time_limit(text: &str) -> Result<String, String> {
    let text = text.trim();
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    if is_number(days) && clock.splitn(3, ':').all(is_number) {
        return Ok(text.to_owned());
    }
    match humantime::parse_duration(&text.to_lowercase()) {
        Ok(limit) => Ok(limit.as_secs().div_ceil(60).max(1).to_string()),
        Err(_) => Err(format!("{text:?} is not a time limit; write it as \"2h\", \"90m\" or \"1-12:00:00\"")),
    }
}

pub fn check_arg(arg: &str) -> Result<String, String> {
    let arg = arg.trim();
    let name = arg.split(['=', ' ']).next().unwrap_or_default();
    // A short option may have its value attached, and a long one may be abbreviated.
    let names = |option: &&&str| {
        if option.len() == 2 { name.starts_with(**option) } else { name.len() > 3 && option.starts_with(name) }
    };
    match REFUSED.iter().find(names) {
        Some(option) => Err(format!("valctl cannot follow a job that is submitted with {option}; leave it out")),
        None if arg.starts_with('-') && arg[name.len()..].starts_with(' ') => {
            Err(format!("give the option and its value as two items, as in {name:?}, {:?}", arg[name.len()..].trim()))
        }
        None => Ok(arg.to_owned()),
    }
}

impl Slurm {
    pub fn problems(&self, at: &At) -> Vec<Problem> {
        let time = self.time.iter().map(|time| (at.at("time"), time_limit(time)));
        let args = self.args.iter().enumerate().map(|(index, arg)| (at.at("args").at(index), check_arg(arg)));
        time.chain(args).filter_map(|(at, read)| Some(Problem { at, message: read.err()? })).collect()
    }

    /// What to ask `sbatch` for: a job of one GPU, if the partition has any.
    pub fn request(&self) -> Sbatch {
        let given = |text: &Option<String>| text.as_ref().map(|text| text.trim().to_owned()).filter(|t| !t.is_empty());
        Sbatch {
            partition: given(&self.partition),
            account: given(&self.account),
            time: self.time.as_deref().and_then(|time| time_limit(time).ok()),
            args: self.args.iter().filter_map(|arg| check_arg(arg).ok()).filter(|arg| !arg.is_empty()).collect(),
            gpus: 1,
            gpus_required: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_limit_is_rounded_up_to_minutes_or_passed_as_slurm_writes_it() {
        let limits = ["2h", " 90 S", "1H 30M", "45", "02:00:00", "1-12"].map(|text| time_limit(text).unwrap());
        assert_eq!(limits, ["120", "2", "90", "45", "02:00:00", "1-12"]);
        assert!(["", "soon", "1:2:3:4", "-5"].iter().all(|text| time_limit(text).is_err()));
    }

    #[test]
    fn only_options_that_would_lose_the_job_are_refused() {
        assert!(
            ["--array=1-4", "--arr=1", "-a1", "-M", "--wait", "--mem 4G"].iter().all(|arg| check_arg(arg).is_err())
        );
        assert!(["--wait-all-nodes=1", "-A", "--comment=a b", "l40s"].iter().all(|arg| check_arg(arg).is_ok()));
    }
}
