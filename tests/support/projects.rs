//! Three runs of one project on two hosts that share nothing: the first, one with nothing changed, and one after an edit.

use std::fs;
use std::process::Command;
use std::time::Instant;

use super::sharing::{upload_agents, write_noise};
use super::{Lab, Pool, Wire};

const HOSTS: usize = 2;
const FILES_IN_A_FOLDER: usize = 100;

#[derive(Debug)]
#[allow(dead_code, reason = "only benchmarks read all of it")]
pub struct ProjectRuns {
    /// For each run: all that crossed the network over the project's size, and its seconds.
    pub copies: [f64; 3],
    pub seconds: [f64; 3],
    /// The seconds that one more task adds to a run on one slot: with an overlay, without one, and in a fresh folder.
    pub per_task: [f64; 3],
    /// The seconds that `cp -r` takes for the project.
    pub plain_copy: f64,
}

/// Half of the `size` is in one file, and the rest in the others. `tasks` is how many are timed.
pub fn run_project(files: usize, size: u64, tasks: usize) -> ProjectRuns {
    let lab = Lab::new();
    let pool = Pool::apart_from(&lab, HOSTS);
    upload_agents(&lab, &pool, HOSTS);
    write_noise(&lab, "large", size / 2);
    for number in 1..files {
        let folder = format!("data/{}", number / FILES_IN_A_FOLDER);
        fs::create_dir_all(lab.folder.join(&folder)).unwrap();
        write_noise(&lab, &format!("{folder}/{number}"), size / 2 / (files as u64 - 1));
    }
    let wires = [0, 1].map(|host| Wire::to(&pool, host));
    let carried = || wires.iter().map(Wire::carried).sum::<u64>();
    let run = |tasks: &str| {
        lab.sweep(&format!("{}{tasks}", pool.compute(&[""; HOSTS])));
        let began = Instant::now();
        lab.run(&["run", "s.xml", "--rerun"]).exits(0);
        began.elapsed().as_secs_f64()
    };

    let on_each = "<tasks project='.'><sweep><param name='h' values='h0 h1'/>
        <task host='{h}' shell='sh work.sh > seen-{h}'/></sweep></tasks>";
    let mut script = "";
    let runs = ["first", "first", "edited"].map(|word| {
        if std::mem::replace(&mut script, word) != word {
            lab.write("work.sh", &format!("echo {word} $(find data -type f | wc -l) $(wc -c < large)"));
        }
        let before = carried();
        let seconds = run(on_each);
        assert_eq!(
            ["seen-h0", "seen-h1"].map(|name| lab.read(name))[..],
            vec![format!("{word} {} {}\n", files - 1, size / 2); 2]
        );
        ((carried() - before) as f64 / size as f64, seconds)
    });

    // From the first task's end to the last one's, so that neither a login nor a slot's one copy counts.
    let per_task = [("project='.'", "yes"), ("project='.'", "no"), ("", "")].map(|(project, overlay)| {
        run(&format!(
            "<tasks {project} host='h0'><env name='GLEANER_OVERLAY' value='{overlay}'/><sweep>
            <param name='n' range='0..{tasks}'/><task shell='date +%s.%N' stdout='times/{{n}}'/></sweep></tasks>"
        ));
        let times = Vec::from_iter((0..=tasks).map(|n| lab.read(&format!("times/{n}")).trim().parse::<f64>().unwrap()));
        let span = times.iter().copied().fold(f64::MIN, f64::max) - times.iter().copied().fold(f64::MAX, f64::min);
        span / tasks as f64
    });
    let began = Instant::now();
    assert!(
        Command::new("cp")
            .arg("-r")
            .arg(&lab.folder)
            .arg(lab.folder.with_file_name("copy"))
            .status()
            .unwrap()
            .success()
    );
    let plain_copy = began.elapsed().as_secs_f64();
    ProjectRuns { copies: runs.map(|run| run.0), seconds: runs.map(|run| run.1), per_task, plain_copy }
}
