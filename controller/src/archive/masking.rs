//! Masks every text of a run, and leaves the structure around it as it is.

use std::collections::HashMap;

use anyhow::Result;
use serde::Serialize;
use serde_content::{Data, Value};
use valctl_proto::metric;

use crate::plan::text::{self, Content, Entry};
use crate::view::report::Mask;

/// Fields that name a variant of an enum or a metric, or hold a time.
const STRUCTURAL: [&str; 5] = ["type", "state", "metric", "created_at", "at"];
/// A line that is longer is masked in pieces.
const MAX_HELD_BYTES: usize = 1 << 20;

pub struct Masking {
    pub mask: Mask,
    /// The new digest of each output that has lost its metadata.
    pub digests: HashMap<String, String>,
}

impl Masking {
    /// It serializes as `value` does, masked.
    pub fn of(&self, value: &impl Serialize) -> Result<Value<'static>> {
        let mut value = serde_content::Serializer::new().human_readable().serialize(value)?;
        self.value(&mut value, Content::Setup);
        Ok(value)
    }

    /// The plan as it was written, masked so that it stays a plan.
    pub fn plan_text(&self, source: &str) -> String {
        let masked = |entry: &Entry| entry.pieces.iter().map(|piece| self.text(&piece.text, entry.content)).collect();
        self.mask.evidence(&text::rewritten(source, masked))
    }

    fn text(&self, text: &str, content: Content) -> String {
        let is_a_path = text.starts_with('/') || text.starts_with("file:");
        match content {
            _ if self.digests.contains_key(text) => self.digests[text].clone(),
            _ if metric::find(text).is_some() => text.to_owned(),
            Content::Evidence => self.mask.evidence(text),
            Content::Param if !is_a_path && !self.mask.is_a_secret(text) => self.mask.evidence(text),
            Content::Param | Content::Setup => self.mask.apply(text),
        }
    }

    fn value(&self, value: &mut Value, content: Content) {
        match value {
            Value::String(text) => *text = self.text(text, content).into(),
            Value::Seq(items) | Value::Tuple(items) => items.iter_mut().for_each(|item| self.value(item, content)),
            Value::Map(entries) => {
                for (key, item) in entries {
                    // The plan's text keeps the names of vars and figures, so they are kept here too.
                    let is_a_name = |key: &str| key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
                    let is_kept = matches!(key, Value::String(key) if is_a_name(key));
                    self.value(key, if is_kept { Content::Evidence } else { content });
                    self.value(item, content);
                }
            }
            Value::Option(Some(inner)) => self.value(inner, content),
            Value::Struct(inner) => self.data(&mut inner.data, content),
            Value::Enum(inner) => self.data(&mut inner.data, content),
            Value::Unit
            | Value::Bool(_)
            | Value::Number(_)
            | Value::Char(_)
            | Value::Bytes(_)
            | Value::Option(None) => {}
        }
    }

    fn data(&self, data: &mut Data, content: Content) {
        match data {
            Data::Unit => {}
            Data::NewType { value } => self.value(value, content),
            Data::Tuple { values } => values.iter_mut().for_each(|value| self.value(value, content)),
            Data::Struct { fields } => {
                for (name, value) in fields.iter_mut().filter(|(name, _)| !STRUCTURAL.contains(&&**name)) {
                    self.value(value, content.of_field(name));
                }
            }
        }
    }
}

/// Adds `bytes` to a log's unfinished line, and takes the lines that are then whole. A name may lie across two records.
pub fn whole_lines(held: &mut Vec<u8>, bytes: &[u8]) -> Vec<u8> {
    held.extend(bytes);
    let end = memchr::memrchr2(b'\n', b'\r', held).map_or(0, |last| last + 1);
    let rest = held.split_off(if held.len() - end > MAX_HELD_BYTES { held.len() } else { end });
    std::mem::replace(held, rest)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(200))]

        #[test]
        fn a_log_is_passed_on_whole_and_never_cut_inside_a_line(pieces in prop::collection::vec("[ab\n]{0,9}", 0..9)) {
            let mut held = Vec::new();
            let mut passed = Vec::new();
            for piece in &pieces {
                passed.extend(whole_lines(&mut held, piece.as_bytes()));
                prop_assert!(passed.last().is_none_or(|last| *last == b'\n') && !held.contains(&b'\n'));
            }
            prop_assert_eq!([passed, held].concat(), pieces.concat().into_bytes());
        }
    }
}
