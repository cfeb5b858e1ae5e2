//! Adds an archive's runs to the store, once all of it has been read and found sound.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use valctl_proto::event::Event;

use super::unpack::Unpacked;
use super::{Absence, MAX_LINE_BYTES, RunFile, host_names, paths_of};
use crate::error::usage;
use crate::model::{SendersView, Verdict};
use crate::plan::{MAX_ROUNDS, Overrides, Scorer, StoredPlan};
use crate::run::catch_up::can_be_judged_apart;
use crate::store::{AbsentHost, ArrivingRun, JournalLine, Launch, RunRecord, Store};
use crate::text::brief;

/// One run of an archive.
pub struct Arrival {
    pub run: RunRecord,
    pub is_new: bool,
    pub senders_verdict: Verdict,
    /// It was here already, without some of the archive's notes or corrections.
    pub is_outdated: bool,
}

pub async fn import(store: &Store, path: &Path) -> Result<Vec<Arrival>> {
    store.check_writable()?;
    let refused = |error: anyhow::Error| {
        usage(format!(
            "{} cannot be imported: {}. Nothing was changed",
            path.display(),
            brief(&format!("{error:#}"), 500)
        ))
    };
    let (scratch, _lock) = store.artifacts.scratch()?;
    let unpacked =
        File::open(path).map_err(Into::into).and_then(|file| Unpacked::new(file, scratch.path())).map_err(refused)?;
    let artifacts = store.artifacts.for_one_job();
    for file in check(&unpacked).map_err(refused)? {
        artifacts.import(file)?;
    }
    let arriving = |uuid: &String| {
        let (run, _) = describe(&unpacked, uuid)?;
        let lines = losses(&run.sender).into_iter().map(Ok).chain(journal(&unpacked, uuid)?);
        Ok((run, lines))
    };
    let numbers = store.add_imported(unpacked.manifest.runs.iter().map(arriving)).await?;
    drop(artifacts);
    let new: BTreeSet<i64> = numbers.iter().filter(|(_, is_new)| *is_new).map(|(id, _)| *id).collect();
    for &id in &new {
        if !can_be_judged_apart(id).await? {
            store.remove(&new).await?;
            store.delete_unused_files().await?;
            return Err(refused(anyhow::anyhow!("the evidence of a run in it cannot be judged")));
        }
    }
    let mut arrivals = Vec::new();
    for ((id, is_new), uuid) in numbers.into_iter().zip(&unpacked.manifest.runs) {
        let run = store.run(id).await?;
        let (theirs, _) = describe(&unpacked, uuid)?;
        let known = store.imported(&run).await?;
        let notes = store.notes(id).await?;
        let is_outdated = known.is_some_and(|known| {
            known.sender.corrections.len() < theirs.sender.corrections.len()
                || theirs.notes.iter().any(|note| !notes.contains(note))
        });
        arrivals.push(Arrival { run, is_new, senders_verdict: theirs.sender.verdict, is_outdated });
    }
    Ok(arrivals)
}

/// Evidence that the sender's version destroyed counts as lost records.
fn losses(sender: &SendersView) -> Vec<JournalLine<String>> {
    let notice =
        |what| Event::Notice { message: format!("The sender's valctl changed {what} when it masked the run.") };
    let events = sender.lost.iter().flat_map(|what| [Event::Gap { records: 1 }, notice(what)]);
    events.map(|event| JournalLine { t_us: 0, event, printed: None }).collect()
}

/// Reads every run, and gives the files of the outputs that they use.
fn check(unpacked: &Unpacked) -> Result<Vec<&Path>> {
    let mut earlier = HashSet::new();
    let mut digests = BTreeSet::new();
    ensure!(!unpacked.manifest.runs.is_empty(), "it has no run");
    for uuid in &unpacked.manifest.runs {
        let (run, baselines) = describe(unpacked, uuid)?;
        ensure!(
            run.cited.values().all(|cited| earlier.contains(cited)),
            "run {uuid} cites a run that does not come before it"
        );
        ensure!(earlier.insert(uuid.clone()), "it has run {uuid} twice");
        digests.extend(baselines);
        for line in journal(unpacked, uuid)? {
            if let Event::Sample(sample) = line?.event {
                digests.extend(sample.digests().cloned());
            }
        }
    }
    let names: HashMap<&String, &String> =
        unpacked.manifest.files.iter().map(|(name, sha256)| (sha256, name)).collect();
    for (name, sha256) in &unpacked.manifest.files {
        let is_misnamed = name.strip_prefix("outputs/").is_some_and(|file| !file.starts_with(sha256));
        ensure!(!is_misnamed, "{name:?} does not match its digest");
    }
    // An output that its sender had lost is judged here as it would be there.
    digests.iter().filter_map(|sha256| names.get(sha256)).map(|name| unpacked.file(name)).collect()
}

/// The run as it is to be stored, and the digests of its baselines from folders and manifests.
fn describe(unpacked: &Unpacked, uuid: &str) -> Result<(ArrivingRun, Vec<String>)> {
    let is_uuid = |text: &str| uuid::Uuid::try_parse(text).is_ok_and(|parsed| parsed.simple().to_string() == text);
    ensure!(is_uuid(uuid), "{uuid:?} is not the UUID of a run");
    let [name, source, _] = paths_of(uuid);
    let mut file: RunFile = serde_json::from_str(&unpacked.text(&name)?).with_context(|| name.clone())?;
    ensure!(file.state.has_ended(), "run {uuid} has not ended");
    ensure!(file.plan.job.rounds <= MAX_ROUNDS, "run {uuid} has more than {MAX_ROUNDS} rounds");
    let mut numbers = file.plan.rules.cited_runs_mut().map(|number| *number).chain(file.resumed_from);
    ensure!(numbers.all(|number| file.cited.contains_key(&number)), "run {uuid} cites a run without its UUID");
    drop(numbers);
    file.plan.rules.scorers.iter_mut().for_each(Scorer::forget_command);
    let digests = file.baseline_digests().cloned().collect();
    let is_a_name = (1..=16).contains(&file.store.len()) && file.store.bytes().all(|byte| byte.is_ascii_hexdigit());
    ensure!(is_a_name, "{name}: {:?} is not the name of a store", file.store);
    let marked = |name: &str| host_names::marked(name, &file.store);
    let record = RunRecord {
        uuid: uuid.to_owned(),
        name: file.plan.name.clone(),
        issue: file.plan.issue.clone(),
        host: marked(&file.host),
        batch: file.batch.as_deref().map(marked),
        sender: Some(file.store.clone()),
        created_at: file.created_at,
        resumed_from: file.resumed_from,
        state: file.state,
        reason: file.reason,
        ..RunRecord::default()
    };
    let absent = file.absent.into_iter().map(|Absence { host, plan, error, launch }| {
        let launch = match launch {
            Some(Launch { batch, after_run }) => Launch { batch: marked(&batch), after_run },
            None => Launch { batch: record.batch.clone().unwrap_or_else(|| uuid.to_owned()), after_run: 0 },
        };
        AbsentHost {
            host: marked(&host),
            plan,
            issue: record.issue.clone(),
            error,
            launch,
            sender: record.sender.clone(),
        }
    });
    let absent = absent.collect();
    let stored = StoredPlan {
        plan: file.plan,
        source: unpacked.text(&source)?,
        overrides: Overrides { vars: file.vars, ..Overrides::default() },
        baselines: file.baselines.into_iter().map(|(source, collected)| (source.key(), collected)).collect(),
    };
    let RunFile { notes, number, launched_after, sender, cited, .. } = file;
    Ok((ArrivingRun { record, stored, notes, absent, number, launched_after, sender, cited }, digests))
}

fn journal(unpacked: &Unpacked, uuid: &str) -> Result<impl Iterator<Item = Result<JournalLine<String>>> + use<>> {
    let [.., name] = paths_of(uuid);
    let mut file = BufReader::new(File::open(unpacked.file(&name)?)?);
    let mut next = move || {
        let mut text = Vec::new();
        if file.by_ref().take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut text)? == 0 {
            return Ok(None);
        }
        ensure!(text.len() as u64 <= MAX_LINE_BYTES, "it is over the limit of {}", bytesize::ByteSize(MAX_LINE_BYTES));
        let line: JournalLine<String> = serde_json::from_slice(&text)?;
        ensure!(i64::try_from(line.t_us).is_ok(), "its time is out of range");
        Ok(Some(line))
    };
    Ok((1..).map_while(move |number| next().with_context(|| format!("{name}, line {number}")).transpose()))
}
