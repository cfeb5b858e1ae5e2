//! Results for a CI system. Inconclusive is an error, so that a report is never greener than its run.

use std::collections::HashMap;

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::{summary, terminal};
use crate::model::{Error, Figures, Finding, RunResult, Subject, Verdict};
use crate::store::AbsentHost;
use crate::text::brief;

fn case(class: &str, name: &str, verdict: Verdict, error: Option<&Error>, why: String, metrics: &Figures) -> TestCase {
    let mut status = match verdict {
        Verdict::Pass => TestCaseStatus::success(),
        _ if why.is_empty() && error.is_some_and(|error| error.allowed) => TestCaseStatus::skipped(),
        Verdict::Fail => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Verdict::Inconclusive => TestCaseStatus::non_success(NonSuccessKind::Error),
    };
    let message = error.map(|error| format!("{}: {}\n", error.kind, error.message)).unwrap_or_default() + &why;
    status.set_message(message.lines().next().map_or_else(|| verdict.to_string(), str::to_owned));
    status.set_description(message + "\n" + &error.map(|error| error.log_tail.join("\n")).unwrap_or_default());
    let mut case = TestCase::new(name, status);
    case.set_classname(class)
        .add_properties(metrics.iter().map(|(name, value)| quick_junit::Property::new(name, value.to_string())));
    case
}

/// GitLab knows a test from one pipeline to the next by its suite's name, so that does not change with the run.
fn suite_name(run: &RunResult) -> String {
    if run.batch.is_some() { format!("{} (on {})", run.plan, run.host) } else { run.plan.clone() }
}

fn suite(run: &RunResult, name: String) -> TestSuite {
    let mut suite = TestSuite::new(name);
    suite.add_property(quick_junit::Property::new("run", run.id.to_string()));
    let none = Figures::default();
    suite.add_test_case(case(&run.plan, "verdict", run.verdict.unwrap_or_default(), None, run.why.join("\n"), &none));
    suite.add_test_cases(run.steps.iter().map(|step| {
        let why = step.doubt.as_deref().unwrap_or_default().to_owned();
        case(&run.plan, &format!("step {}", step.name), step.verdict, step.error.as_ref(), why, &step.metrics)
    }));
    for row in run.ranking.iter().flat_map(|ranking| &ranking.rows).filter(|row| !run.answers_for(Some(&row.variant))) {
        let mut status = TestCaseStatus::skipped();
        status.set_message(row.out.as_deref().unwrap_or("did not win"));
        suite.add_test_case(TestCase::new(&row.variant, status).set_classname(&run.plan).clone());
    }
    for variant in run.variants.iter().filter(|variant| run.answers_for(Some(&variant.name))) {
        let class = format!("{}.{}", run.plan, variant.name);
        if let Some(error) = &variant.error {
            suite.add_test_case(case(&class, "server", Verdict::Fail, Some(error), String::new(), &variant.metrics));
        }
        for result in &variant.cases {
            let subject = Subject::case(&variant.name, &result.name);
            let is_a_warning = |found: &&Finding| !found.weighs() && found.subject.sample(None) == subject;
            let warnings: Vec<Finding> = run.findings.iter().filter(is_a_warning).cloned().collect();
            let server_error = if result.completed { None } else { variant.error.as_ref() };
            let error = result.deciding_error().or(server_error);
            let mut test =
                case(&class, &result.name, result.verdict, error, result.why.lines.join("\n"), &result.metrics);
            if !warnings.is_empty() {
                test.set_system_out(terminal::render(vec![summary::findings(&warnings)], usize::MAX));
            }
            suite.add_test_case(test);
        }
    }
    for check in run.checks.iter().filter(|check| run.answers_for(check.subject.variant.as_ref())) {
        let bound = if check.max.is_some() { "max" } else { "min" };
        let name = format!("{}: {bound} {}{}", check.subject.label(), check.metric, check.against());
        let mut limit = case(&format!("{}.limits", run.plan), &name, check.outcome, None, check.text(), &none);
        if let Some(loosened) = check.loosening() {
            limit.set_system_out(loosened);
        }
        suite.add_test_case(limit);
    }
    suite
}

fn without_a_run(name: String, class: &str, why: &str) -> TestSuite {
    let mut suite = TestSuite::new(name);
    suite.add_test_case(case(class, "verdict", Verdict::Inconclusive, None, brief(why, 600), &Figures::default()));
    suite
}

pub fn text(runs: &[RunResult], absent: &[AbsentHost]) -> anyhow::Result<String> {
    let mut by_start = Vec::from_iter(runs);
    by_start.sort_by_key(|run| run.created_at);
    let newest: HashMap<String, i64> = by_start.iter().map(|run| (suite_name(run), run.id)).collect();
    let mut suites = Vec::new();
    for run in runs {
        let name = suite_name(run);
        // Of two tests with one name, a CI system would show only one.
        suites.push(suite(run, if newest[&name] == run.id { name } else { format!("{name} (run {})", run.id) }));
    }
    for AbsentHost { host, plan, error, .. } in absent {
        let why = format!("{host} gave no result: {}", error.cause(host));
        suites.push(without_a_run(format!("{plan} (on {host})"), plan, &why));
    }
    if suites.is_empty() {
        suites.push(without_a_run("valctl".into(), "valctl", "there is no run to report"));
    }
    Ok(Report::new("valctl").add_test_suites(suites).to_string()?)
}
