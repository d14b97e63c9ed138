//! Real runs of a project of 10,000 files and 2 GB, on two hosts that share nothing.

use crate::support::projects::{ProjectRuns, run_project};

pub fn measure() -> bool {
    let ProjectRuns { copies, seconds, per_task: [overlay, reused, fresh], plain_copy } =
        run_project(10_000, 2 << 30, 50);
    for ((run, copies), seconds) in ["first run", "same again", "after an edit"].iter().zip(copies).zip(seconds) {
        let times = seconds / plain_copy;
        println!("{run}: {copies:.4} times the project moved, in {seconds:.1} s, which is {times:.2} times `cp -r`");
    }
    println!("`cp -r` of the project: {plain_copy:.1} s");
    for (view, time) in [("an overlay", overlay), ("a reused copy", reused), ("a fresh folder, with no project", fresh)]
    {
        println!("a task in {view}: {:.1} ms, which is {:.4} of `cp -r`", time * 1e3, time / plain_copy);
    }
    copies[0] < 2.05 && copies[1] < 0.01 && copies[2] < 0.01 && overlay.max(reused) < 0.1 * plain_copy
}
