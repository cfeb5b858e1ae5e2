//! The reason for each verdict of a judged run.

use std::collections::HashMap;

use valctl_proto::metric;

use crate::model::{
    CaseReason, CaseResult, Cause, Check, DoubtKind, EARLIER_ROUNDS, Error, Finding, FindingKind, IDENTICAL, Pairing,
    RunResult, Standing, State, StepResult, Subject, TestOutcome, VariantResult, Verdict, distinct_findings,
};
use crate::text::{brief, count, listing};

const MAX_FINDINGS_OF_A_CASE: usize = 20;
const MAX_CHARS: usize = 600;
/// The warnings that qualify a pass, the gravest first.
const WARNINGS: [(FindingKind, &str); 7] = [
    (FindingKind::GpuError, "passed, but its GPU reported an error"),
    (FindingKind::NoAnswer, "passed, with replies cut off before any answer"),
    (FindingKind::Degenerate, "passed, with a few degenerate replies"),
    (FindingKind::Noise, "passed, with sound that may be noise"),
    (FindingKind::Still, "passed, with video in which nothing moves"),
    (FindingKind::VramLeaked, "passed, but left VRAM in use"),
    (FindingKind::LimitExpired, "passed a limit whose loosening has expired"),
];

/// Gives the run and each of its steps, variants and cases the reason for its verdict.
pub fn explain(run: &mut RunResult) {
    for step in &mut run.steps {
        let is_a_limits = |check: &Check| check.subject == Subject::step(&step.name) && check.outcome == step.verdict;
        step.doubt = if run.checks.iter().any(is_a_limits) { None } else { doubt(step).map(String::from) };
    }
    let mut findings: HashMap<Subject, Vec<&Finding>> = HashMap::new();
    for finding in &run.findings {
        findings.entry(finding.subject.sample(None)).or_default().push(finding);
    }
    let mut checks: HashMap<Subject, Vec<&Check>> = HashMap::new();
    for check in &run.checks {
        checks.entry(check.subject.sample(None)).or_default().push(check);
    }
    for variant in &mut run.variants {
        for case in &mut variant.cases {
            let subject = Subject::case(&variant.name, &case.name);
            let findings = findings.remove(&subject).unwrap_or_default();
            let checks = checks.remove(&subject).unwrap_or_default();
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
        _ => "ran no test in one of its sessions, or did not finish one",
    })
}

fn of_a_case(case: &CaseResult, of_the_server: Option<&Error>, findings: &[&Finding], checks: &[&Check]) -> CaseReason {
    let own = if case.verdict == Verdict::Pass { case.first_error() } else { case.deciding_error() };
    let error = if case.completed { own } else { own.or(of_the_server) };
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

/// Lists a run's failures, then its doubts, then the errors that the plan allows.
fn of_a_run(run: &RunResult) -> Vec<String> {
    let mut failures = Vec::new();
    let mut doubts = Vec::new();
    let mut allowed = Vec::new();
    for (place, error) in run.own_errors() {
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
    let counts = |subject: &Subject| run.answers_for(subject.variant.as_ref());
    let findings: Vec<Finding> = run.findings.iter().filter(|found| counts(&found.subject)).cloned().collect();
    for found in distinct_findings(&findings).iter().map(|distinct| distinct.finding).filter(|found| found.weighs()) {
        let list = if found.fails() { &mut failures } else { &mut doubts };
        list.push(format!("{} {}: {}", found.subject.label(), found.kind, found.message));
    }
    for check in run.checks.iter().filter(|check| check.outcome != Verdict::Pass && counts(&check.subject)) {
        let list = if check.outcome == Verdict::Fail { &mut failures } else { &mut doubts };
        list.push(check.text_with_subject());
    }
    [failures, doubts, allowed].concat().iter().map(|reason| brief(reason, MAX_CHARS)).collect()
}

/// What the run says about one variant.
struct About<'a> {
    run: &'a RunResult,
    variant: &'a VariantResult,
}

fn standing(run: &RunResult, variant: &VariantResult) -> Standing {
    let about = About { run, variant };
    if let Some(standing) = about.failure().or_else(|| about.doubt()) {
        return standing;
    }
    match (about.reservations(), &variant.same_output) {
        _ if variant.verdict == Verdict::Fail => Standing::Fails("failed".into()),
        (Some(text), Some(result)) => Standing::Partly(format!("{text}, with {result}")),
        (Some(text), None) => Standing::Partly(text),
        (None, Some(result)) => Standing::Gains(format!("passed with {result}")),
        (None, None) => Standing::Works,
    }
}

impl About<'_> {
    fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.run.findings.iter().filter(|found| found.subject.variant.as_ref() == Some(&self.variant.name))
    }

    fn has(&self, kind: FindingKind) -> bool {
        self.findings().any(|found| found.kind == kind && found.waived.is_none())
    }

    fn check_that(&self, outcome: Verdict) -> Option<&Check> {
        let mut checks = self.run.checks.iter();
        checks.find(|check| check.subject.variant.as_ref() == Some(&self.variant.name) && check.outcome == outcome)
    }

    fn errors(&self) -> impl Iterator<Item = &Error> {
        self.variant.cases.iter().flat_map(CaseResult::errors)
    }

    fn tests_with(&self, outcome: TestOutcome) -> Vec<&str> {
        self.variant.cases.iter().flat_map(|case| case.tests_with(outcome)).collect()
    }

    /// Names the conformance tests that neither passed nor failed, in brackets.
    fn open_tests(&self) -> String {
        let mut parts = Vec::new();
        for outcome in [TestOutcome::Unsupported, TestOutcome::Undecided] {
            let names = self.tests_with(outcome);
            if !names.is_empty() {
                parts.push(format!("{outcome}: {}", names.join(", ")));
            }
        }
        if parts.is_empty() { String::new() } else { format!(" ({})", parts.join("; ")) }
    }

    /// What a pass does not show: a qualification of any kind, and the conformance tests that were left open.
    fn reservations(&self) -> Option<String> {
        let services = self.variant.cases.iter().flat_map(|case| &case.service);
        let without_chat = services.into_iter().find(|service| service.chat_refusal.is_some());
        let as_what = without_chat.map(|service| format!(" for {} requests, and refused chat", service.kind));
        let open = as_what.unwrap_or_default() + &self.open_tests();
        if open.is_empty() {
            return self.qualification();
        }
        let tests = format!("passed {}{open}", count(self.tests_with(TestOutcome::Pass).len(), "test"));
        Some(self.qualification().map_or_else(|| tests.clone(), |other| format!("{tests}, and {other}")))
    }

    fn failure(&self) -> Option<Standing> {
        let VariantResult { cases, revision, .. } = self.variant;
        let failed = |error: &Error, when: &str| {
            let text = format!("{} {when}", error.phrase());
            if error.allowed { Standing::Cannot(text + ", which the plan allows") } else { Standing::Fails(text) }
        };
        let commit = revision.as_ref().map(|revision| &revision.commit);
        if self.run.builds.iter().any(|build| build.error.is_some() && Some(&build.commit) == commit) {
            Some(Standing::Fails("did not build".into()))
        } else if self.has(FindingKind::Nonconforming) && !self.tests_with(TestOutcome::Fail).is_empty() {
            Some(Standing::Fails(format!("failed {}", listing(&self.tests_with(TestOutcome::Fail)))))
        } else if let Some(finding) = self.findings().find(|finding| finding.fails()) {
            Some(Standing::Fails(format!("gave bad output ({})", finding.kind.words())))
        } else if let Some(check) = self.check_that(Verdict::Fail) {
            Some(Standing::Fails(match check.metric.as_str() {
                EARLIER_ROUNDS => "failed before the run was resumed".into(),
                IDENTICAL => "missed its `expect`".into(),
                metric => format!("missed the limit on `{metric}`"),
            }))
        } else if let Some(error) = &self.variant.error {
            let was_served = cases.is_empty() && self.variant.metrics.get(metric::READY_S).is_some();
            let has_begun = was_served || cases.iter().any(|case| !case.samples.is_empty());
            Some(failed(error, if has_begun { "midway" } else { "while starting" }))
        } else if let Some(error) = self.errors().find(|error| !error.allowed) {
            Some(Standing::Fails(error.phrase()))
        } else if let Some(error) = self.errors().next()
            && self.variant.verdict == Verdict::Fail
        {
            let all_failed = cases.iter().all(|case| case.succeeded == 0);
            Some(failed(error, if all_failed { "on every request" } else { "on most requests" }))
        } else {
            None
        }
    }

    fn doubt(&self) -> Option<Standing> {
        let check = self.check_that(Verdict::Inconclusive);
        let has_an_open_case = self.variant.cases.iter().any(|case| case.verdict == Verdict::Inconclusive);
        if self.variant.verdict != Verdict::Inconclusive && !has_an_open_case && check.is_none() {
            return None;
        }
        Some(Standing::Unproven(if self.has(FindingKind::Diverged) {
            "diverged from the baseline, so quality is not established".into()
        } else if !self.variant.started {
            "did not run".into()
        } else if self.variant.cases.is_empty() {
            "was served, and nothing was checked".into()
        } else if self.has(FindingKind::Nonconforming) {
            format!("was not shown to work{}", self.open_tests())
        } else if self.has(FindingKind::GpuUnused) {
            "did not use the GPU".into()
        } else if self.findings().any(|found| found.kind == FindingKind::Growing && found.weighs()) {
            "kept taking more VRAM".into()
        } else if self.has(FindingKind::Slowing) {
            "kept getting slower".into()
        } else if let Some((check, doubt)) = check.and_then(|check| Some((check, check.doubt?))) {
            format!("gave no clear result on `{}`, as {}", check.metric, doubt.cause())
        } else if check.is_some_and(|check| check.baseline.is_some() && check.value.is_none()) {
            "gave no clear result against its baseline".into()
        } else {
            "gave no clear result".into()
        }))
    }

    /// What a reader has to know of a variant that passed.
    fn qualification(&self) -> Option<String> {
        let VariantResult { name, cases, ceilings, .. } = self.variant;
        let pairs = || self.run.pairs().filter(|pair| pair.candidate == *name && pair.verdict.is_some());
        let compared = pairs().filter(|pair| pair.status == Pairing::Compared).count();
        let lifts_something = |kind: FindingKind| {
            kind.best_verdict() != Verdict::Pass || DoubtKind::ALL.iter().any(|doubt| doubt.waiver() == Some(kind))
        };
        let waived = self.findings().find(|found| found.waived.is_some() && lifts_something(found.kind));
        let doubted = cases.iter().flat_map(|case| &case.doubts).find_map(|doubt| doubt.kind.qualifier());
        let warning = WARNINGS.iter().find(|(kind, _)| self.has(*kind));
        if self.has(FindingKind::InertVariant) {
            Some("changed no output".into())
        } else if let Some(error) = self.errors().next() {
            let passed = cases
                .iter()
                .filter(|case| case.verdict == Verdict::Pass && (case.failed == 0 || case.search.is_some()));
            Some(match &ceilings[..] {
                [ceiling] => format!("reached a ceiling ({})", ceiling.statement),
                _ if cases.iter().all(|case| case.verdict == Verdict::Pass) => {
                    let failed: u64 = cases.iter().map(|case| case.failed).sum();
                    format!("passed, with {} failing as the plan allows", count(failed as usize, "request"))
                }
                _ => format!(
                    "passed {} of {} and {} beyond that",
                    passed.count(),
                    count(cases.len(), "case"),
                    error.phrase()
                ),
            })
        } else if self.has(FindingKind::Diverged) {
            Some("passed by its scores, with output unlike the baseline's".into())
        } else if let Some(finding) = waived {
            Some(format!("passed with a waiver ({})", finding.kind.words()))
        } else if compared < pairs().count() {
            Some(format!("passed, with {compared} of {} compared", count(pairs().count(), "output")))
        } else if self.has(FindingKind::Growing) {
            Some("passed, with RAM that was still growing".into())
        } else if let Some(qualifier) = doubted {
            Some(format!("passed {qualifier}"))
        } else {
            let warm = self.run.against.map(|_| "passed on a server that was already warm");
            warning.map(|(_, text)| *text).or(warm).map(str::to_owned)
        }
    }
}
