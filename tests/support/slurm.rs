//! A real Slurm on loopback, with its own munged. Tests that run at the same time share it. A partition has the large `node`
//! unless it names others, and each of the small nodes is for one test.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tempfile::TempDir;

use super::{program, wait_until};

/// The daemons listen at the address of the machine's name, which need not be loopback, so they are told another name.
const RENAME: &str =
    "#include <stdio.h>\nint gethostname(char *to, size_t size) { return snprintf(to, size, \"localhost\") < 0; }";

/// Each node's name and resources.
const NODES: [(&str, &str); 5] = [
    ("node", "CPUs=64 RealMemory=100000"),
    ("small", "CPUs=3 RealMemory=8000"),
    ("whole", "CPUs=8 RealMemory=8000"),
    ("second", "CPUs=2 RealMemory=8000"),
    ("gpus", "CPUs=8 RealMemory=8000 Gres=gpu:3"),
];

static CLUSTER: Mutex<Weak<Cluster>> = Mutex::new(Weak::new());
static PARTITIONS: AtomicUsize = AtomicUsize::new(0);

struct Cluster {
    root: TempDir,
    daemons: Vec<Child>,
}

/// One test's part of the cluster. Declare it before the `Lab`, which then ends its sweeps first.
pub struct Partition {
    cluster: Arc<Cluster>,
    pub name: String,
}

impl Cluster {
    fn start() -> Self {
        // Another test can take a port before Slurm does, hence the tries.
        let mut log = String::new();
        for _ in 0..5 {
            let mut cluster = Self { root: tempfile::tempdir().unwrap(), daemons: Vec::new() };
            if cluster.comes_up() {
                return cluster;
            }
            log = fs::read_to_string(cluster.root.path().join("log")).unwrap();
        }
        panic!("the batch suite cannot run, as Slurm does not start: {log}");
    }

    fn comes_up(&mut self) -> bool {
        let (root, config) = (self.root.path().display().to_string(), self.config());
        let ports = [(); NODES.len() + 1].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [controller, ports @ ..] = ports.map(|port| port.local_addr().unwrap().port());
        let nodes = String::from_iter(NODES.iter().zip(ports).map(|((name, resources), port)| {
            format!("NodeName={name} NodeHostname=localhost NodeAddr=127.0.0.1 Port={port} {resources}\n")
        }));
        let user = String::from_utf8(Command::new("id").arg("-un").output().unwrap().stdout).unwrap();
        let user = user.trim();
        let settings = format!(
            "ClusterName=test\nSlurmctldHost=localhost(127.0.0.1)\nSlurmctldPort={controller}\n\
             CommunicationParameters=NoCtldInAddrAny,NoInAddrAny\nAuthInfo=socket={root}/munge\n\
             SlurmUser={user}\nSlurmdUser={user}\nStateSaveLocation={root}/state\nSlurmdSpoolDir={root}/spool-%n\n\
             SlurmctldPidFile={root}/slurmctld.pid\nSlurmdPidFile={root}/%n.pid\nMailProg=/bin/true\n\
             ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nMpiDefault=none\nSelectType=select/cons_tres\n\
             SelectTypeParameters=CR_CPU_Memory\nDefMemPerCPU=1000\n\
             JobAcctGatherType=jobacct_gather/linux\nJobAcctGatherFrequency=task=0\nJobAcctGatherParams=OverMemoryKill\n\
             ReturnToService=2\nSlurmdParameters=config_overrides\nMessageTimeout=60\n\
             SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1\n\
             GresTypes=gpu\n{nodes}PartitionName=unused Nodes=ALL Default=YES\n"
        );
        fs::write(&config, settings).unwrap();
        // Slurm takes any device for a GPU.
        let gpus = ["null", "zero", "full"].map(|device| format!("NodeName=gpus Name=gpu File=/dev/{device}\n"));
        fs::write(format!("{root}/gres.conf"), gpus.concat()).unwrap();
        fs::write(format!("{root}/rename.c"), RENAME).unwrap();
        assert!(
            self.command("cc").args(["-shared", "-fPIC", "-o", "rename.so", "rename.c"]).status().unwrap().success()
        );
        fs::write(format!("{root}/key"), format!("{root:-<64}")).unwrap();
        fs::set_permissions(format!("{root}/key"), fs::Permissions::from_mode(0o600)).unwrap();
        let files = [("socket", "munge"), ("key-file", "key"), ("pid-file", "munged.pid"), ("seed-file", "seed")];
        self.spawn(
            self.command("munged").args(["-F", "-f"]).args(files.map(|(it, name)| format!("--{it}={root}/{name}"))),
        );
        let socket = self.root.path().join("munge");
        wait_until("munged listens or fails", || socket.exists() || self.has_failed());
        self.spawn(self.command("slurmctld").args(["-D", "-c"]));
        for (name, _) in NODES {
            self.spawn(self.command("slurmd").args(["-D", "-N", name]));
        }
        let is_idle =
            |cluster: &Self| cluster.command("sinfo").args(["-h", "-o", "%t"]).output().unwrap().stdout == b"idle\n";
        wait_until("Slurm's nodes are up or fail", || self.has_failed() || is_idle(self));
        !self.has_failed()
    }

    fn spawn(&mut self, daemon: &mut Command) {
        let log = fs::File::options().create(true).append(true).open(self.root.path().join("log")).unwrap();
        daemon.env("LD_PRELOAD", self.root.path().join("rename.so"));
        self.daemons.push(daemon.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
    }

    fn has_failed(&mut self) -> bool {
        self.daemons.iter_mut().any(|daemon| daemon.try_wait().unwrap().is_some())
    }

    fn config(&self) -> PathBuf {
        self.root.path().join("slurm.conf")
    }

    fn command(&self, name: &str) -> Command {
        let mut command = Command::new(program(name));
        command.env("SLURM_CONF", self.config()).current_dir(self.root.path()).stdin(Stdio::null());
        command
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // Unlike KILL, this lets slurmctld end its helper.
        for daemon in self.daemons.iter_mut().rev() {
            if daemon.try_wait().is_ok_and(|status| status.is_none()) {
                rustix::process::kill_process(rustix::process::Pid::from_child(daemon), rustix::process::Signal::TERM)
                    .ok();
                daemon.wait().ok();
            }
        }
    }
}

impl Partition {
    /// Panics without Slurm, so that these tests cannot pass by not running. `settings` are as in `slurm.conf`.
    pub fn new(settings: &[&str]) -> Self {
        let mut shared = CLUSTER.lock().unwrap_or_else(PoisonError::into_inner);
        let cluster = shared.upgrade().unwrap_or_else(|| Arc::new(Cluster::start()));
        *shared = Arc::downgrade(&cluster);
        let partition = Self { cluster, name: format!("p{}", PARTITIONS.fetch_add(1, Ordering::Relaxed)) };
        let nodes = if settings.iter().any(|it| it.starts_with("Nodes=")) { &[][..] } else { &["Nodes=node"] };
        partition
            .run("scontrol", &[&["create", &format!("PartitionName={}", partition.name)], nodes, settings].concat());
        partition
    }

    /// Gives what one of Slurm's commands prints.
    #[track_caller]
    pub fn run(&self, name: &str, arguments: &[&str]) -> String {
        let done = self.cluster.command(name).args(arguments).output().unwrap();
        assert!(done.status.success(), "{name}: {}", String::from_utf8_lossy(&done.stderr));
        String::from_utf8(done.stdout).unwrap()
    }

    pub fn set(&self, setting: &str) {
        self.run("scontrol", &["update", &format!("PartitionName={}", self.name), setting]);
    }

    /// A line for each job in those states, or in the queue if none is named, in `squeue`'s format.
    pub fn jobs(&self, states: &str, format: &str) -> Vec<String> {
        let states = if states.is_empty() { "PD,R,CG,CF,S" } else { states };
        self.run("squeue", &["-h", "-p", &self.name, "-t", states, "-o", format]).lines().map(String::from).collect()
    }

    /// The attributes of a `<slurm>` or `<pbs>` that lead here.
    pub fn attributes(&self) -> String {
        format!("queue='{}' setup='export SLURM_CONF={}'", self.name, self.cluster.config().display())
    }
}

impl Drop for Partition {
    /// A test that fails must not leave jobs running.
    fn drop(&mut self) {
        self.cluster.command("scancel").args(["-p", &self.name]).output().ok();
        let queue = || self.cluster.command("squeue").args(["-h", "-p", &self.name]).output();
        for _ in 0..200 {
            if queue().is_ok_and(|queue| queue.stdout.is_empty()) {
                break;
            }
            std::thread::sleep(std::time::Duration::from_millis(200));
        }
    }
}
