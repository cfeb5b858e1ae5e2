//! Carries out one run. It never cleans up after itself: finalize does, so that every ending takes the same path.

mod arrivals;
mod batch;
mod builds;
mod busy_host;
mod case;
mod conformance;
mod container;
mod conversation;
mod energy;
mod gauges;
mod hang;
mod host_watch;
mod process;
mod repeats;
mod request;
mod screening;
mod script;
mod search;
mod secrets;
mod served;
mod server;
mod threads;
mod turn;
mod variant;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicU32;
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;
use valctl_proto::event::{Ending, Event, Failure, FailureKind, StartId};
use valctl_proto::host::{Debt, Gpu, Ticket};
use valctl_proto::job::{Job, Variant};

use super::shim;
use super::watchdog::Watchdog;
use crate::gpu::sampler::Sampler;
use crate::holders::{debts, restore};
use crate::os::files::{read_json, write_json};
use crate::os::handoff::{self, ProcessSetup};
use crate::os::mask::Masker;
use crate::os::tree::ProcessId;
use crate::os::{listener, machine, tool};
use crate::state::journal::Journal;
use crate::state::layout::{Meta, RUNNER_ID, RunDir};
use crate::state::queue;
use crate::{gpu, software, supervisor};

/// It has to be well within the two waits below. Each look costs several system calls.
const CANCEL_POLL: Duration = Duration::from_millis(150);
const SIGNAL_SPREAD: Duration = Duration::from_millis(500);
/// How long whoever is deleting the state folder is given to finish.
const DELETING: Duration = Duration::from_millis(500);

pub struct Runner {
    dir: RunDir,
    meta: Meta,
    job: Job,
    journal: Journal,
    setup: ProcessSetup,
    masker: Masker,
    processes: AtomicU32,
    /// The numbers of the processes that have been started, and that the runner has not begun to stop.
    running: Mutex<BTreeSet<u32>>,
    own_work: busy_host::OwnWork,
    host: host_watch::HostWatch,
    threads: threads::Threads,
    /// The sampler starts when the run has its turn, so that it never records another run's memory.
    sampler: OnceLock<Sampler>,
    /// What the vendor's runtime calls each of the plan's devices.
    runtime_names: OnceLock<BTreeMap<u32, String>>,
    /// Notified when one of the plan's timeouts ran out while Slurm had the job suspended.
    suspended: Notify,
    watchdog: Watchdog,
    /// What was stopped for this run, in case its record on the disk is deleted.
    owed: Mutex<Vec<Debt>>,
    screening: Mutex<screening::Screening>,
    /// The folder of the run whose server this one uses.
    served: Option<RunDir>,
}

/// One start of a variant.
#[derive(Clone, Copy)]
struct Start {
    id: StartId,
    round: u32,
    variant: &'static Variant,
}

pub fn main(dir: RunDir) -> Result<()> {
    let meta = dir.meta()?;
    let _life = dir.keep_alive(meta.supervisor)?;
    tool::adopt(&meta.tool_env);
    machine::raise_file_limit();
    write_json(&dir.file(RUNNER_ID), &ProcessId::own())?;
    let (setup, _) = handoff::collect(&dir.path)?;
    let journal = Journal::open(&dir.journal(), Some(meta.clock), |_| {})?;
    let mut job: Job = read_json(&dir.job())?;
    setup.typed.put_into_requests(&mut job)?;
    let masker = Masker::new(setup.secrets.values().chain(setup.typed.masked_in_replies()));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let run = Runner {
        watchdog: Watchdog::start(&dir)?,
        owed: Mutex::default(),
        screening: Mutex::default(),
        served: job.against.as_ref().map(|served| dir.state().run(&served.uuid)).transpose()?,
        host: host_watch::HostWatch::new(journal.clone()),
        threads: threads::Threads::new(runtime.handle().clone()),
        dir,
        meta,
        job,
        journal,
        setup,
        masker,
        processes: AtomicU32::new(1),
        running: Mutex::default(),
        own_work: Default::default(),
        sampler: OnceLock::new(),
        runtime_names: OnceLock::new(),
        suspended: Notify::new(),
    };
    let run: &'static Runner = Box::leak(Box::new(run));

    let (ending, reason) = runtime.block_on(run.until_it_ends());
    run.journal.push(Event::Closing { ending, reason: reason.map(|reason| run.masker.text(&reason)) });
    let synced = run.journal.sync();
    run.restore_files_for_finalize();
    // Threads may be waiting on systemd or on a server. Finalize takes over from them.
    std::process::exit(synced.is_err().into())
}

/// Runs what blocks away from the thread that times requests.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.expect("blocking work does not panic")
}

impl Runner {
    /// Puts back what finalize needs, should someone have deleted it: the agent's file, and the record of each stop.
    fn restore_files_for_finalize(&self) {
        if self.dir.lacks_its_files() {
            std::thread::sleep(DELETING);
            let state = self.dir.state();
            let owed = self.owed.lock().expect("no panic under this lock");
            for debt in restore::lost(&state, &owed).unwrap_or_default() {
                // Without a ticket, another run's end would start the holder beside this run's server.
                let ticket = Ticket { run: self.dir.id.clone(), gpus: debt.gpus.clone() };
                let _ = queue::join(&state, &ticket).and_then(|()| debts::record(&state, &debt));
            }
        }
        let _ = supervisor::agent_path();
    }

    async fn until_it_ends(&'static self) -> (Ending, Option<String>) {
        let mut terminate = signal(SignalKind::terminate()).expect("SIGTERM can be caught");
        let trouble = async {
            while !self.dir.is_cancelled() {
                ensure!(!self.dir.lacks_its_files(), "the run's files on the host were deleted");
                ensure!(!self.has_lost_its_server(), "the served run ended while this one needed its server");
                if let Some(failure) = self.journal.failure() {
                    bail!(failure);
                }
                tokio::time::sleep(CANCEL_POLL).await;
            }
            Ok(Ending::Cancelled)
        };
        let stopped_from_outside = async {
            while !self.was_stopped_from_outside() {
                tokio::time::sleep(CANCEL_POLL).await;
            }
        };
        let by_whom = supervisor::of(self.meta.supervisor).cause_of_sigterm();
        let outcome = tokio::select! {
            biased;
            outcome = trouble => outcome,
            _ = terminate.recv() => Err(anyhow!("the runner was told to stop, {by_whom}")),
            () = stopped_from_outside => Err(anyhow!("the run's processes were told to stop, {by_whom}")),
            () = self.suspended.notified() => Err(anyhow!("the Slurm job was suspended, and a `timeout` ran out meanwhile")),
            outcome = self.take_turn_and_work() => outcome.map(|()| Ending::Finished),
        };
        match outcome {
            Ok(ending) => (ending, None),
            Err(error) => (Ending::Interrupted, Some(format!("{error:#}"))),
        }
    }

    async fn take_turn_and_work(&'static self) -> Result<()> {
        let (_locks, mut turn) = blocking(|| turn::Turn::wait_in_queue(self)).await?;
        // After the queue, so that no build runs beside an earlier run's requests, and before anything is stopped.
        container::pull_images(self, self.job.source.iter().flat_map(|source| &source.build).collect()).await?;
        if !builds::build_all(self).await? {
            return Ok(());
        }
        container::pull_images(self, self.job.launches().collect()).await?;
        turn.check(&self.job.devices()).await?;
        let _ = self.sampler.set(Sampler::start(&self.meta.gpus, self.journal.clone())?);
        let _ = self.runtime_names.set(gpu::runtime_names(&self.meta.gpus)?);
        let limit = self.job.timeout_s;
        self.watchdog.allow(limit);
        let work = tokio::time::timeout(Duration::from_secs_f64(limit), self.work(&mut turn));
        work.await.map_err(|_| anyhow!("the run reached the plan's `timeout` of {limit} s"))?
    }

    async fn work(&'static self, turn: &mut turn::Turn) -> Result<()> {
        let mut gpus = Vec::new();
        for (&index, uuid) in &self.meta.gpus {
            let card = gpu::card(uuid)?;
            let has_a_server = Some(turn.left_a_server_on(uuid));
            gpus.push(Gpu { has_a_server, handicaps: card.handicaps(), ..card.describe(index)? });
        }
        self.journal.push(Event::Environment {
            machine: machine::describe(self.meta.supervisor),
            driver: gpu::driver(),
            gpus,
        });
        if self.meta.gpus.is_empty()
            && !self.job.devices().is_empty()
            && let Some(notice) = supervisor::of(self.meta.supervisor).notice_of_no_gpu()
        {
            self.journal.push(Event::Notice { message: notice.into() });
        }
        self.record_software().await;
        self.host.start();
        for step in &self.job.steps {
            turn.check(&step.devices).await?;
            script::step(self, step).await?;
        }
        if !self.job.steps.is_empty() && !self.job.variants.is_empty() {
            // A step may have installed or checked out something else.
            self.record_software().await;
        }
        busy_host::watch(self);
        let mut failed = Vec::new();
        let mut is_screening = self.job.screens && self.job.first_round == 1;
        for (number, (round, variant)) in (1..).zip(self.job.starts()) {
            if is_screening && round > 1 {
                self.keep_the_leaders().await;
                is_screening = false;
            }
            if failed.contains(&&variant.name) || self.has_dropped(&variant.name) {
                continue;
            }
            turn.check(&variant.devices).await?;
            if !self.variant(Start { id: StartId(number), round, variant }).await? {
                failed.push(&variant.name);
            }
        }
        Ok(())
    }

    async fn record_software(&'static self) {
        let mut software = blocking(|| software::probe(&self.dir.state(), &self.job.probe)).await;
        software.pythons.extend(blocking(|| self.built_pythons()).await);
        self.journal.push(Event::Software { software });
    }

    /// Runs one start of a variant, and says whether it ran to its end.
    async fn variant(&'static self, start: Start) -> Result<bool> {
        let variant = start.variant;
        let mut gpus: Vec<u32> = self.gpus(&variant.devices).into_keys().collect();
        if let Some(url) = variant.url()
            && blocking(|| listener::behind(url).is_none()).await
        {
            gpus.clear();
            let message = format!(
                "The server of {} is on another machine, so its VRAM was not measured and the network is in its times.",
                variant.name
            );
            self.journal.push(Event::Notice { message });
        }
        self.sampler().focus(&gpus);
        self.host.adopt(Vec::new());
        self.journal.push(Event::VariantStarted {
            variant: variant.name.clone(),
            start: start.id,
            round: start.round,
            gpus,
        });
        let error = match &variant.server {
            Some(server) => variant::serve(self, start, server).await?,
            None => {
                script::samples(self, start).await?;
                None
            }
        };
        let error = self.confirmed(error).await;
        let completed = error.is_none();
        let (metrics, unattributed) = self.sampler().totals();
        let card_peaks_mib = self.sampler().peak_of_each_card();
        self.sampler().focus(&[]);
        self.host.adopt(Vec::new());
        self.journal.push(Event::VariantEnded {
            variant: variant.name.clone(),
            start: start.id,
            error,
            metrics,
            unattributed,
            card_peaks_mib,
        });
        Ok(completed)
    }

    fn sampler(&self) -> &Sampler {
        self.sampler.get().expect("work starts after the sampler")
    }

    /// The UUIDs behind these devices; none on a host without a driver.
    fn gpus(&self, devices: &[u32]) -> BTreeMap<u32, String> {
        self.meta
            .gpus
            .iter()
            .filter(|(device, _)| devices.contains(device))
            .map(|(&device, uuid)| (device, uuid.clone()))
            .collect()
    }

    fn login_variable(&self, name: &str) -> Option<String> {
        let (_, value) = self.setup.env.iter().find(|(own, _)| own == name)?;
        value.to_str().map(str::to_owned)
    }

    fn now_us(&self) -> u64 {
        self.journal.clock.now_us()
    }

    fn running(&self) -> MutexGuard<'_, BTreeSet<u32>> {
        self.running.lock().expect("no panic under this lock")
    }

    /// Whether a shim was told to stop by someone else. At a logout or shutdown, it may hear before the runner does.
    fn was_stopped_from_outside(&self) -> bool {
        self.running().iter().any(|&number| self.dir.process(number).join(shim::TOLD_TO_STOP).exists())
    }

    fn has_lost_its_server(&self) -> bool {
        self.served.as_ref().is_some_and(served::has_withdrawn)
    }

    /// Never returns if the run is about to end as interrupted, so that nothing is blamed on its servers or commands.
    async fn halt_if_stopped_from_outside(&self) {
        if self.was_stopped_from_outside() || self.has_lost_its_server() {
            std::future::pending::<()>().await;
        }
    }

    /// A failure as it may be stored. It is cut only after masking, so that no half of a secret stays.
    async fn confirmed(&self, failure: Option<Failure>) -> Option<Failure> {
        const MAX_CHARS: usize = 2000;
        let mut failure = failure?;
        self.halt_if_stopped_from_outside().await;
        // Slurm ends a job by signalling each of its processes in turn. A server that gets its signal before the runner
        // does has not failed, so the runner's is given time to come.
        if self.meta.is_scheduled() && failure.kind != FailureKind::Http {
            tokio::time::sleep(SIGNAL_SPREAD).await;
            if failure.kind == FailureKind::Timeout && self.sampler().saw_a_stall() {
                self.suspended.notify_one();
                std::future::pending::<()>().await;
            }
        }
        failure.message = self.masker.text(&failure.message).chars().take(MAX_CHARS).collect();
        Some(failure)
    }
}
