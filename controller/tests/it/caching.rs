//! What is sent so that a server's prompt cache does not shorten its times.

use std::collections::HashSet;
use std::net::{Ipv4Addr, TcpStream};

use crate::support::*;

const VARIANTS: &str = "[[variant]]\nname = 'a'\n[[variant]]\nname = 'b'\n";

fn case(name: &str, keys: &str) -> String {
    format!("[[case]]\nname = '{name}'\nkind = 'chat'\n{keys}\n")
}

/// The last message of each request.
fn prompts(station: &Workstation) -> Vec<String> {
    let requests = station.recorded("requests");
    let last_messages = requests.iter().filter_map(|request| request["fields"]["messages"].as_array()?.last());
    last_messages.map(|message| message["content"].text().to_owned()).collect()
}

fn are_distinct(prompts: &[String]) -> bool {
    HashSet::<&String>::from_iter(prompts).len() == prompts.len()
}

/// A server with a cache that is already running, and the start of a plan for it.
fn running_server(station: &Workstation) -> (Running, String) {
    let port = free_port();
    let flags = format!("--port {port} --record requests --cache said --context 4096");
    let mut server = Running::start(station.program("bin/omni_model_server.py", &Vec::from_iter(flags.split(' '))));
    server.until("the server to listen", || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok());
    (server, format!("name = 'test'\nserve.url = 'http://127.0.0.1:{port}'\n"))
}

#[test]
fn each_server_gets_a_prompt_as_written_once_across_a_sweep_and_a_search_and_the_variants_still_pair() {
    let station = Workstation::local();
    let keys = "prompts = ['One', 'Two', 'One']\nparams.messages = [{ role = 'system', content = 'Be brief.' }]";
    let sweep = case("sweep", &format!("{keys}\nrequests = 5\nmatrix.concurrency = [1, 2]"));
    let search = case("search", &format!("{}\nsearch.concurrency = [1, 2]", keys.replace("Two", "Three")));
    let own_search = case("own", "prompts = ['Four']\nrequests = 2\nsearch.concurrency = [1, 2]");
    let compare = "[[compare]]\nbaseline = 'a'\ncases = ['sweep']\n".to_owned();
    let plan = omni_plan("--cache said", &[VARIANTS.into(), sweep, search, own_search, compare]);
    let run = station.launch(&plan).succeeds().run();
    assert!(!run["findings"].each("kind").contains(&"cache_hits".into()), "{:#}", run["findings"]);
    assert_eq!(run["comparisons"].each("status"), ["compared"; 10]);

    let mut sent = prompts(&station);
    let (a, b) = sent.split_at_mut(prompts(&station).len() / 2);
    assert!(are_distinct(a));
    assert_eq!(Vec::from_iter(a.iter().filter(|prompt| !prompt.contains("\n\n"))), ["One", "Two", "Four"]);
    assert!(a[2].ends_with(".\n\nOne"));
    a.sort();
    b.sort();
    assert_eq!(a, b);
    assert_eq!(station.recorded("requests")[4]["fields"]["messages"][0]["content"], "Be brief.");
}

#[test]
fn a_warm_cache_gets_the_prompts_as_written_and_no_finding() {
    let station = Workstation::local();
    let warm = case("warm", "prompts = ['One']\nrequests = 4\ncache = 'warm'\nmax.latency_p50_s = 600");
    let run = station.launch(&omni_plan("--cache said", &[warm])).succeeds().run();
    assert_eq!(prompts(&station), ["One"; 4]);
    assert_eq!(run["findings"].each("kind"), [""; 0]);
}

#[test]
fn a_url_gets_other_made_up_prompts_from_each_variant_round_and_launch_unless_hits_are_wanted() {
    for (cache, are_new) in [("", true), ("cache = 'warm'", false)] {
        let station = Workstation::local();
        let (_server, head) = running_server(&station);
        let sized = case("sized", &format!("input_tokens = 200\nrequests = 2\n{cache}"));
        let plan = format!("rounds = 2\n{head}{VARIANTS}{sized}");
        station.launch(&plan).succeeds();
        let of_one_launch = prompts(&station);
        station.launch(&plan).succeeds();
        let of_both = prompts(&station);
        assert_eq!([are_distinct(&of_one_launch), are_distinct(&of_both)], [are_new; 2]);
        assert_eq!(of_both[of_one_launch.len()..] != of_one_launch, are_new);
    }
}

#[test]
fn a_url_gets_a_prompt_as_written_from_the_first_variant_and_round_only() {
    let station = Workstation::local();
    let (_server, head) = running_server(&station);
    let load = case("load", "prompts = ['One']\nrequests = 2");
    station.launch(&format!("rounds = 2\n{head}{VARIANTS}{load}")).succeeds().never_says("cached)");
    let sent = prompts(&station);
    assert!(sent.len() == 8 && sent[0] == "One" && are_distinct(&sent), "{sent:?}");
}

#[test]
fn vllms_counters_show_hits_that_its_replies_do_not_tell_of() {
    const COUNTING: &str = r#"#!/usr/bin/env python3
import model_server
import omni_model_server as omni

counts = {"vllm:prompt_tokens_total": 0, "vllm:prefix_cache_hits_total": 0}
usage_of = omni.usage_of

def counted_usage(*args):
    usage = usage_of(*args)
    counts["vllm:prompt_tokens_total"] += usage["prompt_tokens"]
    counts["vllm:prefix_cache_hits_total"] += usage.pop("prompt_tokens_details")["cached_tokens"]
    return usage

def page(request):
    request.send("".join(f"{name} {count}\n" for name, count in counts.items()).encode(), "text/plain")

omni.usage_of = counted_usage
model_server.ROUTES["GET", "/metrics"] = page
omni.main()
"#;
    let station = Workstation::local();
    station.install("counting.py", COUNTING);
    let mark = |cache: &str| {
        let plan = omni_plan(&format!("--cache {cache}"), &[case("again", "prompts = ['One']\nrepeat = 3")]);
        let run = station.launch(&plan.replace("omni_model_server.py", "counting.py")).succeeds().run();
        case_of(&run, "again")["cached"].clone()
    };
    assert_eq!([mark("said"), mark("off")], ["yes".into(), serde_json::Value::Null]);
}
