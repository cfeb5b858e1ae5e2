//! Results and hosts, laid out for a terminal or for another program.

pub mod host;
pub mod run;
