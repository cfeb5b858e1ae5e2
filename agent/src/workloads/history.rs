//! The messages of one turn of a conversation: all that was said before it, and what it adds.

use serde_json::{Value, json};
use valctl_proto::dialogue::{History, WrittenTurn, made_up_question, made_up_reply};
use valctl_proto::event::{Choice, ToolCall};

fn said(role: &str, text: &str) -> Value {
    json!({ "role": role, "content": text })
}

/// A made-up conversation, up to the turn that follows `replies`. A recorded reply has `reply_words`.
pub fn made_up(history: History, number: u64, words: usize, reply_words: usize, replies: &[Choice]) -> Vec<Value> {
    let mut messages = vec![said("user", &made_up_question(number, 1, words))];
    for (turn, reply) in (1..).zip(replies) {
        messages.push(match history {
            History::Live => said("assistant", reply.answer.as_deref().unwrap_or_default()),
            History::Recorded => said("assistant", &made_up_reply(number, turn, reply_words)),
        });
        messages.push(said("user", &made_up_question(number, turn + 1, words)));
    }
    messages
}

/// A file's conversation, up to the turn that follows `replies`.
pub fn written(history: History, turns: &[WrittenTurn], replies: &[Choice]) -> Vec<Value> {
    let mut messages = turns.first().map(|turn| turn.asked.to_vec()).unwrap_or_default();
    for (pair, reply) in turns.windows(2).zip(replies) {
        let recorded = pair[0].reply.unwrap_or(&Value::Null);
        let mut asked = pair[1].asked.to_vec();
        let live = if history == History::Live { live_reply(reply, recorded, &mut asked) } else { None };
        messages.push(live.unwrap_or_else(|| recorded.clone()));
        messages.extend(asked);
    }
    messages
}

/// The model's own reply, with the recorded tool results in `asked` addressed to its calls. If it called other tools
/// than the file did, the results would answer nothing, and the file's reply has to be sent in its place.
fn live_reply(reply: &Choice, recorded: &Value, asked: &mut [Value]) -> Option<Value> {
    let text = reply.answer.as_deref().unwrap_or_default();
    let recorded_calls = recorded["tool_calls"].as_array().map_or(&[][..], Vec::as_slice);
    let has_results = asked.iter().any(|message| message["role"] == "tool");
    if recorded_calls.is_empty() {
        let file_fits_better = has_results || (!reply.tool_calls.is_empty() && !recorded["content"].is_null());
        // No result answers these calls, and chat templates refuse that, so they go as text.
        let calls = reply.tool_calls.iter().map(|call| format!("{}({})", call.name, call.arguments));
        return (!file_fits_better).then(|| said("assistant", &calls.fold(text.to_owned(), |text, call| text + &call)));
    }
    let mut unmatched: Vec<&ToolCall> = reply.tool_calls.iter().collect();
    let mut calls = Vec::new();
    for recorded in recorded_calls {
        let place = unmatched.iter().position(|call| recorded["function"]["name"] == *call.name)?;
        let ToolCall { id, name, arguments } = unmatched.remove(place);
        // Chat templates parse the arguments, and refuse a history in which they cannot.
        serde_json::from_str::<Value>(arguments).ok()?;
        let id = if id.is_empty() { recorded["id"].clone() } else { json!(id) };
        calls.push(json!({ "id": id, "type": "function", "function": { "name": name, "arguments": arguments } }));
    }
    if !unmatched.is_empty() {
        return None;
    }
    for result in asked.iter_mut().filter(|message| !message["tool_call_id"].is_null()) {
        if let Some(place) = recorded_calls.iter().position(|call| call["id"] == result["tool_call_id"]) {
            result["tool_call_id"] = calls[place]["id"].clone();
        }
    }
    Some(json!({ "role": "assistant", "content": text, "tool_calls": calls }))
}

#[cfg(test)]
mod tests {
    use valctl_proto::dialogue::split;

    use super::*;

    fn text(answer: &str) -> Choice {
        Choice { answer: Some(answer.into()), ..Choice::default() }
    }

    fn calling(name: &str, arguments: &str) -> Choice {
        Choice {
            tool_calls: vec![ToolCall { id: "own".into(), name: name.into(), arguments: arguments.into() }],
            ..text("")
        }
    }

    fn trace() -> Vec<Value> {
        let call = json!({ "id": "c1", "type": "function", "function": { "name": "weather", "arguments": "{}" } });
        let result = json!({ "role": "tool", "tool_call_id": "c1", "content": "Rain" });
        let calls = json!({ "role": "assistant", "content": null, "tool_calls": [call] });
        vec![said("user", "Oslo?"), calls, result, said("assistant", "It rains."), said("user", "Thanks")]
    }

    #[test]
    fn live_history_has_the_models_replies_and_the_files_tool_results() {
        let trace = trace();
        let sent = written(History::Live, &split(&trace), &[calling("weather", r#"{"city":1}"#), text("Wet.")]);
        assert_eq!(sent[1]["tool_calls"][0]["function"]["arguments"], r#"{"city":1}"#);
        assert_eq!([&sent[1]["tool_calls"][0]["id"], &sent[2]["tool_call_id"]], ["own"; 2]);
        assert_eq!(sent[3..], [said("assistant", "Wet."), said("user", "Thanks")]);
        assert_eq!(written(History::Recorded, &split(&trace), &[text("a"), text("b")]), trace);
    }

    #[test]
    fn a_reply_that_the_recorded_results_do_not_answer_gives_way_to_the_files() {
        let trace = trace();
        for first in [text("No idea."), calling("clock", "{}"), calling("weather", "{\"cut")] {
            assert_eq!(written(History::Live, &split(&trace), &[first, calling("weather", "{}")]), trace);
        }
    }

    #[test]
    fn each_made_up_turn_goes_on_from_the_last_with_new_words() {
        let replies = [text("a"), text("b")];
        let [second, third] = [1, 2].map(|done| made_up(History::Recorded, 7, 20, 10, &replies[..done]));
        assert!(third.starts_with(&second));
        assert_eq!(std::collections::HashSet::<_>::from_iter(third.iter().map(|said| &said["content"])).len(), 5);
    }
}
