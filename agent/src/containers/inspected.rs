//! Asks Docker, Podman or nerdctl about a container.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;
use valctl_proto::container::is_engine;

use crate::os::tool;

pub struct Container(Value);

/// Whether `ENGINE stop ID` stops it for good. Kubernetes would only start it again.
pub fn is_stoppable(engine: &str) -> bool {
    is_engine(engine) || engine == "nerdctl"
}

impl Container {
    /// What the engine says of a container, unless this account may not ask it or the container is gone.
    pub fn inspect(engine: &str, id: &str) -> Option<Self> {
        if !is_stoppable(engine) {
            return None;
        }
        Container::inspect_within(engine, id, tool::QUICK).ok()
    }

    pub fn inspect_within(engine: &str, id: &str, patience: Duration) -> Result<Self> {
        let listed: Value = serde_json::from_str(&tool::run(&[engine, "inspect", id], patience)?)?;
        Ok(Container(listed.get(0).context("its answer is empty")?.clone()))
    }

    fn text(&self, pointer: &str) -> &str {
        self.0.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.text("/Name").trim_start_matches('/')
    }

    pub fn image_id(&self) -> &str {
        self.text("/Image")
    }

    /// Whether valctl created it, for any account.
    pub fn is_of_a_run(&self) -> bool {
        self.0["Config"]["Labels"][super::LABEL].as_str().is_some_and(|run| super::is_named_for(self.name(), run))
    }

    pub fn started(&self) -> &str {
        self.text("/State/StartedAt")
    }

    pub fn is_running(&self) -> bool {
        self.0["State"]["Running"] == true
    }

    pub fn main_pid(&self) -> Option<u32> {
        self.0["State"]["Pid"].as_u64()?.try_into().ok()
    }

    /// A container started with `--rm` is deleted when it stops.
    pub fn can_restart(&self) -> bool {
        self.0["HostConfig"]["AutoRemove"] != true
    }

    pub fn starts_at_boot(&self) -> bool {
        matches!(self.text("/HostConfig/RestartPolicy/Name"), "always" | "unless-stopped")
    }

    pub fn publishes(&self, port: u16) -> bool {
        let published = self.0["NetworkSettings"]["Ports"].as_object().into_iter().flat_map(|ports| ports.values());
        published
            .filter_map(Value::as_array)
            .flatten()
            .any(|binding| binding["HostPort"].as_str() == Some(&port.to_string()))
    }
}
