//! Waits on conditions, so that no test sleeps and hopes.

use std::cell::Cell;
use std::time::{Duration, Instant};

thread_local! {
    /// Only a hang reaches this, even on a busy machine. Each test has a thread, and so a value, of its own.
    static PATIENCE: Cell<Duration> = const { Cell::new(Duration::from_secs(90)) };
}

pub(super) fn patience() -> Duration {
    PATIENCE.get()
}

/// Gives every later wait of this test that long.
pub(super) fn set_patience(patience: Duration) {
    PATIENCE.set(patience);
}

/// Polls until there is a value, or gives nothing once the test's patience is spent.
pub fn poll<T>(look: impl FnMut() -> Option<T>) -> Option<T> {
    poll_for(patience(), look)
}

pub fn poll_for<T>(patience: Duration, mut look: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    while start.elapsed() < patience {
        if let Some(found) = look() {
            return Some(found);
        }
        std::thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(200)));
    }
    None
}

#[track_caller]
pub fn wait_for<T>(what: &str, look: impl FnMut() -> Option<T>) -> T {
    let Some(found) = poll(look) else { panic!("waited in vain for {what}") };
    found
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}
