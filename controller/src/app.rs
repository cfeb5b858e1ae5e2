//! What every command works with.

use std::path::PathBuf;

use anyhow::Result;
use indexmap::IndexSet;
use serde::Serialize;
use tokio::sync::OnceCell;

use crate::config::{self, Address, Config, Host};
use crate::document::suggestion;
use crate::error::usage;
use crate::store::{RunRecord, Store};
use crate::{home, terminal};

/// The most hosts in one command. Each takes a connection and a few open files, of which a process may have as few as 256.
const MAX_HOSTS: usize = 64;

pub fn label_in(name: &str) -> Option<&str> {
    name.split_once(':').filter(|(kind, _)| kind.trim().eq_ignore_ascii_case("label")).map(|(_, label)| label.trim())
}

pub struct App {
    pub config: Config,
    pub json: bool,
    ssh_config: Option<PathBuf>,
    store: OnceCell<Store>,
}

impl App {
    pub fn new(json: bool, ssh_config: Option<PathBuf>) -> Result<Self> {
        let ssh_config = ssh_config.filter(|path| !path.as_os_str().is_empty()).map(std::path::absolute).transpose()?;
        Ok(App { config: Config::load()?, json, ssh_config, store: OnceCell::new() })
    }

    /// A new `App` with the config as it is now.
    pub fn reloaded(&self) -> Result<Self> {
        App::new(self.json, self.ssh_config.clone())
    }

    pub async fn store(&self) -> Result<&Store> {
        self.store.get_or_try_init(|| Store::open(home::data())).await
    }

    pub async fn close(&self) {
        if let Some(store) = self.store.get() {
            store.close().await;
        }
    }

    /// The host of that name or, without one, the default or only host.
    pub fn host(&self, name: Option<&str>) -> Result<Host> {
        let hosts = &self.config.hosts;
        let only = if hosts.len() == 1 { hosts.keys().next() } else { None };
        let Some(name) = name.or(self.config.default_host.as_deref()).or(only.map(String::as_str)) else {
            let fix = if hosts.is_empty() {
                "add one with `valctl host add NAME`".to_owned()
            } else {
                let names: Vec<&str> = hosts.keys().map(String::as_str).collect();
                format!("set `default_host` in config.toml, which has {}", names.join(", "))
            };
            return Err(usage(format!("which host? Name one (`local` is this machine), or {fix}")));
        };
        if label_in(name).is_some() || name.contains(',') {
            return Err(usage(format!("{name:?} can be several hosts, and this command takes one; name it")));
        }
        let settings = self.config.settings(name);
        let target = settings.ssh.clone().unwrap_or_else(|| name.to_owned());
        config::check_target(&target)?;
        Ok(Host {
            name: name.to_owned(),
            address: Address { target, ssh_config: self.ssh_config.clone(), state_dir: settings.state_dir.clone() },
            settings,
        })
    }

    /// The hosts that these names, lists with commas and `label:NAME`s mean, in order and each once.
    pub fn hosts(&self, wanted: &[String]) -> Result<Vec<Host>> {
        let wanted = if wanted.is_empty() { self.config.default_host.as_slice() } else { wanted };
        if wanted.is_empty() {
            return Ok(vec![self.host(None)?]);
        }
        let mut names = IndexSet::new();
        for name in wanted.iter().flat_map(|list| list.split(',')).map(str::trim).filter(|name| !name.is_empty()) {
            names.extend(label_in(name).map_or(Ok(vec![name]), |label| self.labelled(label))?);
        }
        match names.len() {
            0 => Err(usage("the list of hosts is empty; name one, or leave it out for the default host")),
            1..=MAX_HOSTS => names.into_iter().map(|name| self.host(Some(name))).collect(),
            count => Err(usage(format!("that is {count} hosts, and the limit for one command is {MAX_HOSTS}"))),
        }
    }

    fn labelled(&self, label: &str) -> Result<Vec<&str>> {
        let hosts = &self.config.hosts;
        let carries = |labels: &[String]| labels.iter().any(|own| own.trim().eq_ignore_ascii_case(label));
        let names: Vec<&str> =
            hosts.iter().filter(|(_, host)| carries(&host.labels)).map(|(name, _)| &**name).collect();
        if names.is_empty() {
            let known: IndexSet<&String> = hosts.values().flat_map(|host| &host.labels).collect();
            let fix = format!("give one with `valctl host add NAME --label {label}`");
            return Err(usage(format!("no host has the label `{label}` ({}); {fix}", suggestion(label, known))));
        }
        Ok(names)
    }

    /// A run's host. Its address and its owner come from today's config, if that has the host.
    pub fn host_of(&self, run: &RunRecord) -> Host {
        let settings = self.config.hosts.get(&run.host);
        let target =
            settings.map_or(&run.address.target, |settings| settings.ssh.as_ref().unwrap_or(&run.host)).clone();
        let ssh_config = self.ssh_config.clone().or_else(|| run.address.ssh_config.clone());
        Host {
            name: run.host.clone(),
            address: Address { target, ssh_config, state_dir: run.address.state_dir.clone() },
            settings: self.config.settings(&run.host),
        }
    }

    /// Prints `data` as JSON with its schema number, or else the text.
    pub fn show(&self, data: impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        if self.json { terminal::print_json(data) } else { terminal::print(&text()) }
    }
}
