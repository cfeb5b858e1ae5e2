//! What results say of replies' text: where two differ, and how each row of a data set was answered.

use serde::{Deserialize, Serialize};

use crate::text::quoted;

/// Where a reply first differs from its baseline.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Difference {
    /// How many words they share before it.
    pub after_words: u64,
    /// The last few words that they share.
    pub shared: String,
    /// How the baseline goes on. Like `candidate`, it is empty for a reply that ends there.
    pub baseline: String,
    pub candidate: String,
}

impl Difference {
    /// `after "is Paris": "and it" against "which is"`, with the candidate's words first.
    pub fn text(&self) -> String {
        let side = |rest: &str| if rest.is_empty() { "the reply's end".to_owned() } else { quoted(rest) };
        let place =
            if self.after_words == 0 { "at the start".to_owned() } else { format!("after {}", quoted(&self.shared)) };
        format!("{place}: {} against {}", side(&self.candidate), side(&self.baseline))
    }
}

/// A case's graded answers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Graded {
    /// The plan's `grade`.
    pub grade: String,
    /// The rows that were sent.
    pub rows: Vec<GradedRow>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct GradedRow {
    /// Its place in the data set, counting from 1.
    pub row: u32,
    /// The start of its prompt, and a digest of the whole, by which it is paired with a baseline's.
    pub prompt: String,
    pub prompt_digest: String,
    pub expected: String,
    /// What was read from its first wrong reply, or else from its first. Null if that gave no answer.
    pub given: Option<String>,
    pub right: u32,
    pub of: u32,
}

impl GradedRow {
    pub fn share(&self) -> f64 {
        f64::from(self.right) / f64::from(self.of)
    }
}

/// A row that one side answered rightly more often than the other.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Flip {
    pub row: u32,
    pub prompt: String,
    pub expected: String,
    pub baseline: Option<String>,
    pub candidate: Option<String>,
    /// Whether the candidate is the one that did worse.
    pub lost: bool,
}
