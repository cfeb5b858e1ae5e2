//! Results for a CI system. Inconclusive is an error, so that a report is never greener than its run.

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::run::{check_text, finding_lines, loosening};
use crate::results::{Error, Figures, Finding, RunResult, Verdict, name_of};

fn case(class: &str, name: &str, verdict: Verdict, error: Option<&Error>, why: String, metrics: &Figures) -> TestCase {
    let mut status = match verdict {
        Verdict::Pass => TestCaseStatus::success(),
        _ if why.is_empty() && error.is_some_and(|error| error.allowed) => TestCaseStatus::skipped(),
        Verdict::Fail => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Verdict::Inconclusive => TestCaseStatus::non_success(NonSuccessKind::Error),
    };
    let message = error.map(|error| format!("{}: {}\n", name_of(error.kind), error.message)).unwrap_or_default() + &why;
    status.set_message(message.lines().next().map_or_else(|| name_of(verdict), str::to_owned));
    status.set_description(message + &error.map(|error| error.log_tail.join("\n")).unwrap_or_default());
    let mut case = TestCase::new(name, status);
    case.set_classname(class)
        .add_properties(metrics.iter().map(|(name, value)| quick_junit::Property::new(name, value.to_string())));
    case
}

fn suite(run: &RunResult) -> TestSuite {
    let mut suite = TestSuite::new(format!("{} (run {})", run.plan, run.id));
    let none = Figures::default();
    let state = format!(
        "{}{}",
        name_of(run.state),
        run.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default()
    );
    suite.add_test_case(case(
        &run.plan,
        "verdict",
        run.verdict.unwrap_or_default(),
        None,
        format!("the run is {state}\n{}", finding_lines(&run.findings)),
        &none,
    ));
    suite.add_test_cases(run.steps.iter().map(|step| {
        case(&run.plan, &format!("step {}", step.name), step.verdict, step.error.as_ref(), String::new(), &step.metrics)
    }));
    for variant in &run.variants {
        let class = format!("{}.{}", run.plan, variant.name);
        suite.add_test_cases(
            variant
                .error
                .iter()
                .map(|error| case(&class, "server", Verdict::Fail, Some(error), String::new(), &variant.metrics)),
        );
        for result in &variant.cases {
            let about = |found: &&Finding| {
                found.subject.variant.as_ref() == Some(&variant.name)
                    && found.subject.case.as_ref() == Some(&result.name)
            };
            let findings: Vec<Finding> = run.findings.iter().filter(about).cloned().collect();
            let error = result.first_error().or(variant.error.as_ref().filter(|_| !result.completed));
            suite.add_test_case(case(
                &class,
                &result.name,
                result.verdict,
                error,
                finding_lines(&findings),
                &result.metrics,
            ));
        }
    }
    for check in &run.checks {
        let bound = if check.max.is_some() { "max" } else { "min" };
        let name = format!(
            "{}: {bound} {}{}",
            check.subject.label(),
            check.metric,
            check.baseline.as_ref().map(|baseline| format!(" against {baseline}")).unwrap_or_default()
        );
        let mut limit = case(&format!("{}.limits", run.plan), &name, check.outcome, None, check_text(check), &none);
        if let Some(loosened) = loosening(check) {
            limit.set_system_out(loosened);
        }
        suite.add_test_case(limit);
    }
    suite
}

pub fn text(runs: &[RunResult]) -> anyhow::Result<String> {
    Ok(Report::new("valctl").add_test_suites(runs.iter().map(suite)).to_string()?)
}
