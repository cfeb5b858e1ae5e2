//! Gives a case the trends of its batches, where the host was quiet enough to believe them.

use valctl_proto::metric;

use super::case::CaseContext;
use crate::judge::figures::batches::Batch;
use crate::judge::trends::{Memory, Trends};
use crate::judge::{Judge, Remarks};
use crate::model::{CaseResult, DoubtKind, Finding};

impl Judge<'_> {
    /// Of several rounds, the first that has a trend gives its finding.
    pub fn add_trends(
        &self,
        context: &CaseContext,
        batches: &[&Batch],
        result: &mut CaseResult,
        remarks: &mut Remarks,
    ) {
        let mut vram = None;
        let mut ram = None;
        let mut slowing = None;
        let mut uneven_growth = None;
        let mut excused_slowing = None;
        for batch in batches {
            let Some(trends) = Trends::of(&batch.facts.timeline, batch.case) else { continue };
            result.latency_curve = batch.facts.timeline.latency_curve(batch.facts.from_us as f64 / 1e6);
            let doubts = Vec::from_iter(self.doubts_on_the_host(batch.facts.from_us, batch.facts.to_us));
            let is_sound = |name| doubts.iter().all(|doubt| doubt.effect_on(name).is_none());
            if is_sound(metric::VRAM_GROWTH_MIB) && result.vram_doubt.is_none() {
                vram = vram.or_else(|| trends.growing(Memory::Vram, self.size_of_the_cards_mib(context)));
                uneven_growth = uneven_growth.or_else(|| trends.uneven_growth());
            }
            if is_sound(metric::SLOWDOWN) {
                slowing = slowing.or_else(|| trends.slowing());
            }
            excused_slowing = excused_slowing.or_else(|| trends.excused_slowing(!is_sound(metric::SLOWDOWN)));
            ram = ram.or_else(|| trends.growing(Memory::Ram, None));
        }
        let doubtful = [uneven_growth.filter(|_| vram.is_none()), excused_slowing.filter(|_| slowing.is_none())];
        for remark in doubtful.into_iter().flatten() {
            remarks.caveat(format!("{}: {remark}.", context.subject.label()));
        }
        if ram.is_some() {
            context.doubt(result, DoubtKind::StillGrowing);
        }
        let found = [vram, ram, slowing].into_iter().flatten();
        remarks.findings.extend(found.map(|finding| Finding { subject: context.subject.clone(), ..finding }));
    }

    fn size_of_the_cards_mib(&self, context: &CaseContext) -> Option<f64> {
        let cards = &context.starts.last()?.gpus;
        let own = self.evidence.gpus().iter().filter(|gpu| cards.contains(&gpu.index));
        own.map(|gpu| Some(gpu.total_mib?.saturating_sub(gpu.reserved_mib.unwrap_or(0)) as f64)).sum()
    }
}
