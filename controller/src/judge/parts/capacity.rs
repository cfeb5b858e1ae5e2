//! Judges a search: which probes were met, and the limits on the capacity that follows.

use valctl_proto::event::FailureKind;
use valctl_proto::job::{INPUT_TOKENS, OUTPUT_TOKENS};
use valctl_proto::metric;
use valctl_proto::search::{Bracket, SETTINGS, Search, Slo, is_enough};

use crate::judge::evidence::tally::Tally;
use crate::judge::figures::Figure;
use crate::judge::figures::batches::{Batch, Method};
use crate::model::{CaseResult, Check, Doubt, DoubtKind, Probe, Searched, Subject};
use crate::plan::{Bound, Limit};
use crate::text::brief;

/// The least share of the arrival rate that has to be served. Under it, replies outlast the probe, which then never
/// had as many in flight as that rate makes.
const LEAST_SERVED: f64 = 2.0 / 3.0;
/// How much longer the server may work than the arrivals took, once an unhurried reply's time is taken off.
const MOST_OVERRUN: f64 = 1.1;
/// For each figure that a param can raise: by what factor, and by how much, it has to grow to be more than noise.
const GROWTH: [(&str, f64, f64); 6] = [
    (metric::LATENCY_P50_S, 1.5, 0.02),
    (metric::VRAM_PEAK_MIB, 1.02, 0.0),
    (metric::SERVER_PEAK_MIB, 1.02, 0.0),
    (metric::OUTPUT_TOKENS_MEAN, 1.25, 0.0),
    (metric::AUDIO_MEAN_S, 1.25, 0.0),
    (metric::WALL_P50_S, 1.5, 0.5),
];

fn trouble(batch: &Batch) -> Option<String> {
    let lost = batch.facts.probe.as_ref()?.lost.as_ref();
    let failures = || batch.facts.listed.iter().filter_map(|listed| listed.failure.as_ref());
    Some(if failures().chain(lost).any(|failure| failure.kind == FailureKind::Oom) {
        "ran out of memory".into()
    } else if let Some(lost) = lost {
        format!("took the server down, which {}", brief(&lost.message, 120))
    } else {
        format!("had requests fail ({})", brief(&failures().next()?.message, 120))
    })
}

/// The probes that came to an end, held against today's `slo`.
pub fn searched(search: &Search, slo: &Slo, batches: &[Batch], method: &Method, has_rounds: bool) -> Searched {
    let probe = |batch: &Batch| {
        let facts = batch.facts.probe.as_ref().filter(|probe| probe.met_on_host.is_some())?;
        let tally = &batch.tally;
        let met =
            facts.lost.is_none() && !facts.fell_behind && batch.completed && is_enough(tally.within_slo, tally.sent());
        let unknown = || (tally.unknown_to_slo > 0).then(|| "had replies without the figures that `slo` names".into());
        let behind = || facts.fell_behind.then(|| "built up a growing queue".into());
        Some(Probe {
            value: facts.value,
            round: has_rounds.then_some(batch.round),
            met,
            succeeded: tally.succeeded,
            failed: tally.failed,
            trouble: if met { None } else { trouble(batch).or_else(unknown).or_else(behind) },
            metrics: method.figures_of(batch),
        })
    };
    let probes: Vec<Probe> = batches.iter().filter_map(probe).collect();
    Searched { key: search.key.clone(), slo: slo.clone(), bracket: Probe::bracket(&probes), probes, doubt: None }
}

/// Servers pass over a param that they do not know, and then no value of it is too high.
fn shows_an_effect(searched: &Searched) -> bool {
    let by_value = |a: &&Probe, b: &&Probe| a.value.total_cmp(&b.value);
    let Some(highest) = searched.probes.iter().max_by(by_value) else { return false };
    // An effect that ends early shows nothing of the values above it, so the highest probe is held against a near one.
    let well_below = searched.probes.iter().filter(|probe| 2.0 * probe.value <= highest.value).max_by(by_value);
    let lower = well_below.or(searched.probes.iter().min_by(by_value)).unwrap_or(highest);
    let has_grown = |&(name, factor, least): &(&str, f64, f64)| {
        let sides = lower.metrics.get(name).zip(highest.metrics.get(name));
        sides.is_some_and(|(before, after)| after > factor * before && after - before > least)
    };
    searched.bracket.missed.is_some() || GROWTH.iter().any(has_grown)
}

/// A server that shares its time among all requests can fall behind without a queue that shows.
fn falling_behind(searched: &Searched, tally: &Tally, result: &CaseResult) -> Option<Doubt> {
    let capacity = searched.bracket.met?;
    let served = result.metrics.get(metric::RPS)?;
    let sent = result.metrics.get(metric::SENT_RPS)?;
    let lighter = searched.probes.iter().filter(|probe| probe.value < capacity);
    let unhurried_s = lighter.filter_map(|probe| probe.metrics.get(metric::LATENCY_P95_S)).reduce(f64::min);
    let unhurried_s = unhurried_s.or(tally.worst(metric::LATENCY_S, Bound::Min).map(|fastest| fastest.value))?;
    let rounds = searched.probes.iter().filter(|probe| probe.value == capacity).count() as f64;
    let working_s = tally.succeeded as f64 / served - rounds * unhurried_s;
    let arriving_s = (tally.sent() as f64 - rounds) / sent;
    if served >= LEAST_SERVED * sent && working_s <= MOST_OVERRUN * arriving_s {
        return None;
    }
    let [served, sent] = [metric::RPS, metric::SENT_RPS].map(|name| result.metrics.shown(name));
    Some(DoubtKind::FallingBehind.because(format!("only {served} of {sent} requests a second were served")))
}

/// Adds the doubts that only a capacity has. It already has those of the probes at that capacity.
pub fn add_doubts(search: &Search, tally: &Tally, result: &mut CaseResult) {
    let Some(searched) = &result.search else { return };
    let key = search.key.as_str();
    let doubt = if [INPUT_TOKENS, OUTPUT_TOKENS].contains(&key) && tally.succeeded > 0 && tally.total(key).is_none() {
        Some(DoubtKind::UnprovenParam.because(format!("the server does not count `{key}`")))
    } else if result.completed && !SETTINGS.contains(&key) && !shows_an_effect(searched) {
        Some(
            DoubtKind::UnprovenParam
                .because(format!("`{key}` changed no figure at the top of its range, so the server may not read it")),
        )
    } else {
        falling_behind(searched, tally, result)
    };
    if let Some(doubt) = doubt {
        result.doubt(doubt);
    }
    let capacity = Figure::new(metric::CAPACITY, None).with_doubts(&result.doubts);
    if let Some(searched) = &mut result.search {
        searched.doubt = capacity.first_doubt().map(Doubt::text);
    }
}

/// Whether the host had nothing left to try in that round.
pub fn has_ended(search: &Search, batches: &[Batch], round: u32) -> bool {
    let probes = batches.iter().filter(|batch| batch.round == round).filter_map(|batch| batch.facts.probe.as_ref());
    let outcomes: Vec<(f64, bool)> = probes.filter_map(|probe| Some((probe.value, probe.met_on_host?))).collect();
    search.next(Bracket::of(&outcomes)).is_none()
}

/// The probes show only that the capacity is in a range. A limit inside that range is neither met nor missed.
pub fn check_limit(limit: &Limit, search: &Search, result: &CaseResult, subject: Subject) -> Check {
    let bracket = result.search.as_ref().map(|searched| searched.bracket).unwrap_or_default();
    let met = bracket.met.unwrap_or(0.0);
    let mut figure = Figure::of_case(result, metric::CAPACITY);
    // Further probes can only lower the lowest miss, so a search that did not end can already have failed.
    if limit.bound == Bound::Min && bracket.missed.is_some_and(|missed| missed <= limit.value) {
        figure.value = Some(met);
    }
    if search.next(bracket).is_some() || bracket.met.is_none() || bracket.missed.is_none() {
        let at_most = bracket.missed.map_or(f64::INFINITY, f64::next_down);
        figure.doubt(Doubt::from(DoubtKind::Unsettled).within([met, at_most]));
    }
    figure.check(limit, subject)
}

/// A search in which nothing was met, or whose probes cannot be trusted, has not shown a capacity.
pub fn check_without_a_limit(result: &CaseResult, subject: Subject) -> Option<Check> {
    let searched = result.search.as_ref()?;
    if !result.completed {
        return None;
    }
    let mut check = Check { subject, metric: metric::CAPACITY.into(), ..Check::default() };
    if searched.bracket.met.is_none() {
        check.add_note(searched.statement());
    } else {
        let doubt = Figure::of_case(result, metric::CAPACITY).first_doubt()?.clone();
        check.doubt = Some(doubt.kind);
        check.add_note(doubt.text());
    }
    Some(check)
}
