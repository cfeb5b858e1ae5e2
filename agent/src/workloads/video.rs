//! `video`: a job on `/v1/videos`, which is deleted afterwards, or one blocking call to `/v1/videos/sync`.
//!
//! Polls are 0.5% of the time so far apart, within 2 to 250 ms. One picture goes as `input_reference`. Several go in
//! the field that the server's `/openapi.json` lists, and SGLang has none before 1.0.

use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::{BoxFuture, LocalBoxFuture};
use hyper::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use valctl_proto::event::{Adjustments, Failure, FailureKind, Medium};
use valctl_proto::job::Case;

use super::client::{Reply, check_for_error, error_in, refusal};
use super::request::Request;
use super::{Answer, Client, Inputs, SampleRequest, Workload, protocol};

const DELETE_TRIES: usize = 100;

/// The fields for several pictures, as vLLM-Omni and SGLang name them. Each ignores the other's without a word.
const SEVERAL_PICTURES: [&str; 2] = ["input_references", "reference_image_files"];

pub struct Video<'c> {
    case: &'c Case,
    inputs: Inputs,
    /// The fields that carry the pictures. It is empty if the server has none for that many.
    picture_fields: Vec<&'static str>,
    deletions: Mutex<JoinSet<()>>,
}

fn picture_fields(inputs: &Inputs) -> Vec<&'static str> {
    if inputs.images.len() > 1 { SEVERAL_PICTURES.into() } else { vec!["input_reference"] }
}

impl<'c> Video<'c> {
    pub async fn new(case: &'c Case, inputs: Inputs, client: &Client) -> Self {
        let mut video = Video::adjusted(case, inputs, &Adjustments::default());
        if video.inputs.images.len() > 1
            && let Some(routes) = client.page("/openapi.json").await.filter(|page| page.contains("/v1/videos"))
        {
            video.picture_fields.retain(|field| routes.contains(&format!("\"{field}\"")));
        }
        video
    }

    pub fn adjusted(case: &'c Case, inputs: Inputs, adjustments: &Adjustments) -> Self {
        let mut picture_fields = picture_fields(&inputs);
        picture_fields.retain(|field| adjustments.absent_fields.iter().all(|absent| absent != field));
        Video { case, inputs, picture_fields, deletions: Mutex::default() }
    }
}

/// Deletes a job when its sample ends, however it does. The server keeps a job's file for ever, and a dropped
/// connection does not cancel it.
struct Cleanup<'a> {
    client: &'a Client,
    path: &'a str,
    deletions: &'a Mutex<JoinSet<()>>,
}

impl Drop for Cleanup<'_> {
    fn drop(&mut self) {
        let mut deletions = self.deletions.lock().expect("no panic under this lock");
        while deletions.try_join_next().is_some() {}
        deletions.spawn(delete(self.client.clone(), self.path.to_owned()));
    }
}

async fn delete(client: Client, path: String) {
    for _ in 0..DELETE_TRIES {
        // 409 means "not yet".
        if client.status(Method::DELETE, &path, Duration::from_secs(10)).await != Ok(StatusCode::CONFLICT) {
            return;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

impl Workload for Video<'_> {
    fn request(&self, sample: &SampleRequest) -> Request {
        let fields = sample.fields(self.case, &[("return_stage_metrics", true.into())]);
        let path = if self.case.sync { "/v1/videos/sync" } else { "/v1/videos" };
        Request::post_form(path, self.inputs.for_row(sample).form(fields, &self.picture_fields))
    }

    fn adjustments(&self) -> Option<Adjustments> {
        let wanted = picture_fields(&self.inputs).into_iter();
        let absent_fields =
            Vec::from_iter(wanted.filter(|field| !self.picture_fields.contains(field)).map(String::from));
        (!absent_fields.is_empty()).then(|| Adjustments { absent_fields, ..Adjustments::default() })
    }

    fn send<'a>(&'a self, client: &'a Client, sample: &'a SampleRequest) -> BoxFuture<'a, Result<Answer, Failure>> {
        Box::pin(async move {
            if self.picture_fields.is_empty() {
                return Err(protocol("this server takes one picture for a video and would drop the rest; give one"));
            }
            let reply = client.send(|| self.request(sample)).await?;
            if self.case.sync { blocking(reply).await } else { job(client, reply, &self.deletions).await }
        })
    }

    fn settle(&self) -> LocalBoxFuture<'_, ()> {
        let deletions = std::mem::take(&mut *self.deletions.lock().expect("no panic under this lock"));
        Box::pin(async { drop(deletions.join_all().await) })
    }
}

/// Reads the video itself. `before` is the time that the sample had taken when this reply was asked for.
async fn download(reply: Reply<'_>, before: Duration, figures: Value) -> Result<Answer, Failure> {
    let mut reply = reply.unless_json("a video").await?;
    let (body, took) = reply.body().await?;
    Ok(Answer::new(&reply, before + took, move |facts| {
        facts.note_servers_figures(&figures);
        facts.output(Medium::Video, &*body)
    }))
}

async fn blocking(reply: Reply<'_>) -> Result<Answer, Failure> {
    let header = |name| reply.header(name).and_then(|value| serde_json::from_str::<Value>(value).ok());
    let figures = json!({
        "inference_time_s": header("x-inference-time-s"),
        "stage_durations": header("x-stage-durations"),
        "peak_memory_mb": header("x-peak-memory-mb"),
    });
    download(reply, Duration::ZERO, figures).await
}

/// Reads the state of a job. A failed job comes as the body of an error status, so the body is read first.
async fn state(reply: Reply<'_>) -> Result<Value, Failure> {
    let status = reply.status();
    let text = reply.text().await?;
    let job = super::json::parse(text.as_bytes()).unwrap_or_default();
    match job["status"].as_str() {
        Some("queued" | "in_progress" | "completed") if status.is_success() => Ok(job),
        Some(other @ ("failed" | "cancelled")) => {
            Err(Failure::new(FailureKind::Http, format!("the job {other}: {}", error_in(&job).unwrap_or_default())))
        }
        _ if !status.is_success() => Err(refusal(status, &text)),
        _ => {
            check_for_error(&job)?;
            Err(protocol(format!("the reply is not a video job: {text}")))
        }
    }
}

async fn job(client: &Client, reply: Reply<'_>, deletions: &Mutex<JoinSet<()>>) -> Result<Answer, Failure> {
    let sent = reply.sent;
    let resent = reply.resent;
    let mut job = state(reply).await?;
    let id = job["id"].as_str().filter(|id| {
        id.starts_with(char::is_alphanumeric) && id.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c))
    });
    let path = format!("/v1/videos/{}", id.ok_or_else(|| protocol("the job has no usable `id`"))?);
    let _cleanup = Cleanup { client, path: &path, deletions };
    while job["status"] != "completed" {
        // The wait is at most 0.5% of the time so far, so it does not show in the latency.
        tokio::time::sleep((sent.elapsed() / 200).clamp(Duration::from_millis(2), Duration::from_millis(250))).await;
        job = state(client.exchange(|| Request::get(&path)).await?).await?;
    }
    let content = client.send(|| Request::get(&format!("{path}/content"))).await?;
    let before = content.sent - sent;
    Ok(Answer { resent, ..download(content, before, job).await? })
}
