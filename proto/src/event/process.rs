//! A server or command of a run: how it was started, and how it ended.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::failure::{Failure, FailureKind};
use crate::container::Image;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub process: u32,
    pub role: Role,
    pub argv: Vec<String>,
    pub workdir: String,
    /// The plan's variables and those that steer CUDA, Hugging Face and PyTorch.
    pub env: BTreeMap<String, String>,
    pub unit: Option<String>,
    /// The image of the container that it runs in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<Box<Image>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Step(String),
    /// A variant's server, or one of its samples' commands.
    Variant(String),
    /// The checkout or the build of a commit, by its [name in logs](crate::source::build_name).
    Build(String),
    /// One sample of a `command` case.
    Client {
        variant: String,
        case: String,
    },
    /// The download of the image with this name.
    Pull(String),
}

impl Role {
    pub fn name(&self) -> &str {
        let (Role::Step(name)
        | Role::Variant(name)
        | Role::Build(name)
        | Role::Pull(name)
        | Role::Client { variant: name, .. }) = self;
        name
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    pub code: Option<i32>,
    pub signal: Option<i32>,
    /// Why it never ran, or why valctl ended it early.
    pub trouble: Option<String>,
    /// The time from its start to the end of its main process.
    pub wall_s: Option<f64>,
    /// Some of what it printed did not reach the journal.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub log_is_incomplete: bool,
}

impl Exit {
    /// What went wrong with a process that should have exited with 0.
    pub fn failure(&self) -> Option<Failure> {
        match (&self.trouble, self.code, self.signal) {
            (Some(trouble), ..) => Some(Failure::new(FailureKind::Exit, trouble)),
            (_, Some(0), _) => None,
            (_, Some(code), _) => Some(Failure::new(FailureKind::Exit, format!("exited with code {code}"))),
            (.., Some(signal)) => Some(Failure::new(FailureKind::Crash, format!("was killed by signal {signal}"))),
            _ => Some(Failure::new(FailureKind::Crash, "was killed together with the process that watched it")),
        }
    }
}
