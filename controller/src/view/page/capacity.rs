//! The charts of a search.

use indexmap::{IndexMap, IndexSet};

use super::chart::{Chart, Line, Mark};
use crate::model::{RunResult, Searched};
use crate::text::{listing, title};

/// "× 12 and 16 missed on ttft_s", for the legend.
fn misses(searched: &Searched) -> String {
    let mut alike: IndexMap<String, IndexSet<String>> = IndexMap::new();
    for probe in searched.probes.iter().filter(|probe| !probe.met) {
        alike.entry(searched.miss(probe)).or_default().insert(probe.value.to_string());
    }
    let words = |(miss, values): (String, IndexSet<String>)| format!("× {} {miss}", listing(&Vec::from_iter(values)));
    Vec::from_iter(alike.into_iter().map(words)).join("; ")
}

/// For each case with a search and each time that its `slo` bounds, what each throughput costs of that time.
pub fn charts(run: &RunResult) -> Vec<Chart> {
    let mut charts: IndexMap<String, Chart> = IndexMap::new();
    for (colour, variant) in run.variants.iter().enumerate() {
        for case in &variant.cases {
            let Some(searched) = &case.search else { continue };
            let mut probes = Vec::from_iter(&searched.probes);
            probes.sort_by(|a, b| a.value.total_cmp(&b.value));
            let x = searched.throughput();
            for (y, bound) in searched.bounded_times() {
                let mut line = Line { name: variant.name.clone(), colour, ..Line::default() };
                for probe in &probes {
                    let Some(at) = probe.metrics.get(x).zip(probe.metrics.get(&y)) else { continue };
                    line.add(at.into(), probe.value.to_string(), if probe.met { None } else { Some(String::new()) });
                }
                line.readout = misses(searched);
                if line.marks() < 2 {
                    continue;
                }
                let heading = format!("{}: {} at each {}", case.name, title(&y), searched.key);
                let chart = charts.entry(heading.clone()).or_insert_with(|| Chart {
                    title: heading,
                    x_label: title(x),
                    rules: Vec::from_iter(bound.map(|most| Mark { at: most, label: format!("slo, {most} s") })),
                    dotted: true,
                    x_from_zero: true,
                    ..Chart::default()
                });
                chart.lines.push(line);
            }
        }
    }
    charts.into_values().collect()
}
