//! A page puts what matters in sight, on a phone too, and draws no failure as a good result.

use crate::support::browser::{ARROW_RIGHT, Browser, fetch};
use crate::support::pages::{daemon, open_report, text};
use crate::support::*;
use crate::text_quality::two_servers;

#[test]
#[ignore = "needs Chromium"]
fn a_graded_card_has_its_question_and_reason_and_flipped_answers_come_first() {
    let station = Workstation::local();
    let browser = Browser::new();
    let examples = "Q: What is one and one? A: Two. ".repeat(40);
    let prompt = |index| format!("{examples}Q: What is {index} times one?");
    let row = |index| format!("{}\n", serde_json::json!({ "question": prompt(index), "answer": index }));
    station.write("sums.jsonl", (0..70).map(row).collect::<String>());
    let rest = "prompts = 'sums.jsonl'\ngrade = 'number'\n[[compare]]\nbaseline = 'a'\nmax.flip_rate = 0";
    let plan = two_servers(&station, &[], &[], rest);
    for (name, lead, wrong) in [("a.json", "It is", 68), ("b.json", "That makes", 69)] {
        let reply = |index| (prompt(index), format!("{lead} {}.", if index == wrong { 5 } else { index }));
        station.write(name, serde_json::Value::from_iter((0..70).map(reply)).to_string());
    }
    station.launch(&plan).exits(Exit::Failed);
    open_report(&browser, &station);
    assert!(text(&browser, ".card h3").text().starts_with("wrong b, text, row 70|right b, text, row 69|"));
    text(&browser, ".card.wrong .remark").mentions("Expected \"69\", and read \"5\". Flipped: a was right");
    text(&browser, ".card.wrong .prompt").mentions("What is 69 times one?");
    text(&browser, "#flips-1 td").mentions("What is 69 times one?");
    browser.assert_it_fits("graded");

    text(&browser, "#contents a").mentions("Problems|Comparisons|");
    browser.press("#contents input", "row 70");
    assert!(text(&browser, ".card:not([hidden]) h3").text().starts_with("wrong b, text, row 70"));
    assert!(browser.eval("$$('.card:not([hidden])').length").number() < 4.0);
    browser.assert_console_is_clean();
}

#[test]
#[ignore = "needs Chromium"]
fn the_change_is_on_a_phones_first_screen_and_a_zoomed_click_goes_to_its_spot() {
    let station = Workstation::local();
    let browser = Browser::new();
    let plan = plan(&[("a", ""), ("b", "--noise 3")], "[[compare]]\nbaseline = 'a'\n");
    for _ in 0..2 {
        station.launch(&format!("rounds = 2\n{plan}")).succeeds();
    }
    open_report(&browser, &station);
    browser.assert_it_fits("rounds");
    browser.narrow_to(390);
    let interval = browser.eval("$('[data-title=\"95% interval\"]').getBoundingClientRect()");
    assert!(interval["right"].number() < 390.0 && interval["bottom"].number() < 800.0, "{interval}");

    browser.narrow_to(1280);
    browser.press("input.zoom", &ARROW_RIGHT.repeat(3));
    browser.eval("$('.zoomed .baseline').scrollIntoView({ block: 'center' })");
    let left = || browser.eval("$('.zoomed .baseline img').getBoundingClientRect().left").number();
    let before = left();
    browser.point_at(".zoomed .baseline .frame", [40, 0], true);
    assert!((left() - (before - 40.0)).abs() < 3.0, "what was 40 pixels to the right is now in the middle");
    browser.assert_it_fits("zoomed");

    let (_daemon, page) = daemon(&station);
    browser.open(&page("/history?plan=test&metric=latency_ratio"));
    assert_eq!(browser.eval("$$('.whisker').length"), 2);
    browser.assert_it_fits("intervals");
}

#[test]
#[ignore = "needs Chromium"]
fn a_probe_that_missed_is_a_cross_and_names_its_bound() {
    let station = Workstation::local();
    let browser = Browser::new();
    let search =
        "input_tokens = 40\nrequests = 8\nslo = { ttft_s = 900, latency_s = 2 }\nsearch.concurrency = [1, 8, 7]";
    let case = format!("[[case]]\nname = 'chat'\nkind = 'chat'\n{search}");
    station.launch(&omni_plan("--cache off --context 999 --max-num-seqs 1 --delay-s 0.4", &[case])).succeeds();
    station.valctl(&["results"]).says("8 missed on latency_s");
    open_report(&browser, &station);
    assert_eq!(text(&browser, "text.trouble"), "8|8");
    text(&browser, ".legend").mentions("8 missed on latency_s");
    assert_eq!(browser.eval("$('text.cross').parentNode.querySelector('polyline').points.length"), 1);
    browser.assert_it_fits("probes");
}

#[test]
#[ignore = "needs Chromium"]
fn a_live_page_tells_of_a_failure_at_once_and_makes_way_when_its_run_is_removed() {
    let station = Workstation::local();
    let browser = Browser::new();
    station.launch("[[step]]\nname = 'count'\ncommand = 'seq 2000'").succeeds();
    let (_daemon, page) = daemon(&station);
    browser.open(&page("/runs/2"));
    browser.wait_for_text("There is no run 2");
    station.write_plan("plan.toml", plan(&[("broken", "--fail http"), ("held", "--gate open")], ""));
    station.valctl(&["launch", "plan.toml", "--detach"]).succeeds();
    browser.wait_for_text("variant 2/2 held, teapot, 0/1 done");
    browser.wait_for_text("broken, teapot: HTTP 500");
    browser.assert_it_fits("live");
    station.write("open", "");
    browser.wait_until("$('.verdict.fail')");

    let picture = browser.eval("$('.candidate img').src");
    let part = fetch(|client| client.get(picture.text()).header("range", "bytes=1-3"));
    assert_eq!(part, Some((206, "PNG".into())));
    assert_eq!(fetch(|client| client.get(picture.text()).header("range", "bytes=9999999-")).unwrap().0, 416);

    browser.open(&page("/compare?a=1&b=2"));
    browser.eval("($('select[name=a]').value = '2') && $('form').submit()");
    browser.wait_for_text("Run 2 against run 2");
    browser.eval("history.back()");
    browser.wait_until("document.body.innerText.includes('against run 1') && $('select[name=a]').value == '1'");
    browser.assert_it_fits("back");

    browser.open(&page("/runs/1/log?q=1234"));
    text(&browser, ".log").mentions("1232\n1233\n1234\n1235\n1236");
    browser.assert_it_fits("search");
    browser.click(".log a");
    browser.wait_until("$(':target')?.textContent == 'count 1234'");

    browser.open(&page("/draft?run=2"));
    station.valctl(&["remove", "2"]).succeeds();
    browser.wait_for_text("There is no run 2");
    browser.assert_it_fits("removed");
}

#[test]
#[ignore = "needs a test host"]
fn a_variant_that_ran_out_of_memory_in_one_round_is_the_upper_curve_and_is_not_called_better() {
    let host = TestHost::new();
    let browser = Browser::new();
    let station = host.workstation();
    let second_start_fails = "#!/bin/sh\n[ -e started ] && more='--vram 24000 --fail oom'\n\
        touch started\nexec model_server.py --port $1 --vram 500 $more\n";
    host.install("frail", second_start_fails);
    let variants = "[[variant]]\nname = 'a'\nargs = '--vram 9000 --delay-s 0.4'\n\
        [[variant]]\nname = 'b'\ncommand = 'frail {{port}}'";
    let plan = format!("rounds = 3\nserve.command = '{SERVER}'\n{variants}{TEAPOT}[[compare]]\nbaseline = 'a'");
    station.launch(&plan).exits(Exit::Failed);
    station.valctl(&["results"]).says("rounds have it").never_says("better");
    open_report(&browser, &station);
    text(&browser, ".legend span").mentions("b, peak 24000 MiB, ran out of memory");
    let tops = browser.eval("$$('[aria-label=\"VRAM, MiB\"] polyline').map((line) => line.getBBox().y)");
    assert!(tops[1].number() < tops[0].number() && browser.eval("$$('text.oom').length") == 1, "{tops}");
    browser.assert_it_fits("oom-in-a-round");
}

#[test]
#[ignore = "needs Chromium"]
fn history_draws_imported_runs_in_the_order_of_its_table_and_a_host_may_have_no_gpu() {
    let sender = Workstation::local();
    let station = Workstation::local();
    for score in [1, 2, 3] {
        let step = format!("[[step]]\nname = 'unit'\ncommand = 'echo score {score}'\nextract.score = 'score (.*)'");
        sender.launch(&format!("name = 'nightly'\n{step}")).succeeds();
    }
    for run in ["3", "1", "2"] {
        let archive = sender.path(&format!("{run}.tar.gz")).display().to_string();
        sender.valctl(&["export", run, "-o", &archive]).succeeds();
        station.valctl(&["import", &archive]).succeeds();
    }
    let browser = Browser::new();
    let (_daemon, page) = daemon(&station);
    browser.open(&page("/history?plan=nightly&metric=score"));
    let heights = browser.eval("$$('circle').map((point) => point.cy.baseVal.value)");
    assert!(heights.items().len() == 3 && heights.items().is_sorted_by(|a, b| a.number() > b.number()), "{heights}");
    assert_eq!(text(&browser, "tbody a"), "Run 1|Run 3|Run 2");
    browser.assert_it_fits("imported");

    station.configure("[hosts.local]");
    browser.open(&page("/"));
    browser.wait_for_text("no GPU");
    browser.assert_it_fits("no-gpu");
}
