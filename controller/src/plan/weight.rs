//! Roughly how much memory a part of a resolved plan takes. Matrices, `from` and vars all copy, so a small file can
//! resolve to a huge plan.

use std::io::{self, Write};

use serde::Serialize;

pub const MAX_WEIGHT: usize = 128 << 20;
/// The bytes added for each number, key and bracket, which takes far more in memory than as text.
const PER_PIECE: usize = 32;

struct ByteCounter(usize);

impl Write for ByteCounter {
    fn write(&mut self, piece: &[u8]) -> io::Result<usize> {
        self.0 += piece.len() + PER_PIECE;
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn of(part: &impl Serialize) -> usize {
    let mut counter = ByteCounter(0);
    serde_json::to_writer(&mut counter, part).expect("a plan is plain data");
    counter.0
}

pub fn of_text(text: &str) -> usize {
    text.len() + 4 * PER_PIECE
}
