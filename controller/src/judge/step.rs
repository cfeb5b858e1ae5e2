//! Judges one step: how it exited, and what its tests say.

use valctl_proto::job::Step;

use super::diagnosis::Diagnosis;
use super::{Judge, variant};
use crate::model::{StepResult, Verdict};

impl Judge<'_> {
    pub(super) fn step(&self, step: &Step) -> StepResult {
        let facts = self.evidence.steps.get(&step.name);
        let process = facts.and_then(|facts| self.evidence.processes.get(&facts.process?));
        let allow = self.plan().rules.steps.get(&step.name).map_or(&[][..], |rules| &rules.allow);
        let mut result = StepResult {
            name: step.name.clone(),
            argv: process.map_or_else(|| variant::shown(&step.launch), |p| p.started.argv.clone()),
            env: process.map(|process| process.started.env.clone()).unwrap_or_default(),
            workdir: process.map(|process| process.started.workdir.clone()),
            revision: self.revision(&step.launch),
            error: self.build_error(&step.launch),
            ..StepResult::default()
        };
        if result.error.is_some() {
            result.verdict = Verdict::Fail;
        }
        if let Some(facts) = facts.filter(|facts| facts.ended) {
            result.completed =
                process.is_some_and(|process| process.exit.as_ref().is_some_and(|exit| exit.code.is_some()));
            result.metrics = facts.metrics.clone();
            if let Some(process) = process {
                result.metrics.merge(&process.extracted);
                result.metrics.merge(&process.tests.figures());
                result.failed_tests.clone_from(&process.tests.not_passed);
            }
            let failure = facts.failure.clone().or_else(|| Diagnosis::of_tests(&result.metrics));
            result.error = failure.map(|failure| failure.error(&[allow]));
            result.verdict = match result.error {
                Some(_) => Verdict::Fail,
                None if process.is_none_or(|process| !process.tests.is_conclusive()) => Verdict::Inconclusive,
                None => Verdict::Pass,
            };
        }
        result
    }
}
