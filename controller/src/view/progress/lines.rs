//! Shows a run's progress on standard error: plain lines, and at a terminal two live ones below them.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use valctl_proto::event::{Activity, Event, Failure, Incident, QueueReason, Role, Sample};
use valctl_proto::job::Job;
use valctl_proto::metric::{self, Unit};
use valctl_proto::source::short;

use super::Progress;
use super::trends::LiveTrends;
use crate::model::{RunResult, figure_in};
use crate::store::Entry;
use crate::terminal::{LIVE, say};
use crate::text::{Lines, both_ends, brief, count};
use crate::view::conformance;

/// This many samples of a case get a line each. After that, one does each time their number doubles.
const TOLD: u32 = 16;
const PULL_LINES: usize = 500;
/// Without a terminal, the status is printed this often, or later on each time the run has got a twentieth older.
const STATUS_US: u64 = 15_000_000;

pub struct ProgressLines {
    pub progress: Progress,
    job: Job,
    prefix: String,
    bar: Option<ProgressBar>,
    /// When the status was last printed.
    status_us: u64,
    last_line: String,
    failures: u32,
    /// The time of the latest record.
    last_us: u64,
    /// For each variant and conformance case, how many of its tests have been shown.
    tests_told: HashMap<[String; 2], usize>,
    pull: Option<Pull>,
    trends: LiveTrends,
    /// What the server did in the case's last silence. Each slow picture has one, and the first tells enough.
    silent: Option<Activity>,
}

/// The latest download of an image.
struct Pull {
    process: u32,
    output: Lines,
    lines_seen: usize,
}

fn clock(t_us: u64) -> String {
    let seconds = t_us / 1_000_000;
    format!("[{}:{:02}]", seconds / 60, seconds % 60)
}

fn trouble(failure: &Failure) -> String {
    brief(&failure.message, 200)
}

impl ProgressLines {
    pub fn new(job: Job, prefix: String) -> Self {
        ProgressLines {
            progress: Progress::default(),
            job,
            prefix,
            bar: None,
            status_us: 0,
            last_line: String::new(),
            failures: 0,
            last_us: 0,
            tests_told: HashMap::new(),
            pull: None,
            trends: LiveTrends::default(),
            silent: None,
        }
    }

    pub fn show(&mut self, entries: &[Entry]) {
        for entry in entries {
            self.progress.add(entry.record.t_us, &entry.event);
            let trends = self.trends.add(entry.record.t_us, &entry.event, &self.job);
            for line in self.line(&entry.event).into_iter().chain(self.lines_of_a_pull(entry)).chain(trends) {
                say(&format!("{}{} {line}", self.prefix, clock(entry.record.t_us)));
            }
            self.last_us = entry.record.t_us;
        }
        if std::io::stderr().is_terminal() {
            self.update_live_line(entries);
        } else if self.last_us.saturating_sub(self.status_us) >= STATUS_US.max(self.last_us / 20) {
            self.status_us = self.last_us;
            say(&format!(
                "{}{} {}",
                self.prefix,
                clock(self.last_us),
                self.progress.status(&self.job, self.last_us).line()
            ));
        }
    }

    fn update_live_line(&mut self, entries: &[Entry]) {
        if let Some(entry) = entries.iter().rfind(|entry| matches!(entry.event, Event::Log { .. })) {
            let log = entry.record.body;
            let lines = Lines::of(&log[log.len().saturating_sub(2048)..]);
            if let Some(line) = lines.iter().rfind(|line| !line.trim().is_empty()) {
                self.last_line = brief(line, 300);
            }
        }
        let bar = self.bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{spinner} {prefix}\n  {wide_msg}").expect("valid");
            let bar = LIVE.add(ProgressBar::new_spinner().with_style(style));
            bar.enable_steady_tick(Duration::from_millis(120));
            bar
        });
        let status = self.progress.status(&self.job, self.last_us);
        let columns = usize::from(console::Term::stderr().size().1);
        bar.set_prefix(both_ends(&format!("{}{}", self.prefix, status.place), columns.saturating_sub(3)));
        let parts = [status.time, status.figures, self.last_line.clone()];
        bar.set_message(Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(" | "));
    }

    /// The lines that the container engine prints as it downloads an image.
    fn lines_of_a_pull(&mut self, entry: &Entry) -> Vec<String> {
        let mut shown = Vec::new();
        if let Event::Log { process, .. } = &entry.event
            && let Some(pull) = &mut self.pull
            && *process == pull.process
        {
            pull.output.feed(entry.record.body, |line| {
                pull.lines_seen += 1;
                if pull.lines_seen <= PULL_LINES {
                    shown.push(format!("  {}", brief(line, 200)));
                }
            });
        }
        shown
    }

    /// Tells the outcome of each conformance test that has been judged since the last call.
    pub fn show_tests(&mut self, so_far: &RunResult) {
        for (variant, case) in so_far.cases() {
            let told = self.tests_told.entry([variant.name.clone(), case.name.clone()]).or_default();
            for test in case.tests.iter().skip(*told) {
                let outcome = conformance::outcome_word(test.outcome);
                say(&format!("{}{} {}: {outcome}", self.prefix, clock(self.last_us), test.name));
            }
            *told = case.tests.len();
        }
    }

    /// Takes the live line away, for a question or the results.
    pub fn clear(&mut self) {
        if let Some(bar) = self.bar.take() {
            bar.finish_and_clear();
        }
    }

    fn line(&mut self, event: &Event) -> Option<String> {
        match event {
            Event::Queued { reason: QueueReason::Waiting(words) } => Some(format!("queued: {words}")),
            Event::Queued { reason } => Some(reason.to_string()),
            Event::Waiting { .. } => Some("waiting for the GPU".into()),
            Event::HolderStopped { name, by_owner: false } => Some(format!("stopped {name}")),
            Event::HolderStopped { name, by_owner: true } => Some(format!("{name} was stopped by its owner")),
            Event::HolderRestored { name, error: None } => Some(format!("started {name} again")),
            Event::HolderRestored { name, error: Some(error) } => {
                Some(format!("could not start {name} again: {error}"))
            }
            Event::ProcessStarted(process) => match &process.role {
                Role::Step(step) => Some(format!("step {step}: running")),
                Role::Pull(_) => {
                    self.pull = Some(Pull { process: process.process, output: Lines::default(), lines_seen: 0 });
                    None
                }
                Role::Variant(_) | Role::Build(_) | Role::Client { .. } => None,
            },
            Event::BuildEnded { commit, error, reused } => {
                let done = if *reused { "built by an earlier run" } else { "built" };
                Some(format!(
                    "commit {}: {}",
                    short(commit),
                    error.as_ref().map_or(done.into(), |error| format!("the build {}", trouble(error)))
                ))
            }
            Event::StepEnded { step, error, .. } => {
                Some(format!("step {step}: {}", error.as_ref().map_or_else(|| "done".into(), trouble)))
            }
            Event::VariantStarted { variant, round: 1, .. } if self.job.screens => {
                let number = self.job.variants.iter().position(|own| own.name == *variant)? + 1;
                Some(format!("{variant}: starting, {number} of {}", self.job.variants.len()))
            }
            Event::VariantStarted { variant, round, .. } if self.job.screens => {
                Some(format!("{variant}: starting again, {} of {} times", round - 1, self.job.rounds - 1))
            }
            Event::Dropped { variant } => Some(format!("{variant}: cannot win, and gets no further case or round")),
            Event::Served { url, .. } => Some(format!("serving {url}")),
            Event::VariantStarted { variant, round, .. } if self.job.rounds > 1 => {
                Some(format!("{variant}: starting round {round} of {}", self.job.rounds))
            }
            Event::VariantStarted { variant, .. } => Some(format!("{variant}: starting")),
            Event::NotReady { variant, answer } => Some(format!("{variant}: waiting for {}", brief(answer, 200))),
            Event::Ready { variant, ready_s: Some(seconds), .. } => {
                Some(format!("{variant}: ready in {} s", figure_in(Unit::Seconds, *seconds)))
            }
            Event::ProbeEnded { variant, case, value, met, lost, .. } => {
                let key = &self.job.case(case)?.search.as_ref()?.key;
                let lost = lost.as_ref().map(|lost| format!("; the server {}", trouble(lost))).unwrap_or_default();
                Some(format!("{variant}, {case}: {key} {value} {}{lost}", if *met { "met" } else { "missed" }))
            }
            Event::CaseStarted { variant, case, probe: Some(value), .. } => {
                Some(format!("{variant}, {case}: trying {} {value}", self.job.case(case)?.search.as_ref()?.key))
            }
            Event::CaseStarted { .. } => {
                self.failures = 0;
                self.silent = None;
                None
            }
            Event::Discovered { variant, service, .. } => {
                Some(format!("{variant} {}", conformance::described(service)))
            }
            Event::Sample(sample) if sample.question.is_none() => self.sample(sample),
            Event::VariantEnded { variant, error: Some(error), .. } => {
                Some(format!("{variant}: the server {}", trouble(error)))
            }
            Event::VariantEnded { variant, metrics, .. } => Some(format!(
                "{variant}: done{}",
                metrics.get(metric::VRAM_PEAK_MIB).map(|mib| format!(", VRAM peak {mib} MiB")).unwrap_or_default()
            )),
            Event::Silence { variant, seconds, activity } => {
                let line = Some(format!("{variant}: no byte has come for {seconds:.0} s, and the server {activity}"));
                if self.silent.replace(*activity) == Some(*activity) { None } else { line }
            }
            Event::Incident(incident @ Incident::Xid { .. }) => Some(incident.to_string()),
            Event::Leaked { mib } => Some(format!("{mib} MiB of VRAM did not come back")),
            Event::Disturbed { cause, .. } => Some(format!("disturbed: {cause}")),
            Event::Notice { message } => Some(message.clone()),
            _ => None,
        }
    }

    fn sample(&mut self, sample: &Sample) -> Option<String> {
        let Sample { variant, case, index, .. } = sample;
        let planned = self.job.case(case)?;
        let is_a_later_round = self.progress.start.as_ref().is_some_and(|start| start.round > self.job.first_round);
        if planned.search.is_some() || self.job.screens || (is_a_later_round && sample.error.is_none()) {
            return None;
        }
        let repeat = self.job.variant(variant).and_then(|variant| variant.task(case)).map_or(1, |task| task.repeat);
        let total = planned.count(repeat).map(|total| format!("/{total}")).unwrap_or_default();
        self.failures += u32::from(sample.error.is_some());
        let turn = sample.turn.as_ref().map(|turn| format!(", turn {}/{}", turn.number, turn.of)).unwrap_or_default();
        let which = if sample.warmup { "warm-up".to_owned() } else { format!("{}{total}{turn}", index + 1) };
        if (*index >= TOLD && !(index + 1).is_power_of_two()) || (sample.has_a_next_turn() && *index > 0) {
            return None;
        }
        let outcome = match &sample.error {
            Some(error) => trouble(error),
            None => format!("{} s", figure_in(Unit::Seconds, (sample.done_us - sample.sent_us) as f64 / 1e6)),
        };
        let so_far = if *index >= TOLD && self.failures > 0 {
            format!(" ({} so far)", count(self.failures as usize, "error"))
        } else {
            String::new()
        };
        let seed = planned.seed(sample.draw).map(|seed| format!(", seed {seed}")).unwrap_or_default();
        Some(format!("{variant}, {case} {which}{seed}: {outcome}{so_far}"))
    }
}

impl Drop for ProgressLines {
    fn drop(&mut self) {
        self.clear();
    }
}
