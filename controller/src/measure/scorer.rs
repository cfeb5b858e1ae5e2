//! Runs a plan's scorers on the workstation.

use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use indexmap::IndexMap;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;
use tokio::time::{Instant, timeout, timeout_at};

use crate::judge::measured::{Printed, ScorerCall};
use crate::text::{brief, count};

/// For one output.
const TIMEOUT: Duration = Duration::from_secs(600);
const MAX_LINE: u64 = 16 << 20;

/// One process at a time, since a scorer may load a model that fills the machine.
pub async fn run_all(calls: impl IntoIterator<Item = ScorerCall>) -> Vec<(ScorerCall, Printed)> {
    let mut by_command: IndexMap<_, Vec<ScorerCall>> = IndexMap::new();
    for call in calls {
        by_command.entry((call.argv.clone(), call.dir.clone(), call.line.is_some())).or_default().push(call);
    }
    let mut all = Vec::new();
    for ((argv, dir, _), calls) in by_command {
        let lines: Vec<&str> = calls.iter().filter_map(|call| call.line.as_deref()).collect();
        let printed = match lines[..] {
            [] => vec![run_one(&argv, &dir).await],
            _ => match run_batch(&argv, &dir, &lines).await {
                Ok(objects) => objects.into_iter().map(Ok).collect(),
                Err(cause) => vec![Err(cause); lines.len()],
            },
        };
        all.extend(calls.into_iter().zip(printed));
    }
    all
}

fn command(argv: &[String], dir: &Path) -> Command {
    let mut command = Command::new(&argv[0]);
    command.args(&argv[1..]).current_dir(dir).stdin(Stdio::null()).kill_on_drop(true);
    command
}

fn object(text: &[u8]) -> Option<Value> {
    serde_json::from_slice(text).ok().filter(Value::is_object)
}

fn check_ending(status: ExitStatus, complaint: &[u8]) -> Result<(), String> {
    let complaint = String::from_utf8_lossy(complaint);
    let last_line = complaint.trim().lines().last().unwrap_or_default();
    if status.success() { Ok(()) } else { Err(format!("it ended with {status}: {}", brief(last_line, 200))) }
}

/// Reads all of its output if that is JSON. Otherwise it reads the last line, since libraries print notices first.
async fn run_one(argv: &[String], dir: &Path) -> Printed {
    let output = timeout(TIMEOUT, command(argv, dir).output()).await.map_err(|_| "it did not finish in 10 minutes")?;
    let output = output.map_err(|error| format!("cannot run {}: {error}", argv[0]))?;
    check_ending(output.status, &output.stderr)?;
    let printed = String::from_utf8_lossy(&output.stdout);
    let found = object(&output.stdout).or_else(|| object(printed.trim().lines().last()?.as_bytes()));
    found.ok_or_else(|| format!("it printed no JSON object: {}", brief(&printed, 100)))
}

/// Answers go with lines by their order, so none counts unless there are just as many.
async fn run_batch(argv: &[String], dir: &Path, lines: &[&str]) -> Result<Vec<Value>, String> {
    let failed = |error: std::io::Error| format!("cannot run {}: {error}", argv[0]);
    let late = |_| "it gave no answer for 10 minutes".to_owned();
    let mut child = command(argv, dir)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(failed)?;
    let (mut input, output) = child.stdin.take().zip(child.stdout.take()).expect("they are piped");
    let text = lines.join("\n") + "\n";
    // A scorer that stops reading says why when it ends.
    tokio::spawn(async move { input.write_all(text.as_bytes()).await });
    let ending = child.wait_with_output();
    let reading = async {
        let (mut output, mut objects, mut deadline) = (BufReader::new(output), Vec::new(), Instant::now() + TIMEOUT);
        loop {
            let (mut line, mut limited) = (Vec::new(), (&mut output).take(MAX_LINE));
            if timeout_at(deadline, limited.read_until(b'\n', &mut line)).await.map_err(late)?.map_err(failed)? == 0 {
                return Ok(objects);
            }
            if let Some(found) = object(&line) {
                objects.push(found);
                deadline = Instant::now() + TIMEOUT;
            }
            if objects.len() > lines.len() {
                return Err(format!("it printed more lines of JSON than the {} that it was given", lines.len()));
            }
        }
    };
    tokio::pin!(ending, reading);
    let (objects, ended) = tokio::select! {
        objects = &mut reading => (objects?, timeout(TIMEOUT, ending).await.map_err(late)?),
        ended = &mut ending => (reading.await?, ended),
    };
    let ended = ended.map_err(failed)?;
    check_ending(ended.status, &ended.stderr)?;
    if objects.len() < lines.len() {
        return Err(format!(
            "it printed {} of JSON for {}",
            count(objects.len(), "line"),
            count(lines.len(), "output")
        ));
    }
    Ok(objects)
}
