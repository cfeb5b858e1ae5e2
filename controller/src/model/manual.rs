//! Keeps the manual's lists of findings and metrics equal to the tables that valctl goes by.

use valctl_proto::job::Kind;
use valctl_proto::metric::{self, Metric, Tag};

use super::{FindingKind, Verdict};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference.md");

fn finding_row(kind: FindingKind) -> String {
    let severity = match kind.best_verdict() {
        Verdict::Fail => "fail",
        Verdict::Inconclusive => "warn, inconclusive",
        Verdict::Pass => "warn",
    };
    format!("| `{kind}` | {severity} | {} |\n", kind.description().trim_end_matches('.'))
}

fn metric_row(metric: &Metric) -> String {
    let mut levels: Vec<String> = metric.levels.iter().map(ToString::to_string).collect();
    levels.extend(metric.has(Tag::Statistics).then(|| "statistics".into()));
    let has_it = |kind: &&Kind| metric.media.iter().any(|medium| kind.can_make(*medium));
    let kinds: Vec<String> = Kind::ALL.iter().filter(has_it).map(ToString::to_string).collect();
    let kinds = if kinds.is_empty() { "all".into() } else { kinds.join(", ") };
    let spoiled = if metric.sensitivity.is_spoiled_by_a_disturbance() { "yes" } else { "" };
    let aside = if metric.has(Tag::NoLimit) { ". It takes no limit" } else { "" };
    let Metric { name, unit, better, meaning, .. } = metric;
    format!("| `{name}` | {unit} | {} | {kinds} | {better} | {spoiled} | {meaning}{aside} |\n", levels.join(", "))
}

/// Replaces the rows of the table whose head starts so.
fn with_rows(page: &str, head: &str, rows: String) -> String {
    let (before, table) = page.split_at(page.find(head).unwrap());
    let head: String = table.split_inclusive('\n').take(2).collect();
    let after: String = table.split_inclusive('\n').skip_while(|line| line.starts_with('|')).collect();
    format!("{before}{head}{rows}{after}")
}

#[test]
fn the_manual_lists_every_finding_and_metric() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let expected = with_rows(&page, "| Finding |", FindingKind::ALL.iter().copied().map(finding_row).collect());
    let described = metric::all().iter().filter(|metric| !metric.meaning.is_empty());
    let expected = with_rows(&expected, "| Metric |", described.map(metric_row).collect());
    if std::env::var_os("VALCTL_REGENERATE").is_some() {
        std::fs::write(PAGE, expected).unwrap();
    } else {
        assert!(page == expected, "docs/reference.md is out of date; run this test with VALCTL_REGENERATE=1");
    }
}
