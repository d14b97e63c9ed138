//! The dashboard's port and the routes that it draws from, without a browser.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use serde_json::{Value, json};

use crate::support::Lab;
use crate::{number, text};

struct Port {
    number: u16,
    key: String,
}

impl Port {
    fn open(lab: &Lab) -> Self {
        let opened = lab.run(&["ui"]).exits(0);
        let key = text(&opened["url"]).split(['=', '&']).nth(1).unwrap().into();
        Self { number: number(&opened["port"]) as u16, key }
    }

    /// The status, and the whole answer.
    fn send(&self, request: &str, headers: &str) -> (u16, String) {
        let (mut stream, mut answer) = (TcpStream::connect((Ipv4Addr::LOCALHOST, self.number)).unwrap(), String::new());
        stream
            .write_all(format!("{request} HTTP/1.0\r\nHost: 127.0.0.1:{}\r\n{headers}\r\n", self.number).as_bytes())
            .unwrap();
        stream.read_to_string(&mut answer).unwrap();
        (answer[9..12].parse().unwrap(), answer)
    }

    fn bearer(&self) -> String {
        format!("Authorization: Bearer {}\r\n", self.key)
    }

    fn get(&self, path: &str) -> Value {
        let (_, answer) = self.send(&format!("GET /api/v1{path}"), &self.bearer());
        serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap()
    }
}

#[test]
fn the_key_opens_everything_and_the_cookie_only_the_page() {
    let lab = Lab::new();
    let port = Port::open(&lab);
    let (status, page) = port.send(&format!("GET /?key={}", port.key), "");
    let cookie = page.lines().find_map(|line| line.strip_prefix("set-cookie: ")?.split(';').next()).unwrap();
    assert!(status == 200 && !cookie.contains(&port.key));
    let (cookie, bearer) = (format!("Cookie: other=1; {cookie}\r\n"), port.bearer());
    let cases = [
        ("GET /", "", 401),
        ("GET /?key=wrong", "", 401),
        ("GET /", &cookie.replace("\r", "0\r"), 401),
        ("GET /", &cookie, 200),
        ("GET /?folder=/elsewhere", &cookie, 401),
        ("GET /api/v1/sweeps", &cookie, 401),
        (&format!("GET /api/v1/sweeps?key={}", port.key), "", 401),
        ("GET /api/v1/sweeps", &bearer, 200),
        ("GET /api/v1/sweeps", &format!("{bearer}Origin: http://127.0.0.1:1\r\n"), 403),
        ("POST /api/v1/dashboard", &bearer, 403),
    ];
    for (request, headers, status) in cases {
        assert_eq!(port.send(request, headers).0, status, "{request} with {headers}");
    }
    assert_eq!(Port::open(&lab).key, port.key);
}

#[test]
fn a_timeline_goes_on_from_where_it_was_read_and_its_layout_follows_the_tasks() {
    let lab = Lab::new();
    lab.sweep(
        "<tasks cost='1s'><task id='first' shell='true'/><sweep><param name='kind' values='b a'/>
         <param name='n' range='5..6'/><task after='first' shell='true {kind} {n}'/></sweep></tasks>",
    );
    let port = Port::open(&lab);
    lab.run(&["run", "s.xml"]).exits(0);
    let (whole, layout) = (port.get("/sweeps/1/timeline"), port.get("/sweeps/1/layout"));
    assert_eq!(whole["ended"]["outcome"], json!(vec!["done"; 5]));
    let last = port.get(&format!("/sweeps/1/timeline?after={}", number(&whole["next"]) - 1.0));
    assert_eq!((&last["ended"]["task"], &last["next"]), (&json!([whole["ended"]["task"][4]]), &whole["next"]));

    assert_eq!(layout["revision"], whole["revision"]);
    let path = layout["plan"]["critical_path"].as_array().unwrap();
    assert_eq!((path.len(), &path[0]), (2, &json!(0)));
    let parameters = json!([
        { "name": "kind", "first": 1, "count": 4, "stride": 2, "values": [0.0, 1.0], "labels": ["b", "a"] },
        { "name": "n", "first": 1, "count": 4, "stride": 1, "values": [5.0, 6.0], "labels": null },
    ]);
    assert_eq!(layout["parameters"], parameters);
}

#[test]
fn imported_load_comes_back_as_a_series_with_its_gaps() {
    let (lab, now) = (Lab::new(), jiff::Timestamp::now().as_second());
    let rows = (120..240).rev().map(|minutes| format!("{},0.25\n", now - 60 * minutes));
    lab.write("load.csv", &format!("time,busy\n{}", String::from_iter(rows)));
    lab.run(&["history", "import", "load.csv", "--hosts", "ws1"]).exits(0);
    let port = Port::open(&lab);
    let host = &port.get("/load?host=ws1&span=21600&points=12")["hosts"][0];
    assert_eq!([0, 5, 11].map(|point| host["owners"][point].as_f64()), [None, Some(0.25), None]);
    assert!((number(&host["fit"]["utilization"]) - 0.25).abs() < 0.02, "{host}");
    for bad in ["/load?points=0", "/load?span=0", "/hosts/ws2/backtest"] {
        assert!(port.get(bad)["errors"].is_array(), "{bad}");
    }
}
