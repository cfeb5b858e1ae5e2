//! Results and hosts, laid out for people and for other programs.
//!
//! A view is a list of [`Block`]s, which the terminal, Markdown and HTML each render.

pub mod bisection;
mod block;
mod cases;
pub mod conformance;
pub mod csv;
pub mod first_request;
mod folding;
pub mod host;
pub mod junit;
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

/// How much of a run's results is shown.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// What answers the plan's question.
    Main,
    All,
}
