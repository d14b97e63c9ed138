//! The dashboard and the report, in real browsers against a real service.

mod browsers;
mod drafts;
mod hosts;
mod result_routes;
mod results;
mod routes;
mod states;

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::json;

use crate::support::{Browser, Lab, wait_until};
use crate::text;

const MARKUP: &str = "</script><!--<img src=x onerror=window.hacked=1><b class=injected>";

/// Three tasks, of which one has markup for a name, and prints it and fails until there is a file `mended`.
fn one_fails(lab: &Lab) -> String {
    let (markup, mended) = (MARKUP.replace('<', "&lt;"), lab.folder.join("mended"));
    format!(
        r#"<apst><tasks cost="1s">
            <sweep><param name="x" values="1 2"/><task id="fine-{{x}}" shell="echo {{x}}"/></sweep>
            <task id="{markup}" shell="test -e '{}' || (echo '{markup} broke' >&amp;2; exit 7)"/>
        </tasks></apst>"#,
        mended.display()
    )
}

fn dashboard(lab: &Lab) -> Browser {
    let mut browser = Browser::start();
    browser.open(text(&lab.run(&["ui"]).exits(0)["url"]));
    browser
}

#[track_caller]
fn reads_the_failure_as_text(browser: &mut Browser) {
    browser.sees(".cause summary", "exit code 7");
    browser.click(".cause button", MARKUP);
    browser.sees("dialog h2", MARKUP);
    browser.sees("dialog .log", &format!("{MARKUP} broke"));
    assert_eq!(browser.value("[window.hacked, document.querySelector('img, .injected')]"), json!([null, null]));
}

#[test]
fn a_sweep_is_checked_foreseen_submitted_watched_and_retried() {
    let lab = Lab::new();
    let mut browser = dashboard(&lab);
    browser.sees(".empty", "No sweeps yet");
    browser.click("nav a", "New sweep");
    browser.type_in("textarea", "<apst>\n<taks/></apst>");
    browser.sees(".error", "Line 2");
    browser.type_in("textarea", &one_fails(&lab));
    browser.sees(".valid", "3 tasks");
    browser.click("button", "Forecast and plan");
    browser.sees(".verdict", "chance of being done");
    browser.sees(".scroller", "3 tasks");

    browser.click("button", "Submit");
    browser.sees("h1 .badge", "failed");
    browser.sees(".scatters .chart", "2 tasks against x");
    reads_the_failure_as_text(&mut browser);
    lab.write("mended", "");
    browser.click("dialog button", "Retry this task");
    browser.sees("h1 .badge", "done");
    browser.sees(".scroller", "4 attempts");

    browser.press(".scroller", &["ArrowRight"]);
    browser.sees(".gantt .tip", " on ");
    browser.press(".scroller", &["Enter"]);
    browser.sees("dialog .command", "sh -c");
    browser.click("nav a", "Hosts");
    browser.click("td a", "");
    browser.sees(".heat", "Mon");
}

#[test]
fn a_live_sweep_is_steered_and_the_page_says_when_its_service_has_gone() {
    let lab = Lab::new();
    lab.sweep("<tasks><task shell='sleep 600' cost='5m..20m'/></tasks>");
    lab.run(&["submit", "s.xml", "--priority", "3"]).exits(0);
    let mut browser = dashboard(&lab);
    browser.click("a.sweep", "p90");
    browser.sees(".heading p", "policy auto · priority 3 · /");
    browser.sees(".verdict", "90%");
    browser.with(".chance input", "", "(slider) => (slider.value = 0, slider.dispatchEvent(new Event('input')))");
    browser.sees(".verdict", "under 1%");
    // By now the key has left the address.
    assert_eq!(browser.value("location.search"), "");
    browser.reload();

    for (button, state) in [("Pause", "paused"), ("Resume", "running")] {
        browser.click(".heading button", button);
        browser.sees("h1 .badge", state);
    }
    browser.click(".heading button", "Cancel");
    browser.click("dialog button", "Cancel the sweep");
    browser.sees("h1 .badge", "cancelled");
    browser.value("location.hash = '/sweeps/99'");
    browser.sees(".empty", "no sweep 99");
    browser.click("nav a", "Sweeps");

    let port = browser.value("location.port");
    lab.run(&["shutdown"]).exits(0);
    browser.sees(".alarm", "not running");
    lab.run(&["ui", "--port", text(&port)]).exits(0);
    browser.sees(".alarm", "key is no longer good");
}

#[test]
fn a_task_that_hangs_and_a_deadline_that_is_lost_are_shown() {
    let lab = Lab::new();
    lab.sweep("<tasks cost='1s'><task id='bad' executable='false'/><task id='stuck' shell='sleep 600'/></tasks>");
    lab.run(&["submit", "s.xml", "--deadline", "1d"]).exits(0);
    let mut browser = dashboard(&lab);
    browser.sees("a.sweep", "stuck may hang · no chance of meeting its deadline");
    browser.click("a.sweep", "the end is unknown");
    browser.sees(".notice code", "gleaner cancel s stuck");
    browser.sees(".notice", "The chance of meeting its deadline is none, as 1 task has failed");
}

#[test]
fn a_report_opens_from_a_file_and_asks_for_nothing() {
    let lab = Lab::new();
    lab.write("s.xml", &one_fails(&lab));
    lab.run(&["run", "s.xml"]).exits(1);
    assert_eq!(lab.run(&["report"]).exits(0)["file"], "s-report.html");
    lab.run(&["shutdown"]).exits(0);

    let mut browser = Browser::start();
    browser.open(&format!("file://{}", lab.folder.join("s-report.html").display()));
    browser.sees(".scroller", "3 attempts");
    reads_the_failure_as_text(&mut browser);
    assert_eq!(browser.value("document.body.innerText.includes('Retry')"), false);
    browser.requests.retain(|url| !url.starts_with("data:"));
    assert_eq!(browser.requests.len(), 1, "{:?}", browser.requests);
}

#[test]
fn the_browser_is_started_on_a_private_file_that_leads_to_the_dashboard() {
    let lab = Lab::new();
    lab.write("browser", "#!/bin/sh\necho \"$*\" >given.part && mv given.part given");
    let printed = lab.command(&["ui"]).env("BROWSER", "./browser").output().unwrap();
    assert!(printed.stdout.starts_with(b"http://127.0.0.1:"));
    wait_until("the browser starts", || lab.folder.join("given").exists());
    let file = lab.read("given");
    assert_eq!(fs::metadata(file.trim()).unwrap().mode() & 0o077, 0);

    let mut browser = Browser::start();
    browser.open(&format!("file://{}", file.trim()));
    browser.sees(".empty", "No sweeps yet");
}
