//! Whether a variant's work ran on its cards, and whether their memory says anything about it.

use valctl_proto::job::Variant;
use valctl_proto::metric;

use crate::judge::evidence::{CaseFacts, StartFacts};
use crate::judge::{Judge, Remarks};
use crate::model::{Doubt, DoubtKind, FindingKind, Subject, VariantResult};

/// Over a shorter time, the driver's readings of utilisation can miss a little work.
const LEAST_IDLE_S: f64 = 3.0;

fn origin(variant: &Variant) -> Option<url::Origin> {
    Some(url::Url::parse(variant.url()?).ok()?.origin())
}

/// For how long requests were in flight, if the cards did nothing in all that time.
fn idle_s(start: &StartFacts) -> Option<f64> {
    let busy_s = |facts: &CaseFacts| facts.tally.in_flight_s().min(facts.wall_s.unwrap_or(0.0));
    let requests_s: f64 = start.cases.values().flatten().map(busy_s).sum();
    (start.highest_utilisation == Some(0) && requests_s >= LEAST_IDLE_S).then_some(requests_s)
}

impl Judge<'_> {
    /// The peak of the variant's own processes. It is `None` where the driver's processes cannot be matched, and 0 for
    /// another account's server.
    fn own_peak_mib(&self, variant: &Variant) -> Option<f64> {
        let starts = self.evidence.starts(&variant.name).iter();
        starts.filter_map(|start| start.metrics.get(metric::VRAM_OWN_PEAK_MIB)).reduce(f64::max)
    }

    /// Why the figures of whole cards are not the variant's, where servers were running before the run began.
    fn doubt_on_whole_cards(&self, variant: &Variant, cards: &[u32]) -> Option<DoubtKind> {
        let mut gpus = self.evidence.gpus().iter().filter(|gpu| cards.contains(&gpu.index));
        let had_a_server = gpus.any(|gpu| gpu.has_a_server != Some(false));
        let was_found = |variant: &Variant| variant.url().is_some() && self.own_peak_mib(variant) > Some(0.0);
        if variant.url().is_some() && self.own_peak_mib(variant) == Some(0.0) && !had_a_server {
            return Some(DoubtKind::Elsewhere);
        }
        let shares_a_card = |other: &&Variant| {
            let mut its_cards = self.evidence.starts(&other.name).iter().flat_map(|start| &start.gpus);
            other.url().is_some() && origin(other) != origin(variant) && its_cards.any(|card| cards.contains(card))
        };
        let mut others = self.plan().job.variants.iter().filter(shares_a_card);
        others.any(|other| was_found(other) || (had_a_server && !was_found(variant))).then_some(DoubtKind::Shared)
    }

    /// What shows that a start which answered requests did so without its cards.
    fn sign_of_an_unused_gpu(&self, variant: &Variant, is_elsewhere: bool) -> Option<String> {
        let has_worked = |start: &&StartFacts| start.cases.values().flatten().any(|case| case.tally.succeeded > 0);
        for start in self.evidence.starts(&variant.name).iter().filter(has_worked) {
            let is_zero = |name| start.metrics.get(name) == Some(0.0);
            let held_nothing = variant.url().is_none() && is_zero(metric::VRAM_OWN_PEAK_MIB);
            if is_elsewhere || held_nothing || is_zero(metric::VRAM_PEAK_MIB) {
                return Some("its processes never held VRAM".into());
            } else if let Some(seconds) = idle_s(start) {
                return Some(format!("the GPU stayed at 0% through {seconds:.0} s of requests"));
            }
        }
        None
    }

    /// The doubts that hold for the variant and for each of its cases.
    pub fn doubts_on_the_cards(&self, variant: &Variant, cards: &[u32], remarks: &mut Remarks) -> Vec<Doubt> {
        let mut doubts = Vec::new();
        let on_whole_cards = self.doubt_on_whole_cards(variant, cards);
        if let Some(doubt) = on_whole_cards.map(Doubt::from) {
            remarks.caveat(format!("{}: {}.", variant.name, doubt.text()));
            doubts.push(doubt);
        }
        if let Some(sign) = self.sign_of_an_unused_gpu(variant, on_whole_cards == Some(DoubtKind::Elsewhere)) {
            let doubt = DoubtKind::GpuUnused.because(format!("{sign}, so the work may have run on the CPU"));
            remarks.find(Subject::variant(&variant.name), FindingKind::GpuUnused, doubt.text());
            if !variant.tasks.iter().any(|task| self.waives(&task.case, FindingKind::GpuUnused)) {
                doubts.push(doubt);
            }
        }
        doubts
    }

    /// Takes away `vram_own_peak_mib` where the variant's processes could not be told from others.
    pub fn note_whose_memory_it_is(&self, result: &mut VariantResult, remarks: &mut Remarks) {
        if self.evidence.starts(&result.name).iter().any(|start| start.unattributed) {
            result.metrics.set_null(metric::VRAM_OWN_PEAK_MIB);
            remarks.caveat("The driver's processes could not be matched to this host's, as happens in a container, so VRAM figures are the whole card's.");
        } else if result.metrics.get(metric::VRAM_OWN_PEAK_MIB) == Some(0.0) && result.url.is_some() {
            // Another account's server cannot be told from the other holders.
            result.metrics.set_null(metric::VRAM_OWN_PEAK_MIB);
            if result.metrics.get(metric::VRAM_PEAK_MIB) > Some(0.0) {
                remarks.caveat(format!("{}: its server could not be found among the driver's processes, as happens in a container, so VRAM figures are the whole card's, whoever used it.", result.name));
            }
        }
    }
}
