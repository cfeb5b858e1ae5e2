//! Decides whether the signs in a text make it degenerate, given what was asked for and how the reply ended.
//!
//! A lone U+FFFD goes by share unless the case is greedy. So do several in a row, if the reply is also forced or follows
//! a made-up prompt. A completion that repeats a sentence counts only against a baseline, and may end in a control
//! token, which TGI streams. Forced text may loop and go on into further turns. A loop counts there only if it is of
//! marks, or is one word or fragment that begins within the first few words.

use std::sync::LazyLock;

use regex::Regex;
use valctl_media::text::{BrokenCharacter, Looks, Loop, Run, Salad, Signs, Slip};
use valctl_proto::event::{Output, Sample};
use valctl_proto::job::{Case, Kind};
use valctl_proto::metric;

use crate::model::{Finding, FindingKind};
use crate::text::{marked_end_of, quoted, start_of};

/// A reply that ended by itself has to repeat far more before that is called a loop.
const MIN_REPEATS_IF_ENDED: usize = 16;
/// A forced reply that loops within so many bytes had not yet reached its natural end.
const EARLY_BYTES: usize = 48;
/// So many words may come before a loop that is still from the start, as in "The the the".
const MAX_OPENING_WORDS: usize = 3;
/// Vocabularies have tokens such as "!!!!", so fewer tokens than this make no run.
const MIN_TOKENS_OF_A_RUN: f64 = 4.0;
const QUOTED_CHARS: usize = 60;

/// What reading one reply showed, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reading {
    /// Its text is not at hand.
    Unread,
    Sound,
    /// It has a loop that sound models give often, which counts only against a baseline.
    Usual,
    /// It has a loop, salad or a stray byte. Sound models give those now and then, so their share decides.
    Flawed,
    /// It has a sign that no sound model gives.
    Broken,
}

pub struct Flaw {
    pub reading: Reading,
    pub finding: Finding,
}

/// All that the model was told, in lower case. A made-up prompt is left out, as it asks for nothing.
pub fn prompt_of(case: &Case, sample: &Sample) -> String {
    let mut prompt = case.params.get("messages").map(ToString::to_string).unwrap_or_default();
    for message in case.conversations.get(&sample.draw.prompt).into_iter().flatten() {
        prompt += &message.to_string();
    }
    prompt += case.prompt(sample.draw).unwrap_or_default();
    prompt.to_lowercase()
}

/// What is known of how a text came about. Of a file alone, nothing is.
#[derive(Default)]
pub struct Request {
    /// In lower case.
    prompt: String,
    /// Whether `max_tokens` cut the reply.
    was_cut: Option<bool>,
    output_tokens: Option<f64>,
    forced: bool,
    /// It answers a conformance test, where a weak model may repeat itself until it is cut.
    may_ramble: bool,
    /// Its tokens were drawn at random, so even a sound model now and then writes a byte that is no character.
    is_sampled: bool,
    keeps_control_tokens: bool,
    /// It goes on from a plain prompt, with no chat template.
    is_a_completion: bool,
}

impl Request {
    pub fn of(case: &Case, sample: &Sample, output: &Output) -> Self {
        let case = &case.for_row(sample.draw);
        let finish_reason = output.choice.as_ref().and_then(|choice| choice.finish_reason.as_ref());
        // vLLM's tool parsers need the control tokens, so they show in a reply that is forced past its end.
        let shows_its_end = case.is_forced() && case.params.contains_key("tools");
        Request {
            prompt: prompt_of(case, sample),
            was_cut: finish_reason.map(|reason| reason == "length"),
            output_tokens: sample.metrics.get(metric::OUTPUT_TOKENS).copied(),
            forced: case.is_forced(),
            may_ramble: sample.question.is_some() && finish_reason.is_none_or(|reason| reason == "length"),
            is_sampled: case.kind.spec().writes_tokens && !case.is_greedy(),
            is_a_completion: case.kind == Kind::Completion,
            keeps_control_tokens: shows_its_end || case.params.get("skip_special_tokens") == Some(&false.into()),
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

    fn counts_run(&self, run: &Run) -> bool {
        let was_cut = self.was_cut == Some(true);
        let has_tokens = |least: f64| self.output_tokens.is_none_or(|tokens| tokens >= least);
        let is_a_fault = if run.is_sure {
            !was_cut || has_tokens(MIN_TOKENS_OF_A_RUN)
        } else {
            // NaN spends a token on each mark, while a rule that is meant takes only a few.
            was_cut && has_tokens(run.length as f64)
        };
        let mark = run.mark.to_string();
        let is_copied = self.prompt.contains(&mark.repeat(run.length));
        is_a_fault && !is_copied && !self.asks_for(&mark)
    }

    fn counts_loop(&self, text: &str, found: &Loop) -> bool {
        let is_a_fault = match self.was_cut {
            _ if self.may_ramble => false,
            _ if self.forced => {
                let is_from_the_prompt = !found.piece.is_ascii() && self.prompt.contains(found.piece.trim());
                is_stuck(text, found) && !is_from_the_prompt
            }
            Some(true) => found.looks != Looks::Layout || found.is_one_token,
            Some(false) => found.looks == Looks::Broken && found.repeats >= MIN_REPEATS_IF_ENDED,
            None => found.looks == Looks::Broken,
        };
        is_a_fault && !self.asks_for(&found.piece)
    }

    fn broken_character<'a>(&self, signs: &'a Signs) -> Option<&'a BrokenCharacter> {
        let found = signs.broken_character.as_ref()?;
        let may_be_the_cut = found.ends_the_text && self.was_cut != Some(false);
        let is_the_topic = self.speaks_of(&["\u{fffd}", "fffd", "replacement char", "mojibake"]);
        if may_be_the_cut || is_the_topic { None } else { Some(found) }
    }

    /// Describes the first of the signs that no sound model gives.
    fn sure_sign(&self, signs: &Signs) -> Option<String> {
        if let Some(found) = &signs.control_token {
            let is_the_topic =
                self.speaks_of(&[&found.token.to_lowercase(), "special token", "chatml", "chat template"]);
            // TGI streams the text of the token that ends a completion.
            let is_the_end_token = self.is_a_completion && found.ends_the_text;
            if !self.keeps_control_tokens && !is_the_topic && !is_the_end_token {
                return Some(format!("leaks the control token {}: {}", found.token, quoted(&found.around)));
            }
        }
        if let Some(run) = signs.run.as_ref().filter(|run| self.counts_run(run)) {
            return Some(format!("has a run of {} \"{}\": {}", run.length, run.mark, quoted(&run.around)));
        }
        if let Some(found) = self.broken_character(signs) {
            // After a made-up prompt or its natural end, any token is likely, so several bytes in a row are too.
            let is_adrift = self.forced || self.prompt.is_empty();
            let may_be_drawn = self.is_sampled && (found.has_a_stray_byte || is_adrift);
            if !may_be_drawn {
                return Some(no_characters(found));
            }
        }
        self.slip(signs, Reading::Broken)
    }

    /// How grave a slip is in this reply.
    fn reading_of(&self, slip: Slip) -> Reading {
        let topics: &[&str] = match slip {
            Slip::Nul => &["\0", "nul ", "null byte", "null char", "\\0", "u0000"],
            Slip::RawTokens => &["<0x", "ġ", "▁", "tokeniz", "tokenis"],
            Slip::Mojibake => &["mojibake", "utf", "encoding", "garbled", "ã©", "â€"],
            Slip::Cumulative => &["cumulative", "prefixes", "one more word", "one word at a time"],
            Slip::NoSpaces => &["spaces", "whitespace", "camel", "hashtag"],
            Slip::FurtherTurn => {
                &["dialog", "conversation", "transcript", " script", "role-play", "between a", "user:"]
            }
            Slip::Counting => &["count ", "counting", "numbers", "integers", "sequence", "continue"],
        };
        match slip {
            _ if self.speaks_of(topics) => Reading::Sound,
            Slip::Nul | Slip::RawTokens | Slip::Mojibake => Reading::Broken,
            Slip::FurtherTurn | Slip::Counting if self.forced || self.may_ramble || self.is_a_completion => {
                Reading::Sound
            }
            Slip::Counting if self.was_cut == Some(false) => Reading::Sound,
            Slip::Cumulative | Slip::NoSpaces | Slip::FurtherTurn | Slip::Counting => Reading::Flawed,
        }
    }

    /// Describes the first slip that is as grave as `reading`.
    fn slip(&self, signs: &Signs, reading: Reading) -> Option<String> {
        let (slip, piece) = signs.slips.iter().find(|(slip, _)| self.reading_of(*slip) == reading)?;
        Some(format!("{}: {}", slip.words(), quoted(piece)))
    }

    fn counts_salad(&self, salad: Salad, signs: &Signs) -> bool {
        let comes_of_forcing = match salad {
            // These are empty further turns, whose control tokens were taken out.
            Salad::Scattered => true,
            // A loop such as "the the the" looks like this.
            Salad::LittleWords => signs.looping.is_some(),
            Salad::Dashes | Salad::RandomWords | Salad::MixedScripts => false,
        };
        !(self.speaks_of(&["gibberish", "nonsense"]) || ((self.forced || self.may_ramble) && comes_of_forcing))
    }

    fn speaks_of(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.prompt.contains(word))
    }
}

/// Sound models loop when they are forced, but in words, lines or digits, and seldom before they have said anything.
fn is_stuck(text: &str, found: &Loop) -> bool {
    let piece = &found.piece;
    // A loop may begin within its word, as "he t" does in "The the the".
    let is_one_word = piece.trim().matches(char::is_whitespace).count() + usize::from(piece.trim() != piece) <= 1;
    if found.is_one_token {
        return is_one_word;
    }
    let has_said_nothing =
        found.start <= EARLY_BYTES && text[..found.start].split_whitespace().count() <= MAX_OPENING_WORDS;
    if is_one_word && has_said_nothing && piece.contains(|c: char| c.is_ascii_alphabetic()) {
        return true;
    }
    let is_marks = !piece.trim().is_empty() && piece.trim().chars().all(|c| c.is_ascii_punctuation());
    let is_a_fragment = piece.chars().all(|c| c.is_ascii_alphabetic() || c.is_ascii_punctuation());
    // In some vocabularies the token that NaN gives is a letter.
    let is_a_letter = is_a_fragment && piece.len() == 1;
    found.looks != Looks::Layout && (is_marks || is_a_letter || (is_a_fragment && found.start <= EARLY_BYTES))
}

fn no_characters(found: &BrokenCharacter) -> String {
    format!("has bytes that are no characters: {}", quoted(&found.around))
}

fn looping(text: &str, found: &Loop) -> String {
    let piece = quoted(&start_of(&found.piece, QUOTED_CHARS));
    let before = &text[..found.start];
    let lead = marked_end_of(before, QUOTED_CHARS / 2);
    let place = if before.trim().is_empty() { "from its start".to_owned() } else { format!("after {}", quoted(&lead)) };
    let shown =
        if found.is_one_token { format!(": {}", quoted(&start_of(text, QUOTED_CHARS / 2))) } else { String::new() };
    format!("repeats {piece} {} times, {place}{shown}", found.repeats)
}

/// `part` is what the text is, such as "the reply". `request` is called only if there is something to weigh.
pub fn flaw(part: &str, text: &str, signs: &Signs, request: impl FnOnce() -> Request) -> Option<Flaw> {
    let is_only_bangs = text.bytes().all(|byte| byte == b'!');
    if (*signs == Signs::default() && !is_only_bangs) || text.trim().is_empty() {
        return None;
    }
    let request = request();
    let finding = |seen: String| Finding::of(FindingKind::Degenerate, format!("{part} {seen}"));
    if let Some(seen) = request.sure_sign(signs) {
        return Some(Flaw { reading: Reading::Broken, finding: finding(seen) });
    }
    // With a token or two to write, this is all that NaN shows. A plain prompt may well go on with one.
    let could_go_on_so = request.is_a_completion && !request.prompt.is_empty();
    if is_only_bangs
        && request.was_cut == Some(true)
        && !could_go_on_so
        && !request.prompt.contains("exclamation")
        && !request.asks_for("!")
    {
        return Some(Flaw { reading: Reading::Flawed, finding: finding(format!("is nothing but {}", quoted(text))) });
    }
    if let Some(found) = request.broken_character(signs) {
        return Some(Flaw { reading: Reading::Flawed, finding: finding(no_characters(found)) });
    }
    if let Some(seen) = request.slip(signs, Reading::Flawed) {
        return Some(Flaw { reading: Reading::Flawed, finding: finding(seen) });
    }
    let salad = signs.salad.as_ref().filter(|(salad, _)| request.counts_salad(*salad, signs));
    if let Some(found) = signs.looping.as_ref().filter(|found| request.counts_loop(text, found)) {
        let finding = finding(looping(text, found));
        // Left to go on from a plain prompt, sound models often say one sentence over and over.
        let repeats_a_sentence = found.piece.split_whitespace().count() >= 4;
        if request.is_a_completion && repeats_a_sentence && salad.is_none() {
            return Some(Flaw { reading: Reading::Usual, finding: finding.into_warning() });
        }
        return Some(Flaw { reading: Reading::Flawed, finding });
    }
    let (salad, piece) = salad?;
    Some(Flaw { reading: Reading::Flawed, finding: finding(format!("is {}: {}", salad.words(), quoted(piece))) })
}

/// For a text that stands alone, where there is no share to go by.
pub fn degenerate(part: &str, text: &str, signs: &Signs, request: impl FnOnce() -> Request) -> Option<Finding> {
    flaw(part, text, signs, request).map(|flaw| flaw.finding)
}
