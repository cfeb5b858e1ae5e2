//! The first request of a case, made by the code that will send it. `plan check` shows it.

use serde::Serialize;
use serde_json::Value;
use valctl_proto::job::Case;

use crate::plan::Plan;
use crate::text::{end_of, printable};

/// Of a longer text, the terminal gets the start and the end.
const SHOWN_CHARS: usize = 240;
const SHOWN_ITEMS: usize = 8;

#[derive(Serialize)]
pub struct FirstRequest {
    route: String,
    /// Its JSON, or the fields of its form. The model is absent if the server is to name it.
    body: Value,
}

fn abridged(value: &Value) -> Value {
    match value {
        Value::String(text) if text.chars().count() > SHOWN_CHARS => {
            let length = text.chars().count();
            let half = if text.starts_with("data:") { SHOWN_CHARS / 8 } else { SHOWN_CHARS / 2 };
            let start = String::from_iter(text.chars().take(half));
            let end = end_of(text, half);
            format!("{start}[… {} more characters …]{end}", length - half - end.chars().count()).into()
        }
        Value::Array(items) if items.len() > SHOWN_ITEMS => {
            let gap = Value::from(format!("[… {} more …]", items.len() - SHOWN_ITEMS));
            items[..SHOWN_ITEMS - 1].iter().chain([&gap]).chain(items.last()).map(abridged).collect()
        }
        Value::Array(items) => items.iter().map(abridged).collect(),
        Value::Object(fields) => Value::from_iter(fields.iter().map(|(name, field)| (name, abridged(field)))),
        other => other.clone(),
    }
}

impl FirstRequest {
    /// There is none for a command, nor where the prompts are made up or read at launch.
    #[cfg(target_os = "linux")]
    pub fn of(plan: &Plan, case: &Case) -> Option<Self> {
        use valctl_agent::replay::{Field, Input, Inputs, Payload, request_of};
        use valctl_proto::event::{Identity, Sample};
        use valctl_proto::word::{Slot, Word};

        if plan.host_prompts.contains_key(&case.name) {
            return None;
        }
        let draw = case.draw(0, 1);
        let is_unique = case.has_unique_prompts() || case.shares_prompts;
        let sample = Sample { draw, unique: is_unique.then(|| case.prompt_number(0, false)), ..Sample::default() };
        let input = |word: &Word| {
            let is_it = |path: &str| *word == Word::under(Slot::Inputs, path);
            let upload = plan.files.iter().find(|file| file.path.strip_prefix("inputs/").is_some_and(is_it));
            // A file that only the host has is shown as empty.
            let bytes = upload.map_or(Ok(Vec::new()), |upload| std::fs::read(&upload.source))?;
            Ok(Input { name: word.shown().rsplit('/').next().unwrap_or_default().to_owned(), bytes: bytes.into() })
        };
        let inputs = Inputs::of(&case.for_row(draw), input).ok()?;
        let request = request_of(case, &sample, &[], inputs, &Identity::default()).ok()?;
        let body = match request.payload {
            Payload::Empty => Value::Null,
            Payload::Json(body) => body,
            Payload::Form(fields) => Value::from_iter(fields.into_iter().map(|(name, field)| match field {
                Field::Text(text) => format!("{name}={text}"),
                Field::File(file) => format!("{name}=@{}", file.name),
            })),
        };
        Some(FirstRequest { route: request.path, body })
    }

    /// The code that makes requests is the agent's, which builds only on Linux.
    #[cfg(not(target_os = "linux"))]
    pub fn of(_plan: &Plan, _case: &Case) -> Option<Self> {
        None
    }

    pub fn line(&self) -> String {
        printable(&format!("POST {} {}", self.route, abridged(&self.body))).into_owned()
    }
}
