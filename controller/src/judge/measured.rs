//! What has been measured of outputs, as the judge sees it.
//!
//! The judge opens no file. It asks a [`Lookup`], which notes each measurement that it lacks. Whoever called the judge
//! then takes those and calls it again, until nothing is lacking.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};
use valctl_media::damage::Damage;
use valctl_media::picture::Traits;
use valctl_media::text::Signs;
use valctl_media::{Channels, Error, Flaw};
use valctl_proto::event::Medium;

use crate::model::Figures;

/// An output's file in the store.
#[derive(Clone, Debug)]
pub struct StoredFile {
    pub path: PathBuf,
    /// The size of a picture that is too large to decode without need.
    pub huge_size: Option<(u32, u32)>,
}

/// What one output is like.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inspection {
    /// A digest that is equal for equal content, however it was encoded.
    pub content: String,
    pub format: Option<String>,
    pub size: Option<(u32, u32)>,
    pub traits: Option<Traits>,
    /// Why there is nothing in it, for media other than pictures.
    pub emptiness: Option<String>,
    /// A sound's is what would be wrong with it as speech.
    pub flaw: Option<Flaw>,
    pub text: Option<String>,
    /// A text's inspection is never saved.
    #[serde(skip)]
    pub signs: Signs,
    pub metrics: Figures,
    pub notes: Vec<String>,
}

/// How an output differs from its baseline.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Score {
    pub identical: bool,
    pub metrics: Figures,
    pub notes: Vec<String>,
    /// Why the two cannot be set side by side.
    pub mismatch: Option<String>,
    pub damage: Option<Damage>,
}

/// How far two replies agree, token by token.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SharedTokens {
    /// The positions at which both chose the same token.
    pub agreed: u64,
    /// Those of them whose lists could be compared.
    pub scored: u64,
    /// The sum over the scored positions.
    pub kl: f64,
    /// Absent if a reply ends first, or if they part inside a character, where the position is not known.
    pub parting: Option<Parting>,
    /// A position has no real list, as llama.cpp gives under speculative decoding.
    pub has_placeholders: bool,
}

/// The position at which the two chose different tokens.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Parting {
    pub kl: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FilePair {
    pub baseline: PathBuf,
    pub candidate: PathBuf,
    pub medium: Medium,
    pub channels: Channels,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ScorerCall {
    pub argv: Vec<String>,
    pub dir: PathBuf,
    /// For a scorer that takes a batch, this output's line of its input.
    pub line: Option<String>,
}

/// The JSON object that a scorer printed, or why there is none.
pub type Printed = Result<serde_json::Value, String>;

#[derive(Default)]
pub struct Measurements {
    /// By digest. `None` is a file that the store has lost or damaged.
    pub files: HashMap<String, Option<StoredFile>>,
    pub inspections: HashMap<(PathBuf, Medium), Result<Inspection, Error>>,
    pub scores: HashMap<FilePair, Result<Score, Error>>,
    /// By the files of a baseline's and a candidate's log-probabilities. `None` if one cannot be read.
    pub tokens: HashMap<(PathBuf, PathBuf), Option<SharedTokens>>,
    pub printed: HashMap<ScorerCall, Printed>,
}

/// Measurements to take, under the keys that [`Measurements`] has for them.
#[derive(Default)]
pub struct Wanted {
    pub files: IndexSet<String>,
    pub inspections: IndexSet<(PathBuf, Medium)>,
    pub scores: IndexSet<FilePair>,
    pub tokens: IndexSet<(PathBuf, PathBuf)>,
    pub calls: IndexSet<ScorerCall>,
}

impl Wanted {
    pub fn is_empty(&self) -> bool {
        self.has_no_reading() && self.calls.is_empty()
    }

    pub fn has_no_reading(&self) -> bool {
        self.files.is_empty() && self.inspections.is_empty() && self.scores.is_empty() && self.tokens.is_empty()
    }
}

pub struct Lookup<'a> {
    known: &'a Measurements,
    lacking: Mutex<Wanted>,
}

/// The answer for now to what has not been measured. It never lets anything pass.
static PENDING: LazyLock<Error> = LazyLock::new(|| Error::NotMeasured("it has not been read yet".into()));

impl<'a> Lookup<'a> {
    pub fn new(known: &'a Measurements) -> Self {
        Lookup { known, lacking: Mutex::default() }
    }

    pub fn into_lacking(self) -> Wanted {
        self.lacking.into_inner().expect("no panic under this lock")
    }

    fn lacking(&self) -> std::sync::MutexGuard<'_, Wanted> {
        self.lacking.lock().expect("no panic under this lock")
    }

    /// Nothing for a file that the store has lost or damaged, which is no fault of the server's.
    pub fn file(&self, sha256: &str) -> Option<&'a StoredFile> {
        let found = self.known.files.get(sha256);
        if found.is_none() {
            self.lacking().files.insert(sha256.to_owned());
        }
        found?.as_ref()
    }

    pub fn path(&self, sha256: &str) -> Option<PathBuf> {
        self.file(sha256).map(|file| file.path.clone())
    }

    pub fn inspection(&self, path: &Path, medium: Medium) -> Result<&'a Inspection, &'a Error> {
        let key = (path.to_owned(), medium);
        let Some(known) = self.known.inspections.get(&key) else {
            self.lacking().inspections.insert(key);
            return Err(&PENDING);
        };
        known.as_ref()
    }

    pub fn score(
        &self,
        baseline: &Path,
        candidate: &Path,
        medium: Medium,
        channels: Channels,
    ) -> Result<&'a Score, &'a Error> {
        let pair = FilePair { baseline: baseline.to_owned(), candidate: candidate.to_owned(), medium, channels };
        let Some(known) = self.known.scores.get(&pair) else {
            self.lacking().scores.insert(pair);
            return Err(&PENDING);
        };
        known.as_ref()
    }

    pub fn shared_tokens(&self, baseline: &Path, candidate: &Path) -> Option<&'a SharedTokens> {
        let key = (baseline.to_owned(), candidate.to_owned());
        let Some(known) = self.known.tokens.get(&key) else {
            self.lacking().tokens.insert(key);
            return None;
        };
        known.as_ref()
    }

    pub fn printed(&self, call: ScorerCall) -> Result<&'a serde_json::Value, &'a str> {
        let Some(known) = self.known.printed.get(&call) else {
            self.lacking().calls.insert(call);
            return Err("it has not been run yet");
        };
        known.as_ref().map_err(String::as_str)
    }
}
