//! A command's words come back the same when they are quoted and split again, and filling them in ends.
#![no_main]

#[path = "../../../controller/src/plan/command.rs"]
pub mod command;

/// What `command` takes from the controller, which is too large to build for fuzzing.
mod document {
    pub fn suggestion<S>(_: &str, _: impl IntoIterator<Item = S>) -> String {
        String::new()
    }
}

mod text {
    pub fn regex(pattern: &str) -> regex::Regex {
        regex::Regex::new(pattern).unwrap()
    }
}

libfuzzer_sys::fuzz_target!(|line: &str| {
    let Ok(words) = command::split(line) else { return };
    // Splitting takes the spaces out of `{{ name }}`.
    if !line.contains('{') {
        assert_eq!(command::split(&valctl_proto::shell_line(&words)).as_ref(), Ok(&words));
    }
    let vars = ["a", "b", "c"].map(String::from).into_iter().zip(words.clone()).collect();
    let scope = command::Scope { vars, ..Default::default() }.with(&[("port", valctl_proto::word::Slot::Port)]);
    let _ = command::objection(&words);
    for word in &words {
        let _ = scope.words(word, &mut Default::default());
    }
});
