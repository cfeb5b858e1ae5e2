//! Files of prompts. The name says what is in one: JSON Lines or a JSON list, a table, or else one prompt a line.

use std::collections::BTreeMap;

use serde_json::Value;
use valctl_proto::job::{Case, Kind};

use crate::document::suggestion;

pub const MAX_PROMPTS_BYTES: u64 = 16 << 20;
/// What data sets call the prompt, likeliest first.
const USUAL_KEYS: [&str; 10] =
    ["prompt", "question", "instruction", "problem", "query", "input", "text", "caption", "sentence", "content"];
/// Spreadsheets often have a title above the header.
const MAX_TITLE_ROWS: usize = 10;

#[derive(Debug, Default, PartialEq)]
pub struct Prompts {
    texts: Vec<String>,
    conversations: BTreeMap<u32, Vec<Value>>,
}

impl From<Vec<String>> for Prompts {
    fn from(texts: Vec<String>) -> Self {
        Prompts { texts, conversations: BTreeMap::new() }
    }
}

fn is_key(written: &str, wanted: &str) -> bool {
    written.trim().eq_ignore_ascii_case(wanted.trim())
}

fn how_to_name_it<S: AsRef<str>>(field: Option<&str>, found: impl IntoIterator<Item = S>) -> String {
    let found: Vec<String> = found.into_iter().take(20).map(|key| crate::text::brief(key.as_ref(), 40)).collect();
    match field {
        Some(field) => format!("has no text under `{field}`; {}", suggestion(field, &found)),
        None => format!("has no prompt; name the right one of {found:?}, as in `fields = {{ prompt = \"question\" }}`"),
    }
}

fn text_of(message: &Value) -> String {
    match &message["content"] {
        Value::Array(parts) => {
            parts.iter().map(|part| part["text"].as_str().map_or(part.to_string(), String::from)).collect()
        }
        content => content.as_str().unwrap_or_default().to_owned(),
    }
}

impl Prompts {
    /// `field` is the key or column that the plan names. An error goes after the file's name.
    pub fn parse(name: &str, text: &str, field: Option<&str>, kind: Kind) -> Result<Self, String> {
        let extension = name.rsplit_once('.').map(|(_, end)| end.to_lowercase()).unwrap_or_default();
        let prompts = match extension.as_str() {
            "json" | "jsonl" | "ndjson" => Self::of_json(text, field, kind)?,
            "csv" | "tsv" => Self::of_table(text, field)?,
            _ if field.is_some() => return Err("has no fields; only .jsonl, .json, .csv and .tsv files do".into()),
            _ => Self::of_lines(text),
        };
        if prompts.texts.is_empty() { Err("has no prompts; give at least one".into()) } else { Ok(prompts) }
    }

    pub fn give_to(self, case: &mut Case) {
        (case.prompts, case.conversations) = (self.texts, self.conversations);
    }

    fn of_lines(text: &str) -> Self {
        text.lines().map(str::trim).filter(|line| !line.is_empty()).map(str::to_owned).collect::<Vec<_>>().into()
    }

    fn of_json(text: &str, field: Option<&str>, kind: Kind) -> Result<Self, String> {
        let mut prompts = Prompts::default();
        let mut values = serde_json::Deserializer::from_str(text).into_iter::<Value>();
        while let Some(value) = values.next() {
            match value.map_err(|error| format!("is not valid JSON: {error}"))? {
                Value::Array(rows) if rows.first().is_none_or(|first| first.get("role").is_none()) => {
                    for (number, row) in (1..).zip(&rows) {
                        prompts.add_row(row, field, kind).map_err(|cause| format!("item {number} {cause}"))?;
                    }
                }
                row => prompts
                    .add_row(&row, field, kind)
                    .map_err(|cause| format!("line {} {cause}", text[..values.byte_offset()].lines().count()))?,
            }
        }
        Ok(prompts)
    }

    fn add_row(&mut self, row: &Value, field: Option<&str>, kind: Kind) -> Result<(), String> {
        let entries = || row.as_object().into_iter().flatten();
        let under = |wanted: &str| entries().find(|(key, value)| is_key(key, wanted) && !value.is_null());
        let found = match field {
            _ if !row.is_object() => Some(row),
            Some(field) => under(field).map(|(_, value)| value),
            None => ["messages"].into_iter().chain(USUAL_KEYS).find_map(under).map(|(_, value)| value),
        };
        match found {
            Some(Value::String(text)) if !text.trim().is_empty() => self.texts.push(text.clone()),
            Some(Value::Array(messages)) if messages.iter().all(|message| message["role"].is_string()) => {
                // A data set may end each conversation with the answer that it hopes for.
                let asked = messages.iter().rposition(|message| message["role"] != "assistant");
                self.add_conversation(&messages[..=asked.ok_or("has no message from a user")?], kind);
            }
            _ => return Err(how_to_name_it(field, entries().map(|(key, _)| key))),
        }
        Ok(())
    }

    /// Its text names it in results and pairs it with a baseline, so that has all of it.
    fn add_conversation(&mut self, messages: &[Value], kind: Kind) {
        let line = |message: &Value| format!("{}: {}", message["role"].as_str().unwrap_or_default(), text_of(message));
        let text = match messages {
            [_, _, ..] if kind.spec().converses => messages.iter().map(line).collect::<Vec<_>>().join("\n"),
            _ => messages.last().map(text_of).unwrap_or_default(),
        };
        if kind.spec().converses {
            self.conversations.insert(self.texts.len() as u32, messages.to_vec());
        }
        self.texts.push(text);
    }

    fn of_table(text: &str, field: Option<&str>) -> Result<Self, String> {
        let rows = |separator: u8| {
            let mut reader = csv::ReaderBuilder::new();
            reader.delimiter(separator).has_headers(false).flexible(true).trim(csv::Trim::All);
            let rows = reader.from_reader(text.as_bytes()).into_records().flatten();
            rows.filter(|row| row.iter().any(|cell| !cell.is_empty()))
        };
        let wanted = field.map_or(USUAL_KEYS.to_vec(), |field| vec![field]);
        let mut headers = Vec::new();
        for separator in [b'\t', b';', b'|', b','] {
            headers.extend(rows(separator).take(MAX_TITLE_ROWS).enumerate().find_map(|(at, row)| {
                let column = wanted.iter().find_map(|wanted| row.iter().position(|cell| is_key(cell, wanted)))?;
                Some((row.len(), separator, at, column))
            }));
        }
        let Some((width, separator, at, column)) = headers.into_iter().max_by_key(|&(width, ..)| width) else {
            if field.is_none() && rows(b',').all(|row| row.len() == 1) && !text.contains(['\t', ';']) {
                return Ok(rows(b',').map(|row| row[0].to_owned()).collect::<Vec<_>>().into());
            }
            return Err(format!(
                "{}, or rename it to .txt",
                how_to_name_it(field, &rows(b',').next().unwrap_or_default())
            ));
        };
        let cell = |row: csv::StringRecord| {
            let line = row.position().map_or(0, csv::Position::line);
            match row.get(column).filter(|cell| !cell.is_empty()) {
                _ if row.iter().skip(width).any(|cell| !cell.is_empty()) => {
                    Err(format!("line {line} has more cells than the header; put text with separators in quotes"))
                }
                Some(cell) => Ok(cell.to_owned()),
                None => Err(format!("line {line} has no prompt; fill it in, or delete the row")),
            }
        };
        rows(separator).skip(at + 1).map(cell).collect::<Result<Vec<_>, _>>().map(Prompts::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(name: &str, text: &str) -> Result<Vec<String>, String> {
        Prompts::parse(name, text, None, Kind::Chat).map(|prompts| prompts.texts)
    }

    #[test]
    fn every_usual_shape_gives_the_same_prompts() {
        for (name, text) in [
            ("p.txt", "One, two\n\n Three \n"),
            ("p.jsonl", "{\"prompt\": \"One, two\", \"id\": 1}\n\n{\"Question\": \"Three\", \"prompt\": null}\n"),
            ("p.JSON", "[\n \"One, two\",\n {\"text\": \"Three\"}\n]"),
            (
                "p.jsonl",
                "{\"messages\": [{\"role\": \"user\", \"content\": \"One, two\"}, {\"role\": \"assistant\"}]}\n\"Three\"",
            ),
            ("p.csv", "id,Prompt\n1,\"One, two\"\n,\n2,Three\n"),
            ("p.csv", "My prompts\nprompt;id\nOne, two;1\nThree;2\n"),
            ("p.csv", "\"One, two\"\nThree\n"),
            ("p.tsv", "id\tquestion\n1\tOne, two\n2\tThree"),
        ] {
            assert_eq!(parse(name, text).unwrap(), ["One, two", "Three"], "{name}: {text}");
        }
    }

    #[test]
    fn a_bad_row_is_named_by_its_line() {
        for (name, text, said) in [
            (
                "p.jsonl",
                "{\"prompt\": \"a\"}\n\n{\"ask\": \"b\"}\n",
                "line 3 has no prompt; name the right one of [\"ask\"]",
            ),
            ("p.jsonl", "{\"prompt\": \"a\"}\n{\"prompt\": }\n", "line 2"),
            ("p.json", "[\"a\", 7]", "item 2"),
            ("p.csv", "prompt\na\nb, c\n", "line 3 has more cells"),
            ("p.csv", "id,ask\n1,a\n", "fields = { prompt"),
            ("p.jsonl", "\n", "has no prompts"),
        ] {
            assert!(parse(name, text).unwrap_err().contains(said), "{text}: {:?}", parse(name, text));
        }
    }

    #[test]
    fn conversations_that_end_alike_stay_apart() {
        let row = |system| {
            format!(
                r#"{{"messages": [{{"role": "system", "content": "{system}"}}, {{"role": "user", "content": "Hi"}}]}}"#
            )
        };
        let prompts = Prompts::parse("p.jsonl", &(row("a") + &row("b")), None, Kind::Chat).unwrap();
        assert_eq!(prompts.texts, ["system: a\nuser: Hi", "system: b\nuser: Hi"]);
        assert_eq!(prompts.conversations[&1].len(), 2);
    }
}
