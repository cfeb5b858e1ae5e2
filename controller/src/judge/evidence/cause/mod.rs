//! The first real error in a server's log.
//!
//! A server that fails prints its error, and then each process around it prints one of its own. Before all that come
//! errors that it survived. So the cause is the first error after which its process did no more work.

mod entries;
mod line;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use super::excerpt;
pub use entries::is_aftermath;
use entries::{Entry, LoggedError};
use line::{Level, Line};

const MESSAGE_CHARS: usize = 300;
/// How many ordinary lines another process may log before it learns of a failure.
const STRAGGLERS: usize = 3;
/// How many ordinary lines a process may log on its way out, where no later error explains the end.
const PARTING_LINES: usize = 10;
/// How many lines are shown after an error that has no traceback, as they often explain it.
const LINES_AFTER: usize = 5;

#[derive(Debug)]
pub struct Cause {
    /// The error, on one line.
    pub text: String,
    /// The log around it.
    pub excerpt: Vec<String>,
}

/// An error, and how many lines of ordinary work came after it.
struct Candidate<'a> {
    error: &'a LoggedError<'a>,
    /// From its own process.
    own_lines: usize,
    /// From the process that went on longest.
    most_lines: usize,
}

impl Candidate<'_> {
    /// Whether no work came after it. Whoever reports a death goes on to tidy up.
    fn is_final(&self) -> bool {
        if self.error.is_real() { self.own_lines == 0 && self.most_lines <= STRAGGLERS } else { self.is_nearly_final() }
    }

    fn is_nearly_final(&self) -> bool {
        self.own_lines.max(self.most_lines) <= PARTING_LINES
    }
}

/// Why a server died, or stopped answering, at the end of these lines.
pub fn of_the_end(log: &[String]) -> Option<Cause> {
    let lines = Vec::from_iter(log.iter().map(|line| Line::of(line)));
    let has_logger = lines.iter().any(|line| line.level != Level::Printed);
    let entries = entries::read(&lines);
    let candidates = candidates(&entries, has_logger);

    let first = first_real(candidates.iter().filter(|found| found.is_final()).map(|found| found.error));
    let mut nearly_final = candidates.iter().filter(|found| found.is_nearly_final()).map(|found| found.error);
    let error = match first {
        Some(error) if error.is_real() => error,
        // Something has died, so the lines after its exception were only its way out.
        Some(aftermath) => nearly_final.find(|error| error.is_real_exception()).unwrap_or(aftermath),
        // Without a logger, there is no telling work from the advice that follows an error.
        None if !has_logger => first_real(nearly_final)?,
        None => return None,
    };
    Some(describe(error, log, &lines))
}

/// Why a request failed, from the lines that were logged while it ran. The server may have gone on.
pub fn of_a_request(log: &[String]) -> Option<Cause> {
    let lines = Vec::from_iter(log.iter().map(|line| Line::of(line)));
    let entries = entries::read(&lines);
    let errors = entries.iter().filter_map(|entry| match entry {
        Entry::Error(error) => Some(error),
        Entry::Progress(_) => None,
    });
    Some(describe(first_real(errors)?, log, &lines))
}

/// The first real exception, or else the first error of any kind.
fn first_real<'a>(mut errors: impl Iterator<Item = &'a LoggedError<'a>> + Clone) -> Option<&'a LoggedError<'a>> {
    errors.clone().find(|error| error.is_real_exception()).or_else(|| errors.next())
}

fn candidates<'a>(entries: &'a [Entry<'a>], has_logger: bool) -> Vec<Candidate<'a>> {
    let mut candidates = Vec::new();
    let mut lines_of = HashMap::<&str, usize>::new();
    let mut all_lines = 0;
    let mut most_lines = 0;
    for entry in entries.iter().rev() {
        match entry {
            Entry::Progress(line) if line.level == Level::Printed && (has_logger || is_of_a_stack(line.text)) => {}
            Entry::Progress(line) => {
                let lines = lines_of.entry(line.process).or_default();
                *lines += 1;
                all_lines += 1;
                // The process that takes requests goes on accepting them while its engine is stuck.
                if !line.text.contains("HTTP/1.1") {
                    most_lines = most_lines.max(*lines);
                }
            }
            Entry::Error(error) => {
                let own_lines = match error.process {
                    "" => all_lines,
                    process => lines_of.get(process).copied().unwrap_or(0),
                };
                candidates.push(Candidate { error, own_lines, most_lines });
            }
        }
    }
    candidates.reverse();
    candidates
}

/// A line of a stack dump from PyTorch, Python, gdb or the C library.
fn is_of_a_stack(text: &str) -> bool {
    ["frame #", "Thread 0x", "#", "[", "/"].iter().any(|start| text.starts_with(start))
}

fn describe(error: &LoggedError, log: &[String], lines: &[Line]) -> Cause {
    let mut real = error.real_messages();
    let first = real.next().unwrap_or(&error.messages[0]);
    // The first exception of a chain may be a bare `KeyError`, which only the last one explains.
    let detail = first.split_once(": ").map_or(first.as_str(), |(_, detail)| detail);
    let text = match real.next_back() {
        Some(last) if !last.ends_with(detail) => format!("{}, which led to {}", whole_words(first), whole_words(last)),
        _ => whole_words(first),
    };
    let end = log.len().min(error.end + 1 + if error.is_raised { 0 } else { LINES_AFTER });
    // Several ranks print their tracebacks into each other's.
    let process = lines[error.end].process;
    let is_shown = |index: &usize| process.is_empty() || lines[*index].process == process;
    let shown = (0..end).filter(is_shown).map(|index| &log[index]);
    Cause { text, excerpt: excerpt::last_of(shown) }
}

/// Shortens a message between words, since half of a name or a key would get past the mask.
fn whole_words(message: &str) -> String {
    let mut words = Vec::new();
    let mut chars = 0;
    for word in message.split_whitespace() {
        chars += word.chars().count() + 1;
        if chars > MESSAGE_CHARS {
            words.push("…");
            break;
        }
        words.push(word);
    }
    words.join(" ")
}
