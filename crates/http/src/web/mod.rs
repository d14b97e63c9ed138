//! The dashboard and the report. Each is one HTML file with the same code inside it.
//!
//! The code is in `page/`, and starts at `dashboard.js` or `report.js`. The browser's own loader joins the modules: an
//! import map gives each `page/NAME.js` a `data:` URL that holds it.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use gleaner_api::documents::charts::ReportData;
use gleaner_api::documents::result_views::SavedResults;
use gleaner_home::secret;
use serde::Serialize;
use serde_json::{Map, json};

use crate::error::ApiError;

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

/// The name that a module is imported by, and its code.
type Module = (&'static str, Cow<'static, str>);

macro_rules! modules {
    ($($name:literal)+) => { [$((concat!("page/", $name, ".js"), asset!("page/", $name, ".js"))),+] };
}

/// The modules that show one sweep, which both pages do.
fn shared_modules() -> impl Iterator<Item = Module> {
    let modules = modules!(
        "attempts" "bars" "chance" "dom" "failures" "format" "gantt" "heading" "lanes" "paint" "parts" "plot" "progress"
        "scatter" "sweep" "task"
    );
    let tabs = modules!(
        "address" "hints" "labels" "overview" "pilot" "retry" "stages" "tasks" "why"
    );
    modules.into_iter().chain(tabs).chain(result_modules())
}

/// The modules that show a sweep's results, and one task.
fn result_modules() -> impl Iterator<Item = Module> {
    let modules = modules!(
        "results/best" "results/choices" "results/controls" "results/csv" "results/filters" "results/finder" "results/heat"
        "results/influence" "results/listing" "results/means" "results/panel" "results/parallel" "results/plot"
        "results/scales" "results/sheet" "results/source" "results/store" "results/table" "task/logs" "task/outputs"
        "task/result"
    );
    modules.into_iter()
}

/// The parts of D3 that the page uses, as one script with their licences. Each comes after those that it needs.
fn d3() -> String {
    macro_rules! parts {
        ($($name:literal)+) => {
            [$([asset!("vendor/d3/d3-", $name, ".LICENSE"), asset!("vendor/d3/d3-", $name, ".min.js")]),+]
        };
    }
    let parts = parts!(
        "array" "color" "format" "interpolate" "scale" "dsv" "dispatch" "selection" "drag" "ease" "timer" "transition" "brush"
    );
    let script = String::from_iter(parts.map(|[licence, code]| format!("/* {licence} */\n{code}\n")));
    format!("/* InternMap, in d3-array: {} */{script}", asset!("vendor/d3/internmap.LICENSE"))
}

pub(crate) fn dashboard() -> Result<String, ApiError> {
    let own = modules!("accuracy" "api" "dashboard" "draft" "editor" "heat" "host" "hosts" "load" "preview" "submit" "sweeps");
    page(shared_modules().chain(own), "'self'", "")
}

pub(crate) fn report(data: &ReportData, results: &SavedResults) -> Result<String, ApiError> {
    let data = data_element("report-data", data)? + &data_element("report-results", results)?;
    page(shared_modules().chain(modules!("report" "saved_tasks")), "'none'", &data)
}

fn data_element(id: &str, data: &impl Serialize) -> Result<String, ApiError> {
    // With no `<`, no text in the data can end its element or begin a comment.
    let data = serde_json::to_string(data).map_err(ApiError::internal)?.replace('<', "\\u003c");
    Ok(format!(r#"<script type="application/json" id="{id}">{data}</script>"#))
}

/// `may_reach` is the policy's `connect-src`, and `data` is markup for the body.
fn page(modules: impl Iterator<Item = Module>, may_reach: &str, data: &str) -> Result<String, ApiError> {
    let mut urls = Map::new();
    let mut imports = String::new();
    for (name, code) in modules {
        // The comment names the module in stack traces and in the debugger.
        let code = BASE64_STANDARD.encode(format!("{code}//# sourceURL={name}\n"));
        urls.insert(name.into(), format!("data:text/javascript;base64,{code}").into());
        // Importing every module at once spares the browser from finding them level by level.
        imports += &format!("import '{name}';");
    }
    let import_map = json!({ "imports": urls });
    let plot_licence = asset!("vendor/uPlot.LICENSE");
    let plot_code = asset!("vendor/uPlot.iife.min.js");
    let d3 = d3();
    let plot_style = asset!("vendor/uPlot.min.css");
    let style = [
        asset!("page/style.css"),
        asset!("page/drafts.css"),
        asset!("page/hosts.css"),
        asset!("page/sweep.css"),
        asset!("page/results.css"),
    ]
    .concat();
    // A module inherits the nonce of the script that imports it, so the policy need not allow `data:` scripts.
    let nonce = secret()?;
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
<script nonce="{nonce}">{d3}</script>
<script nonce="{nonce}" type="importmap">{import_map}</script>
<script nonce="{nonce}" type="module">{imports}</script>
"#
    ))
}
