//! Resolves `[pins]`.

use valctl_proto::software::{SoftwareQuery, package_key};

use super::raw::OrTable;
use super::resolver::Resolver;
use super::source::outside_the_source;
use super::{PackagePin, Pins};
use crate::document::At;

impl Resolver<'_> {
    pub(super) fn pins(&mut self) -> SoftwareQuery {
        let raw = &self.raw.pins;
        let scope = self.scope([]);
        let at = At::root("pins");
        let places = self.own_place().as_ref().and_then(outside_the_source).into_iter().collect();
        let mut probe = SoftwareQuery { places, ..SoftwareQuery::default() };
        let mut pins = Pins { strict: raw.strict, ..Pins::default() };
        let mut commits = Vec::new();
        for (name, pin) in &raw.packages {
            let pin = match pin {
                OrTable::Plain(version) => PackagePin { version: Some(version.clone()), ..PackagePin::default() },
                OrTable::Table(pin) => pin.clone(),
            };
            if pin.version.as_ref().is_some_and(|version| version.trim_start().starts_with(['<', '>', '~', '!', '^'])) {
                self.problem(
                    &at.at("packages").at(name),
                    "a pin is one exact version, or \"*\"; ranges are not supported",
                );
            }
            commits.extend(pin.commit.clone().map(|commit| (commit, at.at("packages").at(name).at("commit"))));
            pins.packages.insert(package_key(name), pin);
        }
        for (path, commit) in &raw.repos {
            probe.repos.insert(path.clone(), self.word(&scope, path, &at.at("repos").at(path)));
            commits.push((commit.clone(), at.at("repos").at(path)));
            pins.repos.insert(path.clone(), commit.clone());
        }
        for (commit, at) in commits {
            let is_a_hash = commit.trim().len() >= 4 && commit.trim().bytes().all(|byte| byte.is_ascii_hexdigit());
            if commit != "*" && !is_a_hash {
                self.problem(&at, "give the commit's hash, at least its first four digits, or \"*\"");
            }
        }
        for (index, path) in raw.snapshots.iter().enumerate() {
            let word = self.word(&scope, path, &at.at("snapshots").at(index));
            probe.snapshots.insert(word.shown(), word);
        }
        self.rules.pins = pins;
        probe
    }
}
