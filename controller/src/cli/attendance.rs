//! The flags that say how a command stays with its run.

use clap::Args;

use crate::run::attend::Attendance;

#[derive(Args, Clone, Copy)]
pub struct AttendanceArgs {
    /// Return once the run is on the host
    #[arg(long)]
    detach: bool,
    /// If the GPU is held, leave the run waiting for it instead of exiting with 3
    #[arg(long)]
    wait: bool,
}

impl From<AttendanceArgs> for Attendance {
    fn from(AttendanceArgs { detach, wait }: AttendanceArgs) -> Self {
        Attendance { detach, wait }
    }
}
