//! AMD's cards, from the files of the kernel's amdgpu driver. No ROCm library is needed.
//!
//! Cards are those of `/sys/class/drm/card*/device`, numbered by bus address as amd-smi does. VRAM is
//! `mem_info_vram_used`, plus `mem_info_gtt_used` on an APU. Power, heat and clocks come from `hwmon`, which has no
//! counter for energy. A card at its critical temperature counts as throttled.

mod fdinfo;
mod kfd;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use valctl_proto::event::GpuSample;
use valctl_proto::host::{Driver, Gpu, Vendor};

use super::backend::{Backend, Client, Device, FOR_HEAT, Sensors, mib};
use crate::os::files::entries;

const DRM: &str = "/sys/class/drm";
/// libdrm's list of the names that cards are sold under.
const NAMES: &str = "/usr/share/libdrm/amdgpu.ids";

const MI300A: &str = "0x74a0";

pub struct Amd;

fn text(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned()).filter(|text| !text.is_empty())
}

fn number(path: impl AsRef<Path>) -> Option<u64> {
    text(path)?.parse().ok()
}

fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

struct Card {
    uuid: String,
    /// Its address on the bus, such as `0000:03:00.0`.
    address: String,
    /// The PCI device's folder.
    dir: PathBuf,
    hwmon: PathBuf,
    /// An APU, which keeps most of its data in the machine's memory.
    is_integrated: bool,
    /// What KFD calls it, if ROCm can use it.
    gpu_id: Option<u64>,
}

/// Only an APU has a voltage of the northbridge. The MI300A is one without that, and with no VRAM of its own.
fn is_integrated(dir: &Path, hwmon: &Path) -> bool {
    hwmon.join("in1_input").exists() || text(dir.join("device")).as_deref() == Some(MI300A)
}

/// In the order of the bus, as amd-smi numbers them.
fn cards() -> Vec<Card> {
    let nodes = kfd::nodes();
    let open = |entry: PathBuf| {
        file_name(&entry).strip_prefix("card")?.parse::<u32>().ok()?;
        let dir = entry.join("device").canonicalize().ok()?;
        if !dir.join("mem_info_vram_total").exists() && !dir.join("mem_info_gtt_total").exists() {
            return None;
        }
        let render_nodes = entries(&dir.join("drm"));
        let minor = render_nodes.iter().find_map(|node| file_name(node).strip_prefix("renderD")?.parse::<u64>().ok());
        // A container or a job sees every card here, and only its own in /dev.
        if minor.is_some_and(kfd::is_withheld) {
            return None;
        }
        let address = file_name(&dir).to_owned();
        let hwmon = entries(&dir.join("hwmon")).pop().unwrap_or(dir.clone());
        Some(Card {
            uuid: format!("AMD-{}-{address}", text(dir.join("unique_id")).unwrap_or_else(|| "0".into())),
            is_integrated: is_integrated(&dir, &hwmon),
            gpu_id: nodes.iter().find(|node| Some(node.render_minor) == minor).map(|node| node.gpu_id),
            address,
            dir,
            hwmon,
        })
    };
    let mut cards: Vec<Card> = entries(Path::new(DRM)).into_iter().filter_map(open).collect();
    cards.sort_by(|a, b| a.address.cmp(&b.address));
    cards
}

impl Backend for Amd {
    fn driver(&self) -> Driver {
        if cards().is_empty() {
            return Driver::Absent { reason: format!("{DRM} has no AMD card") };
        }
        let of_the_kernel = || rustix::system::uname().release().to_string_lossy().into_owned();
        let version = text("/sys/module/amdgpu/version").unwrap_or_else(of_the_kernel);
        Driver::Loaded { version: Some(format!("amdgpu {version}")), cuda: None }
    }

    fn devices(&self) -> Result<Vec<Arc<dyn Device>>> {
        Ok(cards().into_iter().map(|card| Arc::new(card) as Arc<dyn Device>).collect())
    }

    /// ROCm counts KFD's nodes, whose order need not be that of the bus. A card that it lacks has no name there.
    fn name_for_runtime(&self, uuid: &str) -> Result<String> {
        let card = cards().into_iter().find(|card| card.uuid == uuid).with_context(|| format!("{uuid} is gone"))?;
        let number = kfd::nodes().iter().position(|node| Some(node.gpu_id) == card.gpu_id);
        Ok(number.map(|number| number.to_string()).unwrap_or_default())
    }

    /// HIP counts only the cards that ROCr leaves it, and vLLM refuses to start if its two variables differ.
    fn selection(&self, names: &[&str]) -> Vec<(&'static str, String)> {
        let names: Vec<&str> = names.iter().copied().filter(|name| !name.is_empty()).collect();
        let counted = (0..names.len()).map(|number| number.to_string()).collect::<Vec<_>>().join(",");
        vec![
            ("ROCR_VISIBLE_DEVICES", names.join(",")),
            ("HIP_VISIBLE_DEVICES", counted.clone()),
            ("CUDA_VISIBLE_DEVICES", counted),
        ]
    }

    fn device_files(&self) -> (&'static str, &'static [&'static str]) {
        ("/dev/kfd", &["/dev/kfd", "/dev/dri/"])
    }
}

impl Card {
    /// `what` is `total` or `used`.
    fn memory_mib(&self, what: &str) -> Option<u64> {
        let vram = self.dir.join(format!("mem_info_vram_{what}"));
        if !self.is_integrated {
            return mib(number(vram)?);
        }
        let vram_bytes = if vram.exists() { number(vram)? } else { 0 };
        mib(vram_bytes + number(self.dir.join(format!("mem_info_gtt_{what}")))?)
    }

    fn name(&self) -> String {
        let id = |file: &str| text(self.dir.join(file)).unwrap_or_default().trim_start_matches("0x").to_uppercase();
        let listed = || {
            let start = format!("{},\t{},\t", id("device"), id("revision"));
            text(NAMES)?.lines().find_map(|line| line.strip_prefix(&start).map(str::to_owned))
        };
        listed().or(text(self.dir.join("product_name"))).unwrap_or_else(|| format!("AMD GPU {}", id("device")))
    }

    fn sensor(&self, file: &str) -> Option<u64> {
        number(self.hwmon.join(file))
    }
}

impl Device for Card {
    fn uuid(&self) -> &str {
        &self.uuid
    }

    fn describe(&self) -> Gpu {
        let total_mib = self.memory_mib("total");
        let used_mib = self.memory_mib("used");
        let partition = text(self.dir.join("current_compute_partition")).filter(|mode| mode != "SPX");
        Gpu {
            vendor: Vendor::Amd,
            name: self.name(),
            total_mib,
            used_mib,
            free_mib: total_mib.zip(used_mib).map(|(total, used)| total.saturating_sub(used)),
            memory_source: Some(
                if self.is_integrated { "mem_info_vram_used + mem_info_gtt_used" } else { "mem_info_vram_used" }.into(),
            ),
            memory_error: used_mib.is_none().then(|| "mem_info_vram_used cannot be read".into()),
            unified: self.is_integrated,
            fault: partition
                .map(|mode| format!("is split into partitions ({mode}), and valctl measures only whole cards")),
            ..Gpu::default()
        }
    }

    fn used_mib(&self) -> Option<u64> {
        self.memory_mib("used")
    }

    /// KFD lists every account's ROCm processes. Others, such as Vulkan's, show only in their own descriptors.
    fn clients(&self) -> Result<Vec<Client>> {
        let of_rocm = self.gpu_id.map(kfd::processes).unwrap_or_default();
        let client = |(pid, bytes)| Client { pid, used_mib: mib(bytes), compute: true, graphics: false };
        let mut clients: Vec<Client> = of_rocm.into_iter().map(client).collect();
        for other in fdinfo::clients(&self.address, self.is_integrated) {
            match clients.iter_mut().find(|client| client.pid == other.pid) {
                Some(known) => known.used_mib = known.used_mib.max(other.used_mib),
                None => clients.push(other),
            }
        }
        // Without a figure for the card, an empty list would say nothing about the clients that are hidden.
        self.used_mib().context("the driver's files cannot be read").map(|_| clients)
    }

    /// amdgpu's hwmon folder has no counter of energy.
    fn energy_j(&self) -> Option<f64> {
        None
    }

    fn nodes(&self) -> Vec<String> {
        let mut nodes = Vec::new();
        for entry in entries(&self.dir.join("drm")) {
            let name = file_name(&entry);
            let node = format!("/dev/dri/{name}");
            if name.starts_with("renderD") || (name.starts_with("card") && Path::new(&node).exists()) {
                nodes.push(node);
            }
        }
        nodes
    }

    /// hwmon counts in microwatts, millidegrees and hertz.
    fn sensors(&self) -> Sensors {
        let temperature = |number: u32, what: &str| self.sensor(&format!("temp{number}_{what}"));
        let is_too_hot = |number| {
            temperature(number, "input")
                .zip(temperature(number, "crit"))
                .is_some_and(|(now, most)| most > 0 && now >= most)
        };
        let mhz = |file| self.sensor(file).map(|hertz| (hertz / 1_000_000) as u32);
        let sample = GpuSample {
            util_pct: number(self.dir.join("gpu_busy_percent")).map(|percent| percent as u32),
            power_w: self
                .sensor("power1_average")
                .or_else(|| self.sensor("power1_input"))
                .map(|micro| micro as f64 / 1e6),
            // The edge, or on cards without that sensor the junction.
            temp_c: (1..=2).find_map(|number| temperature(number, "input")).map(|milli| (milli / 1000) as u32),
            sm_mhz: mhz("freq1_input"),
            mem_mhz: mhz("freq2_input"),
            ..GpuSample::default()
        };
        Sensors { sample, throttled: (1..=3).any(is_too_hot).then_some(FOR_HEAT) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn card_in(dir: &Path, files: &[(&str, &str)]) -> Card {
        for (name, text) in files {
            fs::write(dir.join(name), text).unwrap();
        }
        Card {
            uuid: String::new(),
            address: String::new(),
            dir: dir.into(),
            hwmon: dir.into(),
            is_integrated: is_integrated(dir, dir),
            gpu_id: None,
        }
    }

    #[test]
    fn an_mi300a_is_unified_and_an_mi300x_is_not_and_neither_counts_energy() {
        let dir = tempfile::tempdir().unwrap();
        let memory = |files: &[(&str, &str)]| {
            let card = card_in(dir.path(), files);
            assert_eq!(card.energy_j(), None);
            (card.describe().unified, card.used_mib())
        };
        assert_eq!(memory(&[("device", "0x74a0\n"), ("mem_info_gtt_used", "2097152")]), (true, Some(2)));
        assert_eq!(memory(&[("mem_info_vram_used", "0")]), (true, Some(2)));
        assert_eq!(memory(&[("device", "0x74a1\n"), ("mem_info_vram_used", "297771008")]), (false, Some(284)));
    }
}
