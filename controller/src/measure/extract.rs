//! Reads the figures that a plan's `extract` names from the lines of a log.

use std::sync::LazyLock;

use regex::Regex;
use valctl_proto::event::Role;

use crate::model::Figures;
use crate::plan::Rules;

static EXPONENT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^[eE][+-]?[0-9]{1,3}\b").expect("valid"));

pub struct Extractor(Vec<(String, Regex)>);

impl Extractor {
    /// For the log of a process with this role.
    pub fn of(role: &Role, rules: &Rules) -> Self {
        Extractor::rewritten(role, rules, str::to_owned)
    }

    /// As [`Extractor::of`], with each pattern changed first.
    pub fn rewritten(role: &Role, rules: &Rules, change: impl Fn(&str) -> String) -> Self {
        let extract = match role {
            Role::Step(step) => rules.steps.get(step).map(|rules| &rules.extract),
            Role::Variant(variant) => rules.variants.get(variant).map(|rules| &rules.extract),
            Role::Client { case, .. } => rules.cases.get(case).map(|rules| &rules.extract),
            Role::Build(_) | Role::Pull(_) => None,
        };
        let compiled = |(name, pattern): (&String, &String)| Some((name.clone(), Regex::new(&change(pattern)).ok()?));
        Extractor(extract.into_iter().flatten().filter_map(compiled).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Where a pattern matches more than once, the last match counts.
    pub fn read(&self, line: &str, figures: &mut Figures) {
        // Most lines match nothing, and asking for captures costs an allocation even then.
        for (name, pattern) in self.0.iter().filter(|(_, pattern)| pattern.is_match(line)) {
            let Some(number) = pattern.captures(line).and_then(|found| found.get(1)) else { continue };
            // An earlier figure does not stand in for a later `nan`.
            figures.remove(name);
            // A pattern such as `([0-9.]+)` stops before an exponent, and 9.5e-05 is not 9.5.
            let exponent = EXPONENT.find(&line[number.end()..]).map_or("", |found| found.as_str());
            let number = format!("{}{exponent}", number.as_str().trim().trim_end_matches('.'));
            figures.set(name, number.parse().ok());
        }
    }
}
