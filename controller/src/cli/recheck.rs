//! `recheck`: judges stored evidence again, and records what changed as a correction.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use indexmap::IndexMap;

use crate::app::App;
use crate::document::Document;
use crate::error::{Exit, usage};
use crate::measure::Measurer;
use crate::model::{Check, Correction, Figures, Imported, RunResult, Verdict, figure};
use crate::plan::secrets::Concealed;
use crate::plan::workload::{self, WorkloadChanges};
use crate::plan::{BaselineSource, CaseRules, Overrides, Plan, Purpose, Rules, Scorer, StoredPlan};
use crate::run::results::{Judging, Results, results_of};
use crate::run::{baselines, catch_up};
use crate::store::{RunRecord, Selection, Store};
use crate::terminal::say;
use crate::text::{brief, count, listing, now, or_blank};
use crate::view::{Detail, summary};

const MAX_CHANGES_SHOWN: usize = 10;

pub async fn recheck(app: &App, name: &str, edited: Option<&Path>, run_scorers: bool) -> Result<Exit> {
    let store = app.store().await?;
    let mut run = store.find_run(name).await?;
    if !run.state.has_ended() {
        catch_up::catch_up(app, &Selection { id: Some(run.id), ..Selection::default() }).await?;
        run = store.run(run.id).await?;
    }
    let earlier = results_of(store, &run).await?;
    let earlier_verdict = earlier
        .verdict
        .ok_or_else(|| usage(format!("run {0} has not ended; follow it with `valctl attach {0}`", run.id)))?;
    if edited.is_none() {
        refuse_without_its_baseline(store, &earlier).await?;
    }
    let mut stored = store.plan(run.id).await?;
    if let Some(path) = edited {
        let as_it_ran = stored.plan.rules.clone();
        take_rules(&mut stored, path, &run)?;
        if let Some(imported) = store.imported(&run).await? {
            renumber(&mut stored, &imported)?;
            read_as_the_senders(&mut stored.plan.rules, &as_it_ran, run_scorers);
        }
        refuse_itself_as_baseline(&stored.plan.rules, run.id)?;
        baselines::collect(&mut stored.baselines, &stored.plan, store, None).await?;
    }
    let mut result = Judging::new(Measurer::new(Some(store))).judge(store, &run, stored.clone()).await?;
    let verdict = result.verdict.unwrap_or_default();
    let changes = changes(&earlier, &result);
    result.corrections = earlier.corrections;
    if changes.is_empty() {
        say(&format!("Nothing changed in run {}.", run.id));
    } else {
        result.corrections.push(Correction {
            at: now(),
            earlier_verdict,
            verdict,
            edited_plan: edited.is_some(),
            changes,
        });
    }
    store.add_judgement(&result, edited.map(|_| &stored)).await?;
    let results = Results { runs: vec![results_of(store, &store.run(run.id).await?).await?], absent: Vec::new() };
    app.show(&results, || summary::text(&results.runs[0], Detail::Main, crate::terminal::width()))?;
    Ok(verdict.into())
}

/// Refuses a run whose baseline is gone. Judging it would withdraw a verdict that nothing has shown to be wrong.
async fn refuse_without_its_baseline(store: &Store, run: &RunResult) -> Result<()> {
    for baseline in BTreeSet::from_iter(run.pairs().filter_map(|pair| pair.baseline_run)) {
        if !store.has_run(baseline).await? {
            return Err(usage(format!(
                "the baseline of run {}, run {baseline}, has been removed, so its verdict stays as it is; \
                 to judge it against another, give --plan",
                run.id
            )));
        }
    }
    Ok(())
}

fn refuse_itself_as_baseline(rules: &Rules, run: i64) -> Result<()> {
    for compare in &rules.compares {
        if compare.baseline == (BaselineSource::Run { run, variant: compare.candidate.clone() }) {
            return Err(usage(format!(
                "the plan would compare `{}` of run {run} with itself; name another run as its baseline",
                compare.candidate
            )));
        }
    }
    Ok(())
}

/// The numbers of the runs that a plan's text names as baselines.
fn runs_named_in(source: &str) -> Vec<i64> {
    let plan: toml::Table = source.parse().unwrap_or_default();
    let compares = plan.get("compare").and_then(toml::Value::as_array).into_iter().flatten();
    compares.filter_map(|compare| compare.get("baseline")?.get("run")?.as_integer()).collect()
}

/// A plan for an imported run is most likely its sender's, edited. So a number that the sender used means their run.
fn renumber(stored: &mut StoredPlan, imported: &Imported) -> Result<()> {
    let theirs = runs_named_in(&stored.source);
    for number in stored.plan.rules.cited_runs_mut() {
        match imported.cited.get(number) {
            Some(&here) if here != *number => {
                say(&format!(
                    "The plan's run {number} is taken as the sender's run {number}, which is run {here} here."
                ));
                *number = here;
            }
            None if theirs.contains(number) => {
                return Err(usage(format!(
                    "the plan's baseline is the sender's run {number}, which did not come with this run; \
                     take that [[compare]] out, or name another run"
                )));
            }
            _ => {}
        }
    }
    Ok(())
}

/// A folder or manifest that is named as the sender did is the one that came in the archive. Scorers are run only on request.
fn read_as_the_senders(edited: &mut Rules, theirs: &Rules, run_scorers: bool) {
    for compare in &mut edited.compares {
        let mut sources = theirs.compares.iter().map(|theirs| &theirs.baseline);
        if let Some(same) = sources.find(|source| source.is_written_like(&compare.baseline)) {
            compare.baseline = same.clone();
        }
    }
    if !run_scorers {
        edited.scorers.iter_mut().for_each(Scorer::forget_command);
    }
}

/// Takes the rules from an edited plan, since only the judging half of a plan can change after the fact.
fn take_rules(stored: &mut StoredPlan, path: &Path, run: &RunRecord) -> Result<()> {
    let overrides =
        Overrides { vars: stored.overrides.vars.clone(), rounds: stored.overrides.rounds, ..Overrides::default() };
    let mut edited = StoredPlan::load(path, overrides.clone(), Purpose::Judge)?.plan;
    // The run's own text is read as if it lay where the edited plan does, so that their paths mean the same.
    let Concealed { source, vars, .. } = Concealed::new(&stored.source, &overrides.vars);
    let overrides = Overrides { vars, ..overrides };
    let original = Plan::of(&Document { path: path.into(), text: source }, &overrides, Purpose::Judge);
    let WorkloadChanges { changes, left_out } =
        workload::compare(&stored.plan, original.as_ref().unwrap_or(&stored.plan), &edited);
    if !changes.is_empty() {
        return Err(other_workload(path, run.id, &changes));
    }
    if !left_out.is_empty() {
        let parts = brief(&listing(&left_out), 500);
        say(&format!("warning: the verdict does not cover {parts}, which run {} left out", run.id));
    }
    keep_answers(&mut edited, &stored.plan)?;
    stored.plan.rules = edited.rules;
    Ok(())
}

fn other_workload(path: &Path, run: i64, changes: &[String]) -> anyhow::Error {
    let mut lines: Vec<String> = changes.iter().take(MAX_CHANGES_SHOWN).cloned().collect();
    if changes.len() > MAX_CHANGES_SHOWN {
        lines.push(format!("and {} more", changes.len() - MAX_CHANGES_SHOWN));
    }
    usage(format!(
        "{} asks for a workload that never ran, so run {run} cannot be judged by it:\n  {}\n\
         Launch it, or change only the rules in the plan that `valctl plan show {run}` prints.",
        path.display(),
        lines.join("\n  ")
    ))
}

/// Without a graded case's data set at hand, the run's own answers stay.
fn keep_answers(edited: &mut Plan, ran: &Plan) -> Result<()> {
    for case in &ran.job.cases {
        let Some(rules) = edited.rules.cases.get_mut(&case.name) else { continue };
        if rules.grade.is_none() || !rules.answers.is_empty() {
            continue;
        }
        let is_graded_alike = |earlier: &&CaseRules| earlier.grade == rules.grade && earlier.fields == rules.fields;
        let Some(earlier) = ran.rules.cases.get(&case.name).filter(is_graded_alike) else {
            let name = &case.name;
            return Err(usage(format!("case `{name}`: grading it anew needs its data set; put that on this machine")));
        };
        rules.answers.clone_from(&earlier.answers);
        rules.has_more_rows = earlier.has_more_rows;
    }
    Ok(())
}

/// What a reader may have been told about a run, as statements by topic.
fn claims(run: &RunResult) -> IndexMap<String, String> {
    let mut claims = IndexMap::from([("the verdict".to_owned(), or_blank(run.verdict))]);
    claims.extend(run.steps.iter().map(|step| (format!("step {}", step.name), step.verdict.to_string())));
    claims
        .extend(run.variants.iter().map(|variant| (format!("variant {}", variant.name), variant.verdict.to_string())));
    for (variant, case) in run.cases() {
        let passed = case.samples.iter().filter(|sample| sample.verdict == Verdict::Pass).count();
        claims.insert(
            format!("case {} of {}", case.name, variant.name),
            format!("{} ({passed} of {} passed)", case.verdict, count(case.samples.len(), "sample")),
        );
    }
    for finding in &run.findings {
        let about = if finding.subject.variant.is_some() { finding.subject.label() } else { finding.message.clone() };
        let state =
            finding.waived.as_ref().map_or_else(|| finding.severity.to_string(), |reason| format!("waived ({reason})"));
        claims.insert(format!("the finding {} ({about})", finding.kind), state);
    }
    for check in &run.checks {
        let against = check.against();
        let topic = format!(
            "the {} on {}{against} ({})",
            if check.max.is_some() { "maximum" } else { "minimum" },
            check.metric,
            check.subject.label()
        );
        claims.insert(
            topic,
            format!("{} ({})", check.outcome, Check { baseline: None, missed: None, ..check.clone() }.text()),
        );
    }
    claims
}

fn figures(run: &RunResult) -> IndexMap<String, String> {
    let of = |place: String, figures: &Figures| {
        figures.iter().map(|(name, value)| (format!("{name} of {place}"), figure(name, value))).collect::<Vec<_>>()
    };
    let cases = run.variants.iter().flat_map(|variant| {
        variant.cases.iter().flat_map(|case| of(format!("{}, {}", variant.name, case.name), &case.metrics))
    });
    let compared = run
        .comparisons
        .iter()
        .flat_map(|whole| of(format!("{} against {}", whole.subject().label(), whole.baseline()), &whole.figures));
    let pairs = run.pairs().flat_map(|row| {
        of(format!("{} against {} (sample {})", row.candidate, row.baseline, row.sample.unwrap_or(0)), &row.metrics)
    });
    run.variants
        .iter()
        .flat_map(|variant| of(variant.name.clone(), &variant.metrics))
        .chain(cases)
        .chain(compared)
        .chain(pairs)
        .collect()
}

fn changes(earlier: &RunResult, later: &RunResult) -> Vec<String> {
    const MOST: usize = 30;
    let mut before = claims(earlier);
    let mut after = claims(later);
    // A figure that is new corrects nothing.
    let old = figures(earlier);
    let new = figures(later);
    after.extend(new.into_iter().filter(|(topic, _)| old.contains_key(topic)));
    before.extend(old);
    let changed = after.iter().filter_map(|(topic, now)| match before.get(topic) {
        Some(was) if was == now => None,
        Some(was) => Some(format!("{topic} changed from {was} to {now}")),
        None => Some(format!("{topic} is new: {now}")),
    });
    let gone = before
        .iter()
        .filter(|(topic, _)| !after.contains_key(*topic))
        .map(|(topic, was)| format!("{topic} is withdrawn; it was {was}"));
    let mut changes: Vec<String> = changed.chain(gone).collect();
    if changes.len() > MOST {
        let more = changes.split_off(MOST).len();
        changes.push(format!("and {more} more"));
    }
    changes
}
