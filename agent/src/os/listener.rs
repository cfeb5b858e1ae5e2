//! Ports: finding a free one, and proving who listens on it.

use std::net::{self, Ipv4Addr, TcpListener, ToSocketAddrs, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use anyhow::{Context, Result, ensure};
use procfs::net::TcpState;
use reqwest::Url;
use rustix::net::AddressFamily;

use super::ours::Ours;
use super::tree::{self, ProcessId, Table};
use super::{sock_diag, tool};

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
                    format!(
                        "port {port} is already in use; free it, or use {{{{port}}}} and drop `port` to get a free one"
                    )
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
    pub(super) inode: u64,
    pub uid: u32,
    pub address: net::SocketAddr,
}

impl Socket {
    fn is_open_in(&self, process: ProcessId) -> bool {
        tree::open_files(process.pid).unwrap_or_default().contains(&format!("socket:[{}]", self.inode))
    }

    /// The control group that it was made in. The kernel tells anyone that, through `ss`, since Linux 5.9.
    pub fn cgroup(&self) -> Option<String> {
        let filter = format!("sport = :{}", self.address.port());
        let listed =
            tool::run(&["ss", "--listening", "--tcp", "--numeric", "--extended", "--cgroup", &filter], tool::QUICK);
        let inode = format!("ino:{}", self.inode);
        let line = listed.ok()?.lines().find(|line| line.split_whitespace().any(|word| word == inode))?.to_owned();
        line.split_whitespace().find_map(|word| word.strip_prefix("cgroup:")).map(str::to_owned)
    }

    pub fn owners(&self) -> Vec<ProcessId> {
        Table::read().all().filter(|&process| self.is_open_in(process)).collect()
    }
}

/// Every socket that listens on the port, on any address. `SO_REUSEPORT` allows several.
pub fn sockets(port: u16) -> Vec<Socket> {
    let from_proc = |family| {
        let entries = if family == AddressFamily::INET { procfs::net::tcp() } else { procfs::net::tcp6() };
        let listening = entries.into_iter().flatten().filter(|entry| entry.state == TcpState::Listen);
        listening.map(|entry| Socket { inode: entry.inode, uid: entry.uid, address: entry.local_address }).collect()
    };
    let of = |family| sock_diag::listening(family).unwrap_or_else(|_| from_proc(family));
    [AddressFamily::INET, AddressFamily::INET6]
        .into_iter()
        .flat_map(of)
        .filter(|socket| socket.address.port() == port)
        .collect()
}

pub fn is_open_to_the_network(port: u16) -> bool {
    sockets(port).iter().any(|socket| !socket.address.ip().to_canonical().is_loopback())
}

/// The `host:port` of a server's URL.
pub fn address_of(url: &str) -> Option<String> {
    let url = Url::parse(url).ok()?;
    Some(format!("{}:{}", url.host_str()?, url.port_or_known_default()?))
}

/// The addresses of this machine that a URL leads to. An address is this machine's if a socket can be bound to it.
pub fn own_addresses(url: &str) -> Vec<net::SocketAddr> {
    let addresses = address_of(url).and_then(|address| address.to_socket_addrs().ok());
    addresses.into_iter().flatten().filter(|address| UdpSocket::bind((address.ip(), 0)).is_ok()).collect()
}

/// The sockets that a request to the URL would reach; nothing if it names another machine.
pub fn behind(url: &str) -> Option<Vec<Socket>> {
    let addresses = own_addresses(url);
    let reached = |socket: &Socket| {
        let bound = socket.address.ip().to_canonical();
        bound.is_unspecified() || addresses.iter().any(|named| named.ip() == bound || named.ip().is_unspecified())
    };
    Some(sockets(addresses.first()?.port()).into_iter().filter(reached).collect())
}

/// Gives the inodes of the port's sockets. Those in `proven` need no second proof.
pub fn prove_ours(port: u16, ours: &[Ours], proven: Vec<u64>) -> Result<Vec<u64>> {
    let sockets = sockets(port);
    ensure!(!sockets.is_empty(), "nothing on this host listens on port {port}");
    if sockets.iter().all(|socket| proven.contains(&socket.inode)) {
        return Ok(proven);
    }
    let table = Table::read();
    let is_ours = |socket: &Socket| {
        ours.iter().any(|ours| match ours {
            Ours::Tree(root) => table.family(*root).into_iter().any(|process| socket.is_open_in(process)),
            Ours::Group(_) => socket.cgroup().is_some_and(|group| ours.has_group(&group)),
            // A container's processes are often root's, whose descriptors cannot be read. Where the kernel does not
            // name the group either, a port that was free when the container started has to do.
            Ours::Container(_) => match &socket.owners()[..] {
                [] => socket.cgroup().is_none_or(|group| ours.has_group(&group)),
                owners => owners.iter().any(|owner| ours.has_process(owner.pid)),
            },
        })
    };
    ensure!(
        sockets.iter().all(is_ours),
        "port {port} has a listener that this run did not start, so replies may not be this server's"
    );
    Ok(sockets.iter().map(|socket| socket.inode).collect())
}
