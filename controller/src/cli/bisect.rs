//! `bisect`: runs a plan at commits between a good and a bad one, until the first bad one is known.

use std::collections::HashMap;

use anyhow::Result;
use sha2::{Digest, Sha256};
use valctl_proto::message::Request;
use valctl_proto::source::{Commit, UNPINNED, is_rev, short};

use super::args::Bisect;
use crate::app::App;
use crate::config::Host;
use crate::error::{Exit, held, usage};
use crate::judge::runs::bisection::{Bisection, Mark};
use crate::model::{RunResult, State};
use crate::plan::{BaselineSource, Compare, Purpose, StoredPlan};
use crate::run::attend::{Attendance, AttendedRun};
use crate::run::catch_up::visit;
use crate::run::results::results_of;
use crate::run::revisions;
use crate::run::start::{self, LaunchRequest};
use crate::store::{RunLinks, RunRecord, Selection};
use crate::terminal::{forget_interrupt, on_interrupt, say};
use crate::text::{brief, count};
use crate::view::bisection::{Conclusion, Tested};

/// Ctrl-C says this beside what it says of the open run. No run has this number.
const OF_THE_BISECTION: i64 = i64::MAX;

struct Bisector<'a> {
    app: &'a App,
    host: Host,
    stored: StoredPlan,
    wait: bool,
    /// The newest run at each commit that an earlier, equal command has left.
    earlier: HashMap<String, RunRecord>,
    tested: Vec<Tested>,
}

pub async fn bisect(app: &App, options: Bisect) -> Result<Exit> {
    let (host, mut stored) = load(app, &options)?;
    let Range { good, bad, history } = find_commits(app, &host, &mut stored, &options).await?;
    let definition = serde_json::to_vec(&(&stored.plan, &stored.baselines, &host.name, &good.hash, &bad.hash))?;
    stored.overrides.bisection = Some(hex::encode(Sha256::digest(definition)));
    let earlier = if options.fresh { HashMap::new() } else { earlier_runs(app, &stored).await? };
    let mut bisector = Bisector { app, host, stored, wait: options.wait, earlier, tested: Vec::new() };
    let mut bisection = Bisection::new(history);
    on_interrupt(OF_THE_BISECTION, "To go on with the bisection, give the same command again.".into());

    let mut ends_hold = true;
    for (commit, expected) in [(&good, Mark::Good), (&bad, Mark::Bad)] {
        if ends_hold {
            say(&format!("bisect: checking the {expected} end"));
            ends_hold = bisector.test(commit, Some(expected)).await? == expected;
        }
    }
    while ends_hold && let Some(commit) = bisection.next().cloned() {
        let left = count(bisection.candidates().len(), "commit");
        let runs = count(bisection.runs_left() as usize, "more run");
        say(&format!("bisect: {left} left, about {runs}"));
        bisection.mark(&commit.hash, bisector.test(&commit, None).await?);
    }
    let candidates = if ends_hold { bisection.candidates() } else { Vec::new() };
    let outcome = Conclusion { candidates, tested: &bisector.tested };
    app.show(outcome.json(), || outcome.text())?;
    Ok(if outcome.first_bad().is_some() { Exit::Done } else { Exit::Inconclusive })
}

fn load(app: &App, options: &Bisect) -> Result<(Host, StoredPlan)> {
    let mut stored = StoredPlan::load(&options.plan.plan, options.plan.overrides(), Purpose::Run)?;
    let plan = &mut stored.plan;
    super::plan::warn(plan);
    if let Some(rev) = [&options.good, &options.bad].into_iter().find(|rev| !is_rev(rev)) {
        return Err(usage(format!("{rev:?} is not one revision; give a branch, a tag or a hash")));
    }
    if plan.job.launches().all(|launch| launch.rev.as_deref() != Some(UNPINNED)) {
        return Err(usage(
            "nothing in this plan would run the commit under test; it needs [source], and a variant without `rev` or a step that uses {{source}}",
        ));
    }
    let is_against_the_last_run =
        |compare: &Compare| matches!(compare.baseline, BaselineSource::Latest { passed: false, .. });
    if plan.rules.compares.iter().any(is_against_the_last_run) {
        return Err(usage(
            "the last run may be a bad one; as the baseline, name \"last-pass\", a run's number or a variant",
        ));
    }
    // These runs are of other commits, and must not replace the issue's results in its report.
    plan.issue = None;
    let [host] = &app.hosts(if options.host.is_some() { options.host.as_slice() } else { &plan.hosts })?[..] else {
        return Err(usage("a bisection stays on one host, so that its runs compare; name it with --host"));
    };
    Ok((host.clone(), stored))
}

/// The two ends of a bisection, and the commits between them.
struct Range {
    good: Commit,
    bad: Commit,
    history: Vec<Commit>,
}

/// Asks the host for the range. It also pins all else that could move while the bisection goes on.
async fn find_commits(app: &App, host: &Host, stored: &mut StoredPlan, options: &Bisect) -> Result<Range> {
    start::secrets(&stored.plan)?;
    let (mut link, _) = visit(app, host, host.policy()).await?;
    let source = stored.plan.job.source.as_mut().expect("a plan with revisions has a source");
    let repo = source.repo.clone();
    let revs = vec![options.good.clone(), options.bad.clone()];
    let ends = revisions::ask(&mut link, Request::Revisions { repo: repo.clone(), revs }).await?;
    let Ok([good, bad]) = <[Commit; 2]>::try_from(ends) else { anyhow::bail!("the agent did not give both ends") };
    if good.hash == bad.hash {
        return Err(usage(format!("--good and --bad are the same commit, {}", short(&good.hash))));
    }
    let history =
        revisions::ask(&mut link, Request::History { repo, good: good.hash.clone(), bad: bad.hash.clone() }).await?;
    source.commits.insert(UNPINNED.into(), Commit { lacks_changes: false, ..bad.clone() });
    start::gather(app, &mut link, stored).await?;
    Ok(Range { good, bad, history })
}

async fn earlier_runs(app: &App, stored: &StoredPlan) -> Result<HashMap<String, RunRecord>> {
    let store = app.store().await?;
    let mut found = HashMap::new();
    for run in store.runs(&Selection { name: Some(stored.plan.name.clone()), ..Selection::default() }).await? {
        if store.overrides(run.id).await?.bisection == stored.overrides.bisection
            && let Some(commit) =
                store.plan(run.id).await?.plan.job.source.and_then(|mut source| source.commits.remove(UNPINNED))
        {
            found.insert(commit.hash, run);
        }
    }
    Ok(found)
}

impl Bisector<'_> {
    /// An end that did not come out as `expected` before is tried again, as its cause may have been fixed. So is a
    /// commit that built and was skipped.
    async fn test(&mut self, commit: &Commit, expected: Option<Mark>) -> Result<Mark> {
        let name = format!("{} \"{}\"", short(&commit.hash), brief(&commit.subject, 80));
        let is_usable = |run: &RunResult| match expected {
            _ if run.state != State::Finished => false,
            Some(mark) => mark == Mark::of(run),
            None => Mark::of(run) != Mark::Skipped || run.has_failed_build(),
        };
        let (run, origin) = match self.earlier_result(commit).await?.filter(is_usable) {
            Some(run) => (run, " of an earlier command; --fresh would try it again"),
            None => {
                say(&format!("bisect: trying {name}"));
                (self.launch(commit).await?, "")
            }
        };
        let tested = Tested::new(commit, &run);
        say(&format!("bisect: {name} is {}, by run {}{origin}", tested.mark, run.id));
        let mark = tested.mark;
        self.tested.push(tested);
        Ok(mark)
    }

    async fn earlier_result(&self, commit: &Commit) -> Result<Option<RunResult>> {
        let Some(run) = self.earlier.get(&commit.hash) else { return Ok(None) };
        if run.state.has_ended() {
            return results_of(self.app.store().await?, run).await.map(Some);
        }
        let AttendedRun { result, .. } = super::runs::follow_to_its_end(self.app, &run.id.to_string()).await?;
        forget_interrupt(run.id);
        Ok(Some(result))
    }

    async fn launch(&mut self, commit: &Commit) -> Result<RunResult> {
        let source = self.stored.plan.job.source.as_mut().expect("a plan with revisions has a source");
        source.commits.insert(UNPINNED.into(), commit.clone());
        let attendance = Attendance { detach: false, wait: self.wait };
        let request = LaunchRequest { stored: &self.stored, links: RunLinks::default(), attendance };
        let AttendedRun { result: run, exit } =
            start::launch(self.app, std::slice::from_ref(&self.host), request).await?;
        forget_interrupt(run.id);
        let stopped =
            format!("run {} was {}, so the bisection stops; the same command goes on with it", run.id, run.state);
        match run.state {
            _ if exit == Some(Exit::Held) => Err(held(stopped)),
            State::Finished => Ok(run),
            // A commit that hangs until the plan's `timeout` must not stop the search for good.
            State::Interrupted if !run.builds.is_empty() => Ok(run),
            _ => Err(anyhow::anyhow!(stopped)),
        }
    }
}
