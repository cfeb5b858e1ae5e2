//! The host `local` with the stand-in servers, for tests that need no sshd, systemd, GPU or root.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::Value;

use super::{Workstation, needs_programs};

impl Workstation {
    /// One whose default host is this machine. The host's home folder is then the workstation's own.
    pub fn local() -> Self {
        needs_programs(&["python3"]);
        let mut station = Workstation::new();
        let path = std::env::var("PATH").unwrap_or_default();
        station.set_env("PATH", format!("{}:{path}", station.path("bin").display()));
        station.configure("default_host = \"local\"\n");
        station.plan_suffix = "\n[gpu]\ndevices = []\n";
        station.install("model_server.py", include_str!("../../host/model_server.py"));
        station.install("omni_model_server.py", include_str!("../../host/omni_model_server.py"));
        station.install("route_server.py", include_str!("../../host/route_server.py"));
        station.install("conforming_server.py", include_str!("../../host/conforming_server.py"));
        station.install("fault_proxy.py", include_str!("../../host/fault_proxy.py"));
        station.install("render.py", include_str!("../../host/render.py"));
        station
    }

    /// Puts a stand-in for a program on the PATH.
    pub fn install(&self, program: &str, script: &str) {
        fs::set_permissions(self.write(&format!("bin/{program}"), script), fs::Permissions::from_mode(0o700)).unwrap();
    }

    /// The lines that a stand-in server wrote for `--record NAME`: its start, then each request.
    pub fn recorded(&self, name: &str) -> Vec<Value> {
        json_lines(&self.path(name))
    }
}

pub fn json_lines(path: &Path) -> Vec<Value> {
    let text = fs::read_to_string(path).unwrap_or_default();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
