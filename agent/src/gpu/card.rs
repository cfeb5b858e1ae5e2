//! What NVML says of one card. Nothing outside this file holds NVML's own handle.

use std::sync::Arc;

use anyhow::{Context, Result};
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use valctl_proto::event::GpuSample;
use valctl_proto::host::Gpu;

use super::deadline::{Silent, ask};

const HEAT: ThrottleReasons = ThrottleReasons::SW_THERMAL_SLOWDOWN.union(ThrottleReasons::HW_THERMAL_SLOWDOWN);

#[derive(Clone)]
pub struct Card {
    pub uuid: String,
    device: Arc<Device<'static>>,
}

/// A process as NVML lists it. The pid may belong to another namespace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Client {
    pub pid: u32,
    pub used_mib: Option<u64>,
    pub compute: bool,
    pub graphics: bool,
}

/// Some drivers answer "not available" with the largest number instead of an error.
fn mib(bytes: u64) -> Option<u64> {
    (bytes < 1 << 50).then(|| (bytes + (1 << 19)) >> 20)
}

pub fn is_hot(sample: &GpuSample) -> bool {
    sample.throttle.is_some_and(|reasons| u64::from(reasons) & HEAT.bits() != 0)
}

impl Card {
    /// Nothing if this process may not open it.
    pub(super) fn open(nvml: &'static Nvml, index: u32) -> Result<Option<Self>> {
        let opened = ask(move || match nvml.device_by_index(index) {
            Err(NvmlError::NoPermission) => Ok(None),
            device => device.and_then(|device| Ok(Some(Card { uuid: device.uuid()?, device: Arc::new(device) }))),
        });
        opened?.with_context(|| format!("GPU {index}"))
    }

    fn ask<T: Send + 'static>(&self, question: impl FnOnce(&Device) -> T + Send + 'static) -> Result<T, Silent> {
        let device = self.device.clone();
        ask(move || question(&device))
    }

    pub(super) fn is_split(&self) -> Result<bool, Silent> {
        self.ask(|device| device.mig_mode().is_ok_and(|mode| mode.current != 0))
    }

    pub(super) fn place_on_the_bus(&self) -> Result<Option<(u32, u32, u32)>, Silent> {
        self.ask(|device| device.pci_info().ok().map(|place| (place.domain, place.bus, place.device)))
    }

    pub fn used_mib(&self) -> Option<u64> {
        let card = self.clone();
        ask(move || card.used_mib_or_hang()).ok()?
    }

    /// Calls NVML with no deadline. Only the sampler may, as nothing waits for it and a deadline would double its cost.
    pub(super) fn used_mib_or_hang(&self) -> Option<u64> {
        mib(self.device.memory_info().ok()?.used)
    }

    /// Its identity and memory, without its holders.
    pub fn describe(&self, index: u32) -> Result<Gpu, Silent> {
        let (name, level, memory) =
            self.ask(|device| (device.name(), device.cuda_compute_capability(), device.memory_info()))?;
        let mut gpu = Gpu {
            index,
            uuid: self.uuid.clone(),
            name: name.unwrap_or_else(|_| "unnamed GPU".into()),
            compute_capability: level.ok().map(|level| format!("{}.{}", level.major, level.minor)),
            ..Gpu::default()
        };
        match memory {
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

    pub fn clients(&self) -> Result<Vec<Client>> {
        Ok(self.ask(list_clients)??)
    }

    /// Since the driver was loaded. Cards before Volta do not count.
    pub fn energy_j(&self) -> Option<f64> {
        let millijoules = self.ask(|device| device.total_energy_consumption().ok()).ok()??;
        Some(millijoules as f64 / 1000.0)
    }

    /// All of a sample but its memory.
    pub fn sensors(&self) -> GpuSample {
        let read = self.ask(|device| GpuSample {
            util_pct: device.utilization_rates().ok().map(|rates| rates.gpu),
            power_w: device.power_usage().ok().map(|milliwatts| f64::from(milliwatts) / 1000.0),
            temp_c: device.temperature(TemperatureSensor::Gpu).ok(),
            sm_mhz: device.clock_info(Clock::SM).ok(),
            mem_mhz: device.clock_info(Clock::Memory).ok(),
            throttle: device.current_throttle_reasons().ok().map(|reasons| reasons.bits() as u32),
            ..GpuSample::default()
        });
        read.unwrap_or_default()
    }
}

fn list_clients(card: &Device) -> Result<Vec<Client>, NvmlError> {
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
