//! `[[compare]]`, `[[scorer]]`, `[rank]` and `[report]` as their author typed them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::{Command, Limits, Names, OrTable, Table};

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Compare {
    pub baseline: OrTable<String, Baseline>,
    /// Default: every other variant.
    pub candidate: Option<Names>,
    pub cases: Option<Names>,
    pub channels: Option<Channels>,
    pub expect: Option<Expect>,
    #[serde(default)]
    pub min: Limits,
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
    pub run: Option<RunName>,
    /// Of that run. Default: the candidate's name.
    pub variant: Option<String>,
    pub folder: Option<String>,
    /// Default: "{{case}}-{{seed}}.png".
    pub pattern: Option<String>,
    pub manifest: Option<String>,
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
    pub time: Option<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Scorer {
    pub name: String,
    /// Runs on the workstation for each output, and prints a JSON object of numbers.
    pub command: Command,
    pub metrics: Vec<String>,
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
    /// A metric of a case, such as "goodput_rps".
    pub by: String,
    /// The case that gives it, if there are several.
    pub case: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Report {
    pub title: Option<String>,
    pub caveats: Vec<String>,
    /// Published figures to show beside ours.
    pub reference: Vec<Reference>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reference {
    pub label: String,
    pub variant: Option<String>,
    pub case: Option<String>,
    pub metrics: Table<f64>,
}
