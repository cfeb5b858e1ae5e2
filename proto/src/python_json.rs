//! JSON as Python writes it, with `NaN`, `Infinity` and `-Infinity` for numbers that JSON cannot hold.

use std::borrow::Cow;

const NOT_FINITE: [&[u8]; 3] = [b"NaN", b"Infinity", b"-Infinity"];

/// The text with `null` in place of each number that is not finite. Strings stay as they are.
pub fn with_nulls(text: &[u8]) -> Cow<'_, [u8]> {
    // Most texts have none, and these two searches are fast.
    if !text.contains(&b'N') && !text.contains(&b'I') {
        return Cow::Borrowed(text);
    }
    let mut fixed = Vec::new();
    let mut copied = 0;
    let mut is_in_string = false;
    let mut at = 0;
    while at < text.len() {
        match text[at] {
            b'"' => is_in_string = !is_in_string,
            b'\\' if is_in_string => at += 1,
            b'N' | b'I' | b'-' if !is_in_string => {
                if let Some(word) = NOT_FINITE.iter().find(|word| text[at..].starts_with(word)) {
                    fixed.extend(&text[copied..at]);
                    fixed.extend(b"null");
                    at += word.len();
                    copied = at;
                    continue;
                }
            }
            _ => {}
        }
        at += 1;
    }
    if fixed.is_empty() {
        return Cow::Borrowed(text);
    }
    fixed.extend(&text[copied..]);
    Cow::Owned(fixed)
}

#[cfg(test)]
mod tests {
    use super::with_nulls;

    #[test]
    fn numbers_that_are_not_finite_become_null_and_strings_stay() {
        let fixed = with_nulls(br#"[NaN, -1, "ANaN\"NaN\\", -Infinity, Infinity]"#);
        assert_eq!(*fixed, *br#"[null, -1, "ANaN\"NaN\\", null, null]"#);
    }
}
