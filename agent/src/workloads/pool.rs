//! Connections to the server under test. They are ours to manage, because telling a connection that had gone stale from
//! a server that dropped a request takes knowing whether it was used before, and whether any byte came back.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

/// How long a connection is kept. It is under uvicorn's 5 s, so that no request meets one that is timing out.
const MAX_IDLE: Duration = Duration::from_secs(2);
/// A connection that the server was already closing ends at once. One that ends later had a request at work.
const STALE_WITHIN: Duration = Duration::from_secs(1);

/// Connections, each with the time since when it has been idle.
type Idle = Vec<(Connection, Instant)>;

pub struct Pool {
    /// The server's `host:port`.
    address: String,
    tls: Option<TlsConnector>,
    /// A connection is read by the thread that made it, so only that thread uses it again.
    idle: Mutex<HashMap<ThreadId, Idle>>,
    /// The server offers to keep connections and closes them, as llama.cpp does after a stream. From then on each
    /// request gets a new one, so a server that drops requests cannot hide behind further second tries.
    unreliable: AtomicBool,
}

pub struct Connection {
    sender: SendRequest<reqwest::Body>,
    heard: Arc<AtomicBool>,
}

pub enum Trouble {
    /// A kept connection had been closed, and nothing came back. The request may be sent again.
    Stale,
    Lost(Box<dyn std::error::Error + Send + Sync>),
    /// There can be no secure connection, for this reason.
    Untrusted(String),
}

impl Trouble {
    fn of_connecting(error: io::Error) -> Self {
        super::tls::refusal(&error).map_or_else(|| Trouble::Lost(error.into()), Trouble::Untrusted)
    }
}

impl Pool {
    pub fn new(address: String, tls: Option<TlsConnector>) -> Self {
        Pool { address, tls, idle: Mutex::default(), unreliable: AtomicBool::new(false) }
    }

    fn idle(&self) -> MutexGuard<'_, HashMap<ThreadId, Idle>> {
        self.idle.lock().expect("no panic under this lock")
    }

    /// Takes back a connection whose reply was read to its end.
    pub fn keep(&self, connection: Connection) {
        let mut idle = self.idle();
        if !self.unreliable.load(Ordering::Relaxed) {
            idle.entry(thread::current().id()).or_default().push((connection, Instant::now()));
        }
    }

    async fn kept(&self) -> Option<Connection> {
        loop {
            let (mut connection, since) = self.idle().get_mut(&thread::current().id())?.pop()?;
            if since.elapsed() < MAX_IDLE && connection.sender.ready().await.is_ok() {
                return Some(connection);
            }
        }
    }

    async fn connect(&self) -> io::Result<Connection> {
        let stream = TcpStream::connect(&self.address).await?;
        stream.set_nodelay(true)?;
        let stream: Box<dyn Stream> = match &self.tls {
            Some(tls) => {
                let (host, _) = self.address.rsplit_once(':').unwrap_or_default();
                let name = host.trim_matches(['[', ']']).to_owned().try_into().map_err(io::Error::other)?;
                Box::new(tls.connect(name, stream).await?)
            }
            None => Box::new(stream),
        };
        let heard = Arc::new(AtomicBool::new(false));
        let socket = TokioIo::new(Socket { stream, heard: heard.clone() });
        let (sender, driver) = http1::handshake(socket).await.map_err(io::Error::other)?;
        tokio::spawn(driver);
        Ok(Connection { sender, heard })
    }

    /// Returns when the reply's headers are in.
    pub async fn send(&self, request: Request<reqwest::Body>) -> Result<(Response<Incoming>, Connection), Trouble> {
        let (mut connection, was_kept) = match self.kept().await {
            Some(connection) => (connection, true),
            None => (self.connect().await.map_err(Trouble::of_connecting)?, false),
        };
        connection.heard.store(false, Ordering::Relaxed);
        let sent = Instant::now();
        let error = match connection.sender.send_request(request).await {
            Ok(response) => return Ok((response, connection)),
            Err(error) => error,
        };
        let unanswered = was_kept && !connection.heard.load(Ordering::Relaxed);
        if unanswered && (sent.elapsed() < STALE_WITHIN || was_unread(&error)) {
            self.unreliable.store(true, Ordering::Relaxed);
            self.idle().clear();
            return Err(Trouble::Stale);
        }
        Err(Trouble::Lost(error.into()))
    }
}

/// Whether the server closed the connection with the request unread, which makes the kernel reset it.
fn was_unread(error: &hyper::Error) -> bool {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| matches!(cause.kind(), ErrorKind::ConnectionReset | ErrorKind::BrokenPipe))
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A stream that notes when a byte arrives.
struct Socket {
    stream: Box<dyn Stream>,
    heard: Arc<AtomicBool>,
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let outcome = Pin::new(&mut self.stream).poll_read(context, buffer);
        if buffer.filled().len() > before {
            self.heard.store(true, Ordering::Relaxed);
        }
        match outcome {
            // Many servers close without TLS's own goodbye. HTTP's framing shows whether a reply was cut.
            Poll::Ready(Err(error)) if error.kind() == ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
            outcome => outcome,
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
