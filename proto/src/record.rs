//! The journal's records. All numbers are little-endian.
//!
//! | Bytes | Field |
//! | --- | --- |
//! | 4 | CRC-32 of everything after it |
//! | 4, 4 | lengths of the event and of the body |
//! | 8 | sequence number, from 1 |
//! | 8 | microseconds since the run was submitted |
//! | | the event as JSON, then the body |

use crate::event::Event;

pub const HEADER: usize = 28;
pub const MAX_RECORD: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Record<'a> {
    pub seq: u64,
    pub t_us: u64,
    pub json: &'a [u8],
    pub body: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Flaw {
    #[error("a record is cut short")]
    Short {
        /// The whole record's size, as far as is known.
        needs: usize,
    },
    #[error("a record fails its checksum")]
    Corrupt,
}

impl<'a> Record<'a> {
    pub fn size(&self) -> usize {
        HEADER + self.json.len() + self.body.len()
    }

    pub fn event(&self) -> serde_json::Result<Event> {
        serde_json::from_slice(self.json)
    }

    /// The name of the event, read without parsing it.
    pub fn kind(&self) -> &'a str {
        let name = self.json.split(|&byte| byte == b'"').nth(1).unwrap_or_default();
        std::str::from_utf8(name).unwrap_or_default()
    }

    pub fn append_to(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend([0; 4]);
        out.extend((self.json.len() as u32).to_le_bytes());
        out.extend((self.body.len() as u32).to_le_bytes());
        out.extend(self.seq.to_le_bytes());
        out.extend(self.t_us.to_le_bytes());
        out.extend(self.json);
        out.extend(self.body);
        let sum = crc32fast::hash(&out[start + 4..]);
        out[start..start + 4].copy_from_slice(&sum.to_le_bytes());
    }

    /// The record at the front of `bytes`.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Flaw> {
        let header = bytes.get(..HEADER).ok_or(Flaw::Short { needs: HEADER })?;
        let number = |at: usize, len: usize| header[at..at + len].iter().rfold(0, |n, &byte| n << 8 | u64::from(byte));
        let json_len = number(4, 4) as usize;
        let body_len = number(8, 4) as usize;
        let size = HEADER + json_len + body_len;
        if size > MAX_RECORD {
            return Err(Flaw::Corrupt);
        }
        let whole = bytes.get(..size).ok_or(Flaw::Short { needs: size })?;
        if u64::from(crc32fast::hash(&whole[4..])) != number(0, 4) {
            return Err(Flaw::Corrupt);
        }
        let (json, body) = whole[HEADER..].split_at(json_len);
        Ok(Record { seq: number(12, 8), t_us: number(20, 8), json, body })
    }
}

/// The intact records at the front of `bytes`.
pub fn records(mut bytes: &[u8]) -> impl Iterator<Item = Record<'_>> {
    std::iter::from_fn(move || {
        let record = Record::parse(bytes).ok()?;
        bytes = &bytes[record.size()..];
        Some(record)
    })
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    /// A journal, and where each of its records ends.
    fn any_journal() -> impl Strategy<Value = (Vec<u8>, Vec<usize>)> {
        vec((any::<u64>(), vec(any::<u8>(), 0..60)), 1..8).prop_map(|logs| {
            let mut bytes = Vec::new();
            let mut ends = Vec::new();
            for (seq, (t_us, body)) in (1..).zip(logs) {
                let json = serde_json::to_vec(&Event::Log { process: 1, offset: seq }).unwrap();
                Record { seq, t_us, json: &json, body: &body }.append_to(&mut bytes);
                ends.push(bytes.len());
            }
            (bytes, ends)
        })
    }

    proptest! {
        #![proptest_config(crate::seeded(300))]

        #[test]
        fn a_cut_journal_yields_exactly_its_whole_records((bytes, ends) in any_journal()) {
            for cut in 0..=bytes.len() {
                let whole = ends.iter().filter(|&&end| end <= cut).count() as u64;
                prop_assert!(records(&bytes[..cut]).map(|record| record.seq).eq(1..=whole));
            }
            prop_assert!(records(&bytes).all(|record| record.kind() == "log" && record.event().is_ok()));
        }

        #[test]
        fn a_flipped_bit_or_a_zeroed_tail_ends_the_journal_there(
            (mut bytes, ends) in any_journal(),
            at in any::<Index>(),
            bit in 0..8,
        ) {
            prop_assert_eq!(records(&[&bytes[..], &[0; 100]].concat()).count(), ends.len());
            let at = at.index(bytes.len());
            bytes[at] ^= 1u8 << bit;
            prop_assert_eq!(records(&bytes).count(), ends.iter().filter(|&&end| end <= at).count());
        }
    }
}
