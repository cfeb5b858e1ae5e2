//! Made-up documents with a code planted in them, which a model is then asked for.
//!
//! Stored runs hold only a document's numbers, so the text that they give must never change.

use serde::{Deserialize, Serialize};

use crate::unique::{opening, pseudo_random};

pub const QUESTION: &str = "What is the door code?";
/// The question for a model that goes on from a plain prompt.
pub const LEAD_IN: &str = "To repeat, the door code is";
/// Where codes are planted, in percent of a document's length.
pub const DEPTHS: [u8; 3] = [10, 50, 90];

const WHO: [&str; 8] =
    ["The farmer", "A sailor", "The teacher", "An artist", "The baker", "A doctor", "The child", "A pilot"];
const DID: [&str; 6] = ["walked to", "looked at", "came from", "talked about", "went past", "wrote about"];
const PLACE: [&str; 6] = ["the river", "the market", "the garden", "the bridge", "the hill", "the house"];
const WHEN: [&str; 5] = ["in spring", "after lunch", "last week", "before dinner", "at night"];
const WORDS_IN_A_SENTENCE: u32 = 8;
/// As many of these as are needed make up for the words that fill no sentence.
const CLOSING: [&str; 7] = ["So", "it", "went", "on", "day", "after", "day"];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Haystack {
    /// Documents with different numbers differ from their first word on.
    pub number: u64,
    /// The length of the filler.
    pub words: u32,
    pub code: u32,
    pub depth_pct: u8,
}

/// Five digits. They differ for any two numbers that are less than 90,000 apart.
pub fn code_of(number: u64) -> u32 {
    (10_000 + (number % 90_000 * 48_271 + 27_183) % 90_000) as u32
}

impl Haystack {
    /// Its code follows from its number, and consecutive numbers take the depths in turn.
    pub fn numbered(number: u64, words: u32) -> Self {
        let depth_pct = DEPTHS[(number % DEPTHS.len() as u64) as usize];
        Haystack { number, words, code: code_of(number), depth_pct }
    }

    /// The document, followed by an empty line and `question`.
    pub fn with_question(&self, question: &str) -> String {
        let mut draws = pseudo_random(self.number);
        let mut pick = |choices: &[&'static str]| choices[draws.next().unwrap_or(0) % choices.len()];
        let sentences = self.words / WORDS_IN_A_SENTENCE;
        let planted_at = u64::from(sentences) * u64::from(self.depth_pct) / 100;
        let mut text = opening(self.number);
        for index in 0..=sentences {
            if u64::from(index) == planted_at {
                text += &format!("The door code is {}. ", self.code);
            }
            if index < sentences {
                text += &format!("{} {} {} {}. ", pick(&WHO), pick(&DID), pick(&PLACE), pick(&WHEN));
            }
        }
        text += &CLOSING[..(self.words % WORDS_IN_A_SENTENCE) as usize].join(" ");
        format!("{}\n\n{question}", text.trim_end())
    }
}

/// Whether the text has this code as a number of its own. Models sometimes write `48,213`.
pub fn has_code(text: &str, code: u32) -> bool {
    let code = code.to_string();
    let is_in = |text: &str| text.split(|c: char| !c.is_ascii_digit()).any(|digits| digits == code);
    is_in(text) || is_in(&text.replace(',', ""))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(200))]

        #[test]
        fn a_document_has_its_code_once_at_its_depth(number in 0..1u64 << 52, words in 800..3000u32) {
            let haystack = Haystack::numbered(number, words);
            let text = haystack.with_question(QUESTION);
            let places = Vec::from_iter(text.match_indices(&haystack.code.to_string()));
            prop_assert_eq!(places.len(), 1);
            let depth_pct = 100.0 * places[0].0 as f64 / text.len() as f64;
            prop_assert!((depth_pct - f64::from(haystack.depth_pct)).abs() < 4.0);
            prop_assert!(text.split_whitespace().count().abs_diff(words as usize) < 24);
        }
    }

    #[test]
    fn codes_differ_and_count_only_as_whole_numbers() {
        assert_eq!(HashSet::<u32>::from_iter((0..90_000).map(code_of)).len(), 90_000);
        for (text, found) in [("**48213**.", true), ("48,213", true), ("148213", false), ("4821", false)] {
            assert_eq!(has_code(text, 48213), found, "{text}");
        }
    }
}
