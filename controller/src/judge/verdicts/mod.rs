//! Rolls errors, checks and findings up into verdicts.
//!
//! A verdict says whether something worked, so an allowed failure is still `fail` where it happened. What
//! `allow_failure` changes is its weight: whether it counts against whatever holds it.

pub mod reasons;

use std::collections::{HashMap, HashSet};

use valctl_proto::metric;

use crate::model::{CaseResult, Check, Error, Finding, FindingKind, RunResult, State, Subject, VariantResult, Verdict};
use crate::plan::Rules;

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

/// Output that is unlike the baseline's is no doubt where a limit on its quality has passed.
pub fn settle_divergence(findings: &mut [Finding], checks: &[Check], rules: &Rules) {
    let is_of_quality = |name: &str| {
        [metric::ACCURACY, metric::ACCURACY_DELTA, metric::FLIP_RATE].contains(&name)
            || rules.scorers.iter().any(|scorer| scorer.gives(name))
    };
    let passed = checks.iter().filter(|check| check.outcome == Verdict::Pass && is_of_quality(&check.metric));
    let vouched_for: Vec<Subject> = passed.map(|check| check.subject.sample(None)).collect();
    for finding in findings.iter_mut().filter(|found| found.kind == FindingKind::Diverged) {
        if vouched_for.contains(&finding.subject.sample(None)) {
            *finding = finding.clone().into_warning();
        }
    }
}

/// All that speaks against the parts of a run, folded into the worst for each part.
#[derive(Default)]
pub struct RollUp {
    /// What counts against its subject and all that holds it.
    counted: HashMap<Subject, Verdict>,
    /// What stays with its subject, as an allowed failure does.
    local: HashMap<Subject, Verdict>,
    /// The variants that the run does not answer for.
    losers: HashSet<String>,
}

fn lower(verdicts: &mut HashMap<Subject, Verdict>, subject: Subject, verdict: Verdict) {
    let worst = verdicts.entry(subject).or_insert(verdict);
    *worst = verdict.max(*worst);
}

fn has_worked(case: &CaseResult) -> bool {
    case.succeeded > 0 && !case.mostly_failed()
}

impl RollUp {
    /// Steps and samples come with a verdict on what only they know: their tests, and the limits on each.
    pub fn of(run: &RunResult) -> Self {
        let names = run.ranking.iter().flat_map(|ranking| &ranking.rows).map(|row| &row.variant);
        let losers = names.filter(|name| !run.answers_for(Some(name))).cloned().collect();
        let mut roll_up = RollUp { losers, ..RollUp::default() };
        for finding in &run.findings {
            roll_up.count(&finding.subject, finding.weight());
        }
        for check in &run.checks {
            roll_up.count_check(check);
        }
        for step in &run.steps {
            match &step.error {
                Some(error) => roll_up.add_error(&Subject::step(&step.name), error),
                None => roll_up.count(&Subject::step(&step.name), step.verdict),
            }
        }
        for variant in &run.variants {
            roll_up.add_variant(variant);
        }
        roll_up
    }

    fn count(&mut self, subject: &Subject, verdict: Verdict) {
        if verdict != Verdict::Pass {
            let is_of_a_loser = subject.variant.as_ref().is_some_and(|variant| self.losers.contains(variant));
            for holder in subject.with_holders() {
                if !is_of_a_loser || holder.variant.is_some() {
                    lower(&mut self.counted, holder, verdict);
                }
            }
        }
    }

    /// A check names its worst sample, and is about the whole case.
    pub fn count_check(&mut self, check: &Check) {
        self.count(&check.subject.sample(None), check.outcome);
    }

    fn add_error(&mut self, subject: &Subject, error: &Error) {
        lower(&mut self.local, subject.clone(), Verdict::Fail);
        if !error.allowed {
            self.count(&subject.sample(None), Verdict::Fail);
        }
    }

    fn add_variant(&mut self, variant: &VariantResult) {
        let subject = Subject::variant(&variant.name);
        if let Some(error) = &variant.error {
            self.add_error(&subject, error);
        } else if !variant.completed || variant.cases.iter().any(|case| !case.completed) {
            self.count(&subject, Verdict::Inconclusive);
        }
        if !variant.cases.iter().any(has_worked) {
            let has_failures = variant.cases.iter().any(|case| case.failed > 0);
            lower(&mut self.local, subject, if has_failures { Verdict::Fail } else { Verdict::Inconclusive });
        }
        for case in &variant.cases {
            let subject = Subject::case(&variant.name, &case.name);
            for sample in case.samples.iter().filter(|sample| sample.question.is_none()) {
                if let Some(error) = &sample.error {
                    self.add_error(&subject.sample(Some(sample.id)), error);
                }
            }
            // The first few requests of a case that was cut short do not show what most would have done.
            if case.mostly_failed() && (case.completed || case.succeeded == 0) {
                lower(&mut self.local, subject, Verdict::Fail);
            } else if !case.completed || case.succeeded == 0 {
                lower(&mut self.local, subject, Verdict::Inconclusive);
            }
        }
    }

    fn counted(&self, subject: &Subject) -> Verdict {
        self.counted.get(subject).copied().unwrap_or(Verdict::Pass)
    }

    fn verdict(&self, subject: &Subject) -> Verdict {
        self.counted(subject).max(self.local.get(subject).copied().unwrap_or(Verdict::Pass))
    }

    /// The run's verdict, once it has ended.
    pub fn of_the_run(&self, run: &RunResult) -> Option<Verdict> {
        let something_worked = if run.variants.is_empty() {
            run.steps.iter().any(|step| self.verdict(&Subject::step(&step.name)) == Verdict::Pass)
        } else {
            run.cases().any(|(_, case)| has_worked(case))
        };
        let at_best =
            if run.state == State::Finished && something_worked { Verdict::Pass } else { Verdict::Inconclusive };
        run.state.has_ended().then(|| self.counted(&Subject::default()).max(at_best))
    }

    pub fn give_to(&self, run: &mut RunResult) {
        run.verdict = self.of_the_run(run);
        for step in &mut run.steps {
            step.verdict = self.verdict(&Subject::step(&step.name));
        }
        for variant in &mut run.variants {
            variant.verdict = self.verdict(&Subject::variant(&variant.name));
            for case in &mut variant.cases {
                let subject = Subject::case(&variant.name, &case.name);
                case.verdict = self.verdict(&subject);
                for sample in &mut case.samples {
                    sample.verdict = sample.verdict.max(self.verdict(&subject.sample(Some(sample.id))));
                }
            }
        }
        for comparison in &mut run.comparisons {
            let subject = comparison.subject();
            let diverged =
                run.findings.iter().filter(|found| found.kind == FindingKind::Diverged && found.subject == subject);
            let of_the_case = diverged.map(Finding::weight).max();
            for pair in comparison.pairs.iter_mut().filter(|pair| pair.sample.is_some() && pair.verdict.is_some()) {
                pair.verdict = pair.verdict.max(Some(self.counted(&pair.subject()))).max(of_the_case);
            }
        }
    }
}

/// Lets nothing count as passed or done in a run whose journal has lost records, as any of them may have been a
/// failure.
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

/// Raises the verdicts of a run and its variants to those of the parts that later runs have not replaced.
pub fn of_what_is_left(run: &mut RunResult) {
    let left = RollUp::of(run);
    for variant in &mut run.variants {
        let own = left.verdict(&Subject::variant(&variant.name));
        let of_its_cases = variant.cases.iter().map(|case| case.verdict);
        variant.verdict = variant.verdict.min(of_its_cases.fold(own, Verdict::max));
    }
    run.verdict = run.verdict.min(Some(left.counted(&Subject::default())));
}
