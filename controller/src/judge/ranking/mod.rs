//! Judges a plan's `[rank]`: who is out, who leads after the first round, and who wins the fresh ones.

pub mod fresh;

use std::collections::{BTreeSet, HashMap};

use valctl_proto::job::CacheUse;
use valctl_proto::metric::{self, Sensitivity, Unit};
use valctl_proto::shell_line;

use super::comparisons::work;
use super::verdicts::RollUp;
use super::{Judge, explain};
use crate::model::{
    CaseResult, Check, Doubt, DoubtKind, Effect, FindingKind, RANKING, RankRow, Ranking, RunResult, Standing, State,
    VariantResult, Verdict,
};
use crate::plan::{BaselineSource, Plan, Rank};
pub use fresh::best_first;
use fresh::{LEADERS, Rounds};

fn rounds_of(case: &CaseResult, name: &str) -> Rounds {
    match &case.search {
        Some(search) if case.completed => Rounds((1..).zip(search.capacities()).collect()),
        _ => Rounds(case.rounds.iter().filter_map(|round| Some((round.round, round.metrics.get(name)?))).collect()),
    }
}

/// Why the variant cannot win, whatever its further cases or rounds would show.
fn why_out(run: &RunResult, variant: &VariantResult, rank: &Rank, value: Option<f64>) -> Option<String> {
    let has_diverged = run.findings.iter().any(|found| {
        found.kind == FindingKind::Diverged && found.weighs() && found.subject.variant.as_ref() == Some(&variant.name)
    });
    let ranked = variant.case(&rank.case).filter(|case| case.completed);
    match &variant.standing {
        Standing::Fails(reason) => Some(reason.clone()),
        Standing::Cannot(reason) if variant.error.is_some() || variant.completed => Some(reason.clone()),
        _ if has_diverged => Some("diverged from the baseline".into()),
        _ if ranked?.mostly_failed() => Some("failed on most requests".into()),
        _ => match value {
            None => Some(format!("has no `{}`", rank.by)),
            Some(0.0) if metric::named(&rank.by).better == metric::Better::Higher => {
                Some(format!("has a `{}` of 0", rank.by))
            }
            Some(_) => None,
        },
    }
}

/// The variants that need no further case or round. Those that others are measured against are kept for them.
pub fn losers(run: &RunResult, plan: &Plan) -> Vec<String> {
    let Some(ranking) = &run.ranking else { return Vec::new() };
    let is_screened = |row: &&RankRow| run.variant(&row.variant).is_some_and(|variant| variant.completed);
    let is_in = |row: &&RankRow| row.out.is_none() && run.variant(&row.variant).is_some();
    let (screened, waiting): (Vec<_>, Vec<_>) = ranking.rows.iter().filter(is_in).partition(is_screened);
    let mut kept: BTreeSet<&String> =
        screened.into_iter().take(LEADERS).chain(waiting).map(|row| &row.variant).collect();
    if !kept.is_empty() {
        kept.insert(&ranking.first);
    }
    let mut unseen = Vec::from_iter(kept.clone());
    while let Some(candidate) = unseen.pop() {
        for compare in plan.rules.compares.iter().filter(|compare| compare.candidate == *candidate) {
            if let BaselineSource::Variant(baseline) = &compare.baseline
                && kept.insert(baseline)
            {
                unseen.push(baseline);
            }
        }
    }
    run.variants.iter().map(|variant| &variant.name).filter(|name| !kept.contains(name)).cloned().collect()
}

/// A ranking with the rounds behind each of its rows.
struct Contest<'a> {
    judge: &'a Judge<'a>,
    run: &'a RunResult,
    rank: &'a Rank,
    rounds: HashMap<&'a str, Rounds>,
}

impl Judge<'_> {
    /// Gives a judged run its ranking, and the verdict that follows from that.
    pub(super) fn rank(&self, run: &mut RunResult) {
        let Some(rank) = &self.plan().rules.rank else { return };
        if !self.plan().job.screens {
            return;
        }
        let ranked = run.cases().filter(|(_, case)| case.name == rank.case);
        let rounds = ranked.map(|(variant, case)| (variant.name.as_str(), rounds_of(case, &rank.by))).collect();
        let contest = Contest { judge: self, run, rank, rounds };
        let mut ranking = contest.standings();
        let mut objection = None;
        if run.state == State::Finished {
            contest.name_the_winner(&mut ranking);
            objection = contest.objection(&ranking);
        }
        run.ranking = Some(ranking);
        if let Some((outcome, note)) = objection {
            run.checks.push(Check { metric: RANKING.into(), outcome, note: Some(note), ..Check::default() });
        }
        run.verdict = RollUp::of(run).of_the_run(run);
        explain(run);
    }
}

impl Contest<'_> {
    fn plan(&self) -> &Plan {
        self.judge.plan()
    }

    fn rounds(&self, variant: &str) -> &Rounds {
        static NONE: Rounds = Rounds(Vec::new());
        self.rounds.get(variant).unwrap_or(&NONE)
    }

    fn case(&self, variant: &str) -> Option<&CaseResult> {
        self.run.variant(variant)?.case(&self.rank.case)
    }

    fn standings(&self) -> Ranking {
        let limits = self.plan().rules.compares.iter().flat_map(|compare| &compare.limits);
        let is_of_outputs = |name: &&String| metric::named(name).sensitivity == Sensitivity::Steady;
        let mut ranking = Ranking {
            by: self.rank.by.clone(),
            case: self.rank.case.clone(),
            first: self.run.variants.first().map(|variant| variant.name.clone()).unwrap_or_default(),
            quality: limits.map(|limit| &limit.metric).find(is_of_outputs).cloned(),
            ..Ranking::default()
        };
        ranking.rows = self.run.variants.iter().map(|variant| self.row(variant, &ranking)).collect();
        // A resumed run leaves out the variants that had already lost.
        let earlier = self.judge.inputs.resumed.first().and_then(|earlier| earlier.ranking.as_ref());
        let lost_earlier = earlier.iter().flat_map(|earlier| &earlier.rows);
        for row in lost_earlier.filter(|row| self.run.variant(&row.variant).is_none()) {
            ranking.rows.push(RankRow { rounds: 0, ratio: None, interval: None, ..row.clone() });
        }
        let better = metric::named(&self.rank.by).better;
        let group = |row: &RankRow| (row.out.is_some(), row.rounds == 0);
        ranking.rows.sort_by(|a, b| group(a).cmp(&group(b)).then(best_first(better, a.value, b.value)));
        ranking
    }

    fn row(&self, variant: &VariantResult, ranking: &Ranking) -> RankRow {
        let rounds = self.rounds(&variant.name);
        let first = if variant.name == ranking.first { &Rounds::default() } else { self.rounds(&ranking.first) };
        let settings = self.plan().rules.variants.get(&variant.name).map(|rules| rules.cell.row.clone());
        let is_its_quality = |check: &&Check| {
            check.subject.variant.as_ref() == Some(&variant.name) && Some(&check.metric) == ranking.quality.as_ref()
        };
        let value = rounds.fresh_mean().or(rounds.first());
        RankRow {
            variant: variant.name.clone(),
            settings: settings.into_iter().flatten().collect(),
            value,
            rounds: rounds.fresh().count(),
            ratio: rounds.ratio(first),
            interval: rounds.interval_of_the_ratio(first),
            out: why_out(self.run, variant, self.rank, value),
            vram_peak_mib: variant.metrics.get(metric::VRAM_PEAK_MIB),
            quality: self
                .run
                .checks
                .iter()
                .filter(is_its_quality)
                .max_by_key(|check| check.outcome)
                .and_then(|check| check.value),
        }
    }

    fn name_the_winner(&self, ranking: &mut Ranking) {
        let mut leaders = ranking.rows.iter().filter(|row| row.out.is_none() && row.rounds > 0).map(|row| &row.variant);
        let Some(winner) = leaders.next() else { return };
        ranking.tied = leaders.filter(|other| self.rounds(winner).is_tied_with(self.rounds(other))).cloned().collect();
        ranking.command = self.command(winner);
        ranking.winner = Some(winner.clone());
    }

    /// The variant's command, after the variables that the plan sets for it.
    fn command(&self, name: &str) -> Option<String> {
        let variant = self.run.variant(name)?;
        let launch = self.plan().job.variant(name)?.launches().next()?;
        let own = variant.env.iter().filter(|(name, _)| launch.env.contains_key(*name));
        let env: String = own.map(|(name, value)| format!("{name}={} ", shell_line(&[value]))).collect();
        Some(env + &shell_line(&variant.argv))
    }

    /// What keeps a finished run from passing on its winner's verdict alone.
    fn objection(&self, ranking: &Ranking) -> Option<(Verdict, String)> {
        let contenders = || ranking.rows.iter().filter(|row| row.out.is_none());
        let better = metric::named(&self.rank.by).better;
        let at_first = |row: &RankRow| if row.rounds == 0 { row.value } else { self.rounds(&row.variant).first() };
        let Some(best_at_first) = contenders().min_by(|a, b| best_first(better, at_first(a), at_first(b))) else {
            return Some((Verdict::Fail, "every variant is out".into()));
        };
        let winner = ranking.winner.as_deref().unwrap_or_default();
        let is_overlooked = |row: &&RankRow| {
            let is_far_better = row.value.is_some_and(|value| self.rounds(winner).is_far_behind(value, better));
            row.rounds == 0 && (is_far_better || row.variant == best_at_first.variant)
        };
        if let Some(RankRow { variant, .. }) = contenders().find(is_overlooked) {
            let doubt = format!(
                "`{variant}` was not started again, and the leaders before it have fallen back; launch the plan without those"
            );
            return Some((Verdict::Inconclusive, doubt));
        }
        let (row, doubt) = contenders().find_map(|row| Some((row, self.doubt_on(row, winner, ranking)?)))?;
        Some((Verdict::Inconclusive, format!("the figure of `{}` is in doubt: {}", row.variant, doubt.text())))
    }

    /// Why a variant's figure cannot be set against the winner's.
    fn doubt_on(&self, row: &RankRow, winner: &str, ranking: &Ranking) -> Option<Doubt> {
        let Rank { by, case } = self.rank;
        let theirs = self.case(&row.variant)?;
        let ours = self.case(winner)?;
        // What only flatters a variant that has lost anyway changes nothing.
        let has_lost = row.variant != winner && row.variant != ranking.first && !ranking.tied.contains(&row.variant);
        let matters = |doubt: &&Doubt| {
            doubt.range.is_none() && doubt.effect_on(by).is_some_and(|effect| !has_lost || effect != Effect::Flatters)
        };
        if let Some(doubt) = theirs.doubts.iter().find(matters) {
            return Some(doubt.clone());
        }
        if row.variant == winner || ours.search.is_some() {
            return None;
        }
        let depends_on_length = by.starts_with("latency") || metric::named(by).unit == Unit::Rps;
        let wrote_less = theirs.metrics.get(metric::OUTPUT_TOKENS_MEAN) < ours.metrics.get(metric::OUTPUT_TOKENS_MEAN);
        if depends_on_length
            && !(has_lost && wrote_less)
            && !self.judge.waives(case, FindingKind::UnequalWork)
            && let Some(unequal) = work::unequal(theirs, ours, winner)
        {
            return Some(DoubtKind::UnequalWork.because(unequal.message));
        }
        let caches_are_meant = self.plan().job.case(case)?.cache == CacheUse::Wanted;
        if caches_are_meant || self.judge.waives(case, FindingKind::CacheHits) {
            return None;
        }
        work::unequal_caching(theirs, ours).filter(|doubt| doubt.effect_on(by).is_some())
    }
}
