//! Decodes, scores and runs scorers, remembering each answer so that work begun during a run is not done again.

use std::collections::HashMap;
use std::hash::Hash;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use rayon::prelude::*;
use valctl_media::audio::Sound;
use valctl_media::lpips::{self, Weights};
use valctl_media::picture::{self, Picture, Traits};
use valctl_media::video::{self, Pair, Video};
use valctl_media::{Channels, Error, difference, psnr_db, ssim};
use valctl_proto::event::{Medium, Output};

use crate::results::Figures;
use crate::store::{Artifacts, Store};
use crate::text::brief;

/// Each thread may hold two decoded pictures.
const MAX_THREADS: usize = 8;
const MAX_TEXT: u64 = 64 << 20;
const SCORER_TIMEOUT: Duration = Duration::from_secs(600);

/// What one output is like.
#[derive(Clone, Debug, Default)]
pub struct Look {
    /// Equal for equal content, however it was encoded.
    pub content: String,
    pub format: Option<&'static str>,
    pub size: Option<(u32, u32)>,
    pub traits: Option<Traits>,
    /// Why there is nothing in it, for media other than pictures.
    pub emptiness: Option<String>,
    pub text: Option<String>,
    pub metrics: Figures,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Score {
    pub identical: bool,
    pub metrics: Figures,
    pub notes: Vec<String>,
    /// Why the two cannot be set side by side.
    pub mismatch: Option<String>,
}

struct Memo<K, V>(Mutex<HashMap<K, Arc<V>>>);

impl<K: Eq + Hash, V> Memo<K, V> {
    fn new() -> Self {
        Memo(Mutex::new(HashMap::new()))
    }

    fn get(&self, key: K, compute: impl FnOnce() -> V) -> Arc<V> {
        let known = || self.0.lock().expect("no panic under this lock");
        let found = known().get(&key).cloned();
        found.unwrap_or_else(|| {
            let value = Arc::new(compute());
            known().insert(key, value.clone());
            value
        })
    }
}

pub struct Lab {
    artifacts: Option<Artifacts>,
    paths: Memo<String, Option<PathBuf>>,
    looks: Memo<(PathBuf, Medium), Result<Look, Error>>,
    scores: Memo<(PathBuf, PathBuf, Channels), Result<Score, Error>>,
    scorings: Memo<Vec<String>, Result<serde_json::Value, String>>,
    lpips_weights: OnceLock<Option<Result<Weights, String>>>,
}

/// `None` if they were never set up.
fn lpips_weights() -> Option<Result<Weights, String>> {
    let named = std::env::var_os("VALCTL_LPIPS_WEIGHTS").filter(|path| !path.is_empty()).map(PathBuf::from);
    let path =
        named.or_else(|| Some(crate::home::data().join("lpips-alex.safetensors")).filter(|path| path.exists()))?;
    Some(Weights::open(&path).map_err(|why| format!("LPIPS cannot use the weights in {}: {why}", path.display())))
}

impl Look {
    fn of_picture(picture: &Picture) -> Self {
        let (traits, content) = rayon::join(|| picture.traits(), || picture.digest());
        let mut metrics = Figures::default();
        metrics.set("opaque_fraction", Some(traits.opaque_fraction));
        metrics.set("alpha_mean", Some(traits.alpha_mean));
        let notes = picture.notes.iter().map(|note| note.to_string()).collect();
        Look {
            content,
            format: Some(picture.format),
            size: Some(picture.size()),
            traits: Some(traits),
            emptiness: None,
            text: None,
            metrics,
            notes,
        }
    }

    fn of_video(video: Video) -> Self {
        let mut metrics = Figures::default();
        metrics.set("frames", Some(video.frames as f64));
        let (size, emptiness) = (Some(video.layout.size), video.emptiness());
        Look { content: video.digest, format: video.format, size, emptiness, metrics, ..Look::default() }
    }

    fn of_sound(sound: Sound) -> Self {
        let mut metrics = Figures::default();
        metrics.set("audio_s", Some(sound.seconds()));
        Look { emptiness: sound.emptiness(), content: sound.digest, format: sound.format, metrics, ..Look::default() }
    }

    fn of_text(path: &Path) -> Result<Self, Error> {
        let (file, mut bytes) = (std::fs::File::open(path), Vec::new());
        let read = file.and_then(|file| file.take(MAX_TEXT + 1).read_to_end(&mut bytes));
        if read.map_err(|error| Error::NotMeasured(error.to_string()))? as u64 > MAX_TEXT {
            return Err(Error::NotMeasured(format!("it is over the limit of {} MiB for a text", MAX_TEXT >> 20)));
        }
        let text = String::from_utf8_lossy(&bytes).into_owned();
        let emptiness = text.trim().is_empty().then(|| "it has no text".to_owned());
        let content = hex::encode(<sha2::Sha256 as sha2::Digest>::digest(bytes));
        Ok(Look { content, emptiness, text: Some(text), ..Look::default() })
    }
}

impl Score {
    fn set_error(&mut self, mse: f64) {
        self.metrics.set_null("psnr_db");
        self.metrics.set("psnr_db", psnr_db(mse));
        self.metrics.set("mse", Some(mse));
    }

    /// Nothing if they are equal.
    fn of_sizes(baseline: (u32, u32), candidate: (u32, u32)) -> Option<Self> {
        let how = format!("it is {}x{}, and its baseline is {}x{}", candidate.0, candidate.1, baseline.0, baseline.1);
        (baseline != candidate).then(|| Score { mismatch: Some(how), ..Score::default() })
    }

    fn of_videos(baseline: &Path, candidate: &Path) -> Result<Self, Error> {
        let scores = match video::compare(baseline, candidate)? {
            Pair::Scored(scores) => scores,
            Pair::Mismatched(how) => return Ok(Score { mismatch: Some(how), ..Score::default() }),
        };
        let mut score = Score { identical: scores.mse == 0.0 && !scores.ranges_differ, ..Score::default() };
        score.set_error(scores.mse);
        score.metrics.set("ssim", scores.ssim);
        if let Some(db) = psnr_db(scores.worst_mse) {
            score.metrics.set("worst_frame", Some(scores.worst_frame as f64));
            score.metrics.set("worst_frame_psnr_db", Some(db));
            score.notes.push(format!("the worst frame is {}, counting from 0, at {db:.2} dB", scores.worst_frame));
        }
        if scores.ranges_differ {
            score.notes.push("one is in full range and the other in limited range; neither was converted".into());
        }
        Ok(score)
    }
}

impl Lab {
    pub fn new(store: Option<&Store>) -> Arc<Self> {
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        let _ = rayon::ThreadPoolBuilder::new().num_threads(threads).build_global();
        Arc::new(Lab {
            artifacts: store.map(|store| store.artifacts.clone()),
            paths: Memo::new(),
            looks: Memo::new(),
            scores: Memo::new(),
            scorings: Memo::new(),
            lpips_weights: OnceLock::new(),
        })
    }

    /// Nothing for a file that the store has lost or damaged, which is no fault of the server's.
    pub fn path(&self, sha256: &str) -> Option<PathBuf> {
        let artifacts = self.artifacts.as_ref()?;
        let verified = self.paths.get(sha256.to_owned(), || artifacts.find_intact(sha256));
        // It may have been mended since.
        Option::clone(&verified).or_else(|| artifacts.find_intact(sha256))
    }

    /// Leaves out huge pictures, which are decoded one at a time, and only if their size is right.
    pub fn look_at_all<'a>(&self, outputs: impl Iterator<Item = &'a Output>) {
        let distinct: HashMap<&String, Medium> =
            outputs.filter_map(|output| Some((output.sha256.as_ref()?, output.medium))).collect();
        distinct.into_par_iter().for_each(|(sha256, medium)| {
            if let Some(path) = self.path(sha256).filter(|path| picture::size_if_huge(path).is_none()) {
                self.look(&path, medium);
            }
        });
    }

    pub fn look(&self, path: &Path, medium: Medium) -> Arc<Result<Look, Error>> {
        self.looks.get((path.to_owned(), medium), || match medium {
            Medium::Image => Picture::open(path).map(|picture| Look::of_picture(&picture)),
            Medium::Text => Look::of_text(path),
            Medium::Video => Video::open(path).map(Look::of_video),
            Medium::Audio => Sound::open(path).map(Look::of_sound),
        })
    }

    pub fn score(
        &self,
        baseline: &Path,
        candidate: &Path,
        medium: Medium,
        channels: Channels,
    ) -> Arc<Result<Score, Error>> {
        self.scores.get((baseline.to_owned(), candidate.to_owned(), channels), || match medium {
            Medium::Image => self.score_pictures(baseline, candidate, channels),
            Medium::Video => Score::of_videos(baseline, candidate),
            Medium::Audio | Medium::Text => match (&*self.look(baseline, medium), &*self.look(candidate, medium)) {
                (Ok(a), Ok(b)) => Ok(Score { identical: a.content == b.content, ..Score::default() }),
                (Err(error), _) | (_, Err(error)) => Err(error.clone()),
            },
        })
    }

    fn score_pictures(&self, baseline: &Path, candidate: &Path, channels: Channels) -> Result<Score, Error> {
        if picture::size_if_huge(baseline).or(picture::size_if_huge(candidate)).is_some()
            && let Some(mismatch) = Score::of_sizes(picture::size(baseline)?, picture::size(candidate)?)
        {
            return Ok(mismatch);
        }
        let open = |path: &Path| {
            let picture = Picture::open(path)?;
            self.looks.get((path.to_owned(), Medium::Image), || Ok(Look::of_picture(&picture)));
            Ok(picture)
        };
        let (a, b): (Result<Picture, Error>, _) = rayon::join(|| open(baseline), || open(candidate));
        let (a, b, mut score) = (a?, b?, Score::default());
        for (side, picture) in [("baseline", &a), ("candidate", &b)] {
            score.notes.extend(picture.notes.iter().map(|note| format!("{side}: {note}")));
        }
        if let Some(mismatch) = Score::of_sizes(a.size(), b.size()) {
            return Ok(Score { notes: score.notes, ..mismatch });
        }
        let difference = difference::difference(&a, &b, channels);
        score.identical = difference.mse == 0.0 && difference.alpha_mae == 0.0;
        if difference.mse == 0.0 && !score.identical {
            score.notes.push("the colours are equal, but alpha differs".into());
        }
        score.set_error(difference.mse);
        score.metrics.set("max_abs_diff", Some(difference.max_abs_diff.into()));
        score.metrics.set("alpha_mae", Some(difference.alpha_mae));
        score.metrics.set("ssim", Some(if difference.mse == 0.0 { 1.0 } else { ssim::ssim(&a, &b, channels) }));
        self.add_lpips(&a, &b, &mut score);
        Ok(score)
    }

    fn add_lpips(&self, a: &Picture, b: &Picture, score: &mut Score) {
        let weights = match self.lpips_weights.get_or_init(lpips_weights) {
            Some(Ok(weights)) => weights,
            Some(Err(why)) => return score.notes.push(format!("not measured: {why}")),
            None => return,
        };
        let native = lpips::lpips(weights, a, b);
        if native.is_none() {
            let (least, most) = (lpips::MIN_SIDE, lpips::MAX_SIDE);
            score.notes.push(format!("not measured: `lpips` needs sides of {least} to {most} pixels"));
        }
        score.metrics.set("lpips", native);
        score.metrics.set("lpips_256", lpips::lpips(weights, &lpips::resized(a), &lpips::resized(b)));
    }

    /// What a scorer prints: all of its output if that is JSON, or else its last line, as libraries chatter.
    pub fn scoring(&self, argv: Vec<String>, dir: &Path) -> Arc<Result<serde_json::Value, String>> {
        self.scorings.get(argv.clone(), || {
            let mut command = tokio::process::Command::new(&argv[0]);
            command.args(&argv[1..]).current_dir(dir).stdin(std::process::Stdio::null()).kill_on_drop(true);
            let output = tokio::runtime::Handle::current()
                .block_on(async { tokio::time::timeout(SCORER_TIMEOUT, command.output()).await });
            let output = output
                .map_err(|_| "it did not finish in 10 minutes")?
                .map_err(|error| format!("cannot run {}: {error}", argv[0]))?;
            let (printed, complaint) =
                (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
            if !output.status.success() {
                return Err(format!(
                    "it ended with {}: {}",
                    output.status,
                    brief(complaint.trim().lines().last().unwrap_or_default(), 200)
                ));
            }
            let mut readings = [printed.trim()]
                .into_iter()
                .chain(printed.trim().lines().last())
                .filter_map(|text| serde_json::from_str(text).ok());
            readings
                .find(serde_json::Value::is_object)
                .ok_or_else(|| format!("it printed no JSON object: {}", brief(&printed, 100)))
        })
    }
}
