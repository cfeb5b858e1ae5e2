//! `compare` and `inspect`: files that exist already, with no host.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rayon::prelude::*;
use serde_json::json;
use valctl_media::Channels;
use valctl_proto::event::Medium;

use crate::app::App;
use crate::cli;
use crate::exit::{Exit, usage};
use crate::judge::lab::Lab;
use crate::judge::outputs::{self, Asked};
use crate::judge::{compare_variants, score_pair};
use crate::results::{CaseResult, Comparison, Finding, FindingKind, Pairing, RunResult, Subject, Verdict};
use crate::show::run::{comparison_table, finding_lines};
use crate::text::Table;

const MAX_FILES: usize = 100_000;

fn medium_of(extension: &str) -> Option<Medium> {
    match extension.to_lowercase().as_str() {
        "png" | "jpg" | "jpeg" | "webp" => Some(Medium::Image),
        "mp4" | "mkv" | "mov" | "webm" | "avi" => Some(Medium::Video),
        "wav" | "flac" | "mp3" | "ogg" | "opus" => Some(Medium::Audio),
        _ => None,
    }
}

fn named_medium(path: &Path) -> Option<Medium> {
    medium_of(path.extension()?.to_str()?)
}

/// By its content, or failing that by its name.
fn medium(path: &Path) -> Result<Medium> {
    let mut head = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(valctl_media::HEAD as u64).read_to_end(&mut head));
    read.map_err(|error| usage(format!("cannot read {}: {error}", path.display())))?;
    Ok(medium_of(valctl_media::extension(&head)).or(named_medium(path)).unwrap_or(Medium::Image))
}

/// The media in a folder and below it, by their path from there.
fn files_in(dir: &Path) -> Result<BTreeMap<PathBuf, PathBuf>> {
    let visible =
        |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let mut files = BTreeMap::new();
    for entry in walkdir::WalkDir::new(dir).follow_links(true).into_iter().filter_entry(visible) {
        let path = entry.map_err(|error| usage(error.to_string()))?.into_path();
        if path.is_file() && named_medium(&path).is_some() {
            files.insert(path.strip_prefix(dir)?.to_owned(), path);
        }
        if files.len() > MAX_FILES {
            return Err(usage(format!("{} has over {MAX_FILES} files; name a folder below it", dir.display())));
        }
    }
    if files.is_empty() {
        Err(usage(format!("{} has no pictures, videos or sounds", dir.display())))
    } else {
        Ok(files)
    }
}

fn findings_of(lab: &Lab, path: &Path, medium: Medium, cut_out: bool) -> Vec<Finding> {
    let found = outputs::findings(&lab.look(path, medium), &Asked { cut_out, ..Asked::default() });
    found
        .into_iter()
        .map(|(kind, message)| Finding {
            path: Some(path.to_owned()),
            ..Finding::new(Subject::default(), kind, message)
        })
        .collect()
}

fn exit(findings: &[Finding], complete: bool) -> Exit {
    match () {
        () if findings.iter().any(Finding::fails) => Exit::Failed,
        () if !complete || findings.iter().any(|finding| finding.kind == FindingKind::NotInspected) => {
            Exit::Inconclusive
        }
        () => Exit::Done,
    }
}

pub fn inspect(app: &App, paths: &[PathBuf], cut_out: bool) -> Result<Exit> {
    let mut files = Vec::new();
    for path in paths {
        let found = if path.is_dir() { files_in(path)?.into_values().collect() } else { vec![path.clone()] };
        files.extend(found.into_iter().map(|path| Ok((medium(&path)?, path))).collect::<Result<Vec<_>>>()?);
    }
    let lab = Lab::new(None);
    let findings: Vec<Finding> =
        files.par_iter().flat_map(|(medium, path)| findings_of(&lab, path, *medium, cut_out)).collect();
    let (mut table, mut listed) = (
        Table::new(["file", "format", "size", "opaque_fraction", "alpha_mean", "frames", "audio_s", "notes"]),
        Vec::new(),
    );
    for (medium, path) in &files {
        let look = lab.look(path, *medium).as_ref().clone().unwrap_or_default();
        let size = look.size.map(|(width, height)| format!("{width}x{height}")).unwrap_or_default();
        let figures = ["opaque_fraction", "alpha_mean", "frames", "audio_s"].map(|name| look.metrics.shown(name));
        table.row(
            [path.display().to_string(), look.format.unwrap_or_default().into(), size]
                .into_iter()
                .chain(figures)
                .chain([look.notes.join("; ")]),
        );
        let (width, height) = look.size.unzip();
        listed.push(json!({ "path": path, "medium": medium, "format": look.format, "width": width, "height": height, "metrics": look.metrics, "notes": look.notes }));
    }
    let text = || {
        format!(
            "{}\n{}",
            table.text(),
            if findings.is_empty() { "No findings.".into() } else { finding_lines(&findings) }
        )
    };
    app.show(json!({ "files": listed, "findings": findings }), text)?;
    Ok(exit(&findings, true))
}

fn compare_files(
    lab: &Lab,
    baseline: &Path,
    candidate: &Path,
    channels: Channels,
    cut_out: bool,
) -> Result<(Comparison, Vec<Finding>)> {
    let (theirs, medium) = (medium(baseline)?, medium(candidate)?);
    if theirs != medium {
        return Err(usage(format!("{} and {} are different kinds of file", baseline.display(), candidate.display())));
    }
    let mut row = Comparison {
        baseline: baseline.display().to_string(),
        baseline_source: "file".into(),
        candidate: candidate.display().to_string(),
        medium: Some(medium),
        channels: (medium == Medium::Image).then_some(channels),
        baseline_path: Some(baseline.to_owned()),
        candidate_path: Some(candidate.to_owned()),
        ..Comparison::default()
    };
    let mismatch = score_pair(lab, &mut row, channels).map(|finding| Finding {
        subject: Subject::default(),
        path: Some(candidate.to_owned()),
        ..finding
    });
    let mut findings: Vec<Finding> =
        [baseline, candidate].iter().flat_map(|path| findings_of(lab, path, medium, cut_out)).chain(mismatch).collect();
    if let Some(message) = outputs::diverged(&row).filter(|_| findings.is_empty()) {
        findings.push(Finding {
            path: Some(candidate.to_owned()),
            ..Finding::new(Subject::default(), FindingKind::Diverged, message)
        });
    }
    findings.dedup();
    Ok((row, findings))
}

/// `run:N`, or `run:N:VARIANT`.
async fn run_named(app: &App, name: &str) -> Result<RunResult> {
    let (run, variant) = name.split_once(':').map_or((name, None), |(run, variant)| (run, Some(variant)));
    let mut result = super::results::of_run(app, run).await?;
    result.variants.retain(|known| variant.is_none_or(|wanted| known.name == wanted));
    if result.variants.is_empty() { Err(usage(format!("run {} has no such variant", result.id))) } else { Ok(result) }
}

pub fn compare_runs(
    lab: &Lab,
    earlier: &RunResult,
    later: &RunResult,
    channels: Channels,
) -> (Vec<Comparison>, Vec<Finding>) {
    let (mut rows, mut findings) = (Vec::new(), Vec::new());
    for variant in &later.variants {
        let lone = earlier.variants.first().filter(|_| earlier.variants.len() == 1 && later.variants.len() == 1);
        let other = earlier.variant(&variant.name).or(lone);
        let baseline = format!("{} of run {}", other.map_or(&variant.name, |other| &other.name), earlier.id);
        let template = Comparison {
            baseline,
            baseline_source: "run".into(),
            candidate: variant.name.clone(),
            ..Comparison::default()
        };
        for case in &variant.cases {
            let paired = compare_variants(lab, &template, other, case, channels);
            let sound = |case: &CaseResult| case.verdict != Verdict::Fail;
            let unexplained = sound(case) && other.and_then(|other| other.case(&case.name)).is_some_and(sound);
            findings.extend(paired.rows.iter().filter(|_| unexplained).filter_map(|row| {
                let subject = Subject::case(&variant.name, &case.name).sample(row.sample);
                Some(Finding::new(subject, FindingKind::Diverged, outputs::diverged(row)?))
            }));
            rows.extend(paired.rows);
            findings.extend(paired.findings);
        }
    }
    for run in [earlier, later] {
        let concerned = run
            .findings
            .iter()
            .filter(|finding| finding.subject.variant.as_ref().is_some_and(|name| run.variant(name).is_some()));
        findings.extend(
            concerned.map(|finding| Finding {
                message: format!("in run {}, {}", run.id, finding.message),
                ..finding.clone()
            }),
        );
    }
    (rows, findings)
}

pub async fn compare(
    app: &App,
    baseline: &str,
    candidate: &str,
    channels: Option<cli::Channels>,
    cut_out: bool,
) -> Result<Exit> {
    let channels = match channels {
        Some(cli::Channels::Rgba) => Channels::Rgba,
        None if cut_out => Channels::Rgba,
        Some(cli::Channels::Rgb) | None => Channels::Rgb,
    };
    let (lab, a, b) = (Lab::new(None), Path::new(baseline), Path::new(candidate));
    let mut single = false;
    let (rows, findings) = match (baseline.strip_prefix("run:"), candidate.strip_prefix("run:")) {
        (Some(earlier), Some(later)) => {
            compare_runs(&lab, &run_named(app, earlier).await?, &run_named(app, later).await?, channels)
        }
        (None, None) if a.is_dir() && b.is_dir() => {
            let (theirs, ours) = (files_in(a)?, files_in(b)?);
            let pair = |(name, path): (&PathBuf, &PathBuf)| match theirs.get(name) {
                Some(twin) => compare_files(&lab, twin, path, channels, cut_out),
                None => {
                    let (notes, candidate) =
                        (vec!["the baseline folder has no file of this name".into()], path.display().to_string());
                    let row = Comparison {
                        baseline: baseline.into(),
                        baseline_source: "folder".into(),
                        candidate,
                        status: Pairing::MissingBaseline,
                        notes,
                        ..Comparison::default()
                    };
                    Ok((row, findings_of(&lab, path, medium(path)?, cut_out)))
                }
            };
            let (rows, findings): (Vec<_>, Vec<_>) =
                ours.par_iter().map(pair).collect::<Result<Vec<_>>>()?.into_iter().unzip();
            (rows, findings.concat())
        }
        (None, None) if (!a.is_dir() && !b.is_dir()) || !a.exists() || !b.exists() => {
            single = true;
            [a, b].iter().try_for_each(|path| {
                path.metadata().map(drop).map_err(|error| usage(format!("cannot read {}: {error}", path.display())))
            })?;
            compare_files(&lab, a, b, channels, cut_out).map(|(row, findings)| (vec![row], findings))?
        }
        _ => {
            return Err(usage(
                "compare two of a kind: two files, two folders, or two runs as run:N; a plan's [[compare]] can set a run against a folder",
            ));
        }
    };
    let mut data = if single { json!(rows[0]) } else { json!({ "comparisons": rows }) };
    data["findings"] = json!(findings);
    app.show(data, || format!("{}\n{}", comparison_table(&rows), finding_lines(&findings)))?;
    Ok(exit(&findings, rows.iter().all(|row| row.status == Pairing::Compared)))
}
