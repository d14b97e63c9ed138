//! The dashboard and the report. Each is one HTML file with the same code inside it.

use std::borrow::Cow;

use gleaner_api::documents::charts::Dossier;
use gleaner_home::{NoRandomness, secret};

/// A debug build reads the file afresh, so that a change to it needs no new build.
macro_rules! asset {
    ($($part:literal),+) => {{
        let built_in = Cow::Borrowed(include_str!(concat!($($part),+)));
        #[cfg(debug_assertions)]
        let built_in = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/src/web/", $($part),+))
            .map_or(built_in, Cow::Owned);
        built_in
    }};
}

macro_rules! modules {
    ($($name:literal)+) => { [$(asset!("page/", $name, ".js")),+] };
}

pub fn dashboard() -> Result<String, NoRandomness> {
    let own = modules!("api" "sweeps" "load" "heat" "fared" "hosts" "host" "preview" "submit" "dashboard");
    page("'self'", "", &own)
}

pub fn report(dossier: &Dossier) -> Result<String, NoRandomness> {
    // With no `<`, no text in it can end its element or begin a comment.
    let data = serde_json::to_string(dossier).unwrap_or_default().replace('<', "\\u003c");
    page("'none'", &format!(r#"<script type="application/json" id="dossier">{data}</script>"#), &modules!("report"))
}

/// The modules are joined into one without their imports, so no two may give one name to different things.
fn page(may_reach: &str, data: &str, own: &[Cow<str>]) -> Result<String, NoRandomness> {
    let shared = modules!(
        "dom" "format" "parts" "plot" "progress" "chance" "scatter" "bars" "lanes" "paint" "gantt" "ledger" "task" "failures" "heading"
        "sweep"
    );
    let lines = shared.iter().chain(own).flat_map(|module| module.split_inclusive('\n'));
    let code: String = lines.filter(|line| !line.starts_with("import ")).collect();
    let (plot_licence, plot_code, plot_style) =
        (asset!("vendor/uPlot.LICENSE"), asset!("vendor/uPlot.iife.min.js"), asset!("vendor/uPlot.min.css"));
    let (style, nonce) = (asset!("page/style.css"), secret()?);
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; connect-src {may_reach}; \
         img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    );
    Ok(format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="referrer" content="no-referrer">
<title>gleaner</title>
<link rel="icon" href="data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 8 8'%3E%3Cpath d='M0 1.5h5M2 4h6M1 6.5h4' stroke='%232f8f6b' stroke-width='1.8'/%3E%3C/svg%3E">
<style nonce="{nonce}">{plot_style}{style}</style>
<body>
<noscript>This page draws its charts with JavaScript, which is switched off.</noscript>
{data}
<script nonce="{nonce}">/* uPlot: {plot_licence} */{plot_code}</script>
<script nonce="{nonce}" type="module">{code}</script>
"#
    ))
}
