//! Files of prompts. Every format gives the same records, each record becomes a row, and reading stops once the case
//! has all the rows that it will send.
//!
//! Each field of a row is sent, or is known to be an answer or bookkeeping, or is named in a refusal or a warning.
//!
//! A field that is not sent only gets a warning if it is a number, if its name is like that of an answer or a label, or
//! if the plan names the prompt. A batch file's request goes without its `model` and `stream`. Kinds other than `chat`
//! send a conversation's first turn. Towards a plan's limit on rows, a list of messages counts twice.

mod answers;
mod extras;
mod fields;
mod file;
mod json;
mod literal;
mod messages;
mod names;
mod row;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::{Arc, LazyLock};

use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use valctl_proto::dialogue::{Dialogue, History};
use valctl_proto::job::{Case, Kind, RowExtras};
use valctl_proto::word::Word;

use super::raw::{AnswerIs, DataFields, Names};
use super::{CaseRules, Grader};
use crate::text::{count, regex};
use answers::Answers;
use extras::Extras;
use file::Records;
use messages::{is_a_missing_reply, is_a_reply, text_of};
use row::{Reading, Row, RowReader, Shape};

/// The most that a plan's prompts may take as JSON. They go to the host in one message, with the rest of the job.
pub const MAX_PROMPTS_BYTES: usize = 56 << 20;
/// How much of a file is kept for a case whose number of requests is not known beforehand.
const OPEN_ENDED_BYTES: usize = 24 << 20;
/// How far into a file the rows may be, packed or unpacked.
pub const MAX_FILE_BYTES: u64 = 2 << 30;
const MAX_ROW_BYTES: usize = 24 << 20;

/// A field's name in a template, such as `{question}`.
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| regex(r#"\{\{?([^{}"\n]+)\}\}?"#));

/// What a plan says about the fields of a data set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FieldRules {
    /// The field that holds the prompt, or a template of several.
    #[serde(rename = "prompt_field")]
    pub prompt: Option<String>,
    #[serde(rename = "answer_field")]
    pub answer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer_is: Option<AnswerIs>,
    #[serde(rename = "ignored_fields", skip_serializing_if = "Vec::is_empty")]
    pub ignore: Vec<String>,
    #[serde(rename = "sent_fields", skip_serializing_if = "Vec::is_empty")]
    pub send: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<String>,
}

impl FieldRules {
    pub fn of(raw: &DataFields) -> Self {
        let list = |names: &Option<Names>| names.iter().flat_map(Names::all).cloned().collect();
        let prompt = raw.prompt.as_ref().map(|prompt| match prompt {
            Names::One(name_or_template) => name_or_template.clone(),
            Names::Many(names) => Vec::from_iter(names.iter().map(|name| format!("{{{name}}}"))).join("\n\n"),
        });
        FieldRules {
            prompt,
            answer: raw.answer.clone(),
            answer_is: raw.answer_is,
            ignore: list(&raw.ignore),
            send: list(&raw.send),
            columns: list(&raw.columns),
        }
    }

    /// The fields that the plan makes the prompt from.
    fn prompt_names(&self) -> Vec<&str> {
        let Some(prompt) = &self.prompt else { return Vec::new() };
        let in_a_template =
            Vec::from_iter(PLACEHOLDER.captures_iter(prompt).filter_map(|found| Some(found.get(1)?.as_str())));
        if in_a_template.is_empty() { vec![prompt] } else { in_a_template }
    }
}

/// The rows that a case will send.
#[derive(Debug, Default, PartialEq)]
pub struct Prompts {
    texts: Vec<String>,
    conversations: BTreeMap<u32, Vec<Value>>,
    extras: BTreeMap<u32, Extras>,
    /// For a graded case, the answers that are right for each prompt.
    answers: Vec<Vec<String>>,
    /// The rows are sent turn by turn.
    has_turns: bool,
    /// The file goes on after them.
    has_more: bool,
    bytes: usize,
    /// Each is worded to follow the file's name.
    pub warnings: Vec<String>,
}

/// How many bytes something takes as JSON.
pub fn json_bytes(part: &impl Serialize) -> usize {
    serde_json::to_vec(part).map_or(0, |json| json.len())
}

impl Prompts {
    /// Reads the rows that a case will send. An error is worded to follow the file's name.
    pub fn read(name: &str, mut content: impl Read, case: &Case, rules: &CaseRules) -> Result<Self, String> {
        Prompts::of_records(Records::open(name, &mut content, &rules.fields)?, case, rules)
    }

    fn of_records(mut records: Records, case: &Case, rules: &CaseRules) -> Result<Self, String> {
        let grader = rules.grade.as_ref().and_then(|grade| Grader::new(grade).ok());
        if matches!(records, Records::Text(_)) && (grader.is_some() || rules.fields != FieldRules::default()) {
            let what = if grader.is_some() { "answers" } else { "fields" };
            return Err(format!("has no {what}; only .jsonl, .json, .csv and .tsv files do"));
        }
        let mut reader = RowReader { case, rules: &rules.fields, grader, warnings: Vec::new() };
        let mut prompts = Prompts { has_turns: case.dialogue.is_some(), ..Prompts::default() };
        let mut answers = Vec::new();
        let mut has_only_texts = true;
        let mut odd_rows: BTreeMap<&str, usize> = BTreeMap::new();
        let is_open_ended = case.count(1).is_none() || case.search.is_some();
        let drawn = case.prompts_drawn();
        while let Some(record) = records.read()? {
            let place = record.place.clone();
            let at_its_place = |cause: String| format!("{place} {cause}");
            match reader.read(record).map_err(at_its_place)? {
                Reading::Odd(oddity) => *odd_rows.entry(oddity).or_default() += 1,
                Reading::Row(mut row) => {
                    has_only_texts &= row.shape == Shape::Text;
                    answers.extend(row.answers.take());
                    prompts.add(*row, &mut reader).map_err(at_its_place)?;
                }
            }
            let kept = prompts.texts.len();
            if prompts.bytes > MAX_PROMPTS_BYTES {
                let limit = MAX_PROMPTS_BYTES >> 20;
                return Err(format!(
                    "has over {limit} MiB in its first {kept} rows; set `requests` to fewer than that"
                ));
            }
            let is_full = is_open_ended && prompts.bytes > OPEN_ENDED_BYTES;
            if is_full || Some(kept) == drawn {
                prompts.has_more = !matches!(records.read(), Ok(None));
                if is_full && prompts.has_more {
                    reader.warn(format!(
                        "is over {} MiB, so only its first {kept} rows are sent",
                        OPEN_ENDED_BYTES >> 20
                    ));
                }
                break;
            }
        }
        let oddities = Vec::from_iter(odd_rows.iter().map(|(oddity, rows)| format!("{oddity} ({rows})"))).join(", ");
        if prompts.texts.is_empty() {
            let only = if odd_rows.is_empty() { String::new() } else { format!(", only odd rows: {oddities}") };
            return Err(format!("has no prompts{only}; give at least one"));
        }
        if has_only_texts && case.dialogue.is_some() {
            return Err(
                "has no turns; give a file of conversations, or make them up with `turns` and `input_tokens`".into()
            );
        }
        prompts.answers = Answers::settle(&answers)?;
        prompts.warnings = reader.warnings;
        if !odd_rows.is_empty() {
            prompts.warnings.push(format!("has {} to skip: {oddities}", count(odd_rows.values().sum(), "odd row")));
        }
        Ok(prompts)
    }

    fn add(&mut self, row: Row, reader: &mut RowReader) -> Result<(), String> {
        let case = reader.case;
        let converses = case.kind.spec().converses;
        if self.texts.is_empty() && row.shape == Shape::Turns && converses && reader.grader.is_none() {
            self.has_turns = true;
        }
        let mut messages = row.messages;
        if self.has_turns {
            let is_recorded = case.dialogue.as_ref().is_some_and(|dialogue| dialogue.history == History::Recorded);
            if is_recorded && messages.iter().any(is_a_missing_reply) {
                return Err(
                    "has turns without replies, so there are none to send back; use `conversation = \"live\"`".into()
                );
            }
        } else if !converses || row.extras.params.get("continue_final_message") != Some(&Value::Bool(true)) {
            messages = as_one_request(messages, row.shape, reader)?;
        }
        // This text names the row in results and pairs it with a baseline, so it has every message.
        let line = |message: &Value| format!("{}: {}", message["role"].as_str().unwrap_or_default(), text_of(message));
        let text = match &messages[..] {
            [_, _, ..] if converses => Vec::from_iter(messages.iter().map(line)).join("\n"),
            _ => Vec::from_iter(messages.iter().map(text_of)).join("\n\n"),
        };
        let index = self.texts.len() as u32;
        self.bytes += json_bytes(&text) + 1;
        self.texts.push(text);
        let is_bare_text = row.shape == Shape::Text && messages.len() == 1 && messages[0]["content"].is_string();
        if converses && (self.has_turns || !is_bare_text) {
            self.bytes += json_bytes(&messages);
            self.conversations.insert(index, messages);
        }
        let clip = row.extras.clip.as_ref().map(|_| "ref_audio");
        for name in row.extras.params.keys().map(String::as_str).chain(clip).filter(|name| case.overrides_field(name)) {
            reader.warn(format!("has a field `{name}`, but the plan's setting is sent in its place"));
        }
        if row.extras.digest().is_some() {
            self.bytes += json_bytes(&row.extras.params);
            self.extras.insert(index, row.extras);
        }
        Ok(())
    }

    /// Gives the rows to the case, and their answers to its rules, which stay on the workstation. `locate` turns a
    /// row's path into the file that the host reads.
    pub fn give_to(self, case: &mut Case, rules: &mut CaseRules, mut locate: impl FnMut(&str) -> Word) {
        let mut rows = BTreeMap::new();
        for (index, extras) in self.extras {
            let digest = extras.digest().unwrap_or_default();
            let images = extras.pictures.iter().map(|path| locate(path)).collect();
            let files = extras.clip.iter().map(|path| ("ref_audio".to_owned(), locate(path))).collect();
            rows.insert(index, RowExtras { params: extras.params, images, files, digest });
        }
        case.prompts = Arc::new(self.texts);
        case.conversations = Arc::new(self.conversations);
        case.rows = Arc::new(rows);
        if self.has_turns {
            case.dialogue.get_or_insert_with(Dialogue::default);
        }
        rules.answers = self.answers;
        rules.has_more_rows = self.has_more && rules.grade.is_some();
    }
}

/// The messages of a row that is not sent turn by turn.
fn as_one_request(mut messages: Vec<Value>, shape: Shape, reader: &mut RowReader) -> Result<Vec<Value>, String> {
    let kind = reader.case.kind;
    // A data set may end each conversation with the answer that it hopes for.
    while messages.pop_if(|last| is_a_reply(last)).is_some() {}
    let first_reply = messages.iter().position(is_a_reply);
    if shape == Shape::Turns
        && let Some(first_reply) = first_reply
    {
        if reader.grader.is_none() && !kind.spec().converses {
            reader.warn(format!("has conversations, and kind = \"{kind}\" sends only the first turn of each"));
            messages.truncate(first_reply);
        } else if reader.grader.is_none() {
            return Err("has several turns, unlike the first row; set `conversation = \"live\"`".into());
        } else if messages.iter().any(is_a_missing_reply) {
            return Err("has several turns, and a conversation cannot be graded; remove `grade`".into());
        }
    }
    if messages.len() > 1 && !matches!(kind, Kind::Chat | Kind::Completion) {
        return Err(format!("has several messages, and kind = \"{kind}\" sends one text; use kind = \"chat\""));
    }
    let has_more_than_text = |message: &Value| {
        let mut parts = message["content"].as_array().into_iter().flatten();
        message["tool_calls"].is_array() || parts.any(|part| part.get("text").is_none())
    };
    if !kind.spec().converses && messages.iter().any(has_more_than_text) {
        return Err(format!(
            "has more than text in its messages, which kind = \"{kind}\" cannot send; use kind = \"chat\""
        ));
    }
    Ok(messages)
}
