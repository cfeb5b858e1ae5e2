//! Takes a `docker run` or `podman run` line as it was pasted from an engine's docs, and checks it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use valctl_proto::container::RunLine;
use valctl_proto::job::{Job, Launch};
use valctl_proto::word::Slot;

use super::command::{self, Scope};
use super::raw::{Command, Scalar};
use super::resolver::Resolver;
use crate::document::At;
use crate::text::regex;

/// Matches what a shell would expand or act on, and the escapes, comments and quotes that would stop it.
static EXPANSION: LazyLock<Regex> = LazyLock::new(|| {
    let choices = [
        r"(?s:\\.)",
        r"(?m:^)[ \t]*#[^\n]*",
        r#"["']"#,
        r#"\$\{(?<braced>\w+)(?::?[-=](?<default>(?:[^{}"']|\$\{[^{}"']*\})*))?\}"#,
        r"\$(?<bare>[A-Za-z_]\w*)",
        r"\$\((?<run>pwd|id -u|id -g)\)",
        r"`(?<old>pwd)`",
        r#"\$\(getent group (?<group>render|video) *\| *cut -d *['"]?:['"]? -f *3\)"#,
        r#"(?<unknown>\$\([^)\n"']*\)|\$\{[^}\n"']*\}|\$\(?|`)"#,
        r"(?<operator>[|&;<>()])",
    ];
    regex(&choices.join("|"))
});
/// A variable that only the host can have a value for.
static UNKNOWN: LazyLock<Regex> = LazyLock::new(|| regex(r"\{\{shell\.variable\.(\w+)\}\}"));
static PASSED_ON: LazyLock<Regex> = LazyLock::new(|| regex(r"^(--env=|-e=?)?(\w+)=\{\{shell\.variable\.(\w+)\}\}$"));
/// Matches a `docker` or `podman` that follows a finished command.
static SECOND_COMMAND: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?m)^\s*[^#\s].*[^\\\s]\s*\n(sudo )?(docker|podman) "));

const SHELL_SLOTS: [(&str, Slot); 6] = [
    ("shell.home", Slot::Home),
    ("shell.pwd", Slot::Workdir),
    ("shell.uid", Slot::UserId),
    ("shell.gid", Slot::GroupId),
    ("shell.group.render", Slot::RenderGroupId),
    ("shell.group.video", Slot::VideoGroupId),
];

/// A line with placeholders for what a shell would expand.
struct Expanded {
    line: String,
    /// What to say of the first piece that only a shell could act on.
    objection: Option<String>,
}

/// The placeholder or the default that replaces a variable or a command.
fn value_of(name: &str, default: Option<&str>, scope: &Scope) -> String {
    match (name, default) {
        _ if scope.vars.contains_key(name) => format!("{{{{{name}}}}}"),
        ("HOME", _) => "{{shell.home}}".into(),
        ("PWD" | "pwd", _) => "{{shell.pwd}}".into(),
        ("UID" | "id -u", _) => "{{shell.uid}}".into(),
        ("id -g", _) => "{{shell.gid}}".into(),
        (_, Some(default)) if !scope.secrets.contains(name) => match default.strip_prefix("~/") {
            Some(rest) => expand(&format!("$HOME/{rest}"), scope).line,
            None => expand(default, scope).line,
        },
        _ => format!("{{{{shell.variable.{name}}}}}"),
    }
}

fn expand(line: &str, scope: &Scope) -> Expanded {
    let mut open_quote = None;
    let mut objection = None;
    let replace = |found: &Captures| {
        let piece = &found[0];
        let group = |name: &str| found.name(name).map(|text| text.as_str());
        match (piece, open_quote.as_deref()) {
            ("'" | "\"", None) => open_quote = Some(piece.to_owned()),
            (quote, Some(open)) if quote == open => open_quote = None,
            (_, Some("'")) => {}
            _ if group("unknown").is_some() => {
                objection.get_or_insert(format!("`{piece}` is not expanded; write its value here, or in `vars`"));
            }
            (_, None) if group("operator").is_some() => {
                objection.get_or_insert(format!(
                    "`{piece}` does nothing; remove it (output is logged anyway), or quote it if it is for the container"
                ));
            }
            _ => {
                if let Some(name) = group("group") {
                    return format!("{{{{shell.group.{name}}}}}");
                }
                if let Some(name) = ["braced", "bare", "run", "old"].into_iter().find_map(group) {
                    return value_of(name, group("default"), scope);
                }
            }
        }
        piece.to_owned()
    };
    let line = EXPANSION.replace_all(line, replace).into_owned();
    Expanded { line, objection }
}

/// Splits a container line. Its errors never advise `sh -c`, as valctl cannot stop a container that a shell starts.
fn expand_and_split(line: &str, scope: &Scope) -> Result<Vec<String>, String> {
    let Expanded { line, objection } = expand(line, scope);
    command::split(&line).map_err(|cause| objection.map_or(cause, |objection| format!("no shell runs, so {objection}")))
}

/// Makes each `-e NAME=$OTHER` a plain `-e NAME`, and gives those pairs. So no value is ever on a command line.
fn pass_by_environment(words: &mut [String]) -> BTreeMap<String, String> {
    let mut passed = BTreeMap::new();
    let mut follows_env = false;
    for word in words {
        let found = PASSED_ON.captures(word).filter(|found| follows_env || found.get(1).is_some());
        follows_env = word == "--env" || (word.starts_with('-') && !word.starts_with("--") && word.ends_with('e'));
        if let Some(found) = found {
            passed.insert(found[2].to_owned(), found[3].to_owned());
            *word = format!("{}{}", found.get(1).map_or("", |flag| flag.as_str()), &found[2]);
        }
    }
    passed
}

impl Resolver<'_> {
    /// Resolves the words of a container line. It gives `None` for any other command.
    pub(super) fn container_line(&mut self, scope: &Scope, command: &Command, at: &At) -> Option<Launch> {
        let first: Vec<String> = match command {
            Command::Line(line) => {
                let lines = line.lines().filter(|line| !line.trim_start().starts_with('#'));
                lines.flat_map(str::split_whitespace).filter(|word| *word != "\\").take(5).map(String::from).collect()
            }
            Command::Words(words) => words.iter().take(5).map(Scalar::to_string).collect(),
        };
        let filled =
            |word: &String| scope.word(word, &mut Default::default()).map(|word| word.shown()).unwrap_or_default();
        let sudo_words = if first.first()? == "sudo" { 1 + usize::from(first.get(1)? == "-E") } else { 0 };
        let _ = RunLine::parse(&Vec::from_iter(first[sudo_words..].iter().map(filled)))?;
        let mut words = match command {
            Command::Line(line) => self.or_problem(at, expand_and_split(line, scope)),
            Command::Words(words) => words.iter().map(Scalar::to_string).collect(),
        };
        if matches!(command, Command::Line(line) if SECOND_COMMAND.is_match(line)) {
            self.problem(at, "this is more than one command, and the rest would become the container's arguments; keep only the `run` line");
        }
        if sudo_words > 0 && words.len() > sudo_words {
            self.warn(
                "`sudo` is left out of the container line, so the account itself has to be allowed the engine".into(),
            );
            words.drain(..sudo_words);
        }
        let passed_env = pass_by_environment(&mut words);
        if let Some(found) = words.iter().find_map(|word| UNKNOWN.captures(word)) {
            let name = &found[1];
            let message = if self.secrets.contains(name) {
                format!("`${name}` would put a secret on a command line; the container has it in its environment")
            } else {
                format!("no shell runs, so `${name}` has no value; add `{name}` to `vars`")
            };
            self.problem(at, message);
            return Some(Launch::default());
        }
        let words = Command::Words(words.into_iter().map(Scalar::Text).collect());
        Some(Launch {
            argv: self.words(&scope.clone().with(&SHELL_SLOTS), &words, at),
            passed_env,
            ..Launch::default()
        })
    }

    /// Checks a command for mistakes with containers, once it has all of its words and variables.
    pub(super) fn check_container(&mut self, launch: &mut Launch, at: &At) {
        static IMAGE: LazyLock<Regex> = LazyLock::new(|| regex(r"^[A-Za-z0-9][\w.:/@+-]*$"));
        static HIDDEN: LazyLock<Regex> = LazyLock::new(|| {
            regex(r"(^|[\s;&/])(((nvidia-)?docker|podman|nerdctl)\s+(container\s+)?run|(docker|podman)-compose)\s")
        });
        let line = match RunLine::parse(&launch.shown()) {
            Some(Ok(line)) => line,
            Some(Err(cause)) => return self.problem(at, cause),
            None if HIDDEN.is_match(&launch.shown().join(" ")) => {
                return self.warn("a container that a shell or wrapper starts is not valctl's to stop or measure; make `docker run` the command itself".into());
            }
            None => return,
        };
        launch.place.venv = None;
        if !IMAGE.is_match(&line.image) && !line.has("rootfs") {
            let fix = "name a fixed image, and see that no space follows a backslash";
            self.problem(at, format!("{:?} is where the image should be; {fix}", line.image));
        }
        let is_given = |name: &&String| self.secrets.contains(*name) || launch.env.contains_key(*name);
        for name in launch.passed_env.values().filter(|name| !is_given(name)).collect::<Vec<_>>() {
            self.warn(format!("`${name}` is taken from the host's login; to send yours, add it to `secret_env`"));
        }
        for (name, _) in line.values("env").filter_map(|setting| setting.split_once('=')) {
            if ["CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"].contains(&name) {
                self.warn(format!("the container line's {name} is replaced by the plan's `devices`"));
            }
        }
        let published = line.published();
        let inside = || published.iter().map(|known| &known.container);
        let is_published = |port: &str| inside().any(|own| own.contains('-') || own.split('/').next() == Some(port));
        let told_port = line.argument("--port").filter(|port| port.parse::<u16>().is_ok());
        if let Some(port) = told_port
            && !published.is_empty()
            && !is_published(port)
        {
            self.warn(format!("the container's server is given --port {port}, and `-p` publishes another"));
        }
        let names_a_card =
            |value: &str| value.contains("device=") || (value.starts_with("nvidia.com/") && !value.ends_with("=all"));
        if line.values("gpus").chain(line.values("device")).any(names_a_card) {
            self.warn("the cards that the container line names are replaced by the plan's `devices`".into());
        }
    }

    /// Drops the probe of the host's packages if every command runs in a container, since they say nothing of an image.
    pub(super) fn leave_the_hosts_packages_out(&mut self, job: &mut Job) {
        let of_variants = job.variants.iter().flat_map(|variant| variant.launches());
        let launches: Vec<&Launch> = of_variants.chain(job.steps.iter().map(|step| &step.launch)).collect();
        if launches.is_empty() || launches.iter().any(|launch| launch.container().is_none()) {
            return;
        }
        job.probe.places.clear();
        let cause = "the packages inside an image are not read";
        if self.rules.pins.packages.is_empty() {
            return;
        } else if self.rules.pins.strict {
            self.problem(&At::root("pins").at("packages"), format!("{cause}; pin the image by its digest instead"));
        }
        self.warn(format!("{cause}, so the plan's pins on packages are not checked"));
        self.rules.pins.packages.clear();
    }
}
