//! Settles debts: starts again the holders that were stopped for valctl's sake.

use anyhow::Result;
use valctl_proto::host::{Debt, DebtCause, Target};

use super::{debts, stop};
use crate::state::layout::State;
use crate::state::queue;

/// Whether a missing record means that nothing is owed. It does if the run's folder is there and no record is damaged.
fn is_accounted_for(state: &State, debt: &Debt) -> bool {
    let DebtCause::Run { run } = &debt.cause else { return false };
    state.run(run).is_ok_and(|run| run.is_submitted())
        && debts::unreadable(state).is_ok_and(|damaged| damaged.is_empty())
}

/// Those of `remembered` that are still stopped, although this host has neither a record nor a mark of them.
pub fn lost(state: &State, remembered: &[Debt]) -> Result<Vec<Debt>> {
    let recorded = debts::all(state)?;
    let marks = state.local("settled")?;
    let mut lost: Vec<Debt> = Vec::new();
    for debt in remembered {
        let is_known = recorded.iter().chain(&lost).any(|known| known.name == debt.name);
        let is_settled = marks.join(&debt.id).exists() || is_accounted_for(state, debt);
        if !is_known && !is_settled && !stop::is_back(&debt.holder) {
            let error = Some("the host has lost its record of this stop".into());
            let start_command = stop::shown_start_command(&debt.holder);
            // The workstation may not know which GPUs it was on, so it waits for every run.
            let in_use = queue::tickets(state)?.into_iter().flat_map(|ticket| ticket.gpus).collect();
            let gpus = if debt.gpus.is_empty() { in_use } else { debt.gpus.clone() };
            lost.push(Debt { gpus, stopping: false, start_command, error, ..debt.clone() });
        }
    }
    Ok(lost)
}

/// A holder that [`settle`] tried to start, and what kept it from doing so.
pub struct Attempt {
    pub name: String,
    pub error: Option<String>,
}

/// Forgets the debts whose holder is back, and starts the holders of those that are `due`.
pub fn settle(state: &State, due: impl Fn(&Debt) -> bool) -> Result<Vec<Attempt>> {
    if debts::all(state)?.is_empty() {
        return Ok(Vec::new());
    }
    let _lock = state.lock("debts")?;
    let mut attempts = Vec::new();
    for mut debt in debts::all(state)? {
        if !due(&debt) {
            if !debt.stopping && stop::is_back(&debt.holder) {
                debts::paid(state, debt)?;
            }
            continue;
        }
        stop::complete(&debt);
        let error = stop::restore(&debt.holder).err().map(|error| format!("{error:#}"));
        attempts.push(Attempt { name: debt.name.clone(), error: error.clone() });
        if error.is_none() {
            debts::paid(state, debt)?;
        } else if debt.error != error || debt.stopping {
            debt.error = error;
            debt.stopping = false;
            // On a full disk the record stays as it was, and the next holder still gets its turn.
            let _ = debts::record(state, &debt);
        }
    }
    Ok(attempts)
}

/// Starts what valctl stopped for a run, wherever no run but `leaving` has the GPUs.
pub fn settle_due(state: &State, leaving: Option<&str>) -> Result<Vec<Attempt>> {
    let is_bare = |debt: &Debt| matches!(debt.holder.target, Some(Target::Process { .. })) && !debt.stopping;
    let idle = |debt: &Debt| debts::user_of_gpus(state, debt, leaving).is_ok_and(|run| run.is_none());
    settle(state, |debt| matches!(debt.cause, DebtCause::Run { .. }) && !is_bare(debt) && idle(debt))
}
