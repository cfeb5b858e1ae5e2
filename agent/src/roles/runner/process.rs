//! One server or command of a run, from the runner's side of its shim.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::watch;
use valctl_proto::event::{Event, Exit, Failure, FailureKind, Process, Role};
use valctl_proto::job::Launch;
use valctl_proto::word::{Slot, Word};

use super::{Runner, blocking};
use crate::gpu::release;
use crate::os::files::{read_json, write_json};
use crate::os::handoff::{Offer, ProcessSetup};
use crate::os::machine;
use crate::os::tree::ProcessId;
use crate::roles::shim;
use crate::state::layout;
use crate::supervisor::{self, strays};

/// Variables of the login that change what a model server does, and so belong in the evidence.
const STEERING: [&str; 9] =
    ["CUDA_", "HF_", "PYTORCH_", "TORCH", "NCCL_", "VLLM_", "TRANSFORMERS_", "DIFFUSERS_", "OMP_"];
const CONFIDENTIAL: [&str; 6] = ["TOKEN", "KEY", "SECRET", "PASSWORD", "PASS", "CREDENTIALS"];

/// The values of the slots that change from one process to the next.
#[derive(Clone, Default)]
pub struct Slots {
    pub port: u16,
    pub seed: i64,
    pub prompt: String,
    pub output: PathBuf,
    pub source: PathBuf,
}

pub struct Started {
    pub number: u32,
    pub shim: ProcessId,
    pub at: Instant,
    exit: watch::Receiver<Option<Exit>>,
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
            devices.iter().map(|device| Some(self.cuda_names.get()?.get(device)?.as_str())).collect();
        if let Some(cards) = cards {
            own.insert("CUDA_VISIBLE_DEVICES".into(), cards.join(","));
            // Left to itself, CUDA counts from the fastest card.
            own.extend((!cards.is_empty()).then(|| ("CUDA_DEVICE_ORDER".into(), "PCI_BUS_ID".into())));
        }
        let mut env: BTreeMap<OsString, OsString> = BTreeMap::from([("PYTHONUNBUFFERED".into(), "1".into())]);
        env.extend(self.setup.env.iter().cloned());
        env.extend(own.iter().map(|(name, value)| (name.into(), value.into())));
        env.insert(strays::RUN_VARIABLE.into(), self.dir.id.clone().into());
        if let Some(venv) = venv {
            let path = env.entry("PATH".into()).or_insert_with(|| "/usr/bin:/bin".into());
            *path = [venv.join("bin").as_os_str(), path].join(":".as_ref());
            env.insert("VIRTUAL_ENV".into(), venv.into());
        }

        let login = self
            .setup
            .env
            .iter()
            .filter_map(|(name, value)| Some((name.to_str()?.to_owned(), value.to_str()?.to_owned())));
        let steering = login.filter(|(name, _)| STEERING.iter().any(|prefix| name.starts_with(prefix)));
        let recorded = steering.chain(own).map(|(name, value)| {
            let confidential = name.split('_').any(|part| CONFIDENTIAL.contains(&part.to_uppercase().as_str()));
            (name, if confidential { "***".to_owned() } else { self.masker.text(&value) })
        });
        (ProcessSetup { env: env.into_iter().collect(), ..self.setup.clone() }, recorded.collect())
    }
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
        let folder = |word: &Option<Word>, base: &PathBuf| word.as_ref().map(|word| base.join(run.fill(word, &slots)));
        let workdir = folder(&launch.place.workdir, &machine::home()).unwrap_or_else(machine::home);
        let venv = folder(&launch.place.venv, &workdir);
        for (key, dir) in [("workdir", Some(workdir.clone())), ("venv", venv.as_ref().map(|venv| venv.join("bin")))] {
            if let Some(dir) = dir.filter(|dir| !dir.is_dir()) {
                return Ok(Err(Failure::new(
                    FailureKind::Exit,
                    format!("could not start: the host has no folder {}; check `{key}`", dir.display()),
                )));
            }
        }
        let (setup, env) = run.environment(launch, venv.as_ref(), devices, &slots);
        let argv: Vec<String> = launch.argv.iter().map(|word| run.fill(word, &slots)).collect();
        let number = run.processes.fetch_add(1, Ordering::Relaxed);
        let dir = run.dir.process(number);
        fs::create_dir(&dir)?;
        File::create(dir.join(layout::SPOOL))?;
        let (log_limit, mark) = (run.job.limits.log_bytes, strays::mark_of(&run.dir));
        write_json(
            &dir.join(layout::SPEC),
            &shim::Spec { argv: argv.clone(), workdir: workdir.clone(), log_limit, mark },
        )?;
        release::note(&run.dir, run.gpus(devices).values())?;

        let offer = Offer::open(&dir)?;
        let unit = supervisor::of(run.meta.supervisor).start_shim(&run.dir, number)?;
        let workdir = workdir.to_string_lossy().into_owned();
        run.journal.push(Event::ProcessStarted(Process { process: number, role, argv, workdir, env, unit }));
        let link = offer.accept().context("a shim did not come up")?;
        let shim = read_json(&dir.join(layout::SHIM_ID))?;
        // A build comes before the sampler.
        if let Some(sampler) = run.sampler.get() {
            sampler.adopt(vec![shim]);
        }
        let at = Instant::now();
        setup.send(&link)?;
        let (sender, exit) = watch::channel(None);
        std::thread::spawn(move || sender.send(Some(relay(run, number, link))));
        Ok(Ok(Started { number, shim, at, exit }))
    })
    .await
}

/// Copies the spool into the journal until the shim has gone, so that last words come before the exit.
fn relay(run: &Runner, process: u32, mut link: UnixStream) -> Exit {
    let dir = run.dir.process(process);
    let copied = File::open(dir.join(layout::SPOOL)).and_then(|spool| {
        let mut offset = 0;
        loop {
            let rung = link.read(&mut [0; 4096]);
            run.journal.copy_log(process, &spool, &mut offset)?;
            if rung.map_or_else(|error| error.kind() != std::io::ErrorKind::Interrupted, |rings| rings == 0) {
                return Ok(());
            }
        }
    });
    if let Err(error) = copied {
        run.journal.push(Event::Notice { message: format!("part of a log is missing: {error}") });
    }
    let exit: Exit = read_json(&dir.join(layout::EXIT)).unwrap_or_default();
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
        let (number, shim) = (self.number, self.shim);
        if self.exit().is_none() {
            run.journal.push(Event::Stopping { process: number });
        }
        blocking(move || {
            supervisor::stop_shim(shim);
            supervisor::of(run.meta.supervisor).sweep(&run.dir)
        })
        .await?;
        let exit = self.ended().await;
        blocking(move || {
            if let Some(mib) = release::wait(&run.dir) {
                run.journal.push(Event::Leaked { mib });
            }
            run.journal.sync()?;
            Ok(fs::remove_dir_all(run.dir.process(number)).map(|()| exit)?)
        })
        .await
    }

    /// Lets a command run to its end, or stops it at `timeout_s`.
    pub async fn finish(self, run: &'static Runner, timeout_s: f64) -> Result<(Exit, Option<Failure>)> {
        let in_time = tokio::time::timeout(Duration::from_secs_f64(timeout_s), self.ended()).await.is_ok();
        let exit = self.stop(run).await?;
        let late = Failure::new(FailureKind::Timeout, format!("did not finish within its `timeout` of {timeout_s} s"));
        let failure = if in_time { exit.failure() } else { Some(late) };
        Ok((exit, failure))
    }
}
