//! What can be done to a round.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use super::Scene;

/// From those that a run passes in spite of, to those that destroy some of its evidence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::VariantArray)]
pub enum Fault {
    Controller,
    Connection,
    Stall,
    HungDriver,
    StationDisk,
    Store,
    FrozenRunner,
    /// Any role but the runner: a session, a shim, a watchdog, a guardian or finalize.
    Agent,
    Server,
    Runner,
    HostDisk,
    Journal,
    Folder,
}

impl Scene<'_> {
    /// Says whether there was a victim.
    pub(super) fn inject(&self, fault: Fault, id: i64, rng: &mut Rng) -> bool {
        let host = self.host;
        let user = &self.users[rng.usize(..2)];
        let spell = Duration::from_millis(rng.u64(50..600));
        let kill_one = |victims: Vec<u32>, rng: &mut Rng| rng.choice(victims).is_some_and(|pid| host.kill(&[pid]));
        let folder = || Some(host.state(&format!("runs/{}", user.run(id)?.uuid)));
        match fault {
            Fault::Controller => return user.follower.lock().unwrap().take().is_some(),
            Fault::Connection => return kill_one(host.pids("sshd: tester"), rng),
            Fault::Server => return kill_one(host.pids("model_server.py"), rng),
            Fault::Runner => return kill_one(host.pids(" runner /"), rng),
            Fault::Agent => {
                let runners = host.pids(" runner /");
                return kill_one(
                    host.pids("/valctl-agent-").into_iter().filter(|pid| !runners.contains(pid)).collect(),
                    rng,
                );
            }
            Fault::Stall => {
                self.relay.stall();
                sleep(spell);
                rng.bool().then(|| self.relay.cut());
                self.relay.resume();
            }
            Fault::HungDriver => {
                let _hung = host.hang_driver();
                sleep(spell);
            }
            Fault::StationDisk => {
                let _attention = user.follower.lock().unwrap();
                user.disk.fill();
                sleep(spell);
                user.disk.free();
            }
            Fault::HostDisk => {
                self.disk.fill();
                sleep(spell);
                self.disk.free();
            }
            Fault::Store => {
                let Some(file) = rng.choice(user.station.artifacts()) else { return false };
                return if rng.bool() { fs::remove_file(file) } else { fs::write(file, "cut") }.is_ok();
            }
            Fault::FrozenRunner => return self.freeze_a_runner(id, spell, rng),
            Fault::Journal => return folder().is_some_and(|folder| damage(&folder.join("journal"), rng).is_some()),
            Fault::Folder => {
                let Some(folder) = folder().filter(|folder| folder.join("meta.json").exists()) else { return false };
                // The run may be writing there, and then a part of it stays.
                let _ = fs::remove_dir_all(if rng.u8(..4) == 0 { host.state("bin") } else { folder });
            }
        }
        true
    }

    /// It is either let go on, or left for its owner to cancel.
    fn freeze_a_runner(&self, id: i64, spell: Duration, rng: &mut Rng) -> bool {
        let owner = &self.users[rng.usize(..2)];
        let Some(run) = owner.run(id) else { return false };
        let of_the_run = self.host.pids(&run.uuid);
        let runner: Vec<u32> = self.host.pids(" runner /").into_iter().filter(|pid| of_the_run.contains(pid)).collect();
        if runner.is_empty() || !self.host.signal("STOP", &runner) {
            return false;
        }
        sleep(spell);
        if rng.bool() {
            self.host.signal("CONT", &runner);
        } else {
            owner.station.valctl(&["cancel", &id.to_string()]).succeeds();
        }
        true
    }
}

fn damage(journal: &std::path::Path, rng: &mut Rng) -> Option<()> {
    use std::os::unix::fs::FileExt;
    let file = fs::File::options().read(true).write(true).open(journal).ok()?;
    let size = Some(file.metadata().ok()?.len()).filter(|&size| size > 10)?;
    let mut byte = [0];
    let at = rng.u64(..size);
    let done = match rng.u8(..3) {
        0 => file.read_exact_at(&mut byte, at).and_then(|()| file.write_all_at(&[byte[0] ^ 1 << rng.u8(..8)], at)),
        1 => file.set_len(size - 10),
        _ => fs::remove_file(journal),
    };
    done.ok()
}
