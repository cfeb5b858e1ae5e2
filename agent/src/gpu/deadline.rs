//! Makes every call to a GPU's driver on a thread of its own, since a hung driver never returns from one.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use crate::os::clock::{Task, TaskResult};

const PATIENCE_S: u64 = 10;

/// Calls that were given up on and have not returned since. While there is one, no other is made.
static OVERDUE: AtomicU64 = AtomicU64::new(0);

static CALLS: LazyLock<mpsc::Sender<Task>> = LazyLock::new(|| {
    let (sender, calls) = mpsc::channel::<Task>();
    std::thread::spawn(move || {
        for call in calls {
            call();
        }
    });
    sender
});

#[derive(Debug)]
pub struct Silent;

impl std::error::Error for Silent {}

impl std::fmt::Display for Silent {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "the GPU driver gave no answer in {PATIENCE_S} s; its owner may have to reset it or reboot")
    }
}

pub fn is_silent() -> bool {
    OVERDUE.load(Ordering::Relaxed) > 0
}

pub fn ask<T: Send + 'static>(question: impl FnOnce() -> T + Send + 'static) -> Result<T, Silent> {
    if is_silent() {
        return Err(Silent);
    }
    let (answer, call) = TaskResult::of(question);
    let _ = CALLS.send(call);
    // It counts waits of one second, so that time in which this process was frozen does not count against the driver.
    if let Some(answer) = (0..PATIENCE_S).find_map(|_| answer.wait(Duration::from_secs(1))) {
        return Ok(answer);
    }
    OVERDUE.fetch_add(1, Ordering::Relaxed);
    let _ = CALLS.send(Box::new(|| _ = OVERDUE.fetch_sub(1, Ordering::Relaxed)));
    Err(Silent)
}
