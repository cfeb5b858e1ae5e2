//! An owner who wants one run done in each round, and does what a person would when a command dies.

use std::sync::Mutex;

use crate::support::*;

pub struct User {
    pub disk: SmallDisk<'static>,
    pub station: Workstation,
    /// Whoever holds this lock has the user's attention, so nothing reads the database meanwhile.
    pub follower: Mutex<Option<Running>>,
}

impl User {
    pub fn new(host: &TestHost, relay: &Relay) -> Self {
        let station = host.workstation();
        let disk = SmallDisk::under(&station);
        station.configure("[hosts.testhost]\nowner = true\n");
        host.reach_at(&station, relay.port);
        station.write("plan.toml", plan(&[("only", "--burst 2000 --delay-s 0.03 --record seen")], "seeds = [1, 2, 3]"));
        station.check().exits(Exit::Held);
        User { disk, station, follower: Mutex::default() }
    }

    pub fn run(&self, id: i64) -> Option<StoredRun> {
        let _attention = self.follower.lock().unwrap();
        self.station.stored_run(id)
    }

    /// Does the next thing that run `id` needs, and gives the run once it is judged and its follower has gone.
    fn tend(&self, id: i64) -> Option<StoredRun> {
        let number = id.to_string();
        let mut follower = self.follower.lock().unwrap();
        if let Some(ended) = follower.take_if(|follower| follower.has_ended()) {
            println!("{}", ended.finish().never_says("panicked").stderr);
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

    pub fn see_through(&self, id: i64) -> StoredRun {
        // Each stage has its own patience, as a whole round can outlast one on a starved machine.
        for passed in [&["queued"][..], &["queued", "waiting"]] {
            wait_until(&format!("the run to get past {passed:?}"), || {
                self.tend(id);
                self.run(id).is_some_and(|run| !passed.contains(&run.state.as_str()))
            });
        }
        wait_for("the run to be judged", || self.tend(id))
    }
}
