//! NVML, loaded at run time so that the agent also starts where there is no driver.

mod card;
mod deadline;
mod desktop;
mod peaks;
pub mod release;
pub mod sampler;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, Result, bail, ensure};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Nvml, cuda_driver_version_major, cuda_driver_version_minor};
use valctl_proto::host::Driver;
use valctl_proto::job::Job;

use crate::os::tree;
pub use card::{Card, Client};
use deadline::ask;
pub use deadline::{Silent, is_silent};
pub use desktop::{UNEXPLAINED_MIB, is_desktop};

/// Exists once NVIDIA's kernel module is in use. Every process on a GPU has it open.
const CONTROL_DEVICE: &str = "/dev/nvidiactl";

fn nvml() -> Result<&'static Nvml, &'static NvmlError> {
    static NVML: OnceLock<Result<Nvml, NvmlError>> = OnceLock::new();
    NVML.get_or_init(Nvml::init).as_ref()
}

pub fn driver() -> Driver {
    ask(look_at_driver).unwrap_or_else(|silent| Driver::Unknown { reason: silent.to_string() })
}

fn look_at_driver() -> Driver {
    let unknown = |reason: String| Driver::Unknown { reason };
    match nvml() {
        Ok(nvml) => {
            let dotted = |v| format!("{}.{}", cuda_driver_version_major(v), cuda_driver_version_minor(v));
            Driver::Loaded {
                version: nvml.sys_driver_version().ok(),
                cuda: nvml.sys_cuda_driver_version().ok().map(dotted),
            }
        }
        Err(NvmlError::LibloadingError(_)) => {
            let reason = "libnvidia-ml.so.1 is not in LD_LIBRARY_PATH, the loader's cache, /lib or /usr/lib".to_owned();
            if [CONTROL_DEVICE, "/proc/driver/nvidia", "/dev/dxg"].iter().any(|path| Path::new(path).exists()) {
                return unknown(format!("a GPU driver is loaded, but {reason}"));
            }
            Driver::Absent { reason }
        }
        Err(NvmlError::LibRmVersionMismatch) => unknown(
            "driver/library version mismatch: the driver was upgraded, and the owner has to reboot or reload it".into(),
        ),
        Err(error) => unknown(format!("NVML did not start: {error}")),
    }
}

/// The cards, without those that this process may not open, as in a job's control group. CUDA does not count them
/// either.
pub fn cards() -> Result<Vec<Card>> {
    let nvml = ask(nvml)?.ok().context("NVML is not available")?;
    (0..ask(|| nvml.device_count())??).filter_map(|index| Card::open(nvml, index).transpose()).collect()
}

pub fn card(uuid: &str) -> Result<Card> {
    cards()?.into_iter().find(|card| card.uuid == uuid).with_context(|| format!("{uuid} is gone"))
}

/// The UUID behind each device that the job uses; none if there is no driver and the job can do without.
/// With `allotted`, as `CUDA_VISIBLE_DEVICES` lists cards, the job's devices are those in order.
pub fn choose(job: &Job, allotted: Option<&[&str]>) -> Result<BTreeMap<u32, String>> {
    let devices = job.devices();
    if devices.is_empty() || (allotted == Some(&[]) && !job.gpu.required) {
        return Ok(BTreeMap::new());
    }
    let cards = match driver() {
        Driver::Absent { .. } if !job.gpu.required => return Ok(BTreeMap::new()),
        Driver::Absent { reason } | Driver::Unknown { reason } => bail!("{reason}"),
        Driver::Loaded { .. } => cards()?,
    };
    let uuids: Vec<String> = cards.into_iter().map(|card| card.uuid).collect();
    let names: Vec<String> = match allotted {
        None => devices.iter().map(u32::to_string).collect(),
        Some(names) if names.len() < devices.len() => {
            bail!("Slurm allotted {} of the {} GPUs that the plan uses; check `slurm.args`", names.len(), devices.len())
        }
        Some(names) => names.iter().map(|name| name.to_string()).collect(),
    };
    devices.into_iter().zip(names).map(|(device, name)| Ok((device, named(&uuids, &name)?.clone()))).collect()
}

/// How `CUDA_VISIBLE_DEVICES` is to name each chosen card. vLLM up to 0.23 and SGLang take only numbers there, and CUDA
/// counts the cards that a process can open, in the order of the bus.
pub fn cuda_names(chosen: &BTreeMap<u32, String>) -> Result<BTreeMap<u32, String>> {
    if chosen.is_empty() {
        return Ok(BTreeMap::new());
    }
    let mut places = Vec::new();
    for card in cards()? {
        // Beside a card that is split into MIG slices CUDA counts otherwise, and only a UUID is sure to mean our card.
        if card.is_split()? {
            return Ok(chosen.clone());
        }
        places.push((card.place_on_the_bus()?, card.uuid));
    }
    places.sort_by_key(|(place, _)| *place);
    let number = |uuid| places.iter().position(|(_, known)| known == uuid).with_context(|| format!("{uuid} is gone"));
    chosen.iter().map(|(&device, uuid)| Ok((device, number(uuid)?.to_string()))).collect()
}

fn named<'a>(uuids: &'a [String], name: &str) -> Result<&'a String> {
    ensure!(!name.starts_with("MIG-"), "{name} is a MIG slice, and valctl measures only whole cards");
    let found = name.parse().map_or_else(|_| uuids.iter().find(|uuid| *uuid == name), |index: usize| uuids.get(index));
    found.with_context(|| format!("there is no GPU {name}"))
}

/// Whether NVML's pid is a process here that could be on a GPU. In a container it is often the outer machine's.
pub fn is_visible(pid: u32) -> bool {
    let on_a_gpu = |files: Vec<String>| files.iter().any(|file| file.starts_with("/dev/nvidia"));
    tree::stat(pid).is_some() && (!Path::new(CONTROL_DEVICE).exists() || tree::open_files(pid).is_none_or(on_a_gpu))
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_allotted_card_is_named_by_index_or_uuid_and_never_guessed() {
        let uuids = ["GPU-a".to_owned(), "GPU-b".to_owned()];
        let named = |name| super::named(&uuids, name).map_or_else(|error| error.to_string(), String::clone);
        assert_eq!([named("1"), named("GPU-b"), named("2")], ["GPU-b", "GPU-b", "there is no GPU 2"]);
        assert!(named("MIG-a").contains("only whole cards"));
    }
}
