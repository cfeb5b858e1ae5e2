//! Changes a pasted line, so that its container stays within the run: on the run's cards, on loopback, and attached.

use valctl_proto::container::{Published, RunLine};

/// They are about the engine's client or the container's life, both of which are valctl's to manage.
const DROPPED: &str = "attach cidfile detach detach-keys interactive name publish-all pull quiet replace restart rm rmi \
    sig-proxy tty";
const CDI: &str = "nvidia.com/gpu=";

/// One of the cards that the container is to have.
pub struct Card {
    pub uuid: String,
    /// What CUDA calls it on the host.
    pub name_on_host: String,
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

/// A container gets AMD's cards as plain devices. With all of them it counts as the host does, so the host's variables fit.
pub fn amd_gpus(line: &mut RunLine, selection: &[(&str, String)]) {
    let is_a_card = |(name, value): &mut (String, Option<String>)| {
        name == "device" && value.as_ref().is_some_and(|device| device.starts_with("/dev/dri"))
    };
    if line.options.extract_if(.., is_a_card).count() > 0 {
        line.add("device", "/dev/dri");
    }
    for (name, value) in selection {
        line.add("env", format!("{name}={value}"));
    }
}

/// Gives the container these NVIDIA cards in place of any that the line asks for.
pub fn gpus(line: &mut RunLine, cards: &[Card]) {
    let uuids = cards.iter().map(|card| card.uuid.as_str()).collect::<Vec<_>>().join(",");
    let asked = line.values("gpus").last().map(str::to_owned);
    // Podman 5 turns `--gpus` into CDI devices, and older ones refuse or ignore it.
    let uses_cdi = line.values("device").any(|device| device.starts_with(CDI)) || (asked.is_some() && line.is_podman());
    line.options.retain(|(name, value)| match (name.as_str(), value.as_deref().unwrap_or_default()) {
        ("gpus", _) => false,
        ("device", device) => !device.starts_with(CDI),
        ("env", setting) => !matches!(
            setting.split('=').next(),
            Some("CUDA_VISIBLE_DEVICES" | "NVIDIA_VISIBLE_DEVICES" | "CUDA_DEVICE_ORDER")
        ),
        _ => true,
    });
    for card in cards.iter().filter(|_| uses_cdi) {
        line.add("device", format!("{CDI}{}", card.uuid));
    }
    if let Some(asked) = asked.filter(|_| !cards.is_empty() && !uses_cdi) {
        line.add("gpus", format!("\"device={uuids}\"{}", capabilities(&asked).unwrap_or_default()));
    }
    // NVIDIA's images set this to `all`, and `--runtime nvidia` goes by it.
    line.add("env", format!("NVIDIA_VISIBLE_DEVICES={}", if cards.is_empty() { "void" } else { &uuids }));
    line.add("env", format!("CUDA_VISIBLE_DEVICES={}", names_inside(line, cards).join(",")));
    line.add("env", "CUDA_DEVICE_ORDER=PCI_BUS_ID");
}

/// CUDA counts only the cards that a container has.
fn names_inside(line: &RunLine, cards: &[Card]) -> Vec<String> {
    let picks_its_own = line.values("device").any(|device| device.starts_with("/dev/nvidia"));
    let name = |card: &Card| match card.name_on_host.parse::<u32>() {
        _ if line.has("privileged") => card.name_on_host.clone(),
        Ok(number) if !picks_its_own => {
            let is_before = |other: &&Card| other.name_on_host.parse().is_ok_and(|theirs: u32| theirs < number);
            cards.iter().filter(is_before).count().to_string()
        }
        _ => card.uuid.clone(),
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
        let cards = [("B", "3"), ("A", "1")].map(|(uuid, name)| Card { uuid: uuid.into(), name_on_host: name.into() });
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
            assert_eq!(changed(&format!("{line} i"), |line| gpus(line, &cards)), format!("{options}{env} i"));
        }
        let none = changed("docker run --gpus all i", |line| gpus(line, &[]));
        assert!(none.starts_with("--env NVIDIA_VISIBLE_DEVICES=void --env CUDA_VISIBLE_DEVICES= "), "{none}");
    }
}
