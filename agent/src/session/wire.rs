//! A session's frames, sent no faster than the controller takes them.
//!
//! SSH's own window would do that, but sshd holds whatever the window allows and the link cannot take yet, and copies
//! all of it each time that grows. A window wide enough for a distant host cost a near one 5 s of CPU.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use valctl_proto::frame::{self, CHUNK};
use valctl_proto::message::{GREETING, LEAST_ALLOWANCE, Reply, Request};

pub struct Wire {
    input: File,
    output: File,
    /// Requests that came while acknowledgements were being read.
    heard: VecDeque<(Request, Vec<u8>)>,
    unacknowledged: usize,
    allowance: usize,
}

impl Wire {
    pub fn open() -> io::Result<Self> {
        let (input, output) = (io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?);
        let (input, mut output) = (File::from(input), File::from(output));
        write!(output, "\n{GREETING}\n")?;
        Ok(Wire { input, output, heard: VecDeque::new(), unacknowledged: 0, allowance: LEAST_ALLOWANCE })
    }

    fn listen(&mut self) -> io::Result<()> {
        match frame::read(&mut self.input)? {
            (Request::Ack { bytes, allowance }, _) => {
                (self.unacknowledged, self.allowance) = (self.unacknowledged.saturating_sub(bytes), allowance);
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
        frame::write(&mut self.output, reply, body)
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
