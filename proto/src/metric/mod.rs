//! What each metric means. The host reports figures under these names, and plans, limits and views look them up here.

mod table;

use std::borrow::Cow;
use std::sync::LazyLock;

use crate::file_type::Medium;
pub use table::*;

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Metric {
    pub name: Cow<'static, str>,
    pub unit: Unit,
    pub levels: &'static [Level],
    pub better: Better,
    pub sensitivity: Sensitivity,
    /// Only the kinds of case that make one of these have it. Empty for a metric that every kind has.
    pub media: &'static [Medium],
    pub aggregate: Aggregate,
    pub tags: &'static [Tag],
    pub meaning: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Unit {
    #[strum(to_string = "s")]
    Seconds,
    #[strum(to_string = "MiB")]
    Mib,
    #[strum(to_string = "dB")]
    Decibels,
    #[strum(to_string = "J")]
    Joules,
    #[strum(to_string = "a second")]
    PerSecond,
    #[strum(to_string = "requests a second")]
    Rps,
    #[strum(to_string = "ratio")]
    Ratio,
    /// A similarity or a distance, whose fourth decimal matters.
    #[strum(to_string = "score")]
    Score,
    #[strum(to_string = "number")]
    Number,
}

/// What has the figure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Level {
    Step,
    Variant,
    Case,
    Sample,
    /// An output and its baseline.
    Pair,
    /// A case and the baseline's same case, or all the cases of a `[[compare]]`.
    Comparison,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Better {
    Lower,
    Higher,
    #[strum(to_string = "")]
    Neither,
}

/// The class of a figure, by which the workstation knows the doubts that bear on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sensitivity {
    /// Times, rates and capacity.
    Time,
    Memory,
    /// How well valctl kept to a `rate`.
    Arrivals,
    Errors,
    /// It does not depend on the host or the load.
    Steady,
}

/// How a case's figure follows from those of its successful samples, or a comparison's from two cases'.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Aggregate {
    /// It is measured or counted as it is.
    Direct,
    /// Over the samples that have the figure.
    Mean(&'static str),
    /// Absent unless every sample has the figure, as a mean without some of them would misstate the work.
    MeanOfAll(&'static str),
    Percentile(&'static str, u8),
    Peak(&'static str),
    /// Absent unless the card was read during every request, the failed ones included.
    PeakOfAll(&'static str),
    /// The total of the first, divided by the total of the second.
    Share(&'static str, &'static str),
    TotalPerSecond(&'static str),
    OutputsPerSecond(Medium),
    RequestsPerSecond,
    /// The candidate's figure for a case, divided by the baseline's.
    RatioOf(&'static str),
    /// Over all of a case's prompts, with an interval. It names the metric that counts what it is taken over.
    Pooled(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    /// A plan cannot put a limit on it.
    NoLimit,
    /// It is read from an output's file, so only the samples whose outputs were kept have it.
    FromFile,
    /// A case has its mean and percentiles, as `NAME_mean_s`, `NAME_p50_s`, `NAME_p95_s` and `NAME_p99_s`.
    Statistics,
    /// A failed sample keeps it.
    EvenIfFailed,
    /// Tables of all figures show it.
    Column,
    /// It is one of the few figures that the first table of cases shows.
    Main,
    /// It says nothing about a few requests, so tables show it only for more.
    NeedsLoad,
    /// It matters to long runs, so tables show it only for a case that took a minute, and for its variant.
    NeedsTime,
    /// `valctl baseline` writes a limit for it.
    Baseline,
    /// A page shows it under each output.
    Card,
    /// A page shows it in the grid of variants and cases.
    Grid,
    /// A page charts its distribution.
    Chart,
    /// A page charts it along a matrix.
    Sweep,
    /// As `Sweep`, if the cases have more than a few requests.
    LoadSweep,
    /// A report gives its mean and range over the pairs.
    Range,
    /// It is in the table of replies against the baseline's.
    Agreement,
    /// It is in the table of graded answers against the baseline's.
    Answers,
    /// It counts a step's tests.
    Count,
}

/// The table's rows, then the statistics that have no row of their own.
static ALL: LazyLock<Vec<Metric>> = LazyLock::new(|| {
    let mut all = table::ROWS.to_vec();
    for metric in table::ROWS.iter().filter(|metric| metric.has(Tag::Statistics)) {
        let of = &*metric.name;
        let stem = metric.name.trim_end_matches("_s");
        let percentiles = [50, 95, 99].map(|percent| (format!("p{percent}"), Aggregate::Percentile(of, percent)));
        for (statistic, aggregate) in [("mean".to_owned(), Aggregate::Mean(of))].into_iter().chain(percentiles) {
            let name = format!("{stem}_{statistic}_s").into();
            if all.iter().all(|row| row.name != name) {
                all.push(Metric { name, levels: &[Level::Case], aggregate, tags: &[], meaning: "", ..metric.clone() });
            }
        }
    }
    all
});

/// Every metric, in the order in which views show them.
pub fn all() -> &'static [Metric] {
    &ALL
}

pub fn find(name: &str) -> Option<&'static Metric> {
    all().iter().find(|metric| metric.name == name)
}

pub fn at(level: Level) -> impl Iterator<Item = &'static Metric> + Clone {
    all().iter().filter(move |metric| metric.levels.contains(&level))
}

/// The names of a level's metrics that have the tag.
pub fn tagged(level: Level, tag: Tag) -> impl Iterator<Item = &'static str> + Clone {
    at(level).filter(move |metric| metric.has(tag)).map(|metric| &*metric.name)
}

/// The names that a limit may have at these levels.
pub fn limitable(levels: &[Level]) -> Vec<String> {
    let metrics = all().iter().filter(|metric| levels.iter().any(|level| metric.takes_limits_at(*level)));
    metrics.map(|metric| metric.name.to_string()).collect()
}

pub fn is_limitable_at(name: &str, level: Level) -> bool {
    find(name).is_some_and(|metric| metric.takes_limits_at(level))
}

/// A metric of the table, or else one that a plan names in `extract` or a scorer.
pub fn named(name: &str) -> Cow<'static, Metric> {
    find(name).map_or_else(|| Cow::Owned(Metric::of_a_plan(name)), Cow::Borrowed)
}

impl Metric {
    pub fn has(&self, tag: Tag) -> bool {
        self.tags.contains(&tag)
    }

    fn takes_limits_at(&self, level: Level) -> bool {
        self.levels.contains(&level) && !self.has(Tag::NoLimit)
    }

    /// A plan has only the name of its own metric to say what it is, so the name's end decides.
    fn of_a_plan(name: &str) -> Self {
        use {Better::*, Sensitivity::*, Unit::*};
        let (unit, better, sensitivity) = match name {
            _ if name.ends_with("_per_s") => (PerSecond, Higher, Time),
            _ if name.ends_with("_s") => (Seconds, Lower, Time),
            _ if name.ends_with("_mib") => (Mib, Lower, Memory),
            _ if name.ends_with("_db") => (Decibels, Higher, Steady),
            _ if name.ends_with("_ratio") => (Ratio, Lower, Time),
            _ if name.ends_with("rps") => (Rps, Higher, Time),
            _ if ["_ms", "rtf", "_peak"].iter().any(|end| name.ends_with(end)) => (Number, Lower, Time),
            _ if name.starts_with(SSIM) || name.starts_with(LPIPS) => (Score, Neither, Steady),
            _ => (Number, Neither, Steady),
        };
        Metric {
            name: name.to_owned().into(),
            unit,
            levels: &[],
            better,
            sensitivity,
            media: &[],
            aggregate: Aggregate::Direct,
            tags: &[Tag::FromFile],
            meaning: "",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_distinct_and_every_aggregate_is_of_a_known_metric() {
        for metric in all() {
            assert!(std::ptr::eq(find(&metric.name).unwrap(), metric), "{}", metric.name);
            match metric.aggregate {
                Aggregate::RatioOf(of) => assert!(is_limitable_at(of, Level::Case), "{of}"),
                Aggregate::Percentile(of, _) => assert!(named(of).has(Tag::Statistics), "{of}"),
                _ => {}
            }
        }
        assert_eq!(named("itl_p99_s").aggregate, Aggregate::Percentile(ITL_S, 99));
    }

    #[test]
    fn the_table_knows_better_than_a_suffix() {
        assert_eq!(named(AUDIO_S).sensitivity, Sensitivity::Steady);
        assert_eq!(named("load_s").sensitivity, Sensitivity::Time);
        assert_eq!(named("wer").sensitivity, Sensitivity::Steady);
    }
}
