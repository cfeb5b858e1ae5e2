//! What pytest printed in a step: how many tests ended how, and which did not pass.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use crate::results::Figures;

const MAX_NAMED: usize = 500;
/// pytest leaves out the outcomes that no test had. These are given as 0 then.
const ALWAYS: [&str; 4] = ["passed", "failed", "errors", "skipped"];

/// Summed over every session, as a step may run pytest several times.
#[derive(Default)]
pub struct TestCounts {
    counts: BTreeMap<&'static str, f64>,
    /// A session ran no test: it found none, or skipped or deselected all.
    pub has_an_empty_session: bool,
    pub not_passed: Vec<String>,
}

impl TestCounts {
    pub fn read(&mut self, line: &str) {
        static SUMMARY: LazyLock<Regex> = LazyLock::new(|| {
            let pattern = r"(?:^|= )((?:[0-9]+ [a-z ]+(?:, )?)+|no tests ran) in [0-9.]+ ?s(?:econds)?(?: \([0-9:, days]+\))?[ =]*$";
            Regex::new(pattern).expect("valid")
        });
        static FAILED: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^(?:FAILED|ERROR) (\S+\.py(?:::[^\s\[]+(?:\[.*?\])?)?)(?: - |$)").expect("valid")
        });
        // Most lines match nothing, and asking for captures costs an allocation even then.
        let captures = |pattern: &Regex| pattern.is_match(line).then(|| pattern.captures(line))?;
        if let Some(summary) = captures(&SUMMARY) {
            self.add_session(&summary[1]);
        } else if let Some(test) = captures(&FAILED).filter(|_| self.not_passed.len() < MAX_NAMED) {
            self.not_passed.push(test[1].to_owned());
        }
    }

    fn add_session(&mut self, summary: &str) {
        let (mut is_pytests, mut ran) = (summary == "no tests ran", false);
        for (count, what) in summary.split(", ").filter_map(|part| part.split_once(' ')) {
            let outcome = match what {
                "passed" => "passed",
                "failed" | "subtests failed" => "failed",
                "error" | "errors" => "errors",
                "skipped" => "skipped",
                "xfailed" => "xfailed",
                "xpassed" => "xpassed",
                _ => {
                    is_pytests |= ["deselected", "warning", "warnings"].contains(&what);
                    continue;
                }
            };
            let count = count.parse().unwrap_or(0.0);
            *self.counts.entry(outcome).or_default() += count;
            (is_pytests, ran) = (true, ran || (outcome != "skipped" && count > 0.0));
        }
        if is_pytests {
            self.has_an_empty_session |= !ran;
            for outcome in ALWAYS {
                self.counts.entry(outcome).or_default();
            }
        }
    }

    pub fn figures(&self) -> Figures {
        self.counts.iter().map(|(name, count)| (name.to_string(), *count)).collect::<valctl_proto::Metrics>().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(log: &str) -> TestCounts {
        let mut counts = TestCounts::default();
        log.lines().for_each(|line| counts.read(line));
        counts
    }

    #[test]
    fn pytest_counts_and_failed_names_are_read_from_its_usual_output() {
        let counts = read(
            "ERROR 12:00 engine.py is slow\nFAILED t/a.py::test_x[a - b] - assert 1 == 2\nERROR t/b.py\n\
             ==== 1 failed, 91 passed, 3 warnings, 2 errors in 75.20s (0:01:15) ====\n3 files in 2 s",
        );
        let figures = [("errors", 2.0), ("failed", 1.0), ("passed", 91.0), ("skipped", 0.0)];
        assert_eq!(counts.figures().iter().collect::<Vec<_>>(), figures);
        assert_eq!(counts.not_passed, ["t/a.py::test_x[a - b]", "t/b.py"]);
        assert!(!counts.has_an_empty_session);
    }

    #[test]
    fn a_later_session_does_not_hide_an_earlier_one() {
        let figures = read("[rank0] === 3 failed in 1.0s ===\n5 passed in 0.2s").figures();
        assert_eq!((figures.get("failed"), figures.get("passed")), (Some(3.0), Some(5.0)));
        for empty in ["no tests ran in 0.01s", "4 deselected in 0.1s", "2 skipped, 1 warning in 0.1s"] {
            assert!(read(&format!("{empty}\n5 passed in 0.2s")).has_an_empty_session, "{empty}");
        }
    }
}
