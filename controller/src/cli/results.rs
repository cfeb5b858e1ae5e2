//! `results`, and the end of every command that follows a run.

use anyhow::Result;
use serde::Serialize;

use super::args::{ResultsFormat, Which};
use crate::app::App;
use crate::error::{Described, Exit, HostError};
use crate::model::{RunResult, State};
use crate::run::attend::{Attendance, AttendedRun};
use crate::run::catch_up;
use crate::run::results::{Results, results_of};
use crate::store::Chosen;
use crate::terminal;
use crate::text::brief;
use crate::view::{self, Detail, report};

/// The runs that are meant, after catching up with them.
pub async fn choose(app: &App, which: &Which) -> Result<Chosen> {
    let chosen = app.store().await?.choose(which.run.as_deref(), which.issue.as_deref()).await?;
    if let Some(selection) = &chosen.runs {
        catch_up::catch_up(app, selection).await?;
    }
    Ok(chosen)
}

pub async fn gather(app: &App, which: &Which) -> Result<Results> {
    let store = app.store().await?;
    let chosen = choose(app, which).await?;
    let mut results = Results { runs: Vec::new(), absent: chosen.absent };
    if let Some(selection) = chosen.runs {
        for run in store.runs(&selection).await? {
            results.runs.push(results_of(store, &run).await?);
        }
    }
    Ok(results)
}

/// The results of one run, by its number or `last`.
pub async fn of_run(app: &App, name: &str) -> Result<RunResult> {
    Ok(gather(app, &Which { run: Some(name.to_owned()), issue: None }).await?.runs.remove(0))
}

pub async fn results(app: &App, which: &Which, format: ResultsFormat, detail: Detail) -> Result<Exit> {
    let results = gather(app, which).await?;
    let Results { runs, absent } = &results;
    match format {
        _ if app.json || format == ResultsFormat::Json => terminal::print_json(&results)?,
        ResultsFormat::Csv => terminal::write(|out| view::csv::write(runs, absent, out))?,
        ResultsFormat::Junit => terminal::print(&view::junit::text(runs, absent)?)?,
        _ if runs.is_empty() && absent.is_empty() => terminal::print(
            &which.issue.as_ref().map_or("No runs yet.".into(), |issue| format!("No runs for issue {issue}.")),
        )?,
        ResultsFormat::Table | ResultsFormat::Json => {
            let missing: String = absent.iter().map(|absent| no_result(&absent.host, &absent.error)).collect();
            terminal::print((text(runs, detail) + &missing).trim_start())?
        }
    }
    Ok(Exit::Done)
}

fn no_result(host: &str, error: &Described) -> String {
    format!("\nNO RESULT from {host}: {}\n", brief(error.cause(host), 200))
}

fn text(runs: &[RunResult], detail: Detail) -> String {
    let width = terminal::width();
    let side_by_side =
        report::by_gpu(runs).into_iter().map(|(plan, table)| format!("{plan}, by GPU\n\n{}", table.text(width)));
    runs.iter()
        .map(|run| view::summary::text(run, detail, width))
        .chain(side_by_side)
        .collect::<Vec<_>>()
        .join(&format!("\n{}\n\n", "-".repeat(40)))
}

/// Prints the runs and the hosts that gave none, and gives the gravest exit code.
pub fn conclude(app: &App, outcomes: Vec<AttendedRun>, errors: &[HostError], attendance: Attendance) -> Result<Exit> {
    #[derive(Serialize)]
    struct Concluded<'a> {
        runs: &'a [RunResult],
        #[serde(skip_serializing_if = "<[_]>::is_empty")]
        errors: &'a [HostError],
    }
    let codes = outcomes.iter().map(|run| run.exit.unwrap_or(run.result.verdict.unwrap_or_default().into()));
    // A failure beats everything.
    let codes = codes.chain(errors.iter().map(|failed| failed.exit)).filter(|&exit| exit != Exit::Done);
    let exit = codes.min_by_key(|&exit| exit as i32).unwrap_or(Exit::Done);
    let mut runs: Vec<RunResult> = outcomes.into_iter().map(|run| run.result).collect();
    runs.sort_by_key(|run| run.id);
    let detached = |run: &RunResult| {
        let state = run.state;
        let why = match (state, &run.reason) {
            (State::Queued | State::Interrupted, Some(reason)) => format!(" ({reason})"),
            _ => String::new(),
        };
        format!("Run {0} is {state} on {1}{why}. Follow it with: valctl attach {0}\n", run.id, run.host)
    };
    let missing = |failed: &HostError| no_result(&failed.host, &failed.error);
    app.show(Concluded { runs: &runs, errors }, || {
        let shown: String =
            if attendance.detach { runs.iter().map(detached).collect() } else { text(&runs, Detail::Main) };
        shown + &errors.iter().map(missing).collect::<String>()
    })?;
    Ok(exit)
}
