//! Finds the slips of what lies between a model and its reader: the detokenizer, the stream and the template.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;

use super::{around, piece};

/// The most bytes that one chunk of a stream adds.
const MAX_CHUNK: usize = 400;
const MIN_UNSPACED: usize = 50;
const MIN_COUNTED: usize = 30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Slip {
    Nul,
    /// A piece shows tokens as the vocabulary spells them.
    RawTokens,
    Mojibake,
    Cumulative,
    NoSpaces,
    FurtherTurn,
    Counting,
}

impl Slip {
    /// What a text with this slip does, as it follows "the reply".
    pub fn words(self) -> &'static str {
        match self {
            Slip::Nul => "has a NUL character",
            Slip::RawTokens => "has tokens that were not decoded",
            Slip::Mojibake => "has UTF-8 that was read as Latin-1",
            Slip::Cumulative => "starts again and again, as when each chunk repeats all before it",
            Slip::NoSpaces => "has no spaces between its words",
            Slip::FurtherTurn => "goes on into the user's next turn",
            Slip::Counting => "counts on and on",
        }
    }
}

/// Each slip that the text has, with a piece that shows it. `prose` is the text without its code.
pub fn find(text: &str, prose: &str) -> Vec<(Slip, String)> {
    let slips = [
        (Slip::Nul, text.find('\0').map(|at| around(text, at))),
        (Slip::RawTokens, raw_tokens(prose)),
        (Slip::Mojibake, mojibake(prose)),
        (Slip::Cumulative, cumulative(text)),
        (Slip::NoSpaces, no_spaces(prose)),
        (Slip::FurtherTurn, further_turn(prose)),
        (Slip::Counting, counting(prose)),
    ];
    slips.into_iter().filter_map(|(slip, piece)| Some((slip, piece?))).collect()
}

/// A tokenizer marks the start of a word with `Ġ` or `▁`, and spells a line break `<0x0A>`. Decoding undoes both.
fn raw_tokens(prose: &str) -> Option<String> {
    static BYTE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"[^\s"'(*]<0x[0-9A-F]{2}>"#).expect("valid"));
    if let Some(byte) = BYTE.find(prose) {
        return Some(around(prose, byte.start()));
    }
    let first = prose.find(['Ġ', '▁'])?;
    let marks = prose.split(['Ġ', '▁']).skip(1).filter(|rest| rest.starts_with(char::is_alphabetic)).count();
    let is_most_words = marks >= 4 && 3 * marks >= 2 * prose.split_whitespace().count() && !prose.contains(['\'', '"']);
    is_most_words.then(|| piece(prose, first))
}

/// Most of what is not ASCII spells UTF-8 in Latin-1 or Windows-1252, as "Ã©" does "é".
fn mojibake(prose: &str) -> Option<String> {
    static SEQUENCE: LazyLock<Regex> = LazyLock::new(|| {
        let next = r"[\u{80}-\u{bf}€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘’“”•–—˜™š›œžŸ\u{fffd}]";
        Regex::new(&format!("[Â-ÅÎ-Ñ×-Ù]{next}|[à-ï]{next}{{2}}|ð{next}{{3}}")).expect("valid")
    });
    static TOPIC: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?i)mojibake|utf-?8|latin-?1|1252|8859|encod|garbled").expect("valid"));
    let sequences: Vec<_> = SEQUENCE.find_iter(prose).collect();
    let first = sequences.first()?;
    let spelled: usize = sequences.iter().map(|found| found.as_str().chars().count()).sum();
    let is_most = 10 * spelled >= 7 * prose.chars().filter(|c| !c.is_ascii()).count();
    // "IRMÃ”" and "café »" are sound. A capital within a word is not, nor are the usual marks and emoji.
    let is_sure = |found: &regex::Match| {
        let follows_lower_case = prose[..found.start()].ends_with(char::is_lowercase);
        (follows_lower_case && found.as_str().starts_with(char::is_uppercase))
            || found.as_str().starts_with(['Â', 'â', 'ð'])
    };
    let kinds = sequences.iter().map(|found| found.as_str()).collect::<HashSet<_>>().len();
    let is_mojibake = is_most && (kinds >= 3 || sequences.iter().any(is_sure)) && !TOPIC.is_match(prose);
    is_mojibake.then(|| around(prose, first.start()))
}

/// The text is a row of pieces, each of which begins with all of the one before: "TheThe catThe cat sat".
fn cumulative(text: &str) -> Option<String> {
    let comes_twice =
        |rest: &[u8], length: usize| rest.get(length..2 * length) == Some(&rest[..length.min(rest.len())]);
    let grows_from = |first: usize| {
        let mut rest = &text.as_bytes()[first..];
        let mut length = first;
        let mut pieces = 2;
        while let Some(next) = (length + 1..length + MAX_CHUNK).find(|&next| comes_twice(rest, next)) {
            // One piece over and over is a loop.
            if rest[length..next].starts_with(&rest[..length]) {
                return false;
            }
            rest = &rest[next..];
            length = next;
            pieces += 1;
        }
        let letters = rest[..length].iter().filter(|byte| byte.is_ascii_alphabetic() || !byte.is_ascii());
        let has_words = letters.collect::<HashSet<_>>().len() >= 5;
        // A verse that grows has a line for each piece.
        let is_in_lines = rest[..length].ends_with(b"\n") && text.as_bytes()[..first].ends_with(b"\n");
        has_words && !is_in_lines && (pieces >= 5 || (pieces >= 3 && first >= 8 && length >= 30))
    };
    (1..MAX_CHUNK).any(|first| comes_twice(text.as_bytes(), first) && grows_from(first)).then(|| piece(text, 0))
}

/// The text is sentences of a script that has spaces, with next to none. Base64, addresses and DNA are no sentences.
fn no_spaces(prose: &str) -> Option<String> {
    let text = prose.trim();
    if text.len() < MIN_UNSPACED || MIN_UNSPACED * text.matches(' ').count() > text.len() {
        return None;
    }
    let count = |is: fn(&char) -> bool| text.chars().filter(is).count();
    let lower = count(|c| c.is_lowercase());
    let is_words = 4 * lower >= 3 * count(|_| true) && !text.contains(['/', '_', '=', '@', '\\', '#', '{', '<']);
    let vowels = count(|c| "aeiouy".contains(*c) || (c.is_lowercase() && !c.is_ascii()));
    let letters: HashSet<char> = text.chars().filter(|c| c.is_lowercase()).collect();
    let is_speakable = 10 * vowels >= 3 * lower && letters.len() >= 12;
    // A list has a mark after each word, and one long word or name has none within it.
    let runs: Vec<usize> = text.split(|c: char| !c.is_alphabetic()).map(|run| run.chars().count()).collect();
    let in_long_runs: usize = runs.iter().filter(|run| **run >= 22).sum();
    let has_clauses =
        text.trim_end_matches(['.', '!', '?']).contains([',', '.', '!', '?', ':']) || text.matches("the").count() >= 2;
    let is_an_address = !text.contains(|c: char| c.is_uppercase() || c == ',');
    (is_words && !is_an_address && is_speakable && has_clauses && 2 * in_long_runs >= lower).then(|| piece(text, 0))
}

/// An answer is followed by the user's turn and the assistant's. A dialogue that is meant opens with one, or is announced.
fn further_turn(prose: &str) -> Option<String> {
    static TURN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)(?:^|\n|[.!?] ?)(?:#+ )?(?:(user|human)|assistant|model|ai)(?::|\n)").expect("valid")
    });
    static ANNOUNCED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r"(?i)dialog|conversation|transcript|example|script|chat|exchange|role|user|assistant|\bbot\b|customer",
        )
        .expect("valid")
    });
    let mut turns = TURN.captures_iter(prose);
    let first = turns.next()?;
    let at = first.get(1)?.start();
    let answer = prose[..at].trim_end_matches(['#', ' ', '\n']);
    let is_answered = turns.any(|turn| turn.get(1).is_none());
    let is_meant =
        answer.is_empty() || answer.ends_with(':') || !answer.contains(['.', '!', '?']) || ANNOUNCED.is_match(answer);
    (is_answered && !is_meant).then(|| around(prose, at))
}

/// Prose runs into bare numbers, each one more than the last, until the end. A count that is meant stands alone, or is
/// announced, or ends with a full stop.
fn counting(prose: &str) -> Option<String> {
    static ANNOUNCED: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?i)\b(?:count(?:ing)?|numbers|integers|sequence|here)\b|\d").expect("valid"));
    let lead = prose.trim_end_matches(|c: char| c.is_ascii_digit() || c.is_whitespace() || ",.;-)".contains(c));
    let tail = &prose[lead.len()..];
    let numbers: Vec<u64> =
        tail.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok()).collect();
    // The last number may be cut.
    let counted = numbers.windows(2).rev().skip(1).take_while(|pair| pair[1].checked_sub(pair[0]) == Some(1)).count();
    let has_an_end = tail.trim_end().ends_with('.') && tail.matches('.').count() <= 2;
    let is_meant = || !lead.is_ascii() || lead.split_whitespace().count() < 3 || ANNOUNCED.is_match(lead) || has_an_end;
    (counted >= MIN_COUNTED && !is_meant()).then(|| around(prose, lead.len()))
}
