//! Verdicts, as a function of stored evidence and a plan's rules. Nothing here talks to a host but [`baselines`].

pub mod baselines;
mod cache;
mod case;
mod compare;
mod comparison;
mod diagnosis;
mod evidence;
mod excerpt;
mod head_start;
mod inert;
mod interval;
pub mod lab;
mod limits;
mod load;
mod logs;
mod manifest;
mod oom;
pub mod outputs;
mod pair_limits;
mod patterns;
pub mod pins;
#[cfg(test)]
mod properties;
mod reply;
mod sample;
mod series;
mod tally;
mod test_counts;
mod variant;
mod verdict;
mod work;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Result;
use valctl_proto::host::{DebtCause, Driver};

use crate::plan::{Plan, Source};
use crate::results::{Check, Environment, Finding, FindingKind, RunResult, StepResult, Subject, Verdict};
use crate::store::{Run, Selection, Store, Stored};
pub use baselines::Baselines;
pub use compare::{compare_variants, score_pair};
use evidence::Evidence;
pub use evidence::holder_line;
pub use head_start::HeadStart;
use lab::Lab;
pub use outputs::parse_size;
pub use reply::unusable_schema;
pub use series::Series;
pub use verdict::of_what_is_left;

const OUTLINE_POINTS: u32 = 20;

/// Another run whose results this one is set against.
struct Earlier {
    result: RunResult,
    plan: Plan,
}

struct Judge {
    stored: Stored,
    evidence: Evidence,
    lab: Arc<Lab>,
    /// The runs that `[[compare]]` names.
    named_runs: BTreeMap<i64, Earlier>,
    /// The runs that this one resumes, newest first.
    resumed: Vec<RunResult>,
    /// Scorers can be slow, so they wait for this.
    ended: bool,
}

/// What the rules have turned up so far.
#[derive(Default)]
struct Remarks {
    checks: Vec<Check>,
    findings: Vec<Finding>,
    caveats: Vec<String>,
    /// How each sample stands against the limits that hold for every one, where that is not a pass.
    marks: HashMap<u64, Verdict>,
}

impl Remarks {
    fn find(&mut self, subject: Subject, kind: FindingKind, message: impl Into<String>) {
        self.findings.push(Finding::new(subject, kind, message));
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

/// Judges what is stored of a run. One that has not ended gets figures and no verdict.
pub async fn judge(store: &Store, run: &Run, stored: Stored, lab: Arc<Lab>) -> Result<RunResult> {
    let evidence = Evidence::load(store, run.id, &stored.plan).await?;
    let mut named_runs = BTreeMap::new();
    for compare in &stored.plan.rules.compares {
        if let Source::Run { run, .. } = compare.baseline
            && !named_runs.contains_key(&run)
            && let Some(result) = store.judgement(run).await?
        {
            named_runs.insert(run, Earlier { result, plan: store.plan(run).await?.plan });
        }
    }
    let mut resumed: Vec<RunResult> = Vec::new();
    while let Some(id) = resumed.last().map_or(run.resumed_from, |earlier| earlier.resumed_from)
        && let Some(result) = store.judgement(id).await?
    {
        resumed.push(result);
    }
    let (judge, run) =
        (Judge { stored, evidence, lab, named_runs, resumed, ended: run.state.has_ended() }, run.clone());
    let mut result = tokio::task::spawn_blocking(move || judge.run(&run)).await?;
    for variant in &mut result.variants {
        let curve = store.curve(result.id, variant, OUTLINE_POINTS).await?;
        variant.vram_outline_mib = curve.iter().filter_map(|reading| Some(reading.used_mib? as u64)).collect();
    }
    Ok(result)
}

/// A run's results as they stand. An ended run is judged once, by whichever process gets there first.
pub async fn results(store: &Store, run: &Run, lab: Option<Arc<Lab>>) -> Result<RunResult> {
    let fresh =
        async || judge(store, run, store.plan(run.id).await?, lab.unwrap_or_else(|| Lab::new(Some(store)))).await;
    let _lock = if run.state.has_ended() && run.verdict.is_none() && store.read_only.is_none() {
        Some(store.lock(&Run::lock_name(&run.uuid)).await?)
    } else {
        None
    };
    let mut result = match store.judgement(run.id).await? {
        Some(result) => result,
        None => {
            let result = fresh().await?;
            if result.verdict.is_some() && store.read_only.is_none() {
                store.add_judgement(&result, None).await?;
            }
            result
        }
    };
    result.notes = store.notes_on(run).await?;
    result.resumed_by = store
        .runs(&Selection { resumed_from: Some(run.id), ..Selection::default() })
        .await?
        .iter()
        .map(|run| run.id)
        .collect();
    let concerns = |cause: &DebtCause| match cause {
        DebtCause::Run { run: uuid } | DebtCause::Owner { run: uuid } => *uuid == run.uuid,
        DebtCause::Hold { issue, .. } => Some(issue) == run.issue.as_ref(),
    };
    let at_its_end = std::mem::take(&mut result.still_stopped);
    result.still_stopped = store.debts(&run.host).await?;
    result.still_stopped.retain(|debt| concerns(&debt.cause) || at_its_end.iter().any(|owed| owed.id == debt.id));
    Ok(result)
}

impl Judge {
    fn plan(&self) -> &Plan {
        &self.stored.plan
    }

    fn run(self, run: &Run) -> RunResult {
        let (plan, evidence, mut remarks) = (self.plan(), &self.evidence, Remarks::default());
        self.lab.look_at_all(evidence.samples().flat_map(|listed| &listed.sample.outputs));
        let variants: Vec<_> = plan.job.variants.iter().map(|variant| self.variant(variant, &mut remarks)).collect();
        let comparisons = self.comparisons(&variants, &mut remarks);
        verdict::waive(&mut remarks.findings, &variants, &plan.rules);
        self.patterns(&variants, &comparisons, &mut remarks);
        remarks.findings.extend(evidence.software.iter().flat_map(|software| pins::drift(&plan.rules.pins, software)));
        self.host_findings(&mut remarks);
        let mut result = RunResult {
            id: run.id,
            plan: run.name.clone(),
            issue: run.issue.clone(),
            host: run.host.clone(),
            created_at: run.created_at.clone(),
            state: run.state,
            reason: run.reason.clone(),
            resumed_from: run.resumed_from,
            batch: run.batch.clone(),
            environment: self.environment(),
            steps: plan.job.steps.iter().map(|step| self.step(step)).collect(),
            variants,
            comparisons,
            checks: remarks.checks,
            findings: remarks.findings,
            caveats: remarks.caveats,
            approvals: evidence.approvals.clone(),
            holders: evidence.holders.clone(),
            still_stopped: evidence.debts.clone(),
            ..RunResult::default()
        };
        if evidence.lost_records > 0 {
            verdict::withhold_passes(&mut result);
        }
        verdict::decide(&mut result, plan, &remarks.marks);
        for variant in &mut result.variants {
            variant.ceilings = patterns::ceilings(variant, &plan.rules);
        }
        result
    }

    fn environment(&self) -> Environment {
        let mut environment = Environment {
            software: self.evidence.software.clone(),
            valctl: env!("CARGO_PKG_VERSION").into(),
            ..Environment::default()
        };
        if let Some((machine, driver, gpus)) = self.evidence.host.clone() {
            (environment.machine, environment.gpus) = (Some(machine), gpus);
            if let Driver::Loaded { version, cuda } = driver {
                (environment.driver, environment.cuda) = (version, cuda);
            }
        }
        environment
    }

    fn step(&self, step: &valctl_proto::job::Step) -> StepResult {
        let facts = self.evidence.steps.get(&step.name);
        let process = facts.and_then(|facts| self.evidence.processes.get(&facts.process?));
        let allow = self.plan().rules.steps.get(&step.name).map_or(&[][..], |rules| &rules.allow);
        let mut result = StepResult {
            name: step.name.clone(),
            argv: process.map_or_else(|| variant::shown(&step.launch), |p| p.started.argv.clone()),
            env: process.map(|process| process.started.env.clone()).unwrap_or_default(),
            workdir: process.map(|process| process.started.workdir.clone()),
            ..StepResult::default()
        };
        if let Some(facts) = facts.filter(|facts| facts.ended) {
            result.completed =
                process.is_some_and(|process| process.exit.as_ref().is_some_and(|exit| exit.code.is_some()));
            result.metrics = facts.metrics.clone();
            if let Some(process) = process {
                result.metrics.merge(&process.extracted);
                result.metrics.merge(&process.tests.figures());
                result.failed_tests.clone_from(&process.tests.not_passed);
            }
            let failure = facts.failure.clone().or_else(|| diagnosis::Diagnosis::of_tests(&result.metrics));
            result.error = failure.map(|failure| failure.error(&[allow]));
            result.verdict = match result.error {
                Some(_) => Verdict::Fail,
                None if process.is_none_or(|process| !process.tests.is_conclusive()) => Verdict::Inconclusive,
                None => Verdict::Pass,
            };
        }
        result
    }

    fn host_findings(&self, remarks: &mut Remarks) {
        let evidence = &self.evidence;
        for (variant, mib) in &evidence.leaks {
            let message = format!("{mib} MiB of VRAM was still in use 30 s after its processes had been stopped");
            remarks.find(Subject { variant: variant.clone(), ..Subject::default() }, FindingKind::VramLeaked, message);
        }
        if evidence.lost_records > 0 {
            let lost = crate::text::count(evidence.lost_records as usize, "record");
            remarks.caveat(format!("The run's journal on the host is damaged: it has lost {lost}, so nothing passes."));
        }
        evidence.notices.iter().for_each(|notice| remarks.caveat(notice));
        self.plan().warnings.iter().for_each(|warning| remarks.caveat(format!("At launch: {warning}.")));
        if matches!(evidence.host, Some((_, Driver::Absent { .. }, _))) && !self.plan().job.devices().is_empty() {
            remarks.caveat("The host has no NVIDIA driver, so VRAM was not measured.");
        }
        for gpu in evidence.host.iter().flat_map(|(_, _, gpus)| gpus) {
            gpu.memory_error.iter().for_each(|error| {
                remarks.caveat(format!(
                    "GPU {} gives no memory figures ({error}), so its VRAM was not measured.",
                    gpu.index
                ))
            });
        }
        if let Some(earlier) = self.resumed.first() {
            let verdict = crate::results::name_of(earlier.verdict);
            remarks.caveat(format!(
                "This run holds only what run {} did not finish. That run's verdict was {verdict}.",
                earlier.id
            ));
        }
    }
}
