//! Opens a file of prompts, and reads its records one by one. Its name says what is in it.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};

use serde_json::Value;

use super::json::JsonRecords;
use super::table::TableRecords;
use super::{FieldRules, MAX_FILE_BYTES, MAX_ROW_BYTES};
use crate::document::tidy;

const GZIP: &[u8] = b"\x1f\x8b";
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
pub const NOT_UTF8: &str = "is not UTF-8 text; save it as UTF-8";
/// The first bytes of formats that are not read, each with its name and what to do about it.
const OTHER_FORMATS: [(&[u8], &str, &str); 6] = [
    (b"\x28\xb5\x2f\xfd", "Zstandard", "unpack it with `unzstd`"),
    (b"\xfd7zXZ", "xz", "unpack it with `unxz`"),
    (b"BZh91AY", "bzip2", "unpack it with `bunzip2`"),
    (b"PK\x03\x04", "ZIP or Excel", "unpack it, or save the sheet as CSV"),
    (b"ARROW1", "Arrow", "export it with `Dataset.to_json`"),
    (b"\xff\xff\xff\xff", "Arrow", "export it with `Dataset.to_json`"),
];

pub type Bytes<'a> = BufReader<Box<dyn Read + 'a>>;

/// One entry of a file, whatever its format: a text, a list of messages, or an object with its fields.
pub struct Record {
    /// Such as "line 3".
    pub place: String,
    pub value: Value,
}

pub enum Records<'a> {
    Text(Lines<'a>),
    Json(JsonRecords<'a>),
    Table(TableRecords<'a>),
}

pub fn unreadable(error: io::Error) -> String {
    format!("cannot be read: {error}")
}

pub fn too_long(line: u64) -> String {
    format!("line {line} begins a row of over {} MiB; shorten it, or close its quote or bracket", MAX_ROW_BYTES >> 20)
}

/// Fails past the limit, where `take` would end the file in silence.
struct Limited<R>(io::Take<R>);

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.0.limit() == 0 {
            let limit = MAX_FILE_BYTES >> 30;
            return Err(io::Error::other(format!("the rows to send are not in its first {limit} GiB; shorten it")));
        }
        self.0.read(buffer)
    }
}

fn buffered<'a>(bytes: impl Read + 'a) -> Bytes<'a> {
    BufReader::with_capacity(64 << 10, Box::new(Limited(bytes.take(MAX_FILE_BYTES))))
}

fn convert_parquet(name: &str) -> String {
    let script =
        "import pandas, sys; pandas.read_parquet(sys.argv[1]).to_json(sys.argv[2], orient=\"records\", lines=True)";
    let converted = std::path::Path::new(name).with_extension("jsonl");
    let files = valctl_proto::shell_line(&[name, &converted.to_string_lossy()]);
    format!(
        "is a Parquet file; convert it to JSON Lines, with pandas and pyarrow installed: python3 -c '{script}' {files}"
    )
}

impl<'a> Records<'a> {
    pub fn open(name: &str, content: impl Read + 'a, rules: &FieldRules) -> Result<Self, String> {
        let mut bytes = buffered(content);
        if bytes.fill_buf().map_err(unreadable)?.starts_with(GZIP) {
            bytes = buffered(flate2::bufread::MultiGzDecoder::new(bytes));
        }
        while bytes.fill_buf().map_err(unreadable)?.starts_with(BYTE_ORDER_MARK) {
            bytes.consume(BYTE_ORDER_MARK.len());
        }
        let start = bytes.fill_buf().map_err(unreadable)?;
        if start.starts_with(b"PAR1") {
            return Err(convert_parquet(name));
        }
        if let Some((_, format, fix)) = OTHER_FORMATS.iter().find(|(first, ..)| start.starts_with(first)) {
            return Err(format!("is a {format} file; {fix}"));
        }
        // UTF-16 has a zero beside each Latin letter.
        if start.iter().take(4).any(|byte| *byte == 0) {
            return Err(NOT_UTF8.into());
        }
        let looks_like_json = [&b"{\""[..], b"[{", b"[\n", b"[\r"].iter().any(|first| start.starts_with(first));
        let name = name.to_lowercase();
        let extension = name.trim_end_matches(".gz").rsplit('.').next().unwrap_or_default();
        if !rules.columns.is_empty() && !["csv", "tsv"].contains(&extension) {
            return Err("has no columns; only .csv and .tsv files do, so remove `fields.columns`".into());
        }
        Ok(match extension {
            "json" | "jsonl" | "ndjson" => Records::Json(JsonRecords::new(bytes)),
            "csv" | "tsv" => Records::Table(TableRecords::open(Lines::new(bytes), extension == "tsv", rules)?),
            other if other != "txt" && looks_like_json => {
                return Err("looks like JSON; end its name in .json, or in .txt if each line is a prompt".into());
            }
            _ => Records::Text(Lines::new(bytes)),
        })
    }

    pub fn read(&mut self) -> Result<Option<Record>, String> {
        match self {
            Records::Json(records) => records.read(),
            Records::Table(records) => records.read(),
            Records::Text(lines) => loop {
                let Some(line) = lines.read()? else { return Ok(None) };
                if !line.trim().is_empty() {
                    return Ok(Some(Record { place: format!("line {}", lines.number), value: line.trim().into() }));
                }
            },
        }
    }
}

/// Lines of text, however they end.
pub struct Lines<'a> {
    bytes: Bytes<'a>,
    ahead: VecDeque<String>,
    /// The number of the line that was read last.
    pub number: u64,
}

impl<'a> Lines<'a> {
    fn new(bytes: Bytes<'a>) -> Self {
        Lines { bytes, ahead: VecDeque::new(), number: 0 }
    }

    /// The next lines, which stay to be read.
    pub fn peek(&mut self, count: usize) -> Result<Vec<String>, String> {
        while self.ahead.len() < count {
            let number = self.number + self.ahead.len() as u64 + 1;
            let mut line = Vec::new();
            (&mut self.bytes).take(MAX_ROW_BYTES as u64 + 1).read_until(b'\n', &mut line).map_err(unreadable)?;
            if line.is_empty() {
                break;
            } else if line.len() > MAX_ROW_BYTES {
                return Err(too_long(number));
            }
            let text = String::from_utf8(line).map_err(|_| format!("line {number} {NOT_UTF8}"))?;
            self.ahead.extend(tidy(&text).lines().map(String::from));
        }
        Ok(self.ahead.iter().take(count).cloned().collect())
    }

    pub fn read(&mut self) -> Result<Option<String>, String> {
        self.peek(1)?;
        self.number += 1;
        Ok(self.ahead.pop_front())
    }
}
