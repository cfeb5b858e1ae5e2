//! From a bare `sh` on the host to a running agent, uploading it if it is not there.
//!
//! Each script is one line, and nothing follows it until the shell has answered, because `sh` may read ahead.

use anyhow::{Context, Result, bail};
use tokio::io::{AsyncBufReadExt, AsyncReadExt};
use valctl_proto::message::GREETING;
use valctl_proto::shell_line;

use super::Link;
use super::agents::{self, Agent};
use crate::config::Host;
use crate::remote::connection::MAX_NOISE;

/// The whole SSH command line, as the login shell may be fish or csh.
pub const COMMAND: &str = "exec sh";
const MISSING: &str = "valctl-agent-7f3a missing";
const SEND: &str = "valctl-agent-7f3a send";
const UNFIT: &str = "valctl-agent-7f3a unfit";
/// Defines `why DIR`, which prints why that folder cannot take an agent of `$k` KiB, or nothing.
const WHY: &str = "why() { t=$1/.try-$$; if ! (echo '#!/bin/sh' >\"$t\") 2>/dev/null && [ ! -w \"$1\" ]; then echo readonly; \
    elif set -- $(df -Pk \"$1\" 2>/dev/null | tail -n 1) && [ \"${4:-$k}\" -lt $k ] 2>/dev/null; then echo full; \
    elif ! { chmod 700 \"$t\" && \"$t\"; } 2>/dev/null; then echo noexec; fi; rm -f \"$t\"; }";

/// `told` has the cause, a place that would do if there is one, and valctl's folder.
fn unfit(host: &Host, told: &str) -> String {
    let mut parts = told.trim_start().splitn(3, ' ');
    let cause = parts.next();
    let other = parts.next().filter(|path| !path.is_empty());
    let folder = parts.next();
    let cause = match cause {
        Some("noexec") => "is on a file system that is mounted noexec",
        Some("full") => "has too little disk for the agent; free some space",
        _ => "is read-only, or not this account's",
    };
    format!("{} {cause}. {}", crate::text::brief(folder.unwrap_or_default(), 300), host.folder_advice(other))
}

impl Link {
    pub(super) async fn start_agent(&mut self, host: &Host, agents: &[Agent]) -> Result<()> {
        let arms: String =
            agents.iter().map(|agent| format!("'Linux {}') a=$d/{};; ", agent.arch, agent.name)).collect();
        let place = match &host.address.state_dir {
            Some(dir) => format!("export VALCTL_STATE_DIR={}/valctl; ", shell_line(&[dir])),
            None => String::new(),
        };
        let look = format!(
            "{place}d=${{VALCTL_STATE_DIR:-${{XDG_STATE_HOME:-$HOME/.local/state}}/valctl}}/bin; m=$(uname -sm); case $m in {arms}*) a=;; esac; \
             if [ -x \"$a\" ]; then exec \"$a\" session; fi; printf '\\n{MISSING} %s %s\\n' \"$m\" \"$(getconf GNU_LIBC_VERSION 2>/dev/null)\"\n"
        );
        self.write(look.as_bytes()).await?;
        let answer = self.marker().await?;
        let Some(platform) = answer.strip_prefix(MISSING) else { return Ok(()) };

        let agent = agents::fitting(agents, host, platform)?;
        tracing::debug!("uploading {}", agent.path.display());
        let upload = format!(
            "{WHY}; k={}; (umask 077; mkdir -p \"$d\") 2>/dev/null; w=$(why \"$d\"); if [ \"$w\" ]; then \
             for o in /var/tmp /scratch /tmp; do [ \"$(why $o)\" ] || break; o=; done; \
             printf '\\n{UNFIT} %s %s %s\\n' $w \"${{o:+$o/$(id -un)}}\" \"${{d%/bin}}\"; exit; fi; \
             t=$d/.upload-$$; (umask 077; mkdir -p \"$d\" && : >\"$t\") && printf '\\n{SEND}\\n' && head -c {} >\"$t\" && chmod 700 \"$t\" && \
             \"$t\" session --install-as \"$a\"; rm -f \"$t\"; exit\n",
            agent.bytes.len() >> 10,
            agent.bytes.len()
        );
        self.write(upload.as_bytes()).await?;
        if let Some(told) = self.marker().await?.strip_prefix(UNFIT) {
            bail!(unfit(host, told));
        }
        self.write(&agent.bytes).await?;
        let started = self.marker().await.map(drop);
        if platform.contains("glibc") {
            return started;
        }
        started.context("the host seems to have no glibc, as Alpine has none, and the agent needs it")
    }

    /// The next line that is ours, past whatever the login shell prints.
    async fn marker(&mut self) -> Result<String> {
        let mut output = (&mut self.output).take(MAX_NOISE);
        let mut last_noise = String::new();
        loop {
            let mut line = Vec::new();
            if output.read_until(b'\n', &mut line).await.unwrap_or(0) == 0 {
                if output.limit() == 0 {
                    bail!("the login shell printed over 1 MiB before running a command; quieten its start-up files");
                }
                return Err(self.lost(&format!("the agent did not start{last_noise}")).await);
            }
            let line = String::from_utf8_lossy(&line).trim().to_owned();
            if line == GREETING || line == SEND || line.starts_with(MISSING) || line.starts_with(UNFIT) {
                return Ok(line);
            } else if !line.is_empty() {
                last_noise = format!(" after the shell printed {:?}", crate::text::brief(&line, 200));
            }
        }
    }
}
