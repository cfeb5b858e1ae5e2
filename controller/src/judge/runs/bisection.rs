//! Narrows a history down to its first bad commit.

use std::collections::HashMap;

use serde::Serialize;
use valctl_proto::source::Commit;

use crate::model::{RunResult, Subject, VariantResult, Verdict};

/// What a run says of the commit that it tested.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Mark {
    Good,
    Bad,
    Skipped,
}

impl Mark {
    /// A variant with a `rev` of its own is the same in every run, so its own fault says nothing of this commit.
    pub fn of(run: &RunResult) -> Self {
        let mut pinned =
            run.variants.iter().filter(|variant| variant.revision.as_ref().is_some_and(|own| own.rev.is_some()));
        match run.verdict {
            Some(Verdict::Pass) => Mark::Good,
            _ if run.has_failed_build() => Mark::Skipped,
            _ if pinned.any(|variant| fails_by_itself(run, variant)) => Mark::Skipped,
            Some(Verdict::Fail) => Mark::Bad,
            _ => Mark::Skipped,
        }
    }
}

fn fails_by_itself(run: &RunResult, variant: &VariantResult) -> bool {
    let is_about_it = |subject: &Subject| subject.variant.as_ref() == Some(&variant.name);
    let mut errors = variant.cases.iter().flat_map(|case| case.errors()).chain(&variant.error);
    let mut own_checks = run.checks.iter().filter(|check| check.baseline.is_none() && is_about_it(&check.subject));
    errors.any(|error| !error.allowed)
        || own_checks.any(|check| check.outcome == Verdict::Fail)
        || run.findings.iter().any(|found| found.fails() && is_about_it(&found.subject))
}

pub struct Bisection {
    /// Children before parents. The first is the bad end, and the good end is not among them.
    commits: Vec<Commit>,
    /// Each commit's parents, by their places in `commits`.
    parents: Vec<Vec<usize>>,
    is_suspect: Vec<bool>,
    is_tested: Vec<bool>,
}

impl Bisection {
    pub fn new(commits: Vec<Commit>) -> Self {
        let places: HashMap<&String, usize> =
            commits.iter().enumerate().map(|(place, commit)| (&commit.hash, place)).collect();
        let parents_of = |commit: &Commit| commit.parents.iter().filter_map(|hash| places.get(hash).copied()).collect();
        let parents = commits.iter().map(parents_of).collect();
        let is_tested = (0..commits.len()).map(|place| place == 0).collect();
        Bisection { is_suspect: vec![true; commits.len()], commits, parents, is_tested }
    }

    /// For each commit, whether it is this one or comes before it.
    fn leading_to(&self, place: usize) -> Vec<bool> {
        let mut leads = vec![false; self.commits.len()];
        leads[place] = true;
        for child in place..leads.len() {
            for &parent in &self.parents[child] {
                leads[parent] |= leads[child];
            }
        }
        leads
    }

    fn untested(&self) -> Vec<usize> {
        (0..self.commits.len()).filter(|&place| self.is_suspect[place] && !self.is_tested[place]).collect()
    }

    /// About how many more runs it takes.
    pub fn runs_left(&self) -> u32 {
        (self.untested().len() + 1).next_power_of_two().ilog2()
    }

    /// The commit that halves those which can still be tested, whichever way it turns out.
    pub fn next(&self) -> Option<&Commit> {
        let untested = self.untested();
        let imbalance = |place: &&usize| {
            let leads = self.leading_to(**place);
            (2 * untested.iter().filter(|&&other| leads[other]).count()).abs_diff(untested.len() + 1)
        };
        untested.iter().min_by_key(imbalance).map(|&place| &self.commits[place])
    }

    pub fn mark(&mut self, hash: &str, mark: Mark) {
        let Some(place) = self.commits.iter().position(|commit| commit.hash == hash) else { return };
        self.is_tested[place] = true;
        for (other, leads) in self.leading_to(place).into_iter().enumerate() {
            match mark {
                Mark::Good => self.is_suspect[other] &= !leads,
                Mark::Bad => self.is_suspect[other] &= leads,
                Mark::Skipped => {}
            }
        }
    }

    /// The commits that could be the first bad one, newest first. The first of them is known to be bad.
    pub fn candidates(&self) -> Vec<&Commit> {
        self.commits
            .iter()
            .zip(&self.is_suspect)
            .filter(|(_, is_suspect)| **is_suspect)
            .map(|(commit, _)| commit)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Commit 0 is the good end. `parents` gives those of commit 1, 2 and so on.
    fn history(parents: &[Vec<usize>]) -> Bisection {
        let commit = |(index, parents): (usize, &Vec<usize>)| Commit {
            hash: (index + 1).to_string(),
            parents: parents.iter().map(usize::to_string).collect(),
            ..Commit::default()
        };
        Bisection::new(parents.iter().enumerate().rev().map(commit).collect())
    }

    /// The candidates that are left, and the number of runs between the ends.
    fn bisect(mut bisection: Bisection, mark: impl Fn(usize) -> Mark) -> (Vec<usize>, usize) {
        let mut runs = 0;
        while let Some(hash) = bisection.next().map(|commit| commit.hash.clone()) {
            bisection.mark(&hash, mark(hash.parse().unwrap()));
            runs += 1;
        }
        (bisection.candidates().iter().map(|commit| commit.hash.parse().unwrap()).collect(), runs)
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn of_64_commits_with_two_broken_it_takes_eight_runs_between_the_ends(culprit in 1usize..64, broken in [1usize..63, 1..63]) {
            let line = history(&Vec::from_iter((0..63).map(|parent| vec![parent])));
            let mark = |commit| match commit {
                _ if broken.contains(&commit) => Mark::Skipped,
                _ if commit >= culprit => Mark::Bad,
                _ => Mark::Good,
            };
            let (candidates, runs) = bisect(line, mark);
            prop_assert!(runs <= 8 && candidates.contains(&culprit));
            prop_assert!(candidates[1..].iter().all(|commit| broken.contains(commit)));
        }

        #[test]
        fn the_culprit_is_found_on_any_branch(forks in prop::collection::vec(any::<prop::sample::Index>(), 1..40), culprit in any::<prop::sample::Index>()) {
            let mut parents: Vec<Vec<usize>> = forks.iter().enumerate().map(|(index, fork)| vec![fork.index(index + 1)]).collect();
            parents.push((1..=forks.len()).collect());
            let culprit = 1 + culprit.index(parents.len());
            let mut is_bad = vec![false];
            for (index, own) in parents.iter().enumerate() {
                is_bad.push(index + 1 == culprit || own.iter().any(|&parent| is_bad[parent]));
            }
            let (candidates, _) = bisect(history(&parents), |commit| if is_bad[commit] { Mark::Bad } else { Mark::Good });
            prop_assert_eq!(candidates, [culprit]);
        }
    }
}
