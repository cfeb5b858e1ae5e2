//! The tags around a model's reasoning, which a server's parser should take out of the answer.

/// What is left of gpt-oss's change of channel once its control tokens are taken out.
const FINAL_CHANNEL: &str = "assistantfinal";
/// The most bytes of a tag before its word, as in `</seed:think>`.
const MAX_PREFIX: usize = 10;

pub struct Tag {
    /// Where the text after it begins.
    pub end: usize,
    pub closes: bool,
}

/// The last tag in the text. Each family has its own, such as `</think>`, `[/THINK]` or `<|end_of_thought|>`, but all
/// have one of a few words just before a closing bracket.
pub fn last_reasoning_tag(text: &str) -> Option<Tag> {
    let text = text.to_ascii_lowercase();
    let mut tags = Vec::new();
    tags.extend(text.rfind(FINAL_CHANNEL).map(|at| Tag { end: at + FINAL_CHANNEL.len(), closes: true }));
    for word in ["think", "thinking", "thought"] {
        for (at, _) in text.match_indices(word) {
            let Some(rest) = text[at + word.len()..].trim_start_matches('|').strip_prefix(['>', ']', '▷']) else {
                continue;
            };
            let before = &text[text.floor_char_boundary(at.saturating_sub(MAX_PREFIX))..at];
            if let Some((_, prefix)) = before.rsplit_once(['<', '[', '◁']).filter(|(_, prefix)| !prefix.contains(' '))
            {
                tags.push(Tag { end: text.len() - rest.len(), closes: prefix.contains('/') || prefix.contains("end") });
            }
        }
    }
    tags.into_iter().max_by_key(|tag| tag.end)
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
            let tag = last_reasoning_tag(text).unwrap();
            assert!(tag.closes && &text[tag.end..] == "Paris", "{text}");
        }
        assert!(!last_reasoning_tag("<think>Hm, 俯瞰").unwrap().closes);
        for text in ["I think it is Paris.", "Paris [I think]", "俯瞰俯瞰 think > 3", ""] {
            assert!(last_reasoning_tag(text).is_none(), "{text}");
        }
    }
}
