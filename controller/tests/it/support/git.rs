//! A git repository whose commits each hold the flags of the stand-in server.

use super::{Workstation, needs_programs};

/// It is `repo` in the workstation's home, which is also the home of the host `local`.
pub struct Repository<'a> {
    station: &'a Workstation,
    pub hashes: Vec<String>,
}

impl<'a> Repository<'a> {
    /// Builds note themselves in `builds`. A commit whose flags are "broken" does not build.
    pub const PLAN: &'static str = r#"
name = "source"
source.repo = "~/repo"
source.build = "sh -c 'echo compiling; git rev-parse HEAD >> ~/builds; ! grep broken flags && cp flags built'"
serve.command = "sh -c 'exec model_server.py --port $0 $(cat $1/built)' {{port}} {{source}}"
"#;

    pub fn new<S: AsRef<str>>(station: &'a Workstation, flags_of_each_commit: impl IntoIterator<Item = S>) -> Self {
        needs_programs(&["git"]);
        station.write(".gitconfig", "[user]\nname = valctl\nemail = valctl@example.invalid\n");
        station.run("git", &["init", "--quiet", "--initial-branch=main", "repo"]).succeeds();
        let mut repository = Repository { station, hashes: Vec::new() };
        for flags in flags_of_each_commit {
            repository.commit(flags.as_ref());
        }
        repository
    }

    pub fn commit(&mut self, flags: &str) {
        self.station.write("repo/flags", flags);
        let script = format!(
            "git add flags && git commit -q --allow-empty -m 'Change {}' && git rev-parse HEAD",
            self.hashes.len()
        );
        self.hashes.push(self.shell(&script));
    }

    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        self.station.run("sh", &["-ec", &format!("cd repo; {script}")]).succeeds().stdout.trim().to_owned()
    }

    /// Of every file in it, git's own included.
    pub fn digests(&self) -> String {
        self.shell("find . -type f | sort | xargs sha256sum")
    }

    pub fn builds(&self) -> Vec<String> {
        self.station.read("builds").lines().map(String::from).collect()
    }
}
