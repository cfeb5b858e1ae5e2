//! Finds the runs that `last-pass` and `last` mean.

use anyhow::Result;

use crate::judge::evidence::Evidence;
use crate::judge::runs::identity::{ModelPlace, RunIdentity, work};
use crate::model::{Environment, RunResult, Verdict};
use crate::plan::{BaselineSource, Compare, StoredPlan};
use crate::store::{RunRecord, Selection, Store};

/// Whether the comparison's baseline is still to be chosen.
fn is_open(compare: &Compare) -> bool {
    matches!(compare.baseline, BaselineSource::Latest { .. })
}

/// Fixes, at the launch, which runs can be the baseline and what their verdicts are. So neither a later `recheck` nor a
/// run that ends meanwhile moves it. The choice among them waits for the run's GPU and model, which a cluster or a
/// running server reveals only later.
pub async fn freeze(store: &Store, stored: &mut StoredPlan) -> Result<()> {
    if stored.plan.rules.compares.iter().any(is_open) && stored.overrides.last_judgement.is_none() {
        stored.overrides.last_judgement = Some(store.last_judgement().await?);
    }
    Ok(())
}

/// Gives each case of such a comparison the newest run before `run` that will do. So a case that is new or has changed,
/// and has none, does not leave the others without theirs.
pub async fn pin(store: &Store, run: &RunRecord, evidence: &Evidence, stored: &mut StoredPlan) -> Result<()> {
    let mut open: Vec<Compare> = stored.plan.rules.compares.extract_if(.., |compare| is_open(compare)).collect();
    if open.is_empty() {
        return Ok(());
    }
    let identity = identity_of(stored, evidence);
    let gpus = evidence.gpus().to_vec();
    let gpu_model = Environment { gpus, ..Environment::default() }.gpu_model();
    let last_judgement = stored.overrides.last_judgement.unwrap_or(i64::MAX);
    let plan = &mut stored.plan;
    for compare in &mut open {
        let candidate = plan.job.variant(&compare.candidate);
        compare.cases.retain(|case| candidate.is_some_and(|variant| variant.task(case).is_some()));
    }
    for other in candidates(store, run).await? {
        if open.iter().all(|compare| compare.cases.is_empty()) {
            break;
        }
        let Some(result) = store.judgement_as_of(other.id, last_judgement).await? else { continue };
        // Without a GPU, only the host says what the times depend on.
        let has_like_hardware = gpu_model.is_some() || other.host == run.host || run.is_imported();
        let is_alike = result.environment.gpu_model() == gpu_model && has_like_hardware;
        if !is_alike || store.overrides(other.id).await?.bisection.is_some() {
            continue;
        }
        let has_passed = result.verdict == Some(Verdict::Pass) || result.first_baseline;
        let StoredPlan { plan: theirs, source, overrides, .. } = store.plan(other.id).await?;
        let their_identity = RunIdentity::new(&source, &overrides.vars, &theirs.job.variants).with_models_of(&result);
        if their_identity.vars != identity.vars {
            continue;
        }
        for compare in &mut open {
            let BaselineSource::Latest { passed, variant } = compare.baseline.clone() else { continue };
            if passed && !has_passed {
                continue;
            }
            let will_do = |case: &mut String| {
                let is_compared = |place: &ModelPlace| {
                    [&variant, &compare.candidate].contains(&&place.variant)
                        && place.case.as_ref().is_none_or(|name| name == case)
                };
                !identity.other_models(&their_identity).any(is_compared)
                    && has_completed(&result, &variant, case)
                    && work(&theirs.job, &variant, case) == work(&plan.job, &compare.candidate, case)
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

/// Works out the identity of a run that is still to be judged, as a judged run would have it.
fn identity_of(stored: &StoredPlan, evidence: &Evidence) -> RunIdentity {
    let job = &stored.plan.job;
    let mut identity = RunIdentity::new(&stored.source, &stored.overrides.vars, &job.variants);
    for variant in &job.variants {
        let listed = evidence.starts(&variant.name).first().and_then(|start| start.identity.models.first());
        for case in variant.tasks.iter().filter_map(|task| job.case_for(&variant.name, &task.case)) {
            if let Some(model) = case.text_param("model").or(listed.map(String::as_str)) {
                identity.add_model(&variant.name, &case.name, model);
            }
        }
    }
    identity
}

/// The runs that could be this one's baseline, newest first. An imported run is a candidate only for another imported
/// run that it came with.
async fn candidates(store: &Store, run: &RunRecord) -> Result<Vec<RunRecord>> {
    let mut runs = Vec::new();
    match store.imported(run).await? {
        Some(imported) => {
            for &id in imported.cited.values() {
                runs.extend(store.runs(&Selection { id: Some(id), ..Selection::default() }).await?);
            }
        }
        None => {
            runs = store.runs(&Selection { name: Some(run.name.clone()), ..Selection::default() }).await?;
            runs.retain(|other| other.id < run.id && !other.is_imported());
        }
    }
    Ok(runs.into_iter().rev().filter(|other| other.name == run.name).collect())
}

fn has_completed(run: &RunResult, variant: &str, case: &str) -> bool {
    run.variant(variant).and_then(|variant| variant.case(case)).is_some_and(|case| case.completed)
}
