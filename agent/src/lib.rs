//! The part of valctl that runs on the GPU host. It collects facts; the workstation judges them.
//!
//! `ARCHITECTURE.md` says which module may import which.

mod containers;
mod demo;
mod gpu;
mod holders;
mod os;
mod roles;
mod software;
mod source;
mod state;
mod supervisor;
mod workloads;

use std::process::ExitCode;

pub use workloads::replay;

#[cfg(feature = "fuzz")]
pub mod parsers {
    pub use crate::state::journal::Reader;
    pub use crate::workloads::{sse, transcript, wav};
}

pub fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match roles::play(&args.iter().map(String::as_str).collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("valctl-agent: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Settings for a property test that tries the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
