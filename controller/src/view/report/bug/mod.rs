//! A bug report for an engine's maintainers: `bug.md`, and a script that shows the fault without valctl.
//!
//! Its sections are those that the issue forms of vLLM and llama.cpp ask for.

mod curl;
mod fault;
mod script;
mod shell;

use std::path::Path;

use anyhow::Result;
use indexmap::IndexMap;
use valctl_agent::replay::ends_in_a_version;
use valctl_proto::event::{FailureKind, Medium};
use valctl_proto::job::Kind;

use super::{Mask, environment, section};
use crate::judge::runs::combine::{self, ReportedRun};
use crate::plan::{Plan, StoredPlan};
use crate::store::Store;
use crate::text::{Lines, brief, listing};
use crate::view::recorded::{self, Recorded};
use crate::view::samples::{Shown, error_text, labelled};
use crate::view::{Block, markdown};
use curl::Curl;
use fault::Symptom;
pub use fault::{Fault, faults};
use script::{Frame, Invocation};
use shell::Words;

pub const SCRIPT: &str = "repro.sh";

/// These keep `bug.md` within the 65,536 characters of an issue.
const MAX_TEXT_CHARS: usize = 2000;
const MAX_PARTS: usize = 6;
const MAX_QUOTED_SCRIPT_BYTES: usize = 6000;
const MAX_LOG_BYTES: usize = 30_000;
/// How much of the log is given where no error points into it.
const PLAIN_LOG_LINES: usize = 40;
/// A server may log a request a little after it has replied.
const LAST_WORDS_US: u64 = 250_000;

pub struct BugReport {
    pub title: String,
    /// The content of each file, by its name.
    pub files: IndexMap<String, Vec<u8>>,
    /// What the script could not be given.
    pub gaps: Vec<String>,
}

/// What a report is made from.
struct Material<'a> {
    store: &'a Store,
    source: &'a ReportedRun,
    plan: &'a Plan,
    mask: &'a Mask,
    fault: &'a Fault<'a>,
    /// The samples to send again.
    samples: &'a [Recorded],
    /// The one of them that shows the fault.
    failed: Option<&'a Recorded>,
}

impl BugReport {
    /// `dir` is where it will be written.
    pub async fn new(store: &Store, source: ReportedRun, fault: &Fault<'_>, dir: &Path) -> Result<Self> {
        let StoredPlan { plan, source: plan_text, overrides, .. } = store.plan(source.run.id).await?;
        let mask = Mask::new(std::slice::from_ref(&source), &[]);
        let ids = fault.samples_to_send();
        let samples = recorded::load(store, source.run.id, &plan.job, |id, _| ids.contains(&id)).await?;
        let failed = samples.iter().find(|recorded| fault.sample.is_some_and(|sample| sample.id == recorded.id));
        let material = Material { store, source: &source, plan: &plan, mask: &mask, fault, samples: &samples, failed };

        let vars: String = overrides.vars.into_values().collect();
        let mut report = BugReport { title: material.title(), files: IndexMap::new(), gaps: Vec::new() };
        let steps = material.write_script(Words::new(&mask, &(plan_text + &vars)), dir, &mut report);
        let mut blocks = vec![Block::heading(2, &report.title)];
        section(&mut blocks, 3, "What happened", material.what_happened(&mut report)?);
        section(&mut blocks, 3, "Environment", material.environment());
        section(&mut blocks, 3, "Steps to reproduce", steps);
        section(&mut blocks, 3, "The server's log", material.log().await?);
        blocks.push(Block::Paragraph(format!("Recorded by valctl {}.", source.run.environment.valctl)));
        report.files.insert("bug.md".into(), markdown::render(&blocks).into_bytes());
        Ok(report)
    }
}

impl Material<'_> {
    fn title(&self) -> String {
        let what = match self.fault.symptom {
            Symptom::Server(error) | Symptom::Request(error) => error.cause.as_ref().unwrap_or(&error.message),
            Symptom::Test(test) => test.message.split(". Asked ").next().unwrap_or_default(),
            Symptom::Reply(finding) => &finding.message,
        };
        let engine = self.fault.variant.engine.as_deref().unwrap_or("Server");
        brief(&self.mask.apply(&format!("{engine}: {what}")), 160)
    }

    /// What was expected, and what came.
    fn expectation(&self) -> [String; 2] {
        let (expected, came) = match self.fault.symptom {
            Symptom::Server(error) => {
                let has_served = self.fault.variant.cases.iter().any(|case| !case.samples.is_empty());
                let expected = if has_served { "goes on answering" } else { "starts and answers" };
                (format!("the server {expected}"), format!("the server {}", error_text(error)))
            }
            Symptom::Request(error) => ("a complete reply".to_owned(), error_text(error)),
            Symptom::Reply(found) => ("a sound reply".to_owned(), format!("{} ({})", found.message, found.kind)),
            Symptom::Test(test) => (format!("the server passes the test `{}`", test.name), test.message.clone()),
        };
        [format!("Expected: {expected}."), format!("Got: {}", brief(&self.mask.apply(&came), MAX_TEXT_CHARS))]
    }

    /// The fault in words, with the prompt and the reply. Outputs that are no text join the report's files.
    fn what_happened(&self, report: &mut BugReport) -> Result<Vec<Block>> {
        let mut blocks = vec![Block::Bullets(self.expectation().into())];
        let Some(failed) = self.failed else { return Ok(blocks) };
        let mut shown = Shown::new(failed, &self.source.run, &[], self.store);
        shown.replies.truncate(MAX_PARTS);
        for (index, reply) in shown.replies.iter_mut().enumerate() {
            let Some(path) = reply.path.take().filter(|_| reply.medium != Medium::Text) else { continue };
            let name = format!("received-{}.{}", index + 1, path.extension().unwrap_or_default().display());
            if let Some(content) = self.mask.output(&path)? {
                report.files.insert(name.clone(), content);
                reply.path = Some(name.into());
            }
        }
        let mut parts = shown.prompt_parts();
        parts.drain(..parts.len().saturating_sub(MAX_PARTS / 2));
        parts.extend(shown.replies.iter().flat_map(|reply| reply.parts()).take(MAX_PARTS));
        for (label, text) in &mut parts {
            *label = self.mask.evidence(label);
            *text = self.mask.evidence(text);
        }
        if !parts.is_empty() {
            blocks.push(Block::Code(labelled(&parts, MAX_TEXT_CHARS).trim_end().to_owned()));
        }
        Ok(blocks)
    }

    fn environment(&self) -> Vec<Block> {
        let mut source = self.source.clone();
        source.run.variants.retain(|variant| variant.name == self.fault.variant.name);
        self.masked(combine::groups(vec![source]).iter().flat_map(environment::environment).collect())
    }

    fn masked(&self, mut blocks: Vec<Block>) -> Vec<Block> {
        for text in blocks.iter_mut().flat_map(Block::texts_mut) {
            *text = self.mask.apply(text);
        }
        blocks
    }

    /// The server's command or, without a server, the sample's own.
    fn invocation(&self) -> Option<Invocation<'_>> {
        let variant = self.fault.variant;
        let (argv, env, workdir) = match self.failed.and_then(|failed| failed.target.process.as_ref()) {
            Some(process) => (&process.argv, &process.env, Some(process.workdir.as_str())),
            None => (&variant.argv, &variant.env, variant.workdir.as_deref()),
        };
        let matters = |name: &String| self.source.own_env.contains(name) || !environment::is_incidental(name);
        let env = env.iter().filter(|(name, _)| matters(name)).map(|(name, value)| (name.as_str(), value.as_str()));
        let launch = self.plan.job.variant(&variant.name).and_then(|variant| variant.launches().next());
        let venv = launch.and_then(|launch| launch.place.venv.as_ref());
        let venv = venv.map(|venv| venv.shown().replace("{{source}}", "."));
        (!argv.is_empty()).then(|| Invocation { argv, env: env.collect(), workdir, venv })
    }

    /// Adds the script and its files to the report, and says how to use them.
    fn write_script(&self, mut words: Words, dir: &Path, report: &mut BugReport) -> Vec<Block> {
        let server = self.invocation().map(|invocation| invocation.lines(&mut words)).unwrap_or_default();
        let mut variables = std::mem::take(&mut words.used);
        let expectation = format!("In the recorded run: {}", self.expectation().join(" "));
        let mut steps = Vec::new();
        let url = self.failed.and_then(|failed| failed.target.url.as_ref());
        if url.is_some() && !server.is_empty() {
            steps.push(Block::Paragraph(format!("Start the server, as `bash {SCRIPT} serve` does:")));
            steps.push(Block::Code(server.join("\n")));
        }
        let script = if let Some(client) = self.fault.sample
            && self.fault.case.is_some_and(|case| case.kind == Some(Kind::Command))
        {
            let command = words.command(&client.argv);
            steps.push(Block::Paragraph(format!("Run this client, as `bash {SCRIPT}` does:")));
            steps.push(Block::Code(command.clone()));
            variables.extend(words.used);
            script::of_a_command(&server, &[command], &expectation)
        } else if let Some((failed, url)) = self.failed.zip(url) {
            let has_own_version = url::Url::parse(url).is_ok_and(|url| ends_in_a_version(url.path()));
            let mut curl =
                Curl { words, files: IndexMap::new(), store: self.store, plan: self.plan, dir, has_own_version };
            let requests = script::requests(self.samples, Some(failed.id), &mut curl, &mut report.gaps);
            let own_server = self.plan.job.variant(&self.fault.variant.name).and_then(|own| own.server.as_ref());
            let frame = Frame {
                server: &server,
                url: (self.mask.apply(url) == *url && !curl.words.has_a_variable(url)).then_some(url.as_str()),
                headers: own_server.map_or(&[], |server| &server.headers),
                expectation: &expectation,
            };
            let script = frame.around(&requests, &mut curl.words);
            let mut sending = format!("Run `bash {SCRIPT} URL` with the server's address. It needs only curl");
            if !curl.files.is_empty() {
                sending += &format!(", and beside it {}", listing(&Vec::from_iter(curl.files.keys())));
            }
            if failed.sample.question.is_none() && failed.sample.index as usize >= self.samples.len() {
                sending += &format!(
                    ". The fault came with the case's request {}, and may need those before it",
                    failed.sample.index + 1
                );
            }
            steps.push(Block::Paragraph(sending + "."));
            if script.len() <= MAX_QUOTED_SCRIPT_BYTES {
                steps.push(Block::Code(script.trim_end().to_owned()));
            }
            variables.extend(curl.words.used);
            report.files.extend(curl.files);
            script
        } else if server.is_empty() {
            report.gaps.push("The script can do nothing, as no command was started and no request failed.".into());
            script::of_a_command(&[], &[], &expectation)
        } else {
            steps.push(Block::Paragraph(format!("Run this, as `bash {SCRIPT}` does:")));
            steps.push(Block::Code(server.join("\n")));
            script::of_a_command(&[], &server, &expectation)
        };
        if !variables.is_empty() {
            let names = Vec::from_iter(variables.iter().map(|name| format!("`{name}`")));
            steps.push(Block::Paragraph(format!("The script reads what was masked from {}.", listing(&names))));
        }
        steps.extend(self.masked(vec![Block::Bullets(report.gaps.clone())]));
        report.files.insert(SCRIPT.into(), script.into_bytes());
        steps
    }

    /// The log around the error. That of a hang is the log's end, which has the stacks.
    async fn log(&self) -> Result<Vec<Block>> {
        let run = self.source.run.id;
        let variant = self.fault.variant;
        let has_hung = variant.error.iter().chain(self.fault.error()).any(|error| error.kind == FailureKind::Hang);
        let process = match self.failed.and_then(|failed| failed.target.process.as_ref()) {
            Some(started) => Some(started.process),
            None => IndexMap::<_, _>::from_iter(self.store.last_processes(run).await?).get(&variant.name).copied(),
        };
        let mut lines = self.fault.error().map(|error| error.log_tail.clone()).unwrap_or_default();
        if let Some(process) = process
            && (has_hung || lines.is_empty())
        {
            let until_us = match self.failed {
                Some(failed) if !has_hung => failed.sample.done_us.saturating_add(LAST_WORDS_US),
                _ => u64::MAX,
            };
            let bytes = self.store.log_tail(run, process, 0..=until_us, MAX_LOG_BYTES).await?;
            lines = Lines::of(&bytes);
            // A mask would not know a name or a secret that has lost its start.
            let cut_lines = usize::from(bytes.len() == MAX_LOG_BYTES).min(lines.len());
            let surplus = if has_hung { 0 } else { lines.len().saturating_sub(PLAIN_LOG_LINES) };
            lines.drain(..surplus.max(cut_lines));
        }
        let log = Vec::from_iter(lines.iter().map(|line| self.mask.apply(line))).join("\n");
        Ok(if log.is_empty() { Vec::new() } else { vec![Block::Code(log)] })
    }
}
