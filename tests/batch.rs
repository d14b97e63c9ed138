//! Batch hosts, against a real Slurm.

mod endings;
mod nodes;
mod others;
mod sizes;
mod stand_in;
mod transfer;

use crate::support::slurm::Partition;
use crate::support::{Finished, Lab, Login, Pool, contents, wait_until};
use crate::{AWKWARD, counts, number, text};

/// Shell text for a task that notes where it has started, and goes on once the test lets it.
const GATED: &str =
    r#"echo "${SLURM_JOB_ID:-none}" >>"$GATES/started-{x}"; until [ -e "$GATES/open" ]; do sleep 0.1; done"#;

/// A name for the state folder with what batch systems take to separate paths.
const LISTLIKE: &str = "my state, a,b";

fn slurm(partition: &Partition, attributes: &str) -> String {
    format!("<host id='hpc'><slurm {} {attributes}/></host>", partition.attributes())
}

/// Tasks that are not retried and not copied, so that each start shows.
fn tasks(lab: &Lab, count: u32, attributes: &str, shell: &str) -> String {
    let (gates, shell) = (lab.folder.display(), shell.replace('&', "&amp;"));
    format!(
        "<tasks><env name='GATES' value='{gates}'/><sweep><param name='x' range='1..{count}'/>\
         <task id='t{{x}}' shell='{shell}; echo {{x}}' stdout='out/{{x}}' retries='0' replicate='no' {attributes}/>\
         </sweep></tasks>"
    )
}

/// The job of each start so far.
fn starts(lab: &Lab) -> Vec<String> {
    let files = contents(&lab.folder).into_iter().filter(|name| name.starts_with("started-"));
    files.flat_map(|name| Vec::from_iter(lab.read(&name).lines().map(String::from))).collect()
}

/// Checks that `host doctor` and `why` both say this of the lab's sweep, whose jobs can never start.
#[track_caller]
fn explains_endless_wait(lab: &Lab, said: &[&str]) {
    let says_all = |printed: &str| said.iter().all(|words| printed.contains(words));
    let doctor = lab.printed(&["host", "doctor", "s.xml"]);
    assert!(says_all(&doctor), "{doctor}");
    lab.run(&["submit", "s.xml"]).exits(0);
    wait_until("why says so", || says_all(&lab.printed(&["why", "s"])));
    lab.run(&["cancel", "s"]).exits(0);
    lab.run(&["wait", "s"]).exits(130);
}

/// Checks that the lab's finished sweep is never taken on trust, as it ran a program that only the nodes have. That prints
/// what the lab's file `out` then holds. `run` runs the sweep with more flags, and `install` takes a new script.
#[track_caller]
fn asks_about_the_nodes_program(lab: &Lab, out: &str, run: impl Fn(&[&str]) -> Finished, install: impl Fn(&str)) {
    let first = lab.read(out);
    // A decision to keep results says nothing of later edits, which nobody can see.
    run(&["--keep"]).exits(0);
    install("#!/bin/sh\necho edited\n");
    let asked = run(&[]);
    let said = asked.json.to_string();
    assert!(
        asked.code != 0 && said.contains("opt/tool cannot be checked") && said.contains("--rerun-changed"),
        "{said}"
    );
    assert_eq!(lab.read(out), first);
    run(&["--rerun-changed"]).exits(0);
    assert!(lab.read(out).starts_with("edited\n"));
}

#[test]
fn a_sweep_spans_ssh_and_slurm_survives_scancel_and_leaves_the_queue_empty() {
    let (partition, pool, lab) = (Partition::new(&[]), Pool::start(&[Login::Quiet, Login::Tcsh]), Lab::new());
    let hpc =
        format!("<host id='hpc'><ssh server='h1' processors='2'/><slurm {}/></host></compute>", partition.attributes());
    lab.sweep(&(pool.compute(&[""]).replace("</compute>", &hpc) + &tasks(&lab, 12, "cost='5m'", GATED)));
    let run = lab.start(&["run", "s.xml"]);
    wait_until("three tasks run", || starts(&lab).len() == 3);
    let victim = starts(&lab).into_iter().find(|job| job != "none").unwrap();
    partition.run("scancel", &[&victim]);
    wait_until("another job has taken its place", || starts(&lab).len() == 4);
    lab.write("open", "");

    assert_eq!(counts(&Finished::of(run).exits(0)), [12, 0, 0, 0]);
    assert_eq!(partition.jobs("", "%i"), [""; 0]);
    (1..=12).for_each(|x| assert_eq!(lab.read(&format!("out/{x}")), format!("{x}\n")));
    let tasks = lab.run(&["status", "s", "--tasks"]).exits(0);
    let attempts =
        Vec::from_iter(tasks["tasks"].as_array().unwrap().iter().flat_map(|task| task["attempts"].as_array().unwrap()));
    let count = |field: &str, value: &str| attempts.iter().filter(|attempt| attempt[field] == value).count();
    assert_eq!((count("outcome", "evicted"), attempts.len()), (1, 13));
    // None ran on the login host.
    assert_eq!(starts(&lab).iter().filter(|job| *job != "none").count(), count("host", "hpc"));
    assert!(count("host", "h0") > 0);
    assert!(!pool.home(1).join(".cache/gleaner/pilots").exists());
}

#[test]
fn a_job_runs_many_tasks_with_their_files_and_text_at_full_priority() {
    let (partition, lab) = (Partition::new(&[]), Lab::with_state_name(LISTLIKE));
    lab.write("values", &AWKWARD.join("\n"));
    lab.write("in", "input\n");
    lab.write(
        "show",
        "#!/bin/sh\nprintf '%s\\n' \"$1\" \"$GREETING $(nice) $SLURM_JOB_ID $CUDA_VISIBLE_DEVICES\" \
         \"$OMP_NUM_THREADS $GOMAXPROCS $MKL_NUM_THREADS\"; cat in\n",
    );
    // Slurm is made to set the limits on threads as PBS and HTCondor do.
    let queue = "jobs='1' cpus='2' memory='300M' walltime='00:20:00' options=\"\
                 --export=ALL,CUDA_VISIBLE_DEVICES=3,OMP_NUM_THREADS=2,GOMAXPROCS=2,MKL_NUM_THREADS=2 --comment '$(touch hacked); a'\"";
    lab.sweep(&format!(
        "<compute setup='export GREETING=job-$SLURM_CPUS_PER_TASK MKL_NUM_THREADS=5'>{}</compute><tasks><sweep><param name='v' lines='values'/>\
         <param name='n' range='1..4'/><task executable='./show' arguments='{{v}}' input='in'/></sweep></tasks>",
        slurm(&partition, queue)
    ));
    let printed = lab.printed(&["run", "s.xml"]);

    let [job] = &partition.jobs("all", "%i|%C|%m|%l|%k")[..] else { panic!("not one job") };
    let (id, rest) = job.split_once('|').unwrap();
    assert_eq!(rest, "2|300M|20:00|$(touch hacked); a");
    let priority = rustix::process::getpriority_process(None).unwrap();
    for value in AWKWARD {
        assert_eq!(
            printed.matches(&format!("{value}\njob-2 {priority} {id} 3\n1 1 5\ninput\n")).count(),
            4,
            "{printed}"
        );
    }
}

#[test]
fn a_refusal_is_shown_in_slurms_words() {
    let (partition, lab) = (Partition::new(&["MaxTime=5"]), Lab::new());
    let with = |host: &str| lab.sweep(&format!("<compute>{host}</compute>{}", tasks(&lab, 2, "", GATED)));

    with(&slurm(&partition, "").replace("queue='p", "queue='no-p"));
    assert!(lab.run(&["run", "s.xml"]).stderr.contains("invalid partition specified: no-p"));
    assert!(text(&lab.run(&["host", "doctor", "s.xml"]).exits(3)["hosts"][0]["problem"]).contains("invalid partition"));

    // This site keeps no accounts.
    with(&slurm(&partition, "walltime='1m'"));
    let doctor = lab.printed(&["host", "doctor", "s.xml"]);
    assert!(!doctor.contains("a job asks") && !doctor.contains("account"), "{doctor}");
    let wide = Partition::new(&["Nodes=node,second", "MinNodes=2"]);
    with(&slurm(&wide, ""));
    let doctor = lab.run(&["host", "doctor", "s.xml"]).json.to_string();
    assert!(doctor.contains("the partition requires 2"), "{doctor}");

    with(&slurm(&partition, "walltime='1h'"));
    assert!(lab.printed(&["host", "doctor", "s.xml"]).contains("the partition allows 5m00s"));
    let run = lab.run(&["run", "s.xml"]);
    assert!(run.code == 3 && run.stderr.contains("walltime=1h00m: Partition"), "{}", run.stderr);

    // Plain `sh` would run the tasks on the login host.
    with(&slurm(&partition, "").replace("<host ", "<host agent='/bin/false' "));
    assert!(lab.run(&["run", "s.xml"]).stderr.contains("a batch host needs an agent"));

    // Only a real job shows this.
    with(&slurm(&partition, "walltime='1m' jobs='1'").replace("<host ", "<host setup='echo no such module; false' "));
    let run = lab.run(&["run", "s.xml"]);
    assert!(
        run.code == 3
            && run.stderr.contains("in a pilot job, setup failed at `false`")
            && run.stderr.contains("no such module"),
        "{}",
        run.stderr
    );
    assert_eq!((partition.jobs("", "%i"), starts(&lab)), (vec![], vec![]));
}

#[test]
fn a_wait_in_the_queue_is_explained_learned_and_forecast() {
    let (partition, lab) = (Partition::new(&["State=DOWN"]), Lab::new());
    lab.sweep(&format!("<compute>{}</compute>{}", slurm(&partition, "jobs='1'"), tasks(&lab, 1, "cost='1s'", "true")));
    let guess = lab.run(&["forecast", "s.xml"]).exits(0);
    assert!(
        text(&guess["basis"]).contains("wait is guessed at 1m00s") && number(&guess["seconds"]["p50"]) > 60.0,
        "{guess}"
    );
    assert_eq!(partition.jobs("all", "%i"), [""; 0]);

    lab.run(&["submit", "s.xml"]).exits(0);
    wait_until("why gives Slurm's reason", || lab.printed(&["why", "s"]).contains("(PartitionDown)"));
    assert!(lab.printed(&["host", "list"]).contains("0 pilot jobs running and 1 queued"));
    partition.set("State=UP");
    lab.run(&["wait", "s"]).exits(0);

    lab.sweep(&format!("<compute>{}</compute>{}", slurm(&partition, "jobs='1'"), tasks(&lab, 1, "cost='1s'", "false")));
    let wait = number(&lab.run(&["host", "list"]).exits(0)["hosts"][0]["queue_wait"]);
    let learned = lab.run(&["forecast", "s.xml"]).exits(0);
    assert!(text(&learned["basis"]).contains("judging by 1 pilot job"), "{learned}");
    assert!((0.0..30.0).contains(&(number(&learned["seconds"]["p50"]) - wait)), "{wait}: {learned}");
    assert!(lab.printed(&["host", "doctor"]).contains("hpc (Slurm on this machine)"));
}

#[test]
fn pbs_is_spoken_through_slurms_wrappers() {
    let (partition, lab) = (Partition::new(&[]), Lab::new());
    let host = format!(
        "<host id='hpc'><pbs {} jobs='1' cpus='2' memory='200M' walltime='10m'/></host>",
        partition.attributes()
    );
    lab.sweep(&format!("<compute>{host}</compute>{}", tasks(&lab, 6, "", GATED)));
    let is_disabled = || lab.printed(&["host", "doctor", "s.xml"]).contains("the queue is disabled");
    partition.set("State=INACTIVE");
    assert!(is_disabled());
    partition.set("State=UP");
    assert!(!is_disabled());
    let run = lab.start(&["run", "s.xml"]);
    wait_until("two tasks run", || starts(&lab).len() == 2);
    assert_eq!(partition.jobs("", "%C %m %l"), ["2 200M 10:00"]);
    partition.run("qdel", &[&starts(&lab)[0]]);
    wait_until("they start again", || starts(&lab).len() == 4);
    lab.write("open", "");
    assert_eq!(counts(&Finished::of(run).exits(0)), [6, 0, 0, 0]);
    assert_eq!(partition.jobs("PD,R", "%i"), [""; 0]);
}
