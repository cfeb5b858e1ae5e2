//! What the controller and the agent say to each other, and what a host's journal holds.
//!
//! Both ends of a link are always the same build, so [`message`] and [`frame`] may change freely. [`job`], [`event`],
//! [`record`] and the types they embed are stored on hosts and in databases: they only ever gain fields with defaults.

mod case;
pub mod conformance;
pub mod container;
pub mod dialogue;
pub mod event;
pub mod file_type;
pub mod frame;
pub mod host;
pub mod job;
pub mod kind;
mod launch;
pub mod message;
pub mod metric;
mod probe;
pub mod python_json;
pub mod recall;
pub mod record;
mod rows;
pub mod search;
pub mod secret;
mod setting;
pub mod software;
pub mod source;
pub mod unique;
mod upgrade;
pub mod wait;
pub mod wav;
pub mod word;

/// The version of the journal and of the files beside it.
pub const JOURNAL_FORMAT: u32 = 1;

/// Named figures. One that was not measured is absent.
pub type Metrics = std::collections::BTreeMap<String, f64>;

/// A command line as it could be typed into a POSIX shell.
pub fn shell_line<S: AsRef<str>>(argv: &[S]) -> String {
    let quote = |word: &S| {
        let word = word.as_ref();
        let plain = |c: char| c.is_ascii_alphanumeric() || "_-+=/.,:@%".contains(c);
        if !word.is_empty() && word.strip_prefix("~/").unwrap_or(word).chars().all(plain) {
            return word.to_owned();
        }
        shlex::try_quote(word).map_or_else(|_| format!("{word:?}"), Into::into)
    };
    argv.iter().map(quote).collect::<Vec<_>>().join(" ")
}

/// Settings for a property test that tries the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
