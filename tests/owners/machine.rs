//! Owners on a whole machine with systemd and version 2 cgroups. `tests/virtual-machine` starts one, and runs these in it.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use gleaner_collectors::Process;

use super::wait_to_hear;
use crate::support::machine::{COMPUTING, OwnerProcess, SAVING, WRITING, group_of, is_stopped, start_guests};
use crate::support::{Lab, wait_until};

/// systemd ends a user's own manager 10 s after that user's last login.
const UNTIL_LOGGED_OUT: Duration = Duration::from_secs(15);
const LOGIND_SETTINGS: &str = "/etc/systemd/logind.conf.d/test.conf";

fn is_alive(process: &Process) -> bool {
    Process::read(process.pid).is_some_and(|now| !now.zombie)
}

fn cpus_of(pid: i32) -> String {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap().trim().into()
}

#[track_caller]
fn as_root(text: &str) {
    assert!(Command::new("sh").args(["-c", text]).status().unwrap().success(), "{text}");
}

/// Ends the service and its login, and starts another once systemd has done what it does after a logout.
fn log_out_and_return(lab: &Lab, guest: &Process) -> bool {
    lab.run(&["shutdown"]).exits(0);
    std::thread::sleep(UNTIL_LOGGED_OUT);
    let has_survived = is_alive(guest);
    lab.run(&["cancel"]).exits(0);
    has_survived
}

#[test]
#[ignore = "needs tests/virtual-machine"]
fn guests_are_in_an_idle_group_that_outlives_the_login_and_goes_with_the_agent() {
    let lab = Lab::new();
    let guest = start_guests(&lab, &["sleep 600"])[0];
    let group = group_of(&guest);
    assert_eq!(fs::read_to_string(group.join("cpu.idle")).unwrap(), "1\n");
    assert_eq!(fs::read_to_string(group.join("../cpu.idle")).unwrap(), "1\n");
    assert!(log_out_and_return(&lab, &guest));
    drop(lab);
    let slice = group.ancestors().nth(3).unwrap();
    wait_until("nothing of the user's is left", || !slice.exists());
}

#[test]
#[ignore = "needs tests/virtual-machine"]
fn where_systemd_kills_logins_the_doctor_gives_a_remedy_that_works() {
    as_root(&format!(
        "mkdir -p $(dirname {LOGIND_SETTINGS}); printf '[Login]\\nKillUserProcesses=yes\\n' >{LOGIND_SETTINGS}
        systemctl restart systemd-logind"
    ));
    let outcomes = [":", "loginctl enable-linger guest"].map(|remedy| {
        as_root(remedy);
        let lab = Lab::new();
        let guest = start_guests(&lab, &["sleep 600"])[0];
        let is_warned = lab.run(&["host", "doctor", "s.xml"]).json.to_string().contains("loginctl enable-linger");
        (is_warned, log_out_and_return(&lab, &guest))
    });
    as_root(&format!("loginctl disable-linger guest; rm {LOGIND_SETTINGS}; systemctl restart systemd-logind"));
    assert_eq!(outcomes, [(true, false), (false, true)]);
}

#[test]
#[ignore = "needs tests/virtual-machine"]
fn an_owner_whom_only_a_name_service_knows_is_named() {
    let lab = Lab::new();
    start_guests(&lab, &["sleep 600"]);
    as_root(
        r#"mkdir -p /etc/userdb; echo '{"userName": "ann", "uid": 4321}' >/etc/userdb/ann.user; ln -s ann.user /etc/userdb/4321.user
        getent passwd ann >/dev/null && setpriv --reuid 4321 touch /var/tmp/no-gleaner"#,
    );
    wait_to_hear(&lab, "ann has asked guests to stay away");
    as_root("rm /var/tmp/no-gleaner");
}

#[test]
#[ignore = "needs tests/virtual-machine"]
fn guests_stop_for_another_user_and_go_on_afterwards() {
    let lab = Lab::new();
    let guests = start_guests(&lab, &[COMPUTING; 2]);
    let owners = [(); 2].map(|()| OwnerProcess::start("owner", COMPUTING));
    wait_until("the guests stop", || guests.iter().all(is_stopped));
    drop(owners);
    wait_until("they go on", || !guests.iter().any(is_stopped));
}

#[test]
#[ignore = "needs tests/virtual-machine"]
fn a_guest_that_takes_all_memory_at_once_is_held_back_before_the_kernel_has_to_kill() {
    let kills =
        || fs::read_to_string("/proc/vmstat").unwrap().lines().find(|it| it.starts_with("oom_kill")).map(String::from);
    let before = kills();
    let lab = Lab::new();
    let hungry = "until [ -e /tmp/go ]; do sleep 0.1; done; exec dd if=/dev/zero of=/dev/null bs=1900M";
    let guest = start_guests(&lab, &[hungry])[0];
    let agent = Process::read(guest.parent).unwrap();
    let events = group_of(&guest).join("memory.events");
    // The guest is to get there between two of the agent's checks.
    as_root(&format!("kill -STOP {}; touch /tmp/go", agent.pid));
    wait_until("it meets its limit", || !fs::read_to_string(&events).unwrap().contains("high 0\n"));
    std::thread::sleep(Duration::from_secs(3));
    as_root(&format!("rm /tmp/go; kill -CONT {}", agent.pid));
    wait_until("it has left", || !is_alive(&guest));
    assert_eq!(kills(), before);
}

#[test]
#[ignore = "needs tests/virtual-machine"]
fn only_a_guest_that_keeps_the_disk_busy_stops_while_an_owner_waits_for_it() {
    let lab = Lab::new();
    let guests = start_guests(&lab, &[WRITING, "sleep 600"]);
    std::thread::sleep(Duration::from_secs(8));
    assert!(!is_stopped(&guests[0]), "nobody else needs the disk yet");
    let owner = OwnerProcess::start("owner", SAVING);
    // The owner leaves a CPU free, so nothing but the disk keeps the writer stopped for long.
    let mut last_ran = Instant::now();
    wait_until("the writer alone stays stopped", || {
        if !is_stopped(&guests[0]) || is_stopped(&guests[1]) {
            last_ran = Instant::now();
        }
        last_ran.elapsed() > Duration::from_secs(10)
    });
    drop(owner);
    wait_until("it goes on", || !is_stopped(&guests[0]));
    assert!(guests.iter().all(is_alive), "neither task has had to start again");
}

#[test]
#[ignore = "needs tests/virtual-machine"]
fn with_hyperthreads_guests_leave_an_owners_core_unless_they_have_chosen_their_own_cpus() {
    let lab = Lab::new();
    let guests = start_guests(&lab, &[&format!("exec {COMPUTING}"), "exec taskset -c 1 sleep 600"]);
    let owner = OwnerProcess::start("owner", &format!("taskset -c 0 {COMPUTING}"));
    wait_until("the guest has left the owner's core", || cpus_of(guests[0].pid) == "2-3");
    assert_eq!(cpus_of(guests[1].pid), "1");
    drop(owner);
    wait_until("it may come back", || cpus_of(guests[0].pid) == "0-3");
}
