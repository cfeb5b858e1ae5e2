//! What counts of several runs of one plan.

use super::*;
use crate::judge::runs::combine::{self, Group};
use crate::judge::runs::identity::RunIdentity;
use crate::model::Standing;

const BLANK: Reply = Ok(("", 1.0));

fn group(stories: &[Story]) -> Group {
    let runs: Vec<RunResult> = (1..).zip(stories).map(|(id, story)| story.judged_as(id)).collect();
    combine::groups(reported(&runs)).remove(0)
}

fn only_b(replies: &[Reply]) -> Story {
    let mut story = story("").start("b", &[("one", replies)], None);
    story.plan.keep(|variant, _| variant == "b");
    story
}

#[test]
fn a_newer_run_replaces_only_what_it_ran_again_and_the_replaced_failure_is_named() {
    let group = group(&[story("").replies(&[PARIS; 2], &[BLANK; 2]), only_b(&[PARIS; 2])]);
    let standing = group.variants().map(|(run, variant)| (run.id, variant.name.as_str(), &variant.standing));
    assert_eq!(Vec::from_iter(standing), [(1, "a", &Standing::Works), (2, "b", &Standing::Works)]);
    assert_eq!(group.left_out, ["`b`, one did not pass in run 1, which run 2 replaces."]);
    assert_eq!(combine::verdict(&[group], false), Verdict::Pass);
}

#[test]
fn a_newer_run_that_was_cut_short_counts_only_if_it_had_already_gone_wrong() {
    let older = story("").replies(&[PARIS; 2], &[PARIS; 2]);
    let verdict =
        |first: Reply| combine::verdict(&[group(&[older.clone(), only_b(&[first, PARIS]).cancelled_after(4)])], false);
    assert_eq!([PARIS, BLANK].map(verdict), [Verdict::Pass, Verdict::Fail]);
}

/// A failure and then a pass. Each is given as its plan's text and the model that its server listed.
fn fail_then_pass(runs: [(&str, Option<&str>); 2]) -> Vec<Group> {
    let mut sources = reported(&[only_b(&[BLANK; 2]).judged_as(1), only_b(&[PARIS; 2]).judged_as(2)]);
    for (source, (text, model)) in sources.iter_mut().zip(runs) {
        source.run.variants[0].cases[0].model = model.map(String::from);
        source.identity = RunIdentity::new(text, &BTreeMap::new(), &[]).with_models_of(&source.run);
    }
    combine::groups(sources)
}

#[test]
fn a_run_with_other_vars_or_another_model_replaces_nothing() {
    for (runs, labels) in [
        ([("vars = { a = 1, size = 70 }", None), ("vars = { a = 1, size = 1 }", None)], ["(size=70)", "(size=1)"]),
        ([("", Some("70b")), ("", Some("1b"))], ["(model 70b)", "(model 1b)"]),
    ] {
        let groups = fail_then_pass(runs);
        assert_eq!(Vec::from_iter(groups.iter().map(Group::label)), labels.map(|label| format!("plan {label}")));
        assert_eq!(combine::verdict(&groups, false), Verdict::Fail);
    }
}

#[test]
fn a_run_of_the_same_model_replaces_the_one_before() {
    for [first, second] in [[None, Some("70b")], [Some("/runs/1/m.gguf"), Some("/runs/2/m.gguf")]] {
        let groups = fail_then_pass([("vars.a = 1", first), ("vars.a = 1", second)]);
        assert_eq!(Vec::from_iter(groups.iter().map(Group::label)), ["plan"]);
        assert_eq!(combine::verdict(&groups, false), Verdict::Pass);
    }
}

#[test]
fn a_report_does_not_pass_while_a_run_or_a_host_is_awaited() {
    let groups = [group(&[story("").replies(&[PARIS; 2], &[PARIS; 2])])];
    assert_eq!(combine::verdict(&groups, true), Verdict::Inconclusive);
    assert_eq!(combine::verdict(&[], false), Verdict::Inconclusive);
}
