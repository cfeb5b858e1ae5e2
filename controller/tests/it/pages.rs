//! The HTML report and the daemon's pages, in a real browser.

use crate::support::browser::{ARROW_RIGHT, Browser, fetch};
use crate::support::pages::{daemon, open_report};
use crate::support::*;

const MARKUP: &str = "</pre></textarea><img id=planted src=x onerror=window.ran=1><script>window.ran=1</script>";
const IS_INERT: &str = "!window.ran && !$('#planted')";
const COMPARED: &str = "[[compare]]\nbaseline = \"bf16\"\ncandidate = \"fp8\"\nmax = { vram_ratio = 2 }\n";

fn with_markup(plan: String) -> String {
    plan.replace("A teapot", MARKUP).replace("--vram 1000", &format!("--vram 1000 --say '{MARKUP}'"))
}

#[test]
#[ignore = "needs a test host"]
fn the_report_shows_a_transparent_render_offline_and_its_sliders_move() {
    let host = TestHost::new();
    let browser = Browser::new();
    let station = host.workstation();
    station.launch(&with_markup(plan(&[("bf16", ""), ("fp8", "--alpha collapsed")], COMPARED))).exits(Exit::Failed);
    open_report(&browser, &station);
    browser.eval("$('.verdict').innerText").mentions("transparent");
    browser.wait_until("$('.swiped') && $$('.card img').every((image) => image.naturalWidth === 64)");
    let panes = browser.eval("$$('.card.fail .pane').map((pane) => pane.classList[1]).join()");
    assert_eq!(panes, "baseline,candidate,swiped,difference,alpha");

    browser.press("input.swipe", &ARROW_RIGHT.repeat(10));
    browser.eval("getComputedStyle($('.upper')).clipPath").mentions("60%");
    browser.press("input.zoom", &ARROW_RIGHT.repeat(3));
    browser.eval("getComputedStyle($('.candidate img')).transform").mentions("matrix(4,");

    assert_eq!(
        browser.eval("[$$('rect.loading').length, $$('rect.request').length, $('text.rule').textContent].join()"),
        "2,2,capacity, 24576 MiB"
    );
    assert_eq!(browser.eval("$('.prompt').textContent"), MARKUP);
    browser.eval("$('details.tail pre').textContent").mentions(MARKUP);
    assert_eq!(browser.eval(IS_INERT), true);
    assert_eq!(
        browser.eval("$$('[src], [href]:not([href^=\"#\"])').every((element) => (element.src ?? element.href).startsWith('data:'))"),
        true
    );
    browser.narrow_to(380);
    assert_eq!(browser.eval("document.documentElement.scrollWidth <= 380"), true);
    browser.assert_console_is_clean();
    assert!(!station.read("report.html").contains(host.path("").to_str().unwrap()));
}

#[test]
#[ignore = "needs Chromium"]
fn a_report_with_500_outputs_stays_small_and_shows_them_all() {
    let browser = Browser::new();
    let station = Workstation::new();
    let demo = "host = 'local'\n[gpu]\ndevices = []\n[serve]\ncommand = '{{agent}} demo-server --port {{port}}'\n";
    let seeds: Vec<u32> = (0..50).map(|index| 10 * index).collect();
    station.launch(&format!("{demo}[[case]]\nname = 'many'\nkind = 'image'\nparams = {{ prompt = 'x', size = '300x20', n = 10 }}\nseeds = {seeds:?}\nwaive.slowing = 'other tests share the CPUs'\n")).succeeds();
    open_report(&browser, &station);
    browser.click("#outputs-1 summary");
    browser.eval("$$('.card').at(-1).scrollIntoView()");
    browser.wait_until("$$('.card img').at(-1).naturalWidth === 256");
    assert_eq!(
        browser.eval("[$$('.card').length, $('.card img').getAttribute('src').slice(0, 14)].join()"),
        "500,data:image/png"
    );
    assert!(station.read("report.html").len() < 4 << 20);
    browser.assert_console_is_clean();
}

#[test]
#[ignore = "needs a test host"]
fn a_comment_comes_with_a_contact_sheet_and_a_vram_chart() {
    let host = TestHost::new();
    let station = host.workstation();
    station.launch(&plan(&[("bf16", ""), ("fp8", "--alpha collapsed --vram 500")], "")).exits(Exit::Failed);
    station.valctl(&["report", "-o", "draft.md"]).succeeds();
    let has = |name: &str, colour: [u8; 3]| {
        image::open(station.path(name)).unwrap().to_rgb8().pixels().any(|pixel| pixel.0 == colour)
    };
    assert!(has("draft-contact-sheet.png", [204; 3]), "the checkerboard shows through");
    assert!(has("draft-vram.png", [230, 140, 0]), "the second variant has a curve");
    let table = station.valctl(&["results"]).succeeds().says("█").stdout;
    assert!(table.lines().all(|line| line.chars().count() <= 100), "{table}");
}

#[test]
#[ignore = "needs a test host"]
fn a_live_run_updates_without_a_reload_and_every_page_keeps_markup_as_text() {
    let host = TestHost::new();
    let browser = Browser::new();
    let station = host.workstation();
    let (_daemon, page) = daemon(&station);
    let plan = with_markup(plan(&[("bf16", ""), ("fp8", "--noise 3 --gate open")], COMPARED));
    station.write("plan.toml", &plan);
    station.valctl(&["launch", "plan.toml", "--detach", "--issue", "<b id=planted>7"]).succeeds();
    browser.open(&page("/"));
    browser.wait_for_text("Stand-in GPU 24GB");
    browser.eval("$('#queue').innerText").mentions("Run 1");
    assert_eq!(browser.eval(IS_INERT), true);

    browser.open(&page("/runs/1"));
    browser.eval("window.sameLoad = true");
    browser.wait_for_text("variant 2/2 fp8, teapot, 0/1 done");
    browser.wait_until("$('polyline') && $('#log').innerText.includes('onerror')");
    host.write("open", "");
    browser.wait_until("$('.verdict.pass') && $('.swiped') && $('.difference img').naturalWidth === 64");
    assert_eq!(browser.eval(&format!("window.sameLoad && {IS_INERT}")), true);

    station.launch(&plan).succeeds();
    for (path, text) in [
        ("/runs/1/log?q=ONERROR%3Dwindow", MARKUP),
        ("/compare?a=1&b=2", "baseline: fp8 of run 1"),
        ("/history?plan=test", "maximum 2"),
        ("/draft?run=1", "Copy the Markdown"),
    ] {
        browser.open(&page(path));
        browser.wait_for_text(text);
        assert_eq!(browser.eval(IS_INERT), true, "{path}");
    }
    assert_eq!(browser.eval("$('#markdown').value"), station.valctl(&["report", "1"]).succeeds().stdout);
    browser.click("button.copy");
    browser.wait_until("$('#copied').innerText");
    browser.assert_console_is_clean();
}

#[test]
fn the_daemon_answers_only_reads_on_loopback_with_the_token() {
    let station = Workstation::new();
    station.valctl(&["daemon", "--listen", "0.0.0.0:0"]).exits(Exit::Usage).says("loopback");
    station.valctl(&["launch", &shipped_plan("demo.toml")]).succeeds();
    let (_daemon, page) = daemon(&station);
    let get = |url: &str| fetch(|client| client.get(url)).unwrap();
    let url = page("/api/results");
    let (bare, token) = url.split_once("?token=").unwrap();
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&get(&url).1).unwrap(),
        station.valctl(&["results", "--json"]).json()
    );
    assert_eq!(
        [bare.to_owned(), format!("{url}0"), page("/runs/9"), page("/media/file/valctl.db")].map(|url| get(&url).0),
        [401, 401, 404, 404]
    );
    assert_eq!(fetch(|client| client.get(bare).bearer_auth(token)).unwrap().0, 200);
    assert_eq!(fetch(|client| client.get(&url).header("host", "rebound.example")).unwrap().0, 403);
    assert_eq!(fetch(|client| client.post(&url)).unwrap().0, 405);
    let metrics = get(&page("/metrics")).1;
    assert!(metrics.contains("valctl_last_run_passed{plan=\"demo\",host=\"local\"} 1\n"), "{metrics}");
    assert!(metrics.contains("valctl_runs{state=\"finished\"} 1\n"), "{metrics}");
}
