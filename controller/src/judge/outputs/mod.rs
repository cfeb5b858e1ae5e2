//! The rules for one output. Each is a function that says what is wrong, if anything.

pub mod embeddings;
pub mod overruns;
pub mod patterns;
pub mod repeatability;
pub mod reply;
pub mod review;
pub mod sample;
mod samples;
mod shares;
pub mod speech;
pub mod text;

use valctl_media::picture::Traits;
use valctl_media::{Error, Flaw};
use valctl_proto::event::{Medium, Output, Sample};
use valctl_proto::job::{Case, parse_size};
use valctl_proto::metric;

use self::speech::Script;
use crate::judge::measured::Inspection;
use crate::model::{Finding, FindingKind, Pair};
use crate::plan::{CaseRules, ReplyForm};

/// What was asked for.
#[derive(Clone, Debug, Default)]
pub struct Asked {
    pub size: Option<(u32, u32)>,
    pub format: Option<String>,
    pub frames: Option<u64>,
    pub cut_out: bool,
    /// Of an embedding.
    pub dimensions: Option<u64>,
    /// Sound is meant to be words.
    pub speech: bool,
    pub script: Script,
}

impl Asked {
    pub fn of(case: &Case, rules: Option<&CaseRules>) -> Self {
        let side = |name| case.number_param(name).and_then(|side| u32::try_from(side).ok());
        let is_a_picture = case.kind.spec().medium == Medium::Image;
        let format = is_a_picture.then(|| case.format().to_lowercase().replace("jpg", "jpeg"));
        Asked {
            size: case.text_param("size").and_then(parse_size).or(side("width").zip(side("height"))),
            format,
            frames: case.number_param("num_frames"),
            dimensions: case.number_param("dimensions"),
            cut_out: rules.is_some_and(|rules| rules.transparent),
            speech: case.output_spec().is_some_and(|spec| spec.speaks),
            script: Script::default(),
        }
    }
}

/// What is wrong with a successful sample, apart from what its files would show.
pub fn findings_without_files(
    sample: &Sample,
    case: &Case,
    rules: Option<&CaseRules>,
    form: &ReplyForm,
) -> Vec<Finding> {
    let form = form.for_row(sample.draw);
    let miscounted = miscount(&case.for_row(sample.draw), rules, sample)
        .map(|message| Finding::of(FindingKind::MissingOutputs, message));
    let mut findings = Vec::from_iter(miscounted);
    findings.extend(form.too_many_tokens(sample).map(|message| Finding::of(FindingKind::Malformed, message)));
    for output in sample.outputs.iter().filter(|output| !has_a_file(output)) {
        if output.medium == Medium::Text {
            let answer = output.choice.as_ref().and_then(|choice| choice.answer.as_deref());
            findings.extend(form.findings(case, sample, output, answer));
        } else if output.bytes == 0 {
            findings.push(Finding::of(FindingKind::Blank, "the output is empty"));
        }
    }
    findings
}

/// Whether there is something to open. Sound without samples is stored as nothing at all.
pub fn has_a_file(output: &Output) -> bool {
    output.sha256.is_some() && (output.bytes > 0 || output.medium != Medium::Audio)
}

fn miscount(case: &Case, rules: Option<&CaseRules>, sample: &Sample) -> Option<String> {
    let outputs = &sample.outputs;
    if case.kind.spec().writes_tokens {
        let absent = case.media().into_iter().find(|medium| outputs.iter().all(|output| output.medium != *medium));
        let choices = outputs.iter().filter(|output| output.choice.is_some()).count();
        let wanted = case.number_param("n").unwrap_or(1) as usize;
        return absent.map(|medium| format!("the reply has no {medium}")).or_else(|| {
            let asked = crate::text::count(wanted, "choice");
            (choices > 0 && choices != wanted).then(|| format!("asked for {asked}, got {choices}"))
        });
    }
    let n = if case.kind.spec().takes_n { case.number_param("n") } else { None };
    let n = n.or(case.batch().map(|inputs| inputs.len() as u64));
    let wanted = rules.and_then(|rules| rules.outputs).map(u64::from).or(n).unwrap_or(case.medium().is_some().into());
    (outputs.len() as u64 != wanted)
        .then(|| format!("asked for {}, got {}", crate::text::count(wanted as usize, "output"), outputs.len()))
}

fn wrong_format(inspection: &Inspection, asked: &Asked) -> Option<String> {
    let (found, wanted) = inspection.format.as_ref().zip(asked.format.as_ref())?;
    (found != wanted).then(|| format!("asked for {wanted}, got {found}"))
}

pub fn wrong_size(size: Option<(u32, u32)>, asked: &Asked) -> Option<String> {
    let (found, wanted) = size.zip(asked.size)?;
    (found != wanted).then(|| format!("asked for {}x{}, got {}x{}", wanted.0, wanted.1, found.0, found.1))
}

fn wrong_frame_count(inspection: &Inspection, asked: &Asked) -> Option<String> {
    let (found, wanted) = inspection.metrics.get(metric::FRAMES).zip(asked.frames)?;
    (found != wanted as f64).then(|| format!("asked for {wanted} frames, got {found}"))
}

fn wrong_dimensions(inspection: &Inspection, asked: &Asked) -> Option<String> {
    let (found, wanted) = inspection.metrics.get(metric::EMBEDDING_SIZE).zip(asked.dimensions)?;
    (found != wanted as f64).then(|| format!("asked for {wanted} dimensions, got {found}"))
}

fn transparent(traits: &Traits, cut_out: bool) -> Option<String> {
    let opaque = 100.0 * traits.opaque_fraction;
    let clear = 100.0 * traits.clear_fraction;
    match cut_out {
        false if opaque < 90.0 => {
            Some(format!("{:.1}% of the picture is transparent, and only {opaque:.1}% opaque", 100.0 - opaque))
        }
        true if opaque < 5.0 => Some(format!("only {opaque:.1}% of the cut-out is opaque")),
        true if clear < 5.0 => {
            Some(format!("only {clear:.1}% of the cut-out is clear, so its background was not removed"))
        }
        _ => None,
    }
}

fn blank(traits: &Traits) -> Option<String> {
    let [red, green, blue, _] = traits.colour;
    (traits.uniform_fraction >= 0.998)
        .then(|| format!("the picture is a single colour or nearly (#{red:02x}{green:02x}{blue:02x})"))
}

/// Sound that is not speech may well be a tone or a beat, or end in silence.
fn garbage(inspection: &Inspection, asked: &Asked) -> Option<Finding> {
    let is_sound = inspection.size.is_none() && inspection.metrics.get(metric::EMBEDDING_SIZE).is_none();
    let is_other_sound = is_sound && !asked.speech;
    let seconds = inspection.metrics.get(metric::AUDIO_S).unwrap_or_default();
    match inspection.flaw.as_ref()? {
        Flaw::Noise(seen) if is_other_sound => Some(Finding::of(FindingKind::Noise, seen).into_warning()),
        _ if is_other_sound => None,
        Flaw::Loop(_) if asked.script.repeats_a_word() => None,
        Flaw::CutOff(_) if asked.script.may_end_at(seconds) => None,
        Flaw::Noise(seen) => Some(Finding::of(FindingKind::Noise, seen)),
        Flaw::Degenerate(seen) | Flaw::Loop(seen) | Flaw::CutOff(seen) => {
            Some(Finding::of(FindingKind::Degenerate, seen))
        }
        Flaw::RunOn(seen) => Some(Finding::of(FindingKind::RunOn, seen)),
        Flaw::Still(seen) => Some(Finding::of(FindingKind::Still, seen)),
    }
}

fn wrong_length_of_speech(inspection: &Inspection, asked: &Asked) -> Option<Finding> {
    let seen = asked.script.wrong_length(inspection.metrics.get(metric::AUDIO_S)?)?;
    Some(Finding::of(FindingKind::Degenerate, seen))
}

/// For a pair that no other finding explains.
pub fn diverged(pair: &Pair) -> Option<String> {
    let db = pair.metrics.get(metric::PSNR_DB).filter(|&db| db < 15.0).map(|db| format!("{db:.2} dB"));
    let cosine =
        pair.metrics.get(metric::COSINE).filter(|&cosine| cosine < 0.5 && pair.medium == Some(Medium::Embedding));
    let score = db.or(cosine.map(|cosine| format!("a cosine of {cosine:.2}")))?;
    Some(format!("only {score} against {}, with nothing to explain it; its quality is not established", pair.baseline))
}

pub fn findings(inspection: Result<&Inspection, &Error>, asked: &Asked) -> Vec<Finding> {
    let inspection = match inspection {
        Ok(inspection) => inspection,
        Err(Error::Undecodable(cause)) => return vec![Finding::of(FindingKind::Undecodable, cause)],
        Err(Error::NotMeasured(cause)) => {
            return vec![Finding::of(FindingKind::NotInspected, format!("not measured: {cause}"))];
        }
    };
    let traits = inspection.traits.as_ref();
    let rules = [
        (FindingKind::Undecodable, wrong_format(inspection, asked)),
        (
            FindingKind::WrongSize,
            wrong_size(inspection.size, asked)
                .or(wrong_frame_count(inspection, asked))
                .or(wrong_dimensions(inspection, asked)),
        ),
        (FindingKind::Transparent, traits.and_then(|traits| transparent(traits, asked.cut_out))),
        (FindingKind::Blank, traits.and_then(blank).or(inspection.emptiness.clone())),
    ];
    let mut found: Vec<Finding> =
        rules.into_iter().filter_map(|(kind, message)| Some(Finding::of(kind, message?))).collect();
    if found.iter().all(|finding| finding.kind != FindingKind::Blank) {
        found.extend(garbage(inspection, asked).or_else(|| wrong_length_of_speech(inspection, asked)));
    }
    found
}

#[cfg(test)]
mod tests {
    use valctl_media::picture::Picture;

    use super::*;

    /// Of a 100x100 picture whose first `count` pixels are `first` and whose others are `rest`.
    fn traits(count: u32, first: [u8; 4], rest: [u8; 4]) -> Traits {
        Picture::from(image::RgbaImage::from_fn(
            100,
            100,
            |x, y| if 100 * y + x < count { first.into() } else { rest.into() },
        ))
        .traits()
    }

    #[test]
    fn transparent_trips_under_90_percent_opaque_and_not_at_it() {
        assert!(transparent(&traits(1001, [9, 9, 9, 249], [9, 9, 9, 255]), false).is_some());
        assert!(transparent(&traits(1000, [9, 9, 9, 0], [9, 9, 9, 250]), false).is_none());
    }

    #[test]
    fn a_cut_out_needs_both_a_subject_and_a_clear_background() {
        let cut_out = |clear| transparent(&traits(clear, [9, 9, 9, 5], [9, 9, 9, 253]), true).is_some();
        assert_eq!([499, 500, 9500, 9501].map(cut_out), [true, false, false, true]);
    }

    #[test]
    fn blank_trips_on_faint_noise_and_stray_pixels_but_not_on_a_small_subject() {
        assert!(blank(&traits(4000, [3, 0, 2, 255], [0, 0, 0, 255])).is_some());
        assert!(blank(&traits(10, [255; 4], [0, 0, 0, 255])).is_some());
        assert!(blank(&traits(50, [20, 20, 20, 255], [255; 4])).is_none());
    }
}
