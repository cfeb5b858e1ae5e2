//! The names that the host's CDI specs give to NVIDIA's cards.

use std::fs;
use std::path::Path;

use crate::os::files::entries;

/// Where Docker and Podman look for specs.
const FOLDERS: [&str; 2] = ["/etc/cdi", "/var/run/cdi"];

/// The names of the devices in a spec for NVIDIA's cards, whether it is YAML or JSON.
fn names_in(spec: &str) -> Vec<String> {
    let is_a_gap = |c: char| c.is_whitespace() || "\"':,{}[]".contains(c);
    let words: Vec<&str> = spec.split(is_a_gap).filter(|word| !word.is_empty()).collect();
    if !words.windows(2).any(|pair| pair == ["kind", "nvidia.com/gpu"]) {
        return Vec::new();
    }
    words.windows(2).filter(|pair| pair[0] == "name").map(|pair| pair[1].to_owned()).collect()
}

/// The names in all of the host's specs that can be read.
pub fn device_names() -> Vec<String> {
    let files = FOLDERS.iter().flat_map(|folder| entries(Path::new(folder)));
    let specs =
        files.filter(|file| file.extension().is_some_and(|extension| extension == "yaml" || extension == "json"));
    specs.filter_map(|file| fs::read_to_string(file).ok()).flat_map(|spec| names_in(&spec)).collect()
}

#[cfg(test)]
mod tests {
    use super::names_in;

    #[test]
    fn devices_are_read_from_either_format_and_only_for_nvidias_cards() {
        let yaml = "devices:\n- containerEdits:\n    hooks:\n    - hookName: createContainer\n  name: \"0\"\n- name: all\nkind: nvidia.com/gpu\n";
        assert_eq!(names_in(yaml), ["0", "all"]);
        assert_eq!(names_in(r#"{"kind":"nvidia.com/gpu","devices":[{"name":"GPU-a-1"}]}"#), ["GPU-a-1"]);
        assert!(names_in(&yaml.replace("nvidia.com", "management.nvidia.com")).is_empty());
    }
}
