//! `report` and `note`.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use crate::app::App;
use crate::cli::Which;
use crate::exit::{Exit, usage};
use crate::report::{Draft, Source};
use crate::terminal::say;
use crate::text::count;

/// GitHub refuses a longer comment.
const COMMENT_CHARS: usize = 65_536;
const MAX_NOTE: usize = 4000;

pub async fn report(app: &App, which: &Which, path: Option<&Path>) -> Result<Exit> {
    let (store, mut sources) = (app.store().await?, Vec::new());
    for run in super::results::gather(app, which).await? {
        sources.push(Source {
            rules: store.plan(run.id).await?.plan.rules,
            target: store.run(run.id).await?.address.target,
            run,
        });
    }
    if sources.iter().all(|source| source.run.verdict.is_none()) {
        return Err(usage("there is no ended run to report on; `valctl status` lists the runs"));
    }
    let stem = path.and_then(Path::file_stem).map(|stem| stem.to_string_lossy());
    let draft = Draft::new(sources, stem.as_deref());
    let markdown = draft.markdown();
    if markdown.chars().count() > COMMENT_CHARS {
        say(&format!(
            "warning: this is longer than the {COMMENT_CHARS} characters of a GitHub comment; report on single runs, or attach it"
        ));
    }
    let Some(path) = path else {
        app.show(json!({ "verdict": draft.verdict, "markdown": markdown }), || markdown.clone())?;
        return Ok(Exit::Done);
    };
    let dir = path.parent().unwrap_or(Path::new(""));
    let written = std::fs::create_dir_all(dir).and_then(|()| std::fs::write(path, &markdown));
    written.map_err(|error| usage(format!("cannot write {}: {error}; give -o the name of a file", path.display())))?;
    draft.write_renders(dir)?;
    let renders: Vec<_> = draft.renders.iter().map(|render| dir.join(&render.name)).collect();
    let text = || {
        format!(
            "Wrote {}, and beside it {} to attach. Read it before you post it.",
            path.display(),
            count(renders.len(), "file")
        )
    };
    app.show(json!({ "verdict": draft.verdict, "path": path, "renders": renders }), text)?;
    Ok(Exit::Done)
}

pub async fn note(app: &App, name: &str, words: &[String]) -> Result<Exit> {
    let (store, text) = (app.store().await?, words.join(" ").trim().to_owned());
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
