//! Finds text that is plainly no language. Each rule knows one way in which a broken model writes, and gives where.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;

/// Words that are judged together, since a reply may begin well.
const STRETCH: usize = 40;

/// What is wrong, and the byte at which to quote it.
pub type Sign = (&'static str, usize);

pub fn find(prose: &str) -> Option<Sign> {
    stray_little_words(prose)
        .or_else(|| stray_dashes(prose))
        .or_else(|| scattered(prose))
        .or_else(|| random_words(prose))
        .or_else(|| mixed_scripts(prose))
}

/// With ruined weights, only the commonest tokens of English are left: " to-c and and- and--".
fn stray_little_words(prose: &str) -> Option<Sign> {
    static JOINT: LazyLock<Regex> = LazyLock::new(|| {
        let conjunction = r#"(?:and|or)(?:\s+(?:and|or)\b|-|\s+-{1,}(?:\s|$|-{2})|\s*[.)]["-]|,\S|"-)"#;
        let article = r"the(?:\s+(?:the|and|or|of|is|to)\b|\s*[,.)]|-)";
        Regex::new(&format!(r"\s(?:{conjunction}|{article}|(?:of|to)(?:--|-\s))")).expect("valid")
    });
    // Joints may overlap, as in "and and and", so each search starts just after the last one's start.
    let spaced = format!(" {prose}");
    let next = |last: &regex::Match| JOINT.find_at(&spaced, spaced.ceil_char_boundary(last.start() + 1));
    let joints: Vec<_> = std::iter::successors(JOINT.find(&spaced), next).collect();
    let words = prose.split_whitespace().count();
    // A list of such words has each of them once.
    let is_said_twice = |word: &str| prose.split(|c: char| !c.is_alphabetic()).filter(|own| *own == word).count() > 1;
    let dashes = prose.matches('-').count();
    let is_stuck = ["and", "or", "the"].into_iter().any(is_said_twice) || 5 * dashes >= prose.len();
    let enough = if 4 * dashes >= prose.len() && !prose.contains('|') { 1 } else { 2 };
    (joints.len() >= enough && 12 * joints.len() >= words && is_stuck)
        .then(|| ("little words and marks in no order", joints[0].start().saturating_sub(20)))
}

/// Ruined weights also give letters among dashes: "s-- c.itly--C-P---". A diagram or a guitar's tab has even runs of
/// dashes, bars, arrows or many lines, and Morse code has no letter right before a dash.
fn stray_dashes(prose: &str) -> Option<Sign> {
    static LETTER_AND_DASH: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[a-z]-").expect("valid"));
    let runs: Vec<usize> = prose.split(|c| c != '-').map(str::len).filter(|length| *length > 0).collect();
    let is_uneven = runs.iter().collect::<HashSet<_>>().len() >= 3;
    let is_mostly_dashes = 3 * runs.iter().sum::<usize>() >= prose.len();
    let is_drawn = prose.contains(['|', '<', '>', '+']) || prose.matches('\n').count() > 2;
    let has_a_word = prose.split(|c: char| !c.is_lowercase()).any(|word| word.len() > 5);
    (is_uneven && is_mostly_dashes && !is_drawn && !has_a_word && LETTER_AND_DASH.is_match(prose))
        .then_some(("stray letters among dashes", 0))
}

/// With broken positions, a model writes line breaks with a stray token here and there.
fn scattered(prose: &str) -> Option<Sign> {
    static GAP: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?:\r?\n *){4,}").expect("valid"));
    let breaks = prose.matches('\n').count();
    let is_mostly_breaks = breaks > prose.split_whitespace().count();
    (is_mostly_breaks && GAP.find_iter(prose).count() >= 3).then_some(("stray tokens between empty lines", 0))
}

/// The words of `text`, each with its first byte.
fn words(text: &str) -> Vec<(usize, &str)> {
    text.split_whitespace().map(|word| (word.as_ptr() as usize - text.as_ptr() as usize, word)).collect()
}

/// Tokens drawn at random never repeat, make no sentences, and run into each other: "pollen iceOff holdsEE".
fn random_words(prose: &str) -> Option<Sign> {
    let is_random = |stretch: &&[(usize, &str)]| {
        let count = |is: &dyn Fn(&str) -> bool| stretch.iter().filter(|(_, word)| is(word)).count();
        let is_glued =
            |word: &str| word.chars().zip(word.chars().skip(1)).any(|(a, b)| a.is_lowercase() && b.is_uppercase());
        let lines = prose[stretch[0].0..stretch[STRETCH - 1].0].matches('\n').count();
        count(&is_glued) >= 4
            && count(&|word| word.chars().all(char::is_lowercase)) >= 10
            && count(&|word| word.starts_with(char::is_uppercase)) >= 5
            && count(&|word| !word.chars().all(char::is_alphabetic)) + lines <= 10
            && count(&|word| word.chars().count() <= 3) <= 7
            && stretch.iter().map(|(_, word)| word).collect::<HashSet<_>>().len() >= STRETCH - 1
    };
    let words = words(prose);
    words.windows(STRETCH).step_by(4).find(is_random).map(|stretch| ("words in no order", stretch[0].0))
}

/// A letter's script. Chinese, Japanese and Korean count as one, since they mix.
fn script(letter: char) -> Option<&'static str> {
    Some(match letter {
        _ if !letter.is_alphabetic() => return None,
        ..='\u{24f}' => "Latin",
        '\u{400}'..='\u{52f}' => "Cyrillic",
        '\u{590}'..='\u{5ff}' => "Hebrew",
        '\u{600}'..='\u{6ff}' => "Arabic",
        '\u{900}'..='\u{dff}' => "Indic",
        '\u{e00}'..='\u{e7f}' => "Thai",
        '\u{3040}'..='\u{d7af}' => "East Asian",
        _ => return None,
    })
}

/// Random tokens of a large vocabulary change script in the middle of a word, between many scripts.
fn mixed_scripts(prose: &str) -> Option<Sign> {
    let (mut changes, mut scripts, mut first) = (0, HashSet::new(), None);
    for ((at, a), b) in prose.char_indices().zip(prose.chars().skip(1)) {
        if let Some((a, b)) = script(a).zip(script(b)).filter(|(a, b)| a != b) {
            changes += 1;
            scripts.extend([a, b]);
            first.get_or_insert(at);
        }
    }
    let words = prose.split_whitespace().count();
    let is_mixed = scripts.len() >= 4 && changes >= 8 && 8 * changes >= words && 3 * changes <= prose.chars().count();
    first.filter(|_| is_mixed).map(|at| ("words glued together from many scripts", at))
}
