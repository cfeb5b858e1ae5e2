//! The files in `controller/generated` are what the binary prints. `VALCTL_REGENERATE=1 cargo test generated` renews them.

use crate::support::*;

#[test]
fn completions_the_man_page_and_the_schema_have_not_drifted() {
    let station = Workstation::new();
    for (name, what) in [
        ("valctl.bash", "completions bash"),
        ("_valctl", "completions zsh"),
        ("valctl.fish", "completions fish"),
        ("valctl.1", "man"),
        ("plan.schema.json", "schema"),
    ] {
        let args: Vec<&str> = ["generate"].into_iter().chain(what.split(' ')).collect();
        let path = repository().join("controller/generated").join(name);
        let printed = station.valctl(&args).succeeds().stdout;
        if std::env::var_os("VALCTL_REGENERATE").is_some() {
            std::fs::write(&path, &printed).unwrap();
        }
        assert!(
            std::fs::read_to_string(&path).unwrap() == printed,
            "{name} is out of date; run this test with VALCTL_REGENERATE=1"
        );
    }
}
