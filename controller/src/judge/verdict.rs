//! Rolls errors, checks and findings up into verdicts.
//!
//! A verdict says whether something worked, so an allowed failure is still `fail` where it happened. What
//! `allow_failure` changes is its weight: whether it counts against whatever holds it.

use std::collections::HashMap;

use super::evidence::Evidence;
use crate::plan::Rules;
use crate::results::{Error, Finding, FindingKind, RunResult, State, Subject, VariantResult, Verdict};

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
        finding.waived = cases.find_map(|(_, rules)| rules.waive.get(&finding.kind.name())).cloned();
    }
}

fn weight_of_finding(finding: &Finding, result: &RunResult, rules: &Rules) -> Verdict {
    let vouched_for = || {
        let scored = |metric: &String| rules.scorers.iter().any(|scorer| scorer.metrics.contains(metric));
        result.checks.iter().any(|check| {
            check.outcome == Verdict::Pass
                && scored(&check.metric)
                && check.subject.sample(None) == finding.subject.sample(None)
        })
    };
    match finding.kind {
        _ if finding.fails() => Verdict::Fail,
        _ if finding.waived.is_some() => Verdict::Pass,
        FindingKind::NotInspected | FindingKind::BadBaseline => Verdict::Inconclusive,
        FindingKind::Diverged if !vouched_for() => Verdict::Inconclusive,
        _ => Verdict::Pass,
    }
}

fn weight_of_error(error: &Option<Error>) -> Verdict {
    if error.as_ref().is_some_and(|error| !error.allowed) { Verdict::Fail } else { Verdict::Pass }
}

fn unless(condition: bool, verdict: Verdict) -> Verdict {
    if condition { Verdict::Pass } else { verdict }
}

pub fn decide(result: &mut RunResult, rules: &Rules, evidence: &Evidence) {
    waive(&mut result.findings, &result.variants, rules);
    let findings = result.findings.iter().map(|finding| (&finding.subject, weight_of_finding(finding, result, rules)));
    let mut against: HashMap<Subject, Verdict> = HashMap::new();
    for (subject, weight) in findings.chain(result.checks.iter().map(|check| (&check.subject, check.outcome))) {
        let variant = Subject { variant: subject.variant.clone(), ..Subject::default() };
        for holder in [subject.clone(), subject.sample(None), variant, Subject::default()] {
            against.entry(holder).and_modify(|worst| *worst = weight.max(*worst)).or_insert(weight);
        }
    }
    let remarked = |subject: &Subject| against.get(subject).copied().unwrap_or(Verdict::Pass);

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
            let facts = evidence.variants.get(&variant.name).and_then(|facts| facts.cases.get(&case.name));
            let allowed = |kind| {
                rules.cases.get(&case.name).is_some_and(|r| r.allow.contains(kind))
                    || rules.variants.get(&variant.name).is_some_and(|r| r.allow.contains(kind))
            };
            let mut own = remarked(&subject)
                .max(unless(facts.is_none_or(|facts| facts.omitted_failures.iter().all(allowed)), Verdict::Fail));
            for sample in &mut case.samples {
                sample.verdict =
                    remarked(&subject.sample(Some(sample.id))).max(unless(sample.completed, Verdict::Fail));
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
