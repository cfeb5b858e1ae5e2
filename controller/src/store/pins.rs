//! Keeps an output from being deleted between its arrival and the commit that names it, and a run while a command
//! waits for its results.
//!
//! Each process lists those digests and UUIDs in a file that it holds locked. Adding takes the folder's lock shared, and
//! deleting takes it alone.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::Result;
use tempfile::NamedTempFile;

use super::open_lock;
use crate::home;

/// Its outputs are pinned for as long as it lives.
pub struct Pins {
    dir: PathBuf,
    list: Mutex<Option<NamedTempFile>>,
}

fn open(dir: &Path) -> Result<File> {
    home::create_private(dir)?;
    Ok(open_lock(&dir.with_extension("lock"))?)
}

impl Pins {
    pub fn new(dir: PathBuf) -> Self {
        Pins { dir, list: Mutex::default() }
    }

    pub fn another(&self) -> Self {
        Pins::new(self.dir.clone())
    }

    pub fn add(&self, name: &str) -> Result<()> {
        // Where nothing can be locked, nothing is deleted either.
        let folder = open(&self.dir)?;
        let _ = folder.lock_shared();
        let mut list = self.list.lock().expect("no panic under this lock");
        let list = match &mut *list {
            Some(list) => list,
            None => {
                let list = list.insert(NamedTempFile::new_in(&self.dir)?);
                let _ = list.as_file().lock();
                list
            }
        };
        Ok(list.write_all(format!("{name}\n").as_bytes())?)
    }

    /// All that is pinned, by any process. Nothing more can be until the lock is dropped.
    pub fn freeze(&self) -> Result<(HashSet<String>, File)> {
        let lock = open(&self.dir)?;
        let mut pinned = HashSet::new();
        lock.lock()?;
        for entry in fs::read_dir(&self.dir)? {
            let path = entry?.path();
            let Ok(list) = File::open(&path) else { continue };
            match list.try_lock_shared() {
                Ok(()) => drop(fs::remove_file(path)),
                Err(_) => pinned.extend(std::io::read_to_string(list)?.lines().map(str::to_owned)),
            }
        }
        Ok((pinned, lock))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_output_is_pinned_until_whoever_added_it_is_done() {
        let locks = tempfile::tempdir().unwrap();
        let dir = locks.path().join("pins");
        let deleter = Pins::new(dir.clone());
        let adder = deleter.another();
        adder.add("abc").unwrap();
        fs::write(dir.join("of a killed process"), "def\n").unwrap();
        assert_eq!(deleter.freeze().unwrap().0, HashSet::from(["abc".to_owned()]));
        drop(adder);
        assert!(deleter.freeze().unwrap().0.is_empty());
        assert_eq!(fs::read_dir(dir).unwrap().count(), 0);
    }
}
