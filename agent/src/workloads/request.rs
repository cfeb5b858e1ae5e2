//! A request to the server under test, before the client gives it an address and its headers.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::{TryStreamExt, stream};
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderValue};
use hyper::{Method, Uri};
use reqwest::multipart::Form;
use serde_json::Value;

use super::Input;

pub struct Request {
    method: Method,
    /// The route, such as `/v1/models`, without any path that the server's URL has.
    pub path: String,
    pub payload: Payload,
}

pub enum Payload {
    Empty,
    Json(Value),
    /// The fields of a multipart form, each with its name.
    Form(Vec<(String, Field)>),
}

pub enum Field {
    Text(String),
    File(Input),
}

impl Request {
    pub fn without_body(method: Method, path: &str) -> Self {
        Request { method, path: path.to_owned(), payload: Payload::Empty }
    }

    pub fn get(path: &str) -> Self {
        Request::without_body(Method::GET, path)
    }

    pub fn post_json(path: &str, body: Value) -> Self {
        Request { method: Method::POST, path: path.to_owned(), payload: Payload::Json(body) }
    }

    pub fn post_form(path: &str, form: Vec<(String, Field)>) -> Self {
        Request { method: Method::POST, path: path.to_owned(), payload: Payload::Form(form) }
    }

    /// Encodes the body, and adds the headers that describe it.
    pub async fn encode(self, target: Uri) -> anyhow::Result<hyper::Request<reqwest::Body>> {
        let head = hyper::Request::builder().method(self.method).uri(target);
        let request = match self.payload {
            Payload::Empty => head.body(reqwest::Body::default()),
            Payload::Json(body) => {
                let mut bytes = Vec::with_capacity(512);
                serde_json::to_writer(&mut bytes, &body)?;
                head.header(CONTENT_TYPE, HeaderValue::from_static("application/json")).body(bytes.into())
            }
            Payload::Form(fields) => {
                let mut form = Form::new();
                for (name, field) in fields {
                    form = match field {
                        Field::Text(text) => form.text(name, text),
                        Field::File(file) => form.part(name, file.part()),
                    };
                }
                let media_type = format!("multipart/form-data; boundary={}", form.boundary());
                // Some servers take no chunked body, so the pieces are counted first. They share the files' memory.
                let pieces: Vec<Bytes> = form.into_stream().try_collect().await?;
                let length: usize = pieces.iter().map(Bytes::len).sum();
                let body = reqwest::Body::wrap_stream(stream::iter(pieces.into_iter().map(Ok::<_, Infallible>)));
                head.header(CONTENT_TYPE, media_type).header(CONTENT_LENGTH, length).body(body)
            }
        };
        Ok(request?)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use http_body_util::BodyExt;

    use super::*;

    #[test]
    fn a_form_gives_its_length_and_its_boundary() {
        let form = vec![("prompt".to_owned(), Field::Text("a cat".into()))];
        let encoding = Request::post_form("/", form).encode(Uri::from_static("/"));
        let (head, body) = encoding.now_or_never().unwrap().unwrap().into_parts();
        let body = body.collect().now_or_never().unwrap().unwrap().to_bytes();
        let media_type = head.headers[CONTENT_TYPE].to_str().unwrap();
        let boundary = media_type.strip_prefix("multipart/form-data; boundary=").unwrap();
        let field = "Content-Disposition: form-data; name=\"prompt\"\r\n\r\na cat";
        assert_eq!(body, format!("--{boundary}\r\n{field}\r\n--{boundary}--\r\n"));
        assert_eq!(head.headers[CONTENT_LENGTH], body.len().to_string());
    }
}
