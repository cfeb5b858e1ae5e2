//! Loads runs for a report. An issue may have thousands, of which only the newest few count.

use std::collections::HashMap;

use anyhow::Result;

use super::results::results_of;
use crate::error::usage;
use crate::judge::runs::combine::{NewerRuns, ReportedRun};
use crate::judge::runs::identity::{RunIdentity, note_work};
use crate::model::RunResult;
use crate::plan::secrets::Concealed;
use crate::plan::{Plan, StoredPlan};
use crate::store::{Chosen, RunRecord, Store};

/// How many judgements are asked for at once.
const PAGE: usize = 32;

/// The run with what its report needs from the store.
pub async fn reported(store: &Store, record: &RunRecord, mut run: RunResult) -> Result<ReportedRun> {
    let StoredPlan { plan, source, overrides, .. } = store.plan(run.id).await?;
    note_work(&mut run, &plan.job);
    let identity = RunIdentity::new(&source, &overrides.vars, &plan.job.variants).with_models_of(&run);
    let secrets =
        Concealed::new(&source, &overrides.vars).values.into_values().filter(|value| !value.is_empty()).collect();
    let Plan { job, rules, .. } = plan;
    let own_env = job.launches().flat_map(|launch| launch.env.keys().cloned()).collect();
    let build = job.source.as_ref().and_then(|source| source.build.as_ref());
    let build = build.map(|build| build.argv.iter().map(|word| word.shown()).collect()).unwrap_or_default();
    Ok(ReportedRun { identity, own_env, secrets, build, rules, target: record.address.target.clone(), run })
}

/// Loads the chosen runs, oldest first. Of a run that newer ones replace wholly, only an outline is kept.
pub async fn all_reported(store: &Store, chosen: &Chosen) -> Result<Vec<ReportedRun>> {
    let records = match &chosen.runs {
        Some(selection) => store.runs(selection).await?,
        None => Vec::new(),
    };
    let mut newer = NewerRuns::new(records.iter().map(|run| (run.id, run.batch.as_ref())));
    let mut sources = Vec::new();
    let mut notes = store.all_notes().await?;
    for page in records.rchunks(PAGE) {
        let mut outlines: HashMap<i64, RunResult> = store.outlines(page).await?;
        let mut identities = store.identify(&mut outlines).await?;
        for record in page.iter().rev() {
            let outline = outlines.remove(&record.id).map(|run| {
                let identity = identities.remove(&record.id).unwrap_or_default();
                ReportedRun { run, identity, target: record.address.target.clone(), ..ReportedRun::default() }
            });
            let source = match outline.filter(|outline| newer.replace(outline)) {
                Some(mut outline) => {
                    outline.run.notes = match record.batch {
                        Some(_) => store.notes_on(record).await?,
                        None => notes.remove(&record.id).unwrap_or_default(),
                    };
                    outline
                }
                None => {
                    let source = reported(store, record, results_of(store, record).await?).await?;
                    newer.add(&source);
                    source
                }
            };
            sources.push(source);
        }
    }
    if sources.iter().all(|source| source.run.verdict.is_none()) && chosen.absent.is_empty() {
        return Err(usage(match records.last() {
            Some(RunRecord { id, state, .. }) => format!(
                "run {id} is still {state}; wait for it with `valctl attach {id}`, or name an ended run of `valctl status`"
            ),
            None => "there is no ended run to report on; `valctl status` lists the runs".into(),
        }));
    }
    sources.reverse();
    Ok(sources)
}
