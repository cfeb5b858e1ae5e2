//! What holds for any evidence.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::*;
use crate::judge::runs::combine;
use crate::view::page::{self, Prose};
use crate::view::report::Draft;
use crate::view::{csv, junit, summary};

fn maybe(line: &'static str) -> impl Strategy<Value = &'static str> {
    prop_oneof![2 => Just(""), 1 => Just(line)]
}

fn any_plan() -> impl Strategy<Value = Story> {
    let limits = || {
        ["allow_failure = ['http']\n", "max.latency_s = 1.95\n", "max.latency_p50_s = 1.9\n", "max.error_rate = 0\n"]
            .map(maybe)
    };
    let compare = ["expect = 'same'\n", "max.latency_ratio = 1.6\n"].map(maybe);
    (maybe("allow_failure = ['crash']\n"), limits(), limits(), compare).prop_map(|(allow, one, two, compare)| {
        let mut text = format!("[[variant]]\nname = 'a'\n[[variant]]\nname = 'b'\n{allow}");
        for (name, limits) in [("one", one), ("two", two)] {
            text += &format!("[[case]]\nname = '{name}'\nkind = 'chat'\nprompts = ['{name}']\nseeds = [0, 1, 2]\n");
            text += &limits.concat();
        }
        Story::new(&format!("{text}[[compare]]\nbaseline = 'a'\n{}", compare.concat()))
    })
}

/// The replies to both cases, and how many cases the server lived through.
type Start = ([[Reply<'static>; 3]; 2], usize);

fn any_starts() -> impl Strategy<Value = [Start; 2]> {
    let text = prop_oneof![48 => Just("Paris."), 1 => Just("Rome."), 1 => Just("")];
    let reply = prop_oneof![24 => (text, 1.0..2.0).prop_map(Ok), 1 => Just(Err(FailureKind::Http))];
    let survived = prop_oneof![23 => Just(2), 2 => 0..2usize];
    // Unboxed, the nested strategies overflow a test's stack.
    prop::array::uniform2((prop::array::uniform2(prop::array::uniform3(reply.boxed())), survived).boxed())
}

fn played(mut story: Story, starts: &[Start; 2]) -> Story {
    for (variant, ([one, two], survived)) in ["a", "b"].into_iter().zip(starts) {
        let cases = [("one", &one[..]), ("two", &two[..])];
        story = story.start(variant, &cases[..*survived], (*survived < 2).then_some(FailureKind::Crash));
    }
    story
}

fn any_story() -> impl Strategy<Value = Story> {
    (any_plan(), any_starts()).prop_map(|(plan, starts)| played(plan, &starts))
}

fn cancelled(story: &Story, at: Index) -> Story {
    story.cancelled_after(1 + at.index(story.events.len() - 1))
}

fn draft(runs: &[RunResult]) -> Draft {
    Draft::new(reported(runs), &[], None)
}

#[test]
fn the_stories_reach_every_verdict() {
    let mut runner = TestRunner::new(crate::seeded(1));
    let seen: Vec<Verdict> = (0..100).map(|_| any_story().new_tree(&mut runner).unwrap().current().verdict()).collect();
    assert!([Verdict::Pass, Verdict::Inconclusive, Verdict::Fail].iter().all(|verdict| seen.contains(verdict)));
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    #[test]
    fn adding_a_failed_sample_never_improves_a_verdict(
        mut story in any_story(),
        from in any::<Index>(),
        kind in select(&[FailureKind::Http, FailureKind::Timeout]),
    ) {
        let before = story.verdict();
        let mut later = story.events.iter().enumerate().skip(from.index(story.events.len()));
        let Some((at, Event::Sample(counterpart))) = later.find(|(_, event)| matches!(event, Event::Sample(_))) else {
            return Ok(());
        };
        let failed = answered(Sample { outputs: Vec::new(), ..counterpart.clone() }, Err(kind));
        story.events.insert(at + from.index(2), Event::Sample(failed));
        let after = story.verdict();
        prop_assert!(after >= before && (kind == FailureKind::Http || after == Verdict::Fail));
    }

    #[test]
    fn dropping_evidence_never_turns_a_failure_into_a_pass(story in any_story(), at in any::<[Index; 3]>()) {
        let failed = story.verdict() == Verdict::Fail;
        for at in at {
            prop_assert_ne!(cancelled(&story, at).verdict(), Verdict::Pass);
            let mut holed = story.clone();
            let dropped = holed.events.remove(at.index(story.events.len()));
            prop_assert!(!failed || holed.verdict() != Verdict::Pass, "without {dropped:?}");
        }
    }

    #[test]
    fn nothing_passes_that_holds_something_which_did_not(story in any_story()) {
        let run = story.judged();
        for (variant, case) in run.cases() {
            let mut limits = story.plan.limits_on(&variant.name, &case.name);
            limits.retain(|limit| limit.metric == metric::LATENCY_S);
            for sample in case.samples.iter().filter(|sample| sample.completed) {
                let latency_s = sample.metrics.get(metric::LATENCY_S).unwrap();
                let misses = limits.iter().any(|limit| limit.is_missed_by(latency_s));
                prop_assert!(!misses || sample.verdict == Verdict::Fail);
                prop_assert!(sample.verdict <= case.verdict);
                // A case whose requests mostly failed, as the plan allows, fails only where it is.
                prop_assert!(case.verdict <= variant.verdict || case.mostly_failed());
                prop_assert!(Some(sample.verdict) <= run.verdict);
            }
        }
        prop_assert!(run.checks.iter().all(|check| Some(check.outcome) <= run.verdict));
        let failed = run.pairs().any(|pair| pair.verdict == Some(Verdict::Fail));
        prop_assert!(!failed || run.verdict == Some(Verdict::Fail));
        prop_assert_eq!(run.why.is_empty(), run.verdict == Some(Verdict::Pass));
    }

    #[test]
    fn a_report_on_two_runs_does_not_pass_over_what_the_newer_one_got_wrong(
        plan in any_plan(),
        starts in prop::array::uniform2(any_starts()),
        at in any::<Index>(),
    ) {
        let [older, whole] = starts.map(|starts| played(plan.clone(), &starts));
        let older = older.judged_as(1);
        let cut = cancelled(&whole, at).judged_as(2);
        let whole = whole.judged_as(2);
        let verdict = |newer: &RunResult| combine::verdict(&combine::groups(reported(&[older.clone(), newer.clone()])), false);
        prop_assert_eq!(Some(verdict(&whole)), whole.verdict);
        prop_assert!(cut.verdict != Some(Verdict::Fail) || verdict(&cut) == Verdict::Fail);
    }

    #[test]
    fn the_terminal_json_junit_csv_markdown_and_html_agree(
        story in any_story(),
        cut in prop::option::weighted(0.25, any::<Index>()),
    ) {
        let runs = [cut.map_or(story.clone(), |at| cancelled(&story, at)).judged()];
        let verdict = runs[0].verdict.unwrap();
        let draft = draft(&runs);
        let mut table = Vec::new();
        csv::write(&runs, &[], &mut table).unwrap();
        let prose = serde_json::json!({ "prose": Prose::new(draft.blocks.clone()), "runs": [] });
        for (view, expected) in [
            (summary::text(&runs[0], crate::view::Detail::Main, 100), format!("Run 1: {}.", verdict.to_string().to_uppercase())),
            (serde_json::json!(runs[0])["verdict"].to_string(), format!("\"{verdict}\"")),
            (String::from_utf8(table).unwrap(), format!(",run,,,,,,,,{verdict},")),
            (draft.markdown(), format!("**Verdict: {verdict}")),
            (page::render("report.html", prose).unwrap(), format!("<p class=\"verdict {verdict}\">")),
        ] {
            prop_assert!(view.contains(&expected), "no {expected:?} in {view}");
        }
        let junit = junit::text(&runs, &[]).unwrap();
        prop_assert_eq!(junit.contains("<failure"), verdict == Verdict::Fail);
        prop_assert!(verdict == Verdict::Fail || junit.contains("<error") == (verdict == Verdict::Inconclusive));
        for variant in runs[0].variants.iter().filter(|variant| variant.verdict != Verdict::Pass) {
            let row = format!("| {} | passed", variant.name);
            prop_assert!(!draft.markdown().contains(&row));
        }
    }
}
