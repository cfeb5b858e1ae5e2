//! Reduces a log to its errors, and to the lines which show that a process went on working.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;

use super::line::{Level, Line};
use crate::text::regex;

/// How many lines of an exception's message are read.
const MESSAGE_LINES: usize = 4;

/// The line that ends a traceback.
static EXCEPTION: LazyLock<Regex> = LazyLock::new(|| regex(r"^(?:[\w<>]+\.)*(?:_*[A-Z]\w*|\w*error)(?::|$)"));
/// An end that has no traceback: a failed assertion, an uncaught exception in C++, a panic or a fatal signal.
static FATAL: LazyLock<Regex> = LazyLock::new(|| {
    regex(concat!(
        r"^[\w.]*(?:Error|Exception): |^Fatal Python error: |^ +what\(\): |^panic: |^thread .* panicked at",
        r"|Assertion .* failed|ASSERT\(.*\) failed",
    ))
});
/// An error that is printed without a logger, as in `vllm: error: unrecognized arguments`.
static PRINTED_ERROR: LazyLock<Regex> =
    LazyLock::new(|| regex(r"^(?:\S+(?: \S+){0,2}: |\w+ )?(?i:error|fatal)(?::| while | loading )|: not found$"));
/// What a process says while it ends, and its answers to valctl's polls and to requests that failed.
static NO_PROGRESS: LazyLock<Regex> = LazyLock::new(|| {
    regex(r#"(?i)shut(?:ting)? ?down|\b(?:exit|terminat|clean|abort|kill|crash|finished server)|"GET /|HTTP/1.1" 5"#)
});
/// What a process says when another one has gone, or has the real error.
static AFTERMATH: LazyLock<Regex> = LazyLock::new(|| {
    regex(concat!(
        r"(?i)root cause|\b(?:died|dead|sigquit|exited unexpectedly)\b|initialization failed due to|connection (?:closed|reset) by",
        r"|^[\w.]*(?:(?:EngineDead|ChildFailed|EOF|BrokenPipe|Cancelled)Error|SystemExit|KeyboardInterrupt)\b",
    ))
});

pub fn is_aftermath(text: &str) -> bool {
    AFTERMATH.is_match(text)
}

pub enum Entry<'a> {
    Error(LoggedError<'a>),
    Progress(Line<'a>),
}

pub struct LoggedError<'a> {
    pub process: &'a str,
    /// Its message or, for a chain of exceptions, each one's from the first.
    pub messages: Vec<String>,
    /// An exception or a fatal error, and not merely a line at the level of errors.
    pub is_raised: bool,
    /// The index of the line that ends the last of its messages that is not aftermath.
    pub end: usize,
}

impl LoggedError<'_> {
    pub fn real_messages(&self) -> impl DoubleEndedIterator<Item = &String> {
        self.messages.iter().filter(|message| !is_aftermath(message))
    }

    pub fn is_real(&self) -> bool {
        self.real_messages().next().is_some()
    }

    pub fn is_real_exception(&self) -> bool {
        self.is_raised && self.is_real()
    }
}

/// Where a process is in printing an error.
#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Outside,
    Traceback,
    /// After so many lines of an exception's message.
    Message(usize),
}

#[derive(Default)]
struct Process<'a> {
    place: Place,
    /// Its last error, as an index of the entries, until it logs something else.
    error: Option<usize>,
    /// The next exception follows from the last.
    is_chained: bool,
    /// Python has said that it ignores the next exception.
    is_ignored: bool,
    /// The last line of code in its traceback.
    code: &'a str,
}

pub fn read<'a>(lines: &[Line<'a>]) -> Vec<Entry<'a>> {
    let mut entries = Vec::new();
    let mut processes = HashMap::<&str, Process>::new();
    // SGLang names the rank only on a traceback's first line.
    let mut last_named = "";
    for (index, mut line) in lines.iter().copied().enumerate() {
        // The stacks of an abort say where it was, and not why. What comes after them follows from it.
        if line.text.starts_with("Fatal Python error: Aborted") {
            break;
        }
        if line.level == Level::Info && opens_a_traceback(line.text) {
            last_named = line.process;
        } else if line.level != Level::Printed {
            last_named = "";
        } else if line.process.is_empty() {
            line.process = last_named;
        }
        if !line.text.trim().is_empty() {
            processes.entry(line.process).or_default().read(line, index, &mut entries);
        }
    }
    entries
}

fn opens_a_traceback(text: &str) -> bool {
    text.ends_with("Traceback (most recent call last):")
}

impl<'a> Process<'a> {
    fn read(&mut self, line: Line<'a>, index: usize, entries: &mut Vec<Entry<'a>>) {
        // The tracebacks of an exception group are drawn in a box.
        let text = line.text.trim_start().strip_prefix("| ").unwrap_or(line.text);
        let line = Line { text, ..line };
        if line.level == Level::Warning {
            if text.contains("unexpectedly") && is_aftermath(text) {
                self.add_error_line(line, index, entries);
            }
        } else if opens_a_traceback(text) {
            self.place = Place::Traceback;
        } else if text.starts_with("The above exception was") || text.starts_with("During handling of the above") {
            self.is_chained = true;
            self.place = Place::Outside;
        } else if text.starts_with("Exception ignored") {
            self.is_ignored = true;
        } else if self.place == Place::Traceback && line.is_indented() {
            if text.contains(char::is_alphanumeric) {
                self.code = text.trim();
            }
        } else if (self.place == Place::Traceback && EXCEPTION.is_match(text)) || is_fatal(line) {
            self.add_exception(line, index, entries);
        } else if !self.continue_message(line, index, entries) {
            self.add_other(line, index, entries);
        }
    }

    fn last_error<'e>(&self, entries: &'e mut [Entry<'a>]) -> Option<&'e mut LoggedError<'a>> {
        match &mut entries[self.error?] {
            Entry::Error(error) => Some(error),
            Entry::Progress(_) => None,
        }
    }

    fn add_exception(&mut self, line: Line<'a>, index: usize, entries: &mut Vec<Entry<'a>>) {
        let had_traceback = self.place == Place::Traceback;
        let is_chained = std::mem::take(&mut self.is_chained);
        self.place = Place::Message(1);
        if std::mem::take(&mut self.is_ignored) || (is_chained && self.error.is_none()) {
            self.error = None;
            return;
        }
        let mut message = line.text.trim().trim_start_matches("what():").trim_start().to_owned();
        if had_traceback && !message.contains(':') {
            message = format!("{message} at `{}`", self.code);
        }
        if let Some(error) = self.last_error(entries) {
            // An error line just before a traceback is its title.
            if !error.is_raised && had_traceback && error.is_real() {
                error.messages.clear();
                error.is_raised = true;
            }
            if error.messages.is_empty() || is_chained {
                if error.messages.is_empty() || !is_aftermath(&message) {
                    error.end = index;
                }
                error.messages.push(message);
                return;
            }
        }
        self.error = Some(entries.len());
        let messages = vec![message];
        entries.push(Entry::Error(LoggedError { process: line.process, messages, is_raised: true, end: index }));
    }

    /// Adds the line to the exception before it, if it is indented or follows a colon.
    fn continue_message(&mut self, line: Line<'a>, index: usize, entries: &mut [Entry<'a>]) -> bool {
        let Place::Message(read) = self.place else { return false };
        self.place = Place::Outside;
        let Some(error) = self.last_error(entries) else { return false };
        let Some(message) = error.messages.last_mut() else { return false };
        let continues = line.is_indented() || message.ends_with(':');
        if !continues || line.level == Level::Info || read == MESSAGE_LINES {
            return false;
        }
        *message = format!("{message} {}", line.text.trim());
        error.end = index;
        self.place = Place::Message(read + 1);
        true
    }

    fn add_other(&mut self, line: Line<'a>, index: usize, entries: &mut Vec<Entry<'a>>) {
        if line.is_indented() && line.level != Level::Info {
            return;
        }
        let is_after_an_exception = self.last_error(entries).is_some_and(|error| error.is_raised);
        match line.level {
            // This is the rest of a long message, and a chain may go on after it.
            Level::Error if is_after_an_exception => {}
            Level::Error => self.add_error_line(line, index, entries),
            Level::Printed if PRINTED_ERROR.is_match(line.text) => self.add_error_line(line, index, entries),
            Level::Info if is_aftermath(line.text) && !has_a_quote(line.text) => {
                self.add_error_line(line, index, entries)
            }
            _ => {
                if line.level == Level::Info || !is_after_an_exception {
                    self.error = None;
                }
                if !NO_PROGRESS.is_match(line.text) {
                    entries.push(Entry::Progress(line));
                }
            }
        }
    }

    fn add_error_line(&mut self, line: Line<'a>, index: usize, entries: &mut Vec<Entry<'a>>) {
        self.error = Some(entries.len());
        let messages = vec![line.text.trim().to_owned()];
        entries.push(Entry::Error(LoggedError { process: line.process, messages, is_raised: false, end: index }));
    }
}

/// A server may log each request's prompt, which can say anything.
fn has_a_quote(text: &str) -> bool {
    text.contains(['\'', '"'])
}

/// An ordinary record may quote anything, such as a prompt.
fn is_fatal(line: Line) -> bool {
    line.level != Level::Info && FATAL.is_match(line.text)
}
