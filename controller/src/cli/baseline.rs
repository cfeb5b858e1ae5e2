//! `baseline`: limits to paste into a plan, a margin beyond what a run measured.

use anyhow::Result;
use indexmap::IndexMap;
use serde_json::json;
use valctl_proto::metric;
use valctl_proto::metric::{Better, Level, Tag};

use crate::app::App;
use crate::error::{Exit, usage};
use crate::model::{Effect, Figures};
use crate::plan::MatrixCell;

#[derive(Default, serde::Serialize)]
struct Limits {
    min: IndexMap<&'static str, f64>,
    max: IndexMap<&'static str, f64>,
}

impl Limits {
    /// Loosens the limits to cover these figures too, as one table of a plan serves every variant and row that uses it.
    fn cover(&mut self, figures: &Figures, level: Level, margin: f64) {
        // A peak of memory belongs to the variant, so its cases do not repeat it.
        let is_the_variants = |name: &str| level == Level::Case && metric::is_limitable_at(name, Level::Variant);
        for name in metric::tagged(level, Tag::Baseline).filter(|name| !is_the_variants(name)) {
            let Some(value) = figures.get(name).filter(|&value| value > 0.0) else { continue };
            if metric::named(name).better == Better::Higher {
                let limit = rounded(value * (1.0 - margin), f64::floor);
                self.min.entry(name).and_modify(|known| *known = known.min(limit)).or_insert(limit);
            } else {
                let limit = rounded(value * (1.0 + margin), f64::ceil);
                self.max.entry(name).and_modify(|known| *known = known.max(limit)).or_insert(limit);
            }
        }
    }

    fn toml(&self, table: &str, name: &str) -> String {
        let line = |key: &str, limits: &IndexMap<&str, f64>| {
            let pairs: Vec<String> = limits.iter().map(|(name, value)| format!("{name} = {value}")).collect();
            if pairs.is_empty() { String::new() } else { format!("{key} = {{ {} }}\n", pairs.join(", ")) }
        };
        let lines = line("min", &self.min) + &line("max", &self.max);
        if lines.is_empty() { lines } else { format!("\n[[{table}]]\nname = {}\n{lines}", toml::Value::from(name)) }
    }
}

/// Rounds to three significant digits or a whole number, away from the measurement.
fn rounded(value: f64, outwards: fn(f64) -> f64) -> f64 {
    let scale = 10f64.powi((2 - value.log10().floor() as i32).clamp(0, 12));
    outwards(value * scale) / scale
}

pub async fn baseline(app: &App, name: String, margin: f64) -> Result<Exit> {
    let run = super::results::of_run(app, &name).await?;
    let rules = app.store().await?.plan(run.id).await?.plan.rules;
    let base = |cell: Option<&MatrixCell>, name: &String| cell.map_or(name, |cell| &cell.base).clone();
    let mut variants = IndexMap::<String, Limits>::new();
    let mut cases = IndexMap::<String, Limits>::new();
    let mut skipped = Vec::new();
    for variant in &run.variants {
        let mut sound = variant.completed;
        for case in &variant.cases {
            // A case that missed a limit is used all the same, since the purpose is to set new limits.
            let flawed = run.findings.iter().any(|found| {
                found.fails() && found.subject.sample(None) == crate::model::Subject::case(&variant.name, &case.name)
            });
            let is_in_doubt = case
                .doubts
                .iter()
                .any(|doubt| doubt.metric.is_none() && doubt.effect_on(metric::LATENCY_S) == Some(Effect::Voids));
            if !case.completed || case.failed > 0 || is_in_doubt || flawed {
                sound = false;
                skipped.push(format!("{}, {}", variant.name, case.name));
                continue;
            }
            cases.entry(base(rules.cases.get(&case.name).map(|rules| &rules.cell), &case.name)).or_default().cover(
                &case.metrics,
                Level::Case,
                margin,
            );
        }
        if sound {
            variants
                .entry(base(rules.variants.get(&variant.name).map(|rules| &rules.cell), &variant.name))
                .or_default()
                .cover(&variant.metrics, Level::Variant, margin);
        }
    }
    if cases.is_empty() {
        return Err(usage(format!(
            "run {} has no case that ran to its end without an error, a failed finding or a disturbance",
            run.id
        )));
    }
    let text = || {
        let head = format!(
            "# Limits {}% beyond run {}. Paste each `min` and `max` into the table of that name.\n",
            (margin * 1e4).round() / 100.0,
            run.id
        );
        let left_out = skipped
            .iter()
            .map(|place| format!("# Left out, as it failed or was disturbed: {}\n", crate::text::brief(place, 200)));
        let tables = variants
            .iter()
            .map(|(name, limits)| limits.toml("variant", name))
            .chain(cases.iter().map(|(name, limits)| limits.toml("case", name)));
        [head].into_iter().chain(left_out).chain(tables).collect()
    };
    app.show(
        json!({ "run": run.id, "margin": margin, "variants": variants, "cases": cases, "left_out": skipped }),
        text,
    )?;
    Ok(Exit::Done)
}
