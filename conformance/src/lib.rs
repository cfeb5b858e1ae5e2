//! Questions whose answers are known, to find out whether a model server works.
//!
//! Each test is one file with two functions. The host calls its `ask`, which sends requests and decides nothing. The
//! workstation calls its `judge` with the recorded exchanges, so a stored run can be judged again.
//!
//! A test fails only where its control was right. A model that is too weak for the control leaves it undecided.

mod asker;
mod conclusion;
pub mod discovery;
mod embeddings;
mod exchange;
pub mod markup;
mod pictures;
mod record;
mod salad;
mod speech;
mod text;

use futures_util::future::LocalBoxFuture;
use valctl_proto::conformance::KINDS;
use valctl_proto::job::Kind;

pub use asker::{Asker, Server, Setup, Watch};
pub use conclusion::{Conclusion, TestOutcome};
pub use exchange::Exchange;
pub use record::{Media, Record};
pub use text::context::{RecallRow, recall_by_length, usable_tokens};

/// The test whose outcome says whether a model works at all.
pub const ANSWERS: &str = "answers";

/// The lengths in tokens that a test may be asked to reach. A longer prompt would be tens of megabytes.
pub const CONTEXT_RANGE: std::ops::RangeInclusive<u32> = 256..=4 << 20;

pub struct Test {
    pub name: &'static str,
    pub ask: for<'a> fn(&'a Asker<'a>) -> LocalBoxFuture<'a, ()>,
    judge: fn(&Record) -> conclusion::Judged,
}

impl Test {
    /// Whatever a test asks, it also fails on a broken request and on salad.
    pub fn judge(&self, record: &Record) -> Conclusion {
        let own = (self.judge)(record).map_or_else(|conclusion| conclusion, Conclusion::pass);
        if own.outcome == TestOutcome::Fail {
            return own;
        }
        record.check_for_errors().and_then(|()| salad::check(record)).err().unwrap_or(own)
    }
}

/// Makes a list of tests from the names of their modules.
macro_rules! tests {
    ($group:ident: $($name:ident),*) => {
        &[$(Test {
            name: stringify!($name),
            ask: |asker| Box::pin($group::$name::ask(asker)),
            judge: $group::$name::judge,
        }),*]
    };
}

/// The tests for a server of this kind, in the order in which they run. Those that may upset a server come last.
pub fn tests_for(kind: Kind) -> &'static [Test] {
    match kind {
        Kind::Chat => tests!(text: answers, ends, streaming, unicode, max_tokens, stop, usage, seed, n, schema, tools,
            reasoning, vision, isolation, cache, context, overflow, disconnect),
        Kind::Completion => tests!(text: answers, streaming, max_tokens, stop, usage, seed, n, isolation, cache,
            context, overflow, disconnect),
        Kind::Embedding => tests!(embeddings: meaning, batch),
        Kind::Image | Kind::Edit => tests!(pictures: size, seed, prompt, isolation, edit),
        Kind::Speech => tests!(speech: length, streaming, isolation),
        Kind::Video | Kind::Audio | Kind::Command | Kind::Conformance => &[],
    }
}

/// The tests for a server of this kind that are among `names`, or all of them if there are no names.
pub fn chosen(kind: Kind, names: &[String]) -> impl Iterator<Item = &'static Test> {
    tests_for(kind).iter().filter(move |test| names.is_empty() || names.iter().any(|name| name == test.name))
}

/// The name of every test for a server of this kind, or of any kind.
pub fn names(kind: Option<Kind>) -> Vec<&'static str> {
    let kinds = kind.map_or(KINDS.to_vec(), |kind| vec![kind]);
    let mut names = Vec::new();
    for test in kinds.into_iter().flat_map(tests_for) {
        if !names.contains(&test.name) {
            names.push(test.name);
        }
    }
    names
}
