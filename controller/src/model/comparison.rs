//! A case against the same case of a baseline: the figures of the whole, and each pair of outputs.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use valctl_media::Channels;
use valctl_proto::event::Medium;

use super::{Change, Difference, Figures, Flip, Revision, Subject, TurnComparison, Verdict};

#[derive(Clone, Debug, Default)]
pub struct CaseComparison {
    /// Ratios, and what is pooled over the pairs.
    pub figures: Figures,
    /// The 95% intervals of those figures.
    pub intervals: BTreeMap<String, [f64; 2]>,
    pub notes: Vec<String>,
    pub flips: Vec<Flip>,
    /// The figures before and after, for a run with rounds or revisions.
    pub changes: Vec<Change>,
    pub baseline_revision: Option<Revision>,
    pub turns: Vec<TurnComparison>,
    /// There is always at least one pair. Where the candidate gave no output, one pair says so.
    pub pairs: Vec<Pair>,
}

impl CaseComparison {
    pub fn candidate(&self) -> &str {
        &self.pairs[0].candidate
    }

    pub fn baseline(&self) -> &str {
        &self.pairs[0].baseline
    }

    /// The case's name, which is empty for files that no run made.
    pub fn case(&self) -> &str {
        self.pairs[0].case.as_deref().unwrap_or_default()
    }

    /// The candidate's case.
    pub fn subject(&self) -> Subject {
        self.pairs[0].subject().sample(None)
    }

    pub fn compared(&self) -> impl Iterator<Item = &Pair> {
        self.pairs.iter().filter(|pair| pair.status == Pairing::Compared)
    }

    /// JSON and CSV give the case's figures with each pair that has a counterpart, or else with the first.
    pub fn is_repeated_in(&self, index: usize) -> bool {
        self.pairs[index].is_paired() || (index == 0 && !self.pairs.iter().any(Pair::is_paired))
    }

    /// The rows that JSON has for this comparison.
    pub fn rows(&self) -> impl Iterator<Item = Row> {
        let first = self.pairs.iter().position(Pair::is_paired).unwrap_or(0);
        self.pairs.iter().enumerate().map(move |(index, pair)| {
            let mut row = Row { pair: pair.clone(), ..Row::default() };
            if self.is_repeated_in(index) {
                row.pair.metrics.merge(&self.figures);
                row.pair.notes.extend(self.notes.iter().cloned());
                row.intervals.clone_from(&self.intervals);
            }
            if index == first {
                row.flips.clone_from(&self.flips);
                row.turns.clone_from(&self.turns);
                row.changes.clone_from(&self.changes);
                row.baseline_revision.clone_from(&self.baseline_revision);
            }
            row
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pairing {
    #[default]
    Compared,
    /// One side failed.
    NotCompared,
    /// There should have been a usable baseline.
    MissingBaseline,
}

/// An output and its baseline.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Pair {
    pub baseline: String,
    pub baseline_source: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline_run: Option<i64>,
    pub candidate: String,
    pub case: Option<String>,
    pub sample: Option<u64>,
    pub seed: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversation: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn: Option<u32>,
    pub output: usize,
    /// The baseline's sample, if the baseline is a variant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline_sample: Option<u64>,
    pub status: Pairing,
    /// The pair's verdict, if a plan judges it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    pub medium: Option<Medium>,
    pub channels: Option<Channels>,
    pub identical: bool,
    pub metrics: Figures,
    pub notes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub difference: Option<Box<Difference>>,
    pub baseline_path: Option<PathBuf>,
    pub candidate_path: Option<PathBuf>,
}

impl Pair {
    /// The candidate's sample.
    pub fn subject(&self) -> Subject {
        Subject { variant: Some(self.candidate.clone()), case: self.case.clone(), sample: self.sample, step: None }
    }

    /// Whether the baseline has a counterpart: an output or, for a client that writes no file, a sample.
    pub fn is_paired(&self) -> bool {
        self.baseline_path.is_some() || self.baseline_sample.is_some()
    }
}

/// A pair, with what holds for its whole case.
#[derive(Default, Serialize, Deserialize)]
pub struct Row {
    #[serde(flatten)]
    pub pair: Pair,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    intervals: BTreeMap<String, [f64; 2]>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    flips: Vec<Flip>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    turns: Vec<TurnComparison>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    changes: Vec<Change>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    baseline_revision: Option<Revision>,
}

/// Writes comparisons as one list of rows, and reads them back from it.
pub mod as_rows {
    use serde::{Deserialize, Deserializer, Serializer};
    use valctl_proto::metric::{self, Level};

    use super::{CaseComparison, Figures, Pair, Row};

    pub fn serialize<S: Serializer>(comparisons: &[CaseComparison], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(comparisons.iter().flat_map(CaseComparison::rows))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<CaseComparison>, D::Error> {
        let mut comparisons: Vec<CaseComparison> = Vec::new();
        for mut row in Vec::<Row>::deserialize(deserializer)? {
            if !comparisons.last().is_some_and(|last| goes_on(&last.pairs, &row.pair)) {
                comparisons.push(CaseComparison::default());
            }
            let comparison = comparisons.last_mut().expect("one was just added");
            for name in figures_of_the_case(&row.pair.metrics) {
                comparison.figures.set(&name, row.pair.metrics.get(&name));
                row.pair.metrics.remove(&name);
            }
            comparison.intervals.extend(row.intervals);
            comparison.flips.extend(row.flips);
            comparison.turns.extend(row.turns);
            comparison.changes.extend(row.changes);
            comparison.baseline_revision = comparison.baseline_revision.take().or(row.baseline_revision);
            comparison.pairs.push(row.pair);
        }
        Ok(comparisons)
    }

    /// Whether `next` belongs to the same comparison as `earlier`.
    /// Two `[[compare]]` tables can have the same sides, and the second then begins with the same output as the first.
    fn goes_on(earlier: &[Pair], next: &Pair) -> bool {
        let first = &earlier[0];
        let has_the_same_sides =
            (&first.candidate, &first.baseline, &first.case) == (&next.candidate, &next.baseline, &next.case);
        let begins_again = next.sample.is_some() && (first.sample, first.output) == (next.sample, next.output);
        has_the_same_sides && !begins_again
    }

    /// The names of the figures in a row that belong to its whole case.
    /// Among a plan's own metrics, those are the means of a scorer's figures and the ratios of a client's.
    fn figures_of_the_case(figures: &Figures) -> Vec<String> {
        let has = |name: &str| figures.get(name).is_some();
        let is_of_the_case = |name: &&str| match metric::find(name) {
            Some(known) => known.levels.contains(&Level::Comparison),
            None if name.strip_suffix("_mean").is_some_and(has) => true,
            None => name.ends_with("_ratio") && !has(&format!("{name}_mean")),
        };
        figures.iter().map(|(name, _)| name).filter(is_of_the_case).map(String::from).collect()
    }
}
