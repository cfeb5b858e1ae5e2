//! Finds a variant whose setting changed no output, and so may never have reached the model.

use std::collections::HashMap;

use indexmap::IndexMap;
use valctl_proto::job::{Job, Launch, Variant};
use valctl_proto::metric;

use crate::judge::outputs::patterns::content;
use crate::judge::{Judge, Remarks};
use crate::model::{Comparison, FindingKind, Pairing, Subject, VariantResult};
use crate::plan::{BaselineSource, Expect};
use crate::text::{count, listing};

/// A smaller change in time or memory is not called a change.
const MOVED: f64 = 0.03;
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
    let (mut pairs, mut cases) = (0, Vec::new());
    for (ours, theirs) in child.cases.iter().filter_map(|case| Some((case, parent.case(&case.name)?))) {
        let known: HashMap<_, _> =
            theirs.measured().filter_map(|sample| Some(((&sample.prompt, sample.seed), content(sample)?))).collect();
        for (found, expected) in
            ours.measured().filter_map(|sample| content(sample).zip(known.get(&(&sample.prompt, sample.seed))))
        {
            (found == *expected).then_some(())?;
            pairs += 1;
            cases.push(ours.name.as_str());
        }
    }
    (pairs > 0).then_some((pairs, cases))
}

/// Says of each ratio whether it is far enough from 1.
fn movement(ratios: [(&str, Option<f64>); 3]) -> String {
    let said = |(what, ratio): (&str, Option<f64>)| {
        ratio.map(|ratio| {
            if (ratio - 1.0).abs() <= MOVED {
                format!("{what} did not move")
            } else {
                format!("{what} moved by {:+.0}%", 100.0 * (ratio - 1.0))
            }
        })
    };
    let parts: Vec<String> = ratios.into_iter().filter_map(said).collect();
    if parts.is_empty() { "time and memory were not measured on both".into() } else { listing(&parts) }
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

    pub fn inert(
        &self,
        variant: &VariantResult,
        variants: &[VariantResult],
        comparisons: &[Comparison],
        remarks: &mut Remarks,
    ) {
        let rules = &self.plan().rules;
        let own = || rules.compares.iter().filter(|compare| compare.candidate == variant.name);
        let hoped = |baseline: &str, case: &str| {
            let mirrored = rules.compares.iter().filter(|compare| {
                compare.candidate == baseline && compare.baseline == BaselineSource::Variant(variant.name.clone())
            });
            let mut covering = own().filter(|compare| compare.baseline.label() == baseline).chain(mirrored);
            covering.any(|compare| {
                compare.expect == Some(Expect::Same) && compare.cases.iter().any(|covered| covered == case)
            })
        };
        let mut suspects = IndexMap::new();
        let parent = rules
            .variants
            .get(&variant.name)
            .and_then(|rules| variants.iter().find(|other| Some(&other.name) == rules.parent.as_ref()))
            .filter(|parent| self.differs_by_a_setting(&variant.name, &BaselineSource::Variant(parent.name.clone())));
        if let Some((parent, (pairs, cases))) = parent.and_then(|parent| Some((parent, equal_pairs(parent, variant)?)))
        {
            let ratio = |name: &str| {
                let both = variant
                    .cases
                    .iter()
                    .filter_map(|case| case.metrics.get(name).zip(parent.case(&case.name)?.metrics.get(name)));
                both.reduce(|a, b| (a.0 + b.0, a.1 + b.1))
                    .map(|(ours, theirs)| ours / theirs)
                    .filter(|ratio| ratio.is_finite())
            };
            let time = ratio(metric::LATENCY_P50_S).or(ratio(metric::WALL_P50_S));
            suspects.insert(
                parent.name.clone(),
                (pairs, cases, [time, ratio(metric::VRAM_PEAK_MIB), ratio(metric::SERVER_PEAK_MIB)]),
            );
        }
        let alike = own().filter(|compare| self.differs_by_a_setting(&variant.name, &compare.baseline));
        for baseline in alike.map(|compare| compare.baseline.label()) {
            let rows: Vec<&Comparison> = comparisons
                .iter()
                .filter(|row| {
                    row.candidate == variant.name && row.baseline == baseline && row.status == Pairing::Compared
                })
                .collect();
            if !rows.is_empty() && rows.iter().all(|row| row.identical) {
                let ratios = [metric::LATENCY_RATIO, metric::VRAM_RATIO, metric::SERVER_PEAK_RATIO]
                    .map(|name| rows[0].metrics.get(name));
                suspects.entry(baseline).or_insert((
                    rows.len(),
                    rows.iter().filter_map(|row| row.case.as_deref()).collect(),
                    ratios,
                ));
            }
        }
        for (other, (pairs, _, [time, card, server])) in
            suspects.iter().filter(|(other, (_, cases, _))| !cases.iter().all(|case| hoped(other, case)))
        {
            let moved = movement([("time", *time), ("the card's peak", *card), ("the server's peak", *server)]);
            let message = format!(
                "its outputs equal those of {other} ({}), so what sets it apart may have had no effect; {moved}",
                count(*pairs, "pair")
            );
            remarks.find(Subject::variant(&variant.name), FindingKind::InertVariant, message);
        }
    }
}
