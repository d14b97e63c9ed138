//! The shell that runs a task's text, and the `setup` before it.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use crate::support::{Finished, Lab, Login, Pool, program};
use crate::text;

const AGENT_OR_NONE: [&str; 2] = ["", "agent='/bin/false'"];

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('"', "&quot;").replace('\n', "&#10;")
}

/// Runs one task that prints `$GOT` after the setup, which begins in the lab's folder.
fn run_after(lab: &Lab, attributes: &str, setup: &str) -> Finished {
    let setup = escaped(&format!("cd \"$LAB\"\n{setup}"));
    lab.sweep(&format!(
        r#"<compute><host id="h" {attributes} setup="{setup}"/></compute>
        <tasks><task shell='echo "$GOT"; touch "$LAB/ran"' stdout="got"/></tasks>"#
    ));
    lab.run(&["run", "s.xml", "--rerun"])
}

/// A lab with a real virtual environment and a real module, and with scripts that `set -e` would stop.
fn lab_with_tools() -> Lab {
    let lab = Lab::new();
    let mut python = Command::new(program("python3"));
    assert!(python.args(["-m", "venv", "--without-pip", "venv"]).current_dir(&lab.folder).status().unwrap().success());
    lab.write(
        "modules.sh",
        &format!("eval \"$({} sh autoinit)\"\nmodule use \"$LAB/modules\"\n", program("modulecmd").display()),
    );
    lab.write("modules/sim/1", "#%Module\nsetenv GOT module\n");
    lab.write("rc", "grep -q nothing /dev/null\nexport GOT=rc\n[ -f absent ] && . ./absent\n");
    lab.write(
        "hook",
        "#!/bin/sh\necho 'unalias absent 2>/dev/null; activate() { false; export GOT=$1; [ $1 = env ]; }'\n",
    );
    lab
}

/// A `PATH` that has BusyBox and no bash.
fn without_bash(lab: &Lab) -> String {
    let (busybox, tools) = (program("busybox"), lab.folder.join("tools"));
    fs::create_dir(&tools).unwrap();
    let names = Command::new(&busybox).arg("--list").output().unwrap().stdout;
    for name in String::from_utf8(names).unwrap().lines() {
        symlink(&busybox, tools.join(name)).unwrap();
    }
    // Debian builds BusyBox without these.
    for name in ["cksum", "nice"].into_iter().filter(|name| !tools.join(name).exists()) {
        symlink(program(name), tools.join(name)).unwrap();
    }
    tools.display().to_string()
}

#[test]
fn shell_text_runs_in_bash_which_reads_no_rc_file_and_sh_stays_sh() {
    let (lab, pool) = (Lab::new(), Pool::start(&[Login::Quiet; 2]));
    for host in 0..2 {
        fs::write(pool.home(host).join(".bashrc"), "read_by_this_shell=yes\n").unwrap();
    }
    let script = escaped("set -o pipefail; { sleep 0.1; echo $0 ${read_by_this_shell-no} {a,b}; } &> log; cat log");
    lab.sweep(&format!(
        r#"{}<tasks><env name="SHLVL" value="0"/><sweep host="{{h}}"><param name="h" values="h0 h1"/>
        <task shell="{script}" stdout="bash-{{h}}"/><task executable="sh" arguments="-c 'echo $0'" stdout="sh-{{h}}"/>
        </sweep></tasks>"#,
        pool.compute(&AGENT_OR_NONE)
    ));
    lab.run(&["run", "s.xml"]).exits(0);
    assert_eq!(["bash-h0", "bash-h1"].map(|name| lab.read(name)), ["bash no a b\n"; 2]);
    assert_eq!(["sh-h0", "sh-h1"].map(|name| lab.read(name)), ["sh\n"; 2]);
}

#[test]
fn a_host_with_only_busybox_runs_shell_text_in_sh_and_still_checks_its_setup() {
    for agent in AGENT_OR_NONE {
        let lab = Lab::new();
        let path = without_bash(&lab);
        lab.write("rc", "false\nexport GOT=rc\n");
        lab.write("in", "");
        let run = |setup: &str| {
            lab.sweep(&format!(
                r#"<compute><host id="h" {agent} setup='{setup}'/></compute><tasks>
                <task shell="(sleep 1; echo $0 $GOT $(stat -c %Y in) >out) &amp;" input="in" output="out"/></tasks>"#
            ));
            let finished = Finished::of(lab.command(&["--json", "run", "s.xml"]).env("PATH", &path).spawn().unwrap());
            lab.run(&["shutdown"]);
            finished
        };
        let refused = run("no_such_program; true").exits(3);
        assert!(refused.to_string().contains("no_such_program: not found"), "{refused}");
        run(r#"source "$LAB/rc"; false || true"#).exits(0);
        let dated = fs::metadata(lab.folder.join("in")).unwrap().modified().unwrap();
        let seconds = dated.duration_since(std::time::UNIX_EPOCH).unwrap().as_secs();
        assert_eq!(lab.read("out"), format!("sh rc {seconds}\n"));
    }
}

#[test]
fn the_usual_setups_work() {
    let lab = lab_with_tools();
    for (setup, expected) in [
        ("source venv/bin/activate; export GOT=$(basename \"$VIRTUAL_ENV\")", "venv"),
        ("source modules.sh; module purge; module load sim", "module"),
        ("source ./rc; true", "rc"),
        ("set -euo pipefail\nsource ./rc", "rc"),
        ("eval \"$(./hook)\"; activate env", "env"),
        ("[ -f absent ] && source absent; hostname | grep -q ^/ && exit 1; export GOT=on", "on"),
        ("cd absent && true || export GOT=$(ls absent || echo or)", "or"),
        ("if cd absent && true; then exit 1; fi; export GOT=if; return; false", "if"),
    ] {
        run_after(&lab, "", setup).exits(0);
        assert_eq!(lab.read("got").trim(), expected, "{setup}");
    }
    run_after(&lab, AGENT_OR_NONE[1], "echo noise; source ./rc; source modules.sh; module load sim").exits(0);
    assert_eq!(lab.read("got"), "module\n");
}

#[test]
fn a_setup_fails_at_its_first_failing_command_and_shows_it() {
    let lab = lab_with_tools();
    for (agent, setup, command, printed) in [
        (
            1,
            "echo noise; no_conda activate x",
            "no_conda activate x` with exit code 127",
            "printed: no_conda: command not found",
        ),
        (0, "source absent/activate", "source absent/activate`", "No such file"),
        (0, "source modules.sh; module load absent", "module load absent`", "Unable to locate a modulefile"),
        (0, "cd absent && source venv/bin/activate", "cd absent`", "No such file"),
        (0, "eval \"$(no_conda shell.bash hook)\"", "no_conda shell.bash hook`", "not found"),
        (0, "eval \"$(./hook)\"; activate other", "activate other`", "printed nothing"),
        (0, "false || ls absent", "ls absent` with exit code 2", "No such file"),
        (1, "exit 0", "exit 0`", "printed nothing"),
    ] {
        let run = run_after(&lab, AGENT_OR_NONE[agent], &format!("{setup}\ntouch ran")).exits(3);
        let message = text(&run["errors"][0]["message"]);
        assert!(message.contains(&format!("setup failed at `{command}")) && message.contains(printed), "{message}");
        assert!(!lab.folder.join("ran").exists(), "{setup}");
    }
}

#[test]
fn a_value_that_bash_would_run_is_refused() {
    let lab = Lab::new();
    lab.write("values", "1\na[$(touch hacked)]\n");
    lab.sweep("<tasks><sweep><param name='n' lines='values'/><task shell='[[ {n} -eq 1 ]]'/></sweep></tasks>");
    let refusal = lab.run(&["run", "s.xml"]).exits(2);
    assert!(text(&refusal["errors"][0]["message"]).contains("bash could run the command in `a[$(touch"), "{refusal}");
}

#[test]
fn module_and_conda_work_in_a_setup_as_they_do_after_a_login() {
    let lab = lab_with_tools();
    lab.write("home/.profile", "module use \"$LAB/modules\"");
    // As in Debian's, the lines of `micromamba shell init` come after one that ends the file for scripts.
    let block =
        "# >>> mamba initialize >>>\neval \"$(micromamba shell hook --shell bash)\"\n# <<< mamba initialize <<<";
    lab.write("home/.bashrc", &format!("case $- in *i*) ;; *) return ;; esac\n{block}"));
    lab.write("env/conda-meta/history", "");
    lab.write("env/etc/conda/activate.d/got.sh", "export GOT=conda");
    let tools = crate::environments::tool_folder("micromamba");
    for agent in AGENT_OR_NONE {
        let login = format!(
            "export HOME=\"$LAB/home\" PATH={}:$PATH; unset MODULESHOME BASH_ENV; unset -f module",
            tools.display()
        );
        for (setup, got) in
            [("module load sim", "module\n"), ("source ~/.bashrc; micromamba activate ./env", "conda\n")]
        {
            run_after(&lab, agent, &format!("{login}\n{setup}")).exits(0);
            assert_eq!(lab.read("got"), got, "{agent}");
        }
        let absent = run_after(&lab, agent, &format!("{login}\nmodule load absent")).exits(3);
        assert!(absent.to_string().contains("Unable to locate a modulefile"), "{absent}");
    }
}
