//! The runner's side of containers: getting their images, and giving each what a plain process would have.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use valctl_proto::container::RunLine;
use valctl_proto::event::{Event, QueueReason, Role};
use valctl_proto::job::Launch;
use valctl_proto::word::{Slot, Word};

use super::process::{self, Slots};
use super::{Runner, blocking};
use crate::containers::{self, narrow, notes};
use crate::gpu;
use crate::os::{machine, tool};
use crate::state::layout::SPOOL;

const PULL_TIMEOUT_S: f64 = 2.0 * 3600.0;

/// Gets the images of these commands that the host lacks. One that cannot be had ends the run.
pub async fn pull_images(run: &'static Runner, launches: Vec<&'static Launch>) -> Result<()> {
    let mut seen = Vec::new();
    for mut line in launches.into_iter().filter_map(Launch::container) {
        if seen.contains(&(line.engine.clone(), line.image.clone())) {
            continue;
        }
        seen.push((line.engine.clone(), line.image.clone()));
        line.args.clear();
        let image = line.image.clone();
        let command = blocking(move || {
            // No session settles on a cluster's node.
            notes::settle(&run.dir.state());
            containers::check(&line.engine).map(|()| containers::pull_command(&line))
        });
        if let Some(argv) = command.await? {
            pull(run, &image, argv).await?;
        }
    }
    Ok(())
}

async fn pull(run: &'static Runner, image: &str, argv: Vec<String>) -> Result<()> {
    run.journal.push(Event::Queued { reason: QueueReason::Pulling(image.to_string()) });
    let launch = Box::leak(Box::new(Launch { argv: argv.iter().map(Word::text).collect(), ..Launch::default() }));
    let cause = match process::start(run, Role::Pull(image.to_owned()), launch, &[], Slots::default()).await? {
        Ok(started) => {
            let log = File::open(run.dir.process(started.number).join(SPOOL))?;
            let finished = started.finish(run, PULL_TIMEOUT_S).await?;
            let Some(failure) = finished.failure else { return Ok(()) };
            let engines_words = if finished.exit.code.is_some() { last_line(log) } else { None };
            engines_words.unwrap_or(failure.message)
        }
        Err(failure) => failure.message,
    };
    bail!("the image {image} could not be pulled; check its name, or log in to its registry on the host: {cause}")
}

fn last_line(mut log: File) -> Option<String> {
    let mut end = Vec::new();
    log.seek(SeekFrom::Start(log.metadata().ok()?.len().saturating_sub(500))).ok()?;
    log.read_to_end(&mut end).ok()?;
    String::from_utf8_lossy(&end).lines().rfind(|line| !line.trim().is_empty()).map(str::to_owned)
}

/// Lets an image's own user, which may be any, use the files below `path`. The folders above it stay private.
fn open_to_any_user(path: &Path, writable: bool) {
    for entry in walkdir::WalkDir::new(path).into_iter().flatten().filter(|entry| !entry.path_is_symlink()) {
        let is_executable = entry.metadata().is_ok_and(|facts| facts.permissions().mode() & 0o100 != 0);
        let mode = if is_executable { 0o755 } else { 0o644 } | if writable { 0o022 } else { 0 };
        let _ = fs::set_permissions(entry.path(), Permissions::from_mode(mode));
    }
}

impl Runner {
    /// Makes a filled-in line the one that is run. Gives the values of the variables that it names without one.
    pub(super) fn fit_container(
        &self,
        line: &mut RunLine,
        launch: &Launch,
        role: &Role,
        devices: &[u32],
        slots: &Slots,
    ) -> Vec<(String, String)> {
        narrow::drop_what_valctl_manages(line);
        let values = self.pass_variables(line, launch, role, slots);
        let is_a_client = matches!(role, Role::Client { .. });
        if is_a_client && line.network().is_none() {
            line.add("network", "host");
        }
        let mut with_values = line.clone();
        with_values.args.extend(launch.env.values().map(|word| self.fill(word, slots)));
        let serves = slots.port != 0 && !is_a_client;
        narrow::ports(&mut with_values, serves.then_some(slots.port));
        line.options = with_values.options;
        self.give_cards(line, devices);
        values
    }

    fn give_cards(&self, line: &mut RunLine, devices: &[u32]) {
        let card = |device| {
            let name_on_host = self.runtime_names.get()?.get(device)?.clone();
            let uuid = self.meta.gpus.get(device)?.clone();
            let nodes = gpu::card(&uuid).map(|card| card.nodes()).unwrap_or_default();
            Some(narrow::Card { uuid, name_on_host, nodes })
        };
        let cards: Vec<narrow::Card> = devices.iter().filter_map(card).collect();
        let selection = |names: &[String]| gpu::selection(&Vec::from_iter(names.iter().map(String::as_str)));
        let on_host = selection(&narrow::names_on_host(&cards));
        let is_read = |variable| on_host.iter().any(|(name, _)| *name == variable);
        // Devices without cards are on a host whose driver valctl does not know, such as Intel's. Its nodes stay.
        let knows_the_cards = cards.len() == devices.len();
        if knows_the_cards && is_read("ROCR_VISIBLE_DEVICES") {
            for (name, value) in selection(&narrow::amd_gpus(line, &cards)) {
                line.add("env", format!("{name}={value}"));
            }
        }
        if cards.is_empty() {
            narrow::gpus(line, &cards, &narrow::NvidiaHost::default());
        } else if is_read("CUDA_DEVICE_ORDER") {
            let host = containers::nvidia_host(line);
            narrow::gpus(line, &cards, &host);
        }
        let (name, value) = gpu::NO_VULKAN;
        let is_chosen = line.values("env").any(|setting| setting.split('=').next() == Some(name));
        if knows_the_cards && !is_chosen && gpu::has_more_than(cards.len()) {
            line.add("env", format!("{name}={value}"));
        }
    }

    /// Passes the plan's `env` and the secrets into the container by name, so that no value is on a command line.
    fn pass_variables(&self, line: &mut RunLine, launch: &Launch, role: &Role, slots: &Slots) -> Vec<(String, String)> {
        let mut own = BTreeMap::from(process::FOR_PYTHON.map(|(name, value)| (name.to_owned(), value.to_owned())));
        own.extend(launch.env.iter().map(|(name, word)| (name.clone(), self.fill(word, slots))));
        own.extend(self.secrets_for(role));
        let value_of = |name: &str| own.get(name).cloned().or_else(|| self.login_variable(name));
        let named = line.values("env").filter(|setting| !setting.contains('='));
        let source = |name: &str| value_of(launch.passed_env.get(name).map_or(name, String::as_str));
        let mut values: BTreeMap<String, String> =
            named.filter_map(|name| Some((name.to_owned(), source(name)?))).collect();
        for (name, value) in own.iter().filter(|(name, _)| *name != "CUDA_DEVICE_ORDER") {
            if !line.values("env").any(|setting| setting == name) {
                // Last, so that a variant's `env` wins over the shared line.
                line.add("env", name);
                values.insert(name.clone(), value.clone());
            }
        }
        for (name, value) in values.extract_if(.., |name, _| tool::is_steered_by(name)) {
            line.add("env", format!("{name}={value}"));
        }
        values.into_iter().collect()
    }

    /// Mounts those of valctl's own files that the command names, at the same paths as on the host.
    pub(super) fn mount_what_is_named(&self, line: &mut RunLine, launch: &Launch, slots: &Slots) {
        if launch.uses(Slot::Source) {
            // As root, git refuses another account's checkout unless this variable names that account.
            line.add("env", format!("SUDO_UID={}", machine::uid()));
        }
        for slot in [Slot::Agent, Slot::Upload, Slot::Inputs, Slot::Output, Slot::Source] {
            if !launch.argv.iter().chain(launch.env.values()).any(|word| word.uses(slot)) {
                continue;
            }
            let mut path = PathBuf::from(self.fill(&Word::slot(slot), slots));
            if slot == Slot::Output {
                path.pop();
            }
            let writable = matches!(slot, Slot::Output | Slot::Source);
            if slot != Slot::Source {
                open_to_any_user(&path, writable);
            }
            let path = path.display().to_string();
            if !line.values("volume").any(|volume| volume.split(':').nth(1) == Some(&path)) {
                line.add("volume", format!("{path}:{path}{}", if writable { "" } else { ":ro" }));
            }
        }
    }
}
