//! Tools reach the model, its calls are parsed whole and in a stream, and a tool's result is used.
//!
//! The prompt's count of tokens shows what the template kept. The whole call is the control for the streamed one.

use serde_json::{Value, json};
use valctl_proto::conformance::Question;

use super::ANSWER_TOKENS;
use crate::asker::Prompt;
use crate::conclusion::{Judged, undecided, unsupported};
use crate::{Asker, Exchange, Record};

const PROMPT: Prompt = Prompt { chat: "What is the door code of the office in Rome?", plain: "" };
const TOOL: &str = "get_door_code";
const CITIES: [&str; 2] = ["Paris", "Rome"];
const CODE: u32 = 73_906;
const CALL_TOKENS: u32 = 64;
/// The tool's description takes at least this many tokens in any template.
const TOOL_TOKENS: f64 = 15.0;
const EXPECTED: &str = r#"a call get_door_code({"city": "Rome"}), and no markup"#;

fn with_the_tool(question: Question) -> Question {
    let city = json!({ "type": "string", "enum": CITIES });
    let parameters = json!({ "type": "object", "properties": { "city": city }, "required": ["city"], "additionalProperties": false });
    let function = json!({ "name": TOOL, "description": "Gives an office's door code.", "strict": true, "parameters": parameters });
    question.with("tools", json!([{ "type": "function", "function": function }]))
}

fn with_a_result(question: Question, result: &str) -> Question {
    // Mistral's templates take only ids of nine letters or digits.
    let id = "call00001";
    let function = json!({ "name": TOOL, "arguments": r#"{"city": "Rome"}"# });
    let messages = json!([
        { "role": "user", "content": PROMPT.chat },
        { "role": "assistant", "content": "", "tool_calls": [{ "id": id, "type": "function", "function": function }] },
        { "role": "tool", "tool_call_id": id, "content": result },
    ]);
    with_the_tool(question).with("messages", messages)
}

fn has_a_call(reply: &Exchange) -> bool {
    reply.choices().any(|choice| !choice.tool_calls.is_empty())
}

/// Whether the answer has a call that is well-formed JSON, which a parser should have taken out.
fn has_an_unparsed_call(reply: &Exchange) -> bool {
    let answer = reply.answer();
    let json = answer.find('{').zip(answer.rfind('}')).and_then(|(start, end)| answer.get(start..=end));
    let call: Value = serde_json::from_str(json.unwrap_or_default()).unwrap_or_default();
    let has_arguments = call["arguments"]["city"].is_string() || call["parameters"]["city"].is_string();
    (call["name"] == TOOL && has_arguments) || answer.contains(&format!("<function={TOOL}>"))
}

fn names_a_listed_city(reply: &Exchange) -> bool {
    let mut calls = reply.choices().flat_map(|choice| &choice.tool_calls);
    calls.all(|call| CITIES.iter().any(|city| call.arguments.contains(&format!("\"{city}\""))))
}

fn were_dropped(without: &Exchange, with: &Exchange) -> bool {
    let counts = without.input_tokens().zip(with.input_tokens());
    counts.is_some_and(|(without, with)| with < without + TOOL_TOKENS)
}

pub async fn ask(asker: &Asker<'_>) {
    let without = asker.ask(asker.text("without", PROMPT, 0).with("max_tokens", 1)).await;
    let mut question = with_the_tool(asker.text("auto", PROMPT, CALL_TOKENS));
    let offered = asker.ask(question.again("offered").with("max_tokens", 1)).await;
    if offered.error().is_some() || were_dropped(&without, &offered) {
        return;
    }
    if !has_a_call(&asker.ask(question.clone()).await) {
        question = question.again("required").with("tool_choice", "required");
        if !has_a_call(&asker.ask(question.clone()).await) {
            return;
        }
    }
    asker.ask(question.again("streamed").streamed(true)).await;
    let result = asker.text("result", PROMPT, 2 * ANSWER_TOKENS).expecting(CODE);
    if !asker.ask(with_a_result(result.clone(), &format!("The door code is {CODE}."))).await.is_right() {
        asker.ask(with_a_result(result.again("short result").with("max_tokens", 1), "0")).await;
    }
}

fn check_call(reply: &Exchange) -> Judged<()> {
    let calls = Vec::from_iter(reply.choices().flat_map(|choice| &choice.tool_calls));
    let has_markup = reply.answer().contains("\"city\"") || reply.answer().contains("tool_call>");
    if reply.was_cut() {
        return undecided("the model did not finish its call");
    } else if calls.is_empty() || has_markup {
        return reply.fail("a call is missing, or its markup is in the answer", EXPECTED);
    }
    for call in calls {
        let arguments: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
        if !arguments.is_object() || call.name.is_empty() {
            return reply.fail("a call has no name, or arguments that are no JSON object", EXPECTED);
        }
        let is_as_asked = call.name == TOOL && arguments["city"].is_string();
        if !is_as_asked && reply.question.step == "auto" {
            return undecided("the model made up a call of its own");
        } else if !is_as_asked {
            return reply.fail("a call is not the one that was asked for", EXPECTED);
        }
    }
    Ok(())
}

pub fn judge(record: &Record) -> Judged {
    if were_dropped(record.reply("without")?, record.reply("offered")?) {
        return unsupported("`tools` was ignored: the chat template leaves them out of the prompt");
    }
    let mut whole = record.reply("auto")?;
    if has_an_unparsed_call(whole) {
        return whole.fail("a call was left in the answer; check the server's tool parser", EXPECTED);
    } else if !has_a_call(whole) {
        whole = record.reply("required")?;
    }
    if !has_a_call(whole) {
        return undecided("the model called no tool, even with `tool_choice` set to `required`");
    }
    check_call(whole)?;
    let streamed = record.reply("streamed")?;
    check_call(streamed)?;
    if names_a_listed_city(whole) && !names_a_listed_city(streamed) {
        return streamed.fail("a call's arguments are damaged in a stream", EXPECTED);
    } else if whole.finish_reason() == "tool_calls" && streamed.finish_reason() != "tool_calls" {
        let cause = "a streamed call ends with another finish reason than the whole one";
        return streamed.fail_with(cause, "tool_calls", streamed.finish_reason());
    }

    let result = record.reply("result")?;
    if result.is_right() {
        return Ok("calls were parsed, also in a stream, and the result was used".into());
    }
    let short = record.reply("short result")?.input_tokens();
    if short.is_some() && short == result.input_tokens() {
        return result.fail_as_wrong("the chat template leaves a tool's result out of the prompt");
    }
    undecided("calls were parsed, also in a stream, but the model did not use the result")
}
