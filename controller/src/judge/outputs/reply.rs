//! The rules for a chat reply: that it has an answer, and that its tool calls and JSON have the form asked for.

use jsonschema::Validator;
use serde_json::{Value, json};
use valctl_proto::event::{Choice, Output, Sample, ToolCall};
use valctl_proto::metric;

use crate::model::{Finding, FindingKind};
use crate::plan::ReplyForm;
use crate::text::brief;

const QUOTED: usize = 120;
/// How the chat templates of Qwen and Hermes, Mistral and Llama begin a tool call.
const CALL_MARKS: [&str; 3] = ["<tool_call>", "[TOOL_CALLS]", "<|python_tag|>"];

fn objection(validator: &Validator, value: &Value) -> Option<String> {
    let error = validator.validate(value).err()?;
    let place = error.instance_path().to_string();
    Some(format!("{}{}", brief(&error.to_string(), 200), if place.is_empty() { place } else { format!(" at {place}") }))
}

/// A server without a reasoning parser leaves the model's own tags in the answer.
fn is_only_thinking(answer: &str) -> bool {
    let Some(thought) = answer.trim_start().strip_prefix("<think>") else { return false };
    thought.split_once("</think>").is_none_or(|(_, rest)| rest.trim().is_empty())
}

impl ReplyForm {
    /// What is wrong with one text output of a sample. `answer` is absent if it was not kept.
    pub fn findings(&self, sample: &Sample, output: &Output, answer: Option<&str>) -> Vec<Finding> {
        let Some(choice) = &output.choice else { return self.findings_in_bare_text(sample, output, answer) };
        let is_blank = answer.map_or(output.bytes == 0, |answer| answer.trim().is_empty());
        let was_cut = choice.finish_reason.as_deref() == Some("length");
        if choice.tool_calls.is_empty() {
            if (is_blank && choice.reasoning_bytes.is_some()) || answer.is_some_and(is_only_thinking) {
                return vec![no_answer(was_cut)];
            } else if is_blank && !(was_cut && self.asks_for_a_form()) {
                return vec![Finding::of(FindingKind::Blank, "it has no text")];
            }
        }
        let mut faults: Vec<String> = choice.tool_calls.iter().filter_map(|call| self.bad_call(call)).collect();
        faults.extend(self.wrong_choice_of_tool(choice, answer));
        faults.extend(answer.filter(|_| choice.tool_calls.is_empty()).and_then(|answer| self.bad_answer(answer)));
        let cut = if was_cut { "; `max_tokens` cut the reply, so raise it" } else { "" };
        let malformed = faults.first().map(|fault| Finding::of(FindingKind::Malformed, format!("{fault}{cut}")));
        let unchecked = self.unusable.as_ref().map(|cause| Finding::of(FindingKind::NotInspected, cause));
        malformed.into_iter().chain(unchecked).collect()
    }

    /// For a script's output, and for a reply that an earlier valctl stored with its parts run together.
    fn findings_in_bare_text(&self, sample: &Sample, output: &Output, answer: Option<&str>) -> Vec<Finding> {
        let figure = |name: &str| sample.metrics.get(name).copied();
        let was_served = sample.process.is_none();
        let had_no_content = figure(metric::TTFT_S).is_some() && figure(metric::FIRST_CONTENT_S).is_none();
        let finding = if answer.map_or(output.bytes == 0, |answer| answer.trim().is_empty()) {
            Some(Finding::of(FindingKind::Blank, "it has no text"))
        } else if was_served && (self.choices > 1 || !self.tools.is_empty()) {
            let cause = "this run's valctl did not keep choices and tool calls apart; launch it again";
            Some(Finding::of(FindingKind::NotInspected, cause))
        } else if had_no_content || answer.is_some_and(is_only_thinking) {
            Some(no_answer(
                figure(metric::OUTPUT_TOKENS).zip(self.max_tokens).is_some_and(|(tokens, most)| tokens >= most),
            ))
        } else {
            answer.and_then(|answer| self.bad_answer(answer)).map(|fault| Finding::of(FindingKind::Malformed, fault))
        };
        finding.into_iter().collect()
    }

    /// Servers hold back the start of a tool call or of JSON, so one that is cut short can arrive as no text at all.
    fn asks_for_a_form(&self) -> bool {
        self.answer.is_some() || self.needs_a_call() || self.tool_choice["function"]["name"].is_string()
    }

    fn needs_a_call(&self) -> bool {
        self.tool_choice == "required" || self.tool_choice["allowed_tools"]["mode"] == "required"
    }

    /// Whether `tool_choice` leaves this one of the case's tools open.
    fn allows(&self, call: &ToolCall) -> bool {
        let is_it = |tool: &Value| tool["function"]["name"] == call.name;
        match self.tool_choice["allowed_tools"]["tools"].as_array() {
            Some(allowed) => allowed.iter().any(is_it),
            None => self.tool_choice["function"].is_null() || is_it(&self.tool_choice),
        }
    }

    fn bad_call(&self, ToolCall { name, arguments }: &ToolCall) -> Option<String> {
        let tool = brief(name, 60);
        let Some(schema) = self.tools.get(name) else {
            return Some(format!("it calls `{tool}`, which is no tool of this case"));
        };
        // For a tool that takes nothing, some servers send no arguments at all.
        let parsed = if arguments.is_empty() { Ok(json!({})) } else { serde_json::from_str::<Value>(arguments) };
        let fault = match parsed {
            Err(error) => format!("are not JSON ({error})"),
            Ok(value) if !value.is_object() => "are not a JSON object".to_owned(),
            Ok(value) => format!("break its schema ({})", objection(schema.as_ref()?, &value)?),
        };
        Some(format!("the arguments for `{tool}` {fault}: {}", brief(arguments, QUOTED)))
    }

    fn wrong_choice_of_tool(&self, choice: &Choice, answer: Option<&str>) -> Option<String> {
        let said = || answer.map(|answer| format!(": {:?}", brief(answer, QUOTED))).unwrap_or_default();
        let calls = &choice.tool_calls;
        match self.tool_choice["function"]["name"].as_str() {
            Some(wanted) if calls.iter().all(|call| call.name != wanted) => {
                Some(format!("it had to call `{wanted}`, and did not{}", said()))
            }
            _ if calls.is_empty() && self.needs_a_call() => {
                Some(format!("it had to call a tool, and did not{}", said()))
            }
            _ if calls.is_empty() && choice.finish_reason.as_deref() == Some("tool_calls") => {
                Some("its finish reason is `tool_calls`, and it has none".into())
            }
            _ if !calls.is_empty() && self.tool_choice == "none" => {
                Some("it calls a tool although `tool_choice` is \"none\"".into())
            }
            _ if !calls.iter().all(|call| self.allows(call)) => {
                Some("it calls a tool that `tool_choice` rules out".into())
            }
            _ if calls.len() > 1 && self.one_call_at_most => {
                Some("it makes several calls although `parallel_tool_calls` is false".into())
            }
            _ if calls.is_empty() && self.has_an_unparsed_call(answer) => {
                Some(format!("a tool call stands in its text, so the server did not parse it{}", said()))
            }
            _ => None,
        }
    }

    fn has_an_unparsed_call(&self, answer: Option<&str>) -> bool {
        let may_call = !self.tools.is_empty() && self.tool_choice != "none";
        may_call && answer.is_some_and(|answer| CALL_MARKS.iter().any(|mark| answer.trim_start().starts_with(mark)))
    }

    fn bad_answer(&self, answer: &str) -> Option<String> {
        if self.answer_text.as_ref().is_some_and(|form| !form.is_valid(&answer.into())) {
            return Some(format!("the answer is not of the `choice` or `regex` asked for: {}", brief(answer, QUOTED)));
        }
        let schema = self.answer.as_ref()?;
        let fault = match serde_json::from_str(answer) {
            Err(error) => format!("is not JSON ({error})"),
            Ok(value) => format!("breaks its schema ({})", objection(schema, &value)?),
        };
        Some(format!("the answer {fault}: {}", brief(answer, QUOTED)))
    }
}

fn no_answer(was_cut: bool) -> Finding {
    if !was_cut {
        return Finding::of(FindingKind::NoAnswer, "the reply is reasoning and nothing else");
    }
    let message = "`max_tokens` cut the reply while it was still reasoning, so it has no answer; raise it";
    Finding::of(FindingKind::NoAnswer, message).into_doubt()
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn calls_are_held_to_what_tool_choice_and_the_other_params_allow() {
        let tool = |name: &str| json!({ "function": { "name": name } });
        let objects = |tool_choice: &Value, one_call_at_most, names: &[&str], answer| {
            let tools = HashMap::from([("f".to_owned(), None), ("g".to_owned(), None)]);
            let form = ReplyForm { tools, tool_choice: tool_choice.clone(), one_call_at_most, ..ReplyForm::default() };
            let call = |name: &&str| ToolCall { name: name.to_string(), arguments: "{}".into() };
            let choice = Choice { tool_calls: names.iter().map(call).collect(), ..Choice::default() };
            form.wrong_choice_of_tool(&choice, Some(answer)).is_some()
        };
        let (any, only_f) = (Value::Null, json!({ "allowed_tools": { "mode": "required", "tools": [tool("f")] } }));
        assert!(!objects(&any, false, &["f", "g"], "") && objects(&any, true, &["f", "g"], ""));
        assert!(!objects(&tool("f"), false, &["f"], "") && objects(&tool("f"), false, &["f", "g"], ""));
        assert!(!objects(&only_f, false, &["f"], "") && objects(&only_f, false, &["g"], ""));
        assert!(objects(&only_f, false, &[], "No."));
        assert!(!objects(&any, false, &[], "Use <tool_call>.") && objects(&any, false, &[], "\n<tool_call>{}"));
    }
}
