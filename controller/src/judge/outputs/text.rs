//! Decides whether the signs in a text make it degenerate, given what was asked for and how the reply ended.

use std::sync::LazyLock;

use regex::Regex;
use valctl_media::text::{Looks, Loop, Signs};
use valctl_proto::event::{Output, Sample};
use valctl_proto::job::{Case, Kind};

use crate::model::{CaseResult, Finding, FindingKind};
use crate::text::quoted;

/// A reply that ended by itself has to repeat far more before that is called a loop.
const MIN_REPEATS_IF_ENDED: usize = 16;
const QUOTED_CHARS: usize = 60;

/// What is known of how a text came about. Of a file alone, nothing is.
#[derive(Default)]
pub struct Request {
    /// In lower case.
    pub prompt: String,
    /// Whether `max_tokens` cut the reply.
    pub was_cut: Option<bool>,
    pub forced: bool,
    pub keeps_control_tokens: bool,
    /// It goes on from a plain prompt, with no chat template.
    pub is_a_completion: bool,
}

impl Request {
    pub fn of(case: &Case, sample: &Sample, output: &Output) -> Self {
        let shared = case.params.get("messages").map(ToString::to_string).unwrap_or_default();
        Request {
            prompt: (shared + case.prompt(sample.draw).unwrap_or_default()).to_lowercase(),
            was_cut: output
                .choice
                .as_ref()
                .and_then(|choice| choice.finish_reason.as_ref())
                .map(|reason| reason == "length"),
            forced: case.is_forced(),
            is_a_completion: case.kind == Kind::Completion,
            keeps_control_tokens: case.params.get("skip_special_tokens") == Some(&false.into()),
        }
    }

    /// The prompt has to name what repeats, so that a server's "!!!!" is never excused.
    fn asks_for(&self, piece: &str) -> bool {
        static WORDS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
            let many = r"\b(?:\d{2,}|ten|twenty|thirty|forty|fifty|hundred|thousand|million|dozen|many)\b";
            [
                format!(r"\brepeat|forever|over and over|again and again|endless|non-?stop|in a row|{many}.{{0,20}}(?:times|copies|lines)|重复|繰り返|\d+\s*[遍次回]"),
                format!(r"{many}.{{0,30}}(?:asterisks|dashes|hyphens|stars|dots|signs|marks|emoji|symbols|characters)"),
                r"digits|decimal|zeros|zeroes|\barray|matrix|vector|\bcsv|\btable|in full|binary".to_owned(),
            ]
            .map(|pattern| Regex::new(&pattern).expect("valid"))
        });
        let [repetition, symbols, data] = WORDS.each_ref().map(|words| words.is_match(&self.prompt));
        let piece = piece.trim().to_lowercase();
        let longest_word = piece.split(|c: char| !c.is_alphabetic()).max_by_key(|word| word.len());
        match longest_word.filter(|word| !word.is_empty()) {
            Some(word) => repetition && self.prompt.contains(word),
            None if piece.contains(|c: char| c.is_ascii_digit()) => {
                data || (repetition && self.prompt.contains(&piece))
            }
            None if piece.is_ascii() => {
                let is_quoted =
                    ['"', '\'', '`', ' '].iter().any(|mark| self.prompt.contains(&format!("{mark}{piece}{mark}")));
                symbols || (repetition && is_quoted)
            }
            None => symbols || (repetition && self.prompt.contains(&piece)),
        }
    }

    fn counts(&self, found: &Loop) -> bool {
        let is_a_fault = match self.was_cut {
            _ if self.forced => found.is_one_token && !found.piece.trim().contains(char::is_whitespace),
            Some(true) => found.looks != Looks::Layout || found.is_one_token,
            Some(false) => found.looks == Looks::Broken && found.repeats >= MIN_REPEATS_IF_ENDED,
            None => found.looks == Looks::Broken,
        };
        is_a_fault && !self.asks_for(&found.piece)
    }

    fn speaks_of(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.prompt.contains(word))
    }

    /// Whether the text that was to be spoken has one word many times in a row.
    pub fn repeats_a_word(prompt: &str) -> bool {
        let lower = prompt.to_lowercase();
        let words: Vec<&str> = lower.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
        words.chunk_by(|a, b| a == b).any(|run| run.len() >= 6)
    }
}

fn looping(text: &str, found: &Loop) -> String {
    let piece: String = found.piece.chars().take(QUOTED_CHARS).collect();
    let piece = quoted(&if piece.len() < found.piece.len() { piece + "…" } else { piece });
    let before = &text[..found.start];
    let lead = before.char_indices().rev().take(QUOTED_CHARS / 2).last().map_or("", |(at, _)| &before[at..]);
    let place = if before.trim().is_empty() { "from its start".to_owned() } else { format!("after {}", quoted(lead)) };
    let start: String = text.chars().take(QUOTED_CHARS / 2).collect();
    let shown = if found.is_one_token { format!(": {}", quoted(&start)) } else { String::new() };
    format!("repeats {piece} {} times, {place}{shown}", found.repeats)
}

/// `part` is what the text is, such as "the reply". `request` is called only if there is something to weigh.
pub fn degenerate(part: &str, text: &str, signs: &Signs, request: impl FnOnce() -> Request) -> Option<Finding> {
    if *signs == Signs::default() || text.trim().is_empty() {
        return None;
    }
    let request = request();
    let leak = signs.control_token.as_ref().filter(|(token, _)| {
        let is_the_topic = request.speaks_of(&[&token.to_lowercase(), "special token", "chatml", "chat template"]);
        !request.forced && !request.keeps_control_tokens && !is_the_topic
    });
    let nonsense =
        signs.nonsense.as_ref().filter(|_| !request.forced && !request.speaks_of(&["gibberish", "nonsense"]));
    let seen = leak
        .map(|(token, around)| format!("leaks the control token {token}: {}", quoted(around)))
        .or_else(|| signs.looping.as_ref().filter(|found| request.counts(found)).map(|found| looping(text, found)))
        .or_else(|| nonsense.map(|(what, piece)| format!("is {what}: {}", quoted(piece))))?;
    let finding = Finding::of(FindingKind::Degenerate, format!("{part} {seen}"));
    // Left to go on from a plain prompt, sound models often say one sentence over and over.
    let repeats_a_sentence = signs.looping.as_ref().is_some_and(|found| found.piece.split_whitespace().count() >= 4);
    let is_usual = request.is_a_completion && repeats_a_sentence && leak.is_none() && nonsense.is_none();
    Some(if is_usual { finding.into_warning() } else { finding })
}

/// Sound models loop now and then, so degenerate text only warns unless over a fifth of the case's replies have it.
/// `found` has one finding for each such reply.
pub fn weigh(found: Vec<Finding>, case: &CaseResult) -> Vec<Finding> {
    let outputs = case.measured().flat_map(|sample| &sample.outputs);
    let inspected =
        outputs.filter(|output| output.medium == valctl_proto::event::Medium::Text && output.content.is_some()).count();
    let warm_ups: Vec<u64> = case.samples.iter().filter(|sample| sample.warmup).map(|sample| sample.id).collect();
    let degenerate = found
        .iter()
        .filter(|finding| finding.fails() && !finding.subject.sample.is_some_and(|id| warm_ups.contains(&id)))
        .count();
    if 5 * degenerate > inspected { found } else { found.into_iter().map(Finding::into_warning).collect() }
}
