//! Reaches a host as `ssh` would, and runs one command there.

mod auth;
mod config;
mod known_hosts;
pub mod openssh;

use std::io;
use std::pin::Pin;
use std::process::Stdio;
use std::sync::{Arc, OnceLock};
use std::task::{Context as TaskContext, Poll};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use russh::keys::PublicKeyOrCertificate;
use russh::{ChannelMsg, Preferred, cipher, client};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;

use super::connection::{ConnectMode, Pipes};
use crate::config::Address;
use config::Hop;
use known_hosts::{Known, bare_key};

/// Three unanswered keepalives end a link.
const KEEPALIVE: Duration = Duration::from_secs(3);
/// Twice the agent's widest allowance, which does the pacing. russh refills the window when half of it is used.
const WINDOW: u32 = 32 << 20;

/// The host is there, but its key or ours was refused. Trying again would not help.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Denied(String);

/// The fix for whatever only OpenSSH itself can do.
const USE_OPENSSH: &str = "use your own ssh, with `valctl host add NAME --transport openssh`";

type Session = client::Handle<Witness>;

/// Notes the key that the server proves to hold. It is judged before anything is sent, outside the time limit, since
/// that may take a question.
struct Witness(Arc<OnceLock<PublicKeyOrCertificate>>);

impl client::Handler for Witness {
    type Error = russh::Error;

    async fn check_server_key(&mut self, key: &PublicKeyOrCertificate) -> Result<bool, Self::Error> {
        let copy = || match key {
            PublicKeyOrCertificate::PublicKey { key, hash_alg } => {
                PublicKeyOrCertificate::PublicKey { key: key.clone(), hash_alg: *hash_alg }
            }
            PublicKeyOrCertificate::Certificate(certificate) => {
                PublicKeyOrCertificate::Certificate(certificate.clone())
            }
        };
        Ok(bare_key(self.0.get_or_init(copy)) == bare_key(key))
    }
}

trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

/// Acknowledges at once. sshd leaves Nagle's algorithm on, and would otherwise wait 40 ms for it several times a login.
struct Eager(TcpStream);

impl AsyncRead for Eager {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut TaskContext, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.0).poll_read(context, buffer);
        #[cfg(target_os = "linux")]
        if read.is_pending() {
            let _ = self.0.set_quickack(true);
        }
        read
    }
}

impl AsyncWrite for Eager {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut TaskContext, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut TaskContext) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut TaskContext) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}

async fn dial(hop: &Hop, through: Option<&Session>) -> Result<Box<dyn Transport>> {
    if let Some(jump) = through {
        let channel = jump.channel_open_direct_tcpip(hop.hostname(), hop.port().into(), "127.0.0.1", 0).await;
        return Ok(Box::new(channel.context("the jump host could not connect to it")?.into_stream()));
    }
    if let Some(proxy) = hop.get("proxycommand") {
        let mut shell = tokio::process::Command::new("sh");
        let mut child = shell
            .arg("-c")
            .arg(format!("exec {}", hop.expand(proxy)))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let (output, input) = child.stdout.take().zip(child.stdin.take()).context("no pipes")?;
        let (near, mut far) = tokio::io::duplex(256 << 10);
        tokio::spawn(async move {
            let (mut from_us, mut to_us) = tokio::io::split(&mut far);
            let mut input = input;
            let mut output = output;
            tokio::select! {
                _ = tokio::io::copy(&mut from_us, &mut input) => {}
                _ = tokio::io::copy(&mut output, &mut to_us) => {}
            }
            drop(child);
        });
        return Ok(Box::new(near));
    }
    let stream = TcpStream::connect((hop.hostname(), hop.port())).await?;
    stream.set_nodelay(true)?;
    Ok(Box::new(Eager(stream)))
}

async fn connect(hop: &Hop, through: Option<&Session>, mode: ConnectMode) -> Result<Session> {
    let shown = Arc::new(OnceLock::new());
    let handshake = async {
        let (transport, known) = tokio::try_join!(dial(hop, through), Known::read(hop))?;
        let mut preferred = Preferred::DEFAULT;
        preferred.cipher.to_mut().sort_by_key(|name| *name != cipher::AES_256_GCM);
        known.prefer(preferred.key.to_mut());
        if known.wants_certificates() {
            preferred.host_key_certificates = preferred.key.clone();
        }
        let config = client::Config {
            preferred,
            window_size: WINDOW,
            keepalive_interval: Some(KEEPALIVE),
            keepalive_max: 3,
            ..Default::default()
        };
        anyhow::Ok((client::connect_stream(Arc::new(config), transport, Witness(shown.clone())).await?, known))
    };
    let configured = hop
        .get("connecttimeout")
        .and_then(|seconds| seconds.parse().ok())
        .filter(|&seconds| seconds > 0 && mode != ConnectMode::InPassing);
    let limit = configured.map_or(mode.patience(), Duration::from_secs);
    let reached = tokio::time::timeout(limit, handshake)
        .await
        .unwrap_or_else(|_| Err(anyhow!("no answer in {} s", limit.as_secs())));
    let (mut session, known) =
        reached.map_err(|error| anyhow!("cannot reach {}: {error:#}. Is it on, and is sshd running?", hop.label()))?;
    let may_ask = mode == ConnectMode::Attended && !hop.is_on("batchmode");
    known.verify(hop, shown.get().context("the host showed no key")?, may_ask).await?;
    auth::log_in(&mut session, hop, may_ask).await?;
    tracing::debug!("logged in to {}", hop.label());
    Ok(session)
}

pub async fn execute(address: &Address, command: &str, mode: ConnectMode) -> Result<Pipes> {
    let mut sessions: Vec<Session> = Vec::new();
    for hop in Hop::route(address.ssh_config.as_deref(), &address.target).await? {
        tracing::debug!("connecting to {}", hop.label());
        sessions.push(connect(&hop, sessions.last(), mode).await?);
    }
    let session = Arc::new(sessions.pop().context("no hops")?);
    let (mut channel, writer) = session.channel_open_session().await?.split();
    let round_trip = Arc::new(OnceLock::new());
    let ping = tokio::spawn({
        let session = session.clone();
        let round_trip = round_trip.clone();
        let start = Instant::now();
        async move { drop(session.send_ping().await.map(|()| round_trip.set(start.elapsed()))) }
    });
    writer.exec(false, command).await?;
    let (output, mut to_output) = tokio::io::duplex(1 << 20);
    let (errors, mut to_errors) = tokio::io::duplex(64 << 10);
    let pump = tokio::spawn(async move {
        while let Some(message) = channel.wait().await {
            let passed = match message {
                ChannelMsg::Data { data } => to_output.write_all(&data).await,
                ChannelMsg::ExtendedData { data, .. } => to_errors.write_all(&data).await,
                _ => Ok(()),
            };
            if passed.is_err() {
                break;
            }
        }
    });
    let input = Box::pin(writer.make_writer());
    let _alive = Box::new((session, sessions, Abort(pump), Abort(ping)));
    Ok(Pipes { input, output: Box::pin(output), errors: Box::pin(errors), round_trip, _alive })
}

struct Abort(tokio::task::JoinHandle<()>);

impl Drop for Abort {
    fn drop(&mut self) {
        self.0.abort();
    }
}
