//! The tests for servers that write text.

pub mod answers;
pub mod cache;
pub mod context;
pub mod disconnect;
pub mod easy;
pub mod ends;
pub mod isolation;
pub mod max_tokens;
pub mod n;
pub mod overflow;
pub mod reasoning;
pub mod schema;
pub mod seed;
pub mod stop;
pub mod streaming;
pub mod tools;
pub mod unicode;
pub mod usage;
pub mod vision;

use serde_json::{Value, json};
use valctl_proto::conformance::Question;
use valctl_proto::recall::{self, Haystack};

use crate::asker::{Asker, Prompt};

/// Room for a model to reason about an easy question.
pub const REASONING_TOKENS: u32 = 1500;
/// Room for a short sentence with the answer in it.
const ANSWER_TOKENS: u32 = 24;

/// Any model goes on for long after this, and differently each time that it samples.
const STORY: Prompt = Prompt { chat: "Write a long story about the sea.", plain: "Once upon a time," };

/// Asks for the code that is planted in the haystack.
fn recall_question(asker: &Asker, step: &str, haystack: Haystack) -> Question {
    let prompt = Prompt { chat: recall::QUESTION, plain: recall::LEAD_IN };
    asker.text(step, prompt, ANSWER_TOKENS + asker.setup.preamble_room).after(haystack).expecting(haystack.code)
}

/// A `response_format` for an object that has exactly these properties.
fn object_format(properties: Value) -> Value {
    let required = Vec::from_iter(properties.as_object().into_iter().flat_map(|properties| properties.keys()));
    let schema =
        json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false });
    json!({ "type": "json_schema", "json_schema": { "name": "reply", "strict": true, "schema": schema } })
}
