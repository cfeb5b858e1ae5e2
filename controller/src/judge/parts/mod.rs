//! Judges each part of a run on its own: its builds, steps, variants and cases.

pub mod builds;
pub mod capacity;
pub mod cards;
pub mod case;
pub mod ceilings;
pub mod clients;
mod conformance;
mod incidents;
pub mod pins;
pub mod resumed;
pub mod step;
mod trends;
pub mod variant;
