//! Faults at random moments, with a holder to put back, a second run queued and VRAM that is slow to return.
//!
//! `VALCTL_TEST_ROUNDS` is the number of rounds, half under each supervisor. `VALCTL_TEST_SEED` decides what is hit
//! and when; the scheduler decides what the victim is doing then.

mod fault;
mod user;

use std::collections::BTreeMap;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;
use strum::VariantArray;

use crate::support::*;
use fault::Fault;
use user::User;

const FAULTS: &[Fault] = Fault::VARIANTS;
const DESKTOP_MIB: u32 = 300;

pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

struct Scene<'a> {
    host: &'a TestHost,
    disk: SmallDisk<'a>,
    relay: Relay,
    users: [User; 2],
    resident: Resident<'a>,
    bystanders: [u32; 2],
}

impl<'a> Scene<'a> {
    fn new(host: &'a TestHost) -> Self {
        let desktop = host.hold_vram(host.spawn("sleep infinity"), &format!("{DESKTOP_MIB} graphics"));
        let disk = SmallDisk::on(host);
        let resident = Resident::on(host);
        let relay = Relay::to(host.port);
        let users = [User::new(host, &relay), User::new(host, &relay)];
        Scene { host, disk, relay, users, resident, bystanders: [desktop, host.spawn("sleep infinity")] }
    }

    /// Gives the faults that found a victim. `span` is about how long a round takes.
    fn round(&self, id: i64, faults: &[Fault], span: Duration, rng: &mut Rng) -> Vec<Fault> {
        self.host.set_gpu("release_ms", rng.u32(20..150));
        let mut moments: Vec<Duration> = faults.iter().map(|_| span.mul_f64(0.8 * rng.f64())).collect();
        moments.sort();
        let start = Instant::now();
        let mut dealt = Vec::new();
        let runs = thread::scope(|scope| {
            let users = self.users.each_ref().map(|user| scope.spawn(move || user.see_through(id)));
            let is_over = || users.iter().all(|user| user.is_finished());
            for (&fault, moment) in faults.iter().zip(moments) {
                while !is_over() {
                    if start.elapsed() >= moment && self.inject(fault, id, rng) {
                        println!("{fault:?} at {:?}", start.elapsed());
                        dealt.push(fault);
                        break;
                    }
                    sleep(Duration::from_millis(10));
                }
            }
            users.map(|user| user.join().unwrap())
        });

        for (user, run) in self.users.iter().zip(runs) {
            let journal = self.host.journal(&run);
            let worst = dealt.iter().copied().max();
            if worst < Some(Fault::Journal) {
                user.station.assert_holds_journal(id, &journal);
            }
            let cut_off_at_birth = run.state == "interrupted" && !journal.windows(9).any(|text| text == b"\"waiting\"");
            match run.verdict.as_deref() {
                Some("pass") => assert_was_earned(&user.station, id),
                Some("inconclusive") => assert!(cut_off_at_birth || worst >= Some(Fault::Store), "{run:?}"),
                _ => assert!(worst >= Some(Fault::Agent), "{run:?}"),
            }
        }
        self.assert_all_is_as_it_was();
        dealt
    }

    fn assert_all_is_as_it_was(&self) {
        self.host.assert_nothing_is_left();
        self.resident.wait_until_back();
        assert!(self.resident.starts().iter().all(|&mib| mib == DESKTOP_MIB), "{:?}", self.resident.starts());
        assert!(self.bystanders.iter().all(|&pid| self.host.is_alive(pid)));
        for start in self.host.recorded("seen").iter().filter(|line| line["argv"].is_array()) {
            assert_eq!(start["others_on_gpu"].only(), self.bystanders[0], "a server started beside another holder");
        }
        self.host.write("seen", "");
        // The stand-in NVML reads a file for every process that it has ever listed.
        self.host.as_root("cd /run/fake-gpu; for pid in [0-9]*; do [ -e /proc/$pid ] || rm -f $pid died-$pid; done");
        let notes = self.host.as_user("find .local/state/valctl/machines -path '*/restored/[0-9]*'");
        assert!(notes.lines().count() <= 1, "notes of restores pile up:\n{notes}");
        let report = self.users[0].station.check().exits(Exit::Held).json();
        assert!(report["still_stopped"].items().is_empty() && report["queued_runs"] == 0, "{report:#}");
    }
}

impl Drop for Scene<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            let open =
                "for run in runs/*; do [ -e $run/ended ] || { ls -l $run; tail -c 600 $run/journal | strings; }; done";
            let files = self.host.as_user(&format!(
                "cd .local/state/valctl; grep -r . machines/*/debts machines/*/queue || true; {open} || true"
            ));
            println!("On the host:\n{}\n{files}", self.host.leftovers());
        }
    }
}

/// Every record up to the run's end is stored, with each of the plan's samples among them.
fn assert_was_earned(station: &Workstation, id: i64) {
    let records = station.stored_records(id);
    let count =
        |kind: &str| records.iter().filter(|(.., json)| json.starts_with(format!("{{\"{kind}\"").as_bytes())).count();
    assert!(records.iter().map(|(seq, ..)| *seq).eq(1..=records.len() as u64));
    assert_eq!(["sample", "gap", "ended"].map(count), [3, 0, 1]);
}

fn rounds(host: &TestHost) {
    let scene = Scene::new(host);
    let seed = setting("VALCTL_TEST_SEED", 1);
    let mut span = Duration::from_secs(2);
    let mut tally = BTreeMap::<Fault, u32>::new();
    let count = setting("VALCTL_TEST_ROUNDS", 2 * FAULTS.len() as u64).div_ceil(2);
    for round in 1..=count {
        let mut rng = Rng::with_seed(seed << 32 | round << 1 | u64::from(host.supervisor == "systemd"));
        let mut faults = vec![FAULTS[round as usize % FAULTS.len()]];
        faults.extend((0..rng.usize(..3)).filter_map(|_| rng.choice(FAULTS).copied()));
        println!("--- seed {seed}, {} round {round}: {faults:?}", host.supervisor);
        let start = Instant::now();
        for fault in scene.round(round as i64, &faults, span, &mut rng) {
            *tally.entry(fault).or_default() += 1;
        }
        span = start.elapsed().min(2 * span);
    }
    println!("{count} rounds held under {}, with these faults dealt: {tally:?}", host.supervisor);
    assert!(!tally.is_empty());
}

#[test]
#[ignore = "needs a test host"]
fn nothing_is_lost_left_or_owed_after_random_faults_under_systemd() {
    rounds(&TestHost::new());
}

#[test]
#[ignore = "needs a test host"]
fn nothing_is_lost_left_or_owed_after_random_faults_under_a_guardian() {
    rounds(&TestHost::without_systemd());
}
