//! GPU samples, thinned for drawing.

use anyhow::Result;

use super::{Store, to_json};
use crate::model::VariantResult;

/// A variant's cards together, over the interval that ends `t_s` after its start.
#[derive(Clone, Debug)]
pub struct CurvePoint {
    pub t_s: f64,
    /// The interval's highest, so that no spike is thinned away.
    pub used_mib: Option<f64>,
    pub util_pct: Option<f64>,
    pub power_w: Option<f64>,
}

pub type Curve = Vec<CurvePoint>;

impl Store {
    /// The readings of a variant's GPUs, reduced to at most `points`.
    pub async fn curve(&self, run: i64, variant: &VariantResult, points: u32) -> Result<Curve> {
        let Some(started_s) = variant.started_s else { return Ok(Vec::new()) };
        if variant.gpus.is_empty() {
            return Ok(Vec::new());
        }
        // The cards' readings of one moment differ a little in time, so they are matched by their order.
        let sql = "WITH own AS (SELECT *, row_number() OVER (PARTITION BY gpu ORDER BY seq) - 1 AS place FROM gpu_samples WHERE run = ?1 AND t_us > ?2 AND t_us <= ?3 AND gpu IN (SELECT value FROM json_each(?4))), \
                   cards AS (SELECT place * ?5 / (SELECT max(place) + 1 FROM own) AS bucket, max(t_us) AS t_us, max(used_mib) AS used, \
                             avg(util_pct) AS util, avg(power_w) AS power FROM own GROUP BY bucket, gpu) \
                   SELECT (max(t_us) - ?2) / 1e6, 1.0 * sum(used), avg(util), sum(power) FROM cards GROUP BY bucket HAVING count(*) = json_array_length(?4) ORDER BY bucket";
        let micros = |seconds: f64| (seconds * 1e6).round() as i64;
        let query =
            sqlx::query_as(sql).bind(run).bind(micros(started_s)).bind(variant.ended_s.map_or(i64::MAX, micros));
        let rows = query.bind(to_json(&variant.gpus)).bind(points).fetch_all(&self.pool).await?;
        Ok(rows
            .into_iter()
            .map(|(t_s, used_mib, util_pct, power_w)| CurvePoint { t_s, used_mib, util_pct, power_w })
            .collect())
    }
}
