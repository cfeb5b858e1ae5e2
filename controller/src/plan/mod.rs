//! Plans: parsed once, resolved once, and stored with each run as JSON. Stored types only ever gain fields with
//! defaults.

mod arguments;
mod baseline;
mod cards;
mod cases;
pub mod check;
mod command;
mod compares;
mod conformance;
mod container;
mod container_server;
mod dialogue;
pub mod engines;
mod grade;
mod headers;
mod inputs;
mod job;
mod launches;
mod limits;
mod lineage;
mod listening;
mod load;
pub mod manifest;
mod matrix;
mod pins;
mod prompts;
mod rank;
pub mod raw;
mod reply_form;
mod resolver;
pub mod rows;
mod scorers;
mod scripts;
pub mod secrets;
mod select;
pub mod served;
mod server;
mod source;
mod steps;
pub mod text;
mod values;
mod variants;
mod weight;
pub mod workload;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use chrono::NaiveDate;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use valctl_media::Channels;
use valctl_proto::event::FailureKind;
use valctl_proto::job::{Job, Variant};
use valctl_proto::metric::{self, Level};
use valctl_proto::search::Slo;
use valctl_proto::word::Word;

use crate::document::Document;
use crate::model::FindingKind;
pub use baseline::{BaselineSource, Baselines, Collected};
pub use grade::{Grade, Grader};
pub use rank::Rank;
pub use raw::{Expect, Fields, PackagePin, Report};
pub use reply_form::ReplyForm;
pub use rows::{FieldRules, Prompts};
use secrets::Concealed;

pub const MAX_ROUNDS: u32 = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub name: String,
    pub issue: Option<String>,
    pub hosts: Vec<String>,
    pub secret_env: Vec<String>,
    pub files: Vec<Upload>,
    /// Case name to its file of prompts on the host, which `launch` reads into the job. A plan that is loaded for
    /// judging also has here the files that the workstation lacks.
    pub host_prompts: BTreeMap<String, Word>,
    pub job: Job,
    pub rules: Rules,
    /// Warnings about what is valid, but may not be what the plan's author meant.
    #[serde(default)]
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Upload {
    pub source: PathBuf,
    /// The path of its copy, below the run's folder on the host.
    pub path: String,
    pub executable: bool,
    /// The file's digest, which is set once a copy is in the artifact store.
    pub sha256: Option<String>,
}

/// The half of a plan that judges. `recheck` may replace it; the job is what ran, and stays.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rules {
    pub pins: Pins,
    pub steps: BTreeMap<String, StepRules>,
    pub variants: BTreeMap<String, VariantRules>,
    pub cases: BTreeMap<String, CaseRules>,
    pub compares: Vec<Compare>,
    pub scorers: Vec<Scorer>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<Rank>,
    pub report: Report,
    /// Whether `rounds` was given. If so, even one start of each variant decides a time ratio.
    pub rounds_are_chosen: bool,
}

impl Rules {
    /// The numbers of the runs that its comparisons name.
    pub fn cited_runs_mut(&mut self) -> impl Iterator<Item = &mut i64> {
        self.compares.iter_mut().filter_map(|compare| match &mut compare.baseline {
            BaselineSource::Run { run, .. } => Some(run),
            _ => None,
        })
    }

    /// Whether a scorer takes this figure against a baseline.
    pub fn is_scored_in_pairs(&self, name: &str) -> bool {
        self.scorers.iter().any(|scorer| scorer.takes_baseline && scorer.gives(name))
    }

    pub fn channels(&self, compare: &Compare, case: &str) -> Channels {
        let cut_out = self.cases.get(case).is_some_and(|rules| rules.transparent);
        compare.channels.unwrap_or(if cut_out { Channels::Rgba } else { Channels::Rgb })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pins {
    pub packages: BTreeMap<String, PackagePin>,
    pub repos: BTreeMap<String, String>,
    pub strict: bool,
}

/// Metric name to regular expression.
pub type Extract = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StepRules {
    pub extract: Extract,
    pub limits: Vec<Limit>,
    pub allow: Vec<FailureKind>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct VariantRules {
    pub cell: MatrixCell,
    pub parent: Option<String>,
    pub extract: Extract,
    pub limits: Vec<Limit>,
    pub allow: Vec<FailureKind>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CaseRules {
    pub cell: MatrixCell,
    /// What is read from the log of a `command` case.
    pub extract: Extract,
    pub outputs: Option<u32>,
    pub transparent: bool,
    #[serde(flatten)]
    pub fields: FieldRules,
    pub grade: Option<Grade>,
    /// The answers that are right for each prompt.
    pub answers: Vec<Vec<String>>,
    /// The graded data set goes on after the rows that were read.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_more_rows: bool,
    pub slo: Slo,
    pub waive: BTreeMap<String, String>,
    pub limits: Vec<Limit>,
    pub allow: Vec<FailureKind>,
}

impl CaseRules {
    pub fn waives(&self, kind: FindingKind) -> bool {
        self.waive.contains_key(&kind.to_string())
    }
}

/// The settings of one row of a matrix.
pub type Row = Vec<(String, Value)>;

/// A variant's or case's place in its matrix.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MatrixCell {
    pub base: String,
    pub row: Row,
}

impl MatrixCell {
    pub fn name(&self) -> String {
        let settings: Vec<String> =
            self.row.iter().map(|(key, value)| format!("{key}={}", valctl_proto::job::param_text(value))).collect();
        if settings.is_empty() { self.base.clone() } else { format!("{}[{}]", self.base, settings.join(",")) }
    }
}

/// Whether `wanted` is this name, or the bare name of its matrix.
pub fn is_named(name: &str, wanted: &str) -> bool {
    name.strip_prefix(wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with('['))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    Min,
    Max,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limit {
    pub metric: String,
    pub bound: Bound,
    pub value: f64,
    pub reason: Option<String>,
    pub until: Option<NaiveDate>,
}

impl Limit {
    pub fn is_missed_by(&self, value: f64) -> bool {
        let within = if self.bound == Bound::Min { value >= self.value } else { value <= self.value };
        !within
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Compare {
    pub baseline: BaselineSource,
    pub candidate: String,
    pub cases: Vec<String>,
    pub channels: Option<Channels>,
    pub expect: Option<Expect>,
    pub limits: Vec<Limit>,
}

/// An input file or folder, on either machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Location {
    pub written: String,
    pub path: FilePath,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FilePath {
    Workstation(PathBuf),
    Host(Word),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scorer {
    pub name: String,
    /// The command. It is empty in an imported run, which has its sender's figures instead.
    pub argv: Vec<Word>,
    /// The plan's folder, where the command runs.
    pub dir: PathBuf,
    pub metrics: Vec<String>,
    pub cases: Vec<String>,
    /// Whether one process scores every output.
    #[serde(default)]
    pub batch: bool,
    /// Whether it scores an output against its baseline, which makes its figures a pair's.
    #[serde(default)]
    pub takes_baseline: bool,
}

/// The name of a case's mean of one of the plan's own metrics.
pub fn mean_of(name: &str) -> String {
    format!("{name}_mean")
}

/// The name of the ratio of a figure that a `command` case extracts, candidate over baseline.
pub fn ratio_of(name: &str) -> String {
    format!("{name}_ratio")
}

impl Scorer {
    pub fn forget_command(&mut self) {
        self.argv = Vec::new();
        self.dir = PathBuf::new();
    }

    /// Whether this is one of its metrics, or the mean of one.
    pub fn gives(&self, name: &str) -> bool {
        self.metrics.iter().any(|own| own == name || mean_of(own) == name)
    }
}

/// What the command line says about a plan.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Overrides {
    pub vars: BTreeMap<String, String>,
    pub variants: Vec<String>,
    pub cases: Vec<String>,
    pub rounds: Option<u32>,
    /// The bisection that the run is part of, as a digest of all that defines it.
    pub bisection: Option<String>,
    /// The number of the store's newest judgement at the launch. `last-pass` and `last` see none that came later.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_judgement: Option<i64>,
}

/// What is stored of a run's plan.
#[derive(Clone)]
pub struct StoredPlan {
    pub plan: Plan,
    pub source: String,
    pub overrides: Overrides,
    pub baselines: Baselines,
}

/// Whether the files that a plan sends have to be there. Judging again needs none of them.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Run,
    Judge,
}

impl StoredPlan {
    /// Reads and resolves a plan. Its secrets are taken out first, so nothing that is made from it has one.
    pub fn load(path: &Path, overrides: Overrides, purpose: Purpose) -> Result<Self> {
        Self::of(Document::read(path)?, overrides, purpose)
    }

    pub fn of(written: Document, overrides: Overrides, purpose: Purpose) -> Result<Self> {
        let concealed = Concealed::new(&written.text, &overrides.vars);
        concealed.remember();
        let document = Document { path: written.path, text: concealed.source };
        let overrides = Overrides { vars: concealed.vars, ..overrides };
        let plan = Plan::of(&document, &overrides, purpose)?;
        Ok(StoredPlan { plan, source: document.text, overrides, baselines: Baselines::default() })
    }
}

/// A variant's limits, sorted by what they bound.
#[derive(Default)]
pub struct VariantLimits<'a> {
    pub own: Vec<&'a Limit>,
    pub on_each_case: Vec<&'a Limit>,
}

impl Plan {
    pub fn of(document: &Document, overrides: &Overrides, purpose: Purpose) -> Result<Self> {
        let mut plan = job::resolve(&document.parse()?, document, overrides, purpose)?;
        plan.select(overrides)?;
        plan.check_that_the_ranked_case_is_left()?;
        Ok(plan)
    }

    /// The variables to read on the workstation: those of `secret_env`, and the keys of the servers.
    pub fn secret_names(&self) -> BTreeSet<&String> {
        let servers = self.job.variants.iter().filter_map(|variant| variant.server.as_ref());
        let keys = servers.flat_map(|server| &server.headers).filter_map(|header| header.secret.as_ref());
        let of_builds = self.job.source.iter().flat_map(|source| &source.secret_env);
        self.secret_env.iter().chain(keys).chain(of_builds).collect()
    }

    pub fn limits_of(&self, variant: &Variant) -> VariantLimits<'_> {
        let Some(rules) = self.rules.variants.get(&variant.name) else { return VariantLimits::default() };
        let is_from_its_log = |name: &String| variant.server.is_some() && rules.extract.contains_key(name);
        let is_own =
            |limit: &&Limit| metric::is_limitable_at(&limit.metric, Level::Variant) || is_from_its_log(&limit.metric);
        let (own, on_each_case) = rules.limits.iter().partition(is_own);
        VariantLimits { own, on_each_case }
    }

    /// The case's limits, then those that it has from the variant. Those that need a baseline are left to comparisons.
    pub fn limits_on(&self, variant: &str, case: &str) -> Vec<&Limit> {
        let own = self.rules.cases.get(case).into_iter().flat_map(|rules| &rules.limits);
        let own = own.filter(|limit| !self.rules.is_scored_in_pairs(&limit.metric));
        own.chain(self.job.variant(variant).into_iter().flat_map(|variant| self.limits_of(variant).on_each_case))
            .collect()
    }
}
