//! `config.toml`, and the hosts that it names.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use valctl_proto::host::Policy;

use crate::document::Document;
use crate::exit::usage;
use crate::home;

pub const LOCAL: &str = "local";

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Config {
    pub default_host: Option<String>,
    /// A command whose words may contain `{{message}}`.
    pub notify: Vec<String>,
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
}

/// How to reach a host. Stored with each run, so that later commands reach the same machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Address {
    /// What `ssh` would be given, or `local`.
    pub target: String,
    pub ssh_config: Option<PathBuf>,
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
        Policy { watch: self.settings.watch.clone(), protected: self.settings.protected.clone(), ..Policy::default() }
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
        Self::document()?.parse()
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
