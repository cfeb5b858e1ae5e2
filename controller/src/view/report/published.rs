//! The table that sets our figures beside those that a plan cites as published.

use indexmap::IndexSet;

use crate::judge::runs::combine::Group;
use crate::model::{CaseResult, RunResult, Series, Subject, Verdict, figure};
use crate::plan::is_named;
use crate::text::{Table, title};
use crate::view::{Block, tables};

/// What a published figure is about. An absent variant or case means all of them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Topic<'a> {
    variant: Option<&'a str>,
    case: Option<&'a str>,
    metric: &'a str,
}

pub fn references(group: &Group) -> Vec<Block> {
    let references = &group.rules.report.reference;
    let labels: IndexSet<&str> = references.iter().map(|reference| reference.label.as_str()).collect();
    let mut topics = IndexSet::new();
    for reference in references {
        for metric in reference.metrics.keys() {
            topics.insert(Topic { variant: reference.variant.as_deref(), case: reference.case.as_deref(), metric });
        }
    }
    let head = ["variant", "case", "metric", group.gpu.as_deref().unwrap_or("Here")];
    let mut table = Table::new(head.into_iter().chain(labels.iter().copied()));
    for topic in topics {
        let keys = [topic.variant.unwrap_or_default(), topic.case.unwrap_or_default(), &title(topic.metric)];
        let mut cells = Vec::from(keys.map(String::from));
        cells.push(our_figure(group, topic));
        cells.extend(labels.iter().map(|label| published_figure(group, topic, label)));
        table.row(cells);
    }
    vec![Block::Table(table.trimmed())]
}

fn published_figure(group: &Group, topic: Topic, label: &str) -> String {
    for reference in &group.rules.report.reference {
        let is_on_topic = reference.variant.as_deref() == topic.variant && reference.case.as_deref() == topic.case;
        if reference.label == label
            && is_on_topic
            && let Some(value) = reference.metrics.get(topic.metric)
        {
            return value.to_string();
        }
    }
    String::new()
}

/// Our figure for each variant that the topic covers: the variant's own, or else those of its cases.
fn our_figure(group: &Group, topic: Topic) -> String {
    let is_wanted = |name: &str, wanted: Option<&str>| wanted.is_none_or(|wanted| is_named(name, wanted));
    let mut found: IndexSet<String> = IndexSet::new();
    for (run, variant) in group.variants().filter(|(_, variant)| is_wanted(&variant.name, topic.variant)) {
        let cases = variant.cases.iter().filter(|case| is_wanted(&case.name, topic.case));
        let mut cells: Vec<String> =
            cases.filter_map(|case| of_a_case(run, &variant.name, case, topic.metric)).collect();
        let own = variant.metrics.shown(topic.metric);
        if !own.is_empty() && (cells.is_empty() || topic.case.is_none()) {
            cells = vec![own];
        }
        let needs_its_name = topic.variant != Some(&variant.name);
        for cell in cells {
            found.insert(if needs_its_name { format!("{}: {cell}", variant.name) } else { cell });
        }
    }
    if found.is_empty() { "not measured".into() } else { found.into_iter().collect::<Vec<_>>().join("; ") }
}

/// The case's own figure, or else its samples' median, or else the figure against its baseline.
fn of_a_case(run: &RunResult, variant: &str, case: &CaseResult, metric: &str) -> Option<String> {
    let completed = case.measured().filter(|sample| sample.completed);
    let of_samples: Series = completed.filter_map(|sample| sample.metrics.get(metric)).collect();
    let cell = match case.metrics.get(metric).or(of_samples.median()) {
        Some(value) => figure(metric, value),
        None => against_a_baseline(run, &Subject::case(variant, &case.name), metric)?,
    };
    Some(if case.verdict == Verdict::Pass { cell } else { format!("{cell} ({})", case.verdict) })
}

fn against_a_baseline(run: &RunResult, case: &Subject, metric: &str) -> Option<String> {
    for comparison in run.comparisons.iter().filter(|comparison| comparison.subject() == *case) {
        let of_the_whole = tables::comparison_cell(comparison, metric);
        let of_pairs = comparison.pairs.iter().map(|pair| tables::pair_cell(pair, metric));
        if let Some(cell) = [of_the_whole].into_iter().chain(of_pairs).find(|cell| !cell.is_empty()) {
            return Some(format!("{cell} against {}", comparison.baseline()));
        }
    }
    None
}
