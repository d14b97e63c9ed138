//! The service under a real systemd user manager, which has namespaces and a cgroup of its own.

use std::process::Command;

use crate::support::{Lab, cannot_run, program};

/// The manager would move every process of the cgroup that it starts in, so it gets an empty one.
const IN_A_NEW_CGROUP: &str = r#"mount -t tmpfs none /run && mount -t tmpfs none /sys/fs/cgroup && mkdir /run/cgroups &&
    mount -t cgroup2 none /run/cgroups && mkdir /run/cgroups/gleaner-$$ || { echo 'no cgroup'; exit; }
    sh -c 'echo $$ > "$0/cgroup.procs" && exec unshare --cgroup timeout 200 sh steps' /run/cgroups/gleaner-$$
    find /run/cgroups/gleaner-$$ -depth -type d -exec rmdir {} +"#;

const STEPS: &str = r#"mount -t cgroup2 none /sys/fs/cgroup
    export HOME="$PWD/100% home" XDG_RUNTIME_DIR=/run/user
    unset XDG_CONFIG_HOME DBUS_SESSION_BUS_ADDRESS
    mkdir -p -m 700 /run/systemd/system /run/user "$HOME"
    "$MANAGER" --user > log 2>&1 &
    manager=$!
    trap 'kill $manager; wait' EXIT
    show() { systemctl --user show --value -p "$1" gleaner; }
    serves() { grep -q "\"pid\":$(show MainPID),.*\"on_demand\":false" "$GLEANER_HOME/service.lock" && [ -S "$GLEANER_HOME/service.sock" ]; }
    until show MainPID > /dev/null 2>&1; do sleep 0.1; done
    "$GLEANER" service install >&2 || exit
    until serves; do sleep 0.1; done
    first=$(show MainPID)
    "$GLEANER" shutdown >&2
    until serves && [ "$(show MainPID)" != "$first" ]; do sleep 0.1; done
    echo restarted
    hostname another
    systemctl --user restart gleaner
    show ActiveState
    "$GLEANER" service uninstall >&2
    find "$HOME/.config" -name gleaner.service"#;

#[test]
fn the_unit_starts_again_after_a_shutdown_and_never_on_another_machine() {
    if !rustix::process::geteuid().is_root() {
        return cannot_run("root, to give systemd a cgroup");
    }
    let lab = Lab::new();
    lab.write("steps", STEPS);
    let mut inside = Command::new("unshare");
    inside.args(["--mount", "--uts", "sh", "-c", IN_A_NEW_CGROUP]).current_dir(&lab.folder);
    inside
        .env("GLEANER", env!("CARGO_BIN_EXE_gleaner"))
        .env("GLEANER_HOME", lab.state())
        .env("MANAGER", program("systemd"));
    let done = inside.output().unwrap();
    let [said, complained] = [done.stdout, done.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if said == "no cgroup\n" || complained.starts_with("unshare:") {
        return cannot_run(&format!("a cgroup of version 2: {complained}"));
    }
    assert_eq!(said, "restarted\ninactive\n", "{complained}");
}
