//! Holds a figure against a limit.

use crate::model::Figures;
use std::collections::BTreeMap;
use valctl_proto::metric;
use valctl_proto::metric::Aggregate;
use valctl_proto::metric::Sensitivity;

use crate::model::{CaseResult, Check, Subject, Verdict, VramDoubt};
use crate::plan::{Bound, Limit};

const UNDERLOADED: &str = "valctl sent less load than was asked for";
const SHORTENED: &str = "prompts or replies were shorter than was asked for";
const OF_WHOLE_CARDS: [&str; 3] = [metric::VRAM_PEAK_MIB, metric::VRAM_CARD_PEAK_MIB, metric::VRAM_RATIO];

/// A figure, and how far it can be trusted.
#[derive(Clone, Debug, Default)]
pub struct Measured {
    /// Infinite for the PSNR of equal pictures.
    pub value: Option<f64>,
    /// Why it is absent, or why it may not be the worst. A miss still counts.
    pub gap: Option<String>,
}

/// What went on while figures were taken.
#[derive(Clone, Debug, Default)]
pub struct Conditions {
    pub disturbed: bool,
    pub underloaded: bool,
    pub shortened: bool,
    pub vram_doubt: Option<VramDoubt>,
    /// The ratios whose two sides did different amounts of work.
    pub unequal: Vec<&'static str>,
}

impl Conditions {
    pub fn of<'a>(cases: impl IntoIterator<Item = &'a CaseResult>) -> Self {
        let mut conditions = Conditions::default();
        for case in cases {
            conditions.disturbed |= case.disturbed;
            conditions.underloaded |= case.underloaded;
            conditions.shortened |= case.shortened;
            conditions.vram_doubt = conditions.vram_doubt.or(case.vram_doubt);
        }
        conditions
    }

    /// Why the figure says nothing, whichever side of its limit it is on.
    pub fn spoil(&self, name: &str) -> Option<&'static str> {
        let sensitivity = metric::named(name).sensitivity;
        if self.disturbed && sensitivity.is_spoiled_by_a_disturbance() {
            Some("the host was disturbed meanwhile")
        } else if self.underloaded && sensitivity == Sensitivity::Time {
            Some(UNDERLOADED)
        } else if self.shortened && sensitivity == Sensitivity::Time {
            Some(SHORTENED)
        } else if self.unequal.contains(&name) {
            Some("the two sides did different amounts of work")
        } else {
            self.vram_doubt.filter(|_| OF_WHOLE_CARDS.contains(&name)).map(VramDoubt::text)
        }
    }

    /// Why the figure could have been worse.
    fn gap(&self, name: &str) -> Option<String> {
        let grows_with_load = || matches!(metric::named(name).sensitivity, Sensitivity::Memory | Sensitivity::Errors);
        let cause = self.underloaded.then_some(UNDERLOADED).or(self.shortened.then_some(SHORTENED));
        cause.filter(|_| grows_with_load()).map(String::from)
    }

    fn judge(&self, limit: &Limit, measured: Measured) -> (Verdict, Option<String>) {
        let gap = measured.gap.or_else(|| self.gap(&limit.metric));
        let Some(value) = measured.value else {
            return (Verdict::Inconclusive, Some(gap.unwrap_or_else(|| "not measured".into())));
        };
        if let Some(cause) = self.spoil(&limit.metric) {
            (Verdict::Inconclusive, Some(cause.to_owned()))
        } else if limit.is_missed_by(value) {
            (Verdict::Fail, None)
        } else if gap.is_some() {
            (Verdict::Inconclusive, gap)
        } else {
            (Verdict::Pass, value.is_infinite().then(|| "identical".into()))
        }
    }

    /// Of one sample or pair.
    pub fn verdict(&self, limit: &Limit, value: Option<f64>) -> Verdict {
        self.judge(limit, Measured { value, gap: None }).0
    }

    pub fn check(&self, limit: &Limit, subject: Subject, measured: Measured) -> Check {
        let value = measured.value.filter(|value| value.is_finite());
        let (outcome, note) = self.judge(limit, measured);
        Check {
            subject,
            metric: limit.metric.clone(),
            value,
            min: (limit.bound == Bound::Min).then_some(limit.value),
            max: (limit.bound == Bound::Max).then_some(limit.value),
            outcome,
            note,
            reason: limit.reason.clone(),
            until: limit.until,
            ..Check::default()
        }
    }
}

/// Gives a check on a pooled figure its interval, and says how much is behind it.
pub fn note_what_was_pooled(check: &mut Check, metrics: &Figures, intervals: &BTreeMap<String, [f64; 2]>) {
    let Aggregate::Pooled(counter) = metric::named(&check.metric).aggregate else { return };
    let Some(behind) = metrics.get(counter).filter(|_| check.value.is_some()) else { return };
    (check.interval, check.of) = (intervals.get(&check.metric).copied(), Some(behind as u64));
    let noun = if counter == metric::GRADED_ROWS { "row" } else { "position" };
    remark(check, format!("over {}", crate::text::count(behind as usize, noun)));
}

/// Adds to a check's note.
pub fn remark(check: &mut Check, text: String) {
    check.note = Some(check.note.take().map_or_else(|| text.clone(), |note| format!("{note}; {text}")));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(metric: &str, value: Option<f64>, gap: Option<&str>, conditions: &Conditions) -> Verdict {
        let limit = Limit { metric: metric.into(), bound: Bound::Max, value: 2.0, reason: None, until: None };
        conditions.check(&limit, Subject::default(), Measured { value, gap: gap.map(String::from) }).outcome
    }

    #[test]
    fn limits_are_inclusive_and_never_pass_without_trustworthy_data() {
        let (calm, disturbed) = (&Conditions::default(), &Conditions { disturbed: true, ..Conditions::default() });
        assert_eq!(outcome("latency_s", Some(2.0), None, calm), Verdict::Pass);
        assert_eq!(outcome("latency_s", Some(f64::NAN), None, calm), Verdict::Fail);
        assert_eq!(outcome("latency_s", None, None, calm), Verdict::Inconclusive);
        assert_eq!(outcome("latency_s", Some(1.0), Some("some lack it"), calm), Verdict::Inconclusive);
        assert_eq!(outcome("latency_s", Some(3.0), Some("some lack it"), calm), Verdict::Fail);
        assert_eq!(outcome("latency_s", Some(3.0), None, disturbed), Verdict::Inconclusive);
        assert_eq!(outcome("mse", Some(3.0), None, disturbed), Verdict::Fail);
    }

    #[test]
    fn under_too_little_load_times_say_nothing_and_memory_can_only_fail() {
        let light = &Conditions { underloaded: true, ..Conditions::default() };
        let outcomes = |metric| [1.0, 3.0].map(|value| outcome(metric, Some(value), None, light));
        assert_eq!(outcomes("latency_p95_s"), [Verdict::Inconclusive; 2]);
        assert_eq!(outcomes("vram_peak_mib"), [Verdict::Inconclusive, Verdict::Fail]);
        assert_eq!(outcomes("client_wait_p95_s"), [Verdict::Pass, Verdict::Fail]);
    }
}
