//! All the reading that a verdict needs: a run's journal and logs, its outputs, and what its scorers print.

mod early;
mod extract;
mod logs;
mod media;
mod reader;
mod saved;
mod scorer;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, RwLock, RwLockReadGuard, RwLockWriteGuard};

use anyhow::Result;
use indexmap::IndexSet;
use rayon::prelude::*;
use tokio::task::spawn_blocking;
use valctl_media::picture::{self, Picture};
use valctl_proto::event::Medium;

use crate::judge::Lookup;
use crate::judge::measured::{FilePair, Measurements, Score, StoredFile, Wanted};
use crate::store::Store;
pub use early::EarlyMeasuring;
pub use extract::{Extracted, Extractor};
use media::Lpips;
pub use reader::EvidenceReader;

/// Each thread may hold two decoded pictures.
const MAX_THREADS: usize = 8;

/// Takes measurements, and remembers them. With a store it also saves them there.
pub struct Measurer {
    store: Option<Store>,
    known: RwLock<Measurements>,
    lpips: OnceLock<Lpips>,
    /// See [`Measurer::weights_id`].
    weights_id: OnceLock<Option<String>>,
}

impl Measurer {
    pub fn new(store: Option<&Store>) -> Arc<Self> {
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        let _ = rayon::ThreadPoolBuilder::new().num_threads(threads).build_global();
        Arc::new(Measurer {
            store: store.cloned(),
            known: RwLock::default(),
            lpips: OnceLock::new(),
            weights_id: OnceLock::new(),
        })
    }

    fn known(&self) -> RwLockReadGuard<'_, Measurements> {
        self.known.read().expect("no panic under this lock")
    }

    fn known_mut(&self) -> RwLockWriteGuard<'_, Measurements> {
        self.known.write().expect("no panic under this lock")
    }

    /// Calls `work` until it lacks no measurement, taking what it lacked in between, and gives its last answer.
    pub async fn settle<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl Fn(&Lookup) -> T + Send + Sync + 'static,
    ) -> Result<T> {
        let work = Arc::new(work);
        loop {
            let measurer = self.clone();
            let work = work.clone();
            let attempt = move || {
                let known = measurer.known();
                let lookup = Lookup::new(&known);
                let answer = work(&lookup);
                let lacking = lookup.into_lacking();
                if lacking.is_empty() { Ok(answer) } else { Err(Box::new(lacking)) }
            };
            match spawn_blocking(attempt).await? {
                Ok(answer) => return Ok(answer),
                Err(lacking) => self.measure(*lacking).await?,
            }
        }
    }

    /// Verifies the files with these digests. One that was missing is looked for again, as it may have been fetched.
    pub async fn find_files(self: &Arc<Self>, mut files: IndexSet<String>) -> Result<()> {
        files.retain(|sha256| self.known().files.get(sha256).is_none_or(Option::is_none));
        let measurer = self.clone();
        let find_all = move || {
            let found: Vec<_> =
                Vec::from_iter(files).into_par_iter().map(|sha256| (measurer.find(&sha256), sha256)).collect();
            measurer.known_mut().files.extend(found.into_iter().map(|(file, sha256)| (sha256, file)));
        };
        Ok(spawn_blocking(find_all).await?)
    }

    fn find(&self, sha256: &str) -> Option<StoredFile> {
        let path = self.store.as_ref()?.artifacts.find_intact(sha256)?;
        Some(StoredFile { huge_size: picture::size_if_huge(&path), path })
    }

    async fn measure(self: &Arc<Self>, mut wanted: Wanted) -> Result<()> {
        if wanted.has_no_reading() {
            // Only now is every output known that a batch has to score.
            let printed = scorer::run_all(wanted.calls).await;
            self.known_mut().printed.extend(printed);
            return Ok(());
        }
        self.find_files(std::mem::take(&mut wanted.files)).await?;
        self.recall(&mut wanted).await;
        let measurer = self.clone();
        let wanted = spawn_blocking(move || {
            measurer.decode(&wanted);
            wanted
        });
        let wanted = wanted.await?;
        self.save(&wanted).await;
        Ok(())
    }

    /// Pairs go first, because scoring two pictures inspects them too.
    fn decode(&self, wanted: &Wanted) {
        Vec::from_iter(&wanted.scores).into_par_iter().for_each(|pair| {
            let score = self.score(pair);
            self.known_mut().scores.insert(pair.clone(), score);
        });
        Vec::from_iter(&wanted.tokens).into_par_iter().for_each(|paths| {
            let (baseline, candidate) = paths;
            let shared = media::shared_tokens(baseline, candidate);
            self.known_mut().tokens.insert(paths.clone(), shared);
        });
        let is_huge =
            |(path, medium): &&(PathBuf, Medium)| *medium == Medium::Image && picture::size_if_huge(path).is_some();
        let (huge, others): (Vec<_>, Vec<_>) = wanted.inspections.iter().partition(is_huge);
        others.into_par_iter().for_each(|(path, medium)| self.inspect(path, *medium));
        for (path, medium) in huge {
            self.inspect(path, *medium);
        }
    }

    fn is_inspected(&self, path: &Path, medium: Medium) -> bool {
        self.known().inspections.contains_key(&(path.to_owned(), medium))
    }

    fn inspect(&self, path: &Path, medium: Medium) {
        if !self.is_inspected(path, medium) {
            let inspection = media::inspect(path, medium);
            self.known_mut().inspections.insert((path.to_owned(), medium), inspection);
        }
    }

    fn score(&self, pair: &FilePair) -> Result<Score, valctl_media::Error> {
        let inspect_decoded = |path: &Path, picture: &Picture| {
            if !self.is_inspected(path, Medium::Image) {
                let inspection = media::of_picture(picture);
                self.known_mut().inspections.insert((path.to_owned(), Medium::Image), Ok(inspection));
            }
        };
        let content = |path: &Path| {
            self.inspect(path, pair.medium);
            let known = self.known();
            let inspection = known.inspections[&(path.to_owned(), pair.medium)].as_ref();
            inspection.map(|inspection| inspection.content.clone()).map_err(Clone::clone)
        };
        match pair.medium {
            Medium::Image => media::score_pictures(pair, self.lpips.get_or_init(Lpips::load), inspect_decoded),
            Medium::Video => media::score_videos(&pair.baseline, &pair.candidate),
            Medium::Embedding => media::score_embeddings(&pair.baseline, &pair.candidate),
            Medium::Audio | Medium::Text => {
                Ok(Score { identical: content(&pair.baseline)? == content(&pair.candidate)?, ..Score::default() })
            }
        }
    }
}
