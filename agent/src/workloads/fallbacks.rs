//! What to send instead, when a server refuses a field of a chat request by name.

use serde_json::{Map, Value};

/// What `logprobs = true` asks for, which is the most that vLLM and Ollama give.
const USUAL_LOGPROBS: u64 = 20;
/// The most that TGI gives.
const FEWER_LOGPROBS: u64 = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fallback {
    /// Leaves out a field that valctl added, which some servers need and stricter servers refuse.
    Omit(&'static str),
    /// OpenAI's reasoning models take `max_tokens` only under this name.
    MaxCompletionTokens,
    FewerLogprobs,
}

impl Fallback {
    /// The field that the server refused.
    pub fn field(self) -> &'static str {
        match self {
            Fallback::Omit(name) => name,
            Fallback::MaxCompletionTokens => "max_tokens",
            Fallback::FewerLogprobs => "top_logprobs",
        }
    }

    /// Whether this refusal of these fields calls for it. It never does once it has been applied, so retries end.
    pub fn answers(self, refusal: &str, sent: &Map<String, Value>) -> bool {
        match self {
            Fallback::Omit(name) => sent.contains_key(name) && refusal.contains(name),
            // vLLM names both fields when it refuses a value that is too large, and vLLM-Omni ignores the new one.
            Fallback::MaxCompletionTokens => {
                sent.contains_key("max_tokens") && refusal.contains("Use 'max_completion_tokens' instead")
            }
            // TGI's name for the field is `top_n_tokens`.
            Fallback::FewerLogprobs => {
                let is_named = refusal.contains("logprobs") || refusal.contains("top_n_tokens");
                is_named && sent.get("top_logprobs") == Some(&USUAL_LOGPROBS.into())
            }
        }
    }

    pub fn apply(self, fields: &mut Map<String, Value>) {
        match self {
            Fallback::Omit(name) => {
                fields.shift_remove(name);
            }
            Fallback::MaxCompletionTokens => {
                if let Some(count) = fields.shift_remove("max_tokens") {
                    fields.insert("max_completion_tokens".into(), count);
                }
            }
            Fallback::FewerLogprobs => {
                fields.insert("top_logprobs".into(), FEWER_LOGPROBS.into());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The fields of the next try, if there is one.
    fn after(refusal: &str, sent: Value) -> Option<Value> {
        let Value::Object(mut fields) = sent else { panic!("a request is an object") };
        let all = [Fallback::Omit("modalities"), Fallback::MaxCompletionTokens, Fallback::FewerLogprobs];
        let fallback = all.into_iter().find(|fallback| fallback.answers(refusal, &fields))?;
        fallback.apply(&mut fields);
        assert!(!fallback.answers(refusal, &fields));
        Some(fields.into())
    }

    #[test]
    fn max_tokens_is_renamed_only_when_the_server_asks_for_that() {
        let openai = "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.";
        assert_eq!(after(openai, json!({ "max_tokens": 9 })), Some(json!({ "max_completion_tokens": 9 })));
        assert_eq!(after("'max_tokens' or 'max_completion_tokens' is too large: 9", json!({ "max_tokens": 9 })), None);
    }

    #[test]
    fn only_the_usual_number_of_log_probabilities_is_lowered() {
        let tgi = "Input validation error: `top_n_tokens` must be >= 0 and <= 5. Given: 20";
        assert_eq!(after(tgi, json!({ "top_logprobs": 20 })), Some(json!({ "top_logprobs": 5 })));
        assert_eq!(after(tgi, json!({ "top_logprobs": 10 })), None);
        assert_eq!(after("the prompt is too long", json!({ "top_logprobs": 20 })), None);
    }
}
