//! A log's bytes as lines that are safe to print.

use super::printable;

/// A longer line of a log is broken here.
const MAX_LINE: usize = 64 << 10;

/// Splits a log into lines as its chunks come. Of a line that carriage returns redraw, it keeps the last state.
#[derive(Default)]
pub struct Lines {
    partial: Vec<u8>,
    /// The last byte was a carriage return, so more text replaces the line and a line feed ends it.
    returned: bool,
    redrawn: bool,
}

impl Lines {
    pub fn feed(&mut self, mut chunk: &[u8], mut line: impl FnMut(&str)) {
        while !chunk.is_empty() {
            let text_len = memchr::memchr2(b'\n', b'\r', chunk).unwrap_or(chunk.len());
            if text_len > 0 && std::mem::take(&mut self.returned) {
                self.partial.clear();
            }
            let taken = text_len.min(MAX_LINE - self.partial.len());
            self.partial.extend(&chunk[..taken]);
            let next = chunk.get(taken).copied();
            self.returned |= next == Some(b'\r');
            self.redrawn |= self.returned;
            if next == Some(b'\n') || taken < text_len {
                line(&printable(&String::from_utf8_lossy(&self.partial)));
                self.partial.clear();
                self.returned = false;
                self.redrawn = false;
            }
            chunk = &chunk[(taken + usize::from(taken == text_len)).min(chunk.len())..];
        }
    }

    /// Whether the unfinished line has had a carriage return, as a progress bar's does.
    pub fn is_redrawn(&self) -> bool {
        self.redrawn
    }

    /// The line that has not ended yet.
    pub fn pending(&self) -> Option<String> {
        (!self.partial.is_empty()).then(|| printable(&String::from_utf8_lossy(&self.partial)).into_owned())
    }

    pub fn of(bytes: &[u8]) -> Vec<String> {
        let mut lines = Lines::default();
        let mut all = Vec::new();
        lines.feed(bytes, |line| all.push(line.to_owned()));
        all.extend(lines.pending());
        all
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PIECES: [&[u8]; 8] = [b"a", b"\n", b"\r", b"\r\n", "é".as_bytes(), b"\xff", b"\x1b[31m", b" "];

    proptest! {
        #![proptest_config(crate::seeded(3000))]

        #[test]
        fn lines_are_the_same_wherever_the_chunks_end(
            pieces in prop::collection::vec(prop::sample::select(&PIECES), 0..30),
            chunk_size in 1..6usize,
        ) {
            let log = pieces.concat();
            let mut lines = Lines::default();
            let mut split = Vec::new();
            for chunk in log.chunks(chunk_size) {
                lines.feed(chunk, |line| split.push(line.to_owned()));
            }
            split.extend(lines.pending());
            prop_assert_eq!(&split, &Lines::of(&log));
            prop_assert!(split.iter().all(|line| !line.contains(char::is_control)));
        }
    }

    #[test]
    fn a_redrawn_line_keeps_its_last_state_and_an_endless_one_is_broken() {
        assert_eq!(Lines::of(b"10%\r\x1b[32m20%\x1b[0m\r\nnext\r"), ["20%", "next"]);
        let lengths: Vec<usize> = Lines::of(&[b'x'; 2 * MAX_LINE + 1]).iter().map(String::len).collect();
        assert_eq!(lengths, [MAX_LINE, MAX_LINE, 1]);
    }
}
