//! The other tests trust a browser to be set up as they ask, and to tell them of a page's faults.

use serde_json::json;

use crate::support::browser::{Setup, Theme};
use crate::support::{Browser, Lab, wait_until};

const PAGE: &str = r#"<!doctype html><meta http-equiv="Content-Security-Policy" content="img-src 'none'">
    <input id="words"><input type="file"><button onclick="this.append('.')" onkeydown="this.append(event.key)">go</button>
    <p ondrop="this.append(event.dataTransfer.files[0].size)">size</p>"#;

#[test]
fn each_browser_takes_its_setup_and_input_and_reports_faults() {
    let lab = Lab::new();
    lab.write("page.html", PAGE);
    let page = lab.folder.join("page.html");
    for setup in Setup::each() {
        let mut browser = Browser::start_with(Setup { theme: Theme::Dark, width: 390, zone: "Asia/Kolkata", ..setup });
        browser.open(&format!("file://{}", page.display()));
        browser.type_in("#words", "é <x>");
        browser.double_click("button", "go", |browser| browser.sees("button", "go."));
        browser.press("button", &["ArrowRight"]);
        browser.sees("button", "go..ArrowRight");
        browser.choose_files("[type=file]", &[&page]);
        browser.drop_files("p", &[&page]);
        assert_eq!(browser.texts("p"), [format!("size{}", PAGE.len())]);
        browser.new_tab();
        browser.switch_to(0);
        let seen = "[words.value, document.querySelector('[type=file]').files[0].name, innerWidth,
            matchMedia('(prefers-color-scheme: dark)').matches, { offset: new Date().getTimezoneOffset() }]";
        assert_eq!(browser.value(seen), json!(["é <x>", "page.html", 390, true, { "offset": -330 }]));
        browser.screenshot(&lab.folder.join("page.png"));
        assert!(std::fs::read(lab.folder.join("page.png")).unwrap().starts_with(b"\x89PNG"));

        browser.value("setTimeout(() => { throw new Error('thrown') }); new Image().src = 'data:,'");
        wait_until("both faults are heard", || {
            browser.value("0");
            ["thrown", "img-src"].iter().all(|word| browser.faults.iter().any(|fault| fault.contains(word)))
        });
    }
}
