//! Judges one step: how it exited, what its tests say, and the limits on its figures.

use valctl_proto::job::Step;

use crate::judge::evidence::diagnosis::Diagnosis;
use crate::judge::figures::{Figure, conditions};
use crate::judge::{Judge, Remarks};
use crate::model::{DoubtKind, StepResult, Subject, Verdict};

impl Judge<'_> {
    pub fn step(&self, step: &Step, remarks: &mut Remarks) -> StepResult {
        let result = self.outcome_of(step);
        let subject = Subject::step(&step.name);
        let mut doubts = Vec::new();
        if let Some(facts) = self.evidence.steps.get(&step.name) {
            remarks.disturbed(&subject, self.evidence.disturbed(facts.from_us, facts.to_us));
            doubts.extend(self.doubts_on_the_host(facts.from_us, facts.to_us));
            let process = facts.process.and_then(|number| self.evidence.processes.get(&number));
            doubts.extend(conditions::of_extracts(process, &subject, remarks));
        }
        if !result.completed {
            doubts.push(DoubtKind::Unfinished.because("the step did not run to its end"));
        } else if result.error.is_some() {
            doubts.push(DoubtKind::Unfinished.because("the step failed"));
        }
        for limit in self.plan().rules.steps.get(&step.name).into_iter().flat_map(|rules| &rules.limits) {
            let figure = Figure::new(&limit.metric, result.metrics.get(&limit.metric)).with_doubts(&doubts);
            remarks.checks.push(figure.check(limit, subject.clone()));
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
