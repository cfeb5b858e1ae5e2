//! Writes the plan of `valctl check`: a server, its conformance case, and a short benchmark.

use std::fmt::Write;

use serde_json::{Map, Value};
use valctl_proto::job::{Kind, Launch};
use valctl_proto::word::Word;

use super::arguments::Arguments;
use super::cards::cards_needed;
use super::command;
use super::engines::{ENGINES, Engine, LOOPBACK};

/// For each kind of server, the keys of its benchmark and its params.
const BENCHMARKS: [(Kind, &str, &str); 5] = [
    (Kind::Chat, TEXT_BENCHMARK, "temperature = 0"),
    (Kind::Completion, TEXT_BENCHMARK, "temperature = 0"),
    (Kind::Embedding, "prompts = [\"The boat left the harbour early.\"]\nwarmup = 1\nrequests = 32", ""),
    (Kind::Image, "prompts = [\"A lighthouse on a rocky coast\"]\nseeds = [1, 2]", "size = \"512x512\""),
    (Kind::Speech, "prompts = [\"The boat left the harbour early, and came back at noon.\"]\nrequests = 4", ""),
];
const TEXT_BENCHMARK: &str =
    "prompts = [\"Write a long story about the sea.\"]\ncache = \"cold\"\noutput_tokens = 48\nrequests = 4";
/// The ends of an address that was copied from a request, and not from a client's settings.
const ROUTES: [&str; 7] =
    ["/chat/completions", "/completions", "/embeddings", "/images/generations", "/audio/speech", "/models", "/health"];

pub enum Target {
    Url(String),
    Command(Vec<String>),
}

/// All that the command line says about the plan.
pub struct CheckPlan {
    pub target: Target,
    pub host: String,
    /// Where a command starts, if not in the home folder.
    pub workdir: Option<String>,
    pub devices: Option<Vec<u32>>,
    pub api_key_env: Option<String>,
    pub params: Map<String, Value>,
    pub serves: Option<Kind>,
    pub tests: Vec<String>,
    pub max_context: Option<u32>,
}

fn toml_of(value: impl serde::Serialize) -> Result<String, String> {
    let value = toml::Value::try_from(value).map_err(|error| format!("a plan cannot hold this value: {error}"))?;
    Ok(value.to_string())
}

fn base_url(typed: &str) -> String {
    let typed = typed.trim().trim_end_matches('/');
    let base = ROUTES.iter().find_map(|route| typed.strip_suffix(route)).unwrap_or(typed);
    if base.contains("://") { base.to_owned() } else { format!("http://{base}") }
}

/// A command as it was pasted after `--`, in the terms of a plan.
struct Pasted {
    argv: Vec<String>,
    env: Vec<(String, String)>,
    port: Option<u16>,
    /// The key that the server is told to ask for.
    key: Option<String>,
    cards: u64,
}

impl Pasted {
    fn read(words: &[String]) -> Result<Self, String> {
        let mut argv = match words {
            [line] if line.contains(char::is_whitespace) => command::split(line)?,
            _ => words.to_vec(),
        };
        let mut env = Vec::new();
        while let Some((name, value)) = argv.first().and_then(|word| word.split_once('='))
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        {
            env.push((name.to_owned(), value.to_owned()));
            argv.remove(0);
        }
        let launch = Launch { argv: argv.iter().map(Word::text).collect(), ..Launch::default() };
        let arguments = Arguments::of(&launch);
        let mut pasted = Pasted {
            key: arguments.value(&["--api-key"]).map(str::to_owned),
            cards: cards_needed(&launch),
            port: None,
            argv,
            env,
        };
        let is_told_its_port = pasted
            .argv
            .iter()
            .chain(pasted.env.iter().map(|(_, value)| value))
            .any(|word| command::names(word, "port"));
        // A plan finds the port of a container line by itself.
        if !is_told_its_port && launch.container().is_none() {
            pasted.choose_a_port(&arguments)?;
        }
        Ok(pasted)
    }

    fn choose_a_port(&mut self, arguments: &Arguments) -> Result<(), String> {
        let engine = ENGINES.iter().find(|engine| engine.programs.iter().any(|program| arguments.runs(program)));
        let variable = engine.and_then(|engine| engine.port_variable);
        let in_the_environment = self.env.iter().find(|(name, _)| Some(name.as_str()) == variable);
        let told = arguments.value(&["--port"]).or(in_the_environment.map(|(_, value)| value.as_str()));
        if let Some(port) = told.and_then(|told| told.rsplit(':').next()?.parse().ok()) {
            self.port = Some(port);
            return Ok(());
        }
        match (engine, variable) {
            (Some(engine), Some(name)) if engine.address_flag.is_none() => {
                self.env.push((name.to_owned(), format!("{LOOPBACK}:{{{{port}}}}")));
            }
            (Some(engine), _) if arguments.is_a_script => self.port = engine.port,
            (Some(_), _) => self.argv.extend(["--port".to_owned(), "{{port}}".to_owned()]),
            (None, _) => {
                return Err("valctl does not know how to tell this program its port; give it `--port 8000`, or put \
                            {{port}} where it takes one"
                    .into());
            }
        }
        Ok(())
    }

    /// Such as "vllm", where the command or its image is that of a known engine.
    fn engine_name(&self) -> Option<&'static str> {
        let line = self.argv.join(" ");
        let is_named = |engine: &&Engine| engine.programs.iter().chain(engine.images).any(|name| line.contains(name));
        ENGINES.iter().find(is_named)?.programs.first()?.split(' ').next()
    }

    /// The cards that `CUDA_VISIBLE_DEVICES=` before the command names, which a plan gives as `devices`.
    fn take_devices(&mut self) -> Option<Vec<u32>> {
        let at = self.env.iter().position(|(name, _)| name == "CUDA_VISIBLE_DEVICES")?;
        let listed = self.env[at].1.split(',').filter(|index| !index.is_empty());
        let devices = listed.map(|index| index.trim().parse().ok()).collect::<Option<_>>()?;
        self.env.remove(at);
        Some(devices)
    }
}

impl CheckPlan {
    /// The plan as TOML. The error says what is wrong with the command line.
    pub fn text(&self) -> Result<String, String> {
        let mut text = format!("name = \"check\"\nhost = {}\n", toml_of(&self.host)?);
        text += &self.server()?;
        text += "\n[[case]]\nname = \"conformance\"\nkind = \"conformance\"\ntimeout = \"5m\"\n";
        if let Some(kind) = self.serves {
            let _ = writeln!(text, "serves = \"{kind}\"");
        }
        if !self.tests.is_empty() {
            let _ = writeln!(text, "tests = {}", toml_of(&self.tests)?);
        }
        if let Some(tokens) = self.max_context {
            let _ = writeln!(text, "max_context = {tokens}");
        }
        if !self.params.is_empty() {
            let _ = writeln!(text, "params = {}", toml_of(&self.params)?);
        }
        if self.tests.is_empty() {
            text += &self.benchmarks()?;
        }
        Ok(text)
    }

    /// The plan's server and its one variant. An address is a var and an engine names the variant, so that in a report
    /// no check replaces that of another server.
    fn server(&self) -> Result<String, String> {
        let mut top = String::new();
        let mut serve = String::new();
        let mut devices = self.devices.clone();
        let mut name = "server";
        match &self.target {
            Target::Url(url) => {
                let _ = writeln!(top, "vars.url = {}", toml_of(base_url(url))?);
                serve += "url = \"{{url}}\"\nready_timeout = \"6s\"\n";
            }
            Target::Command(words) => {
                let mut pasted = Pasted::read(words)?;
                name = pasted.engine_name().unwrap_or(name);
                let several = (pasted.cards > 1).then(|| (0..pasted.cards.min(64) as u32).collect());
                let visible = pasted.take_devices();
                devices = devices.or(visible).or(several);
                if let Some(workdir) = &self.workdir {
                    let _ = writeln!(top, "workdir = {}", toml_of(workdir)?);
                }
                for (name, value) in &pasted.env {
                    let _ = writeln!(top, "env.{name} = {}", toml_of(value)?);
                }
                let _ = writeln!(serve, "command = {}", toml_of(&pasted.argv)?);
                if let Some(port) = pasted.port {
                    let _ = writeln!(serve, "port = {port}");
                }
                if let (Some(key), None) = (pasted.key, &self.api_key_env) {
                    let _ = writeln!(serve, "headers.Authorization = {}", toml_of(format!("Bearer {key}"))?);
                }
            }
        }
        if let Some(name) = &self.api_key_env {
            let _ = writeln!(serve, "api_key_env = {}", toml_of(name)?);
        }
        if let Some(devices) = devices {
            let _ = writeln!(top, "gpu.devices = {}", toml_of(devices)?);
        }
        Ok(format!("{top}\n[serve]\n{serve}\n[[variant]]\nname = \"{name}\"\n"))
    }

    /// One for the server's kind or, while that is unknown, one for each kind.
    fn benchmarks(&self) -> Result<String, String> {
        let mut text = String::new();
        for (kind, keys, own_params) in BENCHMARKS {
            if self.serves.is_some_and(|serves| serves != kind) {
                continue;
            }
            let mut params: Map<String, Value> = toml::from_str(own_params).expect("the table above is TOML");
            params.extend(self.params.clone());
            let _ = writeln!(text, "\n[[case]]\nname = \"{kind}\"\nkind = \"{kind}\"\ntimeout = \"5m\"\n{keys}");
            text += "allow_failure = \"rate_limit\"\n";
            if !params.is_empty() {
                let _ = writeln!(text, "params = {}", toml_of(&params)?);
            }
            if self.serves.is_none() {
                text += "if_served = true\n";
            }
        }
        Ok(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan_of(line: &str) -> Result<toml::Table, String> {
        let plan = CheckPlan {
            target: Target::Command(shlex::split(line).unwrap()),
            host: "local".into(),
            workdir: None,
            devices: None,
            api_key_env: None,
            params: Map::new(),
            serves: None,
            tests: Vec::new(),
            max_context: None,
        };
        Ok(toml::from_str(&plan.text()?).unwrap())
    }

    #[test]
    fn a_pasted_command_gets_its_port_its_cards_and_its_key() {
        for (line, key, value) in [
            ("vllm serve m", "serve.command", r#"["vllm", "serve", "m", "--port", "{{port}}"]"#),
            ("'llama-server -m a.gguf'", "serve.command", r#"["llama-server", "-m", "a.gguf", "--port", "{{port}}"]"#),
            ("vllm serve m --port=9000", "serve.port", "9000"),
            ("python my_server.py --port 9000", "serve.port", "9000"),
            ("sh -c 'cd x; vllm serve m'", "serve.port", "8000"),
            ("ollama serve", "env.OLLAMA_HOST", r#""127.0.0.1:{{port}}""#),
            ("OLLAMA_HOST=127.0.0.1:9000 ollama serve", "serve.port", "9000"),
            ("vllm serve m -tp 2", "gpu.devices", "[0, 1]"),
            ("CUDA_VISIBLE_DEVICES=2,3 vllm serve m -tp 2", "gpu.devices", "[2, 3]"),
            ("docker run --gpus 2 vllm/vllm-openai", "gpu.devices", "[0, 1]"),
            ("docker run vllm/vllm-openai", "serve.command", r#"["docker", "run", "vllm/vllm-openai"]"#),
            ("vllm serve m --api-key k1", "serve.headers", r#"{ Authorization = "Bearer k1" }"#),
        ] {
            let (table, key) = key.split_once('.').unwrap();
            assert_eq!(plan_of(line).unwrap()[table][key].to_string(), value, "{line}");
        }
        assert!(plan_of("python my_server.py").unwrap_err().contains("{{port}}"));
    }

    #[test]
    fn an_address_is_taken_as_people_copy_it() {
        for typed in ["localhost:8000/v1", " http://localhost:8000/v1/ ", "http://localhost:8000/v1/chat/completions"] {
            assert_eq!(base_url(typed), "http://localhost:8000/v1");
        }
    }
}
