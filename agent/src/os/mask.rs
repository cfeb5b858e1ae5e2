//! Replaces secrets in a stream, wherever its chunks happen to end.

use memchr::memmem;
use valctl_proto::secret::{MASK, spellings};

#[derive(Clone, Default)]
pub struct Masker {
    secrets: Vec<Vec<u8>>,
    /// The end of the stream so far, where it may be the start of a secret.
    held: Vec<u8>,
}

impl Masker {
    pub fn new<'a>(values: impl IntoIterator<Item = &'a String>) -> Self {
        let secrets = values.into_iter().flat_map(|value| spellings(value)).map(String::into_bytes).collect();
        Masker { secrets, held: Vec::new() }
    }

    /// Appends to `out` all of the stream that can no longer turn out to be a secret.
    pub fn feed(&mut self, chunk: &[u8], out: &mut Vec<u8>) {
        self.held.extend(chunk);
        self.release(out, false);
    }

    pub fn finish(&mut self, out: &mut Vec<u8>) {
        self.release(out, true);
    }

    /// As [`Self::text`], without a copy of a text that holds no secret.
    pub fn owned(&self, text: String) -> String {
        let holds_one = self.secrets.iter().any(|secret| memmem::find(text.as_bytes(), secret).is_some());
        if holds_one { self.text(&text) } else { text }
    }

    pub fn text(&self, text: &str) -> String {
        let mut masker = Masker { held: text.into(), ..self.clone() };
        let mut out = Vec::new();
        masker.finish(&mut out);
        String::from_utf8_lossy(&out).into_owned()
    }

    fn release(&mut self, out: &mut Vec<u8>, last: bool) {
        let held = &self.held;
        let spans_of =
            |secret: &Vec<u8>| memmem::find_iter(held, secret).map(|at| (at, at + secret.len())).collect::<Vec<_>>();
        let mut spans: Vec<(usize, usize)> = self.secrets.iter().flat_map(spans_of).collect();
        spans.sort_unstable();

        let longest = self.secrets.iter().map(Vec::len).max().unwrap_or(0);
        let unfinished =
            |&at: &usize| self.secrets.iter().any(|s| s.len() > held.len() - at && s.starts_with(&held[at..]));
        let undecided = (held.len().saturating_sub(longest)..held.len()).find(unfinished);
        let mut safe = if last { held.len() } else { undecided.unwrap_or(held.len()) };
        // A secret that reaches into the undecided end waits with it.
        for &(start, end) in spans.iter().rev() {
            if start < safe && safe < end {
                safe = start;
            }
        }

        let mut copied = 0;
        for &(start, end) in spans.iter().filter(|(start, _)| *start < safe) {
            if start >= copied {
                out.extend(&held[copied..start]);
                out.extend(MASK.as_bytes());
            }
            copied = copied.max(end);
        }
        out.extend(&held[copied..safe.max(copied)]);
        self.held.drain(..safe.max(copied));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(3000))]

        #[test]
        fn the_masked_stream_is_the_same_at_any_split_and_holds_no_secret(chunks in prop::collection::vec("[abc\"]{1,7}", 0..15)) {
            let secrets = ["abca", "abcabb", "cc\"b"].map(String::from);
            let mut masker = Masker::new(&secrets);
            let mut out = Vec::new();
            for chunk in &chunks {
                masker.feed(chunk.as_bytes(), &mut out);
            }
            masker.finish(&mut out);
            let out = String::from_utf8(out).unwrap();
            prop_assert_eq!(&out, &Masker::new(&secrets).text(&chunks.concat()));
            prop_assert!(secrets.iter().all(|secret| !out.contains(secret)));
        }
    }

    #[test]
    fn a_secret_is_masked_without_the_white_space_around_it_and_line_by_line() {
        let masker = Masker::new(&[" hf_token\r\n".to_owned(), "{\n  first-line\n  second-line\n}".to_owned()]);
        assert_eq!(masker.text("key 'hf_token' {\r\n first-line\r\n second-line }"), "key '***' {\r\n ***\r\n *** }");
    }

    #[test]
    fn a_secret_is_masked_as_an_unquoted_echo_prints_it() {
        assert_eq!(Masker::new(&["abc  \tdef\nghi".to_owned()]).text("key abc def ghi."), "key ***.");
    }

    #[test]
    fn text_that_cannot_begin_a_secret_is_not_delayed() {
        let mut masker = Masker::new(&["hf_token".to_owned()]);
        let mut out = Vec::new();
        masker.feed(b"loading 40%\rkey hf_to", &mut out);
        assert_eq!(out, b"loading 40%\rkey ");
        masker.feed(b"ken\n", &mut out);
        assert_eq!(out, b"loading 40%\rkey ***\n");
    }
}
