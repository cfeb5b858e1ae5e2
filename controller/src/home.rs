//! Where valctl keeps its config and its data on the workstation.

use std::fs;
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub fn user_home() -> String {
    std::env::home_dir().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn expand_tilde(path: &str) -> PathBuf {
    path.strip_prefix("~/").map_or_else(|| path.into(), |rest| Path::new(&user_home()).join(rest))
}

fn folder(xdg: &str, below_home: &str) -> PathBuf {
    let set = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let dir = set("VALCTL_HOME")
        .unwrap_or_else(|| set(xdg).unwrap_or_else(|| Path::new(&user_home()).join(below_home)).join("valctl"));
    std::path::absolute(&dir).unwrap_or(dir)
}

pub fn config_file() -> PathBuf {
    folder("XDG_CONFIG_HOME", ".config").join("config.toml")
}

pub fn data() -> PathBuf {
    folder("XDG_DATA_HOME", ".local/share")
}

pub fn create_private(dir: &Path) -> Result<()> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(dir)
        .with_context(|| format!("cannot create {}", dir.display()))
}

/// A random word that is kept in a private file of this name. Deleting the file renews it.
pub fn secret(name: &str) -> Result<String> {
    let path = data().join(name);
    let stored = fs::read_to_string(&path).unwrap_or_default();
    let known = stored.trim();
    if known.len() >= 32 && known.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return Ok(known.to_owned());
    }
    let secret = uuid::Uuid::new_v4().simple().to_string();
    let mut file = tempfile::NamedTempFile::new_in(data())?;
    writeln!(file, "{secret}")?;
    file.persist(path)?;
    Ok(secret)
}
