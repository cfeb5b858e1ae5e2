//! `results`, and the end of every command that follows a run.

use anyhow::Result;
use serde::Serialize;

use crate::app::App;
use crate::cli::{Attendance, ResultsFormat, Which};
use crate::exit::{Exit, HostError};
use crate::results::{RunResult, State, name_of};
use crate::store::Selection;
use crate::text::brief;
use crate::{follow, judge, report, show, terminal};

/// A run's results, and its exit code if that is not the verdict's.
pub type Outcome = (RunResult, Option<Exit>);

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
        let run = store.find_run(which.run.as_deref().unwrap_or("last")).await?;
        selection.batch = run.batch.filter(|_| which.run.is_none());
        selection.id = selection.batch.is_none().then_some(run.id);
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
        ResultsFormat::Table | ResultsFormat::Json => terminal::print(&text(&runs))?,
    }
    Ok(Exit::Done)
}

fn text(runs: &[RunResult]) -> String {
    let side_by_side =
        report::by_gpu(runs).into_iter().map(|(plan, table)| format!("{plan}, by GPU\n\n{}", table.text()));
    runs.iter().map(show::run::text).chain(side_by_side).collect::<Vec<_>>().join(&format!("\n{}\n\n", "-".repeat(40)))
}

/// Prints the runs and the hosts that gave none, and gives the gravest exit code.
pub fn conclude(app: &App, outcomes: Vec<Outcome>, errors: &[HostError], manner: Attendance) -> Result<Exit> {
    #[derive(Serialize)]
    struct Concluded<'a> {
        runs: &'a [RunResult],
        #[serde(skip_serializing_if = "<[_]>::is_empty")]
        errors: &'a [HostError],
    }
    let codes = outcomes.iter().map(|(run, exit)| exit.unwrap_or(run.verdict.unwrap_or_default().into()));
    // A failure beats everything.
    let codes = codes.chain(errors.iter().map(|failed| failed.exit)).filter(|&exit| exit != Exit::Done);
    let exit = codes.min_by_key(|&exit| exit as i32).unwrap_or(Exit::Done);
    let mut runs: Vec<RunResult> = outcomes.into_iter().map(|(run, _)| run).collect();
    runs.sort_by_key(|run| run.id);
    let detached = |run: &RunResult| {
        let why = run
            .reason
            .as_ref()
            .filter(|_| matches!(run.state, State::Queued | State::Interrupted))
            .map(|reason| format!(" ({reason})"));
        let (state, why) = (name_of(run.state), why.unwrap_or_default());
        format!("Run {0} is {state} on {1}{why}. Follow it with: valctl attach {0}\n", run.id, run.host)
    };
    let missing = |failed: &HostError| format!("\nNO RESULT from {}: {}\n", failed.host, brief(failed.cause(), 200));
    app.show(Concluded { runs: &runs, errors }, || {
        let shown: String = if manner.detach { runs.iter().map(detached).collect() } else { text(&runs) };
        shown + &errors.iter().map(missing).collect::<String>()
    })?;
    Ok(exit)
}
