//! What stands of several runs of one plan.

use super::*;
use crate::judge::runs::combine::{self, Group};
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
fn a_newer_run_that_was_cut_short_stands_only_if_it_had_already_gone_wrong() {
    let older = story("").replies(&[PARIS; 2], &[PARIS; 2]);
    let verdict =
        |first: Reply| combine::verdict(&[group(&[older.clone(), only_b(&[first, PARIS]).cancelled_after(4)])], false);
    assert_eq!([PARIS, BLANK].map(verdict), [Verdict::Pass, Verdict::Fail]);
}

#[test]
fn a_report_does_not_pass_while_a_run_or_a_host_is_awaited() {
    let groups = [group(&[story("").replies(&[PARIS; 2], &[PARIS; 2])])];
    assert_eq!(combine::verdict(&groups, true), Verdict::Inconclusive);
    assert_eq!(combine::verdict(&[], false), Verdict::Inconclusive);
}
