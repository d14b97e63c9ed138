//! The HTTP API, as another program would use it.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::support::{Lab, contents, exchange, program};
use crate::text;

struct Served {
    lab: Lab,
    service: Child,
    address: String,
    /// The headers that let a request in.
    pass: String,
}

impl Served {
    fn new() -> Self {
        let lab = Lab::new();
        // One that was started on demand gives way.
        lab.run(&["status"]).exits(0);
        let mut service = lab.start(&["serve", "--listen", "0", "--allow-host", "lab.example"]);
        let ready: Value =
            serde_json::from_str(&BufReader::new(service.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap())
                .unwrap();
        let address = text(&ready["url"]).trim_start_matches("http://").to_owned();
        let pass = format!(
            "Host: {address}\r\nAuthorization: Bearer {}\r\n",
            std::fs::read_to_string(lab.state().join("token")).unwrap().trim()
        );
        Self { lab, service, address, pass }
    }

    fn ask_with(&self, headers: &str, method: &str, path: &str, body: &str) -> (u16, String) {
        exchange(TcpStream::connect(&self.address).unwrap(), headers, method, path, body)
    }

    #[track_caller]
    fn ask(&self, method: &str, path: &str, body: &str, status: u16) -> String {
        let answer = self.ask_with(&self.pass, method, &format!("/api/v1{path}"), body);
        assert_eq!(answer.0, status, "{method} {path}: {}", answer.1);
        answer.1
    }

    #[track_caller]
    fn json(&self, method: &str, path: &str, body: &str, status: u16) -> Value {
        serde_json::from_str(&self.ask(method, path, body, status)).unwrap()
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.lab.command(&["shutdown"]).output().ok();
        self.service.wait().ok();
    }
}

#[test]
fn over_tcp_only_health_answers_without_the_token_and_no_other_site_gets_in() {
    let served = Served::new();
    let (host, specification) = (format!("Host: {}\r\n", served.address), served.json("GET", "/openapi.json", "", 200));
    let documented = specification["paths"].as_object().unwrap().iter().flat_map(|(path, methods)| {
        methods
            .as_object()
            .unwrap()
            .keys()
            .map(move |method| (method.to_uppercase(), format!("/api/v1{}", path.replace(['{', '}'], ""))))
    });
    let routes = Vec::from_iter(
        documented.chain(["/metrics", "/", "/api/v1/health/../sweeps"].map(|path| ("GET".into(), path.into()))),
    );
    assert!(routes.len() > 30);
    for (method, path) in &routes {
        for headers in [host.clone(), format!("{host}Authorization: Bearer wrong\r\n")] {
            assert_eq!(
                served.ask_with(&headers, method, path, "").0,
                if path == "/api/v1/health" { 200 } else { 401 },
                "{method} {path}"
            );
        }
        if path.starts_with("/api") && !path.ends_with("shutdown") && !path.contains("..") {
            let (status, body) = served.ask_with(&served.pass, method, path, "");
            assert!(
                status < 500 && status != 405 && !body.contains("no such route"),
                "{method} {path}: {status} {body}"
            );
        }
    }
    let status = |headers: String| served.ask_with(&headers, "GET", "/api/v1/sweeps", "").0;
    let named = |name| served.pass.replace(&served.address, name);
    assert_eq!(
        ["localhost:1", "lab.example", "evil.example", "127.0.0.1.evil.example"].map(|name| status(named(name))),
        [200, 200, 403, 403]
    );
    let own = format!("http://{}", served.address);
    assert_eq!(
        [&own, "http://evil.example", "http://127.0.0.1:1", "null"]
            .map(|origin| status(format!("{}Origin: {origin}\r\n", served.pass))),
        [200, 403, 403, 403]
    );

    assert!(served.lab.run(&["serve", "--listen", "0.0.0.0:0"]).exits(2).to_string().contains("--allow-remote"));
    assert!(served.lab.run(&["serve"]).exits(3).to_string().contains("running already"));
    for name in contents(&served.lab.state()).iter().filter(|name| !name.contains('/')) {
        assert_eq!(served.lab.state().join(name).metadata().unwrap().permissions().mode() & 0o077, 0, "{name}");
    }
}

#[test]
fn a_remote_client_uploads_submits_follows_and_fetches() {
    let served = Served::new();
    served.ask(
        "PUT",
        "/folders/study/bin/double?executable=true",
        "#!/bin/sh\necho said $1; echo $(($1 * 2)) >\"$1.txt\"\n",
        204,
    );
    served.ask("PUT", "/folders/study/..%2Fgleaner.db", "", 400);
    let xml = r#"<apst><compute><host id="h"/></compute><gridinfo><mg1 host="h" utilization="0"/></gridinfo><tasks><sweep><param name="x" range="1..3"/>
        <task id="d {x}" executable="bin/double" arguments="{x}" output="{x}.txt" cost="10s"/></sweep></tasks></apst>"#;
    assert_eq!(served.json("POST", "/check?folder=study", &xml.replace("cost", "kost"), 400)["errors"][0]["line"], 2);
    assert_eq!(served.json("POST", "/forecast?folder=study", xml, 200)["seconds"]["p50"], 30.0);
    assert_eq!(
        served.json("POST", "/plan", &json!({ "sweep": { "xml": xml, "folder": "study" } }).to_string(), 200)["makespan"],
        30.0
    );
    assert_eq!(served.json("GET", "/sweeps", "", 200)["sweeps"], json!([]));

    assert_eq!(served.json("POST", "/sweeps?name=study", xml, 201)["total"], 3);
    let events = served.ask("GET", "/sweeps/study/events", "", 200);
    let attempts = Vec::from_iter(events.split("\n\n").filter(|event| event.contains("event: attempt")));
    assert!(attempts.len() == 3 && events.contains("said 2") && events.contains("event: end"), "{events}");
    let second = attempts[1].lines().find_map(|line| line.strip_prefix("id: ")).unwrap();
    assert_eq!(
        served.ask("GET", &format!("/sweeps/1/events?after={second}"), "", 200).matches("event: attempt").count(),
        1
    );

    let page = served.json("GET", "/sweeps/study/tasks?state=done&offset=1&limit=1", "", 200);
    assert_eq!((&page["total"], &page["next"], text(&page["tasks"][0]["id"])), (&3.into(), &2.into(), "d 2"));
    assert_eq!(served.ask("GET", "/sweeps/study/tasks/d%202/log", "", 200), "said 2\n");
    assert_eq!(served.json("GET", "/folders/study", "", 200)["files"].as_array().unwrap().len(), 4);
    assert_eq!(served.ask("GET", "/folders/study/3.txt", "", 200), "6\n");

    let metrics = served.ask_with(&served.pass, "GET", "/metrics", "").1;
    assert!(
        metrics.contains("gleaner_attempts_total{outcome=\"done\"} 3")
            && metrics.contains("gleaner_host_in_use{host=\"h\"} 1"),
        "{metrics}"
    );
    let mut promtool =
        Command::new(program("promtool")).args(["check", "metrics"]).stdin(Stdio::piped()).spawn().unwrap();
    promtool.stdin.take().unwrap().write_all(metrics.as_bytes()).unwrap();
    assert!(promtool.wait().unwrap().success());

    let long = "<apst><tasks><task id='t' shell='seq 100000'/></tasks></apst>";
    served.json("POST", "/sweeps?name=long", long, 201);
    served.ask("GET", "/sweeps/long/events", "", 200);
    assert_eq!(served.ask("GET", "/sweeps/long/tasks/t/log?last=13", "", 200), "99999\n100000\n");
}

#[test]
fn a_bad_or_large_request_gets_an_error_document() {
    let served = Served::new();
    for body in [
        "{",
        "[]",
        r#"{"nmae": "x"}"#,
        r#"{"name": "../x"}"#,
        r#"{"policy": "best", "sweep": {"flags": {"command": ["true"]}}}"#,
    ] {
        let error = &served.json("POST", "/sweeps", body, 400)["errors"][0];
        assert!(error["message"].is_string() && error["code"] == "bad_input", "{error}");
    }
    for (method, path, status, code) in [
        ("GET", "/sweeps/none", 404, "not_found"),
        ("GET", "/folders/none", 404, "not_found"),
        ("GET", "/nowhere", 404, "no_such_route"),
        ("PUT", "/sweeps", 405, "method_not_allowed"),
        ("POST", "/dashboard", 403, "forbidden"),
    ] {
        assert_eq!(served.json(method, path, "", status)["errors"][0]["code"], code, "{method} {path}");
    }
    assert!(served.ask_with("", "GET", "/api/v1/sweeps", "").1.contains(r#""code":"unauthorized""#));
    let mut stream = TcpStream::connect(&served.address).unwrap();
    write!(stream, "POST /api/v1/sweeps HTTP/1.1\r\n{}Content-Length: 99999999999\r\n\r\n", served.pass).unwrap();
    assert!(BufReader::new(stream).lines().next().unwrap().unwrap().contains("413"));
}

#[test]
fn every_route_refuses_a_query_key_that_it_does_not_know() {
    let served = Served::new();
    let specification = served.json("GET", "/openapi.json", "", 200);
    for (path, methods) in specification["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys() {
            let path = format!("{}?bogus=1", path.replace(['{', '}'], ""));
            let refusal = served.json(&method.to_uppercase(), &path, "", 400);
            assert!(text(&refusal["errors"][0]["message"]).contains("takes no `bogus`"), "{method} {path}: {refusal}");
        }
    }
    assert_eq!(served.ask_with(&served.pass, "GET", "/metrics?bogus", "").0, 400);
    assert!(served.ask("GET", "/sweeps/1/tasks?limit=1&were=x", "", 400).contains("did you mean `where`?"));
    assert!(served.ask("POST", "/clean?sweep=a", "", 400).contains("JSON body"));
    let json = r#"{"sweep": {"flags": {"command": ["true"], "replicate": true}}}"#;
    assert!(served.ask("POST", "/sweeps?name=a", json, 400).contains("only with a body that is XML"));
    served.ask("POST", "/check?limit=0", json, 200);
    served.ask("PUT", "/sweeps?over=1", "", 405);
}
