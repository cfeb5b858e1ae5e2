//! Sets the length of speech against the text that it was to say.

use std::sync::LazyLock;

use regex::Regex;

/// Letters a second. A usual pace is 13, and the fastest voices reach 28.
const FASTEST: f64 = 33.0;
const BRISK: f64 = 15.0;
const SLOWEST: f64 = 4.0;
/// A shorter text may be said in one breath at any pace.
const MIN_LETTERS: f64 = 25.0;
/// For breaths, and for silence at the ends.
const SPARE_SECONDS: f64 = 4.0;

/// The fewest letters that the text could be said in. Markup, asides, code and addresses may all be passed over.
fn fewest_letters(text: &str) -> f64 {
    static UNSPOKEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?s)```.*?(?:```|$)|<think>.*?</think>|<[^>]*>|\[[^\]]*\]|\([^)]*\)|\S+://\S+").expect("valid")
    });
    let spoken = UNSPOKEN.replace_all(text, "");
    spoken.chars().filter(|c| c.is_alphanumeric()).map(|c| if is_a_syllable(c) { 2.0 } else { 1.0 }).sum()
}

/// The most letters that it could take. Capitals may be spelled out, and digits and signs are whole words.
fn most_letters(text: &str) -> f64 {
    let letters = |c: char| match c {
        ' ' => 0.0,
        'a'..='z' => 1.0,
        '0'..='9' => 8.0,
        _ if c.is_lowercase() => 1.5,
        _ => 4.0,
    };
    text.chars().map(letters).sum()
}

/// Whether it is a Chinese, Japanese or Korean character.
fn is_a_syllable(c: char) -> bool {
    ('\u{3040}'..='\u{d7af}').contains(&c)
}

/// Whether a usual voice could have got to the end of `text` in `seconds`.
pub fn has_time_for(text: &str, seconds: f64, speed: f64) -> bool {
    let fewest = fewest_letters(text);
    fewest < MIN_LETTERS || seconds >= fewest / BRISK / speed
}

/// Says so if no voice would take `seconds` over `text`. `speed` is the pace that was asked for, where 1 is the usual.
pub fn wrong_length(text: &str, seconds: f64, speed: f64) -> Option<String> {
    let fewest = fewest_letters(text);
    let shortest = fewest / FASTEST / speed.max(1.0);
    let longest = most_letters(text) / SLOWEST / speed.min(1.0) + SPARE_SECONDS;
    if fewest >= MIN_LETTERS && seconds < shortest {
        Some(format!("the speech lasts {seconds:.1} s, and its text takes at least {shortest:.1} s to say"))
    } else if fewest > 0.0 && seconds > longest {
        Some(format!("the speech lasts {seconds:.1} s, and its text takes at most {longest:.1} s to say"))
    } else {
        None
    }
}
