//! What a test comes to.

use serde::{Deserialize, Serialize};

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum TestOutcome {
    /// The path was shown to run, and was right.
    Pass,
    /// The server refused it, or ignored an optional part.
    Unsupported,
    /// The model was too weak for the control, or the path was not shown to run.
    Undecided,
    /// It was wrong, where its control was right.
    Fail,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Conclusion {
    pub outcome: TestOutcome,
    pub message: String,
    /// The sample that shows a failure.
    pub failed_sample: Option<u64>,
}

impl Conclusion {
    pub(crate) fn pass(message: String) -> Self {
        Conclusion { outcome: TestOutcome::Pass, message, failed_sample: None }
    }
}

/// The message of a pass, or the conclusion of a test that did not pass. So `?` ends a test at its first shortfall.
pub type Judged<T = String> = Result<T, Conclusion>;

pub fn undecided<T>(message: impl Into<String>) -> Judged<T> {
    Err(Conclusion { outcome: TestOutcome::Undecided, message: message.into(), failed_sample: None })
}

pub fn unsupported<T>(message: impl Into<String>) -> Judged<T> {
    Err(Conclusion { outcome: TestOutcome::Unsupported, message: message.into(), failed_sample: None })
}
