//! Resolves `[serve]` and `[[variant]]`.

use std::collections::BTreeMap;

use valctl_proto::job::{Amount, Case, Launch, Server, ServerKind, Task, Variant, param_text};
use valctl_proto::metric;
use valctl_proto::metric::Level;
use valctl_proto::word::{Slot, Word};

use super::cases::MAX_GRID;
use super::command::Scope;
use super::raw::{self, Command, Names};
use super::resolver::{MAX_CELLS, Resolver};
use super::{Limit, MatrixCell, VariantRules, is_named, weight};
use crate::document::{At, suggestion};

const MAX_TASKS: usize = 20_000;

/// A variant after its ancestors, oldest first, each with its place in the file.
struct Lineage<'a>(Vec<(&'a raw::Variant, At)>);

impl<'a> Lineage<'a> {
    /// The youngest setting of a key.
    fn last<T>(&self, key: &str, get: impl Fn(&'a raw::Variant) -> &'a Option<T>) -> Option<(&'a T, At)> {
        self.0.iter().rev().find_map(|(variant, at)| get(variant).as_ref().map(|value| (value, at.at(key))))
    }

    /// From the youngest that brings a command of its own, since that drops the `args` before it.
    fn since_command(&self) -> &[(&'a raw::Variant, At)] {
        &self.0
            [self.0.iter().rposition(|(variant, _)| variant.run.is_some() || variant.command.is_some()).unwrap_or(0)..]
    }

    fn own(&self) -> &(&'a raw::Variant, At) {
        self.0.last().expect("a lineage ends in its variant")
    }
}

impl Resolver<'_> {
    /// Those of `known` that `names` mean, in the order of `known`; all of them without `names`.
    pub(super) fn chosen(&mut self, what: &str, names: Option<&Names>, known: &[&str], at: &At) -> Vec<String> {
        let Some(names) = names.map(Names::all) else { return known.iter().map(|name| name.to_string()).collect() };
        if names.is_empty() {
            self.problem(at, format!("name at least one {what}, or leave this key out"));
        }
        for (index, wanted) in
            names.iter().enumerate().filter(|(_, wanted)| !known.iter().any(|name| is_named(name, wanted)))
        {
            self.problem(&at.at(index), format!("there is no {what} `{wanted}` here; {}", suggestion(wanted, known)));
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
        let implicit = [raw::Variant { name: "default".into(), ..raw::Variant::default() }];
        let serves = plan.serve.command.is_some() || plan.serve.url.is_some() || !cases.is_empty();
        let raws = if plan.variant.is_empty() && serves { &implicit[..] } else { &plan.variant };
        let (mut lineages, mut variants, mut tasks) = (Vec::<Lineage>::new(), Vec::new(), 0);
        for (index, raw) in raws.iter().enumerate().take(MAX_CELLS + 1) {
            let at = At::root("variant").at(index);
            self.check_name(&raw.name, &at, raws[..index].iter().any(|earlier| earlier.name == raw.name));
            self.check_vars(&raw.vars, &at.at("vars"));
            for (name, own) in &raw.vars {
                if let Some(given) = self.overrides.vars.get(name).filter(|given| **given != own.to_string()) {
                    self.warn(format!("--var {name}={given} replaces {own}, which variant `{}` sets itself", raw.name));
                }
            }
            if raw.run.is_some() && raw.command.is_some() {
                self.problem(&at.at("run"), "give `command` for a server or `run` for a script, not both");
            }
            let parent =
                raw.from.as_ref().and_then(|from| raws[..index].iter().position(|earlier| earlier.name == *from));
            if let (Some(from), None) = (&raw.from, parent) {
                let earlier = raws[..index].iter().map(|earlier| &earlier.name);
                self.problem(
                    &at.at("from"),
                    format!("there is no earlier variant `{from}`; {}", suggestion(from, earlier)),
                );
            }
            let lineage = Lineage(
                parent
                    .map_or(&[][..], |parent| &lineages[parent].0)
                    .iter()
                    .cloned()
                    .chain([(raw, at.clone())])
                    .collect(),
            );
            let rules = self.variant_rules(&lineage);
            let (matrix, matrix_at) = lineage.last("matrix", |variant| &variant.matrix).unzip();
            for cell in self.cells(&raw.name, matrix, &matrix_at.unwrap_or_default()) {
                let variant = self.variant(&lineage, &cell, cases);
                self.carry(weight::of(&rules), &at);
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
                let parents = raw
                    .from
                    .iter()
                    .flat_map(|from| [MatrixCell { base: from.clone(), row: cell.row.clone() }.name(), from.clone()]);
                let parent = parents.into_iter().find(|name| self.rules.variants.contains_key(name));
                self.rules.variants.insert(variant.name.clone(), VariantRules { cell, parent, ..rules.clone() });
                variants.push(variant);
            }
            lineages.push(lineage);
        }
        variants
    }

    fn variant_rules(&mut self, lineage: &Lineage) -> VariantRules {
        let serves = lineage.since_command()[0].0.run.is_none();
        let mut extract =
            if serves { self.extract(&self.raw.serve.extract, &At::root("serve")) } else { BTreeMap::new() };
        for (variant, at) in &lineage.0 {
            extract.extend(self.extract(&variant.extract, at));
        }
        let own = self.raw.serve.extract.keys().cloned();
        let known: Vec<String> =
            metric::limitable(&[Level::Variant]).into_iter().chain(own).chain(self.case_metrics()).collect();
        let mut limits: Vec<Limit> = Vec::new();
        for (variant, at) in &lineage.0 {
            for limit in self.limits(&variant.min, &variant.max, &known, at) {
                limits.retain(|older| (&older.metric, older.bound) != (&limit.metric, limit.bound));
                limits.push(limit);
            }
        }
        let (own, at) = lineage.own();
        VariantRules { extract, limits, allow: self.allow(&own.allow_failure, at), ..VariantRules::default() }
    }

    fn variant(&mut self, lineage: &Lineage, cell: &MatrixCell, cases: &[Case]) -> Variant {
        let vars = lineage
            .0
            .iter()
            .flat_map(|(variant, _)| &variant.vars)
            .map(|(name, value)| (name.clone(), value.to_string()));
        let scope = self.host_scope(vars.chain(cell.row.iter().map(|(name, value)| (name.clone(), param_text(value)))));
        if let Some((name, _)) = cell.row.iter().find(|(name, _)| self.overrides.vars.contains_key(name)) {
            self.problem(
                &lineage.own().1.at("matrix"),
                format!("--var {name} would make every row of this matrix the same; pick a row with --variant"),
            );
        }
        let mut own_vars = lineage.own().0.vars.keys().chain(cell.row.iter().map(|(name, _)| name));
        if let Some(name) = own_vars.find(|name| self.source_vars.contains(*name)) {
            self.problem(
                &lineage.own().1,
                format!(
                    "[source] uses `{name}`, and variants share its builds, so this one cannot set it; \
                     have `build` make each kind in a folder of its own"
                ),
            );
        }
        let (names, names_at) = lineage.last("cases", |variant| &variant.cases).unzip();
        let known: Vec<&str> = cases.iter().map(|case| case.name.as_str()).collect();
        let chosen = self.chosen("case", names, &known, &names_at.unwrap_or_default());
        if cases.is_empty() {
            let at = if self.raw.variant.is_empty() { At::root("serve") } else { lineage.own().1.clone() };
            self.problem(&at, "there is nothing to send; add a [[case]] with a `name`, a `kind` and a prompt");
        }
        let (founder, founder_at) = &lineage.since_command()[0];
        let tasks = cases.iter().filter(|case| chosen.contains(&case.name)).map(|case| {
            let launch = founder.run.as_ref().map(|run| self.script(lineage, &scope, run, &founder_at.at("run"), case));
            Task { case: case.name.clone(), repeat: self.repeat(lineage, case), launch }
        });
        let tasks = tasks.collect();
        let server = founder.run.is_none().then(|| self.server(lineage, scope));
        let devices = lineage.last("devices", |variant| &variant.devices);
        Variant {
            name: cell.name(),
            devices: self.devices(devices.as_ref().map(|(devices, at)| (*devices, at))),
            server,
            tasks,
        }
    }

    fn repeat(&mut self, lineage: &Lineage, case: &Case) -> u32 {
        let index = self.raw.case.iter().position(|raw| is_named(&case.name, &raw.name)).unwrap_or(0);
        let of_case = (self.raw.case[index].repeat.unwrap_or(1), At::root("case").at(index).at("repeat"));
        let (repeat, at) =
            lineage.last("repeat", |variant| &variant.repeat).map_or(of_case, |(repeat, at)| (*repeat, at));
        if case.amount == Amount::Grid
            && !case.count(repeat).is_some_and(|count| (1..=MAX_GRID).contains(&count))
            && !case.seeds.as_ref().is_some_and(Vec::is_empty)
        {
            self.problem(
                &at,
                format!("prompts x seeds x `repeat` has to be from 1 to {MAX_GRID}; use `requests` for a load test"),
            );
        }
        repeat
    }

    fn launch(&mut self, lineage: &Lineage, scope: &Scope, command: &Command, at: &At) -> Launch {
        let mut launch = Launch {
            argv: self.command(scope, command, at),
            env: self.env(scope, &self.raw.env, &At::root("env")),
            place: self.place(scope),
            rev: None,
        };
        // After a problem with the command, its `args` alone would only cause further ones.
        for (variant, at) in if launch.argv.is_empty() { &[] } else { lineage.since_command() } {
            launch.argv.extend(variant.args.iter().flat_map(|args| self.words(scope, args, &at.at("args"))));
        }
        for (variant, at) in &lineage.0 {
            launch.env.extend(self.env(scope, &variant.env, &at.at("env")));
        }
        let mut word = |found: Option<(&String, At)>| found.map(|(template, at)| self.word(scope, template, &at));
        launch.place.workdir = word(lineage.last("workdir", |variant| &variant.workdir)).or(launch.place.workdir);
        launch.place.venv = word(lineage.last("venv", |variant| &variant.venv)).or(launch.place.venv);
        self.set_rev(&mut launch, scope, lineage.last("rev", |variant| &variant.rev));
        launch
    }

    fn script(&mut self, lineage: &Lineage, scope: &Scope, command: &Command, at: &At, case: &Case) -> Launch {
        if case.concurrency > 1 || case.rate.is_some() || matches!(case.amount, Amount::Seconds(_)) {
            self.problem(
                at,
                format!(
                    "a script runs one sample at a time, but case `{}` is a load test; leave it out with `cases`",
                    case.name
                ),
            );
        }
        if case.search.is_some() || case.unique(0, false).is_some() || case.output_tokens.is_some() {
            let keys = "`search`, `input_tokens`, `output_tokens` and `cache`";
            self.problem(at, format!("{keys} need a server; leave case `{}` out with `cases`", case.name));
        }
        let slots = [
            ("seed", Slot::Seed),
            ("output", Slot::Output),
            ("prompt", Slot::Prompt),
            (case.kind.prompt_field(), Slot::Prompt),
        ];
        let mut scope = Scope { images: Some(case.images.clone()), ..scope.clone().with(&slots) };
        let params = case.params.iter().map(|(name, value)| (name.clone(), Word::text(param_text(value))));
        for (name, word) in params.chain(case.files.clone()) {
            if scope.given.insert(name.clone(), word).is_some() || name == "images" {
                self.problem(
                    at,
                    format!(
                        "case `{}` has a param `{name}`, which clashes with valctl's own {{{{{name}}}}}; rename it",
                        case.name
                    ),
                );
            }
        }
        for name in scope.vars.keys().filter(|name| scope.given.contains_key(*name) || *name == "images") {
            self.problem(
                at,
                format!(
                    "`{name}` is both a var and a name that case `{}` gives to this script; rename the var",
                    case.name
                ),
            );
        }
        let launch = self.launch(lineage, &scope, command, at);
        if case.unseeded && launch.uses(Slot::Seed) {
            self.problem(at, format!("case `{}` has `seeds = false`, so there is no {{{{seed}}}} to give", case.name));
        }
        if !launch.uses(Slot::Output) && !launch.argv.is_empty() {
            self.problem(at, "this script is never told where to write; pass it {{output}}, or make it a [[step]]");
        }
        launch
    }

    fn server(&mut self, lineage: &Lineage, scope: Scope) -> Server {
        let (serve, serve_at) = (&self.raw.serve, At::root("serve"));
        let (founder, founder_at) = &lineage.since_command()[0];
        let own = founder.command.as_ref().map(|command| (command, founder_at.at("command")));
        let origin = match (own.or(serve.command.as_ref().map(|command| (command, serve_at.at("command")))), &serve.url)
        {
            (Some((command, at)), _) => {
                let launch = self.launch(lineage, &scope.with(&[("port", Slot::Port)]), command, &at);
                if serve.port.is_none() && !launch.uses(Slot::Port) && !launch.argv.is_empty() {
                    self.problem(&at, "the server is never told its port; pass it {{port}}, or set `port` under [serve] to the one it takes");
                } else if serve.port == Some(0) {
                    self.problem(&serve_at.at("port"), "leave `port` out to get a free one");
                }
                ServerKind::Command { launch, port: serve.port }
            }
            (None, Some(url)) => {
                if let Some((_, at)) = lineage
                    .0
                    .iter()
                    .find(|(variant, _)| variant.args.is_some() || !variant.env.is_empty() || variant.rev.is_some())
                {
                    self.problem(
                        at,
                        "`args`, `env` and `rev` cannot reach a server that is already running; give this variant a `command`",
                    );
                }
                let url = self.word(&scope, url, &serve_at.at("url")).shown();
                let (url, port) = self.or_problem(&serve_at.at("url"), local_url(&url));
                ServerKind::Url { url, port }
            }
            (None, None) => {
                let at = if self.raw.variant.is_empty() { serve_at.clone() } else { lineage.own().1.clone() };
                self.problem(&at, "there is no server; add `command` or `url` under [serve], or give each variant a `command` or `run`");
                ServerKind::Url { url: String::new(), port: 0 }
            }
        };
        let ready_path = serve.ready_path.as_deref().unwrap_or("/health").trim();
        let ready_timeout_s = self.seconds(&serve.ready_timeout, &serve_at.at("ready_timeout")).unwrap_or(900.0);
        Server {
            origin,
            ready_path: format!("/{}", ready_path.trim_start_matches('/')),
            other_ready_path: serve.ready_path.is_none().then(|| "/v1/models".to_owned()),
            ready_timeout_s,
        }
    }
}

/// The URL without the `/v1` that OpenAI clients are given, and its port.
fn local_url(text: &str) -> Result<(String, u16), String> {
    let url = url::Url::parse(text.trim())
        .ok()
        .filter(|url| url.scheme() == "http" && url.username().is_empty() && url.query().is_none());
    let url =
        url.ok_or("write the address like \"http://127.0.0.1:8000\"; requests are sent from the host, without TLS")?;
    let base = url.as_str().trim_end_matches('/').trim_end_matches("/v1");
    Ok((base.to_owned(), url.port().unwrap_or(80)))
}
