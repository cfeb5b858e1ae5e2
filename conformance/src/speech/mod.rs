//! The tests for servers that speak. Speech is sampled, so they go by its length.

pub mod isolation;
pub mod length;
pub mod streaming;

use valctl_proto::conformance::Question;
use valctl_proto::job::Kind;
use valctl_proto::metric;

use crate::conclusion::{Judged, undecided};
use crate::{Asker, Exchange};

/// The second has four times the words of the first.
pub const TEXTS: [&str; 2] = [
    "The boat left the harbour early.",
    "The farmer walked to the market before dinner, and bought some bread. On the way home, he stopped by the river to \
     watch birds.",
];
/// Two readings of one text differ in length by less than this factor.
const ALIKE: f64 = 1.6;

pub fn question(asker: &Asker, step: &str, text: &str) -> Question {
    asker.question(step, Kind::Speech, text).with("response_format", "wav")
}

fn seconds(reply: &Exchange) -> Judged<f64> {
    match reply.figure(metric::AUDIO_S) {
        Some(seconds) => Ok(seconds),
        None if reply.sample.outputs.iter().all(|output| output.bytes == 0) => Ok(0.0),
        None => undecided("the length of a sound could not be read"),
    }
}

/// Fails unless `reply` is about as long as `control`.
fn check_alike(reply: &Exchange, control: &Exchange, cause: &str) -> Judged<()> {
    let own_s = seconds(reply)?;
    let control_s = seconds(control)?;
    if own_s > ALIKE * control_s || control_s > ALIKE * own_s {
        return reply.fail_with(cause, format!("about {control_s:.1} s of sound"), format!("{own_s:.1} s"));
    }
    Ok(())
}
