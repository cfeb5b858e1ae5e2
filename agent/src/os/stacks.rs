//! Makes the processes of a hung server print where they are. It needs no debugger and no privilege, and it ends them.

use std::time::{Duration, Instant};

use procfs::process::Process;
use rustix::process::{Pid, Resource, Rlimit, Signal};

use super::tree::ProcessId;

/// With this variable, Python prints the stack of each thread on SIGABRT. Go does so unasked.
pub const VARIABLE: (&str, &str) = ("PYTHONFAULTHANDLER", "1");

const MAX_PROCESSES: usize = 16;
/// How long each process has to print, before the next one begins.
const PRINTING: Duration = Duration::from_millis(500);
/// A limit of 0 would not hold where cores are piped to a program. This one holds both there and for files.
const NO_CORE: Rlimit = Rlimit { current: Some(1), maximum: Some(1) };

fn catches_abort(process: ProcessId) -> bool {
    let status = Process::new(process.pid as i32).and_then(|process| process.status());
    status.is_ok_and(|status| status.sigcgt & (1 << (Signal::ABORT.as_raw() - 1)) != 0)
}

/// `processes` are ours, the oldest first.
pub fn print(processes: &[ProcessId]) {
    let able: Vec<ProcessId> = processes.iter().copied().filter(|&id| catches_abort(id)).take(MAX_PROCESSES).collect();
    // All are held still, or a parent would notice its child's end, and move on from where it hung.
    for process in &able {
        let _ = process.signal(Signal::STOP);
    }
    for process in able.iter().rev() {
        if let Some(pid) = Pid::from_raw(process.pid as i32) {
            let _ = rustix::process::prlimit(Some(pid), Resource::Core, NO_CORE);
        }
        let _ = process.signal(Signal::ABORT);
        let _ = process.signal(Signal::CONT);
        let since = Instant::now();
        while process.is_alive() && since.elapsed() < PRINTING {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
    // A process that is stopped would not hear SIGTERM.
    for process in processes {
        let _ = process.signal(Signal::CONT);
    }
}
