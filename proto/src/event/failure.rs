//! Why a request, a command or a server failed.

use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display, strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum FailureKind {
    /// Out of memory. Only the workstation gives this kind, from the message and the log.
    Oom,
    Http,
    Timeout,
    Exit,
    Protocol,
    Crash,
    /// Only `allow_failure` has this kind. It covers an `Http` failure with the status 429.
    RateLimit,
    /// The server lives, but answers nothing.
    Hang,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "crate::upgrade::StoredFailure")]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
    /// The HTTP status with which the server refused the request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Failure { kind, message: message.into(), status: None }
    }

    pub fn http(status: u16, cause: &str) -> Self {
        Failure { kind: FailureKind::Http, message: format!("HTTP {status}: {cause}"), status: Some(status) }
    }

    /// Whether the server turned the request down without working on it. A 408 is a timeout.
    pub fn is_rejection(&self) -> bool {
        self.status.is_some_and(|status| (400..500).contains(&status) && status != 408)
    }
}
