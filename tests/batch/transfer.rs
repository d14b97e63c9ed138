//! HTCondor with no shared disk. Each test runs against a stand-in, or against the real pool that `tests/batch-systems` names.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use rustix::process::Signal;
use tempfile::TempDir;

use super::endings::login_agent;
use super::{LISTLIKE, asks_about_the_nodes_program, explains_endless_wait, stand_in};
use crate::support::{Finished, Lab, contents, wait_until};
use crate::{counts, signal, text};

/// The folder of the real pool. That holds its `config`, and `software` that only the nodes see, at `opt`.
const REAL_POOL: &str = "GLEANER_CONDOR_POOL";
/// Shell text for a task that notes its job, and goes on once the test lets it. It notes a twin that runs meanwhile too.
const GATED: &str = r#"exec 9>>"$GATES/started-{x}"; flock -n 9 || : >"$GATES/twin"
    sed -n "s/^ClusterId = //p" "$_CONDOR_JOB_AD" >&9; until [ -e "$GATES/open" ]; do sleep 0.1; done"#;

struct Site {
    lab: Lab,
    pool: PathBuf,
    /// Shell text that makes HTCondor's commands work.
    setup: String,
    /// The one folder that both the test and its tasks see.
    gates: TempDir,
    stand_in: Option<TempDir>,
}

/// Keeps a job cut off from the login host, until this is dropped.
enum CutOff {
    /// The file that the stand-in heeds.
    ByMark(PathBuf),
    /// The pid of a real job's shadow.
    ByStopping(u32),
}

impl Drop for CutOff {
    fn drop(&mut self) {
        match self {
            Self::ByMark(mark) => drop(fs::remove_file(mark)),
            Self::ByStopping(shadow) => signal(*shadow, Signal::CONT),
        }
    }
}

impl Site {
    /// `None` if the stand-in cannot hide the lab.
    fn new() -> Option<Self> {
        Self::with_lab(Lab::new())
    }

    fn with_lab(lab: Lab) -> Option<Self> {
        let (pool, setup, stand_in) = if let Some(pool) = env::var_os(REAL_POOL).map(PathBuf::from) {
            (pool.clone(), format!("export CONDOR_CONFIG={}/config", pool.display()), None)
        } else {
            lab.in_namespace("true")?;
            let pool = tempfile::tempdir().unwrap();
            stand_in::start(pool.path(), lab.folder.parent().unwrap());
            (pool.path().into(), format!("PATH={}/bin:$PATH", pool.path().display()), Some(pool))
        };
        let gates = tempfile::tempdir_in(&pool).unwrap();
        fs::set_permissions(&gates, fs::Permissions::from_mode(0o777)).unwrap();
        Some(Self { lab, pool, setup, gates, stand_in })
    }

    fn real() -> Self {
        Self::real_with_lab(Lab::new())
    }

    fn real_with_lab(lab: Lab) -> Self {
        assert!(env::var_os(REAL_POOL).is_some(), "{REAL_POOL} names no pool");
        Self::with_lab(lab).unwrap()
    }

    fn compute(&self, queue: &str) -> String {
        format!("<compute><host id='hpc'><condor setup='{}' {queue}/></host></compute>", self.setup)
    }

    /// Writes a sweep of so many tasks, which are not copied, so that each start shows.
    fn sweep(&self, queue: &str, count: u32, attributes: &str, shell: &str) {
        self.lab.sweep(&format!(
            "{}<tasks><env name='GATES' value='{}'/><sweep><param name='x' range='1..{count}'/>\
             <task id='t{{x}}' shell='{}' replicate='no' {attributes}/></sweep></tasks>",
            self.compute(queue),
            self.gates.path().display(),
            shell.replace('&', "&amp;").replace('<', "&lt;").replace('\n', ";"),
        ));
    }

    fn condor(&self, command: &str) -> String {
        let done = Command::new("sh").args(["-c", &format!("{}; {command}", self.setup)]).output().unwrap();
        assert!(done.status.success(), "{command}: {}", String::from_utf8_lossy(&done.stderr));
        String::from_utf8(done.stdout).unwrap()
    }

    fn gate(&self, name: &str) -> PathBuf {
        self.gates.path().join(name)
    }

    fn open(&self) {
        fs::write(self.gate("open"), "").unwrap();
    }

    /// The job of each start so far.
    fn starts(&self) -> Vec<String> {
        let files = contents(self.gates.path()).into_iter().filter(|name| name.starts_with("started-"));
        let jobs = String::from_iter(files.map(|name| fs::read_to_string(self.gate(&name)).unwrap()));
        jobs.lines().map(String::from).collect()
    }

    fn cut_off(&self, job: &str) -> CutOff {
        if self.stand_in.is_some() {
            let mark = self.pool.join(format!("job-{job}/cut-off"));
            fs::write(&mark, "").unwrap();
            return CutOff::ByMark(mark);
        }
        // The shadow is the access point's end of HTCondor's connection to the job.
        let job = format!("\0{job}.0\0");
        let is_shadow = |pid: &u32| {
            fs::read_to_string(format!("/proc/{pid}/cmdline"))
                .is_ok_and(|it| it.contains("condor_shadow") && it.contains(&job))
        };
        let mut pids = fs::read_dir("/proc").unwrap().flatten().filter_map(|it| it.file_name().to_str()?.parse().ok());
        let shadow = pids.find(is_shadow).unwrap();
        signal(shadow, Signal::STOP);
        CutOff::ByStopping(shadow)
    }

    /// Checks that no task ran twice at once, and that neither a task nor a job is left.
    fn is_left_clean(&self) {
        wait_until("the queue is empty", || self.condor("condor_q -constraint true -af ClusterId").is_empty());
        for name in contents(self.gates.path()) {
            assert_ne!(name, "twin");
            wait_until("no task runs", || fs::File::open(self.gate(&name)).unwrap().try_lock().is_ok());
        }
        wait_until("the jobs' files are gone", || !contents(&self.lab.state()).iter().any(|it| it.contains("pilots")));
    }
}

#[test]
fn many_tasks_get_their_files_and_give_theirs_back_across_restarts() {
    let Some(site) = Site::new() else { return };
    let lab = &site.lab;
    let large = "0123456789abcde\n".repeat(200_000);
    lab.write("data/the large one", &large);
    (1..=20).for_each(|x| lab.write(&format!("in/{x}"), &format!("input {x}\n")));
    lab.write(
        "sim",
        "#!/bin/sh\nmkdir -p out/$1/empty; cat in/$1 - >out/$1/text; ln -s \"$PWD/data/the large one\" out/$1/link\n",
    );
    let files =
        "input='sim in/{x} data' stdin='in/{x}' output='out/{x}' stdout='logs/{x}' stderr='logs/{x}.err' retries='0'";
    let shell = format!("{GATED}; ./sim {{x}}; chmod 600 out/{{x}}/text; echo out {{x}}; echo err {{x}} >&2");
    site.sweep("jobs='2' cpus='2'", 20, files, &shell);
    let doctor = lab.printed(&["host", "doctor", "s.xml"]);
    assert!(doctor.contains("from which HTCondor transfers them") && !doctor.contains("no machine"), "{doctor}");

    lab.run(&["submit", "s.xml"]).exits(0);
    wait_until("four tasks run", || site.starts().len() == 4);
    signal(login_agent(lab), Signal::KILL);
    wait_until("they run again, in the next agent's jobs", || site.starts().len() == 8);
    signal(lab.service().unwrap(), Signal::KILL);
    site.open();
    wait_until("tasks end with no service", || contents(&lab.state()).iter().any(|it| it.ends_with("result.json")));
    assert_eq!(counts(&lab.run(&["wait", "s"]).exits(0)), [20, 0, 0, 0]);

    for x in 1..=20 {
        assert_eq!(lab.read(&format!("out/{x}/text")), format!("input {x}\n").repeat(2));
        assert_eq!(lab.read(&format!("logs/{x}")) + &lab.read(&format!("logs/{x}.err")), format!("out {x}\nerr {x}\n"));
        assert!(lab.read(&format!("out/{x}/link")) == large && lab.folder.join(format!("out/{x}/empty")).is_dir());
    }
    assert_eq!(fs::metadata(lab.folder.join("out/1/text")).unwrap().permissions().mode() & 0o777, 0o600);
    let starts = site.starts();
    assert_eq!(starts.len(), 24);
    assert!(BTreeSet::from_iter(starts).len() <= 8);
    site.is_left_clean();

    lab.run(&["run", "s.xml"]).exits(0);
    lab.write("in/7", "edited\n");
    lab.run(&["run", "s.xml", "--rerun-changed"]).exits(0);
    assert_eq!((lab.read("out/7/text"), site.starts().len()), ("edited\nedited\n".into(), 25));
}

#[test]
fn a_task_whose_job_is_cut_off_while_the_agent_is_killed_does_not_run_twice_at_once() {
    let Some(site) = Site::new() else { return };
    let lab = &site.lab;
    site.sweep("jobs='2'", 2, "retries='0'", GATED);
    lab.run(&["submit", "s.xml"]).exits(0);
    wait_until("two tasks run", || site.starts().len() == 2);
    let starts_of = |x: u32| fs::read_to_string(site.gate(&format!("started-{x}"))).unwrap();
    let cut_off = site.cut_off(starts_of(1).trim());
    signal(login_agent(lab), Signal::KILL);
    wait_until("a task runs again", || site.starts().len() > 2);
    let tasks = lab.run(&["status", "s", "--tasks"]).exits(0);
    let attempts = tasks["tasks"][0]["attempts"].as_array().unwrap().clone();
    assert!(attempts.len() == 1 && starts_of(1).lines().count() == 1, "{tasks}");

    drop(cut_off);
    wait_until("the first task runs again too", || starts_of(1).lines().count() == 2);
    site.open();
    assert_eq!(counts(&lab.run(&["wait", "s"]).exits(0)), [2, 0, 0, 0]);
    site.is_left_clean();
}

#[test]
fn a_project_reaches_the_nodes_and_what_tasks_write_there_comes_back() {
    let Some(site) = Site::with_lab(Lab::with_state_name(LISTLIKE)) else { return };
    let lab = &site.lab;
    lab.write("lib/odd \\ name\nof two lines", "one\n");
    lab.write("lib/empty", "");
    lab.write("sim", "#!/bin/sh\nmkdir -p results; cat lib/* >results/$1\n");
    site.sweep("jobs='1' cpus='2'", 4, "project='.'", "./sim {x}");
    assert_eq!(counts(&lab.run(&["run", "s.xml"]).exits(0)), [4, 0, 0, 0]);
    assert_eq!(lab.read("results/4"), "one\n");

    lab.write("lib/second", "two\n");
    lab.run(&["run", "s.xml", "--rerun-changed"]).exits(0);
    (1..=4).for_each(|x| assert_eq!(lab.read(&format!("results/{x}")), "one\ntwo\n"));
    site.is_left_clean();
}

#[test]
fn a_workflow_passes_files_on_and_failures_show_their_causes() {
    let Some(site) = Site::new() else { return };
    let lab = &site.lab;
    lab.sweep(&format!(
        r#"{}<tasks retries='0'><env name='GATES' value='{}'/>
        <task id='maker' shell='seq 30000 >numbers' output='numbers'/>
        <task id='reader' shell='cat numbers' input='numbers'/>
        <task id='broken' shell='echo half >draft; echo the sky fell >&amp;2; exit 7'/>
        <task id='forgetful' shell='true' output='never'/>
        <task id='slow' shell='sleep 999' timeout='1s'/>
        <task id='lucky' shell='! mkdir "$GATES/tried" &amp;&amp; echo second' stdout='lucky' retries='1'/></tasks>"#,
        site.compute("jobs='1' cpus='2'"),
        site.gates.path().display()
    ));
    assert_eq!(counts(&lab.run(&["run", "s.xml"]).exits(1)), [3, 0, 3, 0]);
    assert_eq!(lab.read("lucky"), "second\n");
    assert!(lab.printed(&["logs", "s", "reader"]).contains(&lab.read("numbers")));
    for (task, said) in
        [("broken", "the sky fell"), ("broken", "exit code 7"), ("forgetful", "`never`"), ("slow", "timed out")]
    {
        let why = lab.printed(&["why", "s", task]);
        assert!(why.contains(said), "{why}");
    }
    assert!(contents(&lab.state()).iter().any(|path| path.contains("kept/") && path.ends_with("draft")));
    site.is_left_clean();
}

#[test]
fn an_evicted_task_goes_on_from_its_checkpoint_and_a_cancel_ends_the_rest() {
    let Some(site) = Site::new() else { return };
    let lab = &site.lab;
    let shell = format!("trap \"echo saved >state; exit 0\" USR1; {GATED}; cat state");
    site.sweep("jobs='1'", 1, "checkpoint='state SIGUSR1' stdout='out' retries='0'", &shell);
    let run = lab.start(&["run", "s.xml"]);
    wait_until("the task runs", || site.starts().len() == 1);
    lab.printed(&["logs", "s", "t1"]);
    site.condor(&format!("condor_vacate_job {}", site.starts()[0]));
    wait_until("it runs in another job", || site.starts().len() == 2);
    site.open();
    assert_eq!(counts(&Finished::of(run).exits(0)), [1, 0, 0, 0]);
    assert_eq!(lab.read("out"), "saved\n");
    site.is_left_clean();

    fs::remove_file(site.gate("open")).unwrap();
    site.sweep("jobs='2' cpus='2'", 9, "", GATED);
    lab.run(&["submit", "s.xml"]).exits(0);
    wait_until("four tasks run", || site.starts().len() == 6);
    lab.run(&["cancel", "s"]).exits(0);
    lab.run(&["wait", "s"]).exits(130);
    site.is_left_clean();
    assert_eq!(site.starts().len(), 6);
}

#[test]
fn what_needs_the_login_hosts_disk_is_refused_with_the_reason() {
    let Some(site) = Site::new() else { return };
    let lab = &site.lab;
    site.sweep("jobs='1'", 1, "in-place='yes'", "true");
    let in_place = lab.run(&["run", "s.xml"]).exits(3);
    assert!(text(&in_place["errors"][0]["message"]).contains("cannot run in place there"), "{in_place}");
    lab.write("requirements.txt", "");
    site.sweep("jobs='1'", 1, "environment='requirements.txt'", "true");
    let built = lab.run(&["run", "s.xml"]).exits(3);
    assert!(text(&built["errors"][0]["message"]).contains("would not reach them"), "{built}");
    assert!(lab.printed(&["host", "doctor", "s.xml"]).contains("would not reach them"));

    // Each of these would succeed on a node, with another result than here.
    lab.write("data/a.txt", "");
    lab.write("data/b.txt", "b\n");
    let data = lab.folder.join("data").display().to_string();
    lab.sweep(&format!(
        r#"{}<tasks><task id='wd' shell='ls' wd='/'/><task id='file' shell='cat "{data}/b.txt" || true'/>
        <task id='pattern' shell='ls "{data}"/*.txt || true'/><task id='folder' shell='find "{data}" || true'/></tasks>"#,
        site.compute("jobs='1'")
    ));
    assert_eq!(counts(&lab.run(&["run", "s.xml"]).exits(1)), [0, 0, 4, 0]);
    for task in ["wd", "file", "pattern", "folder"] {
        let why = lab.printed(&["why", "s", task]);
        assert!(why.contains("do not share the login host's disk"), "{why}");
    }
    site.is_left_clean();

    site.sweep("transfer='no'", 1, "", "true");
    assert_eq!(lab.run(&["host", "doctor", "s.xml"]).exits(0)["hosts"][0]["transfers_files"], false);
}

#[test]
fn a_node_has_its_own_software_and_gets_only_the_variables_that_are_named() {
    let Some(site) = Site::new() else { return };
    let lab = &site.lab;
    let install = |path: &Path, script: &str| {
        fs::write(path, script).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    };
    install(&site.pool.join("software/tool"), "#!/bin/sh\necho \"$1-$SECRET\"; test -w \"$HOME\"\n");
    install(&site.gate("common"), "#!/bin/sh\necho one\n");
    let shell = format!("{}/opt/tool $SEED && {}", site.pool.display(), site.gate("common").display());
    site.sweep("jobs='1'", 1, "stdout='out'", &shell);
    let run = |flags: &[&str]| {
        let mut command = lab.command(&["--json", "run", "s.xml"]);
        Finished::of(command.args(flags).env("SEED", "7").env("SECRET", "x").spawn().unwrap())
    };
    run(&[]).exits(0);
    assert_eq!(lab.read("out"), "7-\none\n");
    asks_about_the_nodes_program(lab, "out", run, |script| install(&site.pool.join("software/tool"), script));

    // What the login host sees too is checked there, and what comes and goes with a job does not count.
    let shell = format!(r#"{}; test -s "$_CONDOR_JOB_AD"; ls "$HOME" >/dev/null"#, site.gate("common").display());
    site.sweep("jobs='1'", 1, "stdout='out'", &shell);
    run(&["--rerun-changed"]).exits(0);
    run(&[]).exits(0);
    install(&site.gate("common"), "#!/bin/sh\necho two\n");
    let stale = run(&[]);
    assert!(stale.code != 0 && stale.json.to_string().contains("common has changed"), "{}", stale.json);
}

#[test]
#[ignore = "tests/batch-systems runs it"]
fn real_jobs_run_as_another_user_and_thousands_of_tasks_share_two() {
    let site = Site::real();
    let shell = r#"id -un; sed -n "s/^ClusterId = //p" "$_CONDOR_JOB_AD"; ls -A /home/tester | wc -l"#;
    site.sweep("jobs='2' cpus='2'", 2000, "stdout='out/{x}'", shell);
    assert_eq!(counts(&site.lab.run(&["run", "s.xml"]).exits(0)), [2000, 0, 0, 0]);
    let printed = BTreeSet::from_iter((1..=2000).map(|x| site.lab.read(&format!("out/{x}"))));
    assert!(
        printed.len() <= 2 && printed.iter().all(|it| it.starts_with("nobody\n") && it.ends_with("\n0\n")),
        "{printed:?}"
    );
    site.is_left_clean();
}

#[test]
#[ignore = "tests/batch-systems runs it"]
fn a_real_job_has_access_to_its_own_folder_only() {
    for lab in [Lab::new(), Lab::with_state_name(LISTLIKE)] {
        let site = Site::real_with_lab(lab);
        // This is in the folder that a path would name if it were cut at its first comma.
        let mine = "../my state/mine";
        site.lab.write(mine, "mine");
        // The path is in a file, as a task that named it would be refused.
        site.lab.write("path", &site.lab.folder.join(mine).canonicalize().unwrap().to_string_lossy());
        let fetch = "/usr/libexec/condor/condor_chirp fetch";
        let shell = format!("{fetch} system -; ! {fetch} \"$(cat path)\" - && ! {fetch} ../../../../service.lock -");
        site.sweep("jobs='1'", 1, "input='path' stdout='out'", &shell);
        site.lab.run(&["run", "s.xml"]).exits(0);
        assert_eq!(site.lab.read("out"), "\"condor\"");
    }
}

#[test]
#[ignore = "tests/batch-systems runs it"]
fn real_jobs_that_are_killed_or_run_out_of_time_say_so() {
    let site = Site::real();
    let lab = &site.lab;
    site.sweep("jobs='1'", 2, "retries='0'", GATED);
    let run = lab.start(&["run", "s.xml"]);
    wait_until("a task runs", || site.starts().len() == 1);
    site.condor(&format!("condor_vacate_job -fast {}", site.starts()[0]));
    wait_until("a task runs in another job", || site.starts().len() == 2);
    site.open();
    assert_eq!(counts(&Finished::of(run).exits(0)), [2, 0, 0, 0]);

    site.sweep("jobs='1' memory='200M'", 1, "", "dd if=/dev/zero bs=400M count=1 | sleep 999");
    assert_eq!(counts(&lab.run(&["run", "s.xml"]).exits(1)), [0, 0, 1, 0]);
    let why = lab.printed(&["why", "s", "t1"]);
    assert!(why.contains("ran out of memory") && why.contains("request_memory"), "{why}");

    site.sweep("jobs='1' walltime='20s'", 1, "", "sleep 999");
    assert_eq!(counts(&lab.run(&["run", "s.xml"]).exits(1)), [0, 0, 1, 0]);
    let why = lab.printed(&["why", "s", "t1"]);
    assert!(why.contains("raise `walltime`"), "{why}");
    site.is_left_clean();
}

#[test]
#[ignore = "tests/batch-systems runs it"]
fn a_real_sweep_outlasts_a_restart_of_the_schedd() {
    let site = Site::real();
    site.sweep("jobs='1' cpus='2'", 4, "stdout='out/{x}' retries='0'", &format!("{GATED}; echo {{x}}"));
    let run = site.lab.start(&["run", "s.xml"]);
    wait_until("two tasks run", || site.starts().len() == 2);
    let schedd = || site.condor("condor_status -schedd -af DaemonStartTime");
    let before = schedd();
    site.condor("condor_restart -fast -schedd");
    wait_until("there is a new schedd", || ![before.as_str(), ""].contains(&schedd().as_str()));
    site.open();
    assert_eq!(counts(&Finished::of(run).exits(0)), [4, 0, 0, 0]);
    (1..=4).for_each(|x| assert_eq!(site.lab.read(&format!("out/{x}")), format!("{x}\n")));
    assert_eq!(site.starts().len(), 4);
    site.is_left_clean();
}

#[test]
#[ignore = "tests/batch-systems runs it"]
fn a_real_job_that_is_cut_off_ends_its_task_before_that_starts_again() {
    let site = Site::real();
    site.sweep("jobs='2'", 1, "retries='0'", GATED);
    let run = site.lab.start(&["run", "s.xml"]);
    wait_until("the task runs", || site.starts().len() == 1);
    let cut_off = site.cut_off(&site.starts()[0]);
    // Both ends sit out five minutes of silence.
    thread::sleep(Duration::from_secs(290));
    wait_until("the task runs in another job", || site.starts().len() == 2);
    drop(cut_off);
    site.open();
    assert_eq!(counts(&Finished::of(run).exits(0)), [1, 0, 0, 0]);
    site.is_left_clean();
}

#[test]
#[ignore = "tests/batch-systems runs it"]
fn a_real_pool_explains_a_job_that_cannot_match_or_has_no_chirp() {
    let site = Site::real();
    let lab = &site.lab;
    let unmatched =
        [("cpus='99'", "cpus=99"), ("options=\"'requirements = HasMoon'\"", "HasMoon"), ("transfer='no'", "transfer=")];
    for (queue, said) in unmatched {
        site.sweep(&format!("jobs='1' {queue}"), 1, "", "true");
        explains_endless_wait(lab, &["no machine of the pool", said]);
    }
    site.sweep("jobs='1' options='+WantsStrictNode=true'", 1, "", "true");
    assert!(lab.printed(&["host", "doctor", "s.xml"]).contains("1 of the 2 machines that answered forbid Chirp"));
    let refusal = lab.run(&["run", "s.xml"]).exits(3);
    assert!(text(&refusal["errors"][0]["message"]).contains("ENABLE_CHIRP_IO"), "{refusal}");
    site.is_left_clean();
}
