//! Short tasks through one Slurm: in pilot jobs, and as a job array.

use std::thread;
use std::time::{Duration, Instant};

use crate::figures::median;
use crate::support::slurm::Partition;
use crate::support::{Lab, contents};

const TASKS: usize = 1000;
const TARGET: f64 = 50.0;
const RUNS: usize = 5;

pub fn measure() -> bool {
    let cpus = thread::available_parallelism().map_or(1, usize::from);
    let partition = Partition::new(&[&format!("MaxCPUsPerNode={cpus}")]);
    let runs = [(); RUNS].map(|()| in_pilots(&partition, cpus));
    let pilots = median(runs);
    println!("pilot jobs: {runs:.1?} s");
    let array = as_array(&partition);
    println!(
        "{TASKS} tasks on {cpus} CPUs: pilot jobs {pilots:.1} s; a job array {array:.0} s, {:.0} times as long",
        array / pilots
    );
    array / pilots >= TARGET
}

/// From no service, no history and no job, until the outputs are in place and the queue is empty.
fn in_pilots(partition: &Partition, cpus: usize) -> f64 {
    let lab = Lab::new();
    lab.sweep(&format!(
        "<compute><host id='hpc' cpus='{cpus}'><slurm {}/></host></compute>\
         <tasks><sweep><param name='x' range='1..{TASKS}'/><task shell='echo {{x}}' stdout='out/{{x}}'/></sweep></tasks>",
        partition.attributes()
    ));
    let began = Instant::now();
    assert_eq!(lab.run(&["run", "s.xml"]).exits(0)["done"], TASKS);
    finish(partition, &lab, began)
}

fn as_array(partition: &Partition) -> f64 {
    let lab = Lab::new();
    let folder = lab.folder.join("out");
    std::fs::create_dir(&folder).unwrap();
    let (array, folder) = (format!("--array=1-{TASKS}"), format!("--chdir={}", folder.display()));
    let began = Instant::now();
    partition
        .run("sbatch", &["-p", &partition.name, &array, &folder, "--output=%a", "--wrap=echo $SLURM_ARRAY_TASK_ID"]);
    finish(partition, &lab, began)
}

fn finish(partition: &Partition, lab: &Lab, began: Instant) -> f64 {
    while !partition.jobs("", "%i").is_empty() {
        thread::sleep(Duration::from_secs(1));
    }
    let seconds = began.elapsed().as_secs_f64();
    assert_eq!(contents(&lab.folder.join("out")).len(), TASKS);
    assert_eq!(lab.read(&format!("out/{TASKS}")), format!("{TASKS}\n"));
    seconds
}
