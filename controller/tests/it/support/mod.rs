//! What the tests stand on: a workstation, hosts, a terminal and a link that can be made to fail.

pub mod browser;
mod disk;
mod evidence;
mod git;
mod guest;
mod host;
mod local;
mod omni;
mod outcome;
pub mod pages;
mod plan;
mod prerequisite;
pub mod proxy;
mod relay;
mod resident;
mod terminal;
mod wait;
mod workstation;

pub use disk::SmallDisk;
pub use evidence::{StoredRecord, StoredRun, has_a_sample};
pub use git::Repository;
pub use guest::Guest;
pub use host::{TestHost, free_port, keygen, on_each_supervisor};
pub use omni::{case_of, content_of, faults_of, omni_case, omni_plan, sample_of};
pub use outcome::{Exit, Json, Outcome};
pub use plan::{SERVER, TEAPOT, plan, shipped_plan};
pub use prerequisite::{corpus, engines, lpips_weights, needs_programs, release_archive, repository, vectors};
pub use relay::Relay;
pub use resident::{QUESTION, Resident};
pub use wait::{poll_for, wait_for, wait_until};
pub use workstation::{Running, Workstation};
