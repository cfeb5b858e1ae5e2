//! Ratios over rounds: how often they raise a false alarm, and what they say when they cannot tell.

use super::*;

const GATE: &str = "[[compare]]\nbaseline = 'a'\nmax.latency_ratio = 1.03";

/// A round for each pair of latencies, the baseline's first.
fn with_rounds(planned: u32, latencies: &[[f64; 2]]) -> Story {
    let mut story = story(GATE);
    story.plan.job.rounds = planned;
    for [a, b] in latencies {
        story = story.replies(&[Ok(("Paris.", *a)); 2], &[Ok(("Paris.", *b)); 2]);
    }
    story
}

/// The check of each of 1,000 launches, in which every start drifts.
fn simulated(rounds: usize, slowdown: f64) -> Vec<Check> {
    let mut rng = fastrand::Rng::with_seed(16);
    let mut drift = || drift(&mut rng);
    let launch = |_| {
        let latencies = Vec::from_iter((0..rounds).map(|_| [drift(), slowdown * drift()]));
        with_rounds(rounds as u32, &latencies).judged().checks.remove(0)
    };
    (0..1000).map(launch).collect()
}

fn failures(checks: &[Check]) -> usize {
    checks.iter().filter(|check| check.outcome == Verdict::Fail).count()
}

#[test]
#[ignore = "judges 2,000 runs"]
fn equal_variants_that_drift_rarely_fail_and_their_interval_covers_one() {
    for rounds in [2, 4] {
        let checks = simulated(rounds, 1.0);
        let covered = checks.iter().filter(|check| check.interval.is_some_and(|[low, high]| low <= 1.0 && 1.0 <= high));
        let failed = failures(&checks);
        let covered = covered.count();
        println!("{rounds} rounds: {failed} failed, {covered} covered 1");
        assert!(failed <= 50 && covered >= 930);
    }
}

#[test]
#[ignore = "judges 1,000 runs"]
fn a_true_slowdown_fails_at_four_rounds() {
    let failed = failures(&simulated(4, 1.6));
    println!("{failed} failed");
    assert!(failed >= 900);
}

#[test]
fn the_interval_is_students_over_the_log_ratios_and_decides_the_outcome() {
    let check = |latencies: [f64; 4]| with_rounds(4, &latencies.map(|b| [1.0, b])).judged().checks.remove(0);
    let spanning = check([1.0, 1.1, 1.2, 1.3]);
    // exp(mean ± 3.182 s / 2), as scipy.stats.t.interval gives it.
    let [low, high] = spanning.interval.unwrap();
    assert!((low - 0.9563).abs() < 0.002 && (high - 1.3698).abs() < 0.002, "{low} {high}");
    assert_eq!(spanning.outcome, Verdict::Inconclusive);
    assert_eq!(spanning.note.unwrap(), "the interval spans the limit; about 7 rounds would settle it");
    assert_eq!(check([0.99, 1.0, 1.01, 1.0]).outcome, Verdict::Pass);
    assert_eq!(check([1.09, 1.1, 1.11, 1.1]).outcome, Verdict::Fail);
}

#[test]
fn drift_that_both_sides_of_a_round_share_cancels_out() {
    assert_eq!(with_rounds(3, &[[1.0; 2], [2.0; 2], [4.0; 2]]).verdict(), Verdict::Pass);
}

#[test]
fn fewer_rounds_than_planned_settle_nothing() {
    for latency in [0.5, 2.0] {
        assert_eq!(with_rounds(4, &[[1.0, latency]; 3]).verdict(), Verdict::Inconclusive);
    }
}

#[test]
fn a_fault_in_any_round_fails_the_run() {
    let story = with_rounds(2, &[]).replies(&[PARIS; 2], &[PARIS, Ok(("", 1.0))]).replies(&[PARIS; 2], &[PARIS; 2]);
    let run = story.judged();
    assert_eq!(run.verdict, Some(Verdict::Fail));
    assert_eq!(Vec::from_iter(run.variants[1].cases[0].samples.iter().flat_map(|sample| sample.round)), [1, 1, 2, 2]);
}

#[test]
fn the_start_that_is_charted_is_the_one_with_the_most_vram() {
    let mut story = with_rounds(3, &[[1.0, 1.0]; 3]);
    let mut began_s = Vec::new();
    for (t_us, event) in story.events.iter_mut().enumerate() {
        match event {
            Event::VariantStarted { variant, .. } if variant == "b" => began_s.push(t_us as f64 / 1e6),
            Event::VariantEnded { metrics, .. } => {
                metrics.insert(metric::VRAM_PEAK_MIB.into(), if began_s.len() == 2 { 24000.0 } else { 900.0 });
            }
            _ => {}
        }
    }
    assert_eq!(story.judged().variants[1].started_s, Some(began_s[1]));
}
