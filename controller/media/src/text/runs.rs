//! Finds a run of one mark. When a model's numbers become NaN, it writes one token until it is cut off, and that token
//! is "!" in most vocabularies.

/// Marks that no table, rule or diagram is drawn with.
const LOUD: [char; 7] = ['!', '?', '@', '$', '&', '！', '？'];
/// An excited writer stops before this many. NaN does not stop.
const MIN_LOUD: usize = 32;
const MIN_LOUD_AT_THE_END: usize = 8;
const MIN_OF_A_WHOLE_TEXT: usize = 4;
const MIN_OTHER_AT_THE_END: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub mark: char,
    pub length: usize,
    /// The run's start, with a little of what comes before it.
    pub around: String,
    /// If this is false, a sound text could end so, and the run counts only where a token limit cut the text.
    pub is_sure: bool,
}

/// `prose` is the text without its code, where banners are usual.
pub fn find(text: &str, prose: &str) -> Option<Run> {
    long_and_loud(prose).or_else(|| at_the_end(text))
}

fn long_and_loud(prose: &str) -> Option<Run> {
    let mut from = 0;
    loop {
        let start = from + prose[from..].find(LOUD)?;
        let mark = prose[start..].chars().next()?;
        let length = prose[start..].chars().take_while(|c| *c == mark).count();
        from = start + length * mark.len_utf8();
        let is_quoted = prose[..start].ends_with(['"', '\'', '“']) && prose[from..].starts_with(['"', '\'', '”']);
        if length >= MIN_LOUD && !is_quoted {
            return Some(Run { mark, length, around: super::around(prose, start), is_sure: true });
        }
    }
}

fn at_the_end(text: &str) -> Option<Run> {
    let text = text.trim();
    let mark = text.chars().next_back()?;
    let before = text.trim_end_matches(mark);
    let length = text[before.len()..].chars().count();
    let is_whole = before.is_empty() && length >= MIN_OF_A_WHOLE_TEXT;
    let is_loud = LOUD.contains(&mark);
    let is_a_run = if is_loud {
        is_whole || length >= MIN_LOUD_AT_THE_END
    } else {
        // Below a first line, and in a table or code, it may be a rule that the cut fell into.
        let may_be_drawn = before.contains(['\n', '|', '`']);
        mark.is_ascii_punctuation() && length >= MIN_OTHER_AT_THE_END && !may_be_drawn
    };
    if !is_a_run {
        return None;
    }
    let is_sure = (is_loud && length >= MIN_LOUD) || (is_whole && mark == '!');
    Some(Run { mark, length, around: super::around(text, before.len()), is_sure })
}
