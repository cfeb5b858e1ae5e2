//! What the host itself is seen to do during a run.

use serde::{Deserialize, Serialize};

/// The host over the interval that ends at the record's time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HostSample {
    /// The interval's highest private memory of our processes, resident or swapped.
    pub ram_mib: Option<u32>,
    /// Their shared memory. It is kept apart, as it has weights that are mapped from a file system in RAM.
    pub shared_mib: u32,
    /// The cores that our processes used. It is absent for an interval that is too short to tell.
    pub cpu_cores: Option<f64>,
    /// The share of the run's CPUs that all other work took.
    pub other_cpu_pct: Option<u32>,
    /// The memory that the host could still give.
    pub available_mib: Option<u32>,
}

impl HostSample {
    /// This record, with the other work's share from an `earlier` one if its own interval was too short for that.
    pub fn or(self, earlier: HostSample) -> HostSample {
        HostSample { other_cpu_pct: self.other_cpu_pct.or(earlier.other_cpu_pct), ..self }
    }
}

/// An error of the machine itself, which may explain a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Incident {
    /// NVIDIA's driver reported an error by its number.
    Xid { gpu: u32, code: u64 },
    /// The kernel killed a process, ours or not, for lack of memory.
    OomKill,
}

impl std::fmt::Display for Incident {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let &Incident::Xid { gpu, code } = self else {
            return out.write_str("the host's kernel killed a process for lack of RAM");
        };
        write!(out, "GPU {gpu} reported Xid {code}")?;
        let meaning = match code {
            13 => "a kernel raised an exception",
            31 => "a kernel used an illegal address",
            43 => "a program's fault stopped its work",
            45 => "a program's work was aborted",
            48 | 94 | 95 => "an error in its memory",
            74 => "an NVLink error",
            79 => "it fell off the bus",
            119 | 120 => "an error of its firmware",
            _ => return Ok(()),
        };
        write!(out, ", {meaning}")
    }
}

/// What a server does while its requests get no byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    #[strum(to_string = "is busy")]
    Busy,
    #[strum(to_string = "uses neither CPU nor GPU")]
    Idle,
    #[strum(to_string = "is stopped by a signal or a debugger")]
    Stopped,
    /// Its processes are on another machine or behind a proxy, or it has a GPU that is not measured.
    #[strum(to_string = "may be busy")]
    Unknown,
}
