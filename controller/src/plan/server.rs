//! Resolves a variant's server from `[serve]` and its own keys: how it is started or where it is, and how to be let in.

use regex::Captures;
use valctl_proto::job::{Header, Launch, Server, ServerKind};
use valctl_proto::word::{Slot, Word};

use super::command::{PLACEHOLDER, Scope};
use super::container_server::{ServerPort, pasted_port};
use super::lineage::{Lineage, Member};
use super::raw::{self, Command};
use super::resolver::Resolver;
use super::{FilePath, Purpose};
use crate::document::{At, read_text};

const MAX_HEADERS: usize = 100;
const MAX_CA_BYTES: u64 = 4 << 20;
/// The headers that valctl sets itself, since they describe a request's body or its connection.
const OWN_HEADERS: [&str; 4] = ["connection", "content-length", "content-type", "transfer-encoding"];

/// The variant's setting of a key, or else that of `[serve]`.
pub fn setting<'a, T>(
    lineage: &Lineage<'a>,
    key: &str,
    own: impl Fn(&'a raw::Variant) -> &'a Option<T>,
    shared: &'a Option<T>,
) -> Option<(&'a T, At)> {
    lineage.last(key, own).or(shared.as_ref().map(|value| (value, At::root("serve").at(key))))
}

impl<'a> Resolver<'a> {
    pub(super) fn server(&mut self, lineage: &Lineage<'a>, scope: Scope) -> Server {
        let serve = &self.raw.serve;
        let origin = self.origin(lineage, &scope);
        let headers = self.headers(lineage, &scope);
        if let ServerKind::Url { url, .. } = &origin
            && headers.iter().any(|header| header.secret.is_some())
            && leaves_the_host_in_clear(url)
        {
            self.warn(format!("the key goes to {url} unencrypted; use https:// unless that is the host itself"));
        }
        let ready_path = setting(lineage, "ready_path", |own| &own.ready_path, &serve.ready_path).map(|(path, _)| path);
        let timeout = setting(lineage, "ready_timeout", |own| &own.ready_timeout, &serve.ready_timeout);
        let ca_file = setting(lineage, "ca_file", |own| &own.ca_file, &serve.ca_file);
        Server {
            gives_up_when_refused: timeout.is_none() && matches!(origin, ServerKind::Url { .. }),
            origin,
            ready_path: format!("/{}", ready_path.map_or("health", |path| path.trim().trim_start_matches('/'))),
            other_ready_path: ready_path.is_none().then(|| "/v1/models".to_owned()),
            ready_timeout_s: timeout.and_then(|(time, at)| self.seconds(&Some(time.clone()), &at)).unwrap_or(900.0),
            headers,
            ca_file: ca_file.map(|(file, at)| self.ca_file(file, &at)),
        }
    }

    fn origin(&mut self, lineage: &Lineage<'a>, scope: &Scope) -> ServerKind {
        let serve = &self.raw.serve;
        let serve_at = At::root("serve");
        let Member { variant: founder, at: founder_at } = lineage.founder();
        match (&founder.command, &founder.url, &serve.command, &serve.url) {
            (Some(command), ..) => self.started(lineage, scope, command, &founder_at.at("command")),
            (_, Some(url), ..) => self.running(lineage, scope, url, &founder_at.at("url")),
            (.., Some(command), _) => self.started(lineage, scope, command, &serve_at.at("command")),
            (.., Some(url)) => self.running(lineage, scope, url, &serve_at.at("url")),
            _ => {
                let at = if self.raw.variant.is_empty() { serve_at } else { lineage.own().at.clone() };
                self.problem(&at, "there is no server; add `command` or `url` under [serve], or give each variant a `command` or `run`");
                ServerKind::Url { url: String::new(), port: 0 }
            }
        }
    }

    fn started(&mut self, lineage: &Lineage<'a>, scope: &Scope, command: &Command, at: &At) -> ServerKind {
        let scope = scope.clone().with(&[("port", Slot::Port)]);
        let mut launch = self.launch(lineage, &scope, command, at);
        self.put_in_the_container(&mut launch, &scope);
        if launch.container().is_none() {
            self.keep_on_loopback(&mut launch);
        }
        let named = setting(lineage, "port", |own| &own.port, &self.raw.serve.port);
        if let Some((0, at)) = &named {
            self.problem(at, "leave `port` out to get a free one");
        }
        let named = named.map(|(port, _)| *port);
        let line = launch.container();
        let port = match &line {
            _ if launch.uses(Slot::Port) || launch.argv.is_empty() => ServerPort::fixed_or_free(named),
            Some(line) => pasted_port(&launch, line, named),
            None => ServerPort::fixed_or_unknown(named),
        };
        if matches!(port, ServerPort::Unknown) {
            self.problem(
                at,
                "the server is never told its port; pass it {{port}}, or set `port` under [serve] to the one it takes",
            );
        }
        let is_bridged = line.as_ref().filter(|line| line.network().is_none_or(|network| network == "bridge"));
        if let Some(address @ ("127.0.0.1" | "localhost")) = is_bridged.and_then(|line| line.argument("--host")) {
            self.problem(at, format!("nothing outside a container reaches its {address}; use `--host 0.0.0.0`, as valctl publishes the port on loopback alone"));
        }
        let port = if let ServerPort::Fixed(port) = port { Some(port) } else { None };
        ServerKind::Command { launch, port }
    }

    /// Puts `[serve] container` before the command.
    fn put_in_the_container(&mut self, launch: &mut Launch, scope: &Scope) {
        let Some(container) = &self.raw.serve.container else { return };
        if launch.container().is_some() {
            return;
        }
        let at = At::root("serve").at("container");
        let before = self.command(scope, container, &at);
        match before.container() {
            Some(line) if line.image.is_empty() || launch.argv.is_empty() => {}
            Some(_) => {
                launch.argv.splice(..0, before.argv);
                launch.passed_env = before.passed_env;
                self.check_container(launch, &at);
            }
            None if before.argv.is_empty() => {}
            None => self.problem(&at, "give a `docker run` or `podman run` line that ends in its image"),
        }
    }

    fn running(&mut self, lineage: &Lineage, scope: &Scope, url: &str, at: &At) -> ServerKind {
        let changes_it =
            |variant: &raw::Variant| variant.args.is_some() || !variant.env.is_empty() || variant.rev.is_some();
        if let Some(Member { at, .. }) = lineage.since_command().iter().find(|member| changes_it(member.variant)) {
            self.problem(
                at,
                "`args`, `env` and `rev` cannot reach a server that is already running; give this variant a `command`",
            );
        }
        let url = self.word(scope, url, at).shown();
        let (url, port) = self.or_problem(at, base_and_port(&url));
        ServerKind::Url { url, port }
    }

    fn headers(&mut self, lineage: &Lineage<'a>, scope: &Scope) -> Vec<Header> {
        let tables = self.header_keys(lineage, scope);
        let mut headers: Vec<Header> = Vec::new();
        for (table, at) in tables.iter().map(|keys| (keys.headers, keys.at.at("headers"))) {
            if table.len() > MAX_HEADERS {
                self.problem(&at, format!("give at most {MAX_HEADERS} headers"));
                continue;
            }
            for (name, value) in table {
                let header = self.header(scope, name, &value.to_string(), &at.at(name));
                headers.retain(|earlier| earlier.name != header.name);
                headers.push(header);
            }
        }
        let key = tables.iter().rev().find_map(|keys| Some((keys.api_key_env?, keys.at.at("api_key_env"))));
        if let Some((name, at)) = key.map(|(name, at)| (name.trim(), at)).filter(|(name, _)| !name.is_empty()) {
            if !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                self.problem(&at, "give the name of the variable that holds the key, such as \"OPENAI_API_KEY\"");
            } else if headers.iter().any(|header| header.name == "authorization") {
                self.problem(&at, "this sets the Authorization header; remove it, or that one of `headers`");
            }
            headers.push(Header { name: "authorization".into(), text: "Bearer ".into(), secret: Some(name.into()) });
        }
        headers
    }

    /// The `{{NAME}}` of a secret that a header's value ends in.
    pub(super) fn secret_at_the_end<'v>(&self, value: &'v str) -> Option<Captures<'v>> {
        let value = value.trim_end();
        let last = PLACEHOLDER.captures_iter(value).last().filter(|found| found.get_match().end() == value.len());
        last.filter(|found| self.secrets.contains(&found[1]))
    }

    fn header(&mut self, scope: &Scope, name: &str, value: &str, at: &At) -> Header {
        let name = name.trim().to_lowercase();
        let value = value.trim();
        let secret = self.secret_at_the_end(value);
        let text_end = secret.as_ref().map_or(value.len(), |found| found.get_match().start());
        let text = self.word(scope, &value[..text_end], at).shown();
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c)) {
            self.problem(at, "a header's name has only letters, digits and marks such as `-`, and no colon or space");
        } else if OWN_HEADERS.contains(&name.as_str()) {
            self.problem(at, "valctl sets this header itself; remove it");
        } else if text.contains(char::is_control) {
            self.problem(at, "a header's value is one line, without control characters");
        }
        Header { name, text, secret: secret.map(|found| found[1].to_owned()) }
    }

    /// Resolves `ca_file`. The file is copied to the store and the host, so it must hold nothing private.
    fn ca_file(&mut self, written: &str, at: &At) -> Word {
        if let (FilePath::Workstation(path), Purpose::Run) = (self.location(written, at).path, self.purpose) {
            match read_text(&path, MAX_CA_BYTES) {
                Ok(text) if text.contains("PRIVATE KEY-----") => {
                    self.problem(at, "this file has a private key; give the certificate alone")
                }
                Ok(text) if text.contains("-----BEGIN CERTIFICATE-----") => return self.input(written, at),
                Ok(_) => self.problem(
                    at,
                    "this file has no certificate in PEM form, which begins with -----BEGIN CERTIFICATE-----",
                ),
                Err(cause) => {
                    self.problem(at, format!("{cause}; `ca_file` is a PEM file, relative to the plan or after `host:`"))
                }
            }
            return Word::default();
        }
        self.input(written, at)
    }
}

fn leaves_the_host_in_clear(url: &str) -> bool {
    url::Url::parse(url).ok().filter(|url| url.scheme() == "http").is_some_and(|url| match url.host() {
        Some(url::Host::Ipv4(address)) => !address.is_loopback() && !address.is_unspecified(),
        Some(url::Host::Ipv6(address)) => !address.is_loopback(),
        _ => url.host_str() != Some("localhost"),
    })
}

/// The URL without the `/v1` that OpenAI clients are given, and its port.
fn base_and_port(text: &str) -> Result<(String, u16), String> {
    let url = url::Url::parse(text.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let url = url.ok_or("write the address like \"http://127.0.0.1:8000\" or \"https://api.example/v1\"; requests are sent from the host")?;
    let has_a_login = !url.username().is_empty() || url.password().is_some();
    let path = url.path().trim_end_matches('/');
    let ends_in_a_route = ["completions", "embeddings", "models"].iter().any(|route| path.ends_with(route));
    if has_a_login || url.query().is_some() || url.fragment().is_some() {
        return Err("give the address without a login or a query; a key goes in `api_key_env` or `headers`".into());
    } else if path.contains("/v1/") && ends_in_a_route {
        return Err("give the address up to /v1; each kind of case adds its own route".into());
    }
    let base = url.as_str().trim_end_matches('/').trim_end_matches("/v1");
    Ok((base.to_owned(), url.port_or_known_default().unwrap_or(80)))
}
