//! A page leaves nothing out, and does not go stale, without saying so. The cause of a failure is on its first screen.

use crate::support::browser::{ARROW_RIGHT, Browser, fetch};
use crate::support::pages::{daemon, open_report, text};
use crate::support::*;

#[test]
#[ignore = "needs a test host"]
fn a_crash_is_on_the_first_screen_and_a_log_is_filtered_and_paged() {
    let host = TestHost::new();
    let browser = Browser::new();
    let station = host.workstation();
    station
        .launch(&plan(&[("crashes", "--say 'the kernel is missing' --start exit"), ("talks", "--burst 600")], ""))
        .exits(Exit::Failed);
    let (_daemon, page) = daemon(&station);
    browser.open(&page("/runs/1"));
    browser.narrow_to(390);
    text(&browser, ".cause[open] pre").mentions("the kernel is missing");
    assert!(browser.eval("$('.cause pre').getBoundingClientRect().bottom").number() < 800.0);
    browser.assert_it_fits("crash");
    browser.click(".tail summary");
    browser.click(".tail button");
    browser.wait_for_text("Log of run 1");
    assert!(!text(&browser, ".log").text().contains("talks"));
    browser.open(&page("/runs/1/log?of=talks"));
    browser.assert_it_fits("log");
    browser.click("#log a");
    browser.wait_for_text("Lines 1 to 500 of 6");

    browser.open(&page("/runs/99"));
    browser.assert_it_fits("unknown");
    browser.wait_for_text("There is no run 99");
    browser.click("main a");
    browser.wait_for_text("Run 1");
}

#[test]
#[ignore = "needs a test host"]
fn pages_stay_current_under_the_focus_and_say_when_they_are_not() {
    let host = TestHost::new();
    let browser = Browser::new();
    let station = host.workstation();
    let relay = Relay::to(host.start_sshd(""));
    host.reach_at(&station, relay.port);
    let launch = |flags: &str, more: &[&str]| {
        station.write("plan.toml", plan(&[("only", flags)], ""));
        station.valctl(&[&["launch", "plan.toml", "--issue", "7"], more].concat())
    };
    launch("", &[]).succeeds();
    let (running, page) = daemon(&station);
    browser.open(&page("/draft?issue=7"));
    browser.click("#markdown");
    launch("--picture black", &[]).exits(Exit::Failed);
    browser.wait_until("$('#markdown').value.includes('blank')");
    browser.assert_it_fits("draft");

    browser.open(&page("/"));
    browser.eval("$('#issues .scroll').focus()");
    launch("--gate open", &["--detach"]).succeeds();
    browser.wait_until("$('#issues .badge.running') && document.activeElement.matches('#issues .scroll')");
    relay.stall();
    relay.cut();
    browser.wait_until("$('#queue .badge.disconnected')");
    browser.assert_it_fits("disconnected");
    relay.resume();
    host.write("open", "");
    browser.wait_for_text("Nothing is running");
    drop(running);
    browser.wait_for_text("This page is not current: the daemon does not answer");
}

#[test]
#[ignore = "needs a test host"]
fn a_guest_sees_who_holds_the_gpu_and_is_not_told_to_approve() {
    let host = TestHost::new();
    let browser = Browser::new();
    let station = host.workstation();
    host.hold_vram(host.spawn("sleep 1000"), "9000");
    station.write("plan.toml", plan(&[("only", "")], ""));
    station.valctl(&["launch", "plan.toml", "--wait", "--detach"]).succeeds();
    let (_daemon, page) = daemon(&station);
    browser.open(&page("/"));
    browser.wait_until("$('#hosts li')?.innerText.includes('9000 MiB, bare process') && !$('#hosts pre')");
    browser.assert_it_fits("hosts");
    browser.open(&page("/runs/1"));
    browser.wait_for_text("You are a guest there");
    assert!(!text(&browser, "main").text().contains("approve"));
    browser.assert_it_fits("waiting");
}

#[test]
#[ignore = "needs a test host"]
fn two_runs_and_their_history_show_findings_steps_and_own_figures() {
    let host = TestHost::new();
    let browser = Browser::new();
    let station = host.workstation();
    let with = |flags: &str| {
        let step = "[[step]]\nname = 'unit'\ncommand = 'echo score 0.97'\nextract.score = 'score (.*)'\n";
        let plan = plan(&[("limited", flags), ("free", "")], step);
        plan.replace("name = \"limited\"", "name = 'limited'\nmax.vram_peak_mib = 1200\nextract.layers = 'layers (.*)'")
    };
    station.launch(&with("--say 'layers 28'")).succeeds();
    station.launch(&with("--say 'layers 29' --fixed-seed 5 --vram 1100")).succeeds();
    station.write("plan.toml", with("--gate never --vram 1150 --say begun"));
    station.valctl(&["launch", "plan.toml", "--detach"]).succeeds();
    station.wait_for_log("3", "begun");
    station.valctl(&["cancel", "3"]).succeeds();
    let (_daemon, page) = daemon(&station);
    browser.open(&page("/runs/2"));
    browser.click("a[href$='&b=2']");
    browser.wait_for_text("Run 2 against run 1");
    text(&browser, ".finding").mentions("diverged");
    assert_eq!(text(&browser, ".card .badge"), "diverged|identical");
    text(&browser, "tr").mentions("layers2829").mentions("unitscore0.9700.970");
    browser.assert_it_fits("compare");

    browser.open(&page("/history?plan=test&metric=vram_peak_mib"));
    text(&browser, "option").mentions("score").mentions("layers");
    text(&browser, ".legend span").mentions("maximum of limited");
    assert!(!text(&browser, ".legend span").text().contains("maximum of free"));
    assert_eq!(browser.eval("$$('g')[1].querySelectorAll('circle').length"), 2, "the cancelled run has no point");
    text(&browser, "tbody tr").mentions("cancelled").mentions(&station.results("1")["created_at"].text()[..10]);
    browser.assert_it_fits("history");

    station.launch(&with("--say 'layers 30'")).succeeds();
    let metrics = fetch(|client| client.get(page("/metrics"))).unwrap().1;
    assert!(
        metrics.contains("step=\"unit\",metric=\"score\"} 0.97") && metrics.contains("metric=\"layers\"} 30"),
        "{metrics}"
    );
    needs_programs(&["promtool"]);
    station.write("metrics", metrics);
    station.run("sh", &["-c", "promtool check metrics <metrics"]).succeeds();
}

#[test]
#[ignore = "needs a test host"]
fn ten_long_names_are_told_apart_with_their_peaks_and_stay_though_they_name_the_host() {
    let host = TestHost::new();
    let browser = Browser::new();
    host.set_gpu("cards", 2);
    let station = host.workstation();
    let named = |index: usize| {
        (
            format!("testhost-with-flash-attention-{index}-and-an-fp8-cache-at-the-full-context"),
            format!("--vram {}", 1000 * index),
        )
    };
    let mut variants: Vec<(String, String)> = (1..=10).map(named).collect();
    variants[9].1 += " --fail oom";
    let variants: Vec<(&str, &str)> = variants.iter().map(|(name, flags)| (&**name, &**flags)).collect();
    station.launch(&plan(&variants, "[gpu]\ndevices = [0, 1]")).exits(Exit::Failed);
    open_report(&browser, &station);
    assert!(station.read("report.html").contains(variants[0].0));
    let distinct = |expression: &str| browser.eval(&format!("new Set({expression}).size"));
    assert_eq!(distinct("$$('text.name').map((name) => name.textContent)"), 10);
    assert_eq!(distinct("$$('text.name').map((name) => getComputedStyle(name).fill)"), 10);
    text(&browser, ".legend span").mentions("peak 9000 MiB").mentions("GPU 1, peak 0 MiB");
    assert_eq!(browser.eval("$('text.oom').parentNode.lastElementChild.matches('text.oom')"), true);
    browser.assert_it_fits("ten");
}

#[test]
#[ignore = "needs a test host"]
fn a_missed_limit_and_a_waiver_are_beside_their_output_and_each_plans_problems_are_named() {
    let host = TestHost::new();
    let browser = Browser::new();
    let station = host.workstation();
    let limit = "[[compare]]\nbaseline = 'bf16'\nmin.psnr_db = 45\n";
    let first = plan(&[("bf16", ""), ("fp8", "--noise 9")], limit);
    let second = plan(&[("black", "--picture black"), ("broken", "--fail http")], "waive.blank = 'a night sky'")
        .replace("\"test\"", "'second'");
    for plan in [first, second] {
        station.launch(&format!("issue = 3\n{plan}")).exits(Exit::Failed);
    }
    station.valctl(&["report", "--issue", "3", "-o", "report.html"]).succeeds();
    browser.open(&format!("file://{}", station.path("report.html").display()));
    text(&browser, "main > :is(h2, h3)").mentions("test on Stand-in GPU 24GB|Problems|").mentions("second on");
    text(&browser, "main > ul:first-of-type").mentions("limit >= 45");
    text(&browser, ".remark.fail").mentions("limit >= 45");
    text(&browser, ".remark.waived").mentions("(waived: a night sky)");
    browser.assert_it_fits("limits");

    browser.press("input.zoom", &ARROW_RIGHT.repeat(3));
    browser.point_at(".baseline .frame", [-40, -30], true);
    let spot = || browser.eval("$('.zoomed').style.getPropertyValue('--spot')");
    let chosen = spot();
    browser.point_at(".baseline .frame", [0, 60], false);
    browser.point_at("input.swipe", [20, 0], true);
    assert!(chosen != "" && spot() == chosen, "{chosen}");
}

#[test]
#[ignore = "needs a test host"]
fn a_matrix_has_a_curve_for_each_setting_and_equal_outputs_each_have_a_card() {
    let host = TestHost::new();
    let browser = Browser::new();
    let station = host.workstation();
    let cases =
        "[[case]]\nname = 'three'\nkind = 'image'\nprompts = ['a', 'b', 'c']\nparams.size = '64x48'\nseeds = [1]
        [[case]]\nname = 'load'\nkind = 'image'\nparams = { prompt = 'x', size = '64x48' }\nrequests = 5\nseeds = [1]
        matrix = { steps = [1, 2], concurrency = [1, 2, 4], voice = ['a', 'b'] }";
    station.launch(&plan(&[("only", "")], cases));
    open_report(&browser, &station);
    text(&browser, ".card .prompt").mentions("|a|b|c|");
    text(&browser, ".card h3").mentions("the same 5 times");
    let curves = |title: &str| {
        browser.eval(&format!("$$('[aria-label=\"{title}\"] polyline').map((line) => line.points.length).join()"))
    };
    assert_eq!(curves("latency p95, s by concurrency"), "3,3,3,3");
    assert_eq!(curves("requests/s by steps"), "2,2,2,2,2,2");
    browser.assert_it_fits("matrix");
}

#[test]
#[ignore = "needs Chromium"]
fn an_issue_with_many_runs_hides_no_other() {
    let station = Workstation::new();
    let browser = Browser::new();
    for issue in ["old"].into_iter().chain(["busy"; 12]) {
        station
            .launch(&format!(
                "host = 'local'\nissue = '{issue}'\n[gpu]\ndevices = []\n[[step]]\nname = 's'\ncommand = 'true'"
            ))
            .succeeds();
    }
    let (_daemon, page) = daemon(&station);
    browser.open(&page("/"));
    text(&browser, "#issues").mentions("Issue old").mentions("See all 12 runs");
    browser.click("#issues .aside a");
    browser.wait_until("$$('#issues tbody tr').length === 12");
}

#[test]
#[ignore = "needs Chromium"]
fn a_clip_plays_beside_many_replies_and_what_is_cut_is_counted() {
    let station = Workstation::new();
    let browser = Browser::new();
    needs_programs(&["ffmpeg"]);
    station.run("ffmpeg", &["-f", "lavfi", "-i", "sine=d=60", "-b:a", "200k", "-f", "adts", "tone.aac"]).succeeds();
    let clip = "[[case]]\nname = 'clip'\nkind = 'audio'\nprompts = ['clip']";
    let prompts = Vec::from_iter((1..=70).rev().map(|number| (number * 80).to_string()));
    let texts = format!("[[case]]\nname = 'replies'\nkind = 'chat'\nprompts = {prompts:?}");
    let make =
        format!("case $1 in clip) cp {} $2;; *) seq -s ' ' $1 -1 1 >$2;; esac", station.path("tone.aac").display());
    let script =
        format!("[[variant]]\nname = 'v'\nrun = ['sh', '-c', {make:?}, 'sh', '{{{{prompt}}}}', '{{{{output}}}}']");
    station.launch(&format!("host = 'local'\n[gpu]\ndevices = []\n{script}\n{texts}\n{clip}")).succeeds();
    open_report(&browser, &station);
    text(&browser, ".left-out").mentions("20 more of the replies that passed");
    text(&browser, ".reply").mentions("characters not shown");
    browser.eval("$('audio').load()");
    browser.eval("$('audio').preload = 'auto'");
    browser.wait_until("$('audio').duration > 50");
    browser.assert_it_fits("clip");
}

#[test]
#[ignore = "needs a browser"]
fn headings_and_lists_follow_the_store_and_keep_what_the_reader_chose() {
    let station = Workstation::new();
    let browser = Browser::new();
    let launch = |command: &str| {
        station.launch(&format!("host = 'local'\ngpu.devices = []\n[[step]]\nname = 's'\ncommand = '{command}'"))
    };
    launch("false").exits(Exit::Failed);
    let (_daemon, page) = daemon(&station);
    browser.open(&page("/compare"));
    launch("true").succeeds();
    browser.wait_for_text("Run 2 against run 1");
    // In one script, as the page may refresh its list between two.
    browser.eval(
        "($('select[name=b]').value = '1') && $('select[name=b]').dispatchEvent(new Event('input', { bubbles: true }))",
    );
    launch("false").exits(Exit::Failed);
    browser.wait_until("$('select[name=b]').length == 3 && $('select[name=b]').value == '1'");

    browser.open(&page("/runs/last"));
    launch("true").succeeds();
    browser.wait_until("$('h1')?.textContent.startsWith('Run 4') && $('.verdict.pass')");
    browser.open(&page("/runs/4/log?of=other"));
    browser.wait_for_text("has no log of a step or variant");
}

#[test]
fn a_sweep_draws_no_cell_in_which_most_requests_failed_and_labels_one_in_which_some_did() {
    let station = Workstation::local();
    let cells = "{ spared = [9, 3, 1] }";
    let variant =
        format!("[[variant]]\nname = 'v'\nmatrix = {cells}\nargs = '--fail http --fail-after {{{{spared}}}}'\n");
    station.launch(&format!("serve.command = '{SERVER}'\n{variant}{TEAPOT}seeds = [1, 2, 3, 4]\n"));
    station.valctl(&["report", "-o", "report.htm"]).succeeds();
    let page = station.read("report.htm");
    assert!(page.contains(">1 failed</text>") && !page.contains(">3 failed</text>"), "{page}");
    assert!(page.contains("without 1 cell where most requests failed") && page.contains("1 of 4 failed"), "{page}");
}
