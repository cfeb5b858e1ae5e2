//! Reads an answer from a data set's row and from a reply, and says whether they agree.

use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};
use valctl_conformance::markup::without_reasoning;

use crate::text::regex;

/// Answers are cut to this many characters for results. Longer ones are still compared whole.
const SHOWN: usize = 80;

/// How a reply is held against its row's answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Grade {
    /// The reply's last number.
    Number,
    /// The whole reply, apart from letter case, spacing and a final full stop.
    Exact,
    /// The answer stands in the reply, as whole words.
    Contains,
    /// A letter from A to J.
    Choice,
    /// With `input_tokens`: a code is planted in each made-up prompt, and the reply has to give it.
    Recall,
    /// The first group of this regular expression's last match.
    #[strum(to_string = "pattern {0}")]
    Pattern(String),
}

pub struct Grader {
    pub grade: Grade,
    pattern: Option<Regex>,
}

static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    let digits = r"(?:[0-9]{1,3}(?:,[0-9]{3})+\b|[0-9]+)(?:\.[0-9]+)?|\B\.[0-9]+";
    // A minus that follows a word or a bracket is a dash or a subtraction.
    regex(&format!(r"(?:(?:^|[^\w)\-])([-−–])[$€£]?)?({digits})([eE][-+]?[0-9]+)?(?:/([0-9]+))?"))
});

/// The text's last number, in one spelling for each value. An exponent, as in `m^2`, is skipped. A root gives `None`.
fn last_number(text: &str) -> Option<String> {
    static FRACTION: LazyLock<Regex> = LazyLock::new(|| regex(r"\\[dt]?frac\{([0-9]+)\}\{([0-9]+)\}"));
    static EXPONENT: LazyLock<Regex> = LazyLock::new(|| regex(r"([^0-9])\^\{?[0-9]+\}?"));
    let text = FRACTION.replace_all(text, "$1/$2").replace("{,}", ",").replace(",\\!", ",");
    let text = EXPONENT.replace_all(&text, "$1");
    let found = NUMBER.captures_iter(&text).last()?;
    if ["\\sqrt{", "√", "^", "^{", "}{"].iter().any(|mark| text[..found.get_match().start()].ends_with(mark)) {
        return None;
    }
    let part = |index: usize| found.get(index).map_or("", |part| part.as_str());
    let sign = if part(1).is_empty() { "" } else { "-" };
    let digits = part(2).replace(',', "") + part(3);
    let numerator = format!("{sign}{digits}");
    let denominator = part(4);
    // A float would round the last digits of a long whole number.
    if denominator.is_empty()
        && let Ok(whole) = numerator.parse::<i128>()
    {
        return Some(whole.to_string());
    }
    let value = numerator.parse::<f64>().ok()? / denominator.parse().unwrap_or(1.0);
    // Adding 0 turns -0 into 0.
    value.is_finite().then(|| (value + 0.0).to_string())
}

/// Whether a row's answer is one number, or work that ends in one.
fn is_plainly_a_number(answer: &str) -> bool {
    static FORMULA: LazyLock<Regex> = LazyLock::new(|| regex(r"\\(?:sqrt|pi|infty)|[π√]|[0-9] [0-9]"));
    static RESULT: LazyLock<Regex> =
        LazyLock::new(|| regex(r"(?:[a-z=:] \$?|\\boxed\{|frac\{[0-9]+\}\{)-?[0-9.,]+[}$.]*$"));
    !FORMULA.is_match(answer) && (NUMBER.find_iter(answer).count() == 1 || RESULT.is_match(answer))
}

fn plain(text: &str) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase().replace("**", "").replace('’', "'");
    line.strip_suffix(['.', '。']).filter(|rest| !rest.is_empty()).unwrap_or(&line).to_owned()
}

/// Whether the text has `wanted` as whole words.
/// "4" is not in "42", "-4" or "4.5", nor "no" in "know". Chinese and Japanese have no spaces between words.
fn contains_words(text: &str, wanted: &str) -> bool {
    fn goes_on(edge: Option<char>, mut beyond: impl Iterator<Item = char>) -> bool {
        let is_spaced = |c: char| c.is_alphanumeric() && c < '\u{e00}';
        match (edge, beyond.next()) {
            (Some('0'..='9'), Some('.' | ',')) => beyond.next().is_some_and(|c| c.is_ascii_digit()),
            (Some('a'..='z'), Some('+' | '#')) => true,
            (edge, next) => edge.is_some_and(is_spaced) && next.is_some_and(is_spaced),
        }
    }
    text.match_indices(wanted).any(|(at, _)| {
        let has_a_minus =
            text[..at].strip_suffix(['-', '−']).is_some_and(|rest| !rest.ends_with(char::is_alphanumeric));
        let is_negated = has_a_minus && wanted.starts_with(char::is_numeric);
        let is_inside_a_word = goes_on(wanted.chars().next(), text[..at].chars().rev())
            || goes_on(wanted.chars().next_back(), text[at + wanted.len()..].chars());
        !is_negated && !is_inside_a_word
    })
}

/// The letter that a reply states as its answer, or else the only one that it names.
fn chosen_letter(reply: &str) -> Option<String> {
    static STATED: LazyLock<Regex> = LazyLock::new(|| {
        regex(
            r"(?:(?i:answer(?:\s+is)?|(?:option|choice)\s+is)[\s:*]+(?i:option\s+)?|\\boxed\{(?:\\text\{)?)[(*]*([A-J])\b",
        )
    });
    static NAMED: LazyLock<Regex> = LazyLock::new(|| regex(r"(?-u:\b)([A-J])(?-u:\b)"));
    static WORD_FOLLOWS: LazyLock<Regex> = LazyLock::new(|| regex(r"^(?:['’]| [a-z])"));
    static JOINED: LazyLock<Regex> = LazyLock::new(|| regex(r"^\)?\s*(?:or|and|/|,)\s*\(?[A-J]\b"));
    // "A" and "I" are words too.
    let is_an_option = |letter: &regex::Match| {
        let before = &reply[..letter.start()];
        let after = &reply[letter.end()..];
        let is_ruled_out = [" is wrong", " is incorrect", " is not"].iter().any(|words| after.starts_with(words));
        if is_ruled_out || before.ends_with("not ") || before.ends_with('°') {
            return false;
        }
        let reads_as_a_letter = [" is ", " because ", " or ", " and "].iter().any(|word| after.starts_with(word));
        !["A", "I"].contains(&letter.as_str()) || reads_as_a_letter || !WORD_FOLLOWS.is_match(after)
    };
    let letters =
        |pattern: &'static Regex| pattern.captures_iter(reply).filter_map(|found| found.get(1)).filter(is_an_option);
    if let Some(stated) = letters(&STATED).last() {
        return (!JOINED.is_match(&reply[stated.end()..])).then(|| stated.as_str().to_owned());
    }
    let first_line = reply.trim().lines().next()?.trim_matches(|c: char| !c.is_alphanumeric());
    if first_line.len() == 1 {
        return Some(first_line.to_uppercase()).filter(|letter| NAMED.is_match(letter));
    }
    // Only a letter that opens a line is an option there, as in "B. Vitamin C".
    static OPENING: LazyLock<Regex> = LazyLock::new(|| regex(r"(?m)^[(*]*([A-J])[.):]"));
    let pattern = if OPENING.find(reply.trim()).is_some_and(|found| found.start() == 0) { &OPENING } else { &NAMED };
    let first = letters(pattern).next()?.as_str();
    letters(pattern).all(|other| other.as_str() == first).then(|| first.to_owned())
}

impl Grader {
    pub fn new(grade: &Grade) -> Result<Self, String> {
        let pattern = match grade {
            Grade::Pattern(pattern) => Some(Regex::new(pattern).map_err(|error| error.to_string())?),
            _ => None,
        };
        Ok(Grader { grade: grade.clone(), pattern })
    }

    fn matched<'a>(&self, text: &'a str) -> Option<&'a str> {
        let found = self.pattern.as_ref()?.captures_iter(text).last()?;
        Some(found.iter().skip(1).flatten().next().unwrap_or(found.get_match()).as_str())
    }

    /// What a row's answer asks for. GSM8K's work comes first, and its result after `####`.
    pub fn expected(&self, written: &str) -> Result<String, String> {
        static COMMA: LazyLock<Regex> = LazyLock::new(|| regex(r"^-?[0-9]+,[0-9]{1,2}$"));
        static IN_ACCOUNTS: LazyLock<Regex> = LazyLock::new(|| regex(r"^(?:\W?\(\W?[0-9.,]+\)|\W?[0-9.,]+ ?[-−])$"));
        static LETTER: LazyLock<Regex> = LazyLock::new(|| regex(r"^\(?([A-Ja-j])(?:$|[).:])"));
        let result = written.rsplit("####").next().unwrap_or_default().trim();
        let refusal = |fix: &str| format!("has the answer {:?}, {fix}", crate::text::brief(result, SHOWN));
        match self.grade {
            _ if result.is_empty() => Err("has an empty answer; fill it in, or delete the row".into()),
            Grade::Number if COMMA.is_match(result) => Err(refusal("whose comma is ambiguous; write a decimal point")),
            Grade::Number if IN_ACCOUNTS.is_match(result) => {
                Err(refusal("which may be negative; write it bare, or with a minus before it"))
            }
            Grade::Number => match last_number(result) {
                Some(number) if is_plainly_a_number(result) => Ok(number),
                _ => Err(refusal("which is not one plain number; fix it, or choose another `grade`")),
            },
            Grade::Choice => LETTER.captures(result).map(|found| found[1].to_uppercase()).ok_or_else(|| {
                refusal("which is no letter from A to J; give the letter, or the text of one of the row's `choices`")
            }),
            Grade::Exact | Grade::Contains | Grade::Recall => Ok(plain(result)),
            Grade::Pattern(_) => Ok(plain(self.matched(written).unwrap_or(result))),
        }
    }

    /// The answer that a reply gives, and whether it is one of those expected.
    pub fn mark(&self, reply: &str, expected: &[String]) -> (Option<String>, bool) {
        let reply = without_reasoning(reply);
        let given = match self.grade {
            Grade::Number => last_number(reply),
            Grade::Choice => chosen_letter(reply),
            Grade::Exact | Grade::Contains | Grade::Recall => Some(plain(reply)),
            Grade::Pattern(_) => self.matched(reply).map(plain),
        };
        let Some(given) = given.filter(|given| !given.is_empty()) else { return (None, false) };
        let number =
            |text: &str| NUMBER.find(text).filter(|found| found.len() == text.len()).and_then(|_| last_number(text));
        let is_right = expected.iter().any(|expected| match self.grade {
            Grade::Recall => expected.parse().is_ok_and(|code| valctl_proto::recall::has_code(&given, code)),
            Grade::Contains => contains_words(&given, expected),
            Grade::Pattern(_) if number(expected).is_some() => number(expected) == number(&given),
            _ => given == *expected,
        });
        (Some(crate::text::brief(&given, SHOWN)), is_right)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[track_caller]
    fn holds(grade: Grade, answer: &str, right: &[&str], wrong: &[&str]) {
        let grader = Grader::new(&grade).unwrap();
        let expected = [grader.expected(answer).unwrap()];
        for reply in right.iter().chain(wrong) {
            let (given, is_right) = grader.mark(reply, &expected);
            assert_eq!(is_right, right.contains(reply), "{reply:?} gave {given:?} for {expected:?}");
        }
    }

    #[test]
    fn the_last_number_counts_however_it_is_written() {
        let right =
            ["It is $1,072.", "1072.00 eggs", "**1072**", "2000-1072", "\\boxed{1{,}072}", "<think>3</think>1072"];
        let wrong = ["1072, or 3", "10720", "-1072", "= -$1,072", "1072.5", "", "<think>1072", "1,1072,5"];
        holds(Grade::Number, "48 + 24 = <<72>>\n#### 1,072", &right, &wrong);
        holds(Grade::Number, "-0.75", &["-3/4", "so −.75", "x = -\\frac{3}{4}", "-7.5e-1"], &["0.75", "1-0.75"]);
    }

    #[test]
    fn a_formula_is_no_number() {
        let grader = Grader::new(&Grade::Number).unwrap();
        for answer in ["\\frac{\\pi}{2}", "3\\sqrt{2}", "1 000", "18 dollars for 2 days", "2^3", "(1, 2)"] {
            assert!(grader.expected(answer).is_err(), "{answer}");
        }
        holds(Grade::Number, "3 + 9 = 12.", &["12 m^2"], &["\\boxed{\\sqrt{12}}", "2^12", "–12"]);
        holds(Grade::Number, "\\frac{1}{2}", &["0.5"], &["2"]);
        holds(Grade::Number, "12345678901234567890", &["12345678901234567890"], &["12345678901234567891"]);
    }

    #[test]
    fn a_letter_that_is_ruled_out_or_is_no_option_is_not_chosen() {
        let right = [
            "The correct option is (C), since (A) fails",
            "C is correct. Answer A is wrong.",
            "C. Vitamin D",
            "答案是C。",
        ];
        holds(
            Grade::Choice,
            "C",
            &right,
            &["The answer is B. The answer C is wrong.", "The answer is not C.", "100 °C"],
        );
    }

    #[test]
    fn words_match_whole_and_in_any_letter_case() {
        holds(Grade::Exact, "New York", &[" new  york.\n"], &["It is New York", "New"]);
        holds(Grade::Contains, "no", &["No, it is not."], &["I know", "nothing"]);
        holds(Grade::Contains, "4", &["It is 4.", "(4)"], &["42", "4.5", "0.4", "4,000", "It is -4"]);
        holds(Grade::Exact, "O'Brien", &["**O’Brien**"], &["Brien"]);
        holds(Grade::Contains, "北京", &["首都是北京市"], &["上海"]);
        holds(
            Grade::Pattern(r"Answer: (\S+)".into()),
            "1000",
            &["Answer: 3\nAnswer: 1,000"],
            &["1000", "Answer: 1000x"],
        );
    }

    #[test]
    fn a_choice_is_the_letter_stated_or_the_only_one_named() {
        let right = [
            "B",
            "b)",
            "(B) whale",
            "A whale is a mammal, so B.",
            "I think B",
            "Not A. The answer is **B**.",
            "B\nA is a fish",
        ];
        holds(
            Grade::Choice,
            "B) whale",
            &right,
            &["A) trout\nB) whale", "Because", "The answer is B or C", "Answer: C"],
        );
        holds(Grade::Choice, "a", &["A.", "The answer is A because it swims"], &["A whale", "The answer is a whale"]);
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn a_number_is_right_only_for_itself(cents in -1_000_000_000i64..1_000_000_000, before in "[a-z0-9 .,]{0,20}") {
            let grader = Grader::new(&Grade::Number).unwrap();
            let written = |cents: i64| format!("{:.2}", cents as f64 / 100.0);
            let expected = [grader.expected(&written(cents)).unwrap()];
            let is_right = |cents| grader.mark(&format!("{before} so {}.", written(cents)), &expected).1;
            prop_assert!(is_right(cents) && !is_right(cents + 1));
        }
    }
}
