//! A capacity is trusted no more than the probes behind it.

use proptest::prelude::*;
use valctl_proto::search::Bracket;

use super::*;
use crate::judge::comparisons::runs::RunComparison;
use crate::model::DoubtKind;

/// A search as the host would lead it. `serve` gives a request's latency from the probe's value and the request's time of
/// arrival, or nothing if it fails.
fn searched(keys: &str, serve: impl Fn(f64, f64) -> Option<f64>) -> Story {
    let mut story = Story::new(&format!(
        "[[variant]]\nname = 'a'\n[[case]]\nname = 'one'\nkind = 'chat'\nprompts = ['Hi']\n{keys}"
    ));
    let whole = story.plan.job.cases[0].clone();
    let search = whole.search.clone().unwrap();
    let mut probes = Vec::new();
    let mut events = Vec::new();
    while let Some(value) = search.next(Bracket::of(&probes)) {
        let case = search.probe(&whole, value);
        let arrivals = (0..case.count(1).unwrap()).map(|index| case.rate.map_or(0.0, |rate| index as f64 / rate));
        let timings = Vec::from_iter(arrivals.map(|arrival_s| (arrival_s, serve(value, arrival_s))));
        let replies =
            Vec::from_iter(timings.iter().map(|(_, time)| time.map(|time| ("Paris.", time)).ok_or(FailureKind::Http)));
        let met = replies.iter().all(Result::is_ok);
        probes.push((value, met));
        let last_s = timings.iter().map(|(arrival_s, time)| arrival_s + time.unwrap_or(0.0)).fold(0.001, f64::max);
        let sent = story.clone().start("a", &[("one", &replies)], None).events;
        for mut event in sent[2..sent.len() - 1].iter().cloned() {
            match &mut event {
                Event::CaseStarted { probe, .. } => *probe = Some(value),
                Event::Sample(sample) => {
                    sample.sent_us = (timings[sample.draw.seed as usize].0 * 1e6) as u64;
                    sample.scheduled_us = case.rate.map(|_| sample.sent_us);
                }
                Event::CaseEnded { wall_s, .. } => *wall_s = last_s,
                _ => {}
            }
            events.push(event);
        }
        let variant = "a".to_owned();
        let case = "one".to_owned();
        events.push(Event::ProbeEnded { variant, start: StartId(1), case, value, met, fell_behind: false, lost: None });
    }
    story = story.start("a", &[], None);
    story.events.splice(2..2, events);
    story
}

fn doubt(story: &Story) -> Option<DoubtKind> {
    let run = story.judged();
    assert_eq!(
        run.verdict == Some(Verdict::Pass),
        run.checks.iter().all(|check| check.doubt.is_none()),
        "{:?}",
        run.why
    );
    run.checks.first()?.doubt
}

#[test]
fn a_search_over_a_param_needs_a_sign_that_the_server_reads_it() {
    let keys = "search.steps = [1, 64]";
    assert_eq!(doubt(&searched(keys, |_, _| Some(0.1))), Some(DoubtKind::UnprovenParam));
    assert_eq!(doubt(&searched(keys, |steps, _| Some(0.1 * steps.min(8.0)))), Some(DoubtKind::UnprovenParam));
    assert_eq!(doubt(&searched(keys, |steps, _| Some(0.1 * steps))), None);
    assert_eq!(doubt(&searched(keys, |steps, _| (steps < 20.0).then_some(0.1))), None);
}

#[test]
fn a_rate_that_the_server_worked_off_only_afterwards_is_no_capacity() {
    // It serves ten a second, and shares its time so that every request ends at about the same late moment.
    let shared = |rate: f64, arrival_s: f64| Some(if rate <= 10.0 { 0.1 } else { rate - arrival_s });
    assert_eq!(doubt(&searched("search.rate = [1, 14]", shared)), Some(DoubtKind::FallingBehind));
    assert_eq!(doubt(&searched("search.rate = [1, 10]", shared)), None);
    assert_eq!(doubt(&searched("search.rate = [1, 14]", |_, _| Some(3.0))), None);
}

#[test]
fn each_length_can_be_searched_as_a_setting() {
    for key in ["input_tokens", "output_tokens"] {
        let prompts = if key == "input_tokens" { "" } else { "prompts = ['Hi']" };
        let plan = format!(
            "[[variant]]\nname = 'a'\n[[case]]\nname = 'one'\nkind = 'chat'\n{prompts}\nsearch.{key} = [8, 64]"
        );
        assert_eq!(Story::new(&plan).plan.job.cases[0].search.as_ref().unwrap().key, key);
    }
}

#[test]
fn two_searches_have_no_ratio() {
    let up_to = |most: f64| searched("search.concurrency = [1, 8]", |load, _| (load <= most).then_some(load)).judged();
    let known = Measurements::default();
    let whole = RunComparison::of(&Lookup::new(&known), &up_to(2.0), &up_to(5.0), valctl_media::Channels::Rgb);
    assert_eq!(whole.comparisons[0].figures.get(metric::LATENCY_RATIO), None);
}

proptest! {
    #![proptest_config(crate::seeded(50))]

    #[test]
    fn a_limit_on_capacity_passes_only_if_the_server_takes_that_much_uncached(
        capacity in 0..12u32,
        least in 1..12u32,
        is_cached in any::<bool>(),
    ) {
        let keys = format!("search.concurrency = [1, 8]\nmin.capacity = {least}");
        let story = searched(&keys, |load, _| (load <= capacity.into()).then_some(0.1)).each_sample("a", |sample| {
            sample.metrics.insert(metric::INPUT_TOKENS.into(), 100.0);
            sample.metrics.insert(metric::CACHED_TOKENS.into(), if is_cached { 99.0 } else { 0.0 });
        });
        let outcome = story.judged().checks[0].outcome;
        prop_assert_eq!(outcome == Verdict::Pass, least <= capacity.min(8) && !is_cached);
        prop_assert_eq!(outcome == Verdict::Fail, capacity < least && capacity < 8);
    }
}
