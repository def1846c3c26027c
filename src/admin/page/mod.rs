//! The status page: one document that loads nothing else, and works without its script.

use askama::Template;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::digest::{SHA256, digest};

use super::login::Forms;
use super::overview::Overview;
use super::words;
use crate::clock::seconds_since_1970;
use crate::model::{AdminState, Outcome, Status};

const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");
const EVENTS_SHOWN: usize = 12;

#[derive(Template)]
#[template(path = "page.html", config = "src/admin/page/askama.toml")]
struct Page<'a> {
    overview: Overview<'a>,
    status: &'a Status,
    forms: Option<&'a Forms>,
    outcome: Option<&'a Outcome>,
}

/// With `forms`, each backend has a button.
pub fn render(status: &Status, forms: Option<&Forms>, outcome: Option<&Outcome>) -> String {
    let page = Page {
        overview: Overview::of(status, seconds_since_1970()),
        status,
        forms,
        outcome,
    };
    page.render().expect("writing to a string cannot fail")
}

/// Lets the page run its own style and script and nothing else, outside any frame.
pub fn policy() -> String {
    let hash = |text: &str| STANDARD.encode(digest(&SHA256, text.as_bytes()));
    format!(
        "default-src 'none'; style-src 'sha256-{}'; script-src 'sha256-{}'; connect-src 'self'; \
         img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
        hash(STYLE),
        hash(SCRIPT)
    )
}
