//! What logs say: figures to extract, test results, and why something failed.

use std::sync::LazyLock;

use anyhow::Result;
use regex::{Captures, Regex};
use valctl_proto::event::{Failure, FailureKind, Role};

use super::evidence::{Evidence, ProcessFacts};
use crate::plan::{Extract, Plan};
use crate::results::{Error, Figures};
use crate::store::Store;
use crate::text::{Lines, brief, count};

const TAIL_LINES: usize = 20;
const SEARCHED_BYTES: usize = 256 << 10;
/// A server's traceback may be journalled a little after its error reply.
const LOG_LAG_US: u64 = 250_000;
const MAX_DIAGNOSED: usize = 100;
const MAX_FAILED_TESTS: usize = 500;

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("valid")
}

/// Most lines match nothing, and asking for captures costs an allocation even then.
fn captures<'a>(pattern: &Regex, line: &'a str) -> Option<Captures<'a>> {
    pattern.is_match(line).then(|| pattern.captures(line))?
}

/// A failure, with what its message and its log add to it.
#[derive(Clone, Debug)]
pub struct Diagnosis {
    pub kind: FailureKind,
    message: String,
    wanted_mib: Option<f64>,
    free_mib: Option<f64>,
    log_tail: Vec<String>,
}

impl Diagnosis {
    pub fn of(failure: Failure) -> Self {
        let mut diagnosis = Diagnosis {
            kind: failure.kind,
            message: failure.message.clone(),
            wanted_mib: None,
            free_mib: None,
            log_tail: Vec::new(),
        };
        diagnosis.look_for_oom(&failure.message);
        diagnosis
    }

    /// For a step that exited with 0, as `pytest | tee log` does whatever the tests did.
    pub fn of_tests(counts: &Figures) -> Option<Self> {
        let bad = counts.get("passed").and(counts.get("failed"))? + counts.get("errors")?;
        let message = format!("exited with 0, but {} did not pass", count(bad as usize, "test"));
        (bad > 0.0).then(|| Diagnosis::of(Failure::new(FailureKind::Exit, message)))
    }

    pub fn error(&self, allowed: &[&[FailureKind]]) -> Error {
        let Diagnosis { kind, message, wanted_mib, free_mib, log_tail } = self.clone();
        Error {
            kind,
            message,
            allowed: allowed.iter().any(|kinds| kinds.contains(&kind)),
            wanted_mib,
            free_mib,
            log_tail,
        }
    }

    /// The wordings are PyTorch's, CUDA's, cuBLAS's, JAX's and vLLM's.
    fn look_for_oom(&mut self, text: &str) -> bool {
        static OOM: LazyLock<Regex> = LazyLock::new(|| {
            regex(
                r"(?i)(CUDA|HIP|GPU)( error:)? out of memory|(torch|cuda)\.OutOfMemoryError|cudaErrorMemoryAllocation|CUDA_ERROR_OUT_OF_MEMORY|cudaMalloc failed|CUBLAS_STATUS_ALLOC_FAILED|RESOURCE_EXHAUSTED: Out of memory|No available memory for the cache blocks",
            )
        });
        static WANTED: LazyLock<Regex> = LazyLock::new(|| regex(r"(?i)tried to allocate ([0-9.]+) (bytes|[KMG]iB)"));
        static FREE: LazyLock<Regex> = LazyLock::new(|| regex(r"([0-9.]+) (bytes|[KMG]iB) (?:is )?free"));
        if !OOM.is_match(text) {
            return false;
        }
        let mib = |amount: &Regex| {
            let found = amount.captures(text)?;
            let power = ["bytes", "kib", "mib", "gib"].iter().position(|unit| found[2].eq_ignore_ascii_case(unit))?;
            Some(found[1].parse::<f64>().ok()? * 1024f64.powi(power as i32 - 2))
        };
        (self.kind, self.wanted_mib, self.free_mib) = (FailureKind::Oom, mib(&WANTED), mib(&FREE));
        true
    }

    /// `recent` is the log since the failed work began, so that an earlier, survived OOM is not taken for the cause.
    fn consider(&mut self, recent: &[u8]) {
        if matches!(self.kind, FailureKind::Oom | FailureKind::Protocol) {
            return;
        }
        let mut lines = Lines::of(recent);
        // The line with the amounts, if there is one, is not always the last that says so.
        lines.sort_by_key(|line| line.contains("ried to allocate"));
        if let Some(line) = lines.iter().rev().find(|line| self.look_for_oom(line)) {
            self.message = format!("{}: {}", self.message, brief(line, 400));
        }
    }

    fn keep_tail(&mut self, log: &[u8]) {
        let lines: Vec<String> = Lines::of(log).into_iter().filter(|line| !line.trim().is_empty()).collect();
        self.log_tail = lines[lines.len().saturating_sub(TAIL_LINES)..]
            .iter()
            .map(|line| line.chars().take(500).collect())
            .collect();
    }
}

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

    fn line(&self, line: &str, figures: &mut Figures, failed: &mut Vec<String>) {
        static SUMMARY: LazyLock<Regex> =
            LazyLock::new(|| regex(r"^=* ?((?:\d+ [a-z ]+(?:, )?)+|no tests ran) in [0-9.]+ ?s"));
        static FAILED: LazyLock<Regex> =
            LazyLock::new(|| regex(r"^(?:FAILED|ERROR) (\S+\.py(?:::[^\s\[]+(?:\[.*?\])?)?)(?: - |$)"));
        for (name, pattern) in &self.patterns {
            figures.set(
                name,
                captures(pattern, line)
                    .and_then(|found| found.get(1)?.as_str().trim().trim_end_matches('.').parse().ok()),
            );
        }
        if !self.tests {
            return;
        }
        if let Some(summary) = captures(&SUMMARY, line) {
            let counted = |word: &str| {
                summary[1].split(", ").find_map(|part| {
                    part.split_once(' ').filter(|(_, what)| what.trim_end_matches('s') == word)?.0.parse::<f64>().ok()
                })
            };
            let outcomes = [
                ("passed", "passed"),
                ("failed", "failed"),
                ("errors", "error"),
                ("skipped", "skipped"),
                ("xfailed", "xfailed"),
                ("xpassed", "xpassed"),
            ];
            if &summary[1] == "no tests ran" || outcomes.iter().any(|(_, word)| counted(word).is_some()) {
                // pytest leaves out the outcomes that no test had.
                outcomes.iter().for_each(|(name, word)| {
                    figures.set(name, counted(word).or((!name.starts_with('x')).then_some(0.0)))
                });
            }
        } else if let Some(test) = captures(&FAILED, line).filter(|_| failed.len() < MAX_FAILED_TESTS) {
            failed.push(test[1].to_owned());
        }
    }
}

impl Evidence {
    pub(super) async fn read_logs(&mut self, store: &Store, run: i64, plan: &Plan) -> Result<()> {
        let mut reader: Option<(Role, Reader)> = None;
        for (&process, ProcessFacts { started, extracted, failed_tests, .. }) in &mut self.processes {
            let (_, reader) = match &mut reader {
                Some(current) if current.0 == started.role => current,
                other => other.insert((
                    started.role.clone(),
                    match &started.role {
                        Role::Step(step) => Reader::new(plan.rules.steps.get(step).map(|rules| &rules.extract), true),
                        Role::Variant(variant) => {
                            Reader::new(plan.rules.variants.get(variant).map(|rules| &rules.extract), false)
                        }
                    },
                )),
            };
            if reader.tests || !reader.patterns.is_empty() {
                let mut lines = Lines::default();
                store
                    .each_log_chunk(run, process, |chunk| {
                        lines.feed(chunk, |line| reader.line(line, extracted, failed_tests))
                    })
                    .await?;
                lines.pending().inspect(|line| reader.line(line, extracted, failed_tests));
            }
        }

        let tail = async |process: u32, from_us: u64, to_us: u64| {
            store.log_tail(run, process, from_us..=to_us, SEARCHED_BYTES).await
        };
        for step in self.steps.values_mut() {
            if let Some((failure, process)) = step.failure.as_mut().zip(step.process) {
                let log = tail(process, 0, u64::MAX).await?;
                failure.consider(&log);
                failure.keep_tail(&log);
            }
        }
        for (name, variant) in &mut self.variants {
            if let Some((failure, process)) = variant.failure.as_mut().zip(variant.process) {
                failure.consider(&tail(process, variant.last_sent_us, u64::MAX).await?);
                failure.keep_tail(&tail(process, 0, u64::MAX).await?);
            }
            let server =
                variant.process.filter(|_| plan.job.variant(name).is_some_and(|variant| variant.server.is_some()));
            let fatal_oom = variant.failure.clone().filter(|failure| failure.kind == FailureKind::Oom);
            let mut sent: Vec<u64> =
                variant.cases.values().flat_map(|case| &case.listed).map(|listed| listed.sample.sent_us).collect();
            sent.sort_unstable();
            for case in variant.cases.values_mut() {
                let failed =
                    case.listed.iter_mut().filter_map(|listed| Some((listed.failure.as_mut()?, &listed.sample)));
                for (failure, sample) in failed.take(MAX_DIAGNOSED) {
                    let Some(process) = sample.process.or(server) else { continue };
                    let next_us = sent.get(sent.partition_point(|&sent_us| sent_us < sample.done_us)).copied();
                    let until_us = if sample.process.is_some() {
                        u64::MAX
                    } else {
                        (sample.done_us + LOG_LAG_US).min(next_us.unwrap_or(u64::MAX))
                    };
                    let log = tail(process, sample.sent_us, until_us).await?;
                    // An error reply that names its own cause is believed.
                    if failure.kind != FailureKind::Http
                        || failure.message.to_lowercase().ends_with("internal server error")
                    {
                        failure.consider(&log);
                    }
                    if let Some(cause) = fatal_oom.clone().filter(|_| failure.kind == FailureKind::Crash) {
                        *failure = Diagnosis { message: format!("the server {}", cause.message), ..cause };
                    }
                    failure.keep_tail(&log);
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_oom_is_classified_with_its_amounts_and_a_mere_mention_of_memory_is_not() {
        let of = |message| Diagnosis::of(Failure::new(FailureKind::Http, message));
        let oom = of(
            "CUDA out of memory. Tried to allocate 1.50 GiB. GPU 0 has a total capacity of 23.56 GiB of which 306.00 MiB is free.",
        );
        assert_eq!((oom.kind, oom.wanted_mib, oom.free_mib), (FailureKind::Oom, Some(1536.0), Some(306.0)));
        assert_eq!(of("lower the size if you run out of memory").kind, FailureKind::Http);
    }

    #[test]
    fn pytest_counts_and_failed_names_are_read_from_its_usual_output() {
        let (reader, mut figures, mut failed) = (Reader::new(None, true), Figures::default(), Vec::new());
        let log = "ERROR 12:00 engine.py is slow\nFAILED t/a.py::test_x[a - b] - assert 1 == 2\nERROR t/b.py\n\
                   ==== 1 failed, 91 passed, 3 warnings, 2 errors in 75.20s (0:01:15) ====\n3 files in 2 s";
        log.lines().for_each(|line| reader.line(line, &mut figures, &mut failed));
        assert_eq!(
            figures.iter().collect::<Vec<_>>(),
            [("errors", 2.0), ("failed", 1.0), ("passed", 91.0), ("skipped", 0.0)]
        );
        assert_eq!(failed, ["t/a.py::test_x[a - b]", "t/b.py"]);
    }
}
