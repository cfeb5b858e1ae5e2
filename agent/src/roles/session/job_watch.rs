//! Watches a Slurm job from the login node: says why it waits, and ends a run whose job has gone without doing so.

use std::fs::{self, File};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::os::files::age;
use crate::roles::finalize;
use crate::state::layout::RunDir;
use crate::supervisor::slurm::{self, Job};

/// Slurm's controller serves the whole cluster, so it is asked less often the longer a run is followed.
const QUICKEST: Duration = Duration::from_millis(500);
const SLOWEST: Duration = Duration::from_secs(30);
/// A claim that is older belongs to a session that died.
const CLAIM_LASTS: Duration = Duration::from_secs(300);

pub struct JobWatch {
    live: bool,
    since: Instant,
    next: Instant,
    told: Option<String>,
}

impl JobWatch {
    pub fn new(live: bool) -> Self {
        JobWatch { live, since: Instant::now(), next: Instant::now(), told: None }
    }

    /// Asks Slurm if that is due. Gives the reason why the run has not begun, when that is news.
    pub fn poll(&mut self, run: &RunDir) -> Result<Option<String>> {
        if Instant::now() < self.next || run.has_ended() {
            return Ok(None);
        }
        let submitted = run.file(slurm::ACCEPTED).exists() || age(&run.file("meta.json")) > 3 * slurm::PATIENCE;
        let reason = match Job::of(run) {
            Ok(Some(job)) if job.has_ended() => return end(run, Some(&job)).map(|()| None),
            Ok(None) if submitted => return end(run, None).map(|()| None),
            Ok(None) => None,
            Ok(Some(Job { id, state, reason: Some(reason) })) if state == "PENDING" => {
                Some(format!("Slurm job {id} is pending: {reason}"))
            }
            // A job has no reason until the scheduler has seen it. A live follower will get one later, or see it start.
            Ok(Some(Job { id, state, .. })) => {
                (!self.live).then(|| format!("Slurm job {id} is {}", state.to_lowercase()))
            }
            // No answer does not mean that the job has ended.
            Err(error) => Some(format!("Slurm does not answer: {error:#}")),
        };
        self.next = Instant::now() + (self.since.elapsed() / 10).clamp(QUICKEST, SLOWEST);
        let unbegun = run.journal_bytes() == 0;
        let news = reason.filter(|reason| unbegun && self.told.as_ref() != Some(reason));
        self.told = news.clone().or(self.told.take());
        Ok(news)
    }

    /// Gives the job of an ended run a moment to leave the queue.
    pub fn wait_until_gone(&self, run: &RunDir) {
        let lingers = || Job::of(run).is_ok_and(|job| job.is_some_and(|job| !job.has_ended()));
        for _ in 0..8 {
            if !self.live || !lingers() {
                break;
            }
            std::thread::sleep(QUICKEST / 2);
        }
    }
}

/// Sessions on several login nodes may get here at once. Creating a file is atomic between them, where a lock is not.
fn end(run: &RunDir, job: Option<&Job>) -> Result<()> {
    let claim = run.file("ending");
    if age(&claim) > CLAIM_LASTS {
        let _ = fs::remove_file(&claim);
    }
    match File::create_new(&claim) {
        Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => return Ok(()),
        claimed => drop(claimed?),
    }
    let log = slurm::log(run);
    let state = job.map_or("is gone".into(), |job| format!("ended as {}", job.state));
    let detail = match log.lines().last() {
        Some(line) => format!("; its last words: {}", line.chars().take(300).collect::<String>()),
        None if job.is_some_and(|job| job.state == "FAILED") && run.journal_bytes() == 0 => {
            "; its node has to share this account's home".into()
        }
        None => String::new(),
    };
    let cause = slurm::ending_in_log(&log).unwrap_or_else(|| format!("the Slurm job {state}{detail}"));
    let ended = finalize::finalize(run, Some(cause));
    let _ = fs::remove_file(claim);
    ended
}
