//! Turns a raw plan into a resolved one, gathering every problem on the way.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use strum::VariantArray;
use valctl_proto::event::FailureKind;
use valctl_proto::job::{GpuNeed, Job, Launch, Place, SizeLimits};
use valctl_proto::metric;
use valctl_proto::metric::Level;
use valctl_proto::word::{Slot, Word};

use super::command::{self, Scope};
use super::raw::{self, AllowFailure, Command, Matrix, OrTable, RawPlan, Scalar, Table};
use super::source::outside_the_source;
use super::weight::{self, MAX_WEIGHT};
use super::{Bound, Extract, Limit, MAX_ROUNDS, MatrixCell, Overrides, Plan, Purpose, Rules, Upload};
use crate::document::{At, Document, Problem, suggestion};
use crate::error::usage;

pub const MAX_CELLS: usize = 1000;
const MAX_NAME: usize = 100;
const MAX_WARNINGS: usize = 20;
const MAX_SECONDS: f64 = 30.0 * 86400.0;
const TOO_HEAVY: &str = "with each cell and variant written out, this plan is over the limit of 128 MiB; split it, or \
    move long texts to files";
const RESERVED_VARS: [&str; 3] = ["port", "upload", "agent"];

pub struct Resolver<'a> {
    pub raw: &'a RawPlan,
    pub dir: PathBuf,
    pub overrides: &'a Overrides,
    pub purpose: Purpose,
    pub rules: Rules,
    pub files: Vec<Upload>,
    pub host_prompts: BTreeMap<String, Word>,
    pub uploaded_bytes: u64,
    pub(super) used_vars: BTreeSet<String>,
    /// The vars that `[source]` uses. All variants share its builds.
    pub(super) source_vars: BTreeSet<String>,
    problems: Vec<Problem>,
    warnings: Vec<String>,
    weight: usize,
    patterns_seen: BTreeSet<(String, String)>,
    /// The variables of `secret_env` and of every `api_key_env`.
    pub secrets: BTreeSet<String>,
}

pub fn resolve(raw: &RawPlan, document: &Document, overrides: &Overrides, purpose: Purpose) -> Result<Plan> {
    let dir = std::path::absolute(&document.path)?.parent().map(Path::to_owned).unwrap_or_default();
    let (rules, files, host_prompts, uploaded_bytes, used_vars, problems, warnings) = Default::default();
    let mut resolver = Resolver {
        raw,
        dir,
        overrides,
        purpose,
        rules,
        files,
        host_prompts,
        uploaded_bytes,
        used_vars,
        problems,
        warnings,
        source_vars: BTreeSet::new(),
        weight: 0,
        patterns_seen: BTreeSet::new(),
        secrets: secret_names(raw),
    };
    let job = resolver.job();
    if resolver.is_too_heavy() {
        // What comes after that problem only follows from it.
        resolver
            .problems
            .truncate(resolver.problems.iter().position(|found| found.message == TOO_HEAVY).map_or(1, |at| at + 1));
    }
    let Resolver { rules, files, host_prompts, used_vars, problems, warnings, .. } = resolver;
    if !problems.is_empty() {
        return Err(document.refusal(&problems));
    }
    if let Some(unused) = overrides
        .vars
        .keys()
        .find(|name| purpose == Purpose::Run && !used_vars.contains(*name) && !raw.vars.contains_key(*name))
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

fn secret_names(raw: &RawPlan) -> BTreeSet<String> {
    let keys = raw.variant.iter().map(|variant| &variant.api_key_env).chain([&raw.serve.api_key_env]).flatten();
    let of_builds = raw.source.iter().flat_map(|source| &source.secret_env);
    raw.secret_env.iter().chain(keys).chain(of_builds).map(|name| name.trim().to_owned()).collect()
}

impl Resolver<'_> {
    pub fn problem(&mut self, at: &At, message: impl Into<String>) {
        let problem = Problem { at: at.clone(), message: message.into() };
        if self.problems.len() < MAX_CELLS && !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    /// Counts something that has been copied into the resolved plan.
    pub fn carry(&mut self, weight: usize, at: &At) {
        let was_too_heavy = self.is_too_heavy();
        self.weight += weight;
        if self.is_too_heavy() && !was_too_heavy {
            self.problem(at, TOO_HEAVY);
        }
    }

    pub fn is_too_heavy(&self) -> bool {
        self.weight > MAX_WEIGHT
    }

    pub fn warn(&mut self, message: String) {
        if self.warnings.len() < MAX_WARNINGS && !self.warnings.contains(&message) {
            self.warnings.push(message);
        }
    }

    /// The value, or a stand-in that lets resolving go on to find the other problems.
    pub fn or_problem<T: Default>(&mut self, at: &At, result: Result<T, String>) -> T {
        result.unwrap_or_else(|message| {
            self.problem(at, message);
            T::default()
        })
    }

    fn job(&mut self) -> Job {
        let raw = self.raw;
        if raw.schema.is_some_and(|schema| schema != 1) {
            self.problem(
                &At::root("schema"),
                "this valctl reads plans of `schema = 1`; upgrade it, or correct the number",
            );
        }
        if let Some(name) = raw
            .name
            .as_ref()
            .filter(|name| name.trim().is_empty() || name.chars().count() > MAX_NAME || name.contains(char::is_control))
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
        };
        self.rules.rounds_are_chosen = self.overrides.rounds.or(raw.rounds).is_some();
        if !(1..=MAX_ROUNDS).contains(&job.rounds) {
            self.problem(&At::root("rounds"), format!("`rounds` has to be from 1 to {MAX_ROUNDS}"));
        }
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

    /// The plan's vars, then `more`, then the command line's.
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

    /// Its words alone, with no place or variables yet.
    pub fn command(&mut self, scope: &Scope, command: &Command, at: &At) -> Launch {
        let known = self.problems.len();
        let launch = self
            .container_line(scope, command, at)
            .unwrap_or_else(|| Launch { argv: self.words(scope, command, at), ..Launch::default() });
        let is_first = self.problems.len() == known && self.problems.iter().all(|problem| problem.at != *at);
        if let Some(objection) = command::objection(&launch.shown()).filter(|_| is_first) {
            self.problem(at, objection);
        }
        launch
    }

    /// With the plan's own place and variables.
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

    pub fn check_name(&mut self, name: &str, at: &At, taken: bool) {
        if name.trim() != name
            || name.is_empty()
            || name.chars().count() > MAX_NAME
            || name.contains(|c: char| c.is_control() || "[]".contains(c))
        {
            self.problem(
                &at.at("name"),
                format!("give a name of 1 to {MAX_NAME} characters, without square brackets or spaces at its ends"),
            );
        } else if taken {
            self.problem(&at.at("name"), format!("`{name}` is taken; give each a name of its own"));
        }
    }

    pub fn seconds(&mut self, value: &Option<Scalar>, at: &At) -> Option<f64> {
        let text = value.as_ref()?.to_string();
        // In lower case, since `M` would mean months.
        let parsed = text
            .trim()
            .parse()
            .ok()
            .or_else(|| Some(humantime::parse_duration(text.trim().to_lowercase().as_str()).ok()?.as_secs_f64()));
        let valid = parsed.filter(|seconds| *seconds > 0.0 && *seconds <= MAX_SECONDS);
        Some(self.or_problem(
            at,
            valid.ok_or(format!(
                "{text:?} is not a time above zero and within 30 days; write it like \"90s\", \"15m\" or \"2h\""
            )),
        ))
    }

    fn size(&mut self, value: &Option<Scalar>, at: &At) -> Option<u64> {
        let text = value.as_ref()?.to_string();
        let parsed = text
            .trim()
            .parse::<bytesize::ByteSize>()
            .ok()
            .filter(|size| size.0 > 0 && text.contains(char::is_alphabetic));
        Some(self.or_problem(
            at,
            parsed.map(|size| size.0).ok_or(format!("{text:?} is not a size with a unit; write it like \"23 GiB\"")),
        ))
    }

    pub fn allow(&mut self, value: &Option<AllowFailure>, at: &At) -> Vec<FailureKind> {
        let names = match value {
            None | Some(AllowFailure::Any(false)) => return Vec::new(),
            Some(AllowFailure::Any(true)) => return FailureKind::VARIANTS.into(),
            Some(AllowFailure::Kinds(names)) => names.all(),
        };
        let kind = |name: &String| {
            let known = FailureKind::VARIANTS.iter().copied();
            let found = known.clone().find(|kind| kind.to_string().eq_ignore_ascii_case(name));
            let mend = || suggestion(name, known.map(|kind| kind.to_string()));
            found.ok_or_else(|| format!("`{name}` is no kind of failure; {}", mend()))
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
                let (value, reason, until) = match setting {
                    OrTable::Plain(value) => (*value, None, None),
                    OrTable::Table(loose) => (loose.value, Some(loose.reason.clone()), loose.until.as_ref()),
                };
                let date = |text: &String| {
                    text.parse().map_err(|_| format!("{text:?} is not a date; write it like 2027-03-01"))
                };
                let until = self.or_problem(&at.at("until"), until.map(date).transpose());
                let of_pairs =
                    || [metric::limitable(&[Level::Pair, Level::Comparison]), self.scored_metrics(true)].concat();
                if !known.contains(metric) && of_pairs().contains(metric) {
                    self.problem(&at, format!("`{metric}` needs a baseline; put this limit under [[compare]]"));
                } else if !known.contains(metric) && self.scored_metrics(false).contains(metric) {
                    self.problem(
                        &at,
                        format!(
                            "`{metric}` is taken without a baseline; put this limit on a case, or give its scorer one"
                        ),
                    );
                } else if !known.contains(metric) {
                    self.problem(&at, format!("unknown metric `{metric}` here; {}", suggestion(metric, known)));
                } else if (bound, metric.as_str()) == (Bound::Min, metric::RTF) {
                    self.problem(
                        &at,
                        "`rtf` is time over audio length, so lower is better; use `max`, or a `min` on `audio_s_per_s`",
                    );
                } else if limits.iter().any(|floor| floor.metric == *metric && floor.value > value) {
                    self.problem(&at, "this maximum is below the minimum, so nothing could pass");
                }
                limits.push(Limit { metric: metric.clone(), bound, value, reason, until });
            }
        }
        limits
    }

    pub fn cells(&mut self, base: &str, matrix: Option<&Matrix>, at: &At) -> Vec<MatrixCell> {
        let rows: Vec<Vec<_>> = match matrix {
            None => vec![Vec::new()],
            Some(Matrix::Rows(rows)) => rows.iter().map(|row| row.clone().into_iter().collect()).collect(),
            Some(Matrix::Product(axes)) => axes.iter().fold(vec![Vec::new()], |rows, (key, values)| {
                let extended = |row: Vec<_>| {
                    values.iter().map(move |value| [row.clone(), vec![(key.clone(), value.clone())]].concat())
                };
                rows.into_iter().flat_map(extended).take(MAX_CELLS + 1).collect()
            }),
        };
        let cells: Vec<MatrixCell> = rows.into_iter().map(|row| MatrixCell { base: base.to_owned(), row }).collect();
        if cells.is_empty() || cells.len() > MAX_CELLS {
            self.problem(at, format!("a matrix needs from 1 to {MAX_CELLS} rows"));
            return vec![MatrixCell { base: base.to_owned(), row: Vec::new() }];
        }
        if cells.iter().map(MatrixCell::name).collect::<BTreeSet<_>>().len() < cells.len() {
            self.problem(at, "two rows of this matrix are the same; remove one");
        }
        cells
    }
}
