//! Files named by their SHA-256, with the extension that their content has so that any viewer opens them.

use std::fs::{self, File};
use std::io::{self, BufRead, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};
use tempfile::{NamedTempFile, TempDir};
use valctl_proto::event::is_sha256;

use super::open_lock;
use super::pins::Pins;
use crate::home;

#[derive(Clone)]
pub struct Artifacts {
    dir: PathBuf,
    pub(super) pins: Arc<Pins>,
}

impl Artifacts {
    pub(super) fn new(store: &Path) -> Self {
        Artifacts { dir: store.join("artifacts"), pins: Arc::new(Pins::new(store.join("locks/pins"))) }
    }

    /// The same files. Those that it adds can be deleted once it is dropped, and not only when this process ends.
    pub fn for_one_job(&self) -> Self {
        Artifacts { dir: self.dir.clone(), pins: Arc::new(self.pins.another()) }
    }

    /// Every file with its digest.
    pub(super) fn all(&self) -> impl Iterator<Item = (String, PathBuf)> {
        let files = walkdir::WalkDir::new(&self.dir).min_depth(2).max_depth(2).into_iter().flatten();
        files.filter_map(|file| {
            let sha256 = file.path().file_stem()?.to_str().filter(|stem| is_sha256(stem))?;
            file.path().parent()?.ends_with(&sha256[..2]).then(|| (sha256.to_owned(), file.path().to_owned()))
        })
    }

    pub fn find(&self, sha256: &str) -> Option<PathBuf> {
        let stem = is_sha256(sha256).then(|| self.dir.join(&sha256[..2]).join(sha256))?;
        let mut paths = valctl_proto::file_type::STORED.iter().map(|known| stem.with_extension(known.extension));
        paths.find(|path| path.exists())
    }

    /// As [`Self::find`], unless the file no longer holds what its name says.
    pub fn find_intact(&self, sha256: &str) -> Option<PathBuf> {
        self.find(sha256).filter(|path| is_intact(path))
    }

    /// Removes what processes that were killed had begun to receive. It does nothing while another is receiving.
    pub(super) fn sweep(&self) {
        let Some(_alone) = self.receiving_lock().ok().filter(|lock| lock.try_lock().is_ok()) else { return };
        for entry in fs::read_dir(&self.dir).into_iter().flatten().flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(b".tmp") {
                let _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
            }
        }
    }

    /// Where a stored path is now, as the store may have moved since.
    pub fn relocate(&self, path: &Path) -> PathBuf {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        self.dir.join(name.get(..2).unwrap_or_default()).join(&*name)
    }

    fn receiving_lock(&self) -> io::Result<File> {
        open_lock(&self.dir.with_file_name("locks").join("receiving"))
    }

    fn keep_sweepers_away(&self) -> Result<File> {
        home::create_private(&self.dir)?;
        let receiving = self.receiving_lock()?;
        // Where files cannot be locked, nobody can sweep either.
        let _ = receiving.lock_shared();
        Ok(receiving)
    }

    /// A folder on the store's disk, which is swept up if this process is killed. Keep both while it is in use.
    pub fn scratch(&self) -> Result<(TempDir, File)> {
        let lock = self.keep_sweepers_away()?;
        Ok((TempDir::new_in(&self.dir)?, lock))
    }

    pub fn receive(&self) -> Result<Incoming> {
        Ok(Incoming {
            _receiving: self.keep_sweepers_away()?,
            pins: self.pins.clone(),
            dir: self.dir.clone(),
            file: NamedTempFile::new_in(&self.dir)?,
            hasher: Sha256::new(),
            head: Vec::new(),
            size: 0,
        })
    }

    pub fn import(&self, path: &Path) -> Result<String> {
        let mut incoming = self.receive()?;
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        io::copy(&mut io::BufReader::with_capacity(1 << 20, file), &mut incoming)?;
        incoming.keep()
    }
}

pub fn digest_of(path: &Path) -> io::Result<String> {
    let mut file = io::BufReader::with_capacity(256 << 10, File::open(path)?);
    let mut hasher = Sha256::new();
    while let piece @ [_, ..] = file.fill_buf()? {
        hasher.update(piece);
        let len = piece.len();
        file.consume(len);
    }
    Ok(hex::encode(hasher.finalize()))
}

/// Whether a file of the store is there, and holds what its name says.
pub fn is_intact(path: &Path) -> bool {
    digest_of(path).is_ok_and(|digest| path.file_stem().is_some_and(|name| *name == *digest))
}

/// A file on its way in. It gets its name only when it is whole and on disk.
pub struct Incoming {
    dir: PathBuf,
    pins: Arc<Pins>,
    file: NamedTempFile,
    hasher: Sha256,
    head: Vec<u8>,
    pub size: u64,
    /// Keeps [`Artifacts::sweep`] away.
    _receiving: File,
}

impl Write for Incoming {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.as_file().write_all(bytes)?;
        self.hasher.update(bytes);
        self.head.extend(bytes.iter().take(valctl_media::HEAD - self.head.len()));
        self.size += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Incoming {
    pub fn sha256(&self) -> String {
        hex::encode(self.hasher.clone().finalize())
    }

    pub fn keep(self) -> Result<String> {
        let sha256 = self.sha256();
        let dir = self.dir.join(&sha256[..2]);
        let path = dir.join(&sha256).with_extension(valctl_media::extension(&self.head));
        self.pins.add(&sha256)?;
        if !is_intact(&path) {
            home::create_private(&dir)?;
            self.file.as_file().set_permissions(fs::Permissions::from_mode(0o444))?;
            self.file.as_file().sync_all()?;
            self.file.persist(path)?;
            [&dir, &self.dir].into_iter().try_for_each(|dir| File::open(dir)?.sync_all())?;
        }
        Ok(sha256)
    }
}
