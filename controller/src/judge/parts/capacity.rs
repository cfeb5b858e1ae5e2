//! Judges a search: which probes were met, and the limits on the capacity that follows.

use valctl_proto::event::FailureKind;
use valctl_proto::job::{INPUT_TOKENS, OUTPUT_TOKENS};
use valctl_proto::metric;
use valctl_proto::search::{Bracket, SETTINGS, Search, Slo, is_enough};

use crate::judge::evidence::tally::Tally;
use crate::judge::figures::limits::{Conditions, Measured, remark};
use crate::judge::figures::sendings::{Method, Sending};
use crate::model::{CaseResult, Check, Probe, Searched, Subject, Verdict};
use crate::plan::{Bound, Limit};
use crate::text::brief;

/// Of the arrival rate. Under it, the server is overloaded or its replies outlast the probe, and a probe cannot tell which.
const LEAST_SERVED: f64 = 2.0 / 3.0;

fn trouble(sending: &Sending) -> Option<String> {
    let lost = sending.facts.probe.as_ref()?.lost.as_ref();
    let failures = || sending.facts.listed.iter().filter_map(|listed| listed.failure.as_ref());
    Some(if failures().chain(lost).any(|failure| failure.kind == FailureKind::Oom) {
        "ran out of memory".into()
    } else if let Some(lost) = lost {
        format!("took the server down, which {}", brief(&lost.message, 120))
    } else {
        format!("had requests fail ({})", brief(&failures().next()?.message, 120))
    })
}

/// The probes that came to an end, held against today's `slo`.
pub fn searched(search: &Search, slo: &Slo, sendings: &[Sending], method: &Method, has_rounds: bool) -> Searched {
    let probe = |sending: &Sending| {
        let (facts, tally) =
            (sending.facts.probe.as_ref().filter(|probe| probe.met_on_host.is_some())?, &sending.tally);
        let met = facts.lost.is_none()
            && !facts.fell_behind
            && sending.completed
            && is_enough(tally.within_slo, tally.sent());
        let unknown = || (tally.unknown_to_slo > 0).then(|| "had replies without the figures that `slo` names".into());
        let behind = || facts.fell_behind.then(|| "built up a growing queue".into());
        Some(Probe {
            value: facts.value,
            round: has_rounds.then_some(sending.round),
            met,
            succeeded: tally.succeeded,
            failed: tally.failed,
            trouble: trouble(sending).or_else(unknown).or_else(behind).filter(|_| !met),
            metrics: method.figures_of(sending),
        })
    };
    let probes: Vec<Probe> = sendings.iter().filter_map(probe).collect();
    Searched { key: search.key.clone(), slo: slo.clone(), bracket: Probe::bracket(&probes), probes, doubt: None }
}

/// Gives a search the reason, if there is one, why its probes were not what they are called.
pub fn note_doubt(search: &Search, tally: &Tally, result: &mut CaseResult) {
    let is_over_a_length = [INPUT_TOKENS, OUTPUT_TOKENS].contains(&search.key.as_str());
    let was_met = result.search.as_ref().is_some_and(|searched| searched.bracket.met.is_some());
    let rates = result.metrics.get(metric::RPS).zip(result.metrics.get(metric::SENT_RPS));
    let doubt = if let Some(cause) = Conditions::of([&*result]).spoil(metric::CAPACITY) {
        Some(cause.to_owned())
    } else if is_over_a_length && tally.succeeded > 0 && tally.total(&search.key).is_none() {
        Some(format!("the server does not count `{}`", search.key))
    } else if was_met && rates.is_some_and(|(served, sent)| served < LEAST_SERVED * sent) {
        let [served, sent] = [metric::RPS, metric::SENT_RPS].map(|name| result.metrics.shown(name));
        Some(format!("only {served} of {sent} requests a second were served; a longer `duration` would tell why"))
    } else {
        None
    };
    if let Some(searched) = &mut result.search {
        searched.doubt = doubt;
    }
}

/// Servers pass over a param that they do not know, and then no value of it is too high.
pub fn unproven_param(search: &Search, result: &CaseResult) -> Option<String> {
    let has_missed = result.search.as_ref()?.bracket.missed.is_some();
    (result.completed && !has_missed && !SETTINGS.contains(&search.key.as_str()))
        .then(|| format!("`{}` was sent as a param and no probe missed, so check that the server reads it", search.key))
}

/// Whether the host had nothing left to try in that round.
pub fn has_ended(search: &Search, sendings: &[Sending], round: u32) -> bool {
    let probes =
        sendings.iter().filter(|sending| sending.round == round).filter_map(|sending| sending.facts.probe.as_ref());
    let outcomes: Vec<(f64, bool)> = probes.filter_map(|probe| Some((probe.value, probe.met_on_host?))).collect();
    search.next(Bracket::of(&outcomes)).is_none()
}

/// The probes show only that the capacity is in a range. A limit inside that range is neither met nor missed.
pub fn check_limit(limit: &Limit, search: &Search, result: &CaseResult, subject: Subject) -> Check {
    let gap = (!result.completed).then(|| "the search did not run to its end".to_owned());
    let bracket = result.search.as_ref().map(|searched| searched.bracket).unwrap_or_default();
    // Further probes can only lower the lowest miss.
    let is_lost = limit.bound == Bound::Min && bracket.missed.is_some_and(|missed| missed <= limit.value);
    let value = result.metrics.get(metric::CAPACITY).or(is_lost.then_some(bracket.met.unwrap_or(0.0)));
    let mut check = Conditions::default().check(limit, subject, Measured { value, gap });
    if let Some(doubt) = result.search.as_ref().and_then(|searched| searched.doubt.clone()) {
        return Check { outcome: Verdict::Inconclusive, note: Some(doubt), ..check };
    }
    let is_open_above = search.next(bracket).is_some() || bracket.met.zip(bracket.missed).is_none();
    let could_reach_it = is_open_above && bracket.missed.is_none_or(|missed| missed > limit.value);
    let rests_on_the_top = if limit.bound == Bound::Min { Verdict::Fail } else { Verdict::Pass };
    if could_reach_it && check.outcome == rests_on_the_top {
        check.outcome = Verdict::Inconclusive;
        remark(&mut check, "no probe settles this; widen the `search`, or launch again".into());
    }
    check
}

/// A search in which nothing was met, or whose probes cannot be trusted, has not shown a capacity.
pub fn doubt(result: &CaseResult, subject: Subject) -> Option<Check> {
    let searched = result.search.as_ref().filter(|_| result.completed)?;
    let note = match searched.bracket.met {
        None => searched.statement(),
        Some(_) => searched.doubt.clone()?,
    };
    Some(Check { subject, metric: metric::CAPACITY.into(), note: Some(note), ..Check::default() })
}
