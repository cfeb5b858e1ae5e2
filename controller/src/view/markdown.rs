//! Blocks as GitHub's Markdown, in which no prompt, log line or name can become markup or mention anyone.

use super::Block;
use crate::text::{brief, printable};

fn escaped(text: &str) -> String {
    let chars: Vec<char> = text.chars().collect();
    let mut out = String::new();
    for (at, &c) in chars.iter().enumerate() {
        let wordy = |at: Option<usize>| at.and_then(|at| chars.get(at)).is_some_and(|c| c.is_alphanumeric());
        match c {
            '_' if wordy(at.checked_sub(1)) && wordy(Some(at + 1)) => out.push(c),
            '<' => out.push_str("&lt;"),
            '&' => out.push_str("&amp;"),
            // A word joiner keeps GitHub from notifying a person or linking an issue.
            '@' | '#' if wordy(Some(at + 1)) => out.extend([c, '\u{2060}']),
            '\\' | '`' | '*' | '_' | '[' | ']' | '~' | '$' | '#' => out.extend(['\\', c]),
            _ => out.push(c),
        }
    }
    out
}

/// Escapes text as one line. What is between paired backticks stays code.
fn inline(text: &str) -> String {
    let line = brief(text, usize::MAX);
    let parts: Vec<&str> = line.split('`').collect();
    let last = parts.len() - 1;
    let paired = parts.len() % 2 == 1
        && parts.iter().enumerate().all(|(index, part)| !part.is_empty() || index == 0 || index == last);
    let code_or_text = |(index, part): (usize, &&str)| if index % 2 == 1 { format!("`{part}`") } else { escaped(part) };
    let line = if paired { parts.iter().enumerate().map(code_or_text).collect() } else { escaped(&line) };
    if line.starts_with(['>', '-', '+', '=']) && line.parse::<f64>().is_err() { format!("\\{line}") } else { line }
}

fn row(cells: &[String]) -> String {
    format!("| {} |", cells.iter().map(|cell| inline(cell).replace('|', "\\|")).collect::<Vec<_>>().join(" | "))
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
        Block::Code(code) | Block::Command(code) => {
            let code = printable(code);
            let fence = "`".repeat(code.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
            format!("{fence}sh\n{code}\n{fence}")
        }
    };
    blocks.iter().map(block).collect::<Vec<_>>().join("\n\n") + "\n"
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
        assert_eq!(inline("a `` <b> `` c"), "a \\`\\` &lt;b> \\`\\` c");
        assert_eq!(row(&["a|b".into(), "-1.5".into()]), "| a\\|b | -1.5 |");
        assert_eq!(render(&[Block::Code("x\n```\n<b>".into())]), "````sh\nx\n```\n<b>\n````\n");
    }
}
