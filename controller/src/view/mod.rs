//! Results and hosts, laid out for people and for other programs.
//!
//! A view is a list of [`Block`]s, whose tables all come from [`tables`]. The terminal, Markdown and HTML each render
//! those blocks.

pub mod bisection;
mod block;
pub mod conformance;
pub mod csv;
pub mod first_request;
pub mod host;
pub mod junit;
mod live_trends;
mod markdown;
pub mod page;
pub mod progress;
pub mod ranking;
pub mod recorded;
pub mod replies;
pub mod report;
pub mod samples;
pub mod speed;
pub mod status;
pub mod summary;
pub mod tables;
pub mod terminal;
mod turns;

pub use block::Block;
