//! Signs that a text is broken. Whether one counts depends on what was asked for, which the caller knows.

mod loops;
mod salad;

use std::sync::LazyLock;

use regex::Regex;

pub use loops::{Looks, Loop};

/// Bytes at each end of a longer text that are searched for control tokens and for salad.
const SEARCHED: usize = 32 << 10;
const QUOTED_CHARS: usize = 100;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Signs {
    pub looping: Option<Loop>,
    /// A chat template's token that stands in the prose, and the text around it.
    pub control_token: Option<(String, String)>,
    /// How it is no language, and a piece that shows it.
    pub nonsense: Option<(&'static str, String)>,
}

impl Signs {
    pub fn of(text: &str) -> Self {
        let mut signs = Signs { looping: loops::find(text), ..Signs::default() };
        let prose = without_code(text);
        let (head, rest) = prose.split_at(prose.floor_char_boundary(SEARCHED));
        for part in [head, &rest[rest.floor_char_boundary(rest.len().saturating_sub(SEARCHED))..]] {
            signs.control_token = signs.control_token.or_else(|| leaked_token(part));
            let sign = || replacement_characters(part).or_else(|| raw_tokens(part)).or_else(|| salad::find(part));
            signs.nonsense = signs.nonsense.or_else(|| sign().map(|(what, at)| (what, piece(part, at))));
        }
        signs
    }
}

fn piece(text: &str, from: usize) -> String {
    text[text.floor_char_boundary(from)..].chars().take(QUOTED_CHARS).collect()
}

/// Anything may stand in a block of code or between backticks.
fn without_code(text: &str) -> std::borrow::Cow<'_, str> {
    static CODE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?s)```.*?(?:```|$)|`[^`\n]+`").expect("valid"));
    CODE.replace_all(text, "`…`")
}

/// One that ends or begins a turn, or pads. Those that models write on purpose, such as boxes and times, are left out.
fn leaked_token(prose: &str) -> Option<(String, String)> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        let barred = r"im_start|im_end|im_sep|endoftext|(?:end|begin)_of_text|eo[tm]_id|(?:start|end)_header_id|start|end|user|assistant|system|pad|channel|message|return|reserved_special_token_\d+";
        let plain =
            r"unk|pad|[be]os|(?:start|end)_of_turn|unused\d+|｜(?:end▁of▁sentence|begin▁of▁sentence|User|Assistant)｜";
        Regex::new(&format!(r"<\|(?:{barred})\|>|<(?:{plain})>|\[(?:/?INST|PAD\d*|UNK)\]|</?s>")).expect("valid")
    });
    let strikes_out = prose.contains("</s>")
        && prose.matches("<s>").count() == prose.matches("</s>").count()
        && !prose.contains("</s><s>");
    let tokens = TOKEN.find_iter(prose).count();
    let is_full_of_them = tokens >= 4
        && 5 * tokens >= 2 * prose.split_whitespace().count()
        && !strikes_out
        && !prose.contains([',', '\n']);
    let leaks = |found: &regex::Match| {
        let (before, after) = (&prose[..found.start()], &prose[found.end()..]);
        // Prose about a token sets it apart like a word.
        let is_named = before.ends_with([' ', '"', '\'', '(', '*', '“'])
            && !after.starts_with(['<', '['])
            && !after.trim_start().is_empty();
        let opens_a_sentence = (before.is_empty() || before.ends_with('\n')) && after.starts_with([' ', ':']);
        is_full_of_them
            || !(is_named || opens_a_sentence || (strikes_out && found.as_str().ends_with("s>") && found.len() <= 4))
    };
    let found = TOKEN.find_iter(prose).find(leaks)?;
    Some((found.as_str().to_owned(), piece(prose, found.start().saturating_sub(30))))
}

/// A reply may be cut within a character, or speak of this one.
fn replacement_characters(prose: &str) -> Option<salad::Sign> {
    let (count, all) = (prose.matches('\u{fffd}').count(), prose.chars().count());
    let is_many = (count >= 4 && 5 * count >= all) || (count >= 12 && 20 * count >= all);
    prose.find('\u{fffd}').filter(|_| is_many).map(|at| ("bytes that are no characters", at.saturating_sub(20)))
}

/// A tokenizer marks the start of a word with one of these, and decoding should have turned them into spaces.
fn raw_tokens(prose: &str) -> Option<salad::Sign> {
    let marks = prose.split(['Ġ', '▁']).skip(1).filter(|rest| rest.starts_with(char::is_alphabetic)).count();
    let is_most_words = marks >= 4 && 3 * marks >= 2 * prose.split_whitespace().count() && !prose.contains(['\'', '"']);
    prose.find(['Ġ', '▁']).filter(|_| is_most_words).map(|at| ("tokens that were not decoded", at))
}
