//! A run's events, folded into what the rules ask about. Its size does not grow with the length of a load test.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use indexmap::IndexMap;
use valctl_proto::event::{Event, Exit, Failure, FailureKind, Identity, Process, Role, Sample, StartId};
use valctl_proto::host::{Approval, Debt, Driver, Gpu, Machine};
use valctl_proto::metric;
use valctl_proto::metric::Tag;
use valctl_proto::software::Software;

use super::cache::{CacheFacts, Sent};
use super::diagnosis::Diagnosis;
use super::graded::Marks;
use super::outputs;
use super::tally::Tally;
use super::test_counts::TestCounts;
use crate::model::{Figures, Finding, Series};
use crate::plan::{Grader, Plan, ReplyForm};

/// Samples of a case that are listed whatever they hold. Past it, only kept outputs and the first oddities are.
const LISTED: usize = 5000;
const LISTED_ODDITIES: usize = 1000;

#[derive(Default)]
pub struct Evidence {
    pub host: Option<(Machine, Driver, Vec<Gpu>)>,
    pub software: Option<Software>,
    pub processes: BTreeMap<u32, ProcessFacts>,
    pub steps: IndexMap<String, StepFacts>,
    /// Each variant's starts, in order.
    pub variants: IndexMap<String, Vec<StartFacts>>,
    pub disturbances: Vec<(String, RangeInclusive<u64>)>,
    /// With the variant that had just run, if it was not a step.
    pub leaks: Vec<(Option<String>, u64)>,
    pub approvals: Vec<Approval>,
    pub holders: Vec<String>,
    pub notices: Vec<String>,
    pub debts: Vec<Debt>,
    /// How many records the journal has lost to damage.
    pub lost_records: u64,
    samples_seen: u64,
}

pub struct ProcessFacts {
    pub started: Process,
    pub exit: Option<Exit>,
    pub extracted: Figures,
    pub tests: TestCounts,
    /// When valctl began to stop it.
    pub stopped_us: Option<u64>,
}

#[derive(Default)]
pub struct StepFacts {
    pub process: Option<u32>,
    pub ended: bool,
    pub failure: Option<Diagnosis>,
    pub metrics: Figures,
}

/// One start of a variant.
#[derive(Default)]
pub struct StartFacts {
    pub id: StartId,
    pub gpus: Vec<u32>,
    pub from_us: u64,
    pub ready_us: Option<u64>,
    pub to_us: Option<u64>,
    /// Its server, or its first sample's command.
    pub process: Option<u32>,
    pub failure: Option<Diagnosis>,
    pub metrics: Figures,
    pub unattributed: bool,
    pub last_sent_us: u64,
    pub identity: Identity,
    sent: Sent,
    pub cases: IndexMap<String, CaseFacts>,
}

#[derive(Default)]
pub struct CaseFacts {
    pub from_us: u64,
    pub to_us: u64,
    /// Set once the case has ended.
    pub wall_s: Option<f64>,
    pub client_busy: f64,
    pub listed: Vec<Listed>,
    oddities: usize,
    pub omitted: u64,
    /// What was found in omitted samples: the first of each kind, and how many there were.
    pub omitted_findings: Vec<(Finding, u64)>,
    /// The kinds of failure that have a listed sample.
    listed_failures: Vec<FailureKind>,
    pub form: ReplyForm,
    pub grader: Option<Grader>,
    pub cache: CacheFacts,
    /// The gauges are vLLM-Omni's.
    pub gauges_lag: bool,
    pub tally: Tally,
    pub running: Series,
    pub waiting: Series,
}

pub struct Listed {
    pub id: u64,
    pub sample: Sample,
    pub failure: Option<Diagnosis>,
}

pub fn holder_line(event: &Event) -> Option<String> {
    Some(match event {
        Event::HolderStopped { name, by_owner: true } => format!("{name} was stopped by its owner"),
        Event::HolderStopped { name, by_owner: false } => format!("{name} was stopped by valctl"),
        Event::HolderRestored { name, error: None } => format!("{name} was started again"),
        Event::HolderRestored { name, error: Some(error) } => format!("{name} could not be started again: {error}"),
        _ => return None,
    })
}

impl Evidence {
    /// Every output that has a file, by its digest.
    pub fn digests(&self) -> impl Iterator<Item = &String> {
        let cases = self.variants.values().flatten().flat_map(|start| start.cases.values());
        cases.flat_map(|case| &case.listed).flat_map(|listed| listed.sample.digests())
    }

    pub fn last_start(&self, variant: &str) -> Option<&StartFacts> {
        self.variants.get(variant)?.last()
    }

    /// What disturbed the host at some time in the span.
    pub fn disturbed(&self, from_us: u64, to_us: u64) -> impl Iterator<Item = &str> {
        self.disturbances
            .iter()
            .filter(move |(_, span)| *span.start() <= to_us && from_us <= *span.end())
            .map(|(cause, _)| cause.as_str())
    }

    /// A start's events come together, so one of another start than the variant's last begins a new one. An event
    /// without an id belongs to the last.
    fn start(&mut self, variant: &str, id: StartId) -> &mut StartFacts {
        let starts = self.variants.entry(variant.to_owned()).or_default();
        let unknown = StartId::default();
        if starts.last().is_none_or(|last| last.id != id && last.id != unknown && id != unknown) {
            starts.push(StartFacts::default());
        }
        let start = starts.last_mut().expect("one was just added");
        if id != unknown {
            start.id = id;
        }
        start
    }

    fn case(&mut self, variant: &str, start: StartId, case: &str) -> &mut CaseFacts {
        self.start(variant, start).cases.entry(case.to_owned()).or_default()
    }

    pub fn add(&mut self, t_us: u64, event: Event, plan: &Plan) {
        let diagnosed = |failure: Option<Failure>| failure.map(Diagnosis::of);
        match event {
            Event::Approved { approval } => self.approvals.push(*approval),
            Event::HolderStopped { .. } | Event::HolderRestored { .. } => self.holders.extend(holder_line(&event)),
            Event::Gap { records } => self.lost_records += records,
            Event::Environment { machine, driver, gpus } => self.host = Some((machine, driver, gpus)),
            Event::Software { software } => self.software = Some(software),
            Event::ProcessStarted(started) => {
                let first = match &started.role {
                    Role::Step(step) => &mut self.steps.entry(step.clone()).or_default().process,
                    Role::Variant(variant) => &mut self.start(variant, StartId::default()).process,
                };
                first.get_or_insert(started.process);
                let (extracted, tests) = Default::default();
                self.processes
                    .insert(started.process, ProcessFacts { started, exit: None, extracted, tests, stopped_us: None });
            }
            Event::ProcessEnded { process, exit } => {
                self.processes.entry(process).and_modify(|facts| facts.exit = Some(exit));
            }
            Event::Stopping { process } => {
                self.processes.entry(process).and_modify(|facts| facts.stopped_us = Some(t_us));
            }
            Event::StepEnded { step, error, metrics } => {
                let facts = self.steps.entry(step).or_default();
                (facts.ended, facts.failure, facts.metrics) = (true, diagnosed(error), metrics.into());
            }
            Event::VariantStarted { variant, start, gpus } => {
                *self.start(&variant, start) = StartFacts { id: start, gpus, from_us: t_us, ..StartFacts::default() }
            }
            Event::Ready { variant, start, ready_s, identity, .. } => {
                let facts = self.start(&variant, start);
                (facts.ready_us, facts.identity) = (Some(t_us), identity);
                facts.metrics.set(metric::READY_S, ready_s);
            }
            Event::CaseStarted { variant, start, case } => {
                let tally = Tally::new(plan.limits_on(&variant, &case));
                let form = plan.job.case(&case).map(ReplyForm::of).unwrap_or_default();
                let grader = plan.rules.cases.get(&case).and_then(|rules| Grader::new(rules.grade.as_ref()?).ok());
                *self.case(&variant, start, &case) =
                    CaseFacts { from_us: t_us, to_us: t_us, tally, form, grader, ..CaseFacts::default() }
            }
            Event::Sample(sample) => self.add_sample(sample, plan),
            Event::CaseEnded { variant, start, case, wall_s, client_busy } => {
                let facts = self.case(&variant, start, &case);
                (facts.wall_s, facts.client_busy) = (Some(wall_s), client_busy);
            }
            Event::VariantEnded { variant, start, error, metrics, unattributed } => {
                let facts = self.start(&variant, start);
                facts.metrics.merge(&metrics.into());
                (facts.to_us, facts.failure, facts.unattributed) = (Some(t_us), diagnosed(error), unattributed);
            }
            Event::Leaked { mib } => self.leaks.push((self.variants.keys().last().cloned(), mib)),
            Event::Gauges { variant, start, case, mut running, mut waiting, source } => {
                let facts = self.case(&variant, start, &case);
                facts.gauges_lag = source.as_deref() == Some("vllm_omni");
                // vLLM-Omni counts a request as waiting when it arrives, and not again until a stage has output.
                // It is never idle with requests in it, so one of them is running.
                if facts.gauges_lag && running == Some(0.0) && waiting >= Some(1.0) {
                    (running, waiting) = (Some(1.0), waiting.map(|count| count - 1.0));
                }
                facts.running.extend(running);
                facts.waiting.extend(waiting);
            }
            Event::Disturbed { cause, from_us } => self.disturbances.push((cause, from_us..=u64::MAX)),
            Event::Undisturbed { cause } => {
                if let Some((_, span)) = self.disturbances.iter_mut().rfind(|(open, _)| *open == cause) {
                    *span = *span.start()..=t_us;
                }
            }
            Event::Notice { message } => self.notices.push(message),
            Event::Ended { debts, .. } => self.debts = debts,
            Event::Queued { .. }
            | Event::Waiting { .. }
            | Event::Running {}
            | Event::NotReady { .. }
            | Event::Closing { .. }
            | Event::Log { .. }
            | Event::Gpu(_) => {}
        }
    }

    fn add_sample(&mut self, mut sample: Sample, plan: &Plan) {
        self.samples_seen += 1;
        let id = self.samples_seen;
        if sample.error.is_some() {
            // The time that a request took to fail is not a latency.
            sample.metrics.retain(|name, _| metric::named(name).has(Tag::EvenIfFailed));
        }
        if let Some(wait_us) = sample.scheduled_us.map(|scheduled| sample.sent_us.saturating_sub(scheduled)) {
            let (wait_s, latency_s) = (wait_us as f64 / 1e6, sample.metrics.get(metric::LATENCY_S).copied());
            sample.metrics.insert(metric::CLIENT_WAIT_S.into(), wait_s);
            sample.metrics.extend(latency_s.map(|latency_s| (metric::SCHEDULED_LATENCY_S.into(), wait_s + latency_s)));
        }
        let Some(case) = plan.job.case(&sample.case) else { return };
        let variant = self.start(&sample.variant, sample.start);
        variant.last_sent_us = variant.last_sent_us.max(sample.sent_us);
        let facts = variant.cases.entry(sample.case.clone()).or_default();
        facts.to_us = facts.to_us.max(sample.done_us);
        facts.tally.add(id, &sample);
        facts.cache.add(&sample, case, &mut variant.sent);
        sample.gaps_us = Vec::new();

        let failure = sample.error.take().map(Diagnosis::of);
        let new_failure =
            failure.as_ref().map(|failure| failure.kind).filter(|kind| !facts.listed_failures.contains(kind));
        facts.listed_failures.extend(new_failure);
        if facts.listed.len() >= LISTED && new_failure.is_none() && sample.digests().next().is_none() {
            let findings = match failure {
                Some(_) => Vec::new(),
                None => outputs::findings_without_files(&sample, case, plan.rules.cases.get(&case.name), &facts.form),
            };
            let is_odd = failure.is_some() || !findings.is_empty() || facts.tally.misses_a_limit(&sample);
            if facts.oddities == LISTED_ODDITIES || !is_odd {
                if let Some((grader, rules)) = facts.grader.as_ref().zip(plan.rules.cases.get(&case.name)) {
                    let answers = if failure.is_some() { Vec::new() } else { Marks::inline_answers(&sample) };
                    facts.tally.marks.add(grader, rules, &sample, &answers);
                }
                return facts.omit(findings);
            }
            facts.oddities += 1;
        }
        sample.outputs.shrink_to_fit();
        facts.listed.push(Listed { id, sample, failure });
    }
}

impl CaseFacts {
    fn omit(&mut self, findings: Vec<Finding>) {
        self.omitted += 1;
        for finding in findings {
            let is_alike = |known: &Finding| (known.kind, known.severity) == (finding.kind, finding.severity);
            match self.omitted_findings.iter_mut().find(|(known, _)| is_alike(known)) {
                Some((_, count)) => *count += 1,
                None => self.omitted_findings.push((finding, 1)),
            }
        }
    }
}
