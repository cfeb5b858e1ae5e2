//! Outputs on the host, named by their content.

use std::io::{self, BufReader, Read, Write};

use sha2::{Digest, Sha256};
use valctl_proto::event::{Medium, Output};

use super::layout::RunDir;
use crate::os::files::sync_dir;

/// Reads `content` to its end and digests it, passing it on to `copy`.
pub fn digest<D: Digest>(mut hasher: D, content: impl Read, mut copy: impl Write) -> io::Result<(String, u64)> {
    let mut content = BufReader::with_capacity(256 << 10, content);
    let mut size = 0;
    loop {
        let piece = io::BufRead::fill_buf(&mut content)?;
        if piece.is_empty() {
            return Ok((hex::encode(hasher.finalize()), size));
        }
        hasher.update(piece);
        copy.write_all(piece)?;
        let len = piece.len();
        size += len as u64;
        io::BufRead::consume(&mut content, len);
    }
}

/// Stores an output durably, so that no event names a file that a power cut could lose.
pub fn store(run: &RunDir, medium: Medium, content: impl Read) -> io::Result<Output> {
    let dir = run.file("artifacts");
    let mut draft = tempfile::NamedTempFile::new_in(&dir)?;
    let (sha256, bytes) = digest(Sha256::new(), content, &mut draft)?;
    let path = run.artifact(&sha256);
    if !path.exists() {
        draft.as_file().sync_all()?;
        draft.persist(path)?;
    }
    sync_dir(&dir)?;
    Ok(Output { medium, bytes, sha256: Some(sha256), choice: None })
}
