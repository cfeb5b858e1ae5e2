//! Whether requests wait for a server, and when it last sent them a byte. Pages such as `/metrics` do not count, as a
//! server whose engine hangs still gives those.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::{Duration, Instant};

pub struct Traffic {
    began: Instant,
    waiting: AtomicU32,
    /// Milliseconds from `began` to the last byte.
    heard_ms: AtomicU64,
}

/// A request counts as waiting until this is dropped.
pub struct Waiting<'a>(&'a Traffic);

/// Whether a chunk has only spaces, or a stream's comment. A server's front sends those whatever its engine does.
pub fn is_a_keep_alive(chunk: &[u8]) -> bool {
    let text = chunk.trim_ascii();
    text.is_empty() || (text.starts_with(b":") && !text.contains(&b'\n') && text.len() < chunk.len())
}

impl Default for Traffic {
    fn default() -> Self {
        Traffic { began: Instant::now(), waiting: AtomicU32::new(0), heard_ms: AtomicU64::new(0) }
    }
}

impl Traffic {
    pub fn wait(&self) -> Waiting<'_> {
        self.waiting.fetch_add(1, Ordering::Relaxed);
        Waiting(self)
    }

    pub(super) fn hear(&self) {
        let now_ms = self.began.elapsed().as_millis() as u64;
        // Every thread comes here for every token, and a write would take the cache line from the others.
        if self.heard_ms.load(Ordering::Relaxed) < now_ms {
            self.heard_ms.store(now_ms, Ordering::Relaxed);
        }
    }

    pub fn has_waiting_requests(&self) -> bool {
        self.waiting.load(Ordering::Relaxed) > 0
    }

    pub fn since_the_last_byte(&self) -> Duration {
        self.began.elapsed().saturating_sub(Duration::from_millis(self.heard_ms.load(Ordering::Relaxed)))
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(1, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn pings_are_no_bytes_of_a_reply() {
        let is_one = |chunk: &str| super::is_a_keep_alive(chunk.as_bytes());
        assert!([": ping\n\n", ": ping - 12:00\r\n\r\n", "\n", " "].into_iter().all(is_one));
        assert!(![": ping\n\ndata: {}\n\n", "data: {}\n\n", ":1}"].into_iter().any(is_one));
    }
}
