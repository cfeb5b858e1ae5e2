//! How many tokens a haystack has, from the server's counts of two short ones.

use crate::conclusion::Judged;
use crate::text::recall_question;
use crate::{Asker, Exchange, Record};

const WORDS: [u32; 2] = [0, 128];
/// What most vocabularies need for a haystack's words and full stops. None needs under one token for a word.
const USUAL_TOKENS_PER_WORD: f64 = 1.13;
/// A count under this share of the expected one shows a cut.
const WHOLE: f64 = 0.9;

pub struct Scale {
    /// Those of the template, the code and the question.
    fixed_tokens: f64,
    tokens_per_word: f64,
    /// Whether the server gave its counts.
    pub is_counted: bool,
}

impl Scale {
    pub async fn measure(asker: &Asker<'_>) -> Self {
        // Both have the same opening, so that only the filler differs.
        let mut haystack = asker.haystack(0);
        let mut counts = Vec::new();
        for words in WORDS {
            haystack.words = words;
            counts
                .push(asker.ask(recall_question(asker, "scale", haystack).with("max_tokens", 1)).await.input_tokens());
        }
        Scale::from_counts(&counts)
    }

    pub fn of(record: &Record) -> Judged<Self> {
        Ok(Scale::from_counts(&Vec::from_iter(record.replies("scale")?.iter().map(|reply| reply.input_tokens()))))
    }

    fn from_counts(counts: &[Option<f64>]) -> Self {
        match *counts {
            [Some(empty), Some(filled)] => {
                let tokens_per_word = ((filled - empty) / f64::from(WORDS[1])).max(1.0);
                Scale { fixed_tokens: empty, tokens_per_word, is_counted: true }
            }
            _ => Scale { fixed_tokens: 60.0, tokens_per_word: USUAL_TOKENS_PER_WORD, is_counted: false },
        }
    }

    pub fn tokens_of(&self, words: u32) -> f64 {
        self.fixed_tokens + self.tokens_per_word * f64::from(words)
    }

    pub fn words_for(&self, tokens: f64) -> u32 {
        ((tokens - self.fixed_tokens) / self.tokens_per_word).max(0.0) as u32
    }

    pub fn was_cut(&self, reply: &Exchange) -> bool {
        let expected = self.tokens_of(reply.question.haystack.map_or(0, |haystack| haystack.words));
        self.is_counted && reply.input_tokens().is_some_and(|counted| counted < WHOLE * expected)
    }
}
