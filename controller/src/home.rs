//! Where valctl keeps its config and its data on the workstation.

use std::fs;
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
