//! Reads one row of a data set: its fields, its options, its passage and its messages.

use serde_json::Value;
use valctl_proto::job::param_text;

pub const LETTERS: [&str; 10] = ["A", "B", "C", "D", "E", "F", "G", "H", "I", "J"];

pub fn is_key(written: &str, wanted: &str) -> bool {
    written.trim().eq_ignore_ascii_case(wanted.trim())
}

pub fn keys(row: &Value) -> impl Iterator<Item = &String> {
    row.as_object().into_iter().flat_map(|entries| entries.keys())
}

/// What a row has under the plan's `field`, or else under the first of the usual keys.
pub fn under<'a>(row: &'a Value, field: Option<&str>, usual: &[&str]) -> Option<&'a Value> {
    let named = |wanted: &str| keys(row).find(|key| is_key(key, wanted) && !row[key].is_null()).map(|key| &row[key]);
    field.map_or_else(|| usual.iter().find_map(|wanted| named(wanted)), named)
}

/// The options of a multiple-choice row: a list, which a CSV cell has as JSON, or one under each letter.
pub fn options(row: &Value) -> Option<Vec<String>> {
    let listed = under(row, None, &["choices", "options"]).unwrap_or(row);
    let parsed: Option<Value> = listed.as_str().and_then(|cell| serde_json::from_str(cell).ok());
    let listed = parsed.as_ref().unwrap_or(listed);
    let options: Vec<String> = match listed.as_array().or(listed["text"].as_array()) {
        Some(options) => options.iter().map(param_text).collect(),
        None => {
            let lettered = LETTERS.iter().map_while(|letter| under(listed, Some(letter), &[]));
            lettered.map(param_text).take_while(|option| !option.is_empty()).collect()
        }
    };
    (2..=LETTERS.len()).contains(&options.len()).then_some(options)
}

/// A graded question with the text that it is about, which SQuAD has before it and Alpaca after it.
pub fn with_its_passage(question: &str, row: &Value) -> String {
    let text = |names: &[&str]| under(row, None, names)?.as_str().filter(|text| !question.contains(text.trim()));
    let parts = [text(&["context", "passage"]), Some(question), text(&["input"])];
    parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}

/// The letter for an answer that is an option's place, counting from 0, or its label or its text.
pub fn letter_of(answer: &Value, row: &Value, options: &[String]) -> Option<&'static str> {
    let labels = under(row, None, &["choices"]).and_then(|choices| choices["label"].as_array());
    let labelled = labels.and_then(|labels| labels.iter().position(|label| label == answer));
    let spelled = || {
        let text = answer.as_str().filter(|text| !LETTERS.contains(text))?;
        options.iter().position(|option| option == text)
    };
    let place = labelled.or(answer.as_u64().map(|place| place as usize)).or_else(spelled)?;
    LETTERS[..options.len()].get(place).copied()
}

pub fn text_of(message: &Value) -> String {
    match &message["content"] {
        Value::Array(parts) => {
            parts.iter().map(|part| part["text"].as_str().map_or(part.to_string(), String::from)).collect()
        }
        content => content.as_str().unwrap_or_default().to_owned(),
    }
}
