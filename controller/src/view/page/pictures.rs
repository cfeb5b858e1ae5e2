//! Pictures made for looking at: the alpha plane, the difference, and smaller copies.

use std::io::Cursor;
use std::path::Path;

use image::codecs::jpeg::JpegEncoder;
use image::{DynamicImage, GrayImage, Luma, RgbaImage, imageops};
use valctl_media::picture::Picture;

/// A difference of 32 levels shows as white.
pub const GAIN: u8 = 8;

pub fn open(path: &Path) -> Option<RgbaImage> {
    Picture::open(path).ok().map(|picture| picture.pixels)
}

pub fn has_alpha(picture: &RgbaImage) -> bool {
    picture.pixels().any(|pixel| pixel[3] < 255)
}

pub fn alpha(picture: &RgbaImage) -> DynamicImage {
    GrayImage::from_fn(picture.width(), picture.height(), |x, y| Luma([picture[(x, y)][3]])).into()
}

/// The largest difference of any channel, alpha included. When it is scaled down to `side`, each pixel shows the
/// largest of those that it covers, so that a small fault stays visible.
pub fn difference(a: &RgbaImage, b: &RgbaImage, side: u32) -> Option<DynamicImage> {
    if a.dimensions() != b.dimensions() {
        return None;
    }
    let (width, height) = a.dimensions();
    let factor = width.max(height).div_ceil(side);
    let mut map = GrayImage::new(width.div_ceil(factor), height.div_ceil(factor));
    for ((x, y, ours), theirs) in a.enumerate_pixels().zip(b.pixels()) {
        let gap = (0..4).map(|channel| ours[channel].abs_diff(theirs[channel])).max().unwrap_or(0);
        let shown = &mut map[(x / factor, y / factor)][0];
        *shown = gap.saturating_mul(GAIN).max(*shown);
    }
    Some(map.into())
}

/// Scales a picture down until neither side is longer than `side`.
pub fn shrunk(picture: DynamicImage, side: u32) -> DynamicImage {
    if picture.width().max(picture.height()) > side { picture.thumbnail(side, side) } else { picture }
}

/// The media type and the bytes. JPEG is used only where loss is allowed and there is no alpha to lose.
pub fn encode(picture: &DynamicImage, lossless: bool) -> (&'static str, Vec<u8>) {
    let mut bytes = Vec::new();
    let is_see_through = picture.as_rgba8().is_some_and(has_alpha);
    let has_unused_alpha = picture.as_rgba8().is_some() && !is_see_through;
    let flat = has_unused_alpha.then(|| DynamicImage::from(picture.to_rgb8()));
    let picture = flat.as_ref().unwrap_or(picture);
    let may_be_jpeg = !lossless && !is_see_through;
    if may_be_jpeg && picture.write_with_encoder(JpegEncoder::new_with_quality(&mut bytes, 85)).is_ok() {
        return ("image/jpeg", bytes);
    }
    bytes.clear();
    picture
        .write_to(&mut Cursor::new(&mut bytes), image::ImageFormat::Png)
        .expect("8-bit pixels can be written to memory");
    ("image/png", bytes)
}

pub fn on_checkerboard(picture: &RgbaImage) -> RgbaImage {
    let square = |x: u32, y: u32| if (x / 10 + y / 10).is_multiple_of(2) { [204, 204, 204, 255] } else { [255; 4] };
    let mut board = RgbaImage::from_fn(picture.width(), picture.height(), |x, y| square(x, y).into());
    imageops::overlay(&mut board, picture, 0, 0);
    board
}
