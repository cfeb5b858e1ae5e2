//! One card of any vendor, with a deadline on each question.

use std::sync::Arc;

use anyhow::Result;
use valctl_proto::host::{Gpu, Handicap};

use super::backend::{Client, Device, Sensors};
use super::deadline::{Silent, ask};

#[derive(Clone)]
pub struct Card {
    pub uuid: String,
    device: Arc<dyn Device>,
}

impl Card {
    pub(super) fn new(device: Arc<dyn Device>) -> Self {
        Card { uuid: device.uuid().to_owned(), device }
    }

    fn ask<T: Send + 'static>(&self, question: fn(&dyn Device) -> T) -> Result<T, Silent> {
        let device = self.device.clone();
        ask(move || question(&*device))
    }

    pub fn used_mib(&self) -> Option<u64> {
        self.ask(|device| device.used_mib()).ok()?
    }

    /// Asks with no deadline. Only the sampler may, as nothing waits for it and a deadline would double its cost.
    pub(super) fn used_mib_or_hang(&self) -> Option<u64> {
        self.device.used_mib()
    }

    /// Its identity and memory, without its holders.
    pub fn describe(&self, index: u32) -> Result<Gpu, Silent> {
        Ok(Gpu { index, uuid: self.uuid.clone(), ..self.ask(|device| device.describe())? })
    }

    pub fn clients(&self) -> Result<Vec<Client>> {
        self.ask(|device| device.clients())?
    }

    pub fn energy_j(&self) -> Option<f64> {
        self.ask(|device| device.energy_j()).ok()?
    }

    pub fn nodes(&self) -> Vec<String> {
        self.ask(|device| device.nodes()).unwrap_or_default()
    }

    pub fn handicaps(&self) -> Vec<Handicap> {
        self.ask(|device| device.handicaps()).unwrap_or_default()
    }

    /// Calls `tell` with each Xid, from a thread that nothing waits for.
    pub(super) fn watch_xids(&self, tell: impl Fn(u64) + Send + 'static) {
        let device = self.device.clone();
        std::thread::spawn(move || device.tell_xids(&tell));
    }

    pub(super) fn sensors(&self) -> Sensors {
        self.ask(|device| device.sensors()).unwrap_or_default()
    }
}
