//! The unit in which requests are sent to a server.

use valctl_proto::job::Case;

use super::Start;

/// The most samples of a batch that runs for a time, and not for a count.
pub const MAX_SAMPLES: u64 = 10_000_000;

/// One case, or one probe of its search, for one start of a variant.
#[derive(Clone, Copy)]
pub(super) struct Batch {
    pub start: Start,
    pub case: &'static Case,
    pub repeat: u32,
    pub probe: Option<SearchProbe>,
}

/// A batch's place in a search.
#[derive(Clone, Copy)]
pub struct SearchProbe {
    /// How many probes came before this one.
    pub index: u32,
    pub value: f64,
}
