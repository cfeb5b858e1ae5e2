//! Parses a server's JSON in memory that its size does not decide. A parsed value takes dozens of times its text.

use std::cell::Cell;
use std::fmt;

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

const MAX_VALUES: usize = 100_000;
/// Keys that can hold much, and that are not read from the parsed value.
const SKIPPED: [&str; 4] = ["b64_json", "embedding", "logprobs", "prompt_logprobs"];

/// Parses `text`, but leaves out what [`SKIPPED`] names, and empties long lists of numbers, such as token ids.
pub fn parse(text: &[u8]) -> serde_json::Result<Value> {
    let mut parser = serde_json::Deserializer::from_slice(text);
    let value = Budget(&Cell::new(MAX_VALUES)).deserialize(&mut parser)?;
    parser.end().map(|()| value)
}

/// How many values may still be kept.
#[derive(Clone, Copy)]
struct Budget<'a>(&'a Cell<usize>);

impl<'de> DeserializeSeed<'de> for Budget<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, parser: D) -> Result<Value, D::Error> {
        let over = || de::Error::custom(format!("it has over the limit of {MAX_VALUES} values"));
        self.0.set(self.0.get().checked_sub(1).ok_or_else(over)?);
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Budget<'_> {
    type Value = Value;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("any JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        const LONG: usize = 10_000;
        let mut kept = Vec::new();
        while let Some(item) = items.next_element_seed(self)? {
            kept.push(item);
            if kept.len() == LONG && kept.iter().all(Value::is_number) {
                while items.next_element::<IgnoredAny>()?.is_some() {}
                self.0.set(self.0.get() + LONG);
                return Ok(Value::Array(Vec::new()));
            }
        }
        Ok(Value::Array(kept))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut kept = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            if SKIPPED.contains(&key.as_str()) {
                entries.next_value::<IgnoredAny>()?;
            } else {
                kept.insert(key, entries.next_value_seed(self)?);
            }
        }
        Ok(Value::Object(kept))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn ordinary_json_is_kept_whole_and_bulk_is_skipped_or_refused() {
        let ordinary = json!({ "a": [1, -2, 0.5, "x\n", null, true, { "b": [] }] });
        assert_eq!(parse(ordinary.to_string().as_bytes()).unwrap(), ordinary);
        assert!(parse(b"{} {}").is_err());
        let bulky = json!({ "ids": vec![7; 3 * MAX_VALUES], "logprobs": vec!["x"; 3 * MAX_VALUES], "text": "hi" });
        assert_eq!(parse(bulky.to_string().as_bytes()).unwrap(), json!({ "ids": [], "text": "hi" }));
        let refusal = parse(json!(vec![[0]; MAX_VALUES]).to_string().as_bytes()).unwrap_err();
        assert!(refusal.to_string().contains("over the limit of 100000 values"));
    }
}
