//! A project of 10,000 files and 1 GB on its way to a server, beside `tar` through the same ssh.

use std::fs;
use std::time::Instant;

use crate::support::Wire;
use crate::support::server::Laptop;
use crate::support::sharing::write_noise;

const FILES: u64 = 10_000;
const SIZE: u64 = 1 << 30;

pub fn measure() -> bool {
    let laptop = Laptop::with_hosts(0);
    let (lab, wire) = (&laptop.lab, Wire::to(&laptop.pool, 0));
    laptop.run(&["status"]).exits(0);
    write_noise(lab, "large", SIZE / 2);
    for number in 1..FILES {
        fs::create_dir_all(lab.folder.join(format!("data/{}", number / 100))).unwrap();
        write_noise(lab, &format!("data/{}/{number}", number / 100), SIZE / 2 / (FILES - 1));
    }
    let began = Instant::now();
    lab.paste(&format!(
        "tar -c . | ssh -F {} h0 'mkdir ~/copy && tar -x -C ~/copy && sync -f ~/copy'",
        laptop.pool.config().display()
    ));
    let by_tar = began.elapsed().as_secs_f64();
    println!("tar through ssh: {by_tar:.1} s");

    // `check` sends all that a run would, and runs nothing.
    let send = |what: &str| {
        let (began, before) = (Instant::now(), wire.carried());
        laptop.run(&["check", "--project", "--", "true"]).exits(0);
        let (times, share) = (began.elapsed().as_secs_f64() / by_tar, (wire.carried() - before) as f64 / SIZE as f64);
        println!("{what}: {share:.4} times the project moved, in {times:.2} times tar");
        share
    };
    let first = send("the first time");
    lab.write("train.py", "new");
    let edited = send("with a new script");
    fs::rename(lab.folder.join("data"), lab.folder.join("moved")).unwrap();
    let moved = send("after its data is moved");
    first < 1.05 && edited.max(moved) < 0.02
}
