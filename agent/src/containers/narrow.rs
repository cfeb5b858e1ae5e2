//! Changes a pasted line, so that its container stays within the run: on the run's cards, on loopback, and attached.
//!
//! NVIDIA's cards are given by UUID, in place of `--gpus`, CDI devices and the variables that choose cards. Under WSL2,
//! and with a CDI spec that has no UUIDs, the container gets every card and `CUDA_VISIBLE_DEVICES` picks the plan's.
//! AMD's are given as `/dev/kfd` and their files in `/dev/dri`.

use valctl_proto::container::{Published, RunLine};

/// Options about the engine's client or the container's life, both of which are valctl's to manage.
const DROPPED: &str = "attach cidfile detach detach-keys interactive name publish-all pull quiet replace restart rm rmi \
    sig-proxy tty";
const CDI: &str = "nvidia.com/gpu=";
const AMD_CDI: &str = "amd.com/gpu=";
const KFD: &str = "/dev/kfd";

/// One of the cards that the container is to have.
pub struct Card {
    pub uuid: String,
    /// What CUDA calls it on the host.
    pub name_on_host: String,
    /// An AMD card's files in `/dev/dri`.
    pub nodes: Vec<String>,
}

/// What decides how a container gets NVIDIA's cards.
#[derive(Default)]
pub struct NvidiaHost {
    /// Podman 5 turns `--gpus` into CDI devices, and older ones refuse or ignore it.
    pub needs_cdi: bool,
    /// WSL2 gives a container every card or none.
    pub is_wsl: bool,
    /// Older specs name no card by its UUID. This is empty if no spec was found.
    pub cdi_names: Vec<String>,
}

pub fn drop_what_valctl_manages(line: &mut RunLine) {
    line.options.retain(|(name, _)| DROPPED.split_whitespace().all(|dropped| dropped != name));
}

/// Binds every published port to loopback, and publishes the server's `port` if the line does not.
pub fn ports(line: &mut RunLine, port: Option<u16>) {
    let mut published = line.published();
    if let Some(port) = port.filter(|&port| !published.iter().any(|published| published.covers(port))) {
        let is_told_the_port = line
            .args
            .iter()
            .map(String::as_str)
            .chain(line.values("env"))
            .any(|word| word.split(|c: char| !c.is_ascii_digit()).any(|number| number == port.to_string()));
        match published.iter_mut().find(|published| published.is_tcp() && published.host.is_empty()) {
            Some(open) if !is_told_the_port => open.host = port.to_string(),
            _ if line.shares_the_hosts_network() => {}
            _ => published.push(Published { host: port.to_string(), container: port.to_string() }),
        }
    }
    line.options.retain(|(name, _)| name != "publish");
    for Published { host, container } in published {
        line.add("publish", format!("127.0.0.1:{host}:{container}"));
    }
}

/// The `capabilities` of a `--gpus` value, which is one line of CSV.
fn capabilities(value: &str) -> Option<String> {
    let (before, after) = value.split_once("capabilities=")?;
    let listed = after.split(if before.ends_with('"') { '"' } else { ',' }).next()?;
    Some(format!(",\"capabilities={listed}\""))
}

/// Gives the container these AMD cards as plain devices, in place of any that the line asks for.
/// The result is what ROCm calls them inside.
pub fn amd_gpus(line: &mut RunLine, cards: &[Card]) -> Vec<String> {
    let asks_the_toolkit = |(name, value): &mut (String, Option<String>)| {
        let value = value.as_deref().unwrap_or_default();
        match name.as_str() {
            "gpus" => true,
            "runtime" => value == "amd",
            "device" => value.starts_with(AMD_CDI),
            "env" => value.split('=').next() == Some("AMD_VISIBLE_DEVICES"),
            _ => false,
        }
    };
    let names_a_node = |(name, value): &mut (String, Option<String>)| {
        name == "device" && value.as_ref().is_some_and(|device| device.starts_with("/dev/dri"))
    };
    let asked_the_toolkit = line.options.extract_if(.., asks_the_toolkit).count() > 0;
    let named_a_node = line.options.extract_if(.., names_a_node).count() > 0;
    let has_kfd = line.values("device").any(|device| device.starts_with(KFD));
    if asked_the_toolkit && !has_kfd && !cards.is_empty() {
        line.add("device", KFD);
    }
    let is_narrowed = asked_the_toolkit || named_a_node;
    if is_narrowed {
        for node in cards.iter().flat_map(|card| &card.nodes) {
            line.add("device", node);
        }
    }
    if is_narrowed && !line.has("privileged") { numbers_among(cards) } else { names_on_host(cards) }
}

/// Gives the container these NVIDIA cards in place of any that the line asks for.
pub fn gpus(line: &mut RunLine, cards: &[Card], host: &NvidiaHost) {
    let asked = line.values("gpus").last().map(str::to_owned);
    let uses_cdi = host.needs_cdi || line.values("device").any(|device| device.starts_with(CDI));
    line.options.retain(|(name, value)| match (name.as_str(), value.as_deref().unwrap_or_default()) {
        ("gpus", _) => false,
        ("device", device) => !device.starts_with(CDI),
        ("env", setting) => !matches!(
            setting.split('=').next(),
            Some("CUDA_VISIBLE_DEVICES" | "NVIDIA_VISIBLE_DEVICES" | "CUDA_DEVICE_ORDER")
        ),
        _ => true,
    });
    let spec_lacks_a_card = !host.cdi_names.is_empty() && cards.iter().any(|card| !host.cdi_names.contains(&card.uuid));
    // Such a container has every card, and CUDA's variable picks ours as it does for a plain process.
    let gets_all = !cards.is_empty() && (host.is_wsl || (uses_cdi && spec_lacks_a_card));
    let given: Vec<&str> = if gets_all { vec!["all"] } else { cards.iter().map(|card| card.uuid.as_str()).collect() };
    let listed = given.join(",");
    if uses_cdi {
        for name in &given {
            line.add("device", format!("{CDI}{name}"));
        }
    } else if let Some(asked) = asked
        && !cards.is_empty()
    {
        let which = if gets_all { listed.clone() } else { format!("\"device={listed}\"") };
        line.add("gpus", format!("{which}{}", capabilities(&asked).unwrap_or_default()));
    }
    let inside = if gets_all || line.has("privileged") {
        names_on_host(cards)
    } else if line.values("device").any(|device| device.starts_with("/dev/nvidia")) {
        cards.iter().map(|card| card.uuid.clone()).collect()
    } else {
        numbers_among(cards)
    };
    // NVIDIA's images set this to `all`, and `--runtime nvidia` goes by it.
    line.add("env", format!("NVIDIA_VISIBLE_DEVICES={}", if cards.is_empty() { "void" } else { &listed }));
    line.add("env", format!("CUDA_VISIBLE_DEVICES={}", inside.join(",")));
    line.add("env", "CUDA_DEVICE_ORDER=PCI_BUS_ID");
}

pub fn names_on_host(cards: &[Card]) -> Vec<String> {
    cards.iter().map(|card| card.name_on_host.clone()).collect()
}

/// CUDA and ROCm count only the cards that a container has. A name that is no number holds anywhere.
fn numbers_among(cards: &[Card]) -> Vec<String> {
    let numbers: Vec<u32> = cards.iter().filter_map(|card| card.name_on_host.parse().ok()).collect();
    let name = |card: &Card| match card.name_on_host.parse::<u32>() {
        Ok(own) => numbers.iter().filter(|&&other| other < own).count().to_string(),
        Err(_) => card.name_on_host.clone(),
    };
    cards.iter().map(name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changed(line: &str, change: impl FnOnce(&mut RunLine)) -> String {
        let mut line = RunLine::parse(&shlex::split(line).unwrap()).unwrap().unwrap();
        change(&mut line);
        line.words("run")[2..].join(" ")
    }

    fn cards() -> [Card; 2] {
        [("B", "3"), ("A", "1")].map(|(uuid, name)| Card {
            uuid: uuid.into(),
            name_on_host: name.into(),
            nodes: vec![format!("/dev/dri/renderD13{name}")],
        })
    }

    #[test]
    fn a_container_that_can_only_have_every_card_is_told_the_hosts_numbers() {
        let names = |names: &str| names.split(' ').map(String::from).collect();
        let wsl = NvidiaHost { is_wsl: true, cdi_names: names("all"), ..NvidiaHost::default() };
        let old_spec = NvidiaHost { cdi_names: names("0 1 2 3 all"), ..NvidiaHost::default() };
        let new_spec = NvidiaHost { cdi_names: names("1 3 A B all"), ..NvidiaHost::default() };
        let cdi = "--device nvidia.com/gpu=all";
        for (host, asked, given, visible, inside) in [
            (&wsl, "--gpus device=3", "--gpus all", "all", "3"),
            (&wsl, "--runtime nvidia", "--runtime nvidia", "all", "3"),
            (&wsl, cdi, cdi, "all", "3"),
            (&old_spec, "--device nvidia.com/gpu=0", cdi, "all", "3"),
            (&old_spec, "--gpus all", "--gpus \"device=B\"", "B", "0"),
            (&new_spec, cdi, "--device nvidia.com/gpu=B", "B", "0"),
        ] {
            let line = changed(&format!("docker run {asked} i"), |line| gpus(line, &cards()[..1], host));
            let expected =
                format!("{given} --env NVIDIA_VISIBLE_DEVICES={visible} --env CUDA_VISIBLE_DEVICES={inside} ");
            assert!(line.starts_with(&expected), "{line}");
        }
    }

    #[test]
    fn each_way_of_asking_for_amds_cards_gets_the_plans_nodes_alone() {
        let nodes = "--device /dev/kfd --device /dev/dri/renderD133 --device /dev/dri/renderD131 i";
        for asked in [
            "--device /dev/kfd --device /dev/dri",
            "--device /dev/kfd --device=/dev/dri/renderD128",
            "--runtime amd -e AMD_VISIBLE_DEVICES=1",
            "--device amd.com/gpu=all",
            "--gpus all",
        ] {
            let line =
                changed(&format!("docker run {asked} i"), |line| assert_eq!(amd_gpus(line, &cards()), ["1", "0"]));
            assert_eq!(line, nodes);
        }
        changed("docker run --privileged --device /dev/dri i", |line| assert_eq!(amd_gpus(line, &cards()), ["3", "1"]));
        assert_eq!(changed("docker run --device /dev/dri i", |line| assert!(amd_gpus(line, &[]).is_empty())), "i");
    }

    #[test]
    fn every_port_is_on_loopback_and_the_servers_is_published() {
        for (options, expected) in [
            ("-p 0.0.0.0:20001:80 -p 53:53/udp i", "--publish 127.0.0.1:20001:80 --publish 127.0.0.1:53:53/udp i"),
            ("i --port 20001", "--publish 127.0.0.1:20001:20001 i --port 20001"),
            ("-p 80 i", "--publish 127.0.0.1:20001:80 i"),
            ("-p 80 i --port=20001", "--publish 127.0.0.1::80 --publish 127.0.0.1:20001:20001 i --port=20001"),
            ("--net=host -p 80:80 i", "--net host i"),
        ] {
            assert_eq!(changed(&format!("docker run {options}"), |line| ports(line, Some(20001))), expected);
        }
    }

    #[test]
    fn each_way_of_asking_for_cards_gets_the_plans_in_the_plans_order() {
        let cards = cards();
        for (line, options, inside) in [
            ("docker run --gpus all", "--gpus \"device=B,A\" ", "1,0"),
            (
                "docker run --gpus 'all,\"capabilities=compute,video\"'",
                "--gpus \"device=B,A\",\"capabilities=compute,video\" ",
                "1,0",
            ),
            ("docker run --runtime nvidia -e CUDA_VISIBLE_DEVICES=7", "--runtime nvidia ", "1,0"),
            ("docker run --privileged --gpus 1", "--privileged --gpus \"device=B,A\" ", "3,1"),
            ("docker run --device /dev/nvidia0", "--device /dev/nvidia0 ", "B,A"),
            ("podman run --gpus all", "--device nvidia.com/gpu=B --device nvidia.com/gpu=A ", "1,0"),
            ("podman run --device nvidia.com/gpu=all", "--device nvidia.com/gpu=B --device nvidia.com/gpu=A ", "1,0"),
        ] {
            let env = format!(
                "--env NVIDIA_VISIBLE_DEVICES=B,A --env CUDA_VISIBLE_DEVICES={inside} --env CUDA_DEVICE_ORDER=PCI_BUS_ID"
            );
            let host = NvidiaHost { needs_cdi: line.starts_with("podman"), ..NvidiaHost::default() };
            assert_eq!(changed(&format!("{line} i"), |line| gpus(line, &cards, &host)), format!("{options}{env} i"));
        }
        let none = changed("docker run --gpus all i", |line| gpus(line, &[], &NvidiaHost::default()));
        assert!(none.starts_with("--env NVIDIA_VISIBLE_DEVICES=void --env CUDA_VISIBLE_DEVICES= "), "{none}");
    }
}
