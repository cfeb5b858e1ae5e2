//! Text for people: foreign bytes made harmless, and figures and tables laid out.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

/// A longer line of a log is broken here.
const MAX_LINE: usize = 64 << 10;

/// A control character, a direction override, or one of the two that XML cannot hold.
pub fn steers(c: char) -> bool {
    let overrides_direction = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    (c.is_control() && !matches!(c, '\n' | '\t')) || overrides_direction || matches!(c, '\u{fffe}' | '\u{ffff}')
}

/// Without escape sequences, control characters or direction overrides, so that it cannot steer a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    static STEERING: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(\x07|\x1b\\)|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]";
        Regex::new(pattern).expect("valid")
    });
    // Without an early exit this is vectorised, and settles nearly every line of a log.
    let ascii = text.bytes().fold(true, |ascii, byte| ascii & matches!(byte, b' '..=b'~'));
    if ascii || !text.contains(steers) { text.into() } else { STEERING.replace_all(text, "") }
}

/// On one line, and cut to `most` characters.
pub fn brief(text: &str, most: usize) -> String {
    let line = printable(text).split_whitespace().collect::<Vec<_>>().join(" ");
    if line.chars().count() <= most { line } else { line.chars().take(most.saturating_sub(1)).chain(['…']).collect() }
}

/// The start of `text`, then a digest of the whole if that is not all of it.
pub fn abridged(text: &str) -> String {
    use sha2::Digest;
    if text.len() <= 500 {
        return text.to_owned();
    }
    format!("{}… [{}]", &text[..text.floor_char_boundary(400)], &hex::encode(sha2::Sha256::digest(text))[..12])
}

/// Splits a log into lines as its chunks come. Of a line that carriage returns redraw, it keeps the last state.
#[derive(Default)]
pub struct Lines {
    partial: Vec<u8>,
    /// The last byte was a carriage return, so more text replaces the line and a line feed ends it.
    returned: bool,
    redrawn: bool,
}

impl Lines {
    pub fn feed(&mut self, mut chunk: &[u8], mut line: impl FnMut(&str)) {
        while !chunk.is_empty() {
            let text_len = memchr::memchr2(b'\n', b'\r', chunk).unwrap_or(chunk.len());
            if text_len > 0 && std::mem::take(&mut self.returned) {
                self.partial.clear();
            }
            let taken = text_len.min(MAX_LINE - self.partial.len());
            self.partial.extend(&chunk[..taken]);
            let next = chunk.get(taken).copied();
            self.returned |= next == Some(b'\r');
            self.redrawn |= self.returned;
            if next == Some(b'\n') || taken < text_len {
                line(&printable(&String::from_utf8_lossy(&self.partial)));
                self.partial.clear();
                (self.returned, self.redrawn) = (false, false);
            }
            chunk = &chunk[(taken + usize::from(taken == text_len)).min(chunk.len())..];
        }
    }

    /// Whether the unfinished line has had a carriage return, as a progress bar's does.
    pub fn is_redrawn(&self) -> bool {
        self.redrawn
    }

    /// The line that has not ended yet.
    pub fn pending(&self) -> Option<String> {
        (!self.partial.is_empty()).then(|| printable(&String::from_utf8_lossy(&self.partial)).into_owned())
    }

    pub fn of(bytes: &[u8]) -> Vec<String> {
        let (mut lines, mut all) = (Lines::default(), Vec::new());
        lines.feed(bytes, |line| all.push(line.to_owned()));
        all.extend(lines.pending());
        all
    }
}

/// A metric's value with the digits that its unit deserves.
pub fn figure(metric: &str, value: f64) -> String {
    let decimals = match metric {
        _ if metric.ends_with("_mib")
            || (value.fract() == 0.0 && !metric.ends_with("_s") && !metric.ends_with("_ratio")) =>
        {
            0
        }
        _ if metric.ends_with("_db") => 2,
        _ if metric.starts_with("ssim") || metric.starts_with("lpips") => 4,
        _ if value == 0.0 || value.abs() >= 10.0 => 2,
        _ => (2 - value.abs().log10().floor() as i32).clamp(2, 6) as usize,
    };
    format!("{value:.decimals$}")
}

pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// "a", "a and b", "a, b and c".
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

pub fn now() -> String {
    chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Secs, true)
}

/// Breaks at spaces so that lines fit `width`, indenting all but the first.
pub fn wrapped(text: &str, indent: &str, width: usize) -> String {
    let (mut out, mut column) = (String::new(), 0);
    for (index, word) in text.split(' ').enumerate() {
        let len = word.chars().count();
        if column > indent.len() && column + 1 + len > width {
            out.extend(["\n", indent]);
            column = indent.len();
        } else if index > 0 {
            out.push(' ');
            column += 1;
        }
        out.push_str(word);
        column += len;
    }
    out
}

#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Table {
    pub head: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new<S: ToString>(head: impl IntoIterator<Item = S>) -> Self {
        Table { head: head.into_iter().map(|title| title.to_string()).collect(), rows: Vec::new() }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().collect());
    }

    /// Without the columns that no row fills.
    pub fn trimmed(self) -> Self {
        let filled: Vec<usize> =
            (0..self.head.len()).filter(|&column| self.rows.iter().any(|row| !row[column].is_empty())).collect();
        let pick = |row: &Vec<String>| filled.iter().map(|&column| row[column].clone()).collect();
        Table { head: pick(&self.head), rows: self.rows.iter().map(pick).collect() }
    }

    /// In aligned columns; nothing if there are no rows.
    pub fn text(self) -> String {
        let Table { head, rows } = self.trimmed();
        let cell = |text: &String| if text.is_empty() { "-".to_owned() } else { brief(text, 200) };
        let all: Vec<Vec<String>> = std::iter::once(&head)
            .filter(|_| !rows.is_empty())
            .chain(&rows)
            .map(|row| row.iter().map(cell).collect())
            .collect();
        let widths: Vec<usize> = (0..head.len())
            .map(|column| all.iter().map(|row| row[column].chars().count()).max().unwrap_or(0))
            .collect();
        let line = |row: &Vec<String>| {
            row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect::<Vec<_>>().join("  ")
        };
        all.iter().map(|row| format!("{}\n", line(row).trim_end())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_the_same_wherever_the_chunks_end() {
        let mut rng = fastrand::Rng::with_seed(8);
        let pieces: [&[u8]; 8] = [b"a", b"\n", b"\r", b"\r\n", "é".as_bytes(), b"\xff", b"\x1b[31m", b" "];
        for _ in 0..3000 {
            let log: Vec<u8> = (0..rng.usize(..30)).flat_map(|_| pieces[rng.usize(..8)]).copied().collect();
            let (mut lines, mut split) = (Lines::default(), Vec::new());
            log.chunks(rng.usize(1..6)).for_each(|chunk| lines.feed(chunk, |line| split.push(line.to_owned())));
            split.extend(lines.pending());
            assert_eq!(split, Lines::of(&log));
            assert!(split.iter().all(|line| !line.contains(char::is_control)));
        }
    }

    #[test]
    fn a_redrawn_line_keeps_its_last_state_and_an_endless_one_is_broken() {
        assert_eq!(Lines::of(b"10%\r\x1b[32m20%\x1b[0m\r\nnext\r"), ["20%", "next"]);
        assert_eq!(
            Lines::of(&[b'x'; 2 * MAX_LINE + 1]).iter().map(String::len).collect::<Vec<_>>(),
            [MAX_LINE, MAX_LINE, 1]
        );
    }
}
