//! `show`.

use anyhow::Result;
use indexmap::IndexSet;
use serde_json::json;

use super::args::Part;
use super::results::of_run;
use crate::app::App;
use crate::error::{Exit, usage};
use crate::model::{CaseResult, RunResult};
use crate::text::{brief, count, listing};
use crate::view::recorded;
use crate::view::samples::{Interest, Shown, error_text, findings_by_sample};

/// The most characters of each text, unless one sample is asked for.
const EXCERPT: usize = 600;

impl Part {
    pub fn has_variant(&self, name: &str) -> bool {
        self.variant.as_ref().is_none_or(|wanted| wanted == name)
    }

    pub fn has_case(&self, name: &str) -> bool {
        self.case.as_ref().is_none_or(|wanted| wanted == name)
    }

    /// Fails on a name that the run does not have.
    pub fn check(&self, run: &RunResult) -> Result<()> {
        let variants = IndexSet::<&String>::from_iter(run.variants.iter().map(|variant| &variant.name));
        let cases = IndexSet::from_iter(run.cases().map(|(_, case)| &case.name));
        for (noun, wanted, known) in [("variant", &self.variant, variants), ("case", &self.case, cases)] {
            if let Some(wanted) = wanted
                && !known.contains(wanted)
            {
                let known = if known.is_empty() { "none".into() } else { listing(&Vec::from_iter(known)) };
                return Err(usage(format!("run {} has no {noun} `{wanted}`; it has {known}", run.id)));
            }
        }
        Ok(())
    }
}

pub async fn show(app: &App, name: &str, part: &Part, limit: usize) -> Result<Exit> {
    let store = app.store().await?;
    let run = of_run(app, name).await?;
    part.check(&run)?;
    let findings = findings_by_sample(&run);
    let chosen = run.cases().filter(|(variant, case)| part.has_variant(&variant.name) && part.has_case(&case.name));
    let cases: Vec<&CaseResult> = chosen.map(|(_, case)| case).collect();
    let mut ranked = Vec::new();
    for case in &cases {
        for sample in &case.samples {
            ranked.push((Interest::of(case, sample, findings.contains_key(&sample.id)), sample.id));
        }
    }
    ranked.sort();
    let ids: IndexSet<u64> = match part.sample {
        Some(id) => [id].into(),
        None => ranked.iter().take(limit).map(|(_, id)| *id).collect(),
    };
    let job = store.plan(run.id).await?.plan.job;
    let mut loaded = recorded::load(store, run.id, &job, |id, sample| {
        ids.contains(&id) && part.has_variant(&sample.variant) && part.has_case(&sample.case)
    })
    .await?;
    loaded.sort_by_key(|recorded| ids.get_index_of(&recorded.id));
    if let Some(id) = part.sample
        && loaded.is_empty()
    {
        return Err(usage(format!("there is no sample {id} there; `valctl show {}` gives their numbers", run.id)));
    }
    let mut samples = Vec::new();
    for recorded in &loaded {
        samples.push(Shown::new(recorded, &run, findings.get(&recorded.id).map_or(&[], Vec::as_slice), store));
    }
    let total = ranked.len() + cases.iter().map(|case| case.samples_omitted as usize).sum::<usize>();
    let not_shown = total.saturating_sub(samples.len());
    app.show(json!({ "run": run.id, "samples": samples, "not_shown": not_shown }), || match part.sample {
        Some(_) => samples[0].text(usize::MAX),
        None => overview(&run, part, &samples, total),
    })?;
    Ok(Exit::Done)
}

fn overview(run: &RunResult, part: &Part, samples: &[Shown], total: usize) -> String {
    let mut paragraphs = Vec::new();
    for variant in run.variants.iter().filter(|variant| part.has_variant(&variant.name)) {
        if let Some(error) = &variant.error {
            paragraphs.push(format!("{}: the server {}\n", variant.name, brief(&error_text(error), EXCERPT)));
        }
    }
    paragraphs.extend(samples.iter().map(|sample| sample.text(EXCERPT)));
    let whole = format!("`valctl show {} --sample N` prints any sample uncut.", run.id);
    paragraphs.push(match samples.len() {
        0 => format!("No samples. `valctl logs {}` has what the servers printed.", run.id),
        shown if shown < total => {
            format!(
                "{shown} of {}, failures first. For others, use --limit, --variant or --case.\n{whole}",
                count(total, "sample")
            )
        }
        _ => whole,
    });
    paragraphs.join("\n")
}
