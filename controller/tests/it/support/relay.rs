//! A loopback TCP relay: the network between a workstation and a host, with the faults that networks do.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, mpsc};
use std::thread;
use std::time::{Duration, Instant};

/// Pieces of up to 64 KiB on their way in one direction, beyond which the sender is held back.
const IN_FLIGHT: usize = 1024;

#[derive(Default)]
struct State {
    closed: bool,
    stalled: bool,
    delay: Duration,
    /// Bytes after which a connection is closed, and bytes a second, in each direction.
    budget: Option<usize>,
    rate: Option<usize>,
    connections: usize,
    open: Vec<TcpStream>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    resumed: Condvar,
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

pub struct Relay {
    pub port: u16,
    shared: Arc<Shared>,
}

impl Relay {
    pub fn to(target: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let relay = Relay { port: listener.local_addr().unwrap().port(), shared: Arc::default() };
        let shared = relay.shared.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten().take_while(|_| !shared.state().closed) {
                shared.state().connections += 1;
                let Ok(far) = TcpStream::connect((Ipv4Addr::LOCALHOST, target)) else { continue };
                let copy = |stream: &TcpStream| stream.try_clone().unwrap();
                shared.state().open.extend([copy(&near), copy(&far)]);
                forward(copy(&near), copy(&far), shared.clone());
                forward(far, near, shared.clone());
            }
        });
        relay
    }

    /// How many have been made so far.
    pub fn connections(&self) -> usize {
        self.shared.state().connections
    }

    /// Closes the open connections. New ones work.
    pub fn cut(&self) {
        for stream in self.shared.state().open.drain(..) {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }

    /// Passes nothing on and closes nothing, as when a cable is pulled.
    pub fn stall(&self) {
        self.shared.state().stalled = true;
    }

    pub fn resume(&self) {
        self.shared.state().stalled = false;
        self.shared.resumed.notify_all();
    }

    pub fn cut_each_after(&self, bytes: usize) {
        self.shared.state().budget = Some(bytes);
    }

    pub fn limit_rate(&self, bytes_a_second: Option<usize>) {
        self.shared.state().rate = bytes_a_second;
    }

    /// Adds latency in each direction, without limiting the rate.
    pub fn delay(&self, one_way: Duration) {
        self.shared.state().delay = one_way;
    }
}

fn forward(mut from: TcpStream, mut to: TcpStream, shared: Arc<Shared>) {
    let (sender, receiver) = mpsc::sync_channel(IN_FLIGHT);
    thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        loop {
            let len = from.read(&mut buffer).unwrap_or(0);
            if sender.send((Instant::now(), buffer[..len].to_vec())).is_err() || len == 0 {
                return;
            }
        }
    });
    thread::spawn(move || {
        let _ = to.set_nodelay(true);
        let mut passed = 0;
        for (arrived, bytes) in receiver {
            let State { delay, budget, rate, .. } =
                *shared.resumed.wait_while(shared.state(), |state| state.stalled).unwrap();
            thread::sleep(delay.saturating_sub(arrived.elapsed()));
            thread::sleep(Duration::from_secs_f64(rate.map_or(0.0, |rate| bytes.len() as f64 / rate as f64)));
            passed += bytes.len();
            if budget.is_some_and(|budget| passed > budget) || to.write_all(&bytes).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Write);
    });
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.shared.state().closed = true;
        self.cut();
        self.resume();
        // Wakes the thread that accepts, so that it sees the flag.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}
