//! What valctl looks for unasked, and what each kind means for a verdict.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Subject, Verdict, name_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    Undecodable,
    WrongSize,
    MissingOutputs,
    Transparent,
    Blank,
    NotInspected,
    Diverged,
    BadBaseline,
    SeedIgnored,
    Nondeterministic,
    InertVariant,
    GpuUnused,
    VramLeaked,
    Disturbed,
    PinDrift,
    BaselineDiffers,
    ClientBottleneck,
    LimitExpired,
    Malformed,
    NoAnswer,
    CacheHits,
    UnequalWork,
}

impl FindingKind {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    pub fn name(self) -> String {
        name_of(self)
    }

    /// The best verdict that its subject can have. A new kind has to be listed here, or nothing compiles.
    pub fn best_verdict(self) -> Verdict {
        use FindingKind::*;
        match self {
            Undecodable | WrongSize | MissingOutputs | Transparent | Blank | Malformed | NoAnswer => Verdict::Fail,
            NotInspected | Diverged | BadBaseline => Verdict::Inconclusive,
            SeedIgnored | Nondeterministic | InertVariant | GpuUnused | VramLeaked | Disturbed | PinDrift
            | BaselineDiffers | ClientBottleneck | LimitExpired | CacheHits | UnequalWork => Verdict::Pass,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Fail,
    Warn,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    #[serde(flatten)]
    pub subject: Subject,
    /// The file, for `inspect` and `compare`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<PathBuf>,
    pub kind: FindingKind,
    pub severity: Severity,
    pub waived: Option<String>,
    pub message: String,
}

impl Finding {
    pub fn new(subject: Subject, kind: FindingKind, message: impl Into<String>) -> Self {
        let severity = if kind.best_verdict() == Verdict::Fail { Severity::Fail } else { Severity::Warn };
        Finding { subject, path: None, kind, severity, waived: None, message: message.into() }
    }

    /// One whose subject the caller fills in.
    pub fn of(kind: FindingKind, message: impl Into<String>) -> Self {
        Finding::new(Subject::default(), kind, message)
    }

    pub fn fails(&self) -> bool {
        self.severity == Severity::Fail && self.waived.is_none()
    }
}
