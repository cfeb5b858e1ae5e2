//! The few lines of a log that explain a failure, made readable.

use std::sync::LazyLock;

use regex::Regex;

use crate::text::regex;

const LINES: usize = 20;
const LINE_CHARS: usize = 500;

/// Strips the process, level, time and source file that vLLM and PyTorch put first, which can fill a terminal's width.
pub fn without_prefix(line: &str) -> &str {
    static PREFIX: LazyLock<Regex> = LazyLock::new(|| {
        regex(r"^(\(\S+ pid=[0-9]+\) ?|\[rank[0-9]+\]: ?)*([A-Z]+ [0-9-]{5} [0-9:.]{8,} \[[^\]]*\] ?)?")
    });
    &line[PREFIX.find(line).map_or(0, |prefix| prefix.end())..]
}

/// The end of a log.
pub fn last_lines(lines: &[String]) -> Vec<String> {
    last_of(lines.iter())
}

pub fn last_of<'a>(lines: impl DoubleEndedIterator<Item = &'a String>) -> Vec<String> {
    // valctl's own polls, and the marks under a line of Python.
    static NOISE: LazyLock<Regex> = LazyLock::new(|| regex(r#""GET /(metrics|health) HTTP/1.1" 200|^[\s^~]*$"#));
    let telling = lines.rev().map(|line| without_prefix(line)).filter(|line| !NOISE.is_match(line));
    let mut last: Vec<String> = telling.take(LINES).map(|line| crate::text::start_of(line, LINE_CHARS)).collect();
    last.reverse();
    last
}

/// The lines up to the last error, for a server that went on to other things.
pub fn around_the_error(lines: &[String]) -> Vec<String> {
    static ERROR: LazyLock<Regex> = LazyLock::new(|| regex(r"\b(ERROR|FATAL|CRITICAL|error)\b|\w(Error|Exception)\b"));
    let end = lines.iter().rposition(|line| ERROR.is_match(line)).map_or(lines.len(), |at| at + 1);
    last_lines(&lines[..end])
}
