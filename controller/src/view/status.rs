//! A run in a list of runs.

use serde_json::{Value, json};

use crate::store::RunRecord;
use crate::text::utc_time;

pub fn summary(run: &RunRecord) -> Value {
    json!({
        "id": run.id, "plan": run.name, "issue": run.issue, "host": run.host, "created_at": utc_time(run.created_at),
        "state": run.state, "reason": run.reason, "verdict": run.verdict, "resumed_from": run.resumed_from,
        "uuid": run.uuid, "imported": run.is_imported(),
    })
}
