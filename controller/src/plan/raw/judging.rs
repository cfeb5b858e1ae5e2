//! `[[compare]]`, `[[scorer]]`, `[rank]` and `[report]` as their author typed them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::{Command, Limits, Names, OrTable, Table};

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Compare {
    /// A variant's name, or a table that names a run, a folder or a manifest.
    pub baseline: OrTable<String, Baseline>,
    /// Default: every other variant.
    pub candidate: Option<Names>,
    /// Default: all that can be compared.
    pub cases: Option<Names>,
    /// The channels of pictures that are scored. Default: rgb, or rgba for a `transparent` case.
    pub channels: Option<Channels>,
    /// Checks that the outputs' decoded content is the same, or differs.
    pub expect: Option<Expect>,
    /// Metric name to the least that it may be. A limit on a pair's metric holds for each pair.
    #[serde(default)]
    pub min: Limits,
    /// Metric name to the most that it may be.
    #[serde(default)]
    pub max: Limits,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Channels {
    Rgb,
    Rgba,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Expect {
    Same,
    Different,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Baseline {
    /// An earlier run. Its differences in command, params, packages or GPU are reported.
    pub run: Option<RunName>,
    /// Of that run. Default: the candidate's name.
    pub variant: Option<String>,
    /// Files that `pattern` names.
    pub folder: Option<String>,
    /// It may also have `{{index}}` and `{{prompt_index}}`, which count from 0. Default: "{{case}}-{{seed}}.png".
    pub pattern: Option<String>,
    /// JSON or JSON Lines that map case and seed to a file. The usual spellings and nestings are found unaided.
    pub manifest: Option<String>,
    /// The manifest's own names for its fields, with dots for nesting.
    pub fields: Fields,
    /// Case name to the manifest's name for it.
    pub cases: Table<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a run's number, \"last-pass\" or \"last\"")]
pub enum RunName {
    Number(i64),
    /// "last-pass" or "last": the newest such run of this plan on this GPU model.
    Latest(String),
}

/// The manifest's own names for its fields, where valctl does not know them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Fields {
    pub case: Option<String>,
    pub seed: Option<String>,
    pub file: Option<String>,
    pub sha256: Option<String>,
    /// It is in seconds unless the key ends in `ms`. Without it, a time is found only under a key that starts with
    /// `latency`, `elapsed`, `time`, `gen_time` or `generation_time`, and ends in `s`, `sec`, `seconds` or `ms`. It is
    /// not measured if two such keys disagree, or if it covers several requests.
    pub time: Option<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Scorer {
    pub name: String,
    /// Runs on the workstation for each output, and prints a JSON object of numbers.
    pub command: Command,
    /// The names of the numbers that it prints.
    pub metrics: Vec<String>,
    /// Default: all.
    pub cases: Option<Names>,
    /// Start it once. It reads a line of JSON for each output, and prints one for each.
    #[serde(default)]
    pub batch: bool,
    /// With `batch`: score each output against its baseline.
    #[serde(default)]
    pub baseline: bool,
}

/// Names the best variant of those that meet every limit. The others do not fail the run.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rank {
    /// A metric of a case for which more or less is better, such as "goodput_rps".
    pub by: String,
    /// The case that gives it, if there are several.
    pub case: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Report {
    /// The draft's heading.
    pub title: Option<String>,
    /// Sentences for every report on this plan.
    pub caveats: Vec<String>,
    /// Published figures to show beside ours.
    pub reference: Vec<Reference>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reference {
    /// Whose figures they are.
    pub label: String,
    /// Default: all.
    pub variant: Option<String>,
    /// Default: all.
    pub case: Option<String>,
    /// Metric name to the published figure.
    pub metrics: Table<f64>,
}
