//! Scores two replies token by token. They have the same context up to and including their first differing token, so
//! only those positions can be set side by side.
//!
//! Engines agree on the name of a token that is whole characters, and on little else. For a character of two tokens:
//!
//! | Engine | First token | Second token |
//! | --- | --- | --- |
//! | vLLM | An empty name | The whole character |
//! | SGLang | Its bytes, or no position at all | Its bytes |
//! | llama.cpp | No position | The whole character, in a list of bytes |
//!
//! So such tokens are lined up by the bytes that they spell, and their lists are not compared.

use indexmap::IndexMap;
use valctl_proto::event::Position;

use crate::judge::measured::{Parting, SharedTokens};

/// A token's bytes, as far as its server gave them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Name(Vec<u8>);

impl Name {
    /// Undoes the escapes of a stored token.
    fn read(escaped: &str) -> Self {
        let mut bytes = Vec::new();
        let mut rest = escaped.as_bytes();
        while let Some(&first) = rest.first() {
            let hex = |digits: &[u8]| u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
            let (byte, length) = match rest {
                [b'\\', b'x', high, low, ..] => (hex(&[*high, *low]).unwrap_or(b'?'), 4),
                [b'\\', b'n', ..] => (b'\n', 2),
                [b'\\', b'r', ..] => (b'\r', 2),
                [b'\\', b't', ..] => (b'\t', 2),
                [b'\\', other, ..] => (*other, 2),
                _ => (first, 1),
            };
            bytes.push(byte);
            rest = &rest[length..];
        }
        Name(bytes)
    }

    fn without_leading_spaces(self) -> Self {
        Name(self.0.into_iter().skip_while(|&byte| byte == b' ').collect())
    }

    fn text(&self) -> Option<&str> {
        str::from_utf8(&self.0).ok()
    }

    /// Whether the name tells this token from others.
    fn is_known(&self) -> bool {
        !self.0.is_empty() && !self.text().is_some_and(|text| text.contains(char::REPLACEMENT_CHARACTER))
    }

    fn is_whole_characters(&self) -> bool {
        self.is_known() && self.text().is_some()
    }

    /// Whether every engine gives the token this name. SGLang's completions spell a part of a character in Latin-1,
    /// and llama.cpp has no name for a control token.
    fn is_universal(&self) -> bool {
        let Some(text) = self.text() else { return false };
        let may_be_bytes = !text.is_ascii() && text.chars().all(|letter| letter <= '\u{ff}');
        let is_control = text.starts_with('<') && text.ends_with('>');
        self.is_known() && !may_be_bytes && !is_control
    }
}

/// One position of a reply.
struct Step {
    token: Name,
    /// The likeliest tokens with their probabilities.
    top: Vec<(Name, f64)>,
    /// It begins or ends inside a character.
    is_split: bool,
}

impl Step {
    fn is_placeholder(&self) -> bool {
        // In a completion, all the tokens that have no name share one entry.
        let is_too_short = self.top.len() < 2 && !self.lists_unknown_names();
        is_too_short || self.top.iter().map(|(_, probability)| probability).sum::<f64>() > 1.05
    }

    fn lists_unknown_names(&self) -> bool {
        self.top.iter().any(|(name, _)| !name.is_known())
    }

    /// Whether its list is that of the position where it begins. A server that gives an empty name skips no position.
    fn follows_the_last_step(&self) -> bool {
        !self.is_split || self.token.0.is_empty()
    }

    fn probabilities(&self, only_universal: bool) -> IndexMap<&Name, f64> {
        let mut listed = IndexMap::new();
        for (name, probability) in &self.top {
            if !only_universal || name.is_universal() {
                *listed.entry(name).or_default() += probability;
            }
        }
        listed
    }
}

/// SGLang names the tokens of a SentencePiece model without the space before a word.
fn has_spaces_before_words(list: &[Position]) -> bool {
    let mut names = list.iter().flat_map(|position| &position.top).map(|(name, _)| name);
    names.any(|name| name.starts_with(' ') && !name.trim().is_empty())
}

fn steps(list: &[Position], ignore_spaces: bool) -> Vec<Step> {
    let name = |escaped: &str| {
        let name = Name::read(escaped);
        if ignore_spaces { name.without_leading_spaces() } else { name }
    };
    let mut steps = Vec::new();
    let mut follows_an_empty_name = false;
    for position in list {
        let token = name(&position.token);
        // vLLM writes -9999 for an impossible token.
        let top: Vec<_> =
            position.top.iter().map(|(other, logprob)| (name(other), logprob.max(-100.0).exp())).collect();
        let is_listed_by_its_bytes = !token.0.is_ascii() && top.iter().all(|(other, _)| *other != token);
        let is_split = follows_an_empty_name || !token.is_whole_characters() || is_listed_by_its_bytes;
        follows_an_empty_name = token.0.is_empty();
        steps.push(Step { token, top, is_split });
    }
    // A reply that was cut inside a character ends in bytes that the other server may not have given.
    steps.pop_if(|last| last.token.text().is_none());
    steps
}

/// KL(baseline, candidate) over the baseline's list, and one bucket for all other tokens. If a list has tokens without a
/// name, those that might be among them go into the bucket on both sides.
fn divergence(baseline: &Step, candidate: &Step) -> Option<f64> {
    let only_universal = baseline.lists_unknown_names() || candidate.lists_unknown_names();
    let theirs = baseline.probabilities(only_universal);
    let ours = candidate.probabilities(only_universal);
    let least = candidate.top.iter().map(|(_, probability)| *probability).reduce(f64::min)?;
    if theirs.is_empty() {
        return None;
    }
    // A token that our list lacks is no likelier than the list's last. Taking the kindest value understates.
    let mut pairs: Vec<(f64, f64)> =
        theirs.iter().map(|(token, &p)| (p, ours.get(token).copied().unwrap_or(p.min(least)))).collect();
    let their_rest = (1.0 - pairs.iter().map(|(p, _)| p).sum::<f64>()).max(0.0);
    let our_rest = (1.0 - pairs.iter().map(|(_, q)| q).sum::<f64>()).max(0.0);
    pairs.push((their_rest, our_rest.max(their_rest.min(least))));
    Some(pairs.iter().filter(|(p, _)| *p > 0.0).map(|(p, q)| p * (p / q).ln()).sum::<f64>().max(0.0))
}

/// How many steps both begin with, up to the first that has a name, if both name them all alike.
fn named_alike(theirs: &[Step], ours: &[Step]) -> Option<usize> {
    let last = theirs.iter().position(|step| !step.token.0.is_empty())?;
    let are_equal = theirs.iter().zip(ours.get(..=last)?).all(|(their, our)| their.token == our.token);
    if are_equal && theirs[last].token.is_known() { Some(last + 1) } else { None }
}

/// The split steps at the start of a list.
struct Stretch {
    steps: usize,
    /// What they spell, less the bytes that the server left out.
    bytes: Vec<u8>,
}

impl Stretch {
    fn at_start_of(steps: &[Step]) -> Self {
        let split = &steps[..steps.iter().take_while(|step| step.is_split).count()];
        let known = split.iter().filter(|step| step.token.is_known());
        Stretch { steps: split.len(), bytes: known.flat_map(|step| step.token.0.clone()).collect() }
    }

    /// Whether leaving some of the other's bytes out gives these.
    fn fits_in(&self, other: &Stretch) -> bool {
        let mut others = other.bytes.iter();
        self.bytes.iter().all(|byte| others.any(|other| other == byte))
    }
}

impl SharedTokens {
    fn compare_lists(&mut self, baseline: &Step, candidate: &Step) -> Option<f64> {
        if baseline.is_placeholder() || candidate.is_placeholder() {
            self.has_placeholders = true;
            return None;
        }
        divergence(baseline, candidate)
    }

    fn add_agreed(&mut self, baseline: &Step, candidate: &Step) {
        self.agreed += 1;
        if let Some(kl) = self.compare_lists(baseline, candidate) {
            self.scored += 1;
            self.kl += kl;
        }
    }
}

pub fn shared(baseline: &[Position], candidate: &[Position]) -> SharedTokens {
    let ignore_spaces = has_spaces_before_words(baseline) != has_spaces_before_words(candidate);
    let mut theirs = &steps(baseline, ignore_spaces)[..];
    let mut ours = &steps(candidate, ignore_spaces)[..];
    let mut found = SharedTokens::default();
    while let (Some(their), Some(our)) = (theirs.first(), ours.first()) {
        if let Some(count) = named_alike(theirs, ours) {
            for (their, our) in theirs.iter().zip(ours).take(count) {
                found.add_agreed(their, our);
            }
            theirs = &theirs[count..];
            ours = &ours[count..];
        } else if their.is_split && our.is_split {
            let their_stretch = Stretch::at_start_of(theirs);
            let our_stretch = Stretch::at_start_of(ours);
            if !their_stretch.fits_in(&our_stretch) && !our_stretch.fits_in(&their_stretch) {
                break;
            }
            if !their_stretch.bytes.is_empty() && !our_stretch.bytes.is_empty() {
                found.agreed += their_stretch.steps.max(our_stretch.steps) as u64;
            }
            theirs = &theirs[their_stretch.steps..];
            ours = &ours[our_stretch.steps..];
        } else {
            if their.follows_the_last_step() && our.follows_the_last_step() {
                found.parting = Some(Parting { kl: found.compare_lists(their, our) });
            }
            break;
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn position<T: AsRef<[u8]>>(top: &[(T, f64)]) -> Position {
        let name = |token: &T| token.as_ref().escape_ascii().to_string();
        Position { token: name(&top[0].0), top: top.iter().map(|(token, p)| (name(token), p.ln())).collect() }
    }

    #[test]
    fn positions_count_up_to_the_first_differing_token_and_a_missing_token_gets_the_least() {
        let same = position(&[("a", 0.6), ("b", 0.3)]);
        let theirs = [same.clone(), position(&[("a", 0.8), ("b", 0.1)]), same.clone()];
        let ours = [same.clone(), position(&[("x", 0.5), ("y", 0.2)]), position(&[("z", 0.9), ("y", 0.1)])];
        let found = shared(&theirs, &ours);
        assert_eq!((found.agreed, found.scored, found.kl), (1, 1, 0.0));
        let expected = 0.8 * (0.8f64 / 0.2).ln() + 0.1 * (0.1f64 / 0.7).ln();
        assert!((found.parting.unwrap().kl.unwrap() - expected).abs() < 1e-12);
    }

    #[test]
    fn placeholders_are_not_measured() {
        let real = [position(&[("a", 0.6), ("b", 0.3)])];
        for placeholder in
            [Position { token: "a".into(), top: vec![] }, position(&[("a", 1.0)]), position(&[("a", 1.0), ("b", 1.0)])]
        {
            let expected = SharedTokens { agreed: 1, has_placeholders: true, ..SharedTokens::default() };
            assert_eq!(shared(&real, &[placeholder]), expected);
        }
    }

    #[test]
    fn a_list_whose_nameless_tokens_share_one_entry_is_no_placeholder() {
        let list = [position(&[("", 0.0001)]), position(&[("俯", 0.9), ("修", 0.05)])];
        assert_eq!(shared(&list, &list), SharedTokens { agreed: 2, scored: 1, ..SharedTokens::default() });
    }

    #[test]
    fn a_space_that_only_one_engine_names_is_no_difference() {
        let spaced = [position(&[(" the", 0.6), ("the", 0.1), (" a", 0.2)]), position(&[(" end", 0.6), (".", 0.2)])];
        let bare = [position(&[("the", 0.6), ("the", 0.1), ("a", 0.2)]), position(&[("end", 0.6), (".", 0.2)])];
        assert_eq!(shared(&spaced, &bare), SharedTokens { agreed: 2, scored: 2, ..SharedTokens::default() });
        let other_choice = [position(&[("the", 0.6), (" the", 0.1), (" a", 0.2)])];
        assert!(shared(&spaced, &other_choice).parting.is_some());
    }

    #[derive(Clone, Copy, Debug)]
    enum Engine {
        Vllm,
        Sglang,
        SglangWithoutParser,
        LlamaCpp,
    }

    const ENGINES: [Engine; 4] = [Engine::Vllm, Engine::Sglang, Engine::SglangWithoutParser, Engine::LlamaCpp];

    /// How an engine lists this text, if each byte of an emoji or a Han character is a token, and each other character.
    fn listed_by(engine: Engine, text: &str, confidence: f64) -> Vec<Position> {
        let rival: &[u8] = if matches!(engine, Engine::Vllm) { b"" } else { b"\xf0\x9f" };
        let step = |token: &[u8]| position(&[(token, confidence), (rival, 0.2), (b" or", 0.05)]);
        let mut list = Vec::new();
        for letter in text.chars().map(String::from) {
            let bytes = letter.as_bytes();
            let last = &bytes[bytes.len() - 1..];
            match engine {
                _ if bytes.len() < 3 => list.push(step(bytes)),
                Engine::Vllm => list.extend(vec![step(b""); bytes.len() - 1].into_iter().chain([step(bytes)])),
                Engine::Sglang => list.extend(bytes.chunks(1).map(step)),
                Engine::SglangWithoutParser => list.push(step(last)),
                Engine::LlamaCpp => list.push(Position { token: step(bytes).token, ..step(last) }),
            }
        }
        list
    }

    fn of_each_two_engines(theirs: &str, ours: &str, confidence: f64, holds: impl Fn(&SharedTokens) -> bool) {
        for baseline in ENGINES {
            for candidate in ENGINES {
                let found = shared(&listed_by(baseline, theirs, 0.7), &listed_by(candidate, ours, confidence));
                assert!(holds(&found), "{baseline:?} against {candidate:?}: {found:?}");
            }
        }
    }

    #[test]
    fn replies_that_part_inside_a_character_are_scored_no_further() {
        of_each_two_engines("ab俯cdefgh", "ab糕cdefgh", 0.7, |found| found.agreed == 2 && found.parting.is_none());
    }

    #[test]
    fn other_probabilities_show_after_a_split_character() {
        of_each_two_engines("🎂ab", "🎂ab", 0.3, |found| found.kl > 0.5);
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn engines_agree_on_the_same_text(text in "[ab é\n俯瞰北京🎂🦊]{0,12}\\.") {
            let whole = text.chars().filter(|letter| letter.len_utf8() < 3).count() as u64;
            of_each_two_engines(&text, &text, 0.7, |found| {
                let is_complete = found.agreed >= text.chars().count() as u64 && found.scored >= whole;
                is_complete && found.kl < 1e-9 && found.parting.is_none() && !found.has_placeholders
            });
        }

        #[test]
        fn a_name_is_read_back_from_its_escapes(bytes in prop::collection::vec(any::<u8>(), 0..12)) {
            prop_assert_eq!(Name::read(&bytes.escape_ascii().to_string()).0, bytes);
        }

        #[test]
        fn whole_lists_give_the_true_divergence(weights in prop::collection::vec((0.001..1.0, 0.001..1.0), 2..20)) {
            let list = |of: fn(&(f64, f64)) -> f64| -> Vec<f64> {
                weights.iter().map(|pair| of(pair) / weights.iter().map(of).sum::<f64>()).collect()
            };
            let p = list(|pair| pair.0);
            let q = list(|pair| pair.1);
            let listed = |list: &[f64]| {
                [position(&Vec::from_iter(list.iter().enumerate().map(|(token, &p)| (token.to_string(), p))))]
            };
            let truth: f64 = p.iter().zip(&q).map(|(p, q)| p * (p / q).ln()).sum();
            prop_assert!((shared(&listed(&p), &listed(&q)).kl - truth).abs() < 1e-9);
            prop_assert_eq!(shared(&listed(&p), &listed(&p)).kl, 0.0);
        }
    }
}
