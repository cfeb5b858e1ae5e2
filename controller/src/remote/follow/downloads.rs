//! A run's outputs on their way into the store. What a broken link has brought is not fetched again.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytesize::ByteSize;

use crate::store::{Artifacts, Incoming};
use crate::terminal::say;

const TELL_EVERY: Duration = Duration::from_secs(3);

pub struct Downloads {
    artifacts: Artifacts,
    run: i64,
    limit: u64,
    unfinished: Option<(String, Incoming)>,
    /// Those that have come since the last record, which the host would otherwise send again.
    finished: Vec<String>,
    counted: u64,
    told_at: Instant,
}

impl Downloads {
    pub fn new(artifacts: Artifacts, run: i64, limit: u64) -> Self {
        let artifacts = artifacts.for_one_job();
        Downloads { artifacts, run, limit, unfinished: None, finished: Vec::new(), counted: 0, told_at: Instant::now() }
    }

    /// As `Following` takes it.
    pub fn received(&self) -> BTreeMap<String, u64> {
        let unfinished = self.unfinished.iter().map(|(sha256, file)| (sha256.clone(), file.size));
        self.finished.iter().map(|sha256| (sha256.clone(), u64::MAX)).chain(unfinished).collect()
    }

    pub fn add(&mut self, sha256: String, piece: &[u8], last: bool) -> Result<()> {
        let begun = self.unfinished.take().filter(|(begun, _)| *begun == sha256);
        let mut file = begun.map_or_else(|| self.artifacts.receive(), |(_, file)| Ok(file))?;
        ensure!(file.size + piece.len() as u64 <= self.limit, "the host sent an output over the plan's `limits.reply`");
        file.write_all(piece)?;
        if !last {
            self.unfinished = Some((sha256, file));
            return Ok(());
        }
        if file.sha256() == sha256 {
            file.keep()?;
        } else {
            // Left out, so that the sample is judged as not inspected and the rest still arrives.
            say(&format!("run {}: an output does not match its digest, and was dropped", self.run));
        }
        self.finished.push(sha256);
        Ok(())
    }

    pub fn note_records(&mut self) {
        self.finished.clear();
    }

    /// Says how much has come, for a command that would otherwise be silent until it has caught up.
    pub fn count(&mut self, bytes: usize) {
        self.counted += bytes as u64;
        if self.counted >= 1 << 18 && self.told_at.elapsed() > TELL_EVERY {
            say(&format!("run {}: fetching its evidence, {} so far", self.run, ByteSize(self.counted)));
            self.told_at = Instant::now();
        }
    }
}
