//! Pictures as 8-bit RGBA, and what can be said of one alone.
//!
//! Palettes are looked up, grey fills all three colours, missing alpha is 255, and a 16-bit sample keeps its high byte.
//! The channels `rgb` drop alpha without blending.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use image::metadata::Orientation;
use image::{ColorType, DynamicImage, ImageDecoder, ImageReader, RgbaImage};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Error, Flaw, lattice, misread, texture};

pub const MAX_PIXELS: u64 = 16384 * 16384;
/// A model's decoder rarely lands on 255 or 0.
const OPAQUE_FROM: usize = 250;
const CLEAR_UP_TO: usize = 5;
/// Levels either side of the median that still count as the same colour.
const SAME_COLOUR: usize = 4;

pub struct Picture {
    pub pixels: RgbaImage,
    /// `png`, `jpeg` or `webp`.
    pub format: &'static str,
    /// What was done to get here that a reader of scores should know.
    pub notes: Vec<&'static str>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Traits {
    pub opaque_fraction: f64,
    pub clear_fraction: f64,
    /// From 0 to 255.
    pub alpha_mean: f64,
    /// The median of each channel.
    pub colour: [u8; 4],
    /// The share of pixels that have that colour, or nearly, in the channel that strays most.
    pub uniform_fraction: f64,
}

impl From<RgbaImage> for Picture {
    fn from(pixels: RgbaImage) -> Self {
        Picture { pixels, format: "png", notes: Vec::new() }
    }
}

fn damaged(format: &str) -> impl Fn(image::ImageError) -> Error {
    move |error| Error::Undecodable(format!("it is a damaged {format} file: {error}"))
}

/// Reads the header, and names the format.
fn decoder(path: &Path) -> Result<(impl ImageDecoder, &'static str), Error> {
    let unreadable = crate::unreadable(path);
    let file = BufReader::with_capacity(256 << 10, File::open(path).map_err(unreadable)?);
    let reader = ImageReader::new(file).with_guessed_format().map_err(unreadable)?;
    let format = match reader.format() {
        Some(image::ImageFormat::Png) => "png",
        Some(image::ImageFormat::Jpeg) => "jpeg",
        Some(image::ImageFormat::WebP) => "webp",
        _ => return Err(Error::Undecodable("it is not a PNG, JPEG or WebP picture".into())),
    };
    let decoder = reader.into_decoder().map_err(damaged(format))?;
    let (width, height) = decoder.dimensions();
    if u64::from(width) * u64::from(height) > MAX_PIXELS || width == 0 || height == 0 {
        return Err(Error::Undecodable(format!(
            "it claims to be {width}x{height}, and the limit is 16384x16384 pixels"
        )));
    }
    Ok((decoder, format))
}

/// The size that the header gives, once the picture is turned upright.
pub fn size(path: &Path) -> Result<(u32, u32), Error> {
    use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
    let (mut decoder, _) = decoder(path)?;
    let (width, height) = decoder.dimensions();
    let is_on_its_side = matches!(decoder.orientation(), Ok(Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH));
    Ok(if is_on_its_side { (height, width) } else { (width, height) })
}

/// The size of a picture that takes so much memory that it is not to be decoded without need.
pub fn size_if_huge(path: &Path) -> Option<(u32, u32)> {
    size(path).ok().filter(|&(width, height)| u64::from(width) * u64::from(height) > 4096 * 4096)
}

impl Picture {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let (mut decoder, format) = decoder(path)?;
        let (width, height) = decoder.dimensions();
        let colour = decoder.color_type();
        let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
        let count = width as usize * height as usize;
        let decoded = decoder.total_bytes() as usize;
        let mut bytes = Vec::new();
        let needed = decoded.max(4 * count);
        let short =
            |_| Error::NotMeasured(format!("there is not enough memory here to decode {width}x{height} pixels"));
        bytes.try_reserve_exact(needed).map_err(short)?;
        bytes.resize(needed, 0);
        decoder.read_image(&mut bytes[..decoded]).map_err(damaged(format))?;
        to_rgba8(&mut bytes, count, colour);

        let mut image = DynamicImage::from(RgbaImage::from_raw(width, height, bytes).expect("four bytes a pixel"));
        image.apply_orientation(orientation);
        let notes = [
            (colour.bytes_per_pixel() > colour.channel_count(), "16-bit samples were read as their high byte"),
            (orientation != Orientation::NoTransforms, "its EXIF orientation was applied"),
        ];
        Ok(Picture {
            pixels: image.into_rgba8(),
            format,
            notes: notes.iter().filter(|note| note.0).map(|note| note.1).collect(),
        })
    }

    pub fn size(&self) -> (u32, u32) {
        self.pixels.dimensions()
    }

    pub fn rgba(&self) -> &[[u8; 4]] {
        self.pixels.as_raw().as_chunks().0
    }

    /// Equal for equal pixels, however they were encoded.
    pub fn digest(&self) -> String {
        hex::encode(
            Sha256::new_with_prefix(self.pixels.width().to_le_bytes()).chain_update(self.pixels.as_raw()).finalize(),
        )
    }

    /// What is transparent counts as black, since a cut-out may have anything behind it.
    pub fn flaw(&self) -> Option<Flaw> {
        let pixels = self.rgba();
        let width = self.pixels.width() as usize;
        let pixel = |x: usize, y: usize| visible(pixels[y * width + x]).unwrap_or([0; 3]);
        texture::flaw(width, self.pixels.height() as usize, pixel).or_else(|| {
            let seen = lattice::fault(self).or_else(|| misread::fault(self))?;
            Some(Flaw::Degenerate(format!("the picture {seen}")))
        })
    }

    pub fn traits(&self) -> Traits {
        // Neighbours mostly share a level, and one table would make each count wait for the last.
        let mut tables = [[[0u32; 256]; 4]; 4];
        for (index, pixel) in self.rgba().iter().enumerate() {
            for channel in 0..4 {
                tables[index % 4][channel][usize::from(pixel[channel])] += 1;
            }
        }
        let total = self.rgba().len() as f64;
        let counts: [[f64; 256]; 4] = std::array::from_fn(|channel| {
            std::array::from_fn(|level| tables.iter().map(|table| f64::from(table[channel][level])).sum())
        });
        let share =
            |channel: usize, from: usize, to: usize| counts[channel][from..=to.min(255)].iter().sum::<f64>() / total;
        let medians: [usize; 4] =
            std::array::from_fn(|channel| (0..256).find(|&level| share(channel, 0, level) >= 0.5).unwrap_or(255));
        let near_median = |channel: usize| {
            share(channel, medians[channel].saturating_sub(SAME_COLOUR), medians[channel] + SAME_COLOUR)
        };
        Traits {
            opaque_fraction: share(3, OPAQUE_FROM, 255),
            clear_fraction: share(3, 0, CLEAR_UP_TO),
            alpha_mean: counts[3].iter().zip(0..).map(|(count, level)| count * f64::from(level)).sum::<f64>() / total,
            colour: medians.map(|level| level as u8),
            uniform_fraction: (0..4).map(near_median).fold(1.0, f64::min),
        }
    }
}

/// A pixel's colour, unless it is transparent.
pub(crate) fn visible([red, green, blue, alpha]: [u8; 4]) -> Option<[u8; 3]> {
    (usize::from(alpha) > CLEAR_UP_TO).then_some([red, green, blue])
}

/// Converts in place, so that a large picture is never held twice.
fn to_rgba8(bytes: &mut Vec<u8>, count: usize, colour: ColorType) {
    let channels = usize::from(colour.channel_count());
    if colour.bytes_per_pixel() > colour.channel_count() {
        for sample in 0..count * channels {
            bytes[sample] = (u16::from_ne_bytes([bytes[2 * sample], bytes[2 * sample + 1]]) >> 8) as u8;
        }
    }
    bytes.truncate(4 * count);
    match channels {
        1 => widen(bytes, count, |[grey]| [grey, grey, grey, 255]),
        2 => widen(bytes, count, |[grey, alpha]| [grey, grey, grey, alpha]),
        3 => widen(bytes, count, |[red, green, blue]| [red, green, blue, 255]),
        _ => {}
    }
}

fn widen<const N: usize>(bytes: &mut [u8], count: usize, convert: impl Fn([u8; N]) -> [u8; 4]) {
    for index in (0..count).rev() {
        let pixel = convert(bytes[N * index..N * index + N].try_into().expect("N bytes"));
        bytes[4 * index..4 * index + 4].copy_from_slice(&pixel);
    }
}
