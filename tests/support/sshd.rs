//! Real sshd servers on loopback, each with a home of its own. The user's `~/.ssh` is never touched.

use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use super::{Lab, cannot_run, program, wait_until};

/// What logging in is like.
#[derive(Clone, Copy, PartialEq)]
pub enum Login {
    Quiet,
    /// Its rc file prints to stdout and stderr, which breaks scp.
    Noisy,
    Tcsh,
    /// It offers passwords too, and has its own list of keys, which `set_gateway_open` changes.
    Gateway,
    /// It wants the key, and then `CODE` as a password.
    WithCode,
}

impl Login {
    #[allow(dead_code, reason = "benchmarks do not use it")]
    pub const CODE: &str = "246810";
}

const HASH_OF_CODE: &str =
    "$6$gleaner$iZ8FCzOXHc2dwwaQFMap6SQ6xwJrO6/.uiQfz/OIvoV2nWDsmoJYu.8IC2wQcIOsxWUk2L78J/Z98rBj5jmh00";

/// Hosts `h0`, `h1`, ..., and an ssh config that names them.
pub struct Pool {
    root: TempDir,
    servers: Vec<Child>,
    /// The submitter's working folder, if the hosts are to see nothing of it or of what is beside it.
    hidden: Option<PathBuf>,
    /// Each host has a network namespace of its own.
    has_networks: bool,
}

impl Pool {
    /// Panics without sshd or tcsh, so that these tests cannot pass by not running.
    pub fn start(logins: &[Login]) -> Self {
        Self::of(logins, None, false)
    }

    /// Hosts that share no files with the submitter. Each finds the lab's folder empty, and no state folder.
    pub fn apart_from(lab: &Lab, hosts: usize) -> Self {
        Self::of(&vec![Login::Quiet; hosts], Some(lab.folder.clone()), false)
    }

    /// The same behind the jump host `h0`, which asks for a code. With root, each also has a network of its own, whose only
    /// link is to the jump host.
    #[allow(dead_code, reason = "benchmarks do not use it")]
    pub fn behind_jump_host(lab: &Lab, hosts: usize) -> Self {
        let has_networks = rustix::process::geteuid().is_root();
        let logins = [vec![Login::WithCode], vec![Login::Quiet; hosts]].concat();
        let pool = Self::of(&logins, Some(lab.folder.clone()), has_networks);
        let mut routes = String::new();
        for index in 1..=hosts {
            routes += &format!("Host h{index}\n  ProxyJump h0\n");
            if has_networks {
                let peer = pool.pid(index);
                pool.configure_network(0, &format!("link add h{index} type veth peer name uplink netns {peer}"));
                for (host, link, end) in [(0, format!("h{index}"), 1), (index, "uplink".into(), 2)] {
                    pool.configure_network(host, &format!("address add 10.0.{index}.{end}/24 dev {link}"));
                    pool.configure_network(host, &format!("link set {link} up"));
                }
                routes += &format!("  HostName 10.0.{index}.2\n");
            }
        }
        if has_networks {
            pool.configure_network(0, "link set lo up");
            routes += &format!("Host h0\n  ProxyCommand nsenter --target {} --net busybox nc %h %p\n", pool.pid(0));
        } else {
            cannot_run("root for its network namespaces");
        }
        fs::write(pool.config(), routes + &fs::read_to_string(pool.config()).unwrap()).unwrap();
        pool
    }

    /// Runs `ip` in a host's network namespace.
    fn configure_network(&self, index: usize, words: &str) {
        let mut ip = Command::new(program("nsenter"));
        ip.args(["--target", &self.pid(index), "--net"]).arg(program("ip")).args(words.split(' '));
        assert!(ip.status().unwrap().success(), "ip {words}");
    }

    fn pid(&self, index: usize) -> String {
        fs::read_to_string(self.root.path().join(format!("sshd{index}.pid"))).unwrap().trim().into()
    }

    fn of(logins: &[Login], hidden: Option<PathBuf>, has_networks: bool) -> Self {
        let mut pool = Self { root: tempfile::tempdir().unwrap(), servers: Vec::new(), hidden, has_networks };
        let root = pool.root.path().to_owned();
        for key in ["client", "server"] {
            let mut keygen = Command::new(program("ssh-keygen"));
            assert!(
                keygen.args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(root.join(key)).status().unwrap().success()
            );
        }
        // sshd needs this only when it runs as root, and only then can it be made.
        fs::create_dir_all("/run/sshd").ok();
        fs::write(root.join("known_hosts"), format!("pool {}", fs::read_to_string(root.join("server.pub")).unwrap()))
            .unwrap();
        let mut config = String::new();
        for (index, &login) in logins.iter().enumerate() {
            config += &format!("Host h{index}\n  Port {}\n", pool.serve(index, login));
        }
        let root = root.display();
        config += &format!(
            "Host *\n  HostName 127.0.0.1\n  HostKeyAlias pool\n  IdentityFile {root}/client\n  IdentitiesOnly yes\n  IdentityAgent none\n  \
             UserKnownHostsFile {root}/known_hosts\n  GlobalKnownHostsFile /dev/null\n"
        );
        fs::write(pool.config(), config).unwrap();
        pool
    }

    fn serve(&mut self, index: usize, login: Login) -> u16 {
        let (root, home) = (self.root.path().display().to_string(), self.home(index).display().to_string());
        fs::create_dir(&home).unwrap();
        let shell = match login {
            Login::Quiet => String::new(),
            Login::Gateway => {
                self.set_gateway_open(true);
                format!("Match all\nPasswordAuthentication yes\nAuthorizedKeysFile {root}/gateway_keys\n")
            }
            Login::WithCode => {
                let user = String::from_utf8(Command::new("id").arg("-un").output().unwrap().stdout).unwrap();
                fs::write(format!("{root}/shadow"), format!("{}:{HASH_OF_CODE}:::::::\n", user.trim())).unwrap();
                "Match Address 127.0.0.1\nPasswordAuthentication yes\nPermitRootLogin yes\nAuthenticationMethods publickey,password\n"
                    .into()
            }
            Login::Noisy => {
                fs::write(format!("{home}/.bashrc"), "echo 'Welcome!'; echo 'quota: 93%' >&2; printf 'no newline'\n")
                    .unwrap();
                format!("ForceCommand . {home}/.bashrc; exec sh -c \"$SSH_ORIGINAL_COMMAND\"\n")
            }
            Login::Tcsh => format!("ForceCommand exec {} -c \"$SSH_ORIGINAL_COMMAND\"\n", program("tcsh").display()),
        };
        let (config, pid_file) = (format!("{root}/sshd{index}.conf"), format!("{root}/sshd{index}.pid"));
        let address = if self.has_networks { "0.0.0.0" } else { "127.0.0.1" };
        // Another test can take the port before sshd does, hence the tries.
        for _ in 0..10 {
            let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            let settings = format!(
                "ListenAddress {address}:{port}\nHostKey {root}/server\nPidFile {pid_file}\nAuthorizedKeysFile {root}/client.pub\n\
                 StrictModes no\nUsePAM no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nLogLevel VERBOSE\n\
                 SetEnv HOME={home}\nSubsystem sftp internal-sftp -d {home}\n{shell}"
            );
            fs::write(&config, settings).unwrap();
            let mut sshd = self.sshd(login);
            let log = format!("{root}/sshd{index}.log");
            self.servers.push(sshd.args(["-D", "-f", &config, "-E", &log]).stdin(Stdio::null()).spawn().unwrap());
            let server = self.servers.last_mut().unwrap();
            wait_until("sshd listens or fails", || {
                fs::read_to_string(&pid_file).is_ok_and(|pid| pid.ends_with('\n'))
                    || server.try_wait().unwrap().is_some()
            });
            if Path::new(&pid_file).exists() {
                return port;
            }
        }
        panic!("the ssh suite cannot run, as sshd does not start: {}", self.log(index));
    }

    /// The command that becomes sshd, in a mount namespace of its own if it is to see other files.
    fn sshd(&self, login: Login) -> Command {
        let (mounts, path) = match &self.hidden {
            _ if login == Login::WithCode => (r#"mount --bind "$0" /etc/shadow"#, self.root.path().join("shadow")),
            Some(folder) => (r#"mount -t tmpfs none "${0%/*}" && mkdir "$0""#, folder.clone()),
            None => return Command::new(program("sshd")),
        };
        let mut command = Command::new(program("unshare"));
        if !rustix::process::geteuid().is_root() {
            command.args(["--map-current-user", "--keep-caps"]);
        }
        command.args(self.has_networks.then_some("--net"));
        let script = format!(r#"{mounts} && exec setpriv --inh-caps=-all "$@""#);
        command.args(["--mount", "sh", "-c", &script]).arg(path).arg(program("sshd"));
        command
    }

    /// The flags that have a one-liner run on all of the hosts, with one slot each.
    pub fn flags(&self) -> [String; 4] {
        let hosts = (0..).take_while(|&index| self.home(index).exists()).map(|index| format!("1/h{index}"));
        ["--hosts".into(), Vec::from_iter(hosts).join(","), "--ssh-config".into(), self.config().display().to_string()]
    }

    /// Whether the user's key is let in by gateways.
    pub fn set_gateway_open(&self, is_open: bool) {
        let keys = if is_open { fs::read(self.root.path().join("client.pub")).unwrap() } else { Vec::new() };
        fs::write(self.root.path().join("gateway_keys"), keys).unwrap();
    }

    /// Makes a host of one CPU, which the owners of the others cannot reach.
    #[allow(dead_code, reason = "only benchmarks use it")]
    pub fn confine(&self, index: usize, cpu: usize) {
        let mut taskset = Command::new("taskset");
        assert!(
            taskset
                .args(["--pid", "--cpu-list", &cpu.to_string(), &self.pid(index)])
                .output()
                .unwrap()
                .status
                .success()
        );
    }

    /// The pids of the living agents there, by their own records.
    pub fn agents(&self, index: usize) -> Vec<u32> {
        let sessions = fs::read_dir(self.home(index).join(".cache/gleaner/sessions")).into_iter().flatten().flatten();
        let living = sessions.map(|session| session.path()).filter_map(|session| {
            let record: serde_json::Value = serde_json::from_slice(&fs::read(session.join("agent.json")).ok()?).ok()?;
            let command = fs::read_to_string(format!("/proc/{}/cmdline", record["pid"])).ok()?;
            record["pid"].as_u64().filter(|_| command.contains(session.to_str().unwrap()))
        });
        living.map(|pid| pid as u32).collect()
    }

    pub fn config(&self) -> PathBuf {
        self.root.path().join("config")
    }

    pub fn home(&self, index: usize) -> PathBuf {
        self.root.path().join(format!("home{index}"))
    }

    pub fn log(&self, index: usize) -> String {
        fs::read_to_string(self.root.path().join(format!("sshd{index}.log"))).unwrap_or_default()
    }

    /// A `<compute>` with a one-slot host for each entry, which holds its further attributes.
    pub fn compute(&self, attributes: &[&str]) -> String {
        let host = |(index, attributes)| format!("<host id='h{index}' {attributes}><ssh server='h{index}'/></host>");
        format!(
            "<compute cpus='1' config='{}'>{}</compute>",
            self.config().display(),
            attributes.iter().enumerate().map(host).collect::<String>()
        )
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        for server in &mut self.servers {
            server.kill().ok();
            server.wait().ok();
        }
    }
}
