//! A session's frames, sent no faster than the controller takes them.
//!
//! SSH's own window would do that, but sshd holds whatever the window allows and the link cannot take yet, and copies
//! all of it each time that grows. A window wide enough for a distant host costs a near one 5 s of CPU.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use valctl_proto::frame::{self, CHUNK};
use valctl_proto::message::{GREETING, HEARTBEAT, LEAST_ALLOWANCE, Reply, Request};

use crate::os::tool;

/// A session that takes longer over one piece of work, as on a disk that hangs, falls silent and is given up.
const MOST_BUSY: Duration = Duration::from_secs(600);

struct Output {
    file: File,
    /// Absent while the session waits for the controller.
    busy_since: Option<Instant>,
}

fn lock(output: &Mutex<Output>) -> MutexGuard<'_, Output> {
    output.lock().expect("no panic under this lock")
}

fn send_heartbeats(output: &Mutex<Output>) -> io::Result<()> {
    loop {
        std::thread::sleep(tool::scaled(HEARTBEAT));
        let mut output = lock(output);
        if output.busy_since.is_none_or(|since| since.elapsed() < MOST_BUSY) {
            frame::write(&mut output.file, &Reply::Alive, &[])?;
        }
    }
}

pub struct Wire {
    input: File,
    output: Arc<Mutex<Output>>,
    /// Requests that came while acknowledgements were being read.
    heard: VecDeque<(Request, Vec<u8>)>,
    unacknowledged: usize,
    allowance: usize,
}

impl Wire {
    pub fn open() -> io::Result<Self> {
        let input = io::stdin().as_fd().try_clone_to_owned()?;
        let output = io::stdout().as_fd().try_clone_to_owned()?;
        let input = File::from(input);
        let mut output = File::from(output);
        write!(output, "\n{GREETING}\n")?;
        let output = Arc::new(Mutex::new(Output { file: output, busy_since: None }));
        let beating = output.clone();
        std::thread::spawn(move || send_heartbeats(&beating));
        Ok(Wire { input, output, heard: VecDeque::new(), unacknowledged: 0, allowance: LEAST_ALLOWANCE })
    }

    fn listen(&mut self) -> io::Result<()> {
        lock(&self.output).busy_since = None;
        let heard = frame::read(&mut self.input)?;
        lock(&self.output).busy_since = Some(Instant::now());
        match heard {
            (Request::Ack { bytes, allowance }, _) => {
                self.unacknowledged = self.unacknowledged.saturating_sub(bytes);
                self.allowance = allowance;
            }
            request => self.heard.push_back(request),
        }
        Ok(())
    }

    pub fn receive(&mut self) -> io::Result<(Request, Vec<u8>)> {
        loop {
            match self.heard.pop_front() {
                Some(request) => return Ok(request),
                None => self.listen()?,
            }
        }
    }

    /// Waits up to `pause` for the controller, and says whether a request is there to be received.
    pub fn has_request(&mut self, pause: Duration) -> Result<bool> {
        lock(&self.output).busy_since = Some(Instant::now());
        let mut pause = Timespec::try_from(pause)?;
        while self.heard.is_empty() && poll(&mut [PollFd::new(&self.input, PollFlags::IN)], Some(&pause))? > 0 {
            self.listen()?;
            pause = Timespec::default();
        }
        Ok(!self.heard.is_empty())
    }

    pub fn send(&mut self, reply: &Reply, body: &[u8]) -> io::Result<()> {
        while !body.is_empty() && self.unacknowledged >= self.allowance {
            self.listen()?;
        }
        self.unacknowledged += body.len();
        frame::write(&mut lock(&self.output).file, reply, body)
    }

    /// Sends a file in chunks, each with the reply that `head` gives for whether it is the last.
    pub fn send_file(&mut self, mut file: impl Read, head: impl Fn(bool) -> Reply) -> io::Result<()> {
        let mut chunk = Vec::with_capacity(CHUNK);
        loop {
            chunk.clear();
            let last = (&mut file).take(CHUNK as u64).read_to_end(&mut chunk)? < CHUNK;
            self.send(&head(last), &chunk)?;
            if last {
                return Ok(());
            }
        }
    }
}
