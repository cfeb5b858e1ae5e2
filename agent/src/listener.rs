//! Ports: finding a free one, and proving who listens on it.

use std::net::{Ipv4Addr, TcpListener};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use anyhow::{Context, Result, ensure};
use procfs::net::TcpState;

use crate::tree::{self, ProcessId, Table};

/// Below Linux's ephemeral range, so no outgoing connection takes the port while a model loads.
const PORTS: std::ops::Range<u16> = 20000..30000;

/// Keeps every other valctl run on this machine off the port until dropped.
pub struct Reservation {
    pub port: u16,
    _lock: UnixListener,
}

impl Reservation {
    pub fn new(fixed: Option<u16>) -> Result<Self> {
        match fixed {
            Some(port) => {
                let reserved = Self::of(port).filter(|_| sockets(port).is_empty());
                reserved.with_context(|| {
                    format!("port {port} is already in use; free it, or drop `port` to get a free one")
                })
            }
            None => {
                let free = |&port: &u16| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
                (0..1000)
                    .filter_map(|_| Self::of(fastrand::u16(PORTS)))
                    .find(|held| free(&held.port))
                    .context("no port is free")
            }
        }
    }

    /// An abstract socket has the same reach as the port, across accounts, and goes with its process.
    fn of(port: u16) -> Option<Self> {
        let name = SocketAddr::from_abstract_name(format!("valctl-port-{port}")).ok()?;
        Some(Reservation { port, _lock: UnixListener::bind_addr(&name).ok()? })
    }
}

pub struct Socket {
    inode: u64,
    pub uid: u32,
}

impl Socket {
    fn is_open_in(&self, process: ProcessId) -> bool {
        tree::open_files(process.pid).unwrap_or_default().contains(&format!("socket:[{}]", self.inode))
    }

    pub fn owners(&self) -> Vec<ProcessId> {
        Table::read().all().filter(|&process| self.is_open_in(process)).collect()
    }
}

/// Every socket that listens on the port, on any address. `SO_REUSEPORT` allows several.
pub fn sockets(port: u16) -> Vec<Socket> {
    let entries = [procfs::net::tcp(), procfs::net::tcp6()].into_iter().flatten().flatten();
    let listening = entries.filter(|entry| entry.state == TcpState::Listen && entry.local_address.port() == port);
    listening.map(|entry| Socket { inode: entry.inode, uid: entry.uid }).collect()
}

pub fn prove_ours(port: u16, shim: ProcessId) -> Result<()> {
    let (sockets, family) = (sockets(port), Table::read().family(shim));
    ensure!(!sockets.is_empty(), "nothing on this host listens on port {port}");
    let ours = |socket: &Socket| family.iter().any(|&process| socket.is_open_in(process));
    ensure!(
        sockets.iter().all(ours),
        "port {port} has a listener that this run did not start, so replies may not be this server's"
    );
    Ok(())
}
