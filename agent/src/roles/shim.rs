//! The parent of one server or command. It spools the output, records the exit, and leaves no descendant behind.
//!
//! When the runner goes, it stops them all. It needs nothing from the runner for that, so a server's last words
//! survive.

use std::fs::File;
use std::io::{PipeReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Signal, WaitOptions};
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};
use valctl_proto::event::Exit;

use crate::os::files::{read_json, write_json};
use crate::os::handoff::{self, ProcessSetup};
use crate::os::mask::Masker;
use crate::os::tree::{ProcessId, Table};
use crate::state::layout::{CHILD_ID, EXIT, SHIM_ID, SPOOL};
use crate::supervisor::{GRACE, strays};

/// A shim makes this file when it is told to stop, before it passes that on. So whoever sees its server go can tell why.
pub const TOLD_TO_STOP: &str = "told-to-stop";
/// The time between SIGTERM and SIGKILL, for workers whose main process has gone.
const ORPHAN_GRACE: Duration = Duration::from_secs(2);
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

#[derive(Serialize, Deserialize)]
pub struct Spec {
    pub argv: Vec<String>,
    pub workdir: PathBuf,
    pub log_limit: u64,
    /// See [`strays::mark_of`].
    pub mark: u64,
}

pub fn main(spec_path: &Path) -> Result<()> {
    let dir = spec_path.parent().context("no folder")?;
    let spec: Spec = read_json(spec_path)?;
    strays::set_mark(spec.mark);
    let _ = rustix::process::setsid();
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    let stop = Arc::new(AtomicBool::new(false));
    let (alarm, bell) = UnixStream::pair()?;
    for signal in [SIGTERM, SIGINT, SIGHUP] {
        signal_hook::flag::register(signal, stop.clone())?;
    }
    for signal in [SIGTERM, SIGINT, SIGHUP, SIGCHLD] {
        signal_hook::low_level::pipe::register(signal, bell.try_clone()?)?;
    }
    alarm.set_nonblocking(true)?;
    write_json(&dir.join(SHIM_ID), &ProcessId::own())?;

    let (setup, runner) = handoff::collect(dir)?;
    runner.set_nonblocking(true)?;
    let file = File::options().append(true).open(dir.join(SPOOL))?;
    let mut spool = Spool {
        file,
        masker: Masker::new(setup.secrets.values().chain(setup.typed.masked_in_logs())),
        runner,
        limit: spec.log_limit,
        size: 0,
        trouble: None,
    };
    let started = Instant::now();
    let exit = match spawn(&spec, &setup) {
        Ok((pid, output)) => {
            let _ = write_json(&dir.join(CHILD_ID), &ProcessId::of(pid));
            let exit = watch(dir, pid, started, output, &alarm, &stop, &mut spool);
            Exit { trouble: spool.trouble.take(), ..exit }
        }
        Err(error) => Exit { trouble: Some(format!("{error:#}")), ..Exit::default() },
    };
    write_json(&dir.join(EXIT), &exit)
}

fn spawn(spec: &Spec, setup: &ProcessSetup) -> Result<(u32, PipeReader)> {
    // A unit starts with 1024 open files, too few for a server under load.
    crate::os::machine::raise_file_limit();
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(setup.umask));
    let (program, args) = spec.argv.split_first().context("has no command")?;
    let (reader, writer) = std::io::pipe()?;
    rustix::io::ioctl_fionbio(&reader, true)?;
    let mut command = Command::new(setup.typed.put_back(program));
    command.args(args.iter().map(|word| setup.typed.put_back(word)));
    command.current_dir(&spec.workdir).env_clear().envs(setup.env.iter().cloned());
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).process_group(0);
    let child =
        command.spawn().with_context(|| format!("could not start `{program}` (check the command and `venv`)"))?;
    Ok((child.id(), reader))
}

/// Returns when no descendant is left.
fn watch(
    dir: &Path,
    main: u32,
    started: Instant,
    output: PipeReader,
    mut alarm: &UnixStream,
    stop: &AtomicBool,
    spool: &mut Spool,
) -> Exit {
    let mut output = Some(output);
    let mut exit = Exit::default();
    let mut kill_at = None::<Instant>;
    let mut buffer = vec![0; 64 << 10];
    loop {
        let mut waits = vec![PollFd::new(&alarm, PollFlags::IN)];
        waits.extend(output.as_ref().map(|output| PollFd::new(output, PollFlags::IN)));
        waits.extend(kill_at.is_none().then(|| PollFd::new(&spool.runner, PollFlags::RDHUP)));
        let _ = poll(&mut waits, kill_at.map(|_| &TICK));
        if kill_at.is_none() && waits.last().is_some_and(|runner| !runner.revents().is_empty()) {
            stop.store(true, Ordering::Relaxed);
        }
        let _ = alarm.read(&mut buffer);
        match output.as_mut().map(|output| output.read(&mut buffer)) {
            Some(Ok(0)) => output = None,
            Some(Ok(len)) => spool.add(&buffer[..len]),
            _ => {}
        }

        let childless = loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid.as_raw_pid() as u32 == main => {
                    let wall_s = Some(started.elapsed().as_secs_f64());
                    exit = Exit {
                        code: status.exit_status(),
                        signal: status.terminating_signal(),
                        wall_s,
                        ..Exit::default()
                    };
                }
                Ok(Some(_)) => {}
                other => break other.err() == Some(Errno::CHILD),
            }
        };
        if childless {
            while spool.trouble.is_none()
                && let Some(output) = &mut output
                && let Ok(len @ 1..) = output.read(&mut buffer)
            {
                spool.add(&buffer[..len]);
            }
            spool.finish();
            return exit;
        }

        let orphaned = exit.wall_s.is_some();
        if orphaned || stop.load(Ordering::Relaxed) || spool.trouble.is_some() {
            if kill_at.is_none() {
                if !orphaned && stop.load(Ordering::Relaxed) {
                    let _ = File::create(dir.join(TOLD_TO_STOP));
                }
                signal_descendants(Signal::TERM);
            }
            let due = Instant::now() + if orphaned { ORPHAN_GRACE } else { GRACE };
            let due = kill_at.map_or(due, |earlier| earlier.min(due));
            kill_at = Some(due);
            if due <= Instant::now() {
                signal_descendants(Signal::KILL);
            }
        }
    }
}

fn signal_descendants(signal: Signal) {
    for process in Table::read().family(ProcessId::own()).into_iter().skip(1) {
        let _ = process.signal(signal);
    }
}

struct Spool {
    file: File,
    masker: Masker,
    /// Gets a byte after each write, so that the runner need not poll.
    runner: UnixStream,
    limit: u64,
    size: u64,
    trouble: Option<String>,
}

impl Spool {
    fn add(&mut self, chunk: &[u8]) {
        let mut masked = Vec::with_capacity(chunk.len());
        self.masker.feed(chunk, &mut masked);
        self.write(&masked);
    }

    fn finish(&mut self) {
        let mut rest = Vec::new();
        self.masker.finish(&mut rest);
        self.write(&rest);
    }

    fn write(&mut self, bytes: &[u8]) {
        if self.trouble.is_some() {
            return;
        }
        let fits = &bytes[..bytes.len().min((self.limit - self.size) as usize)];
        self.size += fits.len() as u64;
        if let Err(error) = self.file.write_all(fits) {
            self.trouble = Some(format!("was stopped because its log could not be written: {error}"));
        } else if fits.len() < bytes.len() {
            let limit = self.limit;
            self.trouble =
                Some(format!("was stopped for printing more than {limit} bytes; quieten it or raise `limits.log`"));
        }
        let _ = self.runner.write(&[0]);
    }
}
