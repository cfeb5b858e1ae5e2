//! Which variant wins by one figure.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What a check calls the ranking.
pub const RANKING: &str = "ranking";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ranking {
    pub by: String,
    pub case: String,
    /// The plan's first variant, which gains are measured against.
    pub first: String,
    /// There is none until the run has finished, or if every variant is out.
    pub winner: Option<String>,
    /// The other leaders that the interval cannot tell from the winner.
    pub tied: Vec<String>,
    /// The winner's command, as a line for a shell.
    pub command: Option<String>,
    /// The metric of the rows' `quality`: the first that a `[[compare]]` limits on outputs.
    pub quality: Option<String>,
    /// The best first: the leaders, then the others, then those that are out.
    pub rows: Vec<RankRow>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RankRow {
    pub variant: String,
    /// Its row of the matrix.
    pub settings: indexmap::IndexMap<String, Value>,
    /// The mean over its fresh rounds or, without any, the figure of the first round.
    pub value: Option<f64>,
    /// How many fresh rounds it had.
    pub rounds: usize,
    /// Its figure over the first variant's in those rounds, and the 95% interval of that.
    pub ratio: Option<f64>,
    pub interval: Option<[f64; 2]>,
    /// Why it cannot win.
    pub out: Option<String>,
    pub vram_peak_mib: Option<f64>,
    pub quality: Option<f64>,
}

impl Ranking {
    pub fn row(&self, variant: &str) -> Option<&RankRow> {
        self.rows.iter().find(|row| row.variant == variant)
    }
}
