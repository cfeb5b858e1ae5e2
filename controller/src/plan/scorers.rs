//! Resolves `[[scorer]]`.

use valctl_proto::job::{Case, Variant};
use valctl_proto::metric;
use valctl_proto::word::Slot;

use super::raw;
use super::resolver::Resolver;
use super::{BaselineSource, Compare, Scorer, mean_of};
use crate::document::At;

const SLOTS: [(&str, Slot); 4] =
    [("output", Slot::Output), ("baseline", Slot::Baseline), ("prompt", Slot::Prompt), ("seed", Slot::Seed)];

fn takes_baseline(scorer: &raw::Scorer) -> bool {
    scorer.baseline || scorer.command.names("baseline")
}

impl Resolver<'_> {
    /// The metrics and their means, of the scorers that take a baseline or of those that do not.
    pub(super) fn scored_metrics(&self, in_pairs: bool) -> Vec<String> {
        let scorers = self.raw.scorer.iter().filter(|scorer| takes_baseline(scorer) == in_pairs);
        scorers.flat_map(|scorer| &scorer.metrics).flat_map(|name| [name.clone(), mean_of(name)]).collect()
    }

    pub(super) fn scorer_names(&mut self) {
        let mut taken: Vec<&String> = Vec::new();
        for (index, raw) in self.raw.scorer.iter().enumerate() {
            let at = At::root("scorer").at(index);
            self.check_name(&raw.name, &at, self.raw.scorer[..index].iter().any(|earlier| earlier.name == raw.name));
            if raw.metrics.is_empty() {
                self.problem(&at.at("metrics"), "list the keys that the command prints");
            }
            for name in &raw.metrics {
                if taken.contains(&name) || is_valctls_own(name, takes_baseline(raw)) {
                    self.problem(
                        &at.at("metrics"),
                        format!("there is a metric `{name}` already; have the scorer print another name"),
                    );
                }
                taken.push(name);
            }
        }
    }

    pub(super) fn scorers(&mut self, variants: &[Variant], cases: &[Case]) {
        let names: Vec<&str> = cases.iter().map(|case| case.name.as_str()).collect();
        let scope = self.scope([]).with(&SLOTS);
        for (index, raw) in self.raw.scorer.iter().enumerate() {
            let at = At::root("scorer").at(index);
            let argv = self.words(&scope, &raw.command, &at.at("command"));
            let uses = |slot: Slot| argv.iter().any(|word| word.uses(slot));
            if raw.batch
                && let Some((name, _)) = SLOTS.iter().find(|(_, slot)| uses(*slot))
            {
                let fix = if *name == "baseline" { ", and set `baseline = true`" } else { "" };
                let problem =
                    format!("a `batch` scorer reads `{name}` from each line of its input; remove {{{{{name}}}}}{fix}");
                self.problem(&at.at("command"), problem);
            } else if !raw.batch && !uses(Slot::Output) {
                self.problem(&at.at("command"), "the scorer is never told what to score; pass it {{output}}");
            } else if !raw.batch && raw.baseline && !uses(Slot::Baseline) {
                self.problem(&at.at("command"), "the scorer is never told the baseline; pass it {{baseline}}");
            }
            let scorer = Scorer {
                name: raw.name.clone(),
                argv,
                dir: self.dir.clone(),
                metrics: raw.metrics.clone(),
                cases: self.chosen("case", raw.cases.as_ref(), &names, &at.at("cases")),
                batch: raw.batch,
                takes_baseline: takes_baseline(raw),
            };
            if let Some(problem) = self.lacks_a_baseline(&scorer, variants) {
                self.problem(&at, problem);
            }
            self.rules.scorers.push(scorer);
        }
    }

    /// Says so if the scorer needs a baseline that it would not get, as a limit on its figure would never be checked.
    fn lacks_a_baseline(&self, scorer: &Scorer, variants: &[Variant]) -> Option<String> {
        let compares = &self.rules.compares;
        if !scorer.takes_baseline {
            return None;
        } else if compares.is_empty() {
            return Some("this scorer takes a baseline; add a [[compare]] that names one".into());
        }
        let is_limited = |case: &String| self.rules.cases[case].limits.iter().any(|limit| scorer.gives(&limit.metric));
        for variant in variants {
            let as_baseline = BaselineSource::Variant(variant.name.clone());
            let takes_part = |compare: &&Compare| compare.candidate == variant.name || compare.baseline == as_baseline;
            let is_compared = |case: &String| compares.iter().filter(takes_part).any(|own| own.cases.contains(case));
            if let Some(task) = variant.tasks.iter().find(|task| is_limited(&task.case) && !is_compared(&task.case)) {
                return Some(format!(
                    "case `{}` limits this scorer's figure, and `{}` has no baseline there; put the limit under [[compare]]",
                    task.case, variant.name
                ));
            }
        }
        None
    }
}

/// Whether valctl has a metric of this name. `accuracy` and `cosine` are usual names for a scorer's, so they stay free.
fn is_valctls_own(name: &str, in_pairs: bool) -> bool {
    use metric::Level::{Case, Sample};
    let Some(known) = metric::find(name) else { return false };
    if in_pairs && name != metric::COSINE {
        return true;
    }
    name != metric::ACCURACY && [Case, Sample].iter().any(|level| metric::is_limitable_at(&known.name, *level))
}
