//! Sends a run's journal as it grows. It polls, which also works where the home is on NFS.

use std::collections::HashSet;
use std::fs::{self, File};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use valctl_proto::event::Event;
use valctl_proto::message::Reply;
use valctl_proto::record;

use super::Session;
use super::vigil::Vigil;
use crate::clock::wait_until;
use crate::layout::RunDir;
use crate::{finalize, journal};

const LIVENESS_EVERY: Duration = Duration::from_millis(500);
const SLOWEST_POLL: Duration = Duration::from_millis(20);
/// On a cluster each look is a request to a file server.
const SLOWEST_SHARED_POLL: Duration = Duration::from_millis(100);

impl Session {
    pub(super) fn follow(&mut self, run: &RunDir, mut offset: u64, live: bool) -> Result<Reply> {
        if !arrived(run)? {
            return Ok(Reply::NoSuchRun);
        }
        finalize::if_dead(run)?;
        finalize::settle(&self.state)?;
        let mut job = run.meta()?.is_scheduled().then(|| Vigil::new(live));
        let slowest = if job.is_some() { SLOWEST_SHARED_POLL } else { SLOWEST_POLL };
        if let Some(job) = &mut job {
            self.look_after(run, job)?;
        }
        let known = fs::metadata(run.journal())?.len();
        let (mut sent, mut checked, mut active) = (HashSet::new(), Instant::now(), Instant::now());
        loop {
            let over = run.has_ended();
            // Opened anew each time, since NFS promises fresh data only then.
            let file = File::open(run.journal())?;
            let bytes = journal::read_records(&file, offset)?;
            let mut pause = Duration::ZERO;
            if bytes.is_empty() {
                ensure!(
                    !over || offset == file.metadata()?.len(),
                    "the run's journal on the host is damaged at byte {offset}"
                );
                // Lets finalize release the queue and exit, so that nothing of the run is left when we say it ended.
                if over && let Some(job) = &job {
                    job.see_off(run);
                } else if over {
                    let life = run.life()?;
                    wait_until(Duration::from_secs(2), || life.try_lock_shared().is_ok());
                }
                if over || !live {
                    return Ok(Reply::Done);
                }
                pause = (active.elapsed() / 8).clamp(Duration::from_millis(1), slowest);
                match &mut job {
                    Some(job) if active.elapsed() > LIVENESS_EVERY => self.look_after(run, job)?,
                    None if checked.elapsed() > LIVENESS_EVERY => {
                        finalize::if_dead(run)?;
                        checked = Instant::now();
                    }
                    _ => {}
                }
            } else {
                // The controller's cursor must never pass what a power cut would leave.
                file.sync_data()?;
                self.send_records(run, &bytes, &mut sent)?;
                (offset, active) = (offset + bytes.len() as u64, Instant::now());
            }
            if self.wire.has_request(pause)? || (!live && !over && offset >= known) {
                return Ok(Reply::Done);
            }
        }
    }

    fn look_after(&mut self, run: &RunDir, job: &mut Vigil) -> Result<()> {
        Ok(job.look(run)?.map_or(Ok(()), |reason| self.wire.send(&Reply::Pending { reason }, &[]))?)
    }

    fn send_records(&mut self, run: &RunDir, bytes: &[u8], sent: &mut HashSet<String>) -> Result<()> {
        let (mut from, mut to) = (0, 0);
        for record in record::records(bytes) {
            let names_outputs = record.kind() == "sample" && memchr::memmem::find(record.json, b"\"sha256\"").is_some();
            if let Some(Ok(Event::Sample(sample))) = names_outputs.then(|| record.event()) {
                for sha256 in sample.digests().filter(|sha| sent.insert(sha.to_string())) {
                    // Earlier records go first, so that a link that keeps failing still makes headway.
                    if from < to {
                        self.wire.send(&Reply::Records, &bytes[from..to])?;
                        from = to;
                    }
                    // The workstation reports an output that someone has deleted here.
                    if let Ok(file) = File::open(run.artifact(sha256)) {
                        self.wire.send_file(file, |last| Reply::Artifact { sha256: sha256.clone(), last })?;
                    }
                }
            }
            to += record.size();
        }
        Ok(self.wire.send(&Reply::Records, &bytes[from..])?)
    }
}

/// Whether the run was submitted. If not, it never will be: its submitter may be a session whose controller has died.
fn arrived(run: &RunDir) -> Result<bool> {
    if run.is_submitted() {
        return Ok(true);
    }
    fs::create_dir_all(&run.path)?;
    let life = run.life()?;
    wait_until(Duration::from_secs(60), || run.is_submitted() || life.try_lock().is_ok());
    if !run.is_submitted() {
        File::create(run.file("ended"))?;
    }
    Ok(run.is_submitted())
}
