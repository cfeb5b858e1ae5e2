//! A run at a glance: a row for each variant, and a column for each case.

use indexmap::IndexSet;
use serde::Serialize;
use valctl_proto::event::FailureKind;
use valctl_proto::metric::{self, Level, Tag, Unit};

use crate::model::{CaseResult, Cause, RunResult, State, VariantResult};

#[derive(Serialize)]
pub struct Grid {
    cases: Vec<String>,
    rows: Vec<(String, Vec<Option<GridCell>>)>,
}

#[derive(Serialize)]
struct GridCell {
    /// The cell's CSS class.
    verdict: String,
    word: String,
    figures: String,
}

impl Grid {
    pub fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        self.cases.iter_mut().chain(self.rows.iter_mut().map(|(variant, _)| variant))
    }

    pub fn new(run: &RunResult) -> Self {
        let cases: IndexSet<&String> = run.cases().map(|(_, case)| &case.name).collect();
        let row = |variant: &VariantResult| {
            let cells = cases.iter().map(|name| variant.case(name).map(|case| cell(run, case)));
            (variant.name.replace(',', ", "), cells.collect())
        };
        Grid {
            rows: run.variants.iter().map(row).collect(),
            cases: cases.iter().map(|name| name.replace(',', ", ")).collect(),
        }
    }
}

fn cell(run: &RunResult, case: &CaseResult) -> GridCell {
    let (verdict, word) = match case.why.cause {
        Some(Cause::Finding(kind)) => ("fail".into(), kind.words()),
        Some(Cause::Error { kind, allowed }) => {
            let whose = if case.samples.is_empty() { "server: " } else { "" };
            let what = if kind == FailureKind::Oom { "out of memory".into() } else { format!("{kind} error") };
            (if allowed { "allowed" } else { "fail" }.into(), format!("{whose}{what}"))
        }
        None if run.ranking.is_some() && run.state == State::Finished && case.samples.is_empty() => {
            ("open".into(), "skipped".into())
        }
        None if case.completed || run.verdict.is_some() => (case.verdict.to_string(), case.verdict.to_string()),
        None if case.samples.is_empty() => ("open".into(), "to come".into()),
        None => ("open".into(), format!("{} so far", case.succeeded)),
    };
    let mut figures = Vec::new();
    for name in metric::tagged(Level::Case, Tag::Grid).filter(|name| case.metrics.get(name).is_some()) {
        let aside = if name == metric::WALL_P50_S { " wall" } else { "" };
        let unit = metric::named(name).unit;
        let label = if unit == Unit::Number { crate::text::title(name) } else { unit.to_string() };
        figures.push(format!("{} {label}{aside}", case.metrics.shown(name)));
    }
    GridCell { verdict, word, figures: figures.join(" · ") }
}
