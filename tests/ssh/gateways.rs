//! Hosts behind a real jump host, and what gleaner must not do with the user's ssh config.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::support::{Finished, Lab, Login, Pool, contents, program, wait_until};
use crate::{counts, text};

/// Ways to reach a host through `h0`. `CONFIG` stands for the config file, and `./via` is a script.
const PROXIES: [&str; 6] = [
    "ProxyJump h0",
    "ProxyJump h2,h0",
    "ProxyCommand ssh -q -F CONFIG -W %h:%p h0",
    "ProxyCommand SSH -F CONFIG h0 -AW '[%h]:%p' 2>/dev/null",
    "ProxyCommand FOLDER/via %h %p",
    "ProxyCommand sh -c 'exec ssh -F CONFIG -W %h:%p h0'",
];

/// The gateway `h0`, which also takes passwords, and hosts `n1`, `n2`, ... behind it, which are all `h1`.
struct Site {
    lab: Lab,
    pool: Pool,
    plain_config: String,
}

impl Site {
    fn new() -> Self {
        let pool = Pool::start(&[Login::Gateway, Login::Quiet, Login::Quiet]);
        let plain_config = fs::read_to_string(pool.config()).unwrap().replace("Host h1\n", "Host h1 n*\n");
        let site = Self { lab: Lab::new(), pool, plain_config };
        let config = site.config();
        site.lab.write("via", &format!("#!/bin/sh\nexec ssh -q -F {config} -W \"$1:$2\" h0\n"));
        fs::copy(site.lab.folder.join("via"), site.file("via")).unwrap();
        site
    }

    fn file(&self, name: &str) -> PathBuf {
        self.pool.config().with_file_name(name)
    }

    fn config(&self) -> String {
        self.pool.config().display().to_string()
    }

    /// `settings` come first, and so hold for every host unless they say otherwise.
    fn configure(&self, proxy: &str, settings: &str) {
        let config = format!("{settings}\nHost n*\n{proxy}\n{}", self.plain_config)
            .replace("CONFIG", &self.config())
            .replace(" SSH ", &format!(" {} ", program("ssh").display()))
            .replace("FOLDER/", &self.file("").display().to_string());
        fs::write(self.pool.config(), config).unwrap();
    }

    fn command(&self, verb: &[&str], hosts: usize, rest: &[&str]) -> Command {
        let hosts = Vec::from_iter((1..=hosts).map(|number| format!("1/n{number}"))).join(",");
        let config = self.config();
        let mut command =
            self.lab.command(&[&["--json"], verb, &["--hosts", &hosts, "--ssh-config", &config], rest].concat());
        command.env_remove("SSH_AUTH_SOCK");
        command
    }

    fn run(&self, verb: &[&str], hosts: usize, rest: &[&str]) -> Finished {
        Finished::of(self.command(verb, hosts, rest).spawn().unwrap())
    }

    /// The gateway's log is written a moment after ssh has ended.
    #[track_caller]
    fn assert_failed_logins(&self, expected: usize, case: &str) {
        let count = || self.pool.log(0).matches(" authenticating user ").count();
        wait_until("the gateway has logged them", || count() >= expected);
        let log = self.pool.log(0);
        assert_eq!(count(), expected, "{case}\n{log}");
        assert!(!log.contains("password"), "{case}\n{log}");
    }

    fn ssh(&self, arguments: &[&str]) -> Command {
        let mut ssh = Command::new("ssh");
        ssh.args(["-F", &self.config()]).args(arguments).stdin(Stdio::null()).stdout(Stdio::null());
        ssh
    }
}

/// Ends with the test.
struct Helper(Child);

impl Drop for Helper {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

fn agent(socket: &Path, key: Option<&Path>) -> Helper {
    let agent = Helper(Command::new("ssh-agent").args(["-D", "-a"]).arg(socket).stdout(Stdio::null()).spawn().unwrap());
    let ssh_add = |argument: &Path| {
        Command::new("ssh-add").arg(argument).env("SSH_AUTH_SOCK", socket).output().unwrap().status.success()
    };
    wait_until("the agent answers", || ssh_add(key.unwrap_or("-D".as_ref())));
    agent
}

#[test]
fn one_refusal_holds_back_all_hosts_behind_a_gateway_and_no_password_is_sent() {
    let site = Site::new();
    site.pool.set_gateway_open(false);
    for (earlier, proxy) in PROXIES.into_iter().enumerate() {
        site.configure(proxy, "LogLevel QUIET");
        let doctor = site.run(&["host", "doctor"], if earlier == 0 { 24 } else { 4 }, &[]).exits(3);
        for host in doctor["hosts"].as_array().unwrap() {
            assert!(text(&host["problem"]).contains("refused a login"), "{proxy}: {host}");
        }
        site.assert_failed_logins(earlier + 1, proxy);
        site.lab.run(&["host", "enable", "n2"]).exits(0);
    }
}

#[test]
fn an_ssh_that_cannot_be_given_options_is_ended_before_it_sends_a_password() {
    let site = Site::new();
    site.pool.set_gateway_open(false);
    site.configure("ProxyCommand env SSH -F CONFIG -W %h:%p h0", "");
    assert!(site.run(&["host", "doctor"], 4, &[]).exits(3).to_string().contains("asked for a password"));
    site.assert_failed_logins(1, "");
}

#[test]
fn a_refusal_is_shared_by_commands_and_services_until_host_enable() {
    let site = Site::new();
    site.pool.set_gateway_open(false);
    site.configure("ProxyJump h0", "");
    let doctors = [(); 2].map(|()| site.command(&["host", "doctor"], 3, &[]).spawn().unwrap());
    for doctor in doctors {
        Finished::of(doctor).exits(3);
    }
    assert_ne!(site.run(&["forecast"], 3, &["--cost", "1s", "--", "true"]).code, 0);
    assert!(site.run(&["run"], 24, &["--", "true"]).exits(3).to_string().contains("host enable"));
    site.lab.run(&["shutdown"]).exits(0);
    site.run(&["submit"], 2, &["--name", "later", "--", "echo"]).exits(0);
    wait_until("they are held back", || site.lab.printed(&["why", "later"]).contains("refused a login"));
    site.assert_failed_logins(1, "");

    site.pool.set_gateway_open(true);
    site.lab.run(&["host", "enable", "n24"]).exits(0);
    assert_eq!(counts(&site.lab.run(&["wait", "later", "--timeout", "60s"]).exits(0)), [1, 0, 0, 0]);
    site.assert_failed_logins(1, "");
}

#[test]
fn a_new_login_lets_hosts_try_again_only_if_it_has_a_key() {
    let mut site = Site::new();
    site.plain_config = site.plain_config.replace("IdentityAgent none", "").replace("/client\n", "/client.pub\n");
    site.configure("ProxyJump h0", "");
    let [first, keyless, keyed] = ["first", "keyless", "keyed"].map(|name| site.file(name));
    let _agents = [agent(&first, None), agent(&keyless, None), agent(&keyed, Some(&site.file("client")))];
    let with_agent = |mut command: Command, socket| Finished::of(command.env("SSH_AUTH_SOCK", socket).spawn().unwrap());
    with_agent(site.command(&["submit"], 2, &["--", "true"]), &first).exits(0);
    wait_until("they are held back", || site.lab.printed(&["why"]).contains("refused a login"));
    with_agent(site.command(&["host", "doctor"], 2, &[]), &keyless).exits(3);
    with_agent(site.lab.command(&["--json", "status"]), &keyless).exits(0);
    let waited = with_agent(site.lab.command(&["--json", "wait", "--timeout", "60s"]), &keyed);
    assert_eq!(counts(&waited.exits(0)), [1, 0, 0, 0]);
    site.assert_failed_logins(1, "");
}

#[test]
fn a_host_that_refuses_or_is_down_holds_back_no_other() {
    let site = Site::new();
    for proxy in [PROXIES[0], PROXIES[4]] {
        site.configure(proxy, "Host n1\nPubkeyAuthentication no\nHost n2\nPort 1");
        let hosts = site.run(&["host", "doctor"], 3, &[]).exits(3)["hosts"].take();
        assert!(text(&hosts[0]["problem"]).contains("ssh-copy-id"), "{hosts}");
        assert!(hosts[1]["problem"].is_string() && hosts[2]["problem"].is_null(), "{hosts}");
        assert!(!hosts.to_string().contains("refused a login"), "{hosts}");
    }
}

#[test]
fn no_ssh_or_scp_becomes_a_master_forwards_anything_or_runs_a_local_command() {
    let site = Site::new();
    let (socket, made) = (site.file("agent"), site.file("made"));
    fs::create_dir(&made).unwrap();
    let _agent = agent(&socket, None);
    let settings = "ControlMaster auto\nControlPersist 20\nControlPath FOLDER/made/master-%p\nForwardAgent yes\n\
                    IdentityAgent SSH_AUTH_SOCK\nForwardX11 yes\nPermitLocalCommand yes\nLocalCommand touch FOLDER/made/local\n\
                    LocalForward FOLDER/made/local-%p 127.0.0.1:1\nRemoteForward FOLDER/made/remote-%p 127.0.0.1:1\n\
                    RequestTTY force\nForkAfterAuthentication yes";
    for (round, proxy) in ["", PROXIES[1], PROXIES[3], PROXIES[4]].into_iter().enumerate() {
        site.configure(proxy, settings);
        // It is large enough to go by scp.
        site.lab.write("big", &round.to_string().repeat(5_000_000));
        let (logins, seen) = (site.pool.log(1).matches("Accepted").count(), format!("seen{round}"));
        let task = ["--input", "big", "--stdout", &seen, "--shell", "echo \"$SSH_AUTH_SOCK$DISPLAY$SSH_TTY\""];
        let mut run = site.command(&["run"], 1, &task);
        Finished::of(run.env("SSH_AUTH_SOCK", &socket).env("DISPLAY", ":77").spawn().unwrap()).exits(0);
        assert_eq!((site.lab.read(&seen).as_str(), contents(&made)), ("\n", vec![]), "{proxy}");
        assert!(site.pool.log(1).matches("Accepted").count() >= logins + 2, "{proxy}: scp did not log in");
        site.lab.run(&["shutdown"]).exits(0);
    }
    assert!(site.pool.log(1).contains("subsystem 'sftp'"));
}

#[test]
fn a_master_of_the_users_is_used_and_outlives_the_sweep() {
    let site = Site::new();
    site.configure("ProxyJump h0", "ControlPath FOLDER/master-%C");
    for server in ["h0", "n1"] {
        site.pool.set_gateway_open(true);
        let _master = Helper(site.ssh(&["-M", "-N", server]).spawn().unwrap());
        let is_alive = || site.ssh(&["-O", "check", server]).output().unwrap().status.success();
        wait_until("the master is up", is_alive);
        // From now on the gateway takes no key, like one that wants a second factor.
        site.pool.set_gateway_open(false);
        site.run(&["run"], 1, &["--", "echo", server]).exits(0);
        site.lab.run(&["shutdown"]).exits(0);
        assert!(is_alive());
        site.assert_failed_logins(0, server);
    }
}

#[test]
fn jump_hosts_in_a_loop_are_refused() {
    let site = Site::new();
    site.configure("ProxyJump h0", "Host h0\nProxyJump h2\nHost h2\nProxyJump h0");
    assert!(site.run(&["host", "doctor"], 1, &[]).exits(3).to_string().contains("form a loop"));
}
