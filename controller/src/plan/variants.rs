//! Resolves `[[variant]]`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use valctl_proto::job::{Amount, Case, Launch, Server, ServerKind, Task, Variant, param_text};
use valctl_proto::metric;
use valctl_proto::metric::Level;

use super::cases::MAX_GRID;
use super::command::Scope;
use super::lineage::{Lineage, Member};
use super::matrix::MAX_CELLS;
use super::raw::{self, Command, Names};
use super::resolver::Resolver;
use super::{Limit, MatrixCell, VariantRules, is_named, weight};
use crate::document::{At, suggestion};

const MAX_TASKS: usize = 20_000;

impl<'a> Resolver<'a> {
    /// Returns the names of `known` that `names` select, in the order of `known`. Without `names`, all are selected.
    pub(super) fn chosen(&mut self, what: &str, names: Option<&Names>, known: &[&str], at: &At) -> Vec<String> {
        let Some(names) = names.map(Names::all) else { return known.iter().map(|name| name.to_string()).collect() };
        if names.is_empty() {
            self.problem(at, format!("name at least one {what}, or leave this key out"));
        }
        for (index, wanted) in names.iter().enumerate() {
            if !known.iter().any(|name| is_named(name, wanted)) {
                self.problem(
                    &at.at(index),
                    format!("there is no {what} `{wanted}` here; {}", suggestion(wanted, known)),
                );
            }
        }
        known
            .iter()
            .filter(|name| names.iter().any(|wanted| is_named(name, wanted)))
            .map(|name| name.to_string())
            .collect()
    }

    pub(super) fn variants(&mut self, cases: &[Case]) -> Vec<Variant> {
        let plan = self.raw;
        if plan.serve.url.is_some() && (plan.serve.command.is_some() || plan.serve.port.is_some()) {
            self.problem(
                &At::root("serve").at("url"),
                "`url` is for a server that already runs; remove it, or `command` and `port`",
            );
        }
        static IMPLICIT: LazyLock<[raw::Variant; 1]> =
            LazyLock::new(|| [raw::Variant { name: "default".into(), ..raw::Variant::default() }]);
        let serves = plan.serve.command.is_some() || plan.serve.url.is_some() || !cases.is_empty();
        let raws = if plan.variant.is_empty() && serves { &IMPLICIT[..] } else { &plan.variant };
        let mut lineages = Vec::<Lineage>::new();
        let mut variants = Vec::new();
        let mut tasks = 0;
        for (index, raw) in raws.iter().enumerate().take(MAX_CELLS + 1) {
            let at = At::root("variant").at(index);
            self.check_name(&raw.name, &at, raws[..index].iter().any(|earlier| earlier.name == raw.name));
            self.check_variant_keys(raw, &at);
            let parent =
                raw.from.as_ref().and_then(|from| raws[..index].iter().position(|earlier| earlier.name == *from));
            if let (Some(from), None) = (&raw.from, parent) {
                let earlier = raws[..index].iter().map(|earlier| &earlier.name);
                self.problem(
                    &at.at("from"),
                    format!("there is no earlier variant `{from}`; {}", suggestion(from, earlier)),
                );
            }
            let lineage = Lineage::new(parent.map(|index| &lineages[index]), raw, at.clone());
            let rules = self.variant_rules(&lineage);
            let (matrix, matrix_at) = lineage.last("matrix", |variant| &variant.matrix).unzip();
            for cell in self.cells(&raw.name, matrix, &matrix_at.unwrap_or_default()) {
                let variant = self.variant(&lineage, &cell, cases);
                self.carry(weight::of(&(&rules, &variant.params)), &at);
                if self.is_too_heavy() {
                    return variants;
                }
                tasks += variant.tasks.len();
                if variants.len() == MAX_CELLS || tasks > MAX_TASKS {
                    self.problem(
                        &at,
                        format!(
                            "a plan may have {MAX_CELLS} variants that run {MAX_TASKS} cases in all; split this one"
                        ),
                    );
                    return variants;
                }
                let parent = raw.from.as_ref().and_then(|from| self.parent_of(&cell, from));
                self.rules.variants.insert(variant.name.clone(), VariantRules { cell, parent, ..rules.clone() });
                variants.push(variant);
            }
            lineages.push(lineage);
        }
        variants
    }

    /// Checks the keys that can be judged without the variant's ancestors.
    fn check_variant_keys(&mut self, raw: &raw::Variant, at: &At) {
        self.check_vars(&raw.vars, &at.at("vars"));
        for (name, own) in &raw.vars {
            if let Some(given) = self.overrides.vars.get(name).filter(|given| **given != own.to_string()) {
                self.warn(format!("--var {name}={given} replaces {own}, which variant `{}` sets itself", raw.name));
            }
        }
        if raw.run.is_some() && raw.command.is_some() {
            self.problem(&at.at("run"), "give `command` for a server or `run` for a script, not both");
        } else if raw.url.is_some() && (raw.run.is_some() || raw.command.is_some() || raw.port.is_some()) {
            self.problem(
                &at.at("url"),
                "`url` is for a server that already runs; remove it, or `command`, `run` and `port`",
            );
        }
    }

    /// The variant that a cell is `from`: the same row of that one's matrix, or else the one of that name.
    fn parent_of(&self, cell: &MatrixCell, from: &str) -> Option<String> {
        let same_row = MatrixCell { base: from.to_owned(), row: cell.row.clone() }.name();
        [same_row, from.to_owned()].into_iter().find(|name| self.rules.variants.contains_key(name))
    }

    fn variant_rules(&mut self, lineage: &Lineage) -> VariantRules {
        let serves = lineage.founder().variant.run.is_none();
        let mut extract =
            if serves { self.extract(&self.raw.serve.extract, &At::root("serve")) } else { BTreeMap::new() };
        for Member { variant, at } in &lineage.members {
            extract.extend(self.extract(&variant.extract, at));
        }
        for name in extract.keys().filter(|name| serves && metric::is_limitable_at(name, Level::Variant)) {
            self.warn(format!(
                "where valctl measures `{name}`, its figure replaces the one from `extract`; rename yours"
            ));
        }
        let own = self.raw.serve.extract.keys().cloned();
        let known: Vec<String> =
            metric::limitable(&[Level::Variant]).into_iter().chain(own).chain(self.case_metrics()).collect();
        let mut limits: Vec<Limit> = Vec::new();
        for Member { variant, at } in &lineage.members {
            for limit in self.limits(&variant.min, &variant.max, &known, at) {
                limits.retain(|older| older.metric != limit.metric || older.bound != limit.bound);
                limits.push(limit);
            }
        }
        let Member { variant: own, at } = lineage.own();
        VariantRules { extract, limits, allow: self.allow(&own.allow_failure, at), ..VariantRules::default() }
    }

    /// The scope with the vars that a variant inherits, and then those of its row.
    fn scope_of_a_variant(&mut self, lineage: &Lineage, cell: &MatrixCell) -> Scope {
        if let Some((name, _)) = cell.row.iter().find(|(name, _)| self.overrides.vars.contains_key(name)) {
            self.problem(
                &lineage.own().at.at("matrix"),
                format!("--var {name} would make every row of this matrix the same; pick a row with --variant"),
            );
        }
        let mut own_vars = lineage.own().variant.vars.keys().chain(cell.row.iter().map(|(name, _)| name));
        if let Some(name) = own_vars.find(|name| self.source_vars.contains(*name)) {
            self.problem(
                &lineage.own().at,
                format!(
                    "[source] uses `{name}`, and variants share its builds, so this one cannot set it; \
                     have `build` make each kind in a folder of its own"
                ),
            );
        }
        let inherited = lineage.members.iter().flat_map(|member| &member.variant.vars);
        let inherited = inherited.map(|(name, value)| (name.clone(), value.to_string()));
        let of_the_row = cell.row.iter().map(|(name, value)| (name.clone(), param_text(value)));
        self.host_scope(inherited.chain(of_the_row))
    }

    fn variant(&mut self, lineage: &Lineage<'a>, cell: &MatrixCell, cases: &[Case]) -> Variant {
        let scope = self.scope_of_a_variant(lineage, cell);
        let (names, names_at) = lineage.last("cases", |variant| &variant.cases).unzip();
        let known: Vec<&str> = cases.iter().map(|case| case.name.as_str()).collect();
        let chosen = self.chosen("case", names, &known, &names_at.unwrap_or_default());
        if cases.is_empty() {
            let at = if self.raw.variant.is_empty() { At::root("serve") } else { lineage.own().at.clone() };
            self.problem(&at, "there is nothing to send; add a [[case]] with a `name`, a `kind` and a prompt");
        }
        let Member { variant: founder, at: founder_at } = lineage.founder();
        let mut tasks = Vec::new();
        for case in cases.iter().filter(|case| chosen.contains(&case.name)) {
            self.check_params(lineage, case);
            let launch = founder.run.as_ref().map(|run| self.script(lineage, &scope, run, &founder_at.at("run"), case));
            let client = if launch.is_none() { self.client(lineage, &scope, case) } else { None };
            tasks.push(Task { case: case.name.clone(), repeat: self.repeat(lineage, case), launch, client });
        }
        let server = founder.run.is_none().then(|| self.server(lineage, scope));
        let own_devices = lineage.last("devices", |variant| &variant.devices);
        let devices = self.devices(own_devices.as_ref().map(|(devices, at)| (*devices, at)));
        let mut variant = Variant { name: cell.name(), devices, server, tasks, params: lineage.params() };
        let at = if self.raw.variant.is_empty() { At::root("serve").at("command") } else { lineage.own().at.clone() };
        if let Some(Server { origin: ServerKind::Command { launch, port }, .. }) = &mut variant.server {
            self.place_the_container_server(launch, *port, &at);
        }
        for launch in variant.launches() {
            self.check_cards(launch, &variant.devices, own_devices.is_some(), &at);
        }
        variant
    }

    fn repeat(&mut self, lineage: &Lineage, case: &Case) -> u32 {
        let index = self.raw.case.iter().position(|raw| is_named(&case.name, &raw.name)).unwrap_or(0);
        let (repeat, at) = match lineage.last("repeat", |variant| &variant.repeat) {
            Some((repeat, at)) => (*repeat, at),
            None => (self.raw.case[index].repeat.unwrap_or(1), At::root("case").at(index).at("repeat")),
        };
        let is_in_range = case.count(repeat).is_some_and(|count| (1..=MAX_GRID).contains(&count));
        // An empty list of seeds is reported with its case.
        let has_no_seeds = case.seeds.as_ref().is_some_and(Vec::is_empty);
        if case.amount == Amount::Grid && !is_in_range && !has_no_seeds {
            self.problem(
                &at,
                format!("prompts x seeds x `repeat` has to be from 1 to {MAX_GRID}; use `requests` for a load test"),
            );
        }
        repeat
    }

    /// A variant's params must leave alone what tells a case's requests, or its rows, apart.
    fn check_params(&mut self, lineage: &Lineage, case: &Case) {
        let row = self.rules.cases.get(&case.name).map(|rules| rules.cell.row.clone()).unwrap_or_default();
        for Member { variant, at } in &lineage.members {
            for key in variant.params.keys() {
                let is_varied = row.iter().any(|(set, _)| set == key)
                    || case.search.as_ref().is_some_and(|search| search.key == *key);
                if is_varied || ["seed", "messages", case.kind.prompt_field()].contains(&key.as_str()) {
                    self.problem(
                        &at.at("params").at(key),
                        format!("case `{}` has to set `{key}` itself; remove it here", case.name),
                    );
                }
            }
            let needs_greedy_replies = case.has_logprobs() && case.is_greedy();
            let sets_temperature = variant.params.contains_key("temperature");
            if needs_greedy_replies && sets_temperature && !case.with_params(&lineage.params()).is_greedy() {
                self.problem(
                    &at.at("params").at("temperature"),
                    format!("case `{}` compares greedy replies; remove this", case.name),
                );
            }
        }
    }

    /// The variant's command with all that it inherits.
    pub(super) fn launch(&mut self, lineage: &Lineage, scope: &Scope, command: &Command, at: &At) -> Launch {
        let mut launch = self.placed_command(scope, command, at);
        // After a problem with the command, its `args` alone would only cause further ones.
        if !launch.argv.is_empty() {
            for Member { variant, at } in lineage.since_command() {
                if let Some(args) = &variant.args {
                    launch.argv.extend(self.words(scope, args, &at.at("args")));
                }
            }
        }
        for Member { variant, at } in &lineage.members {
            launch.env.extend(self.env(scope, &variant.env, &at.at("env")));
        }
        let mut word = |found: Option<(&String, At)>| found.map(|(template, at)| self.word(scope, template, &at));
        launch.place.workdir = word(lineage.last("workdir", |variant| &variant.workdir)).or(launch.place.workdir);
        launch.place.venv = word(lineage.last("venv", |variant| &variant.venv)).or(launch.place.venv);
        self.check_container(&mut launch, at);
        self.set_rev(&mut launch, scope, lineage.last("rev", |variant| &variant.rev));
        launch
    }
}
