//! The git repository whose revisions a plan runs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::launch::Launch;
use crate::word::Word;

/// The revision of a command that names none. That is `HEAD` or, for `bisect`, the commit under test.
pub const UNPINNED: &str = "";
/// The most commits that `bisect` searches.
pub const MAX_HISTORY: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    /// A folder on the host, or a URL.
    pub repo: Word,
    pub build: Option<Launch>,
    /// The only secrets that a build gets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secret_env: Vec<String>,
    pub build_timeout_s: f64,
    /// A digest of all that goes into a build beside the commit. This and `commits` are set at launch.
    pub build_digest: String,
    /// The commit of each revision, as the plan writes it.
    pub commits: BTreeMap<String, Commit>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Commit {
    pub hash: String,
    pub subject: String,
    pub parents: Vec<String>,
    /// The user's clone is at this commit, and has uncommitted changes.
    pub lacks_changes: bool,
}

pub fn short(hash: &str) -> &str {
    hash.get(..9).unwrap_or(hash)
}

/// What logs call the checkout and build of a commit.
pub fn build_name(hash: &str) -> String {
    format!("build[{}]", short(hash))
}

/// Whether git would take it for one revision, and not for an option, a range or a mapping of references.
pub fn is_rev(text: &str) -> bool {
    let is_odd = |c: char| c.is_whitespace() || c.is_control() || ":*?[\\".contains(c);
    (1..=250).contains(&text.len())
        && !text.starts_with(['-', '+', '^'])
        && !text.contains("..")
        && !text.contains(is_odd)
}

/// Whether git takes this for a URL: `https://host/path`, or `host:path` with no slash before the colon.
pub fn is_url(repo: &str) -> bool {
    repo.split_once(':').is_some_and(|(before, _)| !before.contains('/'))
}
