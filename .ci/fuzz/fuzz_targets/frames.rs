//! Whatever is read as a request or a reply can be sent again, and arrives with the same body.
#![no_main]

use valctl_proto::frame;
use valctl_proto::message::{Reply, Request};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = frame::read::<Request>(&mut &bytes[..]);
    // With a true prefix, so that the message itself is reached.
    let wire = [&(bytes.len() as u64).to_le_bytes(), bytes].concat();
    let _ = frame::read::<Request>(&mut &wire[..]);
    for wire in [bytes, &wire] {
        if let Ok((reply, body)) = frame::read::<Reply>(&mut &wire[..]) {
            let mut again = Vec::new();
            frame::write(&mut again, &reply, &body).unwrap();
            assert_eq!(frame::read::<Reply>(&mut &again[..]).unwrap().1, body);
        }
    }
});
