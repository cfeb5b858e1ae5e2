//! Results and hosts, laid out for a terminal or for another program.

pub mod csv;
pub mod host;
pub mod junit;
pub mod run;
