//! The fields of one row. Each is taken as it is used, so that none is left over unnoticed.

use serde_json::{Map, Value};
use valctl_proto::job::param_text;

use super::extras::is_a_picture;
use super::literal::structured;
use super::names::{self, is_among};
use crate::document::suggestion;
use crate::text::brief;

/// A text of more words or bytes is no id, category or source.
const MAX_LABEL_WORDS: usize = 15;
const MAX_LABEL_BYTES: usize = 500;
const MAX_WORD_BYTES: usize = 200;

/// A name in lower case, with `_` between its words.
pub fn plain_name(name: &str) -> String {
    name.trim().to_lowercase().replace([' ', '-'], "_")
}

pub struct Field {
    pub name: String,
    pub plain_name: String,
    pub value: Value,
    pub is_taken: bool,
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::String(text) => ["", "[]", "{}"].contains(&text.trim()),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        other => other.is_null(),
    }
}

fn holds_prose(value: &Value) -> bool {
    match value {
        Value::String(text) => text.len() > MAX_LABEL_BYTES || text.split_whitespace().count() > MAX_LABEL_WORDS,
        Value::Array(items) => items.iter().any(holds_prose),
        Value::Object(fields) => fields.values().any(holds_prose),
        _ => false,
    }
}

impl Field {
    fn is_named_with(&self, words: &str) -> bool {
        let mut parts = self.plain_name.split(|c: char| !c.is_alphabetic());
        parts.any(|word| is_among(word, words))
    }

    /// Whether it is surely of no use to a model: it is the answer, or an id or a label of one word.
    pub fn goes_without_saying(&self) -> bool {
        let is_one_word =
            |text: &str| text.len() <= MAX_WORD_BYTES && text.is_ascii() && !text.trim().contains(char::is_whitespace);
        let is_plain = self.value.as_str().map_or(self.is_a_figure(), is_one_word);
        (self.is_a_label() && is_plain) || names::ANSWER.contains(&self.plain_name.as_str())
    }

    fn is_a_label(&self) -> bool {
        let is_an_id = self.name.ends_with("Id") || self.name.ends_with("ID");
        let has_the_name = is_an_id || self.is_named_with(names::WORDS_OF_BOOKKEEPING);
        has_the_name && !holds_prose(&structured(&self.value)) && !is_a_picture(&self.value)
    }

    /// Whether its name says that it is about the answer, or only sorts the rows.
    pub fn is_not_for_the_model(&self) -> bool {
        let is_an_answer = self.is_named_with(names::WORDS_OF_ANSWERS) && !self.is_named_with(names::WORDS_OF_PROMPTS);
        self.is_a_label() || is_an_answer || names::ANSWER.contains(&self.plain_name.as_str())
    }

    /// Whether it is a number, or true or false.
    pub fn is_a_figure(&self) -> bool {
        let text = param_text(&self.value).to_lowercase();
        text.replace(',', ".").parse::<f64>().is_ok() || text == "true" || text == "false"
    }
}

pub struct Fields(Vec<Field>);

impl Fields {
    pub fn of(object: Map<String, Value>, ignored: &[String]) -> Self {
        let field = |(name, value): (String, Value)| {
            let plain = plain_name(&name);
            let is_taken = is_empty(&value) || ignored.iter().any(|ignored| plain_name(ignored) == plain);
            Field { name, plain_name: plain, value, is_taken }
        };
        Fields(object.into_iter().map(field).collect())
    }

    /// The field of this name, even if it is empty or taken.
    pub fn get(&self, name: &str) -> Option<&Field> {
        let plain = plain_name(name);
        self.0.iter().find(|field| field.plain_name == plain)
    }

    /// The first of these fields that is left and has a fitting value.
    pub fn take_if(&mut self, names: &[&str], fits: impl Fn(&Value) -> bool) -> Option<&Field> {
        let index = names.iter().find_map(|name| {
            let plain = plain_name(name);
            self.0.iter().position(|field| !field.is_taken && field.plain_name == plain && fits(&field.value))
        })?;
        self.0[index].is_taken = true;
        Some(&self.0[index])
    }

    pub fn take(&mut self, names: &[&str]) -> Option<Value> {
        self.take_if(names, |_| true).map(|field| field.value.clone())
    }

    pub fn take_text(&mut self, names: &[&str]) -> Option<String> {
        self.take_if(names, Value::is_string).map(|field| param_text(&field.value))
    }

    /// The fields that hold something, and have not been used.
    pub fn left(&self) -> impl Iterator<Item = &Field> {
        self.0.iter().filter(|field| !field.is_taken)
    }

    /// The error for a row that lacks `what`, which is `prompt` or `answer`. `named` is the plan's name for it.
    pub fn lacks(&self, what: &str, named: Option<&str>) -> String {
        let found: Vec<String> = self.left().take(20).map(|field| brief(&field.name, 40)).collect();
        let usual: &[&str] = if what == "prompt" { &names::PROMPT } else { &names::ANSWER };
        let is_blank = |name: &&str| self.get(name).is_some_and(|field| is_empty(&field.value));
        match named {
            _ if named.as_ref().map_or_else(|| usual.iter().any(is_blank), is_blank) => {
                format!("has an empty {what}; fill it in, or delete the row")
            }
            Some(name) if self.get(name).is_some() => {
                format!("has something under `{name}` that is no {what}; name a field that holds text")
            }
            Some(name) => format!("has no text under `{name}`; {}", suggestion(name, &found)),
            None if found.is_empty() => format!("has no {what}; fill it in, or delete the row"),
            None => format!("has no {what}; name the right one of {found:?}, as in `fields = {{ {what} = \"NAME\" }}`"),
        }
    }
}
