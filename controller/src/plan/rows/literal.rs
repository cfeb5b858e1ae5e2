//! Reads the list or object in a text. A table's cell has it as JSON or, if pandas wrote it, as Python prints it.

use std::iter::Peekable;
use std::str::Chars;

use serde_json::Value;

/// The list or object that a text spells, or else the value as it is.
pub fn structured(value: &Value) -> Value {
    let Some(text) = value.as_str().map(str::trim).filter(|text| text.starts_with(['[', '{'])) else {
        return value.clone();
    };
    let parsed = serde_json::from_str(text).ok().or_else(|| serde_json::from_str(&python_as_json(text)?).ok());
    parsed.unwrap_or_else(|| value.clone())
}

fn python_as_json(text: &str) -> Option<String> {
    let mut json = String::new();
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        if c == '\'' || c == '"' {
            // NumPy prints no commas.
            if json.ends_with('"') {
                json.push(',');
            }
            json += &Value::from(python_string(&mut chars, c)?).to_string();
        } else if c.is_alphanumeric() || c == '-' {
            let mut word = c.to_string();
            word.extend(std::iter::from_fn(|| chars.next_if(|c| c.is_alphanumeric() || ".+-".contains(*c))));
            if json.ends_with(|c: char| c.is_ascii_digit()) {
                json.push(',');
            }
            json += &if word == "None" { "null".to_owned() } else { word.to_lowercase() };
        } else if !c.is_whitespace() {
            json.push(c);
        }
    }
    Some(json)
}

/// Reads on to the closing `quote`.
fn python_string(chars: &mut Peekable<Chars>, quote: char) -> Option<String> {
    let coded = |chars: &mut Peekable<Chars>, digits: usize| {
        char::from_u32(u32::from_str_radix(&String::from_iter(chars.take(digits)), 16).ok()?)
    };
    let mut text = String::new();
    loop {
        text.push(match chars.next()? {
            '\\' => match chars.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'x' => coded(chars, 2)?,
                'u' => coded(chars, 4)?,
                'U' => coded(chars, 8)?,
                mark @ ('\\' | '\'' | '"') => mark,
                _ => return None,
            },
            c if c == quote => return Some(text),
            c => c,
        });
    }
}
