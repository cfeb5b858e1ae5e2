//! `config.toml`, and the hosts that it names.

pub mod slurm;

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use valctl_proto::host::{Policy, Sbatch};
use valctl_proto::job::Job;

use crate::document::{At, Document, Problem};
use crate::error::usage;
use crate::home;
use slurm::{Scheduler, Slurm};

pub const LOCAL: &str = "local";

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Config {
    pub default_host: Option<String>,
    /// A command whose words may contain `{{message}}`.
    pub notify: Vec<String>,
    /// The `max_other_cpu` of the hosts that do not set their own.
    pub max_other_cpu: Option<f64>,
    pub hosts: IndexMap<String, Settings>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Settings {
    pub ssh: Option<String>,
    pub owner: bool,
    pub watch: Vec<String>,
    pub protected: Vec<String>,
    pub labels: Vec<String>,
    /// The agent to upload, where the one beside `valctl` does not fit.
    pub agent: Option<String>,
    pub scheduler: Option<Scheduler>,
    pub slurm: Option<Slurm>,
    pub transport: Transport,
    /// Memory of a card that no process explains and that is no holder, such as "3 GiB".
    pub idle_vram: Option<String>,
    /// The share of the CPUs that other work may take before it disturbs a run's times.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_other_cpu: Option<f64>,
    /// Where valctl's folder is made on the host, where the home folder will not do.
    pub state_dir: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Transport {
    /// valctl's own client, which logs in with keys
    #[default]
    Russh,
    /// Your own `ssh`, for passwords, one-time codes, FIDO keys, Kerberos and ControlMaster
    #[serde(alias = "OpenSSH")]
    Openssh,
}

pub fn idle_vram_mib(text: &str) -> Result<u64, String> {
    let has_a_unit = text.contains(char::is_alphabetic);
    match text.trim().parse() {
        Ok(bytesize::ByteSize(bytes)) if has_a_unit => Ok(bytes >> 20),
        _ => Err(format!("{text:?} is not a size with a unit; write it like \"3 GiB\"")),
    }
}

fn objection_to_share(share: Option<f64>) -> Option<String> {
    let is_usable = share.is_none_or(|share| share > 0.0 && share <= 1.0);
    (!is_usable).then(|| "give a share above 0 and at most 1, such as 0.8; with 1, other work is never reported".into())
}

pub fn check_state_dir(path: &str) -> Result<String, String> {
    let is_usable = path.starts_with('/') && !path.contains(char::is_control);
    is_usable
        .then(|| path.trim_end_matches('/').to_owned())
        .ok_or("give a full path on the host, such as \"/var/tmp/me\"".into())
}

/// How to reach a host. Stored with each run, so that later commands reach the same machine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Address {
    /// What `ssh` would be given, or `local`.
    pub target: String,
    pub ssh_config: Option<PathBuf>,
    /// A run stays in the folder that it was started in, whatever the config says later.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state_dir: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    pub name: String,
    pub address: Address,
    pub settings: Settings,
}

impl Host {
    pub fn is_local(&self) -> bool {
        self.address.target == LOCAL
    }

    pub fn policy(&self) -> Policy {
        let Settings { watch, protected, scheduler, slurm, .. } = self.settings.clone();
        Policy {
            watch,
            protected,
            urls: Vec::new(),
            engines: Vec::new(),
            idle_vram_mib: self.settings.idle_vram.as_ref().and_then(|size| idle_vram_mib(size).ok()),
            max_other_cpu: self.settings.max_other_cpu,
            slurm: scheduler.map(|_| slurm.unwrap_or_default().request()),
        }
    }

    pub fn policy_for(&self, job: &Job) -> Policy {
        let policy = self.policy();
        let slurm =
            policy.slurm.map(|any| Sbatch { gpus: job.devices().len(), gpus_required: job.gpu.required, ..any });
        let urls = job.running_servers().map(|(url, _)| url.clone()).collect();
        Policy { urls, engines: job.container_engines(), slurm, ..policy }
    }

    /// Says how to move valctl's folder on the host. `other` is a place there that is known to work.
    pub fn folder_advice(&self, other: Option<&str>) -> String {
        let other = other.map_or("PATH".into(), |path| valctl_proto::shell_line(&[path]));
        format!("Give valctl another place there: valctl host add {} --state-dir {other}", self.name)
    }

    /// Whether the user may be asked to stop a holder.
    pub fn may_stop(&self) -> bool {
        self.settings.owner && self.settings.scheduler.is_none()
    }
}

pub fn check_target(target: &str) -> Result<()> {
    if target.is_empty() || target.starts_with('-') || target.contains(|c: char| c.is_whitespace() || c.is_control()) {
        return Err(usage(format!(
            "{target:?} is not a host; give a name as `ssh` takes it, such as me@gpu-box, and put options in ssh_config"
        )));
    }
    Ok(())
}

impl Config {
    fn document() -> Result<Document> {
        let path = home::config_file();
        if path.exists() { Document::read(&path) } else { Ok(Document { path, text: String::new() }) }
    }

    pub fn load() -> Result<Self> {
        let document = Self::document()?;
        let config: Config = document.parse()?;
        let mut problems = Vec::new();
        if let Some(message) = objection_to_share(config.max_other_cpu) {
            problems.push(Problem { at: At::root("max_other_cpu"), message });
        }
        for (name, settings) in &config.hosts {
            let refusals = [
                ("idle_vram", settings.idle_vram.as_deref().and_then(|size| idle_vram_mib(size).err())),
                ("max_other_cpu", objection_to_share(settings.max_other_cpu)),
                ("state_dir", settings.state_dir.as_deref().and_then(|path| check_state_dir(path).err())),
            ];
            for (key, refusal) in refusals {
                problems.extend(refusal.map(|message| Problem { at: At::root("hosts").at(name).at(key), message }));
            }
            let Some(slurm) = &settings.slurm else { continue };
            let at = At::root("hosts").at(name).at("slurm");
            problems.extend(slurm.problems(&at));
            if settings.scheduler.is_none() {
                let message = "add `scheduler = \"slurm\"` to this host, or its runs would be on the login node".into();
                problems.push(Problem { at, message });
            }
        }
        if problems.is_empty() { Ok(config) } else { Err(document.refusal(&problems)) }
    }

    /// A host's settings, also of one that the file does not name.
    pub fn settings(&self, host: &str) -> Settings {
        let own = self.hosts.get(host).cloned().unwrap_or_default();
        Settings { max_other_cpu: own.max_other_cpu.or(self.max_other_cpu), ..own }
    }

    /// Changes the file and keeps its comments and layout.
    pub fn edit(change: impl FnOnce(&mut toml_edit::DocumentMut)) -> Result<()> {
        let path = home::config_file();
        let path = path.canonicalize().unwrap_or(path);
        let dir = path.parent().context("the config file has no folder")?;
        home::create_private(dir)?;
        let lock = std::fs::File::open(dir)?;
        let _ = lock.lock();
        let mut document: toml_edit::DocumentMut = Self::document()?.text.parse()?;
        change(&mut document);
        let mut draft = tempfile::NamedTempFile::new_in(dir)?;
        draft.write_all(document.to_string().as_bytes())?;
        draft.as_file().sync_all()?;
        draft.persist(&path).map(drop).with_context(|| format!("cannot write {}", path.display()))
    }
}
