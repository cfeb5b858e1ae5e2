//! Judges one step: how it exited, what its tests say, and the limits on its figures.

use valctl_proto::job::Step;

use crate::judge::evidence::diagnosis::Diagnosis;
use crate::judge::figures::limits::{Conditions, Measured};
use crate::judge::{Judge, Remarks};
use crate::model::{StepResult, Subject, Verdict};

impl Judge<'_> {
    pub fn step(&self, step: &Step, remarks: &mut Remarks) -> StepResult {
        let mut result = self.outcome_of(step);
        let span = self.evidence.steps.get(&step.name).map(|facts| (facts.from_us, facts.to_us));
        let causes =
            Vec::from_iter(span.into_iter().flat_map(|(from_us, to_us)| self.evidence.disturbed(from_us, to_us)));
        let disturbed = !causes.is_empty();
        remarks.disturbed(Subject::step(&step.name), causes);
        for limit in self.plan().rules.steps.get(&step.name).into_iter().flat_map(|rules| &rules.limits) {
            let value = result.metrics.get(&limit.metric);
            let gap = match &result.error {
                _ if !result.completed => Some("the step did not run to its end".to_owned()),
                Some(_) => Some("the step failed".to_owned()),
                None => None,
            };
            let conditions = Conditions { disturbed, ..Conditions::default() };
            let check = conditions.check(limit, Subject::step(&step.name), Measured { value, gap });
            result.verdict = result.verdict.max(check.outcome);
            remarks.checks.push(check);
        }
        result
    }

    fn outcome_of(&self, step: &Step) -> StepResult {
        let facts = self.evidence.steps.get(&step.name);
        let process = facts.and_then(|facts| self.evidence.processes.get(&facts.process?));
        let rules = self.plan().rules.steps.get(&step.name);
        let allow = rules.map_or(&[][..], |rules| &rules.allow);
        let mut result = StepResult {
            name: step.name.clone(),
            argv: process.map_or_else(|| step.launch.shown(), |p| p.started.argv.clone()),
            env: process.map(|process| process.started.env.clone()).unwrap_or_default(),
            workdir: process.map(|process| process.started.workdir.clone()),
            revision: self.revision(&step.launch),
            image: process.and_then(|process| process.started.image.as_deref().cloned()),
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
            let tests = process.map(|process| process.tests.figures()).unwrap_or_default();
            result.metrics.merge(&tests);
            // A name in `extract` means what its pattern finds, also where that is nothing.
            for name in rules.iter().flat_map(|rules| rules.extract.keys()) {
                result.metrics.remove(name);
            }
            if let Some(process) = process {
                result.metrics.merge(&process.extracted);
                result.failed_tests.clone_from(&process.tests.not_passed);
            }
            let failure =
                facts.failure.clone().or_else(|| [&tests, &result.metrics].into_iter().find_map(Diagnosis::of_tests));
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
