//! What a bisection has found, with the evidence on both sides.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::{Value, json};
use valctl_proto::source::{Commit, short};

use super::{Block, terminal};
use crate::judge::runs::bisection::Mark;
use crate::model::{RunResult, Verdict};
use crate::text::{Table, brief, count};

const LINES_OF_EVIDENCE: usize = 5;

/// A commit that a run has tested.
#[derive(Serialize)]
pub struct Tested {
    commit: String,
    subject: String,
    run: i64,
    pub mark: Mark,
    /// Why it did not pass, or the limits that it met.
    evidence: Vec<String>,
    /// The names of the findings, limits and kinds of error that failed it.
    #[serde(skip)]
    faults: BTreeSet<String>,
}

impl Tested {
    pub fn new(commit: &Commit, run: &RunResult) -> Self {
        let mark = Mark::of(run);
        let mut evidence = match mark {
            Mark::Good => {
                run.checks.iter().map(|check| format!("{}: {}", check.subject.label(), check.text())).collect()
            }
            Mark::Bad | Mark::Skipped => run.why.clone(),
        };
        evidence.truncate(LINES_OF_EVIDENCE);
        if mark == Mark::Good {
            let samples: u64 = run.cases().map(|(_, case)| case.succeeded).sum();
            evidence.push(format!(
                "nothing failed in {} and {}",
                count(samples as usize, "sample"),
                count(run.steps.len(), "step")
            ));
        }
        let findings = run.findings.iter().filter(|found| found.fails()).map(|found| found.kind.to_string());
        let limits = run.checks.iter().filter(|check| check.outcome == Verdict::Fail).map(|check| check.metric.clone());
        let errors =
            run.errors().into_iter().filter(|(_, error)| !error.allowed).map(|(_, error)| error.kind.to_string());
        let faults = findings.chain(limits).chain(errors).collect();
        Tested { commit: commit.hash.clone(), subject: commit.subject.clone(), run: run.id, mark, evidence, faults }
    }

    fn blocks(&self, title: &str) -> [Block; 2] {
        let heading = format!("{title}, {} \"{}\" (run {}):", short(&self.commit), brief(&self.subject, 100), self.run);
        [Block::Paragraph(heading), Block::Bullets(self.evidence.iter().map(|line| format!("  {line}")).collect())]
    }
}

/// Where a bisection ended.
pub struct Conclusion<'a> {
    /// The commits that may be the first bad one, newest first. There are none if an end was not what it was said to
    /// be.
    pub candidates: Vec<&'a Commit>,
    /// The tested commits in order: the good end, the bad end, then the others.
    pub tested: &'a [Tested],
}

impl Conclusion<'_> {
    pub fn first_bad(&self) -> Option<&Commit> {
        match self.candidates[..] {
            [only] => Some(only),
            _ => None,
        }
    }

    pub fn json(&self) -> Value {
        json!({
            "first_bad": self.first_bad().map(|commit| &commit.hash),
            "subject": self.first_bad().map(|commit| &commit.subject),
            "candidates": Vec::from_iter(self.candidates.iter().map(|commit| &commit.hash)),
            "message": self.headline(),
            "tested": self.tested,
        })
    }

    fn tested(&self, hash: &str) -> Option<&Tested> {
        self.tested.iter().find(|tested| tested.commit == hash)
    }

    /// A good commit to show beside the bad one: a candidate's parent, or else the last that was tested.
    fn last_good(&self) -> Option<&Tested> {
        if self.candidates.is_empty() {
            return None;
        }
        let parents = self.candidates.iter().flat_map(|commit| &commit.parents).filter_map(|hash| self.tested(hash));
        parents.chain(self.tested.iter().rev()).find(|tested| tested.mark == Mark::Good)
    }

    fn headline(&self) -> String {
        let mut headline = match (&self.candidates[..], self.tested) {
            ([], [_]) => return "The good end does not pass, so nothing was bisected.".into(),
            ([], [_, bad]) if bad.mark == Mark::Good => return "The bad end passes, so nothing was bisected.".into(),
            ([], _) => return "The bad end gives no clear failure, so nothing was bisected.".into(),
            ([only], _) => format!("The first bad commit is {} \"{}\".", only.hash, brief(&only.subject, 200)),
            (several, _) => {
                format!("The first bad commit is one of {}, as all but the newest were skipped.", several.len())
            }
        };
        let sides = self.tested(&self.candidates[0].hash).zip(self.tested.get(1));
        if sides.is_some_and(|(found, end)| found.faults.is_disjoint(&end.faults)) {
            headline += " It fails in another way than the bad end does, so that fault may have come in later.";
        }
        headline
    }

    pub fn text(&self) -> String {
        let mut table = Table::new(["commit", "run", "mark", "subject"]);
        for Tested { commit, run, mark, subject, .. } in self.tested {
            table.row([short(commit).to_owned(), run.to_string(), mark.to_string(), brief(subject, 60)]);
        }
        let mut blocks = vec![Block::Table(table), Block::Paragraph(self.headline())];
        for commit in &self.candidates {
            let Some(tested) = self.tested(&commit.hash) else { continue };
            blocks.extend(tested.blocks(if tested.mark == Mark::Bad { "Bad" } else { "Skipped" }));
        }
        match self.last_good() {
            Some(good) => blocks.extend(good.blocks("Good")),
            None => blocks.extend(self.tested.last().into_iter().flat_map(|end| end.blocks("That end"))),
        }
        terminal::render(blocks, crate::terminal::width())
    }
}
