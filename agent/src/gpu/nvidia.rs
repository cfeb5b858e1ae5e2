//! NVIDIA's cards through NVML, which is loaded at run time so that the agent also starts where there is no driver.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, bail};
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::enums::event::XidError;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::struct_wrappers::device::ProcessInfo;
use nvml_wrapper::{Nvml, cuda_driver_version_major, cuda_driver_version_minor};
use valctl_proto::event::GpuSample;
use valctl_proto::host::{Driver, Gpu, Handicap, Vendor};

use super::backend::{Backend, Client, Device, FOR_HEAT, Sensors, mib};

/// Exists once NVIDIA's kernel module is in use. Every process on a GPU has it open.
const CONTROL_DEVICE: &str = "/dev/nvidiactl";
const HEAT: ThrottleReasons = ThrottleReasons::SW_THERMAL_SLOWDOWN.union(ThrottleReasons::HW_THERMAL_SLOWDOWN);
const MAX_PROCESSES: u32 = 1024;
const EVENT_WAIT_MS: u32 = 10_000;
/// A broken card may report errors without end.
const MAX_XIDS: u32 = 1000;

pub struct Nvidia;

fn nvml() -> Result<&'static Nvml, &'static NvmlError> {
    static NVML: OnceLock<Result<Nvml, NvmlError>> = OnceLock::new();
    NVML.get_or_init(Nvml::init).as_ref()
}

/// The cards that this process may open, as a job's control group may hide some. CUDA does not count those either.
fn open_all() -> Result<Vec<Result<Card, Lost>>> {
    let nvml = nvml().ok().context("NVML is not available")?;
    let open = |index| {
        let opened = nvml.device_by_index(index).and_then(|device| Ok((device.uuid()?, device)));
        match opened {
            Ok((uuid, device)) => Some(Ok(Card { uuid, device, was_slowed: AtomicBool::new(false) })),
            Err(NvmlError::NoPermission) => None,
            Err(error) => Some(Err(Lost { name: format!("lost-{index}"), fault: fault_of(&error) })),
        }
    };
    Ok((0..nvml.device_count()?).filter_map(open).collect())
}

fn fault_of(error: &NvmlError) -> String {
    match error {
        NvmlError::GpuLost => "has fallen off the bus; its owner has to reset it or reboot".into(),
        error => format!("does not answer ({error}); its owner may have to reset it or reboot"),
    }
}

impl Backend for Nvidia {
    fn driver(&self) -> Driver {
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
                let reason =
                    "libnvidia-ml.so.1 is not in LD_LIBRARY_PATH, the loader's cache, /lib or /usr/lib".to_owned();
                if [CONTROL_DEVICE, "/proc/driver/nvidia", "/dev/dxg"].iter().any(|path| Path::new(path).exists()) {
                    return unknown(format!("a GPU driver is loaded, but {reason}"));
                }
                Driver::Absent { reason }
            }
            Err(NvmlError::LibRmVersionMismatch) => unknown(
                "driver/library version mismatch: the driver was upgraded, and the owner has to reboot or reload it"
                    .into(),
            ),
            Err(error) => unknown(format!("NVML did not start: {error}")),
        }
    }

    fn devices(&self) -> Result<Vec<Arc<dyn Device>>> {
        let shared = |opened: Result<Card, Lost>| -> Arc<dyn Device> {
            match opened {
                Ok(card) => Arc::new(card),
                Err(lost) => Arc::new(lost),
            }
        };
        Ok(open_all()?.into_iter().map(shared).collect())
    }

    /// vLLM up to 0.23 and SGLang take only numbers, and CUDA counts the cards that it can open in the order of the bus.
    /// Beside MIG slices or after a lost card it counts otherwise, and only a UUID is sure to mean our card.
    fn name_for_runtime(&self, uuid: &str) -> Result<String> {
        let all = open_all()?;
        let is_ours = |card: &Card| card.uuid == uuid;
        let follows_a_lost_one =
            all.iter().take_while(|opened| !opened.as_ref().is_ok_and(is_ours)).any(Result::is_err);
        let mut cards: Vec<&Card> = all.iter().flatten().collect();
        cards.sort_by_cached_key(|card| {
            card.device.pci_info().ok().map(|place| (place.domain, place.bus, place.device))
        });
        let number = cards.iter().position(|card| is_ours(card)).with_context(|| format!("{uuid} is gone"))?;
        Ok(if follows_a_lost_one || cards.iter().any(|card| card.is_split()) {
            uuid.to_owned()
        } else {
            number.to_string()
        })
    }

    fn selection(&self, names: &[&str]) -> Vec<(&'static str, String)> {
        let mut variables = vec![("CUDA_VISIBLE_DEVICES", names.join(","))];
        // Left to itself, CUDA counts from the fastest card.
        variables.extend((!names.is_empty()).then(|| ("CUDA_DEVICE_ORDER", "PCI_BUS_ID".into())));
        variables
    }

    fn device_files(&self) -> (&'static str, &'static [&'static str]) {
        (CONTROL_DEVICE, &["/dev/nvidia"])
    }
}

/// A card that NVML counts and cannot open. It keeps its place, so that the others keep their numbers.
struct Lost {
    name: String,
    fault: String,
}

impl Device for Lost {
    fn uuid(&self) -> &str {
        &self.name
    }

    fn describe(&self) -> Gpu {
        let silent = Some("it does not answer".to_owned());
        Gpu { name: "unnamed GPU".into(), fault: Some(self.fault.clone()), memory_error: silent, ..Gpu::default() }
    }

    fn used_mib(&self) -> Option<u64> {
        None
    }

    fn clients(&self) -> Result<Vec<Client>> {
        bail!("it does not answer")
    }

    fn energy_j(&self) -> Option<f64> {
        None
    }

    fn sensors(&self) -> Sensors {
        Sensors::default()
    }
}

struct Card {
    uuid: String,
    device: nvml_wrapper::Device<'static>,
    /// Whether the hardware slowed the card at the last reading of the sensors.
    was_slowed: AtomicBool,
}

/// A card's memory, in bytes.
struct Memory {
    total: u64,
    used: u64,
    free: u64,
    reserved: Option<u64>,
}

/// Tries the call of an older driver where this one lacks the newer.
fn or_older<T>(newer: Result<T, NvmlError>, older: impl FnOnce() -> Result<T, NvmlError>) -> Result<T, NvmlError> {
    match newer {
        Err(NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound) => older(),
        answer => answer,
    }
}

fn with_sizes(listed: Vec<ProcessInfo>) -> Vec<(u32, Option<u64>)> {
    let size = |memory| if let UsedGpuMemory::Used(bytes) = memory { mib(bytes) } else { None };
    listed.into_iter().map(|process| (process.pid, size(process.used_gpu_memory))).collect()
}

impl Card {
    fn is_split(&self) -> bool {
        self.device.mig_mode().is_ok_and(|mode| mode.current != 0)
    }

    /// Drivers under 510 have only the first version of the call, which does not tell the driver's reservation apart.
    fn memory(&self) -> Result<Memory, NvmlError> {
        let newer = self.device.memory_info();
        let newer =
            newer.map(|own| Memory { total: own.total, used: own.used, free: own.free, reserved: Some(own.reserved) });
        or_older(newer, || {
            let call = nvml_sym(self.device.nvml().lib().nvmlDeviceGetMemoryInfo.as_ref())?;
            // SAFETY: the handle lives as long as NVML, and the call fills in a struct of three integers.
            #[allow(unsafe_code)]
            unsafe {
                let mut own = std::mem::zeroed();
                nvml_try(call(self.device.handle(), &mut own))?;
                Ok(Memory { total: own.total, used: own.used, free: own.free, reserved: None })
            }
        })
    }

    /// Each pid with its MiB, through the newest of the call's three versions that the driver has.
    fn processes(&self, compute: bool) -> Result<Vec<(u32, Option<u64>)>, NvmlError> {
        let device = &self.device;
        let third = if compute { device.running_compute_processes() } else { device.running_graphics_processes() };
        let second =
            || if compute { device.running_compute_processes_v2() } else { device.running_graphics_processes_v2() };
        or_older(or_older(third, second).map(with_sizes), || {
            let library = device.nvml().lib();
            let call = if compute {
                &library.nvmlDeviceGetComputeRunningProcesses
            } else {
                &library.nvmlDeviceGetGraphicsRunningProcesses
            };
            let call = nvml_sym(call.as_ref())?;
            let mut count = MAX_PROCESSES;
            // SAFETY: the handle lives as long as NVML, and the call fills in at most `count` structs of two integers.
            #[allow(unsafe_code)]
            unsafe {
                let mut listed = vec![std::mem::zeroed(); count as usize];
                nvml_try(call(device.handle(), &mut count, listed.as_mut_ptr()))?;
                Ok(listed.iter().take(count as usize).map(|own| (own.pid, mib(own.usedGpuMemory))).collect())
            }
        })
    }

    fn throttled(&self, reasons: ThrottleReasons) -> Option<&'static str> {
        let is_slowed = reasons.contains(ThrottleReasons::HW_SLOWDOWN);
        // That one also shows for a moment while the clocks change, so it takes two readings.
        let stays_slowed = self.was_slowed.swap(is_slowed, Ordering::Relaxed) && is_slowed;
        match () {
            () if reasons.intersects(HEAT) => Some(FOR_HEAT),
            () if reasons.contains(ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN) => Some("by its power brake"),
            () => stays_slowed.then_some("by a hardware slowdown"),
        }
    }
}

impl Device for Card {
    fn uuid(&self) -> &str {
        &self.uuid
    }

    fn describe(&self) -> Gpu {
        let level = self.device.cuda_compute_capability();
        let mut gpu = Gpu {
            vendor: Vendor::Nvidia,
            name: self.device.name().unwrap_or_else(|_| "unnamed GPU".into()),
            compute_capability: level.ok().map(|level| format!("{}.{}", level.major, level.minor)),
            fault: self.is_split().then(|| "is split into MIG slices, and valctl measures only whole cards".into()),
            ..Gpu::default()
        };
        match self.memory() {
            Ok(memory) => {
                gpu.total_mib = mib(memory.total);
                gpu.used_mib = mib(memory.used);
                gpu.reserved_mib = memory.reserved.and_then(mib);
                gpu.free_mib = mib(memory.free);
                let version = if memory.reserved.is_some() { "_v2" } else { "" };
                gpu.memory_source = Some(format!("nvmlDeviceGetMemoryInfo{version}"));
                gpu.memory_error = gpu.used_mib.is_none().then(|| "the driver reports no figure".into());
            }
            Err(error @ NvmlError::GpuLost) => {
                gpu.memory_error = Some("it does not answer".into());
                gpu.fault = Some(fault_of(&error));
            }
            Err(error) => {
                // As on GB10, whose memory is the machine's own.
                gpu.unified = matches!(error, NvmlError::NotSupported) && self.clients().is_ok();
                gpu.memory_error = Some(error.to_string());
            }
        }
        gpu
    }

    fn used_mib(&self) -> Option<u64> {
        mib(self.memory().ok()?.used)
    }

    fn clients(&self) -> Result<Vec<Client>> {
        let through_mps = with_sizes(self.device.mps_running_compute_processes().unwrap_or_default());
        let compute = self.processes(true)?.into_iter().chain(through_mps).map(|process| (process, true));
        // Memory of graphics clients that cannot be listed still shows, as unexplained.
        let graphics = self.processes(false).unwrap_or_default().into_iter().map(|process| (process, false));
        let mut clients: Vec<Client> = Vec::new();
        for ((pid, used_mib), compute) in compute.chain(graphics) {
            match clients.iter_mut().find(|client| client.pid == pid) {
                Some(known) => {
                    known.used_mib = known.used_mib.max(used_mib);
                    known.graphics |= !compute;
                }
                None => clients.push(Client { pid, used_mib, compute, graphics: !compute }),
            }
        }
        Ok(clients)
    }

    /// Cards before Volta have no energy counter.
    fn energy_j(&self) -> Option<f64> {
        Some(self.device.total_energy_consumption().ok()? as f64 / 1000.0)
    }

    /// The link's generation is left out, as an idle card lowers it by itself.
    fn handicaps(&self) -> Vec<Handicap> {
        let device = &self.device;
        let mut found = Vec::new();
        if let (Ok(limit_mw), Ok(default_mw)) = (device.enforced_power_limit(), device.power_management_limit_default())
            && limit_mw / 1000 < default_mw / 1000
        {
            found.push(Handicap::PowerLimit { watts: limit_mw / 1000, default_watts: default_mw / 1000 });
        }
        if let (Ok(lanes @ 1..), Ok(max_lanes)) = (device.current_pcie_link_width(), device.max_pcie_link_width())
            && lanes < max_lanes
        {
            found.push(Handicap::NarrowLink { lanes, max_lanes });
        }
        found
    }

    fn tell_xids(&self, tell: &dyn Fn(u64)) {
        let Ok(events) = self.device.nvml().create_event_set() else { return };
        let Ok(events) = self.device.register_events(EventTypes::CRITICAL_XID_ERROR, events) else { return };
        let mut told = 0;
        while told < MAX_XIDS {
            match events.wait(EVENT_WAIT_MS) {
                Ok(event) => {
                    told += 1;
                    if let Some(XidError::Value(code)) = event.event_data {
                        tell(code);
                    }
                }
                Err(NvmlError::Timeout) => {}
                Err(_) => return,
            }
        }
    }

    fn sensors(&self) -> Sensors {
        let device = &self.device;
        let reasons = self.device.current_throttle_reasons().ok();
        let sample = GpuSample {
            util_pct: device.utilization_rates().ok().map(|rates| rates.gpu),
            power_w: device.power_usage().ok().map(|milliwatts| f64::from(milliwatts) / 1000.0),
            temp_c: device.temperature(TemperatureSensor::Gpu).ok(),
            sm_mhz: device.clock_info(Clock::SM).ok(),
            mem_mhz: device.clock_info(Clock::Memory).ok(),
            throttle: reasons.as_ref().map(|reasons| reasons.bits() as u32),
            ..GpuSample::default()
        };
        Sensors { sample, throttled: reasons.and_then(|reasons| self.throttled(reasons)) }
    }
}
