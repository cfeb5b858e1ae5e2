//! How far replies agree with their baselines, by words and by tokens.

use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::Regex;
use valctl_proto::event::Medium;
use valctl_proto::metric;

use crate::judge::Lookup;
use crate::judge::figures::pooled::{Contribution, Pooled, Scale};
use crate::model::{Difference, OutputResult};
use crate::text::{marked_end_of, regex, start_of};

const CHARS_BEFORE: usize = 41;
const CHARS_AFTER: usize = 50;
/// With fewer prompts, a sound model may begin every reply in another way by chance.
const MIN_PROMPTS_TO_DIVERGE: usize = 3;

/// A reply and its baseline.
pub struct Replies<'a> {
    pub prompt: Option<&'a str>,
    pub baseline: &'a OutputResult,
    pub candidate: &'a OutputResult,
}

impl Replies<'_> {
    fn has_logprobs(&self) -> bool {
        self.baseline.logprobs_path.is_some() || self.candidate.logprobs_path.is_some()
    }
}

/// All that the model wrote, in its order.
pub struct Written {
    pub text: String,
    pub was_cut: bool,
}

impl Written {
    fn of(measured: &Lookup, output: &OutputResult) -> Option<Self> {
        let read = |path| measured.inspection(path, Medium::Text).ok()?.text.as_deref();
        let reasoning = output.reasoning_path.as_deref().map_or(Some(""), read);
        let answer = read(output.path.as_deref()?);
        let calls = output.tool_calls.iter().flat_map(|call| [call.name.as_str(), &call.arguments]);
        let parts: Vec<&str> = [reasoning?, answer?].into_iter().chain(calls).filter(|part| !part.is_empty()).collect();
        Some(Written { text: parts.join("\n"), was_cut: output.finish_reason.as_deref() == Some("length") })
    }

    /// Whether it is the other's start, and stops short only for `max_tokens`.
    fn is_cut_from(&self, other: &Written) -> bool {
        self.was_cut && other.text.starts_with(&self.text)
    }
}

/// In scripts without spaces, each character counts as a word. A comma or a colon ends one, for JSON without spaces.
pub fn words(text: &str) -> impl Iterator<Item = regex::Match<'_>> {
    static WORD: LazyLock<Regex> = LazyLock::new(|| {
        let unspaced = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}";
        regex(&format!(r"[{unspaced}]|[^\s,:{unspaced}]+[,:]*|[,:]+"))
    });
    WORD.find_iter(text)
}

/// How many words two replies share at their start, and where they part if they do.
pub fn shared_words(baseline: &Written, candidate: &Written) -> (u64, Option<Difference>) {
    let mut theirs = words(&baseline.text);
    let mut ours = words(&candidate.text);
    let mut agreed = 0;
    let (their_word, our_word) = loop {
        match (theirs.next(), ours.next()) {
            (Some(theirs), Some(ours)) if theirs.as_str() == ours.as_str() => agreed += 1,
            (None, None) => return (agreed, None),
            _ if agreed > 0 && (baseline.is_cut_from(candidate) || candidate.is_cut_from(baseline)) => {
                return (agreed, None);
            }
            parting => break parting,
        }
    };
    let split = |written: &'_ Written, word: Option<regex::Match>| word.map_or(written.text.len(), |word| word.start());
    let rest = |text: &str| start_of(text, CHARS_AFTER);
    let (before, our_rest) = candidate.text.split_at(split(candidate, our_word));
    let shared = marked_end_of(before.trim(), CHARS_BEFORE);
    let their_rest = &baseline.text[split(baseline, their_word)..];
    (agreed, Some(Difference { after_words: agreed, shared, baseline: rest(their_rest), candidate: rest(our_rest) }))
}

#[derive(Default)]
struct OfAPrompt {
    words: Contribution,
    tokens: Contribution,
    kl: Contribution,
    parts_at_once: bool,
}

#[derive(Default)]
pub struct Agreement {
    pub pooled: Pooled,
    /// Where each pair first differs, if it does.
    pub differences: Vec<Option<Difference>>,
    pub prompts: usize,
    /// Prompts whose replies differ in their first word.
    pub parted_at_once: usize,
}

impl Agreement {
    /// Nothing is pooled unless every pair has it, as the rest could hide the worst.
    pub fn of(measured: &Lookup, pairs: &[Replies]) -> Self {
        let mut found = Agreement::default();
        let mut prompts = IndexMap::<_, OfAPrompt>::new();
        let mut unread = 0;
        let mut without_tokens = 0;
        let mut without_lists = 0;
        let mut parted_unlisted = 0;
        for Replies { prompt, baseline, candidate } in pairs {
            let paths = baseline.logprobs_path.as_ref().zip(candidate.logprobs_path.as_ref());
            let tokens = paths.and_then(|(theirs, ours)| measured.shared_tokens(theirs, ours));
            let Some((theirs, ours)) = Written::of(measured, baseline).zip(Written::of(measured, candidate)) else {
                found.differences.push(None);
                unread += 1;
                continue;
            };
            let own = prompts.entry(prompt).or_default();
            let (agreed, difference) = shared_words(&theirs, &ours);
            own.words.add(agreed as f64, agreed + u64::from(difference.is_some()));
            let opening_tag = u64::from(ours.text.starts_with("<think>"));
            own.parts_at_once |= difference.is_some() && agreed <= opening_tag;
            match tokens {
                Some(tokens) => {
                    // Where the text is the same, tokens that differ are one server's names against another's.
                    let parting = if theirs.text.trim() == ours.text.trim() { None } else { tokens.parting };
                    let kl_at_parting = parting.and_then(|parting| parting.kl);
                    // Some servers leave out the token that ends a reply, so two can part where no list says so.
                    let parted = parting.is_some() || difference.is_some();
                    own.tokens.add(tokens.agreed as f64, tokens.agreed + u64::from(parted));
                    own.kl.add(
                        tokens.kl + kl_at_parting.unwrap_or(0.0),
                        tokens.scored + u64::from(kl_at_parting.is_some()),
                    );
                    parted_unlisted += usize::from(parted && kl_at_parting.is_none());
                    without_lists += usize::from(tokens.has_placeholders);
                }
                None => without_tokens += 1,
            }
            found.differences.push(difference);
        }
        found.prompts = prompts.len();
        found.parted_at_once = prompts.values().filter(|own| own.parts_at_once).count();
        if unread > 0 || pairs.is_empty() {
            return found;
        }
        let parts = |of: fn(&OfAPrompt) -> Contribution| Vec::from_iter(prompts.values().map(of));
        let positions = |parts: &[Contribution]| Some(parts.iter().map(|part| part.count).sum());
        let pooled = &mut found.pooled;
        let words = parts(|own| own.words);
        let tokens = parts(|own| own.tokens);
        pooled.set(metric::WORD_AGREEMENT, &words, Scale::Share);
        pooled.metrics.set(metric::WORD_POSITIONS, positions(&words));
        if without_tokens == 0 {
            pooled.set(metric::TOKEN_AGREEMENT, &tokens, Scale::Share);
            pooled.metrics.set(metric::TOKEN_POSITIONS, positions(&tokens));
        } else if pairs.iter().any(Replies::has_logprobs) {
            pooled.notes.push(format!(
                "not measured: `token_agreement` and `kl_mean` lack a side's log-probabilities in {without_tokens} of {} pairs; the server gave none, or they spelled a secret",
                pairs.len()
            ));
        }
        if without_lists > 0 {
            pooled.notes.push(format!(
                "not measured: `kl_mean` has placeholders for log-probabilities in {without_lists} of {} pairs, as under speculative decoding",
                pairs.len()
            ));
        } else if 2 * parted_unlisted > pairs.len() {
            pooled.notes.push(format!(
                "not measured: `kl_mean` misses where {parted_unlisted} of {} pairs part, as a reply ends there without log-probabilities, or they part inside a character",
                pairs.len()
            ));
        } else if without_tokens == 0 {
            pooled.set(metric::KL_MEAN, &parts(|own| own.kl), Scale::Positive);
        }
        found
    }

    /// The pair that parts soonest.
    pub fn first_difference(&self) -> Option<&Difference> {
        self.differences.iter().flatten().min_by_key(|difference| difference.after_words)
    }

    /// Says how greedy replies have diverged from the baseline's, if they have.
    pub fn divergence(&self, baseline: &str) -> Option<String> {
        let Agreement { prompts, parted_at_once, .. } = *self;
        let example = self.first_difference()?.text();
        (prompts >= MIN_PROMPTS_TO_DIVERGE && 10 * parted_at_once >= 9 * prompts).then(|| {
            format!("its replies part from those of {baseline} at once on {parted_at_once} of {prompts} prompts, so its quality is not established; one does {example}")
        })
    }
}
