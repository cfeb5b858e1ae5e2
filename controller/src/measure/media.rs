//! Decodes outputs, and scores them against their baselines.

use std::io::Read;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use valctl_media::audio::Sound;
use valctl_media::embedding::Embedding;
use valctl_media::lpips::{self, Weights};
use valctl_media::picture::{self, Picture};
use valctl_media::text::Signs;
use valctl_media::video::{self, Pair, Video};
use valctl_media::{Error, damage, difference, psnr_db, ssim};
use valctl_proto::event::{Medium, Position};
use valctl_proto::metric;

use crate::judge::comparisons::tokens;
use crate::judge::measured::{FilePair, Inspection, Score, SharedTokens};
use crate::model::Figures;

const MAX_TEXT: u64 = 64 << 20;

/// LPIPS's weights, as far as they have been set up.
pub enum Lpips {
    Absent,
    Unusable(String),
    Loaded { weights: Box<Weights>, path: PathBuf },
}

impl Lpips {
    pub fn load() -> Self {
        let named = std::env::var_os("VALCTL_LPIPS_WEIGHTS").filter(|path| !path.is_empty()).map(PathBuf::from);
        let usual = || Some(crate::home::data().join("lpips-alex.safetensors")).filter(|path| path.exists());
        let Some(path) = named.or_else(usual) else { return Lpips::Absent };
        match Weights::open(&path) {
            Ok(weights) => Lpips::Loaded { weights: weights.into(), path },
            Err(why) => Lpips::Unusable(format!("LPIPS cannot use the weights in {}: {why}", path.display())),
        }
    }

    fn add_to(&self, score: &mut Score, a: &Picture, b: &Picture) {
        let weights = match self {
            Lpips::Loaded { weights, .. } => weights,
            Lpips::Unusable(why) => return score.notes.push(format!("not measured: {why}")),
            Lpips::Absent => return,
        };
        let native = lpips::lpips(weights, a, b);
        if native.is_none() {
            let least = lpips::MIN_SIDE;
            let most = lpips::MAX_SIDE;
            score.notes.push(format!("not measured: `lpips` needs sides of {least} to {most} pixels"));
        }
        score.metrics.set(metric::LPIPS, native);
        score.metrics.set(metric::LPIPS_256, lpips::lpips(weights, &lpips::resized(a), &lpips::resized(b)));
    }
}

pub fn inspect(path: &Path, medium: Medium) -> Result<Inspection, Error> {
    match medium {
        Medium::Image => Picture::open(path).map(|picture| of_picture(&picture)),
        Medium::Text => of_text(path),
        Medium::Video => Video::open(path).map(of_video),
        Medium::Audio => Sound::open(path).map(of_sound),
        Medium::Embedding => Embedding::open(path).map(of_embedding),
    }
}

pub fn of_picture(picture: &Picture) -> Inspection {
    let ((traits, flaw), content) = rayon::join(|| (picture.traits(), picture.flaw()), || picture.digest());
    let mut metrics = Figures::default();
    metrics.set(metric::OPAQUE_FRACTION, Some(traits.opaque_fraction));
    metrics.set(metric::ALPHA_MEAN, Some(traits.alpha_mean));
    let notes = picture.notes.iter().map(|note| note.to_string()).collect();
    Inspection {
        content,
        format: Some(picture.format.into()),
        size: Some(picture.size()),
        traits: Some(traits),
        flaw,
        metrics,
        notes,
        ..Inspection::default()
    }
}

fn of_video(video: Video) -> Inspection {
    let mut metrics = Figures::default();
    metrics.set(metric::FRAMES, Some(video.frames as f64));
    let size = Some(video.layout.size);
    let emptiness = video.emptiness();
    Inspection {
        content: video.digest,
        format: video.format.map(String::from),
        size,
        emptiness,
        flaw: video.flaw,
        metrics,
        ..Inspection::default()
    }
}

fn of_sound(sound: Sound) -> Inspection {
    let mut metrics = Figures::default();
    metrics.set(metric::AUDIO_S, Some(sound.seconds()));
    Inspection {
        emptiness: sound.emptiness(),
        flaw: sound.flaw,
        content: sound.digest,
        format: sound.format.map(String::from),
        metrics,
        ..Inspection::default()
    }
}

fn of_embedding(embedding: Embedding) -> Inspection {
    let mut metrics = Figures::default();
    metrics.set(metric::EMBEDDING_SIZE, Some(embedding.size() as f64));
    Inspection { content: embedding.digest(), flaw: embedding.flaw(), metrics, ..Inspection::default() }
}

fn of_text(path: &Path) -> Result<Inspection, Error> {
    let file = std::fs::File::open(path);
    let mut bytes = Vec::new();
    let read = file.and_then(|file| file.take(MAX_TEXT + 1).read_to_end(&mut bytes));
    if read.map_err(|error| Error::NotMeasured(error.to_string()))? as u64 > MAX_TEXT {
        return Err(Error::NotMeasured(format!("it is over the limit of {} MiB for a text", MAX_TEXT >> 20)));
    }
    let text = String::from_utf8_lossy(&bytes).into_owned();
    let emptiness = text.trim().is_empty().then(|| "it has no text".to_owned());
    let content = hex::encode(Sha256::digest(bytes));
    Ok(Inspection { content, emptiness, signs: Signs::of(&text), text: Some(text), ..Inspection::default() })
}

pub fn shared_tokens(baseline: &Path, candidate: &Path) -> Option<SharedTokens> {
    let read = |path| serde_json::from_slice::<Vec<Position>>(&std::fs::read(path).ok()?).ok();
    let theirs = read(baseline)?;
    let ours = read(candidate)?;
    (salt_of(&theirs) == salt_of(&ours)).then(|| tokens::shared(&theirs, &ours))
}

/// An archive of 0.2.0 may have salted digests for tokens, which begin with the salt's mark and a `§`.
fn salt_of(list: &[Position]) -> Option<&str> {
    list.first()?.token.split_once('§').map(|(mark, _)| mark)
}

fn set_error(score: &mut Score, mse: f64) {
    score.metrics.set_null(metric::PSNR_DB);
    score.metrics.set(metric::PSNR_DB, psnr_db(mse));
    score.metrics.set(metric::MSE, Some(mse));
}

/// Nothing if they are equal.
fn size_mismatch(baseline: (u32, u32), candidate: (u32, u32)) -> Option<Score> {
    let how = format!("it is {}x{}, and its baseline is {}x{}", candidate.0, candidate.1, baseline.0, baseline.1);
    (baseline != candidate).then(|| Score { mismatch: Some(how), ..Score::default() })
}

pub fn score_embeddings(baseline: &Path, candidate: &Path) -> Result<Score, Error> {
    let theirs = Embedding::open(baseline)?;
    let ours = Embedding::open(candidate)?;
    if theirs.size() != ours.size() {
        let how = format!("it has {} dimensions, and its baseline has {}", ours.size(), theirs.size());
        return Ok(Score { mismatch: Some(how), ..Score::default() });
    }
    let mut score = Score { identical: theirs.digest() == ours.digest(), ..Score::default() };
    score.metrics.set(metric::COSINE, theirs.cosine(&ours));
    Ok(score)
}

pub fn score_videos(baseline: &Path, candidate: &Path) -> Result<Score, Error> {
    let scores = match video::compare(baseline, candidate)? {
        Pair::Scored(scores) => scores,
        Pair::Mismatched(how) => return Ok(Score { mismatch: Some(how), ..Score::default() }),
    };
    let mut score = Score { identical: scores.mse == 0.0 && !scores.ranges_differ, ..Score::default() };
    set_error(&mut score, scores.mse);
    score.metrics.set(metric::SSIM, scores.ssim);
    if let Some(db) = psnr_db(scores.worst_mse) {
        score.metrics.set(metric::WORST_FRAME, Some(scores.worst_frame as f64));
        score.metrics.set(metric::WORST_FRAME_PSNR_DB, Some(db));
        score.notes.push(format!("the worst frame is {}, counting from 0, at {db:.2} dB", scores.worst_frame));
    }
    if scores.ranges_differ {
        score.notes.push("one is in full range and the other in limited range; neither was converted".into());
    }
    Ok(score)
}

/// `decoded` sees each picture, so that whoever wants to inspect it need not decode it again.
pub fn score_pictures(
    FilePair { baseline, candidate, channels, .. }: &FilePair,
    lpips: &Lpips,
    decoded: impl Fn(&Path, &Picture) + Sync,
) -> Result<Score, Error> {
    let channels = *channels;
    if picture::size_if_huge(baseline).or(picture::size_if_huge(candidate)).is_some()
        && let Some(mismatch) = size_mismatch(picture::size(baseline)?, picture::size(candidate)?)
    {
        return Ok(mismatch);
    }
    let open = |path: &Path| {
        let picture = Picture::open(path)?;
        decoded(path, &picture);
        Ok(picture)
    };
    let (a, b): (Result<Picture, Error>, _) = rayon::join(|| open(baseline), || open(candidate));
    let a = a?;
    let b = b?;
    let mut score = Score::default();
    for (side, picture) in [("baseline", &a), ("candidate", &b)] {
        score.notes.extend(picture.notes.iter().map(|note| format!("{side}: {note}")));
    }
    if let Some(mismatch) = size_mismatch(a.size(), b.size()) {
        return Ok(Score { notes: score.notes, ..mismatch });
    }
    let difference = difference::difference(&a, &b, channels);
    score.identical = difference.mse == 0.0 && difference.alpha_mae == 0.0;
    if difference.mse == 0.0 && !score.identical {
        score.notes.push("the colours are equal, but alpha differs".into());
    }
    set_error(&mut score, difference.mse);
    score.metrics.set(metric::MAX_ABS_DIFF, Some(difference.max_abs_diff.into()));
    score.metrics.set(metric::ALPHA_MAE, Some(difference.alpha_mae));
    score.metrics.set(metric::SSIM, Some(if difference.mse == 0.0 { 1.0 } else { ssim::ssim(&a, &b, channels) }));
    if difference.mse > 0.0 {
        score.damage = damage::damage(&a, &b);
    }
    lpips.add_to(&mut score, &a, &b);
    Ok(score)
}
