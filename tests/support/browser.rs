//! Real Chromium, driven by its DevTools protocol over a pipe.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{program, wait_until};

const FLAGS: &str = "--headless --remote-debugging-pipe --window-size=1280,1400 --disable-gpu --disable-quic \
                     --no-first-run --disable-background-networking --disable-component-update --disable-sync";

pub struct Browser {
    process: Child,
    answers: BufReader<ChildStdout>,
    session: Option<Value>,
    calls: u64,
    /// Uncaught exceptions, and what a page's policy has refused.
    pub faults: Vec<String>,
    /// The address of each request.
    pub requests: Vec<String>,
    _profile: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let profile = tempfile::tempdir().unwrap();
        // It reads from descriptor 3, and writes to 4.
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#, "sh"]).arg(program("chromium"));
        command.args(FLAGS.split_whitespace()).arg(format!("--user-data-dir={}", profile.path().display()));
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (answers, faults, requests) = (BufReader::new(process.stdout.take().unwrap()), Vec::new(), Vec::new());
        let mut browser = Self { process, answers, session: None, calls: 0, faults, requests, _profile: profile };
        let tab = browser.call("Target.createTarget", json!({ "url": "about:blank" }));
        let attached = browser.call("Target.attachToTarget", json!({ "targetId": tab["targetId"], "flatten": true }));
        browser.session = Some(attached["sessionId"].clone());
        for domain in ["Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser
    }

    /// `null` if the browser refuses, as it does while a page is being replaced.
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut message = json!({ "id": self.calls, "method": method, "params": params });
        self.session.iter().for_each(|session| message["sessionId"] = session.clone());
        self.process.stdin.as_mut().unwrap().write_all(format!("{message}\0").as_bytes()).unwrap();
        loop {
            let mut bytes = Vec::new();
            self.answers.read_until(0, &mut bytes).unwrap();
            let mut heard: Value = serde_json::from_slice(bytes.strip_suffix(&[0]).expect("Chromium ended")).unwrap();
            let event = &heard["params"];
            match heard["method"].as_str() {
                None => return heard["result"].take(),
                Some("Runtime.exceptionThrown") => self.faults.push(event.to_string()),
                Some("Log.entryAdded") if event["entry"]["source"] == "security" => self.faults.push(event.to_string()),
                Some("Network.requestWillBeSent") => {
                    self.requests.extend(event["request"]["url"].as_str().map(String::from))
                }
                Some(_) => {}
            }
        }
    }

    pub fn open(&mut self, url: &str) {
        self.call("Page.navigate", json!({ "url": url }));
    }

    /// It waits for a promise.
    pub fn value(&mut self, script: &str) -> Value {
        let params = json!({ "expression": script, "returnByValue": true, "awaitPromise": true });
        self.call("Runtime.evaluate", params)["result"]["value"].take()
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

    #[track_caller]
    pub fn click(&mut self, selector: &str, text: &str) {
        self.with(selector, text, "(node) => node.click() ?? true");
    }

    /// In place of what the field holds.
    #[track_caller]
    pub fn type_in(&mut self, selector: &str, text: &str) {
        self.with(selector, "", "(field) => field.focus() ?? field.select() ?? true");
        self.call("Input.insertText", json!({ "text": text }));
    }

    #[track_caller]
    pub fn press(&mut self, selector: &str, keys: &[&str]) {
        self.with(selector, "", "(node) => node.focus() ?? true");
        for (key, kind) in keys.iter().flat_map(|key| [(key, "keyDown"), (key, "keyUp")]) {
            self.call("Input.dispatchKeyEvent", json!({ "type": kind, "key": key }));
        }
    }
}

impl Drop for Browser {
    /// It closes when its pipe does, which `wait` sees to.
    fn drop(&mut self) {
        self.process.wait().ok();
    }
}
