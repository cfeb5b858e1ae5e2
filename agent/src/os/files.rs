//! Small JSON files that other processes read while they are being replaced.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::fs::OFlags;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The visible files of a folder by name; none if it is not there.
pub fn entries(dir: &Path) -> Vec<PathBuf> {
    let listed = fs::read_dir(dir).into_iter().flatten().flatten();
    let visible = listed.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut paths: Vec<PathBuf> = visible.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// Opens a file for reading. Anything but a plain file counts as not found, since opening a FIFO would wait for ever.
pub fn open_plain(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::new(io::ErrorKind::NotFound, "it is no plain file"));
    }
    Ok(file)
}

pub fn read_plain(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open_plain(path)?.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Whether something else, such as a FIFO, has taken a file's place.
pub fn is_displaced(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|facts| !facts.is_file())
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = read_plain(path).with_context(|| format!("cannot read {}", path.display()))?;
    serde_json::from_slice(&bytes).with_context(|| format!("cannot read {}", path.display()))
}

/// The files of a folder that do not hold a `T`.
pub fn damaged<T: DeserializeOwned>(dir: &Path) -> Vec<PathBuf> {
    // One that is removed between the listing and the reading is not damaged.
    entries(dir).into_iter().filter(|path| read_json::<T>(path).is_err() && path.exists()).collect()
}

/// Replaces a file at once, so that no reader sees half of it.
pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    replace(path, value, false)
}

/// As [`write_json`], for what must survive a power cut.
pub fn write_json_synced(path: &Path, value: &impl Serialize) -> Result<()> {
    replace(path, value, true)
}

fn replace(path: &Path, value: &impl Serialize, synced: bool) -> Result<()> {
    let write = || -> Result<()> {
        let dir = path.parent().context("no folder")?;
        let mut draft = tempfile::NamedTempFile::new_in(dir)?;
        draft.write_all(&serde_json::to_vec(value)?)?;
        if synced {
            draft.as_file().sync_all()?;
        }
        draft.persist(path)?;
        if synced {
            sync_dir(dir)?;
        }
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

pub fn sync_dir(dir: &Path) -> io::Result<()> {
    File::open(dir)?.sync_all()
}

pub fn free_bytes(path: &Path) -> Option<u64> {
    rustix::fs::statvfs(path).ok().map(|fs| fs.f_bavail * fs.f_frsize)
}

/// The time since a file was last written, or zero if that is unknown.
pub fn age(path: &Path) -> Duration {
    let modified = fs::metadata(path).and_then(|facts| facts.modified());
    modified.ok().and_then(|at| at.elapsed().ok()).unwrap_or_default()
}
