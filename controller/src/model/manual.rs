//! Keeps the manual's lists of findings, doubts and metrics equal to the tables that valctl goes by.

use valctl_proto::job::Kind;
use valctl_proto::metric::{self, Metric, Sensitivity, Tag};

use super::{Doubt, DoubtKind, FindingKind, Verdict};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference.md");

fn finding_row(kind: FindingKind) -> String {
    let severity = match kind.best_verdict() {
        Verdict::Fail => "fail",
        Verdict::Inconclusive => "warn, inconclusive",
        Verdict::Pass => "warn",
    };
    format!("| `{kind}` | {severity} | {} |\n", kind.description().trim_end_matches('.'))
}

fn doubt_row(kind: DoubtKind) -> String {
    let waiver = kind.waiver().map(|finding| format!("`{finding}`")).unwrap_or_default();
    format!("| `{kind}` | {} | {} | {waiver} |\n", Doubt::from(kind).text(), kind.effects_in_words())
}

fn metric_row(metric: &Metric) -> String {
    let mut levels: Vec<String> = metric.levels.iter().map(ToString::to_string).collect();
    levels.extend(metric.has(Tag::Statistics).then(|| "statistics".into()));
    let has_it = |kind: &&Kind| metric.media.iter().any(|medium| kind.can_make(*medium));
    let kinds: Vec<String> = Kind::ALL.iter().filter(has_it).map(ToString::to_string).collect();
    let kinds = if kinds.is_empty() { "all".into() } else { kinds.join(", ") };
    let class = match metric.sensitivity {
        Sensitivity::Steady => String::new(),
        class => format!("{class:?}").to_lowercase(),
    };
    let aside = if metric.has(Tag::NoLimit) { ". It takes no limit" } else { "" };
    let Metric { name, unit, better, meaning, .. } = metric;
    format!("| `{name}` | {unit} | {} | {kinds} | {better} | {class} | {meaning}{aside} |\n", levels.join(", "))
}

/// Replaces the rows of the table whose head starts so.
fn with_rows(page: &str, head: &str, rows: String) -> String {
    let (before, table) = page.split_at(page.find(head).unwrap());
    let head: String = table.split_inclusive('\n').take(2).collect();
    let after: String = table.split_inclusive('\n').skip_while(|line| line.starts_with('|')).collect();
    format!("{before}{head}{rows}{after}")
}

#[test]
fn the_manual_lists_every_finding_doubt_and_metric() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let expected = with_rows(&page, "| Finding |", FindingKind::ALL.iter().copied().map(finding_row).collect());
    let expected = with_rows(&expected, "| Doubt |", DoubtKind::ALL.iter().copied().map(doubt_row).collect());
    let described = metric::all().iter().filter(|metric| !metric.meaning.is_empty());
    let expected = with_rows(&expected, "| Metric |", described.map(metric_row).collect());
    if std::env::var_os("VALCTL_REGENERATE").is_some() {
        std::fs::write(PAGE, expected).unwrap();
    } else {
        assert!(page == expected, "docs/reference.md is out of date; run this test with VALCTL_REGENERATE=1");
    }
}
