//! Writes a run's journal masked, and notices where masking changes what a verdict rests on.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use valctl_proto::event::{Event, Role};

use super::masking::{Masking, whole_lines};
use crate::measure::{Extracted, Extractor};
use crate::plan::Rules;
use crate::store::{JournalLine, RunRecord, Store};
use crate::text::Lines;

/// What `extract` reads from each log of one role, as it was printed and as it is masked.
struct Readings {
    extractors: [Extractor; 2],
    by_process: HashMap<u32, [Extracted; 2]>,
}

impl Readings {
    fn read(&mut self, process: u32, texts: [&str; 2]) {
        let figures = self.by_process.entry(process).or_default();
        for ((extractor, text), figures) in self.extractors.iter().zip(texts).zip(figures) {
            for line in Lines::of(text.as_bytes()) {
                extractor.read(&line, figures);
            }
        }
    }

    fn changed_figures(&self) -> impl Iterator<Item = &String> {
        self.by_process.values().flat_map(|[before, after]| before.differences(after))
    }
}

pub struct JournalWriter<'a> {
    file: BufWriter<File>,
    masking: &'a Masking,
    rules: &'a Rules,
    /// The digests of different outputs that masking has made equal.
    merged: &'a HashSet<String>,
    has_merged_outputs: bool,
    roles: HashMap<u32, Role>,
    readings: HashMap<Role, Readings>,
}

impl<'a> JournalWriter<'a> {
    pub fn new(path: &Path, masking: &'a Masking, rules: &'a Rules, merged: &'a HashSet<String>) -> Result<Self> {
        let (file, roles, readings) = (BufWriter::new(File::create(path)?), HashMap::new(), HashMap::new());
        Ok(JournalWriter { file, masking, rules, merged, has_merged_outputs: false, roles, readings })
    }

    /// Gives what masking has changed of the run's evidence, in words.
    pub async fn write(mut self, store: &Store, run: &RunRecord) -> Result<BTreeSet<String>> {
        // For each process, its unfinished line and the record that last added to it.
        let mut held: BTreeMap<u32, (Vec<u8>, u64, Event)> = BTreeMap::new();
        let visit = |JournalLine { t_us, mut event, printed }: JournalLine<Vec<u8>>| {
            match &mut event {
                &mut Event::Log { process, .. } => {
                    let mut line = held.remove(&process).map(|(line, ..)| line).unwrap_or_default();
                    let lines = whole_lines(&mut line, &printed.unwrap_or_default());
                    held.insert(process, (line, t_us, event.clone()));
                    return self.write_log(process, (lines, t_us, event));
                }
                // What else runs on the host is its owner's business, and no evidence.
                Event::Waiting { .. } => return Ok(()),
                Event::Ended { debts, .. } => debts.clear(),
                Event::ProcessStarted(started) => drop(self.roles.insert(started.process, started.role.clone())),
                Event::ProcessEnded { process, .. } => {
                    held.remove(process).map_or(Ok(()), |rest| self.write_log(*process, rest))?
                }
                Event::Sample(sample) => {
                    self.has_merged_outputs |= sample.digests().any(|sha256| self.merged.contains(sha256))
                }
                _ => {}
            }
            self.write_line(&self.masking.of(&JournalLine::<String> { t_us, event, printed: None })?)
        };
        store.each_record(run, visit).await?;
        held.into_iter().try_for_each(|(process, rest)| self.write_log(process, rest))?;
        self.file.flush()?;
        let mut changes = BTreeSet::from_iter(self.has_merged_outputs.then(|| "which replies are equal".to_owned()));
        for (role, readings) in &self.readings {
            changes.extend(readings.changed_figures().map(|name| format!("`{name}` of {}", role.name())));
        }
        Ok(changes)
    }

    fn write_log(&mut self, process: u32, (bytes, t_us, event): (Vec<u8>, u64, Event)) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let (text, mask) = (String::from_utf8_lossy(&bytes), &self.masking.mask);
        let masked = mask.apply(&text);
        if let Some(role) = self.roles.get(&process) {
            let readings = self.readings.entry(role.clone()).or_insert_with(|| {
                let as_masked = Extractor::rewritten(role, self.rules, |pattern| mask.apply_to_content(pattern));
                Readings { extractors: [Extractor::of(role, self.rules), as_masked], by_process: HashMap::new() }
            });
            if !readings.extractors[0].is_empty() {
                readings.read(process, [&*text, &*masked]);
            }
        }
        self.write_line(&JournalLine { t_us, event, printed: Some(masked) })
    }

    fn write_line(&mut self, line: &impl serde::Serialize) -> Result<()> {
        serde_json::to_writer(&mut self.file, line)?;
        Ok(writeln!(self.file)?)
    }
}
