//! A conversation with the agent on one host, over SSH or, for `local`, a pipe.

mod agents;
mod bootstrap;
mod contact;

use std::any::Any;
use std::pin::Pin;
use std::process::Stdio;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use valctl_proto::frame;
use valctl_proto::host::{Debt, HostReport, Policy};
use valctl_proto::message::{HEARTBEAT, LEAST_ALLOWANCE, PROTOCOL, Reply, Request};
use valctl_proto::word::Word;

pub use super::connection::ConnectMode;
use super::connection::Pipes;
use super::ssh;
use crate::config::{Host, Transport};
use crate::text::brief;

pub use contact::{Contact, Outages};
use valctl_proto::wait;

/// The time for the login shell to start the agent, upload included, and for the agent to take what is sent.
const START: Duration = Duration::from_secs(300);
/// The time for an agent that has started to say anything at all.
static SILENCE: LazyLock<Duration> =
    LazyLock::new(|| wait::scaled(6 * HEARTBEAT, std::env::var(wait::SCALE_VARIABLE).ok().as_deref()));
/// The time for `ssh -G`, the SSH agent and the host to get through a login in which nobody is asked anything.
const LOGIN: Duration = Duration::from_secs(120);
/// The bytes a second that the agent's allowance is sized to carry over the link's round trip.
const RATE: f64 = 200e6;
const MAX_ALLOWANCE: usize = 16 << 20;
const ACK_EVERY: usize = 256 << 10;
const MAX_COMPLAINT: usize = 4096;

/// The link broke. The run is not affected.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Lost(String);

pub struct Link {
    input: Pin<Box<dyn AsyncWrite + Send>>,
    output: BufReader<Pin<Box<dyn AsyncRead + Send>>>,
    /// The end of what the host wrote to standard error.
    complaint: Arc<Mutex<Vec<u8>>>,
    listener: tokio::task::JoinHandle<()>,
    round_trip: Arc<OnceLock<Duration>>,
    unacknowledged: usize,
    _alive: Box<dyn Any + Send>,
}

fn local_shell() -> Result<Pipes> {
    let mut command = tokio::process::Command::new("sh");
    // In a group of its own, so that Ctrl-C here does not cut short what the agent is settling.
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0).spawn()?;
    let ((input, output), errors) =
        child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take()).context("no pipes")?;
    Ok(Pipes {
        input: Box::pin(input),
        output: Box::pin(output),
        errors: Box::pin(errors),
        round_trip: Arc::default(),
        _alive: Box::new(child),
    })
}

impl Link {
    pub async fn open(host: &Host, mode: ConnectMode) -> Result<Self> {
        Self::connect(host, mode).await.with_context(|| format!("host {}", host.name))
    }

    async fn connect(host: &Host, mode: ConnectMode) -> Result<Self> {
        let agents = tokio::task::spawn_blocking({
            let host = host.clone();
            move || agents::available(&host)
        });
        let pipes = if host.is_local() {
            local_shell()?
        } else {
            let limit = match mode {
                ConnectMode::Attended if crate::terminal::is_attended() => Duration::MAX,
                ConnectMode::InPassing => LOGIN / 4,
                _ => LOGIN,
            };
            let login = async {
                match host.settings.transport {
                    Transport::Russh => ssh::execute(&host.address, bootstrap::COMMAND, mode).await,
                    Transport::Openssh => ssh::openssh::execute(&host.address, bootstrap::COMMAND, mode).await,
                }
            };
            let login = tokio::time::timeout(limit, login).await;
            login
                .map_err(|_| anyhow!("the login did not finish in {} s; is your SSH agent stuck?", limit.as_secs()))??
        };
        let Pipes { input, output, mut errors, round_trip, _alive } = pipes;
        let complaint = Arc::new(Mutex::new(Vec::new()));
        let heard = complaint.clone();
        let listener = tokio::spawn(async move {
            let mut piece = [0; 1024];
            while let Ok(len @ 1..) = errors.read(&mut piece).await {
                let mut heard = heard.lock().expect("no panic under this lock");
                heard.extend(&piece[..len]);
                let excess = heard.len().saturating_sub(MAX_COMPLAINT);
                heard.drain(..excess);
            }
        });
        let mut link =
            Link { input, output: BufReader::new(output), complaint, listener, round_trip, unacknowledged: 0, _alive };
        let limit = if mode == ConnectMode::InPassing { START / 10 } else { START };
        let started = tokio::time::timeout(limit, link.start_agent(host, &agents.await??)).await;
        started.map_err(|_| anyhow!("the login shell did not start the agent in {} s", limit.as_secs()))??;
        let (reply, _) = link.receive().await?;
        match reply {
            Reply::Hello { protocol: PROTOCOL } => {}
            _ => bail!("the agent is from another release of valctl; install both programs from the same one"),
        }
        link.complaint.lock().expect("no panic under this lock").clear();
        tracing::debug!("the agent answers");
        Ok(link)
    }

    async fn lost(&mut self, what: &str) -> anyhow::Error {
        if !self.listener.is_finished() {
            let _ = tokio::time::timeout(Duration::from_millis(200), &mut self.listener).await;
        }
        let complaint =
            brief(&String::from_utf8_lossy(&self.complaint.lock().expect("no panic under this lock")), MAX_COMPLAINT);
        Lost(if complaint.is_empty() { what.to_owned() } else { format!("{what}; the host said: {complaint}") }).into()
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        // A write that waits for the channel's window is not woken when the connection dies, but the listener ends
        // then.
        let written = async {
            for piece in bytes.chunks(32 << 10) {
                tokio::time::timeout(START, self.input.write_all(piece)).await??;
            }
            tokio::time::timeout(START, self.input.flush()).await?
        };
        let over = async {
            while !self.listener.is_finished() {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        };
        let written = tokio::select! { biased; written = written => written.is_ok(), () = over => false };
        if written { Ok(()) } else { Err(self.lost("the connection was lost").await) }
    }

    pub async fn send(&mut self, request: &Request, body: &[u8]) -> Result<()> {
        self.write(&[&frame::head(request, body.len())?, body].concat()).await
    }

    async fn read(&mut self, len: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(len);
        while bytes.len() < len {
            let mut rest = (&mut self.output).take((len - bytes.len()) as u64);
            match tokio::time::timeout(*SILENCE, rest.read_buf(&mut bytes)).await {
                Ok(Ok(1..)) => {}
                Ok(_) => return Err(self.lost("the connection was lost").await),
                Err(_) => return Err(self.lost(&format!("the agent was silent for {} s", SILENCE.as_secs())).await),
            }
        }
        Ok(bytes)
    }

    pub async fn receive(&mut self) -> Result<(Reply, Vec<u8>)> {
        loop {
            match self.next_frame().await? {
                (Reply::Alive, _) => {}
                (Reply::Error { message }, _) => bail!("on the host: {message}"),
                reply => return Ok(reply),
            }
        }
    }

    async fn next_frame(&mut self) -> Result<(Reply, Vec<u8>)> {
        if self.unacknowledged >= ACK_EVERY {
            let in_transit = self.round_trip.get().map_or(0.0, Duration::as_secs_f64) * RATE;
            let allowance = (LEAST_ALLOWANCE + in_transit as usize).min(MAX_ALLOWANCE);
            let bytes = std::mem::take(&mut self.unacknowledged);
            self.send(&Request::Ack { bytes, allowance }, &[]).await?;
        }
        let prefix = self.read(frame::PREFIX).await?;
        let (message_len, body_len) = frame::lengths(prefix[..].try_into()?)?;
        let message = self.read(message_len).await?;
        let body = self.read(body_len).await?;
        self.unacknowledged += body_len;
        Ok((serde_json::from_slice(&message).context("the agent's reply makes no sense")?, body))
    }

    pub async fn call(&mut self, request: Request) -> Result<Reply> {
        self.send(&request, &[]).await?;
        let (reply, _) = self.receive().await?;
        Ok(reply)
    }

    pub async fn inspect(&mut self, policy: Policy, remembered: Vec<Debt>) -> Result<HostReport> {
        match self.call(Request::Inspect { policy, remembered }).await? {
            Reply::Host(report) => Ok(*report),
            other => Err(unexpected(&other)),
        }
    }

    /// A file of the host, in chunks.
    pub async fn read_file(&mut self, path: Word, limit: u64, chunk: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.send(&Request::Read { path, limit }, &[]).await?;
        self.chunks(limit, chunk).await
    }

    /// Fewer than `bytes` come only if the file ends.
    pub async fn read_part(
        &mut self,
        path: Word,
        from: u64,
        bytes: u64,
        chunk: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        self.send(&Request::ReadPart { path, from, bytes }, &[]).await?;
        self.chunks(bytes, chunk).await
    }

    async fn chunks(&mut self, limit: u64, mut chunk: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut size = 0;
        while let (Reply::Chunk, bytes) = self.receive().await? {
            size += bytes.len() as u64;
            ensure!(size <= limit, Lost(format!("the host sent over {limit} bytes of one file")));
            chunk(&bytes)?;
        }
        Ok(())
    }
}

pub fn unexpected(reply: &Reply) -> anyhow::Error {
    match reply {
        Reply::NoSuchRun => anyhow!("the host knows no such run"),
        other => anyhow!("the agent answered out of turn: {}", brief(&format!("{other:?}"), 80)),
    }
}
