//! The containers that runs start. They are the engine's children, so no unit or signal of ours ends them. Each is
//! written down before it is created, and removed by its label.

mod cdi;
mod inspected;
pub mod narrow;
pub mod notes;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;
use valctl_proto::container::{Image, RunLine};

use crate::os::tool;
use crate::state::layout::RunDir;
pub use inspected::{Container, is_stoppable};
use notes::Note;

/// The label of valctl's containers. Its value is the run's id.
const LABEL: &str = "valctl.run";
/// An engine that is started on demand, or that copies a large image, is slow to answer.
const PATIENCE: Duration = Duration::from_secs(120);

/// An image that someone commits from our container has its label too, so the name has to fit as well.
fn is_named_for(name: &str, run: &str) -> bool {
    name.starts_with(&format!("valctl-{run}-"))
}

/// Fails with the cause and the fix unless this account can use the engine.
pub fn check(engine: &str) -> Result<()> {
    let Err(error) = tool::run(&[engine, "version"], PATIENCE) else { return Ok(()) };
    let is_missing = error.downcast_ref::<std::io::Error>().is_some_and(|io| io.kind() == std::io::ErrorKind::NotFound);
    Err(if is_missing {
        anyhow!(
            "the plan starts a container, and `{engine}` is not on the login's PATH; install it, or name the engine that the host has"
        )
    } else if format!("{error:#}").to_lowercase().contains("permission denied") {
        anyhow!(
            "this account may not use {engine}; ask the owner to add it to the group `docker`, or use rootless Podman: {error:#}"
        )
    } else {
        anyhow!("{engine} does not answer; see that its service runs: {error:#}")
    })
}

/// A program named `docker` may be Podman, or may speak to Podman's socket.
fn is_podman(engine: &str) -> bool {
    let says_so =
        |question| tool::run(&[engine, question], PATIENCE).is_ok_and(|text| text.to_lowercase().contains("podman"));
    engine.ends_with("podman") || says_so("--version") || says_so("version")
}

/// Finds out how this line can be given NVIDIA's cards here.
pub fn nvidia_host(line: &RunLine) -> narrow::NvidiaHost {
    narrow::NvidiaHost {
        needs_cdi: line.values("gpus").next().is_some() && is_podman(&line.engine),
        is_wsl: Path::new("/dev/dxg").exists(),
        cdi_names: cdi::device_names(),
    }
}

fn inspect_image(engine: &str, image: &str) -> Result<Value> {
    let listed: Value = serde_json::from_str(&tool::run(&[engine, "image", "inspect", image], PATIENCE)?)?;
    Ok(listed[0].clone())
}

/// The command that gets the line's image, unless the host has it or the line says not to.
pub fn pull_command(line: &RunLine) -> Option<Vec<String>> {
    let is_needed = match line.values("pull").last() {
        _ if line.has("rootfs") => false,
        Some("never") => false,
        Some("always" | "newer") => true,
        _ => inspect_image(&line.engine, &line.image).is_err(),
    };
    let mut pull = RunLine { args: Vec::new(), ..line.clone() };
    pull.options.retain(|(name, _)| ["platform", "arch", "os", "authfile", "tls-verify"].contains(&name.as_str()));
    is_needed.then(|| pull.words("pull"))
}

/// A container that valctl has created.
pub struct Created {
    pub id: String,
    pub image: Image,
    note: Note,
}

/// Creates a container. `env` has the values of the variables that the line names without one. The inner error is
/// the engine's refusal.
pub fn create(
    run: &RunDir,
    process: u32,
    line: &RunLine,
    workdir: &Path,
    env: &[(String, String)],
) -> Result<Result<Created>> {
    let note = Note::write(run, process, &line.engine)?;
    let mut named = line.clone();
    named.add("name", note.name());
    named.add("label", format!("{LABEL}={}", run.id));
    named.add("pull", "never");
    if line.values("log-driver").chain(line.values("log-opt")).next().is_none() {
        // The engine's own copy of the log would have secrets unmasked.
        named.add("log-driver", "none");
    }
    let mut command = tool::command(&named.words("create"));
    command.current_dir(workdir).envs(env.iter().cloned());
    let created = tool::output(command, PATIENCE).and_then(|printed| {
        let id = printed.lines().last().unwrap_or_default().trim().to_owned();
        ensure!(id.len() == 64, "{} gave no container's id", line.engine);
        Ok(Created { image: image_of(line, &id)?, id, note: note.clone() })
    });
    if created.is_err() {
        // The note stays if this fails, and the run's end tries again.
        let _ = note.remove_container();
    }
    Ok(created)
}

fn image_of(line: &RunLine, container: &str) -> Result<Image> {
    let shown = Container::inspect_within(&line.engine, container, PATIENCE)
        .context("the engine does not show the new container")?;
    let id = format!("sha256:{}", shown.image_id().trim_start_matches("sha256:"));
    let image = inspect_image(&line.engine, shown.image_id()).unwrap_or_default();
    let known: Vec<(&str, &str)> = image["RepoDigests"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.as_str()?.split_once('@'))
        .collect();
    let of_this_repository = known.iter().find(|(repository, _)| line.image.starts_with(repository));
    let digest = line.image.split_once('@').or(of_this_repository.or(known.first()).copied());
    let digest = digest.map_or_else(|| id.clone(), |(_, digest)| digest.to_owned());
    Ok(Image { name: line.image.clone(), digest, id })
}

impl Created {
    /// Runs it, prints its output and ends with its exit code.
    pub fn start_command(&self) -> Vec<String> {
        [&self.note.engine, "start", "--attach", &self.id].map(String::from).into()
    }

    /// Whether the engine has bound this port for it.
    pub fn publishes(&self, port: u16) -> bool {
        Container::inspect(&self.note.engine, &self.id).is_some_and(|shown| shown.is_running() && shown.publishes(port))
    }

    pub fn remove(&self) -> Result<()> {
        self.note.remove_container()
    }
}
