//! Transient units of the account's own systemd: one for the runner, and a slice with one for each process.

use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result};

use super::{GRACE, Supervise, agent_path, guardian, strays};
use crate::os::handoff::ProcessSetup;
use crate::os::{logind, tool};
use crate::state::layout::{self, Meta, RunDir, is_run_id};

/// Finalize runs under this limit, so it must cover stopping the server, waiting for VRAM and restoring holders.
pub const FINALIZE_LIMIT: Duration = Duration::from_secs(15 * 60);
/// A shim has been stopped by then, so systemd has only to kill.
const STOP_PATIENCE: Duration = Duration::from_secs(10);

/// From version 243 on, systemd stops a whole unit when the kernel kills one of its processes, unless it is told not to.
/// That would look like a logout, and not like the server's failure. Earlier versions refuse the setting.
static HAS_AN_OOM_POLICY: LazyLock<bool> = LazyLock::new(|| {
    let shown = tool::run(&["systemctl", "--user", "show", "--property=DefaultOOMPolicy"], tool::QUICK);
    shown.is_ok_and(|shown| shown.starts_with("DefaultOOMPolicy="))
});

pub struct Systemd;

/// A dash would nest the slice in a parent that outlives the run.
fn slice(run: &RunDir) -> String {
    format!("valctl_{}.slice", run.id)
}

fn runner_unit(run: &RunDir) -> String {
    format!("valctl-{}.service", run.id)
}

/// Whether the runner, or the finalize that follows it, is still at work.
pub fn is_runner_unit_busy(run: &RunDir) -> bool {
    let shown = tool::run(&["systemctl", "--user", "show", "--property=ActiveState", &runner_unit(run)], tool::QUICK);
    shown.is_ok_and(|shown| !["ActiveState=inactive", "ActiveState=failed"].contains(&shown.trim()))
}

pub fn is_run_slice(unit: &str) -> bool {
    unit.strip_prefix("valctl_").and_then(|rest| rest.strip_suffix(".slice")).is_some_and(is_run_id)
}

/// systemd expands `$` in a command's arguments, and only the state folder's path reaches one.
fn argument(path: &Path) -> String {
    path.to_string_lossy().replace('$', "$$")
}

fn quoted(word: &str) -> String {
    format!("\"{}\"", word.replace('\\', "\\\\").replace('"', "\\\""))
}

fn start(unit: &str, options: &[String], role: &str, path: &Path) -> Result<()> {
    let mut command =
        tool::command(&["systemd-run", "--user", "--quiet", "--collect", "--property=Type=exec", "--unit", unit]);
    // With `mixed`, only the main process gets SIGTERM, and whatever it leaves is killed.
    command.arg("--property=KillMode=mixed").args(options).arg(agent_path()?).arg(role).arg(argument(path));
    tool::output(command, tool::QUICK).map(drop).with_context(|| format!("systemd could not start {unit}"))
}

impl Supervise for Systemd {
    fn start_runner(&self, run: &RunDir, _: &Meta, setup: &ProcessSetup) -> Result<()> {
        let finalize =
            format!("{} finalize {}", quoted(&agent_path()?.to_string_lossy()), quoted(&argument(&run.path)));
        let options = [
            "--description=valctl runner".to_owned(),
            // The second does the work if the first is killed.
            format!("--property=ExecStopPost=-{finalize}"),
            format!("--property=ExecStopPost={finalize}"),
            format!("--property=TimeoutStopSec={}", FINALIZE_LIMIT.as_secs()),
        ];
        if !logind::lingers() && logind::is_in_a_session() {
            guardian::spawn_and_reap(run, "keeper", &run.path)?;
        }
        setup.hand_to_runner(&run.path, || start(&runner_unit(run), &options, "runner", &run.path))
    }

    fn start_shim(&self, run: &RunDir, process: u32) -> Result<Option<String>> {
        let unit = format!("valctl-{}-{process}.service", run.id);
        let mut options = vec![
            "--description=valctl workload".to_owned(),
            format!("--slice={}", slice(run)),
            format!("--property=TimeoutStopSec={}", GRACE.as_secs() + 5),
            "--property=TasksMax=infinity".to_owned(),
        ];
        if *HAS_AN_OOM_POLICY {
            options.push("--property=OOMPolicy=continue".to_owned());
        }
        start(&unit, &options, "shim", &run.process(process).join(layout::SPEC))?;
        Ok(Some(unit))
    }

    fn sweep(&self, run: &RunDir) -> Result<()> {
        // With no such slice, no manager or no answer, what is left has to be looked for.
        tool::run(&["systemctl", "--user", "stop", &slice(run)], STOP_PATIENCE).map(drop).or_else(|_| strays::kill(run))
    }
}
