//! Signs that a text is broken. Whether one counts depends on what was asked for, which the caller knows.

mod loops;
mod runs;
mod salad;
mod slips;

use std::sync::LazyLock;

use regex::Regex;

pub use loops::{Looks, Loop};
pub use runs::Run;
pub use salad::Salad;
pub use slips::Slip;

/// Bytes at each end of a longer text that are searched for salad.
const SEARCHED: usize = 32 << 10;
const QUOTED_CHARS: usize = 100;
const LEAD_BYTES: usize = 30;
const REPLACEMENT: char = '\u{fffd}';

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Signs {
    pub run: Option<Run>,
    pub control_token: Option<ControlToken>,
    pub broken_character: Option<BrokenCharacter>,
    /// Each with a piece that shows it.
    pub slips: Vec<(Slip, String)>,
    pub looping: Option<Loop>,
    /// How it is no language, and a piece that shows it.
    pub salad: Option<(Salad, String)>,
}

/// The first of a chat template's tokens that stands in the prose.
#[derive(Clone, Debug, PartialEq)]
pub struct ControlToken {
    pub token: String,
    pub around: String,
    pub ends_the_text: bool,
}

/// The first U+FFFD.
#[derive(Clone, Debug, PartialEq)]
pub struct BrokenCharacter {
    pub around: String,
    /// It is what a cut within the text's last character leaves.
    pub ends_the_text: bool,
    /// Some U+FFFD stands alone, as a stray byte does. A character that was decoded in parts gives two or more.
    pub has_a_stray_byte: bool,
}

impl Signs {
    pub fn of(text: &str) -> Self {
        let prose = without_code(text);
        let (head, rest) = prose.split_at(prose.floor_char_boundary(SEARCHED));
        let tail = &rest[rest.floor_char_boundary(rest.len().saturating_sub(SEARCHED))..];
        let salad_in = |part: &str| salad::find(part).map(|(salad, at)| (salad, piece(part, at)));
        Signs {
            run: runs::find(text, &prose),
            control_token: leaked_token(&prose).or_else(|| tokens_at_the_end(text)),
            broken_character: broken_character(text),
            slips: slips::find(text, &prose),
            looping: loops::find(text),
            salad: [head, tail].into_iter().filter(|part| !part.is_empty()).find_map(salad_in),
        }
    }
}

/// A tag that a server's parsers should have taken out of a chat's answer.
#[derive(Clone, Debug, PartialEq)]
pub struct Markup {
    pub tag: String,
    pub around: String,
    pub is_of_reasoning: bool,
    /// The text speaks of the tag, or shows it as an example.
    pub is_mentioned: bool,
}

impl Markup {
    /// The first that stands outside code.
    pub fn find(text: &str) -> Option<Self> {
        static TAG: LazyLock<Regex> = LazyLock::new(|| {
            let reasoning = r"</?(?:seed:)?think>|\[/?THINK\]|◁/?think▷";
            let calls = r"</?(?:\w+:)?tool_calls?>|\[TOOL_CALLS\]|<\|python_tag\|>|<function=[\w.-]+>|<[|｜]tool[_▁]call[\w▁]*[|｜]?>";
            Regex::new(&format!("({reasoning})|{calls}")).expect("valid")
        });
        if !TAG.is_match(text) {
            return None;
        }
        let prose = without_code(text);
        let groups = TAG.captures(&prose)?;
        let tag = groups.get(0)?;
        let is_of_reasoning = groups.get(1).is_some();
        let before = &prose[..tag.start()];
        let opens_a_sentence =
            prose[tag.end()..].strip_prefix(' ').is_some_and(|rest| rest.starts_with(char::is_lowercase));
        let is_mentioned =
            before.ends_with([' ', '"', '\'', '(', '*', '“']) || before.trim_end().ends_with(':') || opens_a_sentence;
        Some(Markup {
            tag: tag.as_str().to_owned(),
            around: around(&prose, tag.start()),
            is_of_reasoning,
            is_mentioned,
        })
    }
}

fn piece(text: &str, from: usize) -> String {
    let rest = &text[text.floor_char_boundary(from)..];
    let piece: String = rest.chars().take(QUOTED_CHARS).collect();
    // A report looks for the remains of a secret wherever a cut is marked.
    let mark = |is_cut: bool| if is_cut { "…" } else { "" };
    format!("{}{piece}{}", mark(rest.len() < text.len()), mark(piece.len() < rest.len()))
}

fn around(text: &str, at: usize) -> String {
    piece(text, at.saturating_sub(LEAD_BYTES))
}

/// Anything may stand in a block of code or between backticks.
fn without_code(text: &str) -> std::borrow::Cow<'_, str> {
    static CODE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?s)```.*?(?:```|$)|`[^`\n]+`").expect("valid"));
    CODE.replace_all(text, "`…`")
}

/// A token that ends or begins a turn, or pads. Those that models write on purpose, such as boxes and times, are left out.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let barred = r"im_start|im_end|im_sep|endoftext|(?:end|begin)_of_text|eo[tm]_id|(?:start|end)_header_id|start|end|user|assistant|system|pad|channel|message|return|reserved_special_token_\d+";
    let plain =
        r"unk|pad|[be]os|(?:start|end)_of_turn|unused\d+|｜(?:end▁of▁sentence|begin▁of▁sentence|User|Assistant)｜";
    Regex::new(&format!(r"<\|(?:{barred})\|>|<(?:{plain})>|\[(?:/?INST|PAD\d*|UNK)\]|</?s>")).expect("valid")
});

fn leaked_token(prose: &str) -> Option<ControlToken> {
    let opened = prose.matches("<s>").count();
    let named = prose.matches(" <s> ").count();
    let closed = prose.matches("</s>").count();
    let strikes_out = closed > 0 && (opened - named..=opened).contains(&closed) && !prose.contains("</s><s>");
    let tokens = TOKEN.find_iter(prose).count();
    let is_full_of_them = tokens >= 4
        && 5 * tokens >= 2 * prose.split_whitespace().count()
        && !strikes_out
        && !prose.contains([',', '\n']);
    let leaks = |found: &regex::Match| {
        let before = &prose[..found.start()];
        let after = &prose[found.end()..];
        // Prose about a token sets it apart like a word.
        let is_named = before.ends_with([' ', '"', '\'', '(', '*', '“'])
            && !after.starts_with(['<', '['])
            && !after.trim_start().is_empty();
        let opens_a_sentence = (before.is_empty() || before.ends_with('\n')) && after.starts_with([' ', ':']);
        is_full_of_them
            || !(is_named || opens_a_sentence || (strikes_out && found.as_str().ends_with("s>") && found.len() <= 4))
    };
    let found = TOKEN.find_iter(prose).find(leaks)?;
    let ends_the_text = prose[found.end()..].trim().is_empty();
    Some(ControlToken { token: found.as_str().to_owned(), around: around(prose, found.start()), ends_the_text })
}

/// In some vocabularies NaN gives `<unk>` or `<pad>` until the cut, which may begin within a block of code.
fn tokens_at_the_end(text: &str) -> Option<ControlToken> {
    let last = TOKEN.find_iter(text).last()?;
    let run = last.as_str().repeat(8);
    let before = text.strip_suffix(&run)?;
    Some(ControlToken { token: last.as_str().to_owned(), around: around(text, before.len()), ends_the_text: false })
}

fn broken_character(text: &str) -> Option<BrokenCharacter> {
    let at = text.find(REPLACEMENT)?;
    if text.contains("FFFD") || text.contains("replacement character") {
        return None;
    }
    // A character has up to four bytes, so a cut leaves up to three.
    let rest = &text[at..];
    let ends_the_text = rest.chars().all(|c| c == REPLACEMENT) && rest.chars().count() <= 3;
    // The last one may be the cut's, so it is left out.
    let inside = rest.strip_suffix(REPLACEMENT).filter(|inside| !inside.ends_with(REPLACEMENT)).unwrap_or(rest);
    let has_a_stray_byte =
        inside.is_empty() || inside.split(|c| c != REPLACEMENT).any(|run| run.len() == REPLACEMENT.len_utf8());
    Some(BrokenCharacter { around: around(text, at), ends_the_text, has_a_stray_byte })
}
