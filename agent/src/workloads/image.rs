//! `image` and `edit`: `/v1/images/generations` and `/v1/images/edits`.

use std::borrow::Cow;

use base64::read::DecoderReader;
use futures_util::future::BoxFuture;
use serde::Deserialize;
use valctl_proto::event::{Failure, Medium};
use valctl_proto::job::{Case, Kind};

use super::client::check_for_error;
use super::request::Request;
use super::{Answer, BASE64, Client, Inputs, ReplyFacts, SampleRequest, Workload, json, protocol};

pub struct Image<'c> {
    pub case: &'c Case,
    pub inputs: Inputs,
}

#[derive(Deserialize)]
struct Images<'a> {
    #[serde(borrow)]
    data: Option<Vec<Entry<'a>>>,
}

#[derive(Deserialize)]
struct Entry<'a> {
    #[serde(borrow)]
    b64_json: Option<Encoded<'a>>,
    url: Option<String>,
}

/// A picture in base64. It is borrowed from the reply, which may be larger than memory.
#[derive(Deserialize)]
struct Encoded<'a>(#[serde(borrow)] Cow<'a, str>);

impl Workload for Image<'_> {
    fn request(&self, sample: &SampleRequest) -> Request {
        // SGLang defaults to a URL and JPEG; vLLM-Omni gives its step time only when asked.
        let defaults = [
            ("response_format", "b64_json".into()),
            ("output_format", "png".into()),
            ("return_stage_metrics", true.into()),
        ];
        let fields = sample.fields(self.case, &defaults);
        match self.case.kind {
            Kind::Edit => Request::post_form("/v1/images/edits", self.inputs.for_row(sample).form(fields, &["image"])),
            _ => Request::post_json("/v1/images/generations", self.inputs.for_row(sample).json(fields)),
        }
    }

    fn send<'a>(&'a self, client: &'a Client, sample: &'a SampleRequest) -> BoxFuture<'a, Result<Answer, Failure>> {
        Box::pin(async move {
            let mut reply = client.send(|| self.request(sample)).await?;
            let bare = reply.is("image/");
            let (body, latency) = reply.body().await?;
            Ok(Answer::new(&reply, latency, move |facts| {
                if bare { facts.output(Medium::Image, &*body) } else { read(&body, facts) }
            }))
        })
    }
}

fn read(body: &[u8], facts: &mut ReplyFacts) -> Result<(), Failure> {
    let unusable = |error| protocol(format!("the reply is not the JSON of an image route: {error}"));
    let rest = json::parse(body).map_err(unusable)?;
    check_for_error(&rest)?;
    facts.note_servers_figures(&rest);
    facts.note_servers_figures(&rest["metrics"]);
    let Images { data } = serde_json::from_slice(body).map_err(unusable)?;
    for entry in data.unwrap_or_default() {
        match (entry.b64_json, entry.url) {
            (Some(Encoded(text)), _) => facts.output(Medium::Image, DecoderReader::new(text.as_bytes(), &BASE64))?,
            (None, Some(_)) => {
                return Err(protocol(
                    "the reply has a URL instead of the picture; set `response_format` to \"b64_json\"",
                ));
            }
            (None, None) => {}
        }
    }
    Ok(())
}
