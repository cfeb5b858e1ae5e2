//! The reason for each verdict of a judged run.

use std::collections::HashMap;

use valctl_proto::metric;

use crate::model::{
    CaseReason, CaseResult, Cause, Check, EARLIER_ROUNDS, Error, Finding, FindingKind, Pairing, RunResult, Standing,
    State, StepResult, Subject, VariantResult, Verdict, distinct_findings,
};
use crate::text::{brief, count};

const MAX_FINDINGS_OF_A_CASE: usize = 20;
const MAX_CHARS: usize = 600;

/// Gives the run and each of its steps, variants and cases the reason for its verdict.
pub fn explain(run: &mut RunResult) {
    for step in &mut run.steps {
        let is_a_limits = |check: &Check| check.subject == Subject::step(&step.name) && check.outcome == step.verdict;
        step.doubt = doubt(step).filter(|_| !run.checks.iter().any(is_a_limits)).map(String::from);
    }
    let mut remarks: HashMap<Subject, (Vec<&Finding>, Vec<&Check>)> = HashMap::new();
    for finding in &run.findings {
        remarks.entry(finding.subject.sample(None)).or_default().0.push(finding);
    }
    for check in &run.checks {
        remarks.entry(check.subject.sample(None)).or_default().1.push(check);
    }
    for variant in &mut run.variants {
        for case in &mut variant.cases {
            let (findings, checks) = remarks.remove(&Subject::case(&variant.name, &case.name)).unwrap_or_default();
            case.why = of_a_case(case, variant.error.as_ref(), &findings, &checks);
        }
    }
    for index in 0..run.variants.len() {
        run.variants[index].standing = standing(run, &run.variants[index]);
    }
    run.why = if run.verdict == Some(Verdict::Pass) { Vec::new() } else { of_a_run(run) };
}

fn doubt(step: &StepResult) -> Option<&'static str> {
    if !step.completed || step.verdict != Verdict::Inconclusive {
        return None;
    }
    Some(match step.metrics.get(metric::PASSED) {
        Some(0.0) if step.metrics.get(metric::SKIPPED) > Some(0.0) => "skipped every test",
        Some(0.0) => "ran no test",
        _ => "ran no test in one of its pytest sessions, or did not finish one",
    })
}

fn of_a_case(case: &CaseResult, of_the_server: Option<&Error>, findings: &[&Finding], checks: &[&Check]) -> CaseReason {
    let own = if case.verdict == Verdict::Pass { case.first_error() } else { case.deciding_error() };
    let error = own.or(of_the_server.filter(|_| !case.completed));
    let cause = match findings.iter().find(|found| found.fails()) {
        Some(found) => Some(Cause::Finding(found.kind)),
        None => error.map(|error| Cause::Error { kind: error.kind, allowed: error.allowed }),
    };
    let mut lines = Vec::new();
    for found in findings.iter().filter(|found| found.weighs()).take(MAX_FINDINGS_OF_A_CASE) {
        lines.push(brief(&format!("{}: {}", found.kind, found.message), MAX_CHARS));
    }
    for check in checks.iter().filter(|check| check.outcome != Verdict::Pass && check.outcome == case.verdict) {
        lines.push(brief(&check.text(), MAX_CHARS));
    }
    CaseReason { cause, lines }
}

/// Failures, then doubts, then the errors that the plan allows.
fn of_a_run(run: &RunResult) -> Vec<String> {
    let (mut failures, mut doubts, mut allowed) = (Vec::new(), Vec::new(), Vec::new());
    for (place, error) in run.errors() {
        let list = if error.allowed { &mut allowed } else { &mut failures };
        list.push(format!("{place} {}", error.message));
    }
    if run.state != State::Finished {
        let reason = run.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        doubts.push(format!("the run is {}{reason}", run.state));
    }
    for step in &run.steps {
        doubts.extend(step.doubt.as_ref().map(|doubt| format!("step {} {doubt}", step.name)));
    }
    for (found, _) in distinct_findings(&run.findings).into_iter().filter(|(found, _)| found.fails() || found.weighs())
    {
        let list = if found.fails() { &mut failures } else { &mut doubts };
        list.push(format!("{} {}: {}", found.subject.label(), found.kind, found.message));
    }
    for check in run.checks.iter().filter(|check| check.outcome != Verdict::Pass) {
        let list = if check.outcome == Verdict::Fail { &mut failures } else { &mut doubts };
        list.push(format!("{}: {}", check.subject.label(), check.text()));
    }
    [failures, doubts, allowed].concat().iter().map(|reason| brief(reason, MAX_CHARS)).collect()
}

fn standing(run: &RunResult, variant: &VariantResult) -> Standing {
    let about = |subject: &Subject| subject.variant.as_ref() == Some(&variant.name);
    let findings = || run.findings.iter().filter(|finding| about(&finding.subject));
    let checks = |outcome| run.checks.iter().find(|check| about(&check.subject) && check.outcome == outcome);
    let errors = || variant.cases.iter().flat_map(CaseResult::errors);
    let failed = |error: &Error, text: String| {
        if error.allowed { Standing::Cannot(text + ", which the plan allows") } else { Standing::Fails(text) }
    };
    let warned = |kind| findings().any(|finding| finding.kind == kind && finding.waived.is_none());
    let (ran, succeeded) = (
        variant.cases.len(),
        variant
            .cases
            .iter()
            .filter(|case| case.verdict == Verdict::Pass && (case.failed == 0 || case.search.is_some()))
            .count(),
    );
    let pairs = || run.comparisons.iter().filter(|pair| pair.candidate == variant.name);
    let compared = pairs().filter(|pair| pair.status == Pairing::Compared).count();
    let commit = variant.revision.as_ref().map(|revision| &revision.commit);
    if run.builds.iter().any(|build| build.error.is_some() && Some(&build.commit) == commit) {
        Standing::Fails("did not build".into())
    } else if let Some(finding) = findings().find(|finding| finding.fails()) {
        Standing::Fails(format!("gave bad output ({})", finding.kind.words()))
    } else if let Some(check) = checks(Verdict::Fail) {
        Standing::Fails(match check.metric.as_str() {
            EARLIER_ROUNDS => "failed before the run was resumed".into(),
            metric => format!("missed the limit on `{metric}`"),
        })
    } else if let Some(error) = errors().find(|error| !error.allowed).filter(|_| variant.error.is_none()) {
        Standing::Fails(error.phrase())
    } else if let Some(error) = &variant.error {
        failed(
            error,
            error.phrase()
                + if variant.cases.iter().all(|case| case.samples.is_empty()) { " while starting" } else { " midway" },
        )
    } else if let Some(error) = errors().next().filter(|_| variant.cases.iter().all(|case| case.succeeded == 0)) {
        failed(error, error.phrase() + " on every request")
    } else if variant.verdict == Verdict::Inconclusive
        || variant.cases.iter().any(|case| case.verdict == Verdict::Inconclusive)
        || checks(Verdict::Inconclusive).is_some()
    {
        Standing::Unproven(match warned(FindingKind::Diverged) {
            true => "diverged from the baseline, so quality is not established".into(),
            false if !variant.started => "did not run".into(),
            false => "gave no clear result".into(),
        })
    } else if variant.verdict == Verdict::Fail
        || variant.cases.iter().any(|case| case.verdict == Verdict::Fail && case.first_error().is_none())
    {
        Standing::Fails("failed".into())
    } else if warned(FindingKind::InertVariant) {
        Standing::Partly("changed no output".into())
    } else if let Some(error) = errors().next() {
        Standing::Partly(match &variant.ceilings[..] {
            [ceiling] => format!("reached a ceiling ({})", ceiling.statement),
            _ => format!("passed {succeeded} of {} and {} beyond that", count(ran, "case"), error.phrase()),
        })
    } else if warned(FindingKind::Diverged) {
        Standing::Partly("passed by its scores, with output unlike the baseline's".into())
    } else if let Some(finding) =
        findings().find(|found| found.waived.is_some() && found.kind.best_verdict() != Verdict::Pass)
    {
        Standing::Partly(format!("passed with a waiver ({})", finding.kind.words()))
    } else if compared < pairs().count() {
        Standing::Partly(format!("passed, with {compared} of {} compared", count(pairs().count(), "output")))
    } else if variant.cases.iter().any(|case| case.underloaded) {
        Standing::Partly("passed under less load than was asked for".into())
    } else if variant.cases.iter().any(|case| case.shortened) {
        Standing::Partly("passed on fewer tokens than were asked for".into())
    } else if warned(FindingKind::NoAnswer) {
        Standing::Partly("passed, with replies cut off before any answer".into())
    } else if warned(FindingKind::Degenerate) {
        Standing::Partly("passed, with a few degenerate replies".into())
    } else if warned(FindingKind::Noise) {
        Standing::Partly("passed, with sound that may be noise".into())
    } else if warned(FindingKind::GpuUnused) {
        Standing::Partly("passed without using the GPU".into())
    } else {
        Standing::Works
    }
}
