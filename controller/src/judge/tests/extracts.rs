//! Figures that a client prints are judged as valctl's own are.

use proptest::prelude::*;
use valctl_proto::event::{Exit, Process, Role};

use super::*;
use crate::model::DoubtKind;

/// What the lines that match `tps` gave, in one run of the client.
type Lines<'a> = &'a [f64];

fn started(process: u32, role: Role) -> Event {
    Event::ProcessStarted(Process {
        process,
        role,
        argv: Vec::new(),
        workdir: String::new(),
        env: Default::default(),
        unit: None,
        image: None,
    })
}

/// Each round has what the client printed against `a`, and against `b`.
fn judged(keys: &str, rounds: &[[Lines; 2]]) -> RunResult {
    let case = "[[case]]\nname = 'one'\nkind = 'command'\ncommand = 'client {{url}}'\nextract.tps = 'tps (.+)'";
    let variants = "[[variant]]\nname = 'a'\n[[variant]]\nname = 'b'";
    let mut story = Story::new(&format!("rounds = {}\n{variants}\n{case}\n{keys}", rounds.len()));
    for _ in rounds {
        story = story.replies(&[PARIS], &[PARIS]);
    }
    let mut evidence = Evidence::default();
    let mut printed = (1..).zip(rounds.iter().flatten());
    for mut event in story.events.clone() {
        if let Event::Sample(sample) = &mut event {
            let (process, lines) = printed.next().unwrap();
            let role = Role::Client { variant: sample.variant.clone(), case: sample.case.clone() };
            evidence.add(0, started(process, role), &story.plan);
            evidence.add(
                0,
                Event::ProcessEnded { process, exit: Exit { code: Some(0), ..Exit::default() } },
                &story.plan,
            );
            let facts = evidence.processes.get_mut(&process).unwrap();
            facts.extracted.set("tps", lines.last().copied());
            let range = crate::model::Series::from_iter(lines.iter().copied()).percentiles([0.0, 100.0]);
            facts.extracted_ranges.extend(range.filter(|[low, high]| low < high).map(|range| ("tps".into(), range)));
            sample.process = Some(process);
            sample.outputs.clear();
        }
        evidence.add(0, event, &story.plan);
    }
    story.judged_on(1, &evidence)
}

const GAIN: &str = "[[compare]]\nbaseline = 'a'\nmin.tps_ratio = 1.05";

#[test]
fn a_ratio_of_a_clients_figure_has_an_interval_over_rounds() {
    let check = |rounds: [f64; 4]| {
        let rounds = rounds.map(|tps| [tps]);
        judged(GAIN, &rounds.each_ref().map(|tps| [&[100.0][..], tps])).checks.remove(0)
    };
    let lucky = check([190.0, 80.0, 80.0, 80.0]);
    assert_eq!((lucky.outcome, lucky.doubt), (Verdict::Inconclusive, Some(DoubtKind::WideInterval)));
    assert_eq!(check([121.0, 119.0, 120.0, 122.0]).outcome, Verdict::Pass);
}

#[test]
fn lines_that_disagree_are_shown_and_the_last_does_not_pass_for_them_all() {
    let table: Lines = &[0.12, 0.11, 0.91];
    let run = judged("min.tps = 0.5", &[[table, table]]);
    assert_eq!((run.verdict, run.checks[0].doubt), (Some(Verdict::Inconclusive), Some(DoubtKind::LinesDisagree)));
    assert!(run.caveats[0].contains("give 0.110 to 0.910"), "{:?}", run.caveats);
    assert_eq!(judged("min.tps = 0.1", &[[table, table]]).verdict, Some(Verdict::Pass));
}

#[test]
fn a_client_that_prints_none_of_its_figures_has_shown_nothing() {
    assert_eq!(judged("", &[[&[1.0], &[]]]).verdict, Some(Verdict::Inconclusive));
    assert_eq!(judged("", &[[&[1.0], &[1.0]]]).verdict, Some(Verdict::Pass));
}

#[test]
fn a_log_that_lacks_a_part_prevents_a_pass_only_if_it_is_read() {
    let verdict = |role: Role, extracts: bool| {
        let mut story = story("").replies(&[PARIS; 2], &[PARIS; 2]);
        if extracts {
            story.plan.rules.variants.get_mut("a").unwrap().extract.insert("x".into(), "x (.+)".into());
        }
        let exit = Exit { code: Some(0), log_is_incomplete: true, ..Exit::default() };
        story.events.extend([started(1, role), Event::ProcessEnded { process: 1, exit }]);
        story.verdict()
    };
    assert_eq!(verdict(Role::Variant("a".into()), false), Verdict::Pass);
    assert_eq!(verdict(Role::Variant("a".into()), true), Verdict::Inconclusive);
    assert_eq!(verdict(Role::Client { variant: "a".into(), case: "one".into() }, false), Verdict::Inconclusive);
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    #[test]
    fn a_ratio_does_not_pass_if_another_of_the_candidates_lines_would_miss(
        baseline in 50.0..150.0f64,
        lines in prop::collection::vec(50.0..300.0f64, 1..4),
    ) {
        let passes = judged(GAIN, &[[&[baseline], &lines]]).verdict == Some(Verdict::Pass);
        prop_assert_eq!(passes, lines.iter().all(|tps| tps / baseline >= 1.05));
    }
}
