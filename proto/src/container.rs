//! A `docker run` or `podman run` line, taken apart. The workstation checks it, and the host narrows and runs it.

use serde::{Deserialize, Serialize};

/// The options of `docker run` and `podman run` that take no value. Every other one takes one.
const SWITCHES: &str = "detach disable-content-trust env-host help http-proxy init interactive no-healthcheck \
    no-hostname no-hosts oom-kill-disable passwd privileged publish-all quiet read-only read-only-tmpfs replace rm rmi \
    rootfs sig-proxy tls-verify tty unsetenv-all use-api-socket";

const SHORT_NAMES: [(char, &str); 15] = [
    ('a', "attach"),
    ('c', "cpu-shares"),
    ('d', "detach"),
    ('e', "env"),
    ('h', "hostname"),
    ('i', "interactive"),
    ('l', "label"),
    ('m', "memory"),
    ('p', "publish"),
    ('P', "publish-all"),
    ('q', "quiet"),
    ('t', "tty"),
    ('u', "user"),
    ('v', "volume"),
    ('w', "workdir"),
];

/// The image that a container was made from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Image {
    /// As the plan spells it.
    pub name: String,
    /// The one that its registry knows it by or, for an image that came from none, its `id`.
    pub digest: String,
    pub id: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RunLine {
    /// The program, as it was written.
    pub engine: String,
    /// Each under its long name, without the dashes.
    pub options: Vec<(String, Option<String>)>,
    pub image: String,
    pub args: Vec<String>,
}

/// The value of one `--publish`, less the address that it binds.
#[derive(Clone, Debug, PartialEq)]
pub struct Published {
    /// Empty where the engine is to choose.
    pub host: String,
    /// Perhaps with a protocol, as in `53/udp`.
    pub container: String,
}

impl Published {
    pub fn parse(value: &str) -> Self {
        let mut parts = value.rsplit(':').map(str::to_owned);
        Published { container: parts.next().unwrap_or_default(), host: parts.next().unwrap_or_default() }
    }

    pub fn is_tcp(&self) -> bool {
        self.container.split_once('/').is_none_or(|(_, protocol)| protocol.eq_ignore_ascii_case("tcp"))
    }

    /// The container's port, unless it is a range.
    pub fn port_inside(&self) -> Option<u16> {
        self.container.split('/').next()?.parse().ok()
    }

    /// Whether this port of the host is its own, or is in its range.
    pub fn covers(&self, port: u16) -> bool {
        let (low, high) = self.host.split_once('-').unwrap_or((&self.host, &self.host));
        self.is_tcp()
            && low.parse().is_ok_and(|low: u16| low <= port)
            && high.parse().is_ok_and(|high: u16| port <= high)
    }
}

pub fn is_engine(program: &str) -> bool {
    matches!(program.rsplit('/').next(), Some("docker" | "podman"))
}

fn is_switch(name: &str) -> bool {
    SWITCHES.split_whitespace().any(|switch| switch == name)
}

/// Whether a word is an option, and not a value such as `-1`.
fn is_an_option(word: &str) -> bool {
    word.strip_prefix('-').is_some_and(|rest| rest.starts_with(|c: char| c == '-' || c.is_alphabetic()))
}

/// The options in a word such as `-it` or `-p80:80`. The last may still need its value.
fn short_options(letters: &str) -> Result<Vec<(String, Option<String>)>, String> {
    let mut options = Vec::new();
    for (at, letter) in letters.char_indices() {
        let known = SHORT_NAMES.iter().find(|(short, _)| *short == letter);
        let (_, name) = known.ok_or(format!("`-{letters}` is no option of `run`; a long one takes two dashes"))?;
        let rest = &letters[at + 1..];
        if rest.starts_with('=') || !(is_switch(name) || rest.is_empty()) {
            options.push((name.to_string(), Some(rest.strip_prefix('=').unwrap_or(rest).to_owned())));
            break;
        }
        options.push((name.to_string(), None));
    }
    Ok(options)
}

impl RunLine {
    /// Takes a command apart, if it is a `docker run` or `podman run`.
    pub fn parse<S: AsRef<str>>(argv: &[S]) -> Option<Result<Self, String>> {
        let words: Vec<&str> = argv.iter().map(AsRef::as_ref).collect();
        match &words[..] {
            [engine, "run", rest @ ..] | [engine, "container", "run", rest @ ..] if is_engine(engine) => {
                Some(Self::from_words(engine, rest))
            }
            _ => None,
        }
    }

    fn from_words(engine: &str, words: &[&str]) -> Result<Self, String> {
        let mut words = words.iter().copied().peekable();
        let mut options = Vec::new();
        while let Some(word) = words.next_if(|word| word.len() > 1 && word.starts_with('-')) {
            match word.strip_prefix("--").map(|long| (long, long.split_once('='))) {
                Some(("", _)) => break,
                Some((_, Some((name, value)))) => options.push((name.to_owned(), Some(value.to_owned()))),
                Some((name, None)) => options.push((name.to_owned(), None)),
                None => options.extend(short_options(&word[1..])?),
            }
            if let Some((name, value @ None)) = options.last_mut().filter(|(name, _)| !is_switch(name)) {
                let next = words.next().ok_or(format!("`--{name}` needs a value, and then an image"))?;
                if is_an_option(next) {
                    return Err(format!(
                        "`--{name}` would take `{next}` for its value; check its spelling, or give it one"
                    ));
                }
                *value = Some(next.to_owned());
            }
        }
        let image = words.next().ok_or("this line names no image; put one after the options")?;
        Ok(RunLine {
            engine: engine.to_owned(),
            options,
            image: image.to_owned(),
            args: words.map(str::to_owned).collect(),
        })
    }

    pub fn values<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.options.iter().filter(move |(own, _)| own == name).filter_map(|(_, value)| value.as_deref())
    }

    /// Whether a switch is on.
    pub fn has(&self, name: &str) -> bool {
        self.options.iter().any(|(own, value)| own == name && value.as_deref() != Some("false"))
    }

    pub fn add(&mut self, name: &str, value: impl Into<String>) {
        self.options.push((name.to_owned(), Some(value.into())));
    }

    pub fn network(&self) -> Option<&str> {
        self.values("network").chain(self.values("net")).last()
    }

    pub fn shares_the_hosts_network(&self) -> bool {
        self.network() == Some("host")
    }

    /// The ports that it publishes. On the host's own network the engines ignore them.
    pub fn published(&self) -> Vec<Published> {
        if self.shares_the_hosts_network() {
            return Vec::new();
        }
        self.values("publish").map(Published::parse).collect()
    }

    /// The container's side of each TCP port that the line names, on any network.
    pub fn ports_inside(&self) -> Vec<u16> {
        let named = self.values("publish").map(Published::parse).filter(Published::is_tcp);
        named.filter_map(|published| published.port_inside()).collect()
    }

    /// The value of an argument of the program inside, such as `--port`.
    pub fn argument(&self, flag: &str) -> Option<&str> {
        let apart = self.args.windows(2).filter(|pair| pair[0] == flag).map(|pair| pair[1].as_str());
        apart.chain(self.args.iter().filter_map(|word| word.strip_prefix(flag)?.strip_prefix('='))).last()
    }

    /// The whole line, with `verb` in the place of `run`.
    pub fn words(&self, verb: &str) -> Vec<String> {
        let mut words = vec![self.engine.clone(), verb.to_owned()];
        for (name, value) in &self.options {
            match value {
                Some(value) if is_switch(name) || is_an_option(value) => words.push(format!("--{name}={value}")),
                _ => words.extend([format!("--{name}")].into_iter().chain(value.clone())),
            }
        }
        words.push(self.image.clone());
        words.extend(self.args.iter().cloned());
        words
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parsed(line: &str) -> Result<RunLine, String> {
        RunLine::parse(&shlex::split(line).unwrap()).unwrap()
    }

    #[test]
    fn every_spelling_of_an_option_gives_its_long_name_and_leaves_the_image_apart() {
        let line =
            parsed("podman container run -itdp 80:81 -p=82 -eA=b --rm=false --ipc host --init img -p 1 --port=2");
        let words = "podman create --interactive --tty --detach --publish 80:81 --publish 82 --env A=b --rm=false \
                     --ipc host --init img -p 1 --port=2";
        let line = line.unwrap();
        assert_eq!(line.words("create").join(" "), words);
        assert_eq!((line.has("rm"), line.has("init"), line.argument("--port")), (false, true, Some("2")));
    }

    #[test]
    fn a_line_without_an_image_or_with_an_unknown_letter_says_so() {
        assert!(parsed("docker run --gpus all").unwrap_err().contains("no image"));
        assert!(parsed("docker run -it --name").unwrap_err().contains("needs a value"));
        assert!(parsed("docker run -rm img").unwrap_err().contains("two dashes"));
        assert!(parsed("docker run --priviliged -p 80:80 img").unwrap_err().contains("its spelling"));
        assert_eq!(parsed("docker run --pids-limit -1 img").unwrap().image, "img");
        assert!(RunLine::parse(&["docker", "build", "."]).is_none());
        assert!(RunLine::parse(&["uv", "run", "x"]).is_none());
    }

    #[test]
    fn a_published_port_is_found_whatever_address_it_names() {
        for value in ["8000:80", "0.0.0.0:8000:80", "[::1]:8000:80/tcp", "7990-8010:7990-8010"] {
            assert!(Published::parse(value).covers(8000), "{value}");
        }
        for value in ["8000", "127.0.0.1::8000", "8000:80/udp", "8001:8000"] {
            assert!(!Published::parse(value).covers(8000), "{value}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn a_line_that_is_written_out_reads_back_the_same(words in prop::collection::vec("-{0,2}[deipé=r:m]{0,4}", 0..8)) {
            let argv = [vec!["docker".to_owned(), "run".to_owned()], words].concat();
            if let Some(line) = RunLine::parse(&argv).unwrap().ok().filter(|line| !line.image.starts_with('-')) {
                prop_assume!(line.options.iter().all(|(name, _)| !name.is_empty()));
                prop_assert_eq!(RunLine::parse(&line.words("run")).unwrap(), Ok(line));
            }
        }
    }
}
