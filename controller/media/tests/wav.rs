//! The WAV reader on files made from seeds, and the rules for empty audio.

use fastrand::Rng;
use valctl_media::Error;
use valctl_media::audio::Sound;

/// A format tag and the bits in a sample.
type Encoding = (u16, u16);
const ENCODINGS: [Encoding; 6] = [(1, 8), (1, 16), (1, 24), (1, 32), (3, 32), (3, 64)];
const DOUBLES: Encoding = (3, 64);

fn chunk(name: &[u8; 4], body: &[u8]) -> Vec<u8> {
    [name, &(body.len() as u32).to_le_bytes(), body, &[0][..body.len() % 2]].concat()
}

fn riff(chunks: &[&[u8]]) -> Vec<u8> {
    chunk(b"RIFF", &[b"WAVE", &chunks.concat()[..]].concat())
}

fn format((tag, bits): Encoding, channels: u16, rate: u32, extensible: bool) -> Vec<u8> {
    let frame = channels * bits / 8;
    let mut body = [if extensible { 0xfffe } else { tag }, channels].map(u16::to_le_bytes).concat();
    body.extend([rate, rate * u32::from(frame)].map(u32::to_le_bytes).concat());
    body.extend([frame, bits].map(u16::to_le_bytes).concat());
    if extensible {
        body.extend([22, bits, 0, 0, tag, 0, 0, 0x10, 0x80, 0xaa00, 0x3800, 0x719b].map(u16::to_le_bytes).concat());
    }
    chunk(b"fmt ", &body)
}

fn samples(encoding: Encoding, values: &[f64]) -> Vec<u8> {
    let encode = |&value: &f64| match encoding {
        (1, 8) => vec![(value * 128.0 + 128.0) as u8],
        (1, bits) => ((value * 2f64.powi(31)) as i32).to_le_bytes()[4 - usize::from(bits / 8)..].to_vec(),
        (_, 32) => (value as f32).to_le_bytes().to_vec(),
        _ => value.to_le_bytes().to_vec(),
    };
    values.iter().flat_map(encode).collect()
}

fn plain(encoding: Encoding, channels: u16, rate: u32, values: &[f64]) -> Vec<u8> {
    riff(&[&format(encoding, channels, rate, false), &chunk(b"data", &samples(encoding, values))])
}

fn read(file: &[u8]) -> Sound {
    Sound::of_wav(file).unwrap().unwrap()
}

/// Values that every encoding holds exactly.
fn values(rng: &mut Rng, count: usize) -> Vec<f64> {
    (0..count).map(|_| f64::from(rng.i8(..)) / 128.0).collect()
}

#[test]
fn equal_samples_read_the_same_in_every_encoding_and_among_any_chunks() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let channels = rng.u16(1..=6);
        let rate = rng.u32(8000..=96000);
        let frames = if seed < 6 { 30_000 } else { rng.usize(..50) };
        let values = values(rng, frames * usize::from(channels));
        let encoding = ENCODINGS[seed as usize % 6];
        let [first, second, last] = [(); 3].map(|()| chunk(b"LIST", &vec![0x55; rng.usize(..9)]));
        let format = format(encoding, channels, rate, rng.bool());
        let data = samples(encoding, &values);
        let sound = read(&riff(&[&first, &format, &second, &chunk(b"data", &data), &last]));
        assert_eq!(sound, read(&plain(DOUBLES, channels, rate, &values)), "seed {seed}");
        assert_eq!(sound.seconds(), frames as f64 / f64::from(rate), "seed {seed}");
    }
}

#[test]
fn a_streamed_header_takes_its_length_from_the_bytes_that_came() {
    let whole = plain((1, 16), 2, 24000, &values(&mut Rng::with_seed(1), 4800));
    for (riff_size, data_size) in [(u32::MAX, u32::MAX), (0, 0), (36, 0), (u32::MAX, 0), (0x7fff_f024, 0x7fff_f000)] {
        let mut streamed = whole.clone();
        streamed[4..8].copy_from_slice(&u32::to_le_bytes(riff_size));
        streamed[40..44].copy_from_slice(&u32::to_le_bytes(data_size));
        assert_eq!(read(&streamed), read(&whole));
        assert_eq!(read(&streamed[..streamed.len() - 1]).frames, 2399);
        assert_eq!(read(&streamed[..44]).frames, 0);
    }
}

#[test]
fn the_digest_tells_apart_a_sample_a_rate_and_a_number_of_channels() {
    let digest = |channels, rate, last| read(&plain((1, 24), channels, rate, &[0.5, last])).digest;
    for other in [digest(1, 8000, 2f64.powi(-23)), digest(1, 8001, 0.0), digest(2, 8000, 0.0)] {
        assert_ne!(other, digest(1, 8000, 0.0));
    }
}

#[test]
fn a_file_cut_anywhere_is_damaged() {
    let file = plain((1, 16), 1, 8000, &[0.5; 20]);
    for len in 0..file.len() {
        assert!(matches!(Sound::of_wav(&file[..len]), Err(Error::Undecodable(_))), "cut at {len}");
    }
}

#[test]
fn a_mangled_header_is_refused_or_gives_no_more_samples_than_the_file_holds() {
    let mut refused = 0;
    for seed in 0..5000 {
        let rng = &mut Rng::with_seed(seed);
        let encoding = ENCODINGS[rng.usize(..6)];
        let data = chunk(b"data", &samples(encoding, &values(rng, 40)));
        let mut file = riff(&[&format(encoding, 2, 8000, rng.bool()), &data]);
        for _ in 0..rng.usize(1..4) {
            file[rng.usize(..68)] = [0, 255, rng.u8(..)][rng.usize(..3)];
        }
        match Sound::of_wav(&file[..]) {
            Ok(Some(sound)) => {
                let fits = sound.frames * u64::from(sound.channels) < file.len() as u64;
                assert!(fits && sound.seconds().is_finite(), "seed {seed}: {sound:?}");
            }
            Ok(None) => {}
            Err(_) => refused += 1,
        }
    }
    assert!((1000..4500).contains(&refused), "{refused}");
}

#[test]
fn silence_constants_nan_and_no_samples_are_empty_but_a_quiet_sound_is_not() {
    let said = |channels, values: &[f64]| read(&plain(DOUBLES, channels, 8000, values)).emptiness();
    assert_eq!(said(1, &[]).unwrap(), "the audio has no samples");
    assert_eq!(said(1, &[0.0; 4]).unwrap(), "the audio is silent: its level never changes");
    assert_eq!(said(2, &[-1.0, 0.5, -1.0, 0.5]).unwrap(), "the audio is silent: its level never changes");
    assert_eq!(said(1, &[0.0009, -0.0009]).unwrap(), "the audio is silent or nearly: it peaks at -61 dBFS");
    assert_eq!(said(1, &[0.5, f64::NAN, -0.5]).unwrap(), "the audio is NaN or infinite in 1 of 3 samples");
    assert_eq!(said(1, &[0.001, -0.001]), None);
    assert_eq!(said(2, &[0.0, 0.5, 0.0, -0.5]), None);
}
