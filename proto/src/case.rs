//! One case of a job: which requests it sends, and how many.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::conformance::{Options, Question};
use crate::dialogue::Dialogue;
use crate::file_type::Medium;
use crate::kind::{Kind, KindSpec};
use crate::rows::RowExtras;
use crate::search::Search;
use crate::setting::{CONCURRENCY, INPUT_TOKENS, OUTPUT_TOKENS, PAUSE, PREFIX_TOKENS, RATE, REFERENCES, TURNS};
use crate::unique::CALIBRATIONS;
use crate::word::Word;

/// The seed of a case that names none.
pub const FIRST_SEED: i64 = 42;
/// The most requests in flight, and so the `concurrency` of a case that has only a `rate`.
pub const MAX_CONCURRENCY: u32 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Amount {
    /// Every prompt with every seed, `repeat` times.
    Grid,
    Requests(u32),
    Seconds(f64),
}

/// What a case does about a server's prompt cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CacheUse {
    /// Its prompts are the same for every server. So it is for kinds that write no tokens, and in plans of 0.2.0.
    #[default]
    Ignored,
    /// Repeats under load are made unique, and a `url` gets unique prompts that no other run or variant has.
    Avoided,
    /// Its prompts are the same for every server, and hits are what it measures.
    Wanted,
}

impl CacheUse {
    fn is_ignored(&self) -> bool {
        *self == CacheUse::Ignored
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Case {
    pub name: String,
    pub kind: Kind,
    /// The server's own fields, less the prompt and the seed.
    pub params: Map<String, Value>,
    /// The prompts are empty only for a chat case that brings its own `messages`, or has `input_tokens`.
    pub prompts: Arc<Vec<String>>,
    /// The whole `messages` of the prompts that came with them, by the prompt's index.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub conversations: Arc<BTreeMap<u32, Vec<Value>>>,
    /// The request fields and files of the prompts that came with some, by the prompt's index.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub rows: Arc<BTreeMap<u32, RowExtras>>,
    /// Set only as a job is stored: the index of the earlier case that has this one's prompts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows_stored_with: Option<usize>,
    /// Set if its rows are sent turn by turn. Its amount, concurrency and rate then count conversations.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dialogue: Option<Dialogue>,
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
    /// Its replies are marked against a data set's answers.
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
    #[serde(default, skip_serializing_if = "CacheUse::is_ignored")]
    pub cache: CacheUse,
    /// It [makes repeats unique](Case::makes_repeats_unique), and an earlier case has some of its prompts. All of them
    /// then count as repeats.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shares_prompts: bool,
    /// Where the numbers of its [unique prompts](crate::unique) begin.
    #[serde(default)]
    pub first_unique: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub search: Option<Search>,
    /// For a `command` that writes a file: the kind whose outputs that file is like.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub writes: Option<Kind>,
    /// Its made-up prompts have a code planted in them, and ask for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub recalls: bool,
    /// Set for a `conformance` case.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conformance: Option<Options>,
    /// It is left out if a conformance case has found that the server serves another kind.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub if_served: bool,
}

/// What tells one request of a case from the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PromptAndSeed {
    /// An index into the case's prompts.
    pub prompt: u32,
    pub seed: i64,
}

impl Case {
    pub fn with_params(&self, params: &Map<String, Value>) -> Cow<'_, Self> {
        let mut case = Cow::Borrowed(self);
        if !params.is_empty() {
            case.to_mut().params.extend(params.clone());
        }
        case
    }

    /// The spec of the kind that says what the outputs are. A `command` that writes no file has none.
    pub fn output_spec(&self) -> Option<&'static KindSpec> {
        if self.kind == Kind::Command { self.writes.map(Kind::spec) } else { Some(self.kind.spec()) }
    }

    pub fn medium(&self) -> Option<Medium> {
        self.output_spec().map(|spec| spec.medium)
    }

    /// The texts that one request of an `embedding` case has, where it sends several at once.
    pub fn batch(&self) -> Option<&[Value]> {
        if self.kind != Kind::Embedding {
            return None;
        }
        let inputs = self.params.get("input")?.as_array()?;
        // A list of numbers is one text, as its tokens.
        (!inputs.iter().all(Value::is_number)).then_some(inputs)
    }

    /// Applies one setting of a matrix or a search. The plan has checked that the value fits the key.
    pub fn set(&mut self, key: &str, value: &Value) {
        let count = value.as_u64().and_then(|count| u32::try_from(count).ok()).unwrap_or(0);
        let converses = self.kind.spec().converses;
        match key {
            TURNS if converses => self.dialogue.get_or_insert_default().turns = Some(count),
            PREFIX_TOKENS if converses => self.dialogue.get_or_insert_default().prefix_tokens = Some(count),
            PAUSE if converses => self.dialogue.get_or_insert_default().pause_s = value.as_f64().unwrap_or(0.0),
            CONCURRENCY => self.concurrency = count,
            RATE => self.rate = Some(value.as_f64().unwrap_or(0.0)),
            REFERENCES => self.images.truncate(count as usize),
            INPUT_TOKENS if self.kind.spec().writes_tokens => self.input_tokens = Some(count),
            OUTPUT_TOKENS if self.kind.spec().writes_tokens => self.output_tokens = Some(count),
            _ => drop(self.params.insert(key.to_owned(), value.clone())),
        }
    }

    /// A case that sends one question of this conformance case, with this one's name, timeout and params.
    pub fn asking(&self, question: &Question) -> Case {
        let mut case = Case { kind: question.kind, unseeded: true, conformance: None, ..self.clone() };
        case.params.extend(question.fields.clone());
        let first_text = match case.params.get_mut("messages") {
            Some(messages) => messages.pointer_mut("/0/content"),
            None => case.params.get_mut("prompt"),
        };
        if let (Some(haystack), Some(Value::String(text))) = (&question.haystack, first_text) {
            *text = haystack.with_question(text);
        }
        if let Some(prompt) = case.text_param(case.kind.prompt_field()) {
            case.prompts = vec![prompt.to_owned()].into();
        }
        case
    }

    /// A case that asks this one's model for a single token.
    pub fn tiny(&self) -> Case {
        let mut params = self.params.clone();
        params.retain(|name, _| name == "model");
        params.insert("max_tokens".into(), 1.into());
        let prompts = vec!["Hello".to_owned()].into();
        Case {
            params,
            prompts,
            conversations: Arc::default(),
            rows: Arc::default(),
            dialogue: None,
            output_tokens: None,
            unseeded: true,
            ..self.clone()
        }
    }

    /// Whether it is of a kind whose prompts some server keeps in a cache.
    pub fn may_be_cached(&self) -> bool {
        matches!(self.kind, Kind::Chat | Kind::Completion | Kind::Embedding | Kind::Speech)
    }

    /// Whether every request gets a [unique prompt](crate::unique).
    pub fn has_unique_prompts(&self) -> bool {
        self.cold || self.input_tokens.is_some()
    }

    /// Whether a server gets each prompt as it is written only once, and after that with a unique opening.
    pub fn makes_repeats_unique(&self) -> bool {
        let measures_speed = self.is_load_test() || self.search.is_some() || self.dialogue.is_some();
        self.cache == CacheUse::Avoided && measures_speed && !self.has_unique_prompts()
    }

    /// The number that a request's prompt has if it is unique.
    pub fn prompt_number(&self, index: u32, warmup: bool) -> u64 {
        let before = CALIBRATIONS + if warmup { 0 } else { self.warmup };
        self.first_unique + u64::from(before + index)
    }

    /// A digest for each prompt, of all that a cache would know it by. They may change with the build, so none is stored.
    pub fn prompt_digests(&self) -> Vec<u64> {
        let mut shared = DefaultHasher::new();
        self.kind.to_string().hash(&mut shared);
        ["model", "messages", "tools", "input"].map(|name| self.params.get(name)).hash(&mut shared);
        self.images.iter().for_each(|image| image.shown().hash(&mut shared));
        let digest = |index: usize| {
            let mut hasher = shared.clone();
            (self.prompts.get(index), self.conversations.get(&(index as u32))).hash(&mut hasher);
            // Of a row's own fields, a cache knows only what becomes part of the prompt.
            if let Some(row) = self.rows.get(&(index as u32)) {
                ["model", "tools", "ref_text", "ref_audio"]
                    .iter()
                    .filter_map(|name| row.params.get(*name))
                    .for_each(|value| value.hash(&mut hasher));
                row.images.iter().chain(row.files.values()).for_each(|file| file.shown().hash(&mut hasher));
            }
            hasher.finish()
        };
        (0..self.prompts.len().max(1)).map(digest).collect()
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
        let of_its_row = self.rows.get(&draw.prompt).and_then(|row| row.params.get("seed")?.as_i64());
        match of_its_row {
            Some(seed) if !self.overrides_field("seed") => Some(seed),
            _ => (!self.unseeded).then_some(draw.seed),
        }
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
        self.kind.spec().writes_tokens && (is("temperature", 0.0) || is("top_k", 1.0))
    }

    pub fn has_logprobs(&self) -> bool {
        match self.kind {
            Kind::Chat => self.params.get("logprobs") == Some(&true.into()),
            Kind::Completion => self.number_param("logprobs") > Some(0),
            _ => false,
        }
    }

    /// Whether replies are junk by design: they go on past their natural end, or answer a made-up prompt.
    pub fn is_forced(&self) -> bool {
        self.input_tokens.or(self.output_tokens).is_some()
            || self.params.get("ignore_eos") == Some(&true.into())
            || self.number_param("min_tokens") > Some(1)
    }

    /// The JSON Schema that a chat's answers have to meet, under OpenAI's, llama.cpp's or vLLM's key for it.
    pub fn answer_schema(&self) -> Option<Value> {
        if !self.kind.spec().writes_tokens {
            return None;
        }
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
        given.or(implied)
    }

    /// A JSON Schema for the answer as one string, where vLLM or SGLang is told to choose from a list or match a
    /// pattern.
    pub fn answer_text_schema(&self) -> Option<Value> {
        if !self.kind.spec().writes_tokens {
            return None;
        }
        let constraint = |name: &str| {
            let nested = self.params.get("structured_outputs").and_then(|outputs| outputs.get(name));
            nested.or(self.params.get(&format!("guided_{name}"))).or(self.params.get(name))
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
        let spec = self.output_spec().unwrap_or(self.kind.spec());
        spec.format_param.and_then(|name| self.text_param(name)).unwrap_or(spec.default_format)
    }

    /// The media that each reply has to have. A conversation chooses them with `modalities`.
    pub fn media(&self) -> Vec<Medium> {
        let asked = match self.params.get("modalities") {
            Some(Value::Array(asked)) if self.kind.spec().converses => asked,
            _ => return Vec::from_iter(self.medium()),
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
