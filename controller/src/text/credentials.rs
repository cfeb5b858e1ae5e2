//! Tells a credential that was typed into a command, or printed in a log, by its name and its look.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

/// Of one value.
const MAX_BYTES: usize = 8192;

fn compiled(pattern: &str) -> Regex {
    Regex::new(pattern).expect("valid")
}

/// Such a name leaves no doubt, whatever its value.
static SURE_NAME: LazyLock<Regex> =
    LazyLock::new(|| compiled(r"(?i)(?:api[-_]?key|token|secret|passw(?:or)?d|authorization)$"));
/// Such a name may as well be that of a column, a file or a tokenizer.
static POSSIBLE_NAME: LazyLock<Regex> =
    LazyLock::new(|| compiled(r"(?i)(?:^|[-_])(?:key|token|secret|password|auth|credentials?|cookie)(?:$|[-_])"));
static OF_A_MODEL: LazyLock<Regex> =
    LazyLock::new(|| compiled(r"(?i)(?:^|[-_])(?:[be]os|first|max|min|pad|per|stop|unk)[-_]token"));
/// A name and its value, as a flag, a variable, a header or a field of JSON gives them.
static SETTING: LazyLock<Regex> = LazyLock::new(|| {
    compiled(
        r#"(?xi-u)
        (?<name> [\w-]* (?:key|token|secret|passw|auth|credential|cookie) [\w-]* )
        (?<sign> = | \\?["']\ ?:\ ? | \ ?[:=]\ | \ + )
        (?: \[? \\? (?<quote> ["'] ) )? (?: (?:bearer|basic|token)\ )?"#,
    )
});
/// These have no name.
static UNNAMED: LazyLock<Regex> =
    LazyLock::new(|| compiled(r#"(?i)\bbearer ([\w.~+/=-]{8,})|\s(?:-u|--user)[= ]([a-z][\w.-]*:[^\s'"]+)"#));

/// Long, one word, of letters and digits, and no path.
fn looks_random(value: &str) -> bool {
    let has = |wanted: fn(&u8) -> bool| value.as_bytes().iter().any(wanted);
    value.len() >= 12
        && has(u8::is_ascii_digit)
        && has(u8::is_ascii_alphabetic)
        && !has(u8::is_ascii_whitespace)
        && !value.starts_with(['/', '.', '~'])
}

pub fn is_credential(name: &str, value: &str) -> bool {
    !OF_A_MODEL.is_match(name) && (SURE_NAME.is_match(name) || (POSSIBLE_NAME.is_match(name) && looks_random(value)))
}

/// How many bytes at the start of `rest` are the value. Its `quote` may be one that closes the text around the name.
fn length_of_value(rest: &str, quote: Option<&str>) -> usize {
    match quote {
        Some(_) if rest.starts_with(char::is_whitespace) => 0,
        Some(quote) => {
            let end = rest.find(|c| quote.contains(c) || c == '\n').unwrap_or(rest.len());
            rest[..end].trim_end_matches('\\').len()
        }
        None if rest.starts_with('-') => 0,
        None => rest.find(|c: char| c.is_whitespace() || c == '"' || c == '\'').unwrap_or(rest.len()),
    }
}

/// Where the text has credentials, in order.
pub fn find(text: &str) -> Vec<Range<usize>> {
    let unnamed = UNNAMED.captures_iter(text).filter_map(|found| Some(found.get(1).or(found.get(2))?.range()));
    let mut places: Vec<Range<usize>> = unnamed.collect();
    for found in SETTING.captures_iter(text) {
        let (name, sign, start) = (&found["name"], &found["sign"], found.get_match().end());
        let rest = &text[start..text.floor_char_boundary(start + MAX_BYTES)];
        let value = &rest[..length_of_value(rest, found.name("quote").map(|quote| quote.as_str()))];
        let is_given = match sign.trim_end() {
            "" => name.starts_with('-'),
            // Prose has these too, as in "invalid token: expired".
            ":" | " :" | " =" => looks_random(value),
            _ => true,
        };
        if is_given && !value.is_empty() && is_credential(name, value) {
            places.push(start..start + value.len());
        }
    }
    places.sort_by_key(|place| place.start);
    places
}

pub fn masked(text: &str) -> String {
    let (mut masked, mut done) = (String::new(), 0);
    for place in find(text) {
        if place.start >= done {
            masked.extend([&text[done..place.start], "***"]);
        }
        done = done.max(place.end);
    }
    masked + &text[done..]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_credential_is_masked_however_it_is_given() {
        for form in [
            "serve --api-key @ --port 1",
            "serve --key=@",
            "serve --secret-key '@'",
            "AWS_SECRET_ACCESS_KEY=@ HF_TOKEN_READ=\"@\" serve",
            "the key DB_PASSWD=@",
            "curl -H 'X-API-Key: @' -H 'Authorization: Basic @' -H 'X: Bearer @'",
            r#"{"api_key": "@", "inner": "{\"hf_token\":\"@\"}"}"#,
            "Namespace(api_key=['@'], hf_token='@')",
        ] {
            assert_eq!(masked(&form.replace('@', "abcdef123456")), form.replace('@', "***"));
        }
        assert_eq!(masked("--password 'two words' -u joe:pw"), "--password '***' -u ***");
    }

    #[test]
    fn figures_settings_and_prose_stay() {
        for text in [
            "MS_PER_TOKEN=41.5 --max-token 4096 --max-tokens 5 --stop-token Paris eos_token='</s>'",
            "time-to-first-token 0.25, invalid token: expired, the secret ingredient",
            "--tokenizer org/llama-3-8b-instruct --key-column prompt --ssl-key /etc/keys/server1.pem",
            "--token --verbose, \"HF_TOKEN=\" \"next\"",
        ] {
            assert_eq!(masked(text), text);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn any_text_is_cut_at_whole_characters(text in r#"(--|token|key|bearer |[=: '"\\é\n]|a1b2c3d4e5f6){0,20}"#) {
            prop_assert!(find(&text).into_iter().all(|place| text.get(place).is_some_and(|value| !value.is_empty())));
            prop_assert_eq!(masked(&text) == text, find(&text).is_empty());
        }
    }
}
