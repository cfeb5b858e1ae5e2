//! The least that a server has to read of a prompt that it has not seen. A chat template, a system prompt and the
//! examples that prompts begin with are shared, and any server with a cache skips them. Where that leaves next to
//! nothing, the prompt is a near repeat.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;
use valctl_proto::job::Case;

use super::LONG_TOKENS;

/// Most chat templates are shorter.
const TEMPLATE_TOKENS: f64 = 64.0;
/// Few tokenizers need more tokens than one for so many bytes.
const BYTES_PER_TOKEN: usize = 3;
/// Few tokens hold more characters than this, in a script that has no spaces.
const CHARS_PER_TOKEN: usize = 4;
/// A prompt that shares this much of itself with another is a near repeat.
const NEARLY_ALL: f64 = 0.95;
/// A system prompt is meant to be shared, so it has to be more of the prompt than that.
const NEARLY_ALL_SYSTEM: f64 = 0.99;

#[derive(Clone, Copy, Default)]
pub struct Own {
    /// A lower bound, as the workstation has no tokenizer.
    pub tokens: f64,
    /// For a near repeat, a digest that it has in common with those that begin as it does.
    pub shared_start: Option<u64>,
}

#[derive(Clone, Copy, Default)]
pub struct OwnTokens {
    /// Without the start that it shares with another of the case's prompts.
    pub as_written: Own,
    /// Behind a unique opening, it shares only the system prompt.
    pub if_unique: Own,
}

impl Own {
    /// A prompt is its system prompt, then a start that it shares, and then the rest.
    fn of(system: &str, start: &str, rest: &str) -> Self {
        let tokens = least_tokens(rest);
        let is_nearly_all = |shared: f64, share: f64| shared >= LONG_TOKENS && shared >= share * (shared + tokens);
        let mut hasher = DefaultHasher::new();
        system.hash(&mut hasher);
        if is_nearly_all(least_tokens(start), NEARLY_ALL) {
            // Two pairs of prompts may part at different places, so the digest has only a part that all of them share.
            String::from_iter(start.chars().take(2 * LONG_TOKENS as usize - 1)).hash(&mut hasher);
        } else if !is_nearly_all(least_tokens(system) + least_tokens(start), NEARLY_ALL_SYSTEM) {
            return Own { tokens, shared_start: None };
        }
        Own { tokens, shared_start: Some(hasher.finish()) }
    }
}

pub fn of_each_prompt(case: &Case) -> Vec<OwnTokens> {
    if let Some(tokens) = case.input_tokens {
        let shared = ["messages", "tools"].iter().filter_map(|name| case.params.get(*name));
        let shared_tokens = shared.map(|value| value.to_string().len()).sum::<usize>() / BYTES_PER_TOKEN;
        // How many tokens a picture takes is the model's affair.
        let own = if case.images.is_empty() { f64::from(tokens) - TEMPLATE_TOKENS - shared_tokens as f64 } else { 0.0 };
        let if_unique = Own { tokens: own.max(0.0), shared_start: None };
        return vec![OwnTokens { if_unique, ..OwnTokens::default() }];
    }
    let texts: Vec<String> = (0..case.prompts.len().max(1)).map(|index| text_of(case, index)).collect();
    let mut sorted: Vec<&str> = texts.iter().map(String::as_str).collect();
    sorted.sort_unstable();
    sorted.dedup();
    let own_tokens = |(index, text): (usize, &String)| {
        // The text that shares the longest start with this one is beside it in order.
        let place = sorted.partition_point(|other| *other < text.as_str());
        let neighbours = sorted[..place].last().into_iter().chain(sorted.get(place + 1));
        let shared_bytes = neighbours.map(|other| shared_start(text, other)).max().unwrap_or(0);
        let (start, rest) = text.split_at(shared_bytes);
        let system = system_prompt_of(case, index);
        // A cold case has its opening before the system prompt.
        let before_the_opening = if case.cold { "" } else { &system };
        OwnTokens { as_written: Own::of(&system, start, rest), if_unique: Own::of(before_the_opening, "", text) }
    };
    texts.iter().enumerate().map(own_tokens).collect()
}

/// A prompt, or what its conversation says apart from the system prompt.
fn text_of(case: &Case, index: usize) -> String {
    let messages = match (case.conversations.get(&(index as u32)), case.prompts.get(index)) {
        (Some(conversation), _) => Some(conversation),
        (None, Some(prompt)) => return prompt.clone(),
        (None, None) => case.params.get("messages").and_then(Value::as_array),
    };
    text_in(messages.into_iter().flatten().filter(|message| message["role"] != "system"))
}

/// A prompt's system messages, and any others that the params put before it.
fn system_prompt_of(case: &Case, index: usize) -> String {
    let is_system = |message: &&Value| message["role"] == "system";
    let in_params = case.params.get("messages").and_then(Value::as_array).into_iter().flatten();
    let shared = in_params.filter(|message| !case.prompts.is_empty() || is_system(message));
    let text = text_in(shared.chain(case.conversations.get(&(index as u32)).into_iter().flatten().filter(is_system)));
    // Chat templates put the tools there too.
    let tools = case.rows.get(&(index as u32)).and_then(|row| row.params.get("tools"));
    text + &tools.map(Value::to_string).unwrap_or_default()
}

fn text_in<'a>(messages: impl Iterator<Item = &'a Value>) -> String {
    let mut texts = Vec::new();
    for message in messages {
        let parts = message["content"].as_array().into_iter().flatten();
        texts.extend(message["content"].as_str());
        texts.extend(parts.filter_map(|part| part["text"].as_str()));
    }
    texts.join("\n")
}

/// How many bytes two texts share at their start.
fn shared_start(a: &str, b: &str) -> usize {
    a.chars().zip(b.chars()).take_while(|(a, b)| a == b).map(|(shared, _)| shared.len_utf8()).sum()
}

fn least_tokens(text: &str) -> f64 {
    let of_word = |word: &str| (word.chars().filter(|c| !c.is_ascii()).count() / CHARS_PER_TOKEN).max(1);
    text.split_whitespace().map(of_word).sum::<usize>() as f64
}
