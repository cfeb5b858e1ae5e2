//! A user's machine: a home, a config, a database and an ssh_config of its own, and nothing of the developer's.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use super::terminal::Terminal;
use super::wait::{patience, poll, poll_for};
use super::{Json, Outcome, wait_for};

pub struct Workstation {
    home: TempDir,
    env: Vec<(String, PathBuf)>,
    /// Ends every plan that is launched, so that a run on `local` leaves this machine's own GPU alone.
    pub(super) plan_suffix: &'static str,
}

impl Workstation {
    /// One that knows no host but `local`. See also [`super::TestHost::workstation`].
    pub fn new() -> Self {
        let station =
            Workstation { home: TempDir::with_prefix("valctl-station-").unwrap(), env: Vec::new(), plan_suffix: "" };
        station.write("ssh_config", "");
        station
    }

    /// Commands run in the home folder, so they can be given `name` as it is.
    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// The file is private, as ssh wants its keys and configs.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        path
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Tests run side by side, so other work on the CPUs is allowed unless `toml` says otherwise.
    pub fn configure(&self, toml: &str) {
        let allowance = if toml.contains("max_other_cpu") { "" } else { "max_other_cpu = 1\n" };
        self.write("valctl/config.toml", format!("{allowance}{toml}"));
    }

    /// Puts these lines at the top of the ssh_config, where they win. `HOME/` stands for the home folder.
    pub fn configure_ssh(&self, lines: &str) {
        let lines = lines.replace("HOME/", &format!("{}/", self.home.path().display()));
        self.write("ssh_config", format!("{lines}\n{}", self.read("ssh_config")));
    }

    pub fn set_env(&mut self, name: &str, value: impl AsRef<Path>) {
        self.env.push((name.to_owned(), value.as_ref().to_owned()));
    }

    /// A program in a session of its own, so that it cannot ask anything at the developer's terminal.
    pub fn program(&self, program: &str, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args).current_dir(self.home.path()).env_clear().stdin(Stdio::null());
        command.env("PATH", std::env::var_os("PATH").unwrap_or_default()).env("HOME", self.home.path());
        command.env("VALCTL_HOME", self.path("valctl")).env("XDG_STATE_HOME", self.path("state"));
        command.env("VALCTL_SSH_CONFIG", self.path("ssh_config")).envs(self.env.iter().cloned());
        let stdin = std::io::stdin();
        let detach = move || {
            rustix::process::setsid()?;
            // It fails unless the input is a pseudo-terminal.
            let _ = rustix::process::ioctl_tiocsctty(&stdin);
            Ok(())
        };
        // SAFETY: two system calls, which neither allocate nor lock.
        #[allow(unsafe_code)]
        unsafe {
            command.pre_exec(detach)
        };
        command
    }

    #[track_caller]
    pub fn run(&self, program: &str, args: &[&str]) -> Outcome {
        Running::start(self.program(program, args)).finish()
    }

    pub fn command(&self, args: &[&str]) -> Command {
        self.program(env!("CARGO_BIN_EXE_valctl"), args)
    }

    pub fn start(&self, args: &[&str]) -> Running {
        Running::start(self.command(args))
    }

    #[track_caller]
    pub fn valctl(&self, args: &[&str]) -> Outcome {
        self.start(args).finish()
    }

    pub fn at_a_terminal(&self, args: &[&str]) -> Terminal {
        Terminal::start(self.command(args))
    }

    /// `host check --json` on the default host.
    #[track_caller]
    pub fn check(&self) -> Outcome {
        self.valctl(&["host", "check", "--json"])
    }

    /// Saves a plan with the same additions as [`Workstation::launch`] makes.
    pub fn write_plan(&self, name: &str, plan: impl AsRef<str>) {
        self.write(name, format!("{}{}", plan.as_ref(), self.plan_suffix));
    }

    pub fn start_launch(&self, plan: &str) -> Running {
        self.write_plan("plan.toml", plan);
        self.start(&["launch", "plan.toml", "--json"])
    }

    /// Saves the plan as `plan.toml`, and runs it on the default host with `--json`.
    #[track_caller]
    pub fn launch(&self, plan: &str) -> Outcome {
        self.start_launch(plan).finish()
    }

    #[track_caller]
    pub fn results(&self, run: &str) -> Value {
        self.valctl(&["results", run, "--json"]).succeeds().run()
    }

    #[track_caller]
    pub fn runs(&self) -> Vec<Value> {
        self.valctl(&["results", "--json"]).succeeds().json()["runs"].items().to_vec()
    }

    /// Each look is a login. On the emulated host, where that slows the run, use [`Running::until`].
    #[track_caller]
    pub fn wait_for_log(&self, run: &str, text: &str) -> Outcome {
        wait_for(text, || Some(self.valctl(&["logs", run])).filter(|logs| logs.stdout.contains(text)))
    }
}

/// A command in the background. It is killed when dropped.
pub struct Running {
    shown: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

pub(super) fn shown(command: &Command) -> String {
    let program = Path::new(command.get_program()).file_name().unwrap_or_default();
    [program].into_iter().chain(command.get_args()).collect::<Vec<_>>().join(" ".as_ref()).to_string_lossy().into()
}

impl Running {
    pub fn start(mut command: Command) -> Self {
        let stdout = NamedTempFile::new().unwrap();
        let stderr = NamedTempFile::new().unwrap();
        let to = |file: &NamedTempFile| File::options().append(true).open(file).unwrap();
        let child = command.stdout(to(&stdout)).stderr(to(&stderr)).spawn().unwrap();
        Running { shown: shown(&command), child, stdout, stderr }
    }

    fn outcome(&self, code: Option<i32>) -> Outcome {
        Outcome::new(self.shown.clone(), code, fs::read(&self.stdout).unwrap(), &fs::read(&self.stderr).unwrap())
    }

    #[track_caller]
    pub fn wait_until_it_says(&mut self, text: &str) -> Outcome {
        poll(|| {
            let ended = self.child.try_wait().unwrap();
            let so_far = self.outcome(None);
            (ended.is_some() || so_far.stdout.contains(text) || so_far.stderr.contains(text)).then_some(())
        });
        self.outcome(None).says(text)
    }

    /// Waits for something that this command brings about. If it ends first, the failure shows what it said.
    #[track_caller]
    pub fn until(&mut self, what: &str, mut holds: impl FnMut() -> bool) {
        poll(|| (self.has_ended() || holds()).then_some(()));
        assert!(holds(), "waited in vain for {what}: {}", self.outcome(None));
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub fn finish(self) -> Outcome {
        self.finish_within(patience())
    }

    #[track_caller]
    pub fn finish_within(mut self, patience: Duration) -> Outcome {
        let ended = poll_for(patience, || self.child.try_wait().unwrap());
        let Some(status) = ended else { panic!("a hang: {}", self.outcome(None)) };
        self.outcome(status.code())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
