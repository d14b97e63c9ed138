//! Only changes travel, and a transfer that breaks off goes on.

use std::fs;

use crate::support::Wire;
use crate::support::server::Laptop;
use crate::support::sharing::write_noise;
use crate::{counts, text};

const SIZE: u64 = 12 << 20;

#[test]
fn a_broken_transfer_goes_on_either_way_and_a_file_travels_once_under_any_name() {
    let laptop = Laptop::with_hosts(0);
    let (lab, wire) = (&laptop.lab, Wire::to(&laptop.pool, 0));
    laptop.run(&["status"]).exits(0);
    write_noise(lab, "big", SIZE);
    let submit = |name| laptop.run(&["submit", "--output", "out", "--shell", &format!("tr a b < {name} > out")]);
    let share_carried = |work: &dyn Fn()| {
        let before = wire.carried();
        work();
        (wire.carried() - before) as f64 / SIZE as f64
    };
    let wait = || assert!(laptop.on_server(&["wait"]).output().unwrap().status.success());

    wire.cut_after(SIZE * 3 / 4);
    assert!(text(&submit("big").exits(3)["errors"][0]["message"]).contains("the same command goes on"));
    wire.mend();
    let rest = share_carried(&|| drop(submit("big").exits(0)));
    assert!((0.2..0.6).contains(&rest), "{rest}");
    wait();

    wire.cut_after(SIZE * 3 / 4);
    laptop.run(&["fetch"]).exits(3);
    assert!(!lab.folder.join("out").exists());
    wire.mend();
    let rest = share_carried(&|| drop(laptop.run(&["fetch"]).exits(0)));
    assert!((0.2..0.6).contains(&rest), "{rest}");
    lab.paste("tr a b < big | cmp - out");

    fs::rename(lab.folder.join("big"), lab.folder.join("renamed")).unwrap();
    let renamed = share_carried(&|| {
        submit("renamed").exits(0);
        assert_eq!(counts(&laptop.run(&["wait"]).exits(0)), [1, 0, 0, 0]);
    });
    assert!(renamed < 0.05, "{renamed}");
}
