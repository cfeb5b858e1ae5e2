//! Turns a raw plan into a resolved one, part by part, and reports all of its problems together.

use std::path::Path;

use anyhow::Result;
use valctl_proto::job::{GpuNeed, Job, SizeLimits};

use super::raw::RawPlan;
use super::resolver::Resolver;
use super::source::outside_the_source;
use super::values::MAX_NAME;
use super::{MAX_ROUNDS, Overrides, Plan, Purpose};
use crate::document::{At, Document, suggestion};
use crate::error::usage;

pub fn resolve(raw: &RawPlan, document: &Document, overrides: &Overrides, purpose: Purpose) -> Result<Plan> {
    let dir = std::path::absolute(&document.path)?.parent().map(Path::to_owned).unwrap_or_default();
    let mut resolver = Resolver::new(raw, dir, overrides, purpose);
    let job = resolver.job();
    resolver.drop_problems_after_too_heavy();
    let Resolver { rules, files, host_prompts, used_vars, problems, warnings, .. } = resolver;
    if !problems.is_empty() {
        return Err(document.refusal(&problems));
    }
    let is_unused = |name: &&String| !used_vars.contains(*name) && !raw.vars.contains_key(*name);
    if purpose == Purpose::Run
        && let Some(unused) = overrides.vars.keys().find(is_unused)
    {
        return Err(usage(format!(
            "--var {unused}: the plan never uses {{{{{unused}}}}}; {}",
            suggestion(unused, &used_vars)
        )));
    }
    let stem = || document.path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    Ok(Plan {
        name: raw.name.clone().unwrap_or_else(stem),
        issue: raw.issue.as_ref().map(|issue| issue.to_string().trim().to_owned()),
        hosts: raw.host.as_ref().map(|hosts| hosts.all().to_vec()).unwrap_or_default(),
        secret_env: raw.secret_env.clone(),
        files,
        host_prompts,
        job,
        rules,
        warnings,
    })
}

fn is_a_plan_name(name: &str) -> bool {
    !name.trim().is_empty() && name.chars().count() <= MAX_NAME && !name.contains(char::is_control)
}

impl Resolver<'_> {
    fn job(&mut self) -> Job {
        let raw = self.raw;
        if raw.schema.is_some_and(|schema| schema != 1) {
            self.problem(
                &At::root("schema"),
                "this valctl reads plans of `schema = 1`; upgrade it, or correct the number",
            );
        }
        if let Some(name) = &raw.name
            && !is_a_plan_name(name)
        {
            self.problem(
                &At::root("name"),
                format!("give a name of 1 to {MAX_NAME} characters on one line, not {name:?}"),
            );
        }
        self.check_vars(&raw.vars, &At::root("vars"));
        for (index, name) in raw.secret_env.iter().enumerate() {
            self.check_env_name(name, &At::root("secret_env").at(index));
        }
        self.uploads();
        let steps = self.steps();
        self.scorer_names();
        let cases = self.cases();
        let source = self.repository();
        let variants = self.variants(&cases);
        self.compares(&variants, &cases);
        self.scorers(&variants, &cases);
        self.report(&variants, &cases);
        if steps.is_empty() && variants.is_empty() {
            self.problem(
                &At::default(),
                "the plan runs nothing; add [serve] with a `command` and a [[case]], or a [[step]]",
            );
        }

        let gpu = raw.gpu.as_ref();
        let min_free = gpu.and_then(|gpu| self.size(&gpu.min_free, &At::root("gpu").at("min_free")));
        let mut limit = |value, key| self.size(value, &At::root("limits").at(key)).unwrap_or(1 << 30);
        let limits =
            SizeLimits { log_bytes: limit(&raw.limits.log, "log"), reply_bytes: limit(&raw.limits.reply, "reply") };
        let mut job = Job {
            timeout_s: self.seconds(&raw.timeout, &At::root("timeout")).unwrap_or(86400.0),
            gpu: GpuNeed {
                required: gpu.is_some(),
                min_free_mib: min_free.map(|bytes| bytes >> 20),
                name: gpu.and_then(|gpu| gpu.name.clone()),
            },
            limits,
            probe: self.pins(),
            steps,
            variants,
            cases,
            rounds: self.overrides.rounds.or(raw.rounds).unwrap_or(1),
            first_round: 1,
            source,
            screens: false,
            serve_s: None,
            against: None,
        };
        self.rules.rounds_are_chosen = self.overrides.rounds.or(raw.rounds).is_some();
        if !(1..=MAX_ROUNDS).contains(&job.rounds) {
            self.problem(&At::root("rounds"), format!("`rounds` has to be from 1 to {MAX_ROUNDS}"));
        }
        self.rank(&mut job);
        self.leave_the_hosts_packages_out(&mut job);
        let launches = job.variants.iter().flat_map(|variant| variant.launches());
        let launches = launches.filter(|launch| launch.container().is_none());
        for place in launches.filter_map(|launch| outside_the_source(&launch.place)) {
            if !job.probe.places.contains(&place) {
                job.probe.places.push(place);
            }
        }
        self.check_use_of_source(&job);
        job
    }
}
