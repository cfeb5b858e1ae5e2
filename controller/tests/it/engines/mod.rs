//! Real model servers on a CPU, which `scripts/install-engines` installs, driven over SSH.
//!
//! | Module | The parts that it needs |
//! | --- | --- |
//! | `llama_cpp`, `check`, `proxied`, `transformers` | `llama.cpp` |
//! | `ollama` | `ollama` |
//! | `vllm` | `vllm` |
//! | `soak` | `llama.cpp` and `vllm` |
//! | `sglang` | `sglang` and `vllm` |
//! | `omni`, `omni_plans` | `vllm-omni` |
//! | `media` | `media` |
//! | `guidellm` | `guidellm` and `llama.cpp` |

mod chat;
mod check;
mod gpu_engine;
mod guidellm;
mod llama_cpp;
mod media;
mod ollama;
mod omni;
mod omni_plans;
mod proxied;
mod sglang;
mod soak;
mod transformers;
mod vllm;

use std::path::PathBuf;
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use serde_json::Value;

use crate::support::*;

const SLOW: Duration = Duration::from_secs(20 * 60);

/// An engine takes a whole core and gigabytes of memory, so only this many of these tests run at once.
const AT_ONCE: usize = 2;
static RUNNING: Mutex<usize> = Mutex::new(0);
static HAS_ENDED: Condvar = Condvar::new();

/// One of the [`AT_ONCE`] places.
struct Turn;

impl Turn {
    fn wait() -> Self {
        *HAS_ENDED.wait_while(RUNNING.lock().unwrap(), |running| *running == AT_ONCE).unwrap() += 1;
        Turn
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *RUNNING.lock().unwrap() -= 1;
        HAS_ENDED.notify_one();
    }
}

/// A host for one of these tests.
struct Bench {
    host: TestHost,
    /// Where the engines are, on the host and outside it.
    root: PathBuf,
    _turn: Turn,
}

impl Bench {
    fn new() -> Self {
        let root = engines();
        let _turn = Turn::wait();
        Bench { host: TestHost::omni(), root, _turn }
    }

    fn path(&self, name: &str) -> String {
        self.root.join(name).display().to_string()
    }
}

/// The engines here hold none of the stand-in card's VRAM, so their plans have to ask for no card.
fn on_the_cpu(plan: &str) -> String {
    if plan.contains("devices = []") { plan.to_owned() } else { format!("{plan}\n[gpu]\ndevices = []\n") }
}

#[track_caller]
fn launch(station: &Workstation, plan: &str) -> Outcome {
    station.start_launch(&on_the_cpu(plan)).finish_within(SLOW)
}

fn copy_shipped_plans(station: &Workstation) {
    station.run("cp", &["-R", &shipped_plan("."), "."]).succeeds();
}

/// A shipped plan and its files, in the workstation's folder, with its text changed.
fn shipped(station: &Workstation, name: &str, change: impl Fn(String) -> String) -> String {
    copy_shipped_plans(station);
    change(station.read(name))
}

/// Launches a shipped plan whose `server` is llama.cpp.
fn launch_shipped(bench: &Bench, plan: &str, vars: &[(&str, String)], more: &[&str]) -> Outcome {
    let station = bench.host.workstation();
    station.write(plan, on_the_cpu(&shipped(&station, plan, |text| text)));
    bench.host.reach_at(&station, bench.host.start_sshd("SetEnv HF_HUB_OFFLINE=1"));
    let server = [("server", bench.path("llama.cpp/bin/llama-server"))];
    let vars: Vec<String> = server.iter().chain(vars).map(|(name, value)| format!("--var={name}={value}")).collect();
    let args =
        ["launch", plan, "--json"].into_iter().chain(vars.iter().map(String::as_str)).chain(more.iter().copied());
    station.start(&Vec::from_iter(args)).finish_within(SLOW)
}

fn case(name: &str, prompt: &str, params: &str, rest: &str) -> String {
    format!("[[case]]\nname = {name:?}\nkind = \"chat\"\nprompts = [{prompt:?}]\nparams = {{ {params} }}\n{rest}\n")
}

fn text_of(output: &Value) -> String {
    String::from_utf8(content_of(output)).unwrap()
}
