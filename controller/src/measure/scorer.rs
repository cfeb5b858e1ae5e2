//! Runs a plan's scorer on the workstation.

use std::process::Stdio;
use std::time::Duration;

use serde_json::Value;

use crate::judge::measured::{Printed, ScorerCall};
use crate::text::brief;

const TIMEOUT: Duration = Duration::from_secs(600);

/// Reads all of its output if that is JSON. Otherwise it reads the last line, since libraries print notices first.
pub async fn run(ScorerCall { argv, dir }: &ScorerCall) -> Printed {
    let mut command = tokio::process::Command::new(&argv[0]);
    command.args(&argv[1..]).current_dir(dir).stdin(Stdio::null()).kill_on_drop(true);
    let output =
        tokio::time::timeout(TIMEOUT, command.output()).await.map_err(|_| "it did not finish in 10 minutes")?;
    let output = output.map_err(|error| format!("cannot run {}: {error}", argv[0]))?;
    let (printed, complaint) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    if !output.status.success() {
        let last_line = complaint.trim().lines().last().unwrap_or_default();
        return Err(format!("it ended with {}: {}", output.status, brief(last_line, 200)));
    }
    let object = |text: &str| serde_json::from_str(text).ok().filter(Value::is_object);
    let found = object(printed.trim()).or_else(|| object(printed.trim().lines().last()?));
    found.ok_or_else(|| format!("it printed no JSON object: {}", brief(&printed, 100)))
}
