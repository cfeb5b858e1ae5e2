//! The secrets that were typed into a plan. A job has a marker for each, which is replaced only where it is used.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use valctl_proto::container::RunLine;
use valctl_proto::job::{Job, ServerKind};
use valctl_proto::secret::{self, MARKER_START, MASK, MIN_MASKED_BYTES, is_distinctive};

/// The values, by their markers.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct TypedSecrets(BTreeMap<String, String>);

impl TypedSecrets {
    /// Those of a submission's secrets that have a marker for a name. The others are variables.
    pub fn take_from(secrets: &mut BTreeMap<String, String>) -> Self {
        TypedSecrets(secrets.extract_if(.., |name, _| name.starts_with(MARKER_START)).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn masked_in_logs(&self) -> impl Iterator<Item = &String> {
        self.0.values().filter(|value| value.len() >= MIN_MASKED_BYTES)
    }

    /// A key that is an ordinary word must not change what a model said.
    pub fn masked_in_replies(&self) -> impl Iterator<Item = &String> {
        self.0.values().filter(|value| is_distinctive(value))
    }

    pub fn put_back(&self, text: &str) -> String {
        secret::replaced(text, &self.0)
    }

    /// The text as the journal may have it.
    pub fn masked(&self, text: &str) -> String {
        self.0.keys().chain(self.masked_in_replies()).fold(text.to_owned(), |text, hidden| text.replace(hidden, MASK))
    }

    pub fn put_into_requests(&self, job: &mut Job) -> Result<()> {
        for case in &mut job.cases {
            secret::replace_in(&mut case.params, &self.0)?;
            secret::replace_in(&mut case.prompts, &self.0)?;
            secret::replace_in(&mut case.conversations, &self.0)?;
            secret::replace_in(&mut case.rows, &self.0)?;
        }
        for variant in &mut job.variants {
            secret::replace_in(&mut variant.params, &self.0)?;
            let Some(server) = &mut variant.server else { continue };
            secret::replace_in(&mut server.headers, &self.0)?;
            server.ready_path = self.put_back(&server.ready_path);
            if let ServerKind::Url { url, .. } = &mut server.origin {
                *url = self.put_back(url);
            }
        }
        Ok(())
    }

    /// `-e NAME=SECRET` becomes `-e NAME` with its value in `env`, and so stays off the engine's command line.
    pub fn put_into_container(&self, line: &mut RunLine, env: &mut Vec<(String, String)>) {
        for (option, setting) in &mut line.options {
            let Some(setting) = setting else { continue };
            match setting.split_once('=') {
                Some((name, value)) if option == "env" && value.contains(MARKER_START) => {
                    // A variant's `env` wins over the shared line.
                    if env.iter().all(|(known, _)| known != name) {
                        env.push((name.to_owned(), value.to_owned()));
                    }
                    *setting = name.to_owned();
                }
                _ => *setting = self.put_back(setting),
            }
        }
        for text in line.args.iter_mut().chain(env.iter_mut().map(|(_, value)| value)) {
            *text = self.put_back(text);
        }
    }

    /// For a batch job, which shares only files with its submitter. Writes the secrets under a one-time pad, and gives
    /// the pad for the job's script. Neither the file nor what the scheduler keeps says anything without the other.
    pub fn seal(&self, path: &Path) -> Result<String> {
        let plain = serde_json::to_vec(self)?;
        let mut pad = vec![0; plain.len()];
        File::open("/dev/urandom")?.read_exact(&mut pad)?;
        fs::write(path, xor(&plain, &pad))?;
        Ok(hex::encode(pad))
    }

    /// Also deletes the file.
    pub fn unseal(path: &Path, pad: &str) -> Result<Self> {
        let sealed = fs::read(path).context("the plan's keys are no longer in the run's folder; launch it again")?;
        fs::remove_file(path)?;
        Ok(serde_json::from_slice(&xor(&sealed, &hex::decode(pad)?))?)
    }
}

fn xor(bytes: &[u8], pad: &[u8]) -> Vec<u8> {
    bytes.iter().zip(pad).map(|(byte, other)| byte ^ other).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_containers_variable_gets_its_secret_off_the_command_line() {
        let typed = TypedSecrets([(secret::marker("K"), "value".to_owned())].into());
        let words =
            ["docker", "run", "-e", "HF_TOKEN=%secret.K%", "image", "--api-key", "%secret.K%"].map(String::from);
        let mut line = RunLine::parse(&words).unwrap().unwrap();
        let mut env = Vec::new();
        typed.put_into_container(&mut line, &mut env);
        assert_eq!(Vec::from_iter(line.values("env")), ["HF_TOKEN"]);
        assert_eq!(env, [("HF_TOKEN".to_owned(), "value".to_owned())]);
        assert_eq!(line.args, ["--api-key", "value"]);
    }
}
