//! A person at a real pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};

use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use super::wait::poll;
use super::workstation::shown;
use super::{Outcome, wait_until};

pub struct Terminal {
    shown: String,
    child: Child,
    master: File,
    screen: Vec<u8>,
    /// How much of `screen` earlier calls of `expect` have passed over.
    seen: usize,
}

impl Terminal {
    pub(super) fn start(mut command: Command) -> Self {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        tcsetwinsize(&master, Winsize { ws_row: 50, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        rustix::fs::fcntl_setfl(&master, OFlags::NONBLOCK).unwrap();
        let name = ptsname(&master, Vec::new()).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let slave = || rustix::fs::open(&name, flags, Mode::empty()).unwrap();
        let child = command.env("TERM", "xterm").stdin(slave()).stdout(slave()).stderr(slave()).spawn().unwrap();
        Terminal { shown: shown(&command), child, master: master.into(), screen: Vec::new(), seen: 0 }
    }

    /// Takes in what has been printed, and gives the exit code if that was all.
    fn look(&mut self) -> Option<Option<i32>> {
        let ended = self.child.try_wait().unwrap();
        // Reading ends in an error, both when there is nothing yet and when the other side has closed.
        let _ = self.master.read_to_end(&mut self.screen);
        ended.map(|status| status.code())
    }

    fn outcome(&self, code: Option<i32>) -> Outcome {
        Outcome::new(self.shown.clone(), code, self.screen.clone(), &[])
    }

    /// Waits for `text` to appear after whatever was last expected.
    #[track_caller]
    pub fn expect(mut self, text: &str) -> Self {
        let found = poll(|| {
            let ended = self.look().is_some();
            let found = memchr::memmem::find(&self.screen[self.seen..], text.as_bytes());
            (ended || found.is_some()).then_some(found)
        });
        let Some(at) = found.flatten() else { panic!("expected {text:?}, but {}", self.outcome(None)) };
        self.seen += at + text.len();
        self
    }

    /// `\n` is Enter, `\x03` is Ctrl-C and `\x04` ends the input.
    pub fn press(mut self, keys: &str) -> Self {
        self.master.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Sees the command to its end, typing `keys` each time it asks, if it ever does.
    #[track_caller]
    pub fn answer_if_asked(mut self, question: &str, keys: &str) -> Outcome {
        poll(|| {
            let ended = self.look();
            if ended.is_none() && self.screen[self.seen..].ends_with(question.as_bytes()) {
                self.seen = self.screen.len();
                let _ = self.master.write_all(keys.as_bytes());
            }
            ended
        });
        self.finish()
    }

    /// Keeps reading meanwhile, as a command whose terminal is not read comes to a halt.
    #[track_caller]
    pub fn until(mut self, what: &str, mut holds: impl FnMut() -> bool) -> Self {
        let held = poll(|| self.look().map(|_| holds()).or_else(|| holds().then_some(true)));
        assert!(held == Some(true), "waited in vain for {what}: {}", self.outcome(None));
        self
    }

    /// Types once the terminal has stopped echoing, which a person is too slow to get ahead of.
    #[track_caller]
    pub fn press_unseen(self, keys: &str) -> Self {
        wait_until("echo to be off", || !tcgetattr(&self.master).unwrap().local_modes.contains(LocalModes::ECHO));
        self.press(keys)
    }

    /// Both streams are in the outcome's `stdout`.
    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        let Some(code) = poll(|| self.look()) else { panic!("a hang: {}", self.outcome(None)) };
        self.outcome(code)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
