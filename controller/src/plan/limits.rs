//! Resolves the rules that steps, variants and cases have in common: `allow_failure`, `extract`, `min` and `max`.

use strum::VariantArray;
use valctl_proto::event::FailureKind;
use valctl_proto::metric::{self, Level};

use super::raw::{self, AllowFailure, OrTable, Table};
use super::resolver::Resolver;
use super::{Bound, Extract, Limit};
use crate::document::{At, suggestion};

fn parse_date(text: &str) -> Result<chrono::NaiveDate, String> {
    text.parse().map_err(|_| format!("{text:?} is not a date; write it like 2027-03-01"))
}

impl Resolver<'_> {
    pub fn allow(&mut self, value: &Option<AllowFailure>, at: &At) -> Vec<FailureKind> {
        let names = match value {
            None | Some(AllowFailure::Any(false)) => return Vec::new(),
            Some(AllowFailure::Any(true)) => return FailureKind::VARIANTS.into(),
            Some(AllowFailure::Kinds(names)) => names.all(),
        };
        let kind = |name: &String| {
            let known = FailureKind::VARIANTS.iter().copied();
            let found = known.clone().find(|kind| kind.to_string().eq_ignore_ascii_case(name));
            let fix = || suggestion(name, known.map(|kind| kind.to_string()));
            found.ok_or_else(|| format!("`{name}` is no kind of failure; {}", fix()))
        };
        self.or_problem(&at.at("allow_failure"), names.iter().map(kind).collect())
    }

    pub fn extract(&mut self, table: &Table<String>, at: &At) -> Extract {
        for (name, pattern) in table {
            // A variant's patterns come here again for each variant that inherits them.
            if !self.patterns_seen.insert((pattern.clone(), name.clone())) {
                continue;
            }
            match regex::Regex::new(pattern) {
                Ok(regex) if regex.captures_len() > 1 => {}
                Ok(_) => {
                    self.problem(&at.at("extract").at(name), "put the number in a group, as in 'took ([0-9.]+) s'")
                }
                Err(error) => {
                    let cause = error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
                    self.problem(&at.at("extract").at(name), format!("this is not a regular expression: {cause}"));
                }
            }
        }
        table.clone().into_iter().collect()
    }

    pub fn limits(&mut self, min: &raw::Limits, max: &raw::Limits, known: &[String], at: &At) -> Vec<Limit> {
        let mut limits: Vec<Limit> = Vec::new();
        for (bound, key, table) in [(Bound::Min, "min", min), (Bound::Max, "max", max)] {
            for (metric, setting) in table {
                let at = at.at(key).at(metric);
                let mut limit = Limit { metric: metric.clone(), bound, value: 0.0, reason: None, until: None };
                match setting {
                    OrTable::Plain(value) => limit.value = *value,
                    OrTable::Table(loosened) => {
                        limit.value = loosened.value;
                        limit.reason = Some(loosened.reason.clone());
                        let until = loosened.until.as_deref().map(parse_date).transpose();
                        limit.until = self.or_problem(&at.at("until"), until);
                    }
                }
                if !known.contains(metric) {
                    self.problem(&at, self.why_not_limitable(metric, known));
                } else if bound == Bound::Min && metric == metric::RTF {
                    self.problem(
                        &at,
                        "`rtf` is time over audio length, so lower is better; use `max`, or a `min` on `audio_s_per_s`",
                    );
                } else if limits.iter().any(|floor| floor.metric == *metric && floor.value > limit.value) {
                    self.problem(&at, "this maximum is below the minimum, so nothing could pass");
                }
                limits.push(limit);
            }
        }
        limits
    }

    /// Says why a limit cannot name this metric, where only those of `known` can be limited.
    fn why_not_limitable(&self, name: &String, known: &[String]) -> String {
        let of_pairs = [metric::limitable(&[Level::Pair, Level::Comparison]), self.scored_metrics(true)].concat();
        if of_pairs.contains(name) {
            format!("`{name}` needs a baseline; put this limit under [[compare]]")
        } else if self.scored_metrics(false).contains(name) {
            format!("`{name}` is taken without a baseline; put this limit on a case, or give its scorer one")
        } else {
            format!("unknown metric `{name}` here; {}", suggestion(name, known))
        }
    }
}
