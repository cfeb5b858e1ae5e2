//! What the agent needs of Linux. Nothing here knows what a run is.

pub mod clock;
pub mod cpu;
pub mod family;
pub mod files;
pub mod handoff;
pub mod listener;
pub mod logind;
pub mod machine;
pub mod mask;
pub mod memory;
pub mod ours;
mod sock_diag;
pub mod stacks;
pub mod tool;
pub mod tree;
pub mod typed_secrets;
