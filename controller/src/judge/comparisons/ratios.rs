//! The ratios of a case's figures to its baseline's, each with the doubts of both sides.

use valctl_proto::job::Kind;
use valctl_proto::metric::{self, Aggregate, Sensitivity};

use super::rounds::Estimate;
use crate::judge::figures::Figure;
use crate::model::{CaseResult, Change, Check, Doubt, DoubtKind, Subject};
use crate::plan::{Limit, ratio_of};
use crate::text::count;

/// How far the times of two starts of one server can be apart.
pub const DRIFT: f64 = 0.1;

/// How often the sides were started.
#[derive(Clone, Copy)]
pub enum Starts {
    /// Once, which nobody has said is enough.
    OneByDefault,
    One,
    /// `paired` sides ran in turns, in one run.
    Rounds {
        /// The first round that counts.
        first: u32,
        planned: usize,
        paired: bool,
    },
}

pub struct Ratio {
    pub name: String,
    /// The metric whose ratio it is.
    pub of: String,
    pub figure: Figure,
    estimate: Option<Estimate>,
    starts: Starts,
}

/// Each ratio's name, with that of the case's figure behind it.
fn names(ours: &CaseResult, theirs: &CaseResult) -> Vec<(String, String)> {
    let mut names = Vec::new();
    for row in metric::all() {
        if let Aggregate::RatioOf(of) = row.aggregate {
            names.push((row.name.to_string(), of.to_owned()));
        }
    }
    if ours.kind == Some(Kind::Command) {
        let own = ours.metrics.iter().map(|(name, _)| name).filter(|name| metric::find(name).is_none());
        for mean in own.filter(|mean| theirs.metrics.get(mean).is_some()) {
            names.extend(mean.strip_suffix("_mean").map(|name| (ratio_of(name), mean.to_owned())));
        }
    }
    names
}

/// Every ratio that has a value. A search has none, as its figures are those of the load that it happened to end at.
pub fn between(ours: &CaseResult, theirs: &CaseResult, starts: Starts) -> Vec<Ratio> {
    if ours.search.is_some() || theirs.search.is_some() {
        return Vec::new();
    }
    let mut ratios = Vec::new();
    for (name, of) in names(ours, theirs) {
        let mut figure = Figure::ratio(&name, &Figure::of_case(ours, &of), &Figure::of_case(theirs, &of));
        if figure.value.is_none() {
            continue;
        }
        let is_paired = matches!(starts, Starts::Rounds { paired: true, .. });
        let first_round = if let Starts::Rounds { first, .. } = starts { first } else { 0 };
        let estimate = Estimate::of(&of, ours, theirs, is_paired, first_round);
        if let Starts::Rounds { planned, .. } = starts {
            let rounds = estimate.as_ref().map_or(0, |estimate| estimate.rounds);
            // Stopping as soon as the figures look decided would decide too often.
            if rounds < planned {
                figure.doubt(DoubtKind::FewRounds.because(format!("only {rounds} of {planned} rounds have it")));
            }
            if let Some(estimate) = &estimate {
                figure.value = Some(estimate.value());
                figure.interval = estimate.interval();
            }
        }
        let of = if metric::find(&of).is_some() { &of } else { of.trim_end_matches("_mean") }.to_owned();
        ratios.push(Ratio { name, of, figure, estimate, starts });
    }
    ratios
}

impl Ratio {
    pub fn change(&self) -> Option<Change> {
        let estimate = self.estimate.as_ref()?;
        Some(Change {
            metric: self.of.clone(),
            before: estimate.before,
            after: estimate.after,
            interval: estimate.interval(),
            rounds: estimate.rounds,
            doubt: self.figure.first_doubt().map(|doubt| doubt.cause().to_owned()),
        })
    }

    pub fn check(&self, limit: &Limit, subject: Subject) -> Check {
        let mut figure = self.figure.clone();
        let is_a_time = metric::named(&self.name).sensitivity == Sensitivity::Time;
        match (self.starts, &self.estimate, figure.value) {
            (Starts::OneByDefault, _, Some(value)) if is_a_time => {
                let range = [value / (1.0 + DRIFT), value / (1.0 - DRIFT)];
                figure.doubt(Doubt::from(DoubtKind::OneStart).within(range));
                figure.check(limit, subject)
            }
            (Starts::Rounds { .. }, Some(estimate), _) => {
                let mut check = figure.with_doubts(&estimate.doubt(limit.value)).check(limit, subject);
                check.of = Some(estimate.rounds as u64);
                if check.doubt.is_none() {
                    check.add_note(format!("over {}", count(estimate.rounds, "round")));
                }
                check
            }
            _ => figure.check(limit, subject),
        }
    }
}
