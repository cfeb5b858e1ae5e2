//! What counts of several runs of one plan.

use super::*;
use crate::judge::runs::combine::{self, Group};
use crate::judge::runs::identity::{RunIdentity, note_work};
use crate::model::Standing;

const BLANK: Reply = Ok(("", 1.0));

fn group(stories: &[Story]) -> Group {
    let mut runs = Vec::new();
    for (id, story) in (1..).zip(stories) {
        let mut run = story.judged_as(id);
        note_work(&mut run, &story.plan.job);
        runs.push(run);
    }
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

#[test]
fn only_the_same_work_replaces_a_failure() {
    let failed = story("").replies(&[PARIS; 2], &[BLANK; 2]);
    let passed = |keys: &str| story(keys).replies(&[PARIS; 2], &[PARIS; 2]);
    let mut shorter = passed("");
    shorter.plan.job.cases[0].prompts = vec!["Hi".into()].into();
    let mut with_own_params = passed("");
    with_own_params.plan.job.variants[1].params.insert("max_tokens".into(), 8.into());
    for other in [passed("requests = 2"), passed("params.max_tokens = 8"), shorter, with_own_params] {
        let kept = group(&[failed.clone(), other.clone()]);
        assert_eq!(kept.left_out[0], "`b`, one did not pass in run 1, which still counts, as run 2 did other work.");
        assert_eq!(combine::verdict(&[kept], false), Verdict::Fail);
        let fixed = group(&[failed.clone(), passed("timeout = '9m'"), other]);
        assert_eq!(combine::verdict(&[fixed], false), Verdict::Pass);
    }
}

#[test]
fn other_work_replaces_a_case_that_did_not_fail() {
    let unmeasured = story("max.ttft_s = 1").replies(&[PARIS; 2], &[PARIS; 2]);
    assert_eq!(unmeasured.verdict(), Verdict::Inconclusive);
    let group = group(&[unmeasured, story("params.stream = true").replies(&[PARIS; 2], &[PARIS; 2])]);
    assert_eq!(Vec::from_iter(group.runs.iter().map(|run| run.id)), [2]);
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
