//! Long waits that a test can shorten.

use std::time::Duration;

/// Holds a factor, such as `0.2`. The controller and the agent each read their own.
pub const SCALE_VARIABLE: &str = "VALCTL_WAIT_SCALE";

/// Shortens a wait by `scale`, which is that variable's value. A wait never becomes longer.
pub fn scaled(wait: Duration, scale: Option<&str>) -> Duration {
    let factor = scale.and_then(|text| text.parse().ok()).filter(|factor| (0.01..1.0).contains(factor));
    factor.map_or(wait, |factor| wait.mul_f64(factor))
}
