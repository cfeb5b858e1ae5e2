//! Drives the real binaries as a user would, with stand-ins only for the GPU and the model. `support` has the hosts, and
//! `../host` what they are made of. A test that is slow, or needs more than Python, is marked `#[ignore]` with the reason.

#![cfg(target_os = "linux")]

mod support;

mod bisect;
mod capacity;
mod chat;
mod clients;
mod consent;
mod daemon;
mod damage;
mod earned;
mod engines;
mod faults;
mod findings;
mod formats;
mod garbage;
mod gates;
mod generated;
mod guest;
mod host_check;
mod host_keys;
mod hosts;
mod launch;
mod layers;
mod lengths;
mod limits;
mod link;
mod live_runs;
mod load;
mod local;
mod logs;
mod lpips;
mod oversized;
mod pages;
mod pictures;
mod plans;
mod pools;
mod queueing;
mod release;
mod replies;
mod restoring;
mod revisions;
mod rounds;
mod scorers;
mod secrets;
mod servers;
mod slurm;
mod speech;
mod ssh;
mod stuck;
mod survival;
mod text_quality;
mod validation;
mod video_and_audio;
mod video_jobs;
mod vram;
