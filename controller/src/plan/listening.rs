//! Keeps a server that valctl starts off the host's network, unless the plan names an address for it.

use std::net::IpAddr;
use std::sync::LazyLock;

use regex::Regex;
use valctl_proto::job::Launch;
use valctl_proto::word::{Part, Word};

use super::engines::{ENGINES, Engine, LOOPBACK};
use super::resolver::Resolver;
use crate::text::regex;

/// The engines that listen on every interface by default: each one's command, and its flag for an address.
static OPEN_ENGINES: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
    let compile = |engine: &Engine| Some((regex(engine.open_command?), engine.address_flag?));
    ENGINES.iter().filter_map(compile).collect()
});
static ADDRESS: LazyLock<Regex> = LazyLock::new(|| regex(r#"\s--host(?:name)?(?:=|\s+)['"]?([^\s'"]*)"#));

/// The flag that tells this command's engine where to listen, if it would otherwise listen everywhere.
fn flag_of_an_open_engine(command: &str) -> Option<&'static str> {
    OPEN_ENGINES.iter().find(|(pattern, _)| pattern.is_match(command)).map(|(_, flag)| *flag)
}

/// Whether this is an IP address that other machines can reach. For a name, the runner tells once the server listens.
fn is_beyond_loopback(address: &str) -> bool {
    address.parse().is_ok_and(|address: IpAddr| !address.is_loopback())
}

/// Adds the flag to a script, as for `sh -c`. It goes before the engine's `--port`, as its last argument is not known.
fn add_to_script(script: &mut Word, flag: &str) {
    let mut before = String::new();
    for part in &mut script.0 {
        let Part::Text(text) = part else { continue };
        let follows_the_engine = |at: &usize| flag_of_an_open_engine(&format!("{before}{}", &text[..*at])).is_some();
        if let Some(at) = text.match_indices("--port").map(|(at, _)| at).find(follows_the_engine) {
            return text.insert_str(at, &format!("{flag} {LOOPBACK} "));
        }
        before += text;
    }
}

impl Resolver<'_> {
    /// Tells a server that is not in a container to listen on loopback, or warns if the plan names an open address.
    pub(super) fn keep_on_loopback(&mut self, launch: &mut Launch) {
        let command = launch.shown().join(" ");
        if let Some(named) = ADDRESS.captures_iter(&command).last() {
            let address = &named[1];
            if is_beyond_loopback(address) {
                self.warn(format!(
                    "a server is told to listen on {address}, where other machines can reach it; valctl needs only {LOOPBACK}"
                ));
            }
            return;
        }
        let Some(flag) = flag_of_an_open_engine(&command) else { return };
        let is_a_script = |word: &Word| word.shown().contains(" --") && flag_of_an_open_engine(&word.shown()).is_some();
        match launch.argv.iter().position(is_a_script) {
            Some(index) => add_to_script(&mut launch.argv[index], flag),
            None => launch.argv.extend([Word::text(flag), Word::text(LOOPBACK)]),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::document::Document;
    use crate::plan::{Overrides, Plan, Purpose};

    fn plan(command: &str) -> Plan {
        let text = format!("serve.command = {command:?}\n[[case]]\nname = 'c'\nkind = 'chat'\nprompts = ['a']");
        Plan::of(&Document { path: "plan.toml".into(), text }, &Overrides::default(), Purpose::Judge).unwrap()
    }

    fn as_it_runs(command: &str) -> String {
        plan(command).job.launches().next().unwrap().shown().join(" ")
    }

    #[test]
    fn an_engine_that_would_listen_everywhere_gets_loopback() {
        for (engine, flag) in [
            ("vllm serve m", "--host"),
            ("env A=1 /venv/bin/vllm serve m --omni", "--host"),
            ("uv run vllm-omni serve m", "--host"),
            ("python -m vllm.entrypoints.openai.api_server --model m", "--host"),
            ("python -m vllm.entrypoints.cli.main serve m", "--host"),
            ("text-generation-launcher --model-id m", "--hostname"),
        ] {
            let command = format!("{engine} --port {{{{port}}}}");
            assert_eq!(as_it_runs(&command), format!("{command} {flag} 127.0.0.1"));
        }
        assert_eq!(
            as_it_runs("sh -c 'warm --port 1; exec vllm serve m --port {{port}} 2>&1'"),
            "sh -c warm --port 1; exec vllm serve m --host 127.0.0.1 --port {{port}} 2>&1"
        );
    }

    #[test]
    fn any_other_command_stays_as_it_is_and_an_open_address_is_warned_of() {
        for (command, is_open) in [
            ("vllm serve m --port {{port}} --host 0.0.0.0", true),
            ("vllm serve m --port {{port}} --host=::", true),
            ("llama-server --host 192.0.2.1 --port {{port}}", true),
            ("vllm serve m --port {{port}} --host localhost", false),
            ("python -m sglang.launch_server --port {{port}}", false),
            ("my-vllm serve --backend vllm --port {{port}}", false),
        ] {
            assert_eq!(as_it_runs(command), command);
            assert_eq!(plan(command).warnings.len(), usize::from(is_open), "{command}");
        }
    }
}
