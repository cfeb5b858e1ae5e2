//! The half of a resolved plan that the host carries out. Limits and comparisons stay on the workstation.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::event::Medium;
use crate::host::Gpu;
pub use crate::kind::Kind;
use crate::search::Search;
use crate::software::Probe;
use crate::source::{Commit, Source};
use crate::unique::CALIBRATIONS;
use crate::word::{Slot, Word};

// The names that these types were released under.
pub use self::{PromptAndSeed as Draw, ServerKind as Origin};

/// The seed of a case that names none.
pub const FIRST_SEED: i64 = 42;
/// The most requests in flight, and so the `concurrency` of a case that has only a `rate`.
pub const MAX_CONCURRENCY: u32 = 4096;

// What a matrix or a search can set of a case, beside its params.
pub const CONCURRENCY: &str = "concurrency";
pub const RATE: &str = "rate";
pub const REFERENCES: &str = "references";
pub const INPUT_TOKENS: &str = "input_tokens";
pub const OUTPUT_TOKENS: &str = "output_tokens";

fn one() -> u32 {
    1
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    /// Counted from the moment the run first has its GPUs.
    pub timeout_s: f64,
    pub gpu: GpuNeed,
    pub limits: SizeLimits,
    pub probe: Probe,
    pub steps: Vec<Step>,
    pub variants: Vec<Variant>,
    pub cases: Vec<Case>,
    /// How many times each variant is started.
    #[serde(default = "one")]
    pub rounds: u32,
    /// Above 1 in a run that resumes another.
    #[serde(default = "one")]
    pub first_round: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
}

impl Job {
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

    /// Those of the steps, then those of the variants.
    pub fn launches(&self) -> impl Iterator<Item = &Launch> {
        self.steps.iter().map(|step| &step.launch).chain(self.variants.iter().flat_map(Variant::launches))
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

    pub fn url_ports(&self) -> Vec<u16> {
        self.running_servers().map(|(_, port)| port).collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuNeed {
    /// Whether a host without an NVIDIA driver is refused.
    pub required: bool,
    pub min_free_mib: Option<u64>,
    /// Part of the card's name, in any letter case.
    pub name: Option<String>,
}

impl GpuNeed {
    /// Why this card will not do, even once its blocking holders are gone.
    pub fn objection(&self, gpu: &Gpu) -> Option<String> {
        let index = gpu.index;
        if let Some(name) = self.name.as_ref().filter(|name| !gpu.name.to_lowercase().contains(&name.to_lowercase())) {
            return Some(format!("GPU {index} is a {}, and the plan asks for {name:?}", gpu.name));
        }
        let wanted = self.min_free_mib?;
        let (Some(free), Some(used)) = (gpu.free_mib, gpu.used_mib) else {
            return Some(format!("GPU {index} does not report its memory, so `min_free` cannot be checked"));
        };
        let staying: u64 = gpu.holders.iter().filter(|h| h.is_desktop()).filter_map(|h| h.used_mib).sum();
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

/// How to start one process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub argv: Vec<Word>,
    pub env: BTreeMap<String, Word>,
    pub place: Place,
    /// The revision that `{{source}}` stands for, if it is used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rev: Option<String>,
}

impl Launch {
    pub fn uses(&self, slot: Slot) -> bool {
        let place = self.place.workdir.iter().chain(&self.place.venv);
        self.argv.iter().chain(self.env.values()).chain(place).any(|word| word.uses(slot))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub workdir: Option<Word>,
    pub venv: Option<Word>,
}

impl Place {
    pub fn works_in_source(&self) -> bool {
        self.workdir.as_ref().is_some_and(|workdir| workdir.uses(Slot::Source))
    }

    /// Whether the virtual environment is one that a build makes.
    pub fn has_venv_in_source(&self) -> bool {
        self.venv.as_ref().is_some_and(|venv| venv.uses(Slot::Source) || (venv.is_relative() && self.works_in_source()))
    }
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
    /// Absent when each sample is a process of its own.
    pub server: Option<Server>,
    pub tasks: Vec<Task>,
}

impl Variant {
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
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Amount {
    /// Every prompt with every seed, `repeat` times.
    Grid,
    Requests(u32),
    Seconds(f64),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Case {
    pub name: String,
    pub kind: Kind,
    /// The server's own fields, less the prompt and the seed.
    pub params: Map<String, Value>,
    /// Empty only for a chat case that brings its own `messages`, or has `input_tokens`.
    pub prompts: Vec<String>,
    /// The whole `messages` of the prompts that came with them, by the prompt's index.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub conversations: BTreeMap<u32, Vec<Value>>,
    pub seeds: Option<Vec<i64>>,
    /// No seed is sent.
    #[serde(default)]
    pub unseeded: bool,
    pub warmup: u32,
    /// Goes before a warm-up's prompt, so that no measured request finds itself in the server's cache.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warmup_prefix: Option<String>,
    pub amount: Amount,
    pub concurrency: u32,
    /// Mean arrivals a second.
    pub rate: Option<f64>,
    pub timeout_s: f64,
    pub images: Vec<Word>,
    pub files: BTreeMap<String, Word>,
    /// Whether a video comes from the blocking route instead of a job.
    pub sync: bool,
    /// The workstation needs every answer, whether or not its sample's outputs are kept.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub graded: bool,
    /// Its prompts are made up, and this long by the server's count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input_tokens: Option<u32>,
    /// Its replies are forced to this length.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_tokens: Option<u32>,
    /// Each request's first message gets an opening of its own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cold: bool,
    /// Where the numbers of its [unique prompts](crate::unique) begin.
    #[serde(default)]
    pub first_unique: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub search: Option<Search>,
}

/// What tells one request of a case from the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PromptAndSeed {
    /// An index into the case's prompts.
    pub prompt: u32,
    pub seed: i64,
}

impl Case {
    /// Applies one setting of a matrix or a search. The plan has checked that the value fits the key.
    pub fn set(&mut self, key: &str, value: &Value) {
        let count = value.as_u64().and_then(|count| u32::try_from(count).ok()).unwrap_or(0);
        match key {
            CONCURRENCY => self.concurrency = count,
            RATE => self.rate = Some(value.as_f64().unwrap_or(0.0)),
            REFERENCES => self.images.truncate(count as usize),
            INPUT_TOKENS if self.kind.spec().converses => self.input_tokens = Some(count),
            OUTPUT_TOKENS if self.kind.spec().converses => self.output_tokens = Some(count),
            _ => drop(self.params.insert(key.to_owned(), value.clone())),
        }
    }

    /// The number of a request's prompt, if this case makes each one unique.
    pub fn unique(&self, index: u32, warmup: bool) -> Option<u64> {
        let before = CALIBRATIONS + if warmup { 0 } else { self.warmup };
        (self.cold || self.input_tokens.is_some()).then(|| self.first_unique + u64::from(before + index))
    }

    /// How many measured samples there are, unless the clock decides.
    pub fn count(&self, repeat: u32) -> Option<u64> {
        let seeds = self.seeds.as_ref().map_or(1, Vec::len);
        match self.amount {
            Amount::Grid => Some((self.prompts.len().max(1) * seeds) as u64 * u64::from(repeat)),
            Amount::Requests(count) => Some(count.into()),
            Amount::Seconds(_) => None,
        }
    }

    pub fn draw(&self, index: u32, repeat: u32) -> PromptAndSeed {
        let prompts = self.prompts.len().max(1) as u32;
        let seeds = self.seeds.as_deref().unwrap_or(&[FIRST_SEED]);
        let seed = |turn: u32| seeds[turn as usize % seeds.len()];
        match self.amount {
            Amount::Grid => {
                let pair = index / repeat.max(1);
                PromptAndSeed { prompt: pair / seeds.len() as u32 % prompts, seed: seed(pair) }
            }
            _ if self.seeds.is_some() || self.unseeded => {
                PromptAndSeed { prompt: index % prompts, seed: seed(index / prompts) }
            }
            _ => PromptAndSeed { prompt: index % prompts, seed: FIRST_SEED + i64::from(index) },
        }
    }

    pub fn prompt(&self, draw: PromptAndSeed) -> Option<&str> {
        self.prompts.get(draw.prompt as usize).map(String::as_str)
    }

    /// The seed that is sent, if one is.
    pub fn seed(&self, draw: PromptAndSeed) -> Option<i64> {
        (!self.unseeded).then_some(draw.seed)
    }

    /// Whether a search changes what its requests ask, so that equal prompts need not give equal outputs.
    pub fn searches_requests(&self) -> bool {
        self.search.as_ref().is_some_and(|search| !search.is_over_load())
    }

    /// Whether it has any of the keys that make a load test.
    pub fn is_load_test(&self) -> bool {
        self.amount != Amount::Grid
            || self.concurrency > 1
            || self.rate.is_some()
            || self.search.as_ref().is_some_and(Search::is_over_load)
    }

    /// Whether the server is told to take the likeliest token each time.
    pub fn is_greedy(&self) -> bool {
        let is = |name: &str, wanted: f64| self.params.get(name).and_then(Value::as_f64) == Some(wanted);
        self.kind.spec().converses && (is("temperature", 0.0) || is("top_k", 1.0))
    }

    pub fn has_logprobs(&self) -> bool {
        self.kind.spec().converses && self.params.get("logprobs") == Some(&true.into())
    }

    /// Whether replies are junk by design: they go on past their natural end, or answer a made-up prompt.
    pub fn is_forced(&self) -> bool {
        self.input_tokens.or(self.output_tokens).is_some()
            || self.params.get("ignore_eos") == Some(&true.into())
            || self.number_param("min_tokens") > Some(1)
    }

    /// The JSON Schema that a chat's answers have to meet, under OpenAI's, llama.cpp's or vLLM's key for it.
    pub fn answer_schema(&self) -> Option<Value> {
        let param = |name: &str| self.params.get(name).unwrap_or(&Value::Null);
        let format = param("response_format");
        let places = [
            &format["json_schema"]["schema"],
            &format["schema"],
            param("json_schema"),
            param("guided_json"),
            &param("structured_outputs")["json"],
        ];
        let given = places.into_iter().find_map(|schema| match schema {
            Value::Null => None,
            Value::String(text) => serde_json::from_str(text).ok(),
            schema => Some(schema.clone()),
        });
        let implied = match format["type"].as_str() {
            Some("json_object") => Some(json!({ "type": "object" })),
            _ if param("structured_outputs")["json_object"] == true => Some(json!({ "type": "object" })),
            Some("json_schema") => Some(json!({})),
            _ => None,
        };
        given.or(implied).filter(|_| self.kind.spec().converses)
    }

    /// A JSON Schema for the answer as one string, where vLLM or SGLang is told to choose from a list or match a
    /// pattern.
    pub fn answer_text_schema(&self) -> Option<Value> {
        let constraint = |name: &str| {
            let nested = self.params.get("structured_outputs").and_then(|outputs| outputs.get(name));
            let given = nested.or(self.params.get(&format!("guided_{name}"))).or(self.params.get(name));
            given.filter(|_| self.kind.spec().converses)
        };
        let choice = constraint("choice").filter(|list| list.is_array()).map(|list| json!({ "enum": list }));
        choice.or_else(|| Some(json!({ "pattern": format!("^(?:{})$", constraint("regex")?.as_str()?) })))
    }

    /// A whole number, which form routes also take as text.
    pub fn number_param(&self, name: &str) -> Option<u64> {
        let value = self.params.get(name)?;
        value.as_u64().or_else(|| value.as_str()?.parse().ok())
    }

    /// The file format that outputs are asked for in.
    pub fn format(&self) -> &str {
        let spec = self.kind.spec();
        spec.format_param.and_then(|name| self.text_param(name)).unwrap_or(spec.default_format)
    }

    /// The media that each reply has to have. A conversation chooses them with `modalities`.
    pub fn media(&self) -> Vec<Medium> {
        let spec = self.kind.spec();
        let Some(asked) = self.params.get("modalities").and_then(Value::as_array).filter(|_| spec.converses) else {
            return vec![spec.medium];
        };
        let is_asked = |medium: &Medium| asked.iter().any(|name| *name == medium.to_string());
        [Medium::Text, Medium::Audio, Medium::Image].into_iter().filter(is_asked).collect()
    }

    pub fn text_param(&self, name: &str) -> Option<&str> {
        self.params.get(name)?.as_str()
    }
}

/// A parameter as a form field or a command's word holds it: text bare, anything else as JSON.
pub fn param_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// A `size` parameter, such as `1024x768`.
pub fn parse_size(text: &str) -> Option<(u32, u32)> {
    let (width, height) = text.split_once('x')?;
    width.trim().parse().ok().zip(height.trim().parse().ok())
}
