//! Finds the runs that `last-pass` and `last` stand for.

use anyhow::Result;
use valctl_proto::job::{Case, Job, Launch};

use crate::model::{RunResult, Verdict};
use crate::plan::{BaselineSource, Compare, Plan};
use crate::store::{RunRecord, Selection, Store};

fn is_open(compare: &Compare) -> bool {
    matches!(compare.baseline, BaselineSource::Latest { .. })
}

/// Gives each case of such a comparison the newest run before `run` that will do. So a case that is new or has changed,
/// and has none, does not leave the others without theirs.
pub async fn pin(store: &Store, run: &RunRecord, gpu_model: Option<String>, plan: &mut Plan) -> Result<()> {
    let mut open: Vec<Compare> = plan.rules.compares.extract_if(.., |compare| is_open(compare)).collect();
    if open.is_empty() {
        return Ok(());
    }
    for compare in &mut open {
        compare
            .cases
            .retain(|case| plan.job.variant(&compare.candidate).is_some_and(|variant| variant.task(case).is_some()));
    }
    for other in candidates(store, run).await? {
        if open.iter().all(|compare| compare.cases.is_empty()) {
            break;
        }
        let Some(result) = store.judgement(other.id).await? else { continue };
        // Without a GPU, only the host says what the times depend on.
        let is_alike = result.environment.gpu_model() == gpu_model
            && (gpu_model.is_some() || other.host == run.host || run.is_imported());
        if !is_alike || store.overrides(other.id).await?.bisection.is_some() {
            continue;
        }
        let has_passed = result.verdict == Some(Verdict::Pass) || result.first_baseline;
        let theirs = store.plan(other.id).await?.plan.job;
        for compare in &mut open {
            let BaselineSource::Latest { passed, variant } = compare.baseline.clone() else { continue };
            let will_do = |case: &mut String| {
                (has_passed || !passed)
                    && has_completed(&result, &variant, case)
                    && work(&theirs, &variant, case) == work(&plan.job, &compare.candidate, case)
            };
            let cases: Vec<String> = compare.cases.extract_if(.., will_do).collect();
            if !cases.is_empty() {
                let baseline = BaselineSource::Run { run: other.id, variant };
                plan.rules.compares.push(Compare { baseline, cases, ..compare.clone() });
            }
        }
    }
    plan.rules.compares.extend(open.into_iter().filter(|compare| !compare.cases.is_empty()));
    Ok(())
}

/// Newest first. An imported run is never a baseline unasked, and has for its own only those that came with it.
async fn candidates(store: &Store, run: &RunRecord) -> Result<Vec<RunRecord>> {
    let mut runs = Vec::new();
    match store.imported(run).await? {
        Some(imported) => {
            for &id in imported.cited.values() {
                runs.push(store.run(id).await?);
            }
        }
        None => {
            runs = store.runs(&Selection { name: Some(run.name.clone()), ..Selection::default() }).await?;
            runs.retain(|other| other.id < run.id && !other.is_imported());
        }
    }
    Ok(runs.into_iter().rev().filter(|other| other.name == run.name).collect())
}

/// The case without what leaves its measured requests as they are, and the words of its client. A variant's own params
/// are what sets that variant apart, so they do not count.
fn work(job: &Job, variant: &str, case: &str) -> Option<(Case, Option<Vec<String>>)> {
    let client = job.variant(variant).and_then(|variant| variant.task(case)?.client.as_ref()).map(Launch::shown);
    let case = job.case(case)?.clone();
    Some((Case { timeout_s: 0.0, warmup: 0, warmup_prefix: None, first_unique: 0, graded: false, ..case }, client))
}

fn has_completed(run: &RunResult, variant: &str, case: &str) -> bool {
    run.variant(variant).and_then(|variant| variant.case(case)).is_some_and(|case| case.completed)
}
