//! The judged tests of a `conformance` case.

use serde::{Deserialize, Serialize};
pub use valctl_conformance::{RecallRow, TestOutcome};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TestResult {
    pub name: String,
    pub outcome: TestOutcome,
    /// That of a failure has the request, what was expected and what came.
    pub message: String,
    /// The ids of the case's samples that it rests on.
    pub samples: Vec<u64>,
    /// The one that the message of a failure quotes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_sample: Option<u64>,
}
