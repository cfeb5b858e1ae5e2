//! Reads a run's logs for figures to extract, test results, and the lines around each failure.

use anyhow::Result;
use regex::Regex;
use valctl_proto::event::{FailureKind, Role};

use super::evidence::{Evidence, ProcessFacts};
use super::excerpt;
use super::oom::Writer;
use crate::plan::{Extract, Plan};
use crate::store::Store;
use crate::text::Lines;

const SEARCHED_BYTES: usize = 256 << 10;
/// A server's traceback may be journalled a little after its error reply.
const LOG_LAG_US: u64 = 250_000;
const MAX_DIAGNOSED: usize = 100;

/// Reads figures from lines. Where a pattern matches more than once, the last match counts.
struct Reader {
    patterns: Vec<(String, Regex)>,
    tests: bool,
}

impl Reader {
    fn new(extract: Option<&Extract>, tests: bool) -> Self {
        let compiled = |(name, pattern): (&String, &String)| Some((name.clone(), Regex::new(pattern).ok()?));
        Reader { patterns: extract.into_iter().flatten().filter_map(compiled).collect(), tests }
    }

    fn line(&self, line: &str, facts: &mut ProcessFacts) {
        // Most lines match nothing, and asking for captures costs an allocation even then.
        for (name, pattern) in self.patterns.iter().filter(|(_, pattern)| pattern.is_match(line)) {
            let Some(number) = pattern.captures(line).and_then(|found| found.get(1)) else { continue };
            // An earlier figure does not stand in for a later `nan`.
            facts.extracted.remove(name);
            facts.extracted.set(name, number.as_str().trim().trim_end_matches('.').parse().ok());
        }
        if self.tests {
            facts.tests.read(line);
        }
    }
}

impl Evidence {
    pub(super) async fn read_logs(&mut self, store: &Store, run: i64, plan: &Plan) -> Result<()> {
        self.read_figures(store, run, plan).await?;
        self.explain_failures(store, run, plan).await
    }

    async fn read_figures(&mut self, store: &Store, run: i64, plan: &Plan) -> Result<()> {
        let mut reader: Option<(Role, Reader)> = None;
        for (&process, facts) in &mut self.processes {
            let role = &facts.started.role;
            let (_, reader) = match &mut reader {
                Some(current) if current.0 == *role => current,
                other => other.insert((
                    role.clone(),
                    match role {
                        Role::Step(step) => Reader::new(plan.rules.steps.get(step).map(|rules| &rules.extract), true),
                        Role::Variant(variant) => {
                            Reader::new(plan.rules.variants.get(variant).map(|rules| &rules.extract), false)
                        }
                    },
                )),
            };
            if reader.tests || !reader.patterns.is_empty() {
                let mut lines = Lines::default();
                store.each_log_chunk(run, process, |chunk| lines.feed(chunk, |line| reader.line(line, facts))).await?;
                lines.pending().inspect(|line| reader.line(line, facts));
            }
        }
        Ok(())
    }

    async fn explain_failures(&mut self, store: &Store, run: i64, plan: &Plan) -> Result<()> {
        let processes = &self.processes;
        let log = async |process: u32, from_us: u64, to_us: u64| {
            store.log_tail(run, process, from_us..=to_us, SEARCHED_BYTES).await.map(|bytes| Lines::of(&bytes))
        };
        let stopped_us = |process: u32| processes.get(&process).and_then(|facts| facts.stopped_us).unwrap_or(u64::MAX);
        for step in self.steps.values_mut() {
            if let Some((failure, process)) = step.failure.as_mut().zip(step.process) {
                let lines = log(process, 0, u64::MAX).await?;
                failure.consider(&lines, Writer::Command);
                failure.log_tail = excerpt::last_lines(&lines);
            }
        }
        for (name, variant) in &mut self.variants {
            if let Some((failure, process)) = variant.failure.as_mut().zip(variant.process) {
                failure.consider(&log(process, variant.last_sent_us, stopped_us(process)).await?, Writer::Server);
                failure.log_tail = excerpt::last_lines(&log(process, 0, stopped_us(process)).await?);
            }
            let is_served = plan.job.variant(name).is_some_and(|variant| variant.server.is_some());
            let fatal_oom = variant.failure.clone().filter(|failure| failure.kind == FailureKind::Oom);
            let mut sent: Vec<u64> =
                variant.cases.values().flat_map(|case| &case.listed).map(|listed| listed.sample.sent_us).collect();
            sent.sort_unstable();
            for case in variant.cases.values_mut() {
                let failed =
                    case.listed.iter_mut().filter_map(|listed| Some((listed.failure.as_mut()?, &listed.sample)));
                for (failure, sample) in failed.take(MAX_DIAGNOSED) {
                    if let Some(script) = sample.process {
                        let lines = log(script, sample.sent_us, u64::MAX).await?;
                        failure.consider(&lines, Writer::Command);
                        failure.log_tail = excerpt::last_lines(&lines);
                        continue;
                    }
                    let Some(server) = variant.process.filter(|_| is_served) else { continue };
                    let late_us = (sample.done_us + LOG_LAG_US).min(stopped_us(server));
                    let next_us = sent.get(sent.partition_point(|&sent_us| sent_us < sample.done_us));
                    let own = log(server, sample.sent_us, late_us.min(*next_us.unwrap_or(&u64::MAX))).await?;
                    // An error reply that names its own cause is believed.
                    let is_vague = failure.message.to_lowercase().ends_with("internal server error");
                    if failure.kind != FailureKind::Http || is_vague {
                        failure.consider(&own, Writer::Server);
                    }
                    if let Some(cause) = fatal_oom.clone().filter(|_| failure.kind == FailureKind::Crash) {
                        *failure = cause;
                        failure.message.insert_str(0, "the server ");
                    }
                    failure.log_tail = excerpt::around_the_error(&own);
                }
            }
        }
        Ok(())
    }
}
