//! What valctl needs of a vendor's driver. `nvidia.rs` and `amd/` implement it, and keep their own types to themselves.

use std::sync::Arc;

use anyhow::Result;
use valctl_proto::event::GpuSample;
use valctl_proto::host::{Driver, Gpu, Handicap};

/// Any call may hang with the driver, so they go through [`super::deadline::ask`].
pub trait Backend: Sync {
    fn driver(&self) -> Driver;

    /// In the order of the vendor's own tool, without those that this process may not open.
    fn devices(&self) -> Result<Vec<Arc<dyn Device>>>;

    /// What the vendor's runtime calls the card with this UUID.
    fn name_for_runtime(&self, uuid: &str) -> Result<String>;

    /// The variables that leave a process the cards with these names.
    fn selection(&self, names: &[&str]) -> Vec<(&'static str, String)>;

    /// A device file that exists once the driver is in use, and how the files that its clients have open begin.
    fn device_files(&self) -> (&'static str, &'static [&'static str]);
}

pub trait Device: Send + Sync {
    fn uuid(&self) -> &str;

    /// Its identity and memory, without its index and holders.
    fn describe(&self) -> Gpu;

    fn used_mib(&self) -> Option<u64>;

    fn clients(&self) -> Result<Vec<Client>>;

    /// Since the driver was loaded, if the card counts it.
    fn energy_j(&self) -> Option<f64>;

    fn sensors(&self) -> Sensors;

    fn handicaps(&self) -> Vec<Handicap> {
        Vec::new()
    }

    /// Tells the number of each error that the driver reports from now on. It returns only if there will be none.
    fn tell_xids(&self, _tell: &dyn Fn(u64)) {}

    /// The files that give a container this card, where no toolkit has to.
    fn nodes(&self) -> Vec<String> {
        Vec::new()
    }
}

/// A process as the driver lists it. The pid may belong to another namespace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Client {
    pub pid: u32,
    pub used_mib: Option<u64>,
    pub compute: bool,
    pub graphics: bool,
}

#[derive(Default)]
pub struct Sensors {
    /// All of it but its memory.
    pub sample: GpuSample,
    /// Why the card runs slower than it should, as the words after "was throttled".
    pub throttled: Option<&'static str>,
}

pub const FOR_HEAT: &str = "for heat";

/// Some drivers answer "not available" with the largest number instead of an error.
pub fn mib(bytes: u64) -> Option<u64> {
    (bytes < 1 << 50).then(|| (bytes + (1 << 19)) >> 20)
}
