//! One choice of a chat reply as its pieces arrive: the answer, the reasoning and the tool calls, kept apart.

use std::time::Duration;

use serde_json::Value;
use valctl_proto::event::{Choice, Failure, Medium, Output, Position, ToolCall};
use valctl_proto::job::param_text;

use super::{ReplyFacts, protocol};

const MAX_CALLS: usize = 1000;

#[derive(Default)]
#[cfg_attr(test, derive(Debug, PartialEq))]
pub struct ChoiceDraft {
    pub answer: String,
    reasoning: String,
    calls: Vec<Call>,
    pub positions: Vec<Position>,
    pub finish_reason: Option<String>,
    /// The choice has sound or a picture, so it is not empty for having no text.
    pub has_media: bool,
    /// When its first and its last piece of text came.
    pub span: Option<TextSpan>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TextSpan {
    pub first: Duration,
    pub last: Duration,
}

#[derive(Default)]
#[cfg_attr(test, derive(Debug, PartialEq))]
struct Call {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
}

impl ChoiceDraft {
    pub fn add_text(&mut self, text: &Value) -> usize {
        self.answer.extend(text.as_str());
        text.as_str().map_or(0, str::len)
    }

    /// Gives the bytes that were added.
    pub fn add_texts(&mut self, answer: &str, reasoning: &str) -> usize {
        self.answer += answer;
        self.reasoning += reasoning;
        answer.len() + reasoning.len()
    }

    /// Takes away an echoed prompt and its tokens, which are no part of the answer. If the tokens do not spell it, the
    /// answer's own cannot be told, so all go.
    pub fn drop_echo(&mut self, prompt: &str) {
        if prompt.is_empty() {
            return;
        }
        let Some(answer) = self.answer.strip_prefix(prompt) else { return };
        self.answer = answer.to_owned();
        // The tokens may begin with one that the prompt's text lacks, such as `<s>`.
        let prompt = prompt.as_bytes().escape_ascii().to_string();
        let mut spelled = String::new();
        let last = self.positions.iter().position(|position| {
            spelled.push_str(&position.token);
            spelled.ends_with(&prompt)
        });
        self.positions.drain(..last.map_or(self.positions.len(), |last| last + 1));
    }

    /// Adds a `delta` or a whole `message`, and gives the bytes of text in it.
    pub fn add(&mut self, said: &Value) -> Result<usize, Failure> {
        let before = self.answer.len() + self.reasoning.len();
        self.answer.extend(said["content"].as_str());
        for part in said["content"].as_array().into_iter().flatten() {
            self.answer.extend(part["text"].as_str());
        }
        let reasoning = [&said["reasoning"], &said["reasoning_content"]];
        self.reasoning.extend(reasoning.into_iter().filter_map(Value::as_str).find(|text| !text.is_empty()));
        let mut added = self.answer.len() + self.reasoning.len() - before;
        for piece in said["tool_calls"].as_array().into_iter().flatten() {
            added += self.add_to_call(piece)?;
        }
        Ok(added)
    }

    /// Adds a piece of a tool call, and gives its bytes. It continues the last call with its index, unless it has a
    /// name and either another id or no index.
    fn add_to_call(&mut self, piece: &Value) -> Result<usize, Failure> {
        let index = piece["index"].as_u64();
        let id = piece["id"].as_str().unwrap_or_default();
        let name = piece["function"]["name"].as_str().unwrap_or_default();
        let arguments = &piece["function"]["arguments"];
        let goes_on = |call: &Call| {
            let another_id = !id.is_empty() && !call.id.is_empty() && call.id != id;
            name.is_empty() || (index.is_some() && !another_id)
        };
        let known = self.calls.iter().rposition(|call| call.index == index).filter(|&at| goes_on(&self.calls[at]));
        if known.is_none() && self.calls.len() == MAX_CALLS {
            return Err(protocol(format!("the reply has over {MAX_CALLS} tool calls")));
        }
        let at = known.unwrap_or_else(|| {
            self.calls.push(Call { index, id: id.to_owned(), ..Call::default() });
            self.calls.len() - 1
        });
        let call = &mut self.calls[at];
        let before = call.name.len() + call.arguments.len();
        // Some servers repeat the name in every piece.
        if call.name != name {
            call.name += name;
        }
        if !arguments.is_null() {
            call.arguments += &param_text(arguments);
        }
        Ok(call.name.len() + call.arguments.len() - before)
    }

    pub fn bytes_of_calls(&self) -> usize {
        self.calls.iter().map(|call| call.id.len() + call.name.len() + call.arguments.len() + 32).sum()
    }

    pub fn bytes_of_text(&self) -> usize {
        self.answer.len() + self.reasoning.len()
    }

    pub fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    pub fn has_reasoning(&self) -> bool {
        !self.reasoning.is_empty()
    }

    pub fn has_text(&self) -> bool {
        !(self.answer.trim().is_empty() && self.reasoning.trim().is_empty() && self.calls.is_empty())
    }

    /// Makes the choice an output. With `inline`, its text goes into the journal.
    pub fn store(self, inline: bool, facts: &mut ReplyFacts) -> Result<(), Failure> {
        let masker = facts.masker;
        let masked = |text: &str| masker.text(if text.trim().is_empty() { "" } else { text });
        // Tokens spell a secret out in pieces, where it cannot be masked.
        let has_a_secret = || {
            let tokens: String = self.positions.iter().map(|position| position.token.as_str()).collect();
            [&tokens, &self.answer, &self.reasoning].into_iter().any(|text| masker.text(text) != *text)
        };
        let logprobs = if self.positions.is_empty() || !facts.keeps() || has_a_secret() {
            None
        } else {
            facts.take(Medium::Text, &serde_json::to_vec(&self.positions).expect("they are plain data")[..])?
        };
        let masked_whole = |text: String| if text.trim().is_empty() { String::new() } else { masker.owned(text) };
        let answer = masked_whole(self.answer);
        let reasoning = masked_whole(self.reasoning);
        let stored = if reasoning.is_empty() { None } else { facts.take(Medium::Text, reasoning.as_bytes())? };
        let Some(output) = facts.take(Medium::Text, answer.as_bytes())? else { return Ok(()) };
        let id = |call: &Call| if facts.is_history { masked(&call.id) } else { String::new() };
        let call =
            |call: &Call| ToolCall { id: id(call), name: masked(&call.name), arguments: masked(&call.arguments) };
        let choice = Choice {
            finish_reason: self.finish_reason.map(|reason| masked(&reason).chars().take(100).collect()),
            reasoning_bytes: stored.as_ref().map(|stored| stored.bytes),
            reasoning_sha256: stored.and_then(|stored| stored.sha256),
            logprobs_sha256: logprobs.and_then(|stored| stored.sha256),
            tool_calls: self.calls.iter().map(call).collect(),
            answer: inline.then_some(answer),
            reasoning: (inline && !reasoning.is_empty()).then_some(reasoning),
        };
        facts.outputs.push(Output { choice: Some(Box::new(choice)), ..output });
        Ok(())
    }
}
