//! Reaching a host: SSH, the link to its agent, and following a run's journal into the store.

mod connection;
pub mod follow;
pub mod link;
pub mod ssh;
