//! Exit codes, and the errors that lead to them.

use std::io::ErrorKind;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::home;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    Held = 3,
    Trouble = 4,
    Inconclusive = 5,
    Interrupted = 130,
}

/// An error that is not trouble with a host, a link or the store.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Refusal {
    exit: Exit,
    message: String,
}

#[derive(Debug, thiserror::Error)]
#[error("{} was written by a newer valctl; upgrade this one to open it. Nothing was changed", .0.display())]
pub struct TooNew(pub PathBuf);

/// The store's own files could not be written or read.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unusable(pub String);

/// A bad plan, argument or file.
pub fn usage(message: impl Into<String>) -> anyhow::Error {
    Refusal { exit: Exit::Usage, message: message.into() }.into()
}

/// The GPU is held, and its owner has not agreed.
pub fn held(message: impl Into<String>) -> anyhow::Error {
    Refusal { exit: Exit::Held, message: message.into() }.into()
}

pub fn code_of(error: &anyhow::Error) -> Exit {
    error.downcast_ref::<Refusal>().map_or(Exit::Trouble, |refusal| refusal.exit)
}

/// SQLite has a code for a full disk, 13, but gives others when it is its log or its index that cannot grow.
fn is_disk_full(error: &anyhow::Error) -> bool {
    let is_nearly_full = || rustix::fs::statvfs(home::data()).is_ok_and(|disk| disk.f_bavail * disk.f_frsize < 1 << 20);
    error.chain().any(|cause| match (cause.downcast_ref::<std::io::Error>(), cause.downcast_ref::<sqlx::Error>()) {
        (Some(error), _) => matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded),
        (_, Some(sqlx::Error::Database(error))) => error.code().is_some_and(|code| code == "13") || is_nearly_full(),
        _ => false,
    })
}

pub fn is_store_trouble(error: &anyhow::Error) -> bool {
    is_disk_full(error)
        || error.is::<TooNew>()
        || error.is::<Unusable>()
        || error.chain().any(|cause| cause.is::<sqlx::Error>() || cause.is::<sqlx::migrate::MigrateError>())
}

/// The `kind` and the `message` of the error as JSON gives it.
pub fn describe(error: &anyhow::Error) -> Described {
    let (kind, message) = match code_of(error) {
        Exit::Usage => ("usage", format!("{error:#}")),
        Exit::Held => ("held", format!("{error:#}")),
        _ if is_disk_full(error) => {
            ("store", "this workstation's disk is full; free some space and try again. Runs go on, and their evidence waits on the host".into())
        }
        _ if error.is::<TooNew>() => ("store", error.to_string()),
        _ if error.is::<Unusable>() => ("store", format!("{error:#}")),
        _ if error.is::<sqlx::Error>() => ("store", format!("valctl's database in {} failed: {}", home::data().display(), error.root_cause())),
        _ if is_store_trouble(error) => ("store", format!("{error}: {}", error.root_cause())),
        _ => ("host", format!("{error:#}")),
    };
    Described { kind: kind.into(), message }
}

pub fn message_of(error: &anyhow::Error) -> String {
    describe(error).message
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Described {
    pub kind: String,
    pub message: String,
}

impl Described {
    /// The message without the host's name in front.
    pub fn cause(&self, host: &str) -> &str {
        self.message.trim_start_matches(&format!("host {host}: "))
    }
}

/// What went wrong with one of several hosts, while the others go on.
#[derive(Serialize)]
pub struct HostError {
    pub host: String,
    pub error: Described,
    #[serde(skip)]
    pub exit: Exit,
}

impl HostError {
    pub fn new(host: &str, error: &anyhow::Error) -> Self {
        HostError { host: host.to_owned(), error: describe(error), exit: code_of(error) }
    }

    pub fn cause(&self) -> &str {
        self.error.cause(&self.host)
    }
}

/// The program that read our output has closed it, as `head` does.
#[derive(Debug, thiserror::Error)]
#[error("standard output was closed")]
pub struct OutputClosed;
