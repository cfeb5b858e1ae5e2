//! A run's clock. All of its processes share it, and it keeps counting while the host sleeps.

use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Clock {
    origin_us: i64,
}

impl Clock {
    pub fn start() -> Self {
        Clock::reading(0)
    }

    /// A clock that reads `t_us` now: for a run that continues after a reboot, or on another machine.
    pub fn reading(t_us: u64) -> Self {
        Clock { origin_us: since_boot_us() - t_us as i64 }
    }

    pub fn now_us(self) -> u64 {
        (since_boot_us() - self.origin_us).max(0) as u64
    }
}

fn since_boot_us() -> i64 {
    let now = clock_gettime(ClockId::Boottime);
    now.tv_sec * 1_000_000 + now.tv_nsec / 1000
}

pub fn unix_seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or(Duration::ZERO).as_secs()
}

pub fn seconds(us: u64) -> f64 {
    us as f64 / 1e6
}

/// Polls `done` until it holds or `limit` has passed, and says which.
pub fn wait_until(limit: Duration, mut done: impl FnMut() -> bool) -> bool {
    let start = std::time::Instant::now();
    while !done() {
        if start.elapsed() >= limit {
            return false;
        }
        std::thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(1), Duration::from_millis(100)));
    }
    true
}

/// Work for another thread. Using one type for all of it keeps the agent's binary small.
pub type Task = Box<dyn FnOnce() + Send>;

/// What a task gives, once it has been run.
pub struct TaskResult<T> {
    value: Arc<Mutex<Option<T>>>,
    done: mpsc::Receiver<()>,
}

impl<T: Send + 'static> TaskResult<T> {
    pub fn of(work: impl FnOnce() -> T + Send + 'static) -> (Self, Task) {
        let value = Arc::new(Mutex::new(None));
        let (finished, done) = mpsc::channel();
        let slot = value.clone();
        let task = move || {
            let result = work();
            *slot.lock().expect("no panic under this lock") = Some(result);
            let _ = finished.send(());
        };
        (TaskResult { value, done }, Box::new(task))
    }

    pub fn wait(&self, limit: Duration) -> Option<T> {
        self.done.recv_timeout(limit).ok()?;
        self.value.lock().expect("no panic under this lock").take()
    }
}

/// What `work` gives, unless it takes longer than `limit`. It is then left to itself, as a thread cannot be stopped.
pub fn within<T: Send + 'static>(limit: Duration, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (outcome, task) = TaskResult::of(work);
    std::thread::spawn(task);
    outcome.wait(limit)
}
