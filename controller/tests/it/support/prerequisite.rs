//! What a test may need and a machine may lack. Such a test is marked `
use std::path::{Path, PathBuf};

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the package is in a workspace")
}

#[track_caller]
pub fn needs_root() {
    assert!(rustix::process::geteuid().is_root(), "this test needs root");
}

/// Each is a name on the PATH, or an absolute path.
#[track_caller]
pub fn needs_programs(programs: &[&str]) {
    let path = std::env::var_os("PATH").unwrap_or_default();
    for program in programs {
        assert!(std::env::split_paths(&path).any(|dir| dir.join(program).is_file()), "this test needs {program}");
    }
}

/// The folder of reference pictures and their scores, which lies beside the repository.
pub fn vectors() -> PathBuf {
    repository().join("../shared/vectors").canonicalize().expect("this test needs ../shared/vectors")
}

/// The folder of sound and broken outputs, which lies beside the repository.
pub fn corpus() -> PathBuf {
    repository().join("../shared/corpus").canonicalize().expect("this test needs ../shared/corpus")
}

#[track_caller]
pub fn made_by(script: &str, variable: &str) -> PathBuf {
    let Some(path) = std::env::var_os(variable) else {
        panic!("this test needs {variable} to name what `{script}` writes")
    };
    repository().join(path)
}

pub fn lpips_weights() -> PathBuf {
    made_by("scripts/lpips_test_weights.py", "VALCTL_TEST_LPIPS_WEIGHTS")
}

pub fn engines() -> PathBuf {
    made_by("scripts/install-engines", "VALCTL_TEST_ENGINES")
}

pub fn release_archive() -> PathBuf {
    made_by("scripts/release", "VALCTL_TEST_ARCHIVE")
}
