//! Resolves the keys of a case that set its load and its size: what a matrix may vary, `slo` and `search`.

use serde_json::{Number, Value};
use valctl_proto::dialogue::MAX_TURNS;
use valctl_proto::job::{
    CONCURRENCY, Case, INPUT_TOKENS, Kind, MAX_CONCURRENCY, OUTPUT_TOKENS, PAUSE, PREFIX_TOKENS, RATE, REFERENCES,
    TURNS,
};
use valctl_proto::metric::{self, Better, Level, Sensitivity, Tag};
use valctl_proto::search::{SETTINGS, Search, Slo};

use super::Limit;
use super::raw;
use super::resolver::Resolver;
use super::scripts::MAX_CLIENTS;
use crate::document::{At, suggestion};

const MAX_TOKENS: u32 = 2_000_000;
const MAX_SEARCHED: f64 = 1e9;

/// Why a setting of a matrix or a search cannot have that value.
fn objection(case: &Case, key: &str, value: &Value) -> Option<String> {
    let counted = |most: u32| {
        let is_within = value.as_u64().is_some_and(|count| (1..=most.into()).contains(&count));
        (!is_within).then(|| format!("`{key}` has to be a whole number from 1 to {most}"))
    };
    let converses = case.kind.spec().converses;
    match key {
        CONCURRENCY if case.kind == Kind::Command => counted(MAX_CLIENTS),
        CONCURRENCY => counted(MAX_CONCURRENCY),
        INPUT_TOKENS | OUTPUT_TOKENS if case.kind.spec().writes_tokens => counted(MAX_TOKENS),
        TURNS if converses => counted(MAX_TURNS),
        PREFIX_TOKENS if converses => counted(MAX_TOKENS),
        PAUSE if converses && value.as_f64().is_none_or(|seconds| !(0.0..=86_400.0).contains(&seconds)) => {
            Some("in a matrix, `pause` is a number of seconds, from 0 to 86400".into())
        }
        REFERENCES => counted(case.images.len() as u32)
            .map(|_| format!("`references` has to be from 1 to the {} of `images`", case.images.len())),
        RATE if value.as_f64().is_some_and(|rate| (1e-4..=1e6).contains(&rate)) => None,
        RATE => Some("`rate` is requests a second, from 0.0001 to 1000000".into()),
        _ => None,
    }
}

impl Resolver<'_> {
    /// Applies one setting, whether the case itself, its matrix or its search gives it.
    pub(super) fn set(&mut self, case: &mut Case, key: &str, value: &Value, at: &At) {
        match objection(case, key, value) {
            Some(objection) => self.problem(at, objection),
            None => case.set(key, value),
        }
    }

    pub(super) fn slo(&mut self, raw: &raw::Case, limits: &[Limit], at: &At) -> Slo {
        let can_bound = |metric: &&metric::Metric| {
            metric.better == Better::Lower && metric.sensitivity != Sensitivity::Arrivals && !metric.has(Tag::FromFile)
        };
        let is_of_this_kind = |metric: &&metric::Metric| {
            metric.media.is_empty() || metric.media.iter().any(|medium| raw.kind.can_make(*medium))
        };
        let known: Vec<&str> =
            metric::at(Level::Sample).filter(can_bound).filter(is_of_this_kind).map(|metric| &*metric.name).collect();
        for (name, most) in &raw.slo {
            if !known.contains(&name.as_str()) {
                let fix = suggestion(name, &known);
                self.problem(&at.at("slo").at(name), format!("`{name}` is no figure of one such request; {fix}"));
            } else if *most <= 0.0 {
                self.problem(&at.at("slo").at(name), "no request could meet this; give the most that it may take");
            }
        }
        for limit in limits.iter().map(|limit| limit.metric.as_str()) {
            if self.is_own_metric(limit) {
                continue;
            }
            if limit == metric::CAPACITY && raw.search.is_none() {
                self.problem(at, "a limit on `capacity` needs a `search`, such as { concurrency = [1, 256] }");
            } else if [metric::SLO_FRACTION, metric::GOODPUT_RPS].contains(&limit) && raw.slo.is_empty() {
                self.problem(at, format!("a limit on `{limit}` needs an `slo`, such as {{ latency_s = 2 }}"));
            }
        }
        Slo(raw.slo.clone().into_iter().collect())
    }

    /// Whether a scorer or an `extract` of the plan gives a figure of that name.
    pub(super) fn is_own_metric(&self, name: &str) -> bool {
        self.raw.scorer.iter().flat_map(|scorer| &scorer.metrics).chain(self.extracted_names()).any(|own| own == name)
    }

    /// The names of the figures that variants and `command` cases extract.
    pub(super) fn extracted_names(&self) -> impl Iterator<Item = &String> {
        let of_variants = self.raw.variant.iter().flat_map(|variant| variant.extract.keys());
        of_variants.chain(self.raw.case.iter().flat_map(|case| case.extract.keys()))
    }

    /// Gives the case its search, and the search's lowest value if other checks depend on that key being set.
    pub(super) fn search(&mut self, case: &mut Case, raw: &raw::Case, is_in_matrix: impl Fn(&str) -> bool, at: &At) {
        let Some(table) = &raw.search else { return };
        let (key, range) = match Vec::from_iter(table)[..] {
            [(key, range)] if (2..=3).contains(&range.len()) => (key.as_str(), range),
            _ => {
                return self
                    .problem(at, "give one setting with its lowest and highest value: { concurrency = [1, 256] }");
            }
        };
        let is_whole = key != RATE && range.iter().all(Number::is_u64);
        let low = range[0].as_f64().unwrap_or(0.0);
        let high = range[1].as_f64().unwrap_or(0.0);
        let step = range.get(2).map_or(is_whole.then_some(1.0), Number::as_f64);
        let is_set = match key {
            CONCURRENCY => raw.concurrency.is_some(),
            RATE => raw.rate.is_some(),
            INPUT_TOKENS => raw.input_tokens.is_some(),
            OUTPUT_TOKENS => raw.output_tokens.is_some(),
            TURNS => raw.turns.is_some(),
            PREFIX_TOKENS => raw.prefix_tokens.is_some(),
            _ => raw.params.get(key).is_some_and(|value| !value.is_number()),
        };
        let is_near = |setting: &&&str| strsim::normalized_damerau_levenshtein(&key.to_lowercase(), setting) >= 0.75;
        let is_known = SETTINGS.contains(&key) || raw.params.contains_key(key);
        let meant = if is_known { None } else { SETTINGS.iter().find(is_near) };
        if let Some(meant) = meant {
            self.problem(at, format!("did you mean `{meant}`? To search over a param `{key}`, put it in `params` too"));
        } else if !(low > 0.0 && low < high && high <= MAX_SEARCHED) {
            self.problem(
                at,
                "the lowest value comes first and has to be above 0, and the highest is at most 1000000000",
            );
        } else if range.len() == 3 && (!is_whole || step == Some(0.0)) {
            self.problem(at, "a third number is the step, and goes only with whole numbers; it is at least 1");
        } else if is_set || is_in_matrix(key) || ["seed", "size", case.kind.prompt_field()].contains(&key) {
            self.problem(
                at,
                format!("the search sets `{key}` to a number; remove the other `{key}`, or search another"),
            );
        } else if let Some(objection) = objection(case, key, &range[1].clone().into()) {
            self.problem(at, objection);
        } else if key != REFERENCES {
            self.set(case, key, &range[0].clone().into(), at);
        }
        let slo = Slo(raw.slo.clone().into_iter().collect());
        case.search = Some(Search { key: key.to_owned(), low, high, step, slo });
    }

    /// Refuses what contradicts `input_tokens`, `output_tokens` or `cache`.
    pub(super) fn check_lengths(&mut self, case: &Case, raw: &raw::Case, at: &At) {
        let given = [
            (INPUT_TOKENS, raw.input_tokens.is_some()),
            (OUTPUT_TOKENS, raw.output_tokens.is_some()),
            ("cache", case.cold),
        ];
        for (key, is_given) in given {
            if is_given && !case.kind.spec().writes_tokens {
                self.problem(&at.at(key), format!("only a `chat` or `completion` case has `{key}`; remove it"));
            }
        }
        if case.input_tokens.is_some() && (raw.prompts.is_some() || case.params.contains_key("prompt")) {
            self.problem(
                at,
                "`input_tokens` makes up its own prompts; remove it or yours. `cache = \"cold\"` makes yours unique",
            );
        }
        if case.recalls && case.input_tokens.is_none() {
            self.problem(
                &at.at("grade"),
                "`recall` plants a code in made-up prompts; add `input_tokens`, their length",
            );
        }
        let lengths = ["max_tokens", "max_completion_tokens", "n_predict"];
        if case.output_tokens.is_some()
            && let Some(key) = lengths.iter().find(|key| case.params.contains_key(**key))
        {
            self.problem(
                &at.at("params").at(*key),
                format!("`output_tokens` sets the length of replies; remove `{key}`"),
            );
        }
    }
}
