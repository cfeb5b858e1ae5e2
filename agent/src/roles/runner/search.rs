//! Leads a case's search: sends a probe at each value, until the capacity is known.

use anyhow::Result;
use valctl_proto::event::Event;
use valctl_proto::job::Case;
use valctl_proto::search::{Bracket, Search, is_enough};

use super::Runner;
use super::batch::{Batch, SearchProbe};
use super::case::{self, Sent};
use super::server::Serving;

/// A search's probes so far, each with whether it was met. They outlast a server.
#[derive(Default)]
pub struct Probes(Vec<(f64, bool)>);

/// The state that a probe has left the server in.
pub enum Fault {
    None,
    /// The server still answers, but may be stuck or have a backlog: some requests timed out, or all failed without
    /// being rejected.
    Doubtful,
    Lost,
}

impl Probes {
    pub fn next(&self, search: &Search) -> Option<f64> {
        search.next(Bracket::of(&self.0))
    }

    /// Sends the next probe, if there is one.
    pub async fn send_next(
        &mut self,
        run: &'static Runner,
        serving: &Serving,
        whole: Batch,
        search: &Search,
    ) -> Result<Fault> {
        let Some(value) = self.next(search) else { return Ok(Fault::None) };
        let probe: &'static Case = Box::leak(Box::new(search.probe(whole.case, value)));
        let batch = Batch { case: probe, probe: Some(SearchProbe { index: self.0.len() as u32, value }), ..whole };
        let Sent { counts, lost } = case::send(run, serving, batch).await?;
        let lost = run.confirmed(lost).await;
        let fell_behind = counts.backlog.grows();
        let met = lost.is_none() && !fell_behind && is_enough(counts.within_slo, counts.sent);
        let may_be_stuck = counts.succeeded == 0 && counts.rejected < counts.sent;
        let fault = match lost {
            Some(_) => Fault::Lost,
            None if !met && (may_be_stuck || counts.timed_out > 0) => Fault::Doubtful,
            None => Fault::None,
        };
        self.0.push((value, met));
        let variant = whole.start.variant.name.clone();
        let case = probe.name.clone();
        run.journal.push(Event::ProbeEnded { variant, start: whole.start.id, case, value, met, fell_behind, lost });
        Ok(fault)
    }
}
