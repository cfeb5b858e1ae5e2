//! Whether an edited plan asks for the same work as a run did. Only then can it judge that run's evidence.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use serde_json::{Value, json};
use valctl_proto::job::{Job, Variant};
use valctl_proto::secret::MASK;

use super::Plan;
use crate::text::brief;
use crate::text::credentials::MARKER;

const MAX_SHOWN_CHARS: usize = 80;

/// How an edited plan's workload differs from a run's, as sentences.
#[derive(Debug, Default, PartialEq)]
pub struct WorkloadChanges {
    pub changes: Vec<String>,
    /// The parts of the plan that the run left out, as `--variant`, `--case` and `resume` do.
    pub left_out: Vec<String>,
}

/// Lists how the workload of `edited` differs from what ran.
///
/// `ran` is the run's stored plan, which its launch has completed and narrowed, and which an older version may have
/// resolved. So `edited` is set against `original`: the run's own text, resolved just as `edited` was.
pub fn compare(ran: &Plan, original: &Plan, edited: &Plan) -> WorkloadChanges {
    let mut original = original.clone();
    for case in &mut original.job.cases {
        // A file of prompts may have changed since the launch, so one that is at hand has to hold what was sent.
        if let Some(sent) = ran.job.case(&case.name)
            && !edited.host_prompts.contains_key(&case.name)
        {
            case.share_rows_of(sent);
            original.host_prompts.remove(&case.name);
        }
    }
    let that_ran = parts(ran);
    let before = parts(&original);
    let after = parts(edited);
    let mut found = WorkloadChanges::default();
    for (name, now) in &after {
        match before.get(name) {
            None => found.changes.push(format!("{name} never ran")),
            Some(_) if !that_ran.contains_key(name) => found.left_out.push(name.clone()),
            Some(was) => differences(&format!("{name}: "), was, now, &mut found.changes),
        }
    }
    for name in that_ran.keys().filter(|name| !after.contains_key(*name)) {
        found.changes.push(format!("{name} ran, and is left out"));
    }
    found
}

/// All that the host is asked to do, by the name of each part. Whatever is not taken out here counts, so a new field of
/// the job needs no code.
fn parts(plan: &Plan) -> IndexMap<String, Value> {
    let mut parts = IndexMap::new();
    for step in &plan.job.steps {
        parts.insert(format!("step `{}`", step.name), json!(step));
    }
    for variant in &plan.job.variants {
        parts.insert(format!("variant `{}`", variant.name), json!(Variant { tasks: Vec::new(), ..variant.clone() }));
    }
    for mut case in plan.job.cases.iter().cloned() {
        case.keep_drawn_prompts();
        // These two follow from `grade` and `slo`, which are rules.
        case.graded = false;
        if let Some(search) = &mut case.search {
            search.slo = Default::default();
        }
        // These follow from the cases before it.
        case.first_unique = 0;
        case.shares_prompts = false;
        let mut part = json!(case);
        part["prompts_file"] = json!(plan.host_prompts.get(&case.name));
        parts.insert(format!("case `{}`", case.name), part);
    }
    for variant in &plan.job.variants {
        for task in &variant.tasks {
            parts.insert(format!("case `{}` of variant `{}`", task.case, variant.name), json!(task));
        }
    }
    // What is probed follows from the pins, which are rules.
    let probe = Default::default();
    let mut rest = json!(Job { steps: Vec::new(), variants: Vec::new(), cases: Vec::new(), probe, ..plan.job.clone() });
    rest["files"] = json!(BTreeSet::from_iter(plan.files.iter().map(|file| file.source.to_string_lossy())));
    rest["secret_env"] = json!(plan.secret_env);
    parts.insert("the plan".to_owned(), rest);
    parts
}

/// Adds a sentence for each difference. `place` is the path to the two values, with a separator at its end.
fn differences(place: &str, was: &Value, now: &Value, found: &mut Vec<String>) {
    // Secrets are not stored, so one is as good as another.
    let without_markers = |value: &Value| MARKER.replace_all(&value.to_string(), MASK).into_owned();
    if was == now || without_markers(was) == without_markers(now) {
        return;
    }
    let (Some(before), Some(after)) = (was.as_object(), now.as_object()) else {
        return found.push(format!("{} was {}, and is now {}", place.trim_end_matches('.'), shown(was), shown(now)));
    };
    for key in BTreeSet::from_iter(before.keys().chain(after.keys())) {
        differences(&format!("{place}{key}."), &was[key], &now[key], found);
    }
}

fn shown(value: &Value) -> String {
    if value.is_null() { "not set".to_owned() } else { brief(&value.to_string(), MAX_SHOWN_CHARS) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::document::Document;
    use crate::plan::{Overrides, Purpose};

    const PLAN: &str = "serve.command = 's {{port}}'\n[[variant]]\nname = 'a'\n[[variant]]\nname = 'b'\n\
        [[case]]\nname = 'c'\nkind = 'chat'\ninput_tokens = 32\nrequests = 5\n";

    fn plan(text: &str) -> Plan {
        let document = Document { path: "plan.toml".into(), text: text.to_owned() };
        Plan::of(&document, &Overrides::default(), Purpose::Judge).unwrap()
    }

    fn changes(edited: &str) -> Vec<String> {
        compare(&plan(PLAN), &plan(PLAN), &plan(edited)).changes
    }

    #[test]
    fn any_change_to_the_job_is_named() {
        assert_eq!(
            changes(&PLAN.replace("32", "32000").replace("= 5", "= 5000")),
            ["case `c`: amount.requests was 5, and is now 5000", "case `c`: input_tokens was 32, and is now 32000"]
        );
        for (edited, expected) in [
            (format!("{PLAN}[[case]]\nname = 'new'\nkind = 'chat'\nprompts = ['Hi']"), "case `new` never ran"),
            (format!("{PLAN}[[step]]\nname = 'new'\ncommand = 'true'"), "step `new` never ran"),
            (format!("{PLAN}params.temperature = 1"), "case `c`: params.temperature was not set, and is now 1"),
            (format!("rounds = 4\n{PLAN}"), "the plan: rounds was 1, and is now 4"),
            (format!("upload = 'run.py'\n{PLAN}"), "the plan: files was []"),
            (PLAN.replace("name = 'b'", "name = 'b'\nargs = ['--fp8']"), "variant `b`: server."),
            (PLAN.replace("[[variant]]\nname = 'b'\n", ""), "variant `b` ran, and is left out"),
        ] {
            let changes = changes(&edited);
            assert!(changes[0].starts_with(expected), "{changes:?}");
        }
    }

    #[test]
    fn rules_may_change() {
        let rules = "max.latency_s = 1\nslo.ttft_s = 1\nallow_failure = true\nwaive.degenerate = 'it is meant'\n\
            [[compare]]\nbaseline = 'a'\n[pins.packages]\ntorch = '2.13.0'\n[report]\ntitle = 'New'";
        assert_eq!(changes(&format!("issue = 7\n{PLAN}{rules}")), [""; 0]);
    }

    #[test]
    fn rows_that_were_stored_and_never_sent_are_no_change() {
        let with = |prompts: &str| {
            plan(&PLAN.replace("input_tokens = 32\nrequests = 5", &format!("requests = 2\nprompts = {prompts}")))
        };
        let ran = with("['a', 'b', 'c']");
        assert_eq!(compare(&ran, &ran, &with("['a', 'b']")).changes, [""; 0]);
        assert_eq!(compare(&ran, &ran, &with("['a', 'c']")).changes.len(), 1);
    }

    #[test]
    fn what_the_launch_left_out_is_no_change() {
        let mut ran = plan(PLAN);
        ran.keep(|variant, _| variant == "a");
        let left_out = vec!["variant `b`".to_owned(), "case `c` of variant `b`".to_owned()];
        assert_eq!(compare(&ran, &plan(PLAN), &plan(PLAN)), WorkloadChanges { changes: Vec::new(), left_out });
    }
}
