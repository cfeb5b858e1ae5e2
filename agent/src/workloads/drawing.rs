//! The picture that a conformance test sends: a coloured disc on white.

use anyhow::Result;

/// A multiple of the patches and latent grids of common models.
const SIDE: u32 = 256;
const RADIUS: u32 = 104;

/// As a PNG file.
pub fn disc(colour: [u8; 3]) -> Result<Vec<u8>> {
    let mut pixels = Vec::new();
    for y in 0..SIDE {
        for x in 0..SIDE {
            let is_inside = x.abs_diff(SIDE / 2).pow(2) + y.abs_diff(SIDE / 2).pow(2) < RADIUS.pow(2);
            pixels.extend(if is_inside { colour } else { [255; 3] });
        }
    }
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, SIDE, SIDE);
    encoder.set_color(png::ColorType::Rgb);
    encoder.write_header()?.write_image_data(&pixels)?;
    Ok(file)
}
