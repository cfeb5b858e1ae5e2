//! A recorded request as a `curl` command, with the files that it reads.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;
use serde_json::Value;
use valctl_agent::replay::{Field, Input, Inputs, Payload, request_of};
use valctl_proto::conformance::HELD_S;
use valctl_proto::word::{Slot, Word};

use super::shell::{Words, quote};
use crate::plan::Plan;
use crate::store::Store;
use crate::view::recorded::Recorded;

/// A longer text gets a file of its own.
const MAX_INLINE_BYTES: usize = 2000;
/// The fields that hold what the model is asked, which is never rewritten.
const EVIDENCE: [&str; 8] =
    ["messages", "prompt", "input", "negative_prompt", "instructions", "suffix", "stop", "tools"];

/// Makes the commands, and collects their files.
pub struct Curl<'a> {
    pub words: Words<'a>,
    pub files: IndexMap<String, Vec<u8>>,
    pub store: &'a Store,
    pub plan: &'a Plan,
    /// The report's folder, where the user puts the inputs that only the host has.
    pub dir: &'a Path,
    /// Whether the server's URL ends in a version, which takes the place of the routes' `/v1`.
    pub has_own_version: bool,
}

impl Curl<'_> {
    /// A call of the script's function `post`.
    pub fn command(&mut self, recorded: &Recorded) -> Result<String> {
        let Recorded { id, sample, case, target, replies } = recorded;
        let inputs = Inputs::of(&case.for_row(sample.draw), |word| self.input(word))?;
        let request = request_of(case, sample, replies, inputs, &target.identity)?;
        let route = if self.has_own_version { request.path.trim_start_matches("/v1") } else { &request.path };
        let was_abandoned = sample.metrics.contains_key(HELD_S);
        let limit_s =
            if was_abandoned { sample.done_us.saturating_sub(sample.sent_us) as f64 / 1e6 } else { case.timeout_s };
        let mut post = format!("post {} --max-time {limit_s}", quote(route));
        let kind = sample.question.as_ref().map_or(case.kind, |question| question.kind);
        if !kind.spec().writes_tokens {
            post += &format!(" --output reply-{id}");
        }
        match request.payload {
            Payload::Empty => bail!("it has no body"),
            Payload::Json(mut body) => {
                self.mask_places("", &mut body);
                let body = self.words.without_secrets(&body.to_string());
                post += " --header 'Content-Type: application/json' \\\n  --data-binary ";
                if body.len() <= MAX_INLINE_BYTES || self.words.has_a_variable(&body) {
                    // A pipe has no limit on its length, and shows no secret in the list of processes.
                    post += &format!("@<(printf %s {})", self.words.word(&body));
                } else {
                    post += &format!("@{}", self.file(format!("request-{id}.json"), body.into_bytes()));
                }
            }
            Payload::Form(fields) => {
                for (index, (name, field)) in fields.into_iter().enumerate() {
                    post += &format!(" \\\n  {}", self.form_field(&name, field, &format!("request-{id}-{index}"))?);
                }
            }
        }
        Ok(post)
    }

    fn form_field(&mut self, name: &str, field: Field, file_stem: &str) -> Result<String> {
        // curl takes all that follows the first `=` for the content, which could then name a file.
        ensure!(!name.contains(|c: char| c == '=' || c.is_control()), "curl cannot send the field {name:?}");
        match field {
            Field::Text(text) => {
                let mut value = Value::String(text);
                self.mask_places(name, &mut value);
                let text = self.words.without_secrets(value.as_str().unwrap_or_default());
                let fits_a_word = text.len() <= MAX_INLINE_BYTES && !text.contains('\0');
                if fits_a_word || self.words.has_a_variable(&text) {
                    return Ok(format!("--form-string {}", self.words.word(&format!("{name}={text}"))));
                }
                let file = self.file(format!("{file_stem}.txt"), text.into_bytes());
                Ok(format!("--form {}", quote(&format!("{name}=<{file}"))))
            }
            Field::File(input) => {
                let sent_name = self.words.mask.apply(&input.name);
                let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
                let file =
                    self.file(format!("input-{}", sent_name.replace(|c| !is_plain(c), "_")), input.bytes.to_vec());
                let sent_name = sent_name.replace('\\', r"\\").replace('"', "\\\"");
                let field = format!("{name}=@{file};filename=\"{sent_name}\";type={}", input.media_type());
                Ok(format!("--form {}", quote(&field)))
            }
        }
    }

    /// Adds a file to the report, and gives a name that no other content has.
    fn file(&mut self, mut name: String, content: Vec<u8>) -> String {
        while self.files.get(&name).is_some_and(|other| *other != content) {
            name.insert(0, '_');
        }
        self.files.insert(name.clone(), content);
        name
    }

    /// Puts a variable for each path or URL that would tell of the machine or its people, as a `model` often does.
    fn mask_places(&mut self, key: &str, value: &mut Value) {
        match value {
            _ if EVIDENCE.contains(&key) => {}
            Value::Object(fields) => fields.iter_mut().for_each(|(key, value)| self.mask_places(key, value)),
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask_places(key, item)),
            Value::String(text) if ["/", "file:", "http:", "https:"].iter().any(|start| text.starts_with(start)) => {
                let masked = self.words.mask.apply(text);
                if masked != *text {
                    *text = self.words.variable_or(&format!("REQUEST_{}", key.to_uppercase()), &masked);
                }
            }
            _ => {}
        }
    }

    /// One of a case's files, without its metadata.
    fn input(&self, word: &Word) -> Result<Input> {
        let shown = word.shown();
        let name = Path::new(&shown).file_name().unwrap_or_default().to_string_lossy().into_owned();
        let path = if word.uses(Slot::Inputs) {
            let place = shown.replacen(Slot::Inputs.placeholder(), "inputs", 1);
            let upload = self.plan.files.iter().find(|file| file.path == place);
            let copy = upload.and_then(|file| self.store.artifacts.find_intact(file.sha256.as_ref()?));
            copy.unwrap_or_else(|| self.dir.join(&name))
        } else {
            self.dir.join(&name)
        };
        ensure!(
            path.is_file(),
            "its file {name} is not on the workstation; copy that into the report's folder, and write the report again"
        );
        let bytes = self.words.mask.output(&path)?.with_context(|| format!("its file {name} holds a secret"))?;
        Ok(Input { name, bytes: bytes.into() })
    }
}
