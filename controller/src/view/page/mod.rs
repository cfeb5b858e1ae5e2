//! HTML, for the HTML report and the daemon's pages alike. Templates escape all that they are given.

pub mod capacity;
pub mod chart;
pub mod charts;
mod choice;
pub mod embed;
pub mod gallery;
mod grid;
pub mod pictures;
mod prose;
pub mod raster;
mod replies;
mod run;
mod sweeps;
mod trade_offs;

use std::sync::LazyLock;

use anyhow::Result;
use base64::Engine;
use minijinja::Environment;
use minijinja::value::Serde;
use serde::Serialize;
use sha2::Digest;

pub use prose::Prose;
pub use run::{RunPage, Traces};

const SCRIPT: &str = include_str!("../../../templates/page.js");

macro_rules! templates {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../../templates/", $name)))),*] };
}

static TEMPLATES: LazyLock<Environment> = LazyLock::new(|| {
    let mut environment = Environment::new();
    for (name, source) in templates!(
        "base.html",
        "parts.html",
        "report.html",
        "overview.html",
        "run.html",
        "log.html",
        "compare.html",
        "history.html",
        "draft.html",
        "error.html",
        "chart.html"
    ) {
        environment.add_template(name, source).expect("the templates are valid");
    }
    // The only script that may run is ours, whatever gets into a page.
    let digest = base64::prelude::BASE64_STANDARD.encode(sha2::Sha256::digest(SCRIPT));
    let policy = format!(
        "default-src 'none'; img-src 'self' data:; media-src 'self' data:; connect-src 'self'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'; base-uri 'none'; form-action 'self'"
    );
    environment.add_global("policy", policy);
    environment.add_global("gain", pictures::GAIN);
    environment.add_global("script", minijinja::Value::from_safe_string(SCRIPT.into()));
    environment
        .add_global("style", minijinja::Value::from_safe_string(include_str!("../../../templates/page.css").into()));
    environment.add_filter("marked", replies::marked);
    environment.add_filter("pieces", crate::text::text_and_code);
    environment.add_filter("heading", crate::text::title);
    environment
});

pub fn render(template: &str, context: impl Serialize) -> Result<String> {
    Ok(TEMPLATES.get_template(template)?.render(Serde(context))?)
}
