//! A run from its launch to its verdict. The commands and the daemon's pages share these steps.

pub mod attend;
pub mod baselines;
pub mod catch_up;
pub mod consent;
mod host_prompts;
mod latest;
pub mod placement;
pub mod reported;
pub mod results;
pub mod revisions;
pub mod served;
pub mod start;
