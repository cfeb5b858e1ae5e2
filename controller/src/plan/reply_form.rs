//! What a chat case's params ask of each reply, with its schemas compiled.

use std::collections::HashMap;

use jsonschema::Validator;
use serde_json::Value;
use valctl_proto::job::Case;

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
    pub max_tokens: Option<f64>,
    pub choices: u64,
}

impl ReplyForm {
    pub fn of(case: &Case) -> Self {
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
        ReplyForm {
            answer,
            answer_text,
            one_call_at_most: param("parallel_tool_calls") == false,
            tools,
            tool_choice: param("tool_choice").clone(),
            unusable,
            max_tokens: param("max_tokens").as_f64().or(param("max_completion_tokens").as_f64()),
            choices: param("n").as_u64().unwrap_or(1),
        }
    }
}
