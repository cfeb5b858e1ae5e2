//! `logs`.

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::Notify;
use valctl_proto::source::build_name;

use super::args::Logs;
use super::runs::follower;
use crate::app::App;
use crate::document::suggestion;
use crate::error::{Exit, usage};
use crate::plan::is_named;
use crate::run::catch_up;
use crate::store::{Entry, LogCursor, Selection, Store};
use crate::terminal::{self, say};
use crate::text::Lines;

/// How often a pipe is shown the state of a line that is still being redrawn.
const REDRAW: Duration = Duration::from_millis(500);

struct Printer<'a> {
    store: &'a Store,
    options: &'a Logs,
    json: bool,
    cursor: LogCursor,
    /// The variant or step being printed, if it is wanted.
    source: Option<String>,
    lines: Lines,
    /// The unfinished line as it was last shown, and when.
    shown: Option<(String, Instant)>,
    unwritten: Vec<u8>,
}

pub async fn logs(app: &App, options: Logs) -> Result<Exit> {
    let store = app.store().await?;
    let run = store.find_run(&options.run).await?.id;
    let job = store.plan(run).await?.plan.job;
    let builds: Vec<String> = job.commits().iter().map(|commit| build_name(&commit.hash)).collect();
    let own = job.steps.iter().map(|step| &step.name).chain(job.variants.iter().map(|variant| &variant.name));
    let names: Vec<&String> = own.chain(&builds).collect();
    if let Some(wanted) = options.variant.as_ref().filter(|wanted| !names.iter().any(|name| is_named(name, wanted))) {
        return Err(usage(format!("run {run} has no variant or step `{wanted}`; {}", suggestion(wanted, names))));
    }
    let mut printer = Printer {
        store,
        options: &options,
        json: app.json,
        cursor: LogCursor::after(run, 0),
        source: None,
        lines: Lines::default(),
        shown: None,
        unwritten: Vec::new(),
    };
    if options.follow {
        printer.print_new().await?;
        let mut follower = follower(app, &run.to_string()).await?;
        let news = Notify::new();
        let open = !follower.run.state.has_ended();
        let ended = std::cell::Cell::new(false);
        let following = async {
            let mut ring = |_: &[Entry]| {
                news.notify_one();
                false
            };
            let followed = if open { follower.follow(&mut ring).await } else { Ok(()) };
            ended.set(true);
            news.notify_one();
            followed
        };
        let printing = async {
            while !ended.get() {
                printer.print_new().await?;
                printer.show_unfinished()?;
                printer.flush().await?;
                let _ = tokio::time::timeout(REDRAW / 2, news.notified()).await;
            }
            Ok(())
        };
        tokio::try_join!(following, printing)?;
    }
    catch_up::catch_up(app, &Selection { id: Some(run), ..Selection::default() }).await?;
    printer.print_new().await?;
    printer.end_process()?;
    printer.flush().await?;
    Ok(Exit::Done)
}

fn emit(out: &mut dyn Write, json: bool, source: &str, line: &str) -> std::io::Result<()> {
    if json {
        writeln!(out, "{}", serde_json::json!({ "source": source, "line": line }))
    } else {
        out.write_all(line.as_bytes()).and_then(|()| out.write_all(b"\n"))
    }
}

impl Printer<'_> {
    fn redraws(&self) -> bool {
        !self.json && std::io::stdout().is_terminal()
    }

    /// Writes on another thread: a paused reader must not halt following, which may hold the database's write lock.
    async fn flush(&mut self) -> Result<()> {
        let bytes = std::mem::take(&mut self.unwritten);
        tokio::task::spawn_blocking(move || terminal::write(|out| out.write_all(&bytes))).await?
    }

    async fn print_new(&mut self) -> Result<()> {
        loop {
            let chunks = self.cursor.next(self.store).await?;
            if chunks.is_empty() {
                return Ok(());
            }
            for chunk in chunks {
                if let Some(name) = chunk.begins {
                    self.end_process()?;
                    self.flush().await?;
                    let wanted = self.options.variant.as_ref().is_none_or(|wanted| is_named(&name, wanted));
                    if wanted && !self.json && !self.options.raw {
                        say(&format!("==> {name} <=="));
                    }
                    self.source = wanted.then_some(name);
                }
                self.print(|lines, line| lines.feed(&chunk.bytes, line), &chunk.bytes)?;
            }
            self.flush().await?;
        }
    }

    fn print(&mut self, produce: impl FnOnce(&mut Lines, &mut dyn FnMut(&str)), raw: &[u8]) -> Result<()> {
        let json = self.json;
        let redraws = self.redraws();
        let Some(source) = &self.source else { return Ok(()) };
        let out = &mut self.unwritten;
        if self.options.raw {
            return Ok(out.write_all(raw)?);
        }
        let mut written = Ok(());
        produce(&mut self.lines, &mut |line| match self.shown.take() {
            _ if written.is_err() => {}
            Some(_) if redraws => written = writeln!(out, "\r\x1b[K{line}"),
            Some((shown, _)) if shown == line => {}
            _ => written = emit(out, json, source, line),
        });
        Ok(written?)
    }

    fn end_process(&mut self) -> Result<()> {
        let last_line = |lines: &mut Lines, line: &mut dyn FnMut(&str)| {
            if let Some(last) = std::mem::take(lines).pending() {
                line(&last);
            }
        };
        self.print(last_line, &[])
    }

    /// Shows the line that is still unfinished, since a progress bar may not end its line for minutes.
    fn show_unfinished(&mut self) -> Result<()> {
        let redraws = self.redraws();
        if !redraws && !self.lines.is_redrawn() {
            return Ok(());
        }
        let Some(pending) = self.lines.pending() else { return Ok(()) };
        let Some(source) = &self.source else { return Ok(()) };
        let is_due = match &self.shown {
            Some((shown, at)) => *shown != pending && (redraws || at.elapsed() >= REDRAW),
            None => true,
        };
        if is_due {
            let out = &mut self.unwritten;
            if redraws {
                write!(out, "\r\x1b[K{pending}")?
            } else {
                emit(out, self.json, source, &pending)?
            }
            self.shown = Some((pending, Instant::now()));
        }
        Ok(())
    }
}
