//! Reads JSON Lines, or the items of a JSON list, without holding more than one of them.

use std::io::BufRead;

use serde_json::Value;

use super::MAX_ROW_BYTES;
use super::file::{Bytes, NOT_UTF8, Record, too_long, unreadable};
use super::messages::is_a_message;

pub struct JsonRecords<'a> {
    bytes: Bytes<'a>,
    line: u64,
    /// Inside a list, how many of its items have been read.
    items: Option<u64>,
}

/// Finds where a JSON value ends, by its quotes and brackets alone.
#[derive(Default)]
struct Nesting {
    depth: usize,
    in_a_string: bool,
    is_escaped: bool,
}

impl Nesting {
    /// How many of these bytes complete the value, if they do.
    fn end_in(&mut self, bytes: &[u8]) -> Option<usize> {
        let mut at = 0;
        while at < bytes.len() {
            if self.is_escaped {
                self.is_escaped = false;
            } else if self.in_a_string {
                at += memchr::memchr3(b'"', b'\\', b'\n', &bytes[at..])?;
                match bytes[at] {
                    b'\\' => self.is_escaped = true,
                    b'"' if self.depth > 0 => self.in_a_string = false,
                    // No string holds a line break, so the parser will find fault with this one.
                    _ => return Some(at + 1),
                }
            } else {
                match bytes[at] {
                    b'"' => self.in_a_string = true,
                    b'{' | b'[' => self.depth += 1,
                    b'}' | b']' if self.depth == 1 => return Some(at + 1),
                    b'}' | b']' | b',' | b'\n' if self.depth == 0 => return Some(at),
                    b'}' | b']' => self.depth -= 1,
                    _ => {}
                }
            }
            at += 1;
        }
        None
    }
}

impl<'a> JsonRecords<'a> {
    pub fn new(bytes: Bytes<'a>) -> Self {
        JsonRecords { bytes, line: 1, items: None }
    }

    pub fn read(&mut self) -> Result<Option<Record>, String> {
        loop {
            if self.items.is_none() {
                match self.next_mark()? {
                    None => return Ok(None),
                    Some(b'[') => self.bytes.consume(1),
                    Some(_) => return Ok(Some(Record { place: format!("line {}", self.line), value: self.value()? })),
                }
                self.items = Some(0);
            }
            let Some(record) = self.item()? else { continue };
            if self.items != Some(1) || !is_a_message(&record.value) {
                return Ok(Some(record));
            }
            // A list of messages is one row.
            let mut messages = vec![record.value];
            let mut bytes = 0;
            while let Some(next) = self.item()? {
                bytes += next.value.to_string().len();
                if bytes > MAX_ROW_BYTES {
                    return Err(too_long(self.line));
                }
                messages.push(next.value);
            }
            return Ok(Some(Record { value: messages.into(), ..record }));
        }
    }

    /// The next item of the list, or nothing at its end.
    fn item(&mut self) -> Result<Option<Record>, String> {
        let before = self.items.unwrap_or(0);
        match self.next_mark()? {
            Some(b']') => {
                self.bytes.consume(1);
                self.items = None;
                return Ok(None);
            }
            Some(b',') if before > 0 => self.bytes.consume(1),
            Some(_) if before == 0 => {}
            _ => return Err(format!("is not valid JSON: expected `,` or `]` at line {}", self.line)),
        }
        self.next_mark()?;
        self.items = Some(before + 1);
        Ok(Some(Record { place: format!("line {} (item {})", self.line, before + 1), value: self.value()? }))
    }

    /// Skips white space, and gives the byte that follows it.
    fn next_mark(&mut self) -> Result<Option<u8>, String> {
        loop {
            match self.bytes.fill_buf().map_err(unreadable)?.first().copied() {
                Some(byte) if byte.is_ascii_whitespace() => {
                    self.line += u64::from(byte == b'\n');
                    self.bytes.consume(1);
                }
                mark => return Ok(mark),
            }
        }
    }

    fn value(&mut self) -> Result<Value, String> {
        let mut text = Vec::new();
        let mut nesting = Nesting::default();
        loop {
            let bytes = self.bytes.fill_buf().map_err(unreadable)?;
            let end = nesting.end_in(bytes);
            let taken = end.unwrap_or(bytes.len());
            text.extend_from_slice(&bytes[..taken]);
            self.bytes.consume(taken);
            if text.len() > MAX_ROW_BYTES {
                return Err(too_long(self.line));
            } else if end.is_some() || taken == 0 {
                break;
            }
        }
        let first_line = self.line;
        self.line += memchr::memchr_iter(b'\n', &text).count() as u64;
        let text = String::from_utf8(text).map_err(|_| format!("line {first_line} {NOT_UTF8}"))?;
        serde_json::from_str(&text).map_err(|error| {
            let message = error.to_string();
            let cause = message.split(" at line ").next().unwrap_or_default();
            format!("is not valid JSON: {cause} at line {}", first_line + error.line().saturating_sub(1) as u64)
        })
    }
}
