//! Server-sent events. Bytes are gathered into whole events before any is decoded, so a split character is never seen.

use valctl_proto::event::Failure;

use super::client::{error_in, hidden_error};
use super::protocol;

const MAX_EVENT: usize = 64 << 20;

#[derive(Default)]
pub struct Events {
    line: Vec<u8>,
    data: Vec<u8>,
    /// The event is named `error`.
    is_error: bool,
    /// The last byte was a carriage return, so a line feed that follows belongs to it.
    returned: bool,
}

impl Events {
    /// Gives `event` the data of each event that `chunk` completes. An `error:` line, as older llama.cpp sends, fails.
    pub fn feed(
        &mut self,
        mut chunk: &[u8],
        mut event: impl FnMut(Vec<u8>) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        while !chunk.is_empty() {
            if std::mem::take(&mut self.returned) && chunk[0] == b'\n' {
                chunk = &chunk[1..];
            }
            let end = memchr::memchr2(b'\n', b'\r', chunk);
            self.line.extend(&chunk[..end.unwrap_or(chunk.len())]);
            if self.line.len() + self.data.len() > MAX_EVENT {
                return Err(protocol("one event of the stream is over the limit of 64 MiB"));
            }
            let Some(end) = end else { break };
            self.returned = chunk[end] == b'\r';
            chunk = &chunk[end + 1..];
            if self.line.starts_with(b"data:") {
                self.add_data();
                continue;
            } else if let Some(error) = self.line.strip_prefix(b"error:") {
                return Err(failure_in(error));
            } else if let Some(name) = self.line.strip_prefix(b"event:") {
                self.is_error = name.trim_ascii() == b"error";
            } else if self.line.is_empty() {
                match self.data.trim_ascii() {
                    data if self.is_error => return Err(failure_in(data)),
                    b"" => {}
                    _ => event(std::mem::take(&mut self.data))?,
                }
                self.data.clear();
            }
            self.line.clear();
        }
        Ok(())
    }

    /// Adds the current line to the event's data. Most events are one line, which may be large, so it is not copied.
    fn add_data(&mut self) {
        let mut line = std::mem::take(&mut self.line);
        line.drain(.."data:".len());
        if self.data.is_empty() {
            self.data = line;
        } else {
            self.data.push(b'\n');
            self.data.append(&mut line);
        }
    }
}

fn failure_in(data: &[u8]) -> Failure {
    let error = json(data).unwrap_or_default();
    let message = error_in(&error).or(error["message"].as_str().map(str::to_owned));
    hidden_error(&message.unwrap_or_else(|| String::from_utf8_lossy(data).trim().to_owned()))
}

/// Fed after a stream's last byte, it completes an event that lacks its blank line.
pub const FLUSH: &[u8] = b"\r\r";

pub fn json(data: &[u8]) -> Result<serde_json::Value, Failure> {
    super::json::parse(data)
        .map_err(|error| protocol(format!("an event of the stream is cut short or not JSON: {error}")))
}
