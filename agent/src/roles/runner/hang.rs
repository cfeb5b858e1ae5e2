//! Tells a server that hangs from one that is slow, so that a hang does not cost a `timeout` for each request.

use std::convert::Infallible;
use std::sync::OnceLock;
use std::time::Duration;

use tokio::sync::Notify;
use valctl_proto::event::{Activity, Event, Failure, FailureKind, Identity};
use valctl_proto::job::Case;

use super::{Runner, Start, blocking};
use crate::gpu;
use crate::os::clock::seconds;
use crate::os::family::Work;
use crate::os::tool;
use crate::workloads::{self, Client, Inputs, SampleRequest};

/// A server is looked at once in each window. Windows are counted, so that time in which the host slept is left out.
const WINDOW: Duration = Duration::from_secs(5);
/// A silence is told after 30 s, and an idle server is given up after a minute.
const WINDOWS_TO_TELL: u32 = 6;
const WINDOWS_TO_GIVE_UP: u32 = 12;
/// A tiny request has failed sooner if the server does nothing about it.
const IDLE_WINDOWS_OF_A_TINY_REQUEST: u32 = 2;
/// A server that only answers valctl's polls uses less than this.
const IDLE_CORES: f64 = 0.03;
/// One that reads or downloads its weights moves more than this.
const IDLE_BYTES_PER_S: f64 = 1e6;

/// Why a server was given up, once it has been.
#[derive(Default)]
pub struct Hang {
    failure: OnceLock<Failure>,
    declared: Notify,
}

impl Hang {
    pub fn failure(&self) -> Option<Failure> {
        self.failure.get().cloned()
    }

    /// Returns when the server is given up.
    pub async fn wait(&self) -> Failure {
        loop {
            let declared = self.declared.notified();
            if let Some(failure) = self.failure() {
                return failure;
            }
            declared.await;
        }
    }

    fn declare(&self, message: String) {
        let _ = self.failure.set(Failure::new(FailureKind::Hang, format!("hung: {message}")));
        self.declared.notify_waiters();
    }
}

/// Waits for one window, and says what the server did in it.
async fn next_window(run: &'static Runner) -> Activity {
    let from_us = run.now_us();
    let (_, before) = blocking(|| run.host.look()).await;
    tokio::time::sleep(tool::scaled(WINDOW)).await;
    blocking(move || {
        let (processes, after) = run.host.look();
        let has_no_accelerator = || !processes.iter().any(|process| gpu::may_use_an_accelerator(process.pid));
        let gpu_has_worked = run.sampler().has_worked_since(from_us).or_else(|| has_no_accelerator().then_some(false));
        let Some((before, after)) = before.zip(after) else { return Activity::Unknown };
        activity(before, after, seconds(run.now_us() - from_us), gpu_has_worked)
    })
    .await
}

fn activity(before: Work, after: Work, window_s: f64, gpu_has_worked: Option<bool>) -> Activity {
    let cores = (after.cpu_s - before.cpu_s) / window_s;
    let bytes_per_s = after.io_bytes.saturating_sub(before.io_bytes) as f64 / window_s;
    if before.has_a_stopped_process && after.has_a_stopped_process {
        // The others may spin as they wait for it.
        Activity::Stopped
    } else if cores >= IDLE_CORES || bytes_per_s >= IDLE_BYTES_PER_S || gpu_has_worked == Some(true) {
        Activity::Busy
    } else if gpu_has_worked.is_none() {
        Activity::Unknown
    } else {
        Activity::Idle
    }
}

fn does_nothing(activity: Activity) -> bool {
    matches!(activity, Activity::Idle | Activity::Stopped)
}

/// Looks after one server while one case is sent to it.
#[derive(Clone, Copy)]
pub(super) struct HangWatch<'a> {
    pub run: &'static Runner,
    pub start: Start,
    pub case: &'a Case,
    pub client: &'a Client,
    pub identity: &'a Identity,
    pub hang: &'a Hang,
    /// A server that valctl did not start may be a gateway, which is idle while another machine works.
    pub may_be_a_gateway: bool,
}

impl HangWatch<'_> {
    /// Watches until it is dropped.
    pub async fn watch(self) -> Infallible {
        let traffic = &self.client.traffic;
        let window = tool::scaled(WINDOW);
        let mut silent_windows = 0;
        let mut idle_windows = 0;
        while self.hang.failure().is_none() {
            let activity = next_window(self.run).await;
            if traffic.since_the_last_byte() < window {
                silent_windows = 0;
                idle_windows = 0;
                continue;
            }
            if !traffic.has_waiting_requests() {
                continue;
            }
            silent_windows += 1;
            idle_windows = if does_nothing(activity) { idle_windows + 1 } else { 0 };
            if silent_windows == WINDOWS_TO_TELL {
                let seconds = (window * silent_windows).as_secs_f64();
                self.run.journal.push(Event::Silence { variant: self.start.variant.name.clone(), seconds, activity });
            }
            if idle_windows < WINDOWS_TO_GIVE_UP {
                continue;
            }
            let needs_proof = self.may_be_a_gateway && activity == Activity::Idle;
            if !needs_proof || self.wait_for_a_tiny_request().await.is_some() {
                let silent_s = (window * silent_windows).as_secs_f64();
                self.hang.declare(format!("it sent no byte for {silent_s:.0} s, and {activity}"));
            }
            idle_windows = 0;
        }
        std::future::pending().await
    }

    /// Finds out whether a request that timed out was slow, or its server hangs.
    pub async fn look_into_a_timeout(self) {
        let others_are_answered = self.client.traffic.since_the_last_byte().as_secs_f64() < self.case.timeout_s / 2.0;
        if others_are_answered {
            return;
        }
        let waited = tokio::select! {
            waited = self.wait_for_a_tiny_request() => waited,
            _ = self.hang.wait() => None,
        };
        if let Some((waited, activity)) = waited {
            let waited_s = waited.as_secs_f64();
            self.hang.declare(format!(
                "a request timed out, one for a single token got no byte in {waited_s:.0} s, and it {activity}"
            ));
        }
    }

    /// Asks for one token. If no request gets a byte, gives how long it waited and what the server did. Only text has
    /// a tiny request, as one for a picture would wait behind the picture that is still being made.
    async fn wait_for_a_tiny_request(self) -> Option<(Duration, Activity)> {
        if !self.case.kind.spec().writes_tokens {
            return None;
        }
        let tiny = self.case.tiny();
        let workload = workloads::prepare(&tiny, Inputs::default(), self.client, self.identity).await.ok()?;
        let which = &SampleRequest::default();
        let silence = async {
            let window = tool::scaled(WINDOW);
            let mut idle_windows = 0;
            let mut windows = 0;
            loop {
                let activity = next_window(self.run).await;
                if self.client.traffic.since_the_last_byte() < window {
                    return None;
                }
                windows += 1;
                idle_windows = if does_nothing(activity) { idle_windows + 1 } else { 0 };
                if idle_windows == IDLE_WINDOWS_OF_A_TINY_REQUEST || windows == WINDOWS_TO_GIVE_UP {
                    return Some((window * windows, activity));
                }
            }
        };
        tokio::select! {
            _ = workload.send(self.client, which) => None,
            silence = silence => silence,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_idle_only_if_its_cpu_its_disk_and_its_gpu_are_known_to_be() {
        let of =
            |cpu_s, io_bytes, gpu| activity(Work::default(), Work { cpu_s, io_bytes, ..Work::default() }, 5.0, gpu);
        assert_eq!(of(0.1, 100_000, Some(false)), Activity::Idle);
        assert_eq!(of(0.1, 0, None), Activity::Unknown);
        assert_eq!([of(1.0, 0, None), of(0.0, 1 << 30, Some(false)), of(0.0, 0, Some(true))], [Activity::Busy; 3]);
        let stopped = |cpu_s| Work { cpu_s, has_a_stopped_process: true, ..Work::default() };
        assert_eq!(activity(stopped(0.0), stopped(5.0), 5.0, Some(true)), Activity::Stopped);
    }
}
