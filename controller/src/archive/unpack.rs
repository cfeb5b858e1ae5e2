//! Unpacks someone else's archive and verifies its digests. A name in it is only ever a key, and never a path on disk.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use flate2::read::GzDecoder;
use serde::Deserialize;

use super::{FORMAT, MANIFEST, MAX_BYTES, MAX_FILES, MAX_TEXT_BYTES, Manifest};
use crate::store::digest_of;

pub struct Unpacked {
    pub manifest: Manifest,
    files: HashMap<String, PathBuf>,
}

fn read_text(name: &str, file: &Path) -> Result<String> {
    ensure!(file.metadata()?.len() <= MAX_TEXT_BYTES, "{name} is over the limit of {}", ByteSize(MAX_TEXT_BYTES));
    std::fs::read_to_string(file).with_context(|| format!("{name} is not text"))
}

impl Unpacked {
    pub fn new(archive: File, into: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let mut files = extract(archive, into)?;
        let text = read_text(MANIFEST, &files.remove(MANIFEST).with_context(|| format!("it has no {MANIFEST}"))?)?;
        let Version { format } = serde_json::from_str(&text).context(MANIFEST)?;
        ensure!(format == FORMAT, "it has format {format}, and this valctl reads format {FORMAT}; upgrade valctl");
        let unpacked = Unpacked { manifest: serde_json::from_str(&text).context(MANIFEST)?, files };
        if let Some(name) = unpacked.files.keys().find(|name| !unpacked.manifest.files.contains_key(*name)) {
            bail!("{name:?} is not in its manifest");
        }
        for (name, sha256) in &unpacked.manifest.files {
            ensure!(digest_of(unpacked.file(name)?)? == *sha256, "{name:?} does not match its digest");
        }
        Ok(unpacked)
    }

    pub fn file(&self, name: &str) -> Result<&Path> {
        Ok(self.files.get(name).with_context(|| format!("it lacks {name:?}"))?)
    }

    pub fn text(&self, name: &str) -> Result<String> {
        read_text(name, self.file(name)?)
    }
}

/// Some browsers take the gzip off a file as they download it.
fn decompressed(archive: File) -> io::Result<Box<dyn Read>> {
    const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
    let mut archive = BufReader::new(archive);
    if archive.fill_buf()?.starts_with(&GZIP_MAGIC) {
        return Ok(Box::new(GzDecoder::new(archive)));
    }
    Ok(Box::new(archive))
}

fn extract(archive: File, into: &Path) -> Result<HashMap<String, PathBuf>> {
    const DAMAGED: &str = "it is cut short, damaged, or no archive of `valctl export`";
    let mut archive = tar::Archive::new(decompressed(archive).context(DAMAGED)?);
    let disk = rustix::fs::statvfs(into)?;
    let mut files = HashMap::new();
    let mut bytes = 0u64;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    // Raw, so that no header can ask for memory by giving a long name.
    for (index, entry) in archive.entries()?.raw(true).enumerate() {
        let mut entry = entry.context(DAMAGED)?;
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let kind = entry.header().entry_type();
        bytes = bytes.saturating_add(entry.size());
        ensure!(index < MAX_FILES, "it has more than the limit of {MAX_FILES} files");
        ensure!(bytes <= MAX_BYTES, "it unpacks to more than the limit of {}", ByteSize(MAX_BYTES));
        ensure!(
            bytes <= free / 2,
            "it needs twice its unpacked size on the store's disk, which has {} free",
            ByteSize(free)
        );
        ensure!(!name.starts_with('/') && name.split('/').all(|part| part != ".."), "{name:?} points outside it");
        if kind.is_dir() {
            continue;
        }
        ensure!(kind.is_file(), "{name:?} is no plain file");
        let path = into.join(index.to_string());
        io::copy(&mut entry, &mut File::create(&path)?).context(DAMAGED)?;
        ensure!(files.insert(name.trim_start_matches("./").to_owned(), path).is_none(), "it has {name:?} twice");
    }
    // The checksum of the whole comes after tar's padding.
    io::copy(&mut archive.into_inner().take(1 << 20), &mut io::sink()).context(DAMAGED)?;
    Ok(files)
}
