//! The rules for a chat reply: that it has an answer, and that its tool calls and JSON have the form asked for.

use jsonschema::Validator;
use serde_json::{Value, json};
use valctl_conformance::markup::is_only_reasoning;
use valctl_proto::event::{Choice, Output, Sample, ToolCall};
use valctl_proto::job::Case;
use valctl_proto::metric;

use crate::model::{Finding, FindingKind};
use crate::plan::ReplyForm;
use crate::text::brief;

const QUOTED: usize = 120;
/// How the chat templates of Qwen and Hermes, Mistral and Llama begin a tool call.
const CALL_MARKS: [&str; 4] = ["<tool_call>", "[TOOL_CALLS]", "<|python_tag|>", "<function="];

/// What is wrong with a reply's form.
struct Fault {
    message: String,
    /// The reply is the start of a right one, so more tokens could have completed it.
    is_unfinished: bool,
}

impl Fault {
    fn new(message: impl Into<String>) -> Self {
        Fault { message: message.into(), is_unfinished: false }
    }
}

/// Whether `text` is an object or a list in JSON as far as it goes, and stops short.
fn is_unfinished_json(text: &str) -> bool {
    let text = text.trim_start();
    let begins_well = text.is_empty() || text.starts_with(['{', '[']);
    begins_well && serde_json::from_str::<Value>(text).is_err_and(|error| error.is_eof())
}

/// Whether an answer is the start of a tool call, which a server parses only once it is whole.
fn is_unfinished_call(answer: &str) -> bool {
    let is_opened = CALL_MARKS.iter().any(|mark| answer.contains(mark));
    let is_closed = answer.contains("</tool_call>") || answer.contains("</function>");
    is_unfinished_json(answer) || (is_opened && !is_closed)
}

fn objection(validator: &Validator, value: &Value) -> Option<String> {
    let error = validator.validate(value).err()?;
    let place = error.instance_path().to_string();
    Some(format!("{}{}", brief(&error.to_string(), 200), if place.is_empty() { place } else { format!(" at {place}") }))
}

impl ReplyForm {
    /// What is wrong with one text output of a sample. `answer` is absent if it was not kept.
    pub fn findings(&self, case: &Case, sample: &Sample, output: &Output, answer: Option<&str>) -> Vec<Finding> {
        let Some(choice) = &output.choice else { return self.findings_in_bare_text(sample, output, answer) };
        let is_blank = answer.map_or(output.bytes == 0, |answer| answer.trim().is_empty());
        let was_cut = choice.finish_reason.as_deref() == Some("length");
        if choice.tool_calls.is_empty() {
            if (is_blank && choice.reasoning_bytes.is_some()) || answer.is_some_and(is_only_reasoning) {
                return vec![self.no_answer(was_cut)];
            } else if is_blank && !(was_cut && self.asks_for_a_form()) {
                return vec![Finding::of(FindingKind::Blank, "it has no text")];
            }
        }
        let fault = self.fault(choice, answer).or_else(|| self.overrun(case, sample, answer?).map(Fault::new));
        let malformed = fault.map(|Fault { message, is_unfinished }| {
            let advice = if was_cut && is_unfinished { "; `max_tokens` cut the reply, so raise it" } else { "" };
            Finding::of(FindingKind::Malformed, format!("{message}{advice}"))
        });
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
        } else if had_no_content || answer.is_some_and(is_only_reasoning) {
            Some(self.no_answer(
                figure(metric::OUTPUT_TOKENS).zip(self.max_tokens).is_some_and(|(tokens, most)| tokens >= most),
            ))
        } else {
            answer
                .and_then(|answer| self.bad_answer(answer))
                .map(|fault| Finding::of(FindingKind::Malformed, fault.message))
        };
        finding.into_iter().collect()
    }

    /// Servers hold back the start of a tool call or of JSON, so one that is cut short can arrive as no text at all.
    fn asks_for_a_form(&self) -> bool {
        self.answer.is_some() || self.needs_a_call() || self.tool_choice["function"]["name"].is_string()
    }

    pub fn may_call(&self) -> bool {
        !self.tools.is_empty() && self.tool_choice != "none"
    }

    fn no_answer(&self, was_cut: bool) -> Finding {
        if !was_cut {
            return Finding::of(FindingKind::NoAnswer, "the reply is reasoning and nothing else");
        }
        let message = "`max_tokens` cut the reply while it was still reasoning, so it has no answer";
        let is_checked = self.is_graded || self.answer.is_some() || self.answer_text.is_some() || self.may_call();
        if self.is_about_tokens && !is_checked {
            return Finding::of(FindingKind::NoAnswer, message).into_warning();
        }
        Finding::of(FindingKind::NoAnswer, format!("{message}; raise it")).into_doubt()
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

    /// The first way in which a choice breaks the form that was asked for.
    fn fault(&self, choice: &Choice, answer: Option<&str>) -> Option<Fault> {
        if choice.tool_calls.is_empty() {
            return self.missing_call(choice, answer).or_else(|| self.bad_answer(answer?));
        }
        let bad_call = choice.tool_calls.iter().find_map(|call| self.bad_call(call));
        bad_call.or_else(|| self.wrong_choice_of_tool(&choice.tool_calls).map(Fault::new))
    }

    fn bad_call(&self, ToolCall { name, arguments, .. }: &ToolCall) -> Option<Fault> {
        let tool = brief(name, 60);
        let Some(schema) = self.tools.get(name) else {
            return Some(Fault::new(format!("it calls `{tool}`, which is no tool of this case")));
        };
        // For a tool that takes nothing, some servers send no arguments at all.
        let parsed = if arguments.is_empty() { Ok(json!({})) } else { serde_json::from_str::<Value>(arguments) };
        let fault = match parsed {
            Err(error) => format!("are not JSON ({error})"),
            Ok(value) if !value.is_object() => "are not a JSON object".to_owned(),
            Ok(value) => format!("break its schema ({})", objection(schema.as_ref()?, &value)?),
        };
        let message = format!("the arguments for `{tool}` {fault}: {}", brief(arguments, QUOTED));
        Some(Fault { message, is_unfinished: is_unfinished_json(arguments) })
    }

    fn wrong_choice_of_tool(&self, calls: &[ToolCall]) -> Option<String> {
        match self.tool_choice["function"]["name"].as_str() {
            Some(wanted) if calls.iter().all(|call| call.name != wanted) => {
                Some(format!("it had to call `{wanted}`, and did not"))
            }
            _ if self.tool_choice == "none" => Some("it calls a tool although `tool_choice` is \"none\"".into()),
            _ if !calls.iter().all(|call| self.allows(call)) => {
                Some("it calls a tool that `tool_choice` rules out".into())
            }
            _ if calls.len() > 1 && self.one_call_at_most => {
                Some("it makes several calls although `parallel_tool_calls` is false".into())
            }
            _ => None,
        }
    }

    /// For a choice that has no tool call.
    fn missing_call(&self, choice: &Choice, answer: Option<&str>) -> Option<Fault> {
        let is_unparsed = answer.is_some_and(|answer| self.is_an_unparsed_call(answer));
        let is_unfinished = answer.is_none_or(is_unfinished_call);
        let mut message = match self.tool_choice["function"]["name"].as_str() {
            Some(wanted) => format!("it had to call `{wanted}`, and did not"),
            None if self.needs_a_call() => "it had to call a tool, and did not".to_owned(),
            None if choice.finish_reason.as_deref() == Some("tool_calls") => {
                return Some(Fault::new("its finish reason is `tool_calls`, and it has none"));
            }
            None if is_unparsed => "a tool call stands in its text, so the server did not parse it".to_owned(),
            None => return None,
        };
        if let Some(answer) = answer {
            message += &format!(": {:?}", brief(answer, QUOTED));
        }
        if !is_unparsed && !is_unfinished {
            message += "; see that the chat template lists the tools, and that each has `strict = true`";
        }
        Some(Fault { message, is_unfinished })
    }

    fn is_an_unparsed_call(&self, answer: &str) -> bool {
        if !self.may_call() {
            return false;
        }
        if CALL_MARKS.iter().any(|mark| answer.trim_start().starts_with(mark)) {
            return true;
        }
        // Llama 3 writes a call as bare JSON.
        let Ok(call) = serde_json::from_str::<Value>(answer) else { return false };
        let names_a_tool = call["name"].as_str().is_some_and(|name| self.tools.contains_key(name));
        self.answer.is_none() && names_a_tool && (call["arguments"].is_object() || call["parameters"].is_object())
    }

    fn bad_answer(&self, answer: &str) -> Option<Fault> {
        let shown = || brief(answer, QUOTED);
        if self.answer_text.as_ref().is_some_and(|form| !form.is_valid(&answer.into())) {
            return Some(Fault {
                message: format!("the answer is not of the `choice` or `regex` asked for: {}", shown()),
                is_unfinished: self.listed_answers.iter().any(|listed| listed.starts_with(answer)),
            });
        }
        let schema = self.answer.as_ref()?;
        let fault = match serde_json::from_str(answer) {
            Err(error) => format!("is not JSON ({error})"),
            Ok(value) => format!("breaks its schema ({})", objection(schema, &value)?),
        };
        Some(Fault { message: format!("the answer {fault}: {}", shown()), is_unfinished: is_unfinished_json(answer) })
    }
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
            let call = |name: &&str| ToolCall { name: name.to_string(), arguments: "{}".into(), ..ToolCall::default() };
            let choice = Choice { tool_calls: names.iter().map(call).collect(), ..Choice::default() };
            form.fault(&choice, Some(answer)).is_some()
        };
        let any = Value::Null;
        let only_f = json!({ "allowed_tools": { "mode": "required", "tools": [tool("f")] } });
        assert!(!objects(&any, false, &["f", "g"], "") && objects(&any, true, &["f", "g"], ""));
        assert!(!objects(&tool("f"), false, &["f"], "") && objects(&tool("f"), false, &["f", "g"], ""));
        assert!(!objects(&only_f, false, &["f"], "") && objects(&only_f, false, &["g"], ""));
        assert!(objects(&only_f, false, &[], "No."));
        assert!(!objects(&any, false, &[], "Use <tool_call>.") && objects(&any, false, &[], "\n<tool_call>{}"));
    }
}
