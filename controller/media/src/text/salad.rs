//! Finds text that is plainly no language. Each rule knows one way in which a broken model writes, and gives where.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;

/// Words that are judged together, since a reply may begin well.
const STRETCH: usize = 40;
const EAST_ASIAN: &str = "East Asian";
const THAI: &str = "Thai";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Salad {
    LittleWords,
    Dashes,
    Scattered,
    RandomWords,
    MixedScripts,
}

impl Salad {
    /// What a text of this kind is, as it follows "the reply is".
    pub fn words(self) -> &'static str {
        match self {
            Salad::LittleWords => "little words and marks in no order",
            Salad::Dashes => "stray letters among dashes",
            Salad::Scattered => "stray tokens between empty lines",
            Salad::RandomWords => "words in no order",
            Salad::MixedScripts => "words glued together from many scripts",
        }
    }
}

/// What is wrong, and the byte at which to quote it.
pub type Sign = (Salad, usize);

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
        .then(|| (Salad::LittleWords, joints[0].start().saturating_sub(20)))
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
        .then_some((Salad::Dashes, 0))
}

/// With broken positions, a model writes line breaks with a stray token here and there.
fn scattered(prose: &str) -> Option<Sign> {
    static GAP: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?:\r?\n *){4,}").expect("valid"));
    let breaks = prose.matches('\n').count();
    let is_mostly_breaks = breaks > prose.split_whitespace().count();
    (is_mostly_breaks && GAP.find_iter(prose).count() >= 3).then_some((Salad::Scattered, 0))
}

/// The words of `text`, each with its first byte.
fn words(text: &str) -> Vec<(usize, &str)> {
    text.split_whitespace().map(|word| (word.as_ptr() as usize - text.as_ptr() as usize, word)).collect()
}

/// Tokens drawn at random never repeat, make no sentences, and run into each other: "pollen iceOff holdsEE".
fn random_words(prose: &str) -> Option<Sign> {
    let is_glued =
        |word: &str| word.chars().zip(word.chars().skip(1)).any(|(a, b)| a.is_lowercase() && b.is_uppercase());
    // Nearly every text ends here, which matters as a load test has all its replies read.
    prose.split_whitespace().filter(|word| is_glued(word)).nth(3)?;
    let is_random = |stretch: &&[(usize, &str)]| {
        let count = |is: &dyn Fn(&str) -> bool| stretch.iter().filter(|(_, word)| is(word)).count();
        let lines = prose[stretch[0].0..stretch[STRETCH - 1].0].matches('\n').count();
        count(&is_glued) >= 4
            && count(&|word| word.chars().all(char::is_lowercase)) >= 10
            && count(&|word| word.starts_with(char::is_uppercase)) >= 5
            && count(&|word| !word.chars().all(char::is_alphabetic)) + lines <= 10
            && count(&|word| word.chars().count() <= 3) <= 7
            && stretch.iter().map(|(_, word)| word).collect::<HashSet<_>>().len() >= STRETCH - 1
    };
    let words = words(prose);
    words.windows(STRETCH).step_by(4).find(is_random).map(|stretch| (Salad::RandomWords, stretch[0].0))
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
        '\u{e00}'..='\u{e7f}' => THAI,
        '\u{3040}'..='\u{d7af}' => EAST_ASIAN,
        _ => return None,
    })
}

fn has_no_spaces(script: &str) -> bool {
    script == EAST_ASIAN || script == THAI
}

/// Random tokens of a large vocabulary change script in the middle of a word, between many scripts.
fn mixed_scripts(prose: &str) -> Option<Sign> {
    if prose.is_ascii() {
        return None;
    }
    let mut changes = 0;
    let mut joined = HashSet::new();
    let mut first = None;
    // East Asian text has no spaces, so there a foreign word touches its neighbours. Elsewhere it does not.
    let mut joins_spaced_scripts = false;
    for ((at, a), b) in prose.char_indices().zip(prose.chars().skip(1)) {
        if let Some((a, b)) = script(a).zip(script(b)).filter(|(a, b)| a != b) {
            changes += 1;
            joined.extend([a, b]);
            first.get_or_insert(at);
            joins_spaced_scripts |= !has_no_spaces(a) && !has_no_spaces(b);
        }
    }
    let scripts = prose.chars().filter_map(script).collect::<HashSet<_>>().len();
    let mut unspaced_runs = prose.split(|c| !script(c).is_some_and(has_no_spaces));
    let has_an_unspaced_phrase = unspaced_runs.any(|run| run.chars().count() >= 4);
    let has_enough = if joins_spaced_scripts {
        scripts >= 3 && changes >= 2
    } else if has_an_unspaced_phrase {
        joined.len() >= 4 && changes >= 8
    } else {
        scripts >= 4 && changes >= 3
    };
    let is_dense = 8 * changes >= prose.split_whitespace().count();
    let is_an_alphabet_table = 3 * changes > prose.chars().count();
    if has_enough && is_dense && !is_an_alphabet_table { Some((Salad::MixedScripts, first?)) } else { None }
}
