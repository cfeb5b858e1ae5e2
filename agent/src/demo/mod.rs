//! A small image server for trying valctl without a GPU. It is no model: it draws a seeded scene, in the precision
//! asked.

mod render;

use std::convert::Infallible;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::{Request, Response};
use serde_json::{Value, json};

use render::Precision;

const MAX_SIDE: u32 = 2048;
const USAGE: &str = "usage: demo-server --port PORT [--host ADDRESS] [--precision fp32|bf16|fp8]";

pub fn main(options: &[&str]) -> Result<()> {
    let mut host = "127.0.0.1";
    let mut port = None;
    let mut precision = Precision::Fp32;
    for pair in options.chunks(2) {
        match pair {
            ["--port", number] => port = number.parse::<u16>().ok(),
            ["--host", address] => host = address,
            ["--precision", "fp32"] => precision = Precision::Fp32,
            ["--precision", "bf16"] => precision = Precision::Bf16,
            ["--precision", "fp8"] => precision = Precision::Fp8,
            _ => bail!(USAGE),
        }
    }
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(listen(
        host,
        port.context(USAGE)?,
        precision,
    ))
}

async fn listen(host: &str, port: u16, precision: Precision) -> Result<()> {
    let listener =
        tokio::net::TcpListener::bind((host, port)).await.with_context(|| format!("cannot listen on port {port}"))?;
    println!("valctl demo server (not a model) on port {port}, drawing in {precision:?}");
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let service = hyper::service::service_fn(move |request| answer(request, precision));
        tokio::spawn(
            hyper::server::conn::http1::Builder::new().serve_connection(hyper_util::rt::TokioIo::new(stream), service),
        );
    }
}

async fn answer(request: Request<Incoming>, precision: Precision) -> Result<Response<Full<Bytes>>, Infallible> {
    let refusal = |code: u16, message: String| (code, json!({ "error": { "message": message, "code": code } }));
    let (status, body) = match request.uri().path() {
        "/health" => (200, json!({ "status": "healthy" })),
        "/v1/models" => (200, json!({ "object": "list", "data": [{ "id": "valctl-demo" }] })),
        "/v1/images/generations" => generate(request, precision)
            .await
            .map_or_else(|error| refusal(400, format!("{error:#}")), |body| (200, body)),
        path => refusal(404, format!("the demo server has no route {path}")),
    };
    let response = Response::builder().status(status).header("content-type", "application/json");
    Ok(response.body(body.to_string().into()).expect("the status and header are valid"))
}

async fn generate(request: Request<Incoming>, precision: Precision) -> Result<Value> {
    let body = Limited::new(request.into_body(), 1 << 20).collect().await.map_err(anyhow::Error::msg)?.to_bytes();
    let fields: Value = serde_json::from_slice(&body)?;
    let prompt = fields["prompt"].as_str().context("`prompt` is required")?.to_owned();
    let size = fields["size"].as_str().unwrap_or("256x256").to_owned();
    let side = |text: &str| text.parse::<u32>().ok().filter(|side| (1..=MAX_SIDE).contains(side));
    let sides = size.split_once('x').and_then(|(width, height)| side(width).zip(side(height)));
    let (width, height) = sides.with_context(|| format!("`size` must be like 256x256, at most {MAX_SIDE} a side"))?;
    let seed = fields["seed"].as_i64().unwrap_or(0);
    let count = fields["n"].as_i64().unwrap_or(1);
    ensure!((1..=10).contains(&count), "`n` must be from 1 to 10");

    let start = Instant::now();
    let draw = move |index| render::picture(&prompt, seed.wrapping_add(index), width, height, precision);
    let pictures = tokio::task::spawn_blocking(move || (0..count).map(draw).collect::<Result<Vec<_>, _>>()).await??;
    let gen_ms = start.elapsed().as_secs_f64() * 1000.0;
    println!("drew {count} x {size} from seed {seed} in {gen_ms:.1} ms");
    let data: Vec<Value> =
        pictures.iter().map(|png| json!({ "b64_json": base64::prelude::BASE64_STANDARD.encode(png) })).collect();
    Ok(
        json!({ "data": data, "output_format": "png", "size": size, "metrics": { "stage_durations": { "stage_0_gen_ms": gen_ms } } }),
    )
}
