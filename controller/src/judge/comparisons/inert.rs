//! Looks at a variant whose setting changed no output. If it moved time or memory, that is its result. If nothing moved,
//! the setting may never have reached the model.

use std::collections::HashMap;

use indexmap::IndexMap;
use valctl_proto::job::{Job, Launch, Variant};

use super::movement::Movement;
use crate::judge::outputs::patterns::content;
use crate::judge::{Judge, Remarks};
use crate::model::{FindingKind, Subject, VariantResult};
use crate::plan::{BaselineSource, Expect};
use crate::text::{count, listing};

/// Programs that run the one which their first argument names.
const INTERPRETERS: [&str; 8] = ["python", "sh", "bash", "env", "uv", "run", "node", "torchrun"];

/// The name of what runs, without its settings.
fn program(launch: &Launch) -> Option<String> {
    if let Some(line) = launch.container() {
        return Some(line.image);
    }
    let words = launch.shown();
    let operands = words.iter().filter(|word| !word.starts_with('-') && !word.contains('='));
    let is_interpreter =
        |name: &str| INTERPRETERS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'));
    operands.filter_map(|word| word.rsplit('/').next()).find(|name| !is_interpreter(name)).map(str::to_owned)
}

/// Equal outputs from two programs are parity, which is the best result there is.
fn is_one_program(ours: &Variant, theirs: &Variant) -> bool {
    let programs =
        |variant: &Variant| (variant.server.is_some(), variant.url().cloned(), variant.launches().next().map(program));
    programs(ours) == programs(theirs)
}

/// How many pairs there are, if all are equal, with the cases that they are in.
fn equal_pairs<'a>(parent: &VariantResult, child: &'a VariantResult) -> Option<(usize, Vec<&'a str>)> {
    let mut pairs = 0;
    let mut cases = Vec::new();
    for (ours, theirs) in child.cases.iter().filter_map(|case| Some((case, parent.case(&case.name)?))) {
        // A setting that makes requests fail, or stops them failing, has had an effect.
        if (ours.failed > 0) != (theirs.failed > 0) {
            return None;
        }
        let known: HashMap<_, _> =
            theirs.measured().filter_map(|sample| Some(((sample.asked(), sample.seed), content(sample)?))).collect();
        for sample in ours.measured() {
            let Some(found) = content(sample) else { continue };
            let Some(expected) = known.get(&(sample.asked(), sample.seed)) else { continue };
            if found != *expected {
                return None;
            }
            pairs += 1;
            cases.push(ours.name.as_str());
        }
    }
    (pairs > 0).then_some((pairs, cases))
}

impl Judge<'_> {
    /// Whether the baseline is the candidate's program, so that only a setting sets them apart. Files from elsewhere
    /// have no known program, and an earlier run of the same command is meant to be equal.
    fn differs_by_a_setting(&self, candidate: &str, baseline: &BaselineSource) -> bool {
        let job = &self.plan().job;
        let Some(ours) = job.variant(candidate) else { return false };
        // A change to the code is hoped to leave the outputs alone.
        let commit = |job: &Job, name: &str| job.commit_of_variant(name).map(|commit| commit.hash.clone());
        let is_one_commit = |other: &Job, name: &str| commit(job, candidate) == commit(other, name);
        match baseline {
            BaselineSource::Variant(name) => {
                job.variant(name).is_some_and(|theirs| is_one_program(ours, theirs)) && is_one_commit(job, name)
            }
            BaselineSource::Run { run, variant } => {
                let earlier =
                    self.inputs.named_runs.get(run).filter(|earlier| is_one_commit(&earlier.plan.job, variant));
                let theirs = earlier.and_then(|earlier| earlier.plan.job.variant(variant));
                theirs.is_some_and(|theirs| {
                    is_one_program(ours, theirs) && ours.launches().next() != theirs.launches().next()
                })
            }
            BaselineSource::Latest { .. } | BaselineSource::Folder { .. } | BaselineSource::Manifest { .. } => false,
        }
    }

    /// Whether a `[[compare]]` of the two, either way round, expects the same outputs in this case.
    fn is_expected_to_be_equal(&self, variant: &str, baseline: &BaselineSource, case: &str) -> bool {
        let mirrored = BaselineSource::Variant(variant.to_owned());
        self.plan().rules.compares.iter().any(|compare| {
            let has_these_sides = (compare.candidate == variant && compare.baseline == *baseline)
                || (compare.candidate == baseline.label() && compare.baseline == mirrored);
            has_these_sides && compare.expect == Some(Expect::Same) && compare.cases.iter().any(|own| own == case)
        })
    }

    /// Holds the variant against its `from` parent and its baselines. Gives what it gains or loses against the first
    /// of them that has the same outputs.
    pub fn same_output(
        &self,
        variant: &VariantResult,
        variants: &[VariantResult],
        remarks: &mut Remarks,
    ) -> Option<String> {
        let rules = &self.plan().rules;
        let parent =
            rules.variants.get(&variant.name).and_then(|rules| rules.parent.clone()).map(BaselineSource::Variant);
        let compares = rules.compares.iter().filter(|compare| compare.candidate == variant.name);
        let baselines = parent.iter().chain(compares.map(|compare| &compare.baseline));
        let baselines: IndexMap<String, &BaselineSource> = baselines.map(|source| (source.label(), source)).collect();

        let mut result = None;
        for (label, baseline) in baselines {
            let theirs = match baseline {
                BaselineSource::Variant(name) => {
                    let resumed = self.inputs.resumed.iter().flat_map(|run| &run.variants);
                    variants.iter().chain(resumed).find(|other| other.name == *name)
                }
                BaselineSource::Run { run, variant } => {
                    self.inputs.named_runs.get(run).and_then(|earlier| earlier.result.variant(variant))
                }
                _ => None,
            };
            let Some(theirs) = theirs else { continue };
            let Some((pairs, cases)) = equal_pairs(theirs, variant) else { continue };
            let movement = Movement::between(variant, theirs, self.starts(&variant.name, baseline));
            if !movement.changes.is_empty() {
                result.get_or_insert(format!("the same output as `{label}`, and {}", listing(&movement.changes)));
            }
            let is_expected = cases.iter().all(|case| self.is_expected_to_be_equal(&variant.name, baseline, case));
            if !movement.has_moved && !is_expected && self.differs_by_a_setting(&variant.name, baseline) {
                let steady = match &movement.steady[..] {
                    [] => "time and memory were not measured on both".to_owned(),
                    steady => format!("{} did not move", listing(steady)),
                };
                let pairs = count(pairs, "pair");
                let message = format!(
                    "its outputs equal those of {label} ({pairs}), so what sets it apart may have had no effect; {steady}"
                );
                remarks.find(Subject::variant(&variant.name), FindingKind::InertVariant, message);
            }
        }
        result
    }
}
