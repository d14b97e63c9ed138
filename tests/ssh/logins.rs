//! Logins as real sites have them: with a code, slow, many at once, and over a line that goes silent.

use std::fs;
use std::process::Command;

use rustix::process::Signal;

use crate::support::{Finished, Lab, Login, Pool, contents, wait_until};
use crate::{counts, processes_with, signal, text};

/// Puts the hosts `n1`, `n2`, ..., which are all the pool's `h1`, behind its `h0`. Gives the config's path.
fn behind_gateway(pool: &Pool, proxy: &str) -> String {
    let path = pool.config().display().to_string();
    let plain = fs::read_to_string(&path).unwrap().replace("Host h1\n", "Host h1 n*\n");
    fs::write(&path, format!("Host n*\n{}\n{plain}", proxy.replace("CONFIG", &path))).unwrap();
    path
}

#[test]
fn a_gateway_that_asks_for_a_code_is_answered_once_and_is_left_alone_when_that_login_ends() {
    let lab = Lab::new();
    let pool = Pool::behind_jump_host(&lab, 2);
    let config = pool.config().display().to_string();
    let hosts = ["--hosts", "1/h1,1/h2", "--ssh-config", &config];
    let refused = lab.run(&[&["host", "doctor"], &hosts[..]].concat()).exits(3);
    assert!(
        text(&refused["hosts"][0]["problem"])
            .contains(&format!("`gleaner host login h1 --ssh-config '{config}'` lets")),
        "{refused}\n{}",
        pool.log(0)
    );

    let log_in = |code: &str| {
        lab.write("answer", &format!("#!/bin/sh\necho {code}"));
        let mut command = lab.command(&["--json", "host", "login", "h0", "--ssh-config", &config]);
        command.env("SSH_ASKPASS", lab.folder.join("answer")).env("SSH_ASKPASS_REQUIRE", "force");
        Finished::of(command.spawn().unwrap())
    };
    log_in("wrong").exits(3);
    log_in(Login::CODE).exits(0);
    let connections = || pool.log(0).matches("Connection from").count();
    let after_login = connections();

    // It is large enough to go by scp.
    lab.write("big", &"x".repeat(5_000_000));
    let go = pool.home(1).join("go");
    let script = format!("[ {{x}} -lt 3 ] || until [ -e {} ]; do sleep 0.1; done; wc -c < big", go.display());
    let task =
        ["--param", "x=1..4", "--stdout", "out/{x}", "--notify", "echo $GLEANER_EVENT >> told", "--shell", &script];
    lab.run(&[&["submit"], &hosts[..], &task].concat()).exits(0);
    let is_running = || lab.run(&["status", "1"]).json["running"] == 2;
    wait_until("both hosts are at work", is_running);
    signal(lab.service().unwrap(), Signal::KILL);
    wait_until("the next service has them", || lab.printed(&["status", "1"]).matches(" connected").count() == 2);

    let record = fs::read_dir(lab.state().join("ssh/logins")).unwrap().next().unwrap().unwrap().path();
    let record: serde_json::Value = serde_json::from_slice(&fs::read(record).unwrap()).unwrap();
    let mut end = Command::new("ssh");
    assert!(
        end.args(["-F", &config, "-O", "exit", "-S", text(&record["socket"]), "h0"]).output().unwrap().status.success()
    );
    wait_until("status says so", || lab.printed(&["status", "1"]).matches("the login to h0 has ended").count() >= 2);
    wait_until("the user is told", || lab.folder.join("told").exists());
    assert_eq!(connections(), after_login, "{}", pool.log(0));

    log_in(Login::CODE).exits(0);
    fs::write(go, "").unwrap();
    assert_eq!(counts(&lab.run(&["wait", "1", "--timeout", "100s"]).exits(0)), [4, 0, 0, 0]);
    wait_until("its end is told", || lab.read("told").contains("\nended"));
    assert_eq!([lab.read("out/4"), lab.read("told")], ["5000000\n", "login_ended\nended\n"]);
    lab.run(&["host", "logout", "h0"]).exits(0);
    assert_eq!(contents(&lab.state().join("ssh/logins")), [""; 0]);
}

#[test]
fn a_gateway_may_be_slow_and_is_not_sent_more_logins_at_once_than_sshd_takes() {
    let (lab, pool) = (Lab::new(), Pool::start(&[Login::Quiet; 2]));
    let config = behind_gateway(&pool, "ProxyJump h0");
    let hosts = Vec::from_iter((1..=24).map(|number| format!("n{number}"))).join(",");
    // Without an agent to upload, the logins are all that there is.
    let hosts = hosts.split(',').map(|name| format!("<host id='{name}'><ssh server='{name}'/></host>"));
    lab.sweep(&format!("<compute config='{config}' agent='/bin/false'>{}</compute>", String::from_iter(hosts)));
    lab.run(&["host", "doctor", "s.xml"]).exits(0);
    assert!(!(pool.log(0) + &pool.log(1)).contains("MaxStartups"));

    let plain = fs::read_to_string(&config).unwrap();
    let slow = format!("Host slow\nProxyCommand sh -c 'sleep 11; exec ssh -F {config} -W %h:%p h0'\n");
    fs::write(&config, slow + &plain.replace("Host h1 n*", "Host h1 slow")).unwrap();
    lab.run(&["run", "--hosts", "slow", "--ssh-config", &config, "--", "true"]).exits(0);
}

#[test]
fn a_line_that_goes_silent_is_given_up_and_the_sweep_goes_on_over_a_new_one() {
    let lab = Lab::new();
    // The first connection's answers pass through a process that can be stopped.
    lab.write("line", "#!/bin/sh\n[ ! -e \"$LAB/relay\" ] || exec \"$@\"\nmkfifo \"$LAB/fifo\"; cat \"$LAB/fifo\" & echo $! > \"$LAB/relay\"; exec \"$@\" > \"$LAB/fifo\"");
    lab.sweep(
        "<compute><host id='h' cpus='1'><command prefix='env \"XDG_CACHE_HOME=${LAB}/cache\" \"${LAB}/line\"'/></host></compute>
         <tasks><task shell='echo >> \"$LAB/begun\"; until [ -e \"$LAB/go\" ]; do sleep 0.1; done; echo a' stdout='out'/></tasks>",
    );
    let run = lab.start(&["run", "s.xml"]);
    wait_until("the task runs", || lab.folder.join("begun").exists());
    let relay = lab.read("relay").trim().parse().unwrap();
    signal(relay, Signal::STOP);
    lab.write("go", "");
    wait_until("its output is here", || lab.folder.join("out").exists());
    signal(relay, Signal::KILL);
    Finished::of(run).exits(0);
    assert_eq!([lab.read("out"), lab.read("begun")], ["a\n", "\n"]);
}

#[test]
fn hosts_stop_and_clear_up_when_the_store_is_deleted() {
    let (lab, pool) = (Lab::new(), Pool::start(&[Login::Quiet]));
    let task = ["--env", &format!("MARK={}", lab.folder.display()), "--param", "x=1..5", "--shell", "sleep 600 # {x}"];
    lab.run(&[&["submit"], &pool.flags().each_ref().map(String::as_str)[..], &task].concat()).exits(0);
    let tasks = || processes_with(&format!("MARK={}", lab.folder.display())).len();
    wait_until("a task runs", || tasks() > 0);
    fs::remove_file(lab.state().join("gleaner.db")).unwrap();
    let cache = pool.home(0).join(".cache/gleaner");
    wait_until("nothing is left", || tasks() == 0 && !cache.join("sessions").exists() && !cache.join("work").exists());
}

#[test]
fn the_agent_lives_on_a_local_disk_if_the_home_cannot_run_it() {
    let lab = Lab::new();
    lab.write("sim", "#!/bin/sh\npwd");
    lab.sweep("<compute><host id='h'><command prefix='env'/></host></compute><tasks><task executable='./sim' stdout='out'/></tasks>");
    let script = r#"mkdir home; mount -t tmpfs -o noexec none home; mount -t tmpfs none /var/tmp
        export HOME="$PWD/home"; unset XDG_CACHE_HOME; "$0" run s.xml; ls -A home"#;
    let Some(said) = lab.in_namespace(script) else { return };
    assert!(lab.read("out").starts_with("/var/tmp/gleaner-cache-0/") && !said.contains("plain sh"), "{said}");
}

#[test]
fn a_later_logins_kerberos_tickets_stand_in_for_those_that_have_gone() {
    let lab = Lab::new();
    lab.write("gate", "#!/bin/sh\ngrep -q valid \"${KRB5CCNAME#FILE:}\" && exec \"$@\"");
    lab.write("new", "valid");
    lab.sweep(
        "<compute><host id='h' agent='/bin/false'><command prefix='env \"XDG_CACHE_HOME=${LAB}/cache\" \"${LAB}/gate\"'/></host></compute>
         <tasks><task shell='true'/></tasks>",
    );
    let with_tickets = |name: &str, arguments: &[&str]| {
        let mut command = lab.command(&[&["--json"], arguments].concat());
        Finished::of(command.env("KRB5CCNAME", format!("FILE:{}", lab.folder.join(name).display())).spawn().unwrap())
    };
    with_tickets("gone", &["submit", "s.xml"]).exits(0);
    wait_until("it is refused", || lab.printed(&["why"]).contains("gone"));
    assert_eq!(counts(&with_tickets("new", &["wait", "--timeout", "100s"]).exits(0)), [1, 0, 0, 0]);
}
