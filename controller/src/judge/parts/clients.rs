//! What the log of a `command` case says beside its exit code.

use valctl_proto::event::Role;

use super::case::CaseContext;
use crate::judge::evidence::diagnosis::Diagnosis;
use crate::judge::{Judge, Remarks};
use crate::model::{CaseResult, Check, SampleResult, Verdict};
use crate::text::count;

impl Judge<'_> {
    pub fn check_clients(&self, context: &CaseContext, result: &CaseResult, remarks: &mut Remarks) {
        check_what_was_extracted(context, result, remarks);
        let batches = context.starts.iter().filter_map(|start| start.cases.get(&context.case.name)).flatten();
        let succeeded = batches.flat_map(|facts| &facts.listed).filter(|listed| listed.failure.is_none());
        let processes = succeeded.filter_map(|listed| self.evidence.processes.get(&listed.sample.process?));
        let clients = processes.filter(|process| matches!(process.started.role, Role::Client { .. }));
        // As for a step, a test runner's own counts go before the exit code.
        let doubts = clients.filter_map(|client| match Diagnosis::of_tests(&client.tests.figures()) {
            Some(failure) => Some((Verdict::Fail, failure.message)),
            None if client.tests.is_conclusive() => None,
            None => {
                Some((Verdict::Inconclusive, "a session of tests ran none, skipped them all or was cut short".into()))
            }
        });
        if let Some((outcome, note)) = doubts.max() {
            let subject = context.subject.clone();
            let metric = "tests".into();
            remarks.checks.push(Check { subject, metric, outcome, note: Some(note), ..Check::default() });
        }
    }
}

/// Many clients exit with 0 when all of their requests have failed, and then print no figure.
fn check_what_was_extracted(context: &CaseContext, result: &CaseResult, remarks: &mut Remarks) {
    let names = || context.rules.extract.keys();
    let printed_nothing = |sample: &&SampleResult| names().all(|name| sample.metrics.get(name).is_none());
    let silent = result.measured().filter(|sample| sample.completed).filter(printed_nothing).count();
    if silent > 0 && names().next().is_some() {
        remarks.checks.push(Check {
            subject: context.subject.clone(),
            metric: "extract".into(),
            note: Some(format!(
                "the client exited with 0, but printed none of its figures for {}",
                count(silent, "sample")
            )),
            ..Check::default()
        });
    }
    for name in names() {
        let lacking = result.measured().filter(|sample| sample.completed && sample.metrics.get(name).is_none()).count();
        if lacking > 0 {
            let place = context.subject.label();
            let samples = count(lacking, "sample");
            remarks.caveat(format!("{place}: `extract` found no `{name}` in what the client printed for {samples}."));
        }
    }
}
