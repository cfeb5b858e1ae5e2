//! What a chat case's params ask of each reply, with its schemas compiled.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jsonschema::Validator;
use serde_json::Value;
use valctl_proto::job::{Case, PromptAndSeed};

use crate::text::brief;

#[derive(Default)]
pub struct ReplyForm {
    pub answer: Option<Validator>,
    pub answer_text: Option<Validator>,
    pub one_call_at_most: bool,
    pub tools: HashMap<String, Option<Validator>>,
    pub tool_choice: Value,
    /// Why a schema could not be compiled.
    pub unusable: Option<String>,
    /// The answers that a `choice` allows.
    pub listed_answers: Vec<String>,
    pub max_tokens: Option<f64>,
    pub choices: u64,
    /// How many choices the server's count of tokens may cover. With `best_of`, it returns fewer than it writes.
    pub counted_choices: u64,
    /// The strings that no answer may run past.
    pub stops: Vec<String>,
    /// An answer may begin with its prompt.
    pub echoes: bool,
    /// No parser is meant to take the tags of reasoning and tool calls out of the answer.
    pub may_have_markup: bool,
    pub is_graded: bool,
    /// The case measures the pace of tokens or their probabilities, for which reasoning serves as well as an answer.
    pub is_about_tokens: bool,
    /// The forms of the rows that have request fields of their own, by the prompt's index.
    pub rows: BTreeMap<u32, Arc<ReplyForm>>,
}

impl ReplyForm {
    pub fn of(case: &Case) -> Self {
        let mut compiled = HashMap::new();
        let mut rows = BTreeMap::new();
        for (&prompt, row) in case.rows.iter().filter(|(_, row)| !row.params.is_empty()) {
            let compile = || Arc::new(ReplyForm::of_params(&case.for_row(PromptAndSeed { prompt, seed: 0 })));
            rows.insert(prompt, compiled.entry(&row.params).or_insert_with(compile).clone());
        }
        ReplyForm { rows, ..ReplyForm::of_params(case) }
    }

    pub fn for_row(&self, draw: PromptAndSeed) -> &Self {
        self.rows.get(&draw.prompt).map_or(self, Arc::as_ref)
    }

    fn of_params(case: &Case) -> Self {
        let param = |name: &str| case.params.get(name).unwrap_or(&Value::Null);
        let mut unusable = None;
        let mut compile = |schema: &Value, whose: &str| {
            let compiled = jsonschema::validator_for(schema);
            let cause = |error: &dyn ToString| brief(&error.to_string(), 200);
            compiled
                .map_err(|error| unusable = Some(format!("{whose} is no usable JSON Schema ({})", cause(&error))))
                .ok()
        };
        let answer = case.answer_schema().and_then(|schema| compile(&schema, "the schema of the answer"));
        let answer_text = case.answer_text_schema().and_then(|schema| compile(&schema, "the pattern of the answer"));
        let mut tools = HashMap::new();
        for function in param("tools").as_array().into_iter().flatten().map(|tool| &tool["function"]) {
            let name = function["name"].as_str().unwrap_or_default();
            let schema =
                function.get("parameters").map(|schema| compile(schema, &format!("the schema of tool `{name}`")));
            tools.insert(name.to_owned(), schema.flatten());
        }
        let choices = param("n").as_u64().unwrap_or(1);
        let echoes = param("echo") == true;
        // vLLM looks for stop strings only after `min_tokens`.
        let has_min_tokens = case.number_param("min_tokens") > Some(1);
        let stops = if echoes || has_min_tokens { Vec::new() } else { strings(param("stop")) };
        // Past its natural end, a model begins further turns, which the server's parsers do not expect.
        let passes_its_end = case.output_tokens.is_some() || param("ignore_eos") == true || has_min_tokens;
        let is_unparsed = param("reasoning_format") == "none"
            || param("separate_reasoning") == false
            || param("skip_special_tokens") == false;
        ReplyForm {
            answer,
            answer_text,
            one_call_at_most: param("parallel_tool_calls") == false,
            tools,
            tool_choice: param("tool_choice").clone(),
            unusable,
            listed_answers: case.answer_text_schema().map(|schema| strings(&schema["enum"])).unwrap_or_default(),
            max_tokens: max_tokens(case),
            choices,
            counted_choices: choices.max(param("best_of").as_u64().unwrap_or(1)),
            stops,
            echoes,
            may_have_markup: !case.kind.spec().converses || passes_its_end || is_unparsed,
            is_graded: case.graded,
            is_about_tokens: case.is_load_test() || case.is_forced() || case.has_logprobs(),
            rows: BTreeMap::new(),
        }
    }
}

/// The text of a string, or of each in a list. Empty ones are left out.
fn strings(value: &Value) -> Vec<String> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().filter_map(Value::as_str).filter(|text| !text.is_empty()).map(String::from).collect()
}

/// Servers differ in which of the two keys wins, so the higher one counts. Under 1 there is no limit.
fn max_tokens(case: &Case) -> Option<f64> {
    if !case.kind.spec().writes_tokens {
        return None;
    }
    let given = ["max_tokens", "max_completion_tokens"].into_iter().filter_map(|name| case.params.get(name)?.as_f64());
    given.chain(case.output_tokens.map(f64::from)).reduce(f64::max).filter(|most| *most >= 1.0)
}
