//! For `scripts/bench`: a chat server that does nothing, or nothing but wait for known times.
//!
//! `bench_server PORT [FIRST_MS GAP_MS FRAMES]`. Each connection has a thread, since sleeping in one is more exact than
//! an async timer, and every time counts from the moment the request was read.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

const HEAD: &str = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n";
const MODELS: &str = r#"{"object":"list","data":[{"id":"nothing"}]}"#;
const SHORT_FRAME: &str =
    r#"{"id":"1","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"content":"a"}}]}"#;
/// A stream of several tokens has frames as vLLM writes them.
const FULL_FRAME: &str = concat!(
    r#"{"id":"chatcmpl-8f1c2b7e5d3a4c69","object":"chat.completion.chunk","created":1767225600,"model":"nothing","#,
    r#""choices":[{"index":0,"delta":{"content":" a"},"logprobs":null,"finish_reason":null,"token_ids":null}]}"#
);

fn chunk(data: &str) -> String {
    format!("{:x}\r\ndata: {data}\n\n\r\n", data.len() + 8)
}

fn serve(mut stream: &TcpStream, [first_ms, gap_ms, frames]: [u64; 3]) -> io::Result<()> {
    let token = chunk(if frames == 1 { SHORT_FRAME } else { FULL_FRAME });
    let usage = format!(r#""usage":{{"prompt_tokens":1,"completion_tokens":{frames},"total_tokens":{}}}"#, frames + 1);
    let end = chunk(&format!(r#"{{"id":"1","choices":[{{"index":0,"delta":{{}},"finish_reason":"stop"}}],{usage}}}"#))
        + &chunk("[DONE]")
        + "0\r\n\r\n";
    stream.set_nodelay(true)?;
    let mut reader = BufReader::new(stream);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if reader.read_line(&mut head)? == 0 {
                return Ok(());
            }
        }
        let length =
            head.to_lowercase().lines().find_map(|line| line.strip_prefix("content-length:")?.trim().parse().ok());
        io::copy(&mut (&mut reader).take(length.unwrap_or(0)), &mut io::sink())?;
        let read = Instant::now();
        if !head.starts_with("POST") {
            stream.write_all(
                format!(
                    "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n{MODELS}",
                    MODELS.len()
                )
                .as_bytes(),
            )?;
            continue;
        }
        for frame in 0..frames {
            std::thread::sleep(Duration::from_millis(first_ms + frame * gap_ms).saturating_sub(read.elapsed()));
            stream.write_all(
                [if frame == 0 { HEAD } else { "" }, &token, if frame + 1 == frames { &end } else { "" }]
                    .concat()
                    .as_bytes(),
            )?;
        }
    }
}

fn main() -> anyhow::Result<()> {
    let numbers = std::env::args().skip(1).map(|word| word.parse()).collect::<Result<Vec<u64>, _>>()?;
    let (port, delays) = match numbers[..] {
        [port] => (port, [0, 0, 1]),
        [port, first_ms, gap_ms, frames] => (port, [first_ms, gap_ms, frames]),
        _ => anyhow::bail!("usage: bench_server PORT [FIRST_MS GAP_MS FRAMES]"),
    };
    for stream in TcpListener::bind(("127.0.0.1", u16::try_from(port)?))?.incoming() {
        let stream = stream?;
        std::thread::spawn(move || serve(&stream, delays));
    }
    Ok(())
}
