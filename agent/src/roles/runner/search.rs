//! Leads a case's search: sends a probe at each value, until the capacity is known.

use anyhow::Result;
use valctl_proto::event::{Event, Failure};
use valctl_proto::job::Case;
use valctl_proto::search::{Bracket, Search, is_enough};

use super::Runner;
use super::case::{self, Sending};
use super::server::Serving;

/// A search's probes so far, each with whether it was met. They outlast a server.
#[derive(Default)]
pub struct Probes(Vec<(f64, bool)>);

/// What a probe has done to the server.
pub enum Harm {
    None,
    /// It still answers, but some requests timed out, or all failed and not by being turned down.
    /// It may be stuck, or have a backlog.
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
        whole: Sending,
        search: &Search,
    ) -> Result<Harm> {
        let Some(value) = self.next(search) else { return Ok(Harm::None) };
        let probe: &'static Case = Box::leak(Box::new(search.probe(whole.case, value)));
        let sending = Sending { case: probe, probe: Some((self.0.len() as u32, value)), ..whole };
        let (counts, health) = case::send(run, serving, sending).await?;
        let lost: Option<Failure> = run.confirmed(health.err()).await;
        let fell_behind = counts.backlog.grows();
        let met = lost.is_none() && !fell_behind && is_enough(counts.within_slo, counts.sent);
        let may_be_stuck = counts.succeeded == 0 && counts.rejected < counts.sent;
        let harm = match lost {
            Some(_) => Harm::Lost,
            None if !met && (may_be_stuck || counts.timed_out > 0) => Harm::Doubtful,
            None => Harm::None,
        };
        self.0.push((value, met));
        let variant = whole.start.variant.name.clone();
        let case = probe.name.clone();
        run.journal.push(Event::ProbeEnded { variant, start: whole.start.id, case, value, met, fell_behind, lost });
        Ok(harm)
    }
}
