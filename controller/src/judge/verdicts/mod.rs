//! Rolls errors, checks and findings up into verdicts.
//!
//! A verdict says whether something worked, so an allowed failure is still `fail` where it happened. What
//! `allow_failure` changes is its weight: whether it counts against whatever holds it.

pub mod reasons;

use std::collections::HashMap;

use valctl_proto::metric;

use crate::model::{Error, Finding, FindingKind, RunResult, State, Subject, VariantResult, Verdict};
use crate::plan::{Plan, Rules};

/// Gives each finding the reason that its case waives it for. One about a whole variant takes that of any case
/// which the variant runs, and one about the run takes any case's.
pub fn waive(findings: &mut [Finding], variants: &[VariantResult], rules: &Rules) {
    for finding in findings {
        let concerns = |name: &str| match &finding.subject {
            Subject { case: Some(case), .. } => case == name,
            Subject { variant: Some(own), .. } => {
                variants.iter().any(|variant| variant.name == *own && variant.case(name).is_some())
            }
            _ => true,
        };
        let mut cases = rules.cases.iter().filter(|(name, _)| concerns(name));
        finding.waived = cases.find_map(|(_, rules)| rules.waive.get(&finding.kind.to_string())).cloned();
    }
}

fn weight_of_finding(finding: &Finding, result: &RunResult, plan: &Plan) -> Verdict {
    let vouched_for = || {
        let scored = |name: &str| {
            [metric::ACCURACY, metric::ACCURACY_DELTA, metric::FLIP_RATE].contains(&name)
                || plan.rules.scorers.iter().any(|scorer| scorer.gives(name))
        };
        result.checks.iter().any(|check| {
            check.outcome == Verdict::Pass
                && scored(&check.metric)
                && check.subject.sample(None) == finding.subject.sample(None)
        })
    };
    if finding.kind == FindingKind::Diverged && vouched_for() { Verdict::Pass } else { finding.weight() }
}

fn weight_of_error(error: &Option<Error>) -> Verdict {
    if error.as_ref().is_some_and(|error| !error.allowed) { Verdict::Fail } else { Verdict::Pass }
}

fn unless(condition: bool, verdict: Verdict) -> Verdict {
    if condition { Verdict::Pass } else { verdict }
}

/// `marks` says how samples stand against the limits on each.
pub fn decide(result: &mut RunResult, plan: &Plan, marks: &HashMap<u64, Verdict>) {
    waive(&mut result.findings, &result.variants, &plan.rules);
    let findings = result.findings.iter().map(|found| (found.subject.clone(), weight_of_finding(found, result, plan)));
    // A check names its worst sample, and is about the whole case.
    let checks = result.checks.iter().map(|check| (check.subject.sample(None), check.outcome));
    let mut against: HashMap<Subject, Verdict> = HashMap::new();
    for (subject, weight) in findings.chain(checks) {
        let variant = Subject { variant: subject.variant.clone(), ..Subject::default() };
        for holder in [subject.clone(), subject.sample(None), variant, Subject::default()] {
            against.entry(holder).and_modify(|worst| *worst = weight.max(*worst)).or_insert(weight);
        }
    }
    let diverged = result.findings.iter().filter(|found| found.kind == FindingKind::Diverged);
    let diverged: HashMap<Subject, Verdict> =
        diverged.map(|found| (found.subject.clone(), weight_of_finding(found, result, plan))).collect();
    let remarked = |subject: &Subject| against.get(subject).copied().unwrap_or(Verdict::Pass);
    for pair in result.comparisons.iter_mut().filter(|pair| pair.sample.is_some()) {
        let subject = pair.subject();
        let of_its_case = diverged.get(&subject.sample(None)).copied();
        pair.verdict = pair.verdict.max(Some(remarked(&subject))).max(of_its_case);
    }

    let mut run = remarked(&Subject::default()).max(unless(result.state == State::Finished, Verdict::Inconclusive));
    for step in &result.steps {
        run = run.max(if step.error.is_some() { weight_of_error(&step.error) } else { step.verdict });
    }
    for variant in &mut result.variants {
        let cut_short = variant.error.is_some();
        let mut weight = remarked(&Subject::variant(&variant.name))
            .max(weight_of_error(&variant.error))
            .max(unless(variant.completed || cut_short, Verdict::Inconclusive));
        for case in &mut variant.cases {
            let subject = Subject::case(&variant.name, &case.name);
            let mut own = remarked(&subject);
            for sample in &mut case.samples {
                sample.verdict = remarked(&subject.sample(Some(sample.id)))
                    .max(marks.get(&sample.id).copied().unwrap_or(Verdict::Pass))
                    .max(unless(sample.completed, Verdict::Fail));
                own = own.max(weight_of_error(&sample.error));
            }
            weight = weight.max(own).max(unless(case.completed || cut_short, Verdict::Inconclusive));
            let outcome = if case.succeeded == 0 && case.failed > 0 {
                Verdict::Fail
            } else {
                unless(case.completed && case.succeeded > 0, Verdict::Inconclusive)
            };
            case.verdict = own.max(outcome);
        }
        let (succeeded, failed) =
            variant.cases.iter().fold((0, 0), |(yes, no), case| (yes + case.succeeded, no + case.failed));
        let outcome = if cut_short || (succeeded == 0 && failed > 0) {
            Verdict::Fail
        } else {
            unless(succeeded > 0, Verdict::Inconclusive)
        };
        variant.verdict = weight.max(outcome);
        run = run.max(weight);
    }
    let something_worked = match result.variants.is_empty() {
        true => result.steps.iter().any(|step| step.verdict == Verdict::Pass),
        false => result.variants.iter().flat_map(|variant| &variant.cases).any(|case| case.succeeded > 0),
    };
    result.verdict = result.state.has_ended().then(|| run.max(unless(something_worked, Verdict::Inconclusive)));
}

/// For a run whose journal has lost records. Any of them may have been a failure, so nothing counts as passed or done.
pub fn withhold_passes(result: &mut RunResult) {
    let doubt = |verdict: &mut Verdict| *verdict = Verdict::Inconclusive.max(*verdict);
    for check in &mut result.checks {
        doubt(&mut check.outcome);
    }
    for step in &mut result.steps {
        step.completed = false;
        doubt(&mut step.verdict);
    }
    for variant in &mut result.variants {
        variant.completed = false;
        for case in &mut variant.cases {
            case.completed = false;
        }
    }
}

/// Lowers the verdicts of a run and its variants to those of the parts that later runs have not replaced.
pub fn of_what_is_left(run: &mut RunResult) {
    let remarked = |variant: Option<&String>| {
        let concerns = |subject: &Subject| variant.is_none() || subject.variant.as_ref() == variant;
        let failing = run.findings.iter().filter(|found| found.fails() && concerns(&found.subject));
        let checks = run.checks.iter().filter(|check| concerns(&check.subject)).map(|check| check.outcome);
        failing.map(|_| Verdict::Fail).chain(checks).max().unwrap_or(Verdict::Pass)
    };
    let mut left = remarked(None);
    for step in &run.steps {
        left = left.max(if step.error.is_some() { weight_of_error(&step.error) } else { step.verdict });
    }
    for variant in &mut run.variants {
        let cut_short = variant.error.is_some();
        let mut own = remarked(Some(&variant.name)).max(unless(!cut_short, Verdict::Fail));
        left = left.max(weight_of_error(&variant.error));
        for case in &variant.cases {
            own = own.max(case.verdict);
            let error = case.first_error().or(variant.error.as_ref());
            let is_allowed = case.succeeded == 0 && error.is_some_and(|error| error.allowed);
            left = left
                .max(unless(is_allowed, case.verdict))
                .max(unless(case.completed || cut_short, Verdict::Inconclusive));
        }
        variant.verdict = variant.verdict.min(own);
    }
    run.verdict = run.verdict.min(Some(left));
}
