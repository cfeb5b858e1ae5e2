//! Text for people: lists, tables, and servers' text made safe to print.

pub mod credentials;
mod lines;
mod table;
mod title;

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

pub use lines::Lines;
pub use table::Table;
pub use title::title;

/// Compiles a pattern that is written in valctl's own source, and so is known to be valid.
pub fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("valctl's own patterns are valid")
}

/// Whether this is a control character, a direction override, or one of the two that XML cannot hold.
pub fn steers(c: char) -> bool {
    let overrides_direction = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    (c.is_control() && !matches!(c, '\n' | '\t')) || overrides_direction || matches!(c, '\u{fffe}' | '\u{ffff}')
}

/// The text without escape sequences, control characters or direction overrides, so that it cannot steer a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    static STEERING: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(\x07|\x1b\\)|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]";
        regex(pattern)
    });
    // Without an early exit this is vectorised, and settles nearly every line of a log.
    let ascii = text.bytes().fold(true, |ascii, byte| ascii & matches!(byte, b' '..=b'~'));
    if ascii || !text.contains(steers) { text.into() } else { STEERING.replace_all(text, "") }
}

/// The text on one line, and cut to `most` characters.
pub fn brief(text: &str, most: usize) -> String {
    let line = printable(text).split_whitespace().collect::<Vec<_>>().join(" ");
    if line.chars().count() <= most { line } else { line.chars().take(most.saturating_sub(1)).chain(['…']).collect() }
}

/// The first `most` characters, as they are. Every cut is marked so, as a report looks there for what is left of a secret.
pub fn start_of(text: &str, most: usize) -> String {
    text.char_indices().nth(most).map_or_else(|| text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}

/// The last `most` characters, or fewer if they would begin inside a key.
pub fn end_of(text: &str, most: usize) -> &str {
    after_a_cut(text, text.char_indices().rev().take(most).last().map_or(text.len(), |(start, _)| start))
}

/// As [`end_of`], with a mark where it was cut.
pub fn marked_end_of(text: &str, most: usize) -> String {
    let end = end_of(text, most);
    if end == text { text.to_owned() } else { format!("…{end}") }
}

/// A report knows a key by how it begins, and so could not mask the rest of one. That rest is left out.
fn after_a_cut(text: &str, cut: usize) -> &str {
    let split_key = credentials::keys(text.as_bytes()).find(|key| key.start < cut && cut < key.end);
    &text[split_key.map_or(cut, |key| key.end)..]
}

/// As [`brief`], but cut in the middle. Long names mostly differ at their ends, and a prompt ends with its question.
pub fn both_ends(text: &str, most: usize) -> String {
    let line = brief(text, usize::MAX);
    if line.chars().count() <= most { line } else { start_of(&line, most / 3) + end_of(&line, most * 2 / 3) }
}

/// Splits a line into text and `code` by turns, text first. A backtick that encloses no words stays text.
pub fn text_and_code(line: &str) -> Vec<String> {
    static CODE: LazyLock<Regex> = LazyLock::new(|| regex(r"(?:^|[\s(])(`([^`\s](?:[^`]*[^`\s])?)`)\B"));
    let mut pieces = Vec::new();
    let mut done = 0;
    for found in CODE.captures_iter(line) {
        let span = found.get(1).expect("it is not optional");
        pieces.extend([line[done..span.start()].to_owned(), found[2].to_owned()]);
        done = span.end();
    }
    pieces.push(line[done..].to_owned());
    pieces
}

/// The text in quotes, with line breaks and control characters spelled out.
pub fn quoted(text: &str) -> String {
    let spelled = |c: char| if c.is_control() || steers(c) { c.escape_default().to_string() } else { c.to_string() };
    format!("\"{}\"", text.chars().map(spelled).collect::<String>())
}

const ABRIDGED_BYTES: usize = 500;

/// The end of a text of which [`abridged`] keeps only the start.
pub fn abridged_end(text: &str) -> Option<String> {
    (text.len() > ABRIDGED_BYTES).then(|| after_a_cut(text, text.ceil_char_boundary(text.len() - 400)).to_owned())
}

/// The start of `text`, then a digest of the whole if that is not all of it.
pub fn abridged(text: &str) -> String {
    use sha2::Digest;
    if text.len() <= ABRIDGED_BYTES {
        return text.to_owned();
    }
    format!("{}… [{}]", &text[..text.floor_char_boundary(400)], &hex::encode(sha2::Sha256::digest(text))[..12])
}

pub fn time_span(seconds: f64) -> String {
    let units = [(86_400.0, "days"), (3600.0, "h"), (60.0, "min")];
    let (length, name) = units.into_iter().find(|(length, _)| seconds >= 2.0 * length).unwrap_or((1.0, "s"));
    format!("{:.0} {name}", seconds / length)
}

pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Joins items as in a sentence: "a", "a and b", "a, b and c".
pub fn listing<S: AsRef<str>>(items: &[S]) -> String {
    let items: Vec<&str> = items.iter().map(AsRef::as_ref).collect();
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

pub fn local_time(unix_seconds: i64) -> String {
    let time = chrono::DateTime::from_timestamp(unix_seconds, 0).unwrap_or_default();
    time.with_timezone(&chrono::Local).format("%Y-%m-%d %H:%M").to_string()
}

/// A time in JSON. It has whole seconds, as `fromdate` in jq takes no fraction.
pub fn utc_time(time: chrono::DateTime<chrono::Utc>) -> String {
    time.to_rfc3339_opts(chrono::SecondsFormat::Secs, true)
}

pub fn now() -> String {
    utc_time(chrono::Utc::now())
}

/// The value as text, which is empty for `None`.
pub fn or_blank(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// Breaks at spaces so that lines fit `width` columns, indenting all but the first. A path or a command stays whole.
pub fn wrapped(text: &str, indent: &str, width: usize) -> String {
    let options = textwrap::Options::new(width).subsequent_indent(indent).break_words(false);
    textwrap::fill(text, options.word_splitter(textwrap::WordSplitter::NoHyphenation))
}
