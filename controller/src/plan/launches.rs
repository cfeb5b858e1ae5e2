//! Resolves what any command is launched with: its words, variables, place and devices.

use std::collections::{BTreeMap, BTreeSet};

use valctl_proto::job::{Launch, Place};
use valctl_proto::word::{Slot, Word};

use super::command::{self, Scope};
use super::raw::{Command, Scalar, Table};
use super::resolver::Resolver;
use super::weight;
use crate::document::At;

const RESERVED_VARS: [&str; 3] = ["port", "upload", "agent"];

impl Resolver<'_> {
    /// Makes a scope of the plan's vars, then `more`, then the command line's. A later one replaces an earlier one.
    pub fn scope(&self, more: impl IntoIterator<Item = (String, String)>) -> Scope {
        let own = self.raw.vars.iter().map(|(name, value)| (name.clone(), value.to_string()));
        let vars = own.chain(more).chain(self.overrides.vars.clone()).collect();
        Scope { vars, secrets: self.secrets.clone(), ..Scope::default() }
    }

    pub fn host_scope(&self, more: impl IntoIterator<Item = (String, String)>) -> Scope {
        let scope = self.scope(more).with(&[("upload", Slot::Upload), ("agent", Slot::Agent)]);
        if self.raw.source.is_some() { scope.with(&[("source", Slot::Source)]) } else { scope }
    }

    pub fn word(&mut self, scope: &Scope, template: &str, at: &At) -> Word {
        if self.is_too_heavy() {
            return Word::default();
        }
        let word = scope.word(template, &mut self.used_vars);
        let word = self.or_problem(at, word);
        self.carry(weight::of_text(&word.shown()), at);
        word
    }

    pub fn words(&mut self, scope: &Scope, command: &Command, at: &At) -> Vec<Word> {
        let templates = match command {
            Command::Line(line) => self.or_problem(at, command::split(line)),
            Command::Words(words) => words.iter().map(Scalar::to_string).collect(),
        };
        let mut words = Vec::new();
        for template in templates {
            if self.is_too_heavy() {
                break;
            }
            let expanded = scope.words(&template, &mut self.used_vars);
            for word in self.or_problem(at, expanded) {
                self.carry(weight::of_text(&word.shown()), at);
                words.push(word);
            }
        }
        words
    }

    /// Resolves a command's words alone, with no place or variables yet.
    pub fn command(&mut self, scope: &Scope, command: &Command, at: &At) -> Launch {
        let known = self.problems.len();
        let launch = self
            .container_line(scope, command, at)
            .unwrap_or_else(|| Launch { argv: self.words(scope, command, at), ..Launch::default() });
        let is_first_problem = self.problems.len() == known && self.problems.iter().all(|problem| problem.at != *at);
        if is_first_problem && let Some(objection) = command::objection(&launch.shown()) {
            self.problem(at, objection);
        }
        launch
    }

    /// Resolves a command, and gives it the plan's own place and variables.
    pub fn placed_command(&mut self, scope: &Scope, command: &Command, at: &At) -> Launch {
        let words = self.command(scope, command, at);
        Launch { env: self.env(scope, &self.raw.env, &At::root("env")), place: self.place(scope), ..words }
    }

    pub fn check_vars(&mut self, vars: &Table<Scalar>, at: &At) {
        for name in vars.keys().filter(|name| RESERVED_VARS.contains(&name.as_str())) {
            self.problem(&at.at(name), format!("valctl gives {{{{{name}}}}} itself; rename this var"));
        }
    }

    pub fn check_env_name(&mut self, name: &str, at: &At) {
        if name == "CUDA_VISIBLE_DEVICES" {
            self.problem(at, "valctl sets this to the GPUs that it has checked; choose them with `devices`");
        } else if ["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"].contains(&name) {
            self.warn(format!("on an AMD host, the plan's {name} is replaced by its `devices`"));
        } else if name.is_empty() || name.contains(['=', ' ']) {
            self.problem(at, "give only the variable's name here, without `=` or spaces");
        }
    }

    pub fn env(&mut self, scope: &Scope, env: &Table<Scalar>, at: &At) -> BTreeMap<String, Word> {
        let mut words = BTreeMap::new();
        for (name, value) in env {
            self.check_env_name(name, &at.at(name));
            if name == "CUDA_DEVICE_ORDER" && value.to_string() != "PCI_BUS_ID" {
                self.warn("the plan's CUDA_DEVICE_ORDER is replaced by PCI_BUS_ID, which `devices` counts by".into());
            }
            words.insert(name.clone(), self.word(scope, &value.to_string(), &at.at(name)));
        }
        words
    }

    pub fn place(&mut self, scope: &Scope) -> Place {
        let raw = self.raw;
        let mut word =
            |value: &Option<String>, key| value.as_ref().map(|template| self.word(scope, template, &At::root(key)));
        Place { workdir: word(&raw.workdir, "workdir"), venv: word(&raw.venv, "venv") }
    }

    /// The plan's own place, if its vars are enough to say. A variant's vars may complete it instead.
    pub fn own_place(&mut self) -> Option<Place> {
        let scope = self.host_scope([]);
        let known = self.problems.len();
        let place = self.place(&scope);
        let complete = self.problems.len() == known;
        self.problems.truncate(known);
        complete.then_some(place)
    }

    pub fn devices(&mut self, own: Option<(&Vec<u32>, &At)>) -> Vec<u32> {
        let shared = self.raw.gpu.as_ref().and_then(|gpu| gpu.devices.as_ref());
        let at = At::root("gpu").at("devices");
        let Some((devices, at)) = own.or(shared.zip(Some(&at))) else { return vec![0] };
        if devices.iter().collect::<BTreeSet<_>>().len() < devices.len() || devices.len() > 64 {
            self.problem(at, "name each device once, and at most 64");
        }
        devices.clone()
    }
}
