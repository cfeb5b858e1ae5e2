//! Checks the plain values of a plan: names, times and sizes.

use super::raw::Scalar;
use super::resolver::Resolver;
use crate::document::At;

pub const MAX_NAME: usize = 100;
const MAX_SECONDS: f64 = 30.0 * 86400.0;

/// Square brackets are kept for the rows of a matrix.
fn is_a_name(name: &str) -> bool {
    let is_forbidden = |c: char| c.is_control() || c == '[' || c == ']';
    name.trim() == name && (1..=MAX_NAME).contains(&name.chars().count()) && !name.contains(is_forbidden)
}

/// Reads a number of seconds, or a time with its unit.
fn parse_seconds(text: &str) -> Option<f64> {
    if let Ok(seconds) = text.parse() {
        return Some(seconds);
    }
    // The text is put in lower case, since `M` would mean months.
    let duration = humantime::parse_duration(&text.to_lowercase()).ok()?;
    Some(duration.as_secs_f64())
}

impl Resolver<'_> {
    pub fn check_name(&mut self, name: &str, at: &At, taken: bool) {
        if !is_a_name(name) {
            self.problem(
                &at.at("name"),
                format!("give a name of 1 to {MAX_NAME} characters, without square brackets or spaces at its ends"),
            );
        } else if taken {
            self.problem(&at.at("name"), format!("`{name}` is taken; give each a name of its own"));
        }
    }

    pub fn seconds(&mut self, value: &Option<Scalar>, at: &At) -> Option<f64> {
        let text = value.as_ref()?.to_string();
        let seconds = match parse_seconds(text.trim()) {
            Some(seconds) if seconds > 0.0 && seconds <= MAX_SECONDS => Ok(seconds),
            _ => Err(format!(
                "{text:?} is not a time above zero and within 30 days; write it like \"90s\", \"15m\" or \"2h\""
            )),
        };
        Some(self.or_problem(at, seconds))
    }

    pub fn size(&mut self, value: &Option<Scalar>, at: &At) -> Option<u64> {
        let text = value.as_ref()?.to_string();
        let has_a_unit = text.contains(char::is_alphabetic);
        let bytes = match text.trim().parse() {
            Ok(bytesize::ByteSize(bytes)) if bytes > 0 && has_a_unit => Ok(bytes),
            _ => Err(format!("{text:?} is not a size with a unit; write it like \"23 GiB\"")),
        };
        Some(self.or_problem(at, bytes))
    }
}
