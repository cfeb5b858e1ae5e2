//! Framing on a link: two little-endian `u32` lengths, a JSON message, and raw bytes.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

pub const PREFIX: usize = 8;
pub const MAX_MESSAGE: usize = 64 << 20;
pub const MAX_BODY: usize = 16 << 20;
/// The size in which files and journals are sent.
pub const CHUNK: usize = 1 << 20;

/// The lengths of the message and of the body that follow `prefix`.
pub fn lengths(prefix: [u8; PREFIX]) -> io::Result<(usize, usize)> {
    let both = u64::from_le_bytes(prefix);
    within_limits(both as u32 as usize, (both >> 32) as usize)
}

fn within_limits(message: usize, body: usize) -> io::Result<(usize, usize)> {
    if message > MAX_MESSAGE || body > MAX_BODY {
        let limit = format!("a frame of {message} + {body} bytes is over the limit of {MAX_MESSAGE} + {MAX_BODY}");
        return Err(io::Error::new(io::ErrorKind::InvalidData, limit));
    }
    Ok((message, body))
}

/// Everything of a frame but its body.
pub fn head(message: &impl Serialize, body_len: usize) -> io::Result<Vec<u8>> {
    let mut head = vec![0; PREFIX];
    serde_json::to_writer(&mut head, message)?;
    let (message_len, body_len) = within_limits(head.len() - PREFIX, body_len)?;
    head[..PREFIX].copy_from_slice(&(message_len as u64 | (body_len as u64) << 32).to_le_bytes());
    Ok(head)
}

pub fn write(to: &mut impl Write, message: &impl Serialize, body: &[u8]) -> io::Result<()> {
    to.write_all(&head(message, body.len())?)?;
    to.write_all(body)?;
    to.flush()
}

pub fn read<T: DeserializeOwned>(from: &mut impl Read) -> io::Result<(T, Vec<u8>)> {
    let mut prefix = [0; PREFIX];
    from.read_exact(&mut prefix)?;
    let (message_len, body_len) = lengths(prefix)?;
    let mut message = vec![0; message_len];
    let mut body = vec![0; body_len];
    from.read_exact(&mut message)?;
    from.read_exact(&mut body)?;
    Ok((serde_json::from_slice(&message)?, body))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(200))]

        #[test]
        fn frames_come_back_whole_wherever_the_stream_is_split(
            sent in vec((any::<String>(), vec(any::<u8>(), 0..300)), 1..5),
            at in any::<Index>(),
        ) {
            let mut wire = Vec::new();
            for (text, body) in &sent {
                write(&mut wire, text, body).unwrap();
            }
            let (front, back) = wire.split_at(at.index(wire.len() + 1));
            let mut stream = front.chain(back);
            for frame in &sent {
                prop_assert_eq!(&read::<String>(&mut stream).unwrap(), frame);
            }
            prop_assert_eq!(read::<String>(&mut stream).unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
        }
    }

    #[test]
    fn an_absurd_length_is_refused_before_anything_is_allocated() {
        assert!(
            read::<String>(&mut &b"Welcome to the GPU box"[..]).unwrap_err().to_string().contains("over the limit")
        );
    }
}
