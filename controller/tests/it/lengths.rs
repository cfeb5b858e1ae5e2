//! Prompts and replies of a known length, and prompts that no cache has.

use std::collections::HashSet;

use crate::support::*;

const SIZED: &str =
    "[[case]]\nname = 'sized'\nkind = 'chat'\ninput_tokens = 200\noutput_tokens = 20\nrequests = 3\nwarmup = 1\n";

fn first_messages(station: &Workstation) -> Vec<String> {
    let requests = station.recorded("requests");
    requests
        .iter()
        .filter_map(|request| request["fields"]["messages"][0]["content"].as_str())
        .map(String::from)
        .collect()
}

#[test]
fn prompts_have_the_length_asked_for_begin_differently_and_are_the_same_for_every_variant() {
    let station = Workstation::local();
    let variants = "[[variant]]\nname = 'a'\n[[variant]]\nname = 'b'\n".to_owned();
    let cold = omni_case("cold", "chat", "", "cache = 'cold'\nrepeat = 3");
    let run =
        station.launch(&omni_plan("--context 4096 --cache said", &[variants, SIZED.into(), cold])).succeeds().run();
    assert_eq!(run["findings"].each("kind"), [""; 0]);
    assert_eq!(run["variants"][1]["cases"][0]["metrics"]["input_tokens_mean"], 200);
    let prompts = first_messages(&station);
    let (a, b) = prompts.split_at(prompts.len() / 2);
    assert_eq!(a, b);
    assert_eq!(a.iter().map(|prompt| &prompt[..4]).collect::<HashSet<_>>().len(), a.len());
    assert!(a.last().unwrap().ends_with("\n\nHello"));
    let measured = &station.recorded("requests")[5]["fields"];
    assert_eq!((&measured["max_tokens"], &measured["ignore_eos"]), (&20.into(), &true.into()));
}

#[test]
fn a_cut_prompt_or_a_short_reply_warns_and_lets_no_time_limit_pass() {
    let station = Workstation::local();
    for (flags, cause) in [("--context 128", "cut the prompts"), ("--context 4096 --tokens 9", "ignores `ignore_eos`")]
    {
        let plan = omni_plan(flags, &[format!("{SIZED}max.latency_p50_s = 60")]);
        let run = station.launch(&plan).exits(Exit::Inconclusive).run();
        run["findings"].with("kind", "wrong_length")["message"].mentions(cause);
    }
}

#[test]
fn keys_that_contradict_each_other_are_refused_with_the_fix() {
    let station = Workstation::new();
    for (keys, fix) in [
        ("prompts = ['a']", "makes up its own prompts"),
        ("params.max_tokens = 5", "remove `max_tokens`"),
        ("matrix.input_tokens = [0]", "from 1 to"),
        ("slo.ttft = 1", "did you mean `ttft_s`"),
        ("min.goodput_rps = 1", "needs an `slo`"),
        ("min.capacity = 1", "needs a `search`"),
        ("search.concurrency = [8, 1]", "lowest value comes first"),
        ("search.concurrency = [1, 9000]", "from 1 to 4096"),
        ("search = { concurrency = [1, 2], rate = [1, 2] }", "one setting"),
        ("search.input_tokens = [8, 99]", "remove the other"),
    ] {
        station.launch(&omni_plan("", &[format!("{SIZED}{keys}")])).exits(Exit::Usage).says(fix);
    }
}
