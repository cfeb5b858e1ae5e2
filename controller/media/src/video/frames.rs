//! A video's frames, one at a time, as 8-bit Y, U and V planes.

use std::io::{BufRead, Read};
use std::path::Path;

use crate::Error;
use crate::ffmpeg::Ffmpeg;

/// ffmpeg keeps the file's own if that is among them, and otherwise converts to the nearest.
const PIXEL_FORMATS: &str = "format=yuv420p|yuvj420p|yuv422p|yuvj422p|yuv444p|yuvj444p";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub size: (u32, u32),
    /// `4:2:0`, `4:2:2` or `4:4:4`.
    pub chroma: &'static str,
    /// Whether black is 0 and not 16.
    pub full_range: bool,
}

impl Layout {
    /// From the first line of a YUV4MPEG2 stream.
    fn parse(header: &str) -> Option<Self> {
        let field = |name: &str| header.split_whitespace().skip(1).find_map(|field| field.strip_prefix(name));
        let side = |name| field(name)?.parse().ok().filter(|&side| side > 0);
        let chroma = match field("C")?.get(..3)? {
            "420" => "4:2:0",
            "422" => "4:2:2",
            "444" => "4:4:4",
            _ => return None,
        };
        Some(Layout { size: (side("W")?, side("H")?), chroma, full_range: field("XCOLORRANGE=") == Some("FULL") })
    }

    /// The width and height of each.
    pub fn planes(&self) -> [(usize, usize); 3] {
        let width = self.size.0 as usize;
        let height = self.size.1 as usize;
        let colour = match self.chroma {
            "4:2:0" => (width.div_ceil(2), height.div_ceil(2)),
            "4:2:2" => (width.div_ceil(2), height),
            _ => (width, height),
        };
        [(width, height), colour, colour]
    }

    pub fn samples(&self) -> usize {
        self.planes().iter().map(|(width, height)| width * height).sum()
    }
}

pub struct Frames {
    pub layout: Layout,
    ffmpeg: Ffmpeg,
    frame: Vec<u8>,
    count: u64,
}

fn line(ffmpeg: &mut Ffmpeg) -> String {
    let mut line = String::new();
    let _ = (&mut ffmpeg.output).take(1024).read_line(&mut line);
    line
}

fn no_frames() -> Error {
    Error::Undecodable("it has no frames".into())
}

impl Frames {
    pub fn open(path: &Path) -> Result<Self, Error> {
        // A rate given for the input replaces its timestamps, so that no frame is dropped or repeated to honour them.
        let output = ["-map", "0:V:0", "-vf", PIXEL_FORMATS, "-f", "yuv4mpegpipe"];
        let mut ffmpeg = Ffmpeg::decode(path, &["-r", "25"], &output)?;
        match Layout::parse(&line(&mut ffmpeg)) {
            Some(layout) => Ok(Frames { layout, ffmpeg, frame: vec![0; layout.samples()], count: 0 }),
            None => ffmpeg.finish().and(Err(no_frames())),
        }
    }

    /// `None` at the end, or where decoding broke off; [`Frames::finish`] tells which.
    pub fn next_frame(&mut self) -> Option<&[u8]> {
        line(&mut self.ffmpeg).strip_prefix("FRAME")?;
        self.ffmpeg.output.read_exact(&mut self.frame).ok()?;
        self.count += 1;
        Some(&self.frame)
    }

    /// The number of frames, those not yet read included.
    pub fn finish(mut self) -> Result<u64, Error> {
        while self.next_frame().is_some() {}
        self.ffmpeg.finish()?;
        if self.count == 0 { Err(no_frames()) } else { Ok(self.count) }
    }
}
