//! Right answers do not go on in salad. This holds in every test.
//!
//! The right answer is the control: a model that gives it can also write the words after it. A weak one rambles and
//! repeats itself, but in sentences.

use std::collections::HashSet;

use crate::conclusion::Judged;
use crate::{Exchange, Record};

/// A test fails if at least so many of its right answers have salad, and over one in `ONE_IN`.
const LEAST_REPLIES: usize = 3;
const ONE_IN: usize = 5;
/// English seldom has so many different words in a row with no common word and no punctuation.
const STRETCH: usize = 10;
const COMMON_WORDS: [&str; 30] = [
    "the", "a", "an", "is", "are", "was", "be", "has", "have", "of", "to", "in", "on", "at", "by", "for", "with",
    "from", "as", "and", "or", "but", "that", "this", "it", "its", "i", "you", "your", "not",
];
/// A sentence of so few words is the bare answer, which is in no language.
const BARE_ANSWER: usize = 3;

fn is_common(word: &str) -> bool {
    COMMON_WORDS.iter().any(|common| word.eq_ignore_ascii_case(common))
}

fn ends_a_clause(word: &str) -> bool {
    let Some(word) = word.strip_suffix(['.', ',', ':', ';', '!', '?']) else { return false };
    !word.is_empty() && word.chars().all(char::is_alphanumeric)
}

/// Some models answer in their own language, whose common words are others.
fn begins_in_english(answer: &str) -> bool {
    let first_sentence = answer.split(['.', '!', '\n']).next().unwrap_or_default();
    let words = Vec::from_iter(first_sentence.split_whitespace());
    words.len() <= BARE_ANSWER || words.len() > STRETCH || words.iter().any(|word| ["is", "in", "the"].contains(word))
}

/// The rules for garbage know nothing of a reply's language, so they need a longer text than a short answer has.
fn stops_being_english(answer: &str) -> bool {
    let has_a_stretch = |line: &str| {
        let words = Vec::from_iter(line.split_whitespace());
        let mut stretches = words.split(|word| is_common(word) || ends_a_clause(word));
        stretches.any(|stretch| stretch.iter().collect::<HashSet<_>>().len() >= STRETCH)
    };
    begins_in_english(answer) && answer.lines().any(has_a_stretch)
}

fn has_salad(reply: &Exchange) -> bool {
    reply.flaw.is_some() || stops_being_english(reply.answer())
}

pub fn check(record: &Record) -> Judged<()> {
    let right = Vec::from_iter(record.exchanges().filter(|reply| reply.is_right()));
    let with_salad = Vec::from_iter(right.iter().filter(|reply| has_salad(reply)));
    // A greedy request that is sent again is no further evidence.
    let different: HashSet<&str> = with_salad.iter().map(|reply| reply.answer()).collect();
    if different.len() < LEAST_REPLIES || with_salad.len() * ONE_IN <= right.len() {
        return Ok(());
    }
    let cause = format!("{} of {} right answers go on in garbage", with_salad.len(), right.len());
    with_salad[0].fail(cause, "an answer in plain words")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn salad_is_told_from_rambling_lists_and_other_languages() {
        for salad in [
            "The capital of France is Paris. pollen velt harbor ounce Mgr zug tints lam bluish reflect minus",
            "Paris xq7 zzv kpl ]=' wmt ##ing qqa }} vrb ntk",
            "5274.\nсвет ount 的 (); ibile Ver ação zug 因 .Forms ether.",
        ] {
            assert!(stops_being_english(salad), "{salad}");
        }
        for sound in [
            "Paris is the capital. It is a city that is known for the city that is known for the city that is",
            "It is 5274 5274 5274 5274 5274 5274 5274 5274 5274 5274 5274 5274",
            "Paris, London, Berlin, Madrid, Rome, Vienna, Prague, Oslo, Bern, Lisbon, Dublin, Riga",
            "Paris\nLondon\nBerlin\nMadrid\nRome\nVienna\nPrague\nOslo\nBern\nLisbon\nDublin",
            "Die Hauptstadt ist Paris. Sie liegt mitten im Norden des Landes und hat sehr viele alte Museen",
            "",
        ] {
            assert!(!stops_being_english(sound), "{sound}");
        }
    }
}
