//! Prompts that no server has in its cache. Each has a number, from which both sides can work out its text.

/// Common words of equal length. Most tokenizers give each one token, with or without a space before it, so any prompt
/// of so many words has the same length.
static WORDS: std::sync::LazyLock<Vec<&str>> =
    std::sync::LazyLock::new(|| include_str!("words.txt").split_whitespace().collect());

/// A case's first numbers go to the requests that find out how many words make a prompt of its length.
pub const CALIBRATIONS: u32 = 5;
/// Sets the numbers of two cases apart, however many requests they send.
pub const CASE_STRIDE: u64 = 1 << 24;
/// Sets the numbers of two batches of a case to one server apart. Its odd part makes them begin with different words.
pub const BATCH_STRIDE: u64 = (1 << 34) + 101;

/// The number in words, lowest digit first. So prompts with nearby numbers differ in their very first token.
fn digits(mut number: u64) -> Vec<&'static str> {
    let mut words = Vec::new();
    let base = WORDS.len() as u64;
    while number > 0 || words.is_empty() {
        words.push(WORDS[(number % base) as usize]);
        number /= base;
    }
    words
}

/// What goes before one of the user's own prompts.
pub fn opening(number: u64) -> String {
    digits(number).join(" ") + ".\n\n"
}

/// Stored runs pair by the texts that come of this, so it is a generator that no upgrade changes: Knuth's for MMIX.
pub(crate) fn pseudo_random(mut state: u64) -> impl Iterator<Item = usize> {
    std::iter::repeat_with(move || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize
    })
}

pub fn made_up_prompt(number: u64, words: usize) -> String {
    let filler = pseudo_random(number).map(|draw| WORDS[draw % WORDS.len()]);
    digits(number).into_iter().chain(filler).take(words).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn prompts_in_a_row_begin_differently_and_are_equally_long() {
        let prompts: Vec<String> = (1000..1256).map(|number| made_up_prompt(number, 50)).collect();
        assert_eq!(prompts.iter().map(|prompt| &prompt[..4]).collect::<HashSet<_>>().len(), 256);
        assert!(prompts.iter().all(|prompt| prompt.len() == 50 * 5 - 1));
        assert_eq!((0..70_000).map(opening).collect::<HashSet<_>>().len(), 70_000);
    }
}
