//! What every way of reaching a host has in common: how it may connect, and the pipes that it gives.

use std::any::Any;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};

/// The most bytes that a login shell may print before its command starts.
pub const MAX_NOISE: u64 = 1 << 20;

/// Whether connecting may ask the user anything, and how long it may take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ConnectMode {
    /// It may ask about a host key or a passphrase.
    Attended,
    Unattended,
    /// This is for catching up, which no command should hang on.
    InPassing,
}

impl ConnectMode {
    /// How long the host may take to answer at all.
    pub fn patience(self) -> Duration {
        Duration::from_secs(if self == ConnectMode::InPassing { 4 } else { 8 })
    }
}

/// A running `sh`.
pub struct Pipes {
    pub input: Pin<Box<dyn AsyncWrite + Send>>,
    pub output: Pin<Box<dyn AsyncRead + Send>>,
    pub errors: Pin<Box<dyn AsyncRead + Send>>,
    /// The link's round trip, which is set once it has been measured.
    pub round_trip: Arc<OnceLock<Duration>>,
    pub _alive: Box<dyn Any + Send>,
}
