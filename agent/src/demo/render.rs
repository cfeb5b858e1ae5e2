//! The demo's scene: lit balls under a sky. Intermediate values are rounded as a narrower float would round them.

use sha2::{Digest, Sha256};

#[derive(Clone, Copy, Debug)]
pub enum Precision {
    Fp32,
    Bf16,
    Fp8,
}

impl Precision {
    fn round(self, value: f32) -> f32 {
        let dropped_bits = match self {
            Precision::Fp32 => return value,
            Precision::Bf16 => 16,
            Precision::Fp8 => 20,
        };
        f32::from_bits((value.to_bits() + (1 << (dropped_bits - 1))) >> dropped_bits << dropped_bits)
    }
}

struct Ball {
    x: f32,
    y: f32,
    radius: f32,
    colour: [f32; 3],
}

pub fn picture(
    prompt: &str,
    seed: i64,
    width: u32,
    height: u32,
    precision: Precision,
) -> Result<Vec<u8>, png::EncodingError> {
    let digest = Sha256::new_with_prefix(prompt).chain_update(seed.to_le_bytes()).finalize();
    let mut rng = fastrand::Rng::with_seed(digest.iter().fold(0, |seed, &byte| seed << 8 | u64::from(byte)));
    let mut between = |low: f32, high: f32| low + (high - low) * rng.f32();
    let sky = [between(0.2, 0.5), between(0.4, 0.7), between(0.6, 0.95)];
    let mut balls: Vec<Ball> = (0..7)
        .map(|_| Ball {
            x: between(0.1, 0.9),
            y: between(0.3, 0.85),
            radius: between(0.07, 0.2),
            colour: [(); 3].map(|()| between(0.15, 1.0)),
        })
        .collect();
    balls.sort_by(|a, b| b.y.total_cmp(&a.y));

    let mut pixels = Vec::with_capacity((width * height * 3) as usize);
    for (row, column) in (0..height).flat_map(|row| (0..width).map(move |column| (row, column))) {
        let x = column as f32 / width as f32;
        let y = row as f32 / height as f32;
        let lit = |ball: &Ball| {
            let nx = precision.round((x - ball.x) / ball.radius);
            let ny = precision.round((y - ball.y) / ball.radius);
            let depth = 1.0 - nx * nx - ny * ny;
            (depth > 0.0).then(|| {
                (ball.colour, 0.2 + 0.8 * (0.7 * precision.round(depth.sqrt()) - 0.5 * nx - 0.5 * ny).max(0.0))
            })
        };
        let (colour, light) = balls.iter().find_map(lit).unwrap_or((sky, 1.0 - 0.6 * precision.round(y)));
        pixels.extend(colour.map(|channel| (precision.round(channel * precision.round(light)) * 255.0).round() as u8));
    }

    let mut png = Vec::new();
    let mut encoder = png::Encoder::new(&mut png, width, height);
    encoder.set_color(png::ColorType::Rgb);
    encoder.set_compression(png::Compression::Fast);
    encoder.write_header()?.write_image_data(&pixels)?;
    Ok(png)
}
