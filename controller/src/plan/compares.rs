//! Resolves `[[compare]]` and `[report]`.

use valctl_media::Channels;
use valctl_proto::job::{Case, Variant};
use valctl_proto::metric;
use valctl_proto::metric::{Aggregate, Level, Unit};

use super::command::PLACEHOLDER;
use super::raw::{self, Names, OrTable, RunName};
use super::resolver::Resolver;
use super::{BaselineSource, Bound, Compare, Limit, MatrixCell, is_named, ratio_of};
use crate::document::{At, suggestion};

const MAX_COMPARES: usize = 5000;
const PATTERN_NAMES: [&str; 4] = ["case", "seed", "index", "prompt_index"];

/// Why the case cannot have this figure against a baseline, with the fix.
fn why_not_scored(name: &str, case: &Case) -> Option<&'static str> {
    let metric = metric::named(name);
    let makes_it = metric.media.is_empty() || case.media().iter().any(|made| metric.media.contains(made));
    match metric.aggregate {
        Aggregate::Pooled(_) if !makes_it => Some("scores text, and case `{}` makes none; leave it out with `cases`"),
        Aggregate::Pooled(metric::TOKEN_POSITIONS) if !case.has_logprobs() => Some(
            "needs log-probabilities; add `logprobs = true` to case `{}`, leave it out with `cases`, or use `word_agreement`",
        ),
        Aggregate::Pooled(metric::GRADED_ROWS) if !case.graded => {
            Some("needs graded answers; give case `{}` a `grade`, or leave it out with `cases`")
        }
        _ if makes_it || metric.unit == Unit::Ratio => None,
        _ if name == metric::COSINE => Some("scores embeddings, and case `{}` makes none; leave it out with `cases`"),
        _ => Some(
            "scores pictures and videos, and case `{}` makes neither; leave it out with `cases`, or use `expect = \"same\"`",
        ),
    }
}

impl Resolver<'_> {
    pub(super) fn compares(&mut self, variants: &[Variant], all_cases: &[Case]) {
        let names: Vec<&str> = variants.iter().map(|variant| variant.name.as_str()).collect();
        for (index, raw) in self.raw.compare.iter().enumerate() {
            let at = At::root("compare").at(index);
            let known =
                [metric::limitable(&[Level::Pair, Level::Comparison]), self.scored_metrics(true), self.own_ratios()]
                    .concat();
            let limits = self.limits(&raw.min, &raw.max, &known, &at);
            let chosen = self.chosen("variant", raw.candidate.as_ref(), &names, &at.at("candidate"));
            let is_baseline =
                |name: &str| matches!(&raw.baseline, OrTable::Plain(baseline) if is_named(name, baseline));
            let candidates: Vec<&Variant> = variants
                .iter()
                .filter(|variant| chosen.contains(&variant.name) && !is_baseline(&variant.name))
                .collect();
            if candidates.is_empty() && !chosen.is_empty() {
                self.problem(&at.at("baseline"), "this compares a variant with itself; name another as `candidate`");
            }
            let mut runnable: Vec<&str> =
                candidates.iter().flat_map(|variant| &variant.tasks).map(|task| task.case.as_str()).collect();
            runnable.sort_unstable();
            runnable.dedup();
            let named_cases = if candidates.is_empty() { None } else { raw.cases.as_ref() };
            let cases = self.chosen("case that the candidate runs", named_cases, &runnable, &at.at("cases"));
            let cases = self.comparable(cases, all_cases, raw.cases.is_some(), &at);
            let compared: Vec<&Case> = all_cases.iter().filter(|case| cases.contains(&case.name)).collect();
            self.check_that_cases_are_scored(&compared, &limits, &at);
            if raw.expect.is_some()
                && let Some(case) = compared.iter().find(|case| case.medium().is_none())
            {
                self.problem(
                    &at.at("expect"),
                    format!("case `{}` writes no file to compare; leave it out with `cases`", case.name),
                );
            }
            let channels = raw.channels.map(|channels| match channels {
                raw::Channels::Rgb => Channels::Rgb,
                raw::Channels::Rgba => Channels::Rgba,
            });
            for candidate in candidates {
                let baseline = match &raw.baseline {
                    OrTable::Plain(name) => BaselineSource::Variant(self.baseline_variant(
                        name,
                        &candidate.name,
                        &names,
                        &at.at("baseline"),
                    )),
                    OrTable::Table(table) => self.source(table, &candidate.name, &at.at("baseline")),
                };
                let its_cases = candidate.tasks.iter().map(|task| task.case.clone());
                self.rules.compares.push(Compare {
                    baseline,
                    candidate: candidate.name.clone(),
                    cases: its_cases.filter(|case| cases.contains(case)).collect(),
                    channels,
                    expect: raw.expect,
                    limits: limits.clone(),
                });
            }
            if self.rules.compares.len() > MAX_COMPARES {
                return self.problem(&at, format!("a plan may have {MAX_COMPARES} comparisons; split this one"));
            }
        }
    }

    /// Refuses a limit on a figure that one of the compared cases cannot have.
    fn check_that_cases_are_scored(&mut self, cases: &[&Case], limits: &[Limit], at: &At) {
        let of_scorers = self.scored_metrics(true);
        for limit in limits.iter().filter(|limit| !of_scorers.contains(&limit.metric)) {
            let key = if limit.bound == Bound::Min { "min" } else { "max" };
            for case in cases {
                if let Some(cause) = why_not_scored(&limit.metric, case) {
                    let message = format!("`{}` {}", limit.metric, cause.replace("{}", &case.name));
                    self.problem(&at.at(key).at(&limit.metric), message);
                }
            }
        }
    }

    /// The names of the ratios of the figures that `command` cases extract.
    fn own_ratios(&self) -> Vec<String> {
        let extracted = self.raw.case.iter().flat_map(|case| case.extract.keys());
        extracted.filter(|name| !metric::is_limitable_at(name, Level::Sample)).map(|name| ratio_of(name)).collect()
    }

    /// Finds the baseline's variant. If `written` names a matrix, that is the row that matches the candidate's.
    fn baseline_variant(&mut self, written: &str, candidate: &str, names: &[&str], at: &At) -> String {
        let row = self.rules.variants.get(candidate).map(|rules| rules.cell.row.clone()).unwrap_or_default();
        let same_row = MatrixCell { base: written.to_owned(), row }.name();
        match &self.chosen("variant", Some(&Names::One(written.to_owned())), names, at)[..] {
            [only] => return only.clone(),
            [first, ..] if !names.contains(&same_row.as_str()) => {
                self.problem(at, format!("`{written}` is a matrix; name one row, such as `{first}`"))
            }
            _ => {}
        }
        same_row
    }

    fn latest(&mut self, which: &str, variant: String, at: &At) -> BaselineSource {
        let which = which.trim().to_lowercase().replace(['_', ' '], "-");
        if !["last-pass", "last"].contains(&which.as_str()) {
            self.problem(&at.at("run"), "give a run's number without quotes, \"last-pass\" or \"last\"");
        }
        let known: Vec<String> = self.rules.variants.keys().cloned().collect();
        if !known.contains(&variant) {
            let fix = suggestion(&variant, &known);
            self.problem(&at.at("variant"), format!("this plan has no variant `{variant}`; {fix}"));
        }
        BaselineSource::Latest { passed: which == "last-pass", variant }
    }

    /// Takes out the searches and conformance cases, whose requests differ from one server to the next.
    fn comparable(&mut self, mut cases: Vec<String>, all: &[Case], are_named: bool, at: &At) -> Vec<String> {
        let is_adaptive = |case: &&Case| case.search.is_some() || case.conformance.is_some();
        let adaptive = Vec::from_iter(all.iter().filter(is_adaptive).filter(|case| cases.contains(&case.name)));
        cases.retain(|name| adaptive.iter().all(|case| case.name != *name));
        if let Some(Case { name, search, .. }) = adaptive.first()
            && (are_named || cases.is_empty())
        {
            let message = if search.is_some() {
                format!("case `{name}` is a search, which cannot be compared; put a `min` on its `capacity`")
            } else {
                format!(
                    "case `{name}` tests each server on its own; to compare recall, add a case with grade = \"recall\""
                )
            };
            self.problem(at, message);
        }
        cases
    }

    fn source(&mut self, raw: &raw::Baseline, candidate: &str, at: &At) -> BaselineSource {
        let strays = [
            ("variant", raw.variant.is_some() && raw.run.is_none(), "run"),
            ("pattern", raw.pattern.is_some() && raw.folder.is_none(), "folder"),
            ("fields", raw.fields != raw::Fields::default() && raw.manifest.is_none(), "manifest"),
            ("cases", !raw.cases.is_empty() && raw.manifest.is_none(), "manifest"),
        ];
        for (key, is_stray, owner) in strays {
            if is_stray {
                self.problem(&at.at(key), format!("`{key}` goes with `{owner}`; add that, or remove this"));
            }
        }
        match (&raw.run, &raw.folder, &raw.manifest) {
            (Some(run), None, None) => {
                let variant = raw.variant.clone().unwrap_or_else(|| candidate.to_owned());
                match run {
                    RunName::Number(run) => BaselineSource::Run { run: *run, variant },
                    RunName::Latest(which) => self.latest(which, variant, at),
                }
            }
            (None, Some(folder), None) => {
                let pattern = raw.pattern.as_deref().unwrap_or("{{case}}-{{seed}}.png");
                for found in PLACEHOLDER.captures_iter(pattern).filter(|found| !PATTERN_NAMES.contains(&&found[1])) {
                    self.problem(
                        &at.at("pattern"),
                        format!("{} is not defined here; {}", &found[0], suggestion(&found[1], PATTERN_NAMES)),
                    );
                }
                BaselineSource::Folder {
                    folder: self.location(folder, &at.at("folder")),
                    pattern: PLACEHOLDER.replace_all(pattern, "{{$1}}").into(),
                }
            }
            (None, None, Some(manifest)) => {
                let known: Vec<String> = self.rules.cases.keys().cloned().collect();
                for name in raw.cases.keys().filter(|name| !known.iter().any(|case| is_named(case, name))) {
                    self.problem(
                        &at.at("cases").at(name),
                        format!("there is no case `{name}`; {}", suggestion(name, &known)),
                    );
                }
                let fields = raw.fields.clone();
                let cases = raw.cases.clone().into_iter().collect();
                BaselineSource::Manifest { manifest: self.location(manifest, &at.at("manifest")), fields, cases }
            }
            _ => {
                self.problem(at, "give exactly one of `run`, `folder` and `manifest`, or a variant's name");
                BaselineSource::Variant(String::new())
            }
        }
    }

    pub(super) fn report(&mut self, variants: &[Variant], cases: &[Case]) {
        let variants: Vec<&str> = variants.iter().map(|variant| variant.name.as_str()).collect();
        let cases: Vec<&str> = cases.iter().map(|case| case.name.as_str()).collect();
        let own = self.raw.serve.extract.keys().cloned().chain(metric::limitable(&[Level::Variant]));
        let known: Vec<String> = self
            .case_metrics()
            .into_iter()
            .chain(metric::limitable(&[Level::Pair, Level::Comparison]))
            .chain(self.scored_metrics(true))
            .chain(own)
            .collect();
        for (index, reference) in self.raw.report.reference.iter().enumerate() {
            let at = At::root("report").at("reference").at(index);
            self.chosen("variant", reference.variant.clone().map(Names::One).as_ref(), &variants, &at.at("variant"));
            self.chosen("case", reference.case.clone().map(Names::One).as_ref(), &cases, &at.at("case"));
            for name in reference.metrics.keys().filter(|name| !known.contains(name)) {
                self.problem(
                    &at.at("metrics").at(name),
                    format!("unknown metric `{name}`; {}", suggestion(name, &known)),
                );
            }
        }
        self.rules.report = self.raw.report.clone();
    }
}
