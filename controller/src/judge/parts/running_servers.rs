//! Whether a card's memory says anything about a variant, where servers were running before the run began.

use valctl_proto::job::Variant;
use valctl_proto::metric;

use crate::judge::Judge;
use crate::model::VramDoubt;

fn origin(variant: &Variant) -> Option<url::Origin> {
    Some(url::Url::parse(variant.url()?).ok()?.origin())
}

impl Judge<'_> {
    /// Nothing where the driver's processes cannot be matched. It is 0 for another account's server.
    fn own_peak_mib(&self, variant: &Variant) -> Option<f64> {
        let starts = self.evidence.starts(&variant.name).iter();
        starts.filter_map(|start| start.metrics.get(metric::VRAM_OWN_PEAK_MIB)).reduce(f64::max)
    }

    pub fn vram_doubt(&self, variant: &Variant, cards: &[u32]) -> Option<VramDoubt> {
        let mut gpus = self.evidence.host.iter().flat_map(|(_, _, gpus)| gpus).filter(|gpu| cards.contains(&gpu.index));
        let had_a_server = gpus.any(|gpu| gpu.has_a_server != Some(false));
        let was_found = |variant: &Variant| variant.url().is_some() && self.own_peak_mib(variant) > Some(0.0);
        if variant.url().is_some() && self.own_peak_mib(variant) == Some(0.0) && !had_a_server {
            return Some(VramDoubt::Elsewhere);
        }
        let shares_a_card = |other: &&Variant| {
            let mut its_cards = self.evidence.starts(&other.name).iter().flat_map(|start| &start.gpus);
            other.url().is_some() && origin(other) != origin(variant) && its_cards.any(|card| cards.contains(card))
        };
        let mut others = self.plan().job.variants.iter().filter(shares_a_card);
        others.any(|other| was_found(other) || (had_a_server && !was_found(variant))).then_some(VramDoubt::Shared)
    }
}
