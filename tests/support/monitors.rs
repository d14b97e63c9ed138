//! Real Prometheus, node_exporter, gmond and sysstat, on loopback, and servers that misbehave.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};

use tempfile::TempDir;

use crate::support::{program, wait_until};

/// Ended when it is dropped.
pub struct Daemon {
    process: Child,
    pub address: String,
    _folder: TempDir,
}

impl Daemon {
    /// `command` is given a scratch folder and a port. The server is ready when it listens and its log has `ready`.
    fn start(ready: &str, command: impl Fn(&Path, u16) -> Command) -> Self {
        let mut log = String::new();
        // Another test can take the port first, hence the tries.
        for _ in 0..10 {
            let (folder, port) =
                (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port());
            let path = folder.path().join("log");
            let file = File::create(&path).unwrap();
            let process = command(folder.path(), port)
                .stdin(Stdio::null())
                .stdout(file.try_clone().unwrap())
                .stderr(file)
                .spawn()
                .unwrap();
            let mut daemon = Self { process, address: format!("127.0.0.1:{port}"), _folder: folder };
            wait_until("the server listens or fails", || {
                log = fs::read_to_string(&path).unwrap_or_default();
                daemon.process.try_wait().unwrap().is_some()
                    || (log.contains(ready) && TcpStream::connect(&daemon.address).is_ok())
            });
            if daemon.process.try_wait().unwrap().is_none() {
                return daemon;
            }
        }
        panic!("the monitoring suite cannot run, as a server does not start: {log}");
    }

    /// The whole HTTP response.
    pub fn get(&self, path: &str) -> String {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        std::io::read_to_string(stream).unwrap()
    }

    pub fn node_exporter() -> Self {
        Self::start("Listening on", |_, port| {
            let mut exporter = Command::new(program("prometheus-node-exporter"));
            exporter.args(["--collector.disable-defaults", "--collector.cpu", "--collector.uname"]);
            exporter.arg(format!("--web.listen-address=127.0.0.1:{port}"));
            exporter
        })
    }

    /// Serves under `/prom`, to `me` with the password `s3cret`. `past` is OpenMetrics text.
    pub fn prometheus(targets: &[&str], past: &str) -> Self {
        Self::start("Server is ready", |folder, port| {
            let jobs =
                format!("[{{job_name: node, scrape_interval: 200ms, static_configs: [{{targets: {targets:?}}}]}}]");
            fs::write(folder.join("config.yml"), format!("scrape_configs: {jobs}")).unwrap();
            let users = "basic_auth_users: {me: $2b$04$O4CLKr2fvJBMTrJ5ebRLjuUBwuzNxVwNyE9jcd9t3vbBwmj6rmYpS}";
            fs::write(folder.join("web.yml"), users).unwrap();
            fs::write(folder.join("past"), format!("{past}# EOF\n")).unwrap();
            let backfill = "tsdb create-blocks-from --max-block-duration=2000h openmetrics past data";
            output(Command::new(program("promtool")).args(backfill.split(' ')).current_dir(folder));
            let mut prometheus = Command::new(program("prometheus"));
            prometheus.args(["--config.file=config.yml", "--web.config.file=web.yml", "--web.route-prefix=/prom"]);
            prometheus.args(["--storage.tsdb.path=data", "--storage.tsdb.retention.time=1y"]);
            prometheus.arg(format!("--web.listen-address=127.0.0.1:{port}")).current_dir(folder);
            prometheus
        })
    }

    /// Serves nothing of note over TLS, with `NAME.pem` and `NAME.key`.
    pub fn secure_prometheus(certificate: &Path) -> Self {
        Self::start("Server is ready", |folder, port| {
            let key = certificate.with_extension("key");
            fs::write(
                folder.join("web.yml"),
                format!("tls_server_config: {{cert_file: {certificate:?}, key_file: {key:?}}}"),
            )
            .unwrap();
            let mut prometheus = Command::new(program("prometheus"));
            prometheus.args(["--config.file=/dev/null", "--web.config.file=web.yml", "--storage.tsdb.path=data"]);
            prometheus.arg(format!("--web.listen-address=127.0.0.1:{port}")).current_dir(folder);
            prometheus
        })
    }

    /// Reports this machine, by unicast to itself, under the name of 127.0.0.1.
    pub fn gmond() -> Self {
        let folders = fs::read_dir("/usr/lib").unwrap().flatten().map(|entry| entry.path());
        let mut modules =
            folders.chain(["/usr/lib".into(), "/usr/lib64".into()]).map(|folder| folder.join("ganglia/modcpu.so"));
        let module =
            modules.find(|module| module.exists()).expect("the monitoring suite needs Ganglia; tests/run installs it");
        Self::start("", |folder, port| {
            let metrics =
                ["heartbeat", "cpu_idle", "cpu_wio"].map(|name| format!("metric {{ name = {name} }}")).join("\n");
            let settings = format!(
                "globals {{ daemonize = no\n setuid = no }}\ncluster {{ name = lab }}\n\
                 udp_send_channel {{ host = 127.0.0.1\n bind = 127.0.0.1\n port = {port} }}\n\
                 udp_recv_channel {{ bind = 127.0.0.1\n port = {port} }}\n\
                 tcp_accept_channel {{ bind = 127.0.0.1\n port = {port} }}\n\
                 modules {{ module {{ name = core_metrics }}\n module {{ name = cpu_module\n path = {module:?} }} }}\n\
                 collection_group {{ collect_every = 600\n time_threshold = 600\n{metrics} }}\n"
            );
            fs::write(folder.join("gmond.conf"), settings).unwrap();
            let mut gmond = Command::new(program("gmond"));
            gmond.arg("--foreground").arg("--conf").arg(folder.join("gmond.conf"));
            gmond
        })
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

/// Records a restart and then two seconds of this machine.
pub fn sadc(folder: &Path) -> PathBuf {
    let file = folder.join("sa");
    output(Command::new(program("sadc")).arg(&file));
    output(Command::new(program("sadc")).args(["1", "3"]).arg(&file));
    file
}

pub fn sadf(file: &Path, options: &str, zone: &str) -> String {
    output(Command::new(program("sadf")).arg("-d").arg(file).args(options.split_whitespace()).env("TZ", zone))
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// An HTTP server that gives `reply`'s status and body for each request's head.
/// Returns its address, and the heads.
pub fn http(reply: impl Fn(&str) -> (u16, String) + Send + 'static) -> (String, Receiver<String>) {
    let (listener, (sender, heads)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let head = Vec::from_iter(lines).join("\n");
            sender.send(head.clone()).ok();
            let (status, body) = reply(&head);
            write!(stream, "HTTP/1.1 {status} \r\nConnection: close\r\n\r\n{body}").ok();
        }
    });
    (address, heads)
}
