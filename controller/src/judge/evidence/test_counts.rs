//! What pytest printed in a step: how many tests ended how, and which did not pass.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use valctl_proto::metric;

use crate::model::Figures;

const MAX_NAMED: usize = 500;
/// pytest leaves out the outcomes that no test had. These are given as 0 then.
const ALWAYS: [&str; 4] = [metric::PASSED, metric::FAILED, metric::ERRORS, metric::SKIPPED];

/// Summed over every session, as a step may run pytest several times.
#[derive(Default)]
pub struct TestCounts {
    counts: BTreeMap<&'static str, f64>,
    /// A session ran no test: it found none, or skipped or deselected all.
    has_an_empty_session: bool,
    /// Sessions that began, less those that came to a summary.
    unfinished: i64,
    was_broken_off: bool,
    pub not_passed: Vec<String>,
}

impl TestCounts {
    /// A key that is the word `test` is masked in pytest's own lines too.
    pub fn read(&mut self, line: &str) {
        static SUMMARY: LazyLock<Regex> = LazyLock::new(|| {
            let pattern = r"(?:^|= )((?:[0-9]+ [a-z ]+(?:, )?)+|no (?:test|\*{3})s ran) in [0-9.]+ ?s(?:econds)?(?: \([0-9:, days]+\))?[ =]*$";
            Regex::new(pattern).expect("valid")
        });
        static FAILED: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^(?:FAILED|ERROR) (\S+\.py(?:::[^\s\[]+(?:\[.*?\])?)?)(?: - |$)").expect("valid")
        });
        static MILESTONE: LazyLock<Regex> = LazyLock::new(|| {
            let broken_off =
                r"!! (?:KeyboardInterrupt|Interrupted: |_pytest\.outcomes\.Exit)|ImportError while loading conftest";
            Regex::new(&format!(r"(== (?:test|\*\*\*) session starts ==)|{broken_off}")).expect("valid")
        });
        // Most lines match nothing, and asking for captures costs an allocation even then.
        let captures = |pattern: &Regex| pattern.is_match(line).then(|| pattern.captures(line))?;
        if let Some(summary) = captures(&SUMMARY) {
            self.add_session(&summary[1]);
        } else if let Some(test) = captures(&FAILED).filter(|_| self.not_passed.len() < MAX_NAMED) {
            self.not_passed.push(test[1].to_owned());
        } else if let Some(milestone) = captures(&MILESTONE) {
            match milestone.get(1) {
                Some(_) => self.unfinished = self.unfinished.max(0) + 1,
                None => self.was_broken_off = true,
            }
        }
    }

    /// Whether every session ran a test and came to its end. A pipe or a `;` hides pytest's own exit code.
    pub fn is_conclusive(&self) -> bool {
        !self.has_an_empty_session && self.unfinished <= 0 && !self.was_broken_off && self.not_passed.is_empty()
    }

    fn add_session(&mut self, summary: &str) {
        let (mut is_pytests, mut ran) = (summary.starts_with("no "), false);
        for (count, what) in summary.split(", ").filter_map(|part| part.split_once(' ')) {
            let outcome = match what {
                "passed" => metric::PASSED,
                "failed" | "subtests failed" => metric::FAILED,
                "error" | "errors" => metric::ERRORS,
                "skipped" => metric::SKIPPED,
                "xfailed" => "xfailed",
                "xpassed" => "xpassed",
                _ => {
                    is_pytests |= ["deselected", "warning", "warnings"].contains(&what);
                    continue;
                }
            };
            let count = count.parse().unwrap_or(0.0);
            *self.counts.entry(outcome).or_default() += count;
            (is_pytests, ran) = (true, ran || (outcome != metric::SKIPPED && count > 0.0));
        }
        if is_pytests {
            self.has_an_empty_session |= !ran;
            self.unfinished -= 1;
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
        for line in log.lines() {
            counts.read(line);
        }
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
    fn a_session_that_crashed_or_was_broken_off_is_not_conclusive() {
        let (start, good) = ("=== test session starts ===", "=== 2 passed in 0.1s ===");
        assert!(read(&format!("{good}\n{start}\n{start}\n{good}\n{good}")).is_conclusive());
        for log in [
            format!("{good}\n{start}\ntest_a.py ..Killed"),
            format!("{start}\nFatal Python error: Segmentation fault\n{start}\n{good}"),
            format!("{start}\n!!!!!! KeyboardInterrupt !!!!!!\n{good}"),
            format!("{start}\n{good}\n!!!!! _pytest.outcomes.Exit: no gpu !!!!!"),
            format!("{start}\n=== 5 tests collected in 0.01s ==="),
            "ImportError while loading conftest '/x/conftest.py'.".to_owned(),
            "FAILED t.py::test_a - assert 0".to_owned(),
        ] {
            assert!(!read(&log).is_conclusive(), "{log}");
        }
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
