//! Writes runs, and their baselines, to an archive.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;
use valctl_proto::event::Event;

use super::host_names::HostNames;
use super::journal::JournalWriter;
use super::masking::Masking;
use super::outputs::Outputs;
use super::{Absence, FORMAT, MANIFEST, MAX_BYTES, MAX_FILES, Manifest, RunFile, paths_of};
use crate::app::label_in;
use crate::error::usage;
use crate::model::{Imported, SendersView};
use crate::plan::{BaselineSource, Compare, Scorer};
use crate::run::reported::reported;
use crate::run::results::results_of;
use crate::store::{AbsentHost, RunRecord, Store, digest_of};
use crate::terminal::say;
use crate::view::report::{Identities, Mask};

#[derive(Serialize)]
pub struct Exported {
    /// Also those that are only cited.
    pub runs: Vec<i64>,
    pub outputs: usize,
    /// Outputs that went without their metadata.
    pub masked_outputs: usize,
    /// The outputs that hold a secret, in words.
    pub left_out: Vec<String>,
    /// Outputs that the store has lost.
    pub missing_outputs: usize,
    pub bytes: u64,
}

struct Leaving {
    record: RunRecord,
    description: RunFile,
    source: String,
    /// By their numbers here.
    cited: BTreeSet<i64>,
}

/// The runs to write, by number, and who must not be named in them.
#[derive(Default)]
struct Gathered {
    runs: BTreeMap<i64, Leaving>,
    identities: Identities,
    /// For each digest, whose output it is.
    outputs: BTreeMap<String, String>,
}

/// `issue` is set if the runs are all of that issue.
pub async fn export(store: &Store, chosen: Vec<RunRecord>, issue: Option<&str>, path: &Path) -> Result<Exported> {
    let Gathered { mut runs, identities, outputs } = gather(store, chosen, issue).await?;
    let beside = path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let unwritable = |error| usage(format!("cannot write {}: {error}; give -o the name of a file", path.display()));
    fs::create_dir_all(beside).map_err(unwritable)?;
    let (scratch, _lock) = store.artifacts.scratch()?;
    let mask = Mask::for_archive(identities);
    let Outputs { mut files, changed, left_out, missing } = Outputs::gather(store, &outputs, &mask, scratch.path())?;
    let mut exported = Exported {
        runs: runs.keys().copied().collect(),
        outputs: files.len(),
        masked_outputs: changed.len(),
        left_out,
        missing_outputs: missing,
        bytes: 0,
    };
    let masking = Masking { mask, digests: changed };
    for Leaving { record, description, source, .. } in runs.values_mut() {
        let paths = paths_of(&record.uuid);
        let [run, plan, journal] = paths.clone().map(|path| scratch.path().join(path.replace('/', "-")));
        JournalWriter::new(&journal, &masking, &description.plan.rules)?.write(store, record).await?;
        fs::write(&run, serde_json::to_vec_pretty(&masking.of(description)?)?)?;
        fs::write(&plan, masking.plan_text(source))?;
        files.extend(paths.into_iter().zip([run, plan, journal]));
    }
    let uuids = in_order_of_citing(&runs);
    let draft = scratch.path().join("archive");
    pack(uuids, &files, &draft)?;
    exported.bytes = draft.metadata()?.len();
    move_into_place(&draft, path).map_err(unwritable)?;
    Ok(exported)
}

/// The file gets its name only when it is whole. A copy to another disk that is cut short is replaced by the next one.
fn move_into_place(draft: &Path, path: &Path) -> std::io::Result<()> {
    match fs::rename(draft, path) {
        Err(error) if error.kind() == std::io::ErrorKind::CrossesDevices => {}
        renamed => return renamed,
    }
    let mut partial = path.as_os_str().to_owned();
    partial.push(".partial");
    let moved = fs::copy(draft, &partial)
        .and_then(|_| File::open(&partial)?.sync_all())
        .and_then(|()| fs::rename(&partial, path));
    moved.inspect_err(|_| drop(fs::remove_file(&partial)))
}

/// The text of an imported run's plan has its first sender's numbers, so those are passed on. A run that it has come to
/// cite since then gets a number below zero, which no plan has.
fn number_in_archive(imported: Option<&Imported>, here: i64) -> i64 {
    let Some(Imported { cited, .. }) = imported else { return here };
    let lowest = cited.keys().next().map_or(0, |&first| first.min(0));
    cited.iter().find(|(_, known)| **known == here).map_or(lowest.saturating_sub(here), |(theirs, _)| *theirs)
}

/// A host that still has no run goes with a run of its plan, or of the whole issue.
async fn gather(store: &Store, mut wanted: Vec<RunRecord>, whole_issue: Option<&str>) -> Result<Gathered> {
    let mut gathered = Gathered::default();
    store.check_writable()?;
    let names = HostNames::new()?;
    let mut all_absent = store.absent_hosts(None, None).await?;
    let travelling = store.with_cited(wanted.iter().map(|record| record.id).collect()).await?;
    while let Some(record) = wanted.pop() {
        let id = record.id;
        if gathered.runs.contains_key(&id) {
            continue;
        }
        let result = results_of(store, &record).await?;
        let mut stored = store.plan(id).await?;
        if result.verdict.is_none() {
            return Err(usage(format!("run {id} has not ended; wait with `valctl attach {id}`, or cancel it")));
        }
        let scored = store.scored(id).await?;
        if scored.is_none() && !stored.plan.rules.scorers.is_empty() {
            say(&format!(
                "warning: the archive lacks the figures of run {id}'s scorers; `valctl recheck {id}` keeps them"
            ));
        }
        let imported = store.imported(&record).await?;
        let mut numbers = BTreeSet::from_iter(stored.plan.rules.cited_runs_mut().map(|number| *number));
        numbers.extend(result.pairs().filter_map(|pair| pair.baseline_run).chain(record.resumed_from));
        numbers.extend(imported.iter().flat_map(|imported| imported.cited.values()));
        numbers.remove(&id);
        if !numbers.is_subset(&travelling) {
            // With only some of its baselines, it might be judged against the wrong one.
            numbers = BTreeSet::from_iter(record.resumed_from);
        }
        let renumbered = |here| number_in_archive(imported.as_ref(), here);
        let mut cited = BTreeMap::new();
        for &number in &numbers {
            let other = store.run(number).await?;
            cited.insert(renumbered(number), other.uuid.clone());
            wanted.push(other);
        }
        for Compare { baseline, .. } in &mut stored.plan.rules.compares {
            match baseline {
                BaselineSource::Run { run, variant } if *run == id => {
                    *baseline = BaselineSource::Variant(variant.clone())
                }
                // The comparison then awaits a baseline, so the run cannot pass without it, and can still serve as one.
                BaselineSource::Run { run, variant } if !numbers.contains(run) => {
                    *baseline = BaselineSource::Latest { passed: true, variant: variant.clone() }
                }
                BaselineSource::Run { run, .. } => *run = renumbered(*run),
                _ => {}
            }
        }
        let hosts = stored.plan.hosts.iter().flat_map(|list| list.split(','));
        for host in hosts.filter(|host| label_in(host).is_none()) {
            gathered.identities.add_target(host.trim());
        }
        for (url, _) in stored.plan.job.running_servers() {
            gathered.identities.add_url(url);
        }
        stored.plan.rules.scorers.iter_mut().for_each(Scorer::forget_command);
        let sources = stored.plan.rules.compares.iter().map(|compare| &compare.baseline);
        let is_of_the_whole_issue = whole_issue.is_some() && whole_issue == record.issue.as_deref();
        let goes_with_it = |absent: &mut AbsentHost| {
            absent.sender == record.sender
                && absent.issue == record.issue
                && (absent.plan == record.name || is_of_the_whole_issue)
        };
        let mut absent = Vec::new();
        for host in all_absent.extract_if(.., goes_with_it) {
            gathered.identities.add_absent(&host);
            let AbsentHost { host, plan, mut error, launch, .. } = host;
            // It may name machines and users that no run does, which could not be masked.
            error.message = "its sender's store has the cause".into();
            absent.push(Absence {
                host: names.leaving(&host, record.is_imported()),
                plan,
                error,
                launch: Some(launch),
            });
        }
        let description = RunFile {
            store: record.sender.clone().unwrap_or(store.name().await?),
            absent,
            number: imported.as_ref().map_or(Some(id), |imported| imported.number),
            launched_after: store.launched_after(&record).await?,
            host: names.leaving(&record.host, record.is_imported()),
            created_at: record.created_at,
            state: record.state,
            reason: record.reason.clone(),
            batch: record.batch.clone(),
            cited,
            resumed_from: record.resumed_from.map(renumbered),
            vars: stored.overrides.vars,
            baselines: sources
                .filter_map(|source| Some((source.clone(), stored.baselines.remove(&source.key())?)))
                .collect(),
            plan: stored.plan,
            notes: result.notes.clone(),
            sender: SendersView::of(&result, scored.unwrap_or_default()),
        };
        let baselines = description.baseline_digests();
        gathered.outputs.extend(baselines.map(|sha256| (sha256.clone(), format!("a baseline of run {id}"))));
        let note = |_, event| match event {
            Event::Sample(sample) => {
                let whose = format!("run {id}, {}, {}, request {}", sample.variant, sample.case, sample.index + 1);
                gathered.outputs.extend(sample.digests().map(|sha256| (sha256.clone(), whose.clone())));
            }
            other => gathered.identities.add_event(&other),
        };
        store.each_event(id, 0, note).await?;
        gathered.identities.add_run(&reported(store, &record, result).await?);
        gathered.runs.insert(id, Leaving { record, description, source: stored.source, cited: numbers });
    }
    Ok(gathered)
}

/// By their starts, except that a recheck may have given a run a later one as its baseline.
fn in_order_of_citing(runs: &BTreeMap<i64, Leaving>) -> Vec<String> {
    let mut ordered = Vec::new();
    let mut entered = HashSet::new();
    let mut stack: Vec<(i64, bool)> = runs.keys().map(|&id| (id, false)).collect();
    stack.sort_by_cached_key(|&(id, _)| std::cmp::Reverse((runs[&id].record.created_at, id)));
    while let Some((id, is_ready)) = stack.pop() {
        let Leaving { record, cited, .. } = &runs[&id];
        if is_ready {
            ordered.push(record.uuid.clone());
        } else if entered.insert(id) {
            stack.push((id, true));
            stack.extend(cited.iter().rev().map(|&other| (other, false)));
        }
    }
    ordered
}

fn pack(runs: Vec<String>, files: &BTreeMap<String, PathBuf>, path: &Path) -> Result<()> {
    let bytes: u64 = files.values().filter_map(|file| Some(file.metadata().ok()?.len())).sum();
    if bytes > MAX_BYTES || files.len() >= MAX_FILES {
        let size = bytesize::ByteSize(bytes);
        let limit = bytesize::ByteSize(MAX_BYTES);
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
