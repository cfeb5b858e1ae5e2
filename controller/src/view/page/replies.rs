//! A reply beside its baseline's, with the first difference in sight and marked.

use std::path::Path;

use crate::judge::comparisons::agreement::words;
use crate::text::{count, printable};

const TEXT_SHOWN: usize = 20_000;
/// How much of what two replies share stays in sight before their first difference.
const LEAD_BYTES: usize = 160;
const LEAD_LINES: usize = 4;

pub fn shown_part(text: &str) -> String {
    let text = printable(text);
    match text.char_indices().nth(TEXT_SHOWN) {
        Some((end, _)) => {
            format!("{}\n[{} not shown]", &text[..end], count(text[end..].chars().count(), "more character"))
        }
        None => text.into_owned(),
    }
}

pub fn read(path: &Path) -> String {
    printable(&String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default())).into_owned()
}

#[derive(Default, serde::Serialize)]
pub struct Replies {
    /// What both begin with, if that is long. The two texts go on from there.
    pub shared_start: String,
    pub text: String,
    /// The baseline's reply, if it differs from `text`.
    pub baseline_text: Option<String>,
}

impl Replies {
    pub fn new(ours: &str, theirs: Option<&str>) -> Self {
        let Some(theirs) = theirs.filter(|theirs| *theirs != ours) else {
            return Replies { text: shown_part(ours), ..Replies::default() };
        };
        let shared = ours.floor_char_boundary(ours.bytes().zip(theirs.bytes()).take_while(|(a, b)| a == b).count());
        let by_bytes = ours.floor_char_boundary(shared.saturating_sub(LEAD_BYTES));
        let by_lines = ours[..shared].rmatch_indices('\n').nth(LEAD_LINES).map_or(0, |(at, _)| at + 1);
        let from = by_bytes.max(by_lines);
        Replies {
            shared_start: shown_part(&ours[..from]),
            text: shown_part(&ours[from..]),
            baseline_text: Some(shown_part(&theirs[from..])),
        }
    }
}

/// The words of a text and the spaces between them, as indentation can be all that differs.
fn words_and_gaps(text: &str) -> Vec<&str> {
    let mut pieces = Vec::new();
    let mut done = 0;
    for word in words(text) {
        pieces.extend([&text[done..word.start()], word.as_str()]);
        done = word.end();
    }
    pieces.push(&text[done..]);
    pieces
}

/// `text` in three pieces: what it shares with `other` at its start, what differs, and what it shares at its end.
pub fn marked(text: &str, other: &str) -> Vec<String> {
    let [ours, theirs] = [text, other].map(words_and_gaps);
    let head = ours.iter().zip(&theirs).take_while(|(a, b)| a == b).count();
    let tail = ours[head..].iter().rev().zip(theirs[head..].iter().rev()).take_while(|(a, b)| a == b).count();
    let end = ours.len() - tail;
    [&ours[..head], &ours[head..end], &ours[end..]].map(<[&str]>::concat).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_difference_and_one_of_indentation_are_in_sight() {
        let start = "x = 1\n".repeat(100);
        let replies = Replies::new(&format!("{start}if x:\n    y"), Some(&format!("{start}if x:\n  y")));
        assert_eq!(replies.text.lines().count(), 1 + LEAD_LINES);
        assert_eq!(marked(&replies.text, &replies.baseline_text.unwrap())[1], "\n    ");
    }
}
