//! The page that submits: what it sends is what the user gave, and what the user typed is not lost.

use std::fs;

use serde_json::{Value, json};

use crate::support::browser::Setup;
use crate::support::{Browser, Lab, contents, wait_until};
use crate::{number, text};

const XML: &str = "document.querySelector('textarea').value";

fn address(lab: &Lab, arguments: &[&str]) -> String {
    format!("{}#/new", text(&lab.run(&[&["ui"], arguments].concat()).exits(0)["url"]))
}

fn new_sweep(lab: &Lab, setup: Setup) -> Browser {
    let mut browser = Browser::start_with(setup);
    browser.open(&address(lab, &[]));
    browser.sees("textarea", "");
    browser
}

fn sweep_of(tasks: &str) -> String {
    format!("<apst><tasks cost='1s'>{tasks}</tasks></apst>")
}

#[track_caller]
fn holds(browser: &mut Browser, xml: &str) {
    wait_until("the field holds that text", || browser.value(XML) == xml);
}

/// Submits, and comes back to the page. Gives the sweep's status.
#[track_caller]
fn submit(lab: &Lab, browser: &mut Browser, button: &str) -> Value {
    browser.click("button", button);
    browser.sees("h1 .badge", "");
    let sweep = text(&browser.value("location.hash.split('/')[2]")).to_owned();
    browser.click("nav a", "New sweep");
    browser.sees("textarea", "");
    lab.run(&["status", &sweep]).json
}

#[test]
fn files_merge_are_read_as_check_reads_them_and_are_read_anew() {
    for setup in Setup::each() {
        let lab = Lab::new();
        let [sweep, hosts, odd] = ["sweep.xml", "hosts.xml", "odd.xml"].map(|name| lab.folder.join(name));
        let latin = |declaration: &str, attribute: &str| {
            let task = format!("\n<task id='café' shell='echo naïve' {attribute}='é.txt'/>");
            Vec::from_iter(format!("{declaration}{}", sweep_of(&task)).chars().map(|letter| letter as u8))
        };
        let declaration = "<?xml version='1.0' encoding='ISO-8859-1'?>";
        fs::write(&sweep, latin(declaration, "stdot")).unwrap();
        fs::write(&odd, latin("", "stdout")).unwrap();
        let utf16 = "\u{feff}<apst><compute><host id='bühne'/></compute></apst>".encode_utf16();
        fs::write(&hosts, Vec::from_iter(utf16.flat_map(u16::to_le_bytes))).unwrap();
        lab.write("rows.csv", "x\n1\n");
        let mut browser = new_sweep(&lab, setup);

        let refusal = lab.run(&["check", "odd.xml"]).exits(2)["errors"][0]["message"].take();
        for (file, words) in [(&odd, text(&refusal)), (&lab.folder.join("rows.csv"), "is not a sweep’s XML")] {
            browser.drop_files("header", &[&hosts, file]);
            browser.sees("dialog", &words.replace('`', ""));
            browser.click("dialog button", "Close");
            assert_eq!(browser.value(XML), "");
        }

        browser.choose_files("[type=file]", &[&hosts, &sweep]);
        browser.click(".error button", "sweep.xml, line 2");
        browser.picture("draft-error");
        assert!(text(&browser.value(XML)).contains("café"));
        fs::write(&sweep, latin(declaration, "stdout")).unwrap();
        browser.choose_files("[type=file]", &[&hosts, &sweep]);
        browser.sees(".valid", "1 task on 1 host (bühne)");

        browser.click("button", "New draft");
        holds(&mut browser, "");
        browser.drop_files("textarea", &[&sweep, &hosts]);
        browser.sees(".valid", "1 task on 1 host (bühne)");
        // What is submitted is what the page holds, whatever has become of the file.
        lab.write("sweep.xml", "broken");
        assert_eq!(submit(&lab, &mut browser, "Submit")["name"], "sweep");
        lab.run(&["wait"]).exits(0);
        let result = lab.run(&["results"]).exits(0)["results"][0].take();
        assert_eq!((text(&result["task"]), text(&result["host"])), ("café", "bühne"), "{result}");
        assert_eq!(lab.read("é.txt"), "naïve\n");
    }
}

#[test]
fn the_folder_the_name_and_the_deadline_mean_what_the_page_says() {
    for setup in Setup::each() {
        let lab = Lab::new();
        fs::create_dir(lab.folder.join("sub")).unwrap();
        let mut browser = new_sweep(&lab, Setup { zone: "Asia/Tokyo", ..setup });
        let folders = || Vec::from_iter(contents(&lab.state()).into_iter().filter(|it| lab.state().join(it).is_dir()));
        let before = folders();
        browser.type_in("[name=name]", "two words");
        browser.sees("#about-name", "two words cannot be a name");
        browser.type_in("[name=deadline]", "soon");
        browser.sees("#about-deadline", "soon is not a time");
        browser.type_in("textarea", &sweep_of("<task shell='sleep 600'/><task shell='echo 1' stdout='one'/>"));
        browser.type_in("[name=folder]", "su");
        browser.sees("#about-folder", &format!("There is no folder {}/su ", lab.folder.display()));
        browser.click("button", "Submit");
        browser.sees(".error", "Mend what is marked");
        assert_eq!(folders(), before);
        browser.picture("draft-fields");

        browser.type_in("[name=folder]", "sub");
        browser.type_in("[name=name]", "first");
        browser.type_in("[name=deadline]", "fri 17:00");
        browser.sees("#about-deadline", "17:00 UTC+9, in ");
        let first = submit(&lab, &mut browser, "Submit");
        assert_eq!(first["folder"], json!(lab.folder.join("sub")));
        let due = jiff::Timestamp::from_second((number(&first["at"]) + number(&first["deadline"])).round() as i64);
        assert_eq!(due.unwrap().strftime("%a %H:%M").to_string(), "Fri 08:00");

        assert_eq!(
            browser.value("[...document.querySelectorAll('.fields input')].map((it) => it.value)"),
            json!(["sub", "", ""])
        );
        browser.type_in("[name=folder]", "");
        browser.type_in("textarea", &sweep_of("<task shell='echo 2' stdout='two'/>"));
        let second = submit(&lab, &mut browser, "Submit");
        assert_eq!((&second["number"], &second["total"], &second["deadline"]), (&json!(2), &json!(1), &Value::Null));

        // A live sweep's name joins it only once the page has said so.
        browser.type_in("textarea", &sweep_of("<task shell='echo 3' stdout='three'/>"));
        browser.sees(".valid", "1 task");
        browser.value(
            "const field = document.querySelector('[name=name]'); field.value = 'first';
             field.dispatchEvent(new Event('input')); document.querySelector('.primary').click()",
        );
        browser.sees(".warning", "Nothing was submitted");
        browser.sees("#about-name", "would join it");
        assert_eq!(submit(&lab, &mut browser, "Add to first")["total"], 3);
        lab.run(&["cancel", "first"]).exits(0);
        lab.run(&["wait", "2"]).exits(0);
        assert_eq!(lab.read("two"), "2\n");

        // Nor does a client that names a folder of uploads make one by asking.
        for route in ["/check", "/plan"] {
            let xml = &sweep_of("<task shell='true'/>");
            assert_eq!(lab.api("POST", &format!("{route}?folder=s"), xml).0, 200);
        }
        assert_eq!(contents(&lab.state().join("folders")), [""; 0]);
    }
}

#[test]
fn a_draft_outlasts_the_example_a_reload_another_tab_and_the_service() {
    for setup in Setup::each() {
        let lab = Lab::new();
        let mine = sweep_of("<task shell='echo mine'/>");
        let mut browser = new_sweep(&lab, setup);
        browser.type_in("textarea", &mine);
        browser.click("button", "Example");
        browser.click("dialog button", "Close");
        browser.reload();
        holds(&mut browser, &mine);
        browser.click("button", "Example");
        browser.click("dialog button", "Start a new draft");
        browser.sees(".valid", "12 tasks");
        browser.sees("td code", "echo mine");
        browser.picture("draft-earlier");
        browser.click("td button", "Restore");
        holds(&mut browser, &mine);

        // It is too large for the tab's own storage.
        let large =
            format!("<!-- {} -->{}", "a line of comment\n".repeat(60_000), sweep_of("<task shell='echo large'/>"));
        lab.write("other/large.xml", &large);
        let elsewhere = lab.command(&["--json", "ui"]).current_dir(lab.folder.join("other")).output().unwrap();
        browser.new_tab();
        browser.open(&format!("{}#/new", text(&serde_json::from_slice::<Value>(&elsewhere.stdout).unwrap()["url"])));
        browser.sees("td code", "square-{x}");
        assert_eq!((browser.value(XML), browser.texts("td code").len()), (json!(""), 1));
        browser.choose_files("[type=file]", &[&lab.folder.join("other/large.xml")]);
        browser.sees("#about-folder", "my sweep/other.");
        wait_until("it is saved", || lab.api("GET", "/drafts", "").1["drafts"][0]["files"] == json!(["large.xml"]));
        browser.sees(".valid", "1 task");
        browser.reload();
        wait_until("it is back", || browser.value(&format!("{XML}.length")) == large.len());
        browser.switch_to(0);
        browser.reload();
        holds(&mut browser, &mine);
        browser.sees("#about-folder", "my sweep.");

        let port = text(&browser.value("location.port")).to_owned();
        lab.run(&["shutdown"]).exits(0);
        let later = sweep_of("<task shell='echo later'/><task shell='echo still'/>");
        browser.type_in("textarea", &later);
        browser.sees(".alarm", &format!("Run gleaner ui --port {port}, and this tab carries on"));
        browser.sees(".error", "not saved");
        let revived = address(&lab, &["--port", &port]);
        browser.sees(".alarm", "has been restarted, so");
        browser.click("button", "Submit");
        browser.sees(".messages .error", &format!("gleaner ui --port {port}"));
        browser.picture("draft-disconnected");
        browser.new_tab();
        browser.open(&revived);
        browser.sees("textarea", "");
        browser.switch_to(0);
        browser.sees(".valid", "2 tasks");
        wait_until("the warnings have gone", || browser.texts(".alarm, .error").concat().is_empty());

        // A service on another port is another site to the browser.
        lab.run(&["shutdown"]).exits(0);
        browser.open(&address(&lab, &[]));
        browser.sees("td code", "echo later");
        browser.sees("td", "large.xml");
    }
}

#[test]
fn a_drained_host_is_left_out_of_every_preview_under_any_name() {
    let lab = Lab::new();
    let sweep = |hosts: &[&str]| {
        let compute = String::from_iter(hosts.iter().map(|id| format!("<host id='{id}' cores='1' speed='1'/>")));
        let load = String::from_iter(hosts.iter().map(|id| format!("<mg1 host='{id}' utilization='0'/>")));
        let tasks = "<sweep><param name='x' range='1..4'/><task shell='true {x}'/></sweep>";
        format!("<apst><compute>{compute}</compute><gridinfo>{load}</gridinfo><tasks cost='1m'>{tasks}</tasks></apst>")
    };
    lab.write("pool.xml", "<apst><compute><host id='ws1'/></compute></apst>");
    lab.write("one.xml", &sweep(&["big"]));
    lab.write("two.xml", &sweep(&["big", "small"]));
    lab.run(&["host", "add", "pool.xml"]).exits(0);
    lab.run(&["host", "drain", "ws1"]).exits(0);
    for command in ["plan", "forecast"] {
        let refused = lab.run(&[command, "one.xml"]);
        assert!(refused.json.to_string().contains("big, is drained; `gleaner host enable ws1`"), "{}", refused.json);
        assert_ne!(refused.code, 0);
    }
    let planned = lab.run(&["plan", "two.xml"]);
    assert!(planned.stderr.contains("big is left out: it is drained"), "{}", planned.stderr);
    let bars = planned.exits(0)["assignments"].take();
    assert_eq!(Vec::from_iter(bars.as_array().unwrap().iter().map(|bar| text(&bar["host"]))), ["small"; 4]);
    let forecast = lab.run(&["forecast", "two.xml"]).exits(0);
    assert!((230.0..300.0).contains(&number(&forecast["seconds"]["p50"])), "{forecast}");

    let mut browser = new_sweep(&lab, Setup::default());
    browser.type_in("textarea", &lab.read("two.xml"));
    browser.sees(".warning", "big is drained");
    browser.click("button", "Forecast and plan");
    browser.sees(".tile", "1 of 2");
    browser.sees("tr", "big0left out: it is drained");
    browser.picture("draft-preview");
    browser.type_in("textarea", &lab.read("one.xml"));
    browser.type_in("[name=deadline]", "1d");
    browser.click("button", "Forecast and plan");
    browser.sees(".error", "cannot start");
    assert_eq!(browser.texts(".verdict, .tile"), [""; 0]);
    browser.click(".error button", "Enable ws1");
    wait_until("it is enabled", || browser.texts(".warning, .error").is_empty());
    browser.click("button", "Forecast and plan");
    browser.sees(".verdict", "over 99%");
}

#[test]
fn a_refusal_that_asks_for_a_flag_has_a_button_for_it() {
    let lab = Lab::new();
    lab.write("in", "old");
    lab.write("s.xml", &sweep_of("<task shell='cat in' input='in' stdout='out'/>"));
    lab.run(&["run", "s.xml"]).exits(0);
    lab.write("in", "newer");
    let mut browser = new_sweep(&lab, Setup::default());
    browser.type_in("textarea", &lab.read("s.xml"));
    browser.click("button", "Submit");
    browser.sees(".error button", "keep their results");
    browser.picture("draft-decision");
    submit(&lab, &mut browser, "run them again");
    lab.run(&["wait", "2"]).exits(0);
    assert_eq!(lab.read("out"), "newer");
}
