//! The script of a bug report starts llama.cpp and shows its fault again, with no valctl.

use super::super::check::llama_server;
use super::*;

/// Starts the server as the last run's script does, and gives what the script's requests print.
fn reproduce(station: &Workstation) -> Outcome {
    station.valctl(&["report", "--bug", "-o", "bug"]).succeeds().says("llama.cpp b");
    station.run("shellcheck", &["bug/repro.sh"]).succeeds();
    let mut server = Running::start(station.program("bash", &["bug/repro.sh", "serve"]));
    server.wait_until_it_says("listening on");
    let is_loaded = |printed: &Outcome| !printed.stdout.contains("HTTP 503") && !printed.stdout.contains("HTTP 000");
    wait_for("the model", || {
        Some(Running::start(station.program("bash", &["bug/repro.sh"])).finish_within(SLOW)).filter(is_loaded)
    })
}

#[test]
#[ignore = "needs real engines"]
fn a_refused_request_and_a_failed_test_each_happen_again() {
    let bench = Bench::new();
    let station = Workstation::local();
    let command = llama_server(&bench, "Q8_0");
    let case = "[[case]]\nname = 'long'\nkind = 'chat'\ninput_tokens = 3000\noutput_tokens = 2\nrequests = 1";
    let plan = format!("[serve]\ncommand = '{} --port {{{{port}}}}'\n{case}\n", command.join(" "));
    let run = station.start_launch(&plan).finish_within(SLOW).exits(Exit::Failed).run();
    // The message has the prompt's tokens, so it is the same only for a prompt as long.
    let refusal = sample_of(&run, "long")["error"]["message"].mentions("exceeds").text();
    reproduce(&station)
        .says("HTTP 400\n")
        .says(&format!("\"message\":\"{}\"", refusal.trim_start_matches("HTTP 400: ")));

    let words = Vec::from_iter(command.iter().map(String::as_str));
    let args = [&["--only", "answers", "--"], &words[..], &["--rope-freq-base", "10"]].concat();
    station.check_server(&args).exits(Exit::Failed);
    station.valctl(&["show", "--limit", "1"]).succeeds().says("capital of France").says("answers: only");
    // The garbage itself changes with what the server has cached.
    let printed = reproduce(&station).says("expecting Paris, which showed the fault").stdout;
    let replies = Vec::from_iter(printed.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()));
    let answers = Vec::from_iter(replies.iter().filter_map(|reply| reply["choices"][0]["message"]["content"].as_str()));
    assert!(answers.len() >= 10, "{printed}");
    assert!(answers.iter().all(|answer| !answer.contains("Paris") && !answer.contains("Oslo")), "{answers:?}");
}
