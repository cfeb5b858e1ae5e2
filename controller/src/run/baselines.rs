//! Copies baselines from folders and manifests into the store at launch, so that judging never needs them again.

use std::collections::BTreeSet;
use std::io::Write;

use anyhow::Result;
use valctl_proto::event::is_sha256;
use valctl_proto::job::{Case, PromptAndSeed};
use valctl_proto::word::{Part, Slot, Word};

use crate::document::{read_text, suggestion, tidy};
use crate::error::usage;
use crate::plan::manifest::{self, Entry};
use crate::plan::{BaselineSource, Baselines, Collected, FilePath, Location, Plan, is_named};
use crate::remote::link::{Link, Lost};
use crate::store::Store;
use crate::text::abridged;

const MAX_MANIFEST: u64 = 64 << 20;
/// A load test has no end of seeds, so only this many of its first requests get baselines.
const LOAD_REQUESTS: u64 = 128;
const MAX_REQUESTS: u64 = 100_000;

struct Collector<'a> {
    store: &'a Store,
    link: Option<&'a mut Link>,
    limit: u64,
}

/// Adds the sources that `baselines` lacks. Without a link, those on the host stay missing.
pub async fn collect(baselines: &mut Baselines, plan: &Plan, store: &Store, link: Option<&mut Link>) -> Result<()> {
    let mut collector = Collector { store, link, limit: plan.job.limits.reply_bytes };
    for compare in plan.rules.compares.iter().filter(|compare| plan.job.variant(&compare.candidate).is_some()) {
        let (place, entries) = match &compare.baseline {
            BaselineSource::Variant(_) | BaselineSource::Latest { .. } => continue,
            BaselineSource::Run { run, variant } => {
                check_earlier_run(store, *run, variant).await?;
                continue;
            }
            BaselineSource::Folder { folder: place, .. } | BaselineSource::Manifest { manifest: place, .. } => {
                (place, baselines.entry(compare.baseline.key()).or_default())
            }
        };
        let cases = compare.cases.iter().filter_map(|name| plan.job.case(name));
        let cases: Vec<&Case> = cases
            .filter(|case| entries.iter().all(|known| known.case != case.name || known.problem.is_some()))
            .collect();
        if cases.is_empty() || (collector.link.is_none() && matches!(place.path, FilePath::Host(_))) {
            continue;
        }
        let listed = match &compare.baseline {
            BaselineSource::Manifest { fields, .. } => manifest::parse(&collector.text(place).await?, fields)
                .map_err(|cause| usage(format!("{}: {cause}", place.written)))?,
            _ => Vec::new(),
        };
        let is_manifest = matches!(compare.baseline, BaselineSource::Manifest { .. });
        for case in cases {
            entries.retain(|known| known.case != case.name);
            let outputs = outputs_per_request(plan, case);
            let requests = case.count(1).unwrap_or(LOAD_REQUESTS).min(MAX_REQUESTS) as u32;
            let draws: BTreeSet<PromptAndSeed> = (0..requests).map(|index| case.draw(index, 1)).collect();
            for draw in draws {
                let files = wanted(&compare.baseline, &listed, case, draw, outputs);
                entries.push(collector.request(place, is_manifest, files, case, draw).await?);
            }
        }
    }
    Ok(())
}

/// Refuses a baseline that names a run or a variant that the store does not have.
async fn check_earlier_run(store: &Store, run: i64, variant: &str) -> Result<()> {
    let Some(earlier) = store.judgement(run).await? else {
        return Err(usage(format!("the baseline, run {run}, does not exist or has not ended")));
    };
    if earlier.variant(variant).is_none() {
        let fix = suggestion(variant, earlier.variants.iter().map(|variant| &variant.name));
        return Err(usage(format!("the baseline, run {run}, has no variant `{variant}`; {fix}")));
    }
    Ok(())
}

/// How many outputs a request should give: the case's `outputs`, or else its param `n`.
fn outputs_per_request(plan: &Plan, case: &Case) -> usize {
    let stated = plan.rules.cases.get(&case.name).and_then(|rules| rules.outputs);
    let asked_for = case.params.get("n").and_then(|n| n.as_u64());
    stated.map(u64::from).or(asked_for).unwrap_or(1) as usize
}

/// The files of one request's baseline, or why there are none.
fn wanted(
    source: &BaselineSource,
    listed: &[Entry],
    case: &Case,
    draw: PromptAndSeed,
    outputs: usize,
) -> Result<Vec<Entry>, String> {
    let renamed = match source {
        BaselineSource::Manifest { cases, .. } => cases
            .get(&case.name)
            .or_else(|| cases.iter().find(|(name, _)| is_named(&case.name, name)).map(|(_, theirs)| theirs)),
        BaselineSource::Folder { pattern, .. } => {
            let mixes_outputs = outputs > 1 && !pattern.contains("{{index}}");
            let mixes_prompts = case.prompts.len() > 1 && !pattern.contains("{{prompt_index}}");
            if mixes_outputs || mixes_prompts {
                return Err(
                    "the `pattern` cannot tell this case's outputs apart; add {{index}} or {{prompt_index}}".into()
                );
            }
            let named = pattern
                .replace("{{seed}}", &draw.seed.to_string())
                .replace("{{prompt_index}}", &draw.prompt.to_string());
            let file = |index: usize| named.replace("{{index}}", &index.to_string()).replace("{{case}}", &case.name);
            return Ok((0..outputs).map(|index| Entry { file: file(index), ..Entry::default() }).collect());
        }
        BaselineSource::Variant(_) | BaselineSource::Run { .. } | BaselineSource::Latest { .. } => None,
    };
    let name = renamed.unwrap_or(&case.name).trim().to_lowercase();
    let one_seed = case.seeds.as_ref().is_none_or(|seeds| seeds.len() == 1);
    let matches = |entry: &&Entry| {
        entry.names.contains(&name)
            && entry.seed.map_or(one_seed, |seed| seed == draw.seed)
            && (case.prompts.len() <= 1 || entry.prompt.as_deref() == case.prompt(draw))
    };
    let mut found: Vec<Entry> = listed.iter().filter(matches).cloned().collect();
    found.dedup_by(|a, b| a.file == b.file || (outputs == 1 && a.sha256.is_some() && a.sha256 == b.sha256));
    match found.len() {
        0 => Err(format!(
            "the manifest has no entry for {name:?} with seed {}; map names with `cases` or `fields`",
            draw.seed
        )),
        count if count > outputs => Err(format!(
            "the manifest has {count} different files for {name:?} with seed {}; name the right key in `fields`",
            draw.seed
        )),
        _ => Ok(found),
    }
}

/// The path of `file`, which is relative to a baseline's folder, or to the folder that holds its manifest.
fn locate(place: &Location, is_manifest: bool, file: &str) -> FilePath {
    match &place.path {
        FilePath::Workstation(path) => {
            let folder = if is_manifest { path.parent().unwrap_or(path) } else { path };
            FilePath::Workstation(folder.join(crate::home::expand_tilde(file)))
        }
        FilePath::Host(_) if file.starts_with('/') => FilePath::Host(Word::text(file)),
        FilePath::Host(_) if file.starts_with("~/") => FilePath::Host(Word::under(Slot::Home, &file[2..])),
        FilePath::Host(word) => {
            let mut word = word.clone();
            if is_manifest && let Some(Part::Text(last)) = word.0.last_mut() {
                *last = last.rsplit_once('/').map_or(".", |(dir, _)| dir).to_owned();
            }
            word.0.push(Part::Text(format!("/{file}")));
            FilePath::Host(word)
        }
    }
}

impl Collector<'_> {
    async fn text(&mut self, place: &Location) -> Result<String> {
        match (&place.path, &mut self.link) {
            (FilePath::Host(path), Some(link)) => host_text(link, path, MAX_MANIFEST).await,
            (FilePath::Workstation(path), _) => read_text(path, MAX_MANIFEST).map_err(usage),
            (FilePath::Host(_), None) => Ok(String::new()),
        }
    }

    /// Copies a file into the store, and gives its digest. The inner error says what is wrong with this one file.
    async fn fetch(&mut self, path: FilePath) -> Result<Result<String, String>> {
        let fetched = match (path, &mut self.link) {
            (FilePath::Host(path), Some(link)) => {
                let mut incoming = self.store.artifacts.receive()?;
                let mut written = Ok(());
                let read = link.read_file(path, self.limit, |chunk| {
                    if written.is_ok() {
                        written = incoming.write_all(chunk);
                    }
                    Ok(())
                });
                let read = read.await;
                written?;
                read.and_then(|()| incoming.keep())
            }
            (FilePath::Workstation(path), _) if path.is_file() => self.store.artifacts.import(&path),
            (FilePath::Workstation(path), _) => Err(anyhow::anyhow!("there is no file {}", path.display())),
            (FilePath::Host(_), None) => Err(anyhow::anyhow!("it is on the host")),
        };
        match fetched {
            Err(error) if error.is::<Lost>() => Err(error),
            fetched => Ok(fetched.map_err(|error| format!("{error:#}"))),
        }
    }

    async fn request(
        &mut self,
        place: &Location,
        is_manifest: bool,
        files: Result<Vec<Entry>, String>,
        case: &Case,
        draw: PromptAndSeed,
    ) -> Result<Collected> {
        let mut collected = Collected {
            case: case.name.clone(),
            seed: case.seed(draw),
            prompt: case.prompt(draw).map(abridged),
            outputs: Vec::new(),
            time_s: None,
            problem: files.clone().err(),
        };
        for entry in files.unwrap_or_default() {
            let mut fetched = self.fetch(locate(place, is_manifest, &entry.file)).await?;
            // A copied manifest still names its old folder. A file of that name beside it will do, if its digest
            // matches.
            if fetched.is_err()
                && entry.sha256.is_some()
                && let Some((_, name)) = entry.file.rsplit_once(['/', '\\'])
            {
                fetched = self.fetch(locate(place, is_manifest, name)).await?.or(fetched);
            }
            match (fetched, &entry.sha256) {
                (Ok(_), Some(listed)) if !is_sha256(listed) => {
                    collected.problem = Some(format!(
                        "the digest of {} is no SHA-256; name the right key as `fields.sha256`",
                        entry.file
                    ))
                }
                (Ok(found), Some(listed)) if found != *listed => {
                    collected.problem = Some(format!(
                        "digest mismatch: {} has SHA-256 {}, and the manifest says {}",
                        entry.file,
                        &found[..12],
                        &listed[..12]
                    ));
                }
                (Ok(found), _) => collected.outputs.push(found),
                (Err(cause), _) => collected.problem = Some(cause),
            }
            collected.time_s = collected.time_s.or(entry.time_s);
        }
        Ok(collected)
    }
}

/// Reads a text file of the user's on the host.
pub async fn host_text(link: &mut Link, path: &Word, limit: u64) -> Result<String> {
    let mut bytes = Vec::new();
    let read = link.read_file(path.clone(), limit, |chunk| Ok(bytes.write_all(chunk)?)).await;
    read.map_err(|error| if error.is::<Lost>() { error } else { usage(format!("{error:#}")) })?;
    String::from_utf8(bytes)
        .map(|text| tidy(&text))
        .map_err(|_| usage(format!("{} on the host is not UTF-8 text; save it as UTF-8", path.shown())))
}
