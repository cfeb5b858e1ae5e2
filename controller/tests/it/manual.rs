//! The manual's examples are valid, its links lead somewhere, and it stays short.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::*;

const MAX_WORDS: usize = 20_000;
/// An example that starts with this line is a config. Any other is a plan.
const CONFIG_MARK: &str = "# config.toml\n";
/// A plan that has no `[serve]` or no `[[case]]` is completed with these.
const ANY_SERVER: &str = "\n[serve]\ncommand = \"serve --port {{port}}\"\n";
const ANY_CASE: &str = "\n[[case]]\nname = \"any\"\nkind = \"image\"\nprompts = [\"A teapot\"]\n";

fn pages_in(folder: &Path) -> Vec<PathBuf> {
    let mut pages = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "md") {
            pages.push(path);
        }
    }
    assert!(!pages.is_empty());
    pages
}

/// The manual, and the pages in the repository's root.
fn all_pages() -> Vec<PathBuf> {
    [pages_in(repository()), pages_in(&repository().join("docs"))].concat()
}

fn examples(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let block = Regex::new(r"(?ms)^```toml\n(.*?)^```$").unwrap();
    block.captures_iter(&text).map(|found| found[1].to_owned()).collect()
}

/// A page without its fenced blocks. A block ends at a fence as long as its first, so it may hold shorter ones.
fn prose(page: &Path) -> String {
    let mut prose = String::new();
    let mut open_fence = 0;
    for line in fs::read_to_string(page).unwrap().lines() {
        let fence = line.chars().take_while(|character| *character == '`').count();
        if open_fence > 0 {
            if fence >= open_fence {
                open_fence = 0;
            }
        } else if fence >= 3 {
            open_fence = fence;
        } else {
            prose.push_str(line);
            prose.push('\n');
        }
    }
    prose
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let mut anchors = Vec::new();
    for heading in prose(page).lines().filter(|line| line.starts_with('#')) {
        let mut anchor = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        anchor.retain(|character| character.is_alphanumeric() || character == '-' || character == '_');
        anchors.push(anchor);
    }
    anchors
}

#[test]
fn every_example_of_a_plan_or_a_config_is_valid() {
    let station = Workstation::new();
    station.write("topics.txt", "Why is the sky blue?\n");
    station.write("gsm8k.jsonl", r#"{"question": "What is 2 and 2?", "answer": "4"}"#);
    let mut plans = 0;
    for page in all_pages() {
        // A failure shows the file's name, and so the page.
        let file = format!("{}.toml", page.file_stem().unwrap().to_str().unwrap());
        for mut example in examples(&page) {
            if example.starts_with(CONFIG_MARK) {
                let configured = Workstation::new();
                configured.write("valctl/config.toml", example);
                configured.valctl(&["host", "list"]).succeeds();
                continue;
            }
            if !example.contains("[serve]") {
                example.push_str(ANY_SERVER);
            }
            if !example.contains("[[case]]") {
                example.push_str(ANY_CASE);
            }
            station.write(&file, example);
            station.valctl(&["plan", "check", &file]).succeeds();
            plans += 1;
        }
    }
    assert!(plans > 0);
}

#[test]
fn every_relative_link_and_anchor_resolves() {
    let link = Regex::new(r"\]\(([^)\s]+)\)").unwrap();
    let mut broken = Vec::new();
    for page in all_pages() {
        let text = prose(&page);
        for found in link.captures_iter(&text) {
            let target = &found[1];
            if target.contains("://") {
                continue;
            }
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let path = if file.is_empty() { page.clone() } else { page.parent().unwrap().join(file) };
            let resolves = path.exists() && (anchor.is_empty() || anchors(&path).iter().any(|known| known == anchor));
            if !resolves {
                broken.push(format!("{}: {target}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "these links lead nowhere: {broken:#?}");
}

#[test]
fn the_manual_is_short() {
    let mut words = 0;
    for page in pages_in(&repository().join("docs")) {
        words += fs::read_to_string(page).unwrap().split_whitespace().count();
    }
    assert!(words < MAX_WORDS, "the manual has {words} words; move the inner workings beside their code");
}
