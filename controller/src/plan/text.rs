//! The values and comments of a plan as it was written, so that some can be changed and the rest stays as it is.

use std::ops::Range;

use toml::de::{DeTable, DeValue};

/// What a text in a plan or a journal is. That says where credentials are looked for, and what may be masked.
#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    /// A command, a path, a log or a note.
    Setup,
    /// A field of a request.
    Param,
    /// What a model was asked, answered or should answer, and the patterns that read figures.
    Evidence,
}

impl Content {
    /// The content of a field with this name, inside something whose content is `self`.
    pub fn of_field(self, name: &str) -> Self {
        match name {
            "prompt" | "prompts" | "messages" | "input" | "conversations" | "answer" | "answers" | "reasoning"
            | "tool_calls" | "extract" | "question" => Content::Evidence,
            "params" if self == Content::Setup => Content::Param,
            _ => self,
        }
    }
}

/// A string, a whole number, a quoted key or a comment.
pub struct Piece {
    span: Range<usize>,
    pub text: String,
    pub is_a_number: bool,
    is_a_comment: bool,
}

/// The pieces that one key has as its value: one, or the items of a list. Comments and quoted keys have no key.
pub struct Entry {
    pub table: String,
    pub key: String,
    pub content: Content,
    pub pieces: Vec<Piece>,
}

impl Entry {
    fn without_a_key(piece: Piece) -> Self {
        Entry { table: String::new(), key: String::new(), content: Content::Setup, pieces: vec![piece] }
    }
}

/// Lists a plan's entries and comments. The list is empty if the text is not TOML.
pub fn entries(source: &str) -> Vec<Entry> {
    let Ok(root) = DeTable::parse(source) else { return Vec::new() };
    let mut entries = Vec::new();
    add_table(source, root.get_ref(), "", Content::Setup, &mut entries);
    let mut spans = Vec::from_iter(entries.iter().flat_map(|entry| &entry.pieces).map(|piece| piece.span.clone()));
    spans.sort_by_key(|span| span.start);
    let mut comment_end = 0;
    for (start, _) in source.match_indices('#') {
        let is_quoted =
            spans.get(spans.partition_point(|span| span.end <= start)).is_some_and(|span| span.start < start);
        if !is_quoted && start >= comment_end {
            let text = source[start..].lines().next().unwrap_or_default().to_owned();
            comment_end = start + text.len();
            let comment = Piece { span: start..comment_end, text, is_a_number: false, is_a_comment: true };
            entries.push(Entry::without_a_key(comment));
        }
    }
    entries
}

fn add_table(source: &str, table: &DeTable, name: &str, content: Content, entries: &mut Vec<Entry>) {
    let piece = |span, text: &str, is_a_number| Piece { span, text: text.to_owned(), is_a_number, is_a_comment: false };
    for (key, value) in table {
        if source[key.span()].starts_with(['"', '\'']) {
            entries.push(Entry::without_a_key(piece(key.span(), key.get_ref(), false)));
        }
        let key: &str = key.get_ref();
        let content = content.of_field(key);
        let mut pieces = Vec::new();
        let mut values = vec![value];
        while let Some(value) = values.pop() {
            match value.get_ref() {
                DeValue::String(text) => pieces.push(piece(value.span(), text, false)),
                DeValue::Integer(_) => pieces.push(piece(value.span(), &source[value.span()], true)),
                DeValue::Array(items) => values.extend(items.iter().rev()),
                DeValue::Table(inner) => add_table(source, inner, key, content, entries),
                _ => {}
            }
        }
        entries.push(Entry { table: name.to_owned(), key: key.to_owned(), content, pieces });
    }
}

/// The plan with the texts that `change` gives for the pieces of each entry.
pub fn rewritten(source: &str, mut change: impl FnMut(&Entry) -> Vec<String>) -> String {
    let mut changes = Vec::new();
    for entry in entries(source) {
        let texts = change(&entry);
        changes.extend(entry.pieces.into_iter().zip(texts).filter(|(piece, new)| piece.text != *new));
    }
    changes.sort_by_key(|(piece, _)| std::cmp::Reverse(piece.span.start));
    let mut plan = source.to_owned();
    for (piece, new) in changes {
        let written = &source[piece.span.clone()];
        // A string without escapes keeps its quotes and its lines.
        let keeps_its_form = piece.is_a_comment || (!piece.is_a_number && written.contains(&piece.text));
        let new =
            if keeps_its_form { written.replacen(&piece.text, &new, 1) } else { toml::Value::from(new).to_string() };
        plan.replace_range(piece.span, &new);
    }
    plan
}
