//! `[rank]`: who is out, who is started again, and what is said of the winner.

use serde_json::{Value, json};

use crate::support::*;

const SECOND_CASE: &str = "[[case]]\nname = 'cat'\nkind = 'image'\nparams = { prompt = 'A cat', size = '64x48' }\n";
const RANK: &str = "[rank]\nby = 'latency_p50_s'\ncase = 'cat'\n";

/// Each variant records its starts and requests under its name.
fn ranked(variants: &[(&str, &str)]) -> String {
    let flags = Vec::from_iter(variants.iter().map(|(name, flags)| format!("--record {name} {flags}")));
    let variants = Vec::from_iter(variants.iter().zip(&flags).map(|((name, _), flags)| (*name, flags.as_str())));
    format!("rounds = 2\n{}", plan(&variants, &format!("{SECOND_CASE}{RANK}")))
}

/// How often the variant was started, and how many requests it got.
fn work(station: &Workstation, name: &str) -> (usize, usize) {
    let lines = station.recorded(name);
    let starts = lines.iter().filter(|line| line["argv"].is_array()).count();
    (starts, lines.len() - starts)
}

fn leaders(ranking: &Value) -> Vec<Value> {
    [vec![ranking["winner"].clone()], ranking["tied"].items().to_vec()].concat()
}

#[test]
fn losers_are_out_with_their_reasons_and_only_the_leaders_start_again() {
    let station = Workstation::local();
    let run = station.launch(&ranked(&[
        ("first", "--delay-s 0.5"),
        ("black", "--picture black"),
        ("dead", "--start exit"),
        ("quick", ""),
        ("fair", "--delay-s 0.4"),
        ("slow", "--delay-s 2"),
    ]));
    let run = run.succeeds().run();
    let ranking = &run["ranking"];
    assert!(leaders(ranking).contains(&json!("quick")), "{ranking:#}");
    let row = |name: &str| ranking["rows"].with("variant", name);
    row("black")["out"].mentions("gave bad output");
    row("dead")["out"].mentions("while starting");
    assert!(row("quick")["ratio"].number() < 1.0 && row("quick")["interval"].is_array());
    assert_eq!((&row("slow")["rounds"], &row("slow")["out"]), (&json!(0), &Value::Null));
    let done = ["first", "black", "quick", "fair", "slow"].map(|name| work(&station, name));
    assert_eq!(done, [(3, 6), (1, 1), (3, 6), (3, 6), (1, 2)]);

    let shown =
        station.valctl(&["results"]).says("against `first`").says("--record quick").says("out: gave bad output");
    assert!(shown.stdout.lines().count() <= 24, "{shown}");
    station.valctl(&["report"]).succeeds().says("### Ranking").says("Verdict: pass").says("2 rounds of new starts");
    station.valctl(&["results", "--format", "junit"]).says("failures=\"0\"").says("<skipped");
    station.valctl(&["recheck", "1"]).succeeds().says("Nothing changed");
    station.valctl(&["resume", "1"]).exits(Exit::Usage).says("left nothing unfinished");
}

#[test]
fn with_every_variant_out_the_run_fails_and_nobody_starts_again() {
    let station = Workstation::local();
    let run = station.launch(&ranked(&[("a", "--picture black"), ("b", "--fail http")])).exits(Exit::Failed).run();
    assert_eq!((&run["ranking"]["winner"], work(&station, "a").0), (&Value::Null, 1));
    station.valctl(&["results"]).says("no winner, with 2 of 2 variants out");
    station.valctl(&["report"]).says("Verdict: fail").says("every variant is out");
}

#[test]
fn resume_goes_on_without_the_variants_that_have_lost() {
    let station = Workstation::local();
    let launch =
        station.start_launch(&ranked(&[("a", ""), ("black", "--picture black"), ("b", "--gate go --say midway")]));
    station.wait_for_log("1", "midway");
    station.valctl(&["cancel", "1"]).succeeds();
    assert_eq!(launch.finish().exits(Exit::Inconclusive).run()["ranking"]["winner"], Value::Null);
    station.write("go", "");
    let run = station.valctl(&["resume", "1", "--json"]).succeeds().run();
    run["ranking"]["rows"].with("variant", "black")["out"].mentions("gave bad output");
    assert_eq!(
        (run["ranking"]["rows"].each("rounds"), work(&station, "black")),
        (vec![json!(2), json!(2), json!(0)], (1, 1))
    );
}

#[test]
fn a_ranking_that_could_have_no_winner_is_refused_with_its_fix() {
    let station = Workstation::local();
    for (table, fix) in [
        ("by = 'latency_p50'\ncase = 'cat'", "latency_p50_s"),
        ("by = 'rps'", "say which `case`"),
        ("by = 'rps'\ncase = 'cot'", "there is no case `cot`"),
        ("by = 'goodput_rps'\ncase = 'cat'", "give case `cat` one"),
        ("by = 'capacity'\ncase = 'cat'", "a `search`"),
    ] {
        station.write("plan.toml", plan(&[("a", "")], &format!("{SECOND_CASE}[rank]\n{table}")));
        station.valctl(&["plan", "check", "plan.toml"]).exits(Exit::Usage).says(fix);
    }
}

#[test]
#[ignore = "needs a test host"]
fn the_holder_stays_stopped_throughout_and_the_page_charts_the_trade_offs() {
    let host = TestHost::new();
    let resident = Resident::on(&host);
    let station = host.workstation().owning();
    station.write("plan.toml", ranked(&[("a", "--vram 900"), ("b", "--vram 500")]));
    station.agree(&["launch", "plan.toml"]).succeeds().says("VRAM, MiB");
    resident.wait_until_back();
    assert_eq!(resident.starts(), [0, 0]);
    station.valctl(&["report", "-o", "report.html"]).succeeds();
    let page = station.read("report.html");
    assert!(
        page.contains("best trade-offs") && page.find(">Ranking<").unwrap() < page.find("Variants and cases").unwrap()
    );
}
