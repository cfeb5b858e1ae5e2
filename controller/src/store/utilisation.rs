//! What the GPU samples say of whether a variant's cards worked.

use anyhow::Result;

use super::{Store, to_json};
use crate::judge::evidence::StartFacts;

/// NVML averages utilisation over up to a second, so an earlier reading may show the loading of the model.
const UTILISATION_LAG_US: u64 = 1_200_000;

impl Store {
    /// Of the start's cards, in percent, while its cases ran. Nothing if the driver gave none.
    pub async fn highest_utilisation(&self, run: i64, start: &StartFacts) -> Result<Option<u32>> {
        let from_us = start.ready_us.map_or(start.from_us, |ready_us| ready_us + UTILISATION_LAG_US);
        let to_us = start.cases.values().flatten().map(|case| case.to_us).max().unwrap_or(0);
        let select = "SELECT max(util_pct) FROM gpu_samples \
                      WHERE run = ? AND t_us BETWEEN ? AND ? AND gpu IN (SELECT value FROM json_each(?))";
        let query = sqlx::query_scalar(select).bind(run).bind(from_us as i64).bind(to_us as i64);
        Ok(query.bind(to_json(&start.gpus)).fetch_one(&self.pool).await?)
    }
}
