//! Colours the words that give an outcome. It is the last step before printing, so no other escape sequence gets out.

use std::sync::LazyLock;

use console::Style;
use regex::{Captures, Regex};

use crate::text::{printable, regex};

const GOOD: &str = "PASS|pass|better|met";
const BAD: &str = "FAIL|fail|ERROR|error|NO RESULT|worse";
const DOUBTFUL: &str = "INCONCLUSIVE|inconclusive|warning|warn|waived|allowed";

/// Such a word counts at the start of a line, as a run's verdict, and as a whole cell or a line's last word.
static OUTCOME: LazyLock<Regex> = LazyLock::new(|| {
    let word = format!("{GOOD}|{BAD}|{DOUBTFUL}");
    regex(&format!(r"(?m)(^|^Run \d+: )({word})([ .:])|(\S  +|: )({word})(  |$)"))
});

fn style_of(word: &str) -> Style {
    let is_among = |words: &str| words.split('|').any(|known| known == word);
    let style = Style::new().force_styling(true).bold();
    match word {
        _ if is_among(GOOD) => style.green(),
        _ if is_among(BAD) => style.red(),
        _ => style.yellow(),
    }
}

/// The [printable] text, in colour if that is wanted.
pub fn painted(text: &str, has_colour: bool) -> String {
    let text = printable(text);
    if !has_colour {
        return text.into_owned();
    }
    let paint = |found: &Captures| {
        let (_, [before, word, after]) = found.extract();
        format!("{before}{}{after}", style_of(word).apply_to(word))
    };
    OUTCOME.replace_all(&text, paint).into_owned()
}

#[cfg(test)]
mod tests {
    use super::painted;

    #[test]
    fn outcomes_are_coloured_and_a_servers_words_and_colours_are_not() {
        let coloured_words = |text: &str| painted(text, true).matches("\x1b[0m").count();
        assert_eq!(coloured_words("Run 1: FAIL. x\nwarn slow: y\nfp8  pass  3/3\n[0:01] stop: pass"), 4);
        assert_eq!(coloured_words("    | \x1b[32mPASS\x1b[0m all\nit said: pass the salt\n      pass"), 0);
        assert_eq!(painted("Run 1: PASS. x", false), "Run 1: PASS. x");
    }
}
