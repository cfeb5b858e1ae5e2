//! What a credential is, how a secret may be spelled, and what stands for one in a stored plan.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// What a log or a report has in a secret's place.
pub const MASK: &str = "***";
/// A stored plan has `%secret.NAME%` in a secret's place. Neither a shell nor a URL changes these characters.
pub const MARKER_START: &str = "%secret.";
/// Masking a shorter value would shred the logs.
pub const MIN_MASKED_BYTES: usize = 4;
/// A part or an encoding that is shorter might occur by chance.
const MIN_PART_BYTES: usize = 8;

/// Settings, and what local servers tell their clients to send.
const NO_SECRETS: &str = "true false yes no on off none null auto empty dummy unused test ollama lm-studio";
const SURE_ENDINGS: &str = "accesskey accesstoken accountkey apikey apikeys apitoken authtoken authorization cookie \
    passphrase passwd password requirepass secret sshpass";
/// Words that make a key or a token one of a model or of its data.
const OF_A_MODEL: &str = "bos cache cls end eos first image last mask max min new next num pad per prompt public sep \
    sort special start stop unk";
/// A name that ends in such a word says something about a credential, and does not hold it.
const DESCRIPTIONS: &str = "column digest dir endpoint env field file header id name path prefix type url";

fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

/// The words of a name in lower case, so `--api-key`, `API_KEY` and `apiKey` give the same.
fn words_of(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for c in name.chars() {
        if c.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(if c.is_alphanumeric() { c } else { ' ' });
    }
    spaced.split_whitespace().map(str::to_lowercase).collect()
}

fn is_mixed(value: &str) -> bool {
    value.contains(|c: char| c.is_ascii_digit()) && value.contains(char::is_alphabetic)
}

/// Whether the value is no ordinary word or figure, so that wherever it occurs, it is this secret.
pub fn is_distinctive(value: &str) -> bool {
    let is_a_word = value.chars().all(char::is_alphabetic);
    value.len() >= 12 || (value.len() >= 8 && !is_a_word) || (value.len() >= 6 && is_mixed(value))
}

pub fn is_path(value: &str) -> bool {
    let is_base64 = value.contains('+') || value.ends_with('=');
    let extension = value.rsplit_once('.').map_or("", |(_, extension)| extension);
    (["/", "./", "../", "~/"].iter().any(|start| value.starts_with(start)) && !is_base64)
        || is_among(extension, "crt csv gguf json jsonl key pem pub py toml txt yaml")
}

/// Such as `models/llama3-8b`: words between slashes, of which none looks random.
fn is_a_relative_path(value: &str) -> bool {
    let is_plain = |word: &str| word.chars().all(char::is_alphanumeric) && (word.len() < 7 || !is_mixed(word));
    value.contains('/') && value.split(['-', '_', '/', '.']).all(is_plain)
}

/// The one rule: whether the flag, variable, header or field of this name holds a credential.
pub fn is_credential(name: &str, value: &str) -> bool {
    let is_a_reference = value.starts_with(['$', '<', '[', '{', '`'])
        || ["{{", "${", MARKER_START, MASK].iter().any(|sign| value.contains(sign));
    let is_a_number = value.chars().all(|c| c.is_ascii_digit() || c == '.');
    let is_a_figure = is_a_number && (value.len() < 3 || value.contains('.'));
    let is_a_mark = value.len() < MIN_MASKED_BYTES && !value.contains(char::is_alphanumeric);
    if is_a_reference || is_a_figure || is_a_mark || is_path(value) || is_among(&value.to_lowercase(), NO_SECRETS) {
        return false;
    }
    let words = words_of(name);
    let Some((last, others)) = words.split_last() else { return false };
    let before = others.last().map_or("", String::as_str);
    let has = |list: &str| words.iter().any(|word| is_among(word, list));
    let is_random = |text: &str| text.len() >= 12 && is_mixed(text) && !value.contains(char::is_whitespace);
    match last.as_str() {
        _ if has("webhook") && value.starts_with("http") => true,
        _ if SURE_ENDINGS.split(' ').any(|ending| last.ends_with(ending)) => true,
        "key" | "keys" if is_among(before, "access account api auth license master private secret") => true,
        "pwd" | "hft" => true,
        _ if is_among(before, OF_A_MODEL) || is_among(last, DESCRIPTIONS) || is_a_relative_path(value) => false,
        "pass" => name.ends_with("_PASS") || is_among(before, "admin db proxy redis smtp user") || is_mixed(value),
        "token" => !is_a_number || is_distinctive(value),
        "key" if name.ends_with("KEY") => is_distinctive(value),
        "key" | "keys" | "tokens" | "signature" => is_random(value),
        "sig" | "pat" | "auth" | "credential" | "credentials" => is_distinctive(value),
        _ if last.ends_with("token") || last.ends_with("key") => is_random(value),
        _ => has("auth key password secret token") && value.split(['-', '_', '/', '.']).any(is_random),
    }
}

/// The forms in which a secret turns up: whole or in its parts, and as JSON, a URL, HTML, base64 or hex has it.
pub fn spellings(value: &str) -> BTreeSet<String> {
    // Servers strip what they read, a terminal changes the ends of lines, and a shell joins words with a space.
    let joined = value.split_whitespace().collect::<Vec<_>>().join(" ");
    let parts = value.lines().chain(value.split(',')).map(str::trim).filter(|part| part.len() >= MIN_PART_BYTES);
    let mut forms = BTreeSet::new();
    for part in [value.trim(), &joined].into_iter().chain(parts).filter(|part| !part.is_empty()) {
        let json = in_json(part);
        let url = in_a_url(part);
        let html = part.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;");
        forms.extend([part.to_owned(), html, in_json(&json), json.replace('/', "\\/"), json]);
        forms.extend([url.replace("%2F", "/"), url.replace("%20", "+"), url]);
        if part.len() >= MIN_PART_BYTES {
            forms.insert(part.bytes().map(|byte| format!("{byte:02x}")).collect());
            for text in (0..3).map(|offset| in_base64(part, offset)) {
                forms.extend([text.replace('+', "-").replace('/', "_"), text]);
            }
        }
    }
    forms
}

fn in_json(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

fn in_a_url(text: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte);
    text.bytes()
        .map(|byte| if is_plain(byte) { char::from(byte).to_string() } else { format!("%{byte:02X}") })
        .collect()
}

/// The characters that depend on `text` alone, where it comes `offset` bytes into a group of three.
fn in_base64(text: &str, offset: usize) -> String {
    let bytes = [&vec![0; offset], text.as_bytes()].concat();
    BASE64_STANDARD_NO_PAD.encode(&bytes)[(offset * 8).div_ceil(6)..bytes.len() * 8 / 6].to_owned()
}

pub fn marker(variable: &str) -> String {
    format!("{MARKER_START}{variable}%")
}

/// Replaces each key of `replacements` with its value. With markers as the keys, it puts secrets back.
pub fn replaced(text: &str, replacements: &BTreeMap<String, String>) -> String {
    // Backwards, so that a text comes before a shorter one that it begins with.
    replacements.iter().rev().fold(text.to_owned(), |text, (old, new)| text.replace(old, new))
}

/// Does the same in every text of some data.
pub fn replace_in<T: Serialize + DeserializeOwned>(
    data: &mut T,
    replacements: &BTreeMap<String, String>,
) -> serde_json::Result<()> {
    fn visit(value: &mut Value, replacements: &BTreeMap<String, String>) {
        match value {
            Value::String(text) => *text = replaced(text, replacements),
            Value::Array(items) => items.iter_mut().for_each(|item| visit(item, replacements)),
            Value::Object(fields) => fields.values_mut().for_each(|field| visit(field, replacements)),
            _ => {}
        }
    }
    if !replacements.is_empty() {
        let mut value = serde_json::to_value(&*data)?;
        visit(&mut value, replacements);
        *data = serde_json::from_value(value)?;
    }
    Ok(())
}
