//! `video`: a job on `/v1/videos`, which is deleted afterwards, or one blocking call to `/v1/videos/sync`.

use std::cell::RefCell;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use reqwest::{Method, RequestBuilder, StatusCode};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use valctl_proto::event::{Failure, FailureKind, Medium};
use valctl_proto::job::Case;

use super::client::{Body, Reply, error_in, hidden_error, refusal};
use super::{Answer, Client, Inputs, Shot, Workload, protocol};

const DELETE_TRIES: usize = 100;

pub struct Video {
    pub case: &'static Case,
    pub inputs: Inputs,
    pub deletions: RefCell<JoinSet<()>>,
}

/// Deletes a job when its sample ends, however it does. The server keeps a job's file for ever, and a dropped
/// connection does not cancel it.
struct Cleanup<'a> {
    request: Option<RequestBuilder>,
    deletions: &'a RefCell<JoinSet<()>>,
}

impl Drop for Cleanup<'_> {
    fn drop(&mut self) {
        let mut deletions = self.deletions.borrow_mut();
        while deletions.try_join_next().is_some() {}
        self.request.take().map(|request| deletions.spawn(delete(request)));
    }
}

async fn delete(request: RequestBuilder) {
    for attempt in std::iter::from_fn(|| request.try_clone()).take(DELETE_TRIES) {
        let response = attempt.timeout(Duration::from_secs(10)).send().await;
        // 409 means "not yet".
        if !response.is_ok_and(|response| response.status() == StatusCode::CONFLICT) {
            return;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

impl Workload for Video {
    fn send<'a>(&'a self, client: &'a Client, shot: Shot<'a>) -> LocalBoxFuture<'a, Result<Answer, Failure>> {
        let image_field = if self.inputs.images.len() > 1 { "input_references" } else { "input_reference" };
        let form = self.inputs.form(shot.fields(self.case, &[("return_stage_metrics", true.into())]), image_field);
        let request =
            client.request(Method::POST, if self.case.sync { "/v1/videos/sync" } else { "/v1/videos" }).multipart(form);
        Box::pin(async move {
            let reply = client.send(request).await?;
            let (body, latency, figures) =
                if self.case.sync { blocking(reply).await? } else { job(client, reply, &self.deletions).await? };
            Ok(Answer::new(latency, body.len() as u64, move |reading| {
                reading.note_servers_figures(&figures);
                reading.output(Medium::Video, &*body)
            }))
        })
    }

    fn settle(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async { drop(self.deletions.take().join_all().await) })
    }
}

async fn content(reply: Reply<'_>) -> Result<(Body, Duration), Failure> {
    reply.unless_json("a video").await?.body().await
}

async fn blocking(reply: Reply<'_>) -> Result<(Body, Duration, Value), Failure> {
    let header = |name| reply.header(name).and_then(|value| serde_json::from_str::<Value>(value).ok());
    let figures = json!({ "inference_time_s": header("x-inference-time-s"), "stage_durations": header("x-stage-durations"), "peak_memory_mb": header("x-peak-memory-mb") });
    content(reply).await.map(|(body, latency)| (body, latency, figures))
}

/// A failed job comes with an error status and the job as its body, so the body is read first.
async fn state(reply: Reply<'_>) -> Result<Value, Failure> {
    let (status, text) = (reply.status(), reply.text().await?);
    let job: Value = serde_json::from_str(&text).unwrap_or_default();
    match job["status"].as_str() {
        Some("queued" | "in_progress" | "completed") if status.is_success() => Ok(job),
        Some(other @ ("failed" | "cancelled")) => {
            Err(Failure::new(FailureKind::Http, format!("the job {other}: {}", error_in(&job).unwrap_or_default())))
        }
        _ if !status.is_success() => Err(refusal(status, &text)),
        _ => Err(error_in(&job).map_or_else(
            || protocol(format!("the reply is not a video job: {text}")),
            |message| hidden_error(&message),
        )),
    }
}

async fn job(
    client: &Client,
    reply: Reply<'_>,
    deletions: &RefCell<JoinSet<()>>,
) -> Result<(Body, Duration, Value), Failure> {
    let sent = reply.sent;
    let mut job = state(reply).await?;
    let id = job["id"].as_str().filter(|id| {
        id.starts_with(char::is_alphanumeric) && id.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c))
    });
    let path = format!("/v1/videos/{}", id.ok_or_else(|| protocol("the job has no usable `id`"))?);
    let _cleanup = Cleanup { request: Some(client.request(Method::DELETE, &path)), deletions };
    while job["status"] != "completed" {
        // The wait is at most 0.5% of the time so far, so it does not show in the latency.
        tokio::time::sleep((sent.elapsed() / 200).clamp(Duration::from_millis(2), Duration::from_millis(250))).await;
        job = state(client.exchange(client.request(Method::GET, &path)).await?).await?;
    }
    let download = client.send(client.request(Method::GET, &format!("{path}/content"))).await?;
    let before = download.sent - sent;
    content(download).await.map(|(body, took)| (body, before + took, job))
}
