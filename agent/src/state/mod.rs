//! What the agent keeps on the host's disk.

pub mod artifact;
pub mod journal;
pub mod layout;
pub mod queue;
