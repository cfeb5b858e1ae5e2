//! Conversations: a case whose rows are sent turn by turn, each turn with all that was said before it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::case::{Case, PromptAndSeed};
use crate::unique::made_up_prompt;

pub const MAX_TURNS: u32 = 1000;
/// Sets the made-up messages of one conversation apart. It is above the number of any prompt.
const MESSAGE_STRIDE: u64 = (1 << 53) + 37;

/// Whose replies the later turns are sent with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum History {
    /// The model's own.
    #[default]
    Live,
    /// The file's, or made-up ones.
    Recorded,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Dialogue {
    pub history: History,
    /// How many turns a made-up conversation has, or the most that are sent of a file's.
    pub turns: Option<u32>,
    /// The length of the system prompt that made-up conversations share.
    pub prefix_tokens: Option<u32>,
    /// The time from a reply's end to the next turn.
    pub pause_s: f64,
}

/// A sample's place in its conversation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    /// It counts from 1.
    pub number: u32,
    /// How many turns the conversation has.
    pub of: u32,
    /// A digest of the model's own replies that it was sent with, if there were any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replies: Option<String>,
}

/// One turn as a file has it.
#[derive(Debug, PartialEq)]
pub struct WrittenTurn<'a> {
    /// The messages that it adds.
    pub asked: &'a [Value],
    pub reply: Option<&'a Value>,
}

/// A turn ends at each reply to a user or a tool. Any other message of the assistant, such as a greeting, is only sent.
pub fn split(messages: &[Value]) -> Vec<WrittenTurn<'_>> {
    let wants_a_reply =
        |asked: &[Value]| asked.last().is_some_and(|last| last["role"] == "user" || last["role"] == "tool");
    let mut turns = Vec::new();
    let mut first = 0;
    for (place, message) in messages.iter().enumerate() {
        if message["role"] == "assistant" && wants_a_reply(&messages[first..place]) {
            turns.push(WrittenTurn { asked: &messages[first..place], reply: Some(message) });
            first = place + 1;
        }
    }
    if turns.is_empty() || wants_a_reply(&messages[first..]) {
        turns.push(WrittenTurn { asked: &messages[first..], reply: None });
    }
    turns
}

/// What the user says in a turn of the made-up conversation with this number.
pub fn made_up_question(conversation: u64, turn: u32, words: usize) -> String {
    made_up_prompt(conversation.wrapping_add(MESSAGE_STRIDE.wrapping_mul(2 * u64::from(turn.max(1) - 1))), words)
}

pub fn made_up_reply(conversation: u64, turn: u32, words: usize) -> String {
    made_up_question(conversation.wrapping_add(MESSAGE_STRIDE), turn, words)
}

/// The text of a message, without its pictures and its tool calls.
pub fn text_of(message: &Value) -> String {
    match &message["content"] {
        Value::Array(parts) => Vec::from_iter(parts.iter().filter_map(|part| part["text"].as_str())).join("\n"),
        content => content.as_str().unwrap_or_default().to_owned(),
    }
}

impl Case {
    /// The turns of a row. There are none unless it has messages.
    pub fn written_turns(&self, draw: PromptAndSeed) -> Vec<WrittenTurn<'_>> {
        self.conversations.get(&draw.prompt).map(|messages| split(messages)).unwrap_or_default()
    }

    /// How many requests it takes to send a row.
    pub fn turns(&self, draw: PromptAndSeed) -> u32 {
        let Some(dialogue) = &self.dialogue else { return 1 };
        match self.input_tokens {
            Some(_) => dialogue.turns.unwrap_or(1),
            None => (self.written_turns(draw).len() as u32).clamp(1, dialogue.turns.unwrap_or(MAX_TURNS)),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn messages(roles: &str) -> Vec<Value> {
        let role = |letter| ["system", "user", "assistant", "tool"].into_iter().find(|role| role.starts_with(letter));
        roles.chars().map(|letter| json!({ "role": role(letter) })).collect()
    }

    #[test]
    fn a_turn_ends_at_each_reply_to_a_user_or_a_tool() {
        let lengths = |roles| Vec::from_iter(split(&messages(roles)).iter().map(|turn| turn.asked.len()));
        assert_eq!([lengths("suaua"), lengths("uattau"), lengths("sauaau")], [vec![2, 1], vec![1, 2, 1], vec![3, 2]]);
    }

    proptest! {
        #![proptest_config(crate::seeded(300))]

        #[test]
        fn every_message_up_to_the_last_question_is_in_one_turn(roles in "[suat]{0,12}[ut]") {
            let messages = messages(&roles);
            let turns = split(&messages);
            let joined = Vec::from_iter(turns.iter().flat_map(|turn| turn.asked.iter().chain(turn.reply)).cloned());
            prop_assert_eq!(joined, messages);
        }
    }
}
