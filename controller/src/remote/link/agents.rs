//! The agent binaries that this workstation can upload, and what each needs of a host.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use sha2::{Digest, Sha256};

use crate::config::Host;
use crate::error::usage;
use crate::home;

/// ELF's machine numbers, with the names that `uname -m` gives them.
const MACHINES: [(u16, &str); 2] = [(62, "x86_64"), (183, "aarch64")];

pub struct Agent {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    pub arch: &'static str,
    /// Its file name on a host.
    pub name: String,
}

impl Agent {
    fn read(path: PathBuf) -> Result<Self> {
        let bytes = std::fs::read(&path).with_context(|| format!("cannot read the agent {}", path.display()))?;
        let machine = bytes
            .strip_prefix(b"\x7fELF")
            .and_then(|rest| rest.get(14..16))
            .map(|field| u16::from_le_bytes([field[0], field[1]]));
        let Some(&(_, arch)) = MACHINES.iter().find(|(number, _)| Some(*number) == machine) else {
            bail!("{} is not a Linux program for x86_64 or aarch64", path.display());
        };
        Ok(Agent { name: format!("valctl-agent-{}", &hex::encode(Sha256::digest(&bytes))[..16]), path, bytes, arch })
    }

    /// The newest glibc 2.x whose symbols it uses.
    fn glibc_minor(&self) -> u32 {
        let minor = |at: usize| {
            let digits = self.bytes[at + 8..].iter().take(3).take_while(|byte| byte.is_ascii_digit());
            digits.fold(0, |minor, digit| 10 * minor + u32::from(digit - b'0'))
        };
        memchr::memmem::find_iter(&self.bytes, "GLIBC_2.").map(minor).max().unwrap_or(0)
    }
}

/// At most one for each architecture: the host's own setting, or else those beside `valctl`.
pub fn available(host: &Host) -> Result<Vec<Agent>> {
    if let Some(path) = &host.settings.agent {
        let path = home::config_file().with_file_name("").join(home::expand_tilde(path));
        return Ok(vec![
            Agent::read(path)
                .map_err(|error| usage(format!("{error:#}; check `agent` of host {} in config.toml", host.name)))?,
        ]);
    }
    let beside = std::env::current_exe()?.canonicalize()?;
    let names = MACHINES.iter().map(|(_, arch)| format!("valctl-agent-{arch}")).chain(["valctl-agent".into()]);
    let mut agents: Vec<Agent> = Vec::new();
    for agent in names.filter_map(|name| Agent::read(beside.with_file_name(name)).ok()) {
        agents.extend(agents.iter().all(|other| other.arch != agent.arch).then_some(agent));
    }
    Ok(agents)
}

/// The agent for a host that describes itself as `uname -sm` and `getconf GNU_LIBC_VERSION` do.
pub fn fitting<'a>(agents: &'a [Agent], host: &Host, platform: &str) -> Result<&'a Agent> {
    let (system, arch, glibc) = match platform.split_whitespace().collect::<Vec<_>>()[..] {
        [system, arch, "glibc", version] => {
            (system, arch, version.split('.').nth(1).and_then(|minor| minor.parse::<u32>().ok()))
        }
        [system, arch, ..] => (system, arch, None),
        _ => bail!("the host did not say what it is"),
    };
    let fix = format!(
        "Build one with `cargo zigbuild --release --bin valctl-agent --target {arch}-unknown-linux-gnu.2.17` \
         and name it with `valctl host add {} --agent PATH`",
        host.name
    );
    match (agents.iter().find(|agent| agent.arch == arch), glibc) {
        _ if system != "Linux" => bail!("the host runs {system}, and the agent needs Linux"),
        (None, _) if agents.is_empty() => bail!(
            "there is no Linux `valctl-agent` beside `valctl`; `cargo build` and `cargo install` make both. {fix}"
        ),
        (None, _) => {
            bail!("the host is {arch}, and {} is built for {}. {fix}", agents[0].path.display(), agents[0].arch)
        }
        (Some(agent), Some(minor)) if minor < agent.glibc_minor() => {
            bail!("the host has glibc 2.{minor}, and {} needs 2.{}. {fix}", agent.path.display(), agent.glibc_minor())
        }
        (Some(agent), _) => Ok(agent),
    }
}
