//! What a matrix or a search can set of a case, beside its params.

pub const CONCURRENCY: &str = "concurrency";
pub const RATE: &str = "rate";
pub const REFERENCES: &str = "references";
pub const INPUT_TOKENS: &str = "input_tokens";
pub const OUTPUT_TOKENS: &str = "output_tokens";
pub const TURNS: &str = "turns";
pub const PREFIX_TOKENS: &str = "prefix_tokens";
pub const PAUSE: &str = "pause";
