//! `report --bug`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::args::{Part, Which};
use crate::app::App;
use crate::error::{Exit, usage};
use crate::model::{RunResult, Verdict};
use crate::run::reported::reported;
use crate::terminal::say;
use crate::text::{count, listing};
use crate::view::report::bug::{BugReport, Fault, SCRIPT, faults};

pub async fn bug(app: &App, which: &Which, part: &Part, dir: &Path) -> Result<Exit> {
    let store = app.store().await?;
    let mut runs = super::results::gather(app, which).await?.runs;
    runs.retain(|run| run.verdict.is_some());
    let Some(last) = runs.last() else {
        return Err(usage("there is no ended run to report on; `valctl status` lists the runs"));
    };
    part.check(last)?;
    let is_chosen = |fault: &Fault| {
        let has_the_case = part.case.is_none() || fault.case.is_some_and(|case| part.has_case(&case.name));
        let has_the_sample = part.sample.is_none() || part.sample == fault.sample.map(|sample| sample.id);
        // A failure that the plan allows has to be asked for.
        let counts = !fault.is_allowed || part.sample.is_some();
        part.has_variant(&fault.variant.name) && has_the_case && has_the_sample && counts
    };
    let mut all = runs.iter().flat_map(|run| faults(run).into_iter().map(move |fault| (run, fault)));
    let Some((run, fault)) = all.find(|(_, fault)| is_chosen(fault)) else {
        app.show(json!({ "run": last.id, "files": [] }), || nothing_to_report(last, part))?;
        return Ok(Exit::Done);
    };
    let source = reported(store, &store.run(run.id).await?, run.clone()).await?;
    let report = BugReport::new(store, source, &fault, dir).await?;
    let unwritable = |error| usage(format!("cannot write to {}: {error}; give -o the name of a folder", dir.display()));
    write(&report, dir).map_err(unwritable)?;
    for gap in &report.gaps {
        say(&format!("warning: {gap}"));
    }
    let files = Vec::from_iter(report.files.keys().map(|name| dir.join(name)));
    let sample = fault.sample.map(|sample| sample.id);
    app.show(json!({ "run": run.id, "variant": fault.variant.name, "sample": sample, "files": files }), || {
        let mut names = vec!["bug.md".to_owned(), SCRIPT.to_owned()];
        names.extend((files.len() > 2).then(|| count(files.len() - 2, "other file")));
        format!("{}\nWrote {} to {}. Read them before you post them.", report.title, listing(&names), dir.display())
    })?;
    Ok(Exit::Done)
}

fn write(report: &BugReport, dir: &Path) -> std::io::Result<()> {
    fs::create_dir_all(dir)?;
    for (name, content) in &report.files {
        fs::write(dir.join(name), content)?;
    }
    fs::set_permissions(dir.join(SCRIPT), fs::Permissions::from_mode(0o755))
}

fn nothing_to_report(run: &RunResult, part: &Part) -> String {
    let is_narrowed = part.variant.is_some() || part.case.is_some() || part.sample.is_some();
    let place = if is_narrowed { "that part of run" } else { "run" };
    let mut text = format!("No start, request, reply or test failed in {place} {}, so nothing was written.", run.id);
    if part.sample.is_none() && faults(run).iter().any(|fault| fault.is_allowed && fault.sample.is_some()) {
        text += " A failure that the plan allows or a test provoked can be chosen with --sample.";
    }
    if run.verdict != Some(Verdict::Pass) {
        text += &format!(" `valctl report {}` says why the run did not pass.", run.id);
    }
    text
}
