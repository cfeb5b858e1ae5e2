//! Real Docker and rootless Podman, on the emulated host.

use crate::support::*;

const ENGINES: [&str; 2] = ["docker", "podman"];
/// The stand-in NVML lists a process by the pid that it writes down.
const ON_THE_GPU: &str = "--pid host -v /run/fake-gpu:/run/fake-gpu";
const HOLD: &str = "echo 1500 >/run/fake-gpu/$$";
const SECRET: &str = "hf-a-secret-value";

/// With a free GPU, and the image `base` under this engine.
fn guest_with(engine: &str) -> Guest {
    let guest = Guest::new();
    guest.as_root("systemctl --quiet disable --now resident.service");
    let import = format!("{engine} image inspect base || {engine} import /usr/local/share/image.tar base");
    guest.as_user(&format!("{import}; {engine} ps -aq | xargs -r {engine} rm -f; sync"));
    // What `nvidia-ctk cdi generate` writes, without the device files.
    let card = guest.workstation().check().json()["gpus"][0]["uuid"].clone();
    let device = serde_json::json!({ "name": card, "containerEdits": { "env": ["FROM_CDI=1"] } });
    let devices = serde_json::json!({ "cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": [device] });
    guest.as_root(&format!("mkdir -p /etc/cdi; echo '{devices}' >/etc/cdi/nvidia.json; sync"));
    guest
}

/// A line such as vLLM's docs give, with the agent's own server in it.
fn pasted(engine: &str, image: &str, rest: &str) -> String {
    format!(
        r#"name = "test"
secret_env = ["HF_TOKEN"]
[serve]
command = '''
{engine} run -it -d --rm --name mine --restart=always --gpus all \
    -v ~/:/home --env "HUB_TOKEN=$HF_TOKEN" -p 8000:80 {ON_THE_GPU} \
    {image} sh -c 'echo "cards $NVIDIA_VISIBLE_DEVICES token $HUB_TOKEN"; {HOLD}; exec "$0" demo-server --host 0.0.0.0 --port 80 "$@"' {{{{agent}}}}
'''
[[variant]]
name = "boxed"
args = "--precision bf16"
{TEAPOT}{rest}"#
    )
}

fn station_of(guest: &Guest) -> Workstation {
    let mut station = guest.workstation();
    station.set_env("HF_TOKEN", SECRET);
    station
}

fn containers(guest: &Guest, engine: &str) -> String {
    guest.as_user(&format!("{engine} ps -a --format '{{{{.Names}}}} {{{{.Status}}}} {{{{.Ports}}}}'"))
}

#[test]
#[ignore = "needs the emulated host"]
fn a_pasted_line_passes_with_its_vram_as_ours_and_its_digest_in_the_draft() {
    for engine in ENGINES {
        let guest = guest_with(engine);
        let station = station_of(&guest);
        let id = guest.as_user(&format!("{engine} image inspect -f '{{{{.Id}}}}' base"));
        let run = station.launch(&pasted(engine, "base", "")).succeeds().run();
        let variant = run["variants"].only();
        assert_eq!(variant["metrics"]["vram_own_peak_mib"], 1500.0, "{engine}");
        assert_eq!(run["findings"].items(), &[] as &[serde_json::Value]);
        assert!(variant["argv"].items().contains(&"127.0.0.1:8000:80".into()), "{}", variant["argv"]);
        station.valctl(&["logs", "1"]).says("cards GPU-").says("token ***").says("drawing in Bf16").never_says(SECRET);
        station
            .valctl(&["report", "1"])
            .succeeds()
            .says(&id)
            .says(variant["image"]["digest"].text())
            .never_says(SECRET);
        assert_eq!(containers(&guest, engine), "");
    }
}

#[derive(Clone, Copy, Debug)]
enum Ending {
    Cancel,
    Kill,
    Timeout,
    PowerCut,
}

fn leaves_only_the_bystander(engine: &str, ending: Ending) {
    println!("--- {engine}, {ending:?}");
    let mut guest = guest_with(engine);
    let station = station_of(&guest);
    guest.as_user(&format!(
        "{engine} run -d --name bystander --restart always --label valctl.run=other base sleep 9999; sync"
    ));
    // Long enough for the emulated host to get the server going on a busy machine.
    let timeout = if matches!(ending, Ending::Timeout) { "timeout = \"3m\"\n" } else { "" };
    let mut launch =
        station.start_launch(&(timeout.to_owned() + &pasted(engine, "base", "duration = \"20m\"\nrate = 1")));
    launch.wait_until_it_says("run 1:");
    launch.until("a sample", || has_a_sample(&station.stored_records(1)));
    match ending {
        Ending::Cancel => drop(station.valctl(&["cancel", "1"]).succeeds()),
        Ending::Kill => drop(guest.as_root("pkill -KILL -u tester -f '[v]alctl-agent.* runner '")),
        Ending::Timeout => {}
        Ending::PowerCut => {
            guest.as_root("sync");
            guest.cut_power();
            guest.boot();
            // Rootless Podman starts nothing at boot.
            guest.as_user(&format!("{engine} start bystander"));
        }
    }
    launch.finish().exits(Exit::Inconclusive);
    let left = containers(&guest, engine);
    assert!(left.starts_with("bystander Up") && left.lines().count() == 1, "{engine}, {ending:?}: {left}");
    guest.as_user(&format!("{engine} kill bystander; {engine} rm -f bystander"));
}

#[test]
#[ignore = "needs the emulated host"]
fn however_a_run_ends_its_container_goes_and_a_bystanders_stays() {
    for engine in ENGINES {
        for ending in [Ending::Cancel, Ending::Kill, Ending::Timeout, Ending::PowerCut] {
            leaves_only_the_bystander(engine, ending);
        }
    }
}

#[test]
#[ignore = "needs the emulated host"]
fn an_image_is_pulled_before_a_real_container_is_stopped_for_it_and_steps_run_in_it() {
    const IMAGE: &str = "127.0.0.1:5000/test:1";
    for engine in ENGINES {
        let guest = guest_with(engine);
        guest.as_root("systemctl start docker-registry");
        guest.as_user(&format!(
            "{engine} run -d --name resident {ON_THE_GPU} base sh -c 'trap exit TERM; {HOLD}; while sleep 1; do :; done'
             {engine} tag base {IMAGE}; {engine} push {IMAGE}; {engine} rmi {IMAGE}"
        ));
        let station = guest.workstation().owning();
        let plan = |image: &str| {
            let step = format!("name = 'count'\ncommand = '{engine} run --rm {image} echo counted 3'");
            station.write("plan.toml", format!("[[step]]\n{step}\nextract.n = 'counted (.)'\nmin.n = 3"));
        };
        plan("127.0.0.1:5000/absent");
        station
            .agree(&["launch", "plan.toml"])
            .exits(Exit::Inconclusive)
            .says("manifest unknown")
            .never_says("stopped container");
        plan(IMAGE);
        let said = station.agree(&["launch", "plan.toml"]).succeeds().says("started container resident again").stdout;
        assert!(said.find("pulling 127").unwrap() < said.find("stopped container resident").unwrap(), "{said}");
        assert!(containers(&guest, engine).starts_with("resident Up"));
        let image = &station.results("2")["steps"].only()["image"].clone();
        assert_ne!(image["digest"], image["id"]);
        guest.as_user(&format!("{engine} rm -f resident"));
    }
}

#[test]
fn an_engine_that_is_missing_or_closed_to_the_account_is_named_before_anything_starts() {
    let station = Workstation::local();
    let plan = |engine: &str| format!("[[step]]\nname = 'a'\ncommand = '{engine} run alpine true'");
    station.launch(&plan("/nowhere/podman")).exits(Exit::Trouble).says("is not on the login's PATH");
    station.install("docker", "#!/bin/sh\necho 'Got permission denied while trying to connect' >&2; exit 1");
    station.launch(&plan("docker")).exits(Exit::Trouble).says("the group `docker`");
    assert!(station.runs().is_empty());
}

#[test]
fn what_a_shell_would_fill_into_a_pasted_line_is_filled_in_or_refused() {
    let station = Workstation::new();
    let check = |line: &str| {
        let plan =
            format!("secret_env = ['KEY']\nvars.model = 'm'\n[serve]\ncommand = {}\n{TEAPOT}", toml::Value::from(line));
        station.write("plan.toml", plan);
        station.valctl(&["plan", "check", "plan.toml", "--json"])
    };
    let line = "sudo docker run -p 80:80 -v $HOME/a:/a -v \"$(pwd)\":/b -u $(id -u) -e A=${KEY} i $model ${N:-2} '$x'";
    let argv = check(line).succeeds().says("`sudo` is left out").json()["variants"].only()["argv"].clone();
    let words: Vec<&str> = argv.items().iter().map(Json::text).collect();
    assert_eq!(words.join(" "), "docker run -p 80:80 -v ~/a:/a -v $PWD:/b -u $(id -u) -e A i m 2 $x");
    for (line, fix) in [
        ("docker run -p 80:80 i --key $KEY", "a secret on a command line"),
        ("docker run -p 80:80 i $other", "add `other` to `vars`"),
        ("docker run -p 80:80 i --host 127.0.0.1", "--host 0.0.0.0"),
        ("docker run -p 80:80 \\ \n i", "no space follows a backslash"),
        ("docker run --network host i", "never told its port"),
        ("docker run -p 80:80 i\ndocker logs -f i", "more than one command"),
        ("docker compose up", "only what `docker run` starts"),
    ] {
        check(line).exits(Exit::Usage).says(fix);
    }
    for (line, warning) in [
        ("sh -c 'docker run i {{port}}'", "not valctl's to stop"),
        ("nerdctl run -d i {{port}}", "not valctl's to stop"),
        ("docker run -p 80:80 i --port 90", "`-p` publishes another"),
    ] {
        check(line).succeeds().says(warning);
    }
    check("# Don't wait\ndocker run -p 80:80 -e KEY=${KEY:-} -e MAX_TOKEN_LEN=5 i").succeeds().never_says("warning:");
}

#[test]
fn the_release_gates_start_their_servers_from_an_image_when_given_one() {
    let station = Workstation::new();
    let first_words = |args: &[&str]| {
        let checked =
            station.valctl(&[&["plan", "check", &shipped_plan("release-gates.toml"), "--json"], args].concat());
        checked.succeeds().json()["variants"].each("argv").iter().map(|argv| argv[0].clone()).collect::<Vec<_>>()
    };
    assert_eq!(first_words(&[]), ["vllm"; 9]);
    assert_eq!(first_words(&["--var", "image=vllm:omni"]), ["docker"; 9]);
}
