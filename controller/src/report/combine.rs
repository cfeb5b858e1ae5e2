//! Several runs of one issue. For each plan, GPU model, variant and case, the newest run that tried it stands.

use std::collections::HashSet;

use indexmap::IndexMap;

use super::Source;
use crate::plan::Rules;
use crate::results::{CaseResult, Error, RunResult, Subject, VariantResult, Verdict};

/// What stands of the runs of one plan on one GPU model, oldest first.
pub struct Group {
    pub plan: String,
    pub gpu: Option<String>,
    /// Of the newest run.
    pub rules: Rules,
    pub runs: Vec<RunResult>,
    /// Failures that a later pass replaces. They may have been luck, so a reader is told.
    pub replaced: Vec<String>,
}

fn was_tried(variant: &VariantResult, case: &CaseResult) -> bool {
    case.completed || variant.error.is_some()
}

pub fn groups(sources: Vec<Source>) -> Vec<Group> {
    let mut groups: IndexMap<(String, Option<String>), Group> = IndexMap::new();
    let started: HashSet<String> = sources
        .iter()
        .filter(|source| source.run.environment.machine.is_some())
        .map(|source| source.run.plan.clone())
        .collect();
    // A run that never had its turn says nothing that a run of the same plan which did does not say better.
    // One of a batch does: that its host is still to be heard from.
    let made_up_for = |run: &RunResult| {
        let mut later =
            sources.iter().map(|source| &source.run).filter(|later| later.id > run.id && later.plan == run.plan);
        later.any(|later| later.host == run.host || later.resumed_from == Some(run.id))
    };
    let awaited: HashSet<i64> = sources
        .iter()
        .map(|source| &source.run)
        .filter(|run| run.batch.is_some() && !made_up_for(run))
        .map(|run| run.id)
        .collect();
    let counts = |run: &RunResult| {
        run.environment.machine.is_some() || !started.contains(&run.plan) || awaited.contains(&run.id)
    };
    for Source { run, rules, .. } in sources.into_iter().filter(|source| counts(&source.run)) {
        let (plan, gpu) = (run.plan.clone(), run.environment.gpu_model());
        let group = groups.entry((plan.clone(), gpu.clone())).or_insert(Group {
            plan,
            gpu,
            rules: Rules::default(),
            runs: Vec::new(),
            replaced: Vec::new(),
        });
        group.rules = rules;
        group.runs.push(run);
    }
    for group in groups.values_mut() {
        let failed = cases_that(Verdict::Fail, &group.runs);
        prune(&mut group.runs);
        let passed = cases_that(Verdict::Pass, &group.runs);
        let replaced = failed.iter().filter_map(|(what, earlier)| {
            let later = passed.get(what).filter(|later| *later > earlier)?;
            Some(format!("{what} did not pass in run {earlier}, which run {later} replaces."))
        });
        group.replaced = replaced.collect();
    }
    groups.into_values().collect()
}

/// Each variant's cases with this verdict, and the newest run in which they had it.
fn cases_that(verdict: Verdict, runs: &[RunResult]) -> IndexMap<String, i64> {
    let mut found = IndexMap::new();
    for (run, variant) in runs.iter().flat_map(|run| run.variants.iter().map(move |variant| (run, variant))) {
        let cases = variant.cases.iter().filter(|case| case.verdict == verdict);
        found.extend(cases.map(|case| (format!("`{}`, {}", variant.name, case.name), run.id)));
    }
    found
}

fn prune(runs: &mut Vec<RunResult>) {
    // Keyed by variant and case, or by step alone. A run that did not get to something only stands where none did.
    let mut claims = IndexMap::<_, (bool, _)>::new();
    for run in runs.iter() {
        let steps = run
            .steps
            .iter()
            .map(|step| ((None, step.name.clone()), step.completed || step.error.is_some(), step.verdict));
        let cases = run.variants.iter().flat_map(|variant| {
            let key = |case: &CaseResult| (Some(variant.name.clone()), case.name.clone());
            variant.cases.iter().map(move |case| (key(case), was_tried(variant, case), case.verdict))
        });
        // The runs of one `launch --each` are equally new, and none corrects another: the worst of them stands.
        let age = runs.iter().find(|first| run.batch.is_some() && first.batch == run.batch).unwrap_or(run).id;
        for (key, tried, verdict) in steps.chain(cases) {
            let (any_tried, worst) = claims.entry((key, age)).or_insert((tried, (verdict, run.verdict, run.id)));
            (*any_tried, *worst) = (*any_tried || tried, (verdict, run.verdict, run.id).max(*worst));
        }
    }
    // Of the claims to a key, the last one counts.
    claims.sort_by_cached_key(|&(_, age), &(tried, _)| (tried, age));
    let owners: IndexMap<_, i64> = claims.into_iter().map(|((key, _), (_, (.., id)))| (key, id)).collect();
    for run in runs.iter_mut() {
        let (id, size) = (run.id, extent(run));
        let owns = |variant: Option<&String>, name: &String| {
            owners.get(&(variant.cloned(), name.clone())).is_some_and(|owner| *owner == id)
        };
        run.steps.retain(|step| owns(None, &step.name));
        for variant in &mut run.variants {
            let (name, count) = (variant.name.clone(), variant.cases.len());
            variant.cases.retain(|case| owns(Some(&name), &case.name));
            variant.ceilings.retain(|_| variant.cases.len() == count);
        }
        run.variants.retain(|variant| !variant.cases.is_empty());
        let variants: HashSet<String> = run.variants.iter().map(|variant| variant.name.clone()).collect();
        let stands = |subject: &Subject| match subject {
            Subject { variant: Some(variant), case: Some(case), .. } => {
                owns(Some(variant), case)
                    || (!variants.contains(variant)
                        && run.resumed_from.is_some_and(|_| {
                            owners.get(&(Some(variant.clone()), case.clone())).is_none_or(|owner| *owner <= id)
                        }))
            }
            Subject { variant: Some(variant), .. } => variants.contains(variant),
            Subject { variant: None, .. } => true,
        };
        run.checks.retain(|check| stands(&check.subject));
        run.findings.retain(|finding| stands(&finding.subject));
        run.comparisons.retain(|row| {
            stands(&Subject { variant: Some(row.candidate.clone()), case: row.case.clone(), sample: None })
        });
        if extent(run) < size {
            run.verdict = run.verdict.min(Some(what_is_left(run)));
            for variant in &mut run.variants {
                let own = |subject: &Subject| subject.variant.as_ref() == Some(&variant.name);
                let checks = run.checks.iter().filter(|check| own(&check.subject)).map(|check| check.outcome);
                let flawed =
                    variant.error.is_some() || run.findings.iter().any(|found| own(&found.subject) && found.fails());
                let left =
                    variant.cases.iter().map(|case| case.verdict).chain(checks).chain(flawed.then_some(Verdict::Fail));
                variant.verdict = variant.verdict.min(left.max().unwrap_or_default());
            }
        }
    }
    runs.retain(|run| extent(run) > 0);
}

fn extent(run: &RunResult) -> usize {
    run.steps.len() + run.variants.iter().map(|variant| variant.cases.len()).sum::<usize>()
}

/// The verdict of a run's remaining parts. It can only be better than the whole run's.
fn what_is_left(run: &RunResult) -> Verdict {
    let unless_allowed = |verdict: Verdict, error: Option<&Error>| {
        if error.is_some_and(|error| error.allowed) { Verdict::Pass } else { verdict }
    };
    let steps = run.steps.iter().map(|step| unless_allowed(step.verdict, step.error.as_ref()));
    let variants = run
        .variants
        .iter()
        .filter(|variant| variant.error.is_some())
        .map(|variant| unless_allowed(Verdict::Fail, variant.error.as_ref()));
    let cases = run.variants.iter().flat_map(|variant| {
        variant.cases.iter().map(|case| {
            unless_allowed(case.verdict, case.first_error().or(variant.error.as_ref()).filter(|_| case.succeeded == 0))
        })
    });
    let findings = run.findings.iter().filter(|finding| finding.fails()).map(|_| Verdict::Fail);
    steps
        .chain(variants)
        .chain(cases)
        .chain(findings)
        .chain(run.checks.iter().map(|check| check.outcome))
        .max()
        .unwrap_or_default()
}

impl Group {
    pub fn verdict(&self) -> Verdict {
        let tried = self.variants().next().is_none()
            || self.variants().any(|(_, variant)| variant.cases.iter().any(|case| case.succeeded > 0));
        self.runs
            .iter()
            .filter_map(|run| run.verdict)
            .chain((!tried).then_some(Verdict::Inconclusive))
            .max()
            .unwrap_or_default()
    }

    pub fn label(&self) -> String {
        self.gpu.as_ref().map_or_else(|| self.plan.clone(), |gpu| format!("{} on {gpu}", self.plan))
    }

    pub fn variants(&self) -> impl Iterator<Item = (&RunResult, &VariantResult)> {
        self.runs.iter().flat_map(|run| run.variants.iter().map(move |variant| (run, variant)))
    }

    /// A run's number for a table's column, which stays empty and so is left out when there is only one.
    pub fn run_cell(&self, run: &RunResult) -> String {
        if self.runs.len() > 1 { run.id.to_string() } else { String::new() }
    }
}
