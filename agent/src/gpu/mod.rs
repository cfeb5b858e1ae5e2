//! The host's GPUs, whoever made them.

mod amd;
mod backend;
mod card;
mod deadline;
mod desktop;
mod nvidia;
mod peaks;
pub mod release;
pub mod sampler;
mod unexplained;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, Result, bail, ensure};
use valctl_proto::host::Driver;
use valctl_proto::job::Job;

use crate::os::tree;
use backend::Backend;
pub use backend::Client;
pub use card::Card;
use deadline::ask;
pub use deadline::{Silent, is_silent};
use desktop::UNEXPLAINED_MIB;
pub use desktop::{idle_mib, is_desktop};

/// Ollama finds through Vulkan the cards that [`selection`] hides from it, unless it has this variable.
pub const NO_VULKAN: (&str, &str) = ("OLLAMA_VULKAN", "0");

/// The first back end whose driver is there is used, so a processor's graphics beside an NVIDIA card are ignored.
static BACKENDS: [&dyn Backend; 2] = [&nvidia::Nvidia, &amd::Amd];

fn backend() -> Result<&'static dyn Backend, Silent> {
    static CHOSEN: OnceLock<&dyn Backend> = OnceLock::new();
    let is_there = |backend: &&dyn Backend| !matches!(backend.driver(), Driver::Absent { .. });
    let choose = move || *CHOSEN.get_or_init(|| BACKENDS.into_iter().find(is_there).unwrap_or(BACKENDS[0]));
    CHOSEN.get().map_or_else(|| ask(choose), |chosen| Ok(*chosen))
}

pub fn driver() -> Driver {
    let driver = backend().and_then(|backend| ask(|| backend.driver()));
    driver.unwrap_or_else(|silent| Driver::Unknown { reason: silent.to_string() })
}

/// The cards, without those that this process may not open, as in a job's control group.
pub fn cards() -> Result<Vec<Card>> {
    let backend = backend()?;
    Ok(ask(|| backend.devices())??.into_iter().map(Card::new).collect())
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
    let mut uuids: Vec<String> = cards.into_iter().map(|card| card.uuid).collect();
    if allotted.is_some() {
        // Slurm's numbers are meant for the runtime, and ROCm does not count in the order of the bus.
        uuids.sort_by_cached_key(|uuid| runtime_name(uuid).ok().and_then(|name| name.parse().ok()).unwrap_or(u32::MAX));
    }
    let names: Vec<String> = match allotted {
        None => devices.iter().map(u32::to_string).collect(),
        Some(names) if names.len() < devices.len() => {
            bail!("Slurm allotted {} of the {} GPUs that the plan uses; check `slurm.args`", names.len(), devices.len())
        }
        Some(names) => names.iter().map(|name| name.to_string()).collect(),
    };
    let usable = |(device, name): (u32, String)| {
        let uuid = named(&uuids, &name)?;
        if let Some(fault) = card(uuid)?.describe(device)?.fault {
            bail!("GPU {device} {fault}");
        }
        Ok((device, uuid.clone()))
    };
    devices.into_iter().zip(names).map(usable).collect()
}

fn runtime_name(uuid: &str) -> Result<String> {
    let backend = backend()?;
    let uuid = uuid.to_owned();
    ask(move || backend.name_for_runtime(&uuid))?
}

/// What the vendor's runtime calls each chosen card.
pub fn runtime_names(chosen: &BTreeMap<u32, String>) -> Result<BTreeMap<u32, String>> {
    chosen.iter().map(|(&device, uuid)| Ok((device, runtime_name(uuid)?))).collect()
}

/// Whether the host may have cards beside the so many that a process is given.
pub fn has_more_than(given: usize) -> bool {
    given == 0 || cards().map_or(true, |cards| cards.len() > given)
}

/// The variables that leave a process the cards with these names, or none.
pub fn selection(names: &[&str]) -> Vec<(&'static str, String)> {
    if names.is_empty() {
        // No driver is asked, as a run without a GPU has to work beside a hung one.
        return BACKENDS.iter().flat_map(|backend| backend.selection(names)).collect();
    }
    backend().unwrap_or(BACKENDS[0]).selection(names)
}

fn named<'a>(uuids: &'a [String], name: &str) -> Result<&'a String> {
    ensure!(!name.starts_with("MIG-"), "{name} is a MIG slice, and valctl measures only whole cards");
    let found = name.parse().map_or_else(|_| uuids.iter().find(|uuid| *uuid == name), |index: usize| uuids.get(index));
    found.with_context(|| format!("there is no GPU {name}"))
}

/// Whether the process has a card's device open. Nothing where that cannot be told.
pub fn has_a_device_open(pid: u32) -> Option<bool> {
    let (control, starts) = backend().ok()?.device_files();
    if !Path::new(control).exists() {
        return None;
    }
    let files = tree::open_files(pid)?;
    Some(files.iter().any(|file| starts.iter().any(|start| file.starts_with(start))))
}

/// Whether the process has a GPU or another accelerator open, of any vendor. It may, if its files cannot be seen.
pub fn may_use_an_accelerator(pid: u32) -> bool {
    const DEVICES: [&str; 5] = ["/dev/nvidia", "/dev/dri/", "/dev/kfd", "/dev/dxg", "/dev/accel"];
    let is_a_device = |file: &String| DEVICES.iter().any(|start| file.starts_with(start));
    tree::open_files(pid).is_none_or(|files| files.iter().any(is_a_device))
}

/// Whether the driver's pid is a process here that could be on a GPU. In a container it is often the outer machine's.
pub fn is_visible(pid: u32) -> bool {
    tree::stat(pid).is_some() && has_a_device_open(pid) != Some(false)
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
