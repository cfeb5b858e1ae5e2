//! The charts of figures along the settings of a matrix.

use indexmap::IndexMap;
use valctl_proto::metric::{self, Level, Tag};

use super::chart::{Chart, Line};
use super::charts::trouble_of;
use crate::model::{CaseResult, RunResult};
use crate::plan::{MatrixCell, Rules};
use crate::text::{count, title};
use crate::view::tables::FEW_REQUESTS;

/// Where a cell lies along one numeric setting of its matrix.
struct Axis<'a> {
    key: &'a String,
    value: f64,
    /// The cell's name without this setting, which the cells of one line share.
    series: String,
}

fn axes(cell: &MatrixCell) -> Vec<Axis<'_>> {
    let mut axes = Vec::new();
    for (key, value) in &cell.row {
        let Some(value) = value.as_f64() else { continue };
        let others = cell.row.iter().filter(|(other, _)| other != key).cloned().collect();
        axes.push(Axis { key, value, series: MatrixCell { base: cell.base.clone(), row: others }.name() });
    }
    axes
}

/// The cases along one axis of a matrix, each at its setting.
type Sweep<'a> = Vec<(f64, &'a CaseResult)>;

fn sweep_line(name: &str, colour: usize, cells: &Sweep, metric: &str) -> Line {
    let mut line = Line { name: name.to_owned(), colour, ..Line::default() };
    let mut cells = cells.clone();
    cells.sort_by(|a, b| a.0.total_cmp(&b.0));
    // The few requests that outlive an overload look fast.
    let left_out = cells.extract_if(.., |(_, case)| case.mostly_failed()).count();
    if left_out > 0 {
        line.readout = format!("without {} where most requests failed", count(left_out, "cell"));
    }
    for (x, case) in cells {
        if let Some(y) = case.metrics.get(metric) {
            line.add([x, y], String::new(), trouble_of(case));
        }
    }
    line
}

pub fn charts(run: &RunResult, rules: &Rules) -> Vec<Chart> {
    let mut series: IndexMap<&String, IndexMap<String, Sweep>> = IndexMap::new();
    for (variant, case) in run.cases() {
        if let Some(rules) = rules.cases.get(&case.name) {
            for axis in axes(&rules.cell) {
                let name = format!("{}, {}", variant.name, axis.series);
                series.entry(axis.key).or_default().entry(name).or_default().push((axis.value, case));
            }
        }
        if let Some(rules) = rules.variants.get(&variant.name) {
            for axis in axes(&rules.cell) {
                let name = format!("{}, {}", axis.series, case.name);
                series.entry(axis.key).or_default().entry(name).or_default().push((axis.value, case));
            }
        }
    }
    let mut charts = Vec::new();
    for (key, series) in &series {
        let loaded = series.values().flatten().any(|(_, case)| case.succeeded > FEW_REQUESTS);
        let mut metrics = Vec::new();
        if loaded {
            metrics.extend(metric::tagged(Level::Case, Tag::LoadSweep));
        }
        metrics.extend(metric::tagged(Level::Case, Tag::Sweep));
        for metric in metrics {
            let all = series.iter().enumerate().map(|(colour, (name, cells))| sweep_line(name, colour, cells, metric));
            let lines: Vec<Line> = all.filter(|line| line.marks() > 1).collect();
            if lines.is_empty() {
                continue;
            }
            let whole_x = series.values().flatten().all(|(x, _)| x.fract() == 0.0);
            charts.push(Chart {
                title: format!("{} by {key}", title(metric)),
                x_label: key.to_string(),
                lines,
                dotted: true,
                whole_x,
                ..Chart::default()
            });
        }
    }
    charts
}
