//! Turns a record of any format into a row: its messages, what it sends beside them, and its answers.

use serde_json::{Map, Value, json};
use valctl_proto::job::{Case, Kind, param_text};
use valctl_proto::secret::is_credential;

use super::answers::{self, Answers, LETTERS, Options};
use super::extras::Extras;
use super::fields::{Field, Fields};
use super::file::Record;
use super::literal::structured;
use super::messages::{self, is_a_message, is_a_missing_reply, is_a_reply, message, text_of};
use super::{FieldRules, PLACEHOLDER, names};
use crate::plan::Grader;
use crate::text::brief;

type Object = Map<String, Value>;

/// The end of the route that each kind of case sends to.
const ROUTES: [(&str, Kind); 5] = [
    ("/chat/completions", Kind::Chat),
    ("/completions", Kind::Completion),
    ("/embeddings", Kind::Embedding),
    ("/images/generations", Kind::Image),
    ("/audio/speech", Kind::Speech),
];

/// How a row has its prompt.
#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Text,
    /// OpenAI's messages, which are one request unless the plan says otherwise.
    Messages,
    /// A conversation that is meant to be sent turn by turn.
    Turns,
}

pub struct Row {
    pub shape: Shape,
    /// The whole conversation, with its replies.
    pub messages: Vec<Value>,
    pub extras: Extras,
    pub answers: Option<Answers>,
}

pub enum Reading {
    Row(Box<Row>),
    /// Real collections of chats have many of these. The text completes "a row that".
    Odd(&'static str),
}

pub struct RowReader<'a> {
    pub case: &'a Case,
    pub rules: &'a FieldRules,
    pub grader: Option<Grader>,
    /// Each is worded to follow the file's name.
    pub warnings: Vec<String>,
}

fn is_a_conversation(value: &Value) -> bool {
    structured(value).as_array().is_some_and(|entries| entries.iter().any(is_a_message))
}

impl RowReader<'_> {
    pub fn warn(&mut self, warning: String) {
        if self.warnings.len() < 10 && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// An error is worded to follow the record's place.
    pub fn read(&mut self, record: Record) -> Result<Reading, String> {
        let object = match record.value {
            Value::Object(object) => object,
            Value::String(_) if self.rules.prompt.is_some() => {
                return Err("has no fields; remove `fields.prompt`".into());
            }
            text @ Value::String(_) => Map::from_iter([("prompt".to_owned(), text)]),
            list if is_a_conversation(&list) => Map::from_iter([("messages".to_owned(), list)]),
            _ => return Err("has no prompt; make it a text, or an object with a `prompt` or `messages`".into()),
        };
        let (object, request_fields) = self.unwrap_batch_line(object)?;
        let mut fields = Fields::of(object, &self.rules.ignore);
        let mut options = Options::default();
        let (shape, mut messages) = match self.take_conversation(&mut fields) {
            Some(Ok(conversation)) => conversation,
            Some(Err(oddity)) => return Ok(Reading::Odd(oddity)),
            None => (Shape::Text, vec![message("user", self.take_prompt(&mut fields, &mut options)?)]),
        };
        if matches!(self.case.kind, Kind::Chat | Kind::Completion)
            && messages[0]["role"] != "system"
            && let Some(system) = fields.take_text(&names::SYSTEM)
        {
            messages.insert(0, message("system", system));
        }
        let mut extras = Extras::take(&mut fields, self.case, self.rules)?;
        extras.params.extend(request_fields);
        add_pictures(&mut messages, &extras.picture_urls);
        let mut answers = None;
        if let Some(grader) = &self.grader {
            let closing_reply = messages.last().filter(|last| is_a_reply(last)).map(text_of);
            let written = answers::take_written(&mut fields, self.rules, closing_reply)?;
            answers = Some(Answers::of(&written, &options, grader, self.rules, &record.place));
        }
        self.account_for_the_rest(&fields, &messages)?;
        Ok(Reading::Row(Box::new(Row { shape, messages, extras, answers })))
    }

    /// Of a line of OpenAI's batch files: the prompt and the line's other fields, then the rest of the request.
    fn unwrap_batch_line(&mut self, mut line: Object) -> Result<(Object, Object), String> {
        let body = line.get("body").filter(|_| line.contains_key("url") || line.contains_key("custom_id"));
        let Some(Value::Object(mut body)) = body.map(structured) else { return Ok((line, Map::new())) };
        if let Some(url) = line.get("url").and_then(Value::as_str) {
            match ROUTES.iter().find(|(route, _)| url.ends_with(route)) {
                Some((_, kind)) if *kind == self.case.kind => {}
                Some((_, kind)) => return Err(format!("is a request to {}; use kind = \"{kind}\"", brief(url, 60))),
                None => {
                    return Err(format!("is a request to {}, which valctl does not send; delete it", brief(url, 60)));
                }
            }
        }
        line.retain(|name, _| name != "body" && name != "method");
        line.extend(["messages", "prompt", "input"].into_iter().filter_map(|name| body.shift_remove_entry(name)));
        // Streaming is how a reply is timed, so that is for the plan to say.
        body.retain(|name, value| !name.starts_with("stream") && !value.is_null() && !self.rules.ignore.contains(name));
        if let Some((name, _)) =
            body.iter().find(|(name, value)| value.as_str().is_some_and(|text| is_credential(name, text)))
        {
            return Err(format!(
                "has a key under `{name}`, which would be stored; set `fields.ignore = [{name:?}]`, and give the server's key as `api_key_env`"
            ));
        }
        if !self.rules.send.iter().any(|name| name == "model") && body.shift_remove("model").is_some() {
            self.warn(
                "names a `model`, but the server's or the plan's is used; to send it, set `fields.send = [\"model\"]`"
                    .into(),
            );
        }
        Ok((line, body))
    }

    /// The row's messages, if it has a list of them, or why they are odd.
    fn take_conversation(&self, fields: &mut Fields) -> Option<Result<(Shape, Vec<Value>), &'static str>> {
        let named = self.rules.prompt.as_deref();
        let of_turns = named.as_ref().map_or(&names::MESSAGES[..], std::slice::from_ref);
        let holds_turns = |name: &str| name != "messages" && names::MESSAGES.contains(&name);
        let field = match fields.take_if(of_turns, is_a_conversation) {
            Some(field) => field,
            None => {
                let names = Vec::from_iter(of_turns.iter().copied().filter(|name| holds_turns(name)));
                let turns = |value: &Value| messages::of_turns(structured(value).as_array()?);
                if let Some(messages) =
                    fields.take_if(&names, |value| turns(value).is_some()).and_then(|field| turns(&field.value))
                {
                    return Some(messages::oddity(&messages).map_or(Ok((Shape::Turns, messages)), Err));
                }
                let is_empty =
                    |name: &&str| fields.get(name).is_some_and(|field| structured(&field.value) == json!([]));
                if names.iter().any(is_empty) {
                    return Some(Err("is empty"));
                }
                fields.take_if(if named.is_some() { &[] } else { &names::PROMPT }, is_a_conversation)?
            }
        };
        let Value::Array(entries) = structured(&field.value) else { return None };
        let messages = if entries.iter().all(|entry| entry["role"].is_string()) {
            let has_a_question = !entries.iter().all(is_a_reply);
            if !holds_turns(&field.plain_name) && has_a_question {
                return Some(Ok((Shape::Messages, entries)));
            }
            Ok(entries)
        } else {
            messages::of_sharegpt(&entries)
        };
        Some(messages.and_then(|messages| messages::oddity(&messages).map_or(Ok((Shape::Turns, messages)), Err)))
    }

    /// The prompt, with its passage before it and its input and options after it.
    fn take_prompt(&self, fields: &mut Fields, options: &mut Options) -> Result<String, String> {
        let mut prompt = match self.rules.prompt.as_deref() {
            Some(template) if PLACEHOLDER.is_match(template) => filled(template, fields)?,
            Some(name) => fields.take_text(&[name]).ok_or_else(|| fields.lacks("prompt", Some(name)))?,
            None => {
                let question = fields.take_text(&names::PROMPT);
                // LongBench's summaries have only a passage, beside an `input` that is empty.
                if question.is_none() && (fields.get("input").is_none() || fields.get("context").is_none()) {
                    return Err(no_prompt(fields));
                }
                let passage = fields.take_text(&names::PASSAGE);
                let input = fields.take_text(&["input"]);
                let is_new = |text: &String| question.as_ref().is_none_or(|question| !question.contains(text.trim()));
                let parts = [passage.filter(is_new), question.clone(), input.filter(is_new)];
                Vec::from_iter(parts.into_iter().flatten()).join("\n\n")
            }
        };
        if prompt.trim().is_empty() {
            return Err("has an empty prompt; fill it in, or delete the row".into());
        }
        answers::check_cell(&prompt)?;
        *options = Options::take(fields);
        let lists_its_options = prompt.contains('\n')
            && options.texts.iter().all(|option| prompt.contains(&format!(" {option}")))
            && ["A.", "A)", "A:"].iter().any(|label| prompt.contains(label));
        if !lists_its_options {
            for (letter, option) in LETTERS.iter().zip(&options.texts) {
                prompt += &format!("\n{letter}. {option}");
            }
        }
        Ok(prompt)
    }

    /// Refuses a field that is not sent and that a model may need. It only warns if the plan has chosen the prompt, or
    /// if the field's name speaks against that need.
    fn account_for_the_rest(&mut self, fields: &Fields, messages: &[Value]) -> Result<(), String> {
        let mut unknown = fields.left().filter(|field| !field.goes_without_saying()).peekable();
        if unknown.peek().is_none() {
            return Ok(());
        }
        let sent = Vec::from_iter(messages.iter().filter(|message| !is_a_missing_reply(message)).map(text_of));
        let answer = names::ANSWER.iter().find_map(|name| fields.get(name)?.value.as_str());
        let says_nothing_new = |field: &Field| {
            let Some(text) = field.value.as_str().map(str::trim) else { return false };
            // Alpaca has each row again as one text for training, with the answer at its end.
            let is_for_training = answer
                .is_some_and(|answer| !answer.trim().is_empty() && text.ends_with(answer.trim()))
                && sent[0].split("\n\n").all(|part| text.contains(part.trim()));
            is_for_training || sent.iter().any(|message| message.trim() == text)
        };
        for field in unknown.filter(|field| !says_nothing_new(field)) {
            let name = brief(&field.name, 40);
            let ignore = format!("`fields.ignore = [{name:?}]`");
            if field.is_a_figure() || field.is_not_for_the_model() || self.rules.prompt.is_some() {
                self.warn(format!("has a field `{name}`, which is not sent; if that is right, set {ignore}"));
                continue;
            }
            let in_the_prompt = match names::PROMPT.iter().find_map(|usual| fields.get(usual)) {
                Some(prompt) => {
                    format!("To send it in the prompt, set `fields.prompt = [{name:?}, {:?}]`. ", prompt.name)
                }
                None => String::new(),
            };
            return Err(format!(
                "has a field `{name}` that would not be sent, though a model may need it. {in_the_prompt}To send it as a \
                 field of the request, set `fields.send = [{name:?}]`. To leave it out, set {ignore}"
            ));
        }
        Ok(())
    }
}

/// A template with the text of each field in the place of its name.
fn filled(template: &str, fields: &mut Fields) -> Result<String, String> {
    let mut prompt = String::new();
    let mut copied = 0;
    for found in PLACEHOLDER.captures_iter(template) {
        let name = found[1].trim();
        fields.take(&[name]);
        let value = &fields.get(name).ok_or_else(|| fields.lacks("prompt", Some(name)))?.value;
        prompt += &template[copied..found.get_match().start()];
        if !value.is_null() {
            prompt += &param_text(value);
        }
        copied = found.get_match().end();
    }
    Ok((prompt + &template[copied..]).trim().to_owned())
}

fn no_prompt(fields: &Fields) -> String {
    let is_a_length =
        |field: &Field| field.is_a_figure() && ["len", "tokens"].iter().any(|word| field.plain_name.contains(word));
    let holds_rows = |field: &&Field| field.value[0].is_object() || field.value[0].is_string();
    let has_text =
        fields.left().any(|field| field.value.is_string() && !field.is_a_figure() && !field.is_not_for_the_model());
    if !has_text && fields.left().any(is_a_length) {
        "has lengths and no text, as a trace has. For made-up prompts of a length, remove `prompts`, and set \
         `input_tokens` and `output_tokens`"
            .into()
    } else if !has_text && let Some(list) = fields.left().find(holds_rows) {
        let name = brief(&list.name, 40);
        format!("has no prompt, but a list under `{name}`. If those are the rows, take them out: jq -c '.[{name:?}][]'")
    } else {
        fields.lacks("prompt", None)
    }
}

/// Puts pictures before the text of the user's first message.
fn add_pictures(messages: &mut [Value], urls: &[String]) {
    let Some(first) = messages.iter_mut().find(|message| message["role"] == "user" && !urls.is_empty()) else { return };
    let parts = match first["content"].take() {
        Value::Array(parts) => parts,
        text => vec![json!({ "type": "text", "text": text })],
    };
    let pictures = urls.iter().map(|url| json!({ "type": "image_url", "image_url": { "url": url } }));
    first["content"] = pictures.chain(parts).collect();
}
