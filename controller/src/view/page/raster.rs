//! The two PNGs that go with a comment: a chart, and a contact sheet.

use std::convert::Infallible;
use std::path::Path;

use embedded_graphics::mono_font::MonoTextStyle;
use embedded_graphics::mono_font::iso_8859_1::FONT_7X13;
use embedded_graphics::pixelcolor::Rgb888;
use embedded_graphics::prelude::*;
use embedded_graphics::primitives::{Circle, Line, PrimitiveStyle, Rectangle};
use embedded_graphics::text::{Alignment, Text};
use image::{RgbaImage, imageops};
use rayon::prelude::*;

use super::chart::{Cross, Drawn, DrawnSpan, Mark, Phase};
use super::pictures;

const INK: [u8; 3] = [30, 30, 30];
const RED: [u8; 3] = [200, 30, 30];
const PALE: [u8; 3] = [225, 225, 225];
const GLYPH: f64 = 7.0;
const THUMBNAIL: u32 = 256;
const CAPTION_CHARS: usize = 250;

struct Canvas(RgbaImage);

impl OriginDimensions for Canvas {
    fn size(&self) -> Size {
        self.0.dimensions().into()
    }
}

impl DrawTarget for Canvas {
    type Color = Rgb888;
    type Error = Infallible;

    fn draw_iter<I: IntoIterator<Item = Pixel<Rgb888>>>(&mut self, pixels: I) -> Result<(), Infallible> {
        for Pixel(at, colour) in pixels {
            if let Some(pixel) = self.0.get_pixel_mut_checked(at.x as u32, at.y as u32) {
                *pixel = [colour.r(), colour.g(), colour.b(), 255].into();
            }
        }
        Ok(())
    }
}

fn point([x, y]: [f64; 2]) -> Point {
    Point::new(x.round() as i32, y.round() as i32)
}

fn ink([red, green, blue]: [u8; 3]) -> Rgb888 {
    Rgb888::new(red, green, blue)
}

impl Canvas {
    fn new(width: u32, height: u32) -> Self {
        Canvas(RgbaImage::from_pixel(width, height, [255; 4].into()))
    }

    fn line(&mut self, from: [f64; 2], to: [f64; 2], colour: [u8; 3], width: u32) {
        let Ok(()) =
            Line::new(point(from), point(to)).into_styled(PrimitiveStyle::with_stroke(ink(colour), width)).draw(self);
    }

    fn bar(&mut self, corner: [f64; 2], width: f64, colour: [u8; 3]) {
        let Ok(()) = self.fill_solid(&Rectangle::new(point(corner), Size::new(width as u32, 12)), ink(colour));
    }

    fn text(&mut self, text: &str, at: [f64; 2], colour: [u8; 3], alignment: Alignment) {
        let Ok(_) = Text::with_alignment(
            &text.replace('…', "."),
            point(at),
            MonoTextStyle::new(&FONT_7X13, ink(colour)),
            alignment,
        )
        .draw(self);
    }

    fn png(self) -> Vec<u8> {
        let (_, bytes) = pictures::encode(&self.0.into(), true);
        bytes
    }
}

fn shade(phase: Phase, colour: [u8; 3]) -> [u8; 3] {
    match phase {
        Phase::Loading => [200, 200, 200],
        Phase::Warmup => colour.map(|level| level / 2 + 127),
        Phase::Request => colour,
        Phase::Failed => INK,
        Phase::Oom => RED,
    }
}

pub fn chart(chart: &Drawn) -> Vec<u8> {
    const HEAD: u32 = 24;
    let Drawn { left, right, bottom, .. } = *chart;
    // A line with a lane has its readout there.
    let footnotes = Vec::from_iter(chart.lines.iter().filter(|line| line.lane.is_none() && !line.readout.is_empty()));
    let mut plot = Canvas::new(chart.width as u32, chart.height as u32 + 8 + 16 * footnotes.len() as u32);
    for (row, line) in (1..).zip(footnotes) {
        let text = format!("{}: {}", line.short_name, line.readout);
        plot.text(&text, [left, chart.height + 16.0 * f64::from(row)], line.colour, Alignment::Left);
    }
    for Mark { at: y, label } in &chart.y_ticks {
        plot.line([left, *y], [right, *y], PALE, 1);
        plot.text(label, [left - 6.0, y + 4.0], INK, Alignment::Right);
    }
    for Mark { at: x, label } in &chart.x_ticks {
        plot.text(label, [*x, bottom + 16.0], INK, Alignment::Center);
    }
    plot.text(&chart.x_label, [(left + right) / 2.0, bottom + 34.0], INK, Alignment::Center);
    for Mark { at: y, label } in &chart.rules {
        for x in (left as u32..right as u32).step_by(10) {
            plot.line([x.into(), *y], [f64::from(x + 5), *y], RED, 1);
        }
        plot.text(label, [left + 4.0, y - 4.0], RED, Alignment::Left);
    }
    for line in &chart.lines {
        for pair in line.points.windows(2) {
            plot.line(pair[0], pair[1], line.colour, 2);
        }
        for ([x, y], label) in line.points.iter().zip(&line.labels) {
            let Ok(()) = Circle::with_center(point([*x, *y]), 8)
                .into_styled(PrimitiveStyle::with_fill(ink(line.colour)))
                .draw(&mut plot);
            plot.text(label, [x - 7.0, y - 4.0], INK, Alignment::Right);
        }
        for Cross { at: [x, y], label } in &line.crosses {
            plot.line([x - 4.0, y - 4.0], [x + 4.0, y + 4.0], line.colour, 2);
            plot.line([x - 4.0, y + 4.0], [x + 4.0, y - 4.0], line.colour, 2);
            plot.text(label, [x - 7.0, y - 4.0], RED, Alignment::Right);
        }
        let Some(top) = line.lane else { continue };
        plot.text(&format!("{}  {}", line.name, line.readout), [left, top - 4.0], line.colour, Alignment::Left);
        for DrawnSpan { phase, left: x, width, .. } in &line.spans {
            plot.bar([*x, top], if *phase == Phase::Oom { width.max(6.0) } else { *width }, shade(*phase, line.colour));
        }
    }
    let mut canvas = Canvas::new(plot.0.width(), plot.0.height() + HEAD);
    imageops::replace(&mut canvas.0, &plot.0, 0, HEAD.into());
    canvas.text(&chart.title, [left, 16.0], INK, Alignment::Left);
    let phases = [
        (Phase::Oom, "out of memory"),
        (Phase::Failed, "failed"),
        (Phase::Request, "request"),
        (Phase::Warmup, "warm-up"),
        (Phase::Loading, "loading"),
    ];
    let legend: Vec<(&str, [u8; 3])> = if chart.dotted {
        chart.lines.iter().rev().map(|line| (line.short_name.as_str(), line.colour)).collect()
    } else {
        phases.map(|(phase, name)| (name, shade(phase, super::chart::COLOURS[0]))).into()
    };
    let mut x = right;
    for (name, colour) in legend {
        canvas.text(name, [x, 16.0], INK, Alignment::Right);
        x -= GLYPH * name.chars().count() as f64 + 32.0;
        canvas.bar([x + 16.0, 6.0], 12.0, colour);
    }
    canvas.png()
}

/// A picture on the contact sheet.
pub struct Tile<'a> {
    pub path: &'a Path,
    pub caption: String,
    pub flawed: bool,
}

fn thumbnail(path: &Path) -> Option<RgbaImage> {
    let picture = image::DynamicImage::from(pictures::open(path)?);
    Some(picture.resize(THUMBNAIL, THUMBNAIL, imageops::Triangle).to_rgba8())
}

/// A caption in lines as wide as a thumbnail. A long name is broken and not cut, since its end tells it from the next.
fn caption_lines(caption: &str) -> Vec<String> {
    let caption = crate::text::both_ends(caption, CAPTION_CHARS);
    textwrap::wrap(&caption, (f64::from(THUMBNAIL) / GLYPH) as usize).into_iter().map(String::from).collect()
}

/// Draws each picture on a checkerboard, so that transparency shows.
pub fn contact_sheet(tiles: &[Tile]) -> Option<Vec<u8>> {
    let shown: Vec<(&Tile, RgbaImage)> =
        tiles.par_iter().filter_map(|tile| Some((tile, thumbnail(tile.path)?))).collect();
    if shown.is_empty() {
        return None;
    }
    let columns = shown.len().min(4) as u32;
    let cell_width = THUMBNAIL + 12;
    let most_lines = shown.iter().map(|(tile, _)| caption_lines(&tile.caption).len()).max().unwrap_or(1);
    let cell_height = THUMBNAIL + 12 + 14 * most_lines as u32;
    let mut canvas = Canvas::new(columns * cell_width + 12, (shown.len() as u32).div_ceil(columns) * cell_height + 12);
    for (index, (Tile { caption, flawed, .. }, picture)) in (0..).zip(shown) {
        let x = 12 + index % columns * cell_width;
        let y = 12 + index / columns * cell_height;
        imageops::replace(
            &mut canvas.0,
            &pictures::on_checkerboard(&picture),
            x.into(),
            (y + THUMBNAIL - picture.height()).into(),
        );
        for (row, line) in (1..).zip(caption_lines(caption)) {
            canvas.text(
                &line,
                [x.into(), (y + THUMBNAIL + 14 * row).into()],
                if *flawed { RED } else { INK },
                Alignment::Left,
            );
        }
    }
    Some(canvas.png())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_caption_keeps_the_end_that_tells_it_from_the_next() {
        for length in [10, 100, 1000] {
            let lines = caption_lines(&format!("{}-fp8", "x".repeat(length)));
            assert!(lines.concat().ends_with("x-fp8"), "{lines:?}");
            assert!(lines.iter().all(|line| line.chars().count() as f64 * GLYPH <= f64::from(THUMBNAIL)), "{lines:?}");
        }
    }
}
