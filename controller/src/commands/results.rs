//! `results`, and the end of every command that follows a run.

use anyhow::Result;
use serde::Serialize;

use crate::app::App;
use crate::cli::{Attendance, ResultsFormat, Which};
use crate::exit::Exit;
use crate::results::{RunResult, name_of};
use crate::store::Selection;
use crate::{follow, judge, show, terminal};

#[derive(Serialize)]
pub struct Runs<'a> {
    pub runs: &'a [RunResult],
}

/// The results of the chosen runs, oldest first, after catching up with them.
pub async fn gather(app: &App, which: &Which) -> Result<Vec<RunResult>> {
    let store = app.store().await?;
    let mut selection =
        Selection { issue: which.issue.as_ref().map(|issue| issue.trim().to_owned()), ..Selection::default() };
    if which.issue.is_none() {
        if which.run.is_none() && store.runs(&Selection { newest: Some(1), ..Selection::default() }).await?.is_empty() {
            return Ok(Vec::new());
        }
        selection.id = Some(store.find_run(which.run.as_deref().unwrap_or("last")).await?.id);
    }
    follow::catch_up(app, &selection).await?;
    let mut results = Vec::new();
    for run in store.runs(&selection).await? {
        results.push(judge::results(store, &run, None).await?);
    }
    Ok(results)
}

pub async fn results(app: &App, which: &Which, format: ResultsFormat) -> Result<Exit> {
    let runs = gather(app, which).await?;
    match format {
        _ if app.json || format == ResultsFormat::Json => terminal::print_json(Runs { runs: &runs })?,
        ResultsFormat::Csv => terminal::write(|out| show::csv::write(&runs, out))?,
        ResultsFormat::Junit => terminal::print(&show::junit::text(&runs)?)?,
        _ if runs.is_empty() => terminal::print(
            &which.issue.as_ref().map_or("No runs yet.".into(), |issue| format!("No runs for issue {issue}.")),
        )?,
        ResultsFormat::Table | ResultsFormat::Json => terminal::print(&show::run::texts(&runs))?,
    }
    Ok(Exit::Done)
}

/// Prints the runs, and gives the gravest exit code: a failure beats everything.
pub fn conclude(app: &App, outcomes: Vec<(RunResult, Option<Exit>)>, manner: Attendance) -> Result<Exit> {
    let codes = outcomes.iter().map(|(run, exit)| exit.unwrap_or(run.verdict.unwrap_or_default().into()));
    let exit = codes.filter(|&exit| exit != Exit::Done).min_by_key(|&exit| exit as i32).unwrap_or(Exit::Done);
    let runs: Vec<RunResult> = outcomes.into_iter().map(|(run, _)| run).collect();
    let detached = |run: &RunResult| {
        format!("Run {0} is {1} on {2}. Follow it with: valctl attach {0}\n", run.id, name_of(run.state), run.host)
    };
    app.show(Runs { runs: &runs }, || {
        if manner.detach { runs.iter().map(detached).collect() } else { show::run::texts(&runs) }
    })?;
    Ok(exit)
}
