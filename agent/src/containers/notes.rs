//! The record of each container, which outlasts a power cut and the run's own folder.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{LABEL, PATIENCE, is_named_for};
use crate::os::clock::wait_until;
use crate::os::files::{age, entries, read_json, write_json_synced};
use crate::os::tool;
use crate::state::layout::{RunDir, State};

const FOLDER: &str = "containers";
/// An engine may finish creating a container after whoever asked for it was killed. So a note whose container is not
/// there is kept for this long.
const LATEST_BIRTH: Duration = Duration::from_secs(600);
/// The wait for a removal that someone else has begun.
const REMOVING: Duration = Duration::from_secs(10);
const GRACE_S: &str = "10";

#[derive(Clone, Serialize, Deserialize)]
pub struct Note {
    pub engine: String,
    run: String,
    /// The process that the container is for. Without one, the note covers all of the run's containers.
    process: Option<u32>,
    /// What says which daemon or store the engine uses.
    env: BTreeMap<String, String>,
    #[serde(skip)]
    path: PathBuf,
}

impl Note {
    fn new(run: &RunDir, process: Option<u32>, engine: &str) -> Self {
        Note { engine: engine.to_owned(), run: run.id.clone(), process, env: tool::env().clone(), path: PathBuf::new() }
    }

    pub(super) fn write(run: &RunDir, process: u32, engine: &str) -> Result<Self> {
        let mut note = Note::new(run, Some(process), engine);
        note.path = run.state().local(FOLDER)?.join(note.name());
        write_json_synced(&note.path, &note)?;
        Ok(note)
    }

    pub(super) fn name(&self) -> String {
        format!("valctl-{}-{}", self.run, self.process.unwrap_or(0))
    }

    fn ask(&self, args: &[&str]) -> Result<String> {
        let mut command = tool::command(&[&self.engine]);
        command.args(args).envs(&self.env);
        tool::output(command, PATIENCE)
    }

    /// The names of this note's containers that exist.
    fn find(&self) -> Result<Vec<String>> {
        let label = format!("label={LABEL}={}", self.run);
        let listed = self.ask(&["ps", "--all", "--filter", &label, "--format", "{{.Names}}"])?;
        let is_meant = |name: &&str| is_named_for(name, &self.run) && (self.process.is_none() || *name == self.name());
        Ok(listed.lines().map(str::trim).filter(is_meant).map(str::to_owned).collect())
    }

    /// Stops the container and deletes it, with its unnamed volumes. The note goes once the container has.
    pub(super) fn remove_container(&self) -> Result<()> {
        let attempt = || {
            let found = self.find()?;
            for name in &found {
                let _ = self.ask(&["stop", "-t", GRACE_S, name]);
                if let Err(error) = self.ask(&["rm", "--force", "--volumes", name]) {
                    let is_gone = || self.find().is_ok_and(|left| !left.contains(name));
                    ensure!(wait_until(REMOVING, is_gone), error);
                }
            }
            if !found.is_empty() || age(&self.path) > LATEST_BIRTH {
                let _ = fs::remove_file(&self.path);
            }
            Ok(())
        };
        attempt().with_context(|| format!("{} could not remove the container {}", self.engine, self.name()))
    }
}

fn all(state: &State) -> Vec<Note> {
    let paths = state.local(FOLDER).map(|dir| entries(&dir)).unwrap_or_default();
    paths.into_iter().filter_map(|path| Some(Note { path: path.clone(), ..read_json(&path).ok()? })).collect()
}

/// Removes every container of the run, and fails if one may be left.
pub fn sweep(run: &RunDir) -> Result<()> {
    let own = all(&run.state()).into_iter().filter(|note| note.run == run.id);
    let outcomes: Vec<Result<()>> = own.map(|note| note.remove_container()).collect();
    outcomes.into_iter().collect()
}

/// As [`sweep`], where the notes may have been deleted. An engine that is missing or closed to us has none of ours.
pub fn sweep_blindly(run: &RunDir) -> Result<()> {
    let swept = sweep(run);
    for engine in ["docker", "podman"] {
        let _ = Note::new(run, None, engine).remove_container();
    }
    swept
}

/// Tries again for the runs that are over, and gives what went wrong.
pub fn settle(state: &State) -> Vec<String> {
    let is_over = |note: &Note| state.run(&note.run).is_ok_and(|run| run.has_ended() || !run.is_submitted());
    let failures = all(state).into_iter().filter(is_over).filter_map(|note| note.remove_container().err());
    failures.map(|error| format!("{error:#}")).collect()
}
