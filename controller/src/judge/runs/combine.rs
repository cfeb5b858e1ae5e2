//! Several runs of one issue. For each plan, GPU model, [identity](RunIdentity), variant and case, the newest run that
//! finished it counts, unless a still newer one that was cut short had already done worse. A failure also counts
//! until a newer run has finished the same work.

use std::collections::{BTreeSet, HashMap, HashSet};

use indexmap::IndexMap;

use super::identity::RunIdentity;
use crate::judge::explain;
use crate::judge::verdicts::of_what_is_left;
use crate::model::{CaseResult, Ranking, RunResult, State, Subject, VariantResult, Verdict};
use crate::plan::Rules;

/// A judged run, and what its report needs from elsewhere.
#[derive(Clone, Default)]
pub struct ReportedRun {
    pub run: RunResult,
    pub rules: Rules,
    pub identity: RunIdentity,
    /// The names of the variables that its plan sets.
    pub own_env: BTreeSet<String>,
    /// The secrets that a plan of 0.2.0 was stored with, and those whose variables happen to be set.
    pub secrets: Vec<String>,
    /// The command that builds each commit.
    pub build: Vec<String>,
    /// What `ssh` was given for its host.
    pub target: String,
}

/// What counts of the runs of one plan and identity on one GPU model, oldest first.
#[derive(Default)]
pub struct Group {
    pub plan: String,
    pub gpu: Option<String>,
    /// Set for imported runs. Runs from different stores never replace each other.
    pub sender: Option<String>,
    pub identity: RunIdentity,
    /// The vars and models that tell it from the plan's other groups.
    pub distinction: Vec<String>,
    /// The rules of the newest run.
    pub rules: Rules,
    /// The names of the variables that the plan sets.
    pub own_env: BTreeSet<String>,
    pub build: Vec<String>,
    pub runs: Vec<RunResult>,
    /// Failures that a later run did better on, which may have been luck, and newer runs that replace nothing.
    pub left_out: Vec<String>,
}

/// The smallest part of a run that a later run can replace.
#[derive(PartialEq, Eq, Hash)]
struct StepOrCase {
    /// A step has no variant.
    variant: Option<String>,
    name: String,
}

impl StepOrCase {
    fn new(variant: Option<&String>, name: &str) -> Self {
        StepOrCase { variant: variant.cloned(), name: name.to_owned() }
    }
}

/// What one run has to say about a part.
#[derive(Clone, Copy)]
struct Claim {
    run: i64,
    /// Its own age, or that of the first run of its `launch --each`. Those are equally new.
    age: i64,
    finished: bool,
    verdict: Verdict,
    /// The worst that it had shown, whether or not it finished.
    so_far: Verdict,
    whole_run: Option<Verdict>,
    /// The digest of a case's work. It is 0 for a step, which is fixed by editing its command.
    work: u64,
    /// Whether only a run of the same work can replace it.
    has_failed: bool,
}

/// What runs have to share for one to replace another.
struct GroupKey {
    plan: String,
    gpu: Option<String>,
    sender: Option<String>,
    identity: RunIdentity,
}

#[derive(Default)]
struct GroupKeys {
    known: Vec<GroupKey>,
}

impl GroupKeys {
    /// The index of a run's key. Runs have to come newest first, so that one whose model is not known joins the newest
    /// that it may be of.
    fn of(&mut self, ReportedRun { run, identity, .. }: &ReportedRun) -> usize {
        let gpu = run.environment.gpu_model();
        for (index, key) in self.known.iter_mut().enumerate() {
            let is_same_setup = key.plan == run.plan && key.gpu == gpu && key.sender == run.sender;
            if is_same_setup && key.identity.matches(identity) {
                key.identity.merge(identity);
                return index;
            }
        }
        self.known.push(GroupKey {
            plan: run.plan.clone(),
            gpu,
            sender: run.sender.clone(),
            identity: identity.clone(),
        });
        self.known.len() - 1
    }
}

/// Tells, from the newest run backwards, which runs will have nothing left that counts.
pub struct NewerRuns {
    ages: HashMap<i64, i64>,
    keys: GroupKeys,
    /// For each key, the age of the newest run that finished each part with each work.
    finished: HashMap<usize, HashMap<(StepOrCase, u64), i64>>,
}

impl NewerRuns {
    /// Takes each run's number and batch, oldest first.
    pub fn new<'a>(runs: impl Iterator<Item = (i64, Option<&'a String>)>) -> Self {
        let mut first_of_batch = HashMap::new();
        let ages = runs.map(|(id, batch)| (id, batch.map_or(id, |batch| *first_of_batch.entry(batch).or_insert(id))));
        NewerRuns { ages: ages.collect(), keys: GroupKeys::default(), finished: HashMap::new() }
    }

    pub fn add(&mut self, source: &ReportedRun) {
        let run = &source.run;
        if run.verdict.is_none() {
            return;
        }
        let finished = self.finished.entry(self.keys.of(source)).or_default();
        if run.environment.machine.is_none() || run.imported {
            return;
        }
        for (part, claims) in claims(std::slice::from_ref(run)).into_iter().filter(|(_, claims)| claims[0].finished) {
            let age = finished.entry((part, claims[0].work)).or_default();
            *age = self.ages[&run.id].max(*age);
        }
    }

    /// Whether the runs that were added have finished every part of this one since, with the same work.
    pub fn replace(&mut self, source: &ReportedRun) -> bool {
        let run = &source.run;
        let Some(finished) = self.finished.get(&self.keys.of(source)) else { return false };
        if run.environment.machine.is_none() || run.imported {
            return false;
        }
        let mut parts = claims(std::slice::from_ref(run)).into_iter();
        parts.all(|(part, claims)| finished.get(&(part, claims[0].work)) > self.ages.get(&run.id))
    }
}

pub fn groups(mut sources: Vec<ReportedRun>) -> Vec<Group> {
    sources.sort_by_cached_key(|source| source.run.age());
    let ages: HashMap<i64, (i64, i64)> =
        sources.iter().map(|ReportedRun { run, .. }| (run.id, (run.age(), run.id))).collect();
    let mut keys = GroupKeys::default();
    let key_of: HashMap<i64, usize> = sources.iter().rev().map(|source| (source.run.id, keys.of(source))).collect();
    let needless = needless_runs(&sources, &ages);
    let (mut unused, counted): (Vec<ReportedRun>, Vec<ReportedRun>) =
        sources.into_iter().partition(|source| needless.contains(&source.run.id));

    let mut groups: IndexMap<usize, Group> = IndexMap::new();
    for ReportedRun { run, rules, own_env, build, .. } in counted {
        let group = groups.entry(key_of[&run.id]).or_insert_with_key(|&key| Group::of(&keys.known[key]));
        group.rules = rules;
        group.build = build;
        group.own_env.extend(own_env);
        group.runs.push(run);
    }
    let mut groups: Vec<Group> = groups.into_values().collect();
    tell_apart(&mut groups);
    for group in &mut groups {
        let failed = parts_that(Verdict::Fail, &group.runs);
        let mut dropped = prune(&mut group.runs);
        let is_its_own =
            |source: &mut ReportedRun| source.run.plan == group.plan && source.identity.matches(&group.identity);
        dropped.extend(unused.extract_if(.., is_its_own).map(|source| source.run));
        let mut better = parts_that(Verdict::Pass, &group.runs);
        better.extend(parts_that(Verdict::Inconclusive, &group.runs));
        let still_failed = parts_that(Verdict::Fail, &group.runs);
        for (what, earlier) in &failed {
            if let Some(later) = better.get(what).filter(|later| ages[later] > ages[earlier]) {
                group.left_out.push(match still_failed.get(what) {
                    Some(kept) => {
                        format!("{what} did not pass in run {kept}, which still counts, as run {later} did other work.")
                    }
                    None => format!("{what} did not pass in run {earlier}, which run {later} replaces."),
                });
            }
        }
        let newest = group.runs.iter().map(|run| ages[&run.id]).max().unwrap_or_default();
        let batches: HashSet<_> = group.runs.iter().filter_map(|run| run.batch.as_ref()).collect();
        let shares_a_batch = |run: &RunResult| run.batch.as_ref().is_some_and(|own| batches.contains(own));
        for run in dropped.iter().filter(|run| ages[&run.id] > newest && !shares_a_batch(run)) {
            let state = run.state.to_string();
            group
                .left_out
                .push(format!("Run {} is newer, but was {state} before it had a result, and is left out.", run.id));
        }
    }
    groups
}

/// The runs that never had their turn, where another run of the same plan and identity had one. A run of a batch is
/// needed even so, as it shows that its host has given no result, until a later run makes up for it.
fn needless_runs(sources: &[ReportedRun], ages: &HashMap<i64, (i64, i64)>) -> HashSet<i64> {
    let had_its_turn = |run: &RunResult| run.environment.machine.is_some() || run.has_failed_build();
    let mut needless = HashSet::new();
    for ReportedRun { run, identity, .. } in sources.iter().filter(|source| !had_its_turn(&source.run)) {
        let alike = sources.iter().filter(|other| other.run.plan == run.plan && other.identity.matches(identity));
        let mut alike = alike.map(|other| &other.run);
        let makes_up_for_it = |other: &RunResult| {
            let takes_its_place = other.host == run.host || other.resumed_from == Some(run.id);
            ages[&other.id] > ages[&run.id] && takes_its_place && !was_given_up(other, sources)
        };
        let is_awaited = run.batch.is_some() && !alike.clone().any(makes_up_for_it);
        if !is_awaited && alike.any(had_its_turn) {
            needless.insert(run.id);
        }
    }
    needless
}

/// Whether the run was cut short, and so was every run that resumed it.
fn was_given_up(run: &RunResult, sources: &[ReportedRun]) -> bool {
    let mut resuming = sources.iter().filter(|source| source.run.resumed_from == Some(run.id));
    matches!(run.state, State::Cancelled | State::Interrupted)
        && resuming.all(|source| was_given_up(&source.run, sources))
}

fn tell_apart(groups: &mut [Group]) {
    for index in 0..groups.len() {
        let of_its_plan = groups.iter().filter(|other| other.plan == groups[index].plan);
        let identities: Vec<&RunIdentity> = of_its_plan.map(|other| &other.identity).collect();
        groups[index].distinction = groups[index].identity.distinction(&identities);
    }
}

/// The steps and cases with this verdict, and the variants that have it on their own account, with the newest such run.
fn parts_that(verdict: Verdict, runs: &[RunResult]) -> IndexMap<String, i64> {
    let mut found = IndexMap::new();
    for run in runs {
        let steps = run.steps.iter().filter(|step| step.verdict == verdict);
        found.extend(steps.map(|step| (format!("Step `{}`", step.name), run.id)));
        for variant in &run.variants {
            let cases: Vec<&CaseResult> = variant.cases.iter().filter(|case| case.verdict == verdict).collect();
            found.extend(cases.iter().map(|case| (format!("`{}`, {}", variant.name, case.name), run.id)));
            if variant.verdict == verdict && (verdict == Verdict::Pass || cases.is_empty()) {
                found.insert(format!("`{}`", variant.name), run.id);
            }
        }
    }
    found
}

/// The worst verdict that a case's evidence gives, not counting that the case is unfinished.
fn worst_so_far(run: &RunResult, variant: &VariantResult, case: &CaseResult) -> Verdict {
    let is_above_it = |subject: &Subject| {
        subject.case.is_none()
            && subject.step.is_none()
            && subject.variant.as_ref().is_none_or(|name| *name == variant.name)
    };
    let fails = case.verdict == Verdict::Fail
        || run.findings.iter().any(|found| found.fails() && is_above_it(&found.subject))
        || run.checks.iter().any(|check| check.outcome == Verdict::Fail && is_above_it(&check.subject));
    let samples = case.samples.iter().map(|sample| sample.verdict.min(Verdict::Inconclusive));
    if fails { Verdict::Fail } else { samples.max().unwrap_or(Verdict::Pass) }
}

fn claims(runs: &[RunResult]) -> IndexMap<StepOrCase, Vec<Claim>> {
    let mut claims: IndexMap<StepOrCase, Vec<Claim>> = IndexMap::new();
    let mut first_of_batch = IndexMap::new();
    for run in runs {
        let own = run.age();
        let age = run.batch.as_ref().map_or(own, |batch| *first_of_batch.entry(batch).or_insert(own));
        let claim = |finished, verdict| Claim {
            run: run.id,
            age,
            finished,
            verdict,
            so_far: Verdict::Pass,
            whole_run: run.verdict,
            work: 0,
            has_failed: false,
        };
        for step in &run.steps {
            let finished = step.completed || step.error.is_some();
            claims.entry(StepOrCase::new(None, &step.name)).or_default().push(claim(finished, step.verdict));
        }
        for variant in &run.variants {
            let server_failed = variant.error.as_ref().is_some_and(|error| !error.allowed);
            for case in &variant.cases {
                let finished = case.completed || variant.error.is_some();
                let so_far = worst_so_far(run, variant, case);
                // The work is not to blame for a server that failed before it was sent any.
                let was_sent = !case.samples.is_empty();
                let has_failed = was_sent && (so_far == Verdict::Fail || server_failed);
                let claim = Claim { so_far, work: case.work, has_failed, ..claim(finished, case.verdict) };
                claims.entry(StepOrCase::new(Some(&variant.name), &case.name)).or_default().push(claim);
            }
        }
    }
    claims
}

/// The claim of the newest run that finished the part, or of a later one that had already done worse.
fn latest(claims: &[Claim]) -> Option<Claim> {
    let finished = claims.iter().filter(|claim| claim.finished).map(|claim| claim.age).max();
    let newest = finished.or(claims.iter().map(|claim| claim.age).max());
    let counts =
        |claim: &&Claim| Some(claim.age) == newest || (Some(claim.age) > finished && claim.so_far != Verdict::Pass);
    let rank = |claim: &&Claim| (claim.verdict.max(claim.so_far), claim.whole_run, claim.run);
    claims.iter().filter(counts).max_by_key(rank).copied()
}

/// The runs that count for a step or case: the latest, and the latest of each other work if that failed.
fn owners(claims: &[Claim]) -> Vec<i64> {
    let mut by_work: HashMap<u64, Vec<Claim>> = HashMap::new();
    for claim in claims {
        by_work.entry(claim.work).or_default().push(*claim);
    }
    let failures = by_work.values().filter_map(|claims| latest(claims)).filter(|claim| claim.has_failed);
    failures.chain(latest(claims)).map(|claim| claim.run).collect()
}

/// Cuts each run down to the parts that it counts for, and gives the runs of which nothing is left.
fn prune(runs: &mut Vec<RunResult>) -> Vec<RunResult> {
    let owners: IndexMap<StepOrCase, Vec<i64>> =
        claims(runs).into_iter().map(|(part, claims)| (part, owners(&claims))).collect();
    let ages: HashMap<i64, i64> = runs.iter().map(|run| (run.id, run.age())).collect();
    for run in runs.iter_mut() {
        let id = run.id;
        let size = extent(run);
        let owners_of = |variant: Option<&String>, name: &String| {
            owners.get(&StepOrCase::new(variant, name)).map_or(&[][..], Vec::as_slice)
        };
        run.steps.retain(|step| owners_of(None, &step.name).contains(&id));
        for variant in &mut run.variants {
            let name = variant.name.clone();
            let count = variant.cases.len();
            variant.cases.retain(|case| owners_of(Some(&name), &case.name).contains(&id));
            variant.ceilings.retain(|_| variant.cases.len() == count);
        }
        run.variants.retain(|variant| !variant.cases.is_empty());
        let variants: HashSet<String> = run.variants.iter().map(|variant| variant.name.clone()).collect();
        let counts = |subject: &Subject| match subject {
            Subject { step: Some(step), .. } => owners_of(None, step).contains(&id),
            Subject { variant: Some(variant), case: Some(case), .. } => {
                // A resumed run compares what it ran with what the run before it did.
                let is_of_the_run_before = run.resumed_from.is_some() && !variants.contains(variant);
                let owners = owners_of(Some(variant), case);
                owners.contains(&id) || (is_of_the_run_before && owners.iter().all(|owner| ages[owner] <= ages[&id]))
            }
            Subject { variant: Some(variant), .. } => variants.contains(variant),
            Subject { variant: None, .. } => true,
        };
        run.checks.retain(|check| counts(&check.subject));
        run.findings.retain(|finding| counts(&finding.subject));
        run.comparisons.retain(|row| counts(&row.subject().sample(None)));
        if extent(run) < size {
            of_what_is_left(run);
            explain(run);
        }
    }
    runs.extract_if(.., |run| extent(run) == 0).collect()
}

fn extent(run: &RunResult) -> usize {
    run.steps.len() + run.variants.iter().map(|variant| variant.cases.len()).sum::<usize>()
}

impl Group {
    fn of(key: &GroupKey) -> Self {
        Group {
            plan: key.plan.clone(),
            gpu: key.gpu.clone(),
            sender: key.sender.clone(),
            identity: key.identity.clone(),
            ..Group::default()
        }
    }

    fn verdict(&self) -> Verdict {
        let tried = self.variants().next().is_none()
            || self.variants().any(|(_, variant)| variant.cases.iter().any(|case| case.succeeded > 0));
        let worst = self.runs.iter().filter_map(|run| run.verdict).max().unwrap_or_default();
        if tried { worst } else { worst.max(Verdict::Inconclusive) }
    }

    /// The plan's name, with what tells its runs from others of that plan: "serve (size=70b)".
    pub fn name(&self) -> String {
        if self.distinction.is_empty() {
            return self.plan.clone();
        }
        format!("{} ({})", self.plan, self.distinction.join(", "))
    }

    pub fn label(&self) -> String {
        let label = self.gpu.as_ref().map_or_else(|| self.name(), |gpu| format!("{} on {gpu}", self.name()));
        label + &self.sender.as_ref().map(|sender| format!(" (imported from {sender})")).unwrap_or_default()
    }

    pub fn variants(&self) -> impl Iterator<Item = (&RunResult, &VariantResult)> {
        self.runs.iter().flat_map(|run| run.variants.iter().map(move |variant| (run, variant)))
    }

    /// The newest run, if it has a ranking.
    pub fn ranked(&self) -> Option<(&RunResult, &Ranking)> {
        let run = self.runs.last()?;
        Some((run, run.ranking.as_ref()?))
    }

    /// A run's number for a table's column, which stays empty and so is left out when there is only one.
    pub fn run_cell(&self, run: &RunResult) -> String {
        if self.runs.len() > 1 { run.id.to_string() } else { String::new() }
    }
}

/// The verdict of a whole report. It cannot pass while a run or a host is still `awaited`.
pub fn verdict(groups: &[Group], awaited: bool) -> Verdict {
    let doubt = awaited.then_some(Verdict::Inconclusive);
    groups.iter().map(Group::verdict).chain(doubt).max().unwrap_or_default()
}
