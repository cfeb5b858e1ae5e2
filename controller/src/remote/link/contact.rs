//! A link for one run, which is made again when it breaks.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use valctl_proto::message::{Reply, Request};

use super::{ConnectMode, Link, Lost};
use crate::config::Host;
use crate::remote::ssh::Denied;
use crate::terminal::say;

const FIRST_RETRY: Duration = Duration::from_millis(200);
const SLOWEST_RETRY: Duration = Duration::from_secs(10);
/// A link that lasted this long was sound, even if no record came over it.
const STEADY: Duration = Duration::from_secs(60);
/// Time spent asleep does not count.
const GIVE_UP: Duration = Duration::from_secs(24 * 3600);

pub struct Contact {
    pub host: Host,
    pub link: Option<Link>,
    pub outages: Outages,
    run: i64,
    connected_at: Instant,
    pause: Duration,
    /// When the first of the links broke that have brought nothing since.
    failing_since: Option<Instant>,
}

/// Why each run that cannot be reached cannot, for whoever shows runs while others follow them.
#[derive(Clone, Default)]
pub struct Outages(Arc<Mutex<HashMap<i64, String>>>);

impl Outages {
    pub fn set(&self, run: i64, cause: Option<&anyhow::Error>) {
        let mut causes = self.0.lock().expect("no panic under this lock");
        match cause {
            Some(cause) => causes.insert(run, format!("{cause:#}")),
            None => causes.remove(&run),
        };
    }

    pub fn of(&self, run: i64) -> Option<String> {
        self.0.lock().expect("no panic under this lock").get(&run).cloned()
    }
}

impl Contact {
    pub fn new(host: Host, run: i64, link: Option<Link>) -> Self {
        Contact {
            host,
            link,
            outages: Outages::default(),
            run,
            connected_at: Instant::now(),
            pause: FIRST_RETRY,
            failing_since: None,
        }
    }

    pub async fn open(&mut self, mode: ConnectMode) -> Result<&mut Link> {
        Ok(match &mut self.link {
            Some(link) => link,
            none => {
                let opened = Link::open(&self.host, mode).await;
                self.outages.set(self.run, opened.as_ref().err());
                none.insert(opened?)
            }
        })
    }

    /// Sends a request that is safe to repeat, reconnecting if the link breaks.
    pub async fn tell(&mut self, request: impl Fn() -> Request) -> Result<Reply> {
        loop {
            match self.open(ConnectMode::Attended).await?.call(request()).await {
                Ok(reply) => return Ok(reply),
                Err(error) => self.reconnect(error).await?,
            }
        }
    }

    /// Only progress shortens the pause again. A link that connects and breaks at once is thus tried less and less
    /// often.
    pub fn note_headway(&mut self) {
        self.pause = FIRST_RETRY;
        self.failing_since = None;
    }

    /// Gives `cause` back unless it is a broken link.
    pub async fn reconnect(&mut self, cause: anyhow::Error) -> Result<()> {
        if !cause.is::<Lost>() {
            return Err(cause);
        }
        if self.connected_at.elapsed() > STEADY {
            self.note_headway();
        }
        self.link = None;
        self.outages.set(self.run, Some(&cause));
        let run = self.run;
        let since = *self.failing_since.get_or_insert_with(Instant::now);
        let mut error = cause;
        say(&format!("run {run}: disconnected from {}; reconnecting", self.host.name));
        while !error.is::<Denied>() && since.elapsed() < GIVE_UP {
            tracing::debug!("{error:#}");
            tokio::time::sleep(self.pause).await;
            self.pause = (self.pause * 3 / 2).min(SLOWEST_RETRY);
            let Err(another) = self.open(ConnectMode::Unattended).await else {
                say(&format!("run {run}: reconnected"));
                self.connected_at = Instant::now();
                return Ok(());
            };
            error = another;
        }
        Err(error.context(format!("disconnected from run {run}; pick it up with `valctl attach {run}`")))
    }
}
