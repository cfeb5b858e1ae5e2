//! From a bare `sh` on the host to a running agent, uploading it if it is not there.
//!
//! Each script is one line, and nothing follows it until the shell has answered, because `sh` may read ahead.

use anyhow::{Result, bail};
use tokio::io::{AsyncBufReadExt, AsyncReadExt};
use valctl_proto::message::GREETING;

use super::Link;
use super::agents::{self, Agent};
use crate::config::Host;

/// The whole SSH command line, as the login shell may be fish or csh.
pub const COMMAND: &str = "exec sh";
const MISSING: &str = "valctl-agent-7f3a missing";
const SEND: &str = "valctl-agent-7f3a send";
/// What a login shell may print before its command starts.
const MAX_NOISE: u64 = 1 << 20;

impl Link {
    pub(super) async fn start_agent(&mut self, host: &Host, agents: &[Agent]) -> Result<()> {
        let arms: String =
            agents.iter().map(|agent| format!("'Linux {}') a=$d/{};; ", agent.arch, agent.name)).collect();
        let look = format!(
            "d=${{XDG_STATE_HOME:-$HOME/.local/state}}/valctl/bin; m=$(uname -sm); case $m in {arms}*) a=;; esac; \
             if [ -x \"$a\" ]; then exec \"$a\" session; fi; printf '\\n{MISSING} %s %s\\n' \"$m\" \"$(getconf GNU_LIBC_VERSION 2>/dev/null)\"\n"
        );
        self.write(look.as_bytes()).await?;
        let answer = self.marker().await?;
        let Some(platform) = answer.strip_prefix(MISSING) else { return Ok(()) };

        let agent = agents::fitting(agents, host, platform)?;
        tracing::debug!("uploading {}", agent.path.display());
        let upload = format!(
            "t=$d/.upload-$$; (umask 077; mkdir -p \"$d\" && : >\"$t\") && printf '\\n{SEND}\\n' && head -c {} >\"$t\" && chmod 700 \"$t\" && \
             \"$t\" session --install-as \"$a\"; rm -f \"$t\"; exit\n",
            agent.bytes.len()
        );
        self.write(upload.as_bytes()).await?;
        self.marker().await?;
        self.write(&agent.bytes).await?;
        self.marker().await.map(drop)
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
            if line == GREETING || line == SEND || line.starts_with(MISSING) {
                return Ok(line);
            } else if !line.is_empty() {
                last_noise = format!(" after the shell printed {:?}", crate::text::brief(&line, 200));
            }
        }
    }
}
