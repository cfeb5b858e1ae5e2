//! The tests of `conformance` cases, and their recall by length and depth.

use valctl_proto::conformance::Service;
use valctl_proto::recall::DEPTHS;

use super::{Block, Detail};
use crate::model::{CaseResult, RunResult, TestOutcome, TestResult, VariantResult};
use crate::text::{Table, count, listing};

/// What follows a variant's name, such as "serves chat requests with a context of 8192 tokens".
pub fn described(service: &Service) -> String {
    let context =
        service.context_tokens.map(|tokens| format!(" with a context of {tokens} tokens")).unwrap_or_default();
    let reasoning = if service.reasons { ", whose model reasons" } else { "" };
    format!("serves {} requests{context}{reasoning}", service.kind)
}

pub fn outcome_word(outcome: TestOutcome) -> String {
    if outcome == TestOutcome::Fail { "FAIL".into() } else { outcome.to_string() }
}

fn tested(run: &RunResult) -> impl Iterator<Item = (&VariantResult, &Service, &CaseResult)> {
    run.cases().filter_map(|(variant, case)| Some((variant, case.service.as_ref()?, case)))
}

/// What the server is, and which tests it passed.
fn opening(variant: &VariantResult, service: &Service, case: &CaseResult) -> Block {
    let passed = case.tests_with(TestOutcome::Pass);
    let names = if passed.is_empty() { String::new() } else { format!(": {}", listing(&passed)) };
    let tests = count(case.tests.len(), "test");
    Block::Paragraph(format!("{} {}. It passed {} of {tests}{names}.", variant.name, described(service), passed.len()))
}

fn listed(case: &CaseResult, detail: Detail) -> impl Iterator<Item = &TestResult> {
    case.tests.iter().filter(move |test| detail == Detail::All || test.outcome != TestOutcome::Pass)
}

fn recall(case: &CaseResult, detail: Detail) -> Vec<Block> {
    if case.recall.is_empty() {
        return Vec::new();
    }
    let head = DEPTHS.map(|depth| format!("code at {depth}%"));
    let mut table = Table::new(["prompt tokens".to_owned()].into_iter().chain(head));
    for row in &case.recall {
        let cell = |depth: u8| match row.depths.iter().zip(&row.recalled).find(|(own, _)| **own == depth) {
            Some((_, true)) => "recalled",
            Some((_, false)) => "missed",
            None => "not tried",
        };
        table.row([row.tokens.to_string()].into_iter().chain(DEPTHS.map(|depth| cell(depth).to_owned())));
    }
    let has_a_miss = case.recall.iter().any(|row| row.recalled.contains(&false));
    let usable = match valctl_conformance::usable_tokens(&case.recall) {
        Some(tokens) if has_a_miss => format!("Usable context: {tokens} tokens. Beyond that, a code was missed."),
        Some(tokens) => format!("Usable context: at least {tokens} tokens. No code was missed."),
        None => "Usable context was not measured, as not every code was recalled from the shortest prompt.".into(),
    };
    if detail == Detail::Main {
        return vec![Block::Paragraph(usable)];
    }
    vec![Block::Table(table), Block::Paragraph(usable)]
}

/// A line for each test, as a terminal has no room for a table of long messages.
pub fn lines(run: &RunResult, detail: Detail) -> Vec<Block> {
    let line = |test: &TestResult| format!("{} {}: {}", outcome_word(test.outcome), test.name, test.message);
    let mut blocks = Vec::new();
    for (variant, service, case) in tested(run) {
        blocks.extend([opening(variant, service, case), Block::Bullets(listed(case, detail).map(line).collect())]);
        blocks.extend(recall(case, detail));
    }
    blocks
}

pub fn tables(run: &RunResult, detail: Detail) -> Vec<Block> {
    let mut blocks = Vec::new();
    for (variant, service, case) in tested(run) {
        let mut table = Table::new(["test", "outcome", "what was seen"]);
        for test in listed(case, detail) {
            table.row([test.name.clone(), test.outcome.to_string(), test.message.clone()]);
        }
        let opening = match detail {
            Detail::Main => opening(variant, service, case),
            Detail::All => Block::Paragraph(format!("`{}`, {}:", variant.name, case.name)),
        };
        blocks.extend([opening, Block::Table(table)]);
        blocks.extend(recall(case, detail));
    }
    blocks
}
