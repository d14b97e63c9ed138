//! A real browser, used as a person would use it.
#![allow(dead_code, reason = "benchmarks use little of it")]

mod chromium;
mod firefox;

use std::path::Path;
use std::{env, fs};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::wait_until;

const HEIGHT: u32 = 1400;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    Chromium,
    Firefox,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Theme {
    Light,
    Dark,
}

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub engine: Engine,
    pub theme: Theme,
    pub width: u32,
    /// As the variable `TZ` names it.
    pub zone: &'static str,
}

impl Default for Setup {
    /// `GLEANER_BROWSER=firefox` and `GLEANER_THEME=dark` change it.
    fn default() -> Self {
        let is_set = |name, value| env::var(name).is_ok_and(|given| given == value);
        Self {
            engine: if is_set("GLEANER_BROWSER", "firefox") { Engine::Firefox } else { Engine::Chromium },
            theme: if is_set("GLEANER_THEME", "dark") { Theme::Dark } else { Theme::Light },
            width: 1280,
            zone: "UTC",
        }
    }
}

impl Setup {
    /// One for each engine, or only that which `GLEANER_BROWSER` names.
    pub fn each() -> Vec<Self> {
        if env::var_os("GLEANER_BROWSER").is_some() {
            return vec![Self::default()];
        }
        [Engine::Chromium, Engine::Firefox].map(|engine| Self { engine, ..Self::default() }).into()
    }
}

/// What a browser has reported unasked.
#[derive(Default)]
struct Heard {
    faults: Vec<String>,
    requests: Vec<String>,
}

/// What each browser does by a protocol of its own.
trait Driver {
    /// `null` if the browser refuses, as it does while a page is being replaced.
    fn call(&mut self, method: &str, params: Value) -> Value;
    fn take_heard(&mut self) -> Heard;
    /// Goes on in that tab, and gives what `switch_to` knows it by.
    fn new_tab(&mut self) -> Value;
    fn switch_to(&mut self, tab: &Value);
    fn set_width(&mut self, width: u32);
    fn open(&mut self, url: &str);
    fn value(&mut self, script: &str) -> Value;
    fn insert_text(&mut self, text: &str);
    fn press(&mut self, key: &str);
    /// `count` is 2 for the second click of a double one.
    fn click_at(&mut self, x: i64, y: i64, count: u32);
    /// `input` is a script that gives the element.
    fn choose_files(&mut self, input: &str, files: &[&Path]);
    /// A PNG of the whole page, in Base64.
    fn screenshot(&mut self) -> Value;
}

pub struct Browser {
    driver: Box<dyn Driver>,
    setup: Setup,
    tabs: Vec<Value>,
    /// Uncaught exceptions, and what a page's policy has refused.
    pub faults: Vec<String>,
    /// The address of each request.
    pub requests: Vec<String>,
    _profile: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        Self::start_with(Setup::default())
    }

    pub fn start_with(setup: Setup) -> Self {
        // It is shown if the test fails.
        println!("{setup:?}");
        let profile = tempfile::tempdir().unwrap();
        let driver: Box<dyn Driver> = match setup.engine {
            Engine::Chromium => Box::new(chromium::Chromium::start(setup, profile.path())),
            Engine::Firefox => Box::new(firefox::Firefox::start(setup, profile.path())),
        };
        let mut browser =
            Self { driver, setup, tabs: Vec::new(), faults: Vec::new(), requests: Vec::new(), _profile: profile };
        browser.new_tab();
        browser
    }

    /// In the protocol of its engine.
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.driver.call(method, params)
    }

    /// Goes on in that tab. Tabs are numbered from 0.
    pub fn new_tab(&mut self) {
        self.tabs.push(self.driver.new_tab());
        self.driver.set_width(self.setup.width);
    }

    pub fn switch_to(&mut self, tab: usize) {
        self.driver.switch_to(&self.tabs[tab]);
    }

    pub fn set_width(&mut self, width: u32) {
        self.driver.set_width(width);
    }

    pub fn open(&mut self, url: &str) {
        self.driver.open(url);
    }

    pub fn reload(&mut self) {
        self.value("window.isOld = true; location.reload()");
        wait_until("it is loaded again", || self.value("!window.isOld") == true);
    }

    /// It waits for a promise. A script that throws gives `null`.
    pub fn value(&mut self, script: &str) -> Value {
        let value = self.driver.value(script);
        let heard = self.driver.take_heard();
        self.faults.extend(heard.faults);
        self.requests.extend(heard.requests);
        value
    }

    /// Waits for a visible element that has this text, or has it in its label. Gives the value of `then`, a function of it.
    #[track_caller]
    pub fn with(&mut self, selector: &str, text: &str, then: &str) -> Value {
        let script = format!(
            "[...document.querySelectorAll({})]
                .filter((node) => node.checkVisibility() && (node.textContent + node.ariaLabel).includes({}))
                .slice(0, 1).map({then})",
            json!(selector),
            json!(text)
        );
        let mut found = None;
        wait_until(&format!("`{selector}` shows `{text}`"), || {
            found = self.value(&script).get(0).cloned();
            assert!(self.faults.is_empty(), "{:#?}", self.faults);
            found.is_some()
        });
        found.unwrap()
    }

    #[track_caller]
    pub fn sees(&mut self, selector: &str, text: &str) {
        self.with(selector, text, "() => true");
    }

    /// The text of each visible element, as it is now.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let visible =
            format!("[...document.querySelectorAll({})].filter((node) => node.checkVisibility())", json!(selector));
        serde_json::from_value(self.value(&format!("{visible}.map((node) => node.textContent)"))).unwrap()
    }

    #[track_caller]
    pub fn click(&mut self, selector: &str, text: &str) {
        self.with(selector, text, "(node) => node.click() ?? true");
    }

    /// Clicks twice with the pointer, on one spot. `between` can wait for the page to answer the first click.
    #[track_caller]
    pub fn double_click(&mut self, selector: &str, text: &str, between: impl FnOnce(&mut Self)) {
        let middle = "(node) => {
            node.scrollIntoView({ block: 'nearest' });
            const { x, y, width, height } = node.getBoundingClientRect();
            return [Math.round(x + width / 2), Math.round(y + height / 2)];
        }";
        let (x, y) = serde_json::from_value(self.with(selector, text, middle)).unwrap();
        self.driver.click_at(x, y, 1);
        between(self);
        self.driver.click_at(x, y, 2);
    }

    /// In place of what the field holds.
    #[track_caller]
    pub fn type_in(&mut self, selector: &str, text: &str) {
        self.with(selector, "", "(field) => field.focus() ?? field.select() ?? true");
        self.driver.insert_text(text);
    }

    #[track_caller]
    pub fn press(&mut self, selector: &str, keys: &[&str]) {
        self.with(selector, "", "(node) => node.focus() ?? true");
        for key in keys {
            self.driver.press(key);
        }
    }

    /// As in the dialog of an `<input type="file">`.
    pub fn choose_files(&mut self, selector: &str, files: &[&Path]) {
        self.driver.choose_files(&format!("document.querySelector({})", json!(selector)), files);
    }

    /// Neither protocol can drag from the desktop in both browsers, so a script makes the event.
    #[track_caller]
    pub fn drop_files(&mut self, selector: &str, files: &[&Path]) {
        let encoded =
            |file: &&Path| json!([file.file_name().unwrap().to_str(), BASE64_STANDARD.encode(fs::read(file).unwrap())]);
        let drop = format!(
            "(node) => {{
                const dataTransfer = new DataTransfer();
                for (const [name, text] of {})
                    dataTransfer.items.add(new File([Uint8Array.from(atob(text), (byte) => byte.charCodeAt(0))], name));
                return node.dispatchEvent(new DragEvent('drop', {{ dataTransfer, bubbles: true, cancelable: true }}));
            }}",
            files.iter().map(encoded).collect::<Value>()
        );
        self.with(selector, "", &drop);
    }

    /// Saves the whole page as a PNG.
    pub fn screenshot(&mut self, file: &Path) {
        self.value(
            "new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(() => setTimeout(drawn))))",
        );
        let png = self.driver.screenshot();
        fs::write(file, BASE64_STANDARD.decode(png.as_str().expect("a screenshot")).unwrap()).unwrap();
    }

    /// If `GLEANER_PICTURES` names a folder, saves the page there, at its own width and at a phone's.
    pub fn picture(&mut self, name: &str) {
        let Some(folder) = env::var_os("GLEANER_PICTURES") else { return };
        fs::create_dir_all(&folder).unwrap();
        let Setup { engine, theme, width, .. } = self.setup;
        for width in [390, width] {
            self.set_width(width);
            self.screenshot(
                &Path::new(&folder).join(format!("{name}-{engine:?}-{theme:?}-{width}.png").to_lowercase()),
            );
        }
    }
}
