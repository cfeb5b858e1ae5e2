//! Reaching a host: SSH, the link to its agent, and following a run's journal into the store.

pub mod follow;
pub mod link;
pub mod ssh;
