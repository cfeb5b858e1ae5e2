//! The least that a server has to read of a prompt that it has not seen. A chat template, a system prompt and the
//! examples that prompts begin with are shared, and any server with a cache skips them.

use serde_json::Value;
use valctl_proto::job::Case;

/// Most chat templates are shorter.
const TEMPLATE_TOKENS: f64 = 64.0;
/// Few tokenizers need more tokens than one for so many bytes.
const BYTES_PER_TOKEN: usize = 3;
/// Few tokens hold more characters than this, in a script that has no spaces.
const CHARS_PER_TOKEN: usize = 4;

/// Lower bounds, as the workstation has no tokenizer.
#[derive(Clone, Copy, Default)]
pub struct OwnTokens {
    /// Without the start that it shares with another of the case's prompts.
    pub as_written: f64,
    /// Behind a unique opening, it shares nothing.
    pub if_unique: f64,
}

pub fn of_each_prompt(case: &Case) -> Vec<OwnTokens> {
    if let Some(tokens) = case.input_tokens {
        let shared = ["messages", "tools"].iter().filter_map(|name| case.params.get(*name));
        let shared_tokens = shared.map(|value| value.to_string().len()).sum::<usize>() / BYTES_PER_TOKEN;
        // How many tokens a picture takes is the model's affair.
        let own = if case.images.is_empty() { f64::from(tokens) - TEMPLATE_TOKENS - shared_tokens as f64 } else { 0.0 };
        return vec![OwnTokens { as_written: 0.0, if_unique: own.max(0.0) }];
    }
    let texts: Vec<String> = (0..case.prompts.len().max(1)).map(|index| text_of(case, index)).collect();
    let mut sorted: Vec<&str> = texts.iter().map(String::as_str).collect();
    sorted.sort_unstable();
    sorted.dedup();
    let own_tokens = |text: &String| {
        // The text that shares the longest start with this one is beside it in order.
        let place = sorted.partition_point(|other| *other < text.as_str());
        let neighbours = sorted[..place].last().into_iter().chain(sorted.get(place + 1));
        let shared_bytes = neighbours.map(|other| shared_start(text, other)).max().unwrap_or(0);
        OwnTokens { as_written: least_tokens(&text[shared_bytes..]), if_unique: least_tokens(text) }
    };
    texts.iter().map(own_tokens).collect()
}

/// A prompt, or what its conversation says apart from the system prompt.
fn text_of(case: &Case, index: usize) -> String {
    let messages = match (case.conversations.get(&(index as u32)), case.prompts.get(index)) {
        (Some(conversation), _) => Some(conversation),
        (None, Some(prompt)) => return prompt.clone(),
        (None, None) => case.params.get("messages").and_then(Value::as_array),
    };
    let mut texts = Vec::new();
    for message in messages.into_iter().flatten().filter(|message| message["role"] != "system") {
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
