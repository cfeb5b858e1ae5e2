//! What every command works with.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use tokio::sync::OnceCell;

use crate::config::{self, Address, Config, Host};
use crate::exit::usage;
use crate::store::{Run, Store};
use crate::{home, terminal};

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

    /// With the config as it is now.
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
        let only = hosts.keys().next().filter(|_| hosts.len() == 1);
        let Some(name) = name.or(self.config.default_host.as_deref()).or(only.map(String::as_str)) else {
            let mend = if hosts.is_empty() {
                "add one with `valctl host add NAME`".to_owned()
            } else {
                let names: Vec<&str> = hosts.keys().map(String::as_str).collect();
                format!("set `default_host` in config.toml, which has {}", names.join(", "))
            };
            return Err(usage(format!("which host? Name one (`local` is this machine), or {mend}")));
        };
        let settings = hosts.get(name).cloned().unwrap_or_default();
        let target = settings.ssh.clone().unwrap_or_else(|| name.to_owned());
        config::check_target(&target)?;
        Ok(Host { name: name.to_owned(), address: Address { target, ssh_config: self.ssh_config.clone() }, settings })
    }

    /// A run's host. Today's config has the last word on its address and on who owns it.
    pub fn host_of(&self, run: &Run) -> Host {
        let settings = self.config.hosts.get(&run.host);
        let target =
            settings.map_or(&run.address.target, |settings| settings.ssh.as_ref().unwrap_or(&run.host)).clone();
        let ssh_config = self.ssh_config.clone().or_else(|| run.address.ssh_config.clone());
        Host {
            name: run.host.clone(),
            address: Address { target, ssh_config },
            settings: settings.cloned().unwrap_or_default(),
        }
    }

    /// Prints `data` as JSON with its schema number, or else the text.
    pub fn show(&self, data: impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        if self.json { terminal::print_json(data) } else { terminal::print(&text()) }
    }
}
