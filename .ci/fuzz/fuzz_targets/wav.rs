//! The samples of a WAV file lie within it, and last a time that a verdict can be based on.
#![no_main]

use valctl_agent::parsers::wav;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    if let Some((format, samples)) = wav::split(file) {
        assert!(samples.len() + 20 <= file.len());
        assert!(format.seconds(samples.len()).is_none_or(f64::is_finite));
    }
});
