//! Reads a run's logs for figures to extract, test results, and the lines around each failure.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use valctl_proto::event::{FailureKind, Role};

use super::{Extracted, Extractor};
use crate::judge::evidence::diagnosis::Diagnosis;
use crate::judge::evidence::oom::Writer;
use crate::judge::evidence::{Evidence, Listed, ProcessFacts, StartFacts, cause, excerpt};
use crate::plan::Plan;
use crate::store::{LogPlace, RunRecord, Store};
use crate::text::Lines;

const SEARCHED_BYTES: usize = 256 << 10;
/// A server's first error may be far above its last, as each rank prints tracebacks and each CUDA thread its assertion.
const SEARCHED_FOR_A_CAUSE_BYTES: usize = 4 << 20;
/// A server's traceback may be journalled a little after its error reply.
const LOG_LAG_US: u64 = 250_000;
const MAX_DIAGNOSED: usize = 100;

/// Reads figures, and the counts of tests, from lines.
struct Reader {
    role: Role,
    extractor: Extractor,
    tests: bool,
}

impl Reader {
    fn of(role: &Role, plan: &Plan) -> Self {
        Reader {
            role: role.clone(),
            extractor: Extractor::of(role, &plan.rules),
            tests: matches!(role, Role::Step(_) | Role::Client { .. }),
        }
    }

    fn line(&self, line: &str, extracted: &mut Extracted, facts: &mut ProcessFacts) {
        self.extractor.read(line, extracted);
        if self.tests {
            facts.tests.read(line);
        }
    }
}

/// How far one log has been read.
#[derive(Default)]
struct Progress {
    place: LogPlace,
    lines: Lines,
    extracted: Extracted,
}

/// How far each process's log has been searched for figures.
#[derive(Default)]
pub struct LogFigures {
    unfinished: HashMap<u32, Progress>,
    finished: HashSet<u32>,
}

impl LogFigures {
    pub async fn catch_up(
        &mut self,
        evidence: &mut Evidence,
        store: &Store,
        run: &RunRecord,
        plan: &Plan,
    ) -> Result<()> {
        let mut current: Option<Reader> = None;
        for (&process, facts) in &mut evidence.processes {
            if self.finished.contains(&process) {
                continue;
            }
            let role = &facts.started.role;
            let reader = match &mut current {
                Some(reader) if reader.role == *role => reader,
                other => other.insert(Reader::of(role, plan)),
            };
            if !reader.tests && reader.extractor.is_empty() {
                continue;
            }
            let Progress { place, mut lines, mut extracted } = self.unfinished.remove(&process).unwrap_or_default();
            let read = |chunk: &[u8]| lines.feed(chunk, |line| reader.line(line, &mut extracted, facts));
            let place = store.each_log_chunk(run.id, process, place, read).await?;
            let has_ended = facts.exit.is_some() || run.state.has_ended();
            if has_ended && let Some(last) = lines.pending() {
                reader.line(&last, &mut extracted, facts);
            }
            facts.extracted = extracted.figures();
            facts.extracted_ranges = extracted.ranges();
            if has_ended {
                self.finished.insert(process);
            } else {
                self.unfinished.insert(process, Progress { place, lines, extracted });
            }
        }
        Ok(())
    }
}

/// The logs of one run, for looking up the lines around a failure.
struct Logs<'a> {
    store: &'a Store,
    run: i64,
    processes: &'a BTreeMap<u32, ProcessFacts>,
}

/// Gives each failure the lines that go with it, and says from them whether memory ran out.
pub async fn explain_failures(evidence: &mut Evidence, store: &Store, run: i64, plan: &Plan) -> Result<()> {
    let logs = Logs { store, run, processes: &evidence.processes };
    for step in evidence.steps.values_mut() {
        if let (Some(failure), Some(process)) = (&mut step.failure, step.process) {
            logs.explain_command(failure, process, 0).await?;
        }
    }
    for build in evidence.builds.values_mut() {
        if let (Some(failure), Some(process)) = (&mut build.failure, build.process) {
            failure.log_tail = excerpt::last_lines(&logs.lines(process, 0, u64::MAX).await?);
        }
    }
    for (name, starts) in &mut evidence.variants {
        let is_served = plan.job.variant(name).is_some_and(|variant| variant.server.is_some());
        for start in starts {
            logs.explain_servers(start).await?;
            logs.explain_samples(start, is_served).await?;
        }
    }
    Ok(())
}

/// When the server became ready, or was sent the last request that it is known to have answered.
fn last_worked_us(start: &StartFacts) -> u64 {
    let listed = start.cases.values().flatten().flat_map(|case| &case.listed);
    let answered = listed.filter(|listed| listed.failure.is_none() && listed.sample.process.is_none());
    answered.map(|listed| listed.sample.sent_us).chain(start.ready_us).max().unwrap_or(0)
}

impl Logs<'_> {
    async fn lines(&self, process: u32, from_us: u64, to_us: u64) -> Result<Vec<String>> {
        Ok(Lines::of(&self.store.log_tail(self.run, process, from_us..=to_us, SEARCHED_BYTES).await?))
    }

    async fn lines_for_a_cause(&self, process: u32, from_us: u64, to_us: u64) -> Result<Vec<String>> {
        Ok(Lines::of(&self.store.log_tail(self.run, process, from_us..=to_us, SEARCHED_FOR_A_CAUSE_BYTES).await?))
    }

    fn stopped_us(&self, process: u32) -> u64 {
        self.processes.get(&process).and_then(|facts| facts.stopped_us).unwrap_or(u64::MAX)
    }

    async fn explain_command(&self, failure: &mut Diagnosis, process: u32, from_us: u64) -> Result<()> {
        let lines = self.lines(process, from_us, u64::MAX).await?;
        failure.reset();
        failure.consider(&lines, Writer::Command);
        failure.log_tail = excerpt::last_lines(&lines);
        Ok(())
    }

    /// Explains the failure that ended the start, and those of the servers that its probes took down.
    async fn explain_servers(&self, start: &mut StartFacts) -> Result<()> {
        let worked_us = last_worked_us(start);
        if let (Some(failure), Some(process)) = (&mut start.failure, start.last_process) {
            self.explain_server(failure, process, start.last_sent_us, worked_us).await?;
        }
        for case in start.cases.values_mut().flatten() {
            if let Some(probe) = &mut case.probe
                && let Some(lost) = &mut probe.lost
                && let Some(process) = case.process
            {
                self.explain_server(lost, process, case.from_us, case.from_us).await?;
            }
        }
        Ok(())
    }

    /// The failed work began at `from_us`, and the server had survived whatever it logged before `worked_us`.
    async fn explain_server(&self, failure: &mut Diagnosis, process: u32, from_us: u64, worked_us: u64) -> Result<()> {
        let stopped_us = self.stopped_us(process);
        failure.reset();
        failure.consider(&self.lines(process, from_us, stopped_us).await?, Writer::Server);
        failure.log_tail = excerpt::last_lines(&self.lines(process, 0, stopped_us).await?);
        if let Some(cause) = cause::of_the_end(&self.lines_for_a_cause(process, worked_us, stopped_us).await?) {
            failure.explain(cause);
        }
        Ok(())
    }

    async fn explain_samples(&self, start: &mut StartFacts, is_served: bool) -> Result<()> {
        let fatal_oom = start.failure.as_ref().filter(|failure| failure.kind == FailureKind::Oom);
        let listed = start.cases.values().flatten().flat_map(|case| &case.listed);
        let mut sent: Vec<u64> = listed.map(|listed| listed.sample.sent_us).collect();
        sent.sort_unstable();
        for case in start.cases.values_mut().flatten() {
            let failed = case.listed.iter_mut().filter(|listed| listed.failure.is_some());
            for (index, Listed { sample, failure, .. }) in Vec::from_iter(failed.take(MAX_DIAGNOSED).enumerate()) {
                let Some(failure) = failure else { continue };
                if let Some(script) = sample.process {
                    self.explain_command(failure, script, sample.sent_us).await?;
                    continue;
                }
                let Some(server) = case.process else { continue };
                if !is_served {
                    continue;
                }
                let next_sent_us = sent.get(sent.partition_point(|&sent_us| sent_us < sample.done_us));
                let to_us =
                    (sample.done_us + LOG_LAG_US).min(self.stopped_us(server)).min(*next_sent_us.unwrap_or(&u64::MAX));
                let lines = self.lines(server, sample.sent_us, to_us).await?;
                failure.reset();
                // An error reply that names its own cause is believed.
                if !failure.names_its_cause() {
                    failure.consider(&lines, Writer::Server);
                }
                if let Some(cause) = fatal_oom
                    && failure.kind == FailureKind::Crash
                {
                    failure.blame(cause);
                }
                failure.log_tail = excerpt::around_the_error(&lines);
                if failure.is_rejection() || lines.is_empty() {
                    continue;
                }
                // Only a case's first failure is worth the long search: the others come after its cause.
                let lines =
                    if index == 0 { self.lines_for_a_cause(server, sample.sent_us, to_us).await? } else { lines };
                let cause = match failure.kind {
                    FailureKind::Http => cause::of_a_request(&lines),
                    _ => cause::of_the_end(&lines),
                };
                if let Some(cause) = cause {
                    failure.explain(cause);
                }
            }
        }
        Ok(())
    }
}
