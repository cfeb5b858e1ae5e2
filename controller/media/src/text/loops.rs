//! Finds where a text has stopped saying anything new.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;

/// Characters at the end in which a loop is looked for.
const TAIL: usize = 16_000;
const MIN_CHARS: usize = 90;
const MIN_REPEATS: usize = 3;
/// For a text that is one short piece from its start, as a server's first tokens are when its numbers overflow.
const MIN_REPEATS_OF_A_TOKEN: usize = 8;
/// For a short piece with letters and no space, which language never repeats as it does words.
const MIN_REPEATS_OF_A_FRAGMENT: usize = 12;
const MAX_TOKEN: usize = 20;
const MIN_STALE_WORDS: usize = 48;

#[derive(Clone, Debug, PartialEq)]
pub struct Loop {
    /// What repeats, as it first stands.
    pub piece: String,
    pub repeats: usize,
    /// What comes before the loop, in bytes.
    pub start: usize,
    /// The text is one short piece from its first character.
    pub is_one_token: bool,
    pub looks: Looks,
}

/// What a reader would make of a loop without knowing the prompt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Looks {
    /// One line of dashes or the like, or a few rows of an empty table.
    Layout,
    /// It may have been asked for: digits, or lines that are all whole.
    Meant,
    Broken,
}

/// For each shift, how many characters at the start of `chars` equal those that many places on.
fn matching_lengths(chars: &[char]) -> Vec<usize> {
    let mut lengths = vec![0; chars.len()];
    let mut from = 0;
    let mut to = 0;
    for shift in 1..chars.len() {
        let mut length = if shift < to { lengths[shift - from].min(to - shift) } else { 0 };
        while chars.get(shift + length) == Some(&chars[length]) {
            length += 1;
        }
        if shift + length > to {
            from = shift;
            to = shift + length;
        }
        lengths[shift] = length;
    }
    lengths
}

fn looks(before: &str, piece: &str, looping: &str) -> Looks {
    let unit = piece.trim();
    let has_letters = unit.chars().any(char::is_alphabetic);
    let is_a_rule = !piece.contains('\n') && unit.chars().all(|c| "-=_*#~+.|: ─━═".contains(c));
    if (is_a_rule && looping.chars().count() <= 250)
        || (!has_letters && piece.contains('\n') && looping.len() < 10 * piece.len())
    {
        return Looks::Layout;
    }
    if !unit.chars().any(|c| c.is_alphanumeric() || !c.is_ascii()) {
        return Looks::Broken;
    }
    let comes_first = before.trim().is_empty() || before.trim_end().ends_with([':', '`']);
    let is_whole = (comes_first || before.ends_with('\n')) && looping.trim_end().ends_with(unit);
    if !has_letters || is_whole || (comes_first && !unit.contains('\n')) { Looks::Meant } else { Looks::Broken }
}

/// The text ends in one piece, over and over.
fn exact(text: &str) -> Option<Loop> {
    let backwards: Vec<char> = text.chars().rev().take(TAIL).collect();
    let lengths = matching_lengths(&backwards);
    let repeating = (1..backwards.len()).filter(|&period| lengths[period] >= (MIN_REPEATS - 1) * period);
    let period = repeating.rev().max_by_key(|&period| period + lengths[period])?;
    let bytes = text.as_bytes();
    let shift = backwards[..period].iter().map(|c| c.len_utf8()).sum::<usize>();
    let last_change = (0..bytes.len() - shift).rfind(|&at| bytes[at] != bytes[at + shift]);
    let mut start = text.ceil_char_boundary(last_change.map_or(0, |at| at + 1));
    // A loop of lines takes in the end of the line before it, where that ends the same.
    if !text[..start].trim().is_empty()
        && let Some(line_end) = text[start..start + shift].find('\n')
    {
        start += line_end + 1;
    }
    let (before, looping) = text.split_at(start);
    let piece = &looping[..shift];
    let repeats = looping.len().div_ceil(shift);
    let is_one_token = before.trim().is_empty() && period <= MAX_TOKEN && repeats >= MIN_REPEATS_OF_A_TOKEN;
    let is_padding = piece.trim().is_empty() && looping.len() < 2 * MIN_CHARS;
    let is_a_fragment = (2..=MAX_TOKEN).contains(&period)
        && repeats >= MIN_REPEATS_OF_A_FRAGMENT
        && piece.contains(|c: char| c.is_ascii_alphabetic())
        && !piece.contains(char::is_whitespace);
    (is_one_token || is_a_fragment || (period + lengths[period] >= MIN_CHARS && !is_padding)).then(|| Loop {
        piece: piece.to_owned(),
        repeats,
        start,
        is_one_token,
        looks: looks(before, piece, looping),
    })
}

/// The text ends in a few phrases that it has said before, in any order. A table or a log has something new in each row.
fn stale(text: &str) -> Option<Loop> {
    static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?m)^\s*\d+[.)] |\w+").expect("valid"));
    let offset = text.floor_char_boundary(text.len().saturating_sub(TAIL));
    // The numbers of a list are left out, and so is the last word, which may be cut.
    let mut words: Vec<_> = WORD.find_iter(&text[offset..]).filter(|found| !found.as_str().ends_with(' ')).collect();
    if words.len() <= MIN_STALE_WORDS {
        return None;
    }
    words.pop();
    let plain: Vec<&str> = words.iter().map(|word| word.as_str()).collect();
    let mut seen = HashMap::new();
    let mut first_stale = 0;
    for (at, phrase) in plain.windows(4).enumerate() {
        if seen.insert(phrase, at).is_none() {
            first_stale = at + 1;
        }
    }
    let tail = &plain[first_stale.min(plain.len())..];
    let mut counts: HashMap<&[&str], usize> = HashMap::new();
    for phrase in tail.windows(4) {
        *counts.entry(phrase).or_default() += 1;
    }
    let lettered = tail.iter().filter(|word| word.chars().any(char::is_alphabetic)).count();
    if lettered < MIN_STALE_WORDS || counts.len() * 5 > tail.len() * 2 {
        return None;
    }
    let (at, phrase) = tail.windows(4).enumerate().rev().max_by_key(|(_, phrase)| counts[phrase])?;
    let first = words[first_stale + at];
    let last = words[first_stale + at + 3];
    let piece = &text[offset + first.start()..offset + last.end()];
    let ends_well = !text.trim_end().ends_with(|c: char| c.is_alphanumeric() || c == ',');
    let start = offset + words[first_stale].start();
    let mut last_lines = text.trim_end().lines().rev().map(|line| line.trim_start_matches(char::is_numeric));
    let ends_in_a_whole_line = last_lines.next() == last_lines.next();
    let is_meant = ends_well || ends_in_a_whole_line || text[start..].contains(['|', '{', '\t']);
    let looks = if is_meant { Looks::Meant } else { Looks::Broken };
    Some(Loop { piece: piece.to_owned(), repeats: counts[phrase], start, is_one_token: false, looks })
}

pub fn find(text: &str) -> Option<Loop> {
    exact(text).or_else(|| stale(text))
}
