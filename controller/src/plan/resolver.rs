//! The state of resolving a plan: what is resolved so far, and every problem found on the way. The files beside this
//! one add a method for each part of a plan.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use valctl_proto::word::Word;

use super::raw::RawPlan;
use super::weight::MAX_WEIGHT;
use super::{Overrides, Purpose, Rules, Upload};
use crate::document::{At, Problem};

const MAX_PROBLEMS: usize = 1000;
const MAX_WARNINGS: usize = 20;
const TOO_HEAVY: &str = "with each cell and variant written out, this plan is over the limit of 128 MiB; split it, or \
    move long texts to files";

pub struct Resolver<'a> {
    pub raw: &'a RawPlan,
    pub dir: PathBuf,
    pub overrides: &'a Overrides,
    pub purpose: Purpose,
    pub rules: Rules,
    pub files: Vec<Upload>,
    pub host_prompts: BTreeMap<String, Word>,
    pub uploaded_bytes: u64,
    pub(super) used_vars: BTreeSet<String>,
    /// The vars that `[source]` uses. All variants share its builds.
    pub(super) source_vars: BTreeSet<String>,
    pub(super) problems: Vec<Problem>,
    pub(super) warnings: Vec<String>,
    weight: usize,
    /// Each `extract` pattern that has been checked, with its metric's name.
    pub(super) patterns_seen: BTreeSet<(String, String)>,
    /// The variables of `secret_env` and of every `api_key_env`.
    pub secrets: BTreeSet<String>,
}

fn secret_names(raw: &RawPlan) -> BTreeSet<String> {
    let keys = raw.variant.iter().map(|variant| &variant.api_key_env).chain([&raw.serve.api_key_env]).flatten();
    let of_builds = raw.source.iter().flat_map(|source| &source.secret_env);
    raw.secret_env.iter().chain(keys).chain(of_builds).map(|name| name.trim().to_owned()).collect()
}

impl<'a> Resolver<'a> {
    pub fn new(raw: &'a RawPlan, dir: PathBuf, overrides: &'a Overrides, purpose: Purpose) -> Self {
        Resolver {
            raw,
            dir,
            overrides,
            purpose,
            rules: Rules::default(),
            files: Vec::new(),
            host_prompts: BTreeMap::new(),
            uploaded_bytes: 0,
            used_vars: BTreeSet::new(),
            source_vars: BTreeSet::new(),
            problems: Vec::new(),
            warnings: Vec::new(),
            weight: 0,
            patterns_seen: BTreeSet::new(),
            secrets: secret_names(raw),
        }
    }

    pub fn problem(&mut self, at: &At, message: impl Into<String>) {
        let problem = Problem { at: at.clone(), message: message.into() };
        if self.problems.len() < MAX_PROBLEMS && !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    /// Counts something that has been copied into the resolved plan.
    pub fn carry(&mut self, weight: usize, at: &At) {
        let was_too_heavy = self.is_too_heavy();
        self.weight += weight;
        if self.is_too_heavy() && !was_too_heavy {
            self.problem(at, TOO_HEAVY);
        }
    }

    pub fn is_too_heavy(&self) -> bool {
        self.weight > MAX_WEIGHT
    }

    /// Once a plan is too heavy, resolving skips work, so any later problem only follows from that one.
    pub fn drop_problems_after_too_heavy(&mut self) {
        if self.is_too_heavy() {
            let index = self.problems.iter().position(|found| found.message == TOO_HEAVY).unwrap_or(0);
            self.problems.truncate(index + 1);
        }
    }

    pub fn warn(&mut self, message: String) {
        if self.warnings.len() < MAX_WARNINGS && !self.warnings.contains(&message) {
            self.warnings.push(message);
        }
    }

    /// Returns the value, or notes the problem and returns a default so that resolving can find the other problems.
    pub fn or_problem<T: Default>(&mut self, at: &At, result: Result<T, String>) -> T {
        result.unwrap_or_else(|message| {
            self.problem(at, message);
            T::default()
        })
    }
}
