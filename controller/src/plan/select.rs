//! Narrows a plan to some of its variants and cases.

use anyhow::Result;

use super::{Overrides, Plan, is_named};
use crate::document::suggestion;
use crate::error::usage;

impl Plan {
    pub(super) fn select(&mut self, overrides: &Overrides) -> Result<()> {
        let variants: Vec<&String> = self.rules.variants.keys().collect();
        let cases: Vec<&String> = self.rules.cases.keys().collect();
        for (flag, wanted, known) in [("variant", &overrides.variants, variants), ("case", &overrides.cases, cases)] {
            if let Some(name) = wanted.iter().find(|wanted| !known.iter().any(|name| is_named(name, wanted))) {
                return Err(usage(format!(
                    "--{flag} {name}: the plan has no such {flag}; {}",
                    suggestion(name, known)
                )));
            }
        }
        let chosen =
            |name: &str, wanted: &[String]| wanted.is_empty() || wanted.iter().any(|wanted| is_named(name, wanted));
        let had_variants = !self.job.variants.is_empty();
        self.keep(|variant, case| chosen(variant, &overrides.variants) && chosen(case, &overrides.cases));
        if had_variants && self.job.variants.is_empty() {
            return Err(usage("none of the chosen variants runs any of the chosen cases"));
        }
        Ok(())
    }

    /// Keeps the pairs of variant and case that `wanted` accepts, and drops whatever is then unused.
    pub fn keep(&mut self, wanted: impl Fn(&str, &str) -> bool) {
        let job = &mut self.job;
        for variant in &mut job.variants {
            variant.tasks.retain(|task| wanted(&variant.name, &task.case));
        }
        job.variants.retain(|variant| !variant.tasks.is_empty());
        job.cases
            .retain(|case| job.variants.iter().flat_map(|variant| &variant.tasks).any(|task| task.case == case.name));
    }
}
