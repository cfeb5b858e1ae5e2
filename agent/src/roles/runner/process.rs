//! One server or command of a run, from the runner's side of its shim.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::Signal;
use tokio::sync::watch;
use valctl_proto::container::RunLine;
use valctl_proto::event::{Event, Exit, Failure, FailureKind, Process, Role};
use valctl_proto::job::Launch;
use valctl_proto::secret::{MASK, is_credential};
use valctl_proto::word::{Slot, Word};

use super::busy_host::Membership;
use super::{Runner, blocking};
use crate::containers::{self, Created};
use crate::gpu::{self, release};
use crate::os::files::{read_json, write_json};
use crate::os::handoff::{Offer, ProcessSetup};
use crate::os::ours::Ours;
use crate::os::tree::ProcessId;
use crate::os::{machine, stacks};
use crate::roles::shim;
use crate::state::layout;
use crate::supervisor::{self, strays};

/// Variables of the login that change what a model server does, and so belong in the evidence.
const STEERING: [&str; 11] =
    ["CUDA_", "HIP_", "HSA_", "HF_", "PYTORCH_", "TORCH", "NCCL_", "VLLM_", "TRANSFORMERS_", "DIFFUSERS_", "OMP_"];

/// Python prints at once with these, and gives its stacks when it crashes or hangs.
pub const FOR_PYTHON: [(&str, &str); 2] = [("PYTHONUNBUFFERED", "1"), stacks::VARIABLE];

/// The values of the slots that change from one process to the next.
#[derive(Clone, Default)]
pub struct Slots {
    pub port: u16,
    pub seed: i64,
    pub prompt: String,
    pub output: PathBuf,
    pub source: PathBuf,
    pub url: String,
    pub workdir: PathBuf,
}

pub struct Started {
    pub number: u32,
    /// What the journal says of its start.
    pub recorded: Process,
    shim: ProcessId,
    pub ours: Vec<Ours>,
    pub container: Option<Arc<Created>>,
    /// A client runs beside its server, so its end must leave the run's other processes and their VRAM alone.
    is_alone: bool,
    pub at: Instant,
    exit: watch::Receiver<Option<Exit>>,
    _membership: Membership,
}

/// How a command ended.
pub struct Finished {
    pub exit: Exit,
    pub failure: Option<Failure>,
}

/// The id of a group on the host. If the host has no such group, the engine gets its name and looks in the image.
fn group_id(name: &str) -> String {
    uzers::get_group_by_name(name).map_or_else(|| name.to_owned(), |group| group.gid().to_string())
}

impl Runner {
    pub(super) fn fill(&self, word: &Word, slots: &Slots) -> String {
        let text = |path: PathBuf| path.to_string_lossy().into_owned();
        word.fill(|slot| match slot {
            Slot::Home => text(machine::home()),
            Slot::Port => slots.port.to_string(),
            Slot::Upload => text(self.dir.file("upload")),
            Slot::Inputs => text(self.dir.file("inputs")),
            Slot::Agent => text(supervisor::agent_path().unwrap_or_default()),
            Slot::Seed => slots.seed.to_string(),
            Slot::Prompt => slots.prompt.clone(),
            Slot::Output => text(slots.output.clone()),
            Slot::Source => text(slots.source.clone()),
            Slot::Baseline => String::new(),
            Slot::Url => slots.url.clone(),
            Slot::Workdir => text(slots.workdir.clone()),
            Slot::UserId => machine::uid().to_string(),
            Slot::GroupId => rustix::process::getgid().as_raw().to_string(),
            Slot::RenderGroupId => group_id("render"),
            Slot::VideoGroupId => group_id("video"),
        })
    }

    /// The whole environment of a process, and the part of it that is recorded.
    fn environment(
        &self,
        launch: &Launch,
        venv: Option<&PathBuf>,
        devices: &[u32],
        slots: &Slots,
    ) -> (ProcessSetup, BTreeMap<String, String>) {
        let mut own: BTreeMap<String, String> =
            launch.env.iter().map(|(name, word)| (name.clone(), self.fill(word, slots))).collect();
        let cards: Option<Vec<&str>> =
            devices.iter().map(|device| Some(self.runtime_names.get()?.get(device)?.as_str())).collect();
        own.extend(cards.iter().flat_map(|cards| gpu::selection(cards)).map(|(name, value)| (name.to_owned(), value)));
        let mut env: BTreeMap<OsString, OsString> = FOR_PYTHON.map(|(name, value)| (name.into(), value.into())).into();
        env.extend(self.setup.env.iter().cloned());
        if cards.is_some_and(|cards| gpu::has_more_than(cards.len())) {
            let (name, value) = gpu::NO_VULKAN;
            env.insert(name.into(), value.into());
        }
        env.extend(own.iter().map(|(name, value)| (name.into(), self.setup.typed.put_back(value).into())));
        env.insert(strays::RUN_VARIABLE.into(), self.dir.id.clone().into());
        if let Some(venv) = venv {
            let path = env.entry("PATH".into()).or_insert_with(|| "/usr/bin:/bin".into());
            *path = [venv.join("bin").as_os_str(), path].join(":".as_ref());
            env.insert("VIRTUAL_ENV".into(), venv.into());
        }
        (ProcessSetup { env: env.into_iter().collect(), ..self.setup.clone() }, self.recorded_variables(launch, own))
    }

    /// The variables of a process that go into the evidence, masked: its own, and the login's that steer it.
    fn recorded_variables(&self, launch: &Launch, own: BTreeMap<String, String>) -> BTreeMap<String, String> {
        let mut recorded = BTreeMap::new();
        // A container gets nothing of the login unasked.
        if launch.container().is_none() {
            for (name, value) in &self.setup.env {
                if let (Some(name), Some(value)) = (name.to_str(), value.to_str())
                    && STEERING.iter().any(|prefix| name.starts_with(prefix))
                {
                    recorded.insert(name.to_owned(), value.to_owned());
                }
            }
        }
        recorded.extend(own);
        for (name, value) in &mut recorded {
            let shown = if is_credential(name, value) { MASK } else { value.as_str() };
            *value = self.masker.text(&self.setup.typed.masked(shown));
        }
        recorded
    }

    /// The setup of a container engine's client, which must find the daemon and store that the agent's other calls use.
    fn engine_setup(&self) -> ProcessSetup {
        let mut setup = self.setup.clone();
        setup.env.extend(machine::manager_dir().map(|dir| ("XDG_RUNTIME_DIR".into(), dir.into())));
        setup
    }
}

fn not_started(cause: impl std::fmt::Display) -> Failure {
    Failure::new(FailureKind::Exit, format!("could not start: {cause:#}"))
}

/// The working folder and the virtual environment, if the host has them.
fn folders(run: &Runner, launch: &Launch, slots: &Slots) -> Result<(PathBuf, Option<PathBuf>), Failure> {
    let folder = |word: &Option<Word>, base: &PathBuf| {
        word.as_ref().map(|word| base.join(run.setup.typed.put_back(&run.fill(word, slots))))
    };
    let workdir = folder(&launch.place.workdir, &machine::home()).unwrap_or_else(machine::home);
    let venv = folder(&launch.place.venv, &workdir);
    let require = |key: &str, dir: &Path| {
        if dir.is_dir() {
            return Ok(());
        }
        Err(not_started(format!("the host has no folder {}; check `{key}`", dir.display())))
    };
    require("workdir", &workdir)?;
    if let Some(venv) = &venv {
        require("venv", &venv.join("bin"))?;
    }
    Ok((workdir, venv))
}

/// Starts a process. The inner error is the plan's fault and a result; the outer one ends the run.
pub async fn start(
    run: &'static Runner,
    role: Role,
    launch: &'static Launch,
    devices: &'static [u32],
    mut slots: Slots,
) -> Result<Result<Started, Failure>> {
    slots.source = run.checkout_of(launch).unwrap_or(slots.source);
    blocking(move || {
        let (workdir, venv) = match folders(run, launch, &slots) {
            Ok(found) => found,
            Err(failure) => return Ok(Err(failure)),
        };
        slots.workdir.clone_from(&workdir);
        let (mut setup, env) = run.environment(launch, venv.as_ref(), devices, &slots);
        setup.env.extend(run.secrets_for(&role).into_iter().map(|(name, value)| (name.into(), value.into())));
        let mut argv: Vec<String> = launch.argv.iter().map(|word| run.fill(word, &slots)).collect();
        let number = run.processes.fetch_add(1, Ordering::Relaxed);
        let mut container = None;
        if let Some(mut line) = RunLine::parse(&argv).and_then(Result::ok) {
            let mut values = run.fit_container(&mut line, launch, &role, devices, &slots);
            argv = line.words("run");
            run.mount_what_is_named(&mut line, launch, &slots);
            run.setup.typed.put_into_container(&mut line, &mut values);
            match containers::create(&run.dir, number, &line, &workdir, &values)? {
                Ok(created) => container = Some(Arc::new(created)),
                Err(refusal) => return Ok(Err(not_started(refusal))),
            }
        }
        if container.is_some() || matches!(role, Role::Pull(_)) {
            setup = run.engine_setup();
        }
        release::note(&run.dir, run.gpus(devices).values())?;
        let workdir = workdir.to_string_lossy().into_owned();
        let image = container.as_ref().map(|own| own.image.clone().into());
        let process = Process { process: number, role, argv, workdir, env, unit: None, image };
        start_shim(run, process, &setup, container).map(Ok)
    })
    .await
}

fn start_shim(
    run: &'static Runner,
    process: Process,
    setup: &ProcessSetup,
    container: Option<Arc<Created>>,
) -> Result<Started> {
    let number = process.process;
    let is_alone = !matches!(process.role, Role::Client { .. });
    let dir = run.dir.process(number);
    fs::create_dir(&dir)?;
    File::create(dir.join(layout::SPOOL))?;
    let spec = shim::Spec {
        argv: container.as_ref().map_or_else(|| process.argv.clone(), |container| container.start_command()),
        workdir: process.workdir.clone().into(),
        log_limit: run.job.limits.log_bytes,
        mark: strays::mark_of(&run.dir),
    };
    write_json(&dir.join(layout::SPEC), &spec)?;
    let offer = Offer::open(&dir)?;
    let unit = supervisor::of(run.meta.supervisor).start_shim(&run.dir, number)?;
    let argv = process.argv.iter().map(|word| setup.typed.masked(word)).collect();
    let workdir = setup.typed.masked(&process.workdir);
    let recorded = Process { unit: unit.clone(), argv, workdir, ..process };
    run.journal.push(Event::ProcessStarted(recorded.clone()));
    let link = offer.accept().context("a shim did not come up")?;
    let shim = read_json(&dir.join(layout::SHIM_ID))?;
    let mut ours = vec![Ours::Tree(shim)];
    ours.extend(unit.map(Ours::Group));
    ours.extend(container.as_ref().map(|container| Ours::Container(container.id.clone())));
    // A build comes before the sampler.
    if is_alone && let Some(sampler) = run.sampler.get() {
        sampler.adopt(ours.clone());
        run.host.adopt(ours.clone());
    }
    let _membership = run.own_work.add(ours.clone());
    run.running().insert(number);
    let at = Instant::now();
    setup.send(&link)?;
    let (sender, exit) = watch::channel(None);
    std::thread::spawn(move || sender.send(Some(relay(run, number, link))));
    Ok(Started { number, recorded, shim, ours, container, is_alone, at, exit, _membership })
}

/// Copies the spool into the journal until the shim has gone, so that last words come before the exit.
fn relay(run: &Runner, process: u32, mut link: UnixStream) -> Exit {
    let dir = run.dir.process(process);
    let copied = File::open(dir.join(layout::SPOOL)).and_then(|spool| {
        let mut offset = 0;
        loop {
            let rung = link.read(&mut [0; 4096]);
            run.journal.copy_log(process, &spool, &mut offset)?;
            let has_gone = match rung {
                Ok(bytes) => bytes == 0,
                Err(error) => error.kind() != std::io::ErrorKind::Interrupted,
            };
            if has_gone {
                return Ok(());
            }
        }
    });
    let mut exit: Exit = read_json(&dir.join(layout::EXIT)).unwrap_or_default();
    if let Err(error) = copied {
        exit.log_is_incomplete = true;
        run.journal.push(Event::Notice { message: format!("part of a log is missing: {error}") });
    }
    run.journal.push(Event::ProcessEnded { process, exit: exit.clone() });
    exit
}

impl Started {
    pub fn exit(&self) -> Option<Exit> {
        self.exit.borrow().clone()
    }

    pub async fn ended(&self) -> Exit {
        self.exit.clone().wait_for(Option::is_some).await.ok().and_then(|exit| exit.clone()).unwrap_or_default()
    }

    /// Stops all of its processes, and waits for their VRAM.
    pub async fn stop(self, run: &'static Runner) -> Result<Exit> {
        let number = self.number;
        let shim = self.shim;
        let is_alone = self.is_alone;
        let container = self.container.clone();
        run.halt_if_stopped_from_outside().await;
        run.running().remove(&number);
        if self.exit().is_none() {
            run.journal.push(Event::Stopping { process: number });
        }
        blocking(move || {
            if is_alone && run.sampler.get().is_some() {
                run.host.record();
            }
            if let Some(container) = container {
                container.remove()?;
            }
            supervisor::stop_shim(shim);
            if is_alone { supervisor::of(run.meta.supervisor).sweep(&run.dir) } else { Ok(shim.signal(Signal::KILL)?) }
        })
        .await?;
        let exit = self.ended().await;
        blocking(move || {
            if is_alone && let Some(mib) = release::wait(&run.dir) {
                run.journal.push(Event::Leaked { mib });
            }
            run.journal.sync()?;
            fs::remove_dir_all(run.dir.process(number))?;
            Ok(exit)
        })
        .await
    }

    /// Lets a command run to its end, or stops it at `timeout_s`.
    pub async fn finish(self, run: &'static Runner, timeout_s: f64) -> Result<Finished> {
        let in_time = tokio::time::timeout(Duration::from_secs_f64(timeout_s), self.ended()).await.is_ok();
        let exit = self.stop(run).await?;
        let late = Failure::new(FailureKind::Timeout, format!("did not finish within its `timeout` of {timeout_s} s"));
        let failure = if in_time { exit.failure() } else { Some(late) };
        Ok(Finished { exit, failure })
    }
}
