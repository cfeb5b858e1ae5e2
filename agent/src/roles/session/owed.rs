//! Stops and starts holders outside any run, and says what is still owed.

use std::fs;

use anyhow::{Result, ensure};
use valctl_proto::host::{Approval, Debt, DebtCause, Policy};
use valctl_proto::message::Settlement;

use super::Session;
use crate::holders::restore::{self, Attempt};
use crate::holders::{self, debts, stop};
use crate::roles::finalize;

fn is_named(debt: &Debt, names: &[String]) -> bool {
    let spellings =
        [Some(debt.name.clone()), debt.holder.container.clone(), debt.holder.pid.map(|pid| pid.to_string())];
    let means = |name: &String| spellings.contains(&Some(name.clone())) || holders::unit::full_name(name) == debt.name;
    names.is_empty() || names.iter().any(means)
}

impl Session {
    /// What is still stopped, by the host's record and, where that is lost, by the workstation's.
    pub(super) fn owed(&self) -> Result<Vec<Debt>> {
        Ok([debts::all(&self.state)?, restore::lost(&self.state, &self.remembered)?].concat())
    }

    pub(super) fn hold(&self, issue: &str, approvals: &[Approval], policy: &Policy) -> Result<Settlement> {
        let mut outcome = Settlement::default();
        for approval in approvals {
            let name = approval.holder().label();
            let gpus = holders::survey(&self.state, policy).gpus;
            let cause = DebtCause::Hold { issue: issue.to_owned(), by: approval.by().to_owned() };
            match stop::stop(&self.state, policy, approval, stop::held_by(approval, &gpus), cause) {
                Ok(stop::StopAttempt::Stopped(_)) => outcome.done.push(name),
                Ok(stop::StopAttempt::Stale) => {
                    outcome.problems.push(format!("{name} has changed since it was shown, so it was left alone"))
                }
                Err(error) => outcome.problems.push(format!("{name} was not stopped: {error:#}")),
            }
        }
        Ok(Settlement { debts: self.owed()?, ..outcome })
    }

    pub(super) fn restore(&mut self, names: &[String], dismiss: bool) -> Result<Settlement> {
        let state = &self.state;
        let mut outcome = Settlement::default();
        let named = |debt: &Debt| is_named(debt, names);
        let earlier = [debts::all(state)?, self.remembered.clone()].concat();
        ensure!(names.is_empty() || earlier.iter().any(named), "nothing of that name is recorded as stopped");
        if dismiss && names.is_empty() {
            debts::unreadable(state)?.into_iter().try_for_each(fs::remove_file)?;
        }
        outcome.problems = finalize::settle(state)?;

        let lock = state.lock("debts")?;
        let recorded = debts::all(state)?;
        let lost = restore::lost(state, &self.remembered)?;
        for debt in earlier.iter().filter(|debt| recorded.iter().all(|still| still.name != debt.name)) {
            if !outcome.back.contains(&debt.name) && stop::is_back(&debt.holder) {
                outcome.back.push(debt.name.clone());
            }
        }
        let mut attempts = Vec::new();
        for debt in recorded.iter().chain(&lost).filter(|debt| named(debt)) {
            let name = debt.name.clone();
            if dismiss {
                self.remembered.retain(|remembered| remembered.name != name);
                if recorded.contains(debt) {
                    debts::forget(state, debt)?;
                }
                outcome.done.push(name);
            } else if let Some(run) = debts::user_of_gpus(state, debt, None)? {
                outcome.problems.push(format!("a run is using the GPU, so {name} will be started when that run ends"));
                debts::record(state, &Debt { cause: DebtCause::Run { run }, ..debt.clone() })?;
            } else if lost.contains(debt) {
                attempts.push(Attempt { name, error: stop::restore(&debt.holder).err().map(|why| format!("{why:#}")) });
            }
        }
        drop(lock);
        let idle = |debt: &Debt| debts::user_of_gpus(state, debt, None).is_ok_and(|run| run.is_none());
        attempts.extend(restore::settle(state, |debt| named(debt) && idle(debt))?);
        for Attempt { name, error } in attempts {
            match error {
                None => outcome.done.push(name),
                Some(error) => outcome.problems.push(format!("{name} is still stopped: {error}")),
            }
        }
        Ok(Settlement { debts: self.owed()?, ..outcome })
    }
}
