//! A manifest is refused or has entries, each with a time that can be divided by or none.
#![no_main]

#[path = "../../../controller/src/plan/manifest.rs"]
mod manifest;

/// What `manifest` takes from the controller, which is too large to build for fuzzing.
mod plan {
    #[derive(Default)]
    pub struct Fields {
        pub case: Option<String>,
        pub seed: Option<String>,
        pub file: Option<String>,
        pub sha256: Option<String>,
        pub time: Option<String>,
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let named = |path: &str| Some(path.to_owned());
    let own =
        plan::Fields { case: named("c"), seed: named("s.t"), file: named("f"), sha256: named("h"), time: named("ms") };
    let fields = if text.len().is_multiple_of(4) { own } else { plan::Fields::default() };
    if let Ok(entries) = manifest::parse(text, &fields) {
        assert!(!entries.is_empty());
        assert!(entries.iter().filter_map(|entry| entry.time_s).all(|time| time.is_finite() && time > 0.0));
    }
});
