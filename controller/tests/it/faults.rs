//! Harm at random moments, with a holder to put back, a second run queued and VRAM that is slow to return.
//!
//! `VALCTL_TEST_ROUNDS` is the number of rounds, half under each supervisor. `VALCTL_TEST_SEED` decides what is harmed
//! and when; the scheduler decides what the victim is doing then.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::support::*;

const DESKTOP_MIB: u32 = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Harm {
    Controller,
    Connection,
    Stall,
    /// Any role but the runner: a session, a shim, a guardian or finalize.
    Agent,
    Server,
    Runner,
}

const HARMS: [Harm; 6] = [Harm::Controller, Harm::Connection, Harm::Stall, Harm::Agent, Harm::Server, Harm::Runner];

pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

/// An owner who wants one run done in each round, and does what a person would when a command dies.
struct User {
    station: Workstation,
    follower: Mutex<Option<Running>>,
}

impl User {
    fn new(host: &TestHost, relay: &Relay) -> Self {
        let station = host.workstation().owning();
        host.reach_at(&station, relay.port);
        station.write("plan.toml", plan(&[("only", "--burst 2000 --delay-s 0.05 --record seen")], "repeat = 4"));
        station.check().exits(Exit::Held);
        User { station, follower: Mutex::default() }
    }

    /// Does the next thing that run `id` needs, and gives the run once it is judged and its follower has gone.
    fn tend(&self, id: i64) -> Option<StoredRun> {
        let (number, mut follower) = (id.to_string(), self.follower.lock().unwrap());
        if let Some(ended) = follower.take_if(|follower| follower.has_ended()) {
            println!("{}", ended.finish().never_says("panicked").never_says("journal").stderr);
        }
        let run = self.station.stored_run(id);
        match (&*follower, &run) {
            (None, None) => *follower = Some(self.station.start(&["launch", "plan.toml", "--wait"])),
            (None, Some(run)) if run.verdict.is_some() => return Some(run.clone()),
            (None, Some(_)) => *follower = Some(self.station.start(&["attach", &number])),
            (Some(_), _) => {}
        }
        drop(follower);
        if run.is_some_and(|run| run.state == "waiting") {
            self.station.at_a_terminal(&["approve", &number]).answer_if_asked(QUESTION, "yes\n");
        }
        None
    }

    fn see_through(&self, id: i64) -> StoredRun {
        // Each stage has its own patience, as a whole round can outlast one on a starved machine.
        for passed in [&["queued"][..], &["queued", "waiting"]] {
            wait_until(&format!("the run to get past {passed:?}"), || {
                self.tend(id);
                self.station.stored_run(id).is_some_and(|run| !passed.contains(&run.state.as_str()))
            });
        }
        wait_for("the run to be judged", || self.tend(id))
    }
}

struct Scene<'a> {
    host: &'a TestHost,
    relay: Relay,
    users: [User; 2],
    resident: Resident<'a>,
    bystanders: [u32; 2],
}

impl<'a> Scene<'a> {
    fn new(host: &'a TestHost) -> Self {
        let desktop = host.hold_vram(host.spawn("sleep infinity"), &format!("{DESKTOP_MIB} graphics"));
        let (resident, relay) = (Resident::on(host), Relay::to(host.port));
        let users = [User::new(host, &relay), User::new(host, &relay)];
        Scene { host, relay, users, resident, bystanders: [desktop, host.spawn("sleep infinity")] }
    }

    /// Says whether there was a victim.
    fn inflict(&self, harm: Harm, rng: &mut Rng) -> bool {
        let victims = match harm {
            Harm::Controller => return self.users[rng.usize(..2)].follower.lock().unwrap().take().is_some(),
            Harm::Stall => {
                self.relay.stall();
                sleep(Duration::from_millis(rng.u64(50..800)));
                rng.bool().then(|| self.relay.cut());
                self.relay.resume();
                return true;
            }
            Harm::Connection => self.host.pids("sshd: tester"),
            Harm::Server => self.host.pids("model_server.py"),
            Harm::Runner => self.host.pids(" runner /"),
            Harm::Agent => {
                let runners = self.host.pids(" runner /");
                self.host.pids("/valctl-agent-").into_iter().filter(|pid| !runners.contains(pid)).collect()
            }
        };
        rng.choice(victims).is_some_and(|pid| self.host.kill(&[pid]))
    }

    /// Gives the harms that found a victim. `span` is about how long a round takes.
    fn round(&self, id: i64, harms: &[Harm], span: Duration, rng: &mut Rng) -> Vec<Harm> {
        self.host.set_gpu("release_ms", rng.u32(50..300));
        let mut moments: Vec<Duration> = harms.iter().map(|_| span.mul_f64(0.8 * rng.f64())).collect();
        moments.sort();
        let (start, mut dealt) = (Instant::now(), Vec::new());
        let runs = thread::scope(|scope| {
            let users = self.users.each_ref().map(|user| scope.spawn(move || user.see_through(id)));
            let is_over = || users.iter().all(|user| user.is_finished());
            for (&harm, moment) in harms.iter().zip(moments) {
                while !is_over() {
                    if start.elapsed() >= moment && self.inflict(harm, rng) {
                        println!("{harm:?} at {:?}", start.elapsed());
                        dealt.push(harm);
                        break;
                    }
                    sleep(Duration::from_millis(10));
                }
            }
            users.map(|user| user.join().unwrap())
        });

        for (user, run) in self.users.iter().zip(runs) {
            let journal = self.host.journal(&run);
            user.station.assert_holds_journal(id, &journal);
            let on_the_host = dealt.iter().any(|harm| *harm >= Harm::Agent);
            let cut_off_at_birth = run.state == "interrupted" && !journal.windows(9).any(|text| text == b"\"waiting\"");
            assert!(on_the_host || cut_off_at_birth || run.verdict.as_deref() == Some("pass"), "{run:?}");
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
        let notes = self.host.as_user("find .local/state/valctl/machines -path '*/restored/[0-9]*'");
        assert!(notes.lines().count() <= 1, "notes of restores pile up:\n{notes}");
        let report = self.users[0].station.check().exits(Exit::Held).json();
        assert!(report["still_stopped"].items().is_empty() && report["queued_runs"] == 0, "{report:#}");
    }
}

fn rounds(host: &TestHost) {
    let (scene, seed) = (Scene::new(host), setting("VALCTL_TEST_SEED", 1));
    let (mut span, mut tally) = (Duration::from_secs(2), BTreeMap::<Harm, u32>::new());
    let count = setting("VALCTL_TEST_ROUNDS", 2 * HARMS.len() as u64).div_ceil(2);
    for round in 1..=count {
        let mut rng = Rng::with_seed(seed << 32 | round << 1 | u64::from(host.supervisor == "systemd"));
        let mut harms = vec![HARMS[round as usize % HARMS.len()]];
        harms.extend((0..rng.usize(..3)).filter_map(|_| rng.choice(HARMS)));
        println!("--- seed {seed}, {} round {round}: {harms:?}", host.supervisor);
        let start = Instant::now();
        for harm in scene.round(round as i64, &harms, span, &mut rng) {
            *tally.entry(harm).or_default() += 1;
        }
        span = start.elapsed().min(2 * span);
    }
    println!("{count} rounds held under {}, with these harms dealt: {tally:?}", host.supervisor);
    assert!(!tally.is_empty());
}

#[test]
fn nothing_is_lost_left_or_owed_after_random_harm_under_systemd() {
    TestHost::new().inspect(rounds);
}

#[test]
fn nothing_is_lost_left_or_owed_after_random_harm_under_a_guardian() {
    TestHost::without_systemd().inspect(rounds);
}
