//! What a variant inherits through `from`.

use serde_json::{Map, Value};

use super::raw;
use crate::document::At;

/// A variant, with its place in the file.
#[derive(Clone)]
pub struct Member<'a> {
    pub variant: &'a raw::Variant,
    pub at: At,
}

/// A variant's ancestors, oldest first, and then the variant itself.
pub struct Lineage<'a> {
    pub members: Vec<Member<'a>>,
}

impl<'a> Lineage<'a> {
    pub fn new(parent: Option<&Self>, variant: &'a raw::Variant, at: At) -> Self {
        let mut members = parent.map(|parent| parent.members.clone()).unwrap_or_default();
        members.push(Member { variant, at });
        Lineage { members }
    }

    /// The youngest setting of a key, and where it is written.
    pub fn last<T>(&self, key: &str, get: impl Fn(&'a raw::Variant) -> &'a Option<T>) -> Option<(&'a T, At)> {
        for Member { variant, at } in self.members.iter().rev() {
            if let Some(value) = get(variant) {
                return Some((value, at.at(key)));
            }
        }
        None
    }

    /// The members from the youngest that has a command or a `url` of its own, since that drops the `args` before it.
    pub fn since_command(&self) -> &[Member<'a>] {
        let has_its_own = |Member { variant, .. }: &Member| {
            variant.run.is_some() || variant.command.is_some() || variant.url.is_some()
        };
        let first = self.members.iter().rposition(has_its_own).unwrap_or(0);
        &self.members[first..]
    }

    /// The member whose command or `url` the variant uses. If none has one, it is the oldest.
    pub fn founder(&self) -> &Member<'a> {
        &self.since_command()[0]
    }

    pub fn params(&self) -> Map<String, Value> {
        self.members.iter().flat_map(|member| member.variant.params.clone()).collect()
    }

    /// The variant itself.
    pub fn own(&self) -> &Member<'a> {
        self.members.last().expect("a lineage ends in its variant")
    }
}
