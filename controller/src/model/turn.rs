//! The figures of a case's conversations at one of their turns.

use serde::{Deserialize, Serialize};

use super::Figures;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TurnResult {
    /// It counts from 1.
    pub turn: u32,
    pub succeeded: u64,
    pub failed: u64,
    pub metrics: Figures,
}

/// The ratios of one turn's figures to the baseline's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TurnComparison {
    pub turn: u32,
    /// The replies that were sent with the same history as the baseline's, and how many of those are the same.
    pub compared: usize,
    pub identical: usize,
    pub metrics: Figures,
}
