//! What several judged runs say together.

pub mod bisection;
pub mod combine;
pub mod identity;
