//! Passes the environment and the secrets to a process that systemd starts, without a file or a command line.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Deserialize, Serialize};
use valctl_proto::frame;

use super::typed_secrets::TypedSecrets;

const PICKUP: Duration = Duration::from_secs(60);

#[derive(Clone, Serialize, Deserialize)]
pub struct ProcessSetup {
    pub env: Vec<(OsString, OsString)>,
    /// All of the run's secrets, so that each is masked in every log. A process gets only those in `env`.
    pub secrets: BTreeMap<String, String>,
    /// The names of the secrets that every step, server and client gets.
    pub secret_env: Vec<String>,
    /// No process has these in its environment, unless the plan puts them there.
    pub typed: TypedSecrets,
    /// The login's umask, for the files that the plan's commands make.
    pub umask: u32,
}

impl ProcessSetup {
    pub fn of_this_process(mut secrets: BTreeMap<String, String>, umask: u32) -> Self {
        let typed = TypedSecrets::take_from(&mut secrets);
        // On the host `local`, the agent has inherited the very variables that the secrets were read from.
        let is_a_secret = |name: &OsString| name.to_str().is_some_and(|name| secrets.contains_key(name));
        let env = std::env::vars_os().filter(|(name, _)| !is_a_secret(name)).collect();
        ProcessSetup { env, secrets, secret_env: Vec::new(), typed, umask }
    }

    /// Gives it to the runner that `start` brings up.
    pub fn hand_to_runner(&self, dir: &Path, start: impl FnOnce() -> Result<()>) -> Result<()> {
        let offer = Offer::open(dir)?;
        start()?;
        self.send(&offer.accept().context("the runner did not come up")?)
    }

    pub fn send(&self, mut to: &UnixStream) -> Result<()> {
        Ok(frame::write(&mut to, self, &[])?)
    }
}

/// A socket's path holds only 107 bytes, so it is reached through the folder's descriptor.
fn socket_in(dir: &File) -> PathBuf {
    format!("/proc/self/fd/{}/handoff", dir.as_raw_fd()).into()
}

pub struct Offer {
    dir: File,
    listener: UnixListener,
}

impl Offer {
    pub fn open(dir: &Path) -> Result<Self> {
        let dir = File::open(dir)?;
        let listener = UnixListener::bind(socket_in(&dir)).context("cannot make a socket in the run's folder")?;
        Ok(Offer { dir, listener })
    }

    /// Waits for the other side. The stream lives exactly as long as that process keeps it.
    pub fn accept(self) -> Result<UnixStream> {
        let limit = Timespec::try_from(PICKUP)?;
        let waiting =
            rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&self.listener, PollFlags::IN)], Some(&limit)))?;
        ensure!(waiting > 0, "it did not start within {} s", PICKUP.as_secs());
        let (stream, _) = self.listener.accept()?;
        Ok(stream)
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        let _ = fs::remove_file(socket_in(&self.dir));
    }
}

pub fn collect(dir: &Path) -> Result<(ProcessSetup, UnixStream)> {
    let mut stream = UnixStream::connect(socket_in(&File::open(dir)?)).context("whoever started this is gone")?;
    let (setup, _) = frame::read(&mut stream)?;
    Ok((setup, stream))
}
