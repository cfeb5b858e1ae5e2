//! What ssh_config says about a host. OpenSSH itself resolves it, so `Include` and `Match` mean what they mean there.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use crate::error::usage;
use crate::home;

const MAX_HOPS: usize = 8;

/// One machine on the way, the last being the host.
#[derive(Debug)]
pub struct Hop {
    options: HashMap<String, Vec<String>>,
}

impl Hop {
    pub async fn resolve(file: Option<&Path>, arguments: &[&str]) -> Result<Self> {
        let mut command = Command::new("ssh");
        command.arg("-G").args(file.iter().flat_map(|file| ["-F".as_ref(), file.as_os_str()])).args(arguments);
        let output = command.stdin(Stdio::null()).kill_on_drop(true).output().await;
        let output =
            output.context("cannot run `ssh`, which reads ssh_config for valctl; install the OpenSSH client")?;
        if !output.status.success() {
            return Err(usage(format!(
                "ssh does not accept this host or its config: {}",
                String::from_utf8_lossy(&output.stderr).trim()
            )));
        }
        let mut options: HashMap<String, Vec<String>> = HashMap::new();
        for (key, value) in String::from_utf8_lossy(&output.stdout).lines().filter_map(|line| line.split_once(' ')) {
            options.entry(key.to_lowercase()).or_default().push(value.to_owned());
        }
        Ok(Hop { options })
    }

    /// The machines to pass, nearest first.
    pub async fn route(file: Option<&Path>, target: &str) -> Result<Vec<Self>> {
        let mut hops = vec![Hop::resolve(file, &["--", target]).await?];
        // As in ssh, only the nearest hop's own ProxyJump counts.
        while let Some(jumps) = hops[0].get("proxyjump").map(str::to_owned) {
            for jump in jumps.split(',').rev() {
                ensure!(hops.len() < MAX_HOPS, "ProxyJump goes through over {MAX_HOPS} hosts, or in a circle");
                let jump = hops[hops.len() - 1].expand(jump.trim_start_matches("ssh://"));
                let (user, rest) = jump.rsplit_once('@').map_or((None, &*jump), |(user, rest)| (Some(user), rest));
                let ported = rest.rsplit_once(':').filter(|(host, _)| host.ends_with(']') || !host.contains(':'));
                let (host, port) = ported.map_or((rest, None), |(host, port)| (host, Some(port)));
                let flags = [user.map(|user| ["-l", user]), port.map(|port| ["-p", port])];
                let arguments: Vec<&str> =
                    flags.into_iter().flatten().flatten().chain(["--", host.trim_matches(['[', ']'])]).collect();
                hops.insert(0, Hop::resolve(file, &arguments).await?);
            }
        }
        Ok(hops)
    }

    pub fn all(&self, key: &str) -> impl Iterator<Item = &str> {
        self.options.get(key).into_iter().flatten().map(String::as_str).filter(|value| *value != "none")
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.all(key).next()
    }

    /// As [`Hop::get`], for a key whose `none` differs from its absence.
    pub fn raw(&self, key: &str) -> Option<&str> {
        self.options.get(key)?.first().map(String::as_str)
    }

    pub fn is_on(&self, key: &str) -> bool {
        matches!(self.get(key), Some("yes" | "true"))
    }

    pub fn hostname(&self) -> &str {
        self.get("hostname").unwrap_or_default()
    }

    pub fn port(&self) -> u16 {
        self.get("port").and_then(|port| port.parse().ok()).unwrap_or(22)
    }

    pub fn user(&self) -> &str {
        self.get("user").unwrap_or_default()
    }

    pub fn label(&self) -> String {
        format!("{} port {}", self.hostname(), self.port())
    }

    /// Fills in the `%` tokens and `${NAME}`s that `ssh -G` leaves.
    pub fn expand(&self, text: &str) -> String {
        let local = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        let mut out = String::new();
        let mut chars = text.chars();
        while let Some(c) = chars.next() {
            out += &match (c, (c == '%').then(|| chars.next()).flatten()) {
                (_, Some('h')) => self.hostname().to_owned(),
                (_, Some('p')) => self.port().to_string(),
                (_, Some('r')) => self.user().to_owned(),
                (_, Some('n')) => self.get("host").unwrap_or(self.hostname()).to_owned(),
                (_, Some('k')) => self.get("hostkeyalias").or(self.get("host")).unwrap_or_default().to_owned(),
                (_, Some('d')) => home::user_home(),
                (_, Some('u')) => std::env::var("USER").unwrap_or_default(),
                (_, Some('i')) => rustix::process::getuid().as_raw().to_string(),
                (_, Some('l')) => local(),
                (_, Some('L')) => local().split('.').next().unwrap_or_default().to_owned(),
                (c, Some('%') | None) => c.to_string(),
                (_, Some(other)) => format!("%{other}"),
            };
        }
        out
    }

    pub fn path(&self, text: &str) -> PathBuf {
        let mut filled = self.expand(text);
        if text.contains("${") {
            for (name, value) in std::env::vars_os() {
                filled = filled.replace(&format!("${{{}}}", name.display()), &value.to_string_lossy());
            }
        }
        home::expand_tilde(&filled)
    }

    /// `ssh -G` prints several files on one line, unquoted. A space that no new path follows is part of a name.
    pub fn paths(&self, key: &str) -> Vec<PathBuf> {
        let mut paths: Vec<String> = Vec::new();
        for word in self.get(key).unwrap_or_default().split(' ').filter(|word| !word.is_empty()) {
            let begins_a_path = word.starts_with(['/', '~', '%']) || Path::new(word).exists();
            match paths.last_mut() {
                Some(last) if !begins_a_path => last.extend([" ", word]),
                _ => paths.push(word.to_owned()),
            }
        }
        paths.iter().map(|path| self.path(path)).collect()
    }
}
