//! Resolves the commands that make one sample each: a variant's `run`, and the client of a `command` case.

use valctl_proto::job::{Amount, Case, Kind, Launch, param_text};
use valctl_proto::word::{Slot, Word};

use super::command::Scope;
use super::is_named;
use super::lineage::Lineage;
use super::raw::{self, Command, Medium};
use super::resolver::Resolver;
use super::server::setting;
use crate::document::At;

/// The most clients of a `command` case at once. Each is a process, with a unit of its own.
pub const MAX_CLIENTS: u32 = 256;

/// The kind whose outputs are like the file that a `command` case writes.
pub fn kind_that_makes(medium: Medium) -> Kind {
    match medium {
        Medium::Image => Kind::Image,
        Medium::Video => Kind::Video,
        Medium::Audio => Kind::Audio,
        Medium::Speech => Kind::Speech,
        Medium::Text => Kind::Chat,
        Medium::Embedding => Kind::Embedding,
    }
}

/// Whether the case has no use for a seed.
pub fn takes_no_seed(raw: &raw::Case) -> bool {
    match raw.kind {
        Kind::Command => raw.seeds.is_none() && !raw.command.as_ref().is_some_and(|own| own.names("seed")),
        kind => kind == Kind::Embedding,
    }
}

impl Resolver<'_> {
    pub(super) fn check_command_keys(&mut self, raw: &raw::Case, at: &At) {
        if raw.kind != Kind::Command {
            let keys = [
                ("command", raw.command.is_some()),
                ("extract", !raw.extract.is_empty()),
                ("medium", raw.medium.is_some()),
            ];
            for (key, _) in keys.into_iter().filter(|(_, is_given)| *is_given) {
                self.problem(&at.at(key), format!("`{key}` goes with kind = \"command\"; set that, or remove this"));
            }
        } else if raw.command.is_none() {
            self.problem(&at.at("kind"), "add the `command` to run against the server, with {{url}} or {{port}}");
        }
        let can_be_bounded = |name: &String| {
            ["latency_s", "wall_s", "scheduled_latency_s", "vram_peak_mib"].contains(&name.as_str())
                && !raw.extract.contains_key(name)
        };
        if raw.kind == Kind::Command
            && let Some(name) = raw.slo.keys().find(|name| !can_be_bounded(name))
        {
            self.problem(&at.at("slo").at(name), "an `slo` cannot bound what a client prints; put a `max` on it");
        }
    }

    /// Adds to `scope` the names that a case gives to the command of each sample.
    fn scope_of_a_sample(&mut self, scope: &Scope, case: &Case, at: &At) -> Scope {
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
        scope
    }

    fn check_seed(&mut self, launch: &Launch, case: &Case, at: &At) {
        if case.unseeded && launch.uses(Slot::Seed) {
            self.problem(at, format!("case `{}` has `seeds = false`, so there is no {{{{seed}}}} to give", case.name));
        }
    }

    pub(super) fn script(
        &mut self,
        lineage: &Lineage,
        scope: &Scope,
        command: &Command,
        at: &At,
        case: &Case,
    ) -> Launch {
        let name = &case.name;
        if case.concurrency > 1 || case.rate.is_some() || matches!(case.amount, Amount::Seconds(_)) {
            self.problem(
                at,
                format!(
                    "a script runs one sample at a time, but case `{name}` is a load test; leave it out with `cases`"
                ),
            );
        }
        if case.search.is_some() || case.has_unique_prompts() || case.output_tokens.is_some() {
            let keys = "`search`, `input_tokens`, `output_tokens` and `cache`";
            self.problem(at, format!("{keys} need a server; leave case `{name}` out with `cases`"));
        } else if matches!(case.kind, Kind::Command | Kind::Conformance) {
            self.problem(at, format!("a `{}` case needs a server; leave case `{name}` out with `cases`", case.kind));
        }
        let scope = self.scope_of_a_sample(scope, &case.with_params(&lineage.params()), at);
        let launch = self.launch(lineage, &scope, command, at);
        self.check_seed(&launch, case, at);
        if !launch.uses(Slot::Output) && !launch.argv.is_empty() {
            self.problem(at, "this script is never told where to write; pass it {{output}}, or make it a [[step]]");
        }
        launch
    }

    /// Resolves the client of a `command` case, with the plan's own place and `env`, and the variant's vars and params.
    pub(super) fn client(&mut self, lineage: &Lineage, scope: &Scope, case: &Case) -> Option<Launch> {
        if case.kind != Kind::Command {
            return None;
        }
        let plan = self.raw;
        let index = plan.case.iter().position(|raw| is_named(&case.name, &raw.name))?;
        let raw = &plan.case[index];
        let at = At::root("case").at(index).at("command");
        let mut scope = scope.clone().with(&[("url", Slot::Url), ("port", Slot::Port)]);
        // A plan may well have a var of this name for its server's address.
        scope.vars.remove("url");
        if let Some((file, at)) = setting(lineage, "ca_file", |own| &own.ca_file, &plan.serve.ca_file) {
            scope.vars.remove("ca_file");
            scope.given.insert("ca_file".into(), self.input(file, &at));
        }
        let scope = self.scope_of_a_sample(&scope, &case.with_params(&lineage.params()), &at);
        let mut launch = self.placed_command(&scope, raw.command.as_ref()?, &at);
        if launch.argv.is_empty() {
            return Some(launch);
        }
        self.check_container(&mut launch, &at);
        let rev = if launch.uses(Slot::Source) { lineage.last("rev", |variant| &variant.rev) } else { None };
        self.set_rev(&mut launch, &scope, rev);
        self.check_seed(&launch, case, &at);

        if !launch.uses(Slot::Url) && !launch.uses(Slot::Port) {
            self.problem(&at, "this client is never told where the server is; pass it {{url}} or {{port}}");
        } else if raw.medium.is_some() && !launch.uses(Slot::Output) {
            self.problem(&at, "this client is never told where to write; pass it {{output}}, or remove `medium`");
        } else if raw.medium.is_none() && launch.uses(Slot::Output) {
            self.problem(&at, "say what {{output}} will hold, as in medium = \"image\", so that it is inspected");
        } else if raw.prompts.is_some() && !launch.uses(Slot::Prompt) {
            self.problem(&at, "this client is never given the case's prompts; pass it {{prompt}}");
        } else if case.prompts.is_empty() && launch.uses(Slot::Prompt) {
            self.problem(&at, "there is no {{prompt}} to give; add `prompts = [...]` to the case");
        } else if let Some(search) = case.search.as_ref().filter(|search| !search.is_over_load()) {
            self.problem(
                &at,
                format!("a client's command is fixed, so `{}` cannot be searched; use a `matrix`", search.key),
            );
        }
        Some(launch)
    }
}
