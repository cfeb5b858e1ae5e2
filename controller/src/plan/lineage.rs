//! What a variant inherits through `from`.

use serde_json::{Map, Value};

use super::raw;
use crate::document::At;

/// A variant after its ancestors, oldest first, each with its place in the file.
pub struct Lineage<'a>(pub Vec<(&'a raw::Variant, At)>);

impl<'a> Lineage<'a> {
    /// The youngest setting of a key.
    pub fn last<T>(&self, key: &str, get: impl Fn(&'a raw::Variant) -> &'a Option<T>) -> Option<(&'a T, At)> {
        self.0.iter().rev().find_map(|(variant, at)| get(variant).as_ref().map(|value| (value, at.at(key))))
    }

    /// From the youngest that brings a command or a `url` of its own, since that drops the `args` before it.
    pub fn since_command(&self) -> &[(&'a raw::Variant, At)] {
        &self.0[self
            .0
            .iter()
            .rposition(|(variant, _)| variant.run.is_some() || variant.command.is_some() || variant.url.is_some())
            .unwrap_or(0)..]
    }

    pub fn params(&self) -> Map<String, Value> {
        self.0.iter().flat_map(|(variant, _)| variant.params.clone()).collect()
    }

    pub fn own(&self) -> &(&'a raw::Variant, At) {
        self.0.last().expect("a lineage ends in its variant")
    }
}
