//! Writes runs, and all that they cite, to an archive.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;
use sha2::{Digest, Sha256};
use valctl_proto::event::Event;

use super::masking::{Masking, whole_lines};
use super::{FORMAT, MANIFEST, MAX_BYTES, MAX_FILES, Manifest, RunFile, paths_of};
use crate::error::usage;
use crate::model::SendersView;
use crate::plan::Scorer;
use crate::run::reported::reported;
use crate::run::results::results_of;
use crate::store::{AbsentHost, JournalLine, RunRecord, Store, digest_of};
use crate::terminal::say;
use crate::view::report::{Identities, Mask};

#[derive(Default, Serialize)]
pub struct Exported {
    /// Also those that are only cited.
    pub runs: Vec<i64>,
    pub outputs: usize,
    /// Text outputs that had a name or a secret in them.
    pub masked_outputs: usize,
    /// Outputs that the store has lost.
    pub missing_outputs: usize,
    pub bytes: u64,
}

/// The runs to write, by number, and who must not be named in them.
#[derive(Default)]
struct Gathered {
    runs: BTreeMap<i64, (RunRecord, RunFile, String)>,
    identities: Identities,
    digests: BTreeSet<String>,
}

pub async fn export(store: &Store, chosen: Vec<RunRecord>, absent: Vec<AbsentHost>, path: &Path) -> Result<Exported> {
    let Gathered { runs, identities, digests } = gather(store, chosen, absent).await?;
    let beside = path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let unwritable = |error| usage(format!("cannot write {}: {error}; give -o the name of a file", path.display()));
    let scratch = fs::create_dir_all(beside).and_then(|()| tempfile::tempdir_in(beside)).map_err(unwritable)?;
    let mut masking = Masking { mask: Mask::for_archive(identities), digests: HashMap::new() };
    // For each path in the archive, the file to copy there.
    let mut files: BTreeMap<String, PathBuf> = BTreeMap::new();
    let mut exported = Exported { runs: runs.keys().copied().collect(), ..Exported::default() };
    for sha256 in digests {
        let Some(mut file) = store.artifacts.find_intact(&sha256) else {
            exported.missing_outputs += 1;
            continue;
        };
        if let Some(masked) = masked_output(&file, &masking.mask)? {
            let new = hex::encode(Sha256::digest(&masked));
            file = scratch.path().join(&new).with_extension(file.extension().unwrap_or_default());
            fs::write(&file, masked)?;
            masking.digests.insert(sha256, new);
        }
        files.insert(format!("outputs/{}", file.file_name().unwrap_or_default().display()), file);
    }
    (exported.outputs, exported.masked_outputs) = (files.len(), masking.digests.len());
    for (record, description, source) in runs.values() {
        let paths = paths_of(&record.uuid);
        let [run, plan, journal] = paths.clone().map(|path| scratch.path().join(path.replace('/', "-")));
        fs::write(&run, serde_json::to_vec_pretty(&masking.of(description)?)?)?;
        fs::write(&plan, super::plan_text::masked(source, &masking.mask))?;
        write_journal(store, record, &masking, &journal).await?;
        files.extend(paths.into_iter().zip([run, plan, journal]));
    }
    let uuids = in_order_of_citing(&runs);
    let draft = scratch.path().join("archive");
    pack(uuids, &files, &draft)?;
    exported.bytes = draft.metadata()?.len();
    fs::rename(draft, path).map_err(unwritable)?;
    Ok(exported)
}

/// The hosts that gave no run go with the last of the runs.
async fn gather(store: &Store, mut wanted: Vec<RunRecord>, mut absent: Vec<AbsentHost>) -> Result<Gathered> {
    let mut gathered = Gathered::default();
    for host in &absent {
        gathered.identities.add_target(&host.host);
    }
    while let Some(record) = wanted.pop() {
        let id = record.id;
        if gathered.runs.contains_key(&id) {
            continue;
        }
        let (result, mut stored) = (results_of(store, &record).await?, store.plan(id).await?);
        if result.verdict.is_none() {
            return Err(usage(format!("run {id} has not ended; wait with `valctl attach {id}`, or cancel it")));
        }
        let scored = store.scored(id).await?;
        if scored.is_none() && !stored.plan.rules.scorers.is_empty() {
            say(&format!(
                "warning: the archive lacks the figures of run {id}'s scorers; `valctl recheck {id}` keeps them"
            ));
        }
        let mut numbers = BTreeSet::from_iter(stored.plan.rules.cited_runs_mut().map(|number| *number));
        numbers.extend(result.comparisons.iter().filter_map(|pair| pair.baseline_run).chain(record.resumed_from));
        let mut cited = BTreeMap::new();
        for number in numbers.into_iter().filter(|number| *number != id) {
            let other = store.run(number).await?;
            cited.insert(number, other.uuid.clone());
            wanted.push(other);
        }
        gathered.identities.add_plan(&stored);
        stored.plan.rules.scorers.iter_mut().for_each(Scorer::forget_command);
        let sources = stored.plan.rules.compares.iter().map(|compare| &compare.baseline);
        let description = RunFile {
            store: record.sender.clone().unwrap_or(store.name().await?),
            absent: std::mem::take(&mut absent),
            host: record.host.clone(),
            created_at: record.created_at.clone(),
            state: record.state,
            reason: record.reason.clone(),
            batch: record.batch.clone(),
            cited,
            resumed_from: record.resumed_from,
            vars: stored.overrides.vars,
            baselines: sources
                .filter_map(|source| Some((source.clone(), stored.baselines.remove(&source.key())?)))
                .collect(),
            plan: stored.plan,
            notes: result.notes.clone(),
            sender: SendersView::of(&result, scored.unwrap_or_default()),
        };
        gathered.digests.extend(description.baseline_digests().cloned());
        let note = |_, event| match event {
            Event::Sample(sample) => gathered.digests.extend(sample.digests().cloned()),
            other => gathered.identities.add_event(&other),
        };
        store.each_event(id, 0, note).await?;
        gathered.identities.add_run(&reported(store, &record, result).await?);
        gathered.runs.insert(id, (record, description, stored.source));
    }
    Ok(gathered)
}

/// By number, except that a recheck may have given a run a later one as its baseline.
fn in_order_of_citing(runs: &BTreeMap<i64, (RunRecord, RunFile, String)>) -> Vec<String> {
    let (mut ordered, mut entered) = (Vec::new(), HashSet::new());
    let mut stack: Vec<(i64, bool)> = runs.keys().rev().map(|&id| (id, false)).collect();
    while let Some((id, is_ready)) = stack.pop() {
        let (record, description, _) = &runs[&id];
        if is_ready {
            ordered.push(record.uuid.clone());
        } else if entered.insert(id) {
            stack.push((id, true));
            stack.extend(description.cited.keys().rev().map(|&cited| (cited, false)));
        }
    }
    ordered
}

/// Nothing if it is no text, or has nothing to mask.
fn masked_output(file: &Path, mask: &Mask) -> Result<Option<String>> {
    if file.extension().is_some_and(|end| !["txt", "json", "bin"].iter().any(|text| end == *text)) {
        return Ok(None);
    }
    let Ok(text) = String::from_utf8(fs::read(file)?) else { return Ok(None) };
    Ok(Some(mask.apply_to_content(&text)).filter(|masked| *masked != text))
}

async fn write_journal(store: &Store, run: &RunRecord, masking: &Masking, path: &Path) -> Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    let mut write = |t_us: u64, event: Event, printed: Option<&[u8]>| {
        match printed {
            Some([]) => return Ok(()),
            Some(bytes) => {
                let printed = Some(masking.mask.apply(&String::from_utf8_lossy(bytes)));
                serde_json::to_writer(&mut file, &JournalLine { t_us, event, printed })?
            }
            None => {
                serde_json::to_writer(&mut file, &masking.of(&JournalLine::<String> { t_us, event, printed: None })?)?
            }
        }
        anyhow::Ok(writeln!(file)?)
    };
    // For each process, its unfinished line and the record that last added to it.
    let mut held: BTreeMap<u32, (Vec<u8>, u64, Event)> = BTreeMap::new();
    let visit = |JournalLine { t_us, mut event, printed }: JournalLine<Vec<u8>>| match &mut event {
        Event::Log { process, .. } => {
            let mut line = held.remove(process).map(|(line, ..)| line).unwrap_or_default();
            let lines = whole_lines(&mut line, &printed.unwrap_or_default());
            held.insert(*process, (line, t_us, event.clone()));
            write(t_us, event, Some(&lines))
        }
        // What else runs on the host is its owner's business, and no evidence.
        Event::Waiting { .. } => Ok(()),
        Event::Ended { debts, .. } => {
            debts.clear();
            write(t_us, event, None)
        }
        Event::ProcessEnded { process, .. } => {
            held.remove(process).map_or(Ok(()), |(line, t_us, log)| write(t_us, log, Some(&line)))?;
            write(t_us, event, None)
        }
        _ => write(t_us, event, None),
    };
    store.each_record(run, visit).await?;
    held.into_values().try_for_each(|(line, t_us, log)| write(t_us, log, Some(&line)))?;
    Ok(file.flush()?)
}

fn pack(runs: Vec<String>, files: &BTreeMap<String, PathBuf>, path: &Path) -> Result<()> {
    let bytes: u64 = files.values().filter_map(|file| Some(file.metadata().ok()?.len())).sum();
    if bytes > MAX_BYTES || files.len() >= MAX_FILES {
        let (size, limit) = (bytesize::ByteSize(bytes), bytesize::ByteSize(MAX_BYTES));
        return Err(usage(format!(
            "that is {size} in {} files, and an archive holds {limit} in {MAX_FILES}; export fewer runs",
            files.len()
        )));
    }
    let digests = files.iter().map(|(name, file)| Ok((name.clone(), digest_of(file)?))).collect::<Result<_>>()?;
    let manifest = Manifest { format: FORMAT, valctl: env!("CARGO_PKG_VERSION").into(), runs, files: digests };
    let manifest = serde_json::to_vec_pretty(&manifest)?;
    // Without an owner or a time, which would say who made it.
    let header = |size: u64| {
        let mut header = tar::Header::new_ustar();
        header.set_size(size);
        header.set_mode(0o644);
        header
    };
    let mut archive = tar::Builder::new(GzEncoder::new(File::create(path)?, Compression::fast()));
    archive.append_data(&mut header(manifest.len() as u64), MANIFEST, &manifest[..])?;
    for (name, file) in files {
        let file = File::open(file).with_context(|| format!("cannot read {}", file.display()))?;
        archive.append_data(&mut header(file.metadata()?.len()), name, file)?;
    }
    Ok(archive.into_inner()?.finish()?.sync_all()?)
}
