//! Finds credentials in a command or a log: those that [`is_credential`] tells by their name, and those of a known look.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use valctl_proto::secret::{MARKER_START, MASK, is_credential, is_distinctive, is_path};

use super::regex;

/// The longest value that is looked at.
const MAX_BYTES: usize = 8192;

/// A name and the way to its value, as a flag, a variable, a header, a query or a field of JSON gives them.
static SETTING: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r#"(?xi-u)
        (?<name> [\w-]* (?:key|token|secret|pass|pwd|auth|credential|cookie|sig|hft|_pat|webhook) [\w-]* )
        (?<sign> = | :- | \\?["'] (?: \ ?: | \]\ ?= ) \ ? | \ ?[:=]\ | : | \ + (?:\\\n\ *)? )
        (?: (?: ["']? \[ )? \\? (?<quote> ["'] ) )? (?: (?:bearer|basic|token)\ )?"#,
    )
});
static SCHEME: LazyLock<Regex> = LazyLock::new(|| regex(r"(?i)^\s*(?:(?:bearer|basic|token) +)?"));
/// The keys of well-known services. One also begins after a colour's code, or after what JSON or a URL has escaped.
static KEY: LazyLock<regex::bytes::Regex> = LazyLock::new(|| {
    let pattern = r"(?x-u) (?: ^ | [^A-Za-z0-9] | \[[0-9;]*m | \\[nrt] | %[0-9A-F]{2} )
        ( (?:hf|gh[pousr])_[A-Za-z0-9]{16,} | (?:sk-|glpat-|nvapi-|xox[abp]-|github_pat_) [\w-]*[A-Za-z0-9]{16}[\w-]*
        | (?i: AKIA[A-Z0-9]{16} | eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,} ) )";
    regex::bytes::Regex::new(pattern).expect("valid")
});
/// A bearer token, the password or the token of a login or in a URL, and the path of a webhook.
static UNNAMED: LazyLock<[Regex; 6]> = LazyLock::new(|| {
    let patterns = [
        r"(?i)(?-u:\b)bearer ([\w.~+/=-]{8,})",
        r#"(?x) (?-u:\b) (?: curl\ [^\n]*?(?:-u|--user)[=\ ]['"]?[\w.-]+: | login\ (?:[^\n;|&]*?\ )?-p[=\ ]['"]? )
            ( [^\s'"]* [^\s'";,)] )"#,
        r#"(?x) (?: \ login\ | \ (?:-u|--user)[=\ ]['"]?[\w.-]+: ) ( [A-Za-z0-9]{16,} ) (?: [\s'";] | $ )"#,
        r"https?://([A-Za-z0-9]{16,})@",
        r"://[^/\s:@]*:([^/\s@]+)@",
        r#"(?x) https?:// (?: hooks\.[\w.-]+/\w+/ | [^\s'"]*?/(?:web)?hooks?\w*/ | api\.telegram\.org/ )
            ( [\w/:@-]{3,} \d [\w/:@-]{3,} )"#,
    ];
    patterns.map(regex)
});

/// A random key may begin with a dash too, but a flag with only one is short.
fn is_a_flag(word: &str) -> bool {
    word.starts_with("--") || (word.starts_with('-') && word.len() < 16)
}

/// How many bytes at the start of `rest` are the value. Its `quote` may be one that closes the text around the name.
fn length_of_value(rest: &str, quote: Option<&str>, other_ends: &str) -> usize {
    let until = |is_end: &dyn Fn(char) -> bool| &rest[..rest.find(is_end).unwrap_or(rest.len())];
    match quote {
        Some(_) if rest.starts_with(char::is_whitespace) => 0,
        Some(quote) => until(&|c| quote.contains(c) || c == '\n').trim_end_matches('\\').len(),
        None if is_a_flag(until(&char::is_whitespace)) => 0,
        None => {
            let word = until(&|c| c.is_whitespace() || "\"'\x1b".contains(c) || other_ends.contains(c));
            word.trim_end_matches([';', ',', ')', '\\']).len()
        }
    }
}

/// Each name that may be a credential's, with the place of its value.
pub fn settings(text: &str) -> Vec<(&str, Range<usize>)> {
    static NEXT_WORD: LazyLock<Regex> = LazyLock::new(|| regex(r#"^['"]? +['"]?(\w[\w+=.-]{5,})(?:['"\s]|$)"#));
    let mut settings = Vec::new();
    for found in SETTING.captures_iter(text) {
        let name = found.name("name").expect("the group always matches");
        let start = found.get_match().end();
        let sign = found["sign"].trim_end_matches([' ', '\\', '\n']);
        let is_in_a_query = text[..name.start()].ends_with(['?', '&', ';']);
        let other_ends = match sign {
            ":-" => "}",
            _ if is_in_a_query => "&;",
            _ => "",
        };
        let rest = &text[start..text.floor_char_boundary(start + MAX_BYTES)];
        let mut end = start + length_of_value(rest, found.name("quote").map(|quote| quote.as_str()), other_ends);
        let is_a_header = text[..name.start()].trim_end_matches([' ', '\'', '"']).ends_with("-H");
        let name = name.as_str();
        let is_given = match sign {
            // An image's tag and a host's port follow a bare colon too.
            ":" if &found["sign"] == ":" => is_a_header,
            "" => name.starts_with('-'),
            // Prose has these too, as in "invalid token: expired".
            ":" | " :" | " =" => is_distinctive(&text[start..end]) || rest.starts_with("{{"),
            _ => true,
        };
        if !is_given || end == start {
            continue;
        }
        settings.push((name, start..end));
        // vLLM takes several keys after one flag.
        while ["--api-key", "--api-keys"].contains(&name)
            && let Some(word) = NEXT_WORD.captures(&text[end..]).and_then(|found| found.get(1))
            && !is_path(word.as_str())
        {
            settings.push((name, end + word.start()..end + word.end()));
            end += word.end();
        }
    }
    settings
}

/// Where there are keys of well-known services, in order.
pub fn keys(bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
    KEY.captures_iter(bytes).filter_map(|found| Some(found.get(1)?.range()))
}

/// Where the text has credentials, in order and without overlaps.
pub fn find(text: &str) -> Vec<Range<usize>> {
    let mut places = Vec::from_iter(keys(text.as_bytes()));
    for found in UNNAMED.iter().flat_map(|pattern| pattern.captures_iter(text)) {
        places
            .extend(found.get(1).filter(|value| is_credential("password", value.as_str())).map(|value| value.range()));
    }
    for (name, place) in settings(text) {
        if is_credential(name, &text[place.clone()]) {
            places.push(place);
        }
    }
    places.sort_by_key(|place| place.start);
    places.dedup_by(|later, earlier| {
        let overlaps = later.start < earlier.end;
        if overlaps {
            earlier.end = earlier.end.max(later.end);
        }
        overlaps
    });
    places
}

/// As [`find`], for the value of a variable, a header or a field. A scheme such as `Bearer` is no part of a key.
pub fn find_in_value(name: &str, value: &str) -> Vec<Range<usize>> {
    let start = SCHEME.find(value).map_or(0, |scheme| scheme.end());
    let key = value[start..].trim_end();
    if is_credential(name, key) { std::iter::once(start..start + key.len()).collect() } else { find(value) }
}

/// As [`find`], for each word of a command.
pub fn find_in_words(words: &[&str]) -> Vec<Vec<Range<usize>>> {
    let places = find(&words.join(" "));
    let mut found = Vec::new();
    let mut start = 0;
    for (index, word) in words.iter().enumerate() {
        let end = start + word.len();
        let flag = if index > 0 && words[index - 1].starts_with('-') { words[index - 1] } else { "" };
        if !flag.contains('=') && !word.starts_with('-') && is_credential(flag, word) {
            found.push(find_in_value(flag, word));
        } else {
            let own = places.iter().filter(|place| (start..end).contains(&place.start));
            found.push(own.map(|place| place.start - start..place.end.min(end) - start).collect());
        }
        start = end + 1;
    }
    found
}

/// The text with each of these places replaced by what `stand_in` gives for its content.
pub fn replace(text: &str, places: &[Range<usize>], mut stand_in: impl FnMut(&str) -> String) -> String {
    let mut replaced = String::new();
    let mut done = 0;
    for place in places {
        replaced += &text[done..place.start];
        replaced += &stand_in(&text[place.clone()]);
        done = place.end;
    }
    replaced + &text[done..]
}

/// The text with a mask for each credential that it shows to be one.
pub fn masked(text: &str) -> String {
    replace(text, &find(text), |_| MASK.to_owned())
}

/// A marker that replaces a secret in a stored plan. Its group is the variable that can give the value.
pub static MARKER: LazyLock<Regex> = LazyLock::new(|| regex(&format!(r"{}(\w+)%", regex::escape(MARKER_START))));

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_credential_is_masked_however_it_is_given() {
        for form in [
            "serve --api-key # # --port 1 -hft #",
            "serve --key=# --secret-key '#' --hf-token \\\n  #",
            "AWS_SECRET_ACCESS_KEY=# HF_TOKEN_READ=\"#\" VLLM_API_KEYS=# DB_PWD=#; serve ${HF_TOKEN:-#}",
            "Protocol=https;AccountKey=#;Suffix=core https://blob.example/m?sv=1&sig=#&se=2",
            "https://hooks.slack.com/services/# https://discord.com/api/webhooks/# redis://:#@db",
            "curl -H 'X-API-Key: #' -H 'Authorization: Basic #' -H 'X: Bearer #' -u joe:#",
            r##"{"api_key": "#", "inner": "{\"hf_token\":\"#\"}"}"##,
            "GH_PAT=# HFTOKEN=# serve --api-keys '[\"#\"]' -H Subscription-Key:# -u joe:#",
            "curl --user joe:#; docker login -u joe -p #; wandb login #; git clone https://#@git.example/r",
            r##"os.environ["HF_TOKEN"]="#"; os.environ['API_KEY'] = '#'"##,
            "Namespace(api_key=['#'], hf_token='#')",
        ] {
            assert_eq!(masked(&form.replace('#', "abcdef1234567890")), form.replace('#', "***"));
        }
        assert_eq!(masked("--api-key -Xy7hunter2hunter2 -ngl 9"), "--api-key *** -ngl 9");
        assert_eq!(masked("--password 'two words' REDIS_PASS=abc"), "--password '***' REDIS_PASS=***");
        assert_eq!(masked("\x1b[32mhf_abcdefghijklmnopqrst\x1b[0m"), "\x1b[32m***\x1b[0m");
    }

    #[test]
    fn figures_settings_digests_paths_and_prose_stay() {
        let digest = "0123456789abcdef".repeat(4);
        for text in [
            "MS_PER_TOKEN=41.5 --max-token 4096 --max-tokens 5 --stop-token Paris eos_token='</s>' max_tokens=100000",
            "time-to-first-token 0.25, invalid token: expired, the secret ingredient, ffmpeg -pass 2",
            "--tokenizer org/llama-3-8b-instruct --key-column prompt --ssl-key /etc/keys/server1.pem",
            "--api-key-file keys2024/of-the-team --ssl-keyfile server1.key HF_TOKEN_PATH=cache/token12345",
            "--token --verbose, \"HF_TOKEN=\" \"next\" --api-key EMPTY --api-key $KEY --api-key %secret.KEY%",
            "--s3-key models/llama3-8b S3_KEY=Qwen/Qwen2.5-7B-Instruct --model_path a1b2c3d4e5f6 org/auth:0123456789abcdef",
            "docker run --user joe:staff org/sk-telecom-model-7b-instruct",
            &format!("image@sha256:{digest} --revision {0} CACHE_KEY={0}", &digest[..40]),
        ] {
            assert_eq!(masked(text), text);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn any_text_is_cut_at_whole_characters(text in r#"(--|api-|token|key|bearer |[=: '"\\é\n]|a1b2c3d4e5f6){0,20}"#) {
            prop_assert!(find(&text).into_iter().all(|place| text.get(place).is_some_and(|value| !value.is_empty())));
            prop_assert_eq!(masked(&text) == text, find(&text).is_empty());
        }
    }
}
