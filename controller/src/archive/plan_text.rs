//! Masks a plan as it was written, so that it stays a plan.

use toml_edit::visit_mut::{self, VisitMut};
use toml_edit::{DocumentMut, Item, KeyMut, Value};

use super::masking::CONTENT;
use crate::view::report::Mask;

struct Masker<'a> {
    mask: &'a Mask,
    is_in_content: bool,
}

impl VisitMut for Masker<'_> {
    fn visit_table_like_kv_mut(&mut self, key: KeyMut<'_>, item: &mut Item) {
        let was_in_content = self.is_in_content;
        self.is_in_content |= CONTENT.contains(&key.get());
        visit_mut::visit_table_like_kv_mut(self, key, item);
        self.is_in_content = was_in_content;
    }

    fn visit_value_mut(&mut self, value: &mut Value) {
        let mut decor = value.decor().clone();
        if let Some(comment) = decor.suffix().and_then(|suffix| suffix.as_str()) {
            decor.set_suffix(self.mask.apply(comment));
        }
        if let Some(text) = value.as_str() {
            let masked = if self.is_in_content { self.mask.apply_to_content(text) } else { self.mask.apply(text) };
            if masked != text {
                *value = masked.into();
            }
        }
        *value.decor_mut() = decor;
        visit_mut::visit_value_mut(self, value);
    }
}

pub fn masked(source: &str, mask: &Mask) -> String {
    let Ok(mut document) = source.parse::<DocumentMut>() else { return mask.apply(source) };
    Masker { mask, is_in_content: false }.visit_document_mut(&mut document);
    // Keys and comments may have names in them too.
    let line =
        |line: &str| if line.trim_start().starts_with('#') { mask.apply(line) } else { mask.apply_to_content(line) };
    document.to_string().split_inclusive('\n').map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::report::Identities;

    #[test]
    fn secrets_go_whole_and_patterns_stay() {
        let source = r#"# ask ada@lab.example
env.HF_TOKEN="12345678" # on 10.1.2.3
command=["serve","--password","two words","curl -u joe:hunter2"]
params={password="a\"b\\c5", eos_token="</s>"}
extract={first_token='ms_per_token=([0-9.]+)'}
"#;
        let mut known = Identities::default();
        known.add_source(source);
        let expected = r#"# ask masked-address
env.HF_TOKEN="***" # on masked-address
command=["serve","--password","***","curl -u ***"]
params={password="***", eos_token="</s>"}
extract={first_token='ms_per_token=([0-9.]+)'}
"#;
        assert_eq!(masked(source, &Mask::for_archive(known)), expected);
    }
}
