//! The half of a resolved plan that the host carries out. Limits and comparisons stay on the workstation.

use std::borrow::Cow;
use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use crate::case::*;
use crate::host::Gpu;
pub use crate::kind::Kind;
pub use crate::launch::{Launch, Place};
pub use crate::rows::RowExtras;
pub use crate::setting::*;
use crate::software::SoftwareQuery;
use crate::source::{Commit, Source};
use crate::word::Word;

fn one() -> u32 {
    1
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    /// The limit on the run, counted from the moment the run first has its GPUs.
    pub timeout_s: f64,
    pub gpu: GpuNeed,
    pub limits: SizeLimits,
    pub probe: SoftwareQuery,
    pub steps: Vec<Step>,
    pub variants: Vec<Variant>,
    #[serde(with = "crate::rows::stored_once")]
    pub cases: Vec<Case>,
    /// How many times each variant is started.
    #[serde(default = "one")]
    pub rounds: u32,
    /// The round to begin with. It is above 1 in a run that resumes another.
    #[serde(default = "one")]
    pub first_round: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    /// The first round screens the variants: the workstation may drop those that cannot win a ranking.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub screens: bool,
    /// How long the one variant's server is kept up for other runs, once it is ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub serve_s: Option<f64>,
    /// The run whose server gets the cases, so that this one starts none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub against: Option<ServedRun>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServedRun {
    pub uuid: String,
    /// Its number on the workstation.
    pub id: i64,
    /// Whether an earlier run has sent it cases.
    pub was_used: bool,
}

impl Job {
    /// Whether the variant's server was running before this run, and so may remember its prompts.
    pub fn finds_running(&self, variant: &Variant) -> bool {
        self.against.is_some() || variant.url().is_some()
    }

    /// Each start with its round. Every second round goes backwards, so that drift favours no variant.
    pub fn starts(&self) -> Vec<(u32, &Variant)> {
        let mut starts = Vec::new();
        for round in self.first_round..=self.rounds {
            let first = starts.len();
            starts.extend(self.variants.iter().map(|variant| (round, variant)));
            if round % 2 == 0 {
                starts[first..].reverse();
            }
        }
        starts
    }

    /// The commands of the steps, then of the variants, then of their `command` cases.
    pub fn launches(&self) -> impl Iterator<Item = &Launch> {
        let tasks = self.variants.iter().flat_map(|variant| &variant.tasks);
        let own = self.steps.iter().map(|step| &step.launch).chain(self.variants.iter().flat_map(Variant::launches));
        own.chain(tasks.filter_map(|task| task.client.as_ref()))
    }

    /// The programs that start its containers, each once.
    pub fn container_engines(&self) -> Vec<String> {
        let builds = self.source.iter().flat_map(|source| &source.build);
        let lines = self.launches().chain(builds).filter_map(Launch::container);
        let engines: BTreeSet<String> = lines.map(|line| line.engine).collect();
        engines.into_iter().collect()
    }

    pub fn commit_of(&self, launch: &Launch) -> Option<&Commit> {
        self.source.as_ref()?.commits.get(launch.rev.as_ref()?)
    }

    pub fn commit_of_variant(&self, name: &str) -> Option<&Commit> {
        self.commit_of(self.variant(name)?.launches().next()?)
    }

    /// Each commit that is run, once.
    pub fn commits(&self) -> Vec<&Commit> {
        let mut commits: Vec<&Commit> = Vec::new();
        for commit in self.launches().filter_map(|launch| self.commit_of(launch)) {
            if commits.iter().all(|known| known.hash != commit.hash) {
                commits.push(commit);
            }
        }
        commits
    }

    pub fn variant(&self, name: &str) -> Option<&Variant> {
        self.variants.iter().find(|variant| variant.name == name)
    }

    pub fn case(&self, name: &str) -> Option<&Case> {
        self.cases.iter().find(|case| case.name == name)
    }

    /// The case as that variant sends it.
    pub fn case_for(&self, variant: &str, case: &str) -> Option<Cow<'_, Case>> {
        let case = self.case(case)?;
        Some(self.variant(variant).map_or(Cow::Borrowed(case), |variant| variant.adapt(case)))
    }

    /// Servers at these addresses are on other machines, so their variants need none of the host's cards.
    pub fn release_devices_for(&mut self, elsewhere: &[String]) {
        for variant in &mut self.variants {
            if variant.url().is_some_and(|url| elsewhere.contains(url)) {
                variant.devices.clear();
            }
        }
    }

    /// Every device that a step or variant uses, in order.
    pub fn devices(&self) -> Vec<u32> {
        let steps = self.steps.iter().flat_map(|step| &step.devices);
        let mut all: Vec<u32> = steps.chain(self.variants.iter().flat_map(|v| &v.devices)).copied().collect();
        all.sort_unstable();
        all.dedup();
        all
    }

    /// The address and port of each server that is measured where it already runs.
    pub fn running_servers(&self) -> impl Iterator<Item = (&String, u16)> {
        self.variants.iter().filter_map(|variant| match &variant.server.as_ref()?.origin {
            ServerKind::Url { url, port } => Some((url, *port)),
            ServerKind::Command { .. } => None,
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuNeed {
    /// Whether a host without a GPU driver is refused.
    pub required: bool,
    pub min_free_mib: Option<u64>,
    /// Part of the card's name, in any letter case.
    pub name: Option<String>,
}

impl GpuNeed {
    /// Why this card will not do, even once its blocking holders are gone.
    pub fn objection(&self, gpu: &Gpu) -> Option<String> {
        let index = gpu.index;
        if let Some(trouble) = gpu.trouble() {
            return Some(trouble);
        }
        if let Some(name) = self.name.as_ref().filter(|name| !gpu.name.to_lowercase().contains(&name.to_lowercase())) {
            return Some(format!("GPU {index} is a {}, and the plan asks for {name:?}", gpu.name));
        }
        let wanted = self.min_free_mib?;
        let (Some(free), Some(used)) = (gpu.free_mib, gpu.used_mib) else {
            return Some(format!("GPU {index} does not report its memory, so `min_free` cannot be checked"));
        };
        let staying: u64 = gpu.holders.iter().filter(|h| h.stays()).filter_map(|h| h.used_mib).sum();
        let attainable = (free + used).saturating_sub(staying);
        (attainable < wanted)
            .then(|| format!("GPU {index} can offer {attainable} MiB, and the plan's `min_free` is {wanted} MiB"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SizeLimits {
    /// What one process may print before it is stopped.
    pub log_bytes: u64,
    /// The largest reply or output file.
    pub reply_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub name: String,
    pub launch: Launch,
    pub devices: Vec<u32>,
    pub timeout_s: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variant {
    pub name: String,
    pub devices: Vec<u32>,
    /// The server, unless each sample is a process of its own.
    pub server: Option<Server>,
    pub tasks: Vec<Task>,
    /// Params that override those of each case.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub params: Map<String, Value>,
}

impl Variant {
    /// The case with this variant's own params.
    pub fn adapt<'a>(&self, case: &'a Case) -> Cow<'a, Case> {
        case.with_params(&self.params)
    }

    /// The address of its server, if that is already running.
    pub fn url(&self) -> Option<&String> {
        match &self.server.as_ref()?.origin {
            ServerKind::Url { url, .. } => Some(url),
            ServerKind::Command { .. } => None,
        }
    }

    /// The server's command, or each case's script.
    pub fn launches(&self) -> impl Iterator<Item = &Launch> {
        let server = self.server.iter().filter_map(|server| match &server.origin {
            ServerKind::Command { launch, .. } => Some(launch),
            ServerKind::Url { .. } => None,
        });
        server.chain(self.tasks.iter().filter_map(|task| task.launch.as_ref()))
    }

    pub fn task(&self, case: &str) -> Option<&Task> {
        self.tasks.iter().find(|task| task.case == case)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Server {
    pub origin: ServerKind,
    pub ready_path: String,
    /// Asked instead when the server has no `ready_path`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub other_ready_path: Option<String>,
    pub ready_timeout_s: f64,
    /// Whether an address where nothing listens fails at once. It is set for a `url` with no `ready_timeout`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub gives_up_when_refused: bool,
    /// Sent with every request.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<Header>,
    /// Certificates to trust beside the host's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_file: Option<Word>,
}

/// An HTTP header. Its value is `text`, followed by the secret of that name. So a job never holds a key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub name: String,
    pub text: String,
    pub secret: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ServerKind {
    Command { launch: Launch, port: Option<u16> },
    Url { url: String, port: u16 },
}

/// One case as one variant runs it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub case: String,
    pub repeat: u32,
    /// The command of each sample, for a variant without a server.
    pub launch: Option<Launch>,
    /// The command of each sample, for a `command` case. It runs beside the variant's server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client: Option<Launch>,
}
