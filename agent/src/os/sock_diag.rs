//! Asks the kernel for its listening TCP sockets, as sock_diag(7) describes.
//!
//! Reading /proc/net/tcp walks the table of all connections, which takes milliseconds even when it is empty.

use std::io;
use std::net::{IpAddr, SocketAddr};

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLMSG_DONE: u16 = 3;
/// `NLM_F_REQUEST` and `NLM_F_DUMP`.
const DUMP: u16 = 0x301;
const IPPROTO_TCP: u8 = 6;
const TCP_LISTEN: u32 = 10;
/// The size of a `nlmsghdr`.
const HEADER: usize = 16;
/// The size of an `inet_diag_msg`, which its attributes follow.
const MESSAGE: usize = 72;
const INET_DIAG_CGROUP_ID: u16 = 21;

pub struct Socket {
    pub(super) inode: u64,
    pub uid: u32,
    pub address: SocketAddr,
    /// The id of the control group that the socket was made in. Older kernels do not give it.
    pub(super) cgroup_id: Option<u64>,
}

/// A `nlmsghdr` and an `inet_diag_req_v2` that names no one socket.
fn request(family: AddressFamily) -> [u8; 72] {
    let mut request = [0; 72];
    request[..4].copy_from_slice(&72u32.to_ne_bytes());
    request[4..6].copy_from_slice(&SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    request[6..8].copy_from_slice(&DUMP.to_ne_bytes());
    request[HEADER..HEADER + 2].copy_from_slice(&[family.as_raw() as u8, IPPROTO_TCP]);
    request[HEADER + 4..HEADER + 8].copy_from_slice(&(1u32 << TCP_LISTEN).to_ne_bytes());
    request
}

fn field<const SIZE: usize>(bytes: &[u8], at: usize) -> io::Result<[u8; SIZE]> {
    bytes.get(at..).and_then(|rest| rest.first_chunk().copied()).ok_or(io::ErrorKind::InvalidData.into())
}

/// Finds the control group's id among a message's attributes. Each has its size, its type and then its value.
fn cgroup_id(mut attributes: &[u8]) -> Option<u64> {
    loop {
        let size = usize::from(u16::from_ne_bytes(field(attributes, 0).ok()?));
        if u16::from_ne_bytes(field(attributes, 2).ok()?) == INET_DIAG_CGROUP_ID {
            return Some(u64::from_ne_bytes(field(attributes, 4).ok()?));
        }
        attributes = attributes.get(size.max(4).next_multiple_of(4)..)?;
    }
}

/// Reads an `inet_diag_msg` and its attributes.
fn parse(family: AddressFamily, body: &[u8]) -> io::Result<Socket> {
    let ip = if family == AddressFamily::INET {
        IpAddr::from(field::<4>(body, 8)?)
    } else {
        IpAddr::from(field::<16>(body, 8)?)
    };
    Ok(Socket {
        address: SocketAddr::new(ip, u16::from_be_bytes(field(body, 4)?)),
        uid: u32::from_ne_bytes(field(body, 64)?),
        inode: u32::from_ne_bytes(field(body, 68)?).into(),
        cgroup_id: body.get(MESSAGE..).and_then(cgroup_id),
    })
}

/// The listening sockets of a family. This fails where the kernel lacks the interface, as under gVisor and WSL 1.
pub fn listening(family: AddressFamily) -> io::Result<Vec<Socket>> {
    let socket =
        net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, Some(netlink::SOCK_DIAG))?;
    net::send(&socket, &request(family), SendFlags::empty())?;
    let mut found = Vec::new();
    let mut buffer = [0; 32 << 10];
    loop {
        let (size, _) = net::recv(&socket, &mut buffer, RecvFlags::DONTWAIT)?;
        let mut messages = &buffer[..size];
        while !messages.is_empty() {
            let size = u32::from_ne_bytes(field(messages, 0)?) as usize;
            let body = messages.get(HEADER..size).ok_or(io::ErrorKind::InvalidData)?;
            match u16::from_ne_bytes(field(messages, 4)?) {
                SOCK_DIAG_BY_FAMILY => found.push(parse(family, body)?),
                NLMSG_DONE if field(body, 0)? == [0; 4] => return Ok(found),
                _ => return Err(io::ErrorKind::Unsupported.into()),
            }
            messages = messages.get(size.next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listener_is_found_as_proc_lists_it() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let theirs = procfs::net::tcp().unwrap().into_iter().find(|entry| entry.local_address == address).unwrap();
        let ours = listening(AddressFamily::INET).unwrap().into_iter().find(|found| found.address == address).unwrap();
        assert_eq!((ours.inode, ours.uid), (theirs.inode, theirs.uid));
    }
}
