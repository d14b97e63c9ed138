//! The Results tab and a task's page, held against `gleaner results`.

use std::fs;

use serde_json::{Value, json};

use super::MARKUP;
use crate::support::browser::Setup;
use crate::support::{Browser, Lab, wait_until};
use crate::text;

/// Its loss is lowest at a rate of 0.01 and a depth of 4. One seed fails after it has printed a loss that would be best.
const TRAIN: &str = r#"#!/bin/sh
test "$1 $2 $3" = '1 2 3' && { echo loss=0; exit 1; }
awk -v r="$1" -v d="$2" -v s="$3" 'BEGIN {
    loss = (log(r) / log(10) + 2) ^ 2 / 7 + 1 / d + s / 30
    printf "{\"loss\": %.17g, \"gap\": %s, \"note\": \"=1+%s, a\", \"host\": %s}\n", loss, s == 2 && d == 2 ? "NaN" : -s, d, d
    if (r == 0.1 && s == 1) print "rare=12345678901234567890"
}'
"#;
const GRID: [&str; 6] = ["--param", "rate=0.001,0.01,0.1,1", "--param", "depth=2,4", "--param", "seed=1..3"];

/// Has the page keep what it would save, in place of saving it.
const CATCH_DOWNLOADS: &str = "window.saved = null;
    URL.createObjectURL = (file) => (window.saved = file, '#');
    HTMLAnchorElement.prototype.click = function () { if (!this.download) location.href = this.href; }";

fn trained(lab: &Lab) {
    lab.write("train.sh", TRAIN);
    lab.run(&[&["run"][..], &GRID, &["--", "./train.sh", "{rate}", "{depth}", "{seed}"]].concat()).exits(1);
}

fn address(lab: &Lab) -> String {
    text(&lab.run(&["ui"]).exits(0)["url"]).into()
}

fn go_to(browser: &mut Browser, place: &str) {
    browser.sees(".top", "gleaner");
    browser.value(&format!("location.hash = {}", json!(format!("/sweeps/{place}"))));
}

fn downloaded_csv(browser: &mut Browser) -> String {
    browser.value(CATCH_DOWNLOADS);
    browser.click("button:not([aria-busy])", "Download CSV");
    wait_until("it is saved", || browser.value("!!window.saved") == true);
    browser.value("window.saved?.text()").as_str().unwrap_or_default().into()
}

/// Waits until the page's CSV is that of `gleaner results` with these words, and gives it.
#[track_caller]
fn agrees(browser: &mut Browser, lab: &Lab, words: &[&str]) -> String {
    let mut last = (String::new(), String::new());
    wait_until(&format!("the page agrees with `results {}`", words.join(" ")), || {
        let both = (downloaded_csv(browser), lab.printed(&[&["results", "--csv"], words].concat()));
        if both != last && both.0 != both.1 {
            println!("The page has\n{}and the command has\n{}", both.0, both.1);
        }
        last = both;
        last.0 == last.1
    });
    last.1
}

/// The cells that the table shows under that heading.
fn column(browser: &mut Browser, heading: &str) -> Vec<String> {
    let index = browser.with(".results-table thead th", heading, "(cell) => cell.cellIndex + 1");
    browser.texts(&format!(".results-table tbody td:nth-child({index})"))
}

fn choose(browser: &mut Browser, menu: &str, value: &str) {
    let change = format!(
        "(label) => Object.assign(label.control, {{ value: {} }}).dispatchEvent(new Event('change'))",
        json!(value)
    );
    browser.with("label.menu", menu, &change);
}

/// Drags along an axis, between two shares of its height from the top.
fn brush(browser: &mut Browser, axis: &str, from: f64, to: f64) {
    let drag = format!(
        "(node) => {{
            const {{ x, y, height }} = node.getBoundingClientRect();
            for (const [type, share] of [['mousedown', {from}], ['mousemove', {to}], ['mouseup', {to}]])
                node.dispatchEvent(new MouseEvent(type, {{ bubbles: true, view: window, clientX: x + 5, clientY: y + share * height }}));
            return true;
        }}"
    );
    browser.with(&format!("[data-axis={axis}] .overlay"), "", &drag);
}

fn best_mean(lab: &Lab, key: &str) -> Value {
    lab.run(&["results", "1", "--mean-over", "seed", key, "--top", "1"]).exits(0)["results"][0].take()
}

/// The same steps work in the dashboard and in a report.
fn explore(browser: &mut Browser, lab: &Lab) {
    go_to(browser, "1/results");
    // Seeds are averaged unasked, and the failed one is left out.
    let means = agrees(browser, lab, &["1", "--mean-over", "seed"]);
    assert!(means.contains("\"'=1+2, a\"") && means.contains("NaN") && means.contains("loss.sd"), "{means}");
    browser.sees(".results-notes", "leave out 1 task with no result");
    let table = lab.printed(&["results", "1", "--mean-over", "seed", "--sort", "loss", "--top", "1"]);
    let words = Vec::from_iter(table.lines().nth(1).unwrap().split_whitespace());
    let tile = browser.texts(".results-best [data-place='1'] strong").concat();
    assert!(tile.split(" ± ").count() == 2 && tile.split(" ± ").all(|it| words.contains(&it)), "{tile}\n{table}");
    for (button, key) in [("Highest is best", "--sort=-loss"), ("Lowest is best", "--sort=loss")] {
        let params = &best_mean(lab, key)["params"];
        browser.click("button", button);
        let name = format!("rate={} depth={}", text(&params["rate"]), text(&params["depth"]));
        browser.sees(".results-best [data-place='1']", &name);
        browser.sees(".results-table [data-place='1'] button", &name);
    }
    browser.sees(".results-heat button", &format!("★ 0.317rate=0.01 depth=4: loss {tile}"));
    browser.sees(".results-plot", "loss against rate, in 8 rows");
    browser.sees("button[aria-pressed=true]", "log x");
    // By TRAIN's formula, the eight means have an epsilon squared of 0.556 for rate and 0.129 for depth.
    for share in ["rate56%", "depth13%"] {
        browser.sees(".results-influence li", share);
    }
    browser.picture("results");

    browser.click(".results-table th button", "gap");
    agrees(browser, lab, &["1", "--mean-over", "seed", "--sort", "gap"]);
    browser.click("[aria-label='Average over'] button", "seed");
    for key in ["--sort=loss", "--sort=-loss"] {
        browser.click(".results-table th button", "loss");
        let csv = agrees(browser, lab, &["1", key]);
        browser.sees(if key == "--sort=loss" { "[aria-sort=ascending]" } else { "[aria-sort=descending]" }, "loss");
        let index = csv.lines().next().unwrap().split(',').position(|heading| heading == "loss").unwrap();
        let losses = csv.lines().skip(1).take(12).map(|line| line.split(',').nth(index).unwrap());
        assert_eq!(column(browser, "loss"), Vec::from_iter(losses));
    }
    browser.sees(".results-best [data-place='1']", "rate=0.01 depth=4 seed=1");

    browser.type_in("[aria-label='Filter depth']", "<3");
    agrees(browser, lab, &["1", "--sort=-loss", "--where", "depth=2"]);
    brush(browser, "rate", 0.5, 0.8);
    agrees(browser, lab, &["1", "--sort=-loss", "--where", "depth=2", "--where", "rate=0.01"]);
    browser.sees(".results-parallel .area", "3 of 23 rows");
    browser.sees(".results-plot", "in 3 rows");
    browser.picture("results-filtered");
    browser.type_in("[aria-label='Filter loss']", "<low");
    browser.sees(".results-notes", "filter for loss is not understood");
    browser.click("button", "Clear filters");

    choose(browser, "Value", "rare");
    agrees(browser, lab, &["1", "--sort=-loss", "--all-values"]);
    browser.sees(".results-best", "Say whether the lowest or the highest rare is best");
    browser.sees(".results-plot", "rare against rate, in 2 rows");
    wait_until("the choices are in the address", || text(&browser.value("location.hash")).contains("show=rare"));
    browser.reload();
    agrees(browser, lab, &["1", "--sort=-loss", "--all-values"]);
    browser.click(".results-table tbody tr", "12345678901234567890");
    browser.sees("dialog dd", "12345678901234567890");
    browser.sees("dialog .task-provenance", "train.sh");
}

#[test]
fn a_search_is_explored_in_the_dashboard_and_in_its_report() {
    let lab = Lab::new();
    trained(&lab);
    lab.run(&["report", "1", "-o", "report.html"]).exits(0);
    for setup in Setup::each() {
        let mut browser = Browser::start_with(setup);
        browser.open(&address(&lab));
        explore(&mut browser, &lab);
        browser.new_tab();
        browser.open(&format!("file://{}", lab.folder.join("report.html").display()));
        explore(&mut browser, &lab);
    }
}

#[test]
fn the_table_follows_a_sweep_that_is_piloted_retried_cancelled_and_edited() {
    let sweep = |lab: &Lab, values: &str| {
        lab.sweep(&format!(
            r#"<compute><host id="h" cpus="8" cores="8"/></compute>
            <tasks><sweep><param name="x" values="{values}"/><param name="seed" values="1 2"/>
            <task shell='until test -e "$LAB/go-{{x}}"; do sleep 0.1; done; echo score={{x}}.{{seed}}; test ! -e "$LAB/fail-{{x}}"'/>
            </sweep></tasks>"#
        ));
    };
    for setup in Setup::each() {
        let lab = Lab::new();
        let mut browser = Browser::start_with(setup);
        sweep(&lab, "1 2 3");
        lab.run(&["submit", "s.xml"]).exits(0);
        browser.open(&address(&lab));
        go_to(&mut browser, "1/results?mean=");
        browser.sees(".results-best", "No task has succeeded");
        agrees(&mut browser, &lab, &["1"]);

        for file in ["go-1", "fail-2", "go-2"] {
            lab.write(file, "");
        }
        browser.sees(".results-best [data-place='1']", "1.2");
        wait_until("both have failed", || lab.run(&["status", "1"]).json["failed"] == 2);
        assert!(agrees(&mut browser, &lab, &["1"]).contains(",2.2\n"));
        browser.sees(".results-best [data-place='1']", "1.2");
        lab.run(&["cancel", "1"]).exits(0);
        lab.run(&["wait", "1"]);
        assert!(agrees(&mut browser, &lab, &["1"]).contains("cancelled"));

        fs::remove_file(lab.folder.join("fail-2")).unwrap();
        lab.run(&["retry", "1"]).exits(0);
        browser.sees(".results-best [data-place='1']", "2.2");
        // The edit moves every row.
        sweep(&lab, "0 3 2 1");
        lab.write("go-0", "");
        lab.run(&["submit", "s.xml"]).exits(0);
        lab.write("go-3", "");
        lab.run(&["wait", "1"]).exits(0);
        assert_eq!(agrees(&mut browser, &lab, &["1"]).lines().count(), 9);

        sweep(&lab, "1 4 5 6 7");
        for x in 4..=7 {
            lab.write(&format!("go-{x}"), "");
        }
        lab.run(&["run", "s.xml", "--pilot", "3"]).exits(0);
        go_to(&mut browser, "2/results?mean=");
        let csv = agrees(&mut browser, &lab, &["2"]);
        assert!(csv.contains("postponed") && csv.contains("reused"), "{csv}");
        browser.click("[aria-label='Average over'] button", "seed");
        agrees(&mut browser, &lab, &["2", "--mean-over", "seed"]);
    }
}

#[test]
fn what_a_task_wrote_is_shown_and_never_run() {
    let lab = Lab::new();
    let script = "<script>top.hacked++</script>";
    let drawing = "<svg xmlns='http://www.w3.org/2000/svg' width='240' height='90' onload='top.hacked = 1'>";
    lab.write("made/plot.svg", &format!("{drawing}{script}<circle cx='60' cy='45' r='40' fill='teal'/></svg>"));
    lab.write("made/page.html", &format!("{script}{MARKUP}"));
    lab.write("made/fake.png", script);
    let rows = String::from_iter((1..=9000).map(|epoch| format!("{epoch};0,5;\"a;b\"\r\n")));
    lab.write("made/curve.CSV", &format!("\u{feff}epoch;loss;{script}\r\n\r\n{rows}"));
    lab.write(
        "made/log",
        &format!("10%\r\x1b[1;32mgreen\x1b[0m \x1b]0;title\x07done\n{}\n", json!({ MARKUP: MARKUP })),
    );
    lab.sweep(r#"<tasks><task id="a/b c" output="out" shell='cp -r "$LAB/made" out; cat out/log'/></tasks>"#);
    lab.run(&["run", "s.xml"]).exits(0);
    // The drawing's `width` and the page's `class` are no values.
    assert_eq!(lab.run(&["results", "--all-values"]).exits(0)["value_names"], json!([MARKUP]));
    for setup in Setup::each() {
        let mut browser = Browser::start_with(setup);
        browser.open(&address(&lab));
        go_to(&mut browser, "1/results");
        browser.sees(".results-table th", MARKUP);
        browser.click(".results-table tbody tr", MARKUP);
        browser.click("dialog h2 a", "a/b c");
        browser.sees("main .task-view > section .log", "green done\n");
        assert!(browser.texts("main .task-view > section .log")[0].starts_with("green done\n"));
        let picture = browser.with("main img", "", "(image) => [image.naturalWidth, image.src.split(';')[0]]");
        assert_eq!(picture, json!([240, "data:image/svg+xml"]));
        browser.sees(".task-outputs li", "It is not an image");
        browser.sees(".task-outputs li", "These are its first 20 rows");
        assert_eq!(browser.texts(".task-outputs th"), ["epoch", "loss", script]);
        assert_eq!(browser.texts(".task-outputs tbody tr:first-child td"), ["1", "0,5", "a;b"]);
        browser.click("summary", "out/page.html");
        browser.sees(".task-outputs pre", script);
        browser.picture("task");

        browser.value(CATCH_DOWNLOADS);
        browser.with(".task-outputs li", "out/page.html", "(file) => file.querySelector('button').click() ?? true");
        wait_until("it is saved", || browser.value("window.saved?.text()") == lab.read("made/page.html"));
        assert_eq!(browser.value("window.saved.type"), "application/octet-stream");
        let intruders = "[window.hacked, document.querySelector('.injected, iframe, object, embed, main circle')]";
        assert_eq!(browser.value(intruders), json!([null, null]));
    }
}

#[test]
fn the_steps_of_a_pipeline_keep_their_own_means() {
    let lab = Lab::new();
    lab.sweep(
        r#"<tasks><task id="prepare" shell="echo size=92%"/><sweep><param name="n" values="007 -1 @x"/><param name="rep" values="1 2"/>
        <task shell="echo size={rep}0% outcome=-inf"/><task shell="echo size=1e-{rep}0 outcome={rep}e20"/></sweep></tasks>"#,
    );
    lab.run(&["run", "s.xml"]).exits(0);
    let mut browser = Browser::start();
    browser.open(&address(&lab));
    go_to(&mut browser, "1/results?sort=-n&sort=size&best.size=high&value=size");
    agrees(&mut browser, &lab, &["1", "--mean-over", "rep", "--sort=-n,size"]);
    browser.sees(".results-best [data-place='1']", "92%prepare");
    browser.type_in("[aria-label='Filter command']", "1e-");
    browser.sees(".results-count", "3 of 7 rows");
    browser.click(".results-table tbody tr", "007");
    browser.click("dialog button", "rep=2");
    browser.sees("dialog dd", "1e-20");
}
