//! `repro.sh`, which needs only bash and curl.

use std::collections::BTreeMap;

use valctl_proto::job::{Header, Kind};

use super::curl::Curl;
use super::shell::{Words, quote, variable_name};
use crate::text::brief;
use crate::view::recorded::Recorded;

/// shellcheck would take the quotes, dollars and tildes of a prompt for mistakes.
const HEAD: &str = "#!/usr/bin/env bash
# Shows the fault that bug.md describes.
# shellcheck disable=SC1003,SC1111,SC1112,SC2016,SC2026,SC2088,SC2140
set -u
";

const POST: &str = r#"cd "$(dirname "$0")" || exit

post() {
  curl --disable --silent --show-error --no-buffer --globoff --http1.1 --noproxy '*' \
    --header User-Agent: --header Expect: --write-out '\nHTTP %{http_code}\n' \
"#;

/// How a server or a command was started.
pub struct Invocation<'a> {
    pub argv: &'a [String],
    /// Only the variables that bear on the result.
    pub env: BTreeMap<&'a str, &'a str>,
    pub workdir: Option<&'a str>,
    pub venv: Option<String>,
}

impl Invocation<'_> {
    pub fn lines(&self, words: &mut Words) -> Vec<String> {
        let mut lines = Vec::new();
        let workdir = self.workdir.map(|dir| words.mask.apply(dir));
        match workdir.as_deref() {
            None | Some(".") => {}
            Some("~") => lines.push("cd || exit".to_owned()),
            Some(dir) => lines.push(format!("cd {} || exit", words.masked_word(dir, "WORKDIR"))),
        }
        if let Some(venv) = &self.venv {
            let programs = words.mask.apply(&format!("{venv}/bin"));
            lines.push(format!("PATH={}:$PATH", words.masked_word(&programs, "VENV")));
        }
        for (name, value) in self.env.iter().filter(|(name, _)| variable_name(name) == name.trim_start_matches('_')) {
            // Whether a value is a secret may show only by its name.
            let setting = words.mask.apply(&format!("{name}={value}"));
            let masked = setting.split_once('=').map_or("", |(_, masked)| masked);
            lines.push(format!("export {name}={}", words.masked_word(masked, name)));
        }
        lines.push(format!("exec {}", words.command(self.argv)));
        lines
    }
}

/// What every script begins with. `server` has the lines that start one, if there is one to start.
fn head(server: &[String]) -> String {
    if server.is_empty() {
        return format!("{HEAD}\n");
    }
    format!("{HEAD}\nif [[ ${{1-}} == serve ]]; then\n  {}\nfi\n\n", server.join("\n  "))
}

/// A script that runs a command, and sends no request of its own.
pub fn of_a_command(server: &[String], lines: &[String], expectation: &str) -> String {
    format!("{}{}\n{}\n", head(server), echo(expectation), lines.join("\n"))
}

fn echo(text: &str) -> String {
    format!(r"printf '%s\n' {}", quote(&brief(text, 2000)))
}

/// What a script that sends requests has besides them.
pub struct Frame<'a> {
    /// The lines that start the server, unless it was already running.
    pub server: &'a [String],
    /// Absent if it would tell of the machine.
    pub url: Option<&'a str>,
    pub headers: &'a [Header],
    pub expectation: &'a str,
}

impl Frame<'_> {
    pub fn around(&self, requests: &str, words: &mut Words) -> String {
        let mut script = head(self.server);
        script += &match self.url {
            Some(url) => format!("url={}\nurl=${{1:-${{URL:-$url}}}}\n", quote(url)),
            None => "url=${1:-${URL:?give the address of the server as an argument}}\n".to_owned(),
        };
        script += "url=${url%/}\nurl=${url%/v1}\n";
        let headers: String = self.headers.iter().map(|header| header_option(header, words)).collect();
        for name in words.used.clone() {
            script += &match words.defaults.get(&name).cloned() {
                Some(default) => format!("[[ ${{{name}-}} ]] || {name}={}\n", words.masked_word(&default, "SECRET")),
                None => format!(": \"${{{name}:?set it to the secret that was left out}}\"\n"),
            };
        }
        format!(
            "{script}{POST}{headers}    --url \"$url$1\" \"${{@:2}}\"\n}}\n\n{requests}echo\n{}\n",
            echo(self.expectation)
        )
    }
}

/// The header comes through a pipe, so that no key shows in the list of processes.
fn header_option(Header { name, text, secret }: &Header, words: &mut Words) -> String {
    let secret = secret.as_ref().map(|name| words.variable(name)).unwrap_or_default();
    let value = words.mask.apply(text) + &secret;
    let line = if value.is_empty() { format!("{name};") } else { format!("{name}: {value}") };
    format!("    --header @<(printf %s {}) \\\n", words.masked_word(&line, &name.to_uppercase()))
}

/// The commands that send these samples in their order, with those at once that were in flight together. Each sample
/// that cannot be sent adds a line to `gaps`.
pub fn requests(samples: &[Recorded], failed: Option<u64>, curl: &mut Curl, gaps: &mut Vec<String>) -> String {
    let waves = waves(samples);
    let mut script = String::new();
    if waves.len() < samples.len() {
        script += "replies=$(mktemp -d) || exit\ntrap 'rm -r \"$replies\"' EXIT\n\n";
    }
    for wave in waves {
        let mut sent = Vec::new();
        for recorded in wave {
            match curl.command(recorded) {
                Ok(command) => {
                    let title = curl.words.mask.evidence(&title(recorded, failed));
                    sent.push((recorded.id, format!("{}\n{command}", echo(&title))));
                }
                Err(error) => gaps.push(format!("The script leaves out request {}: {error:#}.", recorded.id)),
            }
        }
        if let [(_, only)] = &sent[..] {
            script += &format!("{only}\n\n");
        } else if !sent.is_empty() {
            script += &format!("# These {} were in flight together.\n", sent.len());
            for (id, command) in &sent {
                script += &format!("{{\n{command}\n}} >\"$replies/{id}\" 2>&1 &\n");
            }
            let files = Vec::from_iter(sent.iter().map(|(id, _)| id.to_string()));
            script += &format!("wait\ncat \"$replies\"/{{{}}}\n\n", files.join(","));
        }
    }
    script
}

fn waves(samples: &[Recorded]) -> Vec<Vec<&Recorded>> {
    let mut in_order = Vec::from_iter(samples);
    in_order.sort_by_key(|recorded| recorded.sample.sent_us);
    let mut waves: Vec<Vec<&Recorded>> = Vec::new();
    for recorded in in_order {
        match waves.last_mut() {
            Some(wave) if wave.iter().any(|other| other.sample.done_us > recorded.sample.sent_us) => {
                wave.push(recorded)
            }
            _ => waves.push(vec![recorded]),
        }
    }
    waves
}

fn title(Recorded { id, sample, case, .. }: &Recorded, failed: Option<u64>) -> String {
    let mut title = format!("== Request {id}");
    let mut kind = case.kind;
    if let Some(question) = &sample.question {
        kind = question.kind;
        title += &format!(" ({})", question.step);
        title.extend(question.expected.as_ref().map(|answer| format!(", expecting {}", answer.replace('|', " or "))));
    }
    if failed == Some(*id) {
        title += ", which showed the fault";
    }
    if !kind.spec().writes_tokens {
        title += &format!(". Its reply goes to the file reply-{id}");
    }
    if kind == Kind::Video && !case.sync {
        title += ", and names a job: ask for /v1/videos/ID until that ends, and then for /v1/videos/ID/content";
    }
    title
}
