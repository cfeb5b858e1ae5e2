//! Drives the real binaries as a user would. Most tests do so through a real sshd and a real `systemd --user`, with
//! stand-ins only for the GPU and the model; `support` has the hosts, and `../host` what they are made of.

#![cfg(target_os = "linux")]

mod support;

mod findings;
mod host_check;
mod host_keys;
mod hosts;
mod launch;
mod live_runs;
mod local;
mod logs;
mod lpips;
mod pictures;
mod plans;
mod servers;
mod ssh;
mod validation;
mod video_and_audio;
mod vram;
