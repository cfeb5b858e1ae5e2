//! The judge on runs that are written out event by event. No file is opened, and no process is started.

mod caching;
mod combining;
mod comparing;
mod doubts;
mod extracts;
mod garbage;
mod properties;
mod ranking;
mod rounds;
mod searches;
mod trends;
mod verdicts;

use std::collections::BTreeMap;

use valctl_proto::event::{Choice, Event, Failure, FailureKind, Medium, Output, Sample, StartId};
use valctl_proto::host::Machine;
use valctl_proto::job::PromptAndSeed;
use valctl_proto::metric;

use super::measured::{Inspection, Measurements, Score, StoredFile, Wanted};
use super::runs::combine::ReportedRun;
use super::*;
use crate::document::Document;
use crate::model::State;
use crate::plan::{Overrides, Purpose};

/// A run's plan and events.
#[derive(Clone, Debug)]
struct Story {
    plan: Plan,
    events: Vec<Event>,
    state: State,
    starts: u32,
}

/// An answer's text, and its latency.
type Reply<'a> = Result<(&'a str, f64), FailureKind>;

const PARIS: Reply = Ok(("Paris.", 1.0));

/// Variants `a` and `b`, and a chat case `one` with two seeds. Keys at the start of `rest` belong to that case.
fn story(rest: &str) -> Story {
    let variants = "[[variant]]\nname = 'a'\n[[variant]]\nname = 'b'\n";
    Story::new(&format!(
        "{variants}[[case]]\nname = 'one'\nkind = 'chat'\nprompts = ['Capital?']\nseeds = [0, 1]\n{rest}"
    ))
}

impl Story {
    fn new(tables: &str) -> Self {
        let text = format!("name = 'plan'\nserve.command = 's {{{{port}}}}'\n{tables}");
        let plan = Plan::of(&Document { path: "plan.toml".into(), text }, &Overrides::default(), Purpose::Run).unwrap();
        let environment =
            Event::Environment { machine: Machine::default(), driver: Driver::default(), gpus: Vec::new() };
        Story { plan, events: vec![environment], state: State::Finished, starts: 0 }
    }

    /// One start of a variant, with a reply for each seed of each case, and then its server's failure if any.
    fn start(mut self, variant: &str, cases: &[(&str, &[Reply])], failure: Option<FailureKind>) -> Self {
        self.starts += 1;
        let is_a_start =
            |event: &&Event| matches!(event, Event::VariantStarted { variant: name, .. } if name == variant);
        let round = 1 + self.events.iter().filter(is_a_start).count() as u32;
        let variant = variant.to_owned();
        let start = StartId(self.starts);
        self.events.push(Event::VariantStarted { variant: variant.clone(), start, round, gpus: Vec::new() });
        for (case, replies) in cases {
            let variant = variant.clone();
            let case = case.to_string();
            self.events.push(Event::CaseStarted { variant: variant.clone(), start, case: case.clone(), probe: None });
            for (seed, reply) in (0..).zip(*replies) {
                let draw = PromptAndSeed { prompt: 0, seed };
                let request = Sample { variant: variant.clone(), start, case: case.clone(), draw, ..Sample::default() };
                self.events.push(Event::Sample(answered(request, *reply)));
            }
            self.events.push(Event::CaseEnded { variant, start, case, wall_s: 5.0, client_busy: 0.0, energy_j: None });
        }
        let error = failure.map(|kind| Failure::new(kind, "died"));
        self.events.push(Event::VariantEnded {
            card_peaks_mib: Vec::new(),
            variant,
            start,
            error,
            metrics: BTreeMap::new(),
            unattributed: false,
        });
        self
    }

    /// Case `one` of variant `a`, then of `b`.
    fn replies(self, a: &[Reply], b: &[Reply]) -> Self {
        self.start("a", &[("one", a)], None).start("b", &[("one", b)], None)
    }

    fn cancelled_after(&self, events: usize) -> Self {
        Story { events: self.events[..events].to_vec(), state: State::Cancelled, ..self.clone() }
    }

    fn judged_as(&self, id: i64) -> RunResult {
        let mut evidence = Evidence::default();
        for (t_us, event) in (0..).zip(&self.events) {
            evidence.add(t_us, event.clone(), &self.plan);
        }
        self.judged_on(id, &evidence)
    }

    fn judged_on(&self, id: i64, evidence: &Evidence) -> RunResult {
        let stored = StoredPlan {
            plan: self.plan.clone(),
            source: String::new(),
            overrides: Default::default(),
            baselines: Default::default(),
        };
        let inputs = Inputs {
            head: RunResult { id, plan: "plan".into(), state: self.state, ..RunResult::default() },
            stored,
            named_runs: BTreeMap::new(),
            resumed: Vec::new(),
            today: NaiveDate::from_ymd_opt(2027, 1, 1).unwrap(),
            home: "/home/me".into(),
            given_scores: Default::default(),
            senders_verdict: None,
        };
        let mut known = Measurements::default();
        loop {
            let lookup = Lookup::new(&known);
            let result = judge(&inputs, evidence, &lookup);
            let lacking = lookup.into_lacking();
            if lacking.is_empty() {
                return result;
            }
            measure(lacking, &mut known);
        }
    }

    fn judged(&self) -> RunResult {
        self.judged_as(1)
    }

    fn verdict(&self) -> Verdict {
        self.judged().verdict.unwrap()
    }
}

/// Here an answer's text is also its digest and its file's path.
fn answered(mut sample: Sample, reply: Reply) -> Sample {
    match reply {
        Err(kind) => sample.error = Some(Failure::new(kind, "no")),
        Ok((text, latency_s)) => {
            sample.metrics = [(metric::LATENCY_S.into(), latency_s), (metric::OUTPUT_TOKENS.into(), 3.0)].into();
            sample.metrics.insert(metric::CACHED_TOKENS.into(), 0.0);
            let bytes = text.len() as u64;
            let choice = Some(Box::new(Choice::default()));
            sample.outputs.push(Output { medium: Medium::Text, bytes, sha256: Some(text.into()), choice });
        }
    }
    sample
}

fn measure(wanted: Wanted, known: &mut Measurements) {
    for text in wanted.files {
        let file = (text != "lost").then(|| StoredFile { path: text.clone().into(), huge_size: None });
        known.files.insert(text, file);
    }
    for (path, medium) in wanted.inspections {
        let text = path.to_str().unwrap().to_owned();
        let signs = valctl_media::text::Signs::of(&text);
        let inspection = Inspection { signs, content: text.clone(), text: Some(text), ..Inspection::default() };
        known.inspections.insert((path, medium), Ok(inspection));
    }
    for pair in wanted.scores {
        let score = Score { identical: pair.baseline == pair.candidate, ..Score::default() };
        known.scores.insert(pair, Ok(score));
    }
    assert!(wanted.calls.is_empty());
}

fn reported(runs: &[RunResult]) -> Vec<ReportedRun> {
    runs.iter().map(|run| ReportedRun { run: run.clone(), ..ReportedRun::default() }).collect()
}

/// By how much one start is off: a log-normal factor with a deviation of 10%.
fn drift(rng: &mut fastrand::Rng) -> f64 {
    let normal = (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos();
    (0.1 * normal).exp()
}
