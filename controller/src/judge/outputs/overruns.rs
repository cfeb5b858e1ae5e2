//! The rules for a reply that holds more than was asked for: text past its `max_tokens` or `stop`, or markup.
//!
//! Text after a stop string passes with `min_tokens` or `echo`. Markup passes in code, as the prompt's topic and past a
//! forced end. It also does with `reasoning_format = "none"`, `separate_reasoning = false` or `skip_special_tokens =
//! false`.

use valctl_media::text::Markup;
use valctl_proto::event::Sample;
use valctl_proto::job::Case;
use valctl_proto::metric;

use super::text::prompt_of;
use crate::model::{Finding, FindingKind};
use crate::plan::ReplyForm;
use crate::text::{brief, quoted};

/// Some servers also count the token that ends a reply, or one that begins it.
const SPARE_TOKENS: f64 = 2.0;
/// Few tokens hold more than one word, so a reply with this many for each is over its limit by any tokenizer.
const MOST_WORDS_IN_A_TOKEN: f64 = 2.0;
const QUOTED_CHARS: usize = 60;

impl ReplyForm {
    /// Goes by the server's own count, which is of all the choices together.
    pub fn too_many_tokens(&self, sample: &Sample) -> Option<String> {
        let most = self.max_tokens?;
        let counted = *sample.metrics.get(metric::OUTPUT_TOKENS)?;
        let allowed = (most + SPARE_TOKENS) * self.counted_choices as f64;
        (counted > allowed).then(|| format!("it has {counted} tokens, so the server ignored `max_tokens` = {most}"))
    }

    /// What is wrong with one choice's answer, apart from its form.
    pub fn overrun(&self, case: &Case, sample: &Sample, answer: &str) -> Option<String> {
        self.too_many_words(sample, answer)
            .or_else(|| self.past_a_stop(answer))
            .or_else(|| self.markup(case, sample, answer))
    }

    /// For a server that does not count its tokens.
    fn too_many_words(&self, sample: &Sample, answer: &str) -> Option<String> {
        let most = self.max_tokens?;
        if self.echoes || sample.metrics.contains_key(metric::OUTPUT_TOKENS) {
            return None;
        }
        let words = answer.split_whitespace().count();
        let is_over = words as f64 > (most + SPARE_TOKENS) * MOST_WORDS_IN_A_TOKEN;
        is_over.then(|| format!("it has {words} words, so the server ignored `max_tokens` = {most}"))
    }

    /// TGI and some options leave the stop string itself at the end, which is no fault.
    fn past_a_stop(&self, answer: &str) -> Option<String> {
        self.stops.iter().find_map(|stop| {
            let (_, rest) = answer.split_once(stop)?;
            let goes_on = rest.contains(char::is_alphanumeric);
            goes_on.then(|| format!("it runs past its `stop` {}: {}", quoted(stop), quoted(&brief(rest, QUOTED_CHARS))))
        })
    }

    fn markup(&self, case: &Case, sample: &Sample, answer: &str) -> Option<String> {
        if self.may_have_markup {
            return None;
        }
        let found = Markup::find(answer)?;
        let is_of_reasoning = found.is_of_reasoning;
        let topics: &[&str] = if is_of_reasoning {
            &["think>", "think]", "think tag", "thinking tag", "reasoning tag"]
        } else {
            &["tool_call", "tool call", "tool-call", "function call", "<function"]
        };
        let prompt = prompt_of(case, sample);
        // With tools to call, a prompt that speaks of calls is asking for one.
        let may_be_the_topic = is_of_reasoning || !self.may_call();
        let is_named = prompt.contains(&found.tag.to_lowercase()) || prompt.contains("chat template");
        // Real reasoning opens its reply. Prose about the tag sets it in a sentence, like a word.
        let is_in_a_sentence =
            is_of_reasoning && answer.contains(" <think> ") && !answer.trim_start().starts_with("<think>");
        if is_named || is_in_a_sentence || (may_be_the_topic && topics.iter().any(|topic| prompt.contains(topic))) {
            return None;
        }
        Some(unparsed(&found))
    }
}

fn unparsed(found: &Markup) -> String {
    let parser = if found.is_of_reasoning { "reasoning" } else { "tool-call" };
    let around = quoted(&found.around);
    format!("{} stands in its answer, so the server's {parser} parser is missing or missed it: {around}", found.tag)
}

/// A file has no prompt to show that it is about the tag, so its own words have to.
pub fn markup_in_a_file(text: &str) -> Option<Finding> {
    let found = Markup::find(text).filter(|found| !found.is_mentioned)?;
    Some(Finding::of(FindingKind::Malformed, unparsed(&found)))
}
