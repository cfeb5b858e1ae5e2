//! Masks every text of a run, and leaves the structure around it as it is.

use std::collections::HashMap;

use anyhow::Result;
use serde::Serialize;
use serde_content::{Data, Value};
use valctl_proto::event::is_sha256;
use valctl_proto::metric;

use crate::view::report::Mask;

/// Fields that name a variant of an enum, or hold a time.
const STRUCTURAL: [&str; 4] = ["type", "state", "created_at", "at"];
/// Fields that hold what a model was asked or answered, or should answer, and the patterns that read figures.
pub const CONTENT: [&str; 7] = ["prompt", "prompts", "params", "answer", "answers", "tool_calls", "extract"];
/// A line that is longer is masked in pieces.
const MAX_HELD_BYTES: usize = 1 << 20;

pub struct Masking {
    pub mask: Mask,
    /// The new digest of each text output that masking has changed.
    pub digests: HashMap<String, String>,
}

impl Masking {
    /// It serializes as `value` does, masked.
    pub fn of(&self, value: &impl Serialize) -> Result<Value<'static>> {
        let mut value = serde_content::Serializer::new().human_readable().serialize(value)?;
        self.value(&mut value, false);
        Ok(value)
    }

    fn text(&self, text: &str, is_content: bool) -> Option<String> {
        match text {
            _ if is_sha256(text) => self.digests.get(text).cloned(),
            _ if metric::find(text).is_some() => None,
            _ if is_content => Some(self.mask.apply_to_content(text)),
            _ => Some(self.mask.apply(text)),
        }
    }

    fn value(&self, value: &mut Value, is_content: bool) {
        match value {
            Value::String(text) => {
                if let Some(masked) = self.text(text, is_content) {
                    *text = masked.into();
                }
            }
            Value::Seq(items) | Value::Tuple(items) => items.iter_mut().for_each(|item| self.value(item, is_content)),
            Value::Map(entries) => {
                for (key, item) in entries {
                    self.value(key, is_content);
                    self.value(item, is_content);
                }
            }
            Value::Option(Some(inner)) => self.value(inner, is_content),
            Value::Struct(inner) => self.data(&mut inner.data, is_content),
            Value::Enum(inner) => self.data(&mut inner.data, is_content),
            Value::Unit
            | Value::Bool(_)
            | Value::Number(_)
            | Value::Char(_)
            | Value::Bytes(_)
            | Value::Option(None) => {}
        }
    }

    fn data(&self, data: &mut Data, is_content: bool) {
        match data {
            Data::Unit => {}
            Data::NewType { value } => self.value(value, is_content),
            Data::Tuple { values } => values.iter_mut().for_each(|value| self.value(value, is_content)),
            Data::Struct { fields } => {
                for (name, value) in fields.iter_mut().filter(|(name, _)| !STRUCTURAL.contains(&&**name)) {
                    self.value(value, is_content || CONTENT.contains(&&**name));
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
            let (mut held, mut passed) = (Vec::new(), Vec::new());
            for piece in &pieces {
                passed.extend(whole_lines(&mut held, piece.as_bytes()));
                prop_assert!(passed.last().is_none_or(|last| *last == b'\n') && !held.contains(&b'\n'));
            }
            prop_assert_eq!([passed, held].concat(), pieces.concat().into_bytes());
        }
    }
}
