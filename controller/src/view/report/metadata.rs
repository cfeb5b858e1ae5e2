//! Takes the metadata out of pictures, sound and video, and leaves what is seen and heard as it is.
//!
//! Servers write their whole request and settings there, perhaps compressed, so none of it can be vouched for. Where a
//! file is damaged, its rest is kept, so that it is still judged as damaged.

/// The chunks that change how a picture looks. The critical ones, which begin with a capital, stay too.
const PNG_KEPT: [&[u8]; 10] =
    [b"tRNS", b"gAMA", b"cHRM", b"sRGB", b"iCCP", b"cICP", b"sBIT", b"acTL", b"fcTL", b"fdAT"];
/// JFIF, the colour profile and Adobe's colour transform.
const JPEG_KEPT: [u8; 3] = [0xe0, 0xe2, 0xee];

pub fn stripped(mut bytes: Vec<u8>) -> Vec<u8> {
    match bytes.as_slice() {
        [0x89, b'P', b'N', b'G', _, _, _, _, ..] => return png(&bytes),
        [0xff, 0xd8, ..] => return jpeg(&bytes),
        [b'R', b'I', b'F', b'F', ..] => riff(&mut bytes),
        [b'f', b'L', b'a', b'C', ..] => flac(&mut bytes),
        [_, _, _, _, b'f', b't', b'y', b'p', ..] => mp4(&mut bytes, 0),
        _ => {}
    }
    bytes
}

fn big_endian(bytes: &[u8]) -> usize {
    bytes.iter().fold(0, |number, &byte| (number << 8) | usize::from(byte))
}

fn png(bytes: &[u8]) -> Vec<u8> {
    let mut kept = bytes[..8].to_vec();
    let mut rest = &bytes[8..];
    while rest.len() >= 12 {
        let (chunk, after) = rest.split_at((12 + big_endian(&rest[..4])).min(rest.len()));
        let name = &chunk[4..8];
        if !name[0].is_ascii_lowercase() || PNG_KEPT.contains(&name) {
            kept.extend(chunk);
        }
        rest = if name == b"IEND" { &[] } else { after };
    }
    [&kept, rest].concat()
}

fn jpeg(bytes: &[u8]) -> Vec<u8> {
    const START_OF_SCAN: u8 = 0xda;
    let mut kept = bytes[..2].to_vec();
    let mut rest = &bytes[2..];
    while let [0xff, marker, high, low, ..] = *rest
        && marker != START_OF_SCAN
    {
        let (segment, after) = rest.split_at((2 + big_endian(&[high, low])).min(rest.len()));
        if !matches!(marker, 0xe0..=0xef | 0xfe) || JPEG_KEPT.contains(&marker) {
            kept.extend(segment);
        }
        rest = after;
    }
    [&kept, rest].concat()
}

/// Blanks the metadata of WebP and WAV. As in FLAC and MP4, it cannot be cut out, since other parts count the bytes.
fn riff(bytes: &mut [u8]) {
    let mut start = 12;
    while let Some(&[a, b, c, d]) = bytes.get(start + 4..start + 8) {
        let size = u32::from_le_bytes([a, b, c, d]) as usize;
        let end = (start + 8 + size + size % 2).min(bytes.len());
        match &mut bytes[start..end] {
            // The header says whether there is EXIF or XMP.
            [b'V', b'P', b'8', b'X', _, _, _, _, flags, ..] => *flags &= !0b1100,
            chunk @ ([b'E', b'X', b'I', b'F', ..]
            | [b'X', b'M', b'P', b' ', ..]
            | [b'i' | b'I', b'd' | b'D', b'3', b' ', ..]
            | [b'L', b'I', b'S', b'T', _, _, _, _, b'I', b'N', b'F', b'O', ..]) => {
                chunk[..4].copy_from_slice(b"JUNK");
                chunk[8..].fill(0);
            }
            _ => {}
        }
        start = end;
    }
}

fn flac(bytes: &mut [u8]) {
    const IS_LAST: u8 = 0x80;
    const PADDING: u8 = 1;
    const COMMENTS: u8 = 4;
    let mut start = 4;
    while let Some(&[kind, a, b, c]) = bytes.get(start..start + 4) {
        let end = (start + 4 + big_endian(&[a, b, c])).min(bytes.len());
        if kind & !IS_LAST == COMMENTS {
            bytes[start] = (kind & IS_LAST) | PADDING;
            bytes[start + 4..end].fill(0);
        }
        start = if kind & IS_LAST == 0 { end } else { bytes.len() };
    }
}

fn mp4(mut rest: &mut [u8], depth: usize) {
    while rest.len() >= 16 {
        let size = match big_endian(&rest[..4]) {
            1 => big_endian(&rest[8..16]),
            size => size,
        };
        if size < 8 || size > rest.len() {
            return;
        }
        let (atom, after) = rest.split_at_mut(size);
        let (head, body) = atom.split_at_mut(8);
        match &head[4..] {
            b"moov" | b"trak" if depth < 2 => mp4(body, depth + 1),
            b"udta" | b"meta" if depth > 0 => {
                head[4..].copy_from_slice(b"free");
                body.fill(0);
            }
            _ => {}
        }
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use image::{ImageFormat, RgbImage};
    use proptest::prelude::*;

    use super::*;

    const NOTE: &[u8; 8] = b"a-secret";

    fn has_the_note(bytes: &[u8]) -> bool {
        memchr::memmem::find(bytes, NOTE).is_some()
    }

    #[test]
    fn a_picture_loses_its_metadata_and_keeps_its_pixels() {
        let picture = RgbImage::from_fn(9, 7, |x, y| [x as u8 * 20, y as u8 * 30, 7].into());
        for format in [ImageFormat::Png, ImageFormat::Jpeg, ImageFormat::WebP] {
            let mut plain = Vec::new();
            picture.write_to(&mut Cursor::new(&mut plain), format).unwrap();
            let tagged = match format {
                ImageFormat::Png => [&plain[..33], b"\0\0\0\x08tEXt", NOTE, b"1234", &plain[33..], NOTE].concat(),
                ImageFormat::Jpeg => [&plain[..2], b"\xff\xfe\0\x0a", NOTE, &plain[2..]].concat(),
                _ => [&plain[..], b"EXIF\x08\0\0\0", NOTE].concat(),
            };
            let clean = stripped(tagged);
            assert!(!has_the_note(&clean), "{format:?}");
            assert_eq!(image::load_from_memory(&clean).unwrap(), image::load_from_memory(&plain).unwrap());
            assert_eq!(stripped(plain.clone()), plain);
        }
    }

    #[test]
    fn sound_and_video_lose_their_tags_and_keep_their_length() {
        for head in [&b"fLaC\x84\0\0\x08"[..], b"\0\0\0\x08ftyp\0\0\0\x18moov\0\0\0\x10udta"] {
            let clean = stripped([head, NOTE].concat());
            assert!(!has_the_note(&clean) && clean.len() == head.len() + NOTE.len());
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn a_damaged_file_never_grows(
            head in prop::sample::select(vec![&b"\x89PNG"[..], b"\xff\xd8\xff", b"RIFF", b"fLaC", b"\0\0\0\x08ftyp"]),
            rest in prop::collection::vec(prop_oneof![Just(0u8), Just(1), Just(4), Just(0xff), any::<u8>()], 0..60),
        ) {
            prop_assert!(stripped([head, &rest].concat()).len() <= head.len() + rest.len());
        }
    }
}
