//! What hosts are called in an archive, and after it is imported.

use anyhow::Result;
use sha2::{Digest, Sha256};

use crate::config::LOCAL;
use crate::text::brief;

/// Gives a host the same name in each archive of this workstation, so that their runs can be set side by side.
pub struct HostNames {
    /// It never leaves, as a host's name could otherwise be guessed from its digest.
    salt: String,
}

impl HostNames {
    pub fn new() -> Result<Self> {
        Ok(HostNames { salt: crate::home::secret("archive-salt")? })
    }

    pub fn leaving(&self, host: &str, is_imported: bool) -> String {
        if is_imported || host == LOCAL {
            return unmarked(host).to_owned();
        }
        format!("masked-{}", hex::encode(&Sha256::digest(format!("{} {host}", self.salt))[..4]))
    }
}

fn unmarked(name: &str) -> &str {
    name.split_once(" (imported").map_or(name, |(name, _)| name)
}

/// So that no host or batch is taken for one of this workstation's, or of another sender's.
pub fn marked(name: &str, store: &str) -> String {
    format!("{} (imported from {store})", brief(unmarked(name), 100))
}
