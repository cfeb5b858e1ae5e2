//! Recall by length and depth, and the usable context that follows from it.

use serde::{Deserialize, Serialize};
use valctl_proto::recall::DEPTHS;

use super::scale::Scale;
use super::words_of;
use crate::Record;

/// The prompts of one length.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecallRow {
    /// Their length before any cut by the server.
    pub tokens: f64,
    /// The depths at which a code was planted, in percent.
    pub depths: Vec<u8>,
    /// For each of those depths, whether the code was recalled.
    pub recalled: Vec<bool>,
}

/// From the shortest length to the longest. `record` is that of the `context` test.
pub fn recall_by_length(record: &Record) -> Vec<RecallRow> {
    let Ok(scale) = Scale::of(record) else { return Vec::new() };
    let mut replies = record.asked("recall");
    replies.retain(|reply| reply.error().is_none());
    let mut rows = Vec::new();
    for replies in replies.chunk_by(|a, b| words_of(a) == words_of(b)) {
        let first = replies[0];
        let counted = if scale.was_cut(first) { None } else { first.input_tokens() };
        rows.push(RecallRow {
            tokens: counted.unwrap_or(scale.tokens_of(words_of(first)).round()),
            depths: replies.iter().filter_map(|reply| Some(reply.question.haystack?.depth_pct)).collect(),
            recalled: replies.iter().map(|reply| reply.is_right()).collect(),
        });
    }
    rows
}

/// The longest length up to which every code was recalled at every depth. There is none if the shortest has a miss.
pub fn usable_tokens(rows: &[RecallRow]) -> Option<f64> {
    let is_perfect = |row: &&RecallRow| row.recalled == [true; DEPTHS.len()];
    rows.iter().take_while(is_perfect).last().map(|row| row.tokens)
}
