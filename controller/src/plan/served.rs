//! Makes a plan keep its server up, or send its cases to the server that another run keeps up.

use std::time::Duration;

use anyhow::Result;
use valctl_proto::job::{ServedRun, ServerKind, Variant};
use valctl_proto::shell_line;
use valctl_proto::word::Slot;

use super::Plan;
use crate::error::usage;
use crate::text::{brief, listing};

const AGAIN: &str = "cancel it and serve this plan, or leave out --against";

fn origin(variant: &Variant) -> Option<&ServerKind> {
    variant.server.as_ref().map(|server| &server.origin)
}

fn command(variant: &Variant) -> String {
    variant.launches().next().map_or_else(|| "no command".to_owned(), |launch| shell_line(&launch.shown()))
}

impl Plan {
    /// Leaves the steps, and the one variant's server to be kept up for this long.
    pub fn serve_for(&mut self, time: Duration) -> Result<()> {
        let names: Vec<&String> = self.job.variants.iter().map(|variant| &variant.name).collect();
        if names.len() > 1 {
            return Err(usage(format!(
                "one server is kept up; choose with --variant among {}",
                brief(&listing(&names), 600)
            )));
        }
        let starts_a_server = |variant: &&mut Variant| matches!(origin(variant), Some(ServerKind::Command { .. }));
        let Some(variant) = self.job.variants.iter_mut().find(starts_a_server) else {
            return Err(usage("the plan starts no server; give it a [serve] table with a `command`"));
        };
        variant.tasks.clear();
        self.job.cases.clear();
        self.job.serve_s = Some(time.as_secs_f64());
        self.job.timeout_s += time.as_secs_f64();
        self.host_prompts.clear();
        self.rules.compares.clear();
        self.start_once();
        // It checks nothing, so it has no place in the issue's report.
        self.issue = None;
        Ok(())
    }

    /// Sends the cases to the served server, which has to be the one that this plan would start. The digests of the
    /// plan's files have to be known.
    pub fn send_to(&mut self, run: ServedRun, served: &Plan) -> Result<()> {
        let id = run.id;
        if let Some(difference) = self.difference_from(served) {
            return Err(usage(format!("run {id} serves another server than this plan starts: {difference}")));
        }
        if self.job.rounds > 1 && !self.job.screens {
            return Err(usage(format!("each round needs a new start, and run {id} has only one; add --rounds 1")));
        }
        if self.job.screens && self.job.variants.len() > 1 {
            return Err(usage("a ranking needs new starts; choose one --variant, or leave out --against"));
        }
        if !self.job.steps.is_empty() && self.job.steps != served.job.steps {
            return Err(usage(format!("the plan's steps are not those that run {id} ran; serve the plan again")));
        }
        if !std::mem::take(&mut self.job.steps).is_empty() {
            self.warnings.push(format!("the steps ran in run {id}, and this verdict does not cover them"));
        }
        self.start_once();
        self.job.source.clone_from(&served.job.source);
        self.job.gpu.min_free_mib = None;
        self.job.limits.log_bytes = self.job.limits.log_bytes.max(served.job.limits.log_bytes);
        self.job.against = Some(run);
        Ok(())
    }

    /// Makes the served server that of a plan which has none of its own, as that of `valctl check`.
    pub fn adopt_server_of(&mut self, served: &Plan) {
        let (Some(ours), Some(theirs)) = (self.job.variants.first_mut(), served.job.variants.first()) else { return };
        let own_headers = ours.server.take().map(|server| server.headers).unwrap_or_default();
        ours.server.clone_from(&theirs.server);
        if let Some(server) = &mut ours.server
            && !own_headers.is_empty()
        {
            server.headers = own_headers;
        }
        ours.devices.clone_from(&theirs.devices);
        ours.params.clone_from(&theirs.params);
        self.job.source.clone_from(&served.job.source);
        self.job.probe.clone_from(&served.job.probe);
        self.files.extend(served.files.iter().filter(|file| file.path.starts_with("upload/")).cloned());
    }

    fn start_once(&mut self) {
        self.job.rounds = 1;
        self.job.screens = false;
        self.rules.rank = None;
    }

    /// How this plan's server would differ from the served one, with the fix.
    fn difference_from(&self, served: &Plan) -> Option<String> {
        let theirs = served.job.variants.first()?;
        let is_the_same = |ours: &&Variant| origin(ours) == origin(theirs) && ours.devices == theirs.devices;
        let Some(ours) = self.job.variants.iter().find(|ours| !is_the_same(ours)) else {
            if self.job.variants.is_empty() {
                return Some("the plan has no server; leave out --against".into());
            }
            return self.difference_in_files(served, theirs);
        };
        if let Some(same) = self.job.variants.iter().find(is_the_same) {
            return Some(format!("only `{}` has its command; add --variant {}", same.name, shell_line(&[&same.name])));
        }
        if command(ours) == command(theirs) {
            return Some(format!(
                "`{}` has another `env`, `venv`, `workdir`, `rev`, `port` or `devices`; {AGAIN}",
                ours.name
            ));
        }
        Some(format!("the command differs; {AGAIN}\n  served: {}\n  wanted: {}", command(theirs), command(ours)))
    }

    /// How the uploads or the source behind the same command differ.
    fn difference_in_files(&self, served: &Plan, server: &Variant) -> Option<String> {
        if server.launches().any(|launch| launch.uses(Slot::Upload)) {
            for file in served.files.iter().filter(|file| file.path.starts_with("upload/")) {
                if !self.files.iter().any(|own| own.path == file.path && own.sha256 == file.sha256) {
                    return Some(format!("{} has changed since; {AGAIN}", file.source.display()));
                }
            }
        }
        let recipe = |plan: &Plan| plan.job.source.as_ref().map(|source| (source.repo.clone(), source.build.clone()));
        (recipe(self) != recipe(served)).then(|| format!("its [source] differs; {AGAIN}"))
    }
}
