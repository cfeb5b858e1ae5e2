//! A figure with the doubts on it, and the one rule by which a figure is held against a limit.

use crate::model::{CaseResult, Check, Doubt, DoubtKind, Effect, Subject, Verdict};
use crate::plan::{Bound, Limit};

const EXPLAIN_AN_ABSENCE: [DoubtKind; 3] = [DoubtKind::Unfinished, DoubtKind::Incomplete, DoubtKind::OtherPrompts];

#[derive(Clone, Debug)]
pub struct Figure {
    metric: String,
    /// The value, which is infinite for the PSNR of equal pictures.
    pub value: Option<f64>,
    /// The 95% interval.
    pub interval: Option<[f64; 2]>,
    /// The doubts that bear on its metric.
    doubts: Vec<(Doubt, Effect)>,
}

impl Figure {
    pub fn new(metric: &str, value: Option<f64>) -> Self {
        Figure { metric: metric.to_owned(), value, interval: None, doubts: Vec::new() }
    }

    /// One of a case's figures, with the case's doubts.
    pub fn of_case(case: &CaseResult, metric: &str) -> Self {
        let mut figure = Figure::new(metric, case.metrics.get(metric)).with_doubts(&case.doubts);
        if !case.completed {
            figure.doubt(DoubtKind::Unfinished.because("the case did not run to its end"));
        } else if case.succeeded == 0 && case.failed > 0 {
            figure.doubt(DoubtKind::Incomplete.because("no sample succeeded"));
        }
        figure
    }

    /// The figure of a single sample or pair among those behind this one. What the whole leaves out is no doubt on it.
    pub fn of_one(&self, value: Option<f64>) -> Self {
        let voids = |(doubt, effect): &&(Doubt, Effect)| *effect == Effect::Voids && doubt.range.is_none();
        Figure { doubts: self.doubts.iter().filter(voids).cloned().collect(), ..Figure::new(&self.metric, value) }
    }

    /// Adds the doubt if it bears on this metric.
    pub fn doubt(&mut self, doubt: impl Into<Doubt>) {
        let doubt = doubt.into();
        if let Some(effect) = doubt.effect_on(&self.metric) {
            self.doubts.push((doubt, effect));
        }
    }

    pub fn with_doubts<'a>(mut self, doubts: impl IntoIterator<Item = &'a Doubt>) -> Self {
        for doubt in doubts {
            self.doubt(doubt.clone());
        }
        self
    }

    /// The candidate's figure over the baseline's, with the doubts of both. What flatters a baseline makes the ratio
    /// look worse, and the other way round, so any doubt on the baseline voids the ratio.
    pub fn ratio(metric: &str, candidate: &Figure, baseline: &Figure) -> Self {
        let ours = candidate.value.unwrap_or(f64::NAN);
        let theirs = baseline.value.unwrap_or(f64::NAN);
        // Between negative figures, the ratio would point the wrong way.
        let has_a_value = theirs > 0.0 && ours.is_finite();
        let mut ratio = Figure::new(metric, has_a_value.then(|| ours / theirs));
        for (doubt, effect) in &candidate.doubts {
            let range = doubt.range.map(|ends| ends.map(|end| end / theirs));
            ratio.doubts.push((Doubt { range, ..doubt.clone() }, *effect));
        }
        for (doubt, _) in &baseline.doubts {
            let range = doubt.range.map(|[low, high]| [ours / high, ours / low.max(f64::MIN_POSITIVE)]);
            let detail = Some(format!("for the baseline, {}", doubt.cause()));
            ratio.doubts.push((Doubt { range, detail, ..doubt.clone() }, Effect::Voids));
        }
        ratio
    }

    /// The first doubt that holds whatever the limit is.
    pub fn first_doubt(&self) -> Option<&Doubt> {
        self.doubts.iter().map(|(doubt, _)| doubt).find(|doubt| doubt.range.is_none())
    }

    /// The figure's verdict by the limit, with the doubt that leaves it open if one does.
    fn judge(&self, limit: &Limit) -> (Verdict, Option<&Doubt>) {
        let Some(value) = self.value else {
            let mut doubts = self.doubts.iter().map(|(doubt, _)| doubt);
            return (Verdict::Inconclusive, doubts.find(|doubt| EXPLAIN_AN_ABSENCE.contains(&doubt.kind)));
        };
        let is_missed = limit.is_missed_by(value);
        let leaves_it_open = |(doubt, effect): &&(Doubt, Effect)| {
            let is_in_range =
                doubt.range.is_none_or(|ends| ends.iter().any(|end| limit.is_missed_by(*end) != is_missed));
            let bears_on_it = match effect {
                Effect::Voids => true,
                Effect::Flatters => !is_missed,
                Effect::Understates => is_missed,
            };
            is_in_range && bears_on_it
        };
        let gravest = self.doubts.iter().filter(leaves_it_open).min_by_key(|(_, effect)| *effect != Effect::Voids);
        match gravest {
            Some((doubt, _)) => (Verdict::Inconclusive, Some(doubt)),
            None if is_missed => (Verdict::Fail, None),
            None => (Verdict::Pass, None),
        }
    }

    pub fn verdict(&self, limit: &Limit) -> Verdict {
        let (verdict, _) = self.judge(limit);
        verdict
    }

    pub fn check(&self, limit: &Limit, subject: Subject) -> Check {
        let (outcome, doubt) = self.judge(limit);
        let mut check = Check {
            subject,
            metric: limit.metric.clone(),
            value: self.value.filter(|value| value.is_finite()),
            interval: self.interval,
            min: (limit.bound == Bound::Min).then_some(limit.value),
            max: (limit.bound == Bound::Max).then_some(limit.value),
            outcome,
            doubt: doubt.map(|doubt| doubt.kind),
            note: doubt.map(Doubt::text),
            reason: limit.reason.clone(),
            until: limit.until,
            ..Check::default()
        };
        match self.value {
            None if doubt.is_none() => check.add_note("not measured"),
            Some(f64::INFINITY) if outcome == Verdict::Pass => check.add_note("identical"),
            _ => {}
        }
        check
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{select, subsequence};
    use valctl_proto::metric::{self, Aggregate};

    use super::*;

    fn at_most(metric: &str, value: f64) -> Limit {
        Limit { metric: metric.into(), bound: Bound::Max, value, reason: None, until: None }
    }

    /// Of a value within a maximum of 2, and of one over it.
    fn outcomes(metric: &str, doubt: impl Into<Doubt>) -> [Verdict; 2] {
        let doubts = [doubt.into()];
        [1.0, 3.0].map(|value| Figure::new(metric, Some(value)).with_doubts(&doubts).verdict(&at_most(metric, 2.0)))
    }

    #[test]
    fn limits_are_inclusive_and_never_pass_without_a_number() {
        let verdict = |value| Figure::new("latency_s", value).verdict(&at_most("latency_s", 2.0));
        assert_eq!(
            [Some(2.0), Some(f64::NAN), None].map(verdict),
            [Verdict::Pass, Verdict::Fail, Verdict::Inconclusive]
        );
    }

    #[test]
    fn a_doubt_voids_flatters_or_understates_only_the_metrics_of_its_row() {
        use Verdict::{Fail, Inconclusive, Pass};
        assert_eq!(outcomes("latency_p95_s", DoubtKind::TooLittleLoad), [Inconclusive, Inconclusive]);
        assert_eq!(outcomes("vram_peak_mib", DoubtKind::TooLittleLoad), [Inconclusive, Fail]);
        assert_eq!(outcomes("client_wait_p95_s", DoubtKind::TooLittleLoad), [Pass, Fail]);
        assert_eq!(outcomes("latency_p95_s", DoubtKind::BusyClient), [Pass, Inconclusive]);
        assert_eq!(outcomes("mse", DoubtKind::Disturbed), [Pass, Fail]);
        assert_eq!(outcomes("vram_peak_mib", DoubtKind::BusyHost), [Pass, Fail]);
        let of_ttft = Doubt::from(DoubtKind::Incomplete).only_on("ttft_s");
        assert_eq!(outcomes("ttft_p50_s", of_ttft.clone()), [Inconclusive, Fail]);
        assert_eq!(outcomes("latency_p50_s", of_ttft), [Pass, Fail]);
    }

    #[test]
    fn a_doubt_with_a_range_bears_only_on_a_limit_inside_it() {
        let verdicts = |range| outcomes("latency_s", Doubt::from(DoubtKind::WideInterval).within(range));
        assert_eq!(verdicts([0.5, 3.5]), [Verdict::Inconclusive; 2]);
        assert_eq!((verdicts([0.5, 1.5])[0], verdicts([2.5, 3.5])[1]), (Verdict::Pass, Verdict::Fail));
    }

    proptest! {
        #![proptest_config(crate::seeded(1000))]

        #[test]
        fn a_ratio_is_never_more_trusted_than_its_sides(
            ratio in select(Vec::from_iter(metric::all().iter().filter(|row| matches!(row.aggregate, Aggregate::RatioOf(_))))),
            values in [0.1..10.0, 0.1..10.0f64],
            kinds in [subsequence(DoubtKind::ALL, 0..3), subsequence(DoubtKind::ALL, 0..3)],
        ) {
            let Aggregate::RatioOf(of) = ratio.aggregate else { unreachable!() };
            let [ours, theirs] = [0, 1].map(|side| {
                let doubts = Vec::from_iter(kinds[side].iter().map(|kind| Doubt::from(*kind)));
                Figure::new(of, Some(values[side])).with_doubts(&doubts)
            });
            let both = Figure::ratio(&ratio.name, &ours, &theirs);
            // One limit that every value meets, and one that none does.
            for most in [1e9, 0.0] {
                let is_open = |figure: &Figure| figure.verdict(&at_most(of, most)) == Verdict::Inconclusive;
                prop_assert!(is_open(&both) || !(is_open(&ours) || is_open(&theirs)));
            }
        }
    }
}
