//! Which software a run found on its host.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::launch::Place;
use crate::word::Word;

/// Where to look. Repositories and snapshots are keyed by the plan's spelling of their path.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SoftwareQuery {
    /// The plan's own place first, then any other that a variant uses.
    pub places: Vec<Place>,
    pub repos: BTreeMap<String, Word>,
    pub snapshots: BTreeMap<String, Word>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Software {
    pub pythons: Vec<Python>,
    pub repos: BTreeMap<String, Repo>,
    pub snapshots: BTreeMap<String, Snapshot>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Python {
    /// As the plan spells it; absent for the interpreter on the PATH.
    pub venv: Option<String>,
    pub version: Option<String>,
    /// Keyed by [`package_key`].
    pub packages: BTreeMap<String, Package>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Package {
    pub version: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub editable: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub dirty: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Repo {
    pub commit: Option<String>,
    pub origin: Option<String>,
    /// Whether tracked files differ from the commit.
    pub dirty: Option<bool>,
    pub error: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    /// Files whose content matches the digest that names their blob.
    pub verified: u32,
    pub bytes: u64,
    /// Of the verified files, those that had to be read because the cache did not know them.
    pub hashed: u32,
    pub mismatched: Vec<String>,
    /// Files that name no digest, or whose blob is gone.
    pub unverifiable: Vec<String>,
    pub error: Option<String>,
}

/// A package name as Python's packaging compares it: lower case, with each run of `-`, `_` and `.` as one dash.
pub fn package_key(name: &str) -> String {
    let lower = name.trim().to_lowercase();
    lower.split(['-', '_', '.']).filter(|part| !part.is_empty()).collect::<Vec<_>>().join("-")
}
