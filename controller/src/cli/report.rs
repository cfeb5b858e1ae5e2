//! `report` and `note`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;

use super::args::{ReportFormat, Which};
use crate::app::App;
use crate::error::{Exit, usage};
use crate::run::reported::all_reported;
use crate::store::Store;
use crate::terminal::say;
use crate::text::count;
use crate::view::page::embed::Embedded;
use crate::view::page::{self, Prose, RunPage, Traces, capacity, chart, charts, raster};
use crate::view::report::{COMMENT_CHARS, Draft};

const MAX_NOTE: usize = 4000;

pub async fn report(app: &App, which: &Which, format: Option<ReportFormat>, path: Option<&Path>) -> Result<Exit> {
    let store = app.store().await?;
    let chosen = super::results::choose(app, which).await?;
    let sources = all_reported(store, &chosen).await?;
    let named_html = path
        .and_then(Path::extension)
        .is_some_and(|end| end.eq_ignore_ascii_case("html") || end.eq_ignore_ascii_case("htm"));
    let is_html = format.map_or(named_html, |format| format == ReportFormat::Html);
    let stem = if is_html { None } else { path.and_then(Path::file_stem).map(|stem| stem.to_string_lossy()) };
    let draft = Draft::new(sources, &chosen.absent, stem.as_deref());
    let (key, text) = if is_html { ("html", html(store, &draft).await?) } else { ("markdown", draft.markdown()) };
    if !is_html && text.chars().count() > COMMENT_CHARS {
        say(&format!(
            "warning: this is longer than the {COMMENT_CHARS} characters of a GitHub comment; report on single runs, or attach it"
        ));
    }
    let Some(path) = path else {
        app.show(json!({ "verdict": draft.verdict, key: text }), || text.clone())?;
        return Ok(Exit::Done);
    };
    let dir = path.parent().unwrap_or(Path::new(""));
    let written = std::fs::create_dir_all(dir).and_then(|()| std::fs::write(path, &text));
    written.map_err(|error| usage(format!("cannot write {}: {error}; give -o the name of a file", path.display())))?;
    draft.write_renders(dir)?;
    let renders: Vec<_> = draft.renders.iter().map(|render| dir.join(&render.name)).collect();
    let figures = if let Some(stem) = stem { write_figures(store, &draft, dir, &stem).await? } else { Vec::new() };
    let beside = Some(renders.len() + figures.len())
        .filter(|&files| files > 0)
        .map(|files| format!(", and beside it {} to attach", count(files, "file")));
    let said = || format!("Wrote {}{}. Read it before you post it.", path.display(), beside.unwrap_or_default());
    app.show(json!({ "verdict": draft.verdict, "path": path, "renders": renders, "figures": figures }), said)?;
    Ok(Exit::Done)
}

async fn html(store: &Store, draft: &Draft) -> Result<String> {
    let mut runs = Vec::new();
    for (group, run) in draft.groups.iter().flat_map(|group| group.runs.iter().map(move |run| (group, run))) {
        runs.push(RunPage::new(
            run,
            &group.rules,
            Traces::load(store, run).await?,
            &Embedded(&draft.mask),
            Some(&draft.mask),
        ));
    }
    page::render("report.html", json!({ "prose": Prose::new(draft.blocks.clone()), "runs": runs }))
}

/// The contact sheet, and each run's charts of VRAM and capacity.
async fn write_figures(store: &Store, draft: &Draft, dir: &Path, stem: &str) -> Result<Vec<PathBuf>> {
    let contacts = draft.renders.iter().map(|render| raster::Tile {
        path: &render.source,
        caption: draft.mask.apply(&render.caption),
        flawed: render.flawed,
    });
    let sheet = raster::contact_sheet(&contacts.collect::<Vec<_>>());
    let mut pictures: Vec<(String, Vec<u8>)> = sheet.map(|png| ("contact-sheet".into(), png)).into_iter().collect();
    let runs: Vec<_> = draft.groups.iter().flat_map(|group| &group.runs).collect();
    for run in &runs {
        let memory =
            charts::memory(run, &Traces::load(store, run).await?.curves).map(|chart| ("vram".to_owned(), chart));
        let numbered =
            |(index, chart)| (if index == 0 { "capacity".into() } else { format!("capacity{}", index + 1) }, chart);
        for (name, mut chart) in memory.into_iter().chain(capacity::charts(run).into_iter().enumerate().map(numbered)) {
            for text in chart.texts_mut() {
                *text = draft.mask.apply(text);
            }
            let name = if runs.len() > 1 { format!("{name}-run{}", run.id) } else { name };
            pictures.push((name, raster::chart(&chart.draw(chart::WIDE))));
        }
    }
    let write = |(name, png): (String, Vec<u8>)| {
        let path = dir.join(format!("{stem}-{name}.png"));
        std::fs::write(&path, png).with_context(|| format!("cannot write {}", path.display())).map(|()| path)
    };
    pictures.into_iter().map(write).collect()
}

pub async fn note(app: &App, name: &str, words: &[String]) -> Result<Exit> {
    let store = app.store().await?;
    let text = words.join(" ").trim().to_owned();
    let run = store.find_run(name).await?;
    if text.is_empty() || text.chars().count() > MAX_NOTE {
        return Err(usage(format!("a note has from 1 to {MAX_NOTE} characters")));
    }
    store.add_note(run.id, &text).await?;
    app.show(json!({ "run": run.id, "notes": store.notes(run.id).await? }), || {
        format!("Noted. Reports on run {} will carry it.", run.id)
    })?;
    Ok(Exit::Done)
}
