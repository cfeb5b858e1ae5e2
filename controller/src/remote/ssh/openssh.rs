//! The link over the user's own `ssh`, which can log in wherever they can.

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

use super::config::Hop;
use super::{Denied, KEEPALIVE};
use crate::config::Address;
use crate::home;
use crate::remote::connection::{ConnectMode, MAX_NOISE, Pipes};
use crate::terminal::{self, Floor};
use crate::text::{brief, printable};

const LOGGED_IN: &str = "valctl-7f3a logged in";
/// How long a shared connection outlives its last user, so that a reconnect or the next command needs no new code.
const PERSIST_S: u32 = 60;
const MAX_SAID: usize = 64 << 10;
/// What `ssh` says when trying again would not help.
const REFUSALS: [&str; 4] =
    ["Permission denied", "Host key verification failed", "Too many authentication failures", "Authentication failed"];

/// For a host whose ssh_config shares no connection. The path of a socket holds about 100 bytes, so it is in /tmp.
fn own_socket(address: &Address, hop: &Hop) -> Option<PathBuf> {
    let uid = rustix::process::getuid().as_raw();
    let dir = PathBuf::from(format!("/tmp/valctl-ssh-{uid}"));
    home::create_private(&dir).ok()?;
    dir.symlink_metadata().ok().filter(|facts| facts.is_dir() && facts.uid() == uid && facts.mode() & 0o077 == 0)?;
    let whose = format!(
        "{:?}",
        (home::data(), address, hop.user(), hop.label(), hop.get("proxyjump"), hop.get("proxycommand"))
    );
    Some(dir.join(hex::encode(&Sha256::digest(whose)[..12])))
}

fn options(address: &Address, hop: &Hop, mode: ConnectMode) -> Vec<String> {
    let mut options: Vec<String> =
        ["ClearAllForwardings=yes", "RemoteCommand=none", "ServerAliveCountMax=3"].map(String::from).into();
    options.push(format!("ServerAliveInterval={}", KEEPALIVE.as_secs()));
    // An older `ssh` knows neither of the first two, so they are given only where the config has set them.
    options.extend(hop.is_on("stdinnull").then(|| "StdinNull=no".to_owned()));
    options.extend(hop.raw("sessiontype").filter(|kind| *kind != "default").map(|_| "SessionType=default".to_owned()));
    options.extend(matches!(hop.get("loglevel"), Some("SILENT" | "QUIET")).then(|| "LogLevel=ERROR".to_owned()));
    if hop.get("connecttimeout").is_none() || mode == ConnectMode::InPassing {
        options.push(format!("ConnectTimeout={}", mode.patience().as_secs()));
    }
    if let Some(socket) = hop.get("controlpath").is_none().then(|| own_socket(address, hop)).flatten() {
        options.extend(["ControlMaster=auto".to_owned(), format!("ControlPath={}", socket.display())]);
    } else if hop.is_on("controlmaster") {
        // A plain `yes` would not use the socket that is there.
        options.push("ControlMaster=auto".to_owned());
    }
    if matches!(hop.get("controlpersist"), None | Some("no")) {
        // Otherwise the shared connection would end with this link, and take the user's own sessions with it.
        options.push(format!("ControlPersist={PERSIST_S}"));
    }
    options
}

/// With the `floor`, `ssh` may ask at the terminal, and what it says is shown there.
async fn log_in(address: &Address, options: &[String], command: &str, floor: Option<Floor>) -> Result<Pipes> {
    let mut ssh = Command::new("ssh");
    ssh.args(address.ssh_config.iter().flat_map(|file| ["-F".as_ref(), file.as_os_str()]));
    ssh.args(["-T", "-x"]).args(options.iter().flat_map(|option| ["-o", option]));
    if floor.is_none() {
        ssh.args(["-o", "BatchMode=yes"]).env("SSH_ASKPASS_REQUIRE", "never");
        // BatchMode does not reach a jump host's `ssh`, so it gets no terminal to ask at either.
        // SAFETY: one system call, which neither allocates nor locks.
        #[allow(unsafe_code)]
        unsafe {
            ssh.pre_exec(|| Ok(rustix::process::setsid().map(drop)?))
        };
    }
    ssh.args(["--", &address.target, command]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = ssh.kill_on_drop(true).spawn().context("cannot run `ssh`; install the OpenSSH client")?;
    let ((mut input, output), mut errors) =
        child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take()).context("no pipes")?;
    #[cfg(target_os = "linux")]
    let _ = rustix::pipe::fcntl_setpipe_size(&output, 1 << 20);
    // If `ssh` has already gone, its own words say why.
    let _ = input.write_all(format!("echo; echo {LOGGED_IN}\n").as_bytes()).await;
    let mut output = BufReader::new(output);
    let mut said = Vec::new();
    let answer = async {
        let mut lines = (&mut output).take(MAX_NOISE).split(b'\n');
        while let Ok(Some(line)) = lines.next_segment().await {
            if line.trim_ascii() == LOGGED_IN.as_bytes() {
                return true;
            }
        }
        false
    };
    let listen = async {
        let mut piece = [0; 4096];
        while let Ok(len @ 1..) = errors.read(&mut piece).await {
            said.extend(piece[..len].iter().take(MAX_SAID - said.len()));
            if floor.is_some() {
                let _ = write!(
                    std::io::stderr(),
                    "{}",
                    printable(&String::from_utf8_lossy(&piece[..len]).replace('\r', ""))
                );
            }
        }
    };
    let mut listen = Box::pin(futures_util::FutureExt::fuse(listen));
    let mut answer = Box::pin(answer);
    let is_in = loop {
        tokio::select! {
            is_in = &mut answer => break is_in,
            () = &mut listen => {}
        }
    };
    if !is_in {
        let _ = tokio::time::timeout(KEEPALIVE / 10, &mut listen).await;
    }
    drop((listen, answer));
    if !is_in {
        return Err(failure(&address.target, &String::from_utf8_lossy(&said), floor.is_some()));
    }
    let input = Box::pin(input);
    let output = Box::pin(output);
    let errors = Box::pin(errors);
    Ok(Pipes { input, output, errors, round_trip: Arc::default(), _alive: Box::new(child) })
}

fn failure(target: &str, said: &str, could_ask: bool) -> anyhow::Error {
    let lines: Vec<&str> = said.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let refusal = lines.iter().rfind(|line| REFUSALS.iter().any(|refusal| line.contains(refusal)));
    match refusal.map(|line| brief(line, 300)) {
        Some(cause) if could_ask => Denied(format!("ssh could not log in: {cause}")).into(),
        Some(cause) => Denied(format!(
            "ssh could not log in without asking ({cause}). Run this at a terminal, or keep a login open: set \
             ControlMaster, ControlPath, ControlPersist and ServerAliveInterval for this host in ssh_config, and run `ssh -fN {target}`"
        ))
        .into(),
        None => anyhow!("cannot reach {target}: {}", brief(lines.last().unwrap_or(&"ssh started no shell there"), 300)),
    }
}

pub async fn execute(address: &Address, command: &str, mode: ConnectMode) -> Result<Pipes> {
    let hop = Hop::resolve(address.ssh_config.as_deref(), &["--", &address.target]).await?;
    let options = options(address, &hop, mode);
    if mode != ConnectMode::Attended || !terminal::is_attended() || hop.is_on("batchmode") {
        return log_in(address, &options, command, None).await;
    }
    // While another host has the terminal, this one waits for it only if it turns out to have a question.
    let floor = match Floor::take_if_free() {
        Some(floor) => floor,
        None => match log_in(address, &options, command, None).await {
            Err(error) if error.is::<Denied>() => Floor::take().await,
            outcome => return outcome,
        },
    };
    log_in(address, &options, command, Some(floor)).await
}
