//! Keeps the manual's lists of findings, doubts and metrics equal to the tables that valctl goes by.

use valctl_proto::metric::{self, Metric, Tag, Unit};

use super::{DoubtKind, FindingKind, Verdict};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference.md");

/// A line for each finding that leaves its subject this verdict at best.
fn finding_lines(verdict: Verdict) -> String {
    let mut lines = String::new();
    for kind in FindingKind::ALL {
        if kind.best_verdict() == verdict {
            lines += &format!("- `{kind}`: {}\n", kind.description());
        }
    }
    lines
}

fn doubt_line(kind: DoubtKind) -> String {
    let waiver = kind.waiver().map(|finding| format!(" Waiver: `{finding}`.")).unwrap_or_default();
    format!("- `{kind}`: {}. {}.{waiver}\n", kind.cause(), kind.effects_in_words())
}

fn metric_line(metric: &Metric) -> String {
    let mut notes: Vec<String> = metric.levels.iter().map(ToString::to_string).collect();
    if metric.has(Tag::Statistics) {
        notes.push("statistics".into());
    }
    if metric.has(Tag::NoLimit) {
        notes.push("no limit".into());
    }
    let per_second = if matches!(metric.unit, Unit::PerSecond | Unit::Rps) { ", per second" } else { "" };
    format!("- `{}` ({}): {}{per_second}.\n", metric.name, notes.join(", "), metric.meaning)
}

/// Replaces the first list after the heading.
fn with_list(page: &str, heading: &str, list: String) -> String {
    let section = page.find(heading).unwrap();
    let start = section + page[section..].find("\n- ").unwrap() + 1;
    let (before, rest) = page.split_at(start);
    let after: String = rest.split_inclusive('\n').skip_while(|line| line.starts_with("- ")).collect();
    format!("{before}{list}{after}")
}

#[test]
fn the_manual_lists_every_finding_doubt_and_metric() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let expected = with_list(&page, "### These fail", finding_lines(Verdict::Fail));
    let expected = with_list(&expected, "### These are inconclusive", finding_lines(Verdict::Inconclusive));
    let expected = with_list(&expected, "### These warn", finding_lines(Verdict::Pass));
    let expected = with_list(&expected, "## Doubts", DoubtKind::ALL.iter().copied().map(doubt_line).collect());
    let described = metric::all().iter().filter(|metric| !metric.meaning.is_empty());
    let expected = with_list(&expected, "## Metrics", described.map(metric_line).collect());
    if std::env::var_os("VALCTL_REGENERATE").is_some() {
        std::fs::write(PAGE, expected).unwrap();
    } else {
        assert!(page == expected, "docs/reference.md is out of date; run this test with VALCTL_REGENERATE=1");
    }
}
