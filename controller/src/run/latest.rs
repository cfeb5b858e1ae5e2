//! Finds the runs that `last-pass` and `last` stand for.

use anyhow::Result;
use valctl_proto::job::Case;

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
    let of_this_plan = store.runs(&Selection { name: Some(run.name.clone()), ..Selection::default() }).await?;
    for other in of_this_plan.iter().rev().filter(|other| other.id < run.id) {
        if open.iter().all(|compare| compare.cases.is_empty()) {
            break;
        }
        let Some(result) = store.judgement(other.id).await? else { continue };
        // Without a GPU, only the host says what the times depend on.
        let is_alike = result.environment.gpu_model() == gpu_model && (gpu_model.is_some() || other.host == run.host);
        if !is_alike || store.overrides(other.id).await?.bisection.is_some() {
            continue;
        }
        let has_passed = result.verdict == Some(Verdict::Pass) || result.first_baseline;
        let theirs = store.plan(other.id).await?.plan.job;
        let is_same_work = |case: &str| theirs.case(case).map(workload) == plan.job.case(case).map(workload);
        for compare in &mut open {
            let BaselineSource::Latest { passed, variant } = compare.baseline.clone() else { continue };
            let will_do = |case: &mut String| {
                (has_passed || !passed) && has_completed(&result, &variant, case) && is_same_work(case)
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

/// The case without what leaves its measured requests as they are.
fn workload(case: &Case) -> Case {
    Case { timeout_s: 0.0, warmup: 0, warmup_prefix: None, first_unique: 0, graded: false, ..case.clone() }
}

fn has_completed(run: &RunResult, variant: &str, case: &str) -> bool {
    run.variant(variant).and_then(|variant| variant.case(case)).is_some_and(|case| case.completed)
}
