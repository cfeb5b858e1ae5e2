//! Gathers the body of a reply, in memory or in a file.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Deref;
use std::path::PathBuf;

use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use valctl_proto::event::Failure;

use super::protocol;

/// A larger reply goes to a file as it arrives.
const IN_MEMORY: usize = 8 << 20;

/// Gathers a body. A large one is written out by another thread, so that the disk stays off the timed path.
pub struct Sink {
    scratch: PathBuf,
    held: Vec<u8>,
    spool: Option<Spool>,
}

/// A thread that writes what it is sent to a file without a name.
struct Spool {
    sender: mpsc::Sender<Vec<u8>>,
    writer: JoinHandle<io::Result<File>>,
}

impl Spool {
    fn start(scratch: PathBuf) -> Self {
        let (sender, mut receiver) = mpsc::channel::<Vec<u8>>(2);
        let writer = tokio::task::spawn_blocking(move || {
            let mut file = tempfile::tempfile_in(scratch)?;
            while let Some(piece) = receiver.blocking_recv() {
                file.write_all(&piece)?;
            }
            Ok(file)
        });
        Spool { sender, writer }
    }
}

impl Sink {
    pub fn new(scratch: PathBuf) -> Self {
        Sink { scratch, held: Vec::new(), spool: None }
    }

    pub async fn add(&mut self, bytes: &[u8]) {
        self.held.extend(bytes);
        if self.held.len() >= IN_MEMORY {
            let spool = self.spool.get_or_insert_with(|| Spool::start(self.scratch.clone()));
            // A writer that has failed says why when the sink is closed.
            let _ = spool.sender.send(std::mem::take(&mut self.held)).await;
        }
    }

    pub async fn close(self) -> Result<Body, Failure> {
        let Some(Spool { sender, writer }) = self.spool else { return Ok(Body::Held(self.held)) };
        let _ = sender.send(self.held).await;
        drop(sender);
        let file = writer.await.expect("writing a file does not panic");
        // SAFETY: the file has no name and no other descriptor, so nothing can change it under the map.
        #[allow(unsafe_code)]
        let mapped = file.and_then(|file| unsafe { memmap2::Mmap::map(&file) });
        mapped.map(Body::Spooled).map_err(|error| protocol(format!("the host cannot spool the reply: {error}")))
    }
}

pub enum Body {
    Held(Vec<u8>),
    Spooled(memmap2::Mmap),
}

impl Deref for Body {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Body::Held(bytes) => bytes,
            Body::Spooled(map) => map,
        }
    }
}
