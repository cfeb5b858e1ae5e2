//! The threads that send requests and time their replies. The first is the runner's own, and a light load uses no other.
//!
//! They are chosen by the number of streams and not by how busy they are, since a stream cannot move once it has begun,
//! and a thread that is found to be too busy has already spoiled some times.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::{Builder, Handle};
use tokio::task::AbortHandle;

/// One thread keeps up with this many streams of 1,000 tokens a second.
const STREAMS_PER_THREAD: usize = 64;
const MAX_THREADS: usize = 16;

pub struct Threads {
    started: Mutex<Vec<Arc<Thread>>>,
    limit: usize,
}

struct Thread {
    runtime: Handle,
    streams: AtomicUsize,
}

/// A stream that counts as its thread's, and is cancelled when this is dropped.
struct Stream {
    thread: Arc<Thread>,
    task: AbortHandle,
}

/// The CPU seconds that each thread had used at some moment.
pub struct CpuTimes(Vec<f64>);

impl Thread {
    fn new(runtime: Handle) -> Arc<Self> {
        Arc::new(Thread { runtime, streams: AtomicUsize::new(0) })
    }

    /// Starts one that lasts until the runner exits, so that its connections do too.
    fn start() -> Option<Arc<Self>> {
        let (give, take) = mpsc::channel();
        let work = move || {
            let runtime = Builder::new_current_thread().enable_all().build().ok()?;
            give.send(runtime.handle().clone()).ok()?;
            runtime.block_on(std::future::pending::<Option<()>>())
        };
        std::thread::Builder::new().name("streams".into()).spawn(work).ok()?;
        take.recv().ok().map(Thread::new)
    }

    fn streams(&self) -> usize {
        self.streams.load(Ordering::Relaxed)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.task.abort();
        self.thread.streams.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Threads {
    /// `own` is the runtime of the runner's own thread. There will be no more threads than the CPUs that it may use.
    pub fn new(own: Handle) -> Self {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        Threads { started: Mutex::new(vec![Thread::new(own)]), limit: cpus.min(MAX_THREADS) }
    }

    fn started(&self) -> MutexGuard<'_, Vec<Arc<Thread>>> {
        self.started.lock().expect("no panic under this lock")
    }

    /// The first thread that has room, or a new one, or else the one with the fewest streams.
    fn choose(&self) -> Arc<Thread> {
        let mut started = self.started();
        if let Some(thread) = started.iter().find(|thread| thread.streams() < STREAMS_PER_THREAD) {
            return thread.clone();
        }
        if started.len() < self.limit {
            // If the host allows no more threads, the others take the stream.
            started.extend(Thread::start());
        }
        started.iter().min_by_key(|thread| thread.streams()).expect("the runner's own is there").clone()
    }

    /// Runs a stream to its end on one of the threads.
    pub async fn run<T: Send + 'static>(&self, stream: impl Future<Output = T> + Send + 'static) -> T {
        let thread = self.choose();
        let task = thread.runtime.spawn(stream);
        thread.streams.fetch_add(1, Ordering::Relaxed);
        let _stream = Stream { thread, task: task.abort_handle() };
        task.await.expect("a stream does not panic")
    }

    pub async fn cpu_times(&self) -> CpuTimes {
        let threads = self.started().clone();
        let mut times = Vec::new();
        for thread in threads {
            let time = thread.runtime.spawn(async { clock_gettime(ClockId::ThreadCPUTime) });
            let time = time.await.expect("reading a clock does not panic");
            times.push(Duration::try_from(time).unwrap_or_default().as_secs_f64());
        }
        CpuTimes(times)
    }
}

impl CpuTimes {
    /// The most CPU seconds that any one thread has used since then.
    pub fn busiest_since(&self, before: &CpuTimes) -> f64 {
        let used_s = |(index, now): (usize, &f64)| now - before.0.get(index).unwrap_or(&0.0);
        self.0.iter().enumerate().map(used_s).fold(0.0, f64::max)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use futures_util::future::join_all;
    use tokio::sync::{Barrier, oneshot};

    use super::*;

    fn at_most(limit: usize) -> Threads {
        Threads { limit, ..Threads::new(Handle::current()) }
    }

    /// Runs so many streams at once, and gives how many each thread had, the most first.
    async fn shares(threads: &Threads, streams: usize) -> Vec<usize> {
        let all_have_begun = Arc::new(Barrier::new(streams));
        let stream = |_| {
            let all_have_begun = all_have_begun.clone();
            threads.run(async move {
                all_have_begun.wait().await;
                std::thread::current().id()
            })
        };
        let mut counts = HashMap::new();
        for thread in join_all((0..streams).map(stream)).await {
            *counts.entry(thread).or_insert(0) += 1;
        }
        let mut shares: Vec<usize> = counts.into_values().collect();
        shares.sort_by(|a, b| b.cmp(a));
        shares
    }

    #[tokio::test(flavor = "current_thread")]
    async fn streams_fill_one_thread_after_another_and_are_shared_evenly_at_the_limit() {
        let threads = at_most(3);
        assert_eq!(shares(&threads, 64).await, [64]);
        assert_eq!(threads.started().len(), 1);
        assert_eq!(shares(&threads, 100).await, [64, 36]);
        assert_eq!(shares(&threads, 600).await, [200; 3]);
        assert_eq!(shares(&threads, 64).await, [64]);
        assert_eq!(shares(&at_most(1), 600).await, [600]);
    }

    #[tokio::test(flavor = "current_thread")]
    async fn a_stream_that_nobody_waits_for_is_ended_on_whichever_thread_has_it() {
        let threads = at_most(2);
        let (held, dropped): (Vec<_>, Vec<_>) = (0..100).map(|_| oneshot::channel::<()>()).unzip();
        let endless = |held| {
            threads.run(async move {
                let _held = held;
                std::future::pending::<()>().await
            })
        };
        let all = join_all(held.into_iter().map(endless));
        assert!(tokio::time::timeout(Duration::from_millis(20), all).await.is_err());
        assert!(join_all(dropped).await.iter().all(Result::is_err));
        assert!(threads.started().iter().all(|thread| thread.streams() == 0));
    }

    #[test]
    fn the_busiest_thread_may_be_one_that_has_only_just_started() {
        let before = CpuTimes(vec![10.0, 3.0]);
        assert_eq!(CpuTimes(vec![11.0, 5.0, 1.5]).busiest_since(&before), 2.0);
        assert_eq!(CpuTimes(vec![11.0, 5.0, 4.0]).busiest_since(&before), 4.0);
    }
}
