//! The append-only journal of a run: one writer at a time, any number of readers.

mod reader;

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use valctl_proto::event::Event;
use valctl_proto::frame::CHUNK;
use valctl_proto::record::{self, MAX_RECORD, Record};

use crate::os::clock::Clock;
pub use reader::Reader;

/// How long small records are held, so that several can be written and synced together.
const GATHER: Duration = Duration::from_millis(10);
/// Unwritten bytes above which logs and new requests wait for the disk.
const BACKLOG: usize = 2 << 20;
const LOG_CHUNK: usize = 256 << 10;
/// A disk that keeps a writer waiting for longer counts as failed.
const DISK_PATIENCE: Duration = Duration::from_secs(300);

#[derive(Default)]
struct Pending {
    bytes: Vec<u8>,
    last_seq: u64,
    synced_seq: u64,
    /// Someone waits in [`Journal::sync`].
    hurry: bool,
    failure: Option<String>,
}

struct Shared {
    pending: Mutex<Pending>,
    changed: Condvar,
}

#[derive(Clone)]
pub struct Journal {
    shared: Arc<Shared>,
    pub clock: Clock,
}

impl Journal {
    /// Opens a journal to add to it, showing `visit` its intact records and cutting off what follows the last.
    /// Without `clock`, time goes on from the last record.
    pub fn open(path: &Path, clock: Option<Clock>, mut visit: impl FnMut(Record)) -> Result<Self> {
        let file = File::options().read(true).append(true).create(true).open(path);
        let file = file.with_context(|| format!("cannot open {}", path.display()))?;
        let mut reader = Reader::default();
        let mut last_us = 0;
        loop {
            let bytes = reader.read(&file)?;
            if bytes.is_empty() {
                break;
            }
            for record in record::records(&bytes) {
                last_us = record.t_us;
                visit(record);
            }
        }
        file.set_len(reader.cursor.offset)?;
        let last_seq = reader.cursor.seq;
        let pending = Pending { last_seq, synced_seq: last_seq, ..Pending::default() };
        let clock = clock.unwrap_or_else(|| Clock::reading(last_us));
        let journal =
            Journal { shared: Arc::new(Shared { pending: Mutex::new(pending), changed: Condvar::new() }), clock };
        let writer = journal.clone();
        std::thread::spawn(move || writer.write_out(file));
        Ok(journal)
    }

    fn pending(&self) -> MutexGuard<'_, Pending> {
        self.shared.pending.lock().expect("no journal code panics")
    }

    fn wait_for_disk(&self, blocked: impl Fn(&Pending) -> bool) -> MutexGuard<'_, Pending> {
        let blocked = |pending: &mut Pending| pending.failure.is_none() && blocked(pending);
        let (mut pending, wait) = self
            .shared
            .changed
            .wait_timeout_while(self.pending(), DISK_PATIENCE, blocked)
            .expect("no journal code panics");
        if wait.timed_out() {
            pending.failure = Some(format!("the host's disk gave no answer in {} s", DISK_PATIENCE.as_secs()));
        }
        pending
    }

    fn write_out(&self, mut file: File) {
        let mut bytes = Vec::new();
        loop {
            let gathering = |pending: &mut Pending| !pending.hurry && pending.bytes.len() < CHUNK;
            let pending = self.shared.changed.wait_while(self.pending(), |pending| pending.bytes.is_empty());
            let pending = pending.expect("no journal code panics");
            let (mut pending, _) =
                self.shared.changed.wait_timeout_while(pending, GATHER, gathering).expect("no journal code panics");
            bytes.clear();
            std::mem::swap(&mut bytes, &mut pending.bytes);
            pending.hurry = false;
            let through = pending.last_seq;
            drop(pending);
            self.shared.changed.notify_all();

            let written = file.write_all(&bytes).and_then(|()| file.sync_data());
            match &written {
                Ok(()) => self.pending().synced_seq = through,
                Err(error) => self.pending().failure = Some(format!("the host cannot write the journal: {error}")),
            }
            self.shared.changed.notify_all();
            if written.is_err() {
                return;
            }
        }
    }

    fn append(&self, event: &Event, body: &[u8]) {
        // Most samples fit in this, which spares growing it three times.
        let mut json = Vec::with_capacity(1000);
        serde_json::to_writer(&mut json, event).expect("events are plain data");
        let mut pending = self.pending();
        let record = Record { seq: pending.last_seq + 1, t_us: self.clock.now_us(), json: &json, body };
        if record.size() > MAX_RECORD {
            pending.failure = Some(format!("a `{}` event is over the limit of {MAX_RECORD} bytes", record.kind()));
        }
        if pending.failure.is_some() {
            return;
        }
        let was_idle = pending.bytes.is_empty();
        record.append_to(&mut pending.bytes);
        pending.last_seq += 1;
        if was_idle || pending.bytes.len() >= CHUNK {
            self.shared.changed.notify_all();
        }
    }

    /// Adds an event. It never waits for the disk, so it is safe beside timed requests.
    pub fn push(&self, event: Event) {
        self.append(&event, &[]);
    }

    /// Copies what a spool file holds beyond `offset`, no faster than the disk takes it.
    pub fn copy_log(&self, process: u32, spool: &File, offset: &mut u64) -> io::Result<()> {
        self.copy_log_up_to(process, spool, offset, spool.metadata()?.len())
    }

    pub fn copy_log_up_to(&self, process: u32, spool: &File, offset: &mut u64, end: u64) -> io::Result<()> {
        while *offset < end && self.wait_for_disk(|pending| pending.bytes.len() > BACKLOG).failure.is_none() {
            let mut chunk = vec![0; LOG_CHUNK.min((end - *offset) as usize)];
            spool.read_exact_at(&mut chunk, *offset)?;
            self.append(&Event::Log { process, offset: *offset }, &chunk);
            *offset += chunk.len() as u64;
        }
        Ok(())
    }

    pub fn is_behind(&self) -> bool {
        self.pending().bytes.len() > 2 * BACKLOG
    }

    pub fn failure(&self) -> Option<String> {
        self.pending().failure.clone()
    }

    /// Waits until everything pushed so far would survive a power cut.
    pub fn sync(&self) -> Result<()> {
        let through = {
            let mut pending = self.pending();
            pending.hurry = !pending.bytes.is_empty();
            pending.last_seq
        };
        self.shared.changed.notify_all();
        match &self.wait_for_disk(|pending| pending.synced_seq < through).failure {
            Some(failure) => bail!("{failure}"),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reopening_cuts_a_torn_tail_and_goes_on_counting() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("journal");
        let first = Journal::open(&path, None, |_| {}).unwrap();
        for size in [1, 2 * CHUNK, 3] {
            first.push(Event::Notice { message: "x".repeat(size) });
        }
        first.sync().unwrap();
        let file = File::options().write(true).open(&path).unwrap();
        file.set_len(file.metadata().unwrap().len() - 1).unwrap();

        let second = Journal::open(&path, None, |_| {}).unwrap();
        second.push(Event::Running {});
        second.sync().unwrap();
        let mut seen = Vec::new();
        Journal::open(&path, None, |record| seen.push(format!("{} {}", record.seq, record.kind()))).unwrap();
        assert_eq!(seen, ["1 notice", "2 notice", "3 running"]);
    }
}
