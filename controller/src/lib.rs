//! The `valctl` command. Its contract is the command line, the plan format and the JSON; this library has no other.
//!
//! `ARCHITECTURE.md` says which module may import which.

mod app;
mod archive;
mod cli;
mod config;
mod document;
mod error;
mod home;
mod judge;
mod measure;
mod model;
mod plan;
mod remote;
mod run;
mod store;
mod terminal;
mod text;
mod view;
mod web;

pub use cli::main;

/// Settings for a property test that tries the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
