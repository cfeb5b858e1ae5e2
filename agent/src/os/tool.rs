//! Runs the host's own programs (`systemctl`, `docker`, `git`), each within a time limit.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::process::{Command, Output, Stdio};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::Signal;
use valctl_proto::wait;

use super::clock::within;
use super::machine;
use super::tree::ProcessId;

/// For a program that only answers a question.
pub const QUICK: Duration = Duration::from_secs(30);

const CARRIED: [&str; 15] = [
    wait::SCALE_VARIABLE,
    "PATH",
    "HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "DOCKER_HOST",
    "DOCKER_CONTEXT",
    "DOCKER_CONFIG",
    "DOCKER_CERT_PATH",
    "DOCKER_TLS_VERIFY",
    "CONTAINER_HOST",
    "CONTAINER_CONNECTION",
    "CONTAINERS_CONF",
    "CONTAINERS_STORAGE_CONF",
    "CONTAINERS_REGISTRIES_CONF",
];
static ENV: OnceLock<BTreeMap<String, String>> = OnceLock::new();

/// The variables that decide which programs run, which daemon they ask, and how long the agent waits.
pub fn env() -> &'static BTreeMap<String, String> {
    ENV.get_or_init(|| CARRIED.iter().filter_map(|name| Some((name.to_string(), std::env::var(name).ok()?))).collect())
}

/// Whether a variable of this name would change what such a program itself does.
pub fn is_steered_by(name: &str) -> bool {
    CARRIED.contains(&name) || ["XDG_RUNTIME_DIR", "TMPDIR", "LD_PRELOAD", "LD_LIBRARY_PATH"].contains(&name)
}

/// A long wait, as [`wait::scaled`] shortens it.
pub fn scaled(long: Duration) -> Duration {
    wait::scaled(long, env().get(wait::SCALE_VARIABLE).map(String::as_str))
}

/// A unit has a bare environment, so the roles that systemd starts take the submitting session's.
pub fn adopt(env: &BTreeMap<String, String>) {
    ENV.get_or_init(|| env.clone());
}

pub fn command<S: AsRef<OsStr>>(argv: &[S]) -> Command {
    let mut command = Command::new(&argv[0]);
    command.args(&argv[1..]).envs(env()).stdin(Stdio::null());
    if let Some(dir) = machine::manager_dir() {
        command.env("XDG_RUNTIME_DIR", dir);
    }
    command
}

/// What the program printed, or what it complained of.
pub fn run<S: AsRef<OsStr>>(argv: &[S], limit: Duration) -> Result<String> {
    output(command(argv), limit)
}

pub fn output(command: Command, limit: Duration) -> Result<String> {
    Ok(String::from_utf8_lossy(&succeed(command, limit)?.stdout).into_owned())
}

pub fn succeed(mut command: Command, limit: Duration) -> Result<Output> {
    let program = command.get_program().to_string_lossy().into_owned();
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let child = command.spawn().with_context(|| format!("cannot run {program}"))?;
    let id = ProcessId::of(child.id());
    let Some(output) = within(limit, || child.wait_with_output()) else {
        let _ = id.map(|id| id.signal(Signal::KILL));
        bail!("{program} gave no answer in {} s", limit.as_secs());
    };
    let output = output?;
    if !output.status.success() {
        let complaint: String = String::from_utf8_lossy(&output.stderr).trim().chars().take(500).collect();
        bail!("{}", if complaint.is_empty() { format!("{program} ended with {}", output.status) } else { complaint });
    }
    Ok(output)
}
