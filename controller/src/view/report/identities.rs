//! The names and secrets that a mask has to hide.

use std::collections::BTreeSet;

use valctl_proto::event::Event;
use valctl_proto::host::Holder;

use crate::app::label_in;
use crate::home::user_home;
use crate::judge::runs::combine::ReportedRun;
use crate::plan::StoredPlan;
use crate::text::credentials;

/// Values of such variables that are settings, or what local servers tell their clients to send. They are no secrets.
const SETTINGS: [&str; 9] = ["true", "false", "none", "null", "empty", "dummy", "unused", "ollama", "lm-studio"];

pub struct Identities {
    pub(super) homes: BTreeSet<String>,
    pub(super) users: BTreeSet<String>,
    pub(super) hosts: BTreeSet<String>,
    pub(super) secrets: BTreeSet<String>,
    /// Versions with four parts look like addresses.
    pub(super) versions: BTreeSet<String>,
}

impl Default for Identities {
    /// Those of the workstation.
    fn default() -> Self {
        Identities {
            homes: [user_home(), "/root".into()].into(),
            users: std::env::var("USER").into_iter().collect(),
            hosts: [rustix::system::uname().nodename().to_string_lossy().into_owned()].into(),
            secrets: BTreeSet::new(),
            versions: BTreeSet::new(),
        }
    }
}

impl Identities {
    /// `target` is what `ssh` would be given.
    pub fn add_target(&mut self, target: &str) {
        let target = target.trim_start_matches("ssh://");
        let (user, host) = target.rsplit_once('@').map_or((None, target), |(user, host)| (Some(user), host));
        self.users.extend(user.map(String::from));
        self.hosts.insert(host.split(':').next().unwrap_or(host).to_owned());
    }

    fn add_holders<'a>(&mut self, holders: impl IntoIterator<Item = &'a Holder>) {
        self.users.extend(holders.into_iter().filter_map(|holder| holder.user.clone()));
    }

    fn add_url(&mut self, url: &str) {
        self.hosts.extend(url::Url::parse(url).ok().and_then(|url| url.domain().map(str::to_owned)));
    }

    /// Placeholders and a model's special tokens are no secrets either.
    fn add_secret(&mut self, value: &str) {
        let is_a_setting = SETTINGS.contains(&value.to_lowercase().as_str())
            || value.starts_with(['<', '$', '-'])
            || value.contains("{{");
        self.secrets.extend((value.len() > 3 && !is_a_setting).then(|| value.to_owned()));
    }

    fn add_credentials(&mut self, text: &str) {
        for place in credentials::find(text) {
            self.add_secret(&text[place]);
        }
    }

    fn add_setting(&mut self, name: &str, value: &str) {
        if credentials::is_credential(name, value) { self.add_secret(value) } else { self.add_credentials(value) }
    }

    /// The credential is a header's last word, after a scheme such as `Bearer`.
    fn add_header(&mut self, name: &str, text: &str) {
        if ["auth", "key", "token", "secret", "cookie"].iter().any(|word| name.to_lowercase().contains(word)) {
            self.add_secret(text.split_whitespace().last().unwrap_or_default());
        }
    }

    fn add_command<'a>(&mut self, argv: &[String], env: impl IntoIterator<Item = (&'a String, String)>) {
        let mut flag = "";
        for word in argv {
            self.add_setting(flag, word);
            flag = if word.starts_with('-') { word } else { "" };
        }
        for (name, value) in env {
            self.add_setting(name, &value);
        }
    }

    fn add_value(&mut self, key: &str, value: &toml::Value) {
        match value {
            _ if key == "extract" => {}
            toml::Value::String(text) => self.add_setting(key, text),
            toml::Value::Table(headers) if key == "headers" => {
                for (name, text) in headers {
                    self.add_header(name, text.as_str().unwrap_or_default());
                }
            }
            toml::Value::Table(table) => table.iter().for_each(|(key, value)| self.add_value(key, value)),
            toml::Value::Array(items) => {
                self.add_command(&Vec::from_iter(items.iter().filter_map(|item| item.as_str().map(String::from))), []);
                for item in items {
                    self.add_value(key, item);
                }
            }
            _ => {}
        }
    }

    /// A plan as it was written also has the variants that were left out, and the variables that nothing uses.
    pub fn add_source(&mut self, source: &str) {
        self.add_value("", &toml::Value::Table(source.parse().unwrap_or_default()));
    }

    pub fn add_run(&mut self, ReportedRun { run, target, rules, secret_names, .. }: &ReportedRun) {
        let values = secret_names.iter().filter_map(|name| std::env::var(name).ok());
        self.secrets.extend(values.map(|value| value.trim().to_owned()).filter(|value| value.len() > 3));
        self.add_target(target);
        self.hosts.insert(run.host.clone());
        self.add_holders(run.approvals.iter().map(|yes| yes.holder()));
        self.add_holders(run.environment.gpus.iter().flat_map(|gpu| &gpu.holders));
        for variant in &run.variants {
            variant.url.iter().for_each(|url| self.add_url(url));
            self.add_command(&variant.argv, variant.env.iter().map(|(name, value)| (name, value.clone())));
        }
        if let Some(machine) = &run.environment.machine {
            self.homes.insert(machine.home.clone());
            self.users.insert(machine.user.clone());
            self.hosts.insert(machine.hostname.clone());
            self.hosts.extend(machine.hostname.split('.').next().map(String::from));
        }
        let pythons = run.environment.software.iter().flat_map(|software| &software.pythons);
        let installed = pythons.flat_map(|python| python.packages.values()).map(|package| &package.version);
        let pinned = rules.pins.packages.values().filter_map(|pin| pin.version.as_ref());
        self.versions.extend(installed.chain(pinned).filter(|version| version.matches('.').count() > 2).cloned());
    }

    pub fn add_plan(&mut self, StoredPlan { plan, overrides, source, .. }: &StoredPlan) {
        for host in plan.hosts.iter().flat_map(|list| list.split(',')).filter(|host| label_in(host).is_none()) {
            self.add_target(host.trim());
        }
        for launch in plan.job.launches().chain(plan.job.source.iter().flat_map(|source| &source.build)) {
            self.add_command(&launch.shown(), launch.env.iter().map(|(name, value)| (name, value.shown())));
        }
        self.add_command(&[], overrides.vars.iter().map(|(name, value)| (name, value.clone())));
        self.add_source(source);
        for variant in &plan.job.variants {
            variant.url().into_iter().for_each(|url| self.add_url(url));
            let headers = variant.server.iter().flat_map(|server| &server.headers);
            for header in headers.filter(|header| header.secret.is_none()) {
                self.add_header(&header.name, &header.text);
            }
        }
    }

    pub fn add_event(&mut self, event: &Event) {
        match event {
            Event::ProcessStarted(process) => {
                self.add_command(&process.argv, process.env.iter().map(|(name, value)| (name, value.clone())))
            }
            Event::Approved { approval } => match approval.by() {
                by if by.contains('@') => self.add_target(by),
                by => drop(self.users.insert(by.to_owned())),
            },
            Event::Waiting { holders, .. } => self.add_holders(holders),
            _ => {}
        }
    }
}
