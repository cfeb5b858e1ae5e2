//! Headless Chromium, driven through chromedriver.

use std::process::Command;

use base64::Engine;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::workstation::Running;
use super::{Json, free_port, needs_programs, wait_for, wait_until};

pub const ARROW_RIGHT: &str = "\u{e014}";

pub fn fetch(request: impl FnOnce(reqwest::Client) -> reqwest::RequestBuilder) -> Option<(u16, String)> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let response = request(reqwest::Client::builder().no_proxy().build().unwrap()).send().await.ok()?;
        Some((response.status().as_u16(), response.text().await.ok()?))
    })
}

pub struct Browser {
    session: String,
    _driver: Running,
    _profile: TempDir,
}

impl Browser {
    pub fn new() -> Self {
        needs_programs(&["chromium", "chromedriver"]);
        let port = free_port();
        let profile = TempDir::new().unwrap();
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={port}"));
        let driver = Running::start(command);
        let base = format!("http://127.0.0.1:{port}");
        wait_for("chromedriver", || fetch(|client| client.get(format!("{base}/status"))));

        let quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync";
        let mut args: Vec<String> = quiet.split(' ').map(String::from).collect();
        args.extend([format!("--user-data-dir={}", profile.path().display()), "--window-size=1200,2000".into()]);
        // Chromium does not start as root with its sandbox.
        args.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".into()));
        let wanted = json!({ "goog:chromeOptions": { "args": args }, "goog:loggingPrefs": { "browser": "ALL" } });
        let mut browser = Browser { session: format!("{base}/session"), _driver: driver, _profile: profile };
        let id = browser.call("", json!({ "capabilities": { "alwaysMatch": wanted } }))["sessionId"].text().to_owned();
        browser.session += &format!("/{id}");
        browser
    }

    #[track_caller]
    fn call(&self, path: &str, body: Value) -> Value {
        let (status, text) = fetch(|client| client.post(format!("{}{path}", self.session)).json(&body)).unwrap();
        assert_eq!(status, 200, "{path} {body}: {text}");
        serde_json::from_str::<Value>(&text).unwrap()["value"].take()
    }

    pub fn open(&self, url: &str) {
        self.call("/url", json!({ "url": url }));
    }

    /// `$` and `$$` find one element and all.
    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        let script = format!(
            "const $ = (s) => document.querySelector(s), $$ = (s) => [...document.querySelectorAll(s)]; return {expression}"
        );
        self.call("/execute/sync", json!({ "script": script, "args": [] }))
    }

    #[track_caller]
    pub fn wait_until(&self, expression: &str) {
        wait_until(expression, || self.eval(&format!("Boolean({expression})")) == true);
    }

    #[track_caller]
    pub fn wait_for_text(&self, text: &str) {
        self.wait_until(&format!("document.body?.innerText.includes({})", json!(text)));
    }

    #[track_caller]
    fn element(&self, selector: &str) -> String {
        let found = self.call("/element", json!({ "using": "css selector", "value": selector }));
        format!("/element/{}", found.as_object().unwrap().values().next().unwrap().text())
    }

    #[track_caller]
    pub fn press(&self, selector: &str, keys: &str) {
        self.call(&format!("{}/value", self.element(selector)), json!({ "text": keys }));
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.call(&format!("{}/click", self.element(selector)), json!({}));
    }

    pub fn narrow_to(&self, width: u32) {
        let params = json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false });
        self.devtools("Emulation.setDeviceMetricsOverride", params);
    }

    fn devtools(&self, command: &str, params: Value) -> Value {
        self.call("/goog/cdp/execute", json!({ "cmd": command, "params": params }))
    }

    /// Moves the mouse over an element, this far from its centre, and clicks there if asked.
    pub fn point_at(&self, selector: &str, [x, y]: [i32; 2], clicks: bool) {
        let element = self.call("/element", json!({ "using": "css selector", "value": selector }));
        let mut actions = vec![json!({ "type": "pointerMove", "origin": element, "x": x, "y": y })];
        actions.extend(
            ["pointerDown", "pointerUp"].iter().filter(|_| clicks).map(|kind| json!({ "type": kind, "button": 0 })),
        );
        self.call("/actions", json!({ "actions": [{ "type": "pointer", "id": "mouse", "actions": actions }] }));
    }

    /// Neither the page nor a chart may need scrolling sideways, on a phone or a laptop. With `VALCTL_TEST_SCREENSHOTS`
    /// naming a folder, it gets a picture at each width, light and dark.
    #[track_caller]
    pub fn assert_it_fits(&self, name: &str) {
        for width in [390, 1280] {
            self.narrow_to(width);
            let widest = self.eval("Math.max(document.documentElement.scrollWidth, ...$$('svg text').map((text) => text.getBoundingClientRect().right))");
            assert!(widest.number() <= f64::from(width), "{name} is {widest} pixels wide at {width}");
            let Some(folder) = std::env::var_os("VALCTL_TEST_SCREENSHOTS") else { continue };
            for scheme in ["dark", "light"] {
                self.devtools(
                    "Emulation.setEmulatedMedia",
                    json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] }),
                );
                let height = self.eval("Math.min(3000, document.body.scrollHeight)");
                let clip = json!({ "x": 0, "y": 0, "width": width, "height": height, "scale": 1 });
                let shot =
                    self.devtools("Page.captureScreenshot", json!({ "clip": clip, "captureBeyondViewport": true }));
                let path = std::path::Path::new(&folder).join(format!("{name}-{width}-{scheme}.png"));
                std::fs::write(path, base64::prelude::BASE64_STANDARD.decode(shot["data"].text()).unwrap()).unwrap();
            }
        }
    }

    #[track_caller]
    pub fn assert_console_is_clean(&self) {
        let log = self.call("/se/log", json!({ "type": "browser" }));
        assert!(log.items().iter().all(|entry| entry["level"] != "SEVERE"), "{log:#}");
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        fetch(|client| client.delete(&self.session));
    }
}
