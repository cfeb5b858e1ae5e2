//! The RAM and CPU that our processes used during a case or a start.

use valctl_proto::event::HostSample;
use valctl_proto::metric;

use crate::model::Figures;

#[derive(Clone, Copy, Default)]
pub struct Usage {
    ram_peak_mib: Option<u32>,
    /// The sum of the cores in each of so many intervals, which are equally long.
    cores: f64,
    intervals: u32,
    /// Whether the interval that began earlier has gone by.
    has_begun: bool,
}

impl Usage {
    pub fn add(&mut self, sample: &HostSample) {
        self.ram_peak_mib = self.ram_peak_mib.max(sample.ram_mib);
        if let Some(cores) = sample.cpu_cores
            && std::mem::replace(&mut self.has_begun, true)
        {
            self.cores += cores;
            self.intervals += 1;
        }
    }

    pub fn merge(&mut self, other: &Usage) {
        self.ram_peak_mib = self.ram_peak_mib.max(other.ram_peak_mib);
        self.cores += other.cores;
        self.intervals += other.intervals;
    }

    pub fn give_to(&self, figures: &mut Figures) {
        figures.set(metric::RAM_PEAK_MIB, self.ram_peak_mib.map(f64::from));
        figures.set(metric::CPU_CORES_MEAN, Some(self.cores / f64::from(self.intervals)));
    }
}
