//! What pytest, unittest, cargo or CTest printed in a step: how many tests ended how, and which did not pass.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use valctl_proto::metric;
use valctl_proto::secret::MASK;

use crate::model::Figures;
use crate::text::regex;

const MAX_NAMED: usize = 500;
/// pytest leaves out the outcomes that no test had. These are given as 0 then.
const ALWAYS: [&str; 4] = [metric::PASSED, metric::FAILED, metric::ERRORS, metric::SKIPPED];

/// The counts are summed over every session, as a step may run pytest several times.
#[derive(Default)]
pub struct TestCounts {
    counts: BTreeMap<&'static str, f64>,
    /// A session ran no test: it found none, or skipped or deselected all.
    has_an_empty_session: bool,
    /// Sessions that began, less those that came to a summary.
    unfinished: i64,
    was_broken_off: bool,
    /// A secret's mask has taken the place of a count, a time or an outcome.
    has_an_unreadable_summary: bool,
    pub not_passed: Vec<String>,
    /// The count in unittest's "Ran 3 tests", until the line with their outcomes follows.
    unittest_ran: Option<f64>,
    /// The tests that unittest has named. Other programs print such lines too, so they count only once it has failed.
    unittest_named: Vec<String>,
    /// How many tests cargo and CTest have run in all. Cargo has a summary for each program, and some have no test.
    others_ran: Option<f64>,
}

/// Most lines match nothing, and asking for captures costs an allocation even then.
fn captures<'a>(pattern: &Regex, line: &'a str) -> Option<Captures<'a>> {
    if pattern.is_match(line) { pattern.captures(line) } else { None }
}

impl TestCounts {
    /// A key that is the word `test` is masked in the runners' own lines too, so their patterns allow for that.
    pub fn read(&mut self, line: &str) {
        self.read_as_it_is(line);
        if line.contains(MASK) && !Self::is_a_summary(line) {
            self.has_an_unreadable_summary |=
                ["1", "failed"].iter().any(|hidden| Self::is_a_summary(&line.replace(MASK, hidden)));
        }
    }

    fn read_as_it_is(&mut self, line: &str) {
        self.read_pytest(line);
        self.read_unittest(line);
        self.read_others(line);
    }

    fn is_a_summary(line: &str) -> bool {
        let mut alone = TestCounts::default();
        alone.read_as_it_is(line);
        !alone.counts.is_empty() || alone.unittest_ran.is_some()
    }

    fn read_pytest(&mut self, line: &str) {
        static SUMMARY: LazyLock<Regex> = LazyLock::new(|| {
            let pattern = r"(?:^|= )((?:[0-9]+ [a-z ]+(?:, )?)+|no (?:test|\*{3})s ran) in [0-9.]+ ?s(?:econds)?(?: \([0-9:, days]+\))?[ =]*$";
            regex(pattern)
        });
        static FAILED: LazyLock<Regex> =
            LazyLock::new(|| regex(r"^(?:FAILED|ERROR) (\S+\.py(?:::[^\s\[]+(?:\[.*?\])?)?)(?: - |$)"));
        static MILESTONE: LazyLock<Regex> = LazyLock::new(|| {
            let broken_off =
                r"!! (?:KeyboardInterrupt|Interrupted: |_pytest\.outcomes\.Exit)|ImportError while loading conftest";
            regex(&format!(r"(== (?:test|\*\*\*) session starts ==)|{broken_off}"))
        });
        if let Some(summary) = captures(&SUMMARY, line) {
            self.add_session(&summary[1]);
        } else if let Some(test) = captures(&FAILED, line)
            && self.not_passed.len() < MAX_NAMED
        {
            self.not_passed.push(test[1].to_owned());
        } else if let Some(milestone) = captures(&MILESTONE, line) {
            match milestone.get(1) {
                Some(_) => self.unfinished = self.unfinished.max(0) + 1,
                None => self.was_broken_off = true,
            }
        }
    }

    fn read_unittest(&mut self, line: &str) {
        static LINE: LazyLock<Regex> = LazyLock::new(|| {
            let pattern = concat!(
                r"^(?:Ran (?<ran>[0-9]+) (?:test|\*{3})s? in [0-9]+\.[0-9]{3}s",
                r"|(?:FAIL|ERROR|UNEXPECTED SUCCESS): (?<named>\S+ \(\S+\)).*",
                r"|(?<result>OK|FAILED|NO TESTS RAN)(?: \((?<outcomes>(?:[a-z ]+=[0-9]+,?)+)\))?)$",
            );
            regex(pattern)
        });
        let Some(found) = captures(&LINE, line) else { return };
        if let Some(ran) = found.name("ran") {
            self.unittest_ran = ran.as_str().parse().ok();
        } else if let Some(test) = found.name("named") {
            if self.not_passed.len() + self.unittest_named.len() < MAX_NAMED {
                self.unittest_named.push(test.as_str().to_owned());
            }
        } else {
            self.add_unittest_session(found.name("outcomes").map_or("", |outcomes| outcomes.as_str()));
        }
    }

    /// Reads cargo and CTest. A summary gives the tests that `failed`, and either those that `passed` or `all`.
    fn read_others(&mut self, line: &str) {
        fn compile(pattern: &str) -> Regex {
            regex(&pattern.replace("test", r"(?:test|\*{3})"))
        }
        static SUMMARIES: LazyLock<[Regex; 3]> = LazyLock::new(|| {
            [
                r"^test result: \w+\. (?<passed>[0-9]+) passed; (?<failed>[0-9]+) failed; (?<skipped>[0-9]+) ignored;",
                r"^[0-9]+% tests passed(?:, (?<failed>[0-9]+) tests? failed)? out of (?<all>[0-9]+)$",
                r"^No tests were found!!!$",
            ]
            .map(compile)
        });
        static FAILED: LazyLock<Regex> =
            LazyLock::new(|| compile(r"^test (.+) \.\.\. FAILED$|^\s+[0-9]+ - (.+) \((?:Failed|Timeout|SEGFAULT)\)"));
        static BROKEN_OFF: LazyLock<Regex> =
            LazyLock::new(|| compile(r"^error: (?:test failed, to rerun|test run failed|could not compile `)"));
        if let Some(summary) = SUMMARIES.iter().find_map(|pattern| captures(pattern, line)) {
            let count = |name: &str| summary.name(name).and_then(|count| count.as_str().parse::<f64>().ok());
            let failed = count("failed").unwrap_or(0.0);
            let passed = count("passed").or(count("all").map(|all| all - failed)).unwrap_or(0.0);
            self.add_counts([passed, failed, 0.0, count("skipped").unwrap_or(0.0)]);
            *self.others_ran.get_or_insert(0.0) += passed + failed;
        } else if let Some(test) = captures(&FAILED, line)
            && self.not_passed.len() < MAX_NAMED
        {
            self.not_passed.extend(test.get(1).or(test.get(2)).map(|name| name.as_str().to_owned()));
        } else {
            self.was_broken_off |= BROKEN_OFF.is_match(line);
        }
    }

    /// The counts are in the order of [`ALWAYS`].
    fn add_counts(&mut self, counts: [f64; 4]) {
        for (outcome, count) in ALWAYS.into_iter().zip(counts) {
            *self.counts.entry(outcome).or_default() += count;
        }
    }

    /// `outcomes` is what unittest's last line has in brackets, such as "failures=1, skipped=2".
    fn add_unittest_session(&mut self, outcomes: &str) {
        let count = |wanted: &str| -> f64 {
            let mut counts = outcomes.split(", ").filter_map(|outcome| outcome.split_once('='));
            counts.find(|(name, _)| *name == wanted).and_then(|(_, count)| count.parse().ok()).unwrap_or(0.0)
        };
        let failed = count("failures") + count("unexpected successes");
        let errors = count("errors");
        let skipped = count("skipped");
        let has_failed = failed + errors > 0.0;
        let ran = match self.unittest_ran.take() {
            Some(ran) => ran,
            // The lines of several processes may be mixed, so a failure counts by itself. A bare "OK" could be anyone's.
            None if has_failed => 0.0,
            None => return,
        };
        // Subtests and fixtures can fail without counting as tests that ran.
        let passed = (ran - failed - errors - skipped - count("expected failures")).max(0.0);
        self.add_counts([passed, failed, errors, skipped]);
        self.has_an_empty_session |= ran <= skipped && !has_failed;
        let named = std::mem::take(&mut self.unittest_named);
        if has_failed {
            self.not_passed.extend(named);
        }
    }

    /// Whether every session ran a test and came to its end. A pipe or a `;` hides the runner's own exit code.
    pub fn is_conclusive(&self) -> bool {
        let was_cut_short = self.unfinished > 0 || self.was_broken_off || self.unittest_ran.is_some();
        let ran_nothing = self.has_an_empty_session || self.others_ran == Some(0.0);
        !ran_nothing && !self.has_an_unreadable_summary && !was_cut_short && self.not_passed.is_empty()
    }

    fn add_session(&mut self, summary: &str) {
        let mut is_pytests = summary.starts_with("no ");
        let mut ran = false;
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
            is_pytests = true;
            ran |= outcome != metric::SKIPPED && count > 0.0;
        }
        if is_pytests {
            self.has_an_empty_session |= !ran;
            self.unfinished -= 1;
            self.add_counts([0.0; 4]);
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
        let start = "=== test session starts ===";
        let good = "=== 2 passed in 0.1s ===";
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
    fn a_mask_in_a_summary_hides_no_failure() {
        for log in [
            "=== 2 failed, *** passed in 1.20s ===",
            "=== 2 failed, 30 passed in 12.***s ===",
            "*** failed in 1.20s",
            "=== 2 ***, 30 passed in 1.20s ===",
            "Ran *** tests in 0.100s\n\nFAILED (failures=***)",
        ] {
            assert!(!read(log).is_conclusive(), "{log}");
        }
        assert!(read("=== *** session starts ===\nkey *** taken in 2s\n=== 2 passed in 0.1s ===").is_conclusive());
    }

    #[test]
    fn unittest_counts_and_failed_names_are_read() {
        let counts = read(
            "ERROR: test_b (t.T.test_b)\nFAIL: test_a (t.T.test_a) (size=3)\n------\nRan 7 tests in 0.012s\n\n\
             FAILED (failures=1, errors=1, skipped=2, expected failures=1)\nRan 1 test in 0.000s\n\nOK",
        );
        let figures = [("errors", 1.0), ("failed", 1.0), ("passed", 3.0), ("skipped", 2.0)];
        assert_eq!(counts.figures().iter().collect::<Vec<_>>(), figures);
        assert_eq!(counts.not_passed, ["test_b (t.T.test_b)", "test_a (t.T.test_a)"]);
    }

    #[test]
    fn unittest_is_conclusive_only_if_it_ran_a_test_to_the_end() {
        for log in ["ERROR: retrying (once)\nRan 2 tests in 0.100s\n\nOK (skipped=1)", "OK", "FAILED"] {
            assert!(read(log).is_conclusive(), "{log}");
        }
        for log in [
            "Ran 0 tests in 0.000s\n\nOK",
            "Ran 0 tests in 0.000s\n\nNO TESTS RAN",
            "Ran 2 tests in 0.000s\n\nOK (skipped=2)",
            "Ran 2 tests in 0.000s",
        ] {
            assert!(!read(log).is_conclusive(), "{log}");
        }
    }

    const CARGO_EMPTY: &str = "test result: ok. 0 passed; 0 failed; 0 ignored; 0 measured; 0 filtered out";

    #[test]
    fn the_counts_and_failed_names_of_cargo_and_ctest_are_read() {
        for log in [
            "test a::b ... FAILED\ntest result: FAILED. 2 passed; 1 failed; 0 ignored; 0 measured; 0 filtered out",
            "67% tests passed, 1 tests failed out of 3\n\nThe following tests FAILED:\n\t  2 - a::b (Failed)",
        ] {
            let counts = read(log);
            let figures = [("errors", 0.0), ("failed", 1.0), ("passed", 2.0), ("skipped", 0.0)];
            assert_eq!(counts.figures().iter().collect::<Vec<_>>(), figures, "{log}");
            assert_eq!(counts.not_passed, ["a::b"], "{log}");
        }
    }

    #[test]
    fn cargo_and_ctest_are_conclusive_only_if_they_ran_a_test_to_the_end() {
        let good = CARGO_EMPTY.replace("0 passed", "4 passed");
        for (log, expected) in [
            (format!("{good}\n{CARGO_EMPTY}"), true),
            ("100% tests passed, 0 tests failed out of 3".to_owned(), true),
            (CARGO_EMPTY.to_owned(), false),
            (format!("{good}\nerror: test failed, to rerun pass `--test it`"), false),
            ("error: could not compile `x` (lib test) due to 1 previous error".to_owned(), false),
            (good.replace("0 failed", "*** failed"), false),
            ("No tests were found!!!".to_owned(), false),
        ] {
            assert_eq!(read(&log).is_conclusive(), expected, "{log}");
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
