//! Resolves the keys of a `conformance` case, and `if_served` in the cases after it.

use valctl_conformance::CONTEXT_RANGE;
use valctl_proto::conformance::{KINDS, Options};
use valctl_proto::job::{Case, Kind};

use super::raw;
use super::resolver::Resolver;
use crate::document::{At, suggestion};
use crate::text::listing;

/// The request fields that each test sets for itself.
const OWN_FIELDS: [&str; 12] = [
    "messages",
    "prompt",
    "input",
    "seed",
    "n",
    "stream",
    "stop",
    "tools",
    "temperature",
    "max_tokens",
    "max_completion_tokens",
    "response_format",
];

impl Resolver<'_> {
    /// The options of a conformance case. Any other kind has none, and may not have their keys.
    pub(super) fn conformance(&mut self, raw: &raw::Case, at: &At) -> Option<Options> {
        if raw.kind != Kind::Conformance {
            let keys = [
                ("tests", raw.tests.is_some()),
                ("serves", raw.serves.is_some()),
                ("max_context", raw.max_context.is_some()),
            ];
            for (key, _) in keys.into_iter().filter(|(_, is_given)| *is_given) {
                self.problem(
                    &at.at(key),
                    format!("`{key}` goes with kind = \"conformance\"; set that, or remove this"),
                );
            }
            return None;
        }
        self.refuse_keys_of_other_kinds(raw, at);
        if raw.serves.is_some_and(|kind| !KINDS.contains(&kind)) {
            let kinds = listing(&KINDS.map(|kind| kind.to_string()));
            self.problem(&at.at("serves"), format!("there are tests only for {kinds}"));
        }
        if raw.max_context.is_some_and(|tokens| !CONTEXT_RANGE.contains(&tokens)) {
            let range = format!("from {} to {} tokens", CONTEXT_RANGE.start(), CONTEXT_RANGE.end());
            self.problem(&at.at("max_context"), format!("`max_context` has to be {range}"));
        }
        let known = valctl_conformance::names(raw.serves.filter(|kind| KINDS.contains(kind)));
        let tests = Vec::from_iter(raw.tests.iter().flatten().map(|name| name.trim().to_lowercase()));
        for name in tests.iter().filter(|name| !known.contains(&name.as_str())) {
            self.problem(
                &at.at("tests"),
                format!("there is no test `{name}` for this kind of server; {}", suggestion(name, &known)),
            );
        }
        if raw.tests.is_some() && tests.is_empty() {
            self.problem(&at.at("tests"), "name at least one test, or remove `tests` to run them all");
        }
        Some(Options { tests, serves: raw.serves, max_context: raw.max_context })
    }

    fn refuse_keys_of_other_kinds(&mut self, raw: &raw::Case, at: &At) {
        let keys = [
            ("prompts", raw.prompts.is_some()),
            ("files", !raw.files.is_empty()),
            ("grade", raw.grade.is_some()),
            ("slo", !raw.slo.is_empty()),
            ("search", raw.search.is_some()),
            ("matrix", raw.matrix.is_some()),
            ("seeds", raw.seeds.is_some()),
            ("warmup", raw.warmup.is_some()),
            ("repeat", raw.repeat.is_some()),
            ("requests", raw.requests.is_some()),
            ("duration", raw.duration.is_some()),
            ("concurrency", raw.concurrency.is_some()),
            ("rate", raw.rate.is_some()),
            ("outputs", raw.outputs.is_some()),
            ("allow_failure", raw.allow_failure.is_some()),
            ("if_served", raw.if_served),
        ];
        for (key, _) in keys.into_iter().filter(|(_, is_given)| *is_given) {
            self.problem(&at.at(key), format!("a conformance case chooses its own requests; remove `{key}`"));
        }
        for field in OWN_FIELDS.into_iter().filter(|field| raw.params.contains_key(*field)) {
            self.problem(&at.at("params").at(field), format!("each test sets `{field}` for itself; remove it"));
        }
    }

    pub(super) fn check_if_served(&mut self, case: &Case, earlier: &[Case], at: &At) {
        if case.if_served && earlier.iter().all(|other| other.kind != Kind::Conformance) {
            let message = "`if_served` goes by what a conformance case finds; put one before this, or remove it";
            self.problem(&at.at("if_served"), message);
        }
    }
}
