//! Conversations as data sets write them, turned into OpenAI's messages.

use serde_json::{Value, json};
use valctl_proto::job::param_text;

use super::extras::is_a_picture;
use super::literal::structured;

pub fn is_a_message(value: &Value) -> bool {
    value["role"].is_string() || (value["from"].is_string() && value.get("value").is_some())
}

pub fn message(role: &str, content: impl Into<Value>) -> Value {
    json!({ "role": role, "content": content.into() })
}

pub fn is_a_reply(message: &Value) -> bool {
    message["role"] == "assistant"
}

/// Whether it only marks the place of a reply that the file does not have.
pub fn is_a_missing_reply(message: &Value) -> bool {
    is_a_reply(message) && message["content"].is_null() && message["tool_calls"].is_null()
}

pub fn text_of(message: &Value) -> String {
    match &message["content"] {
        Value::Array(parts) => {
            parts.iter().map(|part| part["text"].as_str().map_or(part.to_string(), String::from)).collect()
        }
        content => content.as_str().unwrap_or_default().to_owned(),
    }
}

/// Whether a message has pictures or a list, such as of tool calls, beside its text.
fn has_attachments(entry: &Value) -> bool {
    let is_attached = |value: &Value| is_a_picture(value) || value.as_array().is_some_and(|list| !list.is_empty());
    let mut fields = entry.as_object().into_iter().flatten();
    fields.any(|(name, value)| name != "value" && name != "content" && name != "text" && is_attached(value))
}

/// MT-Bench's and Arena-Hard's turns, which are all the user's.
pub fn of_turns(turns: &[Value]) -> Option<Vec<Value>> {
    let mut messages = Vec::new();
    for turn in turns {
        if has_attachments(turn) {
            return None;
        }
        if !messages.is_empty() {
            messages.push(message("assistant", Value::Null));
        }
        messages.push(message("user", turn.as_str().or(turn["content"].as_str())?));
    }
    Some(messages)
}

/// ShareGPT's `from` and `value`, with LLaMA-Factory's tool calls. The error completes "a row that".
pub fn of_sharegpt(entries: &[Value]) -> Result<Vec<Value>, &'static str> {
    let mut messages: Vec<Value> = Vec::new();
    let mut unanswered_calls = Vec::new();
    for entry in entries {
        if has_attachments(entry) {
            return Err("has a message with pictures or tool calls beside its text, which only `messages` can hold");
        }
        let text = entry["value"].as_str().ok_or("has a message without text")?;
        match entry["from"].as_str().unwrap_or_default().trim().to_lowercase().as_str() {
            "system" => messages.push(message("system", text)),
            "human" | "user" => messages.push(message("user", text)),
            "gpt" | "chatgpt" | "assistant" | "model" | "bing" | "bard" => messages.push(message("assistant", text)),
            "function_call" => {
                let calls = tool_calls(&entry["value"], messages.len()).ok_or("has a tool call that is not JSON")?;
                unanswered_calls = calls.iter().rev().map(|call| call["id"].clone()).collect();
                let mut reply = messages.pop_if(|last| is_a_reply(last)).unwrap_or(message("assistant", Value::Null));
                reply["tool_calls"] = calls.into();
                messages.push(reply);
            }
            "observation" | "tool" | "function" | "function_response" => {
                let id = unanswered_calls.pop().ok_or("has a tool's result without its call")?;
                messages.push(json!({ "role": "tool", "tool_call_id": id, "content": text }));
            }
            _ => return Err("has a speaker that is not known"),
        }
    }
    Ok(messages)
}

fn tool_calls(written: &Value, place: usize) -> Option<Vec<Value>> {
    let calls = match structured(written) {
        Value::Array(several) => several,
        one => vec![one],
    };
    let call = |(index, call): (usize, &Value)| {
        let arguments = call.get("arguments").map_or("{}".to_owned(), param_text);
        let function = json!({ "name": call["name"].as_str()?, "arguments": arguments });
        // Mistral's templates take only ids of nine letters and digits.
        Some(json!({ "id": format!("c{place:05}{index:03}"), "type": "function", "function": function }))
    };
    calls.iter().enumerate().map(call).collect()
}

/// Why these messages cannot be sent turn by turn, if they cannot. It completes "a row that".
pub fn oddity(messages: &[Value]) -> Option<&'static str> {
    let spoken: Vec<&Value> = messages.iter().skip_while(|message| message["role"] == "system").collect();
    let Some(first) = spoken.first() else { return Some("has no message from a user") };
    if is_a_reply(first) {
        Some("begins with a reply")
    } else if spoken.iter().any(|message| message["role"] == "user" && text_of(message).trim().is_empty()) {
        Some("has an empty message")
    } else if spoken.windows(2).any(|pair| pair[0]["role"] == pair[1]["role"] && pair[0]["role"] != "tool") {
        Some("has one speaker twice in a row")
    } else {
        None
    }
}
