//! A run's events, folded into what the rules ask about. It grows by only a few bytes for each reply of a load test.

pub mod cache;
pub mod cause;
pub mod diagnosis;
pub mod excerpt;
pub mod oom;
pub mod samples;
pub mod tally;
pub mod test_counts;
pub mod timeline;
pub mod turns;
pub mod usage;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use indexmap::IndexMap;
use valctl_proto::conformance::Service;
use valctl_proto::event::{
    Drafts, Event, Exit, Failure, FailureKind, HostSample, Identity, Incident, Process, Role, Sample, StartId,
};
use valctl_proto::host::{Approval, Debt, Driver, Gpu, Machine};
use valctl_proto::job::Case;
use valctl_proto::software::Software;
use valctl_proto::source::build_name;
use valctl_proto::{Metrics, metric};

use crate::judge::outputs::text::Reading;
use crate::model::{Figures, Series};
use crate::plan::{Grader, Plan, ReplyForm};
use cache::{CacheFacts, Sent};
use diagnosis::Diagnosis;
use samples::{Omitted, Unkept};
use tally::Tally;
use test_counts::TestCounts;
use timeline::Timeline;
use turns::TurnTallies;
use usage::Usage;

#[derive(Default)]
pub struct Evidence {
    pub host: Option<HostFacts>,
    pub software: Option<Software>,
    pub processes: BTreeMap<u32, ProcessFacts>,
    /// The builds, by their names in logs.
    pub builds: IndexMap<String, BuildFacts>,
    pub steps: IndexMap<String, StepFacts>,
    /// Each variant's starts, in order.
    pub variants: IndexMap<String, Vec<StartFacts>>,
    /// The variants that a ranking's first round was the last for.
    pub dropped: Vec<String>,
    pub disturbances: Vec<Disturbance>,
    /// Each leak in MiB, after the variant that had just run if it was not a step.
    pub leaks: Vec<(Option<String>, u64)>,
    /// The machine's own errors, each with its time.
    pub incidents: Vec<(u64, Incident)>,
    pub approvals: Vec<Approval>,
    pub holders: Vec<String>,
    pub notices: Vec<String>,
    pub debts: Vec<Debt>,
    /// How many records the journal has lost to damage. The missing part of a log that is judged counts as one.
    pub lost_records: u64,
    /// From having its GPUs to the runner's last record.
    pub duration_s: Option<f64>,
    running_since_us: Option<u64>,
    samples_seen: u64,
    latest_host: HostSample,
    last_variant: Option<String>,
}

#[derive(Clone)]
pub struct HostFacts {
    pub machine: Machine,
    pub driver: Driver,
    pub gpus: Vec<Gpu>,
}

pub struct Disturbance {
    pub cause: String,
    /// It leaves VRAM figures as they are.
    pub only_times: bool,
    span_us: RangeInclusive<u64>,
}

pub struct ProcessFacts {
    pub started: Process,
    pub exit: Option<Exit>,
    /// The last value of each figure that `extract` has read.
    pub extracted: Figures,
    /// The lowest and the highest value of those whose lines disagree.
    pub extracted_ranges: BTreeMap<String, [f64; 2]>,
    pub tests: TestCounts,
    /// When valctl began to stop it.
    pub stopped_us: Option<u64>,
}

#[derive(Default)]
pub struct StepFacts {
    pub from_us: u64,
    pub to_us: u64,
    pub process: Option<u32>,
    pub ended: bool,
    pub failure: Option<Diagnosis>,
    pub metrics: Figures,
}

#[derive(Default)]
pub struct BuildFacts {
    /// The checkout, and then the build itself.
    pub process: Option<u32>,
    pub ended: bool,
    pub reused: bool,
    pub failure: Option<Diagnosis>,
}

/// One start of a variant.
#[derive(Default)]
pub struct StartFacts {
    pub id: StartId,
    pub round: u32,
    pub gpus: Vec<u32>,
    pub from_us: u64,
    pub ready_us: Option<u64>,
    pub to_us: Option<u64>,
    /// Its server, or its first sample's command.
    pub process: Option<u32>,
    /// A search may start the server again.
    pub last_process: Option<u32>,
    pub failure: Option<Diagnosis>,
    pub metrics: Figures,
    pub unattributed: bool,
    pub card_peaks_mib: Vec<(u32, u64)>,
    pub last_sent_us: u64,
    /// The highest use of its cards while its cases ran, in percent.
    /// It is read from the GPU samples once the start has ended.
    pub highest_utilisation: Option<u32>,
    pub identity: Identity,
    pub usage: Usage,
    sent: Sent,
    /// Each case once or, with a search, once for each probe.
    pub cases: IndexMap<String, Vec<CaseFacts>>,
}

impl StartFacts {
    pub fn until_us(&self) -> u64 {
        self.to_us.unwrap_or(u64::MAX)
    }
}

pub struct ProbeFacts {
    pub value: f64,
    /// The case as it was sent.
    pub case: Case,
    /// Whether the host found the probe met. It is absent until the probe has ended.
    pub met_on_host: Option<bool>,
    pub fell_behind: bool,
    pub lost: Option<Diagnosis>,
}

#[derive(Default)]
pub struct CaseFacts {
    pub probe: Option<Box<ProbeFacts>>,
    /// The case with its variant's own params, if that has any.
    adapted: Option<Box<Case>>,
    /// The server that it was sent to.
    pub process: Option<u32>,
    pub from_us: u64,
    pub to_us: u64,
    /// The batch's whole time, once it has ended.
    pub wall_s: Option<f64>,
    pub client_busy: f64,
    pub energy_j: Option<f64>,
    pub listed: Vec<Listed>,
    /// What a conformance case found the server to do, and its tests that have sent all their questions.
    pub service: Option<Service>,
    pub ended_tests: Vec<String>,
    oddities: usize,
    pub omitted: u64,
    /// The measured text replies that have no file, as they arrived. They are noted only for a case that a
    /// `[[compare]]` with `expect` covers.
    pub unkept_replies: Vec<UnkeptReply>,
    pub omitted_findings: Vec<Omitted>,
    /// The loops and salad of omitted samples, which fail only if too many replies have them.
    pub omitted_by_share: Vec<Omitted>,
    /// One for each measured text reply, as they arrived. The judge fills in those that have files.
    pub readings: Vec<Reading>,
    /// The kinds of failure that have a listed sample.
    listed_failures: Vec<FailureKind>,
    pub form: ReplyForm,
    pub grader: Option<Grader>,
    pub cache: CacheFacts,
    pub drafts: Option<Drafts>,
    /// The gauges are vLLM-Omni's.
    pub gauges_lag: bool,
    pub tally: Tally,
    pub turns: TurnTallies,
    pub timeline: Timeline,
    pub usage: Usage,
    pub running: Series,
    pub waiting: Series,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct UnkeptReply {
    /// A hash of the sample's index, its turn and its history, which is the same for the same request in each variant.
    pub request: u64,
    /// A hash of the content of all its choices. It is never stored, as it may differ between builds.
    pub hash: u64,
}

pub struct Listed {
    pub id: u64,
    pub sample: Sample,
    pub failure: Option<Diagnosis>,
    pub unkept: Option<Unkept>,
    /// Where its replies are in its batch's `readings`.
    pub first_reading: usize,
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

/// The host gives the fullest card's peak only where there are several.
fn name_the_only_card(metrics: &mut Metrics, devices: &[u32]) {
    if let ([_], Some(&peak)) = (devices, metrics.get(metric::VRAM_PEAK_MIB)) {
        metrics.insert(metric::VRAM_CARD_PEAK_MIB.into(), peak);
    }
}

/// Whether the log is read for the counts of tests or for `extract`.
fn is_judged_by_its_log(role: &Role, plan: &Plan) -> bool {
    match role {
        Role::Step(_) | Role::Client { .. } => true,
        Role::Variant(name) => plan.rules.variants.get(name).is_some_and(|rules| !rules.extract.is_empty()),
        Role::Build(_) | Role::Pull(_) => false,
    }
}

/// A journal that has lost a case's first record still has the case.
fn last_batch<'a>(cases: &'a mut IndexMap<String, Vec<CaseFacts>>, name: &str) -> &'a mut CaseFacts {
    let batches = cases.entry(name.to_owned()).or_insert_with(|| vec![CaseFacts::default()]);
    batches.last_mut().expect("a case has a batch")
}

impl Evidence {
    /// Every output that has a file, by its digest.
    pub fn digests(&self) -> impl Iterator<Item = &String> {
        let cases = self.variants.values().flatten().flat_map(|start| start.cases.values().flatten());
        cases.flat_map(|case| &case.listed).flat_map(|listed| listed.sample.digests())
    }

    pub fn gpus(&self) -> &[Gpu] {
        self.host.as_ref().map_or(&[], |host| &host.gpus)
    }

    pub fn starts(&self, variant: &str) -> &[StartFacts] {
        self.variants.get(variant).map_or(&[], Vec::as_slice)
    }

    /// What disturbed the host at some time in the span.
    pub fn disturbed(&self, from_us: u64, to_us: u64) -> impl Iterator<Item = &Disturbance> {
        self.disturbances.iter().filter(move |found| *found.span_us.start() <= to_us && from_us <= *found.span_us.end())
    }

    /// A start's events come together, so one of another start than the variant's last begins a new one. An event
    /// without an id belongs to the last.
    fn start(&mut self, variant: &str, id: StartId) -> &mut StartFacts {
        let starts = self.variants.entry(variant.to_owned()).or_default();
        let unknown = StartId::default();
        if starts.last().is_none_or(|last| last.id != id && last.id != unknown && id != unknown) {
            starts.push(StartFacts { round: 1, ..StartFacts::default() });
        }
        let start = starts.last_mut().expect("one was just added");
        if id != unknown {
            start.id = id;
        }
        start
    }

    fn case(&mut self, variant: &str, start: StartId, case: &str) -> &mut CaseFacts {
        last_batch(&mut self.start(variant, start).cases, case)
    }

    fn start_case(&mut self, t_us: u64, variant: &str, start: StartId, name: &str, probe: Option<f64>, plan: &Plan) {
        let case = plan.job.case_for(variant, name);
        let rules = plan.rules.cases.get(name);
        let probe = probe.zip(case.as_deref()).and_then(|(value, case)| {
            let case = case.search.as_ref()?.probe(case, value);
            Some(Box::new(ProbeFacts { value, case, met_on_host: None, fell_behind: false, lost: None }))
        });
        let as_sent = probe.as_ref().map(|probe| &probe.case).or(case.as_deref());
        let form = as_sent.map(ReplyForm::of).unwrap_or_default();
        let start = self.start(variant, start);
        start.cases.entry(name.to_owned()).or_default().push(CaseFacts {
            probe,
            process: start.last_process,
            from_us: t_us,
            to_us: t_us,
            tally: Tally::new(plan.limits_on(variant, name), rules.map(|rules| rules.slo.clone()).unwrap_or_default()),
            form,
            adapted: if let Some(Cow::Owned(case)) = case { Some(case.into()) } else { None },
            grader: rules.and_then(|rules| Grader::new(rules.grade.as_ref()?).ok()),
            ..CaseFacts::default()
        });
    }

    /// Counts a record of the host for the start and the case that are under way.
    fn add_host_sample(&mut self, sample: HostSample) {
        self.latest_host = sample.or(self.latest_host);
        let starts = self.last_variant.as_ref().and_then(|name| self.variants.get_mut(name));
        let Some(start) = starts.and_then(|starts| starts.last_mut()).filter(|start| start.to_us.is_none()) else {
            return;
        };
        start.usage.add(&sample);
        if let Some(case) = start.cases.values_mut().flatten().next_back().filter(|case| case.wall_s.is_none()) {
            case.usage.add(&sample);
        }
    }

    pub fn add(&mut self, t_us: u64, event: Event, plan: &Plan) {
        let diagnosed = |failure: Option<Failure>| failure.map(Diagnosis::of);
        match event {
            Event::Approved { approval } => self.approvals.push(*approval),
            Event::HolderStopped { .. } | Event::HolderRestored { .. } => self.holders.extend(holder_line(&event)),
            Event::Gap { records } => self.lost_records += records,
            Event::Environment { machine, driver, gpus } => self.host = Some(HostFacts { machine, driver, gpus }),
            Event::Software { software } => self.software = Some(software),
            Event::ProcessStarted(started) => {
                let number = Some(started.process);
                match &started.role {
                    Role::Build(name) => self.builds.entry(name.clone()).or_default().process = number,
                    Role::Step(step) => {
                        self.steps
                            .insert(step.clone(), StepFacts { process: number, from_us: t_us, ..StepFacts::default() });
                    }
                    Role::Client { .. } | Role::Pull(_) => {}
                    Role::Variant(variant) => {
                        let start = self.start(variant, StartId::default());
                        start.process = start.process.or(number);
                        start.last_process = number;
                    }
                }
                let facts = ProcessFacts {
                    started,
                    exit: None,
                    extracted: Figures::default(),
                    extracted_ranges: BTreeMap::new(),
                    tests: TestCounts::default(),
                    stopped_us: None,
                };
                self.processes.insert(facts.started.process, facts);
            }
            Event::ProcessEnded { process, exit } => {
                let Some(facts) = self.processes.get_mut(&process) else { return };
                self.lost_records +=
                    u64::from(exit.log_is_incomplete && is_judged_by_its_log(&facts.started.role, plan));
                facts.exit = Some(exit);
            }
            Event::Stopping { process } => {
                self.processes.entry(process).and_modify(|facts| facts.stopped_us = Some(t_us));
            }
            Event::BuildEnded { commit, error, reused } => {
                let facts = self.builds.entry(build_name(&commit)).or_default();
                facts.ended = true;
                facts.reused = reused;
                facts.failure = diagnosed(error);
            }
            Event::StepEnded { step, error, mut metrics } => {
                if let Some(own) = plan.job.steps.iter().find(|own| own.name == step) {
                    name_the_only_card(&mut metrics, &own.devices);
                }
                let facts = self.steps.entry(step).or_default();
                facts.ended = true;
                facts.to_us = t_us;
                facts.failure = diagnosed(error);
                facts.metrics = metrics.into();
            }
            Event::VariantStarted { variant, start, round, gpus } => {
                *self.start(&variant, start) =
                    StartFacts { id: start, round: round.max(1), gpus, from_us: t_us, ..StartFacts::default() };
                self.last_variant = Some(variant);
            }
            Event::Ready { variant, start, url, ready_s, identity } => {
                self.note_server(&variant, start, ready_s.is_none().then_some(&url), &identity);
                let facts = self.start(&variant, start);
                facts.sent.was_used = plan.job.against.as_ref().is_some_and(|served| served.was_used);
                if facts.ready_us.is_none() {
                    facts.ready_us = Some(t_us);
                    facts.identity = identity;
                    facts.metrics.set(metric::READY_S, ready_s);
                }
            }
            Event::CaseStarted { variant, start, case, probe } => {
                self.start_case(t_us, &variant, start, &case, probe, plan)
            }
            Event::Sample(sample) => self.add_sample(sample, plan),
            Event::CaseEnded { variant, start, case, wall_s, client_busy, energy_j } => {
                let facts = self.case(&variant, start, &case);
                facts.wall_s = Some(wall_s);
                facts.client_busy = client_busy;
                facts.energy_j = energy_j;
            }
            Event::CacheCounted { variant, start, case, prompt_tokens, cached_tokens } => {
                self.case(&variant, start, &case).cache.add_counters(prompt_tokens, cached_tokens);
            }
            Event::DraftsCounted { variant, start, case, counts } => {
                self.case(&variant, start, &case).drafts = Some(counts);
            }
            Event::Discovered { variant, start, case, service } => {
                self.case(&variant, start, &case).service = Some(service);
            }
            Event::TestEnded { variant, start, case, test } => self.case(&variant, start, &case).ended_tests.push(test),
            Event::ProbeEnded { variant, start, case, met, fell_behind, lost, .. } => {
                if let Some(probe) = &mut self.case(&variant, start, &case).probe {
                    probe.met_on_host = Some(met);
                    probe.fell_behind = fell_behind;
                    probe.lost = diagnosed(lost);
                }
            }
            Event::VariantEnded { variant, start, error, mut metrics, unattributed, card_peaks_mib } => {
                let facts = self.start(&variant, start);
                name_the_only_card(&mut metrics, &facts.gpus);
                facts.metrics.merge(&metrics.into());
                facts.card_peaks_mib = card_peaks_mib;
                facts.to_us = Some(t_us);
                facts.failure = diagnosed(error);
                facts.unattributed = unattributed;
            }
            Event::Leaked { mib } => self.leaks.push((self.last_variant.clone(), mib)),
            Event::Gauges { variant, start, case, mut running, mut waiting, source } => {
                let facts = self.case(&variant, start, &case);
                facts.gauges_lag = source.as_deref() == Some("vllm_omni");
                // vLLM-Omni counts a request as waiting when it arrives, and not again until a stage has output.
                // It is never idle with requests in it, so one of them is running.
                if facts.gauges_lag && running == Some(0.0) && waiting >= Some(1.0) {
                    running = Some(1.0);
                    waiting = waiting.map(|count| count - 1.0);
                }
                facts.running.extend(running);
                facts.waiting.extend(waiting);
            }
            Event::Disturbed { cause, from_us, only_times } => {
                self.disturbances.push(Disturbance { cause, only_times, span_us: from_us..=u64::MAX })
            }
            Event::Undisturbed { cause } => {
                if let Some(open) = self.disturbances.iter_mut().rfind(|open| open.cause == cause) {
                    open.span_us = *open.span_us.start()..=t_us;
                }
            }
            Event::Host(sample) => self.add_host_sample(sample),
            Event::Incident(incident) => self.incidents.push((t_us, incident)),
            Event::Dropped { variant } => self.dropped.push(variant),
            Event::Notice { message } => self.notices.push(message),
            Event::Ended { debts, .. } => self.debts = debts,
            Event::Running {} => self.running_since_us = self.running_since_us.or(Some(t_us)),
            Event::Closing { .. } => {
                self.duration_s = self.running_since_us.map(|since_us| t_us.saturating_sub(since_us) as f64 / 1e6)
            }
            Event::Queued { .. }
            | Event::Waiting { .. }
            | Event::NotReady { .. }
            | Event::Served { .. }
            | Event::Screening { .. }
            | Event::Silence { .. }
            | Event::Log { .. }
            | Event::Gpu(_) => {}
        }
    }
}
