//! A row's options and its right answers.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;
use valctl_proto::job::param_text;

use super::fields::Fields;
use super::literal::structured;
use super::{FieldRules, names};
use crate::plan::raw::AnswerIs;
use crate::plan::{Grade, Grader};
use crate::text::{brief, regex};

pub const LETTERS: [&str; 10] = ["A", "B", "C", "D", "E", "F", "G", "H", "I", "J"];

/// The options of a multiple-choice row.
#[derive(Default)]
pub struct Options {
    pub texts: Vec<String>,
    /// What the row itself calls each, if it does.
    labels: Vec<String>,
}

impl Options {
    /// They are in one field, or in one field for each.
    pub fn take(fields: &mut Fields) -> Self {
        let listed = fields.take_if(&["choices", "options"], |value| Options::listed(value).is_some());
        if let Some(options) = listed.and_then(|field| Options::listed(&field.value)) {
            return options;
        }
        let numbers: Vec<String> = (1..=LETTERS.len()).map(|number| number.to_string()).collect();
        let letters = LETTERS.map(String::from);
        for stem in ["", "option_", "option", "choice_", "choice"] {
            for labels in [&letters[..], &numbers] {
                let name = |label: &String| format!("{stem}{label}");
                if labels[..2].iter().all(|label| fields.get(&name(label)).is_some_and(|field| !field.is_taken)) {
                    let texts = labels.iter().map_while(|label| fields.take(&[&name(label)]));
                    return Options { texts: texts.map(|text| param_text(&text)).collect(), labels: labels.to_vec() };
                }
            }
        }
        Options::default()
    }

    fn listed(value: &Value) -> Option<Self> {
        let texts = |list: &Value| Vec::from_iter(list.as_array().into_iter().flatten().map(param_text));
        let options = match structured(value) {
            arc if arc["text"].is_array() => Options { texts: texts(&arc["text"]), labels: texts(&arc["label"]) },
            Value::Object(mut by_label) => {
                by_label.retain(|_, text| !text.is_null());
                by_label.sort_keys();
                Options {
                    texts: by_label.values().map(param_text).collect(),
                    labels: by_label.keys().cloned().collect(),
                }
            }
            list => Options { texts: texts(&list), labels: Vec::new() },
        };
        (2..=LETTERS.len()).contains(&options.texts.len()).then_some(options)
    }

    fn letter_at(&self, place: usize) -> Option<String> {
        LETTERS[..self.texts.len()].get(place).map(|letter| letter.to_string())
    }
}

/// A row's right answers. A number for a `choice` may be an option's place or its text, so it has both readings until
/// the other rows have shown which the file uses.
pub struct Answers {
    place: String,
    by_place: Result<Vec<String>, String>,
    by_text: Result<Vec<String>, String>,
}

/// The answers as they are written. `closing_reply` ends the row's conversation.
pub fn take_written(
    fields: &mut Fields,
    rules: &FieldRules,
    closing_reply: Option<String>,
) -> Result<Vec<String>, String> {
    let named = rules.answer.as_deref();
    let Some(field) = fields.take_if(named.as_ref().map_or(&names::ANSWER[..], std::slice::from_ref), |_| true) else {
        return closing_reply
            .filter(|_| named.is_none())
            .map(|reply| vec![reply])
            .ok_or_else(|| fields.lacks("answer", named));
    };
    let answers = match (structured(&field.value), rules.answer_is) {
        (_, Some(AnswerIs::Text)) if field.value.is_string() => vec![field.value.clone()],
        (Value::Array(_), None) if field.value.is_string() && !field.plain_name.ends_with('s') => {
            return Err(format!(
                "has the answer {:?}, which may be several right answers or one text; set `fields.answer_is` to \"list\" \
                 or \"text\"",
                brief(&param_text(&field.value), 80)
            ));
        }
        (Value::Array(several), _) => several,
        (squad, _) if squad["text"].is_array() => squad["text"].as_array().cloned().unwrap_or_default(),
        _ => vec![field.value.clone()],
    };
    let name = field.name.clone();
    if answers.is_empty() || answers.iter().any(|answer| answer.is_object() || answer.is_array() || answer.is_null()) {
        return Err(fields.lacks("answer", Some(&name)));
    }
    Ok(answers.iter().map(param_text).collect())
}

/// Refuses what a spreadsheet writes in place of a value.
pub fn check_cell(text: &str) -> Result<(), String> {
    static ERROR: LazyLock<Regex> = LazyLock::new(|| regex(r"^#(?:N/A|[A-Z]+(?:/0)?[!?])$"));
    if text.starts_with('#') && ERROR.is_match(text) {
        return Err(format!("has the spreadsheet's error {text}; mend its formula, or delete the row"));
    }
    Ok(())
}

impl Answers {
    pub fn of(written: &[String], options: &Options, grader: &Grader, rules: &FieldRules, place: &str) -> Self {
        let read = |as_place: bool| {
            let expected = |answer: &String| {
                check_cell(answer)?;
                if grader.grade != Grade::Choice {
                    return grader.expected(answer);
                }
                let letter = letter_of(answer.trim(), options, rules.answer_is, as_place);
                grader.expected(letter.as_ref().unwrap_or(answer))
            };
            written.iter().map(expected).collect::<Result<_, _>>().map_err(|cause| format!("{place} {cause}"))
        };
        Answers { place: place.to_owned(), by_place: read(true), by_text: read(false) }
    }

    /// Takes the one reading that fits every row.
    pub fn settle(rows: &[Answers]) -> Result<Vec<Vec<String>>, String> {
        let by_place: Result<Vec<_>, _> = rows.iter().map(|row| row.by_place.clone()).collect();
        let by_text: Result<Vec<_>, _> = rows.iter().map(|row| row.by_text.clone()).collect();
        match rows.iter().find(|row| row.by_place != row.by_text) {
            Some(row) if by_place.is_ok() && by_text.is_ok() => Err(format!(
                "{} has a number for its answer, which may be an option's place or its text; set `fields.answer_is` to \
                 \"place_from_0\", \"place_from_1\" or \"text\"",
                row.place
            )),
            Some(_) => by_place.or_else(|cause| by_text.map_err(|_| cause)).map_err(|cause| {
                format!("{cause}. If the answers count from 1, set `fields.answer_is = \"place_from_1\"`")
            }),
            None => by_place,
        }
    }
}

/// The letter for an answer that is an option's label, its text or its place. `as_place` says how a number is read
/// where the plan does not.
fn letter_of(answer: &str, options: &Options, told: Option<AnswerIs>, as_place: bool) -> Option<String> {
    let number = answer.trim_end_matches(".0").parse::<usize>().ok();
    let labelled = options.labels.iter().position(|label| label == answer);
    let spelled = options.texts.iter().position(|text| text == answer);
    options.letter_at(match told {
        Some(AnswerIs::PlaceFrom0) => number?,
        Some(AnswerIs::PlaceFrom1) => number?.checked_sub(1)?,
        Some(AnswerIs::Text) => spelled?,
        _ if labelled.is_some() || LETTERS.contains(&answer) => labelled?,
        _ if as_place => number.or(spelled)?,
        _ => spelled?,
    })
}
