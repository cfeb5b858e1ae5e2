//! Rankings, with the host's part played here: it screens every variant, and drops the losers that it is told of.

use super::*;
use crate::model::Ranking;

/// A whole launch. `reply` gives each start's reply, from the variant's number and the round.
fn launch<'a>(variants: usize, limits: &str, mut reply: impl FnMut(usize, u32) -> Reply<'a>) -> RunResult {
    let tables: String = (0..variants).map(|number| format!("[[variant]]\nname = 'v{number}'\n")).collect();
    let case = "[[case]]\nname = 'one'\nkind = 'chat'\nprompts = ['Capital?']";
    let mut story = Story::new(&format!("{tables}{case}\n{limits}\n[rank]\nby = 'latency_p50_s'"));
    let mut losers = Vec::new();
    for round in 1..=story.plan.job.rounds {
        for number in (0..variants).filter(|number| !losers.contains(&format!("v{number}"))) {
            story = story.start(&format!("v{number}"), &[("one", &[reply(number, round)])], None);
        }
        if round == 1 {
            let so_far = Story { state: State::Running, ..story.clone() }.judged();
            losers = super::super::ranking::losers(&so_far, &story.plan);
            story.events.extend(losers.iter().map(|variant| Event::Dropped { variant: variant.clone() }));
        }
    }
    story.judged()
}

fn after(latency_s: f64) -> Reply<'static> {
    Ok(("Paris.", latency_s))
}

#[test]
fn a_lucky_first_figure_wins_nothing() {
    let run = launch(5, "", |variant, round| {
        after(if (variant, round) == (3, 1) { 0.1 } else { [9.0, 2.0, 3.0, 8.0, 7.0][variant] })
    });
    let ranking = run.ranking.unwrap();
    assert_eq!((ranking.winner.as_deref(), ranking.tied.len(), run.verdict), (Some("v1"), 0, Some(Verdict::Pass)));
    assert_eq!(Vec::from_iter(ranking.rows.iter().map(|row| &*row.variant)), ["v1", "v2", "v3", "v0", "v4"]);
    assert!((ranking.rows[0].ratio.unwrap() - 2.0 / 9.0).abs() < 1e-9);
}

#[test]
fn a_leader_that_goes_wrong_in_any_round_is_out() {
    let run = launch(3, "", |variant, round| {
        if (variant, round) == (1, 4) { Err(FailureKind::Http) } else { after([9.0, 1.0, 2.0][variant]) }
    });
    assert_eq!((run.ranking.unwrap().winner.as_deref(), run.verdict), (Some("v2"), Some(Verdict::Pass)));
}

#[test]
fn the_first_variant_does_not_win_by_default_over_one_that_was_never_started_again() {
    let run = launch(5, "max.latency_s = 10", |variant, round| match variant {
        1..=3 if round > 1 => after(20.0),
        _ => after([9.0, 1.0, 1.0, 1.0, 2.0][variant]),
    });
    assert_eq!(run.verdict, Some(Verdict::Inconclusive));
    assert!(run.why[0].contains("`v4` was not started again"), "{:?}", run.why);
}

/// 1,000 launches of 16 variants whose starts drift. Variant 9 is this many times as fast as the others.
fn simulated(speed: f64) -> Vec<Ranking> {
    let mut rng = fastrand::Rng::with_seed(30);
    let mut reply = |variant: usize, _| after(drift(&mut rng) / if variant == 9 { speed } else { 1.0 });
    (0..1000).map(|_| launch(16, "", &mut reply).ranking.unwrap()).collect()
}

#[test]
#[ignore = "judges 2,000 runs"]
fn among_equal_variants_a_sole_winner_is_rare() {
    let sole = simulated(1.0).iter().filter(|ranking| ranking.tied.is_empty()).count();
    println!("{sole} sole winners");
    assert!(sole <= 100, "{sole}");
}

#[test]
#[ignore = "judges 2,000 runs"]
fn a_much_better_variant_wins_or_ties() {
    let rankings = simulated(1.5);
    let leads = |ranking: &&Ranking| ranking.winner.iter().chain(&ranking.tied).any(|name| name == "v9");
    let led = rankings.iter().filter(leads).count();
    println!(
        "it led {led} times, {} of them alone",
        rankings.iter().filter(leads).filter(|ranking| ranking.tied.is_empty()).count()
    );
    assert!(led >= 900, "{led}");
}

#[test]
fn leaders_that_fall_far_behind_a_variant_with_one_start_do_not_pass() {
    let run = launch(5, "", |variant, round| after(if round == 1 { [2.0, 0.1, 0.1, 0.1, 0.5][variant] } else { 2.0 }));
    assert!(run.verdict == Some(Verdict::Inconclusive) && run.why[0].contains("`v4`"), "{:?}", run.why);
}

#[test]
fn a_limit_on_a_ratio_goes_by_the_fresh_rounds() {
    let limit = "[[compare]]\nbaseline = 'v0'\nmax.latency_ratio = 2";
    let run = launch(2, limit, |variant, round| after(if (variant, round) == (1, 1) { 0.1 } else { 1.0 }));
    assert_eq!((run.checks[0].value, run.checks[0].of), (Some(1.0), Some(4)));
}
