//! Holds a figure against a limit.

use crate::plan::{Bound, Limit, metric};
use crate::results::{Check, Subject, Verdict};

/// A figure, and how far it can be trusted.
#[derive(Clone, Debug, Default)]
pub struct Measured {
    /// Infinite for the PSNR of equal pictures.
    pub value: Option<f64>,
    /// Why it is absent, or why it may not be the worst.
    pub gap: Option<String>,
    pub disturbed: bool,
}

pub fn check(limit: &Limit, subject: Subject, measured: Measured) -> Check {
    let within = |value: f64| if limit.bound == Bound::Min { value >= limit.value } else { value <= limit.value };
    let (outcome, note) = match measured {
        Measured { value: None, gap, .. } => {
            (Verdict::Inconclusive, Some(gap.unwrap_or_else(|| "not measured".into())))
        }
        Measured { disturbed: true, .. } if metric::is_time_or_memory(&limit.metric) => {
            (Verdict::Inconclusive, Some("the host was disturbed meanwhile".into()))
        }
        Measured { value: Some(value), .. } if !within(value) => (Verdict::Fail, None),
        Measured { gap: Some(gap), .. } => (Verdict::Inconclusive, Some(gap)),
        Measured { value, .. } => {
            (Verdict::Pass, value.filter(|value| value.is_infinite()).map(|_| "identical".into()))
        }
    };
    Check {
        subject,
        baseline: None,
        metric: limit.metric.clone(),
        value: measured.value.filter(|value| value.is_finite()),
        min: (limit.bound == Bound::Min).then_some(limit.value),
        max: (limit.bound == Bound::Max).then_some(limit.value),
        outcome,
        note,
        reason: limit.reason.clone(),
        until: limit.until,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_are_inclusive_and_never_pass_without_trustworthy_data() {
        let outcome = |metric: &str, value, gap: Option<&str>, disturbed| {
            let limit = Limit { metric: metric.into(), bound: Bound::Max, value: 2.0, reason: None, until: None };
            check(&limit, Subject::default(), Measured { value, gap: gap.map(String::from), disturbed }).outcome
        };
        assert_eq!(outcome("latency_s", Some(2.0), None, false), Verdict::Pass);
        assert_eq!(outcome("latency_s", Some(f64::NAN), None, false), Verdict::Fail);
        assert_eq!(outcome("latency_s", None, None, false), Verdict::Inconclusive);
        assert_eq!(outcome("latency_s", Some(1.0), Some("some lack it"), false), Verdict::Inconclusive);
        assert_eq!(outcome("latency_s", Some(3.0), Some("some lack it"), false), Verdict::Fail);
        assert_eq!(outcome("latency_s", Some(3.0), None, true), Verdict::Inconclusive);
        assert_eq!(outcome("mse", Some(3.0), None, true), Verdict::Fail);
    }
}
