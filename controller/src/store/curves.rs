//! Samples of the GPUs and of the host, thinned for drawing.

use anyhow::Result;

use super::{Store, to_json};
use crate::model::VariantResult;

/// A variant's cards together, or its host, over the interval that ends `t_s` after its start.
#[derive(Clone, Debug, Default)]
pub struct CurvePoint {
    pub t_s: f64,
    /// The interval's highest, so that no spike is thinned away.
    pub used_mib: Option<f64>,
    pub util_pct: Option<f64>,
    pub power_w: Option<f64>,
    pub ram_mib: Option<f64>,
    pub cpu_cores: Option<f64>,
    pub other_cpu_pct: Option<f64>,
}

pub type Curve = Vec<CurvePoint>;

fn micros(seconds: f64) -> i64 {
    (seconds * 1e6).round() as i64
}

impl Store {
    /// The host's records while a variant ran, reduced to at most `points`.
    pub async fn host_curve(&self, run: i64, variant: &VariantResult, points: u32) -> Result<Curve> {
        let Some(started_s) = variant.started_s else { return Ok(Vec::new()) };
        let sql = "WITH own AS (SELECT t_us, json, ntile(?4) OVER (ORDER BY seq) AS bucket FROM events \
                                WHERE run = ?1 AND kind = 'host' AND t_us > ?2 AND t_us <= ?3) \
                   SELECT (max(t_us) - ?2) / 1e6, 1.0 * max(json ->> '$.host.ram_mib'), avg(json ->> '$.host.cpu_cores'), \
                          avg(json ->> '$.host.other_cpu_pct') FROM own GROUP BY bucket ORDER BY bucket";
        let query =
            sqlx::query_as(sql).bind(run).bind(micros(started_s)).bind(variant.ended_s.map_or(i64::MAX, micros));
        let rows = query.bind(points).fetch_all(&self.pool).await?;
        let point = |(t_s, ram_mib, cpu_cores, other_cpu_pct)| CurvePoint {
            t_s,
            ram_mib,
            cpu_cores,
            other_cpu_pct,
            ..CurvePoint::default()
        };
        Ok(rows.into_iter().map(point).collect())
    }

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
        let query =
            sqlx::query_as(sql).bind(run).bind(micros(started_s)).bind(variant.ended_s.map_or(i64::MAX, micros));
        let rows = query.bind(to_json(&variant.gpus)).bind(points).fetch_all(&self.pool).await?;
        Ok(rows
            .into_iter()
            .map(|(t_s, used_mib, util_pct, power_w)| CurvePoint {
                t_s,
                used_mib,
                util_pct,
                power_w,
                ..CurvePoint::default()
            })
            .collect())
    }
}
