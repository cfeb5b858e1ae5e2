//! A stream gives the same events wherever it is split, and no event makes a chat's transcript panic.
#![no_main]

use std::time::Duration;

use valctl_agent::parsers::{sse, transcript::Transcript};

fn events(stream: &[u8], chunk: usize) -> (Vec<Vec<u8>>, bool) {
    let mut parser = sse::Events::default();
    let mut events = Vec::new();
    let fed = stream.chunks(chunk).chain([sse::FLUSH]).try_for_each(|chunk| {
        parser.feed(chunk, |event| {
            events.push(event);
            Ok(())
        })
    });
    (events, fed.is_ok())
}

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    let whole = events(stream, stream.len() + 1);
    assert_eq!(whole, events(stream, stream.len() % 7 + 1));
    let mut transcript = Transcript::new(stream.len().is_multiple_of(2).then_some("pcm16"));
    for (event, ms) in whole.0.into_iter().zip(0..) {
        let _ = transcript.event(event, Duration::from_millis(ms));
    }
});
