//! Real Prometheus and Ganglia, and servers that are down, slow or empty.

use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use serde_json::json;

use super::monitors::{Daemon, http};
use super::{DAY, export, import, now, number, samples};
use crate::support::{Finished, Lab, wait_until};

const ODD_NAME: &str = r#"a"} or up{b="\.*"#;

/// Two CPUs that are a quarter busy, scraped every five minutes. A stretch begins with a reboot.
fn counters(instance: &str, stretches: &[(f64, f64)]) -> String {
    let mut text = String::new();
    for (cpu, mode, share) in [(0, "idle", 0.9), (0, "iowait", 0.1), (1, "idle", 0.5)] {
        for &(start, end) in stretches {
            for uptime in (0..=(end - start) as u32).step_by(300).map(f64::from) {
                let labels = format!("instance={instance:?},job=\"node\",cpu=\"{cpu}\",mode=\"{mode}\"");
                text += &format!("node_cpu_seconds_total{{{labels}}} {} {}\n", uptime * share, start + uptime);
            }
        }
    }
    text
}

#[test]
fn prometheus_gives_the_failed_scrapes_before_a_restart_as_an_outage() {
    let end = (now() / 300.0).floor() * 300.0;
    let [off, on] = [end - 4.0 * DAY, end - 3.5 * DAY];
    let mut past = counters("ws1:9100", &[(end - 5.0 * DAY, off), (on, end)]);
    for time in (0..=1440).map(|step| end - 5.0 * DAY + f64::from(step) * 300.0) {
        let is_up = time <= off || time >= on;
        past += &format!("up{{instance=\"ws1:9100\",job=\"node\"}} {} {time}\n", u8::from(is_up));
    }
    let prometheus = Daemon::prometheus(&[], &past);
    let url = format!("http://me:s3cret@{}/prom/", prometheus.address);
    let down = number(&import(&Lab::new(), &["--prometheus", &url, "--hosts", "ws1"])[0]["down"]);
    assert!((down - DAY / 2.0).abs() <= 600.0, "{down}");
}

#[test]
fn prometheus_gives_weeks_of_history_without_its_resets_and_gaps() {
    let end = (now() / 300.0).floor() * 300.0 - 293.0;
    // At five minutes a point, this is more than the 11,000 that one query may return.
    let stretches =
        [(end - 41.0 * DAY, end - 20.0 * DAY), (end - 20.0 * DAY + 300.0, end - DAY), (end - DAY / 2.0, end)];
    let lately = [(end - 3600.0, end)];
    let past = [
        counters("ws1.lab:9100", &stretches),
        counters(ODD_NAME, &lately),
        counters("gone:9100", &[(end - DAY, end - DAY / 2.0)]),
    ];
    let past = past.concat() + &counters("twin:1", &lately) + &counters("twin:2", &lately);
    let prometheus = Daemon::prometheus(&[], &past);
    let (lab, url) = (Lab::new(), format!("http://me:s3cret@{}/prom/", prometheus.address));

    let first = lab.run(&["history", "import", "--prometheus", &url, "--hosts", "ws1,gone,twin,stranger"]);
    for warning in ["no recent load for gone", "twin could be any of twin:1, twin:2", "nothing is known of stranger"] {
        assert!(first.stderr.contains(warning), "{}", first.stderr);
    }
    assert!(!format!("{}{}", first.stderr, first.json).contains("s3cret"));
    assert_eq!(first.exits(0)["imports"][0]["instance"], "ws1.lab:9100");
    let history = samples(&lab, "ws1");
    let covered: f64 = history.iter().map(|[_, seconds, _]| seconds).sum();
    assert!((covered - (40.5 * DAY - 300.0)).abs() < 1.0, "{covered}");
    for [end, seconds, busy] in history {
        assert!((busy - 0.25).abs() < 1e-6);
        assert!(stretches.iter().any(|&(from, to)| end - seconds > from - 1.0 && end < to + 1.0));
    }

    let before = export(&lab, &[]);
    assert_eq!(import(&lab, &["--prometheus", &url])[1]["added"], 0.0);
    assert_eq!(export(&lab, &[]), before);
    assert_eq!(import(&lab, &["--prometheus", &url, "--hosts", "odd", "--instance", ODD_NAME])[0]["added"], 3600.0);

    let refused = lab.run(&["history", "import", "--prometheus", &url.replace("s3cret", "wr0ng")]);
    assert!(
        refused.stderr.contains("wants other credentials") && !refused.stderr.contains("wr0ng"),
        "{}",
        refused.stderr
    );
    refused.exits(3);

    let lab = Lab::new();
    lab.sweep(&format!(
        "<compute><host id='ws1'/></compute>
         <gridinfo><prometheus server='{}/prom' user='me' password='s3cret' timeout='2m'/></gridinfo>",
        prometheus.address
    ));
    let listed = lab.run(&["host", "list", "s.xml"]).exits(0);
    assert_eq!(listed["hosts"][0]["agent"], true);
    assert!((number(&listed["hosts"][0]["utilization"]) - 0.25).abs() < 0.01);
    assert!((samples(&lab, "ws1")[0][0] - (end - 35.0 * DAY)).abs() < 3600.0);
}

#[test]
fn this_machine_is_found_by_its_own_name_behind_a_real_node_exporter() {
    let exporter = Daemon::node_exporter();
    // A reading takes scrapes in two different minutes, so the exporter's first answer is dated in the last one.
    let (labels, last_minute) =
        (format!("{{instance={:?},job=\"node\",", exporter.address), (now() / 60.0).floor() * 60.0 - 5.0);
    let metrics = exporter.get("/metrics");
    let counters = metrics.lines().filter(|line| line.starts_with("node_cpu_seconds_total"));
    let past: String = counters.map(|line| format!("{} {last_minute}\n", line.replace('{', &labels))).collect();
    let prometheus = Daemon::prometheus(&[&exporter.address], &past);
    let lab = Lab::new();
    let ask = |server: &str| {
        let mut command =
            lab.command(&["--json", "history", "import", "--hosts", "local", "--user", "me", "--prometheus", server]);
        Finished::of(command.env("GLEANER_PROMETHEUS_PASSWORD", "s3cret").spawn().unwrap())
    };
    let server = format!("{}/prom", prometheus.address);
    wait_until("the exporter is scraped", || {
        std::thread::sleep(Duration::from_millis(200));
        ask(&server).code == 0
    });
    assert_eq!(ask(&server).exits(0)["imports"][0]["instance"], exporter.address);
    assert!(samples(&lab, "local").iter().all(|&[end, seconds, _]| end - seconds > now() - 600.0));
}

#[test]
fn a_real_gmond_gives_the_present() {
    let (gmond, lab) = (Daemon::gmond(), Lab::new());
    lab.sweep(&format!(
        "<compute><host id='ws1'><ssh server='me@127.0.0.1'/></host></compute><gridinfo><ganglia server='{}'/></gridinfo>",
        gmond.address
    ));
    wait_until("gmond has heard itself", || lab.run(&["history", "import", "s.xml"]).code == 0);
    let [[end, 20.0, _]] = samples(&lab, "ws1")[..] else { panic!("{}", export(&lab, &[])) };
    assert!(end > now() - 600.0);
}

#[test]
fn a_source_that_is_down_slow_or_empty_is_named_and_nothing_is_taken_for_idle() {
    // It is listening, so connections open, but nothing accepts them.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let slow = listener.local_addr().unwrap().to_string();
    // The near end of a connection holds its port, and does not listen.
    let holder = TcpStream::connect(&slow).unwrap();
    let down = holder.local_addr().unwrap().to_string();
    let serving = |status, body: String| http(move |_| (status, body.clone())).0;
    let cases = [
        ("prometheus", down.clone(), "2m", "cannot be reached"),
        ("ganglia", down, "2m", "cannot be reached"),
        ("prometheus", slow.clone(), "0.2s", "did not finish answering within 200ms"),
        ("ganglia", slow, "0.2s", "did not finish answering within 200ms"),
        ("prometheus", serving(200, json!({ "data": [] }).to_string()), "2m", "holds no CPU load"),
        ("prometheus", serving(200, "<html>Sign in".into()), "2m", "gave something unexpected"),
        ("prometheus", serving(200, " ".repeat(65 << 20)), "2m", "sent more than 64M"),
        (
            "prometheus",
            serving(503, json!({ "error": "\u{1b}[2J" }).to_string()),
            "2m",
            "refused the query: \\u{1b}[2J",
        ),
    ];
    let elements =
        cases.iter().map(|(kind, server, timeout, _)| format!("<{kind} server='{server}' timeout='{timeout}'/>"));
    let lab = Lab::new();
    lab.write("empty.txt", "");
    lab.sweep(&format!("<gridinfo>{}<sadf file='empty.txt'/></gridinfo>", elements.collect::<String>()));
    let doctor = lab.run(&["host", "doctor", "s.xml"]);
    for (_, server, _, warning) in cases {
        assert!(doctor.stderr.contains(&format!("{server} {warning}")), "{warning}: {}", doctor.stderr);
    }
    assert!(doctor.stderr.contains("empty.txt holds no CPU load"));
    let host = &doctor.exits(0)["hosts"][0];
    assert!(number(&host["history"]) < 600.0 && host["agent"] == true);
}

#[test]
fn a_name_that_is_not_in_the_dns_and_a_proxy_that_is_down_are_named_as_the_cause() {
    for (proxy, cause) in
        [("", "its name is not in the DNS"), ("http://127.0.0.1:1", "the proxy that the environment names")]
    {
        let lab = Lab::new();
        lab.sweep("<gridinfo><prometheus server='http://metrics.invalid:9090'/></gridinfo>");
        // With no network at all, the lookup reaches nobody.
        let doctor =
            format!("env -i GLEANER_HOME=\"$GLEANER_HOME\" PATH=\"$PATH\" HTTP_PROXY={proxy} \"$0\" host doctor s.xml");
        let Some(said) = lab.in_namespace(&format!("unshare --net {doctor}")) else { return };
        assert!(said.contains(cause), "{said}");
    }
}

#[test]
fn only_what_has_not_been_answered_is_asked_again() {
    let start = |head: &str| head.split("start=").nth(1).unwrap().split('&').next().unwrap().parse::<f64>().unwrap();
    let (address, heads) = http(move |head| match head.contains("/api/v1/series") {
        true => (200, json!({ "data": [{ "instance": "ws1" }] }).to_string()),
        false if start(head) < now() - 34.0 * DAY => (503, String::new()),
        false => (200, json!({ "data": { "result": [] } }).to_string()),
    });
    let lab = Lab::new();
    // Its `command` fails at once, as only the source matters here.
    lab.sweep(&format!(
        "<compute><host id='ws1'><command prefix='false'/></host></compute>
         <gridinfo><prometheus server='{address}' token='t0ken' timeout='2m'/></gridinfo>"
    ));
    lab.run(&["check", "s.xml"]).exits(0);
    assert_eq!(heads.try_iter().count(), 0);
    let queries = || {
        assert!(lab.run(&["host", "list", "s.xml"]).stderr.contains("503"));
        let heads = Vec::from_iter(heads.try_iter().filter(|head| head.contains("query_range")));
        assert!(heads.iter().all(|head| head.contains("authorization: Bearer t0ken")));
        heads.len()
    };
    assert!(queries() > 2);
    wait_until("only the last minutes and the page that fails are asked for", || queries() == 2);
}

#[test]
fn a_prometheus_with_its_own_certificate_is_trusted_by_that_and_by_no_other() {
    let lab = Lab::new();
    for name in ["own", "other"] {
        lab.paste(&format!(
            "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=monitor -keyout {name}.key -out {name}.pem"
        ));
    }
    let prometheus = Daemon::secure_prometheus(&lab.folder.join("own.pem"));
    let url = format!("https://{}", prometheus.address);
    let said = |arguments: &[&str]| {
        let run = lab.run(&[&["history", "import"], arguments].concat());
        format!("{}{}", run.json, run.stderr)
    };
    for flags in [&[][..], &["--certificate", "other.pem"]] {
        let refused = said(&[&["--prometheus", &url, "--hosts", "ws1"], flags].concat());
        assert!(
            refused.contains("its TLS certificate is not trusted") && refused.contains("--certificate"),
            "{refused}"
        );
    }
    lab.sweep(&format!(
        "<compute><host id='ws1'><ssh server='ws1'/></host></compute><gridinfo><prometheus server='{url}' certificate='own.pem'/></gridinfo>"
    ));
    for answered in [said(&["s.xml"]), said(&["--prometheus", &url, "--certificate", "own.pem", "--hosts", "ws1"])] {
        assert!(answered.contains("node_exporter") && !answered.contains("TLS"), "{answered}");
    }
}
