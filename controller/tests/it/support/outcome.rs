//! What a command printed and how it ended, with assertions that show all of it when they fail.

use std::fmt;

use serde_json::Value;

/// The documented exit codes, written out again so that a change to them fails here.
#[derive(Clone, Copy, Debug)]
pub enum Exit {
    Passed = 0,
    Failed = 1,
    Usage = 2,
    Held = 3,
    Trouble = 4,
    Inconclusive = 5,
    Interrupted = 130,
}

pub struct Outcome {
    pub command: String,
    pub code: Option<i32>,
    pub bytes: Vec<u8>,
    pub stdout: String,
    pub stderr: String,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let end = |text: &str| text[text.floor_char_boundary(text.len().saturating_sub(6000))..].to_owned();
        let Outcome { command, code, stdout, stderr, .. } = self;
        write!(f, "`{command}` ended with {code:?}\n--- stdout\n{}\n--- stderr\n{}", end(stdout), end(stderr))
    }
}

impl Outcome {
    pub fn new(command: String, code: Option<i32>, stdout: Vec<u8>, stderr: &[u8]) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Outcome { command, code, stdout: text(&stdout), stderr: text(stderr), bytes: stdout }
    }

    #[track_caller]
    pub fn exits(self, exit: Exit) -> Self {
        assert!(self.code == Some(exit as i32), "expected {exit:?} ({}), but {self}", exit as i32);
        self
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(Exit::Passed)
    }

    fn has(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }

    /// On either stream.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.has(text), "expected {text:?}, but {self}");
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.has(text), "did not expect {text:?}, but {self}");
        self
    }

    /// The whole of stdout, which has to be one JSON value.
    #[track_caller]
    pub fn json(&self) -> Value {
        let Ok(value) = serde_json::from_str(&self.stdout) else { panic!("expected JSON, but {self}") };
        value
    }

    /// The one run that `launch --json` or `results RUN --json` printed.
    #[track_caller]
    pub fn run(&self) -> Value {
        self.json()["runs"].only().clone()
    }
}

/// Ways into JSON that fail with the value in view.
pub trait Json {
    fn items(&self) -> &[Value];
    fn number(&self) -> f64;
    fn text(&self) -> &str;

    #[track_caller]
    fn only(&self) -> &Value {
        let [only] = self.items() else { panic!("expected one item in {:#}", Value::from(self.items())) };
        only
    }

    /// The first item whose `key` is `value`.
    #[track_caller]
    fn with(&self, key: &str, value: impl Into<Value>) -> &Value {
        let value = value.into();
        let found = self.items().iter().find(|item| item[key] == value);
        let Some(found) = found else { panic!("nothing has {key} = {value} in {:#}", Value::from(self.items())) };
        found
    }

    #[track_caller]
    fn named(&self, name: &str) -> &Value {
        self.with("name", name)
    }

    /// Every item's `key`.
    #[track_caller]
    fn each(&self, key: &str) -> Vec<Value> {
        self.items().iter().map(|item| item[key].clone()).collect()
    }

    #[track_caller]
    fn mentions(&self, text: &str) -> &Self {
        assert!(self.text().contains(text), "expected {text:?} in {:?}", self.text());
        self
    }

    #[track_caller]
    fn is_near(&self, expected: f64, tolerance: f64) {
        assert!((self.number() - expected).abs() <= tolerance, "{} is not {expected} ± {tolerance}", self.number());
    }
}

impl Json for Value {
    #[track_caller]
    fn items(&self) -> &[Value] {
        let Some(items) = self.as_array() else { panic!("expected a list, found {self:#}") };
        items
    }

    #[track_caller]
    fn number(&self) -> f64 {
        let Some(number) = self.as_f64() else { panic!("expected a number, found {self:#}") };
        number
    }

    #[track_caller]
    fn text(&self) -> &str {
        let Some(text) = self.as_str() else { panic!("expected text, found {self:#}") };
        text
    }
}
