//! Ports: finding a free one, and proving who listens on it.

use std::net::{self, Ipv4Addr, TcpListener, ToSocketAddrs, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use anyhow::{Context, Result, bail, ensure};
use procfs::net::TcpState;
use reqwest::Url;
use rustix::net::AddressFamily;

use super::ours::Ours;
use super::sock_diag;
pub use super::sock_diag::Socket;
use super::tree::{self, ProcessId, Table};

/// Below Linux's ephemeral range, so no outgoing connection takes the port while a model loads.
const PORTS: std::ops::Range<u16> = 20000..30000;

/// Keeps every other valctl run on this machine off the port until dropped.
pub struct Reservation {
    pub port: u16,
    _lock: UnixListener,
}

impl Reservation {
    pub fn new(fixed: Option<u16>) -> Result<Self> {
        let Some(port) = fixed else { return Self::of_a_free_port() };
        match Self::of(port) {
            Some(reserved) if sockets(port).is_empty() => Ok(reserved),
            _ => bail!("port {port} is already in use; free it, or use {{{{port}}}} and drop `port` to get a free one"),
        }
    }

    fn of_a_free_port() -> Result<Self> {
        let is_free = |held: &Self| TcpListener::bind((Ipv4Addr::LOCALHOST, held.port)).is_ok();
        (0..1000).filter_map(|_| Self::of(fastrand::u16(PORTS))).find(is_free).context("no port is free")
    }

    /// Takes the port's lock: an abstract socket, which all accounts share and which ends with its process.
    fn of(port: u16) -> Option<Self> {
        let name = SocketAddr::from_abstract_name(format!("valctl-port-{port}")).ok()?;
        Some(Reservation { port, _lock: UnixListener::bind_addr(&name).ok()? })
    }
}

impl Socket {
    fn is_open_in(&self, process: ProcessId) -> bool {
        tree::open_files(process.pid).unwrap_or_default().contains(&format!("socket:[{}]", self.inode))
    }

    /// The path of the control group that the socket was made in, if the kernel says. It tells any account. The path
    /// is empty for a group that cannot be seen from here.
    pub fn cgroup(&self) -> Option<String> {
        let id = self.cgroup_id?;
        let root = procfs::mounts().ok()?.into_iter().find(|mount| mount.fs_vfstype == "cgroup2")?.fs_file;
        // A group's id is the inode of its folder.
        let entries = walkdir::WalkDir::new(&root).into_iter().filter_entry(|entry| entry.file_type().is_dir());
        for folder in entries.flatten() {
            if folder.metadata().is_ok_and(|facts| facts.ino() == id) {
                return Some(format!("/{}", folder.path().strip_prefix(&root).ok()?.display()));
            }
        }
        Some(String::new())
    }

    pub fn owners(&self) -> Vec<ProcessId> {
        Table::read().all().filter(|&process| self.is_open_in(process)).collect()
    }
}

/// The listening sockets as `/proc` has them, for a kernel without sock_diag.
fn listening_in_proc(family: AddressFamily) -> Vec<Socket> {
    let entries = if family == AddressFamily::INET { procfs::net::tcp() } else { procfs::net::tcp6() };
    let listening = entries.into_iter().flatten().filter(|entry| entry.state == TcpState::Listen);
    listening
        .map(|entry| Socket { inode: entry.inode, uid: entry.uid, address: entry.local_address, cgroup_id: None })
        .collect()
}

/// Every socket that listens on the port, on any address. `SO_REUSEPORT` allows several.
fn sockets(port: u16) -> Vec<Socket> {
    let mut sockets = Vec::new();
    for family in [AddressFamily::INET, AddressFamily::INET6] {
        sockets.extend(sock_diag::listening(family).unwrap_or_else(|_| listening_in_proc(family)));
    }
    sockets.retain(|socket| socket.address.port() == port);
    sockets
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

/// Fails unless every socket on the port is ours, and gives their inodes. Those in `proven` need no second proof.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listener_is_in_the_control_group_of_the_process_that_made_it() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let found = sockets(listener.local_addr().unwrap().port()).remove(0);
        let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap();
        // A host without the unified hierarchy names no group.
        if let Some(group) = found.cgroup() {
            assert!(groups.lines().any(|line| line == format!("0::{group}")), "{group} is not in {groups}");
        }
    }
}
