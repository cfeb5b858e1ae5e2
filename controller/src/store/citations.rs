//! The runs that other runs' verdicts rest on.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use sqlx::SqliteConnection;

use super::Store;

/// Pairs of a run and its baseline. Until a run is judged, `last-pass` may mean any earlier one of its plan.
const BASELINES: &str = "SELECT run, cited FROM ( \
    SELECT run, value ->> '$.baseline.run.run' AS cited FROM plans, json_each(resolved, '$.rules.compares') \
    UNION SELECT run, value ->> 'baseline_run' FROM judgements, json_each(result, '$.comparisons') \
        WHERE judgements.id IN (SELECT max(id) FROM judgements GROUP BY run) \
    UNION SELECT open.id, earlier.id FROM runs AS open JOIN plans ON plans.run = open.id \
        JOIN runs AS earlier ON earlier.name = open.name AND earlier.id < open.id AND earlier.sender IS NULL \
        WHERE open.verdict IS NULL AND EXISTS \
            (SELECT 1 FROM json_each(resolved, '$.rules.compares') WHERE value -> '$.baseline.latest' IS NOT NULL) \
    UNION SELECT run, value FROM imports, json_each(imports.json, '$.cited') \
    ) WHERE cited IN (SELECT id FROM runs)";

pub(super) struct Citations {
    baselines: HashMap<i64, Vec<i64>>,
    resumed_from: HashMap<i64, i64>,
}

impl Citations {
    pub async fn read(connection: &mut SqliteConnection) -> Result<Self> {
        let mut baselines: HashMap<i64, Vec<i64>> = HashMap::new();
        for (run, baseline) in sqlx::query_as(BASELINES).fetch_all(&mut *connection).await? {
            baselines.entry(run).or_default().push(baseline);
        }
        let select = sqlx::query_as("SELECT id, resumed_from FROM runs WHERE resumed_from IS NOT NULL");
        let resumed_from: Vec<(i64, i64)> = select.fetch_all(connection).await?;
        Ok(Citations { baselines, resumed_from: resumed_from.into_iter().collect() })
    }

    /// The run and those that it resumes, which together are one piece of work.
    fn parts(&self, run: i64) -> impl Iterator<Item = i64> {
        std::iter::successors(Some(run), |part| self.resumed_from.get(part).copied())
    }

    /// What it takes to judge these runs again, each with one of the runs that need it. A baseline's own baseline is not
    /// among them, or the newest run of a nightly job would hold every earlier one.
    pub fn needed_by(&self, runs: impl Iterator<Item = i64>) -> BTreeMap<i64, i64> {
        let mut needed = BTreeMap::new();
        for run in runs {
            let baselines = self.parts(run).filter_map(|part| self.baselines.get(&part)).flatten();
            let cited = self.parts(run).chain(baselines.flat_map(|&baseline| self.parts(baseline)));
            needed.extend(cited.filter(|&other| other != run).map(|other| (other, run)));
        }
        needed
    }
}

impl Store {
    /// These runs, their baselines, and the runs that any of them resume.
    pub async fn with_cited(&self, mut runs: BTreeSet<i64>) -> Result<BTreeSet<i64>> {
        let citations = Citations::read(&mut *self.pool.acquire().await?).await?;
        let needed = citations.needed_by(runs.iter().copied());
        runs.extend(needed.into_keys());
        Ok(runs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resumed_run_counts_whole_and_a_baselines_baseline_not_at_all() {
        let citations = Citations {
            baselines: HashMap::from([(2, vec![1]), (3, vec![1]), (4, vec![3])]),
            resumed_from: HashMap::from([(3, 2), (5, 4)]),
        };
        assert_eq!(citations.needed_by([5].into_iter()), BTreeMap::from([(2, 5), (3, 5), (4, 5)]));
    }
}
