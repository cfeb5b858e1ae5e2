//! What a run was of: its vars, its models and its cases' work. They decide which runs can replace it, or be its
//! `last-pass`.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::json;
use sha2::{Digest, Sha256};
use valctl_proto::job::{CacheUse, Case, Job, Launch, Variant};
use valctl_proto::secret::MASK;

use crate::model::RunResult;
use crate::text::credentials;

/// The flags by which the usual engines are given their model.
const MODEL_FLAGS: [&str; 5] = ["--model", "--model-path", "--model-id", "--hf-repo", "-hf"];
/// A longer value is shown by its digest. It is never cut, as a mask would not know the part of a secret.
const MAX_SHOWN_BYTES: usize = 200;

/// Where a model was named: in a variant's command or, with a case, in the requests or by the server.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ModelPlace {
    pub variant: String,
    pub case: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct RunIdentity {
    /// The plan's `vars`, and over them those of the command line.
    pub vars: BTreeMap<String, String>,
    /// The models that are known. A run may leave out variants, and a server that did not start has listed nothing.
    models: BTreeMap<ModelPlace, String>,
}

impl RunIdentity {
    /// `source` is the plan as it was written, and `given` has the values of `--var`.
    pub fn new(source: &str, given: &BTreeMap<String, String>, variants: &[Variant]) -> Self {
        let mut identity = RunIdentity::default();
        let plan: toml::Table = source.parse().unwrap_or_default();
        for (name, value) in plan.get("vars").and_then(toml::Value::as_table).into_iter().flatten() {
            identity.vars.insert(name.clone(), value.as_str().map_or_else(|| value.to_string(), str::to_owned));
        }
        identity.vars.extend(given.clone());
        // Another key makes no other run, whether the plan was stored with the key or with a marker.
        for (name, value) in &mut identity.vars {
            let masked = credentials::replace(value, &credentials::find_in_value(name, value), |_| MASK.to_owned());
            *value = credentials::MARKER.replace_all(&masked, MASK).into_owned();
        }
        for variant in variants {
            if let Some(model) = variant.launches().next().and_then(model_in_command) {
                identity.models.insert(ModelPlace { variant: variant.name.clone(), case: None }, model);
            }
        }
        identity
    }

    /// Adds the model that a case was sent to.
    pub fn add_model(&mut self, variant: &str, case: &str, model: &str) {
        // A server may list its model's whole path, whose folders differ between hosts, runs and checkouts.
        let name = if model.starts_with('/') { model.rsplit('/').find(|part| !part.is_empty()) } else { None };
        let place = ModelPlace { variant: variant.to_owned(), case: Some(case.to_owned()) };
        self.models.insert(place, name.unwrap_or(model).to_owned());
    }

    pub fn with_models_of(mut self, run: &RunResult) -> Self {
        for (variant, case) in run.cases() {
            if let Some(model) = &case.model {
                self.add_model(&variant.name, &case.name, model);
            }
        }
        self
    }

    /// The places for which both know the model, and name different ones.
    pub fn other_models<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a ModelPlace> {
        self.models.keys().filter(|place| other.models.get(*place).is_some_and(|theirs| *theirs != self.models[*place]))
    }

    pub fn matches(&self, other: &Self) -> bool {
        self.vars == other.vars && self.other_models(other).next().is_none()
    }

    /// Adds what a matching run knows.
    pub fn merge(&mut self, other: &Self) {
        self.models.extend(other.models.clone());
    }

    /// Its vars and models that tell it from the others, such as "size=70b" or "model Qwen/Qwen3-8B".
    pub fn distinction(&self, others: &[&Self]) -> Vec<String> {
        let mut words = Vec::new();
        for (name, value) in &self.vars {
            if others.iter().any(|other| other.vars.get(name) != Some(value)) {
                words.push(format!("{name}={}", shown(value)));
            }
        }
        let with_these_vars = others.iter().filter(|other| other.vars == self.vars);
        let places = with_these_vars.flat_map(|other| self.other_models(other));
        let models: BTreeSet<&String> = places.map(|place| &self.models[place]).collect();
        words.extend(models.into_iter().map(|model| format!("model {}", shown(model))));
        words
    }
}

/// What two runs must share for a case to be compared: the case, less the settings that do not change its measured
/// requests, and the words of its client. A variant's own params set that variant apart, so they do not count.
pub fn work(job: &Job, variant: &str, case: &str) -> Option<(Case, Option<Vec<String>>)> {
    let client = job.variant(variant).and_then(|variant| variant.task(case)?.client.as_ref()).map(Launch::shown);
    let mut case = job.case(case)?.clone();
    case.keep_drawn_prompts();
    if !case.makes_repeats_unique() {
        case.cache = CacheUse::Ignored;
    }
    Some((Case { timeout_s: 0.0, warmup: 0, warmup_prefix: None, first_unique: 0, graded: false, ..case }, client))
}

/// Gives each case the digest of its [work], with the params and the repeats of its variant.
pub fn note_work(run: &mut RunResult, job: &Job) {
    for variant in &mut run.variants {
        let Some(planned) = job.variant(&variant.name) else { continue };
        for case in &mut variant.cases {
            let repeat = planned.task(&case.name).map(|task| task.repeat);
            let mut hasher = DefaultHasher::new();
            json!([work(job, &variant.name, &case.name), planned.params, repeat]).hash(&mut hasher);
            case.work = hasher.finish();
        }
    }
}

fn shown(value: &str) -> String {
    if value.len() <= MAX_SHOWN_BYTES {
        return value.to_owned();
    }
    format!("a text with SHA-256 {}", hex::encode(&Sha256::digest(value)[..4]))
}

/// The last model that a command names, since a variant's `args` come after the server's own.
fn model_in_command(launch: &Launch) -> Option<String> {
    let words = launch.shown();
    let mut model = None;
    for (before, word) in words.iter().zip(words.iter().skip(1)) {
        let is_its_value = match before.as_str() {
            "serve" => !word.starts_with('-'),
            // Python's `-m` names a module.
            "-m" => word.ends_with(".gguf"),
            flag => MODEL_FLAGS.contains(&flag),
        };
        match word.split_once('=') {
            Some((flag, value)) if MODEL_FLAGS.contains(&flag) => model = Some(value),
            _ if is_its_value => model = Some(word.as_str()),
            _ => {}
        }
    }
    model.map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use valctl_proto::word::Word;

    use super::*;

    #[test]
    fn the_model_is_found_in_the_usual_engines_commands() {
        for (command, expected) in [
            ("vllm serve Qwen/Qwen3-8B --port 1", Some("Qwen/Qwen3-8B")),
            ("python -m sglang.launch_server --model-path=big --model-path small", Some("small")),
            ("docker run vllm/vllm-openai --model=big", Some("big")),
            ("llama-server -m ~/q4.gguf", Some("~/q4.gguf")),
            ("python -m server serve --port 1", None),
            ("ollama serve", None),
        ] {
            let launch = Launch { argv: command.split(' ').map(Word::text).collect(), ..Launch::default() };
            assert_eq!(model_in_command(&launch).as_deref(), expected, "{command}");
        }
    }

    #[test]
    fn a_var_is_the_same_whether_the_plan_or_the_command_line_sets_it() {
        let given = [("size".to_owned(), "70".to_owned())].into();
        let overridden = RunIdentity::new("vars.size = 1", &given, &[]);
        assert!(overridden.matches(&RunIdentity::new("vars.size = 70", &BTreeMap::new(), &[])));
        assert!(!overridden.matches(&RunIdentity::new("vars.size = 1", &BTreeMap::new(), &[])));
    }
}
