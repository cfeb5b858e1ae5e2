//! Reads what journals of 0.1.0 and 0.2.0 hold only as prose. Nothing else may look at the wording of a message.

use serde::{Deserialize, Deserializer};

use crate::event::{Failure, FailureKind, QueueReason};

pub(crate) fn queue_reason<'de, D: Deserializer<'de>>(deserializer: D) -> Result<QueueReason, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Stored {
        Prose(String),
        Typed(QueueReason),
    }
    let prose = match Stored::deserialize(deserializer)? {
        Stored::Prose(prose) => prose,
        Stored::Typed(reason) => return Ok(reason),
    };
    Ok(match prose.split_once(' ') {
        Some(("building", commit)) => QueueReason::Building(commit.to_owned()),
        Some(("pulling", image)) => QueueReason::Pulling(image.to_owned()),
        _ => QueueReason::Waiting(prose),
    })
}

#[derive(Deserialize)]
pub(crate) struct StoredFailure {
    kind: FailureKind,
    message: String,
    status: Option<u16>,
}

impl From<StoredFailure> for Failure {
    fn from(StoredFailure { kind, message, mut status }: StoredFailure) -> Self {
        if kind == FailureKind::Http && status.is_none() {
            status = status_in(&message);
        }
        Failure { kind, message, status }
    }
}

fn status_in(message: &str) -> Option<u16> {
    let (status, _) = message.strip_prefix("HTTP ")?.split_once(':')?;
    status.parse().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::event::Event;

    #[test]
    fn an_old_reason_for_being_queued_reads_as_a_new_one_does() {
        for (prose, reason) in [
            ("building 0123abcde", QueueReason::Building("0123abcde".into())),
            ("pulling vllm:latest", QueueReason::Pulling("vllm:latest".into())),
            ("behind 2 earlier runs", QueueReason::Waiting("behind 2 earlier runs".into())),
        ] {
            assert_eq!(reason.to_string(), prose);
            let event = Event::Queued { reason };
            assert_eq!(from_value::<Event>(json!({ "queued": { "reason": prose } })).unwrap(), event);
            assert_eq!(from_value::<Event>(json!(event)).unwrap(), event);
        }
    }

    #[test]
    fn an_old_failure_gets_its_status_only_if_the_server_refused_the_request() {
        let status = |kind, message| from_value::<Failure>(json!({ "kind": kind, "message": message })).unwrap().status;
        assert_eq!(status("http", "HTTP 401: no key"), Some(401));
        assert_eq!(status("http", "HTTP 200 with an error: HTTP 500: no"), None);
        assert_eq!(status("exit", "HTTP 401: no key"), None);
        let failure = Failure::http(400, "too long");
        assert_eq!(from_value::<Failure>(json!(failure)).unwrap(), failure);
    }
}
