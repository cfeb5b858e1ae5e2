//! Files of prompts. The name says what is in one: JSON Lines or a JSON list, a table, or else one prompt a line.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;
use valctl_proto::job::{Case, Kind, param_text};

use super::data_row::{LETTERS, is_key, keys, letter_of, options, text_of, under, with_its_passage};
use super::{CaseRules, Grade, Grader};
use crate::document::suggestion;

pub const MAX_PROMPTS_BYTES: u64 = 16 << 20;
/// What data sets call the prompt, likeliest first.
const USUAL_KEYS: [&str; 10] =
    ["prompt", "question", "instruction", "problem", "query", "input", "text", "caption", "sentence", "content"];
const ANSWER_KEYS: [&str; 15] = [
    "answer",
    "answers",
    "answerKey",
    "final_answer",
    "correct_answer",
    "target",
    "label",
    "expected",
    "gold",
    "ground_truth",
    "reference",
    "output",
    "response",
    "completion",
    "solution",
];
/// Spreadsheets often have a title above the header.
const MAX_TITLE_ROWS: usize = 10;

#[derive(Debug, Default, PartialEq)]
pub struct Prompts {
    texts: Vec<String>,
    conversations: BTreeMap<u32, Vec<Value>>,
    /// For a graded case, the answers that are right for each prompt.
    answers: Vec<Vec<String>>,
}

/// What a case takes from each row.
#[derive(Clone, Copy)]
struct Wanted<'a> {
    kind: Kind,
    prompt_field: Option<&'a str>,
    answer_field: Option<&'a str>,
    grader: Option<&'a Grader>,
}

/// A row that may be a table's header, if this is the table's separator.
struct HeaderRow {
    separator: u8,
    index: usize,
    width: usize,
    /// The column of the prompts.
    column: usize,
}

impl From<Vec<String>> for Prompts {
    fn from(texts: Vec<String>) -> Self {
        Prompts { texts, ..Prompts::default() }
    }
}

/// The error for a row that lacks `what`, which is `prompt` or `answer`. It lists the keys that were found.
fn how_to_name_it<S: AsRef<str>>(what: &str, field: Option<&str>, found: impl IntoIterator<Item = S>) -> String {
    let found: Vec<String> = found.into_iter().take(20).map(|key| crate::text::brief(key.as_ref(), 40)).collect();
    match field {
        Some(field) => format!("has no text under `{field}`; {}", suggestion(field, &found)),
        None => format!("has no {what}; name the right one of {found:?}, as in `fields = {{ {what} = \"NAME\" }}`"),
    }
}

impl Prompts {
    /// Reads a file of prompts. An error is worded to follow the file's name.
    pub fn parse(name: &str, text: &str, kind: Kind, rules: &CaseRules) -> Result<Self, String> {
        let grader = rules.grade.as_ref().and_then(|grade| Grader::new(grade).ok());
        let wanted = Wanted {
            kind,
            prompt_field: rules.prompt_field.as_deref(),
            answer_field: rules.answer_field.as_deref(),
            grader: grader.as_ref(),
        };
        let extension = name.rsplit_once('.').map(|(_, end)| end.to_lowercase()).unwrap_or_default();
        let prompts = match extension.as_str() {
            "json" | "jsonl" | "ndjson" => Self::of_json(text, &wanted)?,
            "csv" | "tsv" => Self::of_table(text, &wanted)?,
            _ if wanted.grader.is_some() => {
                return Err("has no answers; only .jsonl, .json, .csv and .tsv files do".into());
            }
            _ if wanted.prompt_field.is_some() => {
                return Err("has no fields; only .jsonl, .json, .csv and .tsv files do".into());
            }
            _ => Self::of_lines(text),
        };
        if prompts.texts.is_empty() { Err("has no prompts; give at least one".into()) } else { Ok(prompts) }
    }

    /// Gives the prompts to the case, and the answers to its rules, which stay on the workstation.
    pub fn give_to(self, case: &mut Case, rules: &mut CaseRules) {
        case.prompts = self.texts;
        case.conversations = self.conversations;
        rules.answers = self.answers;
    }

    fn of_lines(text: &str) -> Self {
        text.lines().map(str::trim).filter(|line| !line.is_empty()).map(str::to_owned).collect::<Vec<_>>().into()
    }

    fn of_json(text: &str, wanted: &Wanted) -> Result<Self, String> {
        let mut prompts = Prompts::default();
        let invalid = |error| format!("is not valid JSON: {error}");
        for value in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
            let value = value.map_err(invalid)?;
            let parsed = |raw: &RawValue| serde_json::from_str::<Value>(raw.get()).map_err(invalid);
            let is_a_message = |first: &&RawValue| parsed(first).is_ok_and(|first| first.get("role").is_some());
            let list = serde_json::from_str::<Vec<&RawValue>>(value.get())
                .ok()
                .filter(|rows| !rows.first().is_some_and(is_a_message));
            let is_a_list = list.is_some();
            for (number, row) in (1..).zip(list.unwrap_or_else(|| vec![value])) {
                prompts.add_row(&parsed(row)?, wanted).map_err(|cause| {
                    let offset = row.get().as_ptr() as usize - text.as_ptr() as usize;
                    let item = if is_a_list { format!(" (item {number})") } else { String::new() };
                    format!("line {}{item} {cause}", 1 + text[..offset].matches('\n').count())
                })?;
            }
        }
        Ok(prompts)
    }

    fn add_row(&mut self, row: &Value, wanted: &Wanted) -> Result<(), String> {
        let usual = [&["messages"][..], &USUAL_KEYS].concat();
        let found = if row.is_object() { under(row, wanted.prompt_field, &usual) } else { Some(row) };
        let is_a_choice = wanted.grader.is_some_and(|grader| grader.grade == Grade::Choice);
        let options = if is_a_choice { options(row).unwrap_or_default() } else { Vec::new() };
        let mut closing_turn = None;
        match found {
            Some(Value::String(text)) if !text.trim().is_empty() => {
                let is_whole = wanted.grader.is_none() || wanted.prompt_field.is_some();
                let mut prompt = if is_whole { text.clone() } else { with_its_passage(text, row) };
                let lists_its_options = text.contains('\n') && options.iter().all(|option| text.contains(option));
                if !lists_its_options {
                    for (letter, option) in LETTERS.iter().zip(&options) {
                        prompt += &format!("\n{letter}. {option}");
                    }
                }
                self.texts.push(prompt);
            }
            Some(Value::Array(messages)) if messages.iter().all(|message| message["role"].is_string()) => {
                // A data set may end each conversation with the answer that it hopes for.
                let asked = messages.iter().rposition(|message| message["role"] != "assistant");
                let (asked, answered) = messages.split_at(1 + asked.ok_or("has no message from a user")?);
                self.add_conversation(asked, wanted.kind);
                if wanted.answer_field.is_none() {
                    closing_turn = answered.last().map(|turn| text_of(turn).into());
                }
            }
            _ => return Err(how_to_name_it("prompt", wanted.prompt_field, keys(row))),
        }
        let Some(grader) = wanted.grader else { return Ok(()) };
        let answers = match under(row, wanted.answer_field, &ANSWER_KEYS).or(closing_turn.as_ref()) {
            Some(Value::Array(several)) => &several[..],
            Some(squad) if squad["text"].is_array() => squad["text"].as_array().map_or(&[][..], Vec::as_slice),
            one => one.map(std::slice::from_ref).unwrap_or_default(),
        };
        let is_no_scalar = |answer: &Value| answer.is_object() || answer.is_array() || answer.is_null();
        if answers.is_empty() || answers.iter().any(is_no_scalar) {
            return Err(how_to_name_it("answer", wanted.answer_field, keys(row)));
        }
        let written = |answer| letter_of(answer, row, &options).map_or_else(|| param_text(answer), String::from);
        self.answers.push(answers.iter().map(|answer| grader.expected(&written(answer))).collect::<Result<_, _>>()?);
        Ok(())
    }

    /// Adds a conversation. Its text names it in results and pairs it with a baseline, so the text has every message.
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

    fn of_table(text: &str, wanted: &Wanted) -> Result<Self, String> {
        let field = wanted.prompt_field;
        let rows = |separator: u8| {
            let mut reader = csv::ReaderBuilder::new();
            reader.delimiter(separator).has_headers(false).flexible(true).trim(csv::Trim::All);
            let rows = reader.from_reader(text.as_bytes()).into_records().flatten();
            rows.filter(|row| row.iter().any(|cell| !cell.is_empty()))
        };
        let names = field.map_or(USUAL_KEYS.to_vec(), |field| vec![field]);
        let mut headers = Vec::new();
        for separator in [b'\t', b';', b'|', b','] {
            for (index, row) in rows(separator).take(MAX_TITLE_ROWS).enumerate() {
                let column_of = |name: &&str| row.iter().position(|cell| is_key(cell, name));
                if let Some(column) = names.iter().find_map(column_of) {
                    headers.push(HeaderRow { separator, index, width: row.len(), column });
                    break;
                }
            }
        }
        let widest = headers.into_iter().max_by_key(|header| header.width);
        let Some(HeaderRow { separator, index, width, column }) = widest else {
            let needs_a_header = field.is_some() || wanted.grader.is_some();
            let has_one_column = rows(b',').all(|row| row.len() == 1) && !text.contains(['\t', ';']);
            if has_one_column && !needs_a_header {
                return Ok(rows(b',').map(|row| row[0].to_owned()).collect::<Vec<_>>().into());
            }
            return Err(format!(
                "{}, or rename it to .txt",
                how_to_name_it("prompt", field, &rows(b',').next().unwrap_or_default())
            ));
        };
        let mut prompts = Prompts::default();
        let mut rows = rows(separator).skip(index);
        let header = rows.next().unwrap_or_default();
        for row in rows {
            let line = row.position().map_or(0, csv::Position::line);
            if row.iter().skip(width).any(|cell| !cell.is_empty()) {
                return Err(format!("line {line} has more cells than the header; put text with separators in quotes"));
            } else if row.get(column).is_none_or(str::is_empty) {
                return Err(format!("line {line} has no prompt; fill it in, or delete the row"));
            }
            // Of two columns with one name, the first counts.
            let cells: Vec<_> = header.iter().zip(&row).collect();
            let object = Value::from_iter(cells.into_iter().rev());
            let prompt_field = if field.is_none() && wanted.grader.is_none() { Some(&header[column]) } else { field };
            prompts
                .add_row(&object, &Wanted { prompt_field, ..*wanted })
                .map_err(|cause| format!("line {line} {cause}"))?;
        }
        Ok(prompts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(name: &str, text: &str) -> Result<Vec<String>, String> {
        Prompts::parse(name, text, Kind::Chat, &CaseRules::default()).map(|prompts| prompts.texts)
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
            ("p.json", "[\"a\", 7]", "line 1 (item 2)"),
            ("p.csv", "prompt\na\nb, c\n", "line 3 has more cells"),
            ("p.csv", "id,ask\n1,a\n", "fields = { prompt"),
            ("p.jsonl", "\n", "has no prompts"),
        ] {
            assert!(parse(name, text).unwrap_err().contains(said), "{text}: {:?}", parse(name, text));
        }
    }

    fn graded(name: &str, text: &str, grade: Grade) -> Result<Prompts, String> {
        Prompts::parse(name, text, Kind::Chat, &CaseRules { grade: Some(grade), ..CaseRules::default() })
    }

    #[test]
    fn answers_are_found_under_their_usual_names_and_a_bad_one_is_named_by_its_line() {
        for (name, text) in [
            ("p.jsonl", r#"{"question": "Q", "answer": "6 + 6 = 12\n#### 72"}"#),
            ("p.json", r#"[{"problem": "Q", "Target": 72.0}]"#),
            ("p.jsonl", r#"{"messages": [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "72"}]}"#),
            ("p.csv", "Answer;Question\r\n 72 ;Q\r\n"),
        ] {
            let prompts = graded(name, text, Grade::Number).unwrap();
            assert!(prompts.texts == ["Q"] && prompts.answers == [["72"]], "{text}");
        }
        for (name, text, said) in [
            ("p.jsonl", "{\"prompt\": \"a\", \"answer\": 1}\n\n{\"prompt\": \"b\"}", "line 3 has no answer"),
            (
                "p.json",
                "[\n{\"prompt\": \"a\", \"answer\": 1},\n{\"prompt\": \"b\",\n\"answer\": \"x\"}]",
                "line 3 (item 2) has the answer \"x\"",
            ),
            ("p.csv", "prompt;answer\na;1\nb;3,5", "line 3 has the answer \"3,5\", whose comma"),
            ("p.csv", "prompt,answer\na,", "line 2 has an empty answer"),
            ("p.txt", "a", "has no answers"),
        ] {
            let refusal = graded(name, text, Grade::Number).unwrap_err();
            assert!(refusal.contains(said), "{refusal}");
        }
    }

    #[test]
    fn a_graded_question_comes_with_its_passage() {
        for (row, sent) in [
            (r#"{"context": "P", "question": "Q", "answers": {"text": ["a"]}}"#, "P\n\nQ"),
            (r#"{"instruction": "Q", "input": "P", "output": "a"}"#, "Q\n\nP"),
            (r#"{"instruction": "Q", "input": "", "output": "a"}"#, "Q"),
        ] {
            assert_eq!(graded("p.jsonl", row, Grade::Exact).unwrap().texts, [sent]);
        }
    }

    #[test]
    fn a_rows_options_join_its_prompt_and_its_answer_becomes_a_letter() {
        for rest in [
            r#""choices": ["trout", "whale"], "answer": 1"#,
            r#""options": ["trout", "whale"], "answer": "whale""#,
            r#""options": {"A": "trout", "B": "whale"}, "answer": "B""#,
            r#""A": "trout", "B": "whale", "answer": "whale""#,
            r#""choices": "[\"trout\", \"whale\"]", "answer": "B""#,
            r#""choices": {"text": ["trout", "whale"], "label": ["1", "2"]}, "answerKey": "2""#,
        ] {
            let prompts = graded("p.jsonl", &format!(r#"{{"question": "Which?", {rest}}}"#), Grade::Choice).unwrap();
            assert!(prompts.texts == ["Which?\nA. trout\nB. whale"] && prompts.answers == [["B"]], "{rest}");
        }
    }

    #[test]
    fn conversations_that_end_alike_stay_apart() {
        let row = |system| {
            format!(
                r#"{{"messages": [{{"role": "system", "content": "{system}"}}, {{"role": "user", "content": "Hi"}}]}}"#
            )
        };
        let prompts = Prompts::parse("p.jsonl", &(row("a") + &row("b")), Kind::Chat, &CaseRules::default()).unwrap();
        assert_eq!(prompts.texts, ["system: a\nuser: Hi", "system: b\nuser: Hi"]);
        assert_eq!(prompts.conversations[&1].len(), 2);
    }
}
