//! How far a run has come. The terminal, `status` and the live page all show this one model of it.

mod batch;
mod lines;
mod trends;

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use serde::Serialize;
use valctl_proto::event::{Event, QueueReason, Role};
use valctl_proto::job::{Job, Variant};

use crate::judge::ranking::fresh::LEADERS;
use crate::store::Store;
use crate::text::{brief, time_span};
use batch::CaseUnderWay;
pub use lines::ProgressLines;

/// A run's events so far, folded into where it stands.
#[derive(Default)]
pub struct Progress {
    /// The last stored event that was [read](Progress::read).
    seq: i64,
    steps_done: usize,
    step: Option<String>,
    start: Option<Start>,
    case: Option<CaseUnderWay>,
    /// What it waits for, if not for replies.
    waiting: Option<String>,
    /// The variants that a ranking has dropped.
    dropped: HashSet<String>,
    /// How long the latest start took before its first case.
    loading_s: Option<f64>,
    /// How long each case last took, by its name and then by its variant's.
    case_s: HashMap<String, HashMap<String, f64>>,
    vram_mib: BTreeMap<u32, u32>,
}

struct Start {
    variant: String,
    round: u32,
    began_us: u64,
    gpus: Vec<u32>,
}

/// Progress in words.
#[derive(Serialize)]
pub struct Status {
    /// "round 2/3, variant 1/4 fp8, case 2/5 chat, 120/500 done".
    pub place: String,
    /// "latency 0.52 s, 310 tokens/s, 9000 MiB".
    pub figures: String,
    /// "3 min gone, about 8 min left".
    pub time: String,
    /// From 0 to 1, by the number of steps and cases.
    pub share_done: f64,
}

impl Status {
    pub fn line(&self) -> String {
        let parts = [&self.place, &self.figures, &self.time].map(String::as_str);
        Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("; ")
    }
}

fn seconds_between(from_us: u64, to_us: u64) -> f64 {
    to_us.saturating_sub(from_us) as f64 / 1e6
}

/// "variant 2/4 fp8", or only the name if there is but one.
fn numbered(noun: &str, index: usize, total: usize, name: &str) -> String {
    if total > 1 { format!("{noun} {}/{total} {name}", index + 1) } else { name.to_owned() }
}

impl Progress {
    /// Adds the stored events that it has not yet read.
    pub async fn read(&mut self, store: &Store, run: i64) -> Result<()> {
        self.seq = store.each_event(run, self.seq, |t_us, event| self.add(t_us, &event)).await?;
        Ok(())
    }

    pub fn add(&mut self, t_us: u64, event: &Event) {
        match event {
            Event::Queued { reason: QueueReason::Waiting(words) } => self.waiting = Some(format!("queued: {words}")),
            Event::Queued { reason } => self.waiting = Some(reason.to_string()),
            Event::Waiting { .. } => self.waiting = Some("waiting for the GPU".into()),
            Event::Served { url, .. } => self.waiting = Some(format!("serving {url}")),
            Event::NotReady { answer, .. } => self.waiting = Some(format!("waiting for {}", brief(answer, 80))),
            Event::Silence { seconds, .. } => self.waiting = Some(format!("no byte for {seconds:.0} s")),
            Event::Running {} | Event::Ready { .. } => self.waiting = None,
            Event::ProcessStarted(process) => {
                if let Role::Step(step) = &process.role {
                    self.step = Some(step.clone());
                    self.waiting = None;
                }
            }
            Event::StepEnded { .. } => {
                self.steps_done += 1;
                self.step = None;
            }
            Event::VariantStarted { variant, round, gpus, .. } => self.begin_start(t_us, variant, *round, gpus),
            Event::CaseStarted { case, probe, .. } => self.begin_batch(t_us, case, *probe),
            Event::Dropped { variant } => drop(self.dropped.insert(variant.clone())),
            Event::Gpu(sample) => self.vram_mib.extend(sample.used_mib.map(|mib| (sample.gpu, mib))),
            Event::Sample(_) => self.waiting = None,
            _ => {}
        }
        if let Some(case) = &mut self.case {
            case.add(event);
        }
    }

    fn begin_start(&mut self, t_us: u64, variant: &str, round: u32, gpus: &[u32]) {
        self.waiting = Some("loading".into());
        // A search starts its server again if a probe has ended it.
        if self.start.as_ref().is_none_or(|start| start.variant != variant || start.round != round) {
            self.end_case(t_us);
            self.start = Some(Start { variant: variant.to_owned(), round, began_us: t_us, gpus: gpus.to_vec() });
        }
    }

    fn begin_batch(&mut self, t_us: u64, name: &str, probe: Option<f64>) {
        self.waiting = None;
        if self.case.is_none() {
            self.loading_s = self.start.as_ref().map(|start| seconds_between(start.began_us, t_us));
        }
        if self.case.as_ref().is_some_and(|case| case.name != name) {
            self.end_case(t_us);
        }
        self.case.get_or_insert_with(|| CaseUnderWay::new(name, t_us)).begin_batch(t_us, probe);
    }

    fn end_case(&mut self, t_us: u64) {
        if let Some((case, start)) = self.case.take().zip(self.start.as_ref()) {
            self.case_s
                .entry(case.name)
                .or_default()
                .insert(start.variant.clone(), seconds_between(case.began_us, t_us));
        }
    }

    /// Every start that has been made or is expected, with its round. A ranking starts only its leaders again.
    fn starts<'a>(&self, job: &'a Job) -> Vec<(u32, &'a Variant)> {
        let mut starts = job.starts();
        if job.screens {
            let is_screening = self.start.as_ref().is_none_or(|start| start.round == 1);
            let still_in =
                job.variants.iter().map(|variant| &variant.name).filter(|name| !self.dropped.contains(*name));
            let leaders = Vec::from_iter(still_in.take(if is_screening { LEADERS + 1 } else { usize::MAX }));
            starts.retain(|(round, variant)| *round == 1 || leaders.contains(&&variant.name));
        }
        starts
    }

    /// `now_us` is the time on the run's clock.
    pub fn status(&self, job: &Job, now_us: u64) -> Status {
        let starts = self.starts(job);
        let is_current = |(round, variant): &(u32, &Variant)| {
            self.start.as_ref().is_some_and(|start| start.round == *round && start.variant == variant.name)
        };
        let tasks = |starts: &[(u32, &Variant)]| starts.iter().map(|(_, variant)| variant.tasks.len()).sum::<usize>();
        let mut place = Vec::new();
        let mut done = self.steps_done as f64;
        let mut left_s = None;
        if let Some(index) = starts.iter().position(is_current) {
            let (round, variant) = starts[index];
            if job.rounds > 1 {
                place.push(format!("round {round}/{}", job.rounds));
            }
            let of_the_round = |starts: &[(u32, &Variant)]| starts.iter().filter(|(own, _)| *own == round).count();
            place.push(numbered("variant", of_the_round(&starts[..index]), of_the_round(&starts), &variant.name));
            done += tasks(&starts[..index]) as f64;
            if let Some(case) = &self.case {
                let number = variant.tasks.iter().position(|task| task.case == case.name).unwrap_or(0);
                place.push(numbered("case", number, variant.tasks.len(), &case.name));
                place.extend(case.place(job, variant));
                done += number as f64 + case.share_done(job, variant, now_us);
            }
            left_s = self.left_s(job, &starts[index..], now_us);
        } else if let Some(step) = &self.step {
            place.push(format!("step {}/{} {step}", self.steps_done + 1, job.steps.len()));
        }
        place.extend(self.waiting.clone());
        let mut figures = self.case.as_ref().map(CaseUnderWay::figures).unwrap_or_default();
        let cards = self.start.iter().flat_map(|start| &start.gpus).filter_map(|gpu| self.vram_mib.get(gpu).copied());
        figures.extend(cards.reduce(|sum, mib| sum.saturating_add(mib)).map(|mib| format!("{mib} MiB")));
        let left = left_s.map(|seconds| format!(", about {} left", time_span(seconds.max(1.0)))).unwrap_or_default();
        Status {
            place: if place.is_empty() { "starting".into() } else { place.join(", ") },
            figures: figures.join(", "),
            time: format!("{} gone{left}", time_span(seconds_between(0, now_us))),
            share_done: done / (job.steps.len() + tasks(&starts)).max(1) as f64,
        }
    }

    /// An estimate from how long loading and each case have taken. `starts` begins with the current one.
    fn left_s(&self, job: &Job, starts: &[(u32, &Variant)], now_us: u64) -> Option<f64> {
        let (_, variant) = starts[0];
        let mean = |times: &HashMap<String, f64>| times.values().sum::<f64>() / times.len() as f64;
        let mut usual_s: HashMap<&String, f64> = self.case_s.iter().map(|(name, times)| (name, mean(times))).collect();
        let mut to_come = Vec::new();
        for (_, variant) in starts {
            to_come.extend(variant.tasks.iter().map(|task| (&variant.name, &task.case)));
        }
        let mut left_s = self.loading_s? * (starts.len() - 1) as f64;
        if let Some(case) = &self.case {
            let gone_s = seconds_between(case.began_us, now_us);
            let share = case.share_done(job, variant, now_us);
            let whole_s = if share > 0.0 {
                gone_s / share
            } else {
                *usual_s.get(&case.name).filter(|usual_s| **usual_s > gone_s)?
            };
            left_s += (whole_s - gone_s).max(0.0);
            usual_s.entry(&case.name).or_insert(whole_s);
            to_come.drain(..=to_come.iter().position(|(_, name)| **name == case.name)?);
        } else {
            left_s += (self.loading_s? - seconds_between(self.start.as_ref()?.began_us, now_us)).max(0.0);
        }
        // A case that has not run yet, and has no duration, is taken to be like those that have.
        let of_any_case_s = usual_s.values().sum::<f64>() / usual_s.len().max(1) as f64;
        for case in &job.cases {
            usual_s.entry(&case.name).or_insert_with(|| batch::planned_s(case).unwrap_or(of_any_case_s));
        }
        let expected_s = |(variant, case): (&String, &String)| {
            self.case_s.get(case).and_then(|times| times.get(variant)).or(usual_s.get(case)).copied()
        };
        Some(left_s + to_come.into_iter().filter_map(expected_s).sum::<f64>())
    }
}
