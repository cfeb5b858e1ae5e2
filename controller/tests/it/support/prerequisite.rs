//! What a test may need and a machine may lack. Such a test says that it did not run, and fails in CI.

use std::io::Write;
use std::path::{Path, PathBuf};

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the package is in a workspace")
}

pub fn lacking(what: &str) {
    let message = format!("NOT RUN: {} needs {what}\n", std::thread::current().name().unwrap_or("a test"));
    assert!(std::env::var("CI").as_deref() != Ok("true"), "{message}");
    // The print macros are captured, and shown only for a test that fails.
    std::io::stderr().write_all(message.as_bytes()).unwrap();
}

pub fn is_root() -> bool {
    let root = rustix::process::geteuid().is_root();
    if !root {
        lacking("root");
    }
    root
}

/// Each is a name on the PATH, or an absolute path.
pub fn has_programs(programs: &[&str]) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_missing = |program: &&str| !std::env::split_paths(&path).any(|dir| dir.join(program).is_file());
    let missing: Vec<&str> = programs.iter().copied().filter(is_missing).collect();
    if !missing.is_empty() {
        lacking(&missing.join(", "));
    }
    missing.is_empty()
}

/// The folder of reference pictures and their scores, which lies beside the repository.
pub fn vectors() -> Option<PathBuf> {
    let found = repository().join("../shared/vectors").canonicalize().ok();
    if found.is_none() {
        lacking("the reference vectors in ../shared/vectors");
    }
    found
}

fn made_by(script: &str, variable: &str) -> Option<PathBuf> {
    let found = std::env::var_os(variable).map(|path| repository().join(path));
    if found.is_none() {
        lacking(&format!("{variable} to name what is written by {script}"));
    }
    found
}

pub fn lpips_weights() -> Option<PathBuf> {
    made_by("scripts/lpips_test_weights.py", "VALCTL_TEST_LPIPS_WEIGHTS")
}

pub fn engines() -> Option<PathBuf> {
    made_by("scripts/install-engines", "VALCTL_TEST_ENGINES")
}

pub fn release_archive() -> Option<PathBuf> {
    made_by("scripts/release", "VALCTL_TEST_ARCHIVE")
}
