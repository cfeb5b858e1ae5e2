//! Reads a journal's intact records in order, past whatever damage lies between them.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use valctl_proto::frame::CHUNK;
use valctl_proto::message::Cursor;
use valctl_proto::record::{self, Flaw, HEADER, Record};

/// How every record's event begins.
const EVENT_START: &[u8] = b"{\"";

#[derive(Default)]
pub struct Reader {
    pub cursor: Cursor,
    /// The offset is the workstation's, and is wrong if the file has since lost bytes before it.
    unconfirmed: bool,
}

fn read_at(file: &File, offset: u64, most: usize) -> io::Result<Vec<u8>> {
    let available = file.metadata()?.len().saturating_sub(offset);
    let mut bytes = vec![0; available.min(most as u64) as usize];
    let read = file.read_at(&mut bytes, offset)?;
    bytes.truncate(read);
    Ok(bytes)
}

/// Reads `wanted` bytes at `offset`, and more if the record that begins there is longer.
fn read_whole(file: &File, offset: u64, wanted: usize) -> io::Result<Vec<u8>> {
    let bytes = read_at(file, offset, wanted)?;
    match Record::parse(&bytes) {
        Err(Flaw::Short { needs }) if needs > wanted && offset + needs as u64 <= file.metadata()?.len() => {
            read_at(file, offset, needs)
        }
        _ => Ok(bytes),
    }
}

/// Where the first intact record at or after `offset` begins.
fn find_record(file: &File, mut offset: u64) -> io::Result<Option<u64>> {
    loop {
        let window = read_at(file, offset, CHUNK + HEADER + EVENT_START.len() - 1)?;
        for at in memchr::memmem::find_iter(window.get(HEADER..).unwrap_or_default(), EVENT_START) {
            let start = offset + at as u64;
            let is_plausible = Record::parse(&window[at..at + HEADER]) != Err(Flaw::Corrupt);
            if is_plausible && Record::parse(&read_whole(file, start, HEADER)?).is_ok() {
                return Ok(Some(start));
            }
        }
        if window.len() <= CHUNK {
            return Ok(None);
        }
        offset += CHUNK as u64;
    }
}

impl Reader {
    pub fn after(cursor: Cursor) -> Self {
        Reader { cursor, unconfirmed: cursor.offset > 0 }
    }

    /// About a chunk of whole records with rising numbers; none if there are no more for now.
    pub fn read(&mut self, file: &File) -> io::Result<Vec<u8>> {
        let mut offset = self.cursor.offset;
        loop {
            let mut bytes = read_whole(file, offset, CHUNK)?;
            let first = Record::parse(&bytes).map(|record| (record.seq, record.size()));
            let is_next = first.is_ok_and(|(seq, _)| Some(seq) == self.cursor.seq.checked_add(1));
            let is_at_the_end = offset == file.metadata()?.len();
            if !is_next && !is_at_the_end && std::mem::take(&mut self.unconfirmed) {
                offset = 0;
            } else if first.is_ok_and(|(seq, _)| seq > self.cursor.seq) {
                let whole = self.take(&bytes, offset);
                self.unconfirmed = false;
                bytes.truncate(whole);
                return Ok(bytes);
            } else if first.is_ok() {
                let known = record::records(&bytes).take_while(|record| record.seq <= self.cursor.seq);
                offset += known.map(|record| record.size() as u64).sum::<u64>();
            } else if bytes.is_empty() {
                return Ok(bytes);
            } else {
                // From `offset` itself, as the writer may have completed that record meanwhile.
                let Some(found) = find_record(file, offset)? else { return Ok(Vec::new()) };
                offset = found;
            }
        }
    }

    /// Moves past the new records at the front of `bytes`, and gives their size.
    fn take(&mut self, bytes: &[u8], offset: u64) -> usize {
        let mut size = 0;
        for record in record::records(bytes) {
            if record.seq <= self.cursor.seq {
                break;
            }
            size += record.size();
            self.cursor = Cursor { seq: record.seq, offset: offset + size as u64 };
        }
        size
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn numbers(journal: &[u8], after: Cursor) -> Vec<u64> {
        let mut file = tempfile::tempfile().unwrap();
        let mut reader = Reader::after(after);
        let mut numbers = Vec::new();
        file.write_all(journal).unwrap();
        while let bytes @ [_, ..] = &reader.read(&file).unwrap()[..] {
            numbers.extend(record::records(bytes).map(|record| record.seq));
        }
        numbers
    }

    #[test]
    fn damage_costs_only_the_records_that_it_touches_wherever_the_reader_had_got_to() {
        let mut rng = fastrand::Rng::with_seed(12);
        for round in 0..600 {
            let mut bytes = Vec::new();
            let mut ends = vec![0];
            for seq in 1..=8 {
                let size = if round % 100 == 0 { rng.usize(..2 * CHUNK) } else { rng.usize(..60) };
                let body: Vec<u8> = b"{\"a\":1}".iter().cycle().take(size).copied().collect();
                Record { seq, t_us: 0, json: br#"{"log":{}}"#, body: &body }.append_to(&mut bytes);
                ends.push(bytes.len());
            }
            let read = rng.usize(..8);
            let damaged = rng.usize(1..=8);
            let at = rng.usize(ends[damaged - 1]..ends[damaged] - 10);
            match rng.u8(..3) {
                0 => bytes[at] ^= 1 << rng.u8(..8),
                1 => drop(bytes.drain(at..at + 10)),
                _ => drop(bytes.splice(at + 5..at + 5, [0xff; 10])),
            }
            let intact: Vec<u64> = (read + 1..=8).filter(|&seq| seq != damaged).map(|seq| seq as u64).collect();
            let found = numbers(&bytes, Cursor { seq: read as u64, offset: ends[read] as u64 });
            assert_eq!(found, intact, "round {round}: record {damaged} was damaged after {read} were read");
        }
    }
}
