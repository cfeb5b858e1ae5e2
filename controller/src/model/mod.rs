//! Results as plain data. The judge makes them, the store keeps them, and the views show them.

mod answers;
pub mod availability;
mod case;
mod check;
mod comparison;
mod conformance;
mod doubt;
mod figures;
mod finding;
mod imported;
#[cfg(test)]
mod manual;
mod outline;
mod ranking;
mod results;
mod series;
mod speed;
mod turn;
pub mod upgrade;
mod verdict;

pub use answers::{Difference, Flip, Graded, GradedRow};
pub use case::{Cached, CaseResult, OutputResult, SampleResult, TextReplies};
pub use check::{Check, EARLIER_ROUNDS, IDENTICAL, Subject};
pub use comparison::{CaseComparison, Pair, Pairing};
pub use conformance::{RecallRow, TestOutcome, TestResult};
pub use doubt::{Doubt, DoubtKind, Effect};
pub use figures::{Figures, figure, figure_in, span};
pub use finding::{DistinctFinding, Finding, FindingKind, Severity, distinct_findings};
pub use imported::{Imported, ScorerFigures, ScorerQuestion, SendersView};
pub use outline::Outline;
pub use ranking::{RANKING, RankRow, Ranking};
pub use results::*;
pub use series::Series;
pub use speed::{Build, Change, Probe, Revision, Round, Searched};
pub use turn::{TurnComparison, TurnResult};
pub use verdict::{CaseReason, Cause, Reasons, Standing, Verdict};
