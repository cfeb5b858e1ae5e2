//! Imports between top-level modules run one way, in the order that `ARCHITECTURE.md` gives.

use std::path::Path;

use regex::Regex;

use crate::support::repository;

/// The modules in the first column of that crate's table, lowest first.
fn layers(heading: &str) -> Vec<String> {
    let page = std::fs::read_to_string(repository().join("ARCHITECTURE.md")).unwrap();
    let (_, section) = page.split_once(heading).unwrap();
    let rows = section.lines().skip_while(|line| !line.starts_with('|')).take_while(|line| line.starts_with('|'));
    let names = rows.flat_map(|row| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2));
    names.map(String::from).collect()
}

/// Each file's path below `src` and its code, without tests.
fn sources(src: &Path) -> Vec<(String, String)> {
    let mut sources = Vec::new();
    for entry in walkdir::WalkDir::new(src).into_iter().flatten().filter(|entry| entry.file_type().is_file()) {
        let path = entry.path().strip_prefix(src).unwrap().to_str().unwrap().to_owned();
        if path != "lib.rs" && !path.starts_with("bin/") && !path.contains("tests/") && !path.ends_with("/tests.rs") {
            let text = std::fs::read_to_string(entry.path()).unwrap();
            sources.push((path, text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned()));
        }
    }
    sources
}

/// The top-level modules that a file names, through `crate::` or through as many `super::` as reach the root.
fn imports(path: &str, code: &str) -> Vec<String> {
    let depth = path.trim_end_matches("/mod.rs").split('/').count();
    let root = Regex::new(&format!(r"(?:\bcrate::|(?:^|[^:])(?:super::){{{depth}}})(\w+|\{{[^;]*)")).unwrap();
    let first_names = Regex::new(r"(?:^\{?|,)\s*(\w+)").unwrap();
    let nested = Regex::new(r"::\{[^}]*\}").unwrap();
    let mut modules = Vec::new();
    for found in root.captures_iter(code) {
        modules.extend(first_names.captures_iter(&nested.replace_all(&found[1], "")).map(|name| name[1].to_owned()));
    }
    modules
}

#[test]
fn no_module_imports_one_above_it() {
    for (folder, heading) in [("controller/src", "## The controller"), ("agent/src", "## The agent")] {
        let layers = layers(heading);
        let rank = |module: &str| {
            let rank = layers.iter().position(|layer| layer == module);
            rank.unwrap_or_else(|| panic!("ARCHITECTURE.md does not list `{module}` of {folder}"))
        };
        for (path, code) in sources(&repository().join(folder)) {
            let own = path.split(['/', '.']).next().unwrap();
            for module in imports(&path, &code) {
                assert!(rank(&module) <= rank(own), "{folder}/{path} imports `{module}`, which is above `{own}`");
            }
        }
    }
}

#[test]
fn imports_are_found_however_they_are_written() {
    let code = "use crate::{a, b::{c, d}, e};\nuse super::own;\nuse super::super::f::g;\nfn x() { crate::h::i() }";
    assert_eq!(imports("one/two.rs", code), ["a", "b", "e", "f", "h"]);
}

#[test]
fn only_the_consent_module_makes_an_approval() {
    let mut makers = Vec::new();
    for folder in ["controller/src", "agent/src"] {
        let sources = sources(&repository().join(folder));
        makers.extend(sources.into_iter().filter(|(_, code)| code.contains("Approval::")).map(|(path, _)| path));
    }
    assert_eq!(makers, ["run/consent.rs"]);
}

#[test]
fn the_judge_reads_no_file_clock_or_environment() {
    let impure =
        Regex::new(r"std::(fs|process|env|time|net)|tokio|::now\(|::open\(|size_if_huge|\bhome::|terminal::").unwrap();
    for (path, code) in sources(&repository().join("controller/src/judge")) {
        assert_eq!(impure.find(&code).map(|found| found.as_str()), None, "judge/{path}");
    }
}
