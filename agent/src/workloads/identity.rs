//! Asks a server which engine it is, and which models it has.

use std::time::Duration;

use serde_json::Value;
use valctl_proto::event::Identity;

use super::Client;

const MAX_MODELS: usize = 100;
const MAX_CHARS: usize = 1000;
/// The time for all the questions about a version together. A server may never answer a route that it does not know.
const PATIENCE: Duration = Duration::from_secs(5);

const LLAMA_CPP: &str = "llama.cpp";
const VLLM: &str = "vLLM";
const SGLANG: &str = "SGLang";

/// A route at which an engine gives its version.
struct VersionRoute {
    path: &'static str,
    /// The key of the reply that holds the version.
    key: &'static str,
    name: &'static str,
}

const VERSIONS: [VersionRoute; 5] = [
    VersionRoute { path: "/props", key: "build_info", name: LLAMA_CPP },
    VersionRoute { path: "/api/version", key: "version", name: "Ollama" },
    VersionRoute { path: "/version", key: "version", name: VLLM },
    VersionRoute { path: "/server_info", key: "version", name: SGLANG },
    VersionRoute { path: "/get_server_info", key: "version", name: SGLANG },
];

fn text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty() && text.len() <= MAX_CHARS).map(str::to_owned)
}

async fn engine(client: &Client, owner: &Value) -> Option<String> {
    for VersionRoute { path, key, name } in VERSIONS {
        if let Some(version) = text(&client.json_page(path).await[key]) {
            // Any server may have a `/version`.
            let name = if path == "/version" && owner != "vllm" { "version" } else { name };
            return Some(format!("{name} {version}"));
        }
    }
    None
}

pub async fn identify(client: &Client) -> Identity {
    let listed = &client.json_page("/v1/models").await["data"];
    let models = listed.as_array().into_iter().flatten().filter_map(|model| text(&model["id"]));
    let engine = tokio::time::timeout(PATIENCE, engine(client, &listed[0]["owned_by"])).await;
    Identity { engine: engine.ok().flatten(), models: models.take(MAX_MODELS).collect() }
}

/// Whether the first frame of its streams waits for the first token. Other servers may send it before they read the prompt.
pub fn opens_streams_with_first_token(identity: &Identity) -> bool {
    let name = identity.engine.as_deref().and_then(|engine| engine.split(' ').next());
    matches!(name, Some(LLAMA_CPP | VLLM | SGLANG))
}
