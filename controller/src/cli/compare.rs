//! `compare` and `inspect`: files that exist already, with no host.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;
use valctl_media::Channels;
use valctl_proto::event::Medium;
use valctl_proto::{file_type, metric};

use super::args;
use crate::app::App;
use crate::error::{Exit, usage};
use crate::judge::Lookup;
use crate::judge::comparisons::files::{self, Asked, Candidate, Script};
use crate::judge::comparisons::runs::RunComparison;
use crate::judge::measured::Inspection;
use crate::measure::Measurer;
use crate::model::{CaseComparison, Finding, RunResult};
use crate::terminal::say;
use crate::terminal::width;
use crate::text::{Table, count};
use crate::view::{summary, terminal};

const INSPECTED: [&str; 4] = [metric::OPAQUE_FRACTION, metric::ALPHA_MEAN, metric::FRAMES, metric::AUDIO_S];
const MAX_FILES: usize = 100_000;

fn medium_of(extension: &str) -> Option<Medium> {
    file_type::of(extension)?.medium
}

fn named_medium(path: &Path) -> Option<Medium> {
    medium_of(path.extension()?.to_str()?)
}

fn is_text(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("txt"))
}

/// What a file holds. A text is known by its name, and anything else by its content or, failing that, its name.
fn medium(path: &Path) -> Result<Medium> {
    let mut head = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(valctl_media::HEAD as u64).read_to_end(&mut head));
    read.map_err(|error| usage(format!("cannot read {}: {error}", path.display())))?;
    if is_text(path) {
        return Ok(Medium::Text);
    }
    Ok(medium_of(valctl_media::extension(&head)).or(named_medium(path)).unwrap_or(Medium::Image))
}

/// The outputs in a folder and below it, by their path from there. Beside media, texts are taken for prompts or notes.
fn files_in(dir: &Path) -> Result<BTreeMap<PathBuf, PathBuf>> {
    let visible =
        |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let mut files = BTreeMap::new();
    for entry in walkdir::WalkDir::new(dir).follow_links(true).into_iter().filter_entry(visible) {
        let path = entry.map_err(|error| usage(error.to_string()))?.into_path();
        if path.is_file() && (named_medium(&path).is_some() || is_text(&path)) {
            files.insert(path.strip_prefix(dir)?.to_owned(), path);
        }
        if files.len() > MAX_FILES {
            return Err(usage(format!("{} has over {MAX_FILES} files; name a folder below it", dir.display())));
        }
    }
    let texts = files.keys().filter(|path| is_text(path)).count();
    if texts > 0 && texts < files.len() {
        files.retain(|path, _| !is_text(path));
        say(&format!(
            "{} has media, so valctl leaves out its {}; name a text to have it read",
            dir.display(),
            count(texts, ".txt file")
        ));
    }
    if files.is_empty() {
        Err(usage(format!("{} has no pictures, videos, sounds or .txt files", dir.display())))
    } else {
        Ok(files)
    }
}

struct Inspected {
    path: PathBuf,
    medium: Medium,
    inspection: Inspection,
    findings: Vec<Finding>,
}

pub async fn inspect(app: &App, paths: &[PathBuf], cut_out: bool, speech: bool, says: Option<String>) -> Result<Exit> {
    let speech = speech || says.is_some();
    let asked = Asked { cut_out, speech, script: Script { text: says, ..Script::default() }, ..Asked::default() };
    let mut files = Vec::new();
    for path in paths {
        let found = if path.is_dir() { files_in(path)?.into_values().collect() } else { vec![path.clone()] };
        for path in found {
            files.push((medium(&path)?, path));
        }
    }
    let inspect_all = move |measured: &Lookup| {
        let inspect = |(medium, path): &(Medium, PathBuf)| Inspected {
            path: path.clone(),
            medium: *medium,
            inspection: measured.inspection(path, *medium).cloned().unwrap_or_default(),
            findings: files::inspect(measured, path, *medium, &asked),
        };
        files.iter().map(inspect).collect::<Vec<_>>()
    };
    let mut table = Table::keyed(&["file"], ["format", "size"].into_iter().chain(INSPECTED).chain(["notes"]));
    let mut listed = Vec::new();
    let mut findings = Vec::new();
    for Inspected { path, medium, inspection, findings: found } in Measurer::new(None).settle(inspect_all).await? {
        let Inspection { format, size, metrics, notes, .. } = inspection;
        let sides = size.map(|(width, height)| format!("{width}x{height}")).unwrap_or_default();
        let head = [path.display().to_string(), format.clone().unwrap_or_default(), sides];
        table.row(head.into_iter().chain(INSPECTED.map(|name| metrics.shown(name))).chain([notes.join("; ")]));
        let (width, height) = size.unzip();
        listed.push(json!({
            "path": path, "medium": medium, "format": format, "width": width, "height": height,
            "metrics": metrics, "notes": notes,
        }));
        findings.extend(found);
    }
    let text = || {
        let found = terminal::render(vec![summary::findings(&findings)], width());
        format!("{}\n{}", table.text(width()), if findings.is_empty() { "No findings." } else { &found })
    };
    app.show(json!({ "files": listed, "findings": findings }), text)?;
    Ok(files::verdict(&[], &findings).into())
}

fn paired(path: &Path, baseline: Option<&Path>) -> Result<Candidate> {
    let theirs = baseline.map(medium).transpose()?;
    let medium = medium(path)?;
    if let Some(baseline) = baseline
        && theirs != Some(medium)
    {
        return Err(usage(format!("{} and {} are different kinds of file", baseline.display(), path.display())));
    }
    Ok(Candidate { path: path.to_owned(), medium, baseline: baseline.map(Path::to_owned) })
}

async fn compare_files(
    candidates: Vec<Candidate>,
    folder: &str,
    channels: Channels,
    cut_out: bool,
) -> Result<(Vec<CaseComparison>, Vec<Finding>)> {
    let folder = folder.to_owned();
    let compare_all = move |measured: &Lookup| {
        let compared = candidates.iter().map(|file| files::compare(measured, file, &folder, channels, cut_out));
        let (rows, findings): (Vec<_>, Vec<_>) = compared.unzip();
        (rows, findings.concat())
    };
    Measurer::new(None).settle(compare_all).await
}

/// The results that `run:N` or `run:N:VARIANT` names. `name` lacks the `run:`.
async fn run_named(app: &App, name: &str) -> Result<RunResult> {
    let (run, variant) = name.split_once(':').map_or((name, None), |(run, variant)| (run, Some(variant)));
    let mut result = super::results::of_run(app, run).await?;
    result.variants.retain(|known| variant.is_none_or(|wanted| known.name == wanted));
    if result.variants.is_empty() { Err(usage(format!("run {} has no such variant", result.id))) } else { Ok(result) }
}

pub async fn compare(
    app: &App,
    baseline: &str,
    candidate: &str,
    channels: Option<args::Channels>,
    cut_out: bool,
) -> Result<Exit> {
    let channels = match channels {
        Some(args::Channels::Rgba) => Channels::Rgba,
        None if cut_out => Channels::Rgba,
        Some(args::Channels::Rgb) | None => Channels::Rgb,
    };
    let a = Path::new(baseline);
    let b = Path::new(candidate);
    let are_files = !a.is_dir() && !b.is_dir();
    let one_is_missing = !a.exists() || !b.exists();
    let mut single = false;
    let (comparisons, findings) = match (baseline.strip_prefix("run:"), candidate.strip_prefix("run:")) {
        (Some(earlier), Some(later)) => {
            let earlier = run_named(app, earlier).await?;
            let later = run_named(app, later).await?;
            let compare = move |measured: &Lookup| RunComparison::of(measured, &earlier, &later, channels);
            let whole = Measurer::new(None).settle(compare).await?;
            let findings = whole.all_findings();
            (whole.comparisons, findings)
        }
        (None, None) if a.is_dir() && b.is_dir() => {
            let theirs = files_in(a)?;
            let mut candidates = Vec::new();
            for (name, path) in files_in(b)? {
                candidates.push(paired(&path, theirs.get(&name).map(PathBuf::as_path))?);
            }
            compare_files(candidates, baseline, channels, cut_out).await?
        }
        (None, None) if are_files || one_is_missing => {
            single = true;
            for path in [a, b] {
                path.metadata().map_err(|error| usage(format!("cannot read {}: {error}", path.display())))?;
            }
            compare_files(vec![paired(b, Some(a))?], baseline, channels, cut_out).await?
        }
        _ => {
            return Err(usage(
                "compare two of a kind: two files, two folders, or two runs as run:N; a plan's [[compare]] can set a run against a folder",
            ));
        }
    };
    let rows = Vec::from_iter(comparisons.iter().flat_map(CaseComparison::rows));
    let mut data = if single { json!(rows[0]) } else { json!({ "comparisons": rows }) };
    data["findings"] = json!(findings);
    let blocks =
        || [summary::comparisons(&comparisons, crate::view::Detail::All), vec![summary::findings(&findings)]].concat();
    app.show(data, || terminal::render(blocks(), width()))?;
    Ok(files::verdict(&comparisons, &findings).into())
}
