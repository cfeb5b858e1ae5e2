//! NVML, loaded at run time so that the agent also starts where there is no driver.

pub mod release;
pub mod sampler;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, Result, bail, ensure};
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml, cuda_driver_version_major, cuda_driver_version_minor};
use valctl_proto::host::{Driver, Gpu};
use valctl_proto::job::Job;

use crate::tree;

/// Exists once NVIDIA's kernel module is in use. Every process on a GPU has it open.
const CONTROL_DEVICE: &str = "/dev/nvidiactl";

pub type Card = Device<'static>;

fn nvml() -> Result<&'static Nvml, &'static NvmlError> {
    static NVML: OnceLock<Result<Nvml, NvmlError>> = OnceLock::new();
    NVML.get_or_init(Nvml::init).as_ref()
}

pub fn driver() -> Driver {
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

/// Without those that this process may not open, as in a job's control group. CUDA does not count them either.
pub fn cards() -> Result<Vec<Card>> {
    let nvml = nvml().ok().context("NVML is not available")?;
    let card = |index| match nvml.device_by_index(index) {
        Err(NvmlError::NoPermission) => None,
        card => Some(card.with_context(|| format!("GPU {index}"))),
    };
    (0..nvml.device_count()?).filter_map(card).collect()
}

pub fn card(uuid: &str) -> Result<Card> {
    cards()?
        .into_iter()
        .find(|card| card.uuid().is_ok_and(|own| own == uuid))
        .with_context(|| format!("{uuid} is gone"))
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
    let uuids: Vec<String> = cards.iter().map(Card::uuid).collect::<Result<_, _>>()?;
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
    let mut cards = cards()?;
    // Beside a card that is split into MIG slices CUDA counts otherwise, and only a UUID is sure to mean our card.
    if cards.iter().any(|card| card.mig_mode().is_ok_and(|mode| mode.current != 0)) {
        return Ok(chosen.clone());
    }
    cards.sort_by_cached_key(|card| card.pci_info().ok().map(|place| (place.domain, place.bus, place.device)));
    let uuids: Vec<String> = cards.iter().map(Card::uuid).collect::<Result<_, _>>()?;
    let number = |uuid| uuids.iter().position(|known| known == uuid).with_context(|| format!("{uuid} is gone"));
    chosen.iter().map(|(&device, uuid)| Ok((device, number(uuid)?.to_string()))).collect()
}

fn named<'a>(uuids: &'a [String], name: &str) -> Result<&'a String> {
    ensure!(!name.starts_with("MIG-"), "{name} is a MIG slice, and valctl measures only whole cards");
    let found = name.parse().map_or_else(|_| uuids.iter().find(|uuid| *uuid == name), |index: usize| uuids.get(index));
    found.with_context(|| format!("there is no GPU {name}"))
}

/// Some drivers answer "not available" with the largest number instead of an error.
fn mib(bytes: u64) -> Option<u64> {
    (bytes < 1 << 50).then(|| (bytes + (1 << 19)) >> 20)
}

pub fn used_mib(card: &Card) -> Option<u64> {
    mib(card.memory_info().ok()?.used)
}

/// A card's identity and memory, without its holders.
pub fn describe(index: u32, card: &Card) -> Result<Gpu> {
    let mut gpu = Gpu {
        index,
        uuid: card.uuid().with_context(|| format!("GPU {index}"))?,
        name: card.name().unwrap_or_else(|_| "unnamed GPU".into()),
        compute_capability: card.cuda_compute_capability().ok().map(|level| format!("{}.{}", level.major, level.minor)),
        ..Gpu::default()
    };
    match card.memory_info() {
        Ok(memory) => {
            (gpu.total_mib, gpu.used_mib) = (mib(memory.total), mib(memory.used));
            (gpu.reserved_mib, gpu.free_mib) = (mib(memory.reserved), mib(memory.free));
            gpu.memory_source = Some("nvmlDeviceGetMemoryInfo_v2".into());
            gpu.memory_error = gpu.used_mib.is_none().then(|| "the driver reports no figure".into());
        }
        Err(error) => gpu.memory_error = Some(error.to_string()),
    }
    Ok(gpu)
}

/// A process as NVML lists it. The pid may belong to another namespace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Client {
    pub pid: u32,
    pub used_mib: Option<u64>,
    pub compute: bool,
    pub graphics: bool,
}

pub fn clients(card: &Card) -> Result<Vec<Client>, NvmlError> {
    let compute =
        card.running_compute_processes()?.into_iter().chain(card.mps_running_compute_processes().unwrap_or_default());
    // Memory of graphics clients that cannot be listed still shows, as unexplained.
    let graphics = card.running_graphics_processes().unwrap_or_default();
    let mut clients: Vec<Client> = Vec::new();
    for (info, compute) in compute.map(|info| (info, true)).chain(graphics.into_iter().map(|info| (info, false))) {
        let used_mib = match info.used_gpu_memory {
            UsedGpuMemory::Used(bytes) => mib(bytes),
            UsedGpuMemory::Unavailable => None,
        };
        match clients.iter_mut().find(|client| client.pid == info.pid) {
            Some(known) => {
                (known.used_mib, known.graphics) = (known.used_mib.max(used_mib), known.graphics || !compute)
            }
            None => clients.push(Client { pid: info.pid, used_mib, compute, graphics: !compute }),
        }
    }
    Ok(clients)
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
