//! Resolves `[rank]`.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use valctl_proto::job::Job;
use valctl_proto::metric::{self, Better, Level};

use super::resolver::Resolver;
use super::{MAX_ROUNDS, Plan};
use crate::document::{At, suggestion};
use crate::error::usage;

/// It is even, so that the alternating order favours no leader.
const FRESH_ROUNDS: u32 = 4;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rank {
    pub by: String,
    pub case: String,
}

/// Why variants cannot be ranked by this name, with the fix.
fn why_not_rankable(name: &str) -> Option<String> {
    let rankable = || metric::at(Level::Case).filter(|known| known.better != Better::Neither).map(|known| &*known.name);
    if rankable().any(|known| known == name) {
        return None;
    }
    Some(match metric::find(name) {
        Some(known) if known.better == Better::Neither => {
            format!("neither more nor less `{name}` is better; rank by another metric")
        }
        Some(_) => format!("`{name}` is not a figure of a whole case; {}", suggestion(name, rankable())),
        None => format!("unknown metric `{name}` here; {}", suggestion(name, rankable())),
    })
}

impl Resolver<'_> {
    /// A ranked job has one round that tries every variant, and then the plan's `rounds` for the leaders.
    pub(super) fn rank(&mut self, job: &mut Job) {
        let Some(raw) = &self.raw.rank else { return };
        let at = At::root("rank");
        let by = raw.by.trim().to_lowercase();
        if let Some(cause) = why_not_rankable(&by) {
            self.problem(&at.at("by"), cause);
        }
        let names = || job.cases.iter().map(|case| &case.name);
        let case = match (&raw.case, &job.cases[..]) {
            (None, [only]) => only,
            (None, _) => {
                return self.problem(&at, format!("say which `case` gives the figure; {}", suggestion("", names())));
            }
            (Some(name), _) => match job.case(name.trim()) {
                Some(case) => case,
                None => {
                    return self
                        .problem(&at.at("case"), format!("there is no case `{name}`; {}", suggestion(name, names())));
                }
            },
        };
        let has_an_slo = self.rules.cases.get(&case.name).is_some_and(|rules| !rules.slo.0.is_empty());
        if [metric::GOODPUT_RPS, metric::SLO_FRACTION].contains(&&*by) && !has_an_slo {
            self.problem(
                &at.at("by"),
                format!("`{by}` counts the requests within an `slo`; give case `{}` one", case.name),
            );
        }
        if (by == metric::CAPACITY) != case.search.is_some() {
            self.problem(&at.at("by"), "a case with a `search` is ranked by `capacity`, and no other case is");
        }
        if let Some(variant) = job.variants.iter().find(|variant| variant.task(&case.name).is_none()) {
            let message =
                format!("variant `{}` does not run case `{}`; add it to its `cases`", variant.name, case.name);
            self.problem(&at, message);
        }
        let fresh_rounds = if self.rules.rounds_are_chosen { job.rounds } else { FRESH_ROUNDS };
        if fresh_rounds >= MAX_ROUNDS {
            self.problem(&At::root("rounds"), format!("with [rank], `rounds` has to be under {MAX_ROUNDS}"));
        }
        self.rules.rank = Some(Rank { by, case: case.name.clone() });
        job.rounds = fresh_rounds.saturating_add(1);
        job.screens = true;
    }
}

impl Plan {
    pub(super) fn check_that_the_ranked_case_is_left(&self) -> Result<()> {
        match &self.rules.rank {
            Some(Rank { case, .. }) if self.job.case(case).is_none() => {
                Err(usage(format!("the plan ranks by case `{case}`; choose it too, with --case")))
            }
            _ => Ok(()),
        }
    }
}
