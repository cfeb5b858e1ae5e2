//! Blocks as GitHub's Markdown, in which no prompt, log line or name can become markup or mention anyone.

use std::sync::LazyLock;

use regex::Regex;

use super::{Block, folding};
use crate::text::{brief, printable, regex, text_and_code};

/// GitHub refuses a longer comment.
pub const COMMENT_CHARS: usize = 65_536;
/// How many lines each folded part keeps, at each try to fit a comment.
const FOLDED_LINES: [usize; 8] = [300, 200, 150, 100, 50, 25, 10, 0];

fn escaped(text: &str) -> String {
    let chars: Vec<char> = text.chars().collect();
    let mut out = String::new();
    for (at, &c) in chars.iter().enumerate() {
        let wordy = |at: Option<usize>| at.and_then(|at| chars.get(at)).is_some_and(|c| c.is_alphanumeric());
        match c {
            '_' if wordy(at.checked_sub(1)) && wordy(Some(at + 1)) => out.push(c),
            '<' => out.push_str("&lt;"),
            // After a backslash it could still end a span of code.
            '`' => out.push_str("&#96;"),
            '&' => out.push_str("&amp;"),
            // A word joiner keeps GitHub from notifying a person or linking an issue.
            '@' | '#' if wordy(Some(at + 1)) => out.extend([c, '\u{2060}']),
            '-' if at >= 2 && String::from_iter(&chars[at - 2..at]).eq_ignore_ascii_case("GH") => {
                out.extend([c, '\u{2060}'])
            }
            '\\' | '*' | '_' | '[' | ']' | '~' | '$' | '#' => out.extend(['\\', c]),
            _ => out.push(c),
        }
    }
    out
}

/// Escapes text. An address becomes code, as a link to an issue would leave a mention there.
fn without_links(text: &str) -> String {
    static ADDRESS: LazyLock<Regex> = LazyLock::new(|| regex(r#"(?i)(?:https?://|www\.)[^\s`"<>]*[\w/]"#));
    let mut out = String::new();
    let mut done = 0;
    for address in ADDRESS.find_iter(text) {
        out += &escaped(&text[done..address.start()]);
        out += &format!("`{}`", address.as_str());
        done = address.end();
    }
    out + &escaped(&text[done..])
}

/// Escapes text as one line. Words in backticks stay code.
fn inline(text: &str) -> String {
    let mut line = String::new();
    for (index, piece) in text_and_code(&brief(text, usize::MAX)).iter().enumerate() {
        let piece = if index % 2 == 1 { format!("`{piece}`") } else { without_links(piece) };
        // Two spans of code that touch would be read as other spans.
        if line.ends_with('`') && piece.starts_with('`') {
            line.push(' ');
        }
        line += &piece;
    }
    if line.starts_with(['>', '-', '+', '=']) && line.parse::<f64>().is_err() { format!("\\{line}") } else { line }
}

fn row(cells: &[String]) -> String {
    format!("| {} |", cells.iter().map(|cell| inline(cell).replace('|', "\\|")).collect::<Vec<_>>().join(" | "))
}

fn fenced(text: &str, language: &str) -> String {
    let text = printable(text);
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
    format!("{fence}{language}\n{text}\n{fence}")
}

pub fn render(blocks: &[Block]) -> String {
    let block = |block: &Block| match block {
        Block::Heading { level, text } => format!("{} {}", "#".repeat(*level), inline(text)),
        Block::Verdict { word, text } => format!("**Verdict: {word}.** {}", inline(text)),
        Block::Paragraph(text) => inline(text),
        Block::Bullets(items) => items.iter().map(|item| format!("- {}", inline(item))).collect::<Vec<_>>().join("\n"),
        Block::Table(table) => {
            let rule = format!("|{}", " --- |".repeat(table.head.len()));
            let mut lines = vec![row(&table.head), rule];
            lines.extend(table.rows.iter().map(|cells| row(cells)));
            lines.join("\n")
        }
        Block::Code(code) | Block::Command(code) => fenced(code, "sh"),
        Block::Quote(text) => fenced(text, "text"),
        Block::Folded { title, blocks } => {
            format!("<details><summary>{title}</summary>\n\n{}\n</details>", render(blocks))
        }
    };
    blocks.iter().filter(|block| !block.is_empty()).map(block).collect::<Vec<_>>().join("\n\n") + "\n"
}

/// As [`render`], with the folded parts cut as far as one comment needs.
pub fn comment(blocks: &[Block]) -> String {
    let mut text = render(blocks);
    for most in FOLDED_LINES {
        if text.chars().count() <= COMMENT_CHARS {
            break;
        }
        text = render(&folding::cut_folded(blocks, most));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn foreign_text_cannot_become_markup() {
        assert_eq!(
            inline("<img src=x> ![a](b) **c** psnr_db `x<y`\n# @me"),
            "&lt;img src=x> !\\[a\\](b) \\*\\*c\\*\\* psnr_db `x<y` \\# @\u{2060}me"
        );
        assert_eq!(inline("a `` <b> `` c"), "a &#96;&#96; &lt;b> &#96;&#96; c");
        assert_eq!(inline("`fp8` wrote \"a `b\" after `base`"), "`fp8` wrote \"a &#96;b\" after `base`");
        assert_eq!(
            inline("see https://x.test/a_b/issues/1, GH-26"),
            "see `https://x.test/a_b/issues/1`, GH-\u{2060}26"
        );
        assert_eq!(row(&["a|b".into(), "-1.5".into()]), "| a\\|b | -1.5 |");
        assert_eq!(render(&[Block::Code("x\n```\n<b>".into())]), "````sh\nx\n```\n<b>\n````\n");
    }
}
