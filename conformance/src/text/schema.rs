//! A reply meets its JSON Schema. The prompt does not describe the schema, so only the server can have enforced it.

use serde_json::{Value, json};

use super::object_format;
use crate::asker::Prompt;
use crate::conclusion::{Judged, undecided, unsupported};
use crate::{Asker, Exchange, Record};

const PROMPT: Prompt = Prompt { chat: "What is the capital of Italy?", plain: "" };
const CITIES: [&str; 2] = ["Paris", "Rome"];
const TOKENS: u32 = 48;
const EXPECTED: &str = r#"JSON like {"town": "Rome", "sure": true}"#;

fn is_an_object(reply: &Exchange) -> bool {
    reply.answer().starts_with('{')
}

fn meets_the_schema(reply: &Exchange) -> bool {
    let Ok(Value::Object(object)) = serde_json::from_str(reply.answer()) else { return false };
    let has_a_town = object.get("town").is_some_and(|town| CITIES.iter().any(|city| town == city));
    object.len() == 2 && has_a_town && object.get("sure").is_some_and(Value::is_boolean)
}

pub async fn ask(asker: &Asker<'_>) {
    let format = object_format(json!({ "town": { "type": "string", "enum": CITIES }, "sure": { "type": "boolean" } }));
    let whole = asker.text("whole", PROMPT, TOKENS).with("response_format", format);
    if meets_the_schema(&asker.ask(whole.clone()).await) {
        asker.ask(whole.again("streamed").streamed(true)).await;
    }
}

pub fn judge(record: &Record) -> Judged {
    let whole = record.reply("whole")?;
    if !is_an_object(whole) && !whole.answer().contains("\"town\"") && !whole.answer().is_empty() {
        return unsupported("`response_format` was ignored");
    }
    for step in ["whole", "streamed"] {
        let reply = record.reply(step)?;
        if meets_the_schema(reply) {
            continue;
        }
        // A grammar allows any amount of white space, and a weak model may write nothing else.
        if reply.was_cut() && (is_an_object(reply) || reply.answer().is_empty()) {
            return undecided("the model did not finish its JSON");
        }
        return reply.fail("a reply breaks its schema", EXPECTED);
    }
    Ok("replies met the schema, also in a stream".into())
}
