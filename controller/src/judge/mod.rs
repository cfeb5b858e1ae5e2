//! Verdicts, as a pure function of a plan, a run's evidence and what was measured of its outputs.
//!
//! Nothing here reads a file, a clock or the environment, or starts a process.

pub mod comparisons;
pub mod evidence;
mod figures;
pub mod measured;
mod outputs;
pub mod parts;
pub mod ranking;
pub mod runs;
#[cfg(test)]
mod tests;
pub mod trends;
mod verdicts;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use chrono::NaiveDate;
use valctl_proto::host::Driver;

use crate::model::{
    Check, Environment, Finding, FindingKind, RunResult, ScorerFigures, ScorerQuestion, Subject, Verdict,
};
use crate::plan::{Plan, StoredPlan};
use evidence::{Disturbance, Evidence, HostFacts};
pub use measured::Lookup;
use parts::{ceilings, pins};
use verdicts::RollUp;
pub use verdicts::reasons::explain;

/// Another run whose results this one is set against.
pub struct Earlier {
    pub result: RunResult,
    pub plan: Plan,
}

/// All that a verdict depends on, apart from the run's evidence and measurements.
pub struct Inputs {
    /// The run's number, names and state.
    pub head: RunResult,
    pub stored: StoredPlan,
    /// The runs that `[[compare]]` names.
    pub named_runs: BTreeMap<i64, Earlier>,
    /// The runs that this one resumes, newest first.
    pub resumed: Vec<RunResult>,
    /// The date that limits expire by.
    pub today: NaiveDate,
    /// What `~` means in a scorer's command.
    pub home: String,
    pub senders_verdict: Option<Verdict>,
    /// What an imported run's scorers printed for its sender.
    pub given_scores: HashMap<ScorerQuestion, Vec<(String, f64, f64)>>,
}

struct Judge<'a> {
    inputs: &'a Inputs,
    evidence: &'a Evidence,
    measured: &'a Lookup<'a>,
}

/// A run that has not ended gets figures and no verdict.
pub fn judge(inputs: &Inputs, evidence: &Evidence, measured: &Lookup) -> RunResult {
    Judge { inputs, evidence, measured }.run()
}

/// What the rules have turned up so far.
#[derive(Default)]
struct Remarks {
    checks: Vec<Check>,
    findings: Vec<Finding>,
    caveats: Vec<String>,
    /// Each sample's verdict by the limits that hold for every one, where that is not a pass.
    marks: HashMap<u64, Verdict>,
    scored: Vec<ScorerFigures>,
}

impl Remarks {
    fn find(&mut self, subject: Subject, kind: FindingKind, message: impl Into<String>) {
        self.findings.push(Finding::new(subject, kind, message));
    }

    fn disturbed<'a>(&mut self, subject: &Subject, disturbances: impl Iterator<Item = &'a Disturbance>) {
        for cause in BTreeSet::from_iter(disturbances.map(|disturbance| &disturbance.cause)).into_iter().take(10) {
            self.find(subject.clone(), FindingKind::Disturbed, format!("{cause} while it ran"));
        }
    }

    fn mark(&mut self, sample: u64, verdict: Verdict) {
        if verdict != Verdict::Pass {
            let worst = self.marks.entry(sample).or_insert(verdict);
            *worst = verdict.max(*worst);
        }
    }

    fn caveat(&mut self, text: impl Into<String>) {
        let text = text.into();
        if !self.caveats.contains(&text) {
            self.caveats.push(text);
        }
    }
}

impl Judge<'_> {
    fn plan(&self) -> &Plan {
        &self.inputs.stored.plan
    }

    fn has_rounds(&self) -> bool {
        self.plan().job.rounds > 1
    }

    /// The round that completes a variant. Until a ranking's leaders are started again, that is the first for all.
    fn last_round(&self, variant: &String) -> u32 {
        let job = &self.plan().job;
        let mut latest_starts = self.evidence.variants.values().filter_map(|starts| starts.last());
        let is_screening = job.screens && job.first_round == 1 && latest_starts.all(|start| start.round == 1);
        if is_screening || self.evidence.dropped.contains(variant) { 1 } else { job.rounds }
    }

    fn waives(&self, case: &str, kind: FindingKind) -> bool {
        self.plan().rules.cases.get(case).is_some_and(|rules| rules.waives(kind))
    }

    fn run(self) -> RunResult {
        let plan = self.plan();
        let evidence = self.evidence;
        let mut remarks = Remarks::default();
        let mut steps: Vec<_> = plan.job.steps.iter().map(|step| self.step(step, &mut remarks)).collect();
        for step in &mut steps {
            self.name_incidents_of_a_step(step);
        }
        let mut variants: Vec<_> =
            plan.job.variants.iter().map(|variant| self.variant(variant, &mut remarks)).collect();
        self.garbage_against_baselines(&variants, &mut remarks);
        let comparisons = self.comparisons(&variants, &mut remarks);
        verdicts::waive(&mut remarks.findings, &variants, &plan.rules);
        self.patterns(&variants, &comparisons, &mut remarks);
        for index in 0..variants.len() {
            variants[index].same_output = self.same_output(&variants[index], &variants, &mut remarks);
        }
        remarks.findings.extend(evidence.software.iter().flat_map(|software| pins::drift(&plan.rules.pins, software)));
        self.host_findings(&mut remarks);
        self.name_handicaps(&variants, &mut remarks);
        verdicts::waive(&mut remarks.findings, &variants, &plan.rules);
        verdicts::settle_divergence(&mut remarks.findings, &remarks.checks, &plan.rules);
        for sample in variants.iter_mut().flat_map(|variant| &mut variant.cases).flat_map(|case| &mut case.samples) {
            sample.verdict = remarks.marks.get(&sample.id).copied().unwrap_or(Verdict::Pass);
        }
        let mut result = RunResult {
            environment: self.environment(),
            rounds: self.has_rounds().then_some(plan.job.rounds),
            against: plan.job.against.as_ref().map(|served| served.id),
            duration_s: evidence.duration_s,
            builds: self.builds(),
            steps,
            variants,
            comparisons,
            checks: remarks.checks,
            findings: remarks.findings,
            caveats: remarks.caveats,
            scored: remarks.scored,
            approvals: evidence.approvals.clone(),
            holders: evidence.holders.clone(),
            still_stopped: evidence.debts.clone(),
            ..self.inputs.head.clone()
        };
        if evidence.lost_records > 0 {
            verdicts::withhold_passes(&mut result);
        }
        let mut roll_up = RollUp::of(&result);
        let awaited = self.awaited_baselines();
        result.first_baseline = !awaited.is_empty() && roll_up.of_the_run(&result) == Some(Verdict::Pass);
        for check in awaited {
            roll_up.count_check(&check);
            result.checks.push(check);
        }
        roll_up.give_to(&mut result);
        for variant in &mut result.variants {
            variant.ceilings = ceilings::ceilings(variant, &plan.rules);
        }
        explain(&mut result);
        self.rank(&mut result);
        result
    }

    fn environment(&self) -> Environment {
        let mut environment = Environment {
            software: self.evidence.software.clone(),
            valctl: env!("CARGO_PKG_VERSION").into(),
            ..Environment::default()
        };
        if let Some(HostFacts { machine, driver, gpus }) = self.evidence.host.clone() {
            environment.machine = Some(machine);
            environment.gpus = gpus;
            if let Driver::Loaded { version, cuda } = driver {
                environment.driver = version;
                environment.cuda = cuda;
            }
        }
        environment
    }

    fn host_findings(&self, remarks: &mut Remarks) {
        let evidence = self.evidence;
        for (variant, mib) in &evidence.leaks {
            let message = format!("{mib} MiB of VRAM was still in use 30 s after its processes had been stopped");
            remarks.find(Subject { variant: variant.clone(), ..Subject::default() }, FindingKind::VramLeaked, message);
        }
        if evidence.lost_records > 0 {
            let lost = crate::text::count(evidence.lost_records as usize, "record");
            remarks.caveat(format!("The run's journal on the host is damaged: it has lost {lost}, so nothing passes."));
        }
        if let Some(theirs) = self.inputs.senders_verdict {
            remarks.caveat(format!("This run was imported, and is judged here from its sender's evidence. The sender's verdict was {theirs}."));
        }
        if let Some(served) = &self.plan().job.against {
            remarks.caveat(format!(
                "The server was warm: run {} had started it, so its caches and memory may hold earlier work.",
                served.id
            ));
        }
        for notice in &evidence.notices {
            remarks.caveat(notice);
        }
        for warning in self.plan().warnings.iter() {
            remarks.caveat(format!("At launch: {warning}."));
        }
        if matches!(evidence.host, Some(HostFacts { driver: Driver::Absent { .. }, .. }))
            && !self.plan().job.devices().is_empty()
        {
            remarks.caveat("The host has no NVIDIA driver or AMD card, so VRAM was not measured.");
        }
        for gpu in evidence.gpus() {
            if gpu.unified {
                let counted =
                    if gpu.used_mib.is_some() { "all that it uses of the machine's" } else { "our processes' share" };
                remarks.caveat(format!("GPU {} has unified memory, so its VRAM figures are {counted}.", gpu.index));
            } else if let Some(error) = &gpu.memory_error {
                remarks.caveat(format!(
                    "GPU {} gives no memory figures ({error}), so its VRAM was not measured.",
                    gpu.index
                ))
            }
        }
        if let Some(earlier) = self.inputs.resumed.first() {
            let id = earlier.id;
            let verdict = crate::text::or_blank(earlier.verdict);
            remarks.caveat(match self.plan().job.first_round {
                _ if self.plan().job.screens => format!("This run goes on with the ranking of run {id}."),
                0 | 1 => format!("This run holds only what run {id} did not finish. That run's verdict was {verdict}."),
                round => format!(
                    "This run goes on from round {round}. Its ratios also cover the earlier rounds, of run {id}, \
                     whose verdict was {verdict}."
                ),
            });
        }
    }
}
