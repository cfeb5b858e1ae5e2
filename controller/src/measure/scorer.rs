//! Runs a plan's scorers on the workstation.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use indexmap::IndexMap;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::{Instant, timeout, timeout_at};

use crate::judge::measured::{Printed, ScorerCall};
use crate::plan::secrets;
use crate::text::{brief, count};

/// How long a scorer may take for one output.
const TIMEOUT: Duration = Duration::from_secs(600);
/// The most bytes on standard output, for one output.
const MAX_PRINTED: u64 = 16 << 20;
/// The most bytes on standard error, for one process. A long batch may fill it with progress bars.
const MAX_COMPLAINTS: u64 = 256 << 20;
/// Only this much of the end of standard error is kept.
const LAST_WORDS: usize = 64 << 10;

/// Runs one process at a time, since a scorer may load a model that fills the machine.
pub async fn run_all(calls: impl IntoIterator<Item = ScorerCall>) -> Vec<(ScorerCall, Printed)> {
    let mut by_command: IndexMap<_, Vec<ScorerCall>> = IndexMap::new();
    for call in calls {
        by_command.entry((call.argv.clone(), call.dir.clone(), call.line.is_some())).or_default().push(call);
    }
    let mut all = Vec::new();
    for ((argv, dir, _), calls) in by_command {
        let lines: Vec<&str> = calls.iter().filter_map(|call| call.line.as_deref()).collect();
        let printed = match secrets::put_back(&argv) {
            Err(cause) => vec![Err(cause); calls.len()],
            Ok(argv) if lines.is_empty() => vec![run_one(&argv, &dir).await],
            Ok(argv) => match run_batch(&argv, &dir, &lines).await {
                Ok(objects) => objects.into_iter().map(Ok).collect(),
                Err(cause) => vec![Err(cause); lines.len()],
            },
        };
        all.extend(calls.into_iter().zip(printed.into_iter().map(|printed| printed.map_err(secrets::taken_out))));
    }
    all
}

fn start(argv: &[String], dir: &Path, input: Stdio) -> Result<Child, String> {
    let mut command = Command::new(&argv[0]);
    command.args(&argv[1..]).current_dir(dir).kill_on_drop(true);
    command.stdin(input).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.spawn().map_err(|error| format!("cannot run {}: {error}", argv[0]))
}

fn unreadable(error: std::io::Error) -> String {
    format!("what it printed cannot be read: {error}")
}

fn too_much(limit: u64) -> String {
    format!("it was stopped for printing more than {} MiB", limit >> 20)
}

fn object(text: &[u8]) -> Option<Value> {
    serde_json::from_slice(text).ok().filter(Value::is_object)
}

/// Waits for a scorer to end, and fails with its last words unless it ends well.
async fn ending(mut child: Child) -> Result<(), String> {
    let mut complaints = child.stderr.take().expect("it is piped").take(MAX_COMPLAINTS);
    let mut last_words = Vec::with_capacity(2 * LAST_WORDS);
    while complaints.read_buf(&mut last_words).await.map_err(unreadable)? > 0 {
        last_words.drain(..last_words.len().saturating_sub(LAST_WORDS));
    }
    if complaints.limit() == 0 {
        return Err(too_much(MAX_COMPLAINTS));
    }
    let status = child.wait().await.map_err(unreadable)?;
    let last_words = String::from_utf8_lossy(&last_words);
    let last_line = last_words.trim().lines().last().unwrap_or_default();
    if status.success() { Ok(()) } else { Err(format!("it ended with {status}: {}", brief(last_line, 200))) }
}

/// Reads all of its output if that is JSON. Otherwise it reads the last line, since libraries print notices first.
async fn run_one(argv: &[String], dir: &Path) -> Printed {
    let mut child = start(argv, dir, Stdio::null())?;
    let mut output = child.stdout.take().expect("it is piped").take(MAX_PRINTED);
    let reading = async {
        let mut bytes = Vec::new();
        output.read_to_end(&mut bytes).await.map_err(unreadable)?;
        if output.limit() == 0 { Err(too_much(MAX_PRINTED)) } else { Ok(bytes) }
    };
    let both = async { tokio::try_join!(reading, ending(child)) };
    let (bytes, ()) = timeout(TIMEOUT, both).await.map_err(|_| "it did not finish in 10 minutes")??;
    let printed = String::from_utf8_lossy(&bytes);
    let found = object(&bytes).or_else(|| object(printed.trim().lines().last()?.as_bytes()));
    found.ok_or_else(|| format!("it printed no JSON object: {}", brief(&printed, 100)))
}

/// Answers go with lines by their order, so none counts unless there are just as many.
async fn run_batch(argv: &[String], dir: &Path, lines: &[&str]) -> Result<Vec<Value>, String> {
    let late = |_| "it gave no answer for 10 minutes".to_owned();
    let mut child = start(argv, dir, Stdio::piped())?;
    let (mut input, output) = child.stdin.take().zip(child.stdout.take()).expect("they are piped");
    let text = lines.join("\n") + "\n";
    // A scorer that stops reading says why when it ends.
    tokio::spawn(async move { input.write_all(text.as_bytes()).await });
    let ending = ending(child);
    let reading = async {
        let mut output = BufReader::new(output).take(MAX_PRINTED);
        let mut objects = Vec::new();
        let mut deadline = Instant::now() + TIMEOUT;
        loop {
            let mut line = Vec::new();
            let read = timeout_at(deadline, output.read_until(b'\n', &mut line)).await.map_err(late)?;
            if read.map_err(unreadable)? == 0 {
                return if output.limit() == 0 { Err(too_much(MAX_PRINTED)) } else { Ok(objects) };
            }
            if let Some(found) = object(&line) {
                objects.push(found);
                deadline = Instant::now() + TIMEOUT;
                output.set_limit(MAX_PRINTED);
            }
            if objects.len() > lines.len() {
                return Err(format!("it printed more lines of JSON than the {} that it was given", lines.len()));
            }
        }
    };
    tokio::pin!(ending, reading);
    let objects = tokio::select! {
        objects = &mut reading => {
            let objects = objects?;
            timeout(TIMEOUT, ending).await.map_err(late)??;
            objects
        }
        ended = &mut ending => {
            ended?;
            reading.await?
        }
    };
    if objects.len() < lines.len() {
        return Err(format!(
            "it printed {} of JSON for {}",
            count(objects.len(), "line"),
            count(lines.len(), "output")
        ));
    }
    Ok(objects)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What comes of the script as a scorer of one output, and of a batch.
    async fn both_ways(script: &str) -> [Printed; 2] {
        let argv = ["sh", "-c", script].map(String::from);
        let batch = run_batch(&argv, Path::new("/"), &["{}"]).await;
        [run_one(&argv, Path::new("/")).await, batch.map(|mut objects| objects.remove(0))]
    }

    #[tokio::test]
    async fn a_scorer_that_prints_without_end_is_stopped() {
        for (script, limit) in
            [("yes $(seq 100)", MAX_PRINTED), ("cat /dev/zero", MAX_PRINTED), ("cat /dev/zero >&2", MAX_COMPLAINTS)]
        {
            assert_eq!(both_ways(script).await, [Err(too_much(limit)), Err(too_much(limit))], "{script}");
        }
    }

    #[tokio::test]
    async fn a_talkative_scorer_still_scores_or_is_quoted() {
        for printed in both_ways(r#"seq 50000 >&2; echo notice; echo '{"a": 1}'"#).await {
            assert_eq!(printed.unwrap()["a"], 1);
        }
        for printed in both_ways("seq 50000 >&2; exit 3").await {
            assert!(printed.unwrap_err().ends_with("3: 50000"));
        }
    }
}
