//! What a card holds although nobody is working on it.

use valctl_proto::host::{Gpu, Vendor};

use super::Client;

/// A card holds a few MiB that no process does. More than this is someone's.
pub const UNEXPLAINED_MIB: u64 = 256;
/// amdgpu counts its own memory as used, which is 284 MiB on an idle MI300X.
const UNEXPLAINED_ON_AMD_MIB: u64 = 384;
/// A graphics client under this is a browser or a terminal, not a workload.
const SMALL_DESKTOP_MIB: u64 = 1024;
/// As `/proc` spells them, cut to 15 bytes.
const DISPLAY_SERVERS: &str = "Xorg X Xwayland Xvnc gnome-shell mutter kwin_wayland kwin_x11 plasmashell sway Hyprland \
    weston cinnamon cosmic-comp niri xfwm4 picom sddm-greeter";

/// The most that this card holds when no process is on it.
pub fn idle_mib(gpu: &Gpu) -> u64 {
    if gpu.vendor == Vendor::Amd { UNEXPLAINED_ON_AMD_MIB } else { UNEXPLAINED_MIB }
}

pub fn is_desktop(client: &Client, process: Option<&str>) -> bool {
    let display = DISPLAY_SERVERS.split_whitespace().any(|name| Some(name) == process);
    let limit = if client.compute { SMALL_DESKTOP_MIB / 2 } else { SMALL_DESKTOP_MIB };
    client.graphics && (display || client.used_mib.is_some_and(|mib| mib < limit))
}
