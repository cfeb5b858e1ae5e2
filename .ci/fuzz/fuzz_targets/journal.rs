//! Any bytes, between records that are intact: the reader ends, and gives only whole records with rising numbers.
#![no_main]

use std::fs::File;
use std::io::Write;

use rustix::fs::{MemfdFlags, memfd_create};
use valctl_agent::parsers::Reader;
use valctl_proto::message::Cursor;
use valctl_proto::record::{self, Record};

/// A record with this number and body or, without a number, loose bytes.
type Piece<'a> = (Option<u8>, &'a [u8]);

libfuzzer_sys::fuzz_target!(|input: (Vec<Piece>, u8, u16)| {
    let (pieces, seq, offset) = input;
    let mut journal = Vec::new();
    for (seq, bytes) in &pieces {
        match seq {
            Some(seq) => {
                Record { seq: u64::from(*seq), t_us: 0, json: br#"{"log":{}}"#, body: bytes }.append_to(&mut journal)
            }
            None => journal.extend(*bytes),
        }
    }
    let mut file = File::from(memfd_create("journal", MemfdFlags::empty()).unwrap());
    file.write_all(&journal).unwrap();

    let mut reader = Reader::after(Cursor { seq: seq.into(), offset: offset.into() });
    let mut last = u64::from(seq);
    while let bytes @ [_, ..] = &reader.read(&file).unwrap()[..] {
        assert_eq!(record::records(bytes).map(|record| record.size()).sum::<usize>(), bytes.len());
        assert!(journal[..reader.cursor.offset as usize].ends_with(bytes));
        for record in record::records(bytes) {
            assert!(record.seq > last);
            last = record.seq;
            let _ = (record.kind(), record.event());
        }
    }
    let highest = pieces.iter().filter_map(|(seq, _)| *seq).max().unwrap_or(0);
    assert!(last >= highest.into() || offset > 0, "a record was missed");
});
