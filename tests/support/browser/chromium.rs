//! Chromium, driven by its DevTools protocol over a pipe.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use super::{Driver, HEIGHT, Heard, Setup, Theme};
use crate::support::program;

const FLAGS: &str = "--headless --remote-debugging-pipe --disable-gpu --disable-quic --no-proxy-server --no-first-run \
                     --disable-background-networking --disable-component-update --disable-sync --hide-scrollbars";
/// With no name resolved, nothing leaves this machine.
const LOOPBACK_ONLY: &str = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1";

pub(super) struct Chromium {
    process: Child,
    answers: BufReader<ChildStdout>,
    theme: Theme,
    /// The session of the tab in use.
    session: Option<Value>,
    calls: u64,
    heard: Heard,
}

impl Chromium {
    pub(super) fn start(setup: Setup, profile: &Path) -> Self {
        // It reads from descriptor 3, and writes to 4.
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#, "sh"]).arg(program("chromium"));
        command.args(FLAGS.split_whitespace()).arg(LOOPBACK_ONLY).arg(format!("--user-data-dir={}", profile.display()));
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox")).env("TZ", setup.zone);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(process.stdout.take().unwrap());
        Self { process, answers, theme: setup.theme, session: None, calls: 0, heard: Heard::default() }
    }
}

impl Driver for Chromium {
    fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut message = json!({ "id": self.calls, "method": method, "params": params });
        if let Some(session) = &self.session {
            message["sessionId"] = session.clone();
        }
        self.process.stdin.as_mut().unwrap().write_all(format!("{message}\0").as_bytes()).unwrap();
        loop {
            let mut bytes = Vec::new();
            self.answers.read_until(0, &mut bytes).unwrap();
            let mut heard: Value = serde_json::from_slice(bytes.strip_suffix(&[0]).expect("Chromium ended")).unwrap();
            let event = &heard["params"];
            match heard["method"].as_str() {
                None => return heard["result"].take(),
                Some("Runtime.exceptionThrown") => self.heard.faults.push(event.to_string()),
                Some("Log.entryAdded") if event["entry"]["source"] == "security" => {
                    self.heard.faults.push(event.to_string())
                }
                Some("Network.requestWillBeSent") => {
                    self.heard.requests.extend(event["request"]["url"].as_str().map(String::from))
                }
                Some(_) => {}
            }
        }
    }

    fn take_heard(&mut self) -> Heard {
        std::mem::take(&mut self.heard)
    }

    fn new_tab(&mut self) -> Value {
        self.session = None;
        let tab = self.call("Target.createTarget", json!({ "url": "about:blank" }));
        let attached = self.call("Target.attachToTarget", json!({ "targetId": tab["targetId"], "flatten": true }));
        self.session = Some(attached["sessionId"].clone());
        for domain in ["Runtime", "Log", "Network"] {
            self.call(&format!("{domain}.enable"), json!({}));
        }
        let scheme = if self.theme == Theme::Dark { "dark" } else { "light" };
        let features = json!([{ "name": "prefers-color-scheme", "value": scheme }]);
        self.call("Emulation.setEmulatedMedia", json!({ "features": features }));
        attached["sessionId"].clone()
    }

    fn switch_to(&mut self, tab: &Value) {
        self.session = Some(tab.clone());
        self.call("Page.bringToFront", json!({}));
    }

    fn set_width(&mut self, width: u32) {
        let metrics = json!({ "width": width, "height": HEIGHT, "deviceScaleFactor": 1, "mobile": false });
        self.call("Emulation.setDeviceMetricsOverride", metrics);
    }

    fn open(&mut self, url: &str) {
        self.call("Page.navigate", json!({ "url": url }));
    }

    fn value(&mut self, script: &str) -> Value {
        let params = json!({ "expression": script, "returnByValue": true, "awaitPromise": true });
        self.call("Runtime.evaluate", params)["result"]["value"].take()
    }

    fn insert_text(&mut self, text: &str) {
        self.call("Input.insertText", json!({ "text": text }));
    }

    fn press(&mut self, key: &str) {
        for kind in ["keyDown", "keyUp"] {
            self.call("Input.dispatchKeyEvent", json!({ "type": kind, "key": key }));
        }
    }

    fn click_at(&mut self, x: i64, y: i64, count: u32) {
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({ "type": kind, "x": x, "y": y, "button": "left", "clickCount": count });
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    fn choose_files(&mut self, input: &str, files: &[&Path]) {
        let found = self.call("Runtime.evaluate", json!({ "expression": input }));
        self.call("DOM.setFileInputFiles", json!({ "objectId": found["result"]["objectId"], "files": files }));
    }

    fn screenshot(&mut self) -> Value {
        let size = self.call("Page.getLayoutMetrics", json!({}))["cssContentSize"].take();
        let clip = json!({ "x": 0, "y": 0, "width": size["width"], "height": size["height"], "scale": 1 });
        self.call("Page.captureScreenshot", json!({ "clip": clip, "captureBeyondViewport": true }))["data"].take()
    }
}

impl Drop for Chromium {
    /// It closes when its pipe does, which `wait` sees to.
    fn drop(&mut self) {
        self.process.wait().ok();
    }
}
