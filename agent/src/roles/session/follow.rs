//! Sends a run's journal as it grows. It polls, which also works where the home is on NFS.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::io::{ErrorKind, Seek, SeekFrom};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use valctl_proto::event::{Event, is_sha256};
use valctl_proto::message::{Following, Reply};
use valctl_proto::record;

use super::job_watch::JobWatch;
use super::{Session, submit};
use crate::os::clock::wait_until;
use crate::os::files::open_plain;
use crate::roles::{finalize, watchdog};
use crate::state::journal::Reader;
use crate::state::layout::RunDir;
use crate::supervisor;

const LIVENESS_EVERY: Duration = Duration::from_millis(500);
const SLOWEST_POLL: Duration = Duration::from_millis(20);
/// On a cluster each look is a request to a file server.
const SLOWEST_SHARED_POLL: Duration = Duration::from_millis(100);

/// A record that stays incomplete for longer is damaged.
const LONGEST_WRITE: Duration = Duration::from_secs(5);

/// The outputs that need not be sent, or not from their start.
struct Delivered {
    whole: HashSet<String>,
    begun: BTreeMap<String, u64>,
}

fn has_a_trace(run: &RunDir) -> bool {
    run.is_submitted() || run.journal_bytes() > 0
}

/// A run that waits writes nothing. If its last record is damaged, nobody learns what it waits for.
fn is_stuck_behind_damage(run: &RunDir, read_to: u64) -> bool {
    let Ok(journal) = fs::metadata(run.journal()) else { return false };
    let is_still = || journal.modified().is_ok_and(|at| at.elapsed().is_ok_and(|age| age > LONGEST_WRITE));
    journal.len() != read_to && is_still() && run.open_processes().is_empty()
}

/// The next records, once a power cut would leave them.
fn read_durably(run: &RunDir, reader: &mut Reader) -> Result<Vec<u8>> {
    // Opened anew each time, since NFS promises fresh data only then.
    let file = match open_plain(&run.journal()) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        opened => opened.context("cannot read the run's journal")?,
    };
    let bytes = reader.read(&file)?;
    if !bytes.is_empty() {
        file.sync_data()?;
    }
    Ok(bytes)
}

impl Session {
    pub(super) fn follow(&mut self, Following { run, after, live, received, give_up }: Following) -> Result<Reply> {
        let run = &self.state.run(&run)?;
        if give_up && after.seq == 0 && !has_a_trace(run) {
            submit::give_up_unless_arrived(run)?;
        }
        let mut job = run.intact_meta()?.is_some_and(|meta| meta.is_scheduled()).then(|| JobWatch::new(live));
        // If the run cannot be ended, what it has journalled still goes first.
        let mut ending = finalize::if_dead(run);
        finalize::settle(&self.state)?;
        let slowest = if job.is_some() { SLOWEST_SHARED_POLL } else { SLOWEST_POLL };
        if let Some(job) = &mut job {
            self.report_job(run, job)?;
        }
        let known = run.journal_bytes();
        let mut reader = Reader::after(after);
        let mut delivered = Delivered { whole: HashSet::new(), begun: received };
        let mut checked = Instant::now();
        let mut active = Instant::now();
        let mut evicted = false;
        loop {
            let over = run.has_ended();
            let bytes = read_durably(run, &mut reader)?;
            let mut pause = Duration::ZERO;
            if !bytes.is_empty() {
                self.send_records(run, &bytes, reader.cursor.offset, &mut delivered)?;
                active = Instant::now();
            } else if !has_a_trace(run) {
                if give_up {
                    finalize::finalize_blindly(run)?;
                }
                return Ok(Reply::NoSuchRun);
            } else if over {
                wait_until_gone(run, job.as_ref());
                return Ok(Reply::Over);
            } else if job.is_none() && !evicted && is_stuck_behind_damage(run, reader.cursor.offset) {
                evicted = true;
                let _ = fs::write(run.file(watchdog::CAUSE), "its journal on the host is damaged");
                supervisor::evict_runner(run, Duration::ZERO);
            } else if !live || ending.is_err() {
                return ending.map(|()| Reply::Done);
            } else {
                pause = (active.elapsed() / 8).clamp(Duration::from_millis(1), slowest);
                match &mut job {
                    Some(job) if active.elapsed() > LIVENESS_EVERY => self.report_job(run, job)?,
                    None if checked.elapsed() > LIVENESS_EVERY => {
                        ending = finalize::if_dead(run);
                        checked = Instant::now();
                    }
                    _ => {}
                }
            }
            let has_caught_up = !live && !over && !bytes.is_empty() && reader.cursor.offset >= known;
            if self.wire.has_request(pause)? || has_caught_up {
                return Ok(Reply::Done);
            }
        }
    }

    fn report_job(&mut self, run: &RunDir, job: &mut JobWatch) -> Result<()> {
        if let Some(reason) = job.poll(run)? {
            self.wire.send(&Reply::Pending { reason }, &[])?;
        }
        Ok(())
    }

    /// Sends records, each after the outputs that it names. `end` is the offset that follows `bytes`.
    fn send_records(&mut self, run: &RunDir, bytes: &[u8], end: u64, delivered: &mut Delivered) -> Result<()> {
        let mut from = 0;
        let mut to = 0;
        for record in record::records(bytes) {
            let names_outputs = record.kind() == "sample" && memchr::memmem::find(record.json, b"\"sha256\"").is_some();
            if let Some(Ok(Event::Sample(sample))) = names_outputs.then(|| record.event()) {
                for sha256 in sample.digests().filter(|sha| delivered.whole.insert(sha.to_string())) {
                    // Earlier records go first, so that a link that keeps failing still makes headway.
                    if from < to {
                        self.wire.send(&Reply::Records { end: end - (bytes.len() - to) as u64 }, &bytes[from..to])?;
                        from = to;
                    }
                    self.send_output(run, sha256, delivered.begun.remove(sha256).unwrap_or(0))?;
                }
            }
            to += record.size();
        }
        Ok(self.wire.send(&Reply::Records { end }, &bytes[from..])?)
    }

    /// Sends an output from the offset `from`. One that was deleted here is skipped, and the workstation reports it.
    pub(super) fn send_output(&mut self, run: &RunDir, sha256: &str, from: u64) -> Result<()> {
        let opened = is_sha256(sha256).then(|| open_plain(&run.artifact(sha256)));
        let Some(Ok(mut file)) = opened else { return Ok(()) };
        if from <= file.metadata()?.len() {
            file.seek(SeekFrom::Start(from))?;
            self.wire.send_file(file, |last| Reply::Artifact { sha256: sha256.to_owned(), last })?;
        }
        Ok(())
    }
}

/// Lets finalize release the queue and exit, so that nothing of the run is left when we say it ended.
fn wait_until_gone(run: &RunDir, job: Option<&JobWatch>) {
    if let Some(job) = job {
        job.wait_until_gone(run);
    } else if let Ok(life) = run.life() {
        wait_until(Duration::from_secs(2), || life.try_lock_shared().is_ok());
    }
}
