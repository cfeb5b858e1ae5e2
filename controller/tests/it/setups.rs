//! Commands and addresses as engines' docs and vendors give them.

use std::net::{Ipv4Addr, TcpStream};

use crate::support::*;

const VLLM: &str = "vllm/vllm-openai:latest --model m";
const SGLANG: &str = "lmsysorg/sglang:latest python3 -m sglang.launch_server --model-path m";
/// It notes how a container would be created, and creates none.
const NOTING_ENGINE: &str = r#"#!/bin/sh
case $1 in
  create) echo "$*" >"$HOME/created"; exit 1 ;;
  image) echo '[{}]' ;;
  version) cat "$HOME/engine" ;;
esac
"#;

fn serving(line: &str, rest: &str) -> String {
    format!("[serve]\ncommand = {}\n{TEAPOT}{rest}", toml::Value::from(line))
}

fn check(station: &Workstation, plan: &str) -> Outcome {
    station.write("plan.toml", plan);
    station.valctl(&["plan", "check", "plan.toml", "--json"])
}

/// The arguments that the engine gets for this server.
fn created(host: &TestHost, engine: &str, line: &str, rest: &str) -> String {
    host.install("docker", NOTING_ENGINE);
    host.write("engine", engine);
    host.workstation().launch(&serving(line, rest)).exits(Exit::Failed).says("could not start");
    std::fs::read_to_string(host.path("created")).unwrap()
}

#[test]
fn a_command_that_asks_for_more_cards_than_its_devices_is_refused() {
    let station = Workstation::new();
    for line in [
        "vllm serve m --port {{port}} --tensor-parallel-size 2".to_owned(),
        format!("docker run --gpus all -p 30000:30000 {SGLANG} --tp 2"),
        "docker run --gpus all -p 8080:80 ghcr.io/huggingface/text-generation-inference --num-shard 2".to_owned(),
        format!("docker run --gpus 2 -p 8000:8000 {VLLM}"),
    ] {
        check(&station, &serving(&line, "")).exits(Exit::Usage).says("asks for 2 GPUs").says("devices = [0, 1]");
        for rest in ["[gpu]\ndevices = [2, 3]", "[gpu]\ndevices = []", "[[variant]]\nname = 'a'\ndevices = [0, 1]"] {
            check(&station, &serving(&line, rest)).succeeds();
        }
    }
    let two = "[gpu]\ndevices = [0, 1]\n[[variant]]\nname = 'a'\nargs = '--tensor-parallel-size 8'";
    check(&station, &serving("vllm serve m --port {{port}}", two)).exits(Exit::Usage).says("asks for 8 GPUs");
    check(&station, &serving("docker run --gpus 2 -p 80:80 i", "[gpu]\ndevices = [1]")).succeeds();
    let step = |command: &str| check(&station, &format!("[[step]]\nname = 'a'\ncommand = '{command}'"));
    step("vllm bench latency -tp 2").exits(Exit::Usage).says("asks for 2 GPUs");
    step("docker run --gpus 2 i").exits(Exit::Usage).says("asks for 2 GPUs");
    step("python convert_checkpoint.py --tp_size 2").succeeds();
}

#[test]
fn a_server_in_a_container_is_told_an_address_that_the_host_alone_reaches() {
    let station = Workstation::new();
    let tgi = "ghcr.io/huggingface/text-generation-inference:3 --model-id m";
    for (line, added) in [
        (format!("--network host {VLLM}"), " --host 127.0.0.1"),
        (format!("--network host -p 8000:8000 {VLLM}"), " --host 127.0.0.1"),
        (format!("--network host {VLLM} --host 0.0.0.0"), ""),
        (format!("--net=host {tgi}"), " --port {{port}} --hostname 127.0.0.1"),
        (format!("-p 30000:30000 {SGLANG}"), " --host 0.0.0.0"),
        (format!("-p 8000:8000 {VLLM}"), ""),
        ("--network host -p 9000:9000 i --listen 127.0.0.1".to_owned(), ""),
        ("--network host i bash -c 'sglang serve --port 9000'".to_owned(), ""),
    ] {
        let checked = check(&station, &serving(&format!("docker run {line}"), "")).succeeds().never_says("warning:");
        let argv = checked.json()["variants"].only()["argv"].clone();
        let words: Vec<&str> = argv.items().iter().map(Json::text).collect();
        assert_eq!(words.join(" "), format!("docker run {}{added}", line.replace('\'', "")));
    }
    for (line, fix) in [
        ("docker run -p 30000:30000 i bash -c 'sglang serve --model-path m'", "--host 0.0.0.0"),
        ("docker run --network host i bash -c 'vllm serve m'", "--host 127.0.0.1"),
    ] {
        check(&station, &serving(line, "")).exits(Exit::Usage).says(fix);
        check(&station, &serving(&format!("{} {fix}'", line.trim_end_matches('\'')), "")).succeeds();
    }
    check(&station, &serving("docker run --network host i --port 9000", "")).succeeds().says("other machines");
}

#[test]
fn defaults_and_groups_are_filled_in_and_no_container_line_is_advised_a_shell() {
    let station = Workstation::new();
    let line = |options: &str| serving(&format!("docker run -p 80:80 {options} i"), "");
    for (options, word) in [
        ("-v ${HF_HOME:-$HOME/.cache/hf}:/hf", "~/.cache/hf:/hf"),
        ("-v \"${HF_HOME:-${HOME}/.cache/hf}:/hf\"", "~/.cache/hf:/hf"),
        ("-v ${HF_HOME:-~/.cache/hf}:/hf", "~/.cache/hf:/hf"),
        ("--group-add $(getent group render | cut -d: -f3)", "$(getent group render | cut -d: -f3)"),
        ("-e 'A=$(date) | b'", "A=$(date) | b"),
    ] {
        assert_eq!(check(&station, &line(options)).succeeds().json()["variants"].only()["argv"][5], word);
    }
    let with_a_var = format!("vars.HF_HOME = '/data'\n{}", line("-v ${HF_HOME:-$HOME/hf}:/hf"));
    check(&station, &with_a_var).succeeds().says("/data:/hf");
    for options in ["--cpus $(nproc)", "-v ${DATA:?}:/data", "-e TOKEN=<yours>", "--cpus `nproc`"] {
        check(&station, &line(options)).exits(Exit::Usage).says("no shell runs").never_says("sh -c");
    }
}

#[test]
#[ignore = "needs a test host"]
fn the_engine_gets_the_hosts_group_and_the_plans_card_even_where_docker_is_podman() {
    let host = TestHost::new();
    host.set_gpu("cards", 2);
    let line = "docker run --gpus all --group-add $(getent group video | cut -d: -f3) -p {{port}}:80 i";
    let of_docker = created(&host, "Client: Docker Engine", line, "[gpu]\ndevices = [1]");
    let group = host.as_user("getent group video | cut -d: -f3");
    for words in [&format!("--group-add {group} "), "--gpus \"device=GPU-", "--env OLLAMA_VULKAN=0"] {
        assert!(of_docker.contains(words), "{words} in {of_docker}");
    }
    let of_podman = created(&host, "Client: Podman Engine", line, "[gpu]\ndevices = [0, 1]");
    assert!(of_podman.contains("--device nvidia.com/gpu=GPU-"), "{of_podman}");
    assert!(!of_podman.contains("--gpus") && !of_podman.contains("OLLAMA_VULKAN"), "{of_podman}");
}

#[test]
#[ignore = "needs a test host"]
fn a_container_gets_the_render_node_of_the_plans_amd_card_alone() {
    let host = TestHost::new();
    host.set_gpu("cards", 2);
    host.use_amd();
    for options in ["--device /dev/kfd --device /dev/dri/renderD128", "--runtime amd -e AMD_VISIBLE_DEVICES=1"] {
        let words = created(&host, "", &format!("docker run {options} -p {{{{port}}}}:80 i"), "");
        let devices: Vec<&str> = words.split(' ').filter(|word| word.starts_with("/dev/")).collect();
        assert_eq!(devices, ["/dev/kfd", "/dev/dri/renderD129"]);
        assert!(words.contains("ROCR_VISIBLE_DEVICES=0 ") && !words.contains("AMD_VISIBLE"), "{words}");
    }
}

#[test]
#[ignore = "needs a test host"]
fn ollama_is_kept_off_vulkan_where_cards_are_hidden() {
    let host = TestHost::new();
    host.set_gpu("cards", 2);
    let station = host.workstation();
    let step = "[[step]]\nname = 'a'\ncommand = ['sh', '-c', 'echo vulkan=$OLLAMA_VULKAN']\n";
    for (rest, value) in
        [("", "0"), ("[gpu]\ndevices = []", "0"), ("[gpu]\ndevices = [0, 1]", ""), ("[env]\nOLLAMA_VULKAN = 1", "1")]
    {
        station.launch(&format!("{step}{rest}")).succeeds();
        assert_eq!(station.valctl(&["logs", "last", "--raw"]).stdout, format!("vulkan={value}\n"), "{rest}");
    }
}

#[test]
fn a_server_on_the_hosts_network_is_asked_at_the_port_that_it_will_take() {
    let station = Workstation::local();
    station.install("docker", NOTING_ENGINE);
    station.write("engine", "");
    // A port that is taken is named before the container is made.
    let taken = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = taken.local_addr().unwrap().port();
    for line in [
        format!("-p 1:{port} i"),
        format!("i bash -c 'sglang serve --port {port}'"),
        format!("-e OLLAMA_HOST=127.0.0.1:{port} ollama/ollama"),
    ] {
        let run = station.launch(&serving(&format!("docker run --network host {line}"), "")).exits(Exit::Failed).run();
        run["variants"].only()["error"]["message"].mentions(&port.to_string());
    }
}

#[test]
fn a_base_with_a_version_of_its_own_gets_no_v1() {
    const MOVED: &str = "import sys, model_server as m
root = sys.argv.pop(1)
m.ROUTES = {(verb, root + path[3:]): route for (verb, path), route in m.ROUTES.items() if path[:4] == '/v1/'}
m.main()";
    let station = Workstation::local();
    station.write("bin/moved.py", MOVED);
    for (base, root) in
        [("/v3", "/v3"), ("/v1beta/openai/", "/v1beta/openai"), ("/team/v2/v1", "/team/v2/v1"), ("/compat", "/compat")]
    {
        let port = free_port();
        let mut server =
            Running::start(station.program("python3", &["bin/moved.py", root, "--port", &port.to_string()]));
        server.until("the server to listen", || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok());
        station.launch(&format!("[serve]\nurl = 'http://127.0.0.1:{port}{base}'\n{TEAPOT}")).succeeds();
    }
}

#[test]
fn a_url_where_nothing_listens_is_waited_for_only_with_a_ready_timeout() {
    let station = Workstation::local();
    let port = free_port().to_string();
    let plan = |more: &str| format!("[serve]\nurl = 'http://127.0.0.1:{port}'\n{more}\n{TEAPOT}");
    station.launch(&plan("")).exits(Exit::Failed).says("cannot be reached").says("ready_timeout");
    let _server = Running::start(station.program("bin/model_server.py", &["--port", &port, "--load-s", "6"]));
    station.launch(&plan("ready_timeout = '1m'")).succeeds();
}

#[test]
fn sglang_gets_its_key_as_the_docs_say_and_it_is_on_no_disk_or_command_line() {
    const KEY: &str = "a-key-that-only-sglang-knows";
    const LAUNCHER: &str = "import os, sys
assert sys.argv[-2] == '--api-key' and sys.argv[-1] == os.environ['SGLANG_KEY']
assert sys.argv[-1] not in open('/proc/self/cmdline').read()
os.execvp('model_server.py', ['model_server.py', '--port', sys.argv[sys.argv.index('--port') + 1]])";
    let mut station = Workstation::local();
    station.set_env("SGLANG_KEY", KEY);
    station.write("sglang/__init__.py", "");
    station.write("sglang/launch_server.py", LAUNCHER);
    station.install("python", "#!/bin/sh\nexec python3 \"$@\"");
    let blocks = include_str!("../../../docs/servers.md").split("```");
    let serve =
        blocks.filter_map(|block| block.strip_prefix("toml")).find(|block| block.contains("SGLANG_KEY")).unwrap();
    station.launch(&format!("{serve}{TEAPOT}")).succeeds().never_says("warning:");
    station.valctl(&["report", "1"]).succeeds().says("os.environ[");
    station.run("grep", &["-r", KEY, "."]).exits(Exit::Failed);
}
