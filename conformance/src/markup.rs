//! The tags around a model's reasoning, which a server's parser should take out of the answer.

/// What is left of gpt-oss's change of channel once its control tokens are taken out.
const FINAL_CHANNEL: &str = "assistantfinal";
/// The most bytes of a tag before its word, as in `</seed:think>`.
const MAX_PREFIX: usize = 10;

struct Tag {
    start: usize,
    /// Where the text after it begins.
    end: usize,
    closes: bool,
}

/// Each family has its own, such as `</think>`, `[/THINK]` or `<|end_of_thought|>`, but all have one of a few words just
/// before a closing bracket.
fn tags(text: &str) -> Vec<Tag> {
    let text = text.to_ascii_lowercase();
    let mut tags = Vec::new();
    tags.extend(text.rfind(FINAL_CHANNEL).map(|start| Tag { start, end: start + FINAL_CHANNEL.len(), closes: true }));
    for word in ["think", "thinking", "thought"] {
        // Prose has "[thinking]" and "[Thought]" too.
        let brackets: &[char] = if word == "think" { &['<', '[', '◁'] } else { &['<'] };
        for (at, _) in text.match_indices(word) {
            let Some(rest) = text[at + word.len()..].trim_start_matches('|').strip_prefix(['>', ']', '▷']) else {
                continue;
            };
            let from = text.floor_char_boundary(at.saturating_sub(MAX_PREFIX));
            let Some(start) = text[from..at].rfind(brackets).map(|offset| from + offset) else { continue };
            let prefix = &text[start..at];
            if !prefix.contains(' ') {
                let closes = prefix.contains('/') || prefix.contains("end");
                tags.push(Tag { start, end: text.len() - rest.len(), closes });
            }
        }
    }
    tags
}

fn opens_with_reasoning(text: &str) -> bool {
    let text = text.trim_start();
    text.starts_with(['<', '[', '◁']) && tags(text).iter().any(|tag| tag.start == 0 && !tag.closes)
}

pub fn has_reasoning_tags(text: &str) -> bool {
    !tags(text).is_empty()
}

/// The answer in a reply that may still have its reasoning. It is empty if the reasoning never ends.
pub fn without_reasoning(text: &str) -> &str {
    match tags(text).iter().filter(|tag| tag.closes).map(|tag| tag.end).max() {
        Some(end) => &text[end..],
        None if opens_with_reasoning(text) => "",
        None => text,
    }
}

pub fn is_only_reasoning(text: &str) -> bool {
    opens_with_reasoning(text) && without_reasoning(text).trim().is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_familys_tags_are_found_and_plain_words_are_not() {
        for text in [
            "<think>Hm.</think>Paris",
            "Hm.</think>Paris",
            "[THINK]Hm.[/THINK]Paris",
            "<seed:think>Hm.</seed:think>Paris",
            "◁think▷Hm.◁/think▷Paris",
            "<|begin_of_thought|>Hm.<|end_of_thought|>Paris",
            "analysisHm.assistantfinalParis",
        ] {
            assert_eq!(without_reasoning(text), "Paris", "{text}");
        }
        assert!(is_only_reasoning(" <think>Hm, 俯瞰") && is_only_reasoning("[THINK]Hm.[/THINK] "));
        assert!(!is_only_reasoning("It closes with </think>"));
        for text in ["I think it is Paris.", "Paris [I think]", "[Thought] Paris", "俯瞰俯瞰 think > 3", ""] {
            assert!(!has_reasoning_tags(text), "{text}");
        }
    }
}
