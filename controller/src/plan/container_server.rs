//! Where the server in a container listens: its port, and an address that the host reaches and no other machine does.
//!
//! On the host's network a known engine is told to listen on loopback. On any other, one whose default is loopback is
//! told to listen on every address. A script, as in `IMAGE bash -c '...'`, gets no flag: the engine's variable is set
//! instead, or the plan is refused with the flag to add. An unknown server on the host's network only gets a warning.

use valctl_proto::container::RunLine;
use valctl_proto::job::Launch;
use valctl_proto::word::{Slot, Word};

use super::Purpose;
use super::arguments::Arguments;
use super::engines::{ENGINES, Engine, LOOPBACK};
use super::resolver::Resolver;
use crate::document::At;

const EVERY_ADDRESS: &str = "0.0.0.0";

fn engine_of(line: &RunLine, arguments: &Arguments) -> Option<&'static Engine> {
    let by_program = ENGINES.iter().find(|engine| engine.programs.iter().any(|program| arguments.runs(program)));
    if by_program.is_some() || line.values("entrypoint").next().is_some() {
        return by_program;
    }
    ENGINES.iter().find(|engine| engine.images.iter().any(|image| line.image.contains(image)))
}

/// The value that the plan or the line gives to this variable.
fn variable(launch: &Launch, line: &RunLine, name: &str) -> Option<String> {
    let settings = line.values("env").map(|setting| setting.split_once('=').unwrap_or((setting, "")));
    let of_the_line = settings.filter(|(own, _)| *own == name).last().map(|(_, value)| value.to_owned());
    launch.env.get(name).map(Word::shown).or(of_the_line)
}

/// The port that the server is told to take inside its container.
fn told_port(launch: &Launch, line: &RunLine, arguments: &Arguments) -> Option<u16> {
    if let Some(port) = arguments.value(&["--port"]) {
        return port.parse().ok();
    }
    let value = variable(launch, line, engine_of(line, arguments)?.port_variable?)?;
    value.rsplit(':').next()?.parse().ok()
}

/// The port on the host at which a started server is reached.
pub enum ServerPort {
    Fixed(u16),
    /// valctl chooses a free one.
    Free,
    /// Neither the plan nor the command says which port the server takes.
    Unknown,
}

impl ServerPort {
    pub fn fixed_or_free(port: Option<u16>) -> Self {
        port.map_or(ServerPort::Free, ServerPort::Fixed)
    }

    pub fn fixed_or_unknown(port: Option<u16>) -> Self {
        port.map_or(ServerPort::Unknown, ServerPort::Fixed)
    }
}

/// Finds the port of a server in this container, where the plan does not use `{{port}}`. `named` is the plan's `port`.
pub fn pasted_port(launch: &Launch, line: &RunLine, named: Option<u16>) -> ServerPort {
    let mut published = line.published();
    published.retain(|published| published.is_tcp());
    if let Some(port) = named
        && published.iter().any(|published| published.covers(port))
    {
        return ServerPort::Fixed(port);
    }
    let arguments = Arguments::of(launch);
    let told = told_port(launch, line, &arguments);
    let of_the_server = published.iter().find(|published| told.is_some() && published.port_inside() == told);
    match of_the_server.or(published.first()) {
        Some(published) if published.host.is_empty() => return ServerPort::fixed_or_free(named),
        Some(published) => {
            let first = published.host.split('-').next().and_then(|port| port.parse().ok());
            return ServerPort::fixed_or_unknown(first);
        }
        None => {}
    }
    if let Some(port) = told.or(named) {
        return ServerPort::Fixed(port);
    }
    match engine_of(line, &arguments) {
        Some(engine) if engine.port.is_some() || !arguments.is_a_script => ServerPort::fixed_or_free(engine.port),
        // The host's own network ignores `-p`, which still says where the server listens.
        _ => ServerPort::fixed_or_unknown(line.ports_inside().first().copied()),
    }
}

impl Resolver<'_> {
    /// Tells a server in a container where to listen, unless its line does. `port` is absent where it is a free one.
    pub(super) fn place_the_container_server(&mut self, launch: &mut Launch, port: Option<u16>, at: &At) {
        let Some(line) = launch.container() else { return };
        let arguments = Arguments::of(launch);
        let engine = engine_of(&line, &arguments);
        let needs_a_port = port.is_none() && !launch.uses(Slot::Port) && line.published().is_empty();
        if needs_a_port && engine.is_some() {
            launch.argv.extend([Word::text("--port"), Word::slot(Slot::Port)]);
        }
        if arguments.has(&["--host", "--hostname"]) {
            return;
        }
        match engine {
            Some(engine) => self.give_an_address(launch, &line, engine, at),
            None if line.shares_the_hosts_network() && !launch.shown().join(" ").contains(LOOPBACK) => {
                self.warn(format!(
                    "with `--network host`, other machines may reach this server; tell it to listen on {LOOPBACK}, or use `-p` instead"
                ));
            }
            None => {}
        }
    }

    fn give_an_address(&mut self, launch: &mut Launch, line: &RunLine, engine: &Engine, at: &At) {
        let arguments = Arguments::of(launch);
        let is_on_the_hosts_network = line.shares_the_hosts_network();
        let has_one = engine.address_variable.is_some_and(|name| variable(launch, line, name).is_some());
        if has_one || (!is_on_the_hosts_network && !engine.keeps_to_loopback) {
            return;
        }
        // A container's own loopback is out of the host's reach, and its ports are published on the host's alone.
        let address = if is_on_the_hosts_network { LOOPBACK } else { EVERY_ADDRESS };
        match (engine.address_flag, engine.address_variable) {
            (Some(flag), _) if !arguments.is_a_script => launch.argv.extend([flag, address].map(Word::text)),
            (_, Some(name)) => {
                launch.env.insert(name.into(), Word::text(address));
            }
            _ if self.purpose != Purpose::Run || (is_on_the_hosts_network && engine.keeps_to_loopback) => {}
            // Its config file may name an address.
            _ if arguments.has(&["--config"]) && !is_on_the_hosts_network => {}
            _ => {
                let cause = if is_on_the_hosts_network {
                    "with `--network host`, other machines could reach this server"
                } else {
                    "this server would listen on the container's own loopback, which the host cannot reach"
                };
                self.problem(at, format!("{cause}; give it `--host {address}` in the script"));
            }
        }
    }
}
