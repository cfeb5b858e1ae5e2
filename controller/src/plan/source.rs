//! Resolves `[source]`, and the revision that each command runs at.

use std::collections::BTreeSet;

use valctl_proto::job::{Job, Launch, Place};
use valctl_proto::secret::MARKER_START;
use valctl_proto::source::{Source, UNPINNED, is_rev, is_url};
use valctl_proto::word::{Part, Slot, Word};

use super::command::Scope;
use super::resolver::Resolver;
use crate::document::At;

const BUILD_TIMEOUT_S: f64 = 2.0 * 3600.0;

/// The virtual environment of a place as a path that holds from any folder, unless a build makes it.
fn lasting_venv(place: &Place) -> Option<Word> {
    if place.has_venv_in_source() {
        return None;
    }
    let mut venv = place.venv.clone()?;
    for base in place.workdir.iter().cloned().chain([Word::slot(Slot::Home)]) {
        if venv.is_relative() {
            venv = Word([base.0, vec![Part::Text("/".into())], venv.0].concat());
        }
    }
    Some(venv)
}

/// The part of a place that can be looked at before any commit is checked out.
pub fn outside_the_source(place: &Place) -> Option<Place> {
    if place.has_venv_in_source() {
        None
    } else if place.works_in_source() {
        Some(Place { workdir: None, venv: lasting_venv(place) })
    } else {
        Some(place.clone())
    }
}

impl Resolver<'_> {
    pub(super) fn repository(&mut self) -> Option<Source> {
        let raw = self.raw.source.as_ref()?;
        let at = At::root("source");
        let written = raw.repo.trim();
        let used_before = std::mem::take(&mut self.used_vars);
        let repo = self.word(&self.scope([]), written.strip_prefix("host:").unwrap_or(written), &at.at("repo"));
        let has_credentials = |url: url::Url| {
            url.password().is_some() || (url.scheme().starts_with("http") && !url.username().is_empty())
        };
        if written.is_empty() {
            self.problem(&at.at("repo"), "give the path of a clone on the host, or a URL");
        } else if is_url(&repo.shown()) && url::Url::parse(&repo.shown()).is_ok_and(has_credentials) {
            self.problem(&at.at("repo"), "a plan is stored, so leave the credentials to git's own helper on the host");
        }
        let scope = self.host_scope([]);
        let words = raw.build.as_ref().map(|command| self.command(&scope, command, &at.at("build")));
        self.source_vars = self.used_vars.clone();
        self.used_vars.extend(used_before);
        let mut build = words.map(|words| Launch {
            env: self.env(&scope, &self.raw.env, &At::root("env")),
            place: Place {
                workdir: Some(Word::slot(Slot::Source)),
                venv: self.own_place().as_ref().and_then(lasting_venv),
            },
            ..words
        });
        if let Some(build) = &mut build {
            // The code that is built may be a stranger's.
            build.env.retain(|_, value| !value.shown().contains(MARKER_START));
            self.check_container(build, &at.at("build"));
        }
        let build_timeout_s = self.seconds(&raw.timeout, &at.at("timeout")).unwrap_or(BUILD_TIMEOUT_S);
        let secret_env = raw.secret_env.clone();
        for (index, name) in secret_env.iter().enumerate() {
            self.check_env_name(name, &at.at("secret_env").at(index));
        }
        Some(Source {
            repo,
            build,
            secret_env,
            build_timeout_s,
            build_digest: String::new(),
            commits: Default::default(),
        })
    }

    /// Gives a command its revision. `rev` is its variant's, with the place where that is written.
    pub(super) fn set_rev(&mut self, launch: &mut Launch, scope: &Scope, rev: Option<(&String, At)>) {
        launch.rev = launch.uses(Slot::Source).then(|| UNPINNED.to_owned());
        let Some((written, at)) = rev else { return };
        let rev = self.word(scope, written, &at).shown().trim().to_owned();
        if self.raw.source.is_none() {
            self.problem(&at, "`rev` needs a repository; add [source] with `repo`");
        } else if launch.rev.is_none() && !launch.argv.is_empty() {
            self.problem(
                &at,
                "this revision would never run; use {{source}} in the command, `workdir`, `venv` or `env`",
            );
        } else if !is_rev(&rev) {
            self.problem(
                &at,
                format!("{rev:?} is not one revision; give a branch, a tag, a hash or \"pull/123/head\""),
            );
        }
        launch.rev = Some(rev);
    }

    pub(super) fn check_use_of_source(&mut self, job: &Job) {
        let Some(source) = &job.source else { return };
        if job.launches().all(|launch| launch.rev.is_none()) {
            self.problem(
                &At::root("source"),
                "no command uses {{source}}, so no checkout would run; use it, or remove this",
            );
        }
        let build = source.build.iter().flat_map(|build| &build.argv).map(Word::shown).collect::<Vec<_>>().join(" ");
        let installs_for_all = (build.contains("pip install") || build.contains("pip3 install"))
            && !build.contains("--target")
            && job.launches().all(|launch| !launch.place.has_venv_in_source());
        if !installs_for_all {
            return;
        }
        let objection = "`build` installs into an environment that all revisions share, so each may run the one built last; \
                         make one in the checkout, and set venv = \"{{source}}/.venv\"";
        let revisions: BTreeSet<&String> = job.launches().filter_map(|launch| launch.rev.as_ref()).collect();
        let may_have_its_own = build.contains("venv") || source.build.iter().any(|build| build.container().is_some());
        if revisions.len() > 1 && !may_have_its_own {
            // The comparison would be of one build with itself.
            self.problem(&At::root("source").at("build"), objection);
        } else {
            self.warn(objection.into());
        }
    }
}
