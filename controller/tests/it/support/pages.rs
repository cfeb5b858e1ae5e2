//! Opens the HTML report, and starts a daemon for its pages.

use super::Workstation;
use super::browser::Browser;

/// The text of each element that matches, with `|` between them.
pub fn text(browser: &Browser, selector: &str) -> serde_json::Value {
    browser.eval(&format!("$$('{selector}').map((element) => element.textContent).join('|')"))
}

pub fn open_report(browser: &Browser, station: &Workstation) {
    station.valctl(&["report", "--format", "html", "-o", "report.html"]).succeeds();
    browser.open(&format!("file://{}", station.path("report.html").display()));
}

/// A daemon, and a way to make the address of one of its pages.
pub fn daemon(station: &Workstation) -> (impl Sized + use<>, impl Fn(&str) -> String + use<>) {
    let mut command = station.command(&["daemon", "--listen", "127.0.0.1:0"]);
    let mut child = command.stdout(std::process::Stdio::piped()).stderr(std::process::Stdio::null()).spawn().unwrap();
    let mut url = String::new();
    std::io::BufRead::read_line(&mut std::io::BufReader::new(child.stdout.take().unwrap()), &mut url).unwrap();
    let (base, token) = url.trim().split_once("/?").map(|(base, token)| (base.to_owned(), token.to_owned())).unwrap();
    (Daemon(child), move |page: &str| format!("{base}{page}{}{token}", if page.contains('?') { '&' } else { '?' }))
}

struct Daemon(std::process::Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}
