//! A server that one run keeps up, and that other runs send their cases to. The two meet in the served run's folder.

use std::fs::{self, File};
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use valctl_proto::event::{Event, Exit, Process, Role};

use super::process::Started;
use super::{Runner, Start, blocking};
use crate::os::files::{read_json, write_json};
use crate::os::ours::Ours;
use crate::state::layout::{RUNNER_ID, RunDir, SPOOL};
use crate::supervisor;

/// Holds the [`Offer`] until the time is up.
const OFFER: &str = "served.json";
/// Holds the server's [`Exit`], if it ended by itself.
const DIED: &str = "server-died.json";
const POLL: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize)]
pub struct Offer {
    pub port: u16,
    pub ours: Vec<Ours>,
    process: Process,
    /// How much the server had logged when it was ready.
    start_up_bytes: u64,
    /// A salted digest of each secret that is masked in its log.
    masked: Vec<String>,
}

fn digests_of_secrets(run: &Runner, served: &RunDir) -> Vec<String> {
    let digest = |secret: &String| hex::encode(Sha256::digest(format!("{}{secret}", served.id)));
    run.setup.secrets.values().map(digest).collect()
}

/// Keeps a ready server up until the time has passed, or it ends by itself.
pub async fn keep_up(run: &'static Runner, server: &Started, port: u16, seconds: f64) -> Result<()> {
    let start_up_bytes = fs::metadata(run.dir.process(server.number).join(SPOOL))?.len();
    let masked = digests_of_secrets(run, &run.dir);
    let offer = Offer { port, ours: server.ours.clone(), process: server.recorded.clone(), start_up_bytes, masked };
    write_json(&run.dir.file(OFFER), &offer)?;
    let until_us = run.now_us() + (seconds * 1e6) as u64;
    run.journal.push(Event::Served { url: format!("http://127.0.0.1:{port}"), until_us });
    match tokio::time::timeout(Duration::from_secs_f64(seconds), server.ended()).await {
        Ok(exit) => {
            run.halt_if_stopped_from_outside().await;
            write_json(&run.dir.file(DIED), &exit)
        }
        Err(_) => Ok(fs::remove_file(run.dir.file(OFFER))?),
    }
}

pub fn is_serving(run: &RunDir) -> bool {
    run.file(OFFER).exists()
}

/// Whether the run has stopped its server, or is about to. That is no fault of the server's.
pub fn has_withdrawn(served: &RunDir) -> bool {
    let has_a_runner = supervisor::recorded(&served.file(RUNNER_ID)).is_some_and(|runner| runner.is_alive());
    let goes_on = has_a_runner && is_serving(served) && !served.is_cancelled();
    !goes_on && !served.file(DIED).exists()
}

/// Another run's server, while this run uses it.
pub struct Borrowed {
    pub offer: Offer,
    served: RunDir,
    /// The server's number among this run's processes.
    number: u32,
    /// Dropping it ends the copying of the log.
    copying: mpsc::Sender<()>,
    copier: JoinHandle<()>,
}

impl Borrowed {
    /// Records the server as the variant's own, with its log from its start-up and from now on.
    pub fn new(run: &'static Runner, start: Start, served: &RunDir) -> Result<Self> {
        let offer: Offer = read_json(&served.file(OFFER)).context("the served run has ended")?;
        ensure!(
            digests_of_secrets(run, served).iter().all(|digest| offer.masked.contains(digest)),
            "nothing was sent, as this plan has a secret that the served server's log would not mask; serve the plan again with that secret"
        );
        let spool =
            File::open(served.process(offer.process.process).join(SPOOL)).context("the served server has ended")?;
        let number = run.processes.fetch_add(1, Ordering::Relaxed);
        let role = Role::Variant(start.variant.name.clone());
        run.journal.push(Event::ProcessStarted(Process { process: number, role, ..offer.process.clone() }));
        run.journal.copy_log_up_to(number, &spool, &mut 0, offer.start_up_bytes)?;
        let mut offset = spool.metadata()?.len();
        let (copying, stop) = mpsc::channel();
        let copier = std::thread::spawn(move || {
            let mut goes_on = true;
            while goes_on {
                goes_on = stop.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout);
                if let Err(error) = run.journal.copy_log(number, &spool, &mut offset) {
                    return run.journal.push(Event::Notice { message: format!("part of a log is missing: {error}") });
                }
            }
        });
        Ok(Borrowed { offer, served: served.clone(), number, copying, copier })
    }

    pub fn exit(&self) -> Option<Exit> {
        read_json(&self.served.file(DIED)).ok()
    }

    pub async fn ended(&self) -> Exit {
        loop {
            if let Some(exit) = self.exit() {
                return exit;
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Copies the rest of the log, and leaves the server as it is.
    pub async fn give_back(self, run: &'static Runner) {
        let exit = self.exit();
        drop(self.copying);
        let _ = blocking(move || self.copier.join()).await;
        if let Some(exit) = exit {
            run.journal.push(Event::ProcessEnded { process: self.number, exit });
        }
    }
}
