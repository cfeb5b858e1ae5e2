//! Writes a run's journal masked.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use valctl_proto::event::Event;

use super::masking::{Masking, whole_lines};
use crate::measure::{Extracted, Extractor};
use crate::plan::Rules;
use crate::store::{JournalLine, RunRecord, Store};
use crate::text::Lines;

/// Some of a process's log, with the record that last added to it.
struct LogPiece {
    bytes: Vec<u8>,
    t_us: u64,
    event: Event,
}

pub struct JournalWriter<'a> {
    file: BufWriter<File>,
    masking: &'a Masking,
    rules: &'a Rules,
    /// For each process whose log the plan reads figures from.
    extractors: HashMap<u32, Extractor>,
}

impl<'a> JournalWriter<'a> {
    pub fn new(path: &Path, masking: &'a Masking, rules: &'a Rules) -> Result<Self> {
        Ok(JournalWriter { file: BufWriter::new(File::create(path)?), masking, rules, extractors: HashMap::new() })
    }

    pub async fn write(mut self, store: &Store, run: &RunRecord) -> Result<()> {
        // This has the unfinished line of each process.
        let mut held: BTreeMap<u32, LogPiece> = BTreeMap::new();
        let visit = |JournalLine { t_us, mut event, printed }: JournalLine<Vec<u8>>| {
            match &mut event {
                &mut Event::Log { process, .. } => {
                    let mut line = held.remove(&process).map(|piece| piece.bytes).unwrap_or_default();
                    let lines = whole_lines(&mut line, &printed.unwrap_or_default());
                    held.insert(process, LogPiece { bytes: line, t_us, event: event.clone() });
                    return self.write_log(process, LogPiece { bytes: lines, t_us, event });
                }
                // What else runs on the host is its owner's business, and no evidence.
                Event::Waiting { .. } => return Ok(()),
                Event::Ended { debts, .. } => debts.clear(),
                Event::ProcessStarted(started) => {
                    self.extractors.insert(started.process, Extractor::of(&started.role, self.rules));
                }
                Event::ProcessEnded { process, .. } => {
                    if let Some(rest) = held.remove(process) {
                        self.write_log(*process, rest)?;
                    }
                    self.extractors.remove(process);
                }
                _ => {}
            }
            self.write_line(&self.masking.of(&JournalLine::<String> { t_us, event, printed: None })?)
        };
        store.each_record(run, visit).await?;
        held.into_iter().try_for_each(|(process, rest)| self.write_log(process, rest))?;
        Ok(self.file.flush()?)
    }

    fn write_log(&mut self, process: u32, LogPiece { bytes, t_us, event }: LogPiece) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let text = String::from_utf8_lossy(&bytes);
        let masked = match self.extractors.get(&process).filter(|extractor| !extractor.is_empty()) {
            Some(extractor) => text.split_inclusive(['\n', '\r']).map(|line| self.line(line, extractor)).collect(),
            None => self.masking.mask.apply(&text),
        };
        self.write_line(&JournalLine { t_us, event, printed: Some(masked) })
    }

    /// A line that would give other figures once it is masked is evidence, so it loses only its secrets.
    fn line(&self, line: &str, extractor: &Extractor) -> String {
        let figures = |text: &str| {
            let mut figures = Extracted::default();
            for line in Lines::of(text.as_bytes()) {
                extractor.read(&line, &mut figures);
            }
            figures
        };
        let masked = self.masking.mask.apply(line);
        if masked == line || figures(&masked) == figures(line) { masked } else { self.masking.mask.evidence(line) }
    }

    fn write_line(&mut self, line: &impl serde::Serialize) -> Result<()> {
        serde_json::to_writer(&mut self.file, line)?;
        Ok(writeln!(self.file)?)
    }
}
