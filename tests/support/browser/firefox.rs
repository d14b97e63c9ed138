//! Firefox, driven by WebDriver BiDi over a WebSocket on loopback.

use std::fs;
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tungstenite::{Message, WebSocket};

use super::{Driver, HEIGHT, Heard, Setup, Theme};
use crate::support::{program, wait_until};

/// Firefox adds its own settings for automation, which turn off updates, telemetry and the like. It does so only once it
/// has started, so these keep it quiet from the first moment. With no name resolved, nothing leaves this machine.
const PREFERENCES: &str = r#"
user_pref("network.dns.disabled", true);
user_pref("network.trr.mode", 5);
user_pref("network.proxy.type", 0);
user_pref("network.captive-portal-service.enabled", false);
user_pref("network.connectivity-service.enabled", false);
user_pref("services.settings.server", "data:,#remote-settings-dummy/v1");
user_pref("app.normandy.enabled", false);
user_pref("browser.newtabpage.enabled", false);
user_pref("browser.region.network.url", "");
user_pref("browser.safebrowsing.update.enabled", false);
user_pref("datareporting.policy.dataSubmissionEnabled", false);
user_pref("dom.push.connection.enabled", false);
user_pref("extensions.systemAddon.update.enabled", false);
user_pref("media.gmp-manager.updateEnabled", false);
user_pref("dom.ipc.processPrelaunch.enabled", false);
user_pref("fission.autostart", false);
"#;

pub(super) struct Firefox {
    socket: WebSocket<TcpStream>,
    /// The browsing context of the tab in use.
    context: Value,
    calls: u64,
    heard: Heard,
    _process: Process,
}

/// Ends Firefox, also when it could not be reached. Its helpers follow it.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

impl Firefox {
    pub(super) fn start(setup: Setup, profile: &Path) -> Self {
        let scheme = if setup.theme == Theme::Dark { 0 } else { 1 };
        let theme = format!(r#"user_pref("layout.css.prefers-color-scheme.content-override", {scheme});"#);
        fs::write(profile.join("user.js"), format!("{PREFERENCES}{theme}\n")).unwrap();
        let mut command = Command::new(program("firefox-esr"));
        command.args(["--headless", "--no-remote", "--remote-debugging-port=0", "--profile"]).arg(profile);
        command.env("HOME", profile).env("TZ", setup.zone).env("MOZ_CRASHREPORTER_DISABLE", "1");
        // With this, Firefox refuses every address but loopback.
        command.env("MOZ_DISABLE_NONLOCAL_CONNECTIONS", "1");
        let process =
            Process(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());

        let mut port = None;
        wait_until("Firefox listens", || {
            let server = fs::read(profile.join("WebDriverBiDiServer.json")).unwrap_or_default();
            port = serde_json::from_slice::<Value>(&server).unwrap_or_default()["ws_port"].as_u64();
            port.is_some()
        });
        let port = port.unwrap() as u16;
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
        stream.set_nodelay(true).unwrap();
        let (socket, _) = tungstenite::client(format!("ws://127.0.0.1:{port}/session"), stream).unwrap();
        let mut firefox = Self { socket, context: Value::Null, calls: 0, heard: Heard::default(), _process: process };
        firefox.call("session.new", json!({ "capabilities": {} }));
        firefox.call("session.subscribe", json!({ "events": ["log.entryAdded", "network.beforeRequestSent"] }));
        // Firefox does not log what a page's policy refuses.
        let report = "() => addEventListener('securitypolicyviolation', (event) =>
            reportError(new Error(`${event.violatedDirective} refuses ${event.blockedURI}`)))";
        firefox.call("script.addPreloadScript", json!({ "functionDeclaration": report }));
        firefox
    }

    fn evaluate(&mut self, script: &str) -> Value {
        let params = json!({ "expression": script, "target": { "context": self.context }, "awaitPromise": true });
        self.call("script.evaluate", params)["result"].take()
    }

    fn perform(&mut self, source: &str, actions: Value) {
        let sources = json!([{ "type": source, "id": source, "actions": actions }]);
        self.call("input.performActions", json!({ "context": self.context, "actions": sources }));
    }
}

/// BiDi tags each value with its type.
fn plain(remote: &Value) -> Value {
    let items = remote["value"].as_array().into_iter().flatten();
    match remote["type"].as_str() {
        Some("array") => items.map(plain).collect(),
        Some("object") => items.map(|pair| (pair[0].as_str().unwrap_or_default(), plain(&pair[1]))).collect(),
        _ => remote["value"].clone(),
    }
}

/// WebDriver's character for a key that `KeyboardEvent.key` names.
fn character(key: &str) -> &str {
    match key {
        "Backspace" => "\u{e003}",
        "Tab" => "\u{e004}",
        "Enter" => "\u{e006}",
        "Escape" => "\u{e00c}",
        "PageUp" => "\u{e00e}",
        "PageDown" => "\u{e00f}",
        "End" => "\u{e010}",
        "Home" => "\u{e011}",
        "ArrowLeft" => "\u{e012}",
        "ArrowUp" => "\u{e013}",
        "ArrowRight" => "\u{e014}",
        "ArrowDown" => "\u{e015}",
        other => other,
    }
}

impl Driver for Firefox {
    fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let message = json!({ "id": self.calls, "method": method, "params": params });
        self.socket.send(Message::text(message.to_string())).unwrap();
        loop {
            let Message::Text(text) = self.socket.read().expect("Firefox ended") else { continue };
            let mut heard: Value = serde_json::from_str(&text).unwrap();
            let event = &heard["params"];
            match heard["method"].as_str() {
                None => {
                    assert_ne!(heard["error"], "invalid argument", "{method}: {}", heard["message"]);
                    return heard["result"].take();
                }
                Some("log.entryAdded") if event["type"] == "javascript" && event["level"] == "error" => {
                    self.heard.faults.push(event.to_string())
                }
                Some("network.beforeRequestSent") => {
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
        self.context = self.call("browsingContext.create", json!({ "type": "tab" }))["context"].take();
        self.context.clone()
    }

    fn switch_to(&mut self, tab: &Value) {
        self.context = tab.clone();
        self.call("browsingContext.activate", json!({ "context": tab }));
    }

    fn set_width(&mut self, width: u32) {
        let viewport = json!({ "width": width, "height": HEIGHT });
        self.call("browsingContext.setViewport", json!({ "context": self.context, "viewport": viewport }));
    }

    fn open(&mut self, url: &str) {
        self.call("browsingContext.navigate", json!({ "context": self.context, "url": url, "wait": "interactive" }));
    }

    fn value(&mut self, script: &str) -> Value {
        plain(&self.evaluate(script))
    }

    /// As a paste does, since typing key by key is slow.
    fn insert_text(&mut self, text: &str) {
        let command = if text.is_empty() { "delete" } else { "insertText" };
        self.evaluate(&format!("document.execCommand('{command}', false, {})", json!(text)));
    }

    fn press(&mut self, key: &str) {
        let key = character(key);
        self.perform("key", json!([{ "type": "keyDown", "value": key }, { "type": "keyUp", "value": key }]));
    }

    /// Firefox counts clicks by itself.
    fn click_at(&mut self, x: i64, y: i64, _count: u32) {
        let actions = json!([
            { "type": "pointerMove", "x": x, "y": y },
            { "type": "pointerDown", "button": 0 },
            { "type": "pointerUp", "button": 0 },
        ]);
        self.perform("pointer", actions);
    }

    fn choose_files(&mut self, input: &str, files: &[&Path]) {
        let element = json!({ "sharedId": self.evaluate(input)["sharedId"] });
        self.call("input.setFiles", json!({ "context": self.context, "element": element, "files": files }));
    }

    fn screenshot(&mut self) -> Value {
        let params = json!({ "context": self.context, "origin": "document" });
        self.call("browsingContext.captureScreenshot", params)["data"].take()
    }
}
