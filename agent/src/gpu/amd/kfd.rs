//! KFD, the part of the driver that ROCm's processes use.

use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use rustix::io::Errno;

use super::{file_name, number, text};
use crate::os::files::entries;

const KFD: &str = "/sys/class/kfd/kfd";

pub struct Node {
    pub gpu_id: u64,
    pub render_minor: u64,
}

/// Whether a container or a job's control group keeps this render node from us. A mere lack of the group `render`
/// gives another error, and the card's holders still matter then.
pub fn is_withheld(render_minor: u64) -> bool {
    let error = access(format!("/dev/dri/renderD{render_minor}"), Access::READ_OK).err();
    error == Some(Errno::PERM) || (error == Some(Errno::NOENT) && Path::new("/dev/dri").exists())
}

/// The GPUs in the order in which ROCm counts them. A CPU's node has the id 0.
pub fn nodes() -> Vec<Node> {
    let mut dirs = entries(&Path::new(KFD).join("topology/nodes"));
    dirs.sort_by_key(|dir| file_name(dir).parse::<u32>().ok());
    let node = |dir: PathBuf| {
        let gpu_id = number(dir.join("gpu_id")).filter(|&id| id != 0)?;
        let properties = text(dir.join("properties"))?;
        let render_minor = properties.lines().find_map(|line| line.strip_prefix("drm_render_minor ")?.parse().ok())?;
        (!is_withheld(render_minor)).then_some(Node { gpu_id, render_minor })
    };
    dirs.into_iter().filter_map(node).collect()
}

/// Each pid with its bytes on that GPU. A process has a file for every GPU, also for those that it does not use.
pub fn processes(gpu_id: u64) -> Vec<(u32, u64)> {
    let usage = |dir: PathBuf| Some((file_name(&dir).parse().ok()?, number(dir.join(format!("vram_{gpu_id}")))?));
    entries(&Path::new(KFD).join("proc")).into_iter().filter_map(usage).filter(|&(_, bytes)| bytes > 0).collect()
}
