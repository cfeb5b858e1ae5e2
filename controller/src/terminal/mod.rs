//! Standard output for data, standard error for the rest, and questions for a person.

mod colour;

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::sync::{LazyLock, Mutex, MutexGuard};

use anyhow::Result;
use indicatif::{MultiProgress, ProgressDrawTarget};
use serde::Serialize;

use crate::error::OutputClosed;
use crate::text::{printable, steers};

/// Live lines at the bottom of the terminal. Everything else is printed around them.
pub static LIVE: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
static ON_INTERRUPT: Mutex<BTreeMap<i64, String>> = Mutex::new(BTreeMap::new());
static QUESTION: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// While a question is open, other runs' messages wait here, so that they cannot scroll it away.
static UNSAID: Mutex<Option<Vec<String>>> = Mutex::new(None);

fn unsaid() -> MutexGuard<'static, Option<Vec<String>>> {
    UNSAID.lock().expect("no panic under this lock")
}

pub fn say(text: &str) {
    match &mut *unsaid() {
        Some(later) => later.push(text.to_owned()),
        None => LIVE.suspend(|| {
            let _ = writeln!(io::stderr(), "{}", colour::painted(text, console::colors_enabled_stderr()));
        }),
    }
}

fn catch_up() {
    let later = unsaid().take();
    for text in later.iter().flatten() {
        say(text);
    }
}

/// Sets what Ctrl-C says of that run.
pub fn on_interrupt(run: i64, text: String) {
    ON_INTERRUPT.lock().expect("no panic under this lock").insert(run, text);
}

pub fn forget_interrupt(run: i64) {
    ON_INTERRUPT.lock().expect("no panic under this lock").remove(&run);
}

pub fn say_interrupted() {
    let _ = LIVE.clear();
    catch_up();
    say("");
    for text in ON_INTERRUPT.lock().expect("no panic under this lock").values() {
        say(text);
    }
}

pub fn write(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = io::BufWriter::with_capacity(64 << 10, io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(OutputClosed.into()),
        written => Ok(written?),
    }
}

/// Prints a result. A reader that leaves early must not turn a failed run's exit code into 0, so that is no error here.
fn print_with(print: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    write(print).or_else(|error| if error.is::<OutputClosed>() { Ok(()) } else { Err(error) })
}

pub fn print(text: &str) -> Result<()> {
    print_with(|out| writeln!(out, "{}", colour::painted(text.trim_end(), console::colors_enabled())))
}

/// How many columns results may take. A pipe or a file gets 100.
pub fn width() -> usize {
    let asked = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    let measured = console::Term::stdout().size_checked().map(|(_, columns)| usize::from(columns));
    asked.or(measured).unwrap_or(100).clamp(40, 160)
}

#[derive(Serialize)]
pub struct Versioned<T> {
    schema: u32,
    #[serde(flatten)]
    data: T,
}

pub fn versioned<T: Serialize>(data: T) -> Versioned<T> {
    Versioned { schema: 1, data }
}

/// Passes JSON on with every character escaped that could steer a terminal. JSON itself asks that only for ASCII's.
pub struct Escaping<W>(pub W);

impl<W: Write> Write for Escaping<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for piece in str::from_utf8(bytes).map_err(io::Error::other)?.split_inclusive(steers) {
            match piece.char_indices().next_back().filter(|&(_, last)| steers(last)) {
                Some((at, last)) => write!(self.0, "{}\\u{:04x}", &piece[..at], u32::from(last))?,
                None => self.0.write_all(piece.as_bytes())?,
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

pub fn print_json(data: impl Serialize) -> Result<()> {
    print_with(|out| {
        serde_json::to_writer_pretty(Escaping(&mut *out), &versioned(data))?;
        writeln!(out)
    })
}

/// Whether a person can both see a question and answer it.
pub fn is_attended() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// The terminal is one questioner's for as long as this lives.
pub struct Floor {
    _turn: tokio::sync::MutexGuard<'static, ()>,
}

impl Floor {
    fn new(_turn: tokio::sync::MutexGuard<'static, ()>) -> Self {
        *unsaid() = Some(Vec::new());
        let _ = LIVE.clear();
        LIVE.set_draw_target(ProgressDrawTarget::hidden());
        Floor { _turn }
    }

    pub async fn take() -> Self {
        Floor::new(QUESTION.lock().await)
    }

    pub fn take_if_free() -> Option<Self> {
        QUESTION.try_lock().ok().map(Floor::new)
    }
}

impl Drop for Floor {
    fn drop(&mut self) {
        LIVE.set_draw_target(ProgressDrawTarget::stderr());
        catch_up();
    }
}

async fn converse<T: Send + 'static>(talk: impl FnOnce() -> Option<T> + Send + 'static) -> Option<T> {
    if !is_attended() {
        return None;
    }
    let _floor = Floor::take().await;
    tokio::task::spawn_blocking(talk).await.ok()?
}

/// True only if `yes` is typed at a terminal after the question was shown. No pipe or file can say so.
pub async fn confirm(question: String) -> bool {
    let read_answer = move || {
        rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush).ok()?;
        write!(io::stderr(), "{} Type yes to agree: ", printable(&question)).ok()?;
        let mut line = String::new();
        io::stdin().read_line(&mut line).ok()?;
        Some(line)
    };
    converse(read_answer).await.is_some_and(|line| line.ends_with('\n') && line.trim() == "yes")
}

pub async fn passphrase(prompt: String) -> Option<String> {
    converse(move || rpassword::prompt_password(printable(&prompt)).ok()).await
}
