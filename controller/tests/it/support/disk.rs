//! A file system in memory over valctl's files, which a test can fill or make read-only.

use std::path::PathBuf;
use std::process::Command;

use super::{TestHost, Workstation};

pub struct SmallDisk<'a> {
    host: Option<&'a TestHost>,
    folder: PathBuf,
}

impl<'a> SmallDisk<'a> {
    pub fn on(host: &'a TestHost) -> Self {
        host.as_user("mkdir -p .local/state");
        let disk = SmallDisk { host: Some(host), folder: host.path(".local/state") };
        disk.shell("mount -t tmpfs -o uid=4242,gid=4242,mode=700,size=2g tmpfs $disk");
        disk
    }

    /// It hides the station's config, which has to be written again.
    pub fn under(station: &Workstation) -> Self {
        let disk = SmallDisk { host: None, folder: station.path("valctl") };
        disk.shell("mount -t tmpfs -o mode=700,size=2g tmpfs $disk");
        disk
    }

    fn shell(&self, commands: &str) {
        let commands = format!("disk={}; {commands}", self.folder.display());
        match self.host {
            Some(host) => drop(host.as_root(&commands)),
            None => assert!(Command::new("sh").args(["-ec", &commands]).status().unwrap().success()),
        }
    }

    pub fn fill(&self) {
        let shrink = "until mount -o remount,size=$(($(df --output=used $disk | tail -1) + 256))k $disk; do :; done";
        self.shell(&format!("{shrink}; cat /dev/zero >$disk/ballast 2>/dev/null || true"));
    }

    pub fn free(&self) {
        self.shell("rm $disk/ballast; mount -o remount,size=2g $disk");
    }

    pub fn make_read_only(&self) {
        self.shell("mount -o remount,ro $disk");
    }
}

impl Drop for SmallDisk<'_> {
    fn drop(&mut self) {
        self.shell("umount --lazy $disk");
    }
}
